//! The commands for jobs that exist.

use landfall_core::job::Job;
use reqwest::Method;

use super::arguments::{Filters, JobArgument};
use super::connection::{Answer, ApiClient, Page, job_path};
use super::follow::{self, DiffFormat};
use super::output::{show, table, time};
use super::query::Query;

pub async fn list(filters: &Filters) -> anyhow::Result<u8> {
    let path = format!("/v1/jobs?{}", Query::default().add(filters));
    let Answer { document, value: Page { items, .. } } =
        ApiClient::new(&filters.server)?.ask(Method::GET, &path).await?;
    let row = |job: Job| {
        let (id, action, state) =
            (job.id.to_string(), job.action.to_string(), job.state().to_string());
        [
            id,
            action,
            state,
            job.cluster,
            job.namespace,
            job.release.unwrap_or_default(),
            job.created_by,
            time(job.created_at),
        ]
    };
    let head = ["ID", "ACTION", "STATE", "CLUSTER", "NAMESPACE", "RELEASE", "BY", "CREATED"];
    show(&filters.server, &document, &table(head, items.into_iter().map(row)))
}

pub async fn logs(JobArgument { id, server }: &JobArgument) -> anyhow::Result<u8> {
    follow::to_end(&ApiClient::new(server)?, id, server.output, DiffFormat::Unified).await
}

pub async fn act(JobArgument { id, server }: &JobArgument, verb: &str) -> anyhow::Result<u8> {
    let path = job_path(id, &format!("/{verb}"));
    let Answer::<Job> { document, value: job } =
        ApiClient::new(server)?.ask(Method::POST, &path).await?;
    show(server, &document, &format!("job {} is {}\n", job.id, job.state()))
}
