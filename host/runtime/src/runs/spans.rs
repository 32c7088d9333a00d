//! A span for the run, for each step and for each attempt.

use std::collections::HashMap;

use stepbox_core::history::{ExactVisit, RunStatus, StepStatus};
use stepbox_core::machine::{AttemptSpec, Machine};
use tracing::field::Empty;
use tracing::{Span, info_span};

use crate::env::TenantEnv;
use crate::mask::mask_summary;

pub(super) struct Spans {
    /// Lasts while a driver holds the run. After a long wait or a restart there is a new one.
    pub run: Span,
    /// By their place in the history.
    steps: HashMap<u64, Span>,
}

impl Spans {
    pub(super) fn new(env: &TenantEnv, machine: &Machine) -> Self {
        let run = info_span!("run", tenant = &*env.name, flow = machine.pinned().0, run = machine.id(), status = Empty);
        if let Some(link) = &env.settings().trace_linker {
            let trace = machine.trace();
            if let Some(traceparent) = &trace.parent {
                link(&run, traceparent, trace.state.as_deref());
            }
        }
        Self { run, steps: HashMap::new() }
    }

    pub(super) fn attempt(&mut self, spec: &AttemptSpec) -> Span {
        if self.run.is_disabled() {
            return Span::none();
        }
        let step = self.steps.entry(spec.id.place()).or_insert_with(|| {
            info_span!(parent: &self.run, "step", step = spec.step, compensation = spec.is_compensation, status = Empty)
        });
        let fallback = spec.is_fallback;
        info_span!(parent: &*step, "attempt", attempt = spec.number, fallback, fuel = Empty, code = Empty)
    }

    pub(super) fn committed(&mut self, visits: &[(u64, bool, ExactVisit)]) {
        for (place, _, visit) in visits {
            let is_over = !matches!(visit.status, StepStatus::Running | StepStatus::Waiting);
            if is_over && let Some(span) = self.steps.remove(place) {
                span.record("status", visit.status.as_str());
            }
        }
    }

    /// For a run that has ended or parked. One that needs a person is logged too.
    pub(super) fn settled(&self, env: &TenantEnv, machine: &Machine) {
        let status = machine.status();
        self.run.record("status", status.as_str());
        if !matches!(status, RunStatus::Failed | RunStatus::Parked) {
            return;
        }
        let mut run = machine.summary();
        mask_summary(&mut run, &env.access());
        if let Some(error) = run.error {
            tracing::warn!(
                tenant = &*env.name,
                run = run.id,
                flow = run.flow,
                step = error.step,
                compensation = error.compensation.then_some(true),
                code = error.code,
                cause = error.message,
                "run {status}"
            );
        }
    }
}
