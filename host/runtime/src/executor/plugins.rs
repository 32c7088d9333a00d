//! Puts an owner's code in the place of the `like` that an attempt was checked against.

use std::sync::Arc;

use stepbox_core::failure::Failure;
use stepbox_core::flow::plugin::find_stand_in;
use stepbox_core::flow::{Callee, Export};
use stepbox_core::json::Json;
use stepbox_core::kv::Transaction;
use stepbox_core::machine::AttemptSpec;
use stepbox_core::types::Type;
use stepbox_core::value::{conform, conform_known_fields};
use stepbox_sandbox::Outcome;

use super::attempt_host::AttemptParts;
use crate::catalog::Catalog;
use crate::error::Error;
use crate::retry;

/// The attempt as the sandbox is to make it: with the real function, and the arguments in its types.
pub(super) async fn bind(parts: &AttemptParts, catalog: &Catalog, spec: &AttemptSpec) -> Result<AttemptSpec, Failure> {
    let (Some(call), Some(export)) = (&spec.plugin, spec.callee.export()) else { return Ok(spec.clone()) };
    let unusable =
        |why: &str| Failure::defect("invalid-component", format!("plug-in `{}` cannot be used: {why}", call.path));
    let signature = match call.own() {
        None => export.signature.clone(),
        Some(own) => {
            let found = retry::while_unavailable(parts.env.clock(), || catalog.components.signature(&own.digest)).await;
            found.map_err(|why| match why {
                Error::NotFound(_) => {
                    unusable(&format!("its version {} has been deleted; resume with `--upgrade`", own.version))
                }
                why => unusable(&why.to_string()),
            })?
        }
    };
    // It fitted when it was chosen, but steps may have been added since.
    let function = find_stand_in(&export.function, &signature).map_err(|problem| unusable(&problem.message))?;
    let mut args = spec.args.clone();
    if function.input != export.function.input {
        parts.before_handling(args.size()).await;
        args = conform_known_fields(&args, &function.input).map_err(|why| {
            Failure::defect("type-mismatch", format!("the arguments do not fit plug-in `{}`: {why}", call.path))
        })?;
    }
    let callee = Callee::Function(Export { signature: Arc::clone(&signature), function, ..export.clone() });
    Ok(AttemptSpec { callee, args, ..spec.clone() })
}

/// Gives a plug-in's output the type that the flow expects, or else refuses it as the sandbox would.
pub(super) async fn conform_output(parts: &AttemptParts, outcome: &mut Outcome, wanted: &Type) {
    let Ok(output) = &outcome.result else { return };
    parts.before_handling(Json::size(output)).await;
    outcome.result = conform(output, wanted)
        .map_err(|why| Failure::defect("invalid-output", format!("the output does not fit: {why}")));
    if outcome.result.is_err() {
        outcome.cut_short = true;
        outcome.kv = Transaction::default();
    }
}
