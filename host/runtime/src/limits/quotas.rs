//! What a tenant has used of its policy's quotas.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use stepbox_core::json::Json;
use stepbox_core::units::show_size;
use stepbox_store::Usage;

use super::rate::TokenBucket;
use crate::env::TenantEnv;
use crate::error::{Error, Result};

pub(crate) struct Quotas {
    env: Arc<TenantEnv>,
    /// As of the latest commit or refresh.
    usage: Mutex<Usage>,
    starts: TokenBucket,
}

impl Quotas {
    pub(crate) async fn load(env: Arc<TenantEnv>) -> Result<Self> {
        let usage = env.store().usage(&env.name).await.map_err(Error::store)?;
        Ok(Self { env, usage: usage.into(), starts: TokenBucket::default() })
    }

    pub(crate) fn usage(&self) -> Usage {
        *self.usage.lock()
    }

    pub(crate) fn set_usage(&self, usage: Usage) {
        *self.usage.lock() = usage;
    }

    pub(crate) async fn refresh(&self) {
        match self.env.store().usage(&self.env.name).await {
            Ok(usage) => self.set_usage(usage),
            Err(error) => tracing::debug!(tenant = &*self.env.name, %error, "usage is stale until the next commit"),
        }
    }

    fn stored_bytes(&self) -> u64 {
        self.usage().bytes.max(0) as u64
    }

    /// Refuses to store `more` bytes past the quota.
    pub(crate) fn check_storage(&self, more: u64) -> Result<()> {
        let limit = self.env.policy().limits.storage;
        if self.stored_bytes() + more >= limit {
            let message = format!("the tenant's storage is full: `limits.storage` is {}", show_size(limit));
            return Err(Error::OverQuota { message, retry_after: Duration::from_secs(60) });
        }
        Ok(())
    }

    /// Runs under way may finish past `limit`, but not grow without end.
    pub(crate) fn has_stored_twice(&self, limit: u64) -> bool {
        self.stored_bytes() / 2 > limit
    }

    pub(crate) fn check_payload(&self, what: &str, value: &Json) -> Result<()> {
        let size = value.size();
        let limit = self.env.policy().limits.payload;
        if size > limit {
            return Err(Error::TooLarge(format!("{what} is {size} bytes, and `limits.payload` allows {limit}")));
        }
        Ok(())
    }

    /// Counts the start of a run against the rate, if the other quotas have room for it.
    pub(crate) fn admit_start(&self) -> Result<()> {
        let limits = &self.env.policy().limits;
        if self.usage().unfinished.max(0) as u64 >= limits.unfinished {
            let message =
                format!("the tenant has the {} unfinished runs that `limits.unfinished` allows", limits.unfinished);
            return Err(Error::OverQuota { message, retry_after: Duration::from_secs(1) });
        }
        self.check_storage(0)?;
        if let Some(rate) = limits.rate
            && let Err(retry_after) = self.starts.take(rate, self.env.clock().instant())
        {
            let message = "runs are starting faster than `limits.rate` allows".into();
            return Err(Error::OverQuota { message, retry_after });
        }
        Ok(())
    }
}
