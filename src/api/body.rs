//! Reads a request's body, within its limits, into the files of an upload.

use std::convert::Infallible;

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::http::{HeaderMap, Method, header};
use axum::middleware::Next;
use axum::response::Response;
use bytes::Bytes;
use http_body_util::BodyExt;
use landfall_core::manifest::{Limits, Part, Rejection, Upload, gunzip};
use landfall_core::memory::{Budget, Reservation};
use landfall_core::text::{one_line, shorten};
use tokio::time::timeout;

use super::{App, AppState, Code, Problem, Result};

const MOST_PARTS: usize = 20_000;
/// Reserved at first for a body that does not declare its length.
const USUAL_BYTES: usize = 256 << 10;

/// Refuses a body where none is taken, since its sender believes that it has some effect.
pub(super) async fn refuse_unexpected(
    app: AppState,
    request: Request,
    next: Next,
) -> Result<Response> {
    let path = request.uri().path();
    let is_delivery = path.strip_prefix("/v1/hooks/").is_some_and(|name| !name.contains('/'));
    if request.method() == Method::POST
        && (matches!(path, "/v1/jobs" | "/v1/freezes" | "/v1/sign-in") || is_delivery)
    {
        return Ok(next.run(request).await);
    }
    let (head, body) = request.into_parts();
    let read = timeout(app.limits.read_timeout.duration(), axum::body::to_bytes(body, 16)).await;
    // Many HTTP clients send one of these for a POST with nothing to say.
    if matches!(read, Ok(Ok(bytes)) if matches!(bytes.trim_ascii(), b"" | b"{}" | b"null")) {
        return Ok(next.run(Request::from_parts(head, Body::empty())).await);
    }
    Err(Problem::bad_option(
        "this route takes no body, so nothing was done; to run a job with other options or manifests, submit a new one",
    ))
}

/// A body that is no upload.
pub(super) async fn read_small(app: &App, body: Body) -> Result<Bytes> {
    const MOST_BYTES: usize = 64 << 10;
    match timeout(app.limits.read_timeout.duration(), axum::body::to_bytes(body, MOST_BYTES)).await
    {
        Ok(Ok(bytes)) => Ok(bytes),
        Ok(Err(_)) => Err(Problem::new(
            Code::TooLarge,
            format!("the body is over {MOST_BYTES} bytes, or was cut short"),
        )),
        Err(_) => Err(Problem::new(Code::ReadTimeout, "the request's body stopped arriving")),
    }
}

/// An upload as it has arrived.
#[derive(Clone)]
pub struct Received {
    pub bytes: Bytes,
    /// Set for a multipart form.
    boundary: Option<String>,
}

impl Received {
    pub async fn read(app: &App, headers: &HeaderMap, body: Body) -> Result<Self> {
        let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or("?"));
        if !matches!(text(header::CONTENT_ENCODING), None | Some("identity" | "gzip" | "x-gzip")) {
            return Err(Problem::new(
                Code::UnsupportedEncoding,
                "the only Content-Encoding understood is gzip",
            ));
        }
        let bytes = read_bytes(app, &app.memory.transfers, body).await?;
        let form = text(header::CONTENT_TYPE).filter(|media_type| {
            media_type.to_ascii_lowercase().starts_with("multipart/form-data")
        });
        Ok(Self {
            bytes,
            boundary: form.map(multer::parse_boundary).transpose().map_err(malformed)?,
        })
    }

    /// Slow: not for the async runtime's own threads.
    pub fn take_apart(self, limits: &Limits) -> Result<Upload> {
        let bytes = gunzip("body", self.bytes, limits)?;
        match self.boundary {
            Some(boundary) => futures::executor::block_on(multipart(bytes, boundary)),
            None => Ok(Upload::of_body(bytes, limits)?),
        }
    }
}

/// Bytes that count against a budget for as long as anyone has them.
pub fn counted(bytes: Vec<u8>, reservation: Reservation) -> Bytes {
    struct Counted {
        bytes: Vec<u8>,
        _reservation: Reservation,
    }
    impl AsRef<[u8]> for Counted {
        fn as_ref(&self) -> &[u8] {
            &self.bytes
        }
    }
    Bytes::from_owner(Counted { bytes, _reservation: reservation })
}

pub async fn read_bytes(app: &App, budget: &Budget, mut body: Body) -> Result<Bytes> {
    let limit = app.limits.of_uploads().body_bytes;
    let too_large = || {
        Rejection::TooLarge(format!(
            "the body is over {limit} bytes; send it gzipped, split it, or raise `limits.body_bytes`"
        ))
    };
    let stalled = |_| {
        Problem::new(Code::ReadTimeout, "the request's body stopped arriving, so no job was made")
    };
    let declared = HttpBody::size_hint(&body)
        .exact()
        .map(|length| usize::try_from(length).unwrap_or(usize::MAX));
    if declared.is_some_and(|length| length > limit) {
        return Err(too_large().into());
    }
    let mut room = declared.unwrap_or(USUAL_BYTES);
    let mut reservation = app.reserve(budget, room).await?;
    let mut bytes = Vec::with_capacity(declared.unwrap_or_default());
    while let Some(frame) =
        timeout(app.limits.read_timeout.duration(), body.frame()).await.map_err(stalled)?
    {
        let frame = frame.map_err(|_| {
            Problem::bad_request("the request's body was cut short, so no job was made")
        })?;
        bytes.extend_from_slice(&frame.into_data().unwrap_or_default());
        if bytes.len() > limit {
            return Err(too_large().into());
        }
        if bytes.len() > room {
            room = limit;
            reservation = app.reserve(budget, limit).await?;
        }
    }
    reservation.resize(bytes.len());
    Ok(counted(bytes, reservation))
}

fn malformed(_: multer::Error) -> Problem {
    Problem::bad_request(
        "the body is not valid multipart/form-data; with curl, use -F file=@app.yaml and leave Content-Type to it",
    )
}

async fn multipart(bytes: Bytes, boundary: String) -> Result<Upload> {
    let mut form =
        multer::Multipart::new(futures::stream::iter([Ok::<_, Infallible>(bytes)]), boundary);
    let mut upload = Upload::default();
    while let Some(field) = form.next_field().await.map_err(malformed)? {
        let field_name = shorten(&one_line(field.name().unwrap_or_default()), 64);
        let Some(file_name) = field.file_name().map(|name| shorten(&one_line(name), 256)) else {
            return Err(Problem::bad_option(format!(
                "the form field `{field_name}` is not a file; options go in the query string, and a file is sent as {field_name}=@FILE"
            )));
        };
        let parts = match field_name.as_str() {
            "values" => &mut upload.values,
            "patch" => &mut upload.patches,
            _ => &mut upload.parts,
        };
        let name = if file_name.is_empty() { field_name } else { file_name };
        parts.push(Part { name, bytes: field.bytes().await.map_err(malformed)? });
        if parts.len() > MOST_PARTS {
            return Err(Rejection::TooLarge(format!(
                "the form has more than {MOST_PARTS} files; send an archive"
            ))
            .into());
        }
    }
    Ok(upload)
}
