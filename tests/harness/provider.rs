//! A real OIDC provider: npm's `oidc-provider`, as `tests/provider` sets it up.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Value, json};

use super::process::{Folder, Process, free_port};
use super::{https, tools, until};

pub const CLIENT_SECRET: &str = "the client's secret";

/// A copy of `tests/provider` with its packages, which are fetched once.
static INSTALLED: LazyLock<PathBuf> = LazyLock::new(|| {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/provider");
    let (folder, _lock) = tools::cache("oidc-provider").unwrap();
    let locked = std::fs::read(source.join("package-lock.json")).unwrap();
    for file in ["package.json", "package-lock.json", "provider.js"] {
        std::fs::copy(source.join(file), folder.join(file)).unwrap();
    }
    if std::fs::read(folder.join("installed")).ok().as_ref() != Some(&locked) {
        let mut npm = Command::new(tools::node_folder().join("node"));
        npm.arg(tools::node_folder().join("npm")).current_dir(&folder);
        let quietly = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"];
        tools::run(npm.arg("ci").args(quietly)).unwrap();
        std::fs::write(folder.join("installed"), locked).unwrap();
    }
    folder
});

/// A provider's address, which landfall must know before the provider can know landfall's.
pub struct Registration {
    pub port: u16,
    folder: Folder,
}

pub struct Provider {
    pub process: Process,
    folder: Folder,
}

impl Registration {
    pub fn new() -> Self {
        Self { port: free_port(), folder: Folder::new() }
    }

    /// landfall's `[sign_in]`, to which more keys can be added.
    pub fn sign_in_table(&self) -> String {
        self.sign_in_table_with(&self.folder.write("secret", CLIENT_SECRET))
    }

    pub fn sign_in_table_with(&self, secret: &Path) -> String {
        format!(
            "[sign_in]\nissuer = 'http://127.0.0.1:{}'\nclient_id = 'landfall'\n\
             client_secret_file = '{}'\nscopes = ['email', 'groups']\n",
            self.port,
            secret.display()
        )
    }

    /// A caller for the group of the same name.
    pub fn caller(&self, group: &str, settings: &str) -> String {
        format!(
            "[callers.{group}]\n{settings}\noidc = {{ issuer = 'http://127.0.0.1:{}', \
             audience = 'landfall', claims = {{ groups = '{group}' }} }}\n",
            self.port
        )
    }

    /// `people` has the claims of each, by name. Any password will do.
    pub async fn start(self, landfall_url: &str, people: &Value) -> Provider {
        let Self { port, folder } = self;
        let mut node = Command::new(tools::node_folder().join("node"));
        node.env_clear().arg(INSTALLED.join("provider.js")).arg(port.to_string());
        node.arg(format!("{landfall_url}/")).arg(folder.write("people.json", people.to_string()));
        let mut process = Process::spawn(&mut node, &folder.join("provider.log"));
        until("the provider to listen", async || {
            process.assert_running();
            process.log().contains("listening").then_some(())
        })
        .await;
        Provider { process, folder }
    }
}

impl Provider {
    pub fn set_people(&self, people: &Value) {
        let new = self.folder.write("new.json", people.to_string());
        std::fs::rename(new, self.folder.join("people.json")).unwrap();
    }

    pub fn refreshes(&self) -> usize {
        self.process.log().matches("granted refresh_token").count()
    }

    /// The body for `POST /v1/sign-in`, as the page would make it. Its nonce is `once`.
    pub async fn authorization_code(&self, landfall_url: &str, person: &str) -> Value {
        let methods = https::client().get(format!("{landfall_url}/v1/sign-in")).send().await;
        let methods: Value = methods.unwrap().json().await.unwrap();
        let found = |member: &str| methods["provider"][member].as_str().unwrap();
        let (verifier, page) = ("v".repeat(43), format!("{landfall_url}/"));
        let challenge = URL_SAFE_NO_PAD.encode(digest(&SHA256, verifier.as_bytes()));
        let parameters = [
            ("response_type", "code"),
            ("client_id", found("client_id")),
            ("scope", found("scope")),
            ("nonce", "once"),
            ("redirect_uri", &page),
            ("code_challenge", &challenge),
            ("code_challenge_method", "S256"),
        ];
        let link = reqwest::Url::parse_with_params(found("authorization_endpoint"), parameters);
        let reply = self.sign_in(link.unwrap().as_str(), person);
        let (_, code) = form_urlencoded::parse(reply.as_bytes()).find(|it| it.0 == "code").unwrap();
        json!({"code": code, "code_verifier": verifier, "redirect_uri": page, "nonce": "once"})
    }

    /// Opens a link and fills in the form, as a new browser would. Returns the query with which the
    /// person comes back.
    pub fn sign_in(&self, link: &str, person: &str) -> String {
        let browser = Folder::new();
        let visit = |url: &str, form: &[&str]| {
            let mut curl = Command::new("curl");
            curl.args(["--silent", "--show-error", "--fail", "--location", "--noproxy", "*"]);
            curl.args(["--cookie", "jar", "--cookie-jar", "jar", "--output", "page"]);
            curl.args(["--write-out", "%{url_effective}", url]).args(form);
            tools::run(curl.current_dir(browser.join(""))).unwrap()
        };
        let form = format!("prompt=login&login={person}&password=any");
        let back = visit(&visit(link, &[]), &["--data", &form]);
        back.split_once('?').unwrap().1.to_owned()
    }
}
