//! The handle on one tenant. The modules beside this one add its methods.

use std::sync::Arc;

use stepbox_core::history::Run;
use stepbox_core::machine::{Requester, Sighting};
use stepbox_store::ExpectedVersion;

use super::policy::Policy;
use crate::host::HostState;
use crate::tenant::TenantState;

/// A handle on one tenant. Clones share the tenant.
#[derive(Clone)]
pub struct Tenant {
    pub(super) state: Arc<TenantState>,
    pub(super) requester: Requester,
    pub(super) expected: ExpectedVersion,
    /// Keeps the host running.
    _host: Arc<HostState>,
}

impl Tenant {
    pub(super) fn new(host: Arc<HostState>, state: Arc<TenantState>) -> Self {
        Self { state, requester: Requester::default(), expected: ExpectedVersion::ANY, _host: host }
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
    pub fn acting_as(mut self, who: &str) -> Self {
        self.requester.name = Some(who.into());
        self
    }

    /// A handle whose cancel, resume, verdict, rerun or signal takes effect once on a run, however often it is sent.
    /// The key has up to 255 bytes. Using it for another request on the same run gives [`crate::Error::Conflict`].
    /// It does the same for [`Tenant::publish`], among all of the tenant's events. A start takes its key through
    /// [`crate::StartOptions::key`].
    #[must_use]
    pub fn with_idempotency_key(mut self, key: impl Into<String>) -> Self {
        self.requester.idempotency_key = Some(key.into());
        self
    }

    /// A handle whose cancel, resume, verdict, rerun or dismissal fails with [`crate::Error::Conflict`] if the run has
    /// changed since it was `seen`: someone has acted on it, other than by a signal; another of its writes is in doubt;
    /// or it has ended, parked or gone on again. A repeat under an idempotency key succeeds.
    #[must_use]
    pub fn if_unchanged(mut self, seen: &Run) -> Self {
        self.requester.seen = Some(Sighting::of(seen.status, &seen.unsettled, &seen.actions));
        self
    }

    /// A handle whose start, rerun, deploy, upload or rollback fails with [`crate::Error::Conflict`] unless `version` is
    /// still the newest of its flow, component or plug-in. 0 means that there is none. So nobody overwrites or starts what
    /// they have not seen. The repeat of a request that has taken effect succeeds.
    #[must_use]
    pub fn if_version(mut self, version: u32) -> Self {
        self.expected = ExpectedVersion(Some(version));
        self
    }
}

impl std::fmt::Debug for Tenant {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Tenant").field("name", &self.name()).finish_non_exhaustive()
    }
}
