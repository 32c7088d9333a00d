//! Describes a WIT type for a client that builds a form from it, as the console does.

use std::collections::BTreeMap;

use serde::Serialize;
use stepbox_core::flow::{Callee, Defaults, Flow};
use stepbox_core::json::Json;
use stepbox_core::text::cut;
use stepbox_core::types::Type;
use utoipa::ToSchema;

/// A record with more fields than this is typed in as one JSON value.
pub(crate) const MAX_FIELDS: usize = 100;
const MAX_HINT_LENGTH: usize = 200;
const MAX_TYPE_NAME_LENGTH: usize = 2000;
/// Types share their parts, so the forms of a small flow could be vast. Past this many bytes, a part is typed in as JSON.
const MAX_BYTES_OF_FORMS: usize = 2 << 20;
/// About what a part takes besides its names.
const BYTES_OF_A_PART: usize = 64;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Form {
    /// Whether the fields make up an object. If not, the one field is the whole value.
    is_record: bool,
    /// The top level alone.
    fields: Vec<Field>,
    /// The whole value, with all of its parts.
    value: FormPart,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Field {
    name: String,
    /// Its type, in words.
    hint: String,
    choices: Vec<String>,
    /// Whether what is typed is the value itself, and not JSON.
    is_text: bool,
    /// Whether leaving it empty means null.
    optional: bool,
    /// Whether leaving it empty leaves it out, so that it gets its default.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    has_default: bool,
    required: bool,
}

/// A value, or a part of one.
#[derive(Serialize, ToSchema)]
pub(crate) struct FormPart {
    /// That of a field or a case. Other parts have an empty one.
    name: String,
    kind: PartKind,
    /// Its type as WIT has it, unless its parts say that.
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    type_name: Option<String>,
    /// As JSON text, what a field gets if it is left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    default: Option<String>,
    /// Its fields, elements or cases, or else the one type of a list's items or of an option's value.
    #[schema(no_recursion)]
    parts: Vec<FormPart>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum PartKind {
    Text,
    Number,
    Bool,
    Unit,
    Blob,
    Json,
    List,
    Option,
    Tuple,
    Record,
    Variant,
    Flags,
}

/// Makes the forms of one flow, within one limit on their size.
#[derive(Default)]
pub(crate) struct Forms {
    bytes: usize,
}

impl Forms {
    pub(crate) fn of(&mut self, ty: &Type, defaults: &Defaults) -> Form {
        let value = self.part("", ty, defaults);
        match ty {
            Type::Record(fields) if fields.len() <= MAX_FIELDS => {
                let fields = fields.iter().map(|(name, ty)| Field::of(name, ty, defaults.value_of(name))).collect();
                Form { is_record: true, fields, value }
            }
            ty => Form { is_record: false, fields: vec![Field::of("value", ty, None)], value },
        }
    }

    pub(crate) fn of_outputs(&mut self, flow: &Flow) -> BTreeMap<String, FormPart> {
        let mut outputs = BTreeMap::new();
        self.add_outputs("", flow, &mut outputs);
        outputs
    }

    /// `prefix` leads to `flow`, as in the ids of a history.
    fn add_outputs(&mut self, prefix: &str, flow: &Flow, outputs: &mut BTreeMap<String, FormPart>) {
        for step in &flow.steps {
            // Flows share their children, so the steps of all of them can be too many to walk.
            self.bytes += BYTES_OF_A_PART + 2 * (prefix.len() + step.id.len());
            if self.bytes >= MAX_BYTES_OF_FORMS {
                return;
            }
            let id = format!("{prefix}{}", step.id);
            if let Some(call) = &step.compensate {
                outputs.insert(format!("{id}.compensate"), self.part("", call.callee.output(), &Defaults::default()));
            }
            let Some(call) = step.call() else { continue };
            if let Callee::Flow { flow: child, .. } = &call.callee {
                self.add_outputs(&format!("{id}/"), child, outputs);
            }
            outputs.insert(id, self.part("", call.callee.output(), &Defaults::default()));
        }
    }

    fn part(&mut self, name: &str, ty: &Type, defaults: &Defaults) -> FormPart {
        self.bytes += BYTES_OF_A_PART + name.len();
        let has_room = self.bytes < MAX_BYTES_OF_FORMS;
        let (kind, parts) = if has_room { self.kind_and_parts(ty, defaults) } else { (PartKind::Json, Vec::new()) };
        let type_name = (has_room && parts.is_empty()).then(|| cut(ty.to_string(), MAX_TYPE_NAME_LENGTH));
        self.bytes += type_name.as_ref().map_or(0, String::len);
        FormPart { name: name.into(), kind, type_name, default: None, parts }
    }

    fn kind_and_parts(&mut self, ty: &Type, defaults: &Defaults) -> (PartKind, Vec<FormPart>) {
        let none = Defaults::default();
        match ty {
            Type::String | Type::Char | Type::Bytes | Type::Time | Type::Duration => (PartKind::Text, Vec::new()),
            Type::Int(_) | Type::Integer | Type::F32 | Type::F64 => (PartKind::Number, Vec::new()),
            Type::Bool => (PartKind::Bool, Vec::new()),
            Type::Unit => (PartKind::Unit, Vec::new()),
            Type::Blob => (PartKind::Blob, Vec::new()),
            Type::List(item) => (PartKind::List, vec![self.part("", item, &none)]),
            // Nested options need a `some`, which is easier to type than to choose.
            Type::Option(inner) if !inner.is_option() => (PartKind::Option, vec![self.part("", inner, &none)]),
            Type::Tuple(items) => (PartKind::Tuple, items.iter().map(|item| self.part("", item, &none)).collect()),
            Type::Record(fields) if fields.len() <= MAX_FIELDS => {
                (PartKind::Record, fields.iter().map(|(name, ty)| self.field(name, ty, defaults)).collect())
            }
            Type::Variant(cases) | Type::Result(cases) => {
                (PartKind::Variant, cases.iter().map(|(name, ty)| self.part(name, ty, &none)).collect())
            }
            Type::Enum(names) => (PartKind::Variant, self.bare_cases(names)),
            Type::Flags(names) => (PartKind::Flags, self.bare_cases(names)),
            Type::Json | Type::Option(_) | Type::Record(_) => (PartKind::Json, Vec::new()),
        }
    }

    /// `defaults` are those of its record.
    fn field(&mut self, name: &str, ty: &Type, defaults: &Defaults) -> FormPart {
        let part = self.part(name, ty, defaults.within(name).unwrap_or(&Defaults::default()));
        FormPart { default: defaults.value_of(name).map(Json::to_string), ..part }
    }

    fn bare_cases(&mut self, names: &[String]) -> Vec<FormPart> {
        names.iter().map(|name| self.part(name, &Type::Unit, &Defaults::default())).collect()
    }
}

impl Field {
    fn of(name: &str, ty: &Type, default: Option<&Json>) -> Self {
        let value_type = if let Type::Option(inner) = ty { inner } else { ty };
        let choices = match value_type {
            Type::Bool => vec!["true".into(), "false".into()],
            Type::Enum(cases) => cases.to_vec(),
            _ => Vec::new(),
        };
        let optional = matches!(ty, Type::Option(_) | Type::Json);
        let hint = match default {
            Some(default) => format!("{ty} = {default}"),
            None => ty.to_string(),
        };
        Self {
            name: name.into(),
            hint: cut(hint, MAX_HINT_LENGTH),
            choices,
            is_text: matches!(value_type, Type::String | Type::Char | Type::Enum(_)),
            optional,
            has_default: default.is_some(),
            // An empty string is a value, so a text field may be left empty.
            required: !optional && *ty != Type::String && default.is_none(),
        }
    }
}
