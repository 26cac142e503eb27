//! A way from this machine to landfall in a pod.

use std::ops::Deref;

use crate::harness::process::{Folder, Process, free_port};
use crate::scene::*;

pub struct Tunnel {
    client: Client,
    _forward: Process,
    _folder: Folder,
}

impl Tunnel {
    /// To the Service `landfall` of the scene's namespace.
    pub async fn open(s: &Scene, token: &str) -> Self {
        let (port, folder, mut forward) = (free_port(), Folder::new(), NODE.cluster.kubectl());
        forward.args(["port-forward", "--address=127.0.0.1", "--namespace", &s.ns, "svc/landfall"]);
        let forward = Process::spawn(forward.arg(format!("{port}:8420")), &folder.join("log"));
        eventually("the tunnel", async || forward.log().contains("Forwarding").then_some(())).await;
        let client = Client { url: format!("http://127.0.0.1:{port}"), ..s.with_token(token) };
        Self { client, _forward: forward, _folder: folder }
    }
}

impl Deref for Tunnel {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}
