//! Reads the JSON that callers give, as text or as values.

use serde::Serialize;
use stepbox_core::json::Json;

use crate::env::TenantEnv;
use crate::error::{Error, Result};

/// `what` names the value in the error.
pub(super) fn parse(what: &str, text: &str) -> Result<Json> {
    text.parse().map_err(|why| Error::Invalid(format!("{what} is not JSON: {why}")))
}

/// `what` names the value in the error.
pub(super) fn to_json(what: &str, value: &(impl Serialize + ?Sized)) -> Result<Json> {
    Json::from_serialize(value).map_err(|why| Error::Invalid(format!("{what} has no JSON form: {why}")))
}

/// Reads a signal's payload, in the tenant's turn if it is large.
pub(super) async fn read_payload(env: &TenantEnv, text: &str) -> Result<Json> {
    let text = text.to_owned();
    env.account.cpu.run_on(text.len() as u64, move || Ok(parse("the payload", &text)?.compacted())).await?
}
