//! A tenant's flows.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stepbox_core::diagnostic::Diagnostic;
use stepbox_core::effect::Class;
use stepbox_core::flow::{Cron, Flow};

use super::tenant::Tenant;
use crate::catalog::deploy::Pin;
use crate::catalog::flows::{FlowVersion, LoadedFlow};
use crate::error::Result;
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
    /// When it next ticks. `None` if it is off: the flow has a newer version, the policy does not grant `cron`, or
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
        let (loaded, warnings) = self.state.catalog.deploy(text, pins).await?;
        Ok(self.flow_info(&loaded, warnings, loaded.version.version))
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
        Ok(self.flow_info(&loaded, loaded.warnings.clone(), newest_version))
    }

    fn flow_info(&self, loaded: &LoadedFlow, diagnostics: Vec<Diagnostic>, newest_version: u32) -> FlowInfo {
        let env = &self.state.env;
        let is_ticking =
            loaded.version.version == newest_version && env.policy().triggers.cron && env.settings().mode == Mode::All;
        let next_tick = |cron: &Cron| if is_ticking { cron.next(env.clock().now()) } else { None };
        FlowInfo {
            deployed: loaded.version.clone(),
            class: loaded.flow.class(),
            input: loaded.flow.input.to_string(),
            source: loaded.flow.source.to_string(),
            diagnostics,
            schedules: loaded.flow.schedules().map(|cron| Schedule::of(cron, next_tick(cron))).collect(),
        }
    }

    /// For Stepbox's own packages. It is no part of the stable API.
    #[doc(hidden)]
    pub async fn checked_flow(&self, name: &str, version: Option<u32>) -> Result<Arc<Flow>> {
        Ok(self.state.catalog.flows.get(name, version).await?.flow.clone())
    }

    /// Deletes every version of a flow, unless another flow pins it or it has unfinished runs. Its ended runs stay,
    /// but failed ones can no longer be resumed.
    pub async fn delete_flow(&self, name: &str) -> Result<()> {
        self.state.catalog.delete_flow(name).await
    }
}
