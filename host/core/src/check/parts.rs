//! Finds the components and child flows that a flow names.

use std::collections::BTreeMap;

use super::call::fetch_hint;
use super::{Checker, MAX_PARTS};
use crate::diagnostic::{Code, Diagnostic, Problems, diagnostic};
use crate::document::{self, Entry, Fields, Node};
use crate::policy::Policy;
use crate::signature::Signature;
use crate::text::quote;

/// The components and child flows that a flow names, each with its path.
#[derive(Debug, Default)]
pub struct Outline {
    /// `None` if the text is not even readable that far.
    pub name: Option<String>,
    pub components: Vec<(String, String)>,
    pub flows: Vec<(String, String)>,
    pub has_triggers: bool,
}

/// What must be found before `text` can be checked. Mistakes in the text are left to [`super::check`].
pub fn outline(text: &str) -> Outline {
    let mut problems = Problems::default();
    let Some(root) = document::parse_yaml(document::source(text), &mut problems) else { return Outline::default() };
    let mut paths = |key| {
        let entries = problems.named(root.get(key)).into_iter().take(MAX_PARTS);
        entries.map(|entry| (entry.key.clone(), entry.value.as_str().unwrap_or_default().into())).collect()
    };
    Outline {
        name: root.get("name").and_then(Node::as_str).map(String::from),
        components: paths("components"),
        flows: paths("flows"),
        has_triggers: root.get("triggers").is_some(),
    }
}

impl<'a> Checker<'a> {
    pub(super) fn read_components(&mut self, top: Fields<'a>) {
        for entry in self.parts_under(top, "components") {
            let signature = self.supplied(&self.context.components, entry);
            if let Some(signature) = &signature {
                for problem in component_problems(&entry.key, signature, self.context.policy) {
                    let code = problem.code.parse().unwrap_or(Code::UnknownImport);
                    self.problems.add(code, entry.key_span, problem.message, problem.help);
                }
            }
            self.components.insert(entry.key.clone(), signature);
        }
    }

    pub(super) fn read_children(&mut self, top: Fields<'a>, own_name: Option<&str>) {
        for entry in self.parts_under(top, "flows") {
            let child = self.supplied(&self.context.flows, entry);
            if let (Some(child), Some(own_name)) = (&child, own_name)
                && child.with_descendants().any(|flow| flow.name == own_name)
            {
                let help = "to repeat steps, go back with `next`";
                self.problems.add(Code::InvalidValue, entry.key_span, "a flow may not run itself", help);
            }
            self.children.insert(entry.key.clone(), child);
        }
    }

    /// The entries under `components`, `plugins` or `flows`, up to their limit.
    pub(super) fn parts_under(&mut self, top: Fields<'a>, key: &str) -> Vec<&'a Entry> {
        if top.get(key).is_some_and(|node| node.entries().len() > MAX_PARTS) {
            let message = format!("`{key}` holds more than {MAX_PARTS}");
            self.problems.add(Code::InvalidValue, top.span(key), message, "use child flows");
        }
        let mut entries = self.problems.named(top.get(key));
        entries.truncate(MAX_PARTS);
        entries
    }

    /// The component or flow that the context has for `entry`.
    fn supplied<T: Clone>(&mut self, parts: &BTreeMap<String, Result<T, Diagnostic>>, entry: &Entry) -> Option<T> {
        match parts.get(&entry.key) {
            Some(Ok(part)) => Some(part.clone()),
            Some(Err(why)) => {
                let code = why.code.parse().unwrap_or(Code::InvalidValue);
                self.problems.add(code, entry.value.span, format!("`{}`: {}", entry.key, why.message), &why.help);
                None
            }
            None => {
                let message = format!("`{}` was not supplied", entry.key);
                self.problems.invalid(entry.key_span, message, "upload or deploy it first")
            }
        }
    }
}

/// The components or flows that are not faulty.
pub(super) fn available<T: Clone>(parts: &BTreeMap<String, Option<T>>) -> BTreeMap<String, T> {
    parts.iter().filter_map(|(name, part)| Some((name.clone(), part.clone()?))).collect()
}

/// What keeps a component from running at all: imports that the host lacks or the policy withholds.
pub fn component_problems(name: &str, signature: &Signature, policy: Option<&Policy>) -> Vec<Diagnostic> {
    let mut problems = Vec::new();
    for import in &signature.unknown_imports {
        let message = format!("component `{name}` imports {}, which the host does not offer", quote(import));
        let help = if import.starts_with("wasi:keyvalue/") {
            "use `stepbox:host/kv-read` and `kv-write`, whose writes commit with the step"
        } else {
            "remove the import; for an embedder's interface, pass `--interface NAME=CLASS` to `check` or `inspect`"
        };
        problems.push(diagnostic(Code::UnknownImport, message, help));
    }
    for effect in &signature.effects {
        let grant = effect.name();
        if let Some(key) = policy.and_then(|policy| policy.denies(Some(name), grant)) {
            let message =
                format!("component `{name}` imports `{}`, but the policy does not grant `{grant}`", effect.import);
            let help = format!("add \"{grant}\" to `{key}` in the tenant's policy{}", fetch_hint(effect));
            problems.push(diagnostic(Code::EffectNotGranted, message, help));
        }
    }
    problems
}
