//! Reloads the callers, sources, keys, hooks and callbacks on SIGHUP, or when the configuration file changes.
//!
//! The file is compared by content, since Kubernetes updates a mounted one by swapping a link.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use landfall_core::text::with_causes;
use landfall_engine::source::Sources;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;
use tokio::task::block_in_place;
use tokio::time::sleep;

use crate::auth::Callers;
use crate::config::{Config, Webhooks};

pub(super) struct Reloader {
    path: PathBuf,
    hangups: Signal,
    content: Option<Vec<u8>>,
}

impl Reloader {
    /// Made before the file is first read, so that no change falls in between.
    pub fn new(path: PathBuf) -> std::io::Result<Self> {
        Ok(Self {
            hangups: signal(SignalKind::hangup())?,
            content: std::fs::read(&path).ok(),
            path,
        })
    }

    pub async fn run(
        mut self,
        callers: Arc<Callers>,
        sources: Sources,
        webhooks: watch::Sender<Arc<Webhooks>>,
    ) {
        let mut last_seen = self.content.clone();
        loop {
            let asked = tokio::select! {
                _ = self.hangups.recv() => true,
                () = sleep(Duration::from_secs(1)) => false,
            };
            let content = tokio::fs::read(&self.path).await.ok();
            // Half a file can be valid, and grant more than the whole. So a change must hold still.
            let has_settled = content == std::mem::replace(&mut last_seen, content.clone());
            if !asked && (content == self.content || !has_settled) {
                continue;
            }
            self.content = content;
            match block_in_place(|| Config::read(&self.path)) {
                Ok(config) => {
                    callers.replace(&config.callers);
                    sources.replace_catalog(config.catalog);
                    webhooks.send_replace(Arc::new(config.webhooks));
                    tracing::info!(
                        callers = config.callers.len(),
                        "reloaded the callers, sources, SOPS keys, hooks and callbacks; other settings need a restart"
                    );
                }
                Err(error) => {
                    tracing::error!(
                        error = with_causes(&error),
                        "the callers stay as they were, and so does the rest"
                    )
                }
            }
        }
    }
}
