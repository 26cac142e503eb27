//! A real PostgreSQL server.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex};

use rustix::process::Signal;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};

use super::process::{Folder, Process, free_port};
use super::{tools, until};

const NOBODY: u32 = 65534;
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

    /// PostgreSQL refuses to run as root.
    fn command(&self, program: &str, flags: &str) -> Command {
        let mut command = tools::command(program);
        command.args(flags.split_whitespace()).current_dir(self.folder.join(""));
        if tools::is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    /// With no checkpoint, so that the next start has to recover.
    pub async fn crash(&self) {
        let mut process = self.process.lock().unwrap().take().unwrap();
        process.signal(Signal::QUIT);
        until("PostgreSQL to end", async || process.exit_status()).await;
    }

    pub fn resume(&self) {
        // Shared memory is of kinds that a killed server does not leave behind.
        let flags = format!(
            "-D data -p {} -h 127.0.0.1 -c unix_socket_directories= -c fsync=off -c shared_buffers=32MB \
             -c dynamic_shared_memory_type=mmap",
            self.port
        );
        let process =
            Process::spawn(&mut self.command("postgres", &flags), &self.folder.join("log"));
        *self.process.lock().unwrap() = Some(process);
    }

    /// The URL of a new database, whose user owns it and has no other rights.
    pub async fn database(&self) -> String {
        self.database_with("").await
    }

    pub async fn database_with(&self, options: &str) -> String {
        let url = |user: &str| format!("postgres://{user}:{PASSWORD}@127.0.0.1:{}/", self.port);
        let mut admin = until("PostgreSQL", async || {
            self.process.lock().unwrap().as_mut().unwrap().assert_running();
            PgConnection::connect(&(url("admin") + "postgres")).await.ok()
        })
        .await;
        let name: String = std::iter::repeat_with(fastrand::lowercase).take(12).collect();
        for statement in [
            format!("CREATE USER {name} PASSWORD '{PASSWORD}'"),
            format!("CREATE DATABASE {name} OWNER {name} {options}"),
        ] {
            admin.execute(AssertSqlSafe(statement)).await.unwrap();
        }
        url(&name) + &name
    }
}
