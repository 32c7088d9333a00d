//! A tenant's flows.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stepbox_core::check;
use stepbox_core::diagnostic::Diagnostic;
use stepbox_core::effect::Class;
use stepbox_core::flow::{Cron, Flow};
use stepbox_store::Registry;

use super::tenant::Tenant;
use crate::catalog::deploy::Pin;
use crate::catalog::flows::{FlowVersion, LoadedFlow, no_flow};
use crate::error::{Error, Result};
use crate::runs::pauses;
use crate::settings::Mode;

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
    /// Its `cron` triggers.
    #[serde(default)]
    pub schedules: Vec<Schedule>,
    /// Whether the flow is paused.
    #[serde(default)]
    pub paused: bool,
}

/// A `cron` trigger of a deployed flow.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Schedule {
    /// Its expression.
    pub cron: String,
    /// The IANA name of its time zone.
    pub timezone: String,
    /// When it next ticks. `None` if it is off: the flow is paused or has a newer version, the policy does not grant `cron`, or
    /// this host starts no triggers.
    pub next_tick: Option<Timestamp>,
}

impl Schedule {
    /// For Stepbox's own packages. It is no part of the stable API.
    #[doc(hidden)]
    pub fn of(cron: &Cron, next_tick: Option<Timestamp>) -> Self {
        Self { cron: cron.expression.clone(), timezone: cron.zone.iana_name().unwrap_or("UTC").into(), next_tick }
    }
}

impl Tenant {
    /// Checks a flow and makes it the newest version of its name. Each name under `components` is pinned to the
    /// newest upload of that name, and each under `flows` to the newest version. No path in it is opened.
    pub async fn deploy(&self, text: &str) -> Result<FlowInfo> {
        self.deploy_pinned(text, &[]).await
    }

    /// As [`Tenant::deploy`], with `pins` in place of the newest.
    pub async fn deploy_pinned(&self, text: &str, pins: &[Pin]) -> Result<FlowInfo> {
        let source = text.to_owned();
        let name = self.state.env.account.cpu.run(move || check::outline(&source).name).await?.unwrap_or_default();
        self.record_deploy("deploy", &name, Box::pin(self.state.catalog.deploy(text, pins, self.expected))).await
    }

    /// Deploys an earlier version again, with its text and its pins, as the newest. It is checked as any deploy is.
    pub async fn roll_back_flow(&self, name: &str, version: u32) -> Result<FlowInfo> {
        self.record_deploy("rollback", name, Box::pin(self.state.catalog.roll_back(name, version, self.expected))).await
    }

    async fn record_deploy(
        &self,
        action: &str,
        name: &str,
        deploy: impl Future<Output = Result<(Arc<LoadedFlow>, Vec<Diagnostic>)>>,
    ) -> Result<FlowInfo> {
        let detail = |(loaded, _): &(Arc<LoadedFlow>, _)| Some(format!("version {}", loaded.version.version));
        let (loaded, warnings) = self.audited_with_detail(action, format!("flows/{name}"), deploy, detail).await?;
        self.flow_info(&loaded, warnings, loaded.version.version).await
    }

    /// Stops a flow's schedules and consumers. Its starts, those of hooks too, are stored as [queued](crate::RunStatus::Queued) and
    /// do not run. Runs that have begun go on.
    pub async fn pause_flow(&self, name: &str) -> Result<()> {
        self.set_paused("pause", name, true).await
    }

    /// Lets a paused flow's queued runs begin, and its triggers go on.
    pub async fn unpause_flow(&self, name: &str) -> Result<()> {
        self.set_paused("unpause", name, false).await?;
        // Otherwise that goes on in the background.
        if self.state.env.settings().mode != Mode::All {
            pauses::wake_unpaused(&self.state.runs).await?;
        }
        Ok(())
    }

    async fn set_paused(&self, action: &str, name: &str, is_paused: bool) -> Result<()> {
        let flows = &self.state.catalog.flows;
        flows.newest_version(name).await?.ok_or_else(|| no_flow(name, None))?;
        self.audited(action, format!("flows/{name}"), flows.set_paused(name, is_paused)).await
    }

    /// The names of the paused flows.
    pub async fn paused_flows(&self) -> Result<Vec<String>> {
        let paused = self.state.env.store().list_registered(self.name(), Registry::Pauses, "", u32::MAX).await;
        Ok(paused.map_err(Error::store)?.into_iter().map(|(name, _)| name).collect())
    }

    /// Every deployed version, by name and then newest first.
    pub async fn flows(&self) -> Result<Vec<FlowVersion>> {
        self.state.catalog.flows.all().await
    }

    /// One version of a flow, or else its newest.
    pub async fn flow(&self, name: &str, version: Option<u32>) -> Result<FlowInfo> {
        let loaded = self.state.catalog.flows.get(name, version).await?;
        // Only the newest version's schedules tick. Few flows have any, so the others are spared this read.
        let mut newest_version = loaded.version.version;
        if version.is_some() && loaded.flow.schedules().next().is_some() {
            newest_version = self.state.catalog.flows.newest(name).await?.version.version;
        }
        self.flow_info(&loaded, loaded.warnings.clone(), newest_version).await
    }

    async fn flow_info(
        &self,
        loaded: &LoadedFlow,
        diagnostics: Vec<Diagnostic>,
        newest_version: u32,
    ) -> Result<FlowInfo> {
        let paused = self.state.catalog.flows.is_paused(&loaded.version.name).await?;
        let env = &self.state.env;
        let is_ticking = !paused && loaded.version.version == newest_version && env.ticks_schedules();
        let next_tick = |cron: &Cron| if is_ticking { cron.next(env.clock().now()) } else { None };
        Ok(FlowInfo {
            paused,
            deployed: loaded.version.clone(),
            class: loaded.flow.class(),
            input: loaded.flow.input.to_string(),
            source: loaded.flow.source.to_string(),
            diagnostics,
            schedules: loaded.flow.schedules().map(|cron| Schedule::of(cron, next_tick(cron))).collect(),
        })
    }

    /// For Stepbox's own packages. It is no part of the stable API.
    #[doc(hidden)]
    pub async fn checked_flow(&self, name: &str, version: Option<u32>) -> Result<Arc<Flow>> {
        Ok(self.state.catalog.flows.get(name, version).await?.flow.clone())
    }

    /// Deletes every version of a flow, unless another flow pins it or it has unfinished runs. Its ended runs stay,
    /// but failed ones can no longer be resumed.
    pub async fn delete_flow(&self, name: &str) -> Result<()> {
        self.audited("delete", format!("flows/{name}"), self.state.catalog.delete_flow(name)).await
    }
}
