//! `plugins`: the declarations, their owners, and what the flow's steps ask of each.

use std::collections::HashSet;
use std::sync::Arc;

use super::Checker;
use super::expr::{Typed, ValueSite};
use crate::diagnostic::Code;
use crate::document::{Entry, Fields, Node};
use crate::effect::{Effect, EffectKind};
use crate::flow::expr::Expr;
use crate::flow::plugin::{Contract, Plugin};
use crate::flow::{Callee, FallbackSource, Step};
use crate::policy::{Narrower, Origin};
use crate::text::{list, quote, suggest};
use crate::types::Type;

const ALLOWED_EFFECTS: [EffectKind; 4] =
    [EffectKind::KvRead, EffectKind::KvWrite, EffectKind::HttpRead, EffectKind::HttpWrite];
const MAX_ORIGINS: usize = 100;

/// A plug-in, and its `owner`. That is checked in each step that uses it, since it may read what only some have.
pub(super) struct DeclaredPlugin<'a> {
    pub plugin: Arc<Plugin>,
    owner: &'a Node,
}

impl<'a> Checker<'a> {
    pub(super) fn read_plugins(&mut self, top: Fields<'a>) {
        for entry in self.parts_under(top, "plugins") {
            if self.components.contains_key(&entry.key) {
                let message = format!("`{}` is a component too", entry.key);
                self.problems.add(Code::InvalidValue, entry.key_span, message, "give the plug-in another name");
            }
            let declared = self.read_plugin(entry);
            self.plugins.insert(entry.key.clone(), declared);
        }
    }

    fn read_plugin(&mut self, entry: &'a Entry) -> Option<DeclaredPlugin<'a>> {
        let fields = self.problems.fields(&entry.value, &["like", "owner", "effects", "origins"])?;
        let effects = self.plugin_effects(&entry.key, fields);
        let origins = self.origins(fields, &effects);
        let owner = self.problems.required(fields, "owner");
        let like_node = self.problems.required(fields, "like")?;
        let like = self.problems.text(like_node)?;
        let Some(signature) = self.components.get(like) else {
            let message = format!("there is no component {} under `components`", quote(like));
            return self.problems.invalid(like_node.span, message, suggest(like, self.components.keys()));
        };
        let like_signature = signature.clone()?;
        let plugin =
            Plugin { name: entry.key.clone(), like: like.into(), like_signature, effects: effects.into(), origins };
        for effect in plugin.excess_effects(&plugin.like_signature) {
            let message = format!("`{like}` imports `{}`, which the plug-in's `effects` lack", effect.import);
            let help = "it runs for every owner who has no plug-in, so it may do no more than theirs";
            self.problems.add(Code::EffectNotGranted, like_node.span, message, help);
        }
        Some(DeclaredPlugin { plugin: plugin.into(), owner: owner? })
    }

    fn plugin_effects(&mut self, plugin: &str, fields: Fields<'_>) -> Vec<Effect> {
        let mut effects = Vec::new();
        for node in self.problems.list(fields.get("effects")) {
            let Some(name) = self.problems.text(node) else { continue };
            let Some(kind) = ALLOWED_EFFECTS.iter().find(|kind| kind.name() == name) else {
                let help = format!("it may have {}", list(ALLOWED_EFFECTS.iter().map(EffectKind::name)));
                let message = format!("a plug-in cannot have {}", quote(name));
                self.problems.add(Code::InvalidValue, node.span, message, help);
                continue;
            };
            if let Some(key) = self.context.policy.and_then(|policy| policy.denies(Some(plugin), name)) {
                let help = format!("add \"{name}\" to `{key}` in the tenant's policy");
                let message = format!("the policy does not grant `{name}`");
                self.problems.add(Code::EffectNotGranted, node.span, message, help);
            }
            effects.push(Effect { kind: kind.clone(), import: name.into() });
        }
        effects
    }

    fn origins(&mut self, fields: Fields<'_>, effects: &[Effect]) -> Vec<Origin> {
        let nodes = self.problems.list(fields.get("origins"));
        if effects.iter().all(|effect| effect.kind.touches_only_keys()) {
            self.report_idle_keys(
                fields,
                &["origins"],
                "without an HTTP effect",
                "add `http-read` or `http-write` to `effects`",
            );
            return Vec::new();
        }
        if !(1..=MAX_ORIGINS).contains(&nodes.len()) {
            let message = format!("a plug-in with an HTTP effect has 1 to {MAX_ORIGINS} `origins`");
            let help = "add `origins: [https://api.example.com]`";
            self.problems.add(Code::InvalidValue, fields.span("effects"), message, help);
            return Vec::new();
        }
        nodes.iter().filter_map(|node| self.origin(node)).collect()
    }

    fn origin(&mut self, node: &Node) -> Option<Origin> {
        let help = "write a scheme, a host and an optional port, as in `https://*.example.com`";
        let origin = self.problems.parsed(node, help, Origin::parse)?;
        let overlaps =
            |granted: &Origin| *granted == origin || granted.covers(&origin.url) || origin.covers(&granted.url);
        if self.context.policy.is_some_and(|policy| !policy.http.iter().any(|rule| overlaps(&rule.origin))) {
            let help = format!("add an `[[http]]` entry with `origin = \"{origin}\"` to the tenant's policy");
            self.problems.add(Code::EffectNotGranted, node.span, "the policy does not allow this origin", help);
        }
        Some(origin)
    }

    /// Whose plug-in `callee` is at `site`, if it is one.
    pub(super) fn owner_of(&mut self, callee: &Callee, site: &ValueSite) -> Option<Expr> {
        let node = self.plugins.get(&callee.plugin()?.name)?.as_ref()?.owner;
        let Typed { expr, ty } = self.typed_expr(node, &Type::Json, site);
        if !ty.is_integer() && !ty.fits(&Type::String) {
            self.report_mismatch(node.span, &Type::String, &ty.quoted());
        }
        Some(expr)
    }

    /// What the flow, and then its children, ask of their plug-ins.
    pub(super) fn contracts(&mut self, steps: &[Step], top: Fields<'_>) -> Vec<Arc<Contract>> {
        let own = self.plugins.values().flatten().map(|declared| Arc::new(contract(&declared.plugin, steps)));
        let mut contracts: Vec<_> = own.collect();
        // Children can share children.
        let mut seen = HashSet::new();
        for (name, child) in &self.children {
            let known = contracts.len();
            for theirs in
                child.iter().flat_map(|child| &child.contracts).filter(|theirs| seen.insert(Arc::as_ptr(theirs)))
            {
                let plugin = &theirs.plugin.name;
                let ours = contracts[..known].iter().find(|ours| ours.plugin.name == *plugin);
                if let Some(difference) = ours.and_then(|ours| ours.disagreement(theirs)) {
                    let message = format!("flow `{name}` declares plug-in `{plugin}` in another way: {difference}");
                    let help = "make them agree, or use two names";
                    self.problems.add(Code::TypeMismatch, top.span("flows"), message, help);
                }
                contracts.push(theirs.clone());
            }
        }
        contracts
    }
}

fn contract(plugin: &Arc<Plugin>, steps: &[Step]) -> Contract {
    let mut contract = Contract { plugin: plugin.clone(), calls: Vec::new() };
    let mut add = |callee: &Callee, limits: Narrower| {
        if let Some(export) = callee.export().filter(|export| export.component == plugin.name)
            && !contract.calls.iter().any(|(known, _)| known.function.long_name() == export.function.long_name())
        {
            contract.calls.push((export.clone(), limits));
        }
    };
    for call in steps.iter().flat_map(|step| step.call().into_iter().chain(&step.compensate)) {
        add(&call.callee, call.limits);
        if let Some(fallback) = &call.fallback
            && let FallbackSource::Call { callee, limits, .. } = &fallback.source
        {
            add(callee, *limits);
        }
    }
    contract
}
