//! `context`: which attempt this is.

use super::host;
use crate::guest::Guest;

impl host::context::Host for Guest {
    async fn run_id(&mut self) -> String {
        self.attempt.context.run.to_string()
    }

    async fn step(&mut self) -> String {
        self.attempt.context.spec.step.clone()
    }

    async fn attempt(&mut self) -> u32 {
        self.attempt.context.spec.number
    }

    async fn idempotency_key(&mut self) -> String {
        self.attempt.key_for_guest().into()
    }

    async fn log(&mut self, message: String) {
        self.attempt.log.line(&message);
    }
}
