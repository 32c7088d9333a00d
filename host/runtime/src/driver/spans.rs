//! A span for the run, for each step and for each attempt.

use std::collections::HashMap;

use stepbox_core::machine::{AttemptSpec, Machine};
use tracing::field::Empty;
use tracing::{Span, info_span};

use crate::tenant::Space;
use crate::tenant::runs::masked;
use crate::{RunStatus, StepStatus, Visit};

pub(super) struct Spans {
    /// Lasts while a driver holds the run. After a long wait or a restart there is a new one.
    pub run: Span,
    /// By their place in the history.
    steps: HashMap<u64, Span>,
}

impl Spans {
    pub(super) fn new(space: &Space, machine: &Machine) -> Self {
        let run =
            info_span!("run", tenant = &*space.name, flow = machine.pinned().0, run = machine.id(), status = Empty);
        if let Some((link, traceparent)) = space.host.settings.trace_linker.as_ref().zip(machine.trace()) {
            link(&run, traceparent);
        }
        Self { run, steps: HashMap::new() }
    }

    pub(super) fn attempt(&mut self, spec: &AttemptSpec) -> Span {
        if self.run.is_disabled() {
            return Span::none();
        }
        let new = || info_span!(parent: &self.run, "step", step = spec.step, compensation = spec.is_compensation, status = Empty);
        let step = self.steps.entry(spec.id.place()).or_insert_with(new);
        info_span!(parent: &*step, "attempt", attempt = spec.number, fallback = spec.is_fallback, fuel = Empty, code = Empty)
    }

    pub(super) fn committed(&mut self, visits: &[(u64, bool, Visit)]) {
        for (place, _, visit) in
            visits.iter().filter(|(.., visit)| !matches!(visit.status, StepStatus::Running | StepStatus::Waiting))
        {
            self.steps.remove(place).into_iter().for_each(|span| _ = span.record("status", visit.status.as_str()));
        }
    }

    pub(super) fn settled(&self, space: &Space, machine: &Machine) {
        let status = machine.status();
        self.run.record("status", status.as_str());
        if matches!(status, RunStatus::Failed | RunStatus::Parked)
            && let Some(error) = masked(machine.view(Vec::new()), &space.access()).error
        {
            let (tenant, run, flow) = (&*space.name, machine.id(), machine.pinned().0);
            tracing::warn!(
                tenant,
                run,
                flow,
                step = error.step,
                code = error.code,
                cause = error.message,
                "run {status}"
            );
        }
    }
}
