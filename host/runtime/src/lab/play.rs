//! One run, with a store, a clock and a world of its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use jiff::Timestamp;
use stepbox_core::coordination::Event;
use stepbox_core::history::ExactRun;
use stepbox_core::json::Json;
use stepbox_core::machine::{Machine, Operation, Requester, Start};
use stepbox_core::policy::{Policy, SecretSource};
use stepbox_core::recording::Keep;
use stepbox_sandbox::SecretStore;
use stepbox_store::{Commit, RunId};

use super::clock::VirtualClock;
pub(crate) use super::executor::placeholder_secret;
use super::executor::{PlayExecutor, World};
use crate::catalog::flows::LoadedFlow;
use crate::clock::Clock;
use crate::env::TenantEnv;
use crate::error::{Error, Result};
use crate::executor::attempt_host::AttemptParts;
use crate::executor::sandbox::SandboxExecutor;
use crate::limits::quotas::Quotas;
use crate::metrics::{Counters, Metrics};
use crate::runs::context::RunContext;
use crate::runs::{driver, operate, start, stored};
use crate::tenant::TenantState;
use crate::triggers::events::wake_some;

/// Nothing tells of a driver that ends while another stands still, which is rare.
const LOOK_AGAIN: Duration = Duration::from_millis(2);

/// What the plays of one flow share. They take its code from `tenant`, and change nothing there.
#[derive(Clone)]
pub(crate) struct Lab {
    pub(super) tenant: Arc<TenantState>,
    pub(crate) flow: Arc<LoadedFlow>,
    pub(crate) policy: Arc<Policy>,
    /// Nobody reads them.
    counters: Counters,
}

impl Lab {
    pub(crate) fn new(tenant: Arc<TenantState>, flow: Arc<LoadedFlow>) -> Self {
        let mut policy = Policy::clone(&tenant.env.policy());
        policy.recording.attempts = Keep::None;
        // Rates would be waited for in real time.
        for rules in policy.components.values_mut() {
            rules.rate = None;
        }
        for rule in &mut policy.http {
            rule.rate = None;
        }
        for (name, secret) in &mut policy.secrets {
            secret.source = SecretSource::Store(name.clone());
        }
        Self { tenant, flow, policy: policy.into(), counters: Metrics::new().counters("") }
    }
}

pub(super) struct Play {
    pub runs: Arc<RunContext>,
    clock: Arc<VirtualClock>,
    id: RunId,
    wakes: AtomicUsize,
}

impl Play {
    /// Its run will have the id `id`.
    pub(super) async fn new(
        lab: &Lab,
        policy: Arc<Policy>,
        clock: Arc<VirtualClock>,
        world: Arc<dyn World>,
        id: RunId,
    ) -> Result<Self> {
        let real = &lab.tenant;
        let secrets: SecretStore = {
            let world = world.clone();
            Arc::new(move |_, name| std::future::ready(Ok(Some(world.secret(&name)))).boxed())
        };
        let host = real.env.host.isolated(clock.clone(), world.clone(), secrets);
        let env = TenantEnv::with_id(host, &real.env.name, policy, real.env.id).await;
        let quotas = Arc::new(Quotas::load(env.clone()).await?);
        let parts = Arc::new(AttemptParts::new(env, quotas));
        let sandbox = Arc::new(SandboxExecutor::new(
            parts.clone(),
            real.catalog.clone(),
            real.executor.code.clone(),
            real.executor.slots.clone(),
            lab.counters.clone(),
        ));
        let executor = Arc::new(PlayExecutor { clock: clock.clone(), world, sandbox });
        let runs = Arc::new(RunContext::new(&parts, real.catalog.clone(), executor, lab.counters.clone()));
        // From now on `wait` returns whenever no task is left. New ones can still be added.
        runs.env.tasks.close();
        Ok(Self { runs, clock, id, wakes: AtomicUsize::new(0) })
    }

    /// `input` has been admitted.
    pub(super) async fn start(&self, flow: &Arc<LoadedFlow>, input: Json, mut start: Start) -> Result<()> {
        start::prepare(&self.runs, flow, &input, &mut start).await?;
        // It is the only run, so it waits for no other.
        let start = Start {
            id: self.id.to_string(),
            version: flow.version.version,
            is_queued: false,
            concurrency_key: None,
            debounce_key: None,
            ..start
        };
        let machine = Machine::start(flow.flow.clone(), input, start, self.now());
        let (acknowledged, _) = driver::start(&self.runs, self.id, machine, flow.clone());
        acknowledged.await.map_err(|_| Error::stopping())?.map(drop).map_err(Error::commit)
    }

    pub(super) fn now(&self) -> Timestamp {
        self.clock.now()
    }

    /// Waits until nothing more can happen by itself, and says when something is next due.
    pub(super) async fn settle(&self) -> Result<Option<Timestamp>> {
        let env = &self.runs.env;
        while self.clock.standing_drivers() < env.tasks.len() {
            tokio::select! {
                biased;
                () = env.stop.cancelled() => return Err(Error::stopping()),
                () = self.clock.changed.notified() => {}
                () = env.tasks.wait() => {}
                () = tokio::time::sleep(LOOK_AGAIN) => {}
            }
        }
        if env.stop.is_cancelled() {
            return Err(Error::stopping());
        }
        if env.backlog.events_to_wake.notified().now_or_never().is_some() {
            while wake_some(&self.runs).await? {}
        }
        let in_store = env.store().next_wake(&env.name).await.map_err(Error::store)?;
        Ok(self.clock.next_due().into_iter().chain(in_store).min())
    }

    /// How often a run has been taken up from the store.
    pub(super) fn wakes(&self) -> usize {
        self.wakes.load(Ordering::Relaxed)
    }

    pub(super) fn move_to(&self, time: Timestamp) {
        self.clock.move_to(time);
    }

    /// Moves to the `time` that [`Self::settle`] gave, and sets off one thing that is due.
    pub(super) async fn advance(&self, time: Timestamp) -> Result<()> {
        self.clock.move_to(time);
        if !self.clock.release_one() {
            let env = &self.runs.env;
            for id in env.store().claim_due(&env.name, self.now(), 1).await.map_err(Error::store)? {
                driver::activate(&self.runs, id);
                self.wakes.fetch_add(1, Ordering::Relaxed);
            }
        }
        Ok(())
    }

    pub(super) async fn operate(&self, operation: Operation) -> Result<()> {
        operate::operate(&self.runs, self.id, operation, Requester::default()).await
    }

    pub(super) async fn publish(&self, name: &str, key: &str, payload: &Json) -> Result<()> {
        let env = &self.runs.env;
        let mut commit = Commit::new(env.name.clone(), Vec::new());
        // Just after the present, so that one which is sent as the run starts does not come before it.
        let sequence = self.now().as_microsecond() + 1;
        commit.events.push(Event {
            name: name.into(),
            key: key.into(),
            payload: payload.to_string(),
            sequence,
            chain: 1,
        });
        env.store().commit(commit).await.map_err(Error::commit)?;
        env.backlog.events_to_wake.notify_one();
        Ok(())
    }

    pub(super) async fn machine(&self) -> Result<Machine> {
        stored::restore(&self.runs.env, self.id).await
    }

    pub(super) async fn run(&self) -> Result<ExactRun> {
        Ok(stored::unmasked(&self.runs.env, self.id, u32::MAX).await?.value)
    }
}

impl Drop for Play {
    fn drop(&mut self) {
        self.runs.env.stop.cancel();
        self.clock.drop_held_attempts();
    }
}
