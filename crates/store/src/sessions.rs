//! The sessions of people who are signed in. Their times are on the database's clock.

use std::time::Duration;

use crate::backend::sql::sql;
use crate::commit::TxMode;
use crate::db::Db;
use crate::error::Result;

/// A person's oldest session makes way for one more.
pub const MOST_SESSIONS_OF_A_PERSON: u32 = 20;

const SEALED_AS: &str = "session";

pub struct StoredSession {
    pub document: Vec<u8>,
    pub is_due_for_renewal: bool,
}

/// Begins, renews and ends sessions.
#[derive(Clone, Copy)]
pub struct Sessions<'a> {
    pub(crate) db: &'a Db,
}

fn milliseconds(duration: Duration) -> i64 {
    // Far enough from the largest value that adding the time cannot overflow.
    duration.as_millis().min(1 << 62) as i64
}

impl Sessions<'_> {
    pub async fn begin(
        self,
        id: &str,
        person: &str,
        document: Vec<u8>,
        lifetime: Duration,
        renew_in: Duration,
    ) -> Result<()> {
        let now = self.db.now_ms();
        let make_room = sql(format!(
            "DELETE FROM sessions WHERE ends_at <= {now} OR person = $1 AND id NOT IN \
             (SELECT id FROM sessions WHERE person = $1 ORDER BY ends_at DESC LIMIT $2)"
        ));
        let make_room = make_room.bind(person).bind(MOST_SESSIONS_OF_A_PERSON - 1);
        let insert = sql(format!(
            "INSERT INTO sessions (id, person, ends_at, renew_at, locked_until, sealed) \
             VALUES ($1, $2, {now} + $3, {now} + $4, 0, $5)"
        ));
        let insert = insert.bind(id).bind(person).bind(milliseconds(lifetime));
        let insert = insert.bind(milliseconds(renew_in)).bind(self.seal(document));
        let write = self.db.write(TxMode::Exclusive, |tx| {
            Box::pin(async move {
                make_room.run(&mut *tx).await?;
                insert.run(tx).await
            })
        });
        write.await
    }

    /// `None` once it has ended.
    pub async fn get(self, id: &str) -> Result<Option<StoredSession>> {
        let now = self.db.now_ms();
        let query = sql(format!(
            "SELECT sealed, renew_at <= {now} FROM sessions WHERE id = $1 AND ends_at > {now}"
        ));
        let Some((sealed, is_due_for_renewal)) = query.bind(id).optional(self.db).await? else {
            return Ok(None);
        };
        let document = self.db.keyring.unseal(SEALED_AS, sealed)?;
        Ok(Some(StoredSession { document, is_due_for_renewal }))
    }

    /// Gives the document of a session that is due to one asker at a time, on whichever replica: a
    /// provider ends a session whose refresh token is used twice. The turn passes on after `at_most`.
    pub async fn lock_for_renewal(self, id: &str, at_most: Duration) -> Result<Option<Vec<u8>>> {
        let now = self.db.now_ms();
        let lock = sql(format!(
            "UPDATE sessions SET locked_until = {now} + $2 \
             WHERE id = $1 AND renew_at <= {now} AND locked_until <= {now} RETURNING sealed"
        ));
        let lock = lock.bind(id).bind(milliseconds(at_most));
        let sealed = self.db.write(TxMode::Exclusive, |tx| Box::pin(lock.column(tx))).await?.pop();
        Ok(sealed.map(|sealed| self.db.keyring.unseal(SEALED_AS, sealed)).transpose()?)
    }

    /// A session that has ended meanwhile stays so.
    pub async fn renew(self, id: &str, document: Vec<u8>, renew_in: Duration) -> Result<()> {
        let update = sql(format!(
            "UPDATE sessions SET sealed = $2, renew_at = {} + $3, locked_until = 0 WHERE id = $1",
            self.db.now_ms()
        ));
        let update = update.bind(id).bind(self.seal(document)).bind(milliseconds(renew_in));
        self.db.run(TxMode::Exclusive, update).await
    }

    pub async fn end(self, id: &str) -> Result<()> {
        self.db.run(TxMode::Exclusive, sql("DELETE FROM sessions WHERE id = $1").bind(id)).await
    }

    fn seal(self, document: Vec<u8>) -> Vec<u8> {
        self.db.keyring.seal(SEALED_AS, document)
    }
}
