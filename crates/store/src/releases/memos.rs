//! The sealed [`Memo`] of each object that has one.

use landfall_core::job::{Memo, Memos, ReleaseId};
use landfall_core::keyring::{Keyring, SealedBundle};
use landfall_core::object::{Collection, Key};
use serde::{Deserialize, Serialize};
use sqlx::FromRow;

use crate::backend::bulk::insert;
use crate::backend::sql::{Sql, parts, sql, values};
use crate::commit::Tx;
use crate::db::Db;
use crate::error::Result;

#[derive(Serialize, Deserialize)]
struct Stored {
    /// Migration 0009 copies whole baselines of format 2 into the table, and those call this field
    /// `rendered`.
    #[serde(alias = "rendered")]
    memo: Memo,
}

#[derive(FromRow)]
struct MemoRow {
    #[sqlx(try_from = "String")]
    collection: Collection,
    name: String,
    sealed: Vec<u8>,
}

/// `None` deletes the memo.
pub(crate) type SealedMemo = (Key, Option<SealedBundle>);

pub(crate) fn seal(keyring: &Keyring, memos: Memos) -> Vec<SealedMemo> {
    let seal = |memo: Memo| (!memo.is_empty()).then(|| keyring.seal_bundle(&Stored { memo }));
    memos.into_iter().map(|(key, memo)| (key, seal(memo))).collect()
}

/// Reads memos. They are written with a job's progress.
#[derive(Clone, Copy)]
pub struct StoredMemos<'a> {
    pub(crate) db: &'a Db,
}

impl StoredMemos<'_> {
    /// The memos of the objects in a release's inventory.
    pub async fn of_release(self, release: &ReleaseId) -> Result<Memos> {
        let mut query = sql("SELECT collection, name, sealed FROM inventory \
             JOIN memos USING (cluster, namespace, collection, name) \
             WHERE (cluster, release_namespace, release_name) = ");
        query.push_list(parts(release));
        self.read_memos(query).await
    }

    /// The memos of all objects in these namespaces. The empty name is the cluster scope.
    pub async fn in_namespaces(self, cluster: &str, namespaces: &[&str]) -> Result<Memos> {
        let mut memos = Memos::new();
        for namespaces in namespaces.chunks(256) {
            let mut query = sql("SELECT collection, name, sealed FROM memos WHERE cluster = ");
            query
                .push_bind(cluster)
                .push(" AND namespace IN ")
                .push_list(namespaces.iter().copied());
            memos.extend(self.read_memos(query).await?);
        }
        Ok(memos)
    }

    /// A damaged memo is left out, or it would stop every job in its namespace.
    async fn read_memos(self, query: Sql) -> Result<Memos> {
        let open = |MemoRow { collection, name, sealed }| {
            let stored = self.db.keyring.unseal_bundle::<Stored>(SealedBundle(sealed));
            let stored =
                stored.inspect_err(|_| tracing::error!(%collection, name, "a memo is damaged"));
            Some((Key { collection, name }, stored.ok()?.memo))
        };
        Ok(query.all(self.db).await?.into_iter().filter_map(open).collect())
    }
}

pub(crate) async fn save(tx: &mut Tx, cluster: &str, memos: &[SealedMemo]) -> sqlx::Result<()> {
    const UPDATE: &str =
        "ON CONFLICT (cluster, namespace, collection, name) DO UPDATE SET sealed = excluded.sealed";

    let mut rows = Vec::new();
    for (key, sealed) in memos {
        if let Some(SealedBundle(sealed)) = sealed {
            rows.push(values![cluster, key.namespace(), &key.collection, &key.name, &sealed[..]]);
        } else {
            let mut delete =
                sql("DELETE FROM memos WHERE (cluster, namespace, collection, name) = ");
            delete.push_list(values![cluster, key.namespace(), &key.collection, &key.name]);
            delete.run(&mut *tx).await?;
        }
    }
    insert(&mut tx.db, "memos (cluster, namespace, collection, name, sealed)", rows, UPDATE).await
}
