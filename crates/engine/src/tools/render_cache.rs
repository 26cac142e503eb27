//! What has been rendered lately, as JSON, by a digest of all that went into it. It can hold Secrets,
//! so it is only ever in memory.

use bytes::Bytes;
use landfall_core::object::json;
use parking_lot::Mutex;
use quick_cache::Weighter;
use quick_cache::unsync::Cache;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::task::block_in_place;

use crate::turns::Turns;

/// Parsing this much holds up no other task.
const SMALL_BYTES: usize = 64 << 10;

pub struct RenderCache {
    renders: Mutex<Cache<String, Bytes, BySize>>,
    pub turns: Turns,
}

struct BySize;

impl Weighter<String, Bytes> for BySize {
    fn weight(&self, key: &String, render: &Bytes) -> u64 {
        (key.len() + render.len()) as u64
    }
}

impl RenderCache {
    pub(super) fn new(bytes: u64) -> Self {
        Self { renders: Cache::with_weighter(bytes, BySize).into(), turns: Turns::default() }
    }

    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        let render = self.renders.lock().get(key).cloned()?;
        let parse = || json::parse(&render).ok();
        if render.len() <= SMALL_BYTES { parse() } else { block_in_place(parse) }
    }

    pub fn put(&self, key: &str, render: &impl Serialize) {
        let render = block_in_place(|| json::text(render).into_bytes().into_boxed_slice());
        self.renders.lock().insert(key.to_owned(), render.into());
    }

    /// `render` must wait for no network, since jobs with the same key wait for it.
    pub async fn get_or_render<T: Serialize + DeserializeOwned, E>(
        &self,
        key: &str,
        render: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let _turn = self.turns.take(key).await;
        match self.get(key) {
            Some(rendered) => Ok(rendered),
            None => render.await.inspect(|rendered| self.put(key, rendered)),
        }
    }
}
