//! `effects`: narrows what a step's component may do, and so the class that the step has.

use std::collections::BTreeSet;

use super::Checker;
use crate::diagnostic::Code;
use crate::document::{Fields, Node};
use crate::effect::{Class, Effect, EffectKind};
use crate::flow::{Callee, Export};
use crate::text::{list, quote};

impl Checker<'_> {
    /// The function that `uses` names, within the `effects` of `fields`.
    pub(super) fn resolve_narrowed_function(&mut self, uses: &Node, fields: Fields<'_>) -> Option<Callee> {
        let callee = self.resolve_function(uses)?;
        let (Some(export), Some(effects)) = (callee.export(), fields.get("effects")) else { return Some(callee) };
        let offered = offered_effects(export);
        let mut kept: Vec<Effect> = offered.iter().filter(|effect| effect.class() == Class::Pure).cloned().collect();
        for node in self.problems.list(Some(effects)) {
            let Some(name) = self.problems.text(node) else { continue };
            match offered.iter().find(|effect| effect.name() == name) {
                Some(effect) => kept.push(effect.clone()),
                None => {
                    let message = format!("component `{}` has no effect {}", export.component, quote(name));
                    let names = BTreeSet::from_iter(offered.iter().map(Effect::name));
                    let help = if names.is_empty() {
                        "it is pure; remove `effects`".into()
                    } else {
                        format!("it has {}", list(names))
                    };
                    self.problems.add(Code::KeyNeverFires, node.span, message, help);
                }
            }
        }
        Some(Callee::Function(export.clone().narrowed_to(kept)))
    }
}

/// What it imports. An interface that sends any request can be held to reads, which is how `fetch` gets `http-read`.
fn offered_effects(export: &Export) -> Vec<Effect> {
    let imported = &export.effects;
    let sends_any_request = imported.iter().filter(|effect| effect.kind == EffectKind::HttpWrite);
    let as_reads = sends_any_request.map(|effect| Effect { kind: EffectKind::HttpRead, import: effect.import.clone() });
    imported.iter().cloned().chain(as_reads).collect()
}
