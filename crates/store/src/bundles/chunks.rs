//! Reads what is stored as chunks.

use std::collections::HashMap;

use crate::backend::sql::sql;
use crate::db::Db;
use crate::error::Result;

/// The sealed chunks of each of these lists, which must be distinct.
pub(crate) async fn read_chunks(
    db: &Db,
    lists: &[String],
) -> Result<HashMap<String, Vec<Vec<u8>>>> {
    let mut found: HashMap<String, Vec<Vec<u8>>> = HashMap::new();
    for lists in lists.chunks(256) {
        let mut query = sql("SELECT list, position, sealed FROM chunk_lists \
                 CROSS JOIN chunks WHERE digest = chunk AND list IN ");
        query.push_padded_list(lists);
        let mut rows: Vec<(String, i64, Vec<u8>)> = query.all(db).await?;
        // Sorted here, since the database would copy all the chunks to sort them.
        rows.sort_unstable_by_key(|(_, position, _)| *position);
        rows.into_iter().for_each(|(list, _, sealed)| found.entry(list).or_default().push(sealed));
    }
    Ok(found)
}
