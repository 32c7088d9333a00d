//! Hides secrets in what is shown of a run.
//!
//! Attempts' logs and errors were masked before they were stored. Values were not, since later steps need them.

use stepbox_core::history::{Run, RunSummary, Visit};
use stepbox_core::history::{replace_in_run, replace_in_visit};
use stepbox_sandbox::Access;

pub(crate) fn masked(mut run: Run, access: &Access) -> Run {
    if !access.has_secrets() {
        return run;
    }
    replace_in_run(&mut run, &|scalar| access.masked(scalar));
    if let Some(error) = &mut run.error {
        access.mask_failure(error);
    }
    for write in &mut run.unsettled {
        access.mask(&mut write.target);
    }
    for visit in &mut run.steps {
        mask_visit(visit, access);
    }
    run
}

pub(crate) fn mask_summary(run: &mut RunSummary, access: &Access) {
    if let Some(error) = &mut run.error {
        access.mask_failure(error);
    }
}

pub(crate) fn mask_visit(visit: &mut Visit, access: &Access) {
    if !access.has_secrets() {
        return;
    }
    replace_in_visit(visit, &|scalar| access.masked(scalar));
    let of_attempts = visit.attempts.iter_mut().flat_map(|attempt| &mut attempt.error);
    for error in of_attempts.chain(&mut visit.error) {
        access.mask_failure(error);
    }
    if let Some(compensation) = &mut visit.compensation {
        mask_visit(compensation, access);
    }
}
