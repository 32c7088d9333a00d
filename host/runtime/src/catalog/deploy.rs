//! Changes to the catalog: uploading, deploying and deleting.

use std::sync::Arc;

use jiff::tz::TimeZone;
use stepbox_core::check::{self, Context, Outline};
use stepbox_core::diagnostic::{Code, Diagnostic, diagnostic};
use stepbox_core::history::RunStatus;
use stepbox_core::signature::Signature;
use stepbox_core::text::quote;
use stepbox_sandbox::LoadedScript;
use stepbox_store::{ComponentRow, Filter};

use super::code::CodeCache;
use super::components::{CheckedUpload, Components, Source};
use super::flows::{Flows, LoadedFlow, Pins, no_flow};
use crate::env::TenantEnv;
use crate::error::{Error, Result};
use crate::limits::quotas::Quotas;

/// Says what a name in a flow's `components` or `flows` stands for, in place of the newest of that name.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Pin {
    /// A name under `components`, and the digest of an upload.
    Component(String, String),
    /// A name under `flows`, and the name and version of a deployed flow.
    Flow(String, String, u32),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum UploadKind {
    Plain,
    /// Part of one flow's deploy.
    ForDeploy,
}

pub(crate) struct Catalog {
    env: Arc<TenantEnv>,
    quotas: Arc<Quotas>,
    pub components: Arc<Components>,
    pub flows: Arc<Flows>,
    /// One change at a time.
    changing: tokio::sync::Mutex<()>,
}

impl Catalog {
    pub(crate) fn new(env: Arc<TenantEnv>, quotas: Arc<Quotas>, code: Arc<CodeCache>) -> Self {
        let components = Arc::new(Components::new(env.clone(), code));
        let flows = Arc::new(Flows::new(env.clone(), components.clone()));
        Self { env, quotas, components, flows, changing: Default::default() }
    }

    /// Compiles a component, and makes it the newest under `name` unless it already is.
    pub(crate) async fn upload(&self, name: &str, bytes: Arc<[u8]>, kind: UploadKind) -> Result<ComponentRow> {
        let checked = self.components.check_upload(name, bytes).await?;
        let CheckedUpload { name, bytes, signature, description, loaded } = checked;
        let name = name.as_str();
        // A few bytes of script can leave a large snapshot in each host's cache.
        let size = bytes.len() as u64 + loaded.as_ref().map_or(0, LoadedScript::size);
        let for_deploy = kind == UploadKind::ForDeploy;
        let is_same = |upload: &ComponentRow| upload.covers(&signature.digest, for_deploy);
        if !self.components.newest(name).await?.as_ref().is_some_and(is_same) {
            self.quotas.refresh_if_old().await;
            self.quotas.check_storage(size)?;
        }
        let source = match loaded {
            Some(script) => Source::LoadedScript(script),
            None => Source::Upload(bytes.clone()),
        };
        self.components.link(&signature, source).await?;

        let _changing = self.changing.lock().await;
        let upload = match self.components.newest(name).await? {
            Some(newest) if is_same(&newest) => newest,
            newest => {
                let upload = ComponentRow {
                    name: name.into(),
                    version: newest.map_or(1, |newest| newest.version + 1),
                    digest: signature.digest.clone(),
                    size: size as i64,
                    at: self.env.clock().now(),
                    for_deploy,
                };
                self.env.store().add_component(&self.env.name, &upload, &bytes).await.map_err(Error::store)?
            }
        };
        self.components.remember(signature, &description).await;
        self.quotas.refresh().await;
        Ok(upload)
    }

    pub(crate) async fn delete_component(&self, name: &str) -> Result<()> {
        let _changing = self.changing.lock().await;
        let uploads = self.components.uploads(name).await?;
        let all = self.components.all().await?;
        let has_other_name = |digest: &str| all.iter().any(|other| other.name != name && other.digest == digest);
        let removed: Vec<_> =
            uploads.iter().map(|upload| &upload.digest).filter(|digest| !has_other_name(digest)).collect();
        for flow in self.flows.all().await? {
            // By name too, since `resume --upgrade` may have moved a run to a later upload.
            if flow.components.iter().any(|(used, digest)| used == name || removed.contains(&digest)) {
                let message = format!("version {} of flow `{}` pins component `{name}`", flow.version, flow.name);
                return Err(Error::Conflict(message));
            }
        }
        self.env.store().remove_component(&self.env.name, name).await.map_err(Error::store)?;
        self.quotas.refresh().await;
        for digest in removed {
            self.components.forget(digest);
        }
        Ok(())
    }

    /// Checks a flow, and makes it the newest version of its name unless it already is. Returns that version, and
    /// the checker's warnings under the tenant's policy.
    pub(crate) async fn deploy(&self, text: &str, pins: &[Pin]) -> Result<(Arc<LoadedFlow>, Vec<Diagnostic>)> {
        let source = Arc::<str>::from(stepbox_core::document::source(text));
        let outline = self.outline(source.clone()).await?;
        let mut pins = requested_pins(pins, &outline)?;

        let _changing = self.changing.lock().await;
        let context = self.pin_parts(outline, &mut pins).await?;
        let (flow, warnings) = self.flows.check(source.clone(), context, Some(self.env.policy())).await?;

        let store = self.env.store();
        let pins = serde_json::to_string(&pins).map_err(Error::unreadable)?;
        let newest = store.flow(&self.env.name, &flow.name, None).await.map_err(Error::store)?;
        let is_unchanged = newest.is_some_and(|(row, stored)| row.pins == pins && *stored == *source);
        if !is_unchanged {
            self.quotas.refresh_if_old().await;
            self.quotas.check_storage(source.len() as u64)?;
            let now = self.env.clock().now();
            store.add_flow(&self.env.name, &flow.name, &source, &pins, now).await.map_err(Error::store)?;
            self.flows.forget(&flow.name);
            self.quotas.refresh().await;
        }
        Ok((self.flows.newest(&flow.name).await?, warnings))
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
        let all = self.flows.all().await?;
        if !all.iter().any(|flow| flow.name == name) {
            return Err(no_flow(name, None));
        }
        if let Some(parent) = all.iter().find(|flow| flow.flows.values().any(|(child, _)| child == name)) {
            let message = format!("version {} of flow `{}` pins flow `{name}`", parent.version, parent.name);
            return Err(Error::Conflict(message));
        }
        let statuses = RunStatus::ALL.iter().copied().filter(|status| !status.has_ended()).collect();
        let unfinished = Filter { statuses, flow: Some(name.into()), limit: 1, ..Filter::default() };
        if let Some(run) = self.env.store().runs(&self.env.name, &unfinished).await.map_err(Error::store)?.first() {
            return Err(Error::Conflict(format!("run {} of flow `{name}` has not ended", run.id)));
        }
        self.env.store().remove_flow(&self.env.name, name).await.map_err(Error::store)?;
        self.flows.forget(name);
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
