//! What a policy puts before a component's attempts: its concurrency, its rate and its breaker.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use stepbox_core::failure::{Failure, FailureClass};
use stepbox_core::flow::Export;
use stepbox_core::policy::{Breaker, ComponentRules};
use stepbox_core::rate::TokenBucket;
use stepbox_core::units::show_duration;

use crate::account::fair::{FairSemaphore, Permit, TenantId};
use crate::clock::Clock;
use crate::prune::prune_if_full;

/// One tenant's gates, by the name that its policy gives the component.
#[derive(Default)]
pub(crate) struct Gates(Mutex<HashMap<String, Arc<Gate>>>);

impl Gates {
    pub(crate) fn of(&self, component: &str, now: Instant) -> Arc<Gate> {
        let mut gates = self.0.lock();
        // Each owner of a plug-in has one, and any input can name a new owner.
        prune_if_full(&mut gates, |gate| Arc::strong_count(gate) > 1 || !gate.is_as_new(now));
        gates.entry(component.into()).or_insert_with(|| Arc::new(Gate::new())).clone()
    }
}

pub(crate) struct Gate {
    running: FairSemaphore,
    /// Those that wait for the rate do so one behind the other.
    rate: tokio::sync::Mutex<TokenBucket>,
    /// By digest, since flows can give one name to different code. Only code that has failed has an entry.
    failing: Mutex<HashMap<String, Failing>>,
}

#[derive(Default)]
struct Failing {
    failures_in_a_row: u32,
    open_until: Option<Instant>,
}

impl Gate {
    fn new() -> Self {
        Self { running: FairSemaphore::new(u32::MAX, 0), rate: Default::default(), failing: Mutex::default() }
    }

    fn is_as_new(&self, now: Instant) -> bool {
        self.failing.lock().is_empty() && self.rate.try_lock().is_ok_and(|bucket| bucket.is_full(now))
    }

    /// Waits until the concurrency and the rate allow an attempt, and then asks the breaker.
    pub(crate) async fn enter(
        &self,
        tenant: TenantId,
        export: &Export,
        rules: &ComponentRules,
        clock: &dyn Clock,
    ) -> Result<Permit, Failure> {
        let permit = self.running.acquire(tenant, 1, rules.concurrency.unwrap_or(u32::MAX)).await;
        if let Some(rate) = rules.rate {
            let mut bucket = self.rate.lock().await;
            while let Err(wait) = bucket.take(rate, clock.instant()) {
                clock.sleep(wait).await;
            }
        }
        if let Some(breaker) = rules.breaker {
            self.ask_breaker(export, breaker, clock.instant())?;
        }
        Ok(permit)
    }

    fn ask_breaker(&self, export: &Export, breaker: Breaker, now: Instant) -> Result<(), Failure> {
        let mut failing = self.failing.lock();
        let Some(Failing { failures_in_a_row, open_until: Some(open_until) }) =
            failing.get_mut(&export.signature.digest)
        else {
            return Ok(());
        };
        if now < *open_until {
            let left = Duration::from_millis((*open_until - now).as_millis() as u64 + 1);
            let message = format!(
                "the breaker of `{}` is open for another {} after {failures_in_a_row} failures running",
                export.component,
                show_duration(left),
            );
            return Err(Failure::temporary("breaker-open", message).retry_after(left));
        }
        // This attempt is the trial, and the others stay out until it has succeeded.
        *open_until = now + breaker.open_for;
        Ok(())
    }

    /// Counts an attempt's outcome. A permanent failure is about the input, and shows that the component works.
    pub(crate) fn record(&self, export: &Export, breaker: Breaker, failure: Option<&Failure>, now: Instant) {
        let mut failing = self.failing.lock();
        if failure.is_none_or(|failure| failure.class == FailureClass::Permanent) {
            failing.remove(&export.signature.digest);
            return;
        }
        let state = failing.entry(export.signature.digest.clone()).or_default();
        state.failures_in_a_row = state.failures_in_a_row.saturating_add(1);
        if state.failures_in_a_row >= breaker.failures {
            state.open_until = Some(now + breaker.open_for);
        }
    }
}
