//! Types a path: what it starts from, and each field, case or item that it takes.

use super::guards::words_of;
use super::{Reference, Typed, Typer, mismatch};
use crate::diagnostic::Span;
use crate::expression::Problem;
use crate::expression::functions::{Param, item_type};
use crate::expression::syntax::{Form, Key, Selector, Syntax};
use crate::expression::term::{Op, Part, Root};
use crate::text::quote;
use crate::types::Type;

/// What follows if a path leads nowhere.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Presence {
    Required,
    /// It stands before `??` or inside `has`.
    Optional,
}

impl Typer<'_> {
    /// `syntax` may also be no path at all.
    pub(super) fn path(&mut self, syntax: &Syntax, presence: Presence) -> Result<Typed, Problem> {
        if !matches!(syntax.form, Form::Name(_) | Form::Path(..)) {
            return self.value(syntax);
        }
        let (base, selectors) = syntax.as_path();
        let words = words_of(syntax);
        let (start, words_used) = match base.as_name() {
            Some(_) => self.start_of(&words, syntax.span, presence)?,
            None => (self.value(base)?, 1),
        };
        let Typed { term: base, mut ty } = start;
        let is_variable = matches!(base.root(), Some(Root::Var(_)));
        // Only the words of a path that begins with a name can be known.
        let is_known = |this: &Self, count: usize| words.get(..count).is_some_and(|words| this.is_known(words));

        let mut parts = Vec::new();
        for (position, selector) in selectors.iter().enumerate().skip(words_used - 1) {
            let is_opened = presence == Presence::Optional || is_known(self, position + 1);
            if is_opened && is_plain_option(&ty) && selector.name() != Some("some") {
                parts.push(Part::Some);
                ty = ty.without_option().clone();
            }
            // Only records, tuples and blobs always have all of their parts.
            let is_there =
                matches!((&ty, &selector.key), (Type::Record(_) | Type::Tuple(_) | Type::Blob, Key::Name(_)))
                    || is_known(self, position + if is_plain_option(&ty) { 1 } else { 2 });
            self.can_fail |= !is_there && !is_variable && presence == Presence::Required;
            let (part, selected) = self.select(&ty, selector, syntax.span, presence)?;
            parts.push(part);
            ty = selected;
        }
        if is_known(self, selectors.len() + 1) && presence == Presence::Required {
            ty = ty.without_option().clone();
        }
        Ok(if parts.is_empty() {
            Typed { term: base, ty }
        } else {
            Typed::new(syntax.span, Op::Path(base.into(), parts), ty)
        })
    }

    /// The value that the first of `words` name, and how many of them that takes.
    fn start_of(&mut self, words: &[&str], span: Span, presence: Presence) -> Result<(Typed, usize), Problem> {
        if let Some(depth) = self.locals.iter().rposition(|(name, _)| name == words[0]) {
            return Ok((Typed::new(span, Op::Local(depth), self.locals[depth].1.clone()), 1));
        }
        let start = self.names.resolve(words).map_err(|problem| {
            let message = format!("{} {}", self.shown(span), problem.message);
            let is_subtraction = words[0].split_once('-').is_some_and(|(name, _)| self.has_local(name));
            let help = if is_subtraction { SUBTRACTION_HELP.into() } else { problem.help };
            Problem { span, message, help, ..problem }
        })?;
        let field = words.get(1).filter(|_| start.root == Root::Record).map(ToString::to_string);
        let words_needed = start.words + usize::from(field.is_some());
        let is_guarded = presence == Presence::Optional || self.is_known(&words[..words_needed]);
        let words = words.iter().map(ToString::to_string).collect();
        self.references.push(Reference { root: start.root.clone(), field, words, span, is_guarded });
        Ok((Typed::new(span, Op::Root(start.root), start.ty), start.words))
    }

    fn has_local(&self, name: &str) -> bool {
        self.locals.iter().any(|(local, _)| local == name)
    }

    fn select(
        &mut self,
        ty: &Type,
        selector: &Selector,
        path: Span,
        presence: Presence,
    ) -> Result<(Part, Type), Problem> {
        let name = match &selector.key {
            Key::Name(name) => name,
            Key::Computed(key) => return self.select_computed(ty, key, selector.span),
        };
        let selected = ty.part(name).map_err(|help| {
            let is_subtraction = name.split_once('-').is_some_and(|(before, _)| ty.find_part(before).is_some());
            let message = format!("in {}, there is no {}", self.shown(path), quote(name));
            mismatch(selector.span, message, if is_subtraction { SUBTRACTION_HELP.into() } else { help })
        })?;
        let part = match ty {
            _ if is_plain_option(ty) => Part::Some,
            Type::Variant(_) if presence == Presence::Optional => Part::Case(name.clone()),
            _ => Part::Name(name.clone()),
        };
        Ok((part, selected))
    }

    fn select_computed(&mut self, ty: &Type, key: &Syntax, span: Span) -> Result<(Part, Type), Problem> {
        let key = self.value(key)?;
        let (selected, key_fits) = match (ty, item_type(ty)) {
            (Type::Json, _) => (Type::Json, Param::Text.takes(&key.ty) || Param::Integer.takes(&key.ty)),
            (Type::Record(fields), _) => (Type::unify_all(fields.iter().map(|(_, ty)| ty)), Param::Text.takes(&key.ty)),
            (_, Some(item)) => (item, Param::Integer.takes(&key.ty)),
            (_, None) => (Type::Json, false),
        };
        if !key_fits {
            let message = format!("{} cannot be indexed by {}", ty.quoted(), key.ty.quoted());
            return Err(mismatch(span, message, "a list takes an integer, and a map takes text"));
        }
        self.can_fail |= *ty == Type::Json;
        self.note_unchecked(&key);
        Ok((Part::Computed(key.term), selected))
    }
}

const SUBTRACTION_HELP: &str = "a `-` between two parts of a name belongs to it; to subtract, put spaces around `-`";

/// Whether JSON has its value without a wrapper.
fn is_plain_option(ty: &Type) -> bool {
    matches!(ty, Type::Option(inner) if !inner.is_option())
}
