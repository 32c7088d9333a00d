//! The rules that keep a tenant's catalog whole: whatever a stored flow pins is stored too. Each backend applies them
//! while no other change of that catalog can be made, on any host.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::model::{ComponentRow, Error, FlowRow, Result};

/// What [`FlowRow::pins`] holds.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Pins {
    /// Digests, by the names that the flow uses.
    pub components: BTreeMap<String, String>,
    /// Names and versions, likewise.
    pub flows: BTreeMap<String, (String, u32)>,
    /// The names of its plug-ins, and of its children's.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub plugins: BTreeSet<String>,
    /// The names of the events that trigger it.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub events: BTreeSet<String>,
}

/// One tenant's components and flows: all of them, or for a new flow those that it pins.
pub(crate) struct Listing {
    pub components: Vec<ComponentRow>,
    pub flows: Vec<FlowRow>,
}

fn conflict(message: String) -> Result<()> {
    Err(Error::Conflict(message.into()))
}

impl Listing {
    /// The caller found what `pins` names, but it may have been deleted since.
    pub(crate) fn check_adding_flow(&self, pins: &str) -> Result<()> {
        let pins: Pins = serde_json::from_str(pins)?;
        for (name, digest) in &pins.components {
            if !self.components.iter().any(|component| component.digest == *digest) {
                return conflict(format!("component `{name}` was deleted while the flow was being deployed"));
            }
        }
        for (name, version) in pins.flows.values() {
            if !self.flows.iter().any(|flow| flow.name == *name && flow.version == *version) {
                return conflict(format!("flow `{name}` was deleted while its parent was being deployed"));
            }
        }
        Ok(())
    }

    pub(crate) fn check_removing_component(&self, name: &str) -> Result<()> {
        let (removed, kept): (Vec<_>, Vec<_>) = self.components.iter().partition(|component| component.name == name);
        let has = |components: &[&ComponentRow], digest: &str| components.iter().any(|row| row.digest == digest);
        self.refuse_if_pinned(&format!("component `{name}`"), |_, pins| {
            // By name too, since `resume --upgrade` may have moved a run to a later upload.
            pins.components.contains_key(name)
                || pins.components.values().any(|digest| has(&removed, digest) && !has(&kept, digest))
        })
    }

    pub(crate) fn check_removing_flow(&self, name: &str) -> Result<()> {
        self.refuse_if_pinned(&format!("flow `{name}`"), |parent, pins| {
            parent.name != name && pins.flows.values().any(|(child, _)| child == name)
        })
    }

    /// The refusal names each flow, by its newest version that pins `what`.
    fn refuse_if_pinned(&self, what: &str, pins_it: impl Fn(&FlowRow, &Pins) -> bool) -> Result<()> {
        let mut newest = BTreeMap::new();
        for flow in &self.flows {
            if pins_it(flow, &serde_json::from_str(&flow.pins)?) {
                newest.entry(&flow.name).or_insert(flow.version);
            }
        }
        let flows: Vec<_> =
            newest.iter().map(|(name, version)| format!("version {version} of flow `{name}`")).collect();
        match flows.split_last() {
            None => Ok(()),
            Some((only, [])) => conflict(format!("{only} pins {what}")),
            Some((last, others)) => conflict(format!("{} and {last} pin {what}", others.join(", "))),
        }
    }
}
