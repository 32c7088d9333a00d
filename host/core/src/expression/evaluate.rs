//! Evaluates a checked expression. It has no clock and no randomness, so the same values give the same result.

use std::sync::Arc;

use super::budget::Budget;
use super::fault::{Cause, Fault, Outcome};
use super::functions::{self, Args, Order};
use super::pattern::Pattern;
use super::term::{Loop, LoopKind, Op, Part, PatternSource, Root, Term};
use crate::json::{Json, Object};
use crate::text::quote;
use crate::value::untag;

/// Gives the value at a root, if it has one.
pub type Scope<'a> = &'a dyn Fn(&Root) -> Option<Json>;

/// What making a fault costs, if it is then passed over.
const OPERATIONS_PER_FAULT: u64 = 10;
/// What an entry of a map takes in memory, besides the text of its key.
const ENTRY_BYTES: u64 = 64;

pub fn evaluate(term: &Term, scope: Scope<'_>, budget: &Budget) -> Result<Json, Box<Fault>> {
    Evaluator { scope, budget, locals: Vec::new(), last_pattern: None }.value(term)
}

struct Evaluator<'a> {
    scope: Scope<'a>,
    budget: &'a Budget,
    /// The current item of each loop, outermost first.
    locals: Vec<Json>,
    /// So that a loop compiles a computed pattern once.
    last_pattern: Option<Pattern>,
}

impl Evaluator<'_> {
    fn value(&mut self, term: &Term) -> Outcome {
        self.budget.work(1).and_then(|()| self.apply(&term.op)).map_err(|fault| fault.at(term.span))
    }

    fn apply(&mut self, op: &Op) -> Outcome {
        match op {
            Op::Constant(value) => Ok(value.clone()),
            Op::Root(root) => (self.scope)(root).map_or_else(|| Fault::of(Cause::Unset), Ok),
            Op::Local(depth) => Ok(self.locals[*depth].clone()),
            Op::Path(base, parts) => self.path(base, parts),
            Op::Has { value, is_option } => {
                Ok(self.look_up(value)?.is_some_and(|found| !(*is_option && found.is_null())).into())
            }
            Op::OrElse(operands) => match self.look_up(&operands[0])? {
                None | Some(Json::Null) => self.value(&operands[1]),
                Some(found) => Ok(found),
            },
            Op::Logic { decisive, operands } => self.decide(*decisive, operands.iter(), Self::truth),
            Op::Conditional(parts) => {
                let [condition, then, otherwise] = &**parts;
                let chosen = if self.truth(condition)? { then } else { otherwise };
                self.value(chosen)
            }
            Op::List(items) => {
                self.budget.build_list(items.len())?;
                items.iter().map(|item| self.value(item)).collect()
            }
            Op::Map(entries) => self.map(entries),
            Op::Call(function, args) => {
                let values = args.iter().map(|arg| self.value(arg)).collect::<Outcome<Vec<_>>>()?;
                (function.call)(Args { values: &values, budget: self.budget })
            }
            Op::Matches(text, pattern) => self.matches(text, pattern),
            Op::Loop(each) => self.run_loop(each),
        }
    }

    fn truth(&mut self, term: &Term) -> Outcome<bool> {
        match self.value(term)? {
            Json::Bool(truth) => Ok(truth),
            other => Fault::wrong_type("`true` or `false`", &other).map_err(|fault| fault.at(term.span)),
        }
    }

    fn path(&mut self, base: &Term, parts: &[Part]) -> Outcome {
        let mut value = self.value(base)?;
        for part in parts {
            let key = self.computed_key(part)?;
            value = match self.select(&value, part, &key)? {
                Some(found) => found,
                None => return Fault::of(Cause::Missing { name: name_of(part, &key), holder: value }),
            };
        }
        Ok(value)
    }

    /// As [`Self::value`], but a path that leads nowhere is no fault.
    fn look_up(&mut self, term: &Term) -> Outcome<Option<Json>> {
        let (base, parts) = match &term.op {
            Op::Root(root) => return Ok((self.scope)(root)),
            Op::Path(base, parts) => (base, parts),
            _ => return self.value(term).map(Some),
        };
        let mut value = self.look_up(base)?;
        for part in parts {
            let Some(holder) = &value else { break };
            let key = self.computed_key(part)?;
            value = self.select(holder, part, &key).map_err(|fault| fault.at(term.span))?;
        }
        Ok(value)
    }

    /// Null for a part that is spelt out.
    fn computed_key(&mut self, part: &Part) -> Outcome {
        match part {
            Part::Computed(key) => self.value(key),
            _ => Ok(Json::Null),
        }
    }

    fn select(&self, holder: &Json, part: &Part, key: &Json) -> Outcome<Option<Json>> {
        self.budget.work(1)?;
        let found = match (part, holder) {
            (Part::Some, _) => Some(holder).filter(|value| !value.is_null()),
            (Part::Name(index), Json::Array(items)) => index.parse().ok().and_then(|index: usize| items.get(index)),
            (Part::Name(name), _) => holder.get(name),
            (Part::Case(name), _) => untag(holder).filter(|(case, _)| case == name).map(|(_, payload)| payload),
            (Part::Computed(_), Json::Array(items)) => {
                let index = Args { values: std::slice::from_ref(key), budget: self.budget }.integer(0)?;
                usize::try_from(index).ok().and_then(|index| items.get(index))
            }
            (Part::Computed(_), _) => {
                holder.get(Args { values: std::slice::from_ref(key), budget: self.budget }.text(0)?)
            }
        };
        Ok(found.cloned())
    }

    /// Gives `decisive` if any test does. Failing that, the first fault counts, so the order of the tests does not.
    fn decide<T>(
        &mut self,
        decisive: bool,
        candidates: impl Iterator<Item = T>,
        test: impl Fn(&mut Self, T) -> Outcome<bool>,
    ) -> Outcome {
        let mut first_fault = None;
        for candidate in candidates {
            match test(self, candidate) {
                Ok(truth) if truth == decisive => return Ok(decisive.into()),
                Ok(_) => {}
                Err(fault) if fault.is_over_budget() => return Err(fault),
                Err(fault) => {
                    self.budget.work(OPERATIONS_PER_FAULT)?;
                    first_fault.get_or_insert(fault);
                }
            }
        }
        first_fault.map_or(Ok((!decisive).into()), Err)
    }

    fn map(&mut self, entries: &[(Term, Term)]) -> Outcome {
        let mut built = Vec::<(Arc<str>, Json)>::with_capacity(entries.len());
        let mut bytes = 0;
        for (key, value) in entries {
            let key = self.value(key)?;
            let Some(name) = key.as_str() else { return Fault::wrong_type("text as a key", &key) };
            if name.len() as u64 > ENTRY_BYTES {
                self.budget.build(name.len() as u64)?;
            }
            bytes += ENTRY_BYTES;
            built.push((name.into(), self.value(value)?));
        }
        self.budget.build(bytes)?;
        let map: Object = built.iter().cloned().collect();
        // Up to the first key that comes again, the map has the keys in their order.
        if let Some(position) = (0..built.len()).find(|n| map.iter().nth(*n).is_none_or(|(key, _)| *key != built[*n].0))
        {
            return Fault::bad_value(format!("the key {} is given twice", quote(&built[position].0)));
        }
        Ok(Json::Object(map))
    }

    fn matches(&mut self, text: &Term, source: &PatternSource) -> Outcome {
        let text = [self.value(text)?];
        let text = Args { values: &text, budget: self.budget }.text(0)?;
        let pattern = match source {
            PatternSource::Compiled(pattern) => return pattern.is_found_in(text, self.budget).map(Json::from),
            PatternSource::Computed(pattern) => [self.value(pattern)?],
        };
        let pattern = Args { values: &pattern, budget: self.budget }.text(0)?;
        let compiled = match self.last_pattern.take() {
            Some(last) if last.text() == pattern => last,
            _ => Pattern::compile_within(pattern, self.budget)?,
        };
        self.last_pattern.insert(compiled).is_found_in(text, self.budget).map(Json::from)
    }

    fn run_loop(&mut self, each: &Loop) -> Outcome {
        let over = match self.value(&each.over)? {
            Json::Object(map) => map.keys().map(|key| self.budget.text(key)).collect::<Outcome>()?,
            other => other,
        };
        let Some(items) = over.as_array() else {
            return Fault::wrong_type("a list or a map", &over).map_err(|fault| fault.at(each.over.span));
        };
        let body = &each.body;
        let test = |this: &mut Self, item: &Json| this.with_item(item, |this| this.truth(body));
        match &each.kind {
            LoopKind::All => self.decide(false, items.iter(), test),
            LoopKind::Exists => self.decide(true, items.iter(), test),
            LoopKind::ExistsOne => Ok((self.filter(items, body)?.len() == 1).into()),
            LoopKind::Filter => self.filter(items, body).map(Json::from),
            LoopKind::Map(None) => self.map_items(items, body).map(Json::from),
            LoopKind::Map(Some(test)) => {
                let kept = self.filter(items, test)?;
                self.map_items(&kept, body).map(Json::from)
            }
            LoopKind::SortBy(order) => self.sort_by(items, body, *order),
        }
    }

    fn with_item<T>(&mut self, item: &Json, evaluate: impl FnOnce(&mut Self) -> Outcome<T>) -> Outcome<T> {
        self.locals.push(item.clone());
        let result = evaluate(self);
        self.locals.pop();
        result
    }

    fn filter(&mut self, items: &[Json], test: &Term) -> Outcome<Vec<Json>> {
        let mut kept = Vec::new();
        for item in items {
            if self.with_item(item, |this| this.truth(test))? {
                kept.push(item.clone());
            }
        }
        self.budget.build_list(kept.len())?;
        Ok(kept)
    }

    fn map_items(&mut self, items: &[Json], body: &Term) -> Outcome<Vec<Json>> {
        self.budget.build_list(items.len())?;
        items.iter().map(|item| self.with_item(item, |this| this.value(body))).collect()
    }

    fn sort_by(&mut self, items: &[Json], key: &Term, order: Order) -> Outcome {
        let keys = self.map_items(items, key)?;
        functions::sorted_by_keys(items, &keys, order, self.budget)
    }
}

fn name_of(part: &Part, key: &Json) -> String {
    match part {
        Part::Name(name) | Part::Case(name) => name.clone(),
        Part::Some => "some".into(),
        Part::Computed(_) => crate::value::print(key),
    }
}
