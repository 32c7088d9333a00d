//! Types operators and function calls.

use std::collections::BTreeSet;

use super::loops::MACROS;
use super::paths::Presence;
use super::{Typed, Typer, mismatch};
use crate::diagnostic::{Code, Span};
use crate::expression::Problem;
use crate::expression::budget::{Allowance, Budget};
use crate::expression::functions::{self, Args, Function, Param, item_type};
use crate::expression::syntax::{Form, Syntax};
use crate::expression::term::{Op, PatternSource};
use crate::json::Json;
use crate::policy::Limits;
use crate::text::{quote, suggest};
use crate::types::Type;

impl Typer<'_> {
    pub(super) fn call(&mut self, span: Span, name: &str, args: &[Syntax]) -> Result<Typed, Problem> {
        match (name, args) {
            ("&&" | "||", [left, right]) => self.logic(span, name == "||", left, right),
            ("?:", [condition, then, otherwise]) => self.conditional(span, condition, then, otherwise),
            ("??", [value, default]) => self.or_else(span, value, default),
            ("has", _) => self.has(span, args),
            ("matches", _) => self.matches(span, args),
            _ if MACROS.contains(&name) => self.macro_call(span, name, args),
            _ => self.function_call(span, name, args),
        }
    }

    fn logic(&mut self, span: Span, decisive: bool, left: &Syntax, right: &Syntax) -> Result<Typed, Problem> {
        let first = self.test(left)?;
        let second = self.assuming(left, !decisive, |this| this.test(right))?;
        Ok(Typed::new(span, Op::Logic { decisive, operands: [first, second].into() }, Type::Bool))
    }

    fn conditional(
        &mut self,
        span: Span,
        condition: &Syntax,
        then: &Syntax,
        otherwise: &Syntax,
    ) -> Result<Typed, Problem> {
        let test = self.test(condition)?;
        let then = self.assuming(condition, true, |this| this.value(then))?;
        let otherwise = self.assuming(condition, false, |this| this.value(otherwise))?;
        let ty = then.either(&otherwise);
        Ok(Typed::new(span, Op::Conditional([test, then.term, otherwise.term].into()), ty))
    }

    fn or_else(&mut self, span: Span, syntax: &Syntax, default: &Syntax) -> Result<Typed, Problem> {
        if let Form::Call(operator, _) = &syntax.form
            && matches!(operator.as_str(), "+" | "-" | "*" | "/" | "%" | "!")
        {
            let message = format!("`??` applies to all of {}, which is never null", self.shown(syntax.span));
            return Err(Problem::syntax(syntax.span, message, "use parentheses, as in `a + (b ?? 0)`"));
        }
        let mut value = self.path(syntax, Presence::Optional)?;
        let default = self.value(default)?;
        let ty = match &value.ty {
            Type::Unit => default.ty.clone(),
            // Its value has a `some` around it.
            Type::Option(inner) if inner.is_option() => Type::Json,
            _ => {
                value.ty = value.ty.without_option().clone();
                value.either(&default)
            }
        };
        Ok(Typed::new(span, Op::OrElse([value.term, default.term].into()), ty))
    }

    fn has(&mut self, span: Span, args: &[Syntax]) -> Result<Typed, Problem> {
        let [path @ Syntax { form: Form::Name(_) | Form::Path(..), .. }] = args else {
            return Err(Problem::syntax(span, "`has` takes one path", "write it as in `has(input.coupon)`"));
        };
        let Typed { term, ty } = self.path(path, Presence::Optional)?;
        Ok(Typed::new(span, Op::Has { value: term.into(), is_option: ty.is_option() }, Type::Bool))
    }

    fn matches(&mut self, span: Span, args: &[Syntax]) -> Result<Typed, Problem> {
        let args = args.iter().map(|arg| self.value(arg)).collect::<Result<Vec<_>, _>>()?;
        let types: Vec<Type> = args.iter().map(|arg| arg.ty.clone()).collect();
        let Some([text, pattern]) =
            <[Typed; 2]>::try_from(args).ok().filter(|_| types.iter().all(|ty| Param::Text.takes(ty)))
        else {
            return Err(mismatch(span, cannot_take("matches", &types), "it takes (text, text)"));
        };
        self.note_unchecked(&text);
        let source = match pattern.term.as_constant().and_then(Json::as_str) {
            Some(spelling) => PatternSource::Compiled(self.patterns.compile(spelling).map_err(|why| {
                Problem::new(Code::InvalidValue, pattern.term.span, why, "patterns have RE2's syntax")
            })?),
            None => {
                self.can_fail = true;
                PatternSource::Computed(pattern.term.into())
            }
        };
        Ok(Typed::new(span, Op::Matches(text.term.into(), source), Type::Bool))
    }

    fn function_call(&mut self, span: Span, name: &str, args: &[Syntax]) -> Result<Typed, Problem> {
        if functions::overloads(name).next().is_none() {
            return Err(unknown_function(span, name));
        }
        let args = args.iter().map(|arg| self.value(arg)).collect::<Result<Vec<_>, _>>()?;
        self.apply(span, name, args)
    }

    fn apply(&mut self, span: Span, name: &str, args: Vec<Typed>) -> Result<Typed, Problem> {
        let types: Vec<Type> = args.iter().map(|arg| arg.ty.clone()).collect();
        let Some(function) = functions::overloads(name).find(|function| function.takes(&types)) else {
            return Err(mismatch(span, cannot_take(name, &types), help_on_arguments(name, &types)));
        };
        match (name, &args[..]) {
            ("==" | "!=", [a, b]) => {
                check_comparable(span, a, &b.ty)?;
                check_comparable(span, b, &a.ty)?;
            }
            ("in", [item, list]) => check_comparable(span, item, &item_type(&list.ty).unwrap_or(Type::String))?,
            _ => {}
        }
        for (param, arg) in function.params.iter().zip(&args) {
            self.check_argument(*param, arg)?;
        }
        let ty = (function.result)(&types);
        if let ("timestamp" | "duration" | "-", [arg]) = (name, &args[..])
            && let Some(constant) = arg.term.as_constant()
        {
            return Ok(Typed::new(span, Op::Constant(fold(span, function, constant)?), ty));
        }
        self.can_fail |= function.can_fail;
        Ok(Typed::new(span, Op::Call(function, args.into_iter().map(|arg| arg.term).collect()), ty))
    }

    fn check_argument(&mut self, param: Param, arg: &Typed) -> Result<(), Problem> {
        match (param, arg.term.as_constant().and_then(Json::as_str)) {
            (Param::Zone, Some(name)) => {
                let help = "use its IANA name, or an offset";
                functions::time_zone(name).map_err(|why| Problem::new(Code::InvalidValue, arg.term.span, why, help))?;
            }
            (Param::Zone, None) => self.can_fail = true,
            (Param::Any, _) => {}
            (Param::List(Param::Any), _) if arg.ty != Type::Json => {}
            _ => self.note_unchecked(arg),
        }
        Ok(())
    }
}

/// Calls `function` now, so that a time or a duration that is spelt out is checked once.
fn fold(span: Span, function: &Function, argument: &Json) -> Result<Json, Problem> {
    let budget = Budget::new(Allowance::of(&Limits::default()));
    (function.call)(Args { values: std::slice::from_ref(argument), budget: &budget }).map_err(|fault| {
        Problem::new(Code::InvalidValue, span, format!("this {}", fault.problem()), "correct the value")
    })
}

fn unknown_function(span: Span, name: &str) -> Problem {
    let help = match name {
        "now" => "an expression has no clock; use `run.startedAt`".into(),
        "len" | "length" | "count" => "write `size(x)`".into(),
        "toLowerCase" | "toUpperCase" => "write `lower()` or `upper()`".into(),
        "toFixed" => "write `fixed(2)`".into(),
        "toString" | "str" => "write `string(x)`".into(),
        "includes" => "write `text.contains(part)` or `item in list`".into(),
        "some" | "any" | "every" => "write `list.exists(x, …)` or `list.all(x, …)`".into(),
        "keys" => "write `map.map(key, key)`".into(),
        _ => {
            let names = functions::names().chain(MACROS.iter().copied()).chain(["has", "matches"]);
            suggest(name, BTreeSet::from_iter(names))
        }
    };
    Problem::new(Code::UnknownFunction, span, format!("there is no function {}", quote(name)), help)
}

fn cannot_take(name: &str, types: &[Type]) -> String {
    let types: Vec<String> = types.iter().take(5).map(Type::quoted).collect();
    format!("`{name}` cannot take {}", if types.is_empty() { "nothing".into() } else { types.join(" and ") })
}

fn help_on_arguments(name: &str, types: &[Type]) -> String {
    let has = |wanted: fn(&Type) -> bool| types.iter().any(wanted);
    let is_operator = !name.starts_with(char::is_alphabetic);
    if has(Type::is_option) {
        "an option may be none: give a default with `??`, or test it with `has(…)` first".into()
    } else if has(|ty| matches!(ty, Type::Time | Type::Duration))
        && has(|ty| matches!(ty, Type::Json | Type::String))
        && is_operator
    {
        "say what the other side is, with `timestamp(…)` or `duration(…)`".into()
    } else if is_operator && has(|ty| *ty == Type::String) {
        "convert one side, with `string(…)`, `int(…)` or `double(…)`".into()
    } else {
        let mut forms: Vec<String> = functions::overloads(name).map(Function::describe_params).collect();
        forms.retain(|form| !form.contains("json"));
        format!("it takes {}", forms.join(" or "))
    }
}

/// Refuses a comparison that could never be true, since that is a slip.
fn check_comparable(span: Span, value: &Typed, other: &Type) -> Result<(), Problem> {
    let other = other.without_option();
    if let (Some(name), Type::Enum(_) | Type::Variant(_)) = (value.term.as_constant().and_then(Json::as_str), other) {
        let cases = other.cases().unwrap_or_default();
        if !cases.contains(&name) {
            let message = format!("{} has no case {}", other.quoted(), quote(name));
            return Err(mismatch(value.term.span, message, suggest(name, cases)));
        }
        if other.find_part(name).is_some_and(|payload| *payload != Type::Unit) {
            let message = format!("the case {} has a payload, so no value equals its name", quote(name));
            return Err(mismatch(span, message, format!("write `has(x.{name})`")));
        }
    }
    if !can_be_equal(&value.ty, other) {
        let message = format!("{} and {} cannot be compared", value.ty.quoted(), other.quoted());
        return Err(mismatch(span, message, "convert one side, as with `string(…)`, `int(…)` or `timestamp(…)`"));
    }
    Ok(())
}

fn can_be_equal(a: &Type, b: &Type) -> bool {
    let (a, b) = (a.without_option(), b.without_option());
    let both = |param: Param| param.takes(a) && param.takes(b);
    match (a, b) {
        (Type::Unit, _) | (_, Type::Unit) => true,
        // One time can be spelt in many ways.
        (Type::Time | Type::Duration, _) | (_, Type::Time | Type::Duration) => a == b,
        (Type::Json, _) | (_, Type::Json) => true,
        _ => match (item_type(a), item_type(b)) {
            (Some(a), Some(b)) => can_be_equal(&a, &b),
            _ => {
                let is_name = |ty: &Type| Param::Text.takes(ty) || matches!(ty, Type::Variant(_));
                a == b || both(Param::Number) || both(Param::Map) || both(Param::Cases) || (is_name(a) && is_name(b))
            }
        },
    }
}
