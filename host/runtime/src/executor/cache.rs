//! The cache of steps' outputs.

use std::time::Duration;

use sha2::{Digest, Sha256};
use stepbox_core::blob::handles_in;
use stepbox_core::flow::{Callee, Export};
use stepbox_core::json::Json;
use stepbox_core::machine::{AttemptResult, AttemptSpec};
use stepbox_core::protocol::CacheEntry;
use stepbox_core::types::Type;
use stepbox_core::units::after;

use super::attempt_host::AttemptParts;

/// It covers all that decides the output, which for a plug-in is converted to the type `wanted`.
/// Stored entries have it, so the way that it is made must not change.
pub(super) fn key(spec: &AttemptSpec, wanted: &Type) -> Option<[u8; 32]> {
    let callee = match &spec.callee {
        Callee::Function(Export { signature, function, effects, is_narrowed, .. }) => {
            let narrowed = effects.iter().map(|effect| format!(" +{}", effect.name()));
            let narrowed =
                if *is_narrowed { format!(" narrowed{}", narrowed.collect::<String>()) } else { String::new() };
            // A command is told its component's name, and some choose by it what to do.
            let name = spec.callee.component().filter(|_| stepbox_sandbox::is_command(function));
            let named = name.map(|name| format!(" named {name}")).unwrap_or_default();
            format!("{} {:?} {}{narrowed}{named}", signature.digest, function.interface, function.name)
        }
        Callee::Http(call) => format!("http {:?} {:?}", call.accept, call.body_type.as_ref().map(ToString::to_string)),
        Callee::Mail | Callee::Flow { .. } => return None,
    };
    let owner = spec.plugin.as_ref().map(|call| format!(" of {:?} as {}", call.path, wanted)).unwrap_or_default();
    Some(Sha256::digest(format!("{callee}{owner} {}", spec.args.with_sorted_keys())).into())
}

/// A cache that cannot be read is a miss.
pub(super) async fn look_up(parts: &AttemptParts, key: [u8; 32]) -> Option<AttemptResult> {
    let env = &parts.env;
    let output = env.store().cached(&env.name, key, env.clock().now()).await.ok()??;
    parts.before_handling(output.len() as u64).await;
    Some(AttemptResult::cached(output.parse::<Json>().ok()?.compacted()))
}

/// Keeps `output`, which has the type `ty`, for the time `keep`.
pub(super) fn entry(parts: &AttemptParts, key: [u8; 32], output: &Json, ty: &Type, keep: Duration) -> CacheEntry {
    let blobs = handles_in(output, ty).iter().map(|blob| *blob.hash()).collect();
    CacheEntry { key, output: output.to_string(), expires: after(parts.env.clock().now(), keep), blobs }
}
