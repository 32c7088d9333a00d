//! Finds the `[[http]]` entry that allows a request.

use stepbox_core::failure::Failure;
use stepbox_core::policy::{HttpAccess, HttpRefusal, HttpRule};

use super::Request;
use crate::effects::denied;

#[derive(Clone, Copy)]
pub(super) struct Grant {
    /// The index of the `[[http]]` entry.
    pub entry: usize,
    /// Whether the request counts as a read or as a write.
    pub access: HttpAccess,
}

/// `may_write` is whether the request came through a writing interface.
pub(super) fn find_grant(rules: &[HttpRule], request: &Request, may_write: bool) -> Result<Grant, Failure> {
    // An entry that allows reads is the operator's word that a GET changes nothing, whichever interface sends it.
    let candidates: &[HttpAccess] = match (request.has_safe_method(), may_write) {
        (true, true) => &[HttpAccess::Read, HttpAccess::Write],
        (true, false) => &[HttpAccess::Read],
        (false, true) => &[HttpAccess::Write],
        (false, false) => &[],
    };
    let mut closest_refusal = None;
    for &access in candidates {
        for (entry, rule) in rules.iter().enumerate() {
            if !rule.origin.covers(&request.url) {
                continue;
            }
            let Err(refusal) = rule.check(access, request.method.as_str(), &request.url) else {
                return Ok(Grant { entry, access });
            };
            // An entry that has the effect, but not the method or the path, is the one that was meant.
            if matches!(closest_refusal, None | Some(HttpRefusal::Effects)) {
                closest_refusal = Some(refusal);
            }
        }
    }
    Err(explain_denial(request, closest_refusal))
}

fn explain_denial(request: &Request, refusal: Option<HttpRefusal>) -> Failure {
    let target = request.target();
    denied(match refusal {
        None => {
            let origin = request.url.origin().ascii_serialization();
            format!("{target} is denied: no `[[http]]` entry has `origin = \"{origin}\"`")
        }
        Some(HttpRefusal::Effects) => {
            let effect = request.effect();
            format!("{target} is denied: its `[[http]]` entry needs \"{}\" in `effects`", effect.name())
        }
        Some(HttpRefusal::Methods) => format!("{target} is denied by `methods` in its `[[http]]` entry"),
        Some(HttpRefusal::Paths) => format!("{target} is denied by `paths` in its `[[http]]` entry"),
    })
}
