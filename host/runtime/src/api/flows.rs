//! A tenant's flows.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use stepbox_core::diagnostic::Diagnostic;
use stepbox_core::effect::Class;
use stepbox_core::flow::Flow;

use super::tenant::Tenant;
use crate::catalog::deploy::Pin;
use crate::catalog::flows::{FlowVersion, LoadedFlow};
use crate::error::Result;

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

impl FlowInfo {
    fn of(loaded: &LoadedFlow, diagnostics: Vec<Diagnostic>) -> Self {
        Self {
            deployed: loaded.version.clone(),
            class: loaded.flow.class(),
            input: loaded.flow.input.to_string(),
            source: loaded.flow.source.to_string(),
            diagnostics,
        }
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
        Ok(FlowInfo::of(&loaded, warnings))
    }

    /// Every deployed version, by name and then newest first.
    pub async fn flows(&self) -> Result<Vec<FlowVersion>> {
        self.state.catalog.flows.all().await
    }

    /// One version of a flow, or else its newest.
    pub async fn flow(&self, name: &str, version: Option<u32>) -> Result<FlowInfo> {
        let loaded = self.state.catalog.flows.get(name, version).await?;
        Ok(FlowInfo::of(&loaded, loaded.warnings.clone()))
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
