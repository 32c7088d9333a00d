//! Changes entries of the store's registry.

use stepbox_store::{Registry, Store};

use crate::error::{Error, Result};

/// Each try after the first means that another request has changed the same entry.
pub(crate) const TRIES: usize = 5;

/// Sets or removes an entry, whatever it holds. Says whether it was there.
pub(crate) async fn set(
    store: &dyn Store,
    tenant: &str,
    kind: Registry,
    name: &str,
    value: Option<&str>,
) -> Result<bool> {
    let mut tries_left = TRIES;
    loop {
        tries_left -= 1;
        let seen = store.registered(tenant, kind, name).await.map_err(Error::store)?;
        if seen.as_deref() == value {
            return Ok(seen.is_some());
        }
        match store.register(tenant, kind, name, seen.as_deref(), value).await {
            Err(stepbox_store::Error::Conflict(_)) if tries_left > 0 => {}
            result => return result.map(|()| seen.is_some()).map_err(Error::store),
        }
    }
}
