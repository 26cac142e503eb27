//! Replaces the large rows of finished jobs by chunks, most of which earlier jobs have stored already.
//!
//! It comes after a job's end, so no deploy waits for it, and rows from earlier versions shrink too.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use tokio::task::block_in_place;

use super::bulk::{batches, insert};
use super::chunker::{ChunkList, Chunker, Text};
use super::sql::{Sql, sql, values};
use super::writer::{Tx, TxMode};
use super::{Error, Result, Store, replicas};
use crate::job::{JobId, VERSION};
use crate::keyring::SealedBundle;

/// Of diffs, for one transaction.
const BATCH_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Table {
    pub name: &'static str,
    /// Word for word as in its index.
    is_large: &'static str,
}

const fn of_bundles(name: &'static str) -> Table {
    Table { name, is_large: "length(sealed) >= 16384" }
}

const DIFFS: Table = Table { name: "diffs", is_large: "octet_length(document) >= 4096" };
pub(super) const TABLES: [Table; 4] =
    [of_bundles("bundles"), of_bundles("inputs"), of_bundles("leftovers"), DIFFS];

/// A job's large rows in one table.
pub struct Uncompacted {
    table: Table,
    pub job: JobId,
}

/// What one transaction changes.
struct Compacted {
    of: Uncompacted,
    /// By position, which only a diff has. A damaged row has no list.
    rows: Vec<(i64, Option<ChunkList>)>,
    /// The chunks that were found to be stored.
    known: HashSet<String>,
    new: BTreeMap<String, Vec<u8>>,
}

fn select_chunks(digests: &[String]) -> Sql {
    let mut query = sql("SELECT digest FROM chunks WHERE digest IN ");
    query.push_padded_list(digests);
    query
}

impl Store {
    /// Only the oldest replica finds any, and none does while one that cannot read chunks has a lease.
    pub async fn next_to_compact(&self) -> Result<Option<Uncompacted>> {
        for table @ Table { name, is_large } in TABLES {
            let query = sql(format!(
                "SELECT job FROM {name} t WHERE chunk_list IS NULL AND {is_large} \
                 AND NOT EXISTS (SELECT 1 FROM queue WHERE queue.job = t.job) \
                 AND NOT EXISTS (SELECT 1 FROM replicas WHERE version < $1) \
                 AND (SELECT min(id) FROM replicas) = $2 ORDER BY job LIMIT 1"
            ));
            if let Some(job) = query
                .bind(VERSION)
                .bind(&*self.replica)
                .column::<String>(&self.readers)
                .await?
                .pop()
            {
                return Ok(Some(Uncompacted { table, job: job.into() }));
            }
        }
        Ok(None)
    }

    /// Compacts a bundle, or some diffs. It takes about the memory of that bundle.
    pub async fn compact(&self, of: Uncompacted) -> Result<()> {
        let chunker = Chunker::new(&self.keyring);
        let texts = self.read_texts(&of).await?;
        let list = |(position, text): &(i64, Option<Text>)| {
            (*position, text.as_ref().and_then(|text| chunker.list(text).ok()))
        };
        let rows: Vec<_> = block_in_place(|| texts.iter().map(list).collect());

        let lists = || rows.iter().map(|(_, list)| list);
        let digests = BTreeSet::from_iter(lists().flatten().flat_map(|list| list.chunks.clone()));
        let mut known = HashSet::new();
        for digests in Vec::from_iter(digests).chunks(256) {
            known.extend(select_chunks(digests).column::<String>(&self.readers).await?);
        }
        let mut new = BTreeMap::new();
        for ((_, text), list) in texts.into_iter().zip(lists()) {
            if let (Some(text), Some(list)) = (text, list)
                && !list.chunks.iter().all(|digest| known.contains(digest))
            {
                block_in_place(|| chunker.seal(&text, &known, &mut new))
                    .map_err(|_| Error::Damaged("bundle"))?;
            }
        }
        let compacted = Compacted { of, rows, known, new };
        self.writer.write_first(TxMode::SharedLeased, |tx| Box::pin(compacted.save(tx))).await
    }

    async fn read_texts(
        &self,
        Uncompacted { table, job }: &Uncompacted,
    ) -> Result<Vec<(i64, Option<Text>)>> {
        let Table { name, is_large } = table;
        let select = |columns: &str, rest: &str| {
            sql(format!("SELECT {columns} FROM {name} WHERE job = $1 AND chunk_list IS NULL AND {is_large} {rest}")).bind(job)
        };
        if *table != DIFFS {
            let open = |sealed| {
                let deflated =
                    block_in_place(|| self.keyring.unseal_deflated(SealedBundle(sealed)));
                (0, deflated.ok().map(Text::Deflated))
            };
            return Ok(select("sealed", "")
                .column(&self.readers)
                .await?
                .into_iter()
                .map(open)
                .collect());
        }
        let lengths = select(
            "position, CAST(octet_length(document) AS BIGINT)",
            "ORDER BY position LIMIT 64",
        );
        let lengths: Vec<(i64, i64)> = lengths.all(&self.readers).await?;
        let batches = batches(&lengths, BATCH_BYTES, |(_, bytes)| {
            usize::try_from(*bytes).unwrap_or_default()
        });
        let Some((last, _)) = batches.first().and_then(|batch| batch.last()) else {
            return Ok(Vec::new());
        };
        let diffs = select("position, document", "AND position <= $2").bind(*last);
        let diffs: Vec<(i64, String)> = diffs.all(&self.readers).await?;
        Ok(diffs.into_iter().map(|(position, text)| (position, Some(Text::Plain(text)))).collect())
    }
}

impl Compacted {
    /// It does nothing if a sweep has taken a known chunk meanwhile. The rows are then found again.
    async fn save(self, tx: &mut Tx) -> sqlx::Result<()> {
        let Self { of: Uncompacted { table, job }, rows, known, new } = self;
        for digests in Vec::from_iter(known).chunks(256) {
            if select_chunks(digests).column::<String>(&mut *tx).await?.len() < digests.len() {
                return Ok(());
            }
        }
        if replicas::has_older_replica(&mut tx.db, VERSION).await? {
            return Ok(());
        }
        let chunks = new.into_iter().map(|(digest, sealed)| values![&digest, sealed]).collect();
        insert(&mut tx.db, "chunks (digest, sealed)", chunks, "ON CONFLICT DO NOTHING").await?;
        let entries = rows.iter().filter_map(|(_, list)| list.as_ref()).flat_map(|list| {
            list.chunks
                .iter()
                .enumerate()
                .map(|(position, chunk)| values![&list.digest, position, chunk])
        });
        insert(
            &mut tx.db,
            "chunk_lists (list, position, chunk)",
            entries.collect(),
            "ON CONFLICT DO NOTHING",
        )
        .await?;

        for (position, list) in rows {
            let mut update = sql(format!("UPDATE {} SET chunk_list = ", table.name));
            match list {
                None => update.push("''"),
                Some(list) if table == DIFFS => update
                    .push_bind(&list.digest)
                    .push(", bytes = octet_length(document), document = ''"),
                Some(list) => {
                    update.push_bind(&list.digest).push(", sealed = ").push_bind(Vec::new())
                }
            };
            update.push(" WHERE chunk_list IS NULL AND job = ").push_bind(&job);
            if table == DIFFS {
                update.push(" AND position = ").push_bind(position);
            }
            update.run(&mut *tx).await?;
        }
        Ok(())
    }
}
