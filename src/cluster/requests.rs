//! Requests about objects, made by hand: kube's `Api` drops unknown fields and warnings.

use http::{Method, Request, Response, header};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::connection::Connection;
use super::{Cluster, Error, ObjectPath, Selection};
use crate::kinds::ApiResource;
use crate::object::{self, Object, json};

const PAGE: usize = 500;
const LOG_LINES: &str = "25";
const LOG_BYTES: usize = 64 << 10;

pub struct Reply {
    pub object: Value,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy)]
pub enum Write {
    Apply { force: bool },
    Create,
    MergePatch,
}

/// What becomes of a deleted object's dependants.
#[derive(Clone, Copy, strum::IntoStaticStr)]
pub enum Propagation {
    Foreground,
    Background,
    Orphan,
}

type Query<'a> = Vec<(&'a str, &'a str)>;

fn segment(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(text, RESERVED).to_string()
}

fn collection_path(api: &ApiResource, namespace: Option<&str>) -> String {
    let root = match object::split_api_version(&api.api_version) {
        ("", version) => format!("/api/{}", segment(version)),
        (group, version) => format!("/apis/{}/{}", segment(group), segment(version)),
    };
    let namespace = namespace.map(|namespace| format!("/namespaces/{}", segment(namespace)));
    format!("{root}{}/{}", namespace.unwrap_or_default(), segment(&api.plural))
}

fn object_path(path: &ObjectPath) -> String {
    format!("{}/{}", collection_path(&path.api, path.namespace.as_deref()), segment(&path.name))
}

pub(super) fn build(
    method: Method,
    path: &str,
    query: &Query<'_>,
    body: Option<(&str, String)>,
) -> Result<Request<Vec<u8>>, Error> {
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
    let builder = Request::builder().method(method).uri(format!("{path}?{query}"));
    match body {
        Some((media_type, body)) => {
            builder.header(header::CONTENT_TYPE, media_type).body(body.into_bytes())
        }
        None => builder.body(Vec::new()),
    }
    .map_err(|error| Error::Unusable(format!("the request cannot be written: {error}")))
}

pub(super) fn decode(bytes: &[u8]) -> Result<Value, Error> {
    let value = json::parse(bytes).ok().filter(Value::is_object);
    value.ok_or_else(|| {
        Error::Unusable("its answer is not a Kubernetes object; is the address right?".into())
    })
}

/// A request for the objects of a selection.
pub(super) fn select<'a>(
    selection: &'a Selection,
    mut query: Query<'a>,
) -> Result<Request<Vec<u8>>, Error> {
    let escape = |name: &String| name.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
    let by_name = selection.name.as_ref().map(|name| format!("metadata.name={}", escape(name)));
    query.extend(selection.labels.as_deref().map(|labels| ("labelSelector", labels)));
    let mut query: Query<'_> = query;
    query.extend(by_name.as_deref().map(|selector| ("fieldSelector", selector)));
    build(
        Method::GET,
        &collection_path(&selection.api, selection.namespace.as_deref()),
        &query,
        None,
    )
}

pub struct Listing {
    pub objects: Vec<Value>,
    /// From where to watch on. `None` if the list was cut short.
    pub version: Option<String>,
}

/// Reads page after page, until it has `most` objects.
pub(super) async fn list(
    connection: &Connection,
    selection: &Selection,
    most: usize,
) -> Result<Listing, Error> {
    let (mut objects, mut token) = (Vec::new(), String::new());
    while objects.len() < most {
        let limit = PAGE.min(most - objects.len()).to_string();
        let request = select(selection, vec![("limit", &limit), ("continue", &token)])?;
        let mut page = decode(connection.send(request).await?.body())?;
        if let Value::Array(items) = page["items"].take() {
            objects.extend(items.into_iter().map(|mut item| {
                object::set(&mut item, "", "apiVersion", selection.api.api_version.as_str());
                object::set(&mut item, "", "kind", selection.api.kind.as_str());
                item
            }));
        }
        page.text("metadata.continue").clone_into(&mut token);
        if token.is_empty() {
            return Ok(Listing {
                objects,
                version: Some(page.text("metadata.resourceVersion").to_owned()),
            });
        }
    }
    Ok(Listing { objects, version: None })
}

/// The texts of headers such as `Warning: 299 - "text"`.
fn warnings<T>(response: &Response<T>) -> Vec<String> {
    let headers = response.headers().get_all(header::WARNING).iter();
    let text = |header: &http::HeaderValue| {
        let header = String::from_utf8_lossy(header.as_bytes());
        let quoted = &header[header.find('"')?..];
        Some(serde_json::from_str(quoted).unwrap_or_else(|_| quoted.to_owned()))
    };
    headers.filter_map(text).collect()
}

impl Cluster {
    pub async fn get(&self, path: &ObjectPath) -> Result<Option<Value>, Error> {
        match self.connection.send(build(Method::GET, &object_path(path), &vec![], None)?).await {
            Ok(response) => decode(response.body()).map(Some),
            Err(error) if error.has_code(404) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub async fn list(&self, selection: &Selection, most: usize) -> Result<Listing, Error> {
        list(&self.connection, selection, most).await
    }

    pub async fn write(
        &self,
        path: &ObjectPath,
        write: Write,
        body: &Value,
        manager: &str,
    ) -> Result<Reply, Error> {
        self.send(path, write, body, manager, None).await
    }

    /// What the server would make of a write. Nothing is stored.
    pub async fn dry_run(
        &self,
        path: &ObjectPath,
        write: Write,
        body: &Value,
        manager: &str,
    ) -> Result<Reply, Error> {
        self.send(path, write, body, manager, Some(("dryRun", "All"))).await
    }

    async fn send(
        &self,
        path: &ObjectPath,
        write: Write,
        body: &Value,
        manager: &str,
        dry_run: Option<(&str, &str)>,
    ) -> Result<Reply, Error> {
        // An apply refuses unknown fields anyway. Strict would only parse it again, for repeated keys.
        let validation = if matches!(write, Write::Apply { .. }) { "Ignore" } else { "Strict" };
        let mut query = vec![("fieldManager", manager), ("fieldValidation", validation)];
        query.extend(dry_run);
        let (method, path, media_type) = match write {
            Write::Apply { force } => {
                query.extend(force.then_some(("force", "true")));
                (Method::PATCH, object_path(path), "application/apply-patch+yaml")
            }
            Write::MergePatch => (Method::PATCH, object_path(path), "application/merge-patch+json"),
            Write::Create => (
                Method::POST,
                collection_path(&path.api, path.namespace.as_deref()),
                "application/json",
            ),
        };
        let response = self
            .connection
            .send(build(method, &path, &query, Some((media_type, json::yaml_safe(body))))?)
            .await?;
        Ok(Reply { object: decode(response.body())?, warnings: warnings(&response) })
    }

    /// Deletes the object with this uid. It is no error if that object is gone already.
    pub async fn delete(
        &self,
        path: &ObjectPath,
        uid: &str,
        propagation: Propagation,
    ) -> Result<(), Error> {
        let options =
            json!({"preconditions": {"uid": uid}, "propagationPolicy": <&str>::from(propagation)});
        let request = build(
            Method::DELETE,
            &object_path(path),
            &vec![],
            Some(("application/json", options.to_string())),
        )?;
        match self.connection.send(request).await {
            Err(Error::Api(api_error))
                if api_error.is_not_found()
                    || api_error.code == 409 && api_error.message.contains("UID") =>
            {
                Ok(())
            }
            outcome => outcome.map(drop),
        }
    }

    /// The last whole lines of a container's log.
    pub async fn log_tail(
        &self,
        pod: &ObjectPath,
        container: &str,
        previous: bool,
    ) -> Result<String, Error> {
        let limit = LOG_BYTES.to_string();
        let mut query =
            vec![("container", container), ("tailLines", LOG_LINES), ("limitBytes", &limit)];
        query.extend(previous.then_some(("previous", "true")));
        let body = self
            .connection
            .send(build(Method::GET, &format!("{}/log", object_path(pod)), &query, None)?)
            .await?
            .into_body();
        // A line cut by the limit could end in half a secret, which nothing would recognise.
        let end = if body.len() < LOG_BYTES {
            body.len()
        } else {
            body.iter().rposition(|byte| *byte == b'\n').unwrap_or(0)
        };
        Ok(String::from_utf8_lossy(&body[..end]).into_owned())
    }

    /// Such as `v1.34.3`.
    pub async fn version(&self) -> Result<String, Error> {
        let response = self.connection.send(build(Method::GET, "/version", &vec![], None)?).await?;
        Ok(decode(response.body())?.text("gitVersion").to_owned())
    }
}
