//! Reads what is stored as chunks, and deletes the chunks that nothing has any more.

use std::collections::HashMap;

use landfall_core::job::JobId;
use landfall_core::keyring::SealedBundle;
use tokio::task::block_in_place;

use super::compaction::TABLES;
use super::sql::sql;
use super::writer::TxMode;
use super::{Result, Store, chunker};

/// A condition on the row `l` of `chunk_lists`.
fn is_unused() -> String {
    let absent = |table| format!("NOT EXISTS (SELECT 1 FROM {table} WHERE chunk_list = l.list)");
    TABLES.map(|table| absent(table.name())).join(" AND ")
}

impl Store {
    /// A job's row of `bundles`, `inputs` or `leftovers`, whether it is whole or in chunks.
    pub(super) async fn sealed_bundle(
        &self,
        table: &'static str,
        job: &JobId,
    ) -> Result<Option<SealedBundle>> {
        let query =
            sql(format!("SELECT sealed, nullif(chunk_list, '') FROM {table} WHERE job = $1"));
        Ok(match query.bind(job).optional::<(Vec<u8>, Option<String>)>(&self.readers).await? {
            None => None,
            Some((sealed, None)) => Some(SealedBundle(sealed)),
            Some((_, Some(list))) => {
                let chunks = self.chunks(std::slice::from_ref(&list)).await?.remove(&list);
                // As with a whole one, damage shows when it is opened.
                block_in_place(|| {
                    let deflated = chunker::join(&self.keyring, chunks.unwrap_or_default());
                    Some(self.keyring.seal_deflated(deflated.unwrap_or_default()))
                })
            }
        })
    }

    /// The sealed chunks of each of these lists, which must be distinct.
    pub(super) async fn chunks(&self, lists: &[String]) -> Result<HashMap<String, Vec<Vec<u8>>>> {
        let mut found: HashMap<String, Vec<Vec<u8>>> = HashMap::new();
        for lists in lists.chunks(256) {
            let mut query = sql("SELECT list, position, sealed FROM chunk_lists \
                 CROSS JOIN chunks WHERE digest = chunk AND list IN ");
            query.push_padded_list(lists);
            let mut rows: Vec<(String, i64, Vec<u8>)> = query.all(&self.readers).await?;
            // The database would copy them all to sort them.
            rows.sort_unstable_by_key(|(_, position, _)| *position);
            rows.into_iter()
                .for_each(|(list, _, sealed)| found.entry(list).or_default().push(sealed));
        }
        Ok(found)
    }

    /// For after jobs have been deleted.
    pub async fn sweep_chunks(&self) -> Result<()> {
        let unused =
            sql(format!("SELECT list FROM chunk_lists l WHERE position = 0 AND {}", is_unused()));
        for lists in unused.column::<String>(&self.readers).await?.chunks(16) {
            let mut delete =
                sql(format!("DELETE FROM chunk_lists AS l WHERE {} AND list IN ", is_unused()));
            delete.push_padded_list(lists).push(" RETURNING chunk");
            let sweep = self.writer.write(TxMode::Exclusive, |tx| {
                Box::pin(async move {
                    for digests in delete.column::<String>(&mut *tx).await?.chunks(256) {
                        let mut delete = sql("DELETE FROM chunks WHERE NOT EXISTS \
                             (SELECT 1 FROM chunk_lists WHERE chunk = digest) AND digest IN ");
                        delete.push_padded_list(digests);
                        delete.run(&mut *tx).await?;
                    }
                    Ok(())
                })
            });
            sweep.await?;
        }
        Ok(())
    }
}
