//! Webhooks: a secret that starts one flow, and can do nothing else.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use sha2::{Digest, Sha256};
use stepbox_core::flow::{self, Flow, Trigger};
use stepbox_core::machine::{KeyOwner, Start};
use stepbox_core::types::Type;

use super::host::Host;
use super::tenant::Tenant;
use crate::error::{Error, Result};
use crate::runs::start;

/// For the names and values of a request together. It is above what HTTP servers let through.
const MAX_HEADER_BYTES: usize = 512 << 10;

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
        let hash: [u8; 32] = Sha256::digest(secret).into();
        let credentials = self.0.credentials.read();
        let holder = credentials.hooks.get(&hash).ok_or_else(no_hook)?;
        let tenant = self.tenant(&holder.tenant).map_err(|_| no_hook())?;
        Ok(Hook { tenant, name: holder.name.clone(), flow: holder.flow.clone() })
    }
}

impl Hook {
    /// The most bytes that a body may have.
    pub fn body_limit(&self) -> u64 {
        self.tenant.state.env.policy().limits.payload
    }

    /// For Stepbox's own packages. It is no part of the stable API.
    #[doc(hidden)]
    pub fn tenant(&self) -> &Tenant {
        &self.tenant
    }

    /// Starts the hook's flow with a request, and returns the run's id once it is on disk. A repeated delivery gives
    /// the first one's run.
    pub async fn deliver(&self, headers: Vec<(String, String)>, body: &[u8]) -> Result<String> {
        let runs = &self.tenant.state.runs;
        let loaded = match runs.catalog.flows.newest(&self.flow).await {
            Err(Error::NotFound(_)) => return Err(no_hook()),
            loaded => loaded?,
        };
        let trigger = self.trigger_in(&loaded.flow).ok_or_else(no_hook)?;
        // The limit is on the body as it was sent. In the input it can be six times as large, with headers beside it.
        let limit = self.body_limit();
        if body.len() as u64 > limit {
            return Err(Error::TooLarge(format!(
                "the body is {} bytes, and `limits.payload` allows {limit}",
                body.len()
            )));
        }
        let headers = join_headers(headers)?;
        let start = Start { key: dedupe_key(trigger, &headers)?, key_owner: KeyOwner::Trigger, ..Start::default() };
        let size = body.len() as u64;
        let body = body.to_vec();
        let admit = move || {
            let input = json!({ "headers": headers, "body": body_as_text(&loaded.flow, &body)? });
            Ok::<_, Error>((start::admit_any_size(&loaded, input.into(), &start)?, loaded, start))
        };
        let (input, loaded, start) = runs.env.account.cpu.run_on(size, admit).await??;
        Ok(start::start(runs, loaded, input, start).await?.id().to_string())
    }

    fn trigger_in<'f>(&self, flow: &'f Flow) -> Option<&'f flow::Hook> {
        flow.triggers.iter().find_map(|trigger| match trigger {
            Trigger::Hook(hook) if hook.name == self.name => Some(hook),
            _ => None,
        })
    }
}

/// By name in lower case. The values of a repeated header are joined with commas.
fn join_headers(headers: Vec<(String, String)>) -> Result<BTreeMap<String, String>> {
    let size: usize = headers.iter().map(|(name, value)| name.len() + ": ".len() + value.len()).sum();
    if size > MAX_HEADER_BYTES {
        return Err(Error::Invalid(format!("the headers are {size} bytes, and a hook takes {MAX_HEADER_BYTES}")));
    }
    let mut joined = BTreeMap::<String, String>::new();
    for (name, value) in headers {
        joined.entry(name.to_lowercase()).and_modify(|earlier| *earlier += &format!(", {value}")).or_insert(value);
    }
    Ok(joined)
}

fn dedupe_key(trigger: &flow::Hook, headers: &BTreeMap<String, String>) -> Result<Option<String>> {
    let Some(header) = &trigger.dedupe else { return Ok(None) };
    match headers.get(header) {
        Some(id) if !id.is_empty() => Ok(Some(format!("hook:{}:{id}", trigger.name))),
        _ => Err(Error::Invalid(format!("the header `{header}` is missing"))),
    }
}

/// Base64 for a flow that takes bytes.
fn body_as_text(flow: &Flow, body: &[u8]) -> Result<String> {
    let takes_bytes = flow.input.part("body").is_ok_and(|ty| !Type::String.fits(&ty));
    if takes_bytes {
        return Ok(BASE64_STANDARD.encode(body));
    }
    let text = str::from_utf8(body).map_err(|why| Error::Invalid(format!("the body is not UTF-8: {why}")))?;
    Ok(text.into())
}
