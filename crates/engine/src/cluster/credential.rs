//! Gets the credential of a cloud, a token file or a plugin. kube would send a file's last newline
//! along, and run a plugin three times over, with no timeout and as if it had a terminal.

use std::process::Stdio;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::{SignedDuration, Timestamp};
use kube::config::{AuthInfo, ExecConfig};
use landfall_core::manifest::plain_value;
use landfall_core::object::Object;
use serde_json::{Value, json};
use tokio::process::Command;

use super::Error;
use super::kubeconfig::Access;
use crate::renewal::Lease;

/// As in client-go.
const TOKEN_FILE_LIFE: SignedDuration = SignedDuration::from_mins(1);
/// For the request that is sent with the credential.
const MARGIN: SignedDuration = SignedDuration::from_secs(10);
const PLUGIN_TIMEOUT: Duration = Duration::from_secs(30);

/// Puts the credential itself into `user`, and says how long it holds.
pub(super) async fn resolve(access: &Access, user: &mut AuthInfo) -> Result<Lease<()>, Error> {
    let end = match access {
        Access::Cloud { identity, .. } => {
            return Ok(identity.token().await?.map(|token| user.token = Some(token.into())));
        }
        Access::Kubeconfig { .. } => of_kubeconfig(user).await?,
        // kube keeps the pod's own token current without a new client.
        Access::InCluster => None,
    };
    Ok(Lease::used_up_at((), end.unwrap_or(Timestamp::MAX)))
}

async fn of_kubeconfig(user: &mut AuthInfo) -> Result<Option<Timestamp>, Error> {
    let file = user.token_file.take();
    let plugin = user.exec.take();
    if user.token.is_some() || user.password.is_some() || user.auth_provider.is_some() {
        return Ok(None);
    }
    if let Some(path) = file {
        let token = tokio::fs::read_to_string(path).await;
        let token = token.map_err(|error| {
            Error::Unauthenticated(format!("its token file cannot be read: {error}"))
        })?;
        // It is being rewritten. With no token, the cluster would refuse an anonymous user for good.
        if token.trim().is_empty() {
            return Err(Error::Unauthenticated("its token file is empty".into()));
        }
        user.token = Some(token.trim().into());
        return Ok(Some(Timestamp::now() + TOKEN_FILE_LIFE));
    }
    let Some(plugin) = plugin else { return Ok(None) };
    let status = run(&plugin).await?;
    match (status.text("token"), status.text("clientCertificateData"), status.text("clientKeyData"))
    {
        ("", "", _) => {
            return Err(Error::Unauthenticated(
                "its credential plugin printed no credential".into(),
            ));
        }
        (token, "", _) => user.token = Some(token.into()),
        (_, certificate, key) => {
            user.client_certificate_data = Some(STANDARD.encode(certificate));
            user.client_key_data = Some(STANDARD.encode(key).into());
        }
    }
    Ok(status.time("expirationTimestamp").and_then(|end| end.checked_sub(MARGIN).ok()))
}

/// The `status` of the plugin's ExecCredential. Nothing else that it prints is passed on.
async fn run(plugin: &ExecConfig) -> Result<Value, Error> {
    let program = plugin.command.as_deref().unwrap_or_default();
    let mut spec = json!({"interactive": false});
    if let Some(cluster) = &plugin.cluster {
        spec["cluster"] = json!(cluster);
    }
    let request = json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec});
    let variables = plugin
        .env
        .iter()
        .flatten()
        .filter_map(|variable| variable.get("name").zip(variable.get("value")));
    let mut command = Command::new(program);
    command
        .args(plugin.args.iter().flatten())
        .envs(variables)
        .env("KUBERNETES_EXEC_INFO", request.to_string());
    command.stdin(Stdio::null()).kill_on_drop(true);

    let failed = |how: String| Error::Unauthenticated(format!("its credential plugin {how}"));
    let output = tokio::time::timeout(PLUGIN_TIMEOUT, command.output())
        .await
        .map_err(|_| failed("did not finish".into()))?;
    let output = output.map_err(|error| match error.kind() {
        std::io::ErrorKind::NotFound => {
            tracing::error!(program, "the credential plugin is not installed");
            Error::MissingPlugin(program.to_owned())
        }
        _ => failed(format!("cannot be started: {error}")),
    })?;
    if !output.status.success() {
        return Err(failed(format!("ended with {}", output.status)));
    }
    Ok(plain_value(&output.stdout).unwrap_or_default().at("status").clone())
}
