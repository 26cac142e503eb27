//! Answers a forecast's questions, with no more than the job's caller may know.

use std::time::Duration;

use landfall_core::api_error::{ApiError, Transient};
use landfall_core::forecast::{Answer, Extent, Question, essence};
use landfall_core::job::ErrorCode;
use landfall_core::kinds::{ApiResource, Discovery};
use landfall_core::object::{self, Collection, Key, Object};
use landfall_core::product::FIELD_MANAGER;
use serde_json::Value;
use tokio::time::timeout;

use crate::client::{Effect, retry_for_overload};
use crate::cluster::{ObjectPath, Selection, Write};
use crate::source::Fetch;
use crate::{Error, Resolver, Result};

/// For a webhook or a registry, neither of which may hold up a deploy that does not need it.
const TIME_TO_ANSWER: Duration = Duration::from_secs(10);
const SOME: usize = 20;
const PAGE: usize = 500;
const MOST_OBJECTS: usize = 5000;

pub(super) struct Answerer<'a> {
    pub resolver: &'a Resolver<'a>,
    pub discovery: &'a Discovery,
    pub fetch: &'a Fetch<'a>,
}

impl Answerer<'_> {
    /// It fails only if the job is stopped, or the cluster is lost.
    pub async fn answer(&self, question: &Question) -> Result<Answer> {
        let (collection, name) = match question {
            Question::Admission(pod) => return in_time("admission", self.admit(pod)).await,
            Question::Image(image) => {
                return in_time("a registry", Box::pin(self.find_image(image))).await;
            }
            Question::Object(Key { collection, name }) => (collection, name.as_str()),
            Question::Objects { collection, .. } => (collection, Key::ANY),
        };
        let Some(api) = self.discovery.preferred(collection.group_kind()) else {
            return Ok(Answer::Found(Vec::new()));
        };
        if !self.is_in_scope(question, collection) {
            return Ok(Answer::Withheld(format!("the caller may not read {}", api.plural)));
        }
        let (client, namespace) = (&self.resolver.client, &collection.namespace);
        let answer = match question {
            Question::Objects { labels, extent, .. } => {
                self.list(api, namespace, labels, *extent).await
            }
            _ => {
                let path = ObjectPath::new(api, namespace, name);
                let found =
                    client.request(Effect::Reads, retry_for_overload, || client.cluster.get(&path));
                found.await.map(|found| Answer::Found(Vec::from_iter(found.map(essence))))
            }
        };
        match answer {
            Err(Error::Api(refusal)) => Ok(withheld(&refusal, &format!("read {}", api.plural))),
            other => other,
        }
    }

    fn is_in_scope(&self, question: &Question, collection: &Collection) -> bool {
        let grant = self.resolver.grant;
        let decides_placement = match (question, collection.group_kind()) {
            (Question::Objects { extent: Extent::Names, .. }, _) => false,
            (Question::Object(key), object::CONFIG_MAP) => key.name == object::AUTOSCALER_STATUS,
            (_, object::NODE | object::PV) => true,
            (_, (group, kind)) => kind.ends_with("Class") || group == object::ADMISSION,
        };
        let namespace = Some(collection.namespace.as_str()).filter(|name| !name.is_empty());
        grant.scope.has_namespace(namespace) || decides_placement && grant.may_learn_of_placement()
    }

    async fn list(
        &self,
        api: &ApiResource,
        namespace: &str,
        labels: &str,
        extent: Extent,
    ) -> Result<Answer> {
        let client = &self.resolver.client;
        let selection = &Selection {
            namespace: (!namespace.is_empty()).then(|| namespace.to_owned()),
            labels: (!labels.is_empty()).then(|| labels.to_owned()),
            ..Selection::all(api, namespace)
        };
        if extent == Extent::Names {
            let names = client
                .request(Effect::Reads, retry_for_overload, || client.cluster.names(selection));
            return Ok(Answer::Found(names.await?));
        }
        let length = if extent == Extent::Some { SOME } else { PAGE };
        let (mut objects, mut token) = (Vec::new(), None);
        while objects.len() < MOST_OBJECTS {
            let read = || client.cluster.list_page(selection, length, token.clone());
            let page = client.request(Effect::Reads, retry_for_overload, read).await?;
            objects.extend(page.objects.into_iter().map(essence));
            token = page.next;
            if token.is_none() || extent == Extent::Some {
                return Ok(Answer::Found(objects));
            }
        }
        Ok(Answer::Withheld(format!("there are over {MOST_OBJECTS} {}", api.plural)))
    }

    async fn admit(&self, pod: &Value) -> Result<Answer> {
        let client = &self.resolver.client;
        let path = ObjectPath::new(&ApiResource::pods(), pod.text("metadata.namespace"), "");
        let retry_for = |refusal: &ApiError| match refusal.transient()? {
            // A new namespace gets its default account, and a new quota its status, in a moment.
            Transient::NotYetReconciled => Some(Duration::from_millis(200)),
            _ => retry_for_overload(refusal),
        };
        let dry_run = || client.cluster.dry_run(&path, Write::Create, pod, FIELD_MANAGER);
        match client.request(Effect::Reads, retry_for, dry_run).await {
            Ok(reply) => Ok(Answer::Found(vec![essence(reply.object)])),
            Err(Error::Api(refusal)) => Ok(match refusal.error_code() {
                ErrorCode::Forbidden | ErrorCode::ClusterUnavailable => {
                    withheld(&refusal, "create pods")
                }
                _ if refusal.transient().is_some() => withheld(&refusal, "create pods"),
                _ => Answer::Refused(*refusal),
            }),
            Err(other) => Err(other),
        }
    }

    async fn find_image(&self, image: &str) -> Result<Answer> {
        Ok(match self.resolver.client.control.guard(self.fetch.tags_if_missing(image)).await? {
            Ok(None) => Answer::Found(Vec::new()),
            Ok(Some(tags)) => Answer::OtherTags(tags),
            Err(error) => Answer::Withheld(error.to_string()),
        })
    }
}

async fn in_time(who: &str, answer: impl Future<Output = Result<Answer>>) -> Result<Answer> {
    let late = || Answer::Withheld(format!("{who} does not answer within {TIME_TO_ANSWER:?}"));
    timeout(TIME_TO_ANSWER, answer).await.unwrap_or_else(|_| Ok(late()))
}

/// The reason names no object, so that many of them make one warning.
fn withheld(refusal: &ApiError, deed: &str) -> Answer {
    Answer::Withheld(match (refusal.error_code(), refusal.failed_webhook()) {
        (ErrorCode::Forbidden, _) => format!("the account may not {deed}"),
        (_, Some(webhook)) => format!("the webhook {webhook} does not answer"),
        _ if refusal.transient() == Some(Transient::NotYetReconciled) => {
            "the namespace is not ready for pods yet".to_owned()
        }
        _ => format!("the API server answers {} to a request to {deed}", refusal.code),
    })
}
