//! A real Gitea, offline: Git, webhooks, commit statuses, a Helm repository and an OCI registry.

use std::process::Command;

use reqwest::{Method, RequestBuilder};
use serde_json::Value;

use super::process::{Folder, Process, free_port};
use super::{tools, until};

pub const USER: &str = "deployer";
pub const PASSWORD: &str = "a-gitea-password";

/// Nothing on it can be read without the password.
pub struct Gitea {
    /// Its host and port.
    pub address: String,
    pub process: Process,
    pub folder: Folder,
}

impl Gitea {
    pub async fn start() -> Self {
        let (folder, port) = (Folder::new(), free_port());
        let home = folder.join("");
        let settings = format!(
            "I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true\nWORK_PATH = {0}\n\
             [server]\nHTTP_ADDR = 127.0.0.1\nHTTP_PORT = {port}\nROOT_URL = http://127.0.0.1:{port}/\n\
             OFFLINE_MODE = true\nDISABLE_SSH = true\n\
             [database]\nDB_TYPE = sqlite3\nPATH = {0}/gitea.db\nSQLITE_JOURNAL_MODE = WAL\nSQLITE_TIMEOUT = 60000\n\
             [security]\nINSTALL_LOCK = true\nPASSWORD_HASH_ALGO = pbkdf2_v1\n\
             [service]\nREQUIRE_SIGNIN_VIEW = true\n\
             [webhook]\nALLOWED_HOST_LIST = loopback\nDELIVER_TIMEOUT = 60\n\
             [picture]\nDISABLE_GRAVATAR = true\nENABLE_FEDERATED_AVATAR = false\n\
             [actions]\nENABLED = false\n[cron.update_checker]\nENABLED = false\n",
            home.display()
        );
        let settings = folder.write("app.ini", settings);
        folder.write("token", format!("{USER}:{PASSWORD}\n"));
        let gitea = |arguments: &str| {
            let mut command = Command::new(tools::source_folder().join("gitea"));
            let path = format!("{}:/usr/bin:/bin", tools::source_folder().display());
            command.env_clear().env("PATH", path).env("HOME", &home).env("USER", "gitea");
            command.arg("--config").arg(&settings).args(arguments.split(' '));
            command
        };
        tools::run(&mut gitea("migrate")).unwrap();
        let user = format!("--username {USER} --password {PASSWORD} --email {USER}@example.test");
        tools::run(&mut gitea(&format!(
            "admin user create --admin --must-change-password=false {user}"
        )))
        .unwrap();
        let process = Process::spawn(&mut gitea("web"), &folder.join("gitea.log"));
        let mut gitea = Self { address: format!("127.0.0.1:{port}"), process, folder };
        until("Gitea to listen", async || {
            gitea.process.assert_running();
            gitea.request(Method::GET, "/api/healthz").send().await.ok()
        })
        .await;
        gitea
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        reqwest::Client::new()
            .request(method, format!("http://{}{path}", self.address))
            .basic_auth(USER, Some(PASSWORD))
    }

    pub async fn api(&self, method: Method, path: &str, body: Value) -> Value {
        let response =
            self.request(method, &format!("/api/v1{path}")).json(&body).send().await.unwrap();
        response.error_for_status().unwrap().json().await.unwrap()
    }

    /// The line that gives a table of landfall's configuration the password.
    pub fn token_setting(&self) -> String {
        format!("token_file = '{}'\n", self.folder.join("token").display())
    }
}
