//! The parts of a tenant that its runs work with.

use std::sync::Arc;

use stepbox_core::json::Json;
use stepbox_core::machine::{Machine, Start};
use stepbox_core::protocol::Waits;
use stepbox_store::RunId;

use super::alarm::Alarm;
use super::degraded::DegradedSteps;
use super::live::LiveRuns;
use crate::account::memory::Lane;
use crate::blobs::storage::Blobs;
use crate::catalog::Catalog;
use crate::catalog::flows::LoadedFlow;
use crate::env::TenantEnv;
use crate::events::EventHub;
use crate::executor::attempt_host::AttemptParts;
use crate::executor::contract::Executor;
use crate::kv::Keys;
use crate::limits::quotas::Quotas;
use crate::metrics::Counters;
use crate::retry::Outages;
use crate::settings::Mode;

pub(crate) struct RunContext {
    pub env: Arc<TenantEnv>,
    pub catalog: Arc<Catalog>,
    pub quotas: Arc<Quotas>,
    pub keys: Arc<Keys>,
    pub outages: Arc<Outages>,
    pub executor: Arc<dyn Executor>,
    pub counters: Counters,
    pub events: EventHub,
    pub degraded: DegradedSteps,
    pub live: LiveRuns,
    pub alarm: Alarm,
}

impl RunContext {
    /// `parts` are those that the executor's attempts work with too.
    pub(crate) fn new(
        parts: &AttemptParts,
        catalog: Arc<Catalog>,
        executor: Arc<dyn Executor>,
        counters: Counters,
    ) -> Self {
        Self {
            env: parts.env.clone(),
            catalog,
            quotas: parts.quotas.clone(),
            keys: parts.keys.clone(),
            outages: parts.outages.clone(),
            executor,
            counters,
            events: EventHub::new(parts.env.stop.clone()),
            degraded: DegradedSteps::default(),
            live: LiveRuns::default(),
            alarm: Alarm::default(),
        }
    }

    /// A run that is not yet stored, with a new id and seed.
    pub(crate) fn new_run(&self, flow: &LoadedFlow, input: Json, start: Start) -> (RunId, Machine) {
        let now = self.env.clock().now();
        let id = self.env.host.next_run_id(now);
        let start = Start { id: id.to_string(), version: flow.version.version, seed: rand::random(), ..start };
        (id, Machine::start(flow.flow.clone(), input, start, now))
    }

    pub(crate) fn blobs(&self) -> Blobs {
        Blobs { env: self.env.clone(), quotas: self.quotas.clone(), outages: Some(self.outages.clone()) }
    }

    /// Whether one more run may be held in memory. Without a scheduler, none could wait in the store for memory.
    pub(super) fn has_room(&self) -> bool {
        self.live.room() > 0 && (self.env.account.memory.admits(Lane::Runs) || self.env.settings().mode != Mode::All)
    }

    pub(super) fn waits(&self) -> Waits {
        if self.env.settings().mode == Mode::OnDemand { Waits::InMemory } else { Waits::InStore }
    }
}
