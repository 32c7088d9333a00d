//! Makes attempts in the sandbox, from the policy's word to their result: `cache( breaker( slot( sandbox )))`.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use stepbox_core::failure::Failure;
use stepbox_core::flow::{Callee, Export};
use stepbox_core::json::Json;
use stepbox_core::machine::{AttemptResult, AttemptSpec};
use stepbox_core::policy::Policy;
use stepbox_core::protocol::{AttemptOutcome, AttemptStart};
use stepbox_core::recording::Recording;
use stepbox_sandbox::{AttemptHost, LinkedComponent};

use super::added_steps::with_added_steps;
use super::admission::{check_policy, claim_keys, reserve_memory};
use super::attempt_host::{AttemptParts, RunningAttempt};
use super::call::{Called, Target, call_until_it_counts};
use super::contract::{Executor, FinishedAttempt, RunLink};
use super::{cache, plugins};
use crate::account::SMALL;
use crate::account::fair::{FairSemaphore, Permit};
use crate::catalog::Catalog;
use crate::catalog::code::CodeCache;
use crate::error::Error;
use crate::limits::gates::Gates;
use crate::limits::owners::OwnerSlots;
use crate::metrics::Counters;
use crate::retry::Backoff;

pub(crate) struct SandboxExecutor {
    pub parts: Arc<AttemptParts>,
    pub catalog: Arc<Catalog>,
    pub code: Arc<CodeCache>,
    /// The host's instances, which all tenants share.
    pub slots: FairSemaphore,
    gates: Gates,
    owner_slots: OwnerSlots,
    counters: Counters,
}

impl Executor for SandboxExecutor {
    fn execute(self: Arc<Self>, start: AttemptStart, run: RunLink) -> BoxFuture<'static, FinishedAttempt> {
        async move {
            let classified = async {
                let mut finished = self.attempt(&start, run).await.unwrap_or_else(|failure| self.failed(failure));
                self.classify(&start.spec, &mut finished.outcome.result);
                finished
            };
            let finished = AssertUnwindSafe(classified).catch_unwind().await.unwrap_or_else(|_| {
                let message = "a host function panicked; the host's log has the cause";
                let mut finished = self.failed(Failure::defect("trap", message));
                finished.outcome.result.cut_short = true;
                finished
            });
            self.count(&finished.outcome.result);
            finished
        }
        .boxed()
    }
}

impl SandboxExecutor {
    pub(crate) fn new(
        parts: Arc<AttemptParts>,
        catalog: Arc<Catalog>,
        code: Arc<CodeCache>,
        slots: FairSemaphore,
        counters: Counters,
    ) -> Self {
        Self { parts, catalog, code, slots, gates: Gates::default(), owner_slots: OwnerSlots::default(), counters }
    }

    /// An error is the failure of an attempt that no sandbox saw to its end.
    async fn attempt(&self, start: &AttemptStart, run: RunLink) -> Result<FinishedAttempt, Failure> {
        let env = &self.parts.env;
        let spec = match start.spec.plugin {
            Some(_) => Arc::new(Box::pin(plugins::bind(&self.parts, &self.catalog, &start.spec)).await?),
            None => start.spec.clone(),
        };
        let attempt = &Arc::new(RunningAttempt::new(self.parts.clone(), start, spec, run));
        let spec = &*attempt.spec;
        let policy = env.policy();
        check_policy(&self.parts, spec, &policy)?;

        self.parts.before_handling(spec.args.size()).await;
        let export = spec.callee.export();
        let cache_key = spec.cache.and_then(|_| cache::key(spec, start.spec.callee.output()));
        if let Some(key) = cache_key
            && let Some(hit) = cache::look_up(&self.parts, key).await
        {
            return Ok(FinishedAttempt::new(hit));
        }
        let target = match export {
            Some(export) => Some(Target { export, linked: self.link(export).await? }),
            None => None,
        };

        let rules = export.and_then(|export| Some((export, policy.components.get(&export.component)?)));
        let gate_of = |export: &Export| {
            self.gates.of(spec.plugin.as_ref().map_or(&export.component, |call| &call.path), env.clock().instant())
        };
        let gate = rules.map(|(export, rules)| (gate_of(export), export, rules));
        let _gate_permit = match &gate {
            Some((gate, export, rules)) => Some(gate.enter(env.id, export, rules, env.clock()).await?),
            None => None,
        };
        if let Callee::Http(_) = spec.callee {
            let seats = env.access().wait_near_origin(spec.args["url"].as_str().unwrap_or_default()).await;
            *attempt.seats.lock() = seats;
        }
        let _share = self.owner_share(spec, &policy).await;
        let conflict_lock = claim_keys(&self.parts, start).await;
        let linked = target.as_ref().map(|target| &*target.linked);
        let weight = linked.map_or(1, LinkedComponent::weight);
        let slot = self.slots.acquire(env.id, weight, policy.limits.concurrency).await;
        // Only now, since there may be no room left by the time that a slot comes free.
        let mut memory = reserve_memory(&self.parts, spec, linked, &policy).await;
        let Called { entry, mut outcome, recording } =
            call_until_it_counts(&self.code.sandbox, attempt, target.as_ref()).await?;
        if spec.plugin.is_some() && spec.callee.output() != start.spec.callee.output() {
            plugins::conform_output(&self.parts, &mut outcome, start.spec.callee.output()).await;
        }
        let weight_beside_output = outcome.kv.size() as u64 + recording.as_deref().map_or(0, Recording::weight);
        let outcome_weight = outcome.result.as_ref().map_or(0, Json::weight) + weight_beside_output;
        let is_large = outcome_weight > SMALL;
        if is_large {
            memory.resize(outcome_weight);
            self.parts.before_handling(outcome_weight).await;
            outcome.result = outcome.result.map(|output| output.compacted());
            memory.resize(outcome.result.as_ref().map_or(0, Json::weight) + weight_beside_output);
        }
        let memory = is_large.then_some(memory);
        drop(slot);

        let (result, kv) = with_added_steps(&self.parts, spec, entry, outcome).await;
        if let Some((gate, export, rules)) = gate
            && let Some(breaker) = rules.breaker
        {
            gate.record(export, breaker, result.result.as_ref().err(), env.clock().instant());
        }
        let cache = match (cache_key, spec.cache, &result.result) {
            (Some(key), Some(keep), Ok(output)) if attempt.has_room() => {
                Some(cache::entry(&self.parts, key, output, spec.callee.output(), keep))
            }
            _ => None,
        };
        let conflict_lock = conflict_lock.filter(|_| !kv.is_empty());
        let is_contended = conflict_lock.is_some() || self.parts.keys.writes_claimed_key(&kv);
        let outcome = Box::new(AttemptOutcome { result, kv, is_contended, cache, recording });
        Ok(FinishedAttempt { outcome, conflict_lock, memory })
    }

    /// Waits for the turn of a plug-in's owner, if it is an owner's code that runs.
    pub(super) async fn owner_share(&self, spec: &AttemptSpec, policy: &Policy) -> Option<Permit> {
        let call = spec.plugin.as_ref().filter(|call| call.own().is_some())?;
        let limit = policy.components.get(spec.callee.component()?).and_then(|rules| rules.concurrency);
        Some(self.owner_slots.acquire(&call.owner, limit, policy.limits.concurrency).await)
    }

    pub(super) async fn link(&self, export: &Export) -> Result<Arc<LinkedComponent>, Failure> {
        let env = &self.parts.env;
        let mut backoff = None;
        loop {
            match self.catalog.components.linked(&export.signature).await {
                Ok(linked) => return Ok(linked),
                // A full disk is not the step's fault, and costs it no retry.
                Err(Error::Unavailable(why)) => {
                    tracing::error!(tenant = &*env.name, component = export.component, why, "cannot load a component");
                }
                Err(why) => {
                    let message = format!("component `{}` cannot be loaded: {why}", export.component);
                    return Err(Failure::defect("invalid-component", message));
                }
            }
            let slowly = || Backoff::between(Duration::from_millis(500), Duration::from_secs(2));
            backoff.get_or_insert_with(slowly).pause(env.clock()).await;
        }
    }

    fn failed(&self, failure: Failure) -> FinishedAttempt {
        FinishedAttempt::failed(self.parts.env.clock().now(), failure)
    }

    /// Lets the embedder change the class of a failure.
    fn classify(&self, spec: &AttemptSpec, result: &mut AttemptResult) {
        let env = &self.parts.env;
        if let (Err(failure), Some(classifier)) = (&mut result.result, &env.settings().classifier) {
            failure.step = Some(spec.step.clone());
            failure.class = classifier(&env.name, failure).unwrap_or(failure.class);
            failure.step = None;
        }
    }

    fn count(&self, result: &AttemptResult) {
        let Some(attempt) = &result.attempt else { return };
        let failure = result.result.as_ref().err();
        self.counters.attempted(attempt, failure.map(|failure| failure.class));
        tracing::Span::current().record("fuel", attempt.fuel).record("code", failure.map(|failure| &*failure.code));
    }
}
