//! The ways in which one attempt can end, and what the search cannot foresee of it.

use std::collections::BTreeSet;

use super::AttemptEnd;
use crate::effect::EffectKind;
use crate::failure::{Failure, FailureClass, HOST_CODES, class_of_host_code};
use crate::flow::{CallRole, Callee, Export, Flow, Kind, Step};
use crate::machine::{AttemptSpec, MAX_ITEMS};

/// The ends of an attempt that lead to different futures: success, one failure of each class, and doubt.
pub(super) fn distinct_ends(flow: &Flow, spec: &AttemptSpec) -> Vec<AttemptEnd> {
    let classify = flow.find(&spec.step).and_then(Step::call).map(|call| &call.classify);
    let mut seen_classes = BTreeSet::new();
    let mut ends = vec![AttemptEnd::Succeeds];
    for failure in possible_failures(&spec.callee) {
        let class = *classify.and_then(|classes| classes.get(&failure.code)).unwrap_or(&failure.class);
        if seen_classes.insert(class) {
            ends.push(AttemptEnd::Fails(failure));
        }
        // However a compensation or a fallback fails, the same follows.
        if spec.is_compensation || spec.is_fallback {
            break;
        }
    }
    if spec.callee.writes_outside() {
        ends.push(AttemptEnd::CutShort);
    }
    ends
}

/// Every failure that the callee or the host can give to an attempt.
fn possible_failures(callee: &Callee) -> Vec<Failure> {
    let declared_codes = match callee {
        Callee::Function(export) => export.function.codes(),
        _ => None,
    };
    let mut failures: Vec<Failure> = match declared_codes {
        Some(codes) => codes.into_iter().map(|code| Failure::temporary(code, "")).collect(),
        None => FailureClass::ALL.iter().map(|class| Failure::new(*class, "", "")).collect(),
    };
    failures.extend(HOST_CODES.iter().map(|&code| Failure::new(class_of_host_code(code), code, "")));
    failures
}

pub(super) fn describe_end(spec: &AttemptSpec, end: &AttemptEnd) -> String {
    let subject = match CallRole::of(spec.is_compensation, spec.is_fallback) {
        CallRole::Own => "",
        CallRole::Fallback => "its fallback ",
        CallRole::Compensation => "its compensation ",
    };
    let predicate = match end {
        AttemptEnd::Succeeds => "succeeds".into(),
        AttemptEnd::CutShort => "is cut short after its write began".into(),
        AttemptEnd::Fails(_) if !subject.is_empty() => "fails".into(),
        AttemptEnd::Fails(failure) if failure.code.is_empty() => format!("fails ({})", failure.class),
        AttemptEnd::Fails(failure) => format!("fails ({})", failure.code),
    };
    format!("{}: {subject}{predicate}", spec.step)
}

/// Whether a success that comes as a deadline passes leaves more to undo than being stopped does.
pub(super) fn late_success_matters(flow: &Flow, spec: &AttemptSpec) -> bool {
    let has_compensation = flow.find(&spec.step).is_some_and(|step| step.compensate.is_some());
    // One that writes outside is never stopped, so its lateness needs no move of its own.
    (spec.callee.leaves_a_write() || has_compensation) && !spec.callee.writes_outside()
}

/// What the search cannot foresee of the step that makes this attempt.
pub(super) fn unforeseeable(flow: &Flow, spec: &AttemptSpec) -> Option<String> {
    let can_add_steps = |export: &Export| export.effects.iter().any(|effect| effect.kind == EffectKind::Stages);
    if spec.may_grow.is_some() && spec.callee.export().is_some_and(can_add_steps) {
        return Some(format!("step `{}` can add steps, which are not known before it runs", spec.step));
    }
    if matches!(spec.callee, Callee::Mail) || !spec.callee.leaves_a_write() {
        return None;
    }
    let is_long_fan_out = |step: &Step| match &step.kind {
        Kind::FanOut(_, fan_out) => fan_out.list.stated_length().is_none_or(|length| length > MAX_ITEMS),
        _ => false,
    };
    let (label, _) = flow.steps_leading_to(&spec.step).find(|(_, step)| is_long_fan_out(step))?;
    Some(format!("the fan-out of step `{label}` was tried with up to {MAX_ITEMS} items"))
}
