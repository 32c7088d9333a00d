//! `allow`: a warning that someone has accepted, until a date.

use jiff::civil::Date;

use super::Checker;
use super::lints::Warning;
use crate::diagnostic::{Code, Problems, Severity};
use crate::document::{Fields, Node};
use crate::flow::Step;
use crate::text::{quote, suggest};

/// One entry under `allow`.
struct Allowance {
    code: Code,
    /// `None` for every step.
    step: Option<usize>,
}

impl Allowance {
    fn covers(&self, code: Code, step: Option<usize>) -> bool {
        self.code == code && (self.step.is_none() || self.step == step)
    }
}

impl Checker<'_> {
    /// Reports the warnings that `allow` does not cover, and marks the steps whose writes it lets stand.
    pub(super) fn report_warnings(&mut self, mut warnings: Vec<Warning>, allow: Option<&Node>, steps: &mut [Step]) {
        for node in self.problems.list(allow) {
            let Some(allowance) = self.allowance(node) else { continue };
            warnings.retain(|warning| !allowance.covers(warning.code, warning.step));
            for (index, step) in steps.iter_mut().enumerate() {
                if allowance.covers(Code::WriteNotCompensated, Some(index)) {
                    step.may_stand = true;
                }
            }
        }
        for Warning { code, span, message, help, .. } in warnings {
            self.problems.add(code, span, message, help);
        }
    }

    fn allowance(&mut self, node: &Node) -> Option<Allowance> {
        let fields = self.problems.fields(node, &["code", "step", "owner", "expires"])?;
        let code: Code = self.problems.needed(fields, "code", Problems::choice)?;
        self.check_terms(code, fields);
        let Some(step) = fields.get("step") else { return Some(Allowance { code, step: None }) };
        let id = self.problems.text(step)?;
        let Some(&index) = self.index.get(id) else {
            let help = suggest(id, self.declared.iter().map(|step| step.id));
            self.problems.add(Code::UnknownStep, step.span, format!("there is no step {}", quote(id)), help);
            return None;
        };
        Some(Allowance { code, step: Some(index) })
    }

    /// Only a warning can be allowed, by a named owner, and not past its date.
    fn check_terms(&mut self, code: Code, fields: Fields<'_>) {
        let expires = self.problems.optional(fields, "expires", read_date);
        if code.severity() == Severity::Error {
            let message = format!("`{code}` is an error, and cannot be allowed");
            self.problems.add(Code::InvalidAllow, fields.span("code"), message, "fix it; only warnings can be allowed");
        }
        if fields.get("owner").and_then(Node::as_str).is_none_or(|owner| owner.trim().is_empty()) {
            let help = "add `owner`: the person or team that answers for it";
            let message = format!("allowing `{code}` needs an owner");
            self.problems.add(Code::InvalidAllow, fields.span("owner"), message, help);
        }
        if let Some(expires) = expires
            && self.context.today.is_some_and(|today| today > expires)
        {
            let message = format!("`{code}` was allowed until {expires}");
            let help = "fix the warning, or have its owner set a new date";
            self.problems.add(Code::InvalidAllow, fields.span("expires"), message, help);
        }
    }
}

fn read_date(problems: &mut Problems, node: &Node) -> Option<Date> {
    problems.parsed(node, "write it as `2030-01-31`", |text| {
        text.parse().map_err(|_| format!("{} is not a date", quote(text)))
    })
}
