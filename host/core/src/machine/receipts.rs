//! Makes an operation that comes again under one idempotency key take effect once.

use sha2::{Digest, Sha256};

use super::operations::{Operation, Rejection, conflict};
use super::state::Receipt;
use super::{Machine, StepRef};
use crate::text::quote;

/// How many idempotency keys of operations a run remembers.
const MAX_RECEIPTS: usize = 1000;

impl Receipt {
    pub(super) fn of(key: String, operation: &Operation) -> Self {
        let request = match operation {
            Operation::Cancel => "cancel".to_owned(),
            Operation::Resume { upgrade, .. } => format!("resume {}", upgrade.is_some()),
            Operation::Resolve { verdict, step } => {
                let output = verdict.output().unwrap_or_default().with_sorted_keys();
                format!("resolve {} {} {output}", describe(step), verdict.name())
            }
            Operation::Rerun(_) => "rerun".to_owned(),
            Operation::Dismiss => "dismiss".to_owned(),
            Operation::Admit(_) | Operation::Debounce(_) | Operation::Displace(_) => "the host's own".to_owned(),
            Operation::Signal { name, payload, wait } => {
                format!("signal {name:?} {} {}", describe(wait), payload.with_sorted_keys())
            }
            Operation::Link { token, payload } => format!("link {token:?} {}", payload.with_sorted_keys()),
        };
        let started = if let Operation::Rerun(run) = operation { Some(run.id().to_owned()) } else { None };
        Self { key, fingerprint: hex::encode(&Sha256::digest(request)[..16]), started }
    }
}

fn describe(step: &Option<StepRef>) -> String {
    let Some(step) = step else { return "null".into() };
    let entry = serde_json::json!((&step.step, step.visit, step.item, step.compensation));
    let attempt = step.attempt.map(|attempt| format!(" attempt {attempt}")).unwrap_or_default();
    format!("{entry}{attempt}")
}

impl Machine {
    fn receipt(&self, key: &str) -> Option<&Receipt> {
        self.tables.receipts.iter().map(|(_, receipt)| receipt).find(|receipt| receipt.key == key)
    }

    /// Whether an operation has been carried out under `key`.
    pub fn has_receipt(&self, key: &str) -> bool {
        self.receipt(key).is_some()
    }

    /// The run that a rerun under `key` started.
    pub fn rerun_under(&self, key: &str) -> Option<&str> {
        self.receipt(key)?.started.as_deref()
    }

    /// Whether the operation of `receipt` has been carried out already. It is refused if its key was used for another.
    pub(super) fn is_repeat(&self, receipt: &Receipt) -> Result<bool, Rejection> {
        match self.receipt(&receipt.key) {
            None => Ok(false),
            Some(earlier) if earlier.fingerprint == receipt.fingerprint => Ok(true),
            Some(_) => {
                Err(conflict(format!("the key {} was used for another request on this run", quote(&receipt.key))))
            }
        }
    }

    pub(super) fn keep_receipt(&mut self, receipt: Receipt) {
        self.tables.receipts.insert_keeping_newest(self.head.next_serial(), receipt, MAX_RECEIPTS);
    }
}
