//! Builds a tenant from its parts. Tenants share only what [`SharedParts`] holds.

use std::sync::Arc;

use stepbox_core::policy::Policy;
use stepbox_sandbox::{Interfaces, Sandbox};

use crate::account::fair::FairSemaphore;
use crate::catalog::code::CodeCache;
use crate::catalog::deploy::Catalog;
use crate::env::{HostEnv, TenantEnv};
use crate::error::{Error, Result};
use crate::events::EventHub;
use crate::executor::sandbox::{AttemptParts, SandboxExecutor};
use crate::kv::Keys;
use crate::limits::gates::Gates;
use crate::limits::quotas::Quotas;
use crate::metrics::Metrics;
use crate::retry::Outages;
use crate::runs::context::RunContext;
use crate::runs::pauses;
use crate::runs::queues;
use crate::settings::{Mode, Settings};
use crate::{retention, scheduler, triggers};

/// What a host's tenants take turns at, and where they are counted.
pub(crate) struct SharedParts {
    code: Arc<CodeCache>,
    slots: FairSemaphore,
    pub metrics: Metrics,
}

impl SharedParts {
    pub(crate) fn new(settings: &Settings, interfaces: Interfaces) -> Result<Self> {
        let sandbox = Sandbox::new(settings.slots, interfaces)
            .map_err(|why| Error::Setup(format!("the sandbox cannot be set up: {why:#}")))?;
        Ok(Self {
            code: Arc::new(CodeCache::new(sandbox, settings)),
            slots: FairSemaphore::new(settings.slots, settings.slots / 8),
            metrics: Metrics::new(),
        })
    }
}

pub(crate) struct TenantState {
    pub env: Arc<TenantEnv>,
    pub quotas: Arc<Quotas>,
    pub catalog: Arc<Catalog>,
    pub runs: Arc<RunContext>,
    pub executor: Arc<SandboxExecutor>,
}

impl TenantState {
    pub(crate) async fn open(
        host: Arc<HostEnv>,
        shared: &SharedParts,
        name: &str,
        policy: Arc<Policy>,
    ) -> Result<Self> {
        let env = TenantEnv::new(host, name, policy).await;
        let quotas = Arc::new(Quotas::load(env.clone()).await?);
        let catalog = Arc::new(Catalog::new(env.clone(), quotas.clone(), shared.code.clone()));
        let keys = Arc::new(Keys::default());
        let outages = Arc::new(Outages::default());
        let counters = shared.metrics.counters(name);
        let parts =
            AttemptParts { env: env.clone(), keys: keys.clone(), quotas: quotas.clone(), outages: outages.clone() };
        let executor = Arc::new(SandboxExecutor {
            parts: Arc::new(parts),
            catalog: catalog.clone(),
            code: shared.code.clone(),
            slots: shared.slots.clone(),
            gates: Gates::default(),
            owner_slots: Default::default(),
            counters: counters.clone(),
        });
        let runs = Arc::new(RunContext {
            env: env.clone(),
            catalog: catalog.clone(),
            quotas: quotas.clone(),
            keys,
            outages,
            executor: executor.clone(),
            counters,
            events: EventHub::new(env.stop.clone()),
            degraded: Default::default(),
            live: Default::default(),
            alarm: Default::default(),
        });
        if env.settings().mode == Mode::All {
            scheduler::start(&runs).await?;
            env.spawn_until_stopped(pauses::wake_for_ever(runs.clone()));
            env.spawn_until_stopped(queues::serve_for_ever(runs.clone()));
            env.spawn_until_stopped(triggers::events::wake_for_ever(runs.clone()));
            env.spawn_until_stopped(triggers::events::trigger_for_ever(runs.clone()));
            env.spawn_until_stopped(triggers::schedules::tick_for_ever(runs.clone()));
            env.spawn_until_stopped(retention::sweep_for_ever(env.clone(), quotas.clone()));
            env.spawn_until_stopped(triggers::supervisor::supervise(runs.clone()));
        }
        Ok(Self { env, quotas, catalog, runs, executor })
    }

    /// Waits until the tenant's drivers have put their runs down, and leaves those to other hosts.
    pub(crate) async fn close(&self, shared: &SharedParts) {
        let env = &self.env;
        env.stop.cancel();
        env.tasks.close();
        env.tasks.wait().await;
        if let Err(error) = env.store().release(&env.name).await {
            tracing::debug!(tenant = &*env.name, %error, "the tenant's runs are freed only with the lease");
        }
        shared.code.forget_tenant(env.id);
    }
}
