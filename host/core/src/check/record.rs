//! Works out the types of the record's fields, from the steps that set them.

use std::collections::{BTreeMap, BTreeSet};

use super::Checker;
use super::expr::{Place, Typed, ValueSite};
use crate::diagnostic::Problems;
use crate::document::{Kind, Node};
use crate::flow::expr::Expr;
use crate::types::Type;

impl<'a> Checker<'a> {
    /// Gives each record field the type that all of its writes have, or else `json`.
    pub(super) fn infer_record_types(&mut self) {
        let fields = self.declared.iter().flat_map(|step| &step.sets);
        self.record = fields.map(|field| (field.to_string(), Type::Json)).collect();
        // These values are checked again when their steps are built, so nothing is reported here.
        let problems = std::mem::take(&mut self.problems);
        for _ in 0..self.format.rounds_of_inference() {
            let inferred = self.types_of_fields();
            // A round can find more only where the last found something.
            let is_settled = inferred == self.record;
            self.record = inferred;
            self.forget_round();
            if is_settled {
                break;
            }
        }
        if self.input.has_blob() || self.declared.iter().any(|step| step.output.has_blob()) {
            let file = Type::record([("name", Type::String), ("content", Type::Blob)]);
            for guess in [Type::Option(Type::Blob.into()), Type::list(Type::Blob), Type::list(file)] {
                self.try_type_of_blobs(&guess);
            }
        }
        self.problems = problems;
        self.needs.clear();
    }

    /// A field that begins as null or `[]`, or that is added to in a loop, comes out as `json`, and so would lose its
    /// blobs. This gives `guess` to those fields whose every value then has that type.
    fn try_type_of_blobs(&mut self, guess: &Type) {
        let before = self.record.clone();
        let mut guessed: BTreeSet<&str> =
            before.iter().filter(|(_, ty)| !ty.has_blob()).map(|(field, _)| field.as_str()).collect();
        for _ in 0..self.format.rounds_of_inference() {
            self.record.extend(guessed.iter().map(|field| (field.to_string(), guess.clone())));
            let mut fitting = BTreeSet::new();
            let mut refuted = BTreeSet::new();
            for index in 0..self.declared.len() {
                let values = self.declared[index].fields.get("set");
                for (field, ty) in self.types_set_by(index) {
                    let value = values.and_then(|values| values.get(field));
                    if ty.has_blob() && ty.fits(guess) {
                        fitting.insert(field);
                    } else if !value.is_some_and(|value| is_empty_value(value, guess)) {
                        refuted.insert(field);
                    }
                }
            }
            self.forget_round();
            let count = guessed.len();
            guessed.retain(|field| fitting.contains(field) && !refuted.contains(field));
            if guessed.len() == count {
                return;
            }
            self.record = before.clone();
        }
    }

    /// What a round of inference has reported, and what it has used of the limit on expressions, do not count.
    fn forget_round(&mut self) {
        self.problems = Problems::default();
        self.suspects.clear();
        self.warnings.clear();
        self.computed_bytes = 0;
    }

    /// By what is known so far of the fields that their values read.
    fn types_of_fields(&mut self) -> BTreeMap<String, Type> {
        let mut inferred = BTreeMap::<&str, Type>::new();
        for index in 0..self.declared.len() {
            for (field, ty) in self.types_set_by(index) {
                inferred.entry(field).and_modify(|known| *known = Type::common([&*known, &ty])).or_insert(ty);
            }
        }
        self.record.keys().map(|field| (field.clone(), inferred.remove(field.as_str()).unwrap_or(Type::Json))).collect()
    }

    /// Where the values of a step are filled in, once its `if` has held.
    pub(super) fn site_in(&self, index: usize) -> ValueSite {
        ValueSite { known: self.declared[index].known.clone(), ..ValueSite::at(Place::Step(index)) }
    }

    /// The record fields that a step sets, each with the type of its value.
    fn types_set_by(&mut self, index: usize) -> Vec<(&'a str, Type)> {
        let step = &self.declared[index];
        let entries = step.fields.get("set").map_or(&[][..], Node::entries);
        if entries.is_empty() {
            // The `outcome` of a `notify` is its output.
            return step.sets.iter().map(|field| (*field, step.output.clone())).collect();
        }
        let site = self.site_in(index);
        entries.iter().map(|entry| (entry.key.as_str(), self.type_of_value(&entry.value, &site))).collect()
    }

    /// A map is `json`, unless it has a blob.
    fn type_of_value(&mut self, value: &Node, site: &ValueSite) -> Type {
        let is_map = matches!(value.kind, Kind::Map(_));
        let Typed { expr, ty } =
            if is_map { self.structured(value, site) } else { self.typed_expr(value, &Type::Json, site) };
        if matches!(expr, Expr::Map(_)) && !ty.has_blob() { Type::Json } else { ty }
    }
}

/// Whether `value` is the null of an option, or the `[]` of a list.
fn is_empty_value(value: &Node, ty: &Type) -> bool {
    if ty.is_option() { value.is_null() } else { matches!(&value.kind, Kind::List(items) if items.is_empty()) }
}
