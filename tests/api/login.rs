//! `landfall login`, `logout` and `context`.

use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};

use crate::browser::Browser;
use crate::callers::{ALL, caller};
use crate::harness::process::Folder;
use crate::sessions::{company, fill_in_providers_form};
use crate::world::*;

/// Someone's home folder.
struct Home(Folder);

impl Home {
    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(PROGRAM);
        // The test opens the link itself.
        command.env_clear().env("HOME", self.0.join("")).env("BROWSER", "/bin/true");
        command.args(arguments.split(' ')).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    async fn run(&self, arguments: &str) -> (bool, String) {
        finish(self.command(arguments).spawn().unwrap(), "").await
    }

    async fn says(&self, arguments: &str) -> String {
        let (has_succeeded, output) = self.run(arguments).await;
        assert!(has_succeeded, "{arguments}: {output}");
        output
    }

    async fn refuses(&self, arguments: &str, words: &str) {
        let (has_succeeded, output) = self.run(arguments).await;
        assert!(!has_succeeded, "{arguments}: {output}");
        assert_has(&output, words);
    }

    /// The running program, and the link that it has printed.
    async fn start_login(&self, arguments: &str) -> (Child, String) {
        let mut login = self.command(arguments).spawn().unwrap();
        let mut lines = BufReader::with_capacity(1, login.stderr.as_mut().unwrap()).lines();
        loop {
            let line = lines.next_line().await.unwrap().unwrap();
            if line.starts_with("  http") {
                return (login, line.trim().to_owned());
            }
        }
    }

    fn contexts(&self) -> std::path::PathBuf {
        self.0.join(".config/landfall/contexts.json")
    }

    fn token(&self, context: &str) -> String {
        let stored = serde_json::from_slice::<Value>(&std::fs::read(self.contexts()).unwrap());
        text(&stored.unwrap()["contexts"][context]["token"]).to_owned()
    }
}

async fn finish(mut program: Child, input: &str) -> (bool, String) {
    program.stdin.take().unwrap().write_all(input.as_bytes()).await.unwrap();
    let mut output = String::new();
    program.stdout.take().unwrap().read_to_string(&mut output).await.unwrap();
    program.stderr.take().unwrap().read_to_string(&mut output).await.unwrap();
    (program.wait().await.unwrap().success(), output)
}

#[tokio::test]
async fn a_person_signs_in_from_a_terminal_deploys_and_signs_out() {
    let (w, provider) = company(Database::Sqlite, "").await;
    let home = Home(Folder::new());
    let (login, link) = home.start_login(&format!("login {} --name prod", w.url)).await;
    let browser = Browser::at(&w, "/").await;
    browser.visit(&link).await;
    fill_in_providers_form(&browser, "ann").await;
    let (has_succeeded, output) = finish(login, "").await;
    assert!(has_succeeded, "{output}");
    assert_has(&output, "as ann@example.test (ops, shop); the context is prod");
    assert_eq!(home.contexts().metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let file = w.files.write("a.json", config_map("a", "low").to_string());
    let deploy = format!("deploy -n {} -f {}", w.ns, file.display());
    home.refuses(&format!("{deploy} --as ops"), "takes the right `diff`, `deploy`").await;
    home.says(&deploy).await;
    assert_eq!(w.live("cm/a").await["data"]["tide"], "low");
    assert_eq!(home.says("whoami").await.matches("ann@example.test").count(), 2);

    // With a browser on another machine. The new session takes the place of the old.
    let first = w.with_token(&home.token("prod"));
    let (login, link) = home.start_login("login --no-browser --switch-account").await;
    browser.visit(&link).await;
    fill_in_providers_form(&browser, "bob").await;
    let code = browser.shows(".copyable input", "code=").await;
    assert_has(&finish(login, &format!("{code}\r\n")).await.1, "as bob@example.test (shop)");
    first.get("/v1/me").await.is(401);

    let (login, _) = home.start_login("login --no-browser").await;
    assert_has(&finish(login, &code).await.1, "not the whole code of this sign-in");
    let (login, link) = home.start_login("login --no-browser").await;
    assert_has(&finish(login, &provider.sign_in(&link, "eve")).await.1, "fit no caller");

    let second = w.with_token(&home.token("prod"));
    second.get("/v1/me").await.is(200);
    assert_eq!(home.says("logout").await, "signed out of prod\n");
    second.get("/v1/me").await.is(401);
    home.refuses("whoami", "run `landfall login`").await;
}

#[tokio::test]
async fn contexts_keep_several_servers_and_each_token_goes_only_to_its_own() {
    let (staging, prod) = tokio::join!(
        async { World::configured(&(caller("ann", ALL) + &caller("ci", ALL))).await },
        async { World::configured(&(caller("ann", ALL) + &caller("bob", ALL))).await },
    );
    let home = Home(Folder::new());
    home.refuses("login", "name the server").await;
    home.refuses(&format!("login {}", prod.url), "--with-token").await;
    let login = async |w: &World, name: &str, token: &str| {
        let mut login = home.command(&format!("login {}/ --name {name} --with-token", w.url));
        finish(login.spawn().unwrap(), token).await.0
    };
    assert!(!login(&prod, "prod", "wrong").await && !home.contexts().exists());
    assert!(login(&staging, "staging", "\u{feff}token-of-ann\r\ntoken_sha256 = 'a'\r\n").await);
    // Ann's token would be accepted there.
    home.refuses(&format!("whoami --url {}", prod.url), "needs a token").await;
    assert!(login(&prod, "prod", "token-of-bob").await);

    assert_has(&home.says("whoami").await, "bob");
    assert_has(&home.says("whoami --context staging").await, "ann");
    assert_has(&home.says(&format!("whoami --url {}", staging.url)).await, "ann");
    let mut in_ci = home.command("whoami");
    in_ci.env("LANDFALL_URL", &staging.url).env("LANDFALL_TOKEN", "token-of-ci");
    assert_has(&finish(in_ci.spawn().unwrap(), "").await.1, "ci ");

    let mut again = home.command("login --name prod --with-token");
    let (_, output) =
        finish(again.env("LANDFALL_URL", &staging.url).spawn().unwrap(), "token-of-ann").await;
    assert!(output.contains(&prod.url) && output.contains("commands use LANDFALL_URL"), "{output}");

    let listed = home.says("context staging -o json").await;
    assert!(!listed.contains("token-of"));
    assert_eq!(serde_json::from_str::<Value>(&listed).unwrap()["items"][1]["current"], true);
    assert_has(&home.says("whoami").await, "ann");
    home.refuses("context test", "only prod, staging").await;
    assert!(!home.says("context staging --delete").await.contains("staging"));

    std::fs::write(home.contexts(), r#"{"contexts": "token-of-bob"}"#).unwrap();
    let (_, output) = home.run("context").await;
    assert!(output.contains("contexts.json:1 is damaged") && !output.contains("token-of"));
}
