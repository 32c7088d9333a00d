//! Owners' plug-ins: their versions, which of them a run takes, and whether they and the deployed flows fit each other.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use stepbox_core::diagnostic::{Code, Diagnostic, diagnostic};
use stepbox_core::flow::Flow;
use stepbox_core::flow::plugin::{Contract, check_owner};
use stepbox_core::label::Tag;
use stepbox_core::machine::PluginVersion;
use stepbox_core::signature::Signature;
use stepbox_core::text::quote;
use stepbox_store::{ComponentRow, Filter, PLUGIN_MARK};

use super::components::Components;
use super::flows::Flows;
use crate::cache::LoadingCache;
use crate::env::TenantEnv;
use crate::error::{Error, Result, check_name};

/// Owners whose versions are kept in memory.
const MAX_KNOWN_OWNERS: u64 = 20_000;
/// An upload removes the versions before these, unless unfinished runs have them.
const KEPT_VERSIONS: usize = 20;
/// With those that unfinished runs keep.
const MAX_VERSIONS: usize = 100;
/// How many owners one read of the store gives, and how many a refused deploy names.
const OWNERS_AT_ONCE: u32 = 1000;

/// One owner's plug-in.
pub(crate) struct PluginId {
    pub name: String,
    pub owner: String,
}

impl PluginId {
    pub(crate) fn new(name: &str, owner: &str) -> Result<Self> {
        check_name("a plug-in", name)?;
        check_owner(owner).map_err(Error::Invalid)?;
        Ok(Self { name: name.into(), owner: owner.into() })
    }

    /// Reads `NAME/OWNER`.
    pub(crate) fn parse(path: &str) -> Result<Self> {
        let parts = path.split_once('/');
        let (name, owner) = parts.ok_or_else(|| Error::Invalid(format!("{} is not `PLUGIN/OWNER`", quote(path))))?;
        Self::new(name, owner)
    }

    pub(crate) fn path(&self) -> String {
        format!("{}/{}", self.name, self.owner)
    }

    /// The name that it is stored under.
    pub(super) fn component(&self) -> String {
        format!("{PLUGIN_MARK}{}", self.path())
    }
}

/// The owner of a stored plug-in.
pub(crate) fn owner_of(row: &ComponentRow) -> &str {
    row.name.split_once('/').map_or("", |(_, owner)| owner)
}

pub(crate) struct Plugins {
    env: Arc<TenantEnv>,
    components: Arc<Components>,
    flows: Arc<Flows>,
    /// By `NAME/OWNER`, newest first.
    known: LoadingCache<String, Arc<[PluginVersion]>>,
    /// What a local command was given in place of the stored ones: digests, by `NAME` or `NAME/OWNER`.
    pub given: Mutex<HashMap<String, String>>,
}

impl Plugins {
    pub(super) fn new(env: Arc<TenantEnv>, components: Arc<Components>, flows: Arc<Flows>) -> Self {
        Self { env, components, flows, known: LoadingCache::of_entries(MAX_KNOWN_OWNERS), given: Mutex::default() }
    }

    /// The newest version of the plug-in at `path` that fits `flow`.
    pub(crate) async fn choose(&self, name: &str, path: &str, flow: &Flow) -> Result<Option<PluginVersion>> {
        if let Some(digest) = self.given_for(name, path) {
            return Ok(Some(PluginVersion { version: 0, digest }));
        }
        let load = async {
            let rows = self.components.versions_of(&format!("{PLUGIN_MARK}{path}")).await?;
            Ok(rows.into_iter().map(|row| PluginVersion { version: row.version, digest: row.digest }).collect())
        };
        let versions = match self.known.get(path) {
            Some(versions) => versions,
            None => Box::pin(self.known.get_or_load(path.into(), load)).await?,
        };
        for version in versions.iter() {
            let signature = match self.components.signature(&version.digest).await {
                // Another host has just removed it.
                Err(Error::NotFound(_)) => continue,
                signature => signature?,
            };
            if flow.contracts_of(name).all(|contract| contract.problems(&signature).is_empty()) {
                return Ok(Some(version.clone()));
            }
        }
        Ok(None)
    }

    fn given_for(&self, name: &str, path: &str) -> Option<String> {
        let given = self.given.lock();
        given.get(path).or_else(|| given.get(name)).cloned()
    }

    pub(crate) fn forget(&self, path: &str) {
        self.known.forget(path);
    }

    pub(crate) fn forget_all(&self) {
        self.known.clear();
    }

    /// Newest first. There is at least one.
    pub(crate) async fn versions(&self, id: &PluginId) -> Result<Vec<ComponentRow>> {
        let versions = self.components.versions_of(&id.component()).await?;
        if versions.is_empty() {
            return Err(Error::NotFound(format!("owner {} has no plug-in `{}`", quote(&id.owner), id.name)));
        }
        Ok(versions)
    }

    /// One version, or else the newest.
    pub(crate) async fn version(&self, id: &PluginId, version: Option<u32>) -> Result<ComponentRow> {
        let found =
            self.versions(id).await?.into_iter().find(|row| version.is_none_or(|version| row.version == version));
        found.ok_or_else(|| {
            Error::NotFound(format!("plug-in {} has no version {}", quote(&id.path()), version.unwrap_or(0)))
        })
    }

    /// The newest version of each of the owners that sort after `after`.
    pub(crate) async fn owners(&self, name: &str, after: &str, limit: u32) -> Result<Vec<ComponentRow>> {
        let prefix = format!("{PLUGIN_MARK}{name}/");
        let after = format!("{prefix}{after}");
        self.env.store().newest_components(&self.env.name, &prefix, &after, limit).await.map_err(Error::store)
    }

    /// The newest version of each flow that has a plug-in, by the flow's name.
    pub(crate) async fn flows_with_plugins(&self) -> Result<BTreeMap<String, Arc<Flow>>> {
        let versions = self.flows.all_newest().await?;
        let mut flows = BTreeMap::new();
        for newest in versions.into_iter().filter(|version| !version.plugins.is_empty()) {
            let loaded = self.flows.get(&newest.name, Some(newest.version)).await?;
            flows.insert(newest.name, loaded.flow.clone());
        }
        Ok(flows)
    }

    /// What the deployed flows ask of the plug-in `name`. There is at least one.
    pub(crate) async fn contracts(&self, name: &str) -> Result<Vec<Arc<Contract>>> {
        let flows = self.flows_with_plugins().await?;
        let contracts: Vec<_> = flows.values().flat_map(|flow| flow.contracts_of(name)).cloned().collect();
        if contracts.is_empty() {
            return Err(Error::NotFound(format!("no deployed flow has a plug-in {}", quote(name))));
        }
        Ok(contracts)
    }

    pub(super) async fn check_fit(&self, name: &str, code: Arc<Signature>) -> Result<()> {
        let contracts = self.contracts(name).await?;
        let problems = self.env.account.cpu.run(move || problems_of(&contracts, &code)).await?;
        if problems.is_empty() { Ok(()) } else { Err(Error::Refused(problems)) }
    }

    /// Refuses a flow that disagrees with another on a plug-in, or that some owner's newest upload would not fit.
    pub(super) async fn check_deploy(&self, flow: &Flow) -> Result<()> {
        if flow.contracts.is_empty() {
            return Ok(());
        }
        let deployed = self.flows_with_plugins().await?;
        let mut problems = Vec::new();
        for name in BTreeSet::from_iter(flow.contracts.iter().map(|contract| &contract.plugin.name)) {
            let ours: Vec<_> = flow.contracts_of(name).cloned().collect();
            for (other_name, other) in deployed.iter().filter(|(other_name, _)| **other_name != flow.name) {
                let mut pairs = ours.iter().flat_map(|ours| other.contracts_of(name).map(move |theirs| (ours, theirs)));
                if let Some(difference) = pairs.find_map(|(ours, theirs)| ours.disagreement(theirs)) {
                    let message = format!("flow `{other_name}` declares plug-in `{name}` in another way: {difference}");
                    problems.push(diagnostic(Code::TypeMismatch, message, "make them agree, or use two names"));
                }
            }
            if problems.is_empty() {
                problems = self.misfits(name, ours).await?;
            }
        }
        if problems.is_empty() { Ok(()) } else { Err(Error::Refused(problems)) }
    }

    /// One diagnostic for each owner whose newest upload does not fit `contracts`.
    async fn misfits(&self, name: &str, contracts: Vec<Arc<Contract>>) -> Result<Vec<Diagnostic>> {
        let mut misfits = Vec::new();
        let mut after = String::new();
        while misfits.len() < OWNERS_AT_ONCE as usize {
            let page = self.owners(name, &after, OWNERS_AT_ONCE).await?;
            let Some(last) = page.last() else { break };
            after = owner_of(last).into();
            for row in &page {
                let signature = self.components.signature(&row.digest).await?;
                if let Some(mut problem) = problems_of(&contracts, &signature).into_iter().next() {
                    problem.message =
                        format!("plug-in `{name}/{}` would no longer fit: {}", owner_of(row), problem.message);
                    problem.help = "keep what it needs, have its owner upload another, or delete it".into();
                    misfits.push(problem);
                }
                tokio::task::coop::consume_budget().await;
            }
        }
        Ok(misfits)
    }

    pub(super) async fn check_room(&self, id: &PluginId) -> Result<()> {
        if self.components.versions_of(&id.component()).await?.len() >= MAX_VERSIONS {
            self.remove_old_versions(id).await?;
            if self.versions(id).await?.len() >= MAX_VERSIONS {
                return Err(Error::Conflict(format!(
                    "unfinished runs keep {MAX_VERSIONS} versions of this plug-in; try again once some have ended"
                )));
            }
        }
        Ok(())
    }

    /// Keeps the newest few, within twice `limits.component`, so that no owner can fill the tenant's storage with code.
    pub(super) async fn remove_old_versions(&self, id: &PluginId) -> Result<()> {
        let room = 2 * self.env.policy().limits.component;
        let mut size = 0;
        for (newer, row) in self.versions(id).await?.iter().enumerate() {
            size += row.size as u64;
            let is_old = newer >= KEPT_VERSIONS || (newer >= 2 && size > room);
            if is_old && self.unfinished_run_with(id, row).await?.is_none() {
                self.remove_version(id, row).await?;
            }
        }
        Ok(())
    }

    pub(crate) async fn delete(&self, id: &PluginId) -> Result<()> {
        let versions = self.versions(id).await?;
        for row in &versions {
            if let Some(run) = self.unfinished_run_with(id, row).await? {
                return Err(Error::Conflict(format!(
                    "run {run} has taken version {} of this plug-in, and has not ended",
                    row.version
                )));
            }
        }
        // The newest goes last, so that no run takes an older one meanwhile.
        for row in versions.iter().rev() {
            self.remove_version(id, row).await?;
        }
        Ok(())
    }

    async fn remove_version(&self, id: &PluginId, row: &ComponentRow) -> Result<()> {
        let removed = self.env.store().remove_version(&self.env.name, &row.name, row.version).await;
        self.forget(&id.path());
        self.components.forget(&row.digest).await;
        removed.map_err(Error::store)
    }

    async fn unfinished_run_with(&self, id: &PluginId, row: &ComponentRow) -> Result<Option<String>> {
        let filter =
            Filter { tags: vec![Tag::pinned_plugin(&id.path(), row.version)], limit: 1, ..Filter::unfinished() };
        Ok(self.env.store().runs(&self.env.name, &filter).await.map_err(Error::store)?.pop().map(|run| run.id))
    }
}

/// Each once, however many flows have it.
fn problems_of(contracts: &[Arc<Contract>], code: &Signature) -> Vec<Diagnostic> {
    let mut problems = Vec::new();
    for problem in contracts.iter().flat_map(|contract| contract.problems(code)) {
        if !problems.contains(&problem) {
            problems.push(problem);
        }
    }
    problems
}
