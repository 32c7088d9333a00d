//! One attempt, from the policy's word to its report: `cache( breaker( slot( sandbox )))`.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use jiff::Timestamp;
use sha2::{Digest, Sha256};
use stepbox_core::check;
use stepbox_core::effect::Isolation;
use stepbox_core::flow::{Addition, Callee, Export, Flow};
use stepbox_core::history;
use stepbox_core::kv::Transaction;
use stepbox_core::machine::{AttemptResult, AttemptSpec};
use stepbox_core::policy::Policy;
use stepbox_core::units::after;
use stepbox_sandbox::{AttemptContext, AttemptHost as _, LinkedComponent, Outcome};
use stepbox_store::Cached;
use tokio::sync::mpsc;

use super::Message;
use super::journal::AFTER_OUTAGE;
use crate::keys::Turn;
use crate::tenant::Space;
use crate::{Error, Failure, Severity};

pub(super) struct Job {
    pub space: Arc<Space>,
    pub run: Arc<str>,
    pub spec: Arc<AttemptSpec>,
    pub mailbox: mpsc::UnboundedSender<Message>,
    /// Whether it has already lost a conflict over keys.
    pub lost_before: bool,
    /// Whether earlier steps of its run have written keys that are not yet in the store.
    pub behind: AtomicBool,
    /// Whether it has begun an outside write.
    pub wrote: AtomicBool,
}

pub(crate) struct Finished {
    pub report: AttemptResult,
    /// To be checked and applied in the commit that takes in the report.
    pub kv: Transaction,
    pub turn: Option<Turn>,
    pub can_lose: bool,
    pub cache: Option<Cached>,
}

impl Finished {
    fn new(report: AttemptResult) -> Self {
        Self { report, kv: Transaction::default(), turn: None, can_lose: false, cache: None }
    }

    /// An attempt that no sandbox saw to its end.
    fn failed(failure: Failure, cut_short: bool) -> Self {
        let attempt = history::attempt(Timestamp::now(), Duration::ZERO, 0, String::new());
        Self::new(AttemptResult { attempt: Some(attempt), result: Err(failure), cut_short, grown: None })
    }
}

impl Job {
    pub(super) async fn run(self) {
        let job = Arc::new(self);
        let mut finished = match AssertUnwindSafe(job.attempt()).catch_unwind().await {
            Ok(attempted) => attempted.unwrap_or_else(|failure| Finished::failed(failure, false)),
            Err(_) => Finished::failed(
                Failure::defect("trap", "a host function panicked; the host's log has the cause"),
                true,
            ),
        };
        let AttemptResult { attempt, result, .. } = &mut finished.report;
        if let (Err(failure), Some(classify)) = (&mut *result, &job.space.host.settings.classifier) {
            failure.step = Some(job.spec.step.clone());
            failure.class = classify(&job.space.name, failure).unwrap_or(failure.class);
            failure.step = None;
        }
        if let Some(attempt) = attempt {
            let failure = result.as_ref().err();
            job.space.counters.attempted(attempt, failure.map(|failure| failure.class));
            tracing::Span::current().record("fuel", attempt.fuel).record("code", failure.map(|failure| &*failure.code));
        }
        let _ = job.mailbox.send(Message::Finished(job.spec.id, Box::new(finished)));
    }

    fn export(&self) -> Option<&Export> {
        match &self.spec.callee {
            Callee::Function(export) => Some(export),
            _ => None,
        }
    }

    /// Whether it writes keys and nothing outside, so that it may read queued writes and be run again.
    pub(super) fn can_lose(&self) -> bool {
        self.spec.callee.isolation() == Isolation::Serializable
    }

    async fn attempt(self: &Arc<Self>) -> Result<Finished, Failure> {
        let (space, policy) = (&self.space, self.space.policy());
        self.check_policy(&policy)?;
        let cache = self.export().zip(self.spec.cache).map(|(export, keep)| (self.cache_key(export), keep));
        // A cache that cannot be read is a miss.
        let hit = match cache {
            Some((key, _)) => space.host.store.cached(&space.name, key, Timestamp::now()).await.unwrap_or_default(),
            None => None,
        };
        if let Some(output) = hit.and_then(|hit| serde_json::from_str(&hit).ok()) {
            return Ok(Finished::new(AttemptResult {
                attempt: None,
                result: Ok(output),
                cut_short: false,
                grown: None,
            }));
        }
        let loaded = match self.export() {
            Some(export) => Some((self.load(export).await?, export)),
            None => None,
        };
        let gate = self
            .export()
            .and_then(|export| policy.components.get_key_value(&export.component))
            .map(|(name, rules)| (space.gate(name), name, rules));
        let _through = match &gate {
            Some((gate, name, rules)) => Some(gate.enter(name, rules).await?),
            None => None,
        };
        let turn = if self.lost_before { Some(space.keys.turn().await) } else { None };
        let slot = space
            .host
            .slots
            .acquire(space.lane, loaded.as_ref().map_or(1, |(loaded, _)| loaded.weight()), policy.limits.concurrency)
            .await;

        let mut first_miss = None;
        let (started_at, began, outcome) = loop {
            // The policy may have changed while it waited.
            let access = space.access();
            self.check_policy(access.policy())?;
            let context = AttemptContext { access, run: self.run.clone(), spec: self.spec.clone(), host: self.clone() };
            let (started_at, began) = (Timestamp::now(), Instant::now());
            let mut outcome = match &loaded {
                Some((loaded, export)) => space.host.sandbox.call(loaded, &export.function, context).await,
                None => Box::pin(stepbox_sandbox::send_mail(context)).await,
            };
            let timed_out =
                outcome.cut_short && outcome.result.as_ref().is_err_and(|failure| failure.code == "timeout");
            if timed_out && !self.wrote.load(Ordering::Relaxed) && *space.outage.lock() > Some(began) {
                // The store may have taken its time, and it has done nothing, so it does not count.
                tokio::time::sleep(AFTER_OUTAGE).await;
            } else if self.can_lose()
                || !outcome.kv.writes.is_empty()
                || self.saw_one_moment(std::mem::take(&mut outcome.kv)).await?
            {
                break (started_at, began, outcome);
            } else if first_miss.get_or_insert(began).elapsed() > self.spec.limits.timeout {
                outcome.result = Err(Failure::temporary(
                    "timeout",
                    "the keys that the attempt read kept changing under it until its time limit",
                ));
                break (started_at, began, outcome);
            }
        };
        let took = began.elapsed();
        drop(slot);

        let Outcome { mut result, cut_short, fuel, log, mut kv, added, .. } = outcome;
        let mut grown = None;
        if let Some(steps) = added {
            match self.grow(steps).await {
                Ok(flow) => grown = Some(flow),
                Err(failure) => (result, kv.writes) = (Err(failure), Default::default()),
            }
        }
        if let Some((gate, breaker)) = gate.and_then(|(gate, _, rules)| Some((gate, rules.breaker?))) {
            gate.record(breaker, result.as_ref().err());
        }
        let cache = cache.zip(result.as_ref().ok()).filter(|_| self.has_room());
        let cache = cache.map(|((key, keep), output)| Cached {
            key,
            output: output.to_string(),
            expires: after(Timestamp::now(), keep),
        });
        let report =
            AttemptResult { attempt: Some(history::attempt(started_at, took, fuel, log)), result, cut_short, grown };
        Ok(Finished { report, turn: turn.filter(|_| !kv.is_empty()), kv, can_lose: self.can_lose(), cache })
    }

    fn check_policy(&self, policy: &Policy) -> Result<(), Failure> {
        let component = self.spec.callee.component();
        let mut effects = self
            .export()
            .into_iter()
            .flat_map(|export| &export.signature.effects)
            .map(|effect| effect.name())
            .chain(component.is_none().then_some("mail"));
        if let Some((effect, key)) = effects.find_map(|effect| Some((effect, policy.denies(component, effect)?))) {
            return Err(Failure::defect(
                "denied",
                format!("the policy does not grant `{effect}`: add it to `{key}`, then resume the run"),
            ));
        }
        // Runs under way may finish past the quota, but not grow without end.
        if self.space.usage().bytes.max(0) as u64 / 2 > policy.limits.storage && !self.spec.is_compensation {
            return Err(Failure::defect("storage", "the tenant has stored twice what `limits.storage` allows"));
        }
        Ok(())
    }

    fn cache_key(&self, export: &Export) -> [u8; 32] {
        let mut args = (*self.spec.args).clone();
        args.sort_all_objects();
        let Export { signature, function, .. } = export;
        Sha256::digest(format!("{} {:?} {} {args}", signature.digest, function.interface, function.name)).into()
    }

    async fn load(&self, export: &Export) -> Result<Arc<LinkedComponent>, Failure> {
        loop {
            match self.space.loaded(&export.signature, None).await {
                // A full disk is not the step's fault, and costs it no retry.
                Err(Error::Unavailable(why)) => {
                    tracing::error!(
                        tenant = &*self.space.name,
                        component = export.component,
                        why,
                        "cannot load a component"
                    );
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
                loaded => {
                    return loaded.map_err(|why| {
                        Failure::defect(
                            "invalid-component",
                            format!("component `{}` cannot be loaded: {why}", export.component),
                        )
                    });
                }
            }
        }
    }

    /// Whether an attempt that only read saw the keys as they all were at one moment.
    async fn saw_one_moment(&self, read: Transaction) -> Result<bool, Failure> {
        if read.reads.len() + read.scans.len() <= 1 {
            return Ok(true);
        }
        self.patiently(|| self.space.host.store.reads_are_current(&self.space.name, &read)).await
    }

    async fn grow(&self, steps: String) -> Result<Arc<Flow>, Failure> {
        let refused = |message: String| Failure::defect("invalid", message);
        let (flow, after) = self.spec.may_grow.clone().ok_or_else(|| refused("this step may not add steps".into()))?;
        let policy = self.space.policy();
        let checked = self
            .space
            .checking(move || check::grow(&flow, [Addition { after, steps }], Some(&policy)))
            .await
            .map_err(|why| refused(why.to_string()))?;
        checked.flow.ok_or_else(|| {
            let errors: Vec<_> = checked.diagnostics.iter().filter(|found| found.severity == Severity::Error).collect();
            let said: Vec<_> =
                errors.iter().map(|error| format!("{} [{}]; {}", error.message, error.code, error.help)).collect();
            let code = errors.first().map_or("invalid", |error| &error.code);
            Failure::defect(code, format!("the added steps were refused: {}", said.first().map_or("", |first| first)))
                .with_detail(said.join("\n"))
        })
    }
}
