//! landfall behind PgBouncer. It needs no node, but like the node's programs it comes from Debian.

use std::os::unix::process::CommandExt;
use std::path::Path;

use crate::client::{Client, assert_whole};
use crate::debian;
use crate::harness::cluster::Cluster;
use crate::harness::postgres::{NOBODY, PASSWORD, Postgres};
use crate::harness::process::{Folder, Process, free_port};
use crate::harness::server::{SEALING_KEY, Setup};
use crate::harness::{https, tools, until};
use crate::manifests::config_map;

pub async fn pgbouncer_with_its_defaults() {
    let (database, port, folder) = (Postgres::start(), free_port(), Folder::new());
    let direct = database.database().await;
    let user = direct.rsplit('/').next().unwrap();
    folder.write("users", format!(r#""{user}" "{PASSWORD}""#));
    let settings = format!(
        "[databases]\n* = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_file = users\n",
        database.port
    );
    folder.write("pgbouncer.ini", settings);
    let mut command = debian::command(debian::path("usr/sbin/pgbouncer"));
    command.arg("pgbouncer.ini").current_dir(folder.join(""));
    if tools::is_root() {
        std::os::unix::fs::chown(folder.join(""), Some(NOBODY), Some(NOBODY)).unwrap();
        command.uid(NOBODY).gid(NOBODY);
    }
    let mut pooler = Process::spawn(&mut command, &folder.join("log"));
    until("PgBouncer", async || {
        pooler.assert_running();
        pooler.log().contains("listening on").then_some(())
    })
    .await;

    let cluster = Cluster::without_node("").await;
    let url = direct.replace(&format!(":{}/", database.port), &format!(":{port}/"));
    let mut setup = Setup::new(Path::new(env!("CARGO_BIN_EXE_landfall")), &cluster.kubeconfig, "");
    setup.command.env("LANDFALL_DATABASE_URL", url).env("LANDFALL_SEALING_KEY", SEALING_KEY);
    let mut server = setup.start().await;
    let client = Client {
        url: server.url.clone(),
        ns: "default".to_owned(),
        token: None,
        http: https::client(),
    };
    // The second process gets the database connections that the first has used.
    for revision in [1, 2] {
        let job = client.deploy("release=shop", config_map("a", &revision.to_string())).await;
        assert_eq!(job["revision"], revision);
        assert_whole(&job.events().await);
        server.restart().await;
    }
}
