//! The `[limits]` table.

use std::num::NonZeroU32;
use std::time::Duration;

use landfall_core::duration::GoDuration;
use landfall_core::manifest;
use landfall_core::object::json::MAX_MANIFEST_DEPTH;
use serde::Deserialize;

use super::positive;

#[derive(Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    body_bytes: usize,
    unpacked_bytes: usize,
    objects: usize,
    #[serde(deserialize_with = "depth")]
    depth: usize,
    /// For running jobs, and for bodies that are being received or sent.
    #[serde(deserialize_with = "memory")]
    pub memory_bytes: usize,
    /// For the repositories, indexes and charts that are kept on disk.
    pub cache_bytes: u64,
    /// By default there are 2,000 more than `streams`.
    connections: Option<NonZeroU32>,
    pub unfinished_jobs: u32,
    /// Event streams and long polls together.
    pub streams: u32,
    /// For each caller. By default only configured callers are limited.
    pub requests_per_second: Option<NonZeroU32>,
    /// For a request's head, and for each pause in its body.
    #[serde(deserialize_with = "positive")]
    pub read_timeout: GoDuration,
}

impl Default for Limits {
    fn default() -> Self {
        let manifest::Limits { body_bytes, unpacked_bytes, objects, depth } =
            manifest::Limits::default();
        let read_timeout = Duration::from_secs(30).into();
        Self {
            body_bytes,
            unpacked_bytes,
            objects,
            depth,
            memory_bytes: 512 << 20,
            cache_bytes: 2 << 30,
            connections: None,
            unfinished_jobs: 10_000,
            streams: 10_000,
            requests_per_second: None,
            read_timeout,
        }
    }
}

impl Limits {
    pub fn connections(&self) -> usize {
        self.connections.map_or(self.streams.saturating_add(2000), NonZeroU32::get) as usize
    }

    pub fn of_uploads(&self) -> manifest::Limits {
        let Self { body_bytes, unpacked_bytes, objects, depth, .. } = *self;
        manifest::Limits { body_bytes, unpacked_bytes, objects, depth }
    }
}

fn memory<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<usize, D::Error> {
    match usize::deserialize(deserializer)? {
        ..0x100_0000 => {
            Err(serde::de::Error::custom("expected at least 16777216, which is 16 MiB"))
        }
        bytes => Ok(bytes),
    }
}

fn depth<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<usize, D::Error> {
    match usize::deserialize(deserializer)? {
        depth @ 2..=MAX_MANIFEST_DEPTH => Ok(depth),
        _ => Err(serde::de::Error::custom(format!(
            "the depth must be from 2 to {MAX_MANIFEST_DEPTH}"
        ))),
    }
}
