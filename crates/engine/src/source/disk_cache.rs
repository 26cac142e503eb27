//! Keeps repositories, indexes and charts on disk for all jobs, within `limits.cache_bytes`.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tempfile::TempDir;

use crate::program::Scratch;
use crate::turns::Turns;

/// A folder. One that has been evicted lasts until its last reader has done.
pub(super) type Entry = Arc<TempDir>;

pub(super) struct DiskCache {
    scratch: Scratch,
    pub limit: u64,
    kept: Mutex<HashMap<String, Kept>>,
    /// For filling an entry.
    pub turns: Turns,
}

struct Kept {
    entry: Entry,
    bytes: u64,
    used_at: Instant,
}

impl DiskCache {
    pub fn new(scratch: Scratch, limit: u64) -> Self {
        Self { scratch, limit, kept: Mutex::default(), turns: Turns::default() }
    }

    pub fn get(&self, key: &str) -> Option<Entry> {
        let mut all = self.kept.lock();
        let kept = all.get_mut(key)?;
        kept.used_at = Instant::now();
        Some(Arc::clone(&kept.entry))
    }

    pub fn new_entry(&self) -> std::io::Result<Entry> {
        self.scratch.folder().map(Arc::new)
    }

    /// Also for an entry that has grown. Those that were used longest ago make room for it.
    pub fn keep(&self, key: &str, entry: &Entry) {
        let bytes = size_of(entry.path());
        let kept = Kept { entry: Arc::clone(entry), bytes, used_at: Instant::now() };
        // Their folders are deleted once the lock is let go.
        let mut evicted = Vec::new();
        let mut all = self.kept.lock();
        evicted.extend(if bytes > self.limit {
            all.remove(key)
        } else {
            all.insert(key.to_owned(), kept)
        });
        while all.values().map(|kept| kept.bytes).sum::<u64>() > self.limit
            && let Some((oldest, _)) = all.iter().min_by_key(|(_, kept)| kept.used_at)
        {
            let oldest = oldest.clone();
            evicted.extend(all.remove(&oldest));
        }
    }

    /// For a full disk, on which the database matters more.
    pub fn clear(&self) {
        let evicted = std::mem::take(&mut *self.kept.lock());
        drop(evicted);
    }
}

/// Each file counts as at least a block.
fn size_of(folder: &Path) -> u64 {
    let entries = walkdir::WalkDir::new(folder).into_iter().flatten();
    entries.filter_map(|entry| entry.metadata().ok()).map(|file| file.len().max(4096)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_was_used_longest_ago_goes_first_but_stays_for_its_reader() {
        let folder = tempfile::tempdir().unwrap();
        let cache = DiskCache::new(Scratch::new(&folder.path().join("a")).unwrap(), 250_000);
        let add = |key| {
            let entry = cache.new_entry().unwrap();
            std::fs::write(entry.path().join("file"), vec![0; 100_000]).unwrap();
            cache.keep(key, &entry);
            entry
        };
        add("old but used");
        let reader = add("evicted");
        cache.get("old but used");
        add("new");
        assert_eq!(
            ["old but used", "evicted", "new"].map(|it| cache.get(it).is_some()),
            [true, false, true]
        );
        let path = reader.path().to_owned();
        assert!(path.exists());
        drop(reader);
        assert!(!path.exists());
    }
}
