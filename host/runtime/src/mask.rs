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
    let of_attempts = visit.attempts.iter_mut().chain(&mut visit.fallback).flat_map(|attempt| &mut attempt.error);
    for error in of_attempts.chain(&mut visit.error) {
        access.mask_failure(error);
    }
    if let Some(compensation) = &mut visit.compensation {
        mask_errors(compensation, access);
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::sync::Arc;
    use std::time::Duration;

    use futures_util::FutureExt;
    use jiff::Timestamp;
    use serde_json::json;
    use stepbox_core::failure::Failure;
    use stepbox_core::history;
    use stepbox_core::policy::Policy;
    use stepbox_sandbox::SecretStore;

    use super::*;

    #[tokio::test]
    async fn the_error_of_a_fallback_is_masked_like_that_of_any_attempt() {
        let policy = Policy::parse("[secrets]\ntoken = { store = 'token' }", Path::new("")).unwrap();
        let secrets: SecretStore = Arc::new(|_, _| std::future::ready(Ok(Some("swordfish".into()))).boxed());
        let access = Access::new("acme".into(), policy.into(), Some(secrets));
        access.learn_secrets(None).await;

        let mut attempt = history::attempt(Timestamp::UNIX_EPOCH, Duration::ZERO, 0, String::new());
        attempt.error = Some(Failure::permanent("refused", "swordfish is wrong"));
        let stored = json!({ "id": "log-in", "visit": 1, "status": "failed", "attempts": [] });
        let mut visit: ExactVisit = serde_json::from_str(&stored.to_string()).unwrap();
        visit.attempts.push(attempt.clone());
        visit.fallback = Some(attempt);

        mask_visit(&mut visit, &access);
        for attempt in visit.attempts.iter().chain(&visit.fallback) {
            assert_eq!(attempt.error.as_ref().unwrap().message, "[secret] is wrong");
        }
    }
}
