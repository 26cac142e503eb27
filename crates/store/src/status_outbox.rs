//! Callbacks about a release's status that have yet to be delivered.
//!
//! Only the replica that makes the checks sends them, so none is leased.

use landfall_core::job::{Delivery, ReleaseId, ReleaseStatus};
use landfall_core::object::json;

use super::releases::parts;
use super::sql::{Sql, sql};
use super::writer::{Tx, TxMode};
use super::{Result, Store, decode, ms_until};

pub struct StatusDelivery {
    pub id: String,
    pub delivery: Delivery,
    pub status: ReleaseStatus,
}

/// Each takes the place of any that its receiver is still owed about the release.
pub(super) async fn enqueue(
    tx: &mut Tx,
    release: &ReleaseId,
    deliveries: &[StatusDelivery],
) -> sqlx::Result<()> {
    for StatusDelivery { id, delivery, status } in deliveries {
        let upsert = sql(
            "INSERT INTO status_deliveries (cluster, namespace, name, receiver, id, due_at, document, status) \
             SELECT cluster, namespace, name, $4, $5, 0, $6, $7 FROM releases WHERE (cluster, namespace, name) = ($1, $2, $3) \
             ON CONFLICT (cluster, namespace, name, receiver) DO UPDATE \
             SET id = excluded.id, due_at = 0, document = excluded.document, status = excluded.status",
        );
        let upsert =
            parts(release).into_iter().fold(upsert, Sql::bind).bind(&delivery.name).bind(id);
        upsert.bind(&json::text(delivery)).bind(&json::text(status)).run(&mut *tx).await?;
    }
    Ok(())
}

fn delete(id: &str) -> Sql {
    sql("DELETE FROM status_deliveries WHERE id = $1").bind(id)
}

impl Store {
    /// Those to one receiver that are due, oldest first.
    pub async fn due_status_deliveries(
        &self,
        receiver: &str,
        most: u32,
    ) -> Result<Vec<StatusDelivery>> {
        let now = self.now_ms();
        let query = sql(format!(
            "SELECT id, document, status FROM status_deliveries WHERE receiver = $1 AND due_at <= {now} \
             ORDER BY due_at, id LIMIT $2"
        ));
        let rows: Vec<(String, String, String)> =
            query.bind(receiver).bind(most).all(&self.readers).await?;
        let mut due = Vec::new();
        for (id, document, status) in rows {
            if let (Ok(delivery), Ok(status)) =
                (decode("delivery", document), decode("status", status))
            {
                due.push(StatusDelivery { id, delivery, status });
            } else {
                tracing::error!(id, "a callback is given up, since its record is damaged");
                self.writer.run(TxMode::SharedLeased, delete(&id)).await?;
            }
        }
        Ok(due)
    }

    /// Forgets one that has been delivered or given up.
    pub async fn note_status_attempt(
        &self,
        StatusDelivery { id, delivery, .. }: &StatusDelivery,
    ) -> Result<()> {
        let now = self.now_ms();
        let statement = match delivery.next_attempt_at {
            Some(due) => {
                let update = sql(format!(
                    "UPDATE status_deliveries SET due_at = {now} + $2, document = $3 WHERE id = $1"
                ));
                update.bind(id).bind(ms_until(due)).bind(&json::text(delivery))
            }
            None => delete(id),
        };
        self.writer.run(TxMode::SharedLeased, statement).await
    }
}
