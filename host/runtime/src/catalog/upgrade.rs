//! Finds the newer code that `resume --upgrade` gives a run.

use std::collections::HashSet;
use std::sync::Arc;

use stepbox_core::flow::Flow;
use stepbox_core::machine::Machine;
use stepbox_core::signature::Signature;

use super::deploy::Catalog;
use super::flows::Upgrades;
use crate::error::{Error, Result};

/// The run's flow with the newest upload of each component, and the digests that differ.
pub(crate) async fn upgrade(catalog: &Catalog, machine: &Machine) -> Result<(Arc<Flow>, Upgrades)> {
    let (name, version, earlier) = machine.pinned();
    let current = catalog.flows.upgraded(name, version, earlier).await?;
    let mut changed = Upgrades::new();
    let mut seen = HashSet::new();
    let mut open = vec![&current.flow];
    while let Some(flow) = open.pop() {
        open.extend(flow.children.values().filter(|child| seen.insert(Arc::as_ptr(child).addr())));
        for (component, pinned) in &flow.components {
            let Some(newest) = catalog.components.newest(component).await? else { continue };
            if newest.digest != pinned.digest {
                refuse_new_effects(component, pinned, &*catalog.components.signature(&newest.digest).await?)?;
                changed.insert(component.clone(), newest.digest);
            }
        }
    }
    let mut all = earlier.clone();
    all.extend(changed.clone());
    Ok((catalog.flows.upgraded(name, version, &all).await?.flow.clone(), changed))
}

fn refuse_new_effects(component: &str, pinned: &Signature, newer: &Signature) -> Result<()> {
    match newer.effects.iter().find(|effect| !pinned.effects.iter().any(|old| old.kind == effect.kind)) {
        Some(new) => Err(Error::Conflict(format!(
            "the newest `{component}` brings a new effect, `{}`; deploy the flow again and use `rerun`",
            new.name()
        ))),
        None => Ok(()),
    }
}
