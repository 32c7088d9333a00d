//! The tokens and hook secrets of all tenants, by their hashes.
//!
//! Only a SHA-256 is looked up, so the time that this takes says nothing of any secret.

use std::collections::HashMap;
use std::sync::Arc;

use stepbox_core::policy::{Policy, Role};

use crate::error::{Error, Result};

type Hash = [u8; 32];

pub(crate) struct TokenHolder {
    pub tenant: String,
    pub name: String,
    pub role: Role,
}

pub(crate) struct HookHolder {
    pub tenant: String,
    pub name: String,
    pub flow: String,
}

#[derive(Default)]
pub(crate) struct Credentials {
    pub tokens: HashMap<Hash, TokenHolder>,
    pub hooks: HashMap<Hash, HookHolder>,
    /// By tenant, the policy that its entries came from.
    policies: HashMap<String, Arc<Policy>>,
}

impl Credentials {
    /// Puts those of `policy` in place of the tenant's, unless another tenant has one of them.
    pub(crate) fn set(&mut self, tenant: &str, policy: &Arc<Policy>) -> Result<()> {
        self.check(tenant, policy)?;
        self.remove(tenant);
        for token in &policy.tokens {
            let holder = TokenHolder { tenant: tenant.into(), name: token.name.clone(), role: token.role };
            self.tokens.insert(token.sha256, holder);
        }
        for (name, hook) in &policy.triggers.hooks {
            let holder = HookHolder { tenant: tenant.into(), name: name.clone(), flow: hook.flow.clone() };
            self.hooks.insert(hook.sha256, holder);
        }
        self.policies.insert(tenant.into(), policy.clone());
        Ok(())
    }

    pub(crate) fn check(&self, tenant: &str, policy: &Policy) -> Result<()> {
        for hash in policy.hashes() {
            let token_owner = self.tokens.get(hash).map(|token| &token.tenant);
            let hook_owner = self.hooks.get(hash).map(|hook| &hook.tenant);
            if let Some(other) = token_owner.or(hook_owner).filter(|owner| *owner != tenant) {
                return Err(Error::Conflict(format!("tenants `{tenant}` and `{other}` have a token in common")));
            }
        }
        Ok(())
    }

    pub(crate) fn remove(&mut self, tenant: &str) {
        let Some(policy) = self.policies.remove(tenant) else { return };
        for hash in policy.hashes() {
            self.tokens.remove(hash);
            self.hooks.remove(hash);
        }
    }

    /// Takes back [`Self::set`], unless the tenant has had a later one.
    pub(crate) fn remove_if_from(&mut self, tenant: &str, policy: &Arc<Policy>) {
        if self.policies.get(tenant).is_some_and(|current| Arc::ptr_eq(current, policy)) {
            self.remove(tenant);
        }
    }
}
