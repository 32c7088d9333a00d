//! `stepbox serve`.

mod connections;
mod policies;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use clap::Args;
use futures_util::StreamExt;
use futures_util::future::join;
use futures_util::stream::FuturesUnordered;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use stepbox::Host;
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{SignalKind, signal};

use self::policies::{policy_files, reload_policies, tenant_names};
use crate::args::{BlobLocation, DEFAULT_DATA_DIR};
use crate::output::{Exit, Refusal, Result, note};
use crate::signals::stop_signal;
use crate::telemetry::{self, LogFormat};
use crate::{local, project};

/// For responses that are under way once the host has stopped.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
const LISTEN_BACKLOG: u32 = 4096;

#[derive(Args)]
pub(crate) struct ServeArgs {
    /// One TOML file for each tenant. SIGHUP reads it again
    #[arg(long, value_name = "DIR")]
    policies: Option<PathBuf>,
    /// The token for /v1/tenants, whose holder writes policies
    #[arg(long, env = "STEPBOX_HOST_TOKEN", hide_env_values = true)]
    host_token: Option<String>,
    /// The key that stored secrets are encrypted under. Old keys may follow, with commas between
    #[arg(long, value_name = "KEY", env = "STEPBOX_SECRET_KEY", hide_env_values = true, value_delimiter = ',')]
    secret_key: Vec<String>,
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
    data: PathBuf,
    /// Keep everything in PostgreSQL, shared with other hosts. The hosts must share --blobs too
    #[arg(long, value_name = "URL", env = "STEPBOX_DATABASE", hide_env_values = true)]
    database: Option<String>,
    #[command(flatten)]
    blobs: BlobLocation,
    /// With a database: how long after this host's last sign of life others take over its runs
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = stepbox_core::units::duration)]
    lease: Duration,
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7420")]
    listen: SocketAddr,
    /// Serve /metrics here. They name tenants and need no token
    #[arg(long, value_name = "ADDR")]
    metrics_listen: Option<SocketAddr>,
    /// What signal links begin with [default: the listen address]
    #[arg(long, value_name = "URL")]
    public_url: Option<url::Url>,
    /// For a program that runs a host of its own: print the URL as JSON, and stop once standard input closes
    #[arg(long)]
    private: bool,
    /// Start no attempt, for looking at a restored backup
    #[arg(long)]
    paused: bool,
    /// Attempts at once, over all tenants
    #[arg(long, default_value_t = 512, value_parser = clap::value_parser!(u32).range(16..=8192))]
    slots: u32,
    /// How much native code stays loaded
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = stepbox_core::units::size)]
    code_memory: u64,
    /// How much is held for all tenants' runs, values, requests and answers
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = stepbox_core::units::size)]
    working_memory: u64,
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,
}

pub(crate) async fn serve(args: ServeArgs) -> Result<Exit> {
    raise_open_file_limit();
    // The handlers are installed first, so that a signal during start-up does not kill the process.
    let mut hangups = signal(SignalKind::hangup())?;
    let mut stop = std::pin::pin!(stop_signal());

    let listener = listen(args.listen)?;
    let metrics_listener = args.metrics_listen.map(listen).transpose()?;
    let own_url = format!("http://{}", listener.local_addr()?);
    let host_token = args.host_token.as_deref().map(str::trim).filter(|token| !token.is_empty());
    let policies = policy_files(args.policies.as_deref())?;
    let host = build_host(&args, &own_url, &policies, host_token).await?;
    if host.tenants().is_empty() && host_token.is_none() {
        let Some(folder) = &args.policies else {
            host.shutdown().await;
            return Err(Refusal::message(
                "give `--policies DIR`, or set STEPBOX_HOST_TOKEN to add tenants through the API",
            ));
        };
        explain_how_to_add_a_tenant(folder);
    }
    if let Some(listener) = metrics_listener {
        tracing::info!(address = %listener.local_addr()?, "serving metrics");
        let router = Router::new().route("/metrics", get(metrics)).with_state(host.clone());
        tokio::spawn(connections::serve(listener, router, host.clone()));
    }
    let router = stepbox_server::router(host.clone()).route("/", get(Redirect::temporary("console/")));
    let serving = tokio::spawn(connections::serve(listener, router, host.clone()));
    tracing::info!(url = %own_url, tenants = host.tenants().len(), paused = args.paused, "listening");

    let mut parent_is_gone = std::pin::pin!(end_of_input());
    if args.private {
        crate::output::print(&serde_json::json!({ "url": own_url }).to_string());
    }

    // One reload may wait for a removed tenant's writes, and the next must not wait for that.
    let named = RefCell::new(tenant_names(&policies));
    let mut reloads = FuturesUnordered::new();
    loop {
        tokio::select! {
            _ = hangups.recv() => reloads.push(reload_policies(&host, args.policies.as_deref(), &named)),
            Some(()) = reloads.next() => {}
            () = &mut stop => break,
            () = &mut parent_is_gone, if args.private => break,
        }
    }
    tracing::info!("stopping once outside writes have finished");
    join(host.shutdown(), reloads.collect::<()>()).await;
    if tokio::time::timeout(DRAIN_TIMEOUT, serving).await.is_err() {
        tracing::debug!("closing the connections that are still open");
    }
    Ok(Exit::Success)
}

async fn end_of_input() {
    let (ended, end) = tokio::sync::oneshot::channel();
    // On a thread of its own, since the runtime would not end while one of its threads reads.
    std::thread::spawn(move || ended.send(std::io::copy(&mut std::io::stdin(), &mut std::io::sink())));
    // An input that cannot be read has ended too.
    let _ = end.await;
}

/// Each connection takes a file, and the usual soft limit is about a thousand.
fn raise_open_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::debug!(%error, "the limit on open files stays as it was");
    }
}

async fn build_host(
    args: &ServeArgs,
    own_url: &str,
    policies: &BTreeSet<PathBuf>,
    host_token: Option<&str>,
) -> Result<Host> {
    let public_url = args.public_url.as_ref().map_or(own_url, |url| url.as_str());
    let mut builder = local::host_builder(&args.data)
        .lease(args.lease)
        .public_url(public_url)
        .slots(args.slots)
        .code_memory(args.code_memory)
        .working_memory(args.working_memory)
        .compiler(own_program()?)
        .link_traces_with_state(telemetry::link);
    if let Some(url) = &args.database {
        builder = builder.database(url);
    }
    if let Some(location) = &args.blobs.location {
        builder = builder.blobs(location);
    }
    if let Some(token) = host_token {
        builder = builder.host_token(token);
    }
    for key in args.secret_key.iter().map(|key| key.trim()).filter(|key| !key.is_empty()) {
        builder = builder.secret_key(key);
    }
    if args.paused {
        builder = builder.paused();
    }
    for path in policies {
        builder = builder.tenant(project::stem(path), project::read_policy(path)?);
    }
    Ok(builder.build().await?)
}

fn explain_how_to_add_a_tenant(policies: &Path) {
    note(&format!(
        "There is no tenant yet. This makes one called `acme`, and shows its token:\n\n    \
         echo 'effects = [\"kv-read\", \"kv-write\"]' > {file}\n    \
         stepbox token >> {file}\n    \
         kill -HUP {pid}\n",
        file = policies.join("acme.toml").display(),
        pid = std::process::id()
    ));
}

async fn metrics(State(host): State<Host>) -> Response {
    const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    match host.metrics().await {
        Ok(text) => ([(header::CONTENT_TYPE, OPENMETRICS)], text).into_response(),
        Err(why) => (StatusCode::SERVICE_UNAVAILABLE, why.to_string()).into_response(),
    }
}

/// This very program, even after an upgrade has replaced its file.
fn own_program() -> std::io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}

fn listen(address: SocketAddr) -> Result<TcpListener> {
    bind(address).map_err(|why| format!("cannot listen on {address}: {why}").into())
}

fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(LISTEN_BACKLOG)
}
