//! Bounds how much of one costly kind of request a tenant has under way.

use std::collections::HashMap;
use std::sync::Arc;

use axum::http::StatusCode;
use parking_lot::Mutex;
use stepbox::Tenant;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::problem::{Answer, Problem};

pub(crate) struct Turns {
    what: &'static str,
    at_once: usize,
    tenants: Mutex<HashMap<String, Arc<Semaphore>>>,
}

impl Turns {
    pub(crate) fn new(what: &'static str, at_once: usize) -> Arc<Self> {
        Arc::new(Self { what, at_once, tenants: Mutex::default() })
    }

    pub(crate) fn take(&self, tenant: &Tenant) -> Answer<OwnedSemaphorePermit> {
        let turns = self
            .tenants
            .lock()
            .entry(tenant.name().into())
            .or_insert_with(|| Semaphore::new(self.at_once).into())
            .clone();
        let busy = |_| {
            Problem::new(
                StatusCode::TOO_MANY_REQUESTS,
                format!("the tenant already has {} {} under way", self.at_once, self.what),
            )
        };
        turns.try_acquire_owned().map_err(busy)
    }
}
