//! The client for every request but those to a cluster.

use landfall_core::product::USER_AGENT;

/// It follows no redirect, which could take a credential to another host.
pub fn http_client() -> reqwest::ClientBuilder {
    reqwest::Client::builder().user_agent(USER_AGENT).redirect(reqwest::redirect::Policy::none())
}
