//! Plays runs in virtual time and apart from the world, for tests and backtests.
//!
//! A play has the real driver, commit protocol and executor, over a memory store of its own. What differs is who
//! decides when things happen: every attempt is held, and the play releases one at a time, once everything else stands
//! still. So the same play always goes the same way.

pub(crate) mod backtest;
mod clock;
pub(crate) mod endings;
mod executor;
mod history;
pub(crate) mod play;
pub(crate) mod result;
pub(crate) mod test;
mod world;
