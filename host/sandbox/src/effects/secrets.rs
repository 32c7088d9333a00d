//! `secrets`: the values that the policy marks as readable.

use stepbox_core::effect::EffectKind;
use stepbox_core::failure::Failure;
use stepbox_core::recording::{Message, READ_SECRET};
use stepbox_core::text::{is_name, quote};

use super::{HostResult, denied, host};
use crate::context::Attempt;
use crate::guest::Guest;

impl host::secrets::Host for Guest {
    async fn get(&mut self, name: String) -> HostResult<String> {
        let call = self.attempt.tape.begin(READ_SECRET, &name, Message::default);
        Ok(call.answer(read(&self.attempt, &name)).await?)
    }
}

async fn read(attempt: &Attempt, name: &str) -> Result<String, Failure> {
    attempt.require(&EffectKind::Secrets)?;
    let access = &attempt.context.access;
    let is_readable = access.policy().secrets.get(name).is_some_and(|secret| secret.readable);
    if !is_readable {
        let key = if is_name(name) { name } else { "NAME" };
        let message =
            format!("the secret {} is not offered: it needs `secrets.{key}` with `readable = true`", quote(name));
        return Err(denied(message));
    }
    let value = access.secret(name).await?;
    attempt.tape.note_secret_read();
    Ok(value)
}
