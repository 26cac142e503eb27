//! `landfall whoami`.

use reqwest::Method;
use serde::Deserialize;

use super::arguments::Server;
use super::connection::{Answer, ApiClient};
use super::output::{show, table};

#[derive(Deserialize)]
struct Me {
    caller: String,
    actor: Option<String>,
    rights: Vec<String>,
    clusters: Vec<String>,
    namespaces: Option<Vec<String>>,
    require_approval: bool,
    approval_for: Vec<String>,
}

pub async fn run(server: &Server) -> anyhow::Result<u8> {
    let Answer::<Me> { document, value: me } =
        ApiClient::new(server)?.ask(Method::GET, "/v1/me").await?;
    let row = [
        me.caller,
        me.actor.unwrap_or_default(),
        me.rights.join(","),
        me.clusters.join(","),
        me.namespaces.map_or("*".to_owned(), |names| names.join(",")),
        if me.require_approval { "required".to_owned() } else { me.approval_for.join(",") },
    ];
    show(
        server,
        &document,
        &table(
            ["CALLER", "ACTOR", "RIGHTS", "CLUSTERS", "NAMESPACES", "APPROVAL"],
            [row].into_iter(),
        ),
    )
}
