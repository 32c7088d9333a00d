//! Checks the mail of a `notify` step.

use super::Checker;
use super::expr::ValueSite;
use crate::diagnostic::{Code, Span};
use crate::document::{Fields, Node};
use crate::flow::expr::{Escaping, Expr};
use crate::types::Type;

impl Checker<'_> {
    /// The arguments of the step's call.
    pub(super) fn mail(&mut self, step: Fields<'_>, site: &ValueSite) -> Option<Expr> {
        self.check_mail_is_granted(step.span("notify"));
        let fields = self.fields_by_format(
            step.get("notify")?,
            &["to", "subject", "body"],
            &["html", "cc", "replyTo", "attachments"],
        )?;
        let required: &[&str] = if fields.has("html") { &["to", "subject"] } else { &["to", "subject", "body"] };
        for key in required {
            self.problems.required(fields, key);
        }
        let mut args = Vec::new();
        for key in ["to", "cc", "replyTo", "subject", "body", "html", "attachments"] {
            let Some(node) = fields.get(key) else { continue };
            let value = match key {
                "subject" | "body" => self.printed(node, Escaping::None, site),
                "html" => self.printed(node, Escaping::Markup, site),
                "attachments" => self.files(node, site),
                _ => self.recipients(node, site),
            };
            args.push((key.to_owned(), value));
        }
        Some(Expr::Map(args))
    }

    fn check_mail_is_granted(&mut self, span: Span) {
        let Some(policy) = self.context.policy else { return };
        if policy.denies(None, "mail").is_some() {
            let message = "`notify` sends mail, but the policy does not grant `mail`";
            let help = "add \"mail\" to `effects` in the tenant's policy";
            self.problems.add(Code::EffectNotGranted, span, message, help);
        } else if policy.mail.is_none() {
            let message = "`notify` sends mail, but the policy names no relay";
            let help = "add `[mail]` with `url` and `from` to the tenant's policy";
            self.problems.add(Code::EffectNotGranted, span, message, help);
        }
    }

    /// One address, a list of them, or null.
    fn recipients(&mut self, node: &Node, site: &ValueSite) -> Expr {
        // Every row has every column, so one that is missing is a slip, and no empty recipient.
        let wanted = if site.walks_blob { Type::Json } else { Type::Option(Type::Json.into()) };
        let recipients = self.typed_expr(node, &wanted, site);
        let is_optional = |ty: Type| recipients.ty.fits(&Type::Option(ty.into()));
        if !is_optional(Type::String) && !is_optional(Type::list(Type::String)) {
            self.report_mismatch(node.span, &Type::String, &recipients.ty.quoted());
        }
        recipients.expr
    }
}
