//! Share tokens: signed, so nothing is stored for them.

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::Timestamp;
use landfall_core::job::JobId;
use landfall_core::object::json;
use serde::{Deserialize, Serialize};

use super::denial::Denial;

const PREFIX: &str = "lfs_";

/// The right to read one job. It lasts only as long as the caller who shared the job may read it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Share {
    pub job: JobId,
    pub by: String,
    pub expires_at: Timestamp,
}

impl Share {
    pub fn is_token(token: &str) -> bool {
        token.starts_with(PREFIX)
    }

    pub fn sign(&self, key: &hmac::Key) -> String {
        let claims = json::text(self);
        format!(
            "{PREFIX}{}.{}",
            URL_SAFE_NO_PAD.encode(&claims),
            URL_SAFE_NO_PAD.encode(hmac::sign(key, claims.as_bytes()))
        )
    }

    pub fn verify(token: &str, key: &hmac::Key) -> Result<Self, Denial> {
        let signed = || {
            let (claims, signature) = token.strip_prefix(PREFIX)?.split_once('.')?;
            let claims = URL_SAFE_NO_PAD.decode(claims).ok()?;
            hmac::verify(key, &claims, &URL_SAFE_NO_PAD.decode(signature).ok()?).ok()?;
            serde_json::from_slice::<Self>(&claims).ok()
        };
        let share = signed()
            .ok_or(Denial::Refused("`?token=` takes only a share token that this server made"))?;
        if share.has_expired() { Err(Denial::Refused("it has expired")) } else { Ok(share) }
    }

    pub fn has_expired(&self) -> bool {
        self.expires_at <= Timestamp::now()
    }
}
