//! Asks one of Docker's credential helpers for a registry's login.

use std::process::Stdio;

use serde::Deserialize;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::source::error::Error;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Login {
    pub username: String,
    pub secret: String,
}

/// The helper gets the server's environment, which is where a cloud puts its own credentials.
pub(super) async fn login(name: &str, host: &str) -> Result<Login, Error> {
    let program = format!("docker-credential-{name}");
    let run = async {
        let mut command = Command::new(&program);
        let mut child = command
            .arg("get")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()?;
        if let Some(mut input) = child.stdin.take() {
            // A helper may exit without reading its input.
            _ = input.write_all(host.as_bytes()).await;
        }
        child.wait_with_output().await
    };
    let output = run.await.map_err(|error| {
        Error::Fetch(format!("cannot run {program} on the landfall server: {error}"))
    })?;
    // The output holds a secret, so the error never quotes it.
    serde_json::from_slice(&output.stdout).map_err(|_| {
        Error::Fetch(format!("{program} gives no login for {host} ({})", output.status))
    })
}
