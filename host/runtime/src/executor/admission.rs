//! What an attempt needs before it runs: the policy's grants, its claims on keys, and memory.

use std::time::Duration;

use stepbox_core::effect::EffectKind;
use stepbox_core::failure::Failure;
use stepbox_core::flow::{Callee, Export};
use stepbox_core::machine::{AttemptSpec, Storage};
use stepbox_core::policy::Policy;
use stepbox_core::protocol::AttemptStart;
use stepbox_sandbox::LinkedComponent;

use super::attempt_host::AttemptParts;
use crate::account::SMALL;
use crate::account::memory::{Lane, Reservation};
use crate::kv::ConflictLock;

/// The longest pause before an attempt that keeps losing conflicts runs again.
const LONGEST_CONFLICT_PAUSE: Duration = Duration::from_millis(50);

pub(super) fn check_policy(parts: &AttemptParts, spec: &AttemptSpec, policy: &Policy) -> Result<(), Failure> {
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
            for effect in &export.signature.effects {
                check_grant(&effect.kind)?;
            }
        }
        Callee::Http(call) => check_grant(&call.effect().kind)?,
        Callee::Mail | Callee::Flow { .. } => check_grant(&EffectKind::Mail)?,
    }
    if !spec.is_compensation && parts.quotas.storage(policy.limits.storage) == Storage::Exhausted {
        return Err(Storage::failure());
    }
    Ok(())
}

pub(super) async fn claim_keys(parts: &AttemptParts, start: &AttemptStart) -> Option<ConflictLock> {
    let claims = start.claims.as_ref()?;
    if start.conflicts > 2 {
        // Claims settle matters within one host, so it is losing to another, which must get out of step with it.
        let longest = LONGEST_CONFLICT_PAUSE.min(Duration::from_millis(start.conflicts.into()));
        parts.env.clock().sleep(longest.mul_f64(fastrand::f64())).await;
    }
    Some(parts.keys.claim(claims).await)
}

pub(super) async fn reserve_memory(
    parts: &AttemptParts,
    spec: &AttemptSpec,
    code: Option<&LinkedComponent>,
    policy: &Policy,
) -> Reservation {
    let memory = &parts.env.account.memory;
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
    parts.before_handling(bytes).await;
    reservation
}
