//! Counts for Prometheus, by tenant.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use stepbox_core::failure::FailureClass;
use stepbox_core::history::{Attempt, RunStatus};
use stepbox_store::Usage;

type Labels = Vec<(&'static str, String)>;

const SETTLED: [RunStatus; 4] = [RunStatus::Completed, RunStatus::Failed, RunStatus::Cancelled, RunStatus::Parked];
/// `None` is a success.
const OUTCOMES: [Option<FailureClass>; 4] =
    [None, Some(FailureClass::Temporary), Some(FailureClass::Defect), Some(FailureClass::Permanent)];

pub(crate) struct Metrics {
    registry: Registry,
    started: Family<Labels, Counter>,
    settled: Family<Labels, Counter>,
    degraded: Family<Labels, Counter>,
    attempts: Family<Labels, Counter>,
    fuel: Family<Labels, Counter>,
    seconds: Family<Labels, Histogram>,
    stored: Family<Labels, Gauge>,
    unfinished: Family<Labels, Gauge>,
    bytes: Family<Labels, Gauge>,
    memory: Family<Labels, Gauge>,
}

/// One tenant's series, looked up once.
#[derive(Clone)]
pub(crate) struct Counters {
    pub started: Counter,
    pub degraded: Counter,
    settled: [(RunStatus, Counter); 4],
    attempts: [(Option<FailureClass>, Counter); 4],
    fuel: Counter,
    seconds: Histogram,
}

fn labels(tenant: &str, more: Option<(&'static str, &str)>) -> Labels {
    [("tenant", tenant)].into_iter().chain(more).map(|(name, value)| (name, value.into())).collect()
}

fn status_labels(tenant: &str, status: RunStatus) -> Labels {
    labels(tenant, Some(("status", status.as_str())))
}

fn outcome_labels(tenant: &str, class: Option<FailureClass>) -> Labels {
    labels(tenant, Some(("outcome", class.map_or("succeeded", FailureClass::as_str))))
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let mut registry = Registry::with_prefix("stepbox");
        macro_rules! family {
            ($name:literal, $help:literal, $family:expr) => {{
                let family = $family;
                registry.register($name, $help, family.clone());
                family
            }};
        }
        let counter = Family::<Labels, Counter>::default;
        let gauge = Family::<Labels, Gauge>::default;
        let histogram: fn() -> Histogram = || Histogram::new(exponential_buckets(0.0001, 4.0, 11));
        Self {
            started: family!("runs_started", "Runs started", counter()),
            settled: family!("runs_settled", "Times that a run ended or parked", counter()),
            degraded: family!("steps_degraded", "Steps that their fallback answered", counter()),
            attempts: family!("attempts", "Attempts, by their success or class of failure", counter()),
            fuel: family!("fuel", "Fuel burned", counter()),
            seconds: family!("attempt_seconds", "How long attempts took", Family::new_with_constructor(histogram)),
            stored: family!("runs", "Runs that are parked or failed now", gauge()),
            unfinished: family!("runs_unfinished", "Runs that have not ended", gauge()),
            bytes: family!("storage_bytes", "What counts against limits.storage", gauge()),
            memory: family!("working_memory_bytes", "What counts against limits.workingMemory", gauge()),
            registry,
        }
    }

    pub(crate) fn counters(&self, tenant: &str) -> Counters {
        Counters {
            started: self.started.get_or_create_owned(&labels(tenant, None)),
            degraded: self.degraded.get_or_create_owned(&labels(tenant, None)),
            settled: SETTLED.map(|status| (status, self.settled.get_or_create_owned(&status_labels(tenant, status)))),
            attempts: OUTCOMES.map(|class| (class, self.attempts.get_or_create_owned(&outcome_labels(tenant, class)))),
            fuel: self.fuel.get_or_create_owned(&labels(tenant, None)),
            seconds: self.seconds.get_or_create_owned(&labels(tenant, None)),
        }
    }

    pub(crate) fn set_stored(&self, tenant: &str, status: RunStatus, count: i64) {
        self.stored.get_or_create(&status_labels(tenant, status)).set(count);
    }

    pub(crate) fn set_usage(&self, tenant: &str, usage: Usage, working_memory: u64) {
        self.memory.get_or_create(&labels(tenant, None)).set(working_memory as i64);
        self.unfinished.get_or_create(&labels(tenant, None)).set(usage.unfinished);
        self.bytes.get_or_create(&labels(tenant, None)).set(usage.bytes);
    }

    /// Removes the tenant's series. Any [`Counters`] that it still has count unseen.
    pub(crate) fn forget_tenant(&self, tenant: &str) {
        let plain = labels(tenant, None);
        for counter in [&self.started, &self.degraded, &self.fuel] {
            counter.remove(&plain);
        }
        for gauge in [&self.unfinished, &self.bytes, &self.memory] {
            gauge.remove(&plain);
        }
        self.seconds.remove(&plain);
        for status in SETTLED {
            self.settled.remove(&status_labels(tenant, status));
            self.stored.remove(&status_labels(tenant, status));
        }
        for class in OUTCOMES {
            self.attempts.remove(&outcome_labels(tenant, class));
        }
    }

    pub(crate) fn encode(&self) -> String {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry).map(|()| text).unwrap_or_default()
    }
}

impl Counters {
    pub(crate) fn became(&self, status: RunStatus) {
        if let Some((_, counter)) = self.settled.iter().find(|(counted, _)| *counted == status) {
            counter.inc();
        }
    }

    pub(crate) fn attempted(&self, attempt: &Attempt, class: Option<FailureClass>) {
        if let Some((_, counter)) = self.attempts.iter().find(|(counted, _)| *counted == class) {
            counter.inc();
        }
        self.fuel.inc_by(attempt.fuel);
        self.seconds.observe(attempt.ms / 1000.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forgotten_tenant_has_no_series() {
        let metrics = Metrics::new();
        for tenant in ["kept", "removed"] {
            metrics.counters(tenant).started.inc();
            metrics.set_stored(tenant, RunStatus::Parked, 1);
            metrics.set_stored(tenant, RunStatus::Failed, 1);
            metrics.set_usage(tenant, Usage::default(), 1);
        }
        let series_of = |tenant: &str| metrics.encode().matches(&format!("tenant=\"{tenant}\"")).count();
        let before = series_of("kept");
        assert!(before > 0);
        metrics.forget_tenant("removed");
        assert_eq!((series_of("kept"), series_of("removed")), (before, 0));
    }
}
