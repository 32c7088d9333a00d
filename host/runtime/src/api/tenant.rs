//! The handle on one tenant. The modules beside this one add its methods.

use std::sync::Arc;

use super::policy::Policy;
use crate::host::HostState;
use crate::tenant::TenantState;

/// A handle on one tenant. Clones share the tenant.
#[derive(Clone)]
pub struct Tenant {
    pub(super) state: Arc<TenantState>,
    pub(super) actor: Option<String>,
    /// Keeps the host running.
    _host: Arc<HostState>,
}

impl Tenant {
    pub(super) fn new(host: Arc<HostState>, state: Arc<TenantState>) -> Self {
        Self { state, actor: None, _host: host }
    }

    /// The tenant's name.
    pub fn name(&self) -> &str {
        &self.state.env.name
    }

    /// The policy in force.
    pub fn policy(&self) -> Policy {
        Policy(self.state.env.policy())
    }

    /// A handle whose cancels, resumes, verdicts and signals the history credits to `who`.
    #[must_use]
    pub fn acting_as(self, who: &str) -> Self {
        Self { actor: Some(who.into()), ..self }
    }
}

impl std::fmt::Debug for Tenant {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Tenant").field("name", &self.name()).finish_non_exhaustive()
    }
}
