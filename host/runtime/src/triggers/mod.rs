//! Starts runs from schedules and JetStream. Each run has an idempotency key that names its cause, so any number of
//! hosts can do this side by side.

mod consumer;
mod cron;
mod jetstream;
pub(crate) mod supervisor;
