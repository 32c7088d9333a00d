//! Changes to a tenant's flows: deploying, rolling back and deleting.

use std::sync::Arc;

use jiff::tz::TimeZone;
use stepbox_core::check::{self, Context, Outline};
use stepbox_core::diagnostic::{Code, Diagnostic, diagnostic};
use stepbox_core::flow::Flow;
use stepbox_core::signature::Signature;
use stepbox_core::text::quote;
use stepbox_store::{ExpectedVersion, Filter, Pins};

use super::Catalog;
use super::flows::{LoadedFlow, no_flow};
use crate::error::{Error, Result};

/// Says what a name in a flow's `components` or `flows` stands for, in place of the newest of that name.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Pin {
    /// A name under `components`, and the digest of an upload.
    Component(String, String),
    /// A name under `flows`, and the name and version of a deployed flow.
    Flow(String, String, u32),
}

/// A flow that has passed the checker, and what its names stand for.
pub(crate) struct CheckedDeploy {
    pub flow: Arc<Flow>,
    pub warnings: Vec<Diagnostic>,
    pub pins: Pins,
}

impl Catalog {
    /// Checks a flow, and makes it the newest version of its name unless it already is. Returns that version, and
    /// the checker's warnings under the tenant's policy.
    pub(crate) async fn deploy(
        &self,
        text: &str,
        pins: &[Pin],
        expected: ExpectedVersion,
    ) -> Result<(Arc<LoadedFlow>, Vec<Diagnostic>)> {
        let _changing = self.changing.lock().await;
        let CheckedDeploy { flow, warnings, pins } = self.check_deploy(text, pins).await?;
        let source = &flow.source;
        let store = self.env.store();
        let pins = serde_json::to_string(&pins).map_err(Error::unreadable)?;
        let newest = store.flow(&self.env.name, &flow.name, None).await.map_err(Error::store)?;
        let is_unchanged = newest.as_ref().is_some_and(|(row, stored)| row.pins == pins && **stored == **source);
        if !is_unchanged {
            // The store decides. This only puts the conflict before a full storage.
            expected.check(&flow.name, newest.map(|(row, _)| row.version)).map_err(Error::store)?;
            self.quotas.check_current_storage(source.len() as u64).await?;
            let now = self.env.clock().now();
            store.add_flow(&self.env.name, &flow.name, source, &pins, now, expected).await.map_err(Error::store)?;
            self.flows.forget(&flow.name);
            self.quotas.refresh().await;
        }
        Ok((self.flows.newest(&flow.name).await?, warnings))
    }

    /// All that a deploy does before it stores the flow.
    pub(crate) async fn check_deploy(&self, text: &str, pins: &[Pin]) -> Result<CheckedDeploy> {
        let source = Arc::<str>::from(stepbox_core::document::source(text));
        let outline = self.outline(source.clone()).await?;
        let mut pins = requested_pins(pins, &outline)?;
        let context = self.pin_parts(outline, &mut pins).await?;
        let (flow, warnings) = self.flows.check(source, context, Some(self.env.policy())).await?;

        self.plugins.check_deploy(&flow).await?;
        pins.plugins = flow.contracts.iter().map(|contract| contract.plugin.name.clone()).collect();
        pins.events = flow.event_triggers().map(|trigger| trigger.name.clone()).collect();
        Ok(CheckedDeploy { flow, warnings, pins })
    }

    /// Deploys an earlier version's text again, with its pins.
    pub(crate) async fn roll_back(
        &self,
        name: &str,
        version: u32,
        expected: ExpectedVersion,
    ) -> Result<(Arc<LoadedFlow>, Vec<Diagnostic>)> {
        let (earlier, text) = self.flows.stored(name, Some(version)).await?;
        let components = earlier.components.into_iter().map(|(name, digest)| Pin::Component(name, digest));
        let children = earlier.flows.into_iter().map(|(name, (flow, version))| Pin::Flow(name, flow, version));
        self.deploy(&text, &components.chain(children).collect::<Vec<_>>(), expected).await
    }

    async fn outline(&self, source: Arc<str>) -> Result<Outline> {
        self.env.account.cpu.run(move || check::outline(&source)).await
    }

    /// Finds what each name in a flow stands for: what `pins` says, or else the newest, which is then added to `pins`.
    async fn pin_parts(&self, outline: Outline, pins: &mut Pins) -> Result<Context<'static>> {
        let today = self.env.clock().now().to_zoned_datetime(TimeZone::UTC).date();
        let mut context = Context { today: Some(today), ..Context::default() };
        for (name, _) in outline.components {
            let found = self.pinned_or_newest_component(&name, pins).await;
            let found = missing_as_diagnostic(found, Code::InvalidComponent, "upload it first")?;
            if let Ok(signature) = &found {
                pins.components.insert(name.clone(), signature.digest.clone());
            }
            context.components.insert(name, found);
        }
        for (name, _) in outline.flows {
            let found = match pins.flows.get(&name) {
                Some((flow, version)) => self.flows.get(flow, Some(*version)).await,
                None => self.flows.newest(&name).await,
            };
            let found = missing_as_diagnostic(found, Code::InvalidValue, "deploy it first")?;
            if let Ok(child) = &found {
                pins.flows.insert(name.clone(), (child.version.name.clone(), child.version.version));
            }
            context.flows.insert(name, found.map(|child| child.flow.clone()));
        }
        Ok(context)
    }

    async fn pinned_or_newest_component(&self, name: &str, pins: &Pins) -> Result<Arc<Signature>> {
        match pins.components.get(name) {
            Some(digest) => self.components.signature(digest).await,
            None => self.components.signature(&self.components.uploads(name).await?[0].digest).await,
        }
    }

    pub(crate) async fn delete_flow(&self, name: &str) -> Result<()> {
        let _changing = self.changing.lock().await;
        if self.flows.newest_version(name).await?.is_none() {
            return Err(no_flow(name, None));
        }
        let unfinished = Filter { flow: Some(name.into()), limit: 1, ..Filter::unfinished() };
        if let Some(run) = self.env.store().runs(&self.env.name, &unfinished).await.map_err(Error::store)?.first() {
            return Err(Error::Conflict(format!("run {} of flow `{name}` has not ended", run.id)));
        }
        self.env.store().remove_flow(&self.env.name, name).await.map_err(Error::store)?;
        self.flows.forget(name);
        self.flows.set_paused(name, false).await?;
        self.quotas.refresh().await;
        Ok(())
    }
}

fn requested_pins(requested: &[Pin], outline: &Outline) -> Result<Pins> {
    let mut pins = Pins::default();
    for pin in requested {
        let (name, declared, key) = match pin {
            Pin::Component(name, digest) => {
                pins.components.insert(name.clone(), digest.clone());
                (name, &outline.components, "components")
            }
            Pin::Flow(name, flow, version) => {
                pins.flows.insert(name.clone(), (flow.clone(), *version));
                (name, &outline.flows, "flows")
            }
        };
        // A flow that cannot be read declares nothing, and the checker says more about it.
        if outline.name.is_some() && !declared.iter().any(|(declared, _)| declared == name) {
            return Err(Error::Invalid(format!(
                "{} is pinned, but the flow has no such name under `{key}`",
                quote(name)
            )));
        }
    }
    Ok(pins)
}

/// What is missing is for the checker to report, at its place in the flow.
fn missing_as_diagnostic<T>(found: Result<T>, code: Code, help: &str) -> Result<Result<T, Diagnostic>> {
    match found {
        Ok(found) => Ok(Ok(found)),
        Err(Error::NotFound(message)) => Ok(Err(diagnostic(code, message, help))),
        Err(error) => Err(error),
    }
}
