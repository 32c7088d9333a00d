//! Types the macros that go through a list: `map`, `filter`, `all`, `exists`, `exists_one` and `sortBy`.

use super::{Typed, Typer, mismatch};
use crate::diagnostic::Span;
use crate::expression::Problem;
use crate::expression::functions::{Order, item_type};
use crate::expression::syntax::Syntax;
use crate::expression::term::{Loop, LoopKind, Op, Term};
use crate::types::Type;

pub(super) const MACROS: &[&str] = &["map", "filter", "all", "exists", "exists_one", "sortBy"];

/// A loop but for its list, and the type of its result.
struct Body {
    kind: LoopKind,
    term: Term,
    result: Type,
}

impl Typer<'_> {
    pub(super) fn macro_call(&mut self, span: Span, name: &str, args: &[Syntax]) -> Result<Typed, Problem> {
        let has_all_parts = args.len() == 3 || (args.len() == 4 && name == "map");
        let Some(variable) = args.get(1).and_then(Syntax::as_name).filter(|_| has_all_parts) else {
            let help = format!("write `list.{name}(x, …)`, where the expression says what to make of each `x`");
            return Err(Problem::syntax(span, format!("`{name}` takes a name and an expression"), help));
        };
        let over = self.value(&args[0])?;
        let item = match &over.ty {
            Type::Record(_) => Some(Type::String),
            list => item_type(list),
        };
        let Some(item) = item else {
            let help = if over.ty.is_option() { "give it a default, as in `(list ?? [])`" } else { "give it a list" };
            let message = format!("`{name}` goes through a list or a map, and this is {}", over.ty.quoted());
            return Err(mismatch(args[0].span, message, help));
        };
        self.can_fail |= over.ty == Type::Json && !matches!(over.term.root(), Some(super::Root::Var(_)));

        self.locals.push((variable.into(), item.clone()));
        let body = self.forgetting(variable, |this| this.body(name, &args[2..], item));
        self.locals.pop();
        let Body { kind, term, result } = body?;
        Ok(Typed::new(span, Op::Loop(Loop { kind, over: over.term, body: term }.into()), result))
    }

    fn body(&mut self, name: &str, parts: &[Syntax], item: Type) -> Result<Body, Problem> {
        let same_list = Type::List(item.into());
        let (kind, result) = match name {
            "map" => return self.mapping(parts),
            "sortBy" => return self.sort_key(&parts[0], same_list),
            "filter" => (LoopKind::Filter, same_list),
            "all" => (LoopKind::All, Type::Bool),
            "exists" => (LoopKind::Exists, Type::Bool),
            _ => (LoopKind::ExistsOne, Type::Bool),
        };
        Ok(Body { kind, term: self.test(&parts[0])?, result })
    }

    /// `parts` is the expression, or a test and then the expression.
    fn mapping(&mut self, parts: &[Syntax]) -> Result<Body, Problem> {
        let (test, mapped) = match parts {
            [test, mapped] => (Some(self.test(test)?), self.assuming(test, true, |this| this.value(mapped))?),
            _ => (None, self.value(&parts[0])?),
        };
        Ok(Body { kind: LoopKind::Map(test), term: mapped.term, result: Type::List(mapped.ty.into()) })
    }

    fn sort_key(&mut self, syntax: &Syntax, result: Type) -> Result<Body, Problem> {
        let key = self.value(syntax)?;
        let Some(order) = Order::of(&key.ty) else {
            let message = format!("values of the type {} have no order", key.ty.quoted());
            return Err(mismatch(syntax.span, message, "sort by a number, text, a time or a duration"));
        };
        self.note_unchecked(&key);
        Ok(Body { kind: LoopKind::SortBy(order), term: key.term, result })
    }
}
