//! What Git hosts send, and what callbacks are sent: payloads and their signatures.

mod inbound;
mod outbound;
mod request;
mod status;

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

pub use inbound::{Provider, Push, Trigger};
pub use outbound::{Format, Receiver};
pub use request::{Request, Unsent};
pub use status::Forge;

/// A Standard Webhooks secret.
pub struct SigningKey(hmac::Key);

impl SigningKey {
    pub fn parse(secret: &str) -> Result<Self, &'static str> {
        let bytes = STANDARD
            .decode(secret.strip_prefix("whsec_").unwrap_or(secret))
            .ok()
            .filter(|bytes| bytes.len() >= 24);
        let bytes = bytes.ok_or("its secret must be `whsec_` and 24 or more bytes in base64, such as `openssl rand -base64 32` prints")?;
        Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, &bytes)))
    }

    /// The value of the `webhook-signature` header.
    pub fn sign(&self, id: &str, timestamp: &str, body: &[u8]) -> String {
        let message = [id.as_bytes(), timestamp.as_bytes(), body].join(&b'.');
        format!("v1,{}", STANDARD.encode(hmac::sign(&self.0, &message)))
    }
}
