//! Builds a tenant from its parts. Tenants share only what [`SharedParts`] holds.

use std::sync::Arc;

use stepbox_core::policy::Policy;
use stepbox_sandbox::Interfaces;

use crate::account::fair::FairSemaphore;
use crate::catalog::Catalog;
use crate::catalog::code::{CodeCache, new_sandbox};
use crate::env::{HostEnv, TenantEnv};
use crate::error::Result;
use crate::executor::attempt_host::AttemptParts;
use crate::executor::sandbox::SandboxExecutor;
use crate::limits::quotas::Quotas;
use crate::metrics::Metrics;
use crate::runs::context::RunContext;
use crate::runs::{pauses, queues};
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
        let sandbox = new_sandbox(settings.slots, interfaces)?;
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
        let counters = shared.metrics.counters(name);
        let parts = Arc::new(AttemptParts::new(env.clone(), quotas.clone()));
        let executor = Arc::new(SandboxExecutor::new(
            parts.clone(),
            catalog.clone(),
            shared.code.clone(),
            shared.slots.clone(),
            counters.clone(),
        ));
        let runs = Arc::new(RunContext::new(&parts, catalog.clone(), executor.clone(), counters));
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
