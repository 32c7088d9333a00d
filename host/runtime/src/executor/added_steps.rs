//! Checks the steps that an attempt has added to its run.

use std::sync::Arc;

use stepbox_core::check;
use stepbox_core::diagnostic::Severity;
use stepbox_core::failure::Failure;
use stepbox_core::flow::{Addition, Flow};
use stepbox_core::history::Attempt;
use stepbox_core::kv::Transaction;
use stepbox_core::machine::{AttemptResult, AttemptSpec};
use stepbox_sandbox::Outcome;

use super::attempt_host::AttemptParts;

/// The attempt's result, once the steps that it added have been checked, and its keys.
pub(super) async fn with_added_steps(
    parts: &AttemptParts,
    spec: &AttemptSpec,
    entry: Attempt,
    outcome: Outcome,
) -> (AttemptResult, Transaction) {
    let mut kv = outcome.kv;
    let mut result = AttemptResult {
        attempt: Some(entry),
        result: outcome.result,
        cut_short: outcome.cut_short,
        lost_answer: outcome.lost_answer.map(|lost| lost.message),
        met_conflict: outcome.met_conflict,
        grown: None,
    };
    if let Some(steps) = outcome.added {
        match grow(parts, spec, steps).await {
            Ok(flow) => result.grown = Some(flow),
            Err(refusal) => {
                result.result = Err(refusal);
                kv.writes.clear();
            }
        }
    }
    (result, kv)
}

async fn grow(parts: &AttemptParts, spec: &AttemptSpec, steps: String) -> Result<Arc<Flow>, Failure> {
    let Some((flow, after)) = spec.may_grow.clone() else {
        return Err(Failure::defect("invalid", "this step may not add steps"));
    };
    let policy = parts.env.policy();
    let check = move || check::grow(&flow, [Addition { after, steps }], Some(&policy));
    let checked = parts.env.account.cpu.run(check).await.map_err(|why| Failure::defect("invalid", why.to_string()))?;
    if let Some(grown) = checked.flow {
        return Ok(grown);
    }
    let errors: Vec<_> = checked.diagnostics.iter().filter(|found| found.severity == Severity::Error).collect();
    let lines: Vec<_> =
        errors.iter().map(|error| format!("{} [{}]; {}", error.message, error.code, error.help)).collect();
    let code = errors.first().map_or("invalid", |error| &error.code);
    let message = format!("the added steps were refused: {}", lines.first().map_or("", String::as_str));
    Err(Failure::defect(code, message).with_detail(lines.join("\n")))
}
