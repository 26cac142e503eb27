//! Turns the API server's answers into the baselines that are stored with a job's progress.

use std::collections::{BTreeMap, HashMap};

use landfall_core::job::Job;
use landfall_core::object::Key;
use landfall_core::plan::drift::Answer;
use landfall_store::NewBaseline;

use super::{Result, Worker};

impl Worker {
    /// For [`landfall_core::job::Inventory::stamps`].
    pub(super) async fn stamps(&self, job: &Job) -> Result<HashMap<Key, String>> {
        let Some(release) = job.release_id() else { return Ok(HashMap::new()) };
        self.retry_store(|| self.store.baselines().stamps(&release)).await
    }

    pub(super) async fn seal_baselines(
        &self,
        job: &Job,
        answers: BTreeMap<Key, Answer>,
    ) -> Result<Vec<NewBaseline>> {
        let Some(release) = job.release_id().filter(|_| !answers.is_empty()) else {
            return Ok(Vec::new());
        };
        let shared = answers.iter().filter(|(_, answer)| answer.needs_previous());
        let shared: Vec<&Key> = shared.map(|(key, _)| key).collect();
        let mut previous =
            self.retry_store(|| self.store.baselines().of_objects(&release, &shared)).await?;
        let seal = |(key, answer)| {
            let previous = previous.remove(&key);
            NewBaseline::seal(&self.keyring, key, answer, previous)
        };
        Ok(answers.into_iter().map(seal).collect())
    }
}
