//! `stages`: gathers the steps that an attempt adds. They are checked together once it has succeeded.

use stepbox_core::document::MAX_BYTES;
use stepbox_core::effect::EffectKind;
use stepbox_core::failure::Failure;
use stepbox_core::json::Json;

use super::{HostResult, denied, host};
use crate::guest::Guest;

#[derive(Default)]
pub(crate) struct AddedSteps {
    steps: Vec<Json>,
    bytes: usize,
    /// It fails the attempt even if the guest ignores it.
    first_refusal: Option<Failure>,
}

impl AddedSteps {
    fn add(&mut self, text: &str, allowed: bool) -> Result<(), Failure> {
        self.bytes += text.len();
        if !allowed {
            return Err(denied(
                "steps cannot be added from a fan-out, a branch, a compensation, `finally` or a lone call",
            ));
        }
        if self.bytes > MAX_BYTES {
            let message = format!("the added steps are larger than the limit of {MAX_BYTES} bytes");
            return Err(Failure::defect("too-large", message));
        }
        let steps: Vec<Json> = serde_json::from_str(text)
            .map_err(|why| Failure::defect("invalid", format!("the added steps are not a JSON list: {why}")))?;
        self.steps.extend(steps);
        Ok(())
    }

    /// All the steps as one JSON list, if there are any.
    pub(crate) fn finish(self) -> Result<Option<String>, Failure> {
        if let Some(refusal) = self.first_refusal {
            return Err(refusal);
        }
        if self.steps.is_empty() {
            return Ok(None);
        }
        Ok(Some(Json::from(self.steps).to_string()))
    }
}

impl host::stages::Host for Guest {
    async fn append(&mut self, steps: String) -> HostResult<()> {
        let allowed = self.attempt.context.spec.may_grow.is_some();
        if let Err(refusal) = self.attempt.require(&EffectKind::Stages).and_then(|()| self.stages.add(&steps, allowed))
        {
            self.stages.first_refusal.get_or_insert_with(|| refusal.clone());
            return Err(refusal.into());
        }
        Ok(())
    }
}
