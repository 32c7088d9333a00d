//! `secrets`: the values that the policy marks as readable.

use stepbox_core::effect::EffectKind;
use stepbox_core::text::{is_name, quote};

use super::{HostResult, denied, host};
use crate::guest::Guest;

impl host::secrets::Host for Guest {
    async fn get(&mut self, name: String) -> HostResult<String> {
        self.attempt.require(&EffectKind::Secrets)?;
        let access = &self.attempt.context.access;
        let is_readable = access.policy().secrets.get(&name).is_some_and(|secret| secret.readable);
        if !is_readable {
            let key = if is_name(&name) { &name } else { "NAME" };
            let message =
                format!("the secret {} is not offered: it needs `secrets.{key}` with `readable = true`", quote(&name));
            return Err(denied(message).into());
        }
        Ok(access.secret(&name).await?)
    }
}
