//! What a deploy or an upload would change, before it is made.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use stepbox_core::diagnostic::Diagnostic;
use stepbox_core::explore::{BUDGET, Ending, describe_ending, explore_while};
use stepbox_core::flow::Flow;
use stepbox_core::policy::Policy;

use super::components::ComponentInfo;
use super::tenant::Tenant;
use crate::catalog::deploy::{CheckedDeploy, Pin};
use crate::error::Result;

/// What deploying a flow would change, against the newest version of its name.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct FlowPreview {
    /// The name in its text.
    pub name: String,
    /// The newest version of that name, if there is one.
    pub replaces: Option<u32>,
    /// The digest that each of its components would be pinned to.
    pub components: BTreeMap<String, String>,
    /// The name and version that each of its child flows would be pinned to.
    #[cfg_attr(feature = "openapi", schema(value_type = Object))]
    pub flows: BTreeMap<String, (String, u32)>,
    /// The checker's warnings.
    pub diagnostics: Vec<Diagnostic>,
    /// The effects of all that it can run.
    pub effects: Difference,
    /// The ways that its runs can end, each as a status and what has become of the writes.
    pub endings: Difference,
    /// Whether all endings of both versions were found. If not, `endings` may have too many or too few.
    pub endings_are_complete: bool,
}

/// How one set of things differs from an earlier one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Difference {
    /// What is new.
    pub added: Vec<String>,
    /// What is gone.
    pub removed: Vec<String>,
}

impl Difference {
    fn between(before: &BTreeSet<String>, after: &BTreeSet<String>) -> Self {
        Self {
            added: after.difference(before).cloned().collect(),
            removed: before.difference(after).cloned().collect(),
        }
    }
}

/// What is compared of two versions.
#[derive(Default)]
struct Behaviour {
    effects: BTreeSet<String>,
    endings: BTreeSet<String>,
    lacks_endings: bool,
}

impl Behaviour {
    fn of(flow: &Arc<Flow>, policy: &Policy, is_wanted: &dyn Fn() -> bool) -> Self {
        let exploration = explore_while(flow, policy, BUDGET, is_wanted);
        let describe =
            |ending: &Ending| describe_ending(ending.status, &ending.standing, &ending.undone, &ending.in_doubt);
        Self {
            effects: flow.effects().effects,
            endings: exploration.endings.iter().map(describe).collect(),
            lacks_endings: !exploration.complete,
        }
    }
}

impl Tenant {
    /// Checks a flow as [`Tenant::deploy_pinned`] does, and says what deploying it would change. It stores nothing. To
    /// deploy exactly this, give the preview's pins, and its `replaces` to [`Tenant::if_version`].
    pub async fn preview_flow(&self, text: &str, pins: &[Pin]) -> Result<FlowPreview> {
        let catalog = &self.state.catalog;
        let CheckedDeploy { flow, warnings, pins } = Box::pin(catalog.check_deploy(text, pins)).await?;
        let name = flow.name.clone();
        let replaces = catalog.flows.newest_version(&name).await?;
        let before = match replaces {
            Some(version) => self.behaviour_of(self.checked_flow(&name, Some(version)).await?).await?,
            None => Behaviour::default(),
        };
        let after = self.behaviour_of(flow).await?;
        Ok(FlowPreview {
            name,
            replaces,
            components: pins.components,
            flows: pins.flows,
            diagnostics: warnings,
            effects: Difference::between(&before.effects, &after.effects),
            endings: Difference::between(&before.endings, &after.endings),
            endings_are_complete: !before.lacks_endings && !after.lacks_endings,
        })
    }

    async fn behaviour_of(&self, flow: Arc<Flow>) -> Result<Behaviour> {
        let policy = self.state.env.policy();
        // It is dropped with this future if the caller gives up, and the exploration then stops.
        let request = Arc::new(());
        let caller = Arc::downgrade(&request);
        self.state.env.account.cpu.run(move || Behaviour::of(&flow, &policy, &|| caller.strong_count() > 0)).await
    }

    /// Checks a component or a script as [`Tenant::upload`] does, and describes it. It stores nothing.
    pub async fn preview_component(&self, name: &str, bytes: impl Into<Vec<u8>>) -> Result<ComponentInfo> {
        let signature = Box::pin(self.state.catalog.preview_upload(name, bytes.into().into())).await?;
        self.state.env.account.cpu.run(move || ComponentInfo::of(&signature)).await
    }
}
