//! What a tenant has used of its policy's quotas.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use stepbox_core::json::Json;
use stepbox_core::machine::Storage;
use stepbox_core::rate::TokenBucket;
use stepbox_core::units::show_size;
use stepbox_store::Usage;

use crate::env::TenantEnv;
use crate::error::{Error, Result};

/// On a shared store, how old the usage may be when a request is judged by it.
const MAX_AGE: Duration = Duration::from_secs(2);
/// More runs than all hosts can start in that time.
const MAX_UNSEEN_STARTS: u64 = 100_000;

pub(crate) struct Quotas {
    env: Arc<TenantEnv>,
    /// As of the latest commit or refresh.
    bytes: AtomicI64,
    unfinished: AtomicI64,
    updated_at: Mutex<Instant>,
    /// Lets one read serve all who find the usage old at once.
    refreshing: tokio::sync::Mutex<()>,
    has_committed: AtomicBool,
    starts: Mutex<TokenBucket>,
}

impl Quotas {
    pub(crate) async fn load(env: Arc<TenantEnv>) -> Result<Self> {
        let usage = env.store().usage(&env.name).await.map_err(Error::store)?;
        Ok(Self {
            bytes: usage.bytes.into(),
            unfinished: usage.unfinished.into(),
            updated_at: env.clock().instant().into(),
            refreshing: Default::default(),
            has_committed: false.into(),
            starts: Mutex::default(),
            env,
        })
    }

    pub(crate) fn usage(&self) -> Usage {
        Usage { bytes: self.bytes.load(Ordering::Relaxed), unfinished: self.unfinished.load(Ordering::Relaxed) }
    }

    fn set_usage(&self, usage: Usage) {
        self.bytes.store(usage.bytes, Ordering::Relaxed);
        self.unfinished.store(usage.unfinished, Ordering::Relaxed);
    }

    /// Takes the usage that a commit has answered with.
    pub(crate) fn committed(&self, usage: Usage) {
        self.set_usage(usage);
        self.has_committed.store(true, Ordering::Relaxed);
        if self.env.store().is_shared() {
            *self.updated_at.lock() = self.env.clock().instant();
        }
    }

    /// Whether this host has committed anything of the tenant's since the last call.
    pub(crate) fn take_has_committed(&self) -> bool {
        self.has_committed.swap(false, Ordering::Relaxed)
    }

    pub(crate) async fn refresh(&self) {
        match self.env.store().usage(&self.env.name).await {
            Ok(usage) => self.set_usage(usage),
            Err(error) => tracing::debug!(tenant = &*self.env.name, %error, "usage is stale until the next commit"),
        }
        *self.updated_at.lock() = self.env.clock().instant();
    }

    /// Other hosts change the usage too. It is read only when it is needed, so that an idle tenant costs nothing.
    pub(crate) async fn refresh_if_old(&self) {
        let is_old = || self.env.clock().instant() > *self.updated_at.lock() + MAX_AGE;
        if self.env.store().is_shared() && is_old() {
            let refresh_once = async {
                let _refreshing = self.refreshing.lock().await;
                if is_old() {
                    self.refresh().await;
                }
            };
            Box::pin(refresh_once).await;
        }
    }

    fn stored_bytes(&self) -> u64 {
        self.usage().bytes.max(0) as u64
    }

    /// Refuses to store `more` bytes past the quota.
    pub(crate) fn check_storage(&self, more: u64) -> Result<()> {
        let limit = self.env.policy().limits.storage;
        if self.stored_bytes() + more >= limit {
            let (stored, limit) = (show_size(self.stored_bytes()), show_size(limit));
            let message = format!(
                "the tenant's storage is full: it has stored {stored}, and `limits.storage` is {limit}; \
                 delete runs, or raise the limit"
            );
            return Err(Error::OverQuota { message, retry_after: Duration::from_secs(60) });
        }
        Ok(())
    }

    /// As [`Self::check_storage`], for a request. That is judged by what other hosts have stored too.
    pub(crate) async fn check_current_storage(&self, more: u64) -> Result<()> {
        self.refresh_if_old().await;
        self.check_storage(more)
    }

    /// Runs under way may finish past `limit`, but not grow without end.
    pub(crate) fn storage(&self, limit: u64) -> Storage {
        match self.stored_bytes() {
            bytes if bytes / 2 > limit => Storage::Exhausted,
            bytes if bytes >= limit => Storage::Full,
            _ => Storage::HasRoom,
        }
    }

    /// `limits.unfinished`, for the store to hold a start to. Far below it, that would only make hosts take turns.
    pub(crate) fn max_unfinished(&self) -> Option<u64> {
        let limit = self.env.policy().limits.unfinished;
        (self.usage().unfinished.max(0) as u64 + MAX_UNSEEN_STARTS >= limit).then_some(limit)
    }

    pub(crate) fn check_payload(&self, what: &str, value: &Json) -> Result<()> {
        self.check_payload_size(what, value.size())
    }

    pub(crate) fn check_payload_size(&self, what: &str, size: u64) -> Result<()> {
        let limit = self.env.policy().limits.payload;
        if size > limit {
            return Err(Error::TooLarge(format!("{what} is {size} bytes, and `limits.payload` allows {limit}")));
        }
        Ok(())
    }

    /// Counts the start of a run against the rate, if the other quotas have room for it.
    pub(crate) fn admit_start(&self) -> Result<()> {
        if self.usage().unfinished.max(0) as u64 >= self.env.policy().limits.unfinished {
            return Err(Error::too_many_unfinished());
        }
        self.admit_start_that_may_join()
    }

    /// For one that may add no run. If it does add one, its commit is held to `limits.unfinished`.
    pub(crate) fn admit_start_that_may_join(&self) -> Result<()> {
        let limits = &self.env.policy().limits;
        self.check_storage(0)?;
        if let Some(rate) = limits.rate
            && let Err(retry_after) = self.starts.lock().take(rate, self.env.clock().instant())
        {
            let message = "runs are starting faster than `limits.rate` allows".into();
            return Err(Error::OverQuota { message, retry_after });
        }
        Ok(())
    }
}
