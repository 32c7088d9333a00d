//! Keeps costly requests from holding up others.

use std::collections::HashMap;
use std::sync::Arc;

use axum::http::StatusCode;
use parking_lot::Mutex;
use stepbox::Tenant;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::problem::{ApiResult, Problem};

/// Limits how many requests of one kind each tenant may have in progress.
pub(crate) struct ConcurrencyLimit {
    /// What the requests are called in a refusal, such as `uploads`.
    kind: &'static str,
    per_tenant: usize,
    semaphores: Mutex<HashMap<String, Arc<Semaphore>>>,
}

impl ConcurrencyLimit {
    pub(crate) fn new(kind: &'static str, per_tenant: usize) -> Self {
        Self { kind, per_tenant, semaphores: Mutex::default() }
    }

    /// Refuses with 429 if the tenant is at its limit. The request counts until the permit is dropped.
    pub(crate) fn try_acquire(&self, tenant: &Tenant) -> ApiResult<OwnedSemaphorePermit> {
        self.semaphore_of(tenant).try_acquire_owned().map_err(|_| {
            let detail = format!("the tenant already has {} {} under way", self.per_tenant, self.kind);
            Problem::new(StatusCode::TOO_MANY_REQUESTS, detail)
        })
    }

    fn semaphore_of(&self, tenant: &Tenant) -> Arc<Semaphore> {
        let mut semaphores = self.semaphores.lock();
        semaphores.entry(tenant.name().into()).or_insert_with(|| Arc::new(Semaphore::new(self.per_tenant))).clone()
    }
}
