//! The links that deliver a signal without a token.

use std::sync::Arc;

use serde_json::Value;
use serde_json::value::RawValue;
use stepbox_core::json::Json;
use stepbox_core::machine::Operation;
use stepbox_core::types::Type;
use stepbox_store::RunId;

use super::host::Host;
use super::start::read_exact;
use crate::error::{Error, Result};
use crate::runs::operate::operate;
use crate::runs::stored;
use crate::tenant::TenantState;

/// What an unused signal link delivers.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct SignalLink {
    /// The signal's name.
    pub signal: String,
    /// The name of the run's flow.
    pub flow: String,
    payload: Type,
    limit: u64,
}

impl SignalLink {
    /// For Stepbox's own packages. It is no part of the stable API.
    #[doc(hidden)]
    pub fn payload(&self) -> (&Type, u64) {
        (&self.payload, self.limit)
    }
}

impl Host {
    /// What the link with `token`, the last part of a `{signals.NAME.url}`, would deliver.
    pub async fn signal_link(&self, token: &str) -> Result<SignalLink> {
        let (tenant, id) = self.link_owner(token).await?;
        let (mut machine, _) = stored::restore(&tenant.env, id).await?;
        if !machine.may_know_link(token) {
            return Err(no_link());
        }
        match tenant.catalog.flows.bind(&mut machine).await {
            Ok(_) => {}
            Err(error @ Error::Unavailable(_)) => return Err(error),
            Err(_) => return Err(no_link()),
        }
        let (signal, payload) = machine.link(token).ok_or_else(no_link)?;
        Ok(SignalLink { signal, flow: machine.pinned().0.into(), payload, limit: tenant.env.policy().limits.payload })
    }

    /// Delivers a signal through its link, which then stops working.
    pub async fn use_signal_link(&self, token: &str, payload: Value) -> Result<()> {
        self.signal_by_link(token, payload.into()).await
    }

    /// As [`Host::use_signal_link`], keeping every digit of the payload's numbers.
    pub async fn use_signal_link_exact(&self, token: &str, payload: &RawValue) -> Result<()> {
        self.signal_by_link(token, read_exact("the payload", payload)?).await
    }

    async fn signal_by_link(&self, token: &str, payload: Json) -> Result<()> {
        self.signal_link(token).await?;
        let (tenant, id) = self.link_owner(token).await?;
        tenant.quotas.check_payload("the payload", &payload)?;
        operate(&tenant.runs, id, Operation::Link { token: token.into(), payload }, None).await
    }

    async fn link_owner(&self, token: &str) -> Result<(Arc<TenantState>, RunId)> {
        let id = token.split('.').next().and_then(RunId::parse).ok_or_else(no_link)?;
        let name = self.0.env.store.tenant_of(id).await.map_err(Error::store)?.ok_or_else(no_link)?;
        Ok((self.0.tenant(&name).map_err(|_| no_link())?, id))
    }
}

fn no_link() -> Error {
    Error::NotFound("this link is not valid, or has been used".into())
}
