//! `stages`: gathers the steps that an attempt adds. They are checked together once it has succeeded.

use stepbox_core::document::MAX_BYTES;
use stepbox_core::effect::EffectKind;
use stepbox_core::failure::Failure;
use stepbox_core::json::Json;
use stepbox_core::recording::Message;

use super::{HostResult, denied, host};
use crate::context::Attempt;
use crate::guest::Guest;

#[derive(Default)]
pub(crate) struct AddedSteps {
    steps: Vec<Json>,
    bytes: usize,
    /// It fails the attempt even if the guest ignores it.
    first_refusal: Option<Failure>,
}

impl AddedSteps {
    fn add(&mut self, text: &str) -> Result<(), Failure> {
        self.bytes += text.len();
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
        let call = self.attempt.tape.begin("stages.append", "", || Message::of_bytes(steps.as_bytes()));
        let allowed = call.answer(async { check_may_append(&self.attempt) }).await;
        if let Err(refusal) = allowed.and_then(|()| self.stages.add(&steps)) {
            self.stages.first_refusal.get_or_insert_with(|| refusal.clone());
            return Err(refusal.into());
        }
        Ok(())
    }
}

fn check_may_append(attempt: &Attempt) -> Result<(), Failure> {
    attempt.require(&EffectKind::Stages)?;
    if attempt.context.spec.may_grow.is_none() {
        return Err(denied("steps cannot be added from a fan-out, a branch, a compensation, `finally` or a lone call"));
    }
    Ok(())
}
