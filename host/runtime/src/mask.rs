//! Hides secrets in what is shown of a run.
//!
//! Attempts' logs and errors were masked before they were stored. Values were not, since later steps need them.

use stepbox_core::history::{ExactRun, ExactVisit, RunSummary};
use stepbox_core::json::Json;
use stepbox_sandbox::Access;

pub(crate) fn masked_value(value: &Json, access: &Access) -> Json {
    value.replace_scalars(&|scalar| access.masked(scalar))
}

pub(crate) fn masked(mut run: ExactRun, access: &Access) -> ExactRun {
    if !access.has_secrets() {
        return run;
    }
    run.map_values(&|value| masked_value(value, access));
    if let Some(error) = &mut run.error {
        access.mask_failure(error);
    }
    for value in run.labels.values_mut().chain(&mut run.concurrency_key).chain(&mut run.awaiting_events) {
        access.mask(value);
    }
    for write in &mut run.unsettled {
        access.mask(&mut write.target);
    }
    for visit in &mut run.steps {
        mask_errors(visit, access);
    }
    run
}

pub(crate) fn mask_summary(run: &mut RunSummary, access: &Access) {
    for value in run.labels.values_mut().chain(&mut run.concurrency_key).chain(&mut run.awaiting_events) {
        access.mask(value);
    }
    if let Some(error) = &mut run.error {
        access.mask_failure(error);
    }
}

pub(crate) fn mask_visit(visit: &mut ExactVisit, access: &Access) {
    if access.has_secrets() {
        visit.map_values(&|value| masked_value(value, access));
        mask_errors(visit, access);
    }
}

fn mask_errors(visit: &mut ExactVisit, access: &Access) {
    let of_attempts = visit.attempts.iter_mut().flat_map(|attempt| &mut attempt.error);
    for error in of_attempts.chain(&mut visit.error) {
        access.mask_failure(error);
    }
    if let Some(compensation) = &mut visit.compensation {
        mask_errors(compensation, access);
    }
}
