//! The requests and files of one attempt to get or use a credential.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Request, Response};
use http_body_util::{BodyExt, Limited};
use jiff::Timestamp;
use landfall_core::object::{Object, json};
use landfall_core::redact::SecretValues;
use landfall_core::text::{one_line, shorten, with_causes};
use parking_lot::Mutex;
use reqsign_core::{Context, FileRead, HttpSend, OsEnv, ProvideCredential};
use reqsign_crypto_rustcrypto::RustCryptoProvider;
use serde_json::Value;
use tokio::sync::OnceCell;

use super::error::Error;
use crate::http_client;

const TIME_TO_ANSWER: Duration = Duration::from_secs(10);
const LARGEST_ANSWER: usize = 1 << 20;
const LONGEST_REASON: usize = 400;

/// It notes each secret that passes, since a service may quote one when it refuses it.
#[derive(Clone, Default)]
pub struct Exchange {
    secrets: Arc<Mutex<Vec<String>>>,
    /// reqsign drops most of what a service says, and that is what tells an operator the remedy.
    fault: Arc<Mutex<Option<Error>>>,
}

impl Exchange {
    pub async fn get(&self, url: &str, authorization: &str) -> Result<Value, Error> {
        self.json(Request::get(url).header(AUTHORIZATION, authorization).body(Bytes::new())?).await
    }

    pub(super) async fn post(&self, url: &str, token: &str, body: &Value) -> Result<Value, Error> {
        let request = Request::post(url)
            .header(AUTHORIZATION, format!("Bearer {token}"))
            .header(CONTENT_TYPE, "application/json");
        self.json(request.body(body.to_string().into())?).await
    }

    pub(super) async fn json(&self, request: Request<Bytes>) -> Result<Value, Error> {
        Ok(json::parse(self.send(request).await?.body()).unwrap_or_default())
    }

    /// `None` if the environment does not configure that provider.
    pub(super) async fn provide<P: ProvideCredential>(
        &self,
        provider: P,
    ) -> Result<Option<P::Credential>, Error> {
        match provider.provide_credential(&self.context()).await {
            Ok(Some(credential)) => Ok(Some(credential)),
            outcome => self.fault.lock().take().map_or_else(|| Ok(outcome?), Err),
        }
    }

    pub(super) fn context(&self) -> Context {
        Context::new()
            .with_env(OsEnv)
            .with_crypto(RustCryptoProvider)
            .with_file_read(self.clone())
            .with_http_send(self.clone())
    }

    pub(super) fn hide(&self, secret: &str) {
        self.secrets.lock().push(secret.to_owned());
    }

    /// An answer that is no success is an error.
    async fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>, Error> {
        for name in [AUTHORIZATION.as_str(), "x-amz-security-token"] {
            let value = request.headers().get(name).and_then(|value| value.to_str().ok());
            self.hide(value.and_then(|value| value.rsplit(' ').next()).unwrap_or_default());
        }
        let describe = |error: reqwest::Error| with_causes(&error.without_url());
        let request = reqwest::Request::try_from(request).map_err(describe);
        let request = request.map_err(Error::Failed)?;
        let server = request.url().origin().ascii_serialization();
        let exchange = async {
            let client = client(request.url().scheme() == "https").await.map_err(describe)?;
            let response = client.execute(request).await.map_err(describe)?;
            let (head, body) = Response::from(response).into_parts();
            let body = Limited::new(body, LARGEST_ANSWER).collect().await;
            let body = body.map_err(|error| error.to_string())?;
            Ok::<_, String>(Response::from_parts(head, body.to_bytes()))
        };
        let response =
            exchange.await.map_err(|why| Error::Failed(format!("cannot reach {server}: {why}")))?;
        if response.status().is_success() {
            return Ok(response);
        }
        let mut message = format!("{server} answers {}", response.status());
        if let Some(reason) = reason(response.body()) {
            let reason = SecretValues::of_texts(self.secrets.lock().iter()).scrub(&reason);
            message += &format!(" ({})", shorten(&one_line(&reason), LONGEST_REASON));
        }
        Err(Error::Failed(message))
    }

    fn note(&self, fault: Error) -> reqsign_core::Error {
        let error = reqsign_core::Error::unexpected(fault.to_string());
        *self.fault.lock() = Some(fault);
        error
    }
}

impl HttpSend for Exchange {
    async fn http_send(&self, request: Request<Bytes>) -> reqsign_core::Result<Response<Bytes>> {
        self.send(request).await.map_err(|fault| self.note(fault))
    }
}

impl FileRead for Exchange {
    /// The kubelet replaces the pod's token, so it is read for each exchange.
    async fn file_read(&self, path: &str) -> reqsign_core::Result<Vec<u8>> {
        let why = match tokio::fs::read_to_string(path).await {
            Ok(text) if text.trim().is_empty() => format!("{path} is empty"),
            Ok(text) => {
                // Google's file of settings is no secret, and has the names that an error needs.
                if !text.trim_start().starts_with('{') {
                    self.hide(&text);
                }
                return Ok(text.into());
            }
            Err(error) => format!("cannot read {path}: {error}"),
        };
        Err(self.note(Error::Failed(why)))
    }
}

impl std::fmt::Debug for Exchange {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Exchange").finish_non_exhaustive()
    }
}

/// Each is built on first use, since loading certificates would slow every start.
async fn client(is_https: bool) -> reqwest::Result<&'static reqwest::Client> {
    static HTTPS: OnceCell<reqwest::Client> = OnceCell::const_new();
    static PLAIN: OnceCell<reqwest::Client> = OnceCell::const_new();
    let builder = || http_client().timeout(TIME_TO_ANSWER);
    if is_https {
        return HTTPS.get_or_try_init(|| async { builder().build() }).await;
    }
    // This is for the node's metadata server. Through a proxy, it would be that of another machine.
    PLAIN.get_or_try_init(|| async { builder().no_proxy().tls_certs_only([]).build() }).await
}

/// What a service says of its refusal, wherever its format has that.
fn reason(body: &[u8]) -> Option<String> {
    const MEMBERS: [&str; 5] =
        ["error_description", "error.message", "message", "Message", "__type"];
    let Ok(answer) = json::parse::<Value>(body) else {
        let text = std::str::from_utf8(body).ok()?.trim();
        let element = text.split_once("<Message>").and_then(|(_, it)| it.split_once("</Message>"));
        let plain = Some(text).filter(|text| !text.is_empty() && !text.starts_with('<'));
        return element.map(|(message, _)| message).or(plain).map(str::to_owned);
    };
    let first_of_many = answer.items("errors").first().map(|error| error.text("message"));
    let mut reasons = MEMBERS.iter().map(|member| answer.text(member)).chain(first_of_many);
    reasons.find(|reason| !reason.is_empty()).map(str::to_owned)
}

/// A member that an answer must have.
pub(super) fn member<'a>(answer: &'a Value, path: &str) -> Result<&'a str, Error> {
    Some(answer.text(path)).filter(|text| !text.is_empty()).ok_or_else(|| Error::lacking(path))
}

/// A credential's end, as reqsign gives it. One with no end would be a stored key.
pub(super) fn end_of(end: Option<reqsign_core::time::Timestamp>) -> Result<Timestamp, Error> {
    let end = end.and_then(|end| Timestamp::from_second(end.as_second()).ok());
    end.ok_or_else(|| Error::lacking("expiration"))
}

/// The address in the first of these variables that is set, with no slash at its end.
pub(super) fn configured_endpoint(variables: &[&str]) -> Option<String> {
    let mut urls = variables.iter().filter_map(|name| std::env::var(name).ok());
    urls.find(|url| !url.is_empty()).map(|url| url.trim_end_matches('/').to_owned())
}

#[cfg(test)]
mod tests {
    use super::reason;

    #[test]
    fn the_reason_is_found_in_the_format_of_each_service() {
        for (body, expected) in [
            ("<ErrorResponse><Error><Message>why</Message></Error></ErrorResponse>", Some("why")),
            (r#"{"__type": "AccessDeniedException", "Message": "why"}"#, Some("why")),
            (r#"{"__type": "InvalidCiphertextException"}"#, Some("InvalidCiphertextException")),
            (r#"{"error": "invalid_client", "error_description": "why"}"#, Some("why")),
            (r#"{"error": {"code": 403, "message": "why"}}"#, Some("why")),
            (r#"{"errors": [{"code": "UNAUTHORIZED", "message": "why"}]}"#, Some("why")),
            ("why\n", Some("why")),
            ("<html>a proxy's page</html>", None),
            (r#"{"access_token": "secret"}"#, None),
            ("", None),
        ] {
            assert_eq!(reason(body.as_bytes()).as_deref(), expected, "{body}");
        }
    }
}
