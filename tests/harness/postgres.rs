//! A real PostgreSQL server.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex};

use rustix::process::Signal;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};

use super::https::IDENTITY;
use super::process::{Folder, Process, free_port};
use super::{tools, until};

pub const NOBODY: u32 = 65534;
pub const PASSWORD: &str = "slack-water";

pub struct Postgres {
    pub port: u16,
    process: Mutex<Option<Process>>,
    folder: Folder,
}

/// The server that tests share, each with a database of its own.
pub fn shared() -> Arc<Postgres> {
    static SHARED: LazyLock<Arc<Postgres>> = LazyLock::new(|| Arc::new(Postgres::start()));
    Arc::clone(&SHARED)
}

impl Postgres {
    pub fn start() -> Self {
        let server = Self { port: free_port(), process: Mutex::default(), folder: Folder::new() };
        server.folder.write("password", PASSWORD);
        if tools::is_root() {
            for name in ["", "password"] {
                std::os::unix::fs::chown(server.folder.join(name), Some(NOBODY), Some(NOBODY))
                    .unwrap();
            }
        }
        // With a collation that does not sort by bytes, as most servers have.
        let flags = "-D data -U admin --pwfile=password --auth=scram-sha-256 --no-sync --encoding=UTF8 \
                     --locale=C --locale-provider=icu --icu-locale=en-US -c scram_iterations=16";
        let made = server.command("initdb", flags).output().unwrap();
        assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
        server.resume();
        server
    }

    /// Restarts it with the tests' certificate.
    pub async fn offer_tls(&self) {
        let files = [
            ("data/server.crt", IDENTITY.cert.pem()),
            ("data/server.key", IDENTITY.signing_key.serialize_pem()),
        ];
        for (name, text) in
            files.into_iter().chain([("data/postgresql.auto.conf", "ssl = on".to_owned())])
        {
            let path = self.folder.write(name, text);
            std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o600)).unwrap();
            if tools::is_root() {
                std::os::unix::fs::chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
            }
        }
        // Wait until it is up, since it may miss a signal while it is starting.
        self.admin().await;
        self.crash();
        self.resume();
        self.admin().await;
    }

    /// PostgreSQL refuses to run as root.
    fn command(&self, program: &str, flags: &str) -> Command {
        let mut command = tools::command(program);
        command.args(flags.split_whitespace()).current_dir(self.folder.join(""));
        if tools::is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    /// Stops it with no checkpoint, so that the next start has to recover.
    pub fn crash(&self) {
        self.process.lock().unwrap().take();
    }

    pub fn resume(&self) {
        let flags = format!(
            "-D data -p {} -h 127.0.0.1 -c unix_socket_directories= -c fsync=off -c shared_buffers=32MB",
            self.port
        );
        // SIGQUIT, since SIGKILL would leave its shared memory behind.
        let process = Process::spawn_to_end_by(
            Signal::QUIT,
            &mut self.command("postgres", &flags),
            &self.folder.join("log"),
        );
        *self.process.lock().unwrap() = Some(process);
    }

    /// The URL of a new database, whose user owns it and has no other rights.
    pub async fn database(&self) -> String {
        self.database_with("").await
    }

    pub async fn database_with(&self, options: &str) -> String {
        let mut admin = self.admin().await;
        let name: String = std::iter::repeat_with(fastrand::lowercase).take(12).collect();
        for statement in [
            format!("CREATE USER {name} PASSWORD '{PASSWORD}'"),
            format!("CREATE DATABASE {name} OWNER {name} {options}"),
        ] {
            admin.execute(AssertSqlSafe(statement)).await.unwrap();
        }
        self.url(&name, &name)
    }

    fn url(&self, user: &str, database: &str) -> String {
        format!("postgres://{user}:{PASSWORD}@127.0.0.1:{}/{database}", self.port)
    }

    /// Connects as the superuser, waiting until the server is up.
    async fn admin(&self) -> PgConnection {
        until("PostgreSQL", async || {
            self.process.lock().unwrap().as_mut().unwrap().assert_running();
            PgConnection::connect(&self.url("admin", "postgres")).await.ok()
        })
        .await
    }
}
