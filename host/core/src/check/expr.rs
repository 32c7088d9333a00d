//! Checks a value with placeholders against the type that its place wants.

use super::Checker;
use super::declare::Zone;
use super::paths::{Fact, Need};
use super::template::{self, Piece, ROOTS};
use crate::diagnostic::{Code, Span};
use crate::document::{Entry, Kind, Node, Scalar};
use crate::failure::FailureClass;
use crate::flow::expr::{Expr, Part, Placeholder, Root};
use crate::json::Json;
use crate::text::{quote, suggest};
use crate::types::Type;
use crate::value::conform;

/// Where a value is filled in.
#[derive(Debug, Clone)]
pub(super) struct Site {
    pub step: usize,
    /// The type of `{item}`, in a fan-out.
    pub item: Option<Type>,
    /// In a compensation: the type of the output that is being undone.
    pub undoing: Option<Type>,
}

impl Site {
    pub(super) fn at(step: usize) -> Self {
        Self { step, item: None, undoing: None }
    }
}

const UNKNOWN: (Expr, Type) = (Expr::Constant(Json::Null), Type::Json);

impl Checker<'_> {
    /// The value at `node`, and the type that it is known to have.
    pub(super) fn expr(&mut self, node: &Node, wanted: &Type, site: &Site) -> (Expr, Type) {
        if self.p.is_full() {
            return UNKNOWN;
        }
        let (expr, ty) = match (&node.kind, unquoted_placeholder(node)) {
            (_, Some(entry)) => self.placeholder(&entry.key, entry.key_span, wanted, site).unwrap_or(UNKNOWN),
            (Kind::Scalar(scalar), _) => match scalar.to_literal(wanted) {
                Json::String(text) => match self.text(&text, node.span, wanted, site) {
                    // A label such as `2024_01` is of no known type, as it was when YAML made a number of it.
                    Some((expr, _)) if scalar.value.is_number() && *wanted == Type::Json => (expr, Type::Json),
                    Some(found) => found,
                    None => return UNKNOWN,
                },
                Json::Bool(flag) => (Expr::Constant(flag.into()), Type::Bool),
                value => (Expr::Constant(value), Type::Json),
            },
            (Kind::List(items), _) => return self.list(node, items, wanted, site),
            (Kind::Map(entries), _) => return self.map(node.span, entries, wanted, site),
        };
        match &expr {
            Expr::Constant(value) if node.scalar().is_some() => self.constant(value, wanted, node.span),
            _ if ty.fits(wanted) => {}
            _ => self.mismatch(node.span, wanted, &quote(&ty.to_string())),
        }
        (expr, ty)
    }

    /// A value that is printed, whatever its type.
    pub(super) fn printed(&mut self, node: &Node, site: &Site) -> Expr {
        match &node.kind {
            Kind::Scalar(Scalar { spelling: Some(typed), .. }) => Expr::Constant((&**typed).into()),
            _ => Expr::Text(vec![self.expr(node, &Type::Json, site).0]),
        }
    }

    /// The arguments under `with`, of which there may be none. `span` is blamed for missing ones.
    pub(super) fn arguments(&mut self, with: Option<&Node>, span: Span, wanted: &Type, site: &Site) -> Expr {
        match with.filter(|node| !node.is_null()) {
            Some(node) => self.expr(node, wanted, site).0,
            None => self.map(span, &[], wanted, site).0,
        }
    }

    fn constant(&mut self, value: &Json, wanted: &Type, span: Span) {
        if let Err(mismatch) = conform(value, wanted) {
            let help = match (wanted, value) {
                (Type::String, Json::Number(_) | Json::Bool(_)) => "put it in quotes".into(),
                _ => format!("give a value of the type {}", quote(&wanted.to_string())),
            };
            self.p.add(Code::TypeMismatch, span, mismatch.to_string(), help);
        }
    }

    pub(super) fn mismatch(&mut self, span: Span, wanted: &Type, found: &str) {
        let message = format!("expected {}, found {found}", quote(&wanted.to_string()));
        self.p.add(
            Code::TypeMismatch,
            span,
            message,
            "a flow converts nothing: pass a value of that type, or convert it in a component",
        );
    }

    fn text(&mut self, text: &str, span: Span, wanted: &Type, site: &Site) -> Option<(Expr, Type)> {
        let pieces = template::split(text).map_or_else(|(message, help)| self.p.invalid(span, message, help), Some)?;
        match &pieces[..] {
            [] => Some((Expr::Constant("".into()), Type::String)),
            [Piece::Literal(text)] => Some((Expr::Constant(text.as_str().into()), Type::String)),
            [Piece::Placeholder(inner)] => self.placeholder(inner, span, wanted, site),
            _ => {
                let parts = pieces.into_iter().map(|piece| match piece {
                    Piece::Literal(text) => Expr::Constant(text.into()),
                    Piece::Placeholder(inner) => self.placeholder(inner, span, &Type::Json, site).unwrap_or(UNKNOWN).0,
                });
                Some((Expr::Text(parts.collect()), Type::String))
            }
        }
    }

    fn list(&mut self, node: &Node, items: &[Node], wanted: &Type, site: &Site) -> (Expr, Type) {
        let type_of = |index: usize| match wanted.without_option() {
            Type::Json => Some(Type::Json),
            Type::List(item) => Some((**item).clone()),
            Type::Bytes => Some(Type::Int(crate::types::Int::U8)),
            Type::Flags(names) => Some(Type::Enum(names.clone())),
            Type::Tuple(types) if types.len() == items.len() => types.get(index).cloned(),
            _ => None,
        };
        if type_of(0).is_none() {
            self.mismatch(node.span, wanted, &format!("a list of {}", items.len()));
        }
        let typed = items.iter().enumerate().map(|(i, item)| self.expr(item, &type_of(i).unwrap_or(Type::Json), site));
        let (exprs, types): (Vec<_>, Vec<_>) = typed.unzip();
        (Expr::List(exprs), Type::List(Type::common(&types).into()))
    }

    fn map(&mut self, span: Span, entries: &[Entry], wanted: &Type, site: &Site) -> (Expr, Type) {
        let span = entries.first().map_or(span, |entry| entry.key_span);
        let shape = match wanted.without_option() {
            Type::Option(inner) => Type::Variant([("some".into(), (**inner).clone())].into()),
            shape => shape.clone(),
        };
        let parts = match &shape {
            Type::Record(fields) => {
                let given = |name: &str| entries.iter().any(|entry| entry.key == name);
                for (name, ty) in fields.iter().filter(|(name, ty)| !given(name) && !matches!(ty, Type::Option(_))) {
                    let help = format!("add `{name}`, of the type {}", quote(&ty.to_string()));
                    self.p.add(Code::TypeMismatch, span, format!("`{name}` is missing"), help);
                }
                Some(fields)
            }
            Type::Variant(cases) | Type::Result(cases) if entries.len() == 1 => Some(cases),
            Type::Json => None,
            _ => {
                self.mismatch(span, wanted, "a map");
                None
            }
        };
        let mut exprs = Vec::new();
        for entry in entries {
            if self.p.is_full() {
                break;
            }
            let ty = parts.map_or(Ok(Type::Json), |_| shape.part(&entry.key)).unwrap_or_else(|help| {
                self.p.add(
                    Code::TypeMismatch,
                    entry.key_span,
                    format!("{} is not expected here", quote(&entry.key)),
                    help,
                );
                Type::Json
            });
            exprs.push((entry.key.clone(), self.expr(&entry.value, &ty, site).0));
        }
        (Expr::Map(exprs), Type::Json)
    }

    fn placeholder(&mut self, text: &str, span: Span, wanted: &Type, site: &Site) -> Option<(Expr, Type)> {
        if self.p.is_full() {
            return None;
        }
        let shown = quote(&format!("{{{text}}}"));
        let words: Vec<&str> = text.split('.').collect();
        let (root, mut ty, rest) = match self.root(&words, span, &shown, site) {
            Ok(found) => found,
            Err((code, problem, help)) => {
                self.p.add(code, span, format!("{shown} {problem}"), help);
                return None;
            }
        };
        let (mut path, mut may_miss) = (Vec::new(), false);
        for &name in if root == Root::Error && rest.is_empty() { &["message"] } else { rest } {
            may_miss |= !matches!(ty, Type::Record(_) | Type::Tuple(_));
            let bare_option = matches!(&ty, Type::Option(inner) if !matches!(**inner, Type::Option(_)));
            path.push(if bare_option { Part::Some } else { Part::Name(name.into()) });
            ty = match ty.part(name) {
                Ok(ty) => ty,
                Err(help) => {
                    self.p.add(Code::TypeMismatch, span, format!("in {shown}, there is no {}", quote(name)), help);
                    return None;
                }
            };
        }
        let optional = matches!(wanted, Type::Option(_));
        // A policy's variable is taken to be of the type that the flow was written for.
        let is_checked_late = ty == Type::Json && *wanted.without_option() != Type::Json;
        let can_fail = !matches!(root, Root::Var(_)) && ((may_miss && !optional) || is_checked_late);
        Some((Expr::Placeholder(Placeholder { text: text.into(), root, path, optional, can_fail }), ty))
    }

    /// What a placeholder starts from, its type, and the path that is left.
    fn root<'w>(
        &mut self,
        words: &'w [&'w str],
        span: Span,
        shown: &str,
        site: &Site,
    ) -> Result<(Root, Type, &'w [&'w str]), (Code, &'static str, String)> {
        let mut need = |fact| {
            self.needs.push(Need { step: site.step, fact, span, shown: shown.into(), after: site.undoing.is_some() })
        };
        let invalid = |problem, help: String| Err((Code::InvalidValue, problem, help));
        match words {
            ["input", rest @ ..] => Ok((Root::Input, self.input.clone(), rest)),
            ["steps", id, rest @ ..] => {
                let unknown =
                    || (Code::UnknownStep, "names no step", suggest(id, self.declared.iter().map(|step| step.id)));
                let &at = self.index.get(*id).ok_or_else(unknown)?;
                need(Fact::Output(at));
                let own = site.undoing.as_ref().filter(|_| at == site.step);
                Ok((Root::Step(id.to_string()), own.unwrap_or(&self.declared[at].output).clone(), rest))
            }
            ["record"] => Ok((Root::Record, Type::Json, &[])),
            ["record", field, ..] => {
                let unset = || (Code::ValueMayBeMissing, "is never set", suggest(field, self.record.keys()));
                let ty = self.record.get(*field).ok_or_else(unset)?.clone();
                need(Fact::Field(field.to_string()));
                Ok((Root::Record, Type::record([(*field, ty)]), &words[1..]))
            }
            ["item", rest @ ..] => match &site.item {
                Some(ty) => Ok((Root::Item, ty.clone(), rest)),
                None => Err((
                    Code::ValueMayBeMissing,
                    "has no value outside a fan-out",
                    "add `forEach` to this step".into(),
                )),
            },
            ["vars", name, rest @ ..] => match self.context.policy.map(|policy| &policy.vars) {
                Some(vars) if vars.get(name).is_none() => {
                    let help = format!("add it under `[vars]` in the tenant's policy; {}", suggest(name, vars.keys()));
                    Err((Code::ValueMayBeMissing, "is not in the policy", help))
                }
                // The policy may change under a deployed flow, so the value is checked when it is used.
                _ => Ok((Root::Var(name.to_string()), Type::Json, rest)),
            },
            ["run", "id"] => Ok((Root::RunId, Type::String, &[])),
            ["run", "status"] if self.declared[site.step].zone == Zone::Finally => {
                Ok((Root::RunStatus, Type::Enum(["completed", "failed", "cancelled"].map(String::from).into()), &[]))
            }
            ["run", "status"] => {
                Err((Code::ValueMayBeMissing, "has no value before the run ends", "use it under `finally`".into()))
            }
            ["run", ..] => invalid("is not known", "write `{run.id}` or `{run.status}`".into()),
            ["signals", name, "url"] if self.signals.contains_key(*name) => {
                Ok((Root::SignalUrl(name.to_string()), Type::String, &[]))
            }
            ["signals", name, "url"] => {
                invalid("names a signal that no step waits for", suggest(name, self.signals.keys()))
            }
            ["error", rest @ ..] => {
                need(Fact::Error);
                let class = Type::Enum(FailureClass::ALL.iter().map(FailureClass::to_string).collect());
                let texts = ["message", "code", "step"].map(|name| (name, Type::String));
                Ok((Root::Error, Type::record(texts.into_iter().chain([("class", class)])), rest))
            }
            ["steps" | "vars" | "signals", ..] => {
                invalid("is not complete", "write `{steps.ID}`, `{vars.NAME}` or `{signals.NAME.url}`".into())
            }
            _ => invalid(
                "is not a placeholder",
                format!("write `{{{{` for a literal brace; {}", suggest(words[0], ROOTS)),
            ),
        }
    }
}

/// YAML reads an unquoted `{error}` as a map with one entry, whose value is not written out.
fn unquoted_placeholder(node: &Node) -> Option<&Entry> {
    let [entry] = node.entries() else { return None };
    let written = entry.value.span.end - entry.value.span.start == "null".len();
    (entry.value.is_null() && !written && template::looks_like_placeholder(&entry.key)).then_some(entry)
}
