//! Statements that are written once, and run on either database.
//!
//! A statement has either `$1` placeholders with [`Sql::bind`], or is put together with
//! [`Sql::push_bind`]. In its text, `now_ms()` is the database's clock, and `SKIP LOCKED` passes
//! over the rows that another replica is taking.

use std::borrow::Cow;
use std::fmt::{Display, Write};
use std::time::Duration;

use sqlx::postgres::PgRow;
use sqlx::query::Query;
use sqlx::sqlite::SqliteRow;
use sqlx::{
    AssertSqlSafe, Encode, FromRow, PgConnection, PgPool, SqliteConnection, SqlitePool, Type,
};

use crate::job::JobId;
use crate::object::Collection;

/// Rows for one statement, well within the limit on bound values.
const MOST_ROWS: usize = 256;
/// For one statement, which PostgreSQL limits to a gigabyte.
const MOST_BYTES: usize = 16 << 20;
const READ_LIMIT: Duration = Duration::from_secs(20);

pub(super) enum DbConnection {
    Sqlite(SqliteConnection),
    Postgres(PgConnection),
}

#[derive(Clone)]
pub(super) enum Pool {
    Sqlite(SqlitePool),
    Postgres(PgPool),
}

/// Where a statement runs.
pub(super) enum On<'a> {
    DbConnection(&'a mut DbConnection),
    Pool(&'a Pool),
}

impl<'a> From<&'a mut DbConnection> for On<'a> {
    fn from(connection: &'a mut DbConnection) -> Self {
        Self::DbConnection(connection)
    }
}

impl<'a> From<&'a Pool> for On<'a> {
    fn from(pool: &'a Pool) -> Self {
        Self::Pool(pool)
    }
}

pub(super) trait Row: for<'r> FromRow<'r, SqliteRow> + for<'r> FromRow<'r, PgRow> {}

impl<T: for<'r> FromRow<'r, SqliteRow> + for<'r> FromRow<'r, PgRow>> Row for T {}

/// PostgreSQL needs to know the type even of a null.
pub(super) enum Value {
    Boolean(bool),
    Integer(Option<i64>),
    Text(Option<String>),
    Bytes(Vec<u8>),
}

macro_rules! conversions {
    ($($type:ty: $value:ident => $conversion:expr;)*) => {$(
        impl From<$type> for Value {
            fn from($value: $type) -> Self {
                $conversion
            }
        }
    )*};
}

conversions! {
    bool: flag => Self::Boolean(flag);
    i64: number => Self::Integer(Some(number));
    Option<i64>: number => Self::Integer(number);
    u32: number => Self::Integer(Some(number.into()));
    usize: number => Self::Integer(number.try_into().ok());
    Option<u32>: number => Self::Integer(number.map(i64::from));
    &str: text => Some(text).into();
    &String: text => text.as_str().into();
    &JobId: id => id.as_str().into();
    &Collection: collection => collection.to_string().as_str().into();
    // PostgreSQL refuses NUL. Documents hold it escaped, so it is only ever in what is looked up by.
    Option<&str>: text => Self::Text(text.map(|text| text.replace('\0', "\u{fffd}")));
    &[u8]: bytes => Self::Bytes(bytes.to_vec());
}

/// The values of one row.
macro_rules! values {
    ($($value:expr),* $(,)?) => {
        vec![$($crate::store::sql::Value::from($value)),*]
    };
}
pub(super) use values;

/// Its text never comes from a user: what does is bound.
pub(super) struct Sql {
    text: Cow<'static, str>,
    values: Vec<Value>,
}

pub(super) fn sql(text: impl Into<Cow<'static, str>>) -> Sql {
    Sql { text: text.into(), values: Vec::new() }
}

enum Rows {
    Sqlite(Vec<SqliteRow>),
    Postgres(Vec<PgRow>),
}

impl Sql {
    pub fn bind(mut self, value: impl Into<Value>) -> Self {
        self.values.push(value.into());
        self
    }

    pub fn push(&mut self, text: impl Display) -> &mut Self {
        _ = write!(self.text.to_mut(), "{text}");
        self
    }

    pub fn push_bind(&mut self, value: impl Into<Value>) -> &mut Self {
        self.values.push(value.into());
        self.push('?')
    }

    /// `(a, b, c)`, of at least one value.
    pub fn push_list(&mut self, values: impl IntoIterator<Item: Into<Value>>) -> &mut Self {
        for (at, value) in values.into_iter().enumerate() {
            self.push(if at == 0 { '(' } else { ',' }).push_bind(value);
        }
        self.push(')')
    }

    /// Whether it gave any row.
    pub async fn run(self, on: impl Into<On<'_>>) -> sqlx::Result<bool> {
        Ok(match self.fetch(on.into()).await? {
            Rows::Sqlite(rows) => !rows.is_empty(),
            Rows::Postgres(rows) => !rows.is_empty(),
        })
    }

    pub async fn all<T: Row>(self, on: impl Into<On<'_>>) -> sqlx::Result<Vec<T>> {
        match self.fetch(on.into()).await? {
            Rows::Sqlite(rows) => rows.iter().map(T::from_row).collect(),
            Rows::Postgres(rows) => rows.iter().map(T::from_row).collect(),
        }
    }

    pub async fn optional<T: Row>(self, on: impl Into<On<'_>>) -> sqlx::Result<Option<T>> {
        Ok(self.all(on).await?.pop())
    }

    pub async fn one<T: Row>(self, on: impl Into<On<'_>>) -> sqlx::Result<T> {
        self.optional(on).await?.ok_or(sqlx::Error::RowNotFound)
    }

    /// The values of its only column.
    pub async fn column<T>(self, on: impl Into<On<'_>>) -> sqlx::Result<Vec<T>>
    where
        (T,): Row,
    {
        Ok(self.all(on).await?.into_iter().map(|(value,)| value).collect())
    }

    async fn fetch(self, on: On<'_>) -> sqlx::Result<Rows> {
        Ok(match on {
            On::DbConnection(DbConnection::Sqlite(db)) => {
                Rows::Sqlite(self.for_sqlite().fetch_all(db).await?)
            }
            On::Pool(Pool::Sqlite(db)) => Rows::Sqlite(self.for_sqlite().fetch_all(db).await?),
            On::DbConnection(DbConnection::Postgres(db)) => {
                Rows::Postgres(self.for_postgres().fetch_all(db).await?)
            }
            On::Pool(Pool::Postgres(pool)) => {
                // Boxed, or every open stream would keep room for a TLS handshake.
                let mut db = Box::pin(pool.acquire()).await?;
                let rows = within(READ_LIMIT, self.for_postgres().fetch_all(&mut *db)).await;
                // The pool would wait for a silent connection for ever.
                Rows::Postgres(rows.inspect_err(|_| drop(db.detach()))?)
            }
        })
    }

    fn for_sqlite(self) -> Query<'static, sqlx::Sqlite, sqlx::sqlite::SqliteArguments> {
        let text =
            self.text.replace("now_ms()", "CAST(round(unixepoch('subsec') * 1000) AS INTEGER)");
        bound(text.replace("SKIP LOCKED", ""), self.values)
    }

    fn for_postgres(self) -> Query<'static, sqlx::Postgres, sqlx::postgres::PgArguments> {
        let mut text = String::new();
        for (number, piece) in self.text.split('?').enumerate() {
            _ = if number == 0 { text.write_str(piece) } else { write!(text, "${number}{piece}") };
        }
        let text =
            text.replace("now_ms()", "(extract(epoch FROM statement_timestamp()) * 1000)::bigint");
        bound(text.replace("SKIP LOCKED", "FOR UPDATE SKIP LOCKED"), self.values)
    }
}

fn bound<DB: sqlx::Database>(text: String, values: Vec<Value>) -> Query<'static, DB, DB::Arguments>
where
    bool: for<'q> Encode<'q, DB> + Type<DB>,
    Option<i64>: for<'q> Encode<'q, DB> + Type<DB>,
    Option<String>: for<'q> Encode<'q, DB> + Type<DB>,
    Vec<u8>: for<'q> Encode<'q, DB> + Type<DB>,
{
    values.into_iter().fold(sqlx::query(AssertSqlSafe(text)), |query, value| match value {
        Value::Boolean(flag) => query.bind(flag),
        Value::Integer(number) => query.bind(number),
        Value::Text(text) => query.bind(text),
        Value::Bytes(bytes) => query.bind(bytes),
    })
}

/// A network that drops packets gives no error.
pub(super) async fn within<T>(
    limit: Duration,
    work: impl Future<Output = sqlx::Result<T>>,
) -> sqlx::Result<T> {
    let timed_out = |_| std::io::Error::from(std::io::ErrorKind::TimedOut);
    tokio::time::timeout(limit, work).await.map_err(timed_out)?
}

/// How many of these rows go into the next statement: a power of two, so that a few prepared
/// statements serve every number of rows.
fn next_run(rows: &[Vec<Value>]) -> usize {
    let size = |value: &Value| match value {
        Value::Text(Some(text)) => text.len(),
        Value::Bytes(bytes) => bytes.len(),
        _ => 8,
    };
    let mut bytes = 0;
    let fitting = rows.iter().take(MOST_ROWS).take_while(|row| {
        bytes += row.iter().map(size).sum::<usize>();
        bytes <= MOST_BYTES
    });
    1 << fitting.count().max(1).ilog2()
}

/// `conflict` says what to do about a row that is there.
pub(super) async fn insert(
    db: &mut DbConnection,
    table: &str,
    rows: Vec<Vec<Value>>,
    conflict: &str,
) -> sqlx::Result<()> {
    let mut rows = rows.into_iter();
    while rows.len() > 0 {
        let (mut insert, run) =
            (sql(format!("INSERT INTO {table} VALUES ")), next_run(rows.as_slice()));
        for (at, row) in rows.by_ref().take(run).enumerate() {
            insert.push(if at == 0 { "" } else { "," }).push_list(row);
        }
        insert.push(format_args!(" {conflict}"));
        insert.run(&mut *db).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_statement_takes_a_power_of_two_of_rows_that_fit() {
        let rows =
            |count, bytes| Vec::from_iter((0..count).map(|_| vec![Value::Bytes(vec![0; bytes])]));
        for (count, bytes, run) in
            [(600, 1, 256), (88, 1, 64), (1, 1, 1), (8, 5 << 20, 2), (2, 20 << 20, 1)]
        {
            assert_eq!(next_run(&rows(count, bytes)), run);
        }
    }
}
