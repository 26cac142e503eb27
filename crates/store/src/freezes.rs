//! Stores freezes. The database's clock decides whether a freeze is in force.

use jiff::Timestamp;
use landfall_core::job::Freeze;
use landfall_core::object::json;

use crate::backend::sql::{Sql, sql};
use crate::commit::TxMode;
use crate::db::Db;
use crate::error::{Result, decode};

pub const MOST_FREEZES: usize = 1000;

pub enum Frozen {
    /// The new freeze, or the existing freeze that it repeats or prolongs.
    Stored(Box<Freeze>),
    TooMany,
}

#[derive(sqlx::FromRow)]
struct FreezeRow {
    id: String,
    starts_at: i64,
    ends_at: Option<i64>,
    document: String,
}

const SELECT: &str = "SELECT id, starts_at, ends_at, document FROM freezes";

impl From<FreezeRow> for Freeze {
    /// The scope of a damaged freeze is unknown, so it covers everything until it ends or is
    /// lifted.
    fn from(FreezeRow { id, starts_at, ends_at, document }: FreezeRow) -> Self {
        let time = |ms: i64| Timestamp::from_millisecond(ms).unwrap_or_default();
        decode("freeze", document).unwrap_or_else(|_| Self {
            id,
            clusters: None,
            namespaces: None,
            releases: None,
            from: time(starts_at),
            until: ends_at.map(time),
            reason: "its record is damaged, so it covers everything; lift it, and make it again"
                .to_owned(),
            created_by: "an unknown caller".to_owned(),
            actor: None,
            created_at: time(starts_at),
        })
    }
}

fn upsert(freeze: &Freeze) -> Sql {
    // An immediate freeze starts at 0, in case the database's clock is behind this process's.
    let starts_at = if freeze.is_scheduled() { freeze.from.as_millisecond() } else { 0 };
    let upsert =
        sql("INSERT INTO freezes (id, starts_at, ends_at, document) VALUES ($1, $2, $3, $4) \
         ON CONFLICT (id) DO UPDATE SET ends_at = excluded.ends_at, document = excluded.document");
    let ends_at = freeze.until.map(|until| until.as_millisecond());
    upsert.bind(&freeze.id).bind(starts_at).bind(ends_at).bind(&json::text(freeze))
}

/// Adds, lifts and reads freezes.
#[derive(Clone, Copy)]
pub struct Freezes<'a> {
    pub(crate) db: &'a Db,
}

impl Freezes<'_> {
    pub async fn add(self, freeze: &Freeze) -> Result<Frozen> {
        let new = freeze.clone();
        let forget_ended =
            sql(format!("DELETE FROM freezes WHERE ends_at <= {}", self.db.now_ms()));
        let add = self.db.write(TxMode::Exclusive, |tx| {
            Box::pin(async move {
                forget_ended.run(&mut *tx).await?;
                let known: Vec<FreezeRow> = sql(SELECT).all(&mut *tx).await?;
                let is_full = known.len() >= MOST_FREEZES;
                let repeated =
                    known.into_iter().find_map(|row| Freeze::from(row).prolonged_by(&new));
                if is_full && repeated.is_none() {
                    return Ok(Frozen::TooMany);
                }
                let freeze = repeated.unwrap_or(new);
                upsert(&freeze).run(tx).await.map(|()| Frozen::Stored(Box::new(freeze)))
            })
        });
        add.await
    }

    /// False if there is no such freeze.
    pub async fn lift(self, id: &str) -> Result<bool> {
        let delete = sql("DELETE FROM freezes WHERE id = $1 RETURNING id").bind(id);
        self.db.write(TxMode::Exclusive, |tx| Box::pin(delete.gives_a_row(tx))).await
    }

    /// The freezes that have not ended, oldest first.
    pub async fn all(self) -> Result<Vec<Freeze>> {
        self.read_freezes("TRUE").await
    }

    pub async fn in_force(self) -> Result<Vec<Freeze>> {
        self.read_freezes(&format!("starts_at <= {}", self.db.now_ms())).await
    }

    async fn read_freezes(self, condition: &str) -> Result<Vec<Freeze>> {
        let now = self.db.now_ms();
        let query = sql(format!(
            "{SELECT} WHERE {condition} AND (ends_at IS NULL OR ends_at > {now}) ORDER BY id"
        ));
        Ok(query.all::<FreezeRow, _>(self.db).await?.into_iter().map(Freeze::from).collect())
    }
}
