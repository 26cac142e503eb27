//! Inserts many rows with few statements.

use sqlx::{AssertSqlSafe, PgConnection};

use super::sql::{DbConnection, Value, sql};

/// The most rows in one SQLite statement, well within its limit on bound values.
const MOST_ROWS: usize = 256;
/// The most bytes in one statement, since binding copies them.
const MOST_BYTES: usize = 16 << 20;

/// Splits `items` into batches of at most `most_bytes`. A larger item gets a batch of its own.
pub(crate) fn batches<T>(
    mut items: &[T],
    most_bytes: usize,
    size: impl Fn(&T) -> usize,
) -> Vec<&[T]> {
    let mut batches = Vec::new();
    while !items.is_empty() {
        let (batch, rest) = items.split_at(first_batch(items, most_bytes, &size));
        batches.push(batch);
        items = rest;
    }
    batches
}

/// How many items the first of the [`batches`] has.
pub(crate) fn first_batch<T>(items: &[T], most_bytes: usize, size: impl Fn(&T) -> usize) -> usize {
    let mut bytes = 0;
    let fitting = items.iter().take_while(|item| {
        bytes += size(item);
        bytes <= most_bytes
    });
    fitting.count().max(items.len().min(1))
}

/// `table` names the columns too, as in `events (job, seq)`. `conflict` is an `ON CONFLICT` clause,
/// or empty.
pub(crate) async fn insert(
    db: &mut DbConnection,
    table: &str,
    rows: Vec<Vec<Value>>,
    conflict: &str,
) -> sqlx::Result<()> {
    run_with_rows(db, &format!("INSERT INTO {table}"), rows, conflict).await
}

/// Runs `before VALUES … after` as often as it takes to get through the rows.
pub(crate) async fn run_with_rows(
    db: &mut DbConnection,
    before: &str,
    rows: Vec<Vec<Value>>,
    after: &str,
) -> sqlx::Result<()> {
    let mut rows = rows.into_iter();
    while rows.len() > 0 {
        if let DbConnection::Postgres(db) = db {
            let count = fitting(rows.as_slice());
            run_with_arrays(db, before, rows.by_ref().take(count).collect(), after).await?;
            continue;
        }
        let mut statement = sql(format!("{before} VALUES "));
        let count = next_run(rows.as_slice());
        for (at, row) in rows.by_ref().take(count).enumerate() {
            statement.push(if at == 0 { "" } else { "," }).push_list(row);
        }
        statement.push(format_args!(" {after}"));
        statement.run(&mut *db).await?;
    }
    Ok(())
}

/// How many of these rows one statement can hold.
fn fitting(rows: &[Vec<Value>]) -> usize {
    let size = |value: &Value| match value {
        Value::Text(Some(text)) => text.len(),
        Value::Bytes(bytes) => bytes.len(),
        _ => 8,
    };
    first_batch(rows, MOST_BYTES, |row| row.iter().map(size).sum())
}

/// How many rows the next SQLite statement takes. It is a power of two, so that a few prepared
/// statements serve every number of rows.
fn next_run(rows: &[Vec<Value>]) -> usize {
    1 << fitting(&rows[..rows.len().min(MOST_ROWS)]).ilog2()
}

/// The values of one column. Only the list for the column's type is filled.
#[derive(Default)]
struct Column {
    booleans: Vec<bool>,
    integers: Vec<Option<i64>>,
    texts: Vec<Option<String>>,
    bytes: Vec<Vec<u8>>,
}

/// With an array for each column, one prepared statement and one round trip serve any number of rows.
async fn run_with_arrays(
    db: &mut PgConnection,
    before: &str,
    rows: Vec<Vec<Value>>,
    after: &str,
) -> sqlx::Result<()> {
    let mut columns: Vec<Column> = Vec::new();
    for row in rows {
        columns.resize_with(row.len(), Column::default);
        for (column, value) in columns.iter_mut().zip(row) {
            match value {
                Value::Boolean(flag) => column.booleans.push(flag),
                Value::Integer(number) => column.integers.push(number),
                Value::Text(text) => column.texts.push(text),
                Value::Bytes(bytes) => column.bytes.push(bytes),
            }
        }
    }
    // The columns get the names that `VALUES` would give them.
    let [arrays, names] = ["$", "column"].map(|prefix| {
        Vec::from_iter((1..=columns.len()).map(|number| format!("{prefix}{number}"))).join(", ")
    });
    let text = format!("{before} SELECT * FROM unnest({arrays}) AS given ({names}) {after}");
    let query =
        columns.into_iter().fold(sqlx::query(AssertSqlSafe(text)), |query, column| match column {
            Column { booleans, .. } if !booleans.is_empty() => query.bind(booleans),
            Column { integers, .. } if !integers.is_empty() => query.bind(integers),
            Column { texts, .. } if !texts.is_empty() => query.bind(texts),
            Column { bytes, .. } => query.bind(bytes),
        });
    query.execute(db).await.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_batch_of_one_is_over_its_size() {
        let sizes = [4, 6, 1, 11, 10, 0];
        assert_eq!(batches(&sizes, 10, |size| *size), [&[4, 6][..], &[1], &[11], &[10, 0]]);
    }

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
