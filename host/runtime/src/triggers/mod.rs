//! Starts runs from schedules, events and JetStream. Each run has an idempotency key that names its cause, so any
//! number of hosts can do this side by side.

mod consumer;
mod cron;
pub(crate) mod delivery;
pub(crate) mod events;
mod jetstream;
pub(crate) mod schedules;
pub(crate) mod signature;
pub(crate) mod supervisor;
