//! moto, which imitates AWS on loopback.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::process::{Folder, Process, free_port};
use super::{tools, until};

pub const REGION: &str = "eu-west-1";
pub const ACCOUNT: &str = "123456789012";

pub struct Moto {
    pub url: String,
    _process: Process,
    _folder: Folder,
}

impl Moto {
    pub async fn start() -> Self {
        let (folder, port) = (Folder::new(), free_port());
        let url = format!("http://127.0.0.1:{port}");
        let mut server = client_of(&url, &tools::moto_folder().join("moto_server"));
        server.args(["--host", "127.0.0.1", "--port", &port.to_string()]);
        let mut process = Process::spawn(&mut server, &folder.join("moto.log"));
        until("moto to listen", async || {
            process.assert_running();
            tokio::net::TcpStream::connect(("127.0.0.1", port)).await.ok()
        })
        .await;
        Self { url, _process: process, _folder: folder }
    }

    /// A program that takes moto for AWS.
    pub fn command(&self, program: &Path) -> Command {
        client_of(&self.url, program)
    }

    /// Runs a script that has boto3, gets `input` as JSON in its first argument, and prints JSON.
    pub fn python(&self, script: &str, input: &Value) -> Value {
        let mut python = self.command(&tools::moto_folder().join("python"));
        let printed = tools::run(python.args(["-c", script, &input.to_string()])).unwrap();
        serde_json::from_str(&printed).unwrap()
    }

    /// From now on, each request needs a right signature and a policy that allows it.
    pub async fn enforce(&self) {
        let request = reqwest::Client::new().post(format!("{}/moto-api/reset-auth", self.url));
        let sent = request.header("content-type", "text/plain").body("0").send().await;
        sent.unwrap().error_for_status().unwrap();
    }
}

fn client_of(url: &str, program: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs([
        ("AWS_ENDPOINT_URL", url),
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_DEFAULT_REGION", REGION),
        ("AWS_ACCESS_KEY_ID", "test"),
        ("AWS_SECRET_ACCESS_KEY", "test"),
        // Whatever is meant for the real AWS ends here too.
        ("HTTPS_PROXY", url),
        ("SOPS_DISABLE_VERSION_CHECK", "1"),
    ]);
    command
}
