//! `labels`.

use super::Checker;
use super::expr::{Place, Typed, ValueSite, may_be_scalar};
use crate::diagnostic::Code;
use crate::document::Fields;
use crate::flow::expr::Expr;
use crate::label::{self, MAX_LABELS};
use crate::types::Type;
use crate::value;

impl Checker<'_> {
    pub(super) fn labels(&mut self, top: Fields<'_>) -> Vec<(String, Expr)> {
        let entries = self.problems.named(top.get("labels"));
        if entries.len() > MAX_LABELS {
            let message = format!("a run has at most {MAX_LABELS} labels");
            self.problems.add(Code::InvalidValue, top.span("labels"), message, "keep those that you search by");
            return Vec::new();
        }
        let mut labels = Vec::new();
        for entry in entries {
            let node = &entry.value;
            // As an option, a path that leads nowhere gives null, and so no label.
            let Typed { expr, ty } =
                self.typed_expr(node, &Type::Option(Type::Json.into()), &ValueSite::at(Place::Start));
            if !may_be_scalar(&expr, ty.without_option()) {
                let message = "this cannot be a label";
                let help = "give text, a number or a boolean";
                self.problems.add(Code::TypeMismatch, node.span, message, help);
            }
            if let Some(Err(why)) = expr.as_constant().map(|constant| label::check(&entry.key, &value::print(constant)))
            {
                self.problems.add(Code::InvalidValue, node.span, why, "shorten it");
            }
            labels.push((entry.key.clone(), expr));
        }
        labels
    }
}
