//! The tests' Rust guests. Each feature makes one.

#[cfg(feature = "add")]
mod add;
#[cfg(feature = "conformance")]
mod conformance;
#[cfg(feature = "conformance")]
#[path = "../../../../host/cli/templates/rust/src/failures.rs"]
mod failures;
#[cfg(any(feature = "add", feature = "work"))]
#[path = "../../../../host/cli/templates/rust/src/heap.rs"]
mod heap;
#[cfg(feature = "probe")]
mod probe;
#[cfg(feature = "replayed")]
mod replayed;
#[cfg(feature = "script")]
mod script;
#[cfg(feature = "work")]
mod work;

#[cfg(feature = "conformance")]
use conformance::stepbox;
