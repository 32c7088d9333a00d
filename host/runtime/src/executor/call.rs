//! Calls an attempt's function, or sends its request or its mail.

use std::sync::Arc;
use std::time::Duration;

use stepbox_core::effect::Isolation;
use stepbox_core::failure::{Failure, keys_kept_changing};
use stepbox_core::flow::{Callee, Export};
use stepbox_core::history::{self, Attempt};
use stepbox_core::kv::Transaction;
use stepbox_core::recording::{Keep, Recording};
use stepbox_sandbox::{AttemptContext, LinkedComponent, Outcome, Sandbox};

use super::admission::check_policy;
use super::attempt_host::{AttemptParts, RunningAttempt};

/// Before an attempt that timed out while the store was away is made again.
const AFTER_OUTAGE: Duration = Duration::from_millis(200);

/// The function that an attempt calls. An `http` or `notify` step has none.
pub(super) struct Target<'a> {
    pub export: &'a Export,
    pub linked: Arc<LinkedComponent>,
}

/// A call whose outcome counts.
pub(super) struct Called {
    pub entry: Attempt,
    pub outcome: Outcome,
    pub recording: Option<Arc<Recording>>,
}

/// Calls the guest, and again for as long as the host is to blame for its outcome.
pub(super) async fn call_until_it_counts(
    sandbox: &Sandbox,
    attempt: &Arc<RunningAttempt>,
    target: Option<&Target<'_>>,
) -> Result<Called, Failure> {
    let parts = &*attempt.parts;
    let clock = parts.env.clock();
    let spec = &attempt.spec;
    let mut conflicts = 0;
    let mut first_conflict = None;
    loop {
        let started_at = clock.now();
        let began = clock.instant();
        let mut outcome = call(sandbox, attempt, target).await?;
        let recording = target.and_then(|target| recording_to_keep(parts, &outcome, &target.linked));

        if let Some(prefix) = &attempt.key_prefix {
            outcome.kv = outcome.kv.within(prefix);
        }
        if let Some(fault) = attempt.blob_fault() {
            outcome.result = Err(fault.clone());
            outcome.cut_short = true;
            outcome.kv = Transaction::default();
            outcome.added = None;
        }
        if outcome.has_timed_out() && !attempt.has_written() && parts.outages.any_since(began) {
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

fn recording_to_keep(parts: &AttemptParts, outcome: &Outcome, code: &LinkedComponent) -> Option<Arc<Recording>> {
    if outcome.result.is_ok() && parts.env.policy().recording.attempts != Keep::All {
        return None;
    }
    let recording = outcome.recording(code)?;
    parts.quotas.check_storage(recording.weight()).is_ok().then(|| Arc::new(recording))
}

async fn call(
    sandbox: &Sandbox,
    attempt: &Arc<RunningAttempt>,
    target: Option<&Target<'_>>,
) -> Result<Outcome, Failure> {
    // The policy may have changed while the attempt waited.
    let access = attempt.parts.env.access();
    check_policy(&attempt.parts, &attempt.spec, access.policy())?;
    let context =
        AttemptContext { access, run: attempt.run.run_id.clone(), spec: attempt.spec.clone(), host: attempt.clone() };
    Ok(match (target, &attempt.spec.callee) {
        (Some(target), _) => sandbox.call(&target.linked, &target.export.function, context).await,
        (None, Callee::Http(call)) => Box::pin(stepbox_sandbox::send_request(call, context)).await,
        (None, _) => Box::pin(stepbox_sandbox::send_mail(context)).await,
    })
}
