//! `stepbox serve`.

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
use futures_util::StreamExt;
use futures_util::future::{join, join_all};
use futures_util::stream::FuturesUnordered;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use stepbox::{Host, Policy};
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{SignalKind, signal};

use crate::args::ServeArgs;
use crate::output::{Exit, Result, note};
use crate::{connections, local, project, telemetry};

/// For responses that are under way once the host has stopped.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
const TOKENS_SETTLE: Duration = Duration::from_millis(100);
const LISTEN_BACKLOG: u32 = 4096;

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
            return Err("give `--policies DIR`, or set STEPBOX_HOST_TOKEN to add tenants through the API"
                .to_owned()
                .into());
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
            () = &mut stop => break, () = &mut parent_is_gone, if args.private => break,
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

/// Resolves at SIGINT or SIGTERM. The handlers are installed by the call, and not by the first poll.
pub(crate) fn stop_signal() -> impl Future<Output = ()> {
    let interrupt = signal(SignalKind::interrupt());
    let terminate = signal(SignalKind::terminate());
    async {
        let (Ok(mut interrupt), Ok(mut terminate)) = (interrupt, terminate) else {
            tracing::error!("cannot handle SIGINT and SIGTERM, so there will be no graceful stop");
            return std::future::pending().await;
        };
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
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

/// The TOML files in `folder`, but for hidden ones.
fn policy_files(folder: Option<&Path>) -> std::result::Result<BTreeSet<PathBuf>, String> {
    let Some(folder) = folder else { return Ok(BTreeSet::new()) };
    let unreadable = |why| format!("the policy folder `{}` cannot be read: {why}", folder.display());
    let mut files = BTreeSet::new();
    for entry in std::fs::read_dir(folder).map_err(unreadable)? {
        let path = entry.map_err(unreadable)?.path();
        let is_toml = path.extension().is_some_and(|extension| extension == "toml");
        if is_toml && !project::stem(&path).starts_with('.') {
            files.insert(path);
        }
    }
    Ok(files)
}

fn tenant_names(files: &BTreeSet<PathBuf>) -> BTreeSet<String> {
    files.iter().map(|path| project::stem(path)).collect()
}

/// `named` are the tenants of the last reload. The host does not list those that it is still waiting to add.
async fn reload_policies(host: &Host, folder: Option<&Path>, named: &RefCell<BTreeSet<String>>) {
    let files = match policy_files(folder) {
        Ok(files) => files,
        Err(error) => {
            tracing::error!(error, "the policies stay as they were");
            return;
        }
    };
    // Each change takes its tokens out of use before it waits for anything, and all begin at once. Removals come
    // first, so that a renamed file's tokens are free.
    let names = tenant_names(&files);
    let named_before = named.replace(names.clone());
    let removals = named_before.difference(&names).map(async |tenant| match host.remove_tenant(tenant).await {
        Ok(()) => tracing::info!(tenant, "removed a tenant; its data stays"),
        // Its policy never loaded.
        Err(stepbox::Error::NotFound(_)) => {}
        Err(error) => tracing::error!(tenant, %error, "cannot remove a tenant"),
    });
    let loads = files.iter().map(async |path| {
        let mut loaded = load_tenant(host, path).await;
        if let Err(stepbox::Error::Conflict(_)) = loaded {
            // A token may have moved here from a file that is yet to be read.
            tokio::time::sleep(TOKENS_SETTLE).await;
            loaded = load_tenant(host, path).await;
        }
        if let Err(error) = loaded {
            tracing::error!(file = %path.display(), %error, "a policy is broken; its tenant keeps its last good one, and its tokens");
        }
    });
    join(join_all(removals), join_all(loads)).await;
    tracing::info!(tenants = host.tenants().len(), "reloaded the policies");
}

async fn load_tenant(host: &Host, policy_file: &Path) -> std::result::Result<(), stepbox::Error> {
    let policy = Policy::from_file(policy_file)?;
    host.set_tenant(&project::stem(policy_file), policy).await?;
    Ok(())
}
