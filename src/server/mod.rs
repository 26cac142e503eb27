//! The one place that wires things together, and shuts them down.

mod listener;
mod reload;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use landfall_core::keyring::SealingKey;
use landfall_core::memory::Memory;
use landfall_engine::Scratch;
use landfall_engine::cluster::{Access, Clusters};
use landfall_engine::source::{self, Sources};
use landfall_engine::tools::Tools;
use landfall_store::{Database, OpenError, Opened, Store};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::api::{self, App};
use crate::auth::{Callers, Provider, Sessions};
use crate::config::Config;
use crate::status::Checker;
use crate::submission::{self, Submitter};
use crate::worker::Worker;
use listener::{Certificate, Listener};
use reload::{Reloadable, Reloader};

/// Longer than a write in flight is given, and shorter than Kubernetes' usual 30 seconds.
const TIME_TO_STOP: Duration = Duration::from_secs(10);

/// What the command line and the environment say.
pub struct Settings {
    pub listen: SocketAddr,
    pub database: Database,
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub config: Option<PathBuf>,
    pub sealing_key: Option<SealingKey>,
    pub previous_sealing_key: Option<SealingKey>,
}

pub async fn serve(settings: Settings) -> anyhow::Result<()> {
    let reloader = settings
        .config
        .clone()
        .map(|path| Reloader::new(path, settings.flagged_cluster()))
        .transpose()?;
    let shutdown = shutdown_on_signal()?;
    let mut config = settings.config.as_deref().map(Config::read).transpose()?.unwrap_or_default();
    let callers = Arc::new(Callers::new(&config.callers));
    check_is_guarded(&callers, settings.listen)?;
    let clusters = Arc::new(open_clusters(&mut config, &settings)?);

    let first_try = open_store(&settings).await?;
    let listener = Listener::bind(settings.listen, config.tls.as_ref(), &config.limits).await?;
    let url = listener.url()?;
    let reloader = reloader.map(|reloader| (reloader, listener.certificate.clone()));
    let (router, router_once_made) = watch::channel(None);
    let serving = tokio::spawn(listener.serve(api::standby(router_once_made), shutdown.clone()));
    let opened = match first_try {
        Some(opened) => Some(opened),
        None => shutdown.run_until_cancelled(take_over(&settings)).await.transpose()?,
    };
    let Some(opened) = opened else { return Ok(()) };

    let (app, worker) = wire(config, opened, clusters, callers, reloader, &shutdown)?;
    router.send_replace(Some(app.into_router()));
    let mut working = tokio::spawn(worker.run());
    tracing::info!(url, database = %settings.database, "listening on {url}");

    tokio::select! {
        biased;
        () = shutdown.cancelled() => {}
        // A server that takes jobs and runs none is worse than one that is restarted.
        ended = &mut working => return Ok(ended.context("the worker has stopped")??),
    }
    tracing::info!("shutting down; running jobs resume on another replica, or at the next start");
    _ = tokio::time::timeout(TIME_TO_STOP, async { tokio::join!(working, serving) }).await;
    Ok(())
}

fn shutdown_on_signal() -> std::io::Result<CancellationToken> {
    let shutdown = CancellationToken::new();
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let (mut signal, shutdown) = (signal(kind)?, shutdown.clone());
        tokio::spawn(async move {
            signal.recv().await;
            shutdown.cancel();
        });
    }
    Ok(shutdown)
}

/// `None` while replicas of an earlier version are using the database.
async fn open_store(settings: &Settings) -> Result<Option<Opened>, OpenError> {
    let Settings { database, sealing_key, previous_sealing_key, .. } = settings;
    match Store::open(database.clone(), sealing_key.as_ref(), previous_sealing_key.as_ref()).await {
        Err(OpenError::OlderReplicas) => Ok(None),
        outcome => outcome.map(Some),
    }
}

async fn take_over(settings: &Settings) -> Result<Opened, OpenError> {
    tracing::warn!("waiting: {}", OpenError::OlderReplicas);
    loop {
        tokio::time::sleep(Duration::from_millis(200)).await;
        match open_store(settings).await {
            Ok(Some(opened)) => return Ok(opened),
            Ok(None) => {}
            // It has answered before, so this is an outage, and the requests that are held can wait.
            Err(error @ (OpenError::Unreachable(_) | OpenError::Database(_))) => {
                tracing::warn!(%error, "waiting for the database");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            Err(error) => return Err(error),
        }
    }
}

/// Makes the API and the worker, and starts the tasks that run beside them.
fn wire(
    config: Config,
    Opened { store, keyring, scratch }: Opened,
    clusters: Arc<Clusters>,
    callers: Arc<Callers>,
    reloader: Option<(Reloader, Option<Certificate>)>,
    shutdown: &CancellationToken,
) -> anyhow::Result<(App, Worker)> {
    let memory = Memory::new(config.limits.memory_bytes);
    let limits = config.limits.of_uploads();
    let scratch =
        Scratch::new(&scratch).with_context(|| format!("cannot use {}", scratch.display()))?;
    let (cache_bytes, timeout) = (config.limits.cache_bytes, config.render.timeout());
    let fetching = source::Settings { limits, cache_bytes, timeout };
    let sources = Sources::new(config.catalog, fetching, memory.clone(), scratch.clone());
    let tools = Tools::new(config.render, limits, memory.clone(), scratch);
    let (reloaded_webhooks, webhooks) = watch::channel(Arc::new(config.webhooks));
    let submitter = Submitter {
        most_unfinished_jobs: config.limits.unfinished_jobs,
        store: store.clone(),
        keyring: keyring.clone(),
        clusters: Arc::clone(&clusters),
        callers: Arc::clone(&callers),
        webhooks: webhooks.clone(),
        sources: sources.clone(),
        memory: memory.clone(),
    };
    submission::hooks::warn_of_webhooks_that_cannot_run(&submitter);
    let rules = Arc::new(config.health);
    let checker = Arc::new(Checker::new(
        store.clone(),
        keyring.clone(),
        Arc::clone(&clusters),
        Arc::clone(&rules),
        memory.clone(),
        config.status,
    ));
    let sessions = config.sign_in.map(Provider::new).map(|provider| {
        Arc::new(Sessions::new(provider, store.clone(), keyring.clone(), Arc::clone(&callers)))
    });
    let app = App::new(
        submitter.clone(),
        Arc::clone(&checker),
        config.limits,
        config.cors.origins,
        sessions.clone(),
        shutdown.clone(),
    );
    if let Some((reloader, certificate)) = reloader {
        tokio::spawn(reloader.run(Reloadable {
            clusters: Arc::clone(&clusters),
            callers: Arc::clone(&callers),
            sources: sources.clone(),
            webhooks: reloaded_webhooks,
            sessions,
            certificate,
        }));
    }
    let own = submitter.clone();
    let timers = async move { Box::pin(submission::run_timers(&own)).await };
    tokio::spawn(shutdown.clone().run_until_cancelled_owned(timers));
    let worker = Worker {
        submitter,
        store,
        keyring,
        clusters,
        callers,
        sources,
        tools,
        webhooks,
        memory,
        rules,
        checker,
        settings: config.jobs,
        shutdown: shutdown.clone(),
    };
    Ok((app, worker))
}

fn check_is_guarded(callers: &Callers, listen: SocketAddr) -> anyhow::Result<()> {
    if callers.is_open() && !listen.ip().is_loopback() {
        bail!(
            "refusing to listen on {listen} with no callers configured, since anyone who could reach it could deploy; \
             listen on a loopback address, or add a caller (`landfall token` prints one)"
        );
    }
    Ok(())
}

/// Reads all that a start would, but for the database, which another server may be using. Returns
/// each cluster with its version, or with why it has given none.
pub async fn check(settings: &Settings) -> anyhow::Result<Vec<(String, Result<String, String>)>> {
    let mut config = settings.config.as_deref().map(Config::read).transpose()?.unwrap_or_default();
    check_is_guarded(&Callers::new(&config.callers), settings.listen)?;
    config.tls.as_ref().map(Certificate::read).transpose()?;
    Ok(open_clusters(&mut config, settings)?.probe_all(Duration::from_secs(10)).await)
}

fn open_clusters(config: &mut Config, settings: &Settings) -> anyhow::Result<Clusters> {
    let clusters = Clusters::default();
    reload::replace_clusters(&clusters, config, settings.flagged_cluster())?;
    Ok(clusters)
}

impl Settings {
    /// The cluster that `--kubeconfig` or `--context` names.
    fn flagged_cluster(&self) -> Option<Access> {
        let (paths, context) = (Vec::from_iter(self.kubeconfig.clone()), self.context.clone());
        (!paths.is_empty() || context.is_some()).then_some(Access::Kubeconfig { paths, context })
    }
}
