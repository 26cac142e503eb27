//! Freezes. Whether one is in force is by the database's clock.

use super::sql::sql;
use super::writer::TxMode;
use super::{Result, Store, decode, replicas};
use crate::job::{Freeze, VERSION};
use crate::object::json;

pub const MOST_FREEZES: i64 = 1000;

pub enum Frozen {
    Created,
    TooMany,
    /// A replica that knows nothing of freezes has a lease.
    OlderReplica,
}

impl Store {
    pub async fn add_freeze(&self, freeze: &Freeze) -> Result<Frozen> {
        // One that starts at once must not wait for the database's clock to catch up with this one.
        let starts_at =
            if freeze.from > freeze.created_at { freeze.from.as_millisecond() } else { 0 };
        let insert =
            sql("INSERT INTO freezes (id, starts_at, ends_at, document) VALUES ($1, $2, $3, $4)");
        let insert = insert
            .bind(&freeze.id)
            .bind(starts_at)
            .bind(freeze.until.map(|until| until.as_millisecond()))
            .bind(&json::text(freeze));
        let forget_ended = sql(format!("DELETE FROM freezes WHERE ends_at <= {}", self.now_ms()));
        let add = self.writer.write(TxMode::Exclusive, |tx| {
            Box::pin(async move {
                if replicas::has_older_replica(&mut tx.db, VERSION).await? {
                    return Ok(Frozen::OlderReplica);
                }
                forget_ended.run(&mut *tx).await?;
                let (count,): (i64,) = sql("SELECT count(*) FROM freezes").one(&mut *tx).await?;
                if count >= MOST_FREEZES {
                    return Ok(Frozen::TooMany);
                }
                insert.run(tx).await.map(|()| Frozen::Created)
            })
        });
        add.await
    }

    /// False if it is not there any more.
    pub async fn lift_freeze(&self, id: &str) -> Result<bool> {
        let delete = sql("DELETE FROM freezes WHERE id = $1 RETURNING id").bind(id);
        self.writer.write(TxMode::Exclusive, |tx| Box::pin(delete.gives_a_row(tx))).await
    }

    /// Those that have not ended, oldest first.
    pub async fn freezes(&self) -> Result<Vec<Freeze>> {
        self.read_freezes("TRUE").await
    }

    pub async fn freezes_in_force(&self) -> Result<Vec<Freeze>> {
        self.read_freezes(&format!("starts_at <= {}", self.now_ms())).await
    }

    async fn read_freezes(&self, condition: &str) -> Result<Vec<Freeze>> {
        let now = self.now_ms();
        let query = sql(format!(
            "SELECT document FROM freezes WHERE {condition} AND (ends_at IS NULL OR ends_at > {now}) ORDER BY id"
        ));
        let documents: Vec<String> = query.column(&self.readers).await?;
        documents.iter().map(|document| decode("freeze", document)).collect()
    }
}
