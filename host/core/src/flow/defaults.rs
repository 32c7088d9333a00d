//! The values of the fields that a flow's input may leave out.

use crate::json::{Json, Object};
use crate::types::Type;

/// By field of one record.
#[derive(Debug, Clone, Default)]
pub struct Defaults(pub(crate) Vec<(String, FieldDefault)>);

#[derive(Debug, Clone)]
pub(crate) enum FieldDefault {
    /// Null gives way to it too, unless the field's type has null among its values.
    Value { value: Json, replaces_null: bool },
    /// The field is a record, and some of its own fields have defaults.
    Fields(Defaults),
}

impl Defaults {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn of(&self, field: &str) -> Option<&FieldDefault> {
        self.0.iter().find(|(name, _)| name == field).map(|(_, default)| default)
    }

    /// The default of a field at the top of the input.
    pub fn value_of(&self, field: &str) -> Option<&Json> {
        match self.of(field)? {
            FieldDefault::Value { value, .. } => Some(value),
            FieldDefault::Fields(_) => None,
        }
    }

    /// The defaults within a field that is a record.
    pub fn within(&self, field: &str) -> Option<&Self> {
        match self.of(field)? {
            FieldDefault::Fields(inner) => Some(inner),
            FieldDefault::Value { .. } => None,
        }
    }

    /// `input` with the fields that it leaves out. One that is no map is left to the check of its type.
    pub fn fill(&self, input: &Json) -> Json {
        let Some(given) = input.as_object().filter(|_| !self.is_empty()) else { return input.clone() };
        let mut changes = Vec::new();
        for (name, default) in &self.0 {
            let value = match (default, given.get(name)) {
                (FieldDefault::Value { value, .. }, None)
                | (FieldDefault::Value { value, replaces_null: true }, Some(Json::Null)) => value.clone(),
                (FieldDefault::Value { .. }, Some(_)) => continue,
                (FieldDefault::Fields(inner), None | Some(Json::Null)) => inner.fill(&Json::Object(Object::default())),
                (FieldDefault::Fields(inner), Some(record)) => inner.fill(record),
            };
            changes.push((name.as_str(), value));
        }
        Json::Object(given.merged(&changes.into_iter().collect()))
    }

    /// The type of what may be given for a value of the type `complete`.
    pub(crate) fn accepted_type(&self, complete: &Type) -> Type {
        let Type::Record(fields) = complete else { return complete.clone() };
        let optional = |ty: Type| if ty.is_option() { ty } else { Type::Option(ty.into()) };
        Type::record(fields.iter().map(|(name, ty)| {
            let accepted = match self.of(name) {
                None => ty.clone(),
                Some(FieldDefault::Value { .. }) => optional(ty.clone()),
                Some(FieldDefault::Fields(inner)) => match inner.accepted_type(ty) {
                    Type::Record(fields) if fields.iter().all(|(_, ty)| ty.is_option()) => {
                        optional(Type::Record(fields))
                    }
                    record => record,
                },
            };
            (name, accepted)
        }))
    }
}
