//! The links that deliver a signal without a token.

use std::sync::Arc;

use serde_json::Value;
use stepbox_core::json::Json;
use stepbox_core::machine::{LinkState, Machine, Operation, Requester};
use stepbox_core::types::Type;
use stepbox_store::RunId;

use super::host::Host;
use super::payload::read_payload;
use super::tenant::Tenant;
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
    /// The `prompt` of its wait, once that is open.
    pub prompt: Option<String>,
    payload: Type,
    tenant: Tenant,
}

impl SignalLink {
    /// For Stepbox's own packages. It is no part of the stable API.
    #[doc(hidden)]
    pub fn payload(&self) -> (&Type, &Tenant) {
        (&self.payload, &self.tenant)
    }
}

impl Host {
    /// What the link with `token`, the last part of a `{signals.NAME.url}`, would deliver. It is
    /// [`Error::NotFound`] unless the link is open, and [`Host::signal_link_state`] then says why.
    pub async fn signal_link(&self, token: &str) -> Result<SignalLink> {
        let (tenant, machine) = self.run_of_link(token).await?;
        let (signal, payload) = machine.open_link(token).map_err(dead_link)?;
        let mut prompt = machine.prompt_of_link(&signal).map(String::from);
        if let Some(prompt) = &mut prompt {
            tenant.env.access().mask(prompt);
        }
        Ok(SignalLink { signal, flow: machine.pinned().0.into(), prompt, payload, tenant: self.handle(tenant) })
    }

    /// Whether the link with `token` can be used, and if not, why.
    pub async fn signal_link_state(&self, token: &str) -> Result<LinkState> {
        match self.run_of_link(token).await {
            Ok((_, machine)) => Ok(machine.open_link(token).err().unwrap_or(LinkState::Open)),
            Err(Error::NotFound(_)) => Ok(LinkState::Invalid),
            Err(error) => Err(error),
        }
    }

    /// Delivers a signal through its link, which then stops working.
    pub async fn use_signal_link(&self, token: &str, payload: Value) -> Result<()> {
        let (tenant, id) = self.run_of_open_link(token).await?;
        signal_by_link(&tenant, id, token, payload.into()).await
    }

    /// As [`Host::use_signal_link`], from JSON text, keeping every digit of its numbers.
    pub async fn use_signal_link_exact(&self, token: &str, payload: &str) -> Result<()> {
        let (tenant, id) = self.run_of_open_link(token).await?;
        signal_by_link(&tenant, id, token, read_payload(&tenant.env, payload).await?).await
    }

    /// Anyone can send a token, so none wakes a run unless it is open.
    async fn run_of_open_link(&self, token: &str) -> Result<(Arc<TenantState>, RunId)> {
        let (tenant, machine) = self.run_of_link(token).await?;
        machine.open_link(token).map_err(dead_link)?;
        Ok((tenant, stored::parse_id(machine.id())?))
    }

    /// The run that `token` names, with its flow if the token may be one of its links.
    async fn run_of_link(&self, token: &str) -> Result<(Arc<TenantState>, Machine)> {
        let invalid = || dead_link(LinkState::Invalid);
        let id = token.split('.').next().and_then(RunId::parse).ok_or_else(invalid)?;
        let name = self.0.env.store.tenant_of(id).await.map_err(Error::store)?.ok_or_else(invalid)?;
        let tenant = self.0.tenant(&name).map_err(|_| invalid())?;
        let mut machine = stored::restore(&tenant.env, id).await?;
        // A run whose flow is gone has no open link, and can still say how its others ended.
        if machine.needs_flow_for_link(token)
            && let Err(error @ Error::Unavailable(_)) = tenant.catalog.flows.bind(&mut machine).await
        {
            return Err(error);
        }
        Ok((tenant, machine))
    }
}

async fn signal_by_link(tenant: &TenantState, id: RunId, token: &str, payload: Json) -> Result<()> {
    tenant.quotas.check_payload("the payload", &payload)?;
    operate(&tenant.runs, id, Operation::Link { token: token.into(), payload }, Requester::default()).await
}

fn dead_link(state: LinkState) -> Error {
    Error::NotFound(state.describe().into())
}
