//! `allow`: a warning that someone has taken on, until a date.

use jiff::civil::Date;

use super::Checker;
use super::lints::Warning;
use crate::diagnostic::{Code, Problems, Severity};
use crate::document::Node;
use crate::flow::Step;
use crate::text::{quote, suggest};

impl Checker<'_> {
    /// Reports the warnings that `allow` does not cover.
    pub(super) fn report_warnings(&mut self, mut warnings: Vec<Warning>, allow: Option<&Node>, steps: &mut [Step]) {
        for node in self.p.list(allow) {
            if let Some((code, step)) = self.allowance(node) {
                let covered = steps
                    .iter_mut()
                    .enumerate()
                    .filter(|(at, _)| code == Code::WriteNotCompensated && step.is_none_or(|step| step == *at));
                covered.for_each(|(_, step)| step.may_stand = true);
                warnings.retain(|warning| warning.code != code || step.is_some_and(|step| step != warning.step));
            }
        }
        for Warning { code, span, message, help, .. } in warnings {
            self.p.add(code, span, message, help);
        }
    }

    fn allowance(&mut self, node: &Node) -> Option<(Code, Option<usize>)> {
        let fields = self.p.fields(node, &["code", "step", "owner", "expires"])?;
        let code: Code = self.p.needed(fields, "code", Problems::choice)?;
        let expires = self.p.optional(fields, "expires", |p, node| {
            p.parsed(node, "write it as `2030-01-31`", |text| {
                text.parse::<Date>().map_err(|_| format!("{} is not a date", quote(text)))
            })
        });
        let mut refuse =
            |key, message: String, help: &str| self.p.add(Code::InvalidAllow, fields.span(key), message, help);
        if code.severity() == Severity::Error {
            refuse(
                "code",
                format!("`{code}` is an error, and cannot be allowed"),
                "fix it; only warnings can be allowed",
            );
        }
        if fields.get("owner").and_then(Node::as_str).is_none_or(|owner| owner.trim().is_empty()) {
            refuse(
                "owner",
                format!("allowing `{code}` needs an owner"),
                "add `owner`: the person or team that answers for it",
            );
        }
        if let Some(expires) = expires.filter(|expires| self.context.today > Some(*expires)) {
            refuse(
                "expires",
                format!("`{code}` was allowed until {expires}"),
                "fix the warning, or have its owner set a new date",
            );
        }
        let Some(step) = fields.get("step") else { return Some((code, None)) };
        let id = self.p.text(step)?;
        if !self.index.contains_key(id) {
            let help = suggest(id, self.declared.iter().map(|step| step.id));
            self.p.add(Code::UnknownStep, step.span, format!("there is no step {}", quote(id)), help);
        }
        Some((code, Some(*self.index.get(id)?)))
    }
}
