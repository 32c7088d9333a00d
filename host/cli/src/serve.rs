//! `stepbox serve`.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use stepbox::{Host, HostBuilder, Policy};
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{SignalKind, signal};

use crate::args::ServeArgs;
use crate::output::{Exit, Result, note};
use crate::{local, project, telemetry};

/// For a request's head to arrive, and for an idle connection.
const HEADER_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_HEAD: usize = 64 << 10;
/// For answers that are under way once the host has stopped.
const DRAIN: Duration = Duration::from_secs(5);

pub(crate) async fn serve(args: ServeArgs) -> Result<Exit> {
    // Each connection takes a file, and the usual soft limit is about a thousand.
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let mut hangups = signal(SignalKind::hangup())?;
    let mut stop = std::pin::pin!(told_to_stop());

    let (listener, metrics) = (bind(args.listen)?, args.metrics_listen.map(bind).transpose()?);
    let address = listener.local_addr()?;
    let mut builder = args
        .database
        .into_iter()
        .fold(local::builder(&args.data), HostBuilder::database)
        .lease(args.lease)
        .public_url(&args.public_url.map_or(format!("http://{address}"), String::from))
        .slots(args.slots)
        .code_memory(args.code_memory)
        .compiler(own_program()?)
        .link_traces(telemetry::link);
    let files = policy_files(&args.policies)?;
    for path in &files {
        let (name, policy) = project::policy(Some(path))?;
        builder = builder.tenant(name, policy);
    }
    let host = if args.paused { builder.paused() } else { builder }.build().await?;
    if files.is_empty() {
        let file = args.policies.join("acme.toml");
        note(&format!(
            "There is no tenant yet. This makes one called `acme`, and shows its token:\n\n    echo 'effects = [\"kv-read\", \"kv-write\"]' > {0}\n    stepbox token >> {0}\n    kill -HUP {1}\n",
            file.display(),
            std::process::id()
        ));
    }
    if let Some(metrics) = metrics {
        tracing::info!(address = %metrics.local_addr()?, "serving metrics");
        let source = host.clone();
        let text = async move || match source.metrics().await {
            Ok(text) => {
                Ok(([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
            }
            Err(why) => Err((StatusCode::SERVICE_UNAVAILABLE, why.to_string())),
        };
        tokio::spawn(accept(metrics, Router::new().route("/metrics", get(text)), host.clone()));
    }
    let router = stepbox_server::router(host.clone()).route("/", get(axum::response::Redirect::temporary("console/")));
    let serving = tokio::spawn(accept(listener, router, host.clone()));
    tracing::info!(url = %format!("http://{address}"), tenants = files.len(), paused = args.paused, "listening");

    loop {
        tokio::select! {
            _ = hangups.recv() => reload(&host, &args.policies).await,
            () = &mut stop => break,
        }
    }
    tracing::info!("stopping once outside writes have finished");
    host.shutdown().await;
    let _ = tokio::time::timeout(DRAIN, serving).await;
    Ok(Exit::Success)
}

/// This very program, even after an upgrade has replaced its file.
fn own_program() -> std::io::Result<std::path::PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}

/// Resolves at SIGINT or SIGTERM.
pub(crate) fn told_to_stop() -> impl Future<Output = ()> {
    let signals =
        signal(SignalKind::interrupt()).and_then(|interrupt| Ok((interrupt, signal(SignalKind::terminate())?)));
    async {
        let Ok((mut interrupt, mut terminate)) = signals else { return std::future::pending().await };
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
    }
}

fn bind(address: SocketAddr) -> Result<TcpListener> {
    let bound = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(4096)
    };
    Ok(bound().map_err(|why| format!("cannot listen on {address}: {why}"))?)
}

/// `axum::serve` has no limit on how slowly a request's head may come.
async fn accept(listener: TcpListener, router: Router, host: Host) {
    let (graceful, mut http) = (GracefulShutdown::new(), hyper::server::conn::http1::Builder::new());
    http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(MAX_HEAD);
    loop {
        tokio::select! {
            () = host.stopping() => break,
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => {
                    let _ = stream.set_nodelay(true);
                    tokio::spawn(graceful.watch(http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router.clone()))));
                }
                Err(error) => {
                    tracing::error!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            },
        }
    }
    drop(listener);
    graceful.shutdown().await;
}

fn policy_files(folder: &Path) -> std::result::Result<BTreeSet<std::path::PathBuf>, String> {
    let paths = std::fs::read_dir(folder)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>());
    let paths = paths.map_err(|why| format!("the policy folder `{}` cannot be read: {why}", folder.display()))?;
    Ok(paths
        .into_iter()
        .filter(|path| path.extension().is_some_and(|ext| ext == "toml") && !project::stem(path).starts_with('.'))
        .collect())
}

async fn reload(host: &Host, folder: &Path) {
    let files = match policy_files(folder) {
        Ok(files) => files,
        Err(error) => return tracing::error!(error, "the policies stay as they were"),
    };
    // First, so that a renamed file's tokens are free.
    for tenant in host.tenants().iter().filter(|tenant| !files.iter().any(|path| project::stem(path) == tenant.name()))
    {
        let _ = host.remove_tenant(tenant.name()).await;
        tracing::info!(tenant = tenant.name(), "removed a tenant; its data stays");
    }
    for path in &files {
        if let Err(error) = async { host.set_tenant(&project::stem(path), Policy::from_file(path)?).await }.await {
            tracing::error!(file = %path.display(), %error, "a policy is broken; its tenant keeps its last good one");
        }
    }
    tracing::info!(tenants = host.tenants().len(), "reloaded the policies");
}
