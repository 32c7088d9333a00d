//! Keeps a host's tenants in step with the policies in the store, and erases tenants.
//!
//! A tenant that the embedder or a file has configured is left alone.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use stepbox_core::policy::Policy;
use stepbox_store::Registry;

use crate::error::{Error, Result};
use crate::host::{HostState, Source, StaleTenants, StoredPolicy};
use crate::retry::Backoff;
use crate::settings::Mode;
use crate::tenant::TenantState;

/// How long other hosts get to hear that a tenant is being erased, before what they wrote meanwhile is erased too.
const UNTIL_ALL_HAVE_HEARD: Duration = Duration::from_secs(1);

pub(crate) fn parse_policy(text: &str) -> Result<Arc<Policy>> {
    Policy::parse(text, Path::new("")).map(Arc::new).map_err(Error::Refused)
}

/// Gives a tenant a policy that takes the place of any stored one.
pub(crate) async fn configure(host: &HostState, name: &str, policy: Arc<Policy>) -> Result<Arc<TenantState>> {
    let source_before = host.sources.lock().insert(name.into(), Source::Configured);
    host.set_tenant(name, policy).await.inspect_err(|_| {
        let mut sources = host.sources.lock();
        match source_before {
            Some(source) => sources.insert(name.into(), source),
            None => sources.remove(name),
        };
    })
}

/// Stops a tenant. If it was configured and has a stored policy too, that applies from then on.
pub(crate) async fn unconfigure(host: &HostState, name: &str) -> Result<()> {
    let source = host.sources.lock().remove(name);
    host.remove_tenant(name).await?;
    if source == Some(Source::Configured)
        && let Err(error) = sync(host, name).await
    {
        tracing::error!(tenant = name, %error, "its stored policy, if it has one, is not applied");
    }
    Ok(())
}

pub(crate) fn is_configured(host: &HostState, name: &str) -> bool {
    host.sources.lock().get(name) == Some(&Source::Configured)
}

/// The entry, and what it says.
pub(crate) async fn stored_policy(host: &HostState, name: &str) -> Result<Option<(String, StoredPolicy)>> {
    let Some(entry) = host.env.store.registered(name, Registry::Policy, "").await.map_err(Error::store)? else {
        return Ok(None);
    };
    let stored = serde_json::from_str(&entry).map_err(Error::unreadable)?;
    Ok(Some((entry, stored)))
}

pub(crate) fn follows_store(host: &HostState) -> bool {
    matches!(host.env.settings.mode, Mode::All | Mode::Paused)
}

/// Opens the stored tenants, and from then on follows their changes.
pub(crate) async fn follow_store(host: &Arc<HostState>, mut stale: StaleTenants) -> Result<()> {
    if !follows_store(host) {
        return Ok(());
    }
    for name in stored_names(host).await? {
        // One whose erasure was cut short must not hold the host's start up.
        if !matches!(sync(host, &name).await, Ok(Synced::Done)) {
            spawn_sync(host, Some(name));
        }
    }
    let weak = Arc::downgrade(host);
    tokio::spawn(host.env.stop.clone().run_until_cancelled_owned(async move {
        while let Some(name) = stale.recv().await
            && let Some(host) = weak.upgrade()
        {
            spawn_sync(&host, name);
        }
    }));
    Ok(())
}

/// Those that are stored, and those that were when this host last looked.
async fn stored_names(host: &HostState) -> Result<BTreeSet<String>> {
    let stored = host.env.store.find_registered(Registry::Policy, "").await.map_err(Error::store)?;
    let mut names: BTreeSet<String> = stored.into_iter().map(|(name, _)| name).collect();
    names.extend(
        host.sources.lock().iter().filter(|(_, source)| **source != Source::Configured).map(|(name, _)| name.clone()),
    );
    Ok(names)
}

/// For one tenant, or else for all. It waits out a store that is away.
pub(crate) fn spawn_sync(host: &Arc<HostState>, name: Option<String>) {
    let weak: Weak<HostState> = Arc::downgrade(host);
    let env = host.env.clone();
    tokio::spawn(host.env.stop.clone().run_until_cancelled_owned(async move {
        let mut backoff = Backoff::for_outage();
        while let Some(host) = weak.upgrade() {
            let synced = match &name {
                Some(name) => sync_and_erase(&host, name).await,
                None => spawn_sync_of_all(&host).await,
            };
            drop(host);
            match synced {
                Ok(()) => return,
                Err(Error::Unavailable(_)) => backoff.pause(&*env.clock).await,
                Err(error) => return tracing::error!(tenant = name, %error, "a stored policy cannot be applied"),
            }
        }
    }));
}

async fn spawn_sync_of_all(host: &Arc<HostState>) -> Result<()> {
    for name in stored_names(host).await? {
        spawn_sync(host, Some(name));
    }
    Ok(())
}

pub(crate) enum Synced {
    Done,
    /// The tenant is closed, and its data is yet to be erased.
    Erasing,
}

/// Opens, changes or closes a tenant, as the store now says.
pub(crate) async fn sync(host: &HostState, name: &str) -> Result<Synced> {
    if !follows_store(host) {
        return Ok(Synced::Done);
    }
    let _turn = host.syncing.take(name).await;
    let stored = stored_policy(host, name).await?.map(|(_, stored)| stored);
    let applied = match host.sources.lock().get(name) {
        Some(Source::Configured) => return Ok(Synced::Done),
        Some(Source::Stored(applied)) => Some(applied.clone()),
        None => None,
    };
    let is_erasing = stored.as_ref().is_some_and(|stored| stored.text.is_none());
    let wanted = stored.filter(|_| !is_erasing);
    if applied.as_ref().is_some_and(|applied| wanted.as_ref().is_none_or(|wanted| wanted.since != applied.since)) {
        host.sources.lock().remove(name);
        host.remove_tenant(name).await?;
    }
    if let Some(wanted) = wanted.filter(|wanted| applied.as_ref() != Some(wanted) && !is_configured(host, name)) {
        host.set_tenant(name, parse_policy(wanted.text.as_deref().unwrap_or_default())?).await?;
        if !is_configured(host, name) {
            host.sources.lock().insert(name.into(), Source::Stored(wanted));
        }
    }
    Ok(if is_erasing { Synced::Erasing } else { Synced::Done })
}

/// Every host that hears of an erasure takes it up, so that it ends even if the first host does.
pub(crate) async fn sync_and_erase(host: &HostState, name: &str) -> Result<()> {
    let Synced::Erasing = sync(host, name).await? else { return Ok(()) };
    remove_native_code(host, name).await;
    // While this host has its turn, it does not open a new tenant of the name.
    let _turn = host.syncing.take(name).await;
    let store = &host.env.store;
    let mut settling = store.is_shared().then_some(UNTIL_ALL_HAVE_HEARD);
    loop {
        let Some((marker, _)) = stored_policy(host, name).await?.filter(|(_, stored)| stored.text.is_none()) else {
            return Ok(());
        };
        if store.erase(name, &marker).await.map_err(Error::store)? {
            continue;
        }
        while host.env.delete_some_discarded_blobs(name).await.map_err(Error::store)? {}
        if let Some(pause) = settling.take() {
            host.env.clock.sleep(pause).await;
            continue;
        }
        store.forget_tenant(name, &marker).await.map_err(Error::store)?;
        store.shrink(u64::MAX).await.map_err(Error::store)?;
        return store.scrub().await.map_err(Error::store);
    }
}

async fn remove_native_code(host: &HostState, name: &str) {
    let folder = host.env.settings.artifacts_of(name);
    if let Err(error) = tokio::fs::remove_dir_all(&folder).await
        && error.kind() != std::io::ErrorKind::NotFound
    {
        tracing::warn!(tenant = name, %error, "an erased tenant's native code stays in the cache");
    }
}
