//! Loads a tenant's stored flows, with all that they pinned.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stepbox_core::check::{self, Checked, Context};
use stepbox_core::diagnostic::Diagnostic;
use stepbox_core::flow::Flow;
use stepbox_core::machine::Machine;
use stepbox_core::policy::Policy;
use stepbox_core::text::quote;
use stepbox_store::{FlowRow, Pins, Registry};

use super::components::Components;
use crate::backlog::Hints;
use crate::cache::LoadingCache;
use crate::env::TenantEnv;
use crate::error::{Error, Result};
use crate::registry;

/// Versions that are kept in memory.
const MAX_LOADED: u64 = 1000;

/// One deployed version of a flow.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct FlowVersion {
    /// The flow's name.
    pub name: String,
    /// Which deploy it is, from 1.
    pub version: u32,
    /// When it was deployed.
    pub deployed_at: Timestamp,
    /// The digest that each of its components is pinned to.
    pub components: BTreeMap<String, String>,
    /// The name and version that each of its child flows is pinned to.
    #[cfg_attr(feature = "openapi", schema(value_type = Object))]
    pub flows: BTreeMap<String, (String, u32)>,
    /// The names of its plug-ins, and of its children's.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub plugins: BTreeSet<String>,
    /// The names of the events that trigger it.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub events: BTreeSet<String>,
}

impl FlowVersion {
    fn of(row: FlowRow) -> Result<Self> {
        let Pins { components, flows, plugins, events } = serde_json::from_str(&row.pins).map_err(Error::unreadable)?;
        Ok(Self { name: row.name, version: row.version, deployed_at: row.at, components, flows, plugins, events })
    }
}

/// By `FLOW/COMPONENT`, the digest that `resume --upgrade` put in place of the pinned one. Runs of store format 1
/// have just `COMPONENT`, for their flow and all its children.
pub(crate) type Upgrades = BTreeMap<String, String>;

pub(super) fn upgrade_key(flow: &str, component: &str) -> String {
    format!("{flow}/{component}")
}

pub(crate) struct LoadedFlow {
    pub flow: Arc<Flow>,
    pub version: FlowVersion,
    pub children: BTreeMap<String, Arc<LoadedFlow>>,
    pub warnings: Vec<Diagnostic>,
}

impl LoadedFlow {
    /// The child flow that `path` leads to.
    pub(crate) fn descend(self: &Arc<Self>, path: &[String]) -> Option<&Arc<Self>> {
        path.iter().try_fold(self, |flow, name| flow.children.get(name))
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct VersionKey {
    name: String,
    version: u32,
    upgrades: Upgrades,
}

/// The children that one load has met, so that a shared one is loaded once even if the cache lets it go.
type SeenFlows = HashMap<VersionKey, Arc<LoadedFlow>>;

pub(crate) struct Flows {
    env: Arc<TenantEnv>,
    components: Arc<Components>,
    /// By name.
    newest: LoadingCache<String, Arc<LoadedFlow>>,
    versions: LoadingCache<VersionKey, Arc<LoadedFlow>>,
    /// By name.
    paused: LoadingCache<String, bool>,
    triggered: LoadingCache<(), Arc<[FlowVersion]>>,
    /// The names of the flows that have been deployed, deleted, paused or unpaused.
    pub changes: Hints<String>,
}

impl Flows {
    pub(crate) fn new(env: Arc<TenantEnv>, components: Arc<Components>) -> Self {
        let newest = LoadingCache::of_entries(MAX_LOADED);
        let versions = LoadingCache::of_entries(MAX_LOADED);
        let paused = LoadingCache::of_entries(MAX_LOADED);
        let triggered = LoadingCache::of_entries(MAX_LOADED);
        Self { env, components, newest, versions, paused, triggered, changes: Hints::default() }
    }

    /// Every deployed version, by name and then newest first.
    pub(crate) async fn all(&self) -> Result<Vec<FlowVersion>> {
        let rows = self.env.store().flows(&self.env.name, None).await.map_err(Error::store)?;
        rows.into_iter().map(FlowVersion::of).collect()
    }

    /// The newest version of each flow, by name.
    pub(super) async fn all_newest(&self) -> Result<Vec<FlowVersion>> {
        let mut versions = self.all().await?;
        versions.dedup_by(|older, newer| older.name == newer.name);
        Ok(versions)
    }

    /// The newest version of each flow, if that has a trigger for an event.
    pub(crate) async fn triggered_by_events(&self) -> Result<Arc<[FlowVersion]>> {
        let read = async {
            let versions = self.all_newest().await?;
            Ok(versions.into_iter().filter(|version| !version.events.is_empty()).collect())
        };
        // An event can come before the notice of another host's deploy does.
        if self.env.store().is_shared() { read.await } else { self.triggered.get_or_load((), read).await }
    }

    /// The deployed versions of one flow, newest first.
    pub(super) async fn versions_of(&self, name: &str) -> Result<Vec<FlowVersion>> {
        let rows = self.env.store().flows(&self.env.name, Some(name)).await.map_err(Error::store)?;
        rows.into_iter().map(FlowVersion::of).collect()
    }

    /// One version of a flow, or else its newest.
    pub(crate) async fn get(&self, name: &str, version: Option<u32>) -> Result<Arc<LoadedFlow>> {
        match version {
            Some(version) => self.upgraded(name, version, &Upgrades::new()).await,
            None => self.newest(name).await,
        }
    }

    pub(crate) async fn newest(&self, name: &str) -> Result<Arc<LoadedFlow>> {
        if let Some(loaded) = self.newest.get(name) {
            return Ok(loaded);
        }
        let load = async {
            let (newest, _) = self.stored(name, None).await?;
            self.upgraded(name, newest.version, &Upgrades::new()).await
        };
        // Boxed, so that each start's future is not as large as a load's.
        Box::pin(self.newest.get_or_load(name.into(), load)).await
    }

    /// A version with `upgrades` in place of the digests that it and its children pinned.
    pub(crate) async fn upgraded(&self, name: &str, version: u32, upgrades: &Upgrades) -> Result<Arc<LoadedFlow>> {
        let key = VersionKey { name: name.into(), version, upgrades: upgrades.clone() };
        self.version(key, &mut SeenFlows::new()).await
    }

    /// Gives a restored run its flow.
    pub(crate) async fn bind(&self, machine: &mut Machine) -> Result<Arc<LoadedFlow>> {
        let (name, version, upgrades) = machine.pinned();
        let loaded = self.upgraded(name, version, upgrades).await?;
        let flow = loaded.flow.clone();
        if machine.has_grown() {
            // The steps that it has added go through the checker again.
            let mut copy = machine.clone();
            *machine =
                self.env.account.cpu.run(move || copy.bind(flow).map(|()| copy)).await?.map_err(Error::Conflict)?;
        } else {
            machine.bind(flow).map_err(Error::Conflict)?;
        }
        Ok(loaded)
    }

    /// Whether a version has triggers. This is far cheaper than loading it, which checks it.
    pub(crate) async fn has_triggers(&self, name: &str, version: u32) -> Result<bool> {
        let stored = self.env.store().flow(&self.env.name, name, Some(version)).await.map_err(Error::store)?;
        self.env.account.cpu.run(move || stored.is_some_and(|(_, source)| check::outline(&source).has_triggers)).await
    }

    /// Forgets what is loaded of a flow that has been deployed again or deleted.
    pub(crate) fn forget(&self, name: &str) {
        self.versions.forget_where(|key| key.name == name);
        self.newest.forget(name);
        self.triggered.clear();
        self.note_change(name);
    }

    pub(crate) async fn is_paused(&self, name: &str) -> Result<bool> {
        match self.paused.get(name) {
            Some(is_paused) => Ok(is_paused),
            None => Box::pin(self.paused.get_or_load(name.into(), self.is_paused_in_store(name))).await,
        }
    }

    /// As [`Self::is_paused`], without waiting to hear from other hosts.
    pub(crate) async fn is_paused_in_store(&self, name: &str) -> Result<bool> {
        Ok(self.env.store().registered(&self.env.name, Registry::Pauses, name).await.map_err(Error::store)?.is_some())
    }

    pub(crate) async fn set_paused(&self, name: &str, is_paused: bool) -> Result<()> {
        let set =
            registry::set(self.env.store(), &self.env.name, Registry::Pauses, name, is_paused.then_some("")).await;
        self.forget_pause(name);
        set.map(drop)
    }

    pub(crate) fn forget_pause(&self, name: &str) {
        self.paused.forget(name);
        self.env.backlog.pauses.notify_one();
        self.note_change(name);
    }

    fn note_change(&self, name: &str) {
        self.env.backlog.queues.add((name.into(), None));
        self.changes.add(name.into());
    }

    pub(crate) fn forget_all(&self) {
        self.versions.clear();
        self.newest.clear();
        self.paused.clear();
        self.triggered.clear();
        self.changes.look_everywhere();
    }

    /// `None` if the flow is not deployed.
    pub(crate) async fn newest_version(&self, name: &str) -> Result<Option<u32>> {
        let stored = self.env.store().flow(&self.env.name, name, None).await.map_err(Error::store)?;
        Ok(stored.map(|(row, _)| row.version))
    }

    /// Runs the checker, and refuses a flow that has errors. Without a policy, grants and ceilings are not checked.
    pub(super) async fn check(
        &self,
        source: Arc<str>,
        context: Context<'static>,
        policy: Option<Arc<Policy>>,
    ) -> Result<(Arc<Flow>, Vec<Diagnostic>)> {
        let check = move || check::check(&source, &Context { policy: policy.as_deref(), ..context });
        match self.env.account.cpu.run(check).await? {
            Checked { flow: Some(flow), diagnostics } => Ok((flow, diagnostics)),
            Checked { flow: None, diagnostics } => Err(Error::Refused(diagnostics)),
        }
    }

    fn version<'a>(&'a self, key: VersionKey, seen: &'a mut SeenFlows) -> BoxFuture<'a, Result<Arc<LoadedFlow>>> {
        async move {
            if let Some(loaded) = seen.get(&key) {
                return Ok(loaded.clone());
            }
            let loaded = self.versions.get_or_load(key.clone(), self.load(&key, seen)).await?;
            seen.insert(key, loaded.clone());
            Ok(loaded)
        }
        .boxed()
    }

    /// Checks the stored text again, since only the checker makes a flow.
    async fn load(&self, key: &VersionKey, seen: &mut SeenFlows) -> Result<Arc<LoadedFlow>> {
        let (version, source) = self.stored(&key.name, Some(key.version)).await?;
        let mut context = Context::default();
        for (name, pinned) in &version.components {
            let upgraded = key.upgrades.get(&upgrade_key(&key.name, name)).or(key.upgrades.get(name));
            let digest = upgraded.unwrap_or(pinned);
            context.components.insert(name.clone(), Ok(self.components.signature(digest).await?));
        }
        let mut children = BTreeMap::new();
        for (name, (flow, version)) in &version.flows {
            let child = VersionKey { name: flow.clone(), version: *version, upgrades: key.upgrades.clone() };
            let child = self.version(child, seen).await?;
            context.flows.insert(name.clone(), Ok(child.flow.clone()));
            children.insert(name.clone(), child);
        }
        let (flow, warnings) = self.check(source.into(), context, None).await?;
        Ok(Arc::new(LoadedFlow { flow, version, children, warnings }))
    }

    pub(super) async fn stored(&self, name: &str, version: Option<u32>) -> Result<(FlowVersion, String)> {
        let stored = self.env.store().flow(&self.env.name, name, version).await.map_err(Error::store)?;
        let (row, source) = stored.ok_or_else(|| no_flow(name, version))?;
        Ok((FlowVersion::of(row)?, source))
    }
}

pub(crate) fn no_flow(name: &str, version: Option<u32>) -> Error {
    let version = version.map(|version| format!("version {version} of ")).unwrap_or_default();
    Error::NotFound(format!("{version}flow {} is not deployed", quote(name)))
}
