//! `stages`: gathers the steps that an attempt adds. They are checked together once it has succeeded.

use serde_json::Value;
use stepbox_core::document::MAX_BYTES;
use stepbox_core::failure::Failure;

use super::{Answer, denied, host};
use crate::guest::Guest;

#[derive(Default)]
pub(crate) struct Additions {
    steps: Vec<Value>,
    bytes: usize,
    /// The first refusal, which fails the attempt even if the guest ignores it.
    refused: Option<Failure>,
}

impl Additions {
    fn add(&mut self, text: &str, allowed: bool) -> Result<(), Failure> {
        self.bytes += text.len();
        if !allowed {
            return Err(denied(
                "steps cannot be added from a fan-out, a branch, a compensation, `finally` or a lone call".into(),
            ));
        } else if self.bytes > MAX_BYTES {
            return Err(Failure::defect(
                "too-large",
                format!("the added steps are larger than the limit of {MAX_BYTES} bytes"),
            ));
        }
        let steps: Vec<Value> = serde_json::from_str(text)
            .map_err(|why| Failure::defect("invalid", format!("the added steps are not a JSON list: {why}")))?;
        self.steps.extend(steps);
        Ok(())
    }

    pub(crate) fn finish(self) -> Result<Option<String>, Failure> {
        self.refused.map_or_else(|| Ok((!self.steps.is_empty()).then(|| Value::Array(self.steps).to_string())), Err)
    }
}

impl host::stages::Host for Guest {
    async fn append(&mut self, steps: String) -> Answer<()> {
        let added = self.stages.add(&steps, self.attempt.context.spec.may_grow.is_some());
        Ok(added.inspect_err(|refusal| _ = self.stages.refused.get_or_insert_with(|| refusal.clone()))?)
    }
}
