//! `secrets`: the values that the policy marks as readable.

use stepbox_core::text::{is_name, quote};

use super::{Answer, denied, host};
use crate::guest::Guest;

impl host::secrets::Host for Guest {
    async fn get(&mut self, name: String) -> Answer<String> {
        let access = &self.attempt.context.access;
        if !access.policy().secrets.get(&name).is_some_and(|secret| secret.readable) {
            let key = if is_name(&name) { &name } else { "NAME" };
            return Err(denied(format!(
                "the secret {} is not offered: it needs `secrets.{key}` with `readable = true`",
                quote(&name)
            ))
            .into());
        }
        Ok(access.secret(&name).await?)
    }
}
