//! A tenant's flows: deploying them, and loading them again with what they pinned.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use stepbox_core::check::{self, Checked, Context};
use stepbox_core::diagnostic::{Code, diagnostic};
use stepbox_core::flow::Flow;
use stepbox_core::text::quote;
use stepbox_store::{Filter, FlowRow};

use super::{Space, Tenant};

use crate::{Class, Diagnostic, Error, Result, RunStatus};

/// Versions that are kept in memory.
const MAX_LOADED: usize = 1000;

/// Says what a name in a flow's `components` or `flows` stands for, in place of the newest of that name.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Pin {
    /// A name under `components`, and the digest of an upload.
    Component(String, String),
    /// A name under `flows`, and the name and version of a deployed flow.
    Flow(String, String, u32),
}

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
}

/// A deployed flow, in full.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct FlowInfo {
    /// Its name, version and pins.
    #[serde(flatten)]
    pub deployed: FlowVersion,
    /// The widest class of all that it can run.
    pub class: Class,
    /// The type of its input.
    pub input: String,
    /// Its text.
    pub source: String,
    /// The checker's warnings.
    pub diagnostics: Vec<Diagnostic>,
}

/// As stored.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Pins {
    components: BTreeMap<String, String>,
    flows: BTreeMap<String, (String, u32)>,
}

pub(crate) struct Deployed {
    pub flow: Arc<Flow>,
    pub version: FlowVersion,
    pub children: BTreeMap<String, Arc<Deployed>>,
    warnings: Vec<Diagnostic>,
}

#[derive(Default)]
pub(super) struct Flows {
    /// By name, and by version or `None` for the newest.
    loaded: HashMap<String, HashMap<Option<u32>, Arc<Deployed>>>,
    count: usize,
    /// Counts deploys and deletes, so that a load which began before one is not kept.
    changes: u64,
}

impl Deployed {
    fn info(&self) -> FlowInfo {
        let Self { flow, version, warnings, .. } = self;
        FlowInfo {
            deployed: version.clone(),
            class: flow.class(),
            input: flow.input.to_string(),
            source: flow.source.to_string(),
            diagnostics: warnings.clone(),
        }
    }
}

fn version(FlowRow { name, version, at, pins }: FlowRow) -> Result<FlowVersion> {
    let Pins { components, flows } = serde_json::from_str(&pins).map_err(Error::unreadable)?;
    Ok(FlowVersion { name, version, deployed_at: at, components, flows })
}

impl Tenant {
    /// Checks a flow and makes it the newest version of its name. Each name under `components` is pinned to the
    /// newest upload of that name, and each under `flows` to the newest version. No path in it is opened.
    pub async fn deploy(&self, text: &str) -> Result<FlowInfo> {
        self.deploy_pinned(text, &[]).await
    }

    /// As [`Tenant::deploy`], with `pins` in place of the newest.
    pub async fn deploy_pinned(&self, text: &str, pins: &[Pin]) -> Result<FlowInfo> {
        let (space, text) = (&self.space, Arc::<str>::from(stepbox_core::document::source(text)));
        let outline = space.checking({
            let text = text.clone();
            move || check::outline(&text)
        });
        let outline = outline.await?;
        let mut chosen = Pins::default();
        for pin in pins {
            let (name, declared, key) = match pin.clone() {
                Pin::Component(name, digest) => {
                    (chosen.components.insert(name.clone(), digest), (name, &outline.components, "components")).1
                }
                Pin::Flow(name, flow, version) => {
                    (chosen.flows.insert(name.clone(), (flow, version)), (name, &outline.flows, "flows")).1
                }
            };
            if !declared.iter().any(|(declared, _)| *declared == name) && outline.name.is_some() {
                return Err(Error::Invalid(format!(
                    "{} is pinned, but the flow has no such name under `{key}`",
                    quote(&name)
                )));
            }
        }

        let _catalog = space.catalog.lock().await;
        let mut context =
            Context { today: Some(Timestamp::now().to_zoned_datetime(TimeZone::UTC).date()), ..Context::default() };
        for (name, _) in outline.components {
            let found = async {
                let digest = match chosen.components.get(&name) {
                    Some(digest) => digest.clone(),
                    None => space.uploads(&name).await?.swap_remove(0).digest,
                };
                space.signature(&digest).await
            };
            let found = as_diagnostic(found.await, Code::InvalidComponent, "upload it first")?;
            chosen.components.extend(found.as_ref().map(|signature| (name.clone(), signature.digest.clone())));
            context.components.insert(name, found);
        }
        for (name, _) in outline.flows {
            let (flow, version) =
                chosen.flows.get(&name).map_or((&name, None), |(flow, version)| (flow, Some(*version)));
            let found = as_diagnostic(space.deployed(flow, version).await, Code::InvalidValue, "deploy it first")?;
            chosen.flows.extend(
                found.as_ref().map(|child| (name.clone(), (child.version.name.clone(), child.version.version))),
            );
            context.flows.insert(name, found.map(|child| child.flow.clone()));
        }
        let (flow, diagnostics) = checked(space, text.clone(), context, Some(space.policy())).await?;

        let (store, pins) = (&space.host.store, serde_json::to_string(&chosen).map_err(Error::unreadable)?);
        if !store
            .flow(&space.name, &flow.name, None)
            .await
            .map_err(Error::store)?
            .is_some_and(|(row, source)| row.pins == pins && *source == *text)
        {
            space.check_storage(text.len() as u64)?;
            store.add_flow(&space.name, &flow.name, &text, &pins, Timestamp::now()).await.map_err(Error::store)?;
            space.flow_changed(Some(&flow.name));
            space.refresh_usage().await;
        }
        Ok(FlowInfo { diagnostics, ..space.deployed(&flow.name, None).await?.info() })
    }

    /// Every deployed version, by name and then newest first.
    pub async fn flows(&self) -> Result<Vec<FlowVersion>> {
        self.space.host.store.flows(self.name(), None).await.map_err(Error::store)?.into_iter().map(version).collect()
    }

    /// One version of a flow, or else its newest.
    pub async fn flow(&self, name: &str, version: Option<u32>) -> Result<FlowInfo> {
        Ok(self.space.deployed(name, version).await?.info())
    }

    /// For Stepbox's own packages. It is no part of the stable API.
    #[doc(hidden)]
    pub async fn checked_flow(&self, name: &str, version: Option<u32>) -> Result<Arc<Flow>> {
        Ok(self.space.deployed(name, version).await?.flow.clone())
    }

    /// Deletes every version of a flow, unless another flow pins it or it has unfinished runs. Its ended runs stay,
    /// but failed ones can no longer be resumed.
    pub async fn delete_flow(&self, name: &str) -> Result<()> {
        let space = &self.space;
        let _catalog = space.catalog.lock().await;
        let all = self.flows().await?;
        let statuses = RunStatus::ALL.iter().copied().filter(|status| !status.has_ended()).collect();
        let unfinished = Filter { statuses, flow: Some(name.into()), limit: 1, ..Filter::default() };
        if !all.iter().any(|flow| flow.name == name) {
            return Err(no_flow(name, None));
        } else if let Some(parent) = all.iter().find(|flow| flow.flows.values().any(|(child, _)| child == name)) {
            return Err(Error::Conflict(format!(
                "version {} of flow `{}` pins flow `{name}`",
                parent.version, parent.name
            )));
        } else if let Some(run) = space.host.store.runs(&space.name, &unfinished).await.map_err(Error::store)?.first() {
            return Err(Error::Conflict(format!("run {} of flow `{name}` has not ended", run.id)));
        }
        space.host.store.remove_flow(&space.name, name).await.map_err(Error::store)?;
        space.flow_changed(Some(name));
        space.refresh_usage().await;
        Ok(())
    }
}

fn no_flow(name: &str, version: Option<u32>) -> Error {
    let version = version.map(|version| format!("version {version} of ")).unwrap_or_default();
    Error::NotFound(format!("{version}flow {} is not deployed", quote(name)))
}

/// What is missing is for the checker to report, at its place in the flow.
fn as_diagnostic<T>(found: Result<T>, code: Code, help: &str) -> Result<Result<T, Diagnostic>> {
    match found {
        Err(Error::NotFound(message)) => Ok(Err(diagnostic(code, message, help))),
        found => found.map(Ok),
    }
}

async fn checked(
    space: &Space,
    text: Arc<str>,
    context: Context<'static>,
    policy: Option<Arc<stepbox_core::policy::Policy>>,
) -> Result<(Arc<Flow>, Vec<Diagnostic>)> {
    match space.checking(move || check::check(&text, &Context { policy: policy.as_deref(), ..context })).await? {
        Checked { flow: Some(flow), diagnostics } => Ok((flow, diagnostics)),
        Checked { diagnostics, .. } => Err(Error::Refused(diagnostics)),
    }
}

impl Space {
    /// Forgets what is loaded of one flow, or of all.
    pub(crate) fn flow_changed(&self, name: Option<&str>) {
        let mut flows = self.flows.lock();
        flows.loaded.retain(|loaded, _| name.is_some_and(|name| name != loaded));
        flows.changes += 1;
        self.triggers_changed.notify_one();
    }

    /// One version of a flow, or else its newest.
    pub(crate) async fn deployed(&self, name: &str, version: Option<u32>) -> Result<Arc<Deployed>> {
        let changes = {
            let flows = self.flows.lock();
            if let Some(found) = flows.loaded.get(name).and_then(|versions| versions.get(&version)) {
                return Ok(found.clone());
            }
            flows.changes
        };
        let deployed = self.load_flow(name, version, &BTreeMap::new(), &mut HashMap::new()).await?;
        let mut flows = self.flows.lock();
        if flows.count >= MAX_LOADED {
            (flows.loaded, flows.count) = Default::default();
        }
        if flows.changes == changes {
            flows.count += 1;
            flows.loaded.entry(name.into()).or_default().insert(version, deployed.clone());
        }
        Ok(deployed)
    }

    /// A flow with `upgrades` in place of the digests that it and its children pinned under those names.
    pub(crate) async fn upgraded(
        &self,
        name: &str,
        version: u32,
        upgrades: &BTreeMap<String, String>,
    ) -> Result<Arc<Deployed>> {
        if upgrades.is_empty() {
            self.deployed(name, Some(version)).await
        } else {
            self.load_flow(name, Some(version), upgrades, &mut HashMap::new()).await
        }
    }

    /// Checks the stored text again, since only the checker makes a flow. `seen` spares children that are shared.
    fn load_flow<'a>(
        &'a self,
        name: &'a str,
        wanted: Option<u32>,
        upgrades: &'a BTreeMap<String, String>,
        seen: &'a mut HashMap<(String, u32), Arc<Deployed>>,
    ) -> BoxFuture<'a, Result<Arc<Deployed>>> {
        async move {
            let (row, source) = self
                .host
                .store
                .flow(&self.name, name, wanted)
                .await
                .map_err(Error::store)?
                .ok_or_else(|| no_flow(name, wanted))?;
            let (version, mut context, mut children) = (version(row)?, Context::default(), BTreeMap::new());
            for (component, digest) in &version.components {
                context
                    .components
                    .insert(component.clone(), Ok(self.signature(upgrades.get(component).unwrap_or(digest)).await?));
            }
            for (child, pin) in &version.flows {
                if !seen.contains_key(pin) {
                    let loaded = self.load_flow(&pin.0, Some(pin.1), upgrades, seen).await?;
                    seen.insert(pin.clone(), loaded);
                }
                context.flows.insert(child.clone(), Ok(seen[pin].flow.clone()));
                children.insert(child.clone(), seen[pin].clone());
            }
            let (flow, warnings) = checked(self, source.into(), context, None).await?;
            Ok(Arc::new(Deployed { flow, version, children, warnings }))
        }
        .boxed()
    }
}
