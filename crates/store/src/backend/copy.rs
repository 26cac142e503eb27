//! Copies a SQLite store into PostgreSQL, table by table, in one transaction.

use futures::{StreamExt, TryStreamExt};
use sqlx::sqlite::SqliteRow;
use sqlx::{AssertSqlSafe, Row, SqliteConnection};

use super::bulk::insert;
use super::open_error::OpenError;
use super::postgres::Postgres;
use super::sql::{DbConnection, Locking, Value, sql};
use super::sqlite::Sqlite;
use super::upgrade::upgrade;

impl Sqlite {
    /// Returns how many jobs were copied, and how many of them are unfinished.
    pub async fn copy_to(&self, target: &Postgres) -> Result<(i64, i64), OpenError> {
        self.require_file()?;
        let _lock = self.lock()?;
        let mut from = DbConnection::Sqlite(self.connect().await?);
        let mut to =
            DbConnection::Postgres(target.connect().await.map_err(OpenError::Unreachable)?);
        upgrade(&mut from, "").await?;
        upgrade(&mut to, "").await?;
        // In the order of creation, so that each table comes after the tables that it refers to.
        let tables = sql(
            "SELECT name FROM sqlite_schema WHERE type = 'table' AND name <> '_sqlx_migrations' \
             AND name NOT LIKE 'sqlite%' ORDER BY rowid",
        );
        let tables: Vec<String> = tables.column(&mut from).await?;

        // No time limit, since nobody else is waiting and the network may be slow.
        sql("SET idle_in_transaction_session_timeout = 0").run(&mut to).await?;
        to.begin(Locking::Exclusive).await?;
        if sql("SELECT 1 FROM data_keys").gives_a_row(&mut to).await? {
            return Err(OpenError::NotEmpty);
        }
        let mut reader = self.connect().await?;
        for table in tables {
            let columns = sql("SELECT name, type FROM pragma_table_info($1)").bind(&table);
            let columns: Vec<(String, String)> = columns.all(&mut from).await?;
            let (names, types): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
            copy_table(&mut reader, &mut to, &table, &names.join(", "), &types).await?;
        }
        let counts = sql("SELECT (SELECT count(*) FROM jobs), (SELECT count(*) FROM queue)")
            .one(&mut to)
            .await?;
        to.commit().await?;
        Ok(counts)
    }
}

async fn copy_table(
    from: &mut SqliteConnection,
    to: &mut DbConnection,
    table: &str,
    columns: &str,
    types: &[String],
) -> sqlx::Result<()> {
    // A bundle can be tens of megabytes.
    let rows_at_once = if ["bundles", "inputs", "baselines"].contains(&table) { 4 } else { 256 };
    let rows = sqlx::query(AssertSqlSafe(format!("SELECT {columns} FROM {table}"))).fetch(from);
    let mut pages = rows.map(|row| values(&row?, types)).try_chunks(rows_at_once);
    while let Some(page) = pages.try_next().await.map_err(|error| error.1)? {
        insert(to, &format!("{table} ({columns})"), page, "").await?;
    }
    Ok(())
}

fn values(row: &SqliteRow, types: &[String]) -> sqlx::Result<Vec<Value>> {
    let value = |(at, declared): (usize, &String)| match declared.as_str() {
        "BOOLEAN" => row.try_get(at).map(Value::Boolean),
        "TEXT" => row.try_get(at).map(Value::Text),
        "BLOB" => row.try_get(at).map(Value::Bytes),
        _ => row.try_get(at).map(Value::Integer),
    };
    types.iter().enumerate().map(value).collect()
}
