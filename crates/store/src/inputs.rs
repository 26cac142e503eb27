//! What jobs' objects were made from.

use landfall_core::job::JobId;
use landfall_core::keyring::SealedBundle;

use super::sql::sql;
use super::writer::TxMode;
use super::{Result, Store};

impl Store {
    pub async fn input(&self, job: &JobId) -> Result<Option<SealedBundle>> {
        self.sealed_bundle("inputs", job).await
    }

    pub async fn replace_input(&self, job: &JobId, input: &SealedBundle) -> Result<()> {
        let upsert = sql("INSERT INTO inputs (job, sealed) VALUES ($1, $2) \
             ON CONFLICT (job) DO UPDATE SET sealed = excluded.sealed, chunk_list = NULL");
        self.writer.run(TxMode::SharedLeased, upsert.bind(job).bind(&input.0[..])).await
    }

    /// Gives a rollback the input of the revision that it restores, if that has one.
    pub async fn copy_input(&self, from: &JobId, to: &JobId) -> Result<()> {
        let copy = sql("INSERT INTO inputs (job, sealed, chunk_list) \
             SELECT $2, sealed, chunk_list FROM inputs WHERE job = $1 ON CONFLICT DO NOTHING");
        self.writer.run(TxMode::SharedLeased, copy.bind(from).bind(to)).await
    }
}
