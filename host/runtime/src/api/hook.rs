//! Webhooks: a secret that starts one flow, and can do nothing else.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use sha2::{Digest, Sha256};
use stepbox_core::flow::Trigger;
use stepbox_core::machine::Start;
use stepbox_core::types::Type;
use subtle::ConstantTimeEq;

use super::host::Host;
use super::tenant::Tenant;
use crate::error::{Error, Result};
use crate::runs::start;

/// A webhook whose secret has been recognised. See [`Host::hook`].
#[derive(Debug, Clone)]
pub struct Hook {
    tenant: Tenant,
    name: String,
    flow: String,
}

fn no_hook() -> Error {
    Error::NotFound("there is no such hook".into())
}

impl Host {
    /// The hook whose URL ends in `secret`.
    pub fn hook(&self, secret: &str) -> Result<Hook> {
        let (hash, mut found) = (Sha256::digest(secret), None);
        // Every entry is compared, in constant time.
        for tenant in self.tenants() {
            for (name, grant) in
                tenant.state.env.policy().triggers.hooks.iter().filter(|(_, grant)| grant.sha256.ct_eq(&hash).into())
            {
                found = Some(Hook { tenant: tenant.clone(), name: name.clone(), flow: grant.flow.clone() });
            }
        }
        found.ok_or_else(no_hook)
    }
}

impl Hook {
    /// The most bytes that a body may have.
    pub fn body_limit(&self) -> u64 {
        self.tenant.state.env.policy().limits.payload
    }

    /// Starts the hook's flow with a request, and returns the run's id once it is on disk. A repeated delivery gives
    /// the first one's run.
    pub async fn deliver(&self, headers: Vec<(String, String)>, body: &[u8]) -> Result<String> {
        let runs = &self.tenant.state.runs;
        let deployed = runs
            .catalog
            .flows
            .newest(&self.flow)
            .await
            .map_err(|why| if let Error::NotFound(_) = why { no_hook() } else { why })?;
        let mut hooks = deployed
            .flow
            .triggers
            .iter()
            .filter_map(|trigger| if let Trigger::Hook(hook) = trigger { Some(hook) } else { None });
        let hook = hooks.find(|hook| hook.name == self.name).ok_or_else(no_hook)?;

        let mut joined = BTreeMap::<String, String>::new();
        for (name, value) in headers {
            joined.entry(name.to_lowercase()).and_modify(|earlier| *earlier += &format!(", {value}")).or_insert(value);
        }
        let key = hook.dedupe.as_ref().map(|header| {
            let id = joined
                .get(header)
                .filter(|id| !id.is_empty())
                .ok_or_else(|| Error::Invalid(format!("the header `{header}` is missing")))?;
            Ok(format!("hook:{}:{id}", self.name))
        });
        let start = Start { key: key.transpose()?, ..Start::default() };
        let body = match deployed.flow.input.part("body") {
            Ok(ty) if !Type::String.fits(&ty) => BASE64_STANDARD.encode(body),
            _ => str::from_utf8(body).map_err(|why| Error::Invalid(format!("the body is not UTF-8: {why}")))?.into(),
        };
        let input = start::admit(runs, &deployed, json!({ "headers": joined, "body": body }).into(), &start)?;
        Ok(start::start(runs, deployed, input, start).await?.id().to_string())
    }
}
