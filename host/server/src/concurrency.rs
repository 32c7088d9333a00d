//! Keeps costly requests from holding up others.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use parking_lot::Mutex;
use stepbox::Tenant;
use stepbox_core::rate::TokenBucket;
use stepbox_core::units::Rate;

use crate::problem::{ApiResult, Problem};

/// Limits how many requests of one kind each tenant, or each owner of a plug-in, may have in progress.
pub(crate) struct ConcurrencyLimit {
    /// What the requests are called in a refusal, such as `uploads`.
    kind: &'static str,
    limit: usize,
    /// Only those that have any.
    under_way: Mutex<HashMap<String, usize>>,
}

/// Limits how often each owner of a plug-in may do something.
pub(crate) struct OwnersRate {
    kind: &'static str,
    per_minute: u32,
    buckets: Mutex<HashMap<String, TokenBucket>>,
}

impl OwnersRate {
    pub(crate) fn new(kind: &'static str, per_minute: u32) -> Arc<Self> {
        Arc::new(Self { kind, per_minute, buckets: Mutex::default() })
    }

    pub(crate) fn take(&self, tenant: &Tenant, owner: &str) -> ApiResult<()> {
        let now = Instant::now();
        let mut buckets = self.buckets.lock();
        buckets.retain(|_, bucket| !bucket.is_full(now));
        let bucket = buckets.entry(format!("{}/{owner}", tenant.name())).or_default();
        bucket.take(Rate { count: self.per_minute, per: Duration::from_secs(60) }, now).map_err(|_| {
            let detail = format!("an owner makes at most {} {} a minute", self.per_minute, self.kind);
            Problem::new(StatusCode::TOO_MANY_REQUESTS, detail)
        })
    }
}

/// A request counts until this is dropped.
pub(crate) struct Permit {
    limit: Arc<ConcurrencyLimit>,
    holder: String,
}

impl ConcurrencyLimit {
    pub(crate) fn new(kind: &'static str, limit: usize) -> Arc<Self> {
        Arc::new(Self { kind, limit, under_way: Mutex::default() })
    }

    /// Refuses with 429 if the tenant is at its limit.
    pub(crate) fn try_acquire(self: &Arc<Self>, tenant: &Tenant) -> ApiResult<Permit> {
        self.acquire_for("tenant", tenant.name().into())
    }

    pub(crate) fn try_acquire_for_owner(self: &Arc<Self>, tenant: &Tenant, owner: &str) -> ApiResult<Permit> {
        self.acquire_for("owner", format!("{}/{owner}", tenant.name()))
    }

    fn acquire_for(self: &Arc<Self>, who: &str, holder: String) -> ApiResult<Permit> {
        let mut under_way = self.under_way.lock();
        let count = under_way.entry(holder.clone()).or_default();
        if *count == self.limit {
            let detail = format!("the {who} already has {} {} under way", self.limit, self.kind);
            return Err(Problem::new(StatusCode::TOO_MANY_REQUESTS, detail));
        }
        *count += 1;
        Ok(Permit { limit: self.clone(), holder })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut under_way = self.limit.under_way.lock();
        match under_way.get_mut(&self.holder) {
            Some(count) if *count > 1 => *count -= 1,
            _ => _ = under_way.remove(&self.holder),
        }
    }
}
