//! Makes attempts in the sandbox, from the policy's word to their result: `cache( breaker( slot( sandbox )))`.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use sha2::{Digest, Sha256};
use stepbox_core::blob::handles_in;
use stepbox_core::check;
use stepbox_core::diagnostic::Severity;
use stepbox_core::effect::{EffectKind, Isolation};
use stepbox_core::failure::{Failure, keys_kept_changing};
use stepbox_core::flow::{Addition, Callee, Export, Flow};
use stepbox_core::history::{self, Attempt};
use stepbox_core::json::Json;
use stepbox_core::kv::Transaction;
use stepbox_core::machine::{AttemptResult, AttemptSpec, Storage};
use stepbox_core::policy::Policy;
use stepbox_core::protocol::{AttemptOutcome, AttemptStart, CacheEntry};
use stepbox_core::recording::{Keep, Recording};
use stepbox_core::types::Type;
use stepbox_core::units::after;
use stepbox_sandbox::{AttemptContext, AttemptHost, LinkedComponent, Outcome};

pub(crate) use super::attempt_host::AttemptParts;
use super::attempt_host::RunningAttempt;
use super::contract::{Executor, FinishedAttempt, RunLink};
use super::plugins;
use crate::account::SMALL;
use crate::account::fair::FairSemaphore;
use crate::account::fair::Permit;
use crate::account::memory::{Lane, Reservation};
use crate::catalog::code::CodeCache;
use crate::catalog::deploy::Catalog;
use crate::error::Error;
use crate::kv::ConflictLock;
use crate::limits::gates::Gates;
use crate::limits::owners::OwnerSlots;
use crate::metrics::Counters;
use crate::retry::Backoff;

/// Before an attempt that timed out while the store was away is made again.
const AFTER_OUTAGE: Duration = Duration::from_millis(200);
/// The longest pause before an attempt that keeps losing conflicts runs again.
const LONGEST_CONFLICT_PAUSE: Duration = Duration::from_millis(50);

pub(crate) struct SandboxExecutor {
    pub parts: Arc<AttemptParts>,
    pub catalog: Arc<Catalog>,
    pub code: Arc<CodeCache>,
    /// The host's instances, which all tenants share.
    pub slots: FairSemaphore,
    pub gates: Gates,
    pub owner_slots: OwnerSlots,
    pub counters: Counters,
}

/// The function that an attempt calls. An `http` or `notify` step has none.
struct Target<'a> {
    export: &'a Export,
    linked: Arc<LinkedComponent>,
}

/// A call whose outcome counts.
struct Called {
    entry: Attempt,
    outcome: Outcome,
    recording: Option<Arc<Recording>>,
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
        self.check_policy(spec, &policy)?;

        self.parts.before_handling(spec.args.size()).await;
        let export = spec.callee.export();
        let cache_key = spec.cache.and_then(|_| cache_key(spec, start.spec.callee.output()));
        if let Some(key) = cache_key
            && let Some(hit) = self.cached(key).await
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
        let conflict_lock = self.claim_keys(start).await;
        let weight = target.as_ref().map_or(1, |target| target.linked.weight());
        let slot = self.slots.acquire(env.id, weight, policy.limits.concurrency).await;
        // Only now, since there may be no room left by the time that a slot comes free.
        let mut memory = self.reserve_memory(spec, target.as_ref().map(|target| &*target.linked), &policy).await;
        let Called { entry, mut outcome, recording } = self.call_until_it_counts(attempt, target.as_ref()).await?;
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

        let (result, kv) = self.with_added_steps(spec, entry, outcome).await;
        if let Some((gate, export, rules)) = gate
            && let Some(breaker) = rules.breaker
        {
            gate.record(export, breaker, result.result.as_ref().err(), env.clock().instant());
        }
        let cache = match (cache_key, spec.cache, &result.result) {
            (Some(key), Some(keep), Ok(output)) if attempt.has_room() => {
                let blobs = handles_in(output, spec.callee.output()).iter().map(|blob| *blob.hash()).collect();
                Some(CacheEntry { key, output: output.to_string(), expires: after(env.clock().now(), keep), blobs })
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

    pub(super) async fn reserve_memory(
        &self,
        spec: &AttemptSpec,
        code: Option<&LinkedComponent>,
        policy: &Policy,
    ) -> Reservation {
        let memory = &self.parts.env.account.memory;
        let for_streams =
            |export: &Export| stepbox_sandbox::memory_for_streams(&export.function, &spec.args, &policy.limits);
        let streams = spec.callee.export().map_or(0, for_streams);
        if streams == 0 && spec.args.size() <= SMALL && memory.has_room() {
            return memory.charge(Some(Lane::Attempts), 0);
        }
        let bytes = match (code, spec.callee.export()) {
            (Some(code), Some(export)) => stepbox_sandbox::memory_for_arguments(code, &export.function, &spec.args),
            _ => spec.args.size(),
        };
        let reservation = Box::pin(memory.reserve(Lane::Attempts, bytes + streams)).await;
        self.parts.before_handling(bytes).await;
        reservation
    }

    /// Calls the guest, and again for as long as the host is to blame for its outcome.
    async fn call_until_it_counts(
        &self,
        attempt: &Arc<RunningAttempt>,
        target: Option<&Target<'_>>,
    ) -> Result<Called, Failure> {
        let clock = self.parts.env.clock();
        let spec = &attempt.spec;
        let mut conflicts = 0;
        let mut first_conflict = None;
        loop {
            let started_at = clock.now();
            let began = clock.instant();
            let mut outcome = self.call(attempt, target).await?;
            let recording = target.and_then(|target| self.recording_to_keep(&outcome, &target.linked));

            if let Some(prefix) = &attempt.key_prefix {
                outcome.kv = outcome.kv.within(prefix);
            }
            if let Some(fault) = attempt.blob_fault() {
                outcome.result = Err(fault.clone());
                outcome.cut_short = true;
                outcome.kv = Transaction::default();
                outcome.added = None;
            }
            if outcome.has_timed_out() && !attempt.has_written() && self.parts.outages.any_since(began) {
                // The store may have taken its time, and it has done nothing.
                clock.sleep(AFTER_OUTAGE).await;
                continue;
            }
            if spec.callee.isolation() == Isolation::Snapshot
                && !attempt.reads_are_consistent(&std::mem::take(&mut outcome.kv)).await?
            {
                conflicts += 1;
                if clock.instant() - *first_conflict.get_or_insert(began) <= spec.limits.timeout {
                    continue;
                }
                outcome.result = Err(keys_kept_changing());
                outcome.added = None;
            }
            let log = std::mem::take(&mut outcome.log);
            let mut entry = history::attempt(started_at, clock.instant() - began, outcome.fuel, log);
            entry.conflicts = conflicts;
            entry.calls = std::mem::take(&mut outcome.calls);
            return Ok(Called { entry, outcome, recording });
        }
    }

    fn recording_to_keep(&self, outcome: &Outcome, code: &LinkedComponent) -> Option<Arc<Recording>> {
        if outcome.result.is_ok() && self.parts.env.policy().recording.attempts != Keep::All {
            return None;
        }
        let recording = outcome.recording(code)?;
        self.parts.quotas.check_storage(recording.weight()).is_ok().then(|| Arc::new(recording))
    }

    async fn call(&self, attempt: &Arc<RunningAttempt>, target: Option<&Target<'_>>) -> Result<Outcome, Failure> {
        // The policy may have changed while the attempt waited.
        let access = self.parts.env.access();
        self.check_policy(&attempt.spec, access.policy())?;
        let context = AttemptContext {
            access,
            run: attempt.run.run_id.clone(),
            spec: attempt.spec.clone(),
            host: attempt.clone(),
        };
        Ok(match (target, &attempt.spec.callee) {
            (Some(target), _) => self.code.sandbox.call(&target.linked, &target.export.function, context).await,
            (None, Callee::Http(call)) => Box::pin(stepbox_sandbox::send_request(call, context)).await,
            (None, _) => Box::pin(stepbox_sandbox::send_mail(context)).await,
        })
    }

    pub(super) fn check_policy(&self, spec: &AttemptSpec, policy: &Policy) -> Result<(), Failure> {
        let component = spec.callee.component();
        let check_grant = |effect: &EffectKind| match policy.denies(component, effect.name()) {
            Some(key) => Err(Failure::defect(
                "denied",
                format!("the policy does not grant `{}`: add it to `{key}`, then resume the run", effect.name()),
            )),
            None => Ok(()),
        };
        match &spec.callee {
            Callee::Function(export) => {
                export.signature.effects.iter().try_for_each(|effect| check_grant(&effect.kind))?
            }
            Callee::Http(call) => check_grant(&call.effect().kind)?,
            Callee::Mail | Callee::Flow { .. } => check_grant(&EffectKind::Mail)?,
        }
        if !spec.is_compensation && self.parts.quotas.storage(policy.limits.storage) == Storage::Exhausted {
            return Err(Storage::failure());
        }
        Ok(())
    }

    /// A cache that cannot be read is a miss.
    async fn cached(&self, key: [u8; 32]) -> Option<AttemptResult> {
        let env = &self.parts.env;
        let output = env.store().cached(&env.name, key, env.clock().now()).await.ok()??;
        self.parts.before_handling(output.len() as u64).await;
        Some(AttemptResult::cached(output.parse::<Json>().ok()?.compacted()))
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

    async fn claim_keys(&self, start: &AttemptStart) -> Option<ConflictLock> {
        let claims = start.claims.as_ref()?;
        if start.conflicts > 2 {
            // Claims settle matters within one host, so it is losing to another, which must get out of step with it.
            let longest = LONGEST_CONFLICT_PAUSE.min(Duration::from_millis(start.conflicts.into()));
            self.parts.env.clock().sleep(longest.mul_f64(fastrand::f64())).await;
        }
        Some(self.parts.keys.claim(claims).await)
    }

    /// The attempt's result, once the steps that it added have been checked, and its keys.
    async fn with_added_steps(
        &self,
        spec: &AttemptSpec,
        entry: Attempt,
        outcome: Outcome,
    ) -> (AttemptResult, Transaction) {
        let mut kv = outcome.kv;
        let mut result = AttemptResult {
            attempt: Some(entry),
            result: outcome.result,
            cut_short: outcome.cut_short,
            lost_answer: outcome.lost_answer.map(|lost| lost.message),
            met_conflict: outcome.met_conflict,
            grown: None,
        };
        if let Some(steps) = outcome.added {
            match self.grow(spec, steps).await {
                Ok(flow) => result.grown = Some(flow),
                Err(refusal) => {
                    result.result = Err(refusal);
                    kv.writes.clear();
                }
            }
        }
        (result, kv)
    }

    async fn grow(&self, spec: &AttemptSpec, steps: String) -> Result<Arc<Flow>, Failure> {
        let Some((flow, after)) = spec.may_grow.clone() else {
            return Err(Failure::defect("invalid", "this step may not add steps"));
        };
        let policy = self.parts.env.policy();
        let check = move || check::grow(&flow, [Addition { after, steps }], Some(&policy));
        let checked =
            self.parts.env.account.cpu.run(check).await.map_err(|why| Failure::defect("invalid", why.to_string()))?;
        if let Some(grown) = checked.flow {
            return Ok(grown);
        }
        let errors: Vec<_> = checked.diagnostics.iter().filter(|found| found.severity == Severity::Error).collect();
        let lines: Vec<_> =
            errors.iter().map(|error| format!("{} [{}]; {}", error.message, error.code, error.help)).collect();
        let code = errors.first().map_or("invalid", |error| &error.code);
        let message = format!("the added steps were refused: {}", lines.first().map_or("", String::as_str));
        Err(Failure::defect(code, message).with_detail(lines.join("\n")))
    }

    fn failed(&self, failure: Failure) -> FinishedAttempt {
        let entry = history::attempt(self.parts.env.clock().now(), Duration::ZERO, 0, String::new());
        FinishedAttempt::new(AttemptResult::failed(entry, failure))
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

/// It covers all that decides the output, which for a plug-in is converted to the type `wanted`.
/// Stored entries have it, so the way that it is made must not change.
fn cache_key(spec: &AttemptSpec, wanted: &Type) -> Option<[u8; 32]> {
    let callee = match &spec.callee {
        Callee::Function(Export { signature, function, effects, is_narrowed, .. }) => {
            let narrowed = effects.iter().map(|effect| format!(" +{}", effect.name()));
            let narrowed =
                if *is_narrowed { format!(" narrowed{}", narrowed.collect::<String>()) } else { String::new() };
            // A command is told its component's name, and some choose by it what to do.
            let name = spec.callee.component().filter(|_| stepbox_sandbox::is_command(function));
            let named = name.map(|name| format!(" named {name}")).unwrap_or_default();
            format!("{} {:?} {}{narrowed}{named}", signature.digest, function.interface, function.name)
        }
        Callee::Http(call) => format!("http {:?} {:?}", call.accept, call.body_type.as_ref().map(ToString::to_string)),
        Callee::Mail | Callee::Flow { .. } => return None,
    };
    let owner = spec.plugin.as_ref().map(|call| format!(" of {:?} as {}", call.path, wanted)).unwrap_or_default();
    Some(Sha256::digest(format!("{callee}{owner} {}", spec.args.with_sorted_keys())).into())
}
