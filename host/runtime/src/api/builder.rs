//! How a host is set up.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use sha2::{Digest, Sha256};
use stepbox_core::failure::{Failure, FailureClass};
use stepbox_sandbox::Interfaces;

use super::host::Host;
use super::interface::Interface;
use super::policy::Policy;
use crate::error::{Error, Result};
use crate::host::HostState;
use crate::settings::{Mode, Settings};
use crate::tenancy;

/// Sets up a [`Host`].
///
/// ```no_run
/// use stepbox::{FailureClass, Host, Policy};
///
/// # async fn example() -> stepbox::Result<()> {
/// let host = Host::builder()
///     .data_dir("data")
///     .tenant("acme", Policy::from_file("acme.toml")?)
///     .compiler("stepbox")
///     .secrets(|tenant, key| async move { std::env::var(format!("{tenant}_{key}")).ok() })
///     .classify(|_tenant, failure| (failure.code == "card-declined").then_some(FailureClass::Permanent))
///     .build()
///     .await?;
/// # Ok(()) }
/// ```
#[must_use]
pub struct HostBuilder {
    settings: Settings,
    tenants: Vec<(String, Policy)>,
    interfaces: Vec<Interface>,
}

impl Host {
    /// Begins to set up a host.
    pub fn builder() -> HostBuilder {
        HostBuilder { settings: Settings::default(), tenants: Vec::new(), interfaces: Vec::new() }
    }
}

impl HostBuilder {
    /// The folder of the store; `.stepbox` by default. One host at a time owns it.
    pub fn data_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.settings.data_dir = folder.into();
        self
    }

    /// Keeps everything in PostgreSQL, which any number of hosts can share. The data folder then holds only
    /// native code and, without [`HostBuilder::blobs`], blobs. `url` is `postgres://USER:PASSWORD@HOST/NAME`, and may
    /// have `sslmode` and `sslrootcert`.
    pub fn database(mut self, url: impl Into<String>) -> Self {
        self.settings.database = Some(url.into());
        self
    }

    /// Keeps everything in memory, so that it is gone with the host. This suits [`crate::Tenant::test`] and
    /// [`crate::Tenant::backtest`]. The data folder then holds only native code.
    pub fn in_memory(mut self) -> Self {
        self.settings.is_in_memory = true;
        self
    }

    /// Where blobs are kept: a folder, or `s3://BUCKET/PREFIX`. By default that is `blobs` in the data folder. Hosts
    /// that share a database must share this too. S3 is set up by the `AWS_` variables, or by the URL's query, as in
    /// `?endpoint=https://s3.example.com&region=eu-west-1`.
    pub fn blobs(mut self, location: impl Into<String>) -> Self {
        self.settings.blobs = Some(location.into());
        self
    }

    /// With a database: how long after this host's last sign of life others take over its runs. It is 10 seconds
    /// by default, and from one second to an hour.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.settings.lease = lease.clamp(Duration::from_secs(1), Duration::from_secs(3600));
        self
    }

    /// Where native code is cached; `artifacts` in the data folder by default. Whoever can write there can
    /// run code as the host.
    pub fn artifact_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.settings.artifact_dir = Some(folder.into());
        self
    }

    /// The folder that holds `javascript.wasm` and `python.wasm`, the engines that run scripts. By default that is
    /// `STEPBOX_ENGINES`, else `engines` beside the program, else where `stepbox engines install` puts them.
    pub fn engine_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.settings.engine_dir = Some(folder.into());
        self
    }

    /// For Stepbox's own command line, whose tenants are all one user's. They share their native code, and that of the
    /// engines is kept under `cache`. It is no part of the stable API.
    #[doc(hidden)]
    pub fn single_user(mut self, cache: PathBuf) -> Self {
        self.settings.single_user_cache = Some(cache);
        self
    }

    /// Adds a tenant. [`Host::set_tenant`] adds one later.
    pub fn tenant(mut self, name: impl Into<String>, policy: Policy) -> Self {
        self.tenants.push((name.into(), policy));
        self
    }

    /// Offers an interface of your own to steps.
    pub fn interface(mut self, interface: Interface) -> Self {
        self.interfaces.push(interface);
        self
    }

    /// Supplies the secrets that policies name with `store = "KEY"`. It is given the tenant and the key, at every use.
    pub fn secrets<F>(mut self, find: impl Fn(String, String) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Option<String>> + Send + 'static,
    {
        self.settings.secrets = Some(Arc::new(move |tenant, key| find(tenant, key).map(Ok).boxed()));
        self
    }

    /// The key under which [`crate::Tenant::set_secret`] encrypts: at least 32 random characters, and the same on every
    /// host. To change it, give the new key first and then the old one, which is used only to decrypt.
    pub fn secret_key(mut self, key: impl Into<String>) -> Self {
        self.settings.secret_keys.push(key.into());
        self
    }

    /// The bearer token for `/v1/tenants`. Its holder writes policies, and so can reach all that the host can.
    pub fn host_token(mut self, token: &str) -> Self {
        self.settings.host_token = Some(Sha256::digest(token).into());
        self
    }

    /// Lets you change the class of any attempt's failure. It is given the tenant, and the failure with its
    /// step. A step's own `classify` has the last word.
    pub fn classify(
        mut self,
        classify: impl Fn(&str, &Failure) -> Option<FailureClass> + Send + Sync + 'static,
    ) -> Self {
        self.settings.classifier = Some(Arc::new(classify));
        self
    }

    /// Lets you tie a run's span to the `traceparent` that it was started with, also after a wait or a restart.
    pub fn link_traces(self, link: impl Fn(&tracing::Span, &str) + Send + Sync + 'static) -> Self {
        self.link_traces_with_state(move |span, traceparent, _tracestate| link(span, traceparent))
    }

    /// In place of [`HostBuilder::link_traces`]: `link` is also given the `tracestate`, if there was one.
    pub fn link_traces_with_state(
        mut self,
        link: impl Fn(&tracing::Span, &str, Option<&str>) + Send + Sync + 'static,
    ) -> Self {
        self.settings.trace_linker = Some(Box::new(link));
        self
    }

    /// Names a `stepbox` binary of this version, which then reads and compiles components and runs the top level of
    /// scripts, with no access to files or the network, within 4 GiB and five minutes. Without one that is done in this
    /// process, where compiling has no bounds: name one if uploads are untrusted.
    pub fn compiler(mut self, program: impl Into<PathBuf>) -> Self {
        self.settings.compiler = Some(program.into());
        self
    }

    /// Where the HTTP API can be reached from outside. `{signals.NAME.url}` begins with it.
    pub fn public_url(mut self, url: &str) -> Self {
        self.settings.public_url = url.trim_end_matches('/').into();
        self
    }

    /// How many attempts may be under way at once, over all tenants: 16 to 8,192, and 512 by default. Each slot
    /// reserves 4 GiB of address space, and no memory.
    pub fn slots(mut self, slots: u32) -> Self {
        self.settings.slots = slots.clamp(16, 8192);
        self
    }

    /// How many bytes of native code stay loaded; 1 GiB by default. Past that, what is used least goes.
    pub fn code_memory(mut self, bytes: u64) -> Self {
        self.settings.code_memory = bytes;
        self
    }

    /// How many bytes the host may hold for all its tenants' runs, values, requests and answers; 1 GiB by default.
    /// Past that, those that hold the most wait, as they do past their own `limits.workingMemory`.
    pub fn working_memory(mut self, bytes: u64) -> Self {
        self.settings.working_memory = bytes;
        self
    }

    /// Starts no attempt and removes nothing, for looking at a restored backup.
    pub fn paused(mut self) -> Self {
        self.settings.mode = Mode::Paused;
        self
    }

    /// Drives only the runs that are started or acted on through this host, and leaves the others in the store
    /// as they are. This suits a command that runs one flow and exits.
    pub fn on_demand(mut self) -> Self {
        self.settings.mode = Mode::OnDemand;
        self
    }

    /// Only reads, beside whichever host owns the data folder. Every tenant in the store is there to read.
    pub fn read_only(mut self) -> Self {
        self.settings.mode = Mode::ReadOnly;
        self
    }

    /// Opens the store and takes up the runs that were under way.
    pub async fn build(self) -> Result<Host> {
        let mut interfaces = Interfaces::default();
        for interface in self.interfaces {
            interfaces.register(&interface.name, interface.embedded).map_err(Error::Setup)?;
        }
        let (host, stale_tenants) = HostState::open(self.settings, interfaces).await?;
        if host.env.settings.mode == Mode::ReadOnly {
            for name in host.env.store.tenants().await.map_err(Error::store)? {
                host.set_tenant(&name, Policy::local().0).await?;
            }
        }
        for (name, policy) in self.tenants {
            tenancy::configure(&host, &name, policy.0).await?;
        }
        tenancy::follow_store(&host, stale_tenants).await?;
        Ok(Host(host))
    }
}

impl std::fmt::Debug for HostBuilder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("HostBuilder").field("data_dir", &self.settings.data_dir).finish_non_exhaustive()
    }
}
