//! Starts runs from schedules and JetStream. Each run has an idempotency key that names its cause, so any number of
//! hosts can do this side by side.

mod consumer;
mod cron;
pub(crate) mod delivery;
mod jetstream;
pub(crate) mod signature;
pub(crate) mod supervisor;
