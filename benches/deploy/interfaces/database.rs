//! How long it takes to back a server's database up, and to copy it into PostgreSQL.

use std::process::Command;

use super::site::Site;
use crate::harness::postgres::Postgres;
use crate::harness::process::Folder;
use crate::report::median;
use crate::rig::seconds;
use crate::rivals;

const ROUNDS: usize = 3;

pub async fn time(sites: &[Site<'_>; 2]) {
    let postgres = Postgres::start();
    println!();
    for site in sites {
        let (mut backups, mut copies, mut megabytes) = (Vec::new(), Vec::new(), 0.0);
        for _ in 0..ROUNDS {
            let folder = Folder::new();
            let file = folder.join("landfall.db");
            let mut backup = site.landfall.client();
            backup.arg("backup").arg(&file).arg("--data-dir").arg(site.landfall.server.data_dir());
            backups.push(milliseconds(backup).await);
            megabytes = file.metadata().unwrap().len() as f64 / 1e6;

            // From the backup, since the server's own file is in use.
            let mut copy = site.landfall.client();
            copy.args(["copy-database", "--to", &postgres.database().await]);
            copy.arg("--data-dir").arg(folder.join(""));
            copies.push(milliseconds(copy).await);
        }
        let [backup, copy] = [backups, copies].map(median);
        println!(
            "- {}, {megabytes:.1} MB: `backup` {backup:.0} ms, `copy-database` {copy:.0} ms",
            site.size.shape.name
        );
    }
}

async fn milliseconds(mut command: Command) -> f64 {
    seconds(async { rivals::run(&mut command, &[0]) }).await * 1e3
}
