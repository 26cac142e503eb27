//! The HTTP request that delivers a callback or a commit status.

use jiff::Timestamp;
use landfall_engine::identity;
use reqwest::Url;

use super::SigningKey;

/// One POST of JSON.
pub struct Request {
    pub url: Url,
    pub headers: Vec<(&'static str, String)>,
    pub body: String,
}

/// Why there is no request to send.
pub enum Unsent {
    Never(String),
    /// A later attempt may have one.
    NotYet(String),
}

impl From<identity::Error> for Unsent {
    fn from(error: identity::Error) -> Self {
        Self::NotYet(error.to_string())
    }
}

impl Request {
    /// With the Standard Webhooks headers.
    pub(super) fn signed(
        id: &str,
        url: &Url,
        key: Option<&SigningKey>,
        body: &serde_json::Value,
    ) -> Self {
        let body = body.to_string();
        let timestamp = Timestamp::now().as_second().to_string();
        let mut headers = Vec::from_iter(
            key.map(|key| ("webhook-signature", key.sign(id, &timestamp, body.as_bytes()))),
        );
        headers.extend([("webhook-id", id.to_owned()), ("webhook-timestamp", timestamp)]);
        Self { url: url.clone(), headers, body }
    }
}
