//! Reads the types that a flow writes out, and the defaults of its input.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Checker;
use crate::blob::handles_in;
use crate::diagnostic::{Code, Problems, Span};
use crate::document::{self, Kind, Node};
use crate::flow::{Defaults, FieldDefault};
use crate::signature::Signature;
use crate::text::{quote, suggest};
use crate::types::{SIZE_RULE, Type};
use crate::value::conform;

const TYPE_HELP: &str = "write a WIT type such as `u32` or `list<string>`, `json`, `COMPONENT.TYPE`, or a map of fields; \
                         a map that may be null is `\"option<{ name: string }>\"`";

impl Checker<'_> {
    /// A type as a flow writes it: its name, a map for a record, or a list of one type for a list of that. One that
    /// is faulty counts as `json`.
    pub(super) fn read_type(&mut self, node: &Node) -> Type {
        if self.problems.is_full() {
            return Type::Json;
        }
        let ty = match &node.kind {
            Kind::Map(entries) => {
                Type::record(entries.iter().map(|entry| (entry.key.clone(), self.read_type(&entry.value))))
            }
            Kind::List(items) if items.len() == 1 => {
                self.require_format_2(node.span, "a type in brackets");
                Type::list(self.read_type(&items[0]))
            }
            _ => {
                if node.as_str().is_some_and(|text| text.contains(['{', '['])) {
                    self.require_format_2(node.span, "a map or a list inside a type's name");
                }
                let components = &self.components;
                self.problems.parsed(node, TYPE_HELP, |text| parse_type(components, text)).unwrap_or(Type::Json)
            }
        };
        self.manageable(ty, node.span)
    }

    fn manageable(&mut self, ty: Type, span: Span) -> Type {
        if !ty.is_manageable() {
            let message = format!("this type is too large: {SIZE_RULE}");
            self.problems.add(Code::InvalidValue, span, message, "use `json` for some of it");
            return Type::Json;
        }
        ty
    }

    /// As [`Self::read_type`], but a field may have a default, as in `u32 = 100`.
    pub(super) fn read_input(&mut self, node: &Node) -> (Type, Defaults) {
        let Kind::Map(entries) = &node.kind else { return (self.read_type(node), Defaults::default()) };
        let mut fields = Vec::new();
        let mut defaults = Vec::new();
        for entry in entries {
            let (ty, default) = match entry.value.as_str().and_then(|text| text.split_once('=')) {
                Some((ty, value)) => {
                    self.read_field_with_default(ty, value, entry.value.span).unwrap_or((Type::Json, None))
                }
                None => {
                    let (ty, inner) = self.read_input(&entry.value);
                    (ty, (!inner.is_empty()).then_some(FieldDefault::Fields(inner)))
                }
            };
            fields.push((entry.key.clone(), ty));
            defaults.extend(default.map(|default| (entry.key.clone(), default)));
        }
        (self.manageable(Type::record(fields), node.span), Defaults(defaults))
    }

    fn read_field_with_default(&mut self, ty: &str, value: &str, span: Span) -> Option<(Type, Option<FieldDefault>)> {
        if self.problems.is_full() {
            return None;
        }
        self.require_format_2(span, "a default");
        let ty = match parse_type(&self.components, ty) {
            Ok(ty) => self.manageable(ty, span),
            Err(why) => return self.problems.invalid(span, why, TYPE_HELP),
        };
        let literal = document::parse_yaml(value.trim(), &mut Problems::default()).filter(|_| !value.trim().is_empty());
        let Some(literal) = literal else {
            let help = "write a value after `=`, as in `u32 = 100`, `string = \"\"` or `list<string> = []`";
            return self.problems.invalid(span, "this default cannot be read", help);
        };
        match conform(&literal.to_literal(&ty), &ty) {
            Ok(value) if !handles_in(&value, &ty).is_empty() => {
                self.refuse_named_blob(span);
                None
            }
            Ok(value) => {
                let replaces_null = !matches!(ty, Type::Json | Type::Option(_));
                Some((ty, Some(FieldDefault::Value { value, replaces_null })))
            }
            Err(why) => {
                let help = format!("give a value of the type {}", ty.quoted());
                self.problems.add(Code::TypeMismatch, span, format!("this default does not fit: {why}"), help);
                None
            }
        }
    }
}

type Components = BTreeMap<String, Option<Arc<Signature>>>;

fn parse_type(components: &Components, text: &str) -> Result<Type, String> {
    if text.contains('=') {
        return Err("only a field of the flow's input, outside any list, can have a default".into());
    }
    Type::parse(text, &|component, name| component_type(components, component, name))
}

/// Resolves `COMPONENT.TYPE`.
fn component_type(components: &Components, component: &str, name: &str) -> Result<Type, String> {
    let Some(signature) = components.get(component) else {
        return Err(format!("there is no component {}; {}", quote(component), suggest(component, components.keys())));
    };
    // A faulty component has been reported already.
    let Some(signature) = signature else { return Ok(Type::Json) };
    match signature.types.get(name) {
        Some(ty) => Ok(ty.clone()),
        None => Err(format!("`{component}` has no type {}; {}", quote(name), suggest(name, signature.types.keys()))),
    }
}
