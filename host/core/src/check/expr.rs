//! Checks a value with placeholders against the type that its place wants.

use super::Checker;
use super::blobs::WHERE_BLOBS_COME_FROM;
use super::format::Format;
use super::template::{self, Parsed, Piece, Positions};
use crate::blob::handles_in;
use crate::diagnostic::{Code, Span};
use crate::document::{Entry, Kind, Node, Scalar};
use crate::expression::{self, Known, Syntax};
use crate::flow::expr::{Escaping, Expr};
use crate::json::Json;
use crate::text::quote;
use crate::types::{Int, Type};
use crate::value::conform;

/// The part of a flow that a value belongs to, which decides what it can read.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Place {
    Step(usize),
    /// The flow's `output`.
    Output,
    /// What is filled in as a run starts, such as its `labels`.
    Start,
    /// An event's trigger.
    Event,
    /// A hook, before there is a run.
    Request,
    /// A hook's `respond`.
    Response,
}

impl Place {
    /// The index of the step, if it is in one.
    pub(super) fn step(self) -> Option<usize> {
        match self {
            Self::Step(step) => Some(step),
            _ => None,
        }
    }
}

/// Where a value is filled in.
#[derive(Debug, Clone)]
pub(super) struct ValueSite {
    pub place: Place,
    /// The type of `{item}`, in a fan-out.
    pub item: Option<Type>,
    /// Whether the items are rows of a blob.
    pub walks_blob: bool,
    /// In a compensation: the type of the output that is being undone.
    pub undoing: Option<Type>,
    /// What the step's `if` has shown.
    pub known: Vec<Known>,
}

impl ValueSite {
    pub(super) fn at(place: Place) -> Self {
        Self { place, item: None, walks_blob: false, undoing: None, known: Vec::new() }
    }

    /// The index of its step.
    pub(super) fn step(&self) -> usize {
        self.place.step().expect("only the keys of a step ask for it")
    }
}

/// An expression, and the type that it is known to have.
pub(super) struct Typed {
    pub expr: Expr,
    pub ty: Type,
}

impl Typed {
    /// Stands in for a value that could not be checked, so that checking can go on.
    const UNKNOWN: Self = Self { expr: Expr::Constant(Json::Null), ty: Type::Json };
}

/// Whether `expr`, which has the type `ty`, may be text, a number or a boolean, as a key or a label must.
pub(super) fn may_be_scalar(expr: &Expr, ty: &Type) -> bool {
    let is_structure = matches!(expr, Expr::List(_) | Expr::Map(_));
    !is_structure && [Type::String, Type::F64, Type::Bool].iter().any(|scalar| ty.fits(scalar))
}

impl Checker<'_> {
    pub(super) fn expr(&mut self, node: &Node, wanted: &Type, site: &ValueSite) -> Expr {
        self.typed_expr(node, wanted, site).expr
    }

    pub(super) fn typed_expr(&mut self, node: &Node, wanted: &Type, site: &ValueSite) -> Typed {
        if self.problems.is_full() {
            return Typed::UNKNOWN;
        }
        let typed = match (&node.kind, self.unquoted_placeholder(node)) {
            (_, Some((parsed, span))) => self.placeholder(&parsed, &self.positions(parsed.text, span), wanted, site),
            (Kind::Scalar(scalar), _) => self.scalar(scalar, node.span, wanted, site),
            (Kind::List(items), _) => return self.list(node.span, items, wanted, site),
            (Kind::Map(entries), _) => {
                return Typed { expr: self.map(node.first_key_span(), entries, wanted, site), ty: Type::Json };
            }
        };
        let Some(typed) = typed else { return Typed::UNKNOWN };
        if let Expr::Constant(value) = &typed.expr {
            self.check_constant(value, wanted, node.span);
        } else if !typed.ty.fits(wanted) {
            self.report_mismatch(node.span, wanted, &typed.ty.quoted());
        }
        typed
    }

    /// A value that is printed, whatever its type.
    pub(super) fn printed(&mut self, node: &Node, escaping: Escaping, site: &ValueSite) -> Expr {
        if let Kind::Scalar(Scalar { spelling: Some(spelling), .. }) = &node.kind {
            return Expr::Constant(Json::from(&**spelling));
        }
        let Typed { expr, ty } = self.typed_expr(node, &Type::Json, site);
        self.refuse_printed_blob(&ty, node.span);
        match expr {
            Expr::Text(parts, _) => Expr::Text(parts, escaping),
            Expr::List(_) | Expr::Map(_) if escaping != Escaping::None => {
                self.report_mismatch(node.span, &Type::String, "a list or a map");
                Typed::UNKNOWN.expr
            }
            value => Expr::Text(vec![value], escaping),
        }
    }

    /// As [`Self::typed_expr`] for any type, but a map has the type of a record.
    pub(super) fn structured(&mut self, node: &Node, site: &ValueSite) -> Typed {
        let entries = node.entries();
        if entries.is_empty() || self.unquoted_placeholder(node).is_some() {
            return self.typed_expr(node, &Type::Json, site);
        }
        self.refuse_split_expression(entries);
        let mut fields = Vec::new();
        let mut types = Vec::new();
        for entry in entries {
            let Typed { expr, ty } = self.structured(&entry.value, site);
            fields.push((entry.key.clone(), expr));
            types.push((entry.key.clone(), ty));
        }
        let ty = Some(Type::record(types)).filter(Type::is_manageable).unwrap_or(Type::Json);
        Typed { expr: Expr::Map(fields), ty }
    }

    /// The arguments under `with`, of which there may be none. `span` is blamed for missing ones.
    pub(super) fn arguments(&mut self, with: Option<&Node>, span: Span, wanted: &Type, site: &ValueSite) -> Expr {
        match with {
            Some(node) if !node.is_null() => self.expr(node, wanted, site),
            _ => self.map(span, &[], wanted, site),
        }
    }

    fn check_constant(&mut self, value: &Json, wanted: &Type, span: Span) {
        match conform(value, wanted) {
            Ok(value) if !handles_in(&value, wanted).is_empty() => self.refuse_named_blob(span),
            Ok(_) => {}
            Err(mismatch) => {
                let of_type = format!("give a value of the type {}", wanted.quoted());
                let help = if *wanted.without_option() == Type::Blob { WHERE_BLOBS_COME_FROM.into() } else { of_type };
                self.problems.add(Code::TypeMismatch, span, mismatch.to_string(), help);
            }
        }
    }

    pub(super) fn report_mismatch(&mut self, span: Span, wanted: &Type, found: &str) {
        let message = format!("expected {}, found {found}", wanted.quoted());
        let help = if wanted.has_blob() && !found.contains("blob") {
            WHERE_BLOBS_COME_FROM
        } else if *wanted == Type::Blob {
            "name the blob itself, such as a response's `.body`; if it may be null, test that with `if`"
        } else if found == "`blob`" {
            "a flow does not read a blob: walk it with `forEach`, or pass it to a step that takes one"
        } else if self.format == Format::One {
            "a flow converts nothing: pass a value of that type, or convert it in a component"
        } else {
            "pass a value of that type; `string(…)`, `int(…)` and `double(…)` convert, and `??` opens an option"
        };
        self.problems.add(Code::TypeMismatch, span, message, help);
    }

    fn scalar(&mut self, scalar: &Scalar, span: Span, wanted: &Type, site: &ValueSite) -> Option<Typed> {
        let literal = scalar.to_literal(wanted);
        let ty = match &literal {
            // Deployed flows may rely on a label such as `2024_01` fitting wherever a number does.
            Json::String(_) if scalar.value.is_number() && *wanted == Type::Json => Type::Json,
            Json::String(text) => return self.text(text, span, wanted, site),
            Json::Bool(_) => Type::Bool,
            // A number fits any numeric type that can hold it.
            _ => Type::Json,
        };
        Some(Typed { expr: Expr::Constant(literal), ty })
    }

    fn text(&mut self, text: &str, span: Span, wanted: &Type, site: &ValueSite) -> Option<Typed> {
        if !text.contains(['{', '}']) {
            self.note_constant_text(text, span, site);
            return Some(Typed { expr: Expr::Constant(text.into()), ty: Type::String });
        }
        let positions = self.positions(text, span);
        let pieces = match template::split(text, self.format) {
            Ok(pieces) => pieces,
            Err(problem) => {
                self.report(problem, &positions);
                return None;
            }
        };
        let expr = match &pieces[..] {
            [Piece::Literal(text)] => Expr::Constant(text.as_str().into()),
            // A placeholder that stands alone keeps the type of its value.
            [Piece::Placeholder(parsed)] => return self.placeholder(parsed, &positions, wanted, site),
            _ => Expr::Text(
                pieces.into_iter().map(|piece| self.piece(piece, &positions, site)).collect(),
                Escaping::None,
            ),
        };
        Some(Typed { expr, ty: Type::String })
    }

    fn piece(&mut self, piece: Piece<'_>, positions: &Positions, site: &ValueSite) -> Expr {
        match piece {
            Piece::Literal(text) => Expr::Constant(text.into()),
            Piece::Placeholder(parsed) => {
                let typed = self.placeholder(&parsed, positions, &Type::Json, site).unwrap_or(Typed::UNKNOWN);
                self.refuse_printed_blob(
                    &typed.ty,
                    positions.of(Span { start: parsed.offset, end: parsed.offset + parsed.text.len() }),
                );
                typed.expr
            }
        }
    }

    fn list(&mut self, span: Span, items: &[Node], wanted: &Type, site: &ValueSite) -> Typed {
        let wanted_at = |index: usize| match wanted.without_option() {
            Type::Json => Some(Type::Json),
            Type::List(item) => Some((**item).clone()),
            Type::Bytes => Some(Type::Int(Int::U8)),
            Type::Flags(names) => Some(Type::Enum(names.clone())),
            Type::Tuple(types) if types.len() == items.len() => types.get(index).cloned(),
            _ => None,
        };
        if wanted_at(0).is_none() {
            self.report_mismatch(span, wanted, &format!("a list of {}", items.len()));
        }
        let mut exprs = Vec::new();
        let mut types = Vec::new();
        for (index, item) in items.iter().enumerate() {
            let Typed { expr, ty } = self.typed_expr(item, &wanted_at(index).unwrap_or(Type::Json), site);
            exprs.push(expr);
            types.push(ty);
        }
        Typed { expr: Expr::List(exprs), ty: Type::List(Type::common(&types).into()) }
    }

    fn map(&mut self, span: Span, entries: &[Entry], wanted: &Type, site: &ValueSite) -> Expr {
        if self.refuse_split_expression(entries) {
            return Typed::UNKNOWN.expr;
        }
        let shape = self.shape_of_map(span, entries, wanted);
        let mut exprs = Vec::new();
        for entry in entries {
            if self.problems.is_full() {
                break;
            }
            let ty = shape.part(&entry.key).unwrap_or_else(|help| {
                let message = format!("{} is not expected here", quote(&entry.key));
                self.problems.add(Code::TypeMismatch, entry.key_span, message, help);
                Type::Json
            });
            exprs.push((entry.key.clone(), self.expr(&entry.value, &ty, site)));
        }
        Expr::Map(exprs)
    }

    /// The type whose parts the entries of a map are. Reports a map that can be no `wanted`, and missing fields.
    fn shape_of_map(&mut self, span: Span, entries: &[Entry], wanted: &Type) -> Type {
        match wanted.without_option() {
            Type::Json => Type::Json,
            record @ Type::Record(fields) => {
                for (name, ty) in fields.iter() {
                    if !ty.is_option() && !entries.iter().any(|entry| entry.key == *name) {
                        let help = format!("add `{name}`, of the type {}", ty.quoted());
                        self.problems.add(Code::TypeMismatch, span, format!("`{name}` is missing"), help);
                    }
                }
                record.clone()
            }
            variant @ (Type::Variant(_) | Type::Result(_)) if entries.len() == 1 => variant.clone(),
            Type::Option(inner) if entries.len() == 1 => Type::Variant([("some".into(), (**inner).clone())].into()),
            _ => {
                self.report_mismatch(span, wanted, "a map");
                Type::Json
            }
        }
    }

    /// YAML reads an unquoted `{error}` as a map with one entry, whose value is not written out.
    fn unquoted_placeholder<'n>(&self, node: &'n Node) -> Option<(Parsed<'n>, Span)> {
        let [entry] = node.entries() else { return None };
        let is_written_out = entry.value.span.end - entry.value.span.start == "null".len();
        if !entry.value.is_null() || is_written_out {
            return None;
        }
        let text = entry.key.as_str();
        let syntax = match self.format {
            Format::One => template::looks_like_placeholder(text).then(|| Syntax::dotted_path(text))?,
            Format::Two if template::begins_with_root(text) || text.contains(['(', '.']) => {
                expression::parse(text).ok()?
            }
            Format::Two => return None,
        };
        Some((Parsed { text, offset: 0, syntax }, entry.key_span))
    }

    /// YAML cuts an unquoted `{a ? b : c}` or `{x.map(i, i.n)}` into the keys of a map. Says whether it has.
    fn refuse_split_expression(&mut self, entries: &[Entry]) -> bool {
        let Some(first) = entries.first().filter(|_| self.format == Format::Two) else { return false };
        let is_unquoted = self.source.get(first.key_span.start..first.key_span.end) == Some(&first.key);
        let has_root = template::ROOTS.iter().any(|root| first.key.contains(&format!("{root}.")));
        let is_split = is_unquoted && has_root && first.key.contains(['(', ' ', '?']);
        if is_split {
            let help = "put quotes around the braces";
            self.problems.add(Code::Syntax, first.key_span, "YAML reads this expression as the key of a map", help);
        }
        is_split
    }
}
