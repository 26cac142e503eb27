//! Keeps what has been fetched lately in memory, so that no disk has to be cleared of it.

use std::collections::VecDeque;

use bytes::Bytes;
use parking_lot::Mutex;

const MOST_BYTES: usize = 64 << 20;
const MOST_ENTRIES: usize = 256;

/// The entries that were used last come first.
#[derive(Default)]
pub(super) struct Cache(Mutex<VecDeque<(String, Cached)>>);

#[derive(Clone)]
pub(super) struct Cached {
    pub bytes: Bytes,
    /// For content that can change under its key.
    pub etag: Option<String>,
}

impl Cache {
    pub fn get(&self, key: &str) -> Option<Cached> {
        let mut entries = self.0.lock();
        let position = entries.iter().position(|(stored, _)| stored == key)?;
        let entry = entries.remove(position)?;
        entries.push_front(entry.clone());
        Some(entry.1)
    }

    pub fn put(&self, key: String, cached: Cached) {
        if cached.bytes.len() > MOST_BYTES / 2 {
            return;
        }
        let mut entries = self.0.lock();
        entries.retain(|(stored, _)| *stored != key);
        entries.push_front((key, cached));
        entries.truncate(MOST_ENTRIES);
        let mut total = 0;
        entries.retain(|(_, cached)| {
            total += cached.bytes.len();
            total <= MOST_BYTES
        });
    }

    /// `key` must name content that never changes, by a commit or a digest.
    pub async fn get_or_fetch<E>(
        &self,
        key: String,
        fetch: impl Future<Output = Result<Bytes, E>>,
    ) -> Result<Bytes, E> {
        if let Some(cached) = self.get(&key) {
            return Ok(cached.bytes);
        }
        let bytes = fetch.await?;
        self.put(key, Cached { bytes: bytes.clone(), etag: None });
        Ok(bytes)
    }
}
