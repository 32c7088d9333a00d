//! Finds the newer code that `resume --upgrade` gives a run.

use std::collections::HashSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use stepbox_core::machine::{Machine, Upgrade};
use stepbox_core::signature::Signature;

use super::Catalog;
use super::flows::{FlowVersion, upgrade_key};
use crate::error::{Error, Result};

/// One component that an upgrade replaces.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct ComponentUpgrade {
    /// The run's flow, or the child flow, that names it.
    pub flow: String,
    /// Its name there, or `NAME/OWNER` for a plug-in.
    pub component: String,
    /// The digest that the run has.
    pub from: String,
    /// The digest that it gets.
    pub to: String,
}

/// The components of a run's flow, and of its children, that have newer code.
pub(crate) async fn find_newer(catalog: &Catalog, machine: &Machine) -> Result<Vec<ComponentUpgrade>> {
    let (name, version, earlier) = machine.pinned();
    let current = catalog.flows.upgraded(name, version, earlier).await?;
    let mut newer = Vec::new();
    let mut seen = HashSet::new();
    let mut open = vec![&current];
    while let Some(loaded) = open.pop() {
        open.extend(loaded.children.values().filter(|child| seen.insert(Arc::as_ptr(child).addr())));
        let versions = catalog.flows.versions_of(&loaded.version.name).await?;
        for (component, pinned) in &loaded.flow.components {
            let newest = newest_digest(catalog, &versions, component).await?;
            if let Some(digest) = newest.filter(|digest| *digest != pinned.digest) {
                refuse_new_effects(component, pinned, &*catalog.components.signature(&digest).await?)?;
                let flow = loaded.version.name.clone();
                newer.push(ComponentUpgrade {
                    flow,
                    component: component.clone(),
                    from: pinned.digest.clone(),
                    to: digest,
                });
            }
        }
    }
    for choice in machine.plugin_choices() {
        let path = format!("{}/{}", choice.name, choice.owner);
        let newest = catalog.plugins.choose(&choice.name, &path, &current.flow).await?.map(|version| version.digest);
        let like =
            current.flow.contracts_of(&choice.name).next().map(|contract| &contract.plugin.like_signature.digest);
        if newest != choice.digest
            && let Some(like) = like
        {
            let [from, to] = [choice.digest.clone(), newest].map(|digest| digest.unwrap_or_else(|| like.clone()));
            newer.push(ComponentUpgrade { flow: name.into(), component: path, from, to });
        }
    }
    Ok(newer)
}

/// The newer of a flow's latest pin and the latest plain upload. What a deploy uploaded counts only through its own
/// flow's pins, since another flow may give the same name to quite different code.
async fn newest_digest(catalog: &Catalog, versions: &[FlowVersion], component: &str) -> Result<Option<String>> {
    let pin =
        versions.iter().find_map(|version| Some((version.deployed_at, version.components.get(component)?.clone())));
    let uploads = catalog.components.versions_of(component).await?;
    let upload = uploads.into_iter().find(|upload| !upload.for_deploy).map(|upload| (upload.at, upload.digest));
    Ok(pin.into_iter().chain(upload).max_by_key(|(at, _)| *at).map(|(_, digest)| digest))
}

/// Checks the run's flow with the `newer` components.
pub(crate) async fn prepare(catalog: &Catalog, machine: &Machine, newer: &[ComponentUpgrade]) -> Result<Upgrade> {
    if newer.is_empty() {
        return Ok(Upgrade::default());
    }
    let (name, version, earlier) = machine.pinned();
    let (plugins, components): (Vec<_>, Vec<_>) = newer.iter().partition(|change| change.component.contains('/'));
    let plugins = plugins.iter().map(|change| change.component.clone()).collect();
    let digests = components.iter().map(|change| (upgrade_key(&change.flow, &change.component), change.to.clone()));
    let mut all = earlier.clone();
    all.extend(digests.clone());
    let flow = catalog.flows.upgraded(name, version, &all).await?.flow.clone();
    Ok(Upgrade { flow: Some(flow), digests: digests.collect(), plugins })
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
