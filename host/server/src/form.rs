//! A WIT type as the fields of a form, for signal links and the console.

use serde::Serialize;
use stepbox_core::flow::Flow;
use stepbox_core::json::Json;
use stepbox_core::text::cut;
use stepbox_core::types::Type;
use utoipa::ToSchema;

/// A record with more fields than this is typed in as one JSON value.
const MAX_FIELDS: usize = 100;
const MAX_HINT_LENGTH: usize = 200;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Form {
    /// Whether the fields make up an object. If not, the one field is the whole value.
    is_record: bool,
    pub fields: Vec<Field>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Field {
    pub name: String,
    /// Its type, in words.
    pub hint: String,
    pub choices: Vec<String>,
    /// Whether what is typed is the value itself, and not JSON.
    is_text: bool,
    /// Whether leaving it empty means null.
    optional: bool,
    /// Whether leaving it empty leaves it out, so that it gets its default.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    has_default: bool,
    pub required: bool,
}

impl Form {
    pub(crate) fn of(ty: &Type) -> Self {
        match ty {
            Type::Record(fields) if fields.len() <= MAX_FIELDS => {
                Self { is_record: true, fields: fields.iter().map(|(name, ty)| Field::of(name, ty)).collect() }
            }
            ty => Self { is_record: false, fields: vec![Field::of("value", ty)] },
        }
    }

    /// A field that has a default may be left empty.
    pub(crate) fn of_input(flow: &Flow) -> Self {
        let mut form = Self::of(&flow.input);
        let is_record = form.is_record;
        for field in form.fields.iter_mut().filter(|_| is_record) {
            if let Some(default) = flow.defaults.value_of(&field.name) {
                field.hint = cut(format!("{} = {default}", field.hint), MAX_HINT_LENGTH);
                field.has_default = true;
                field.required = false;
            }
        }
        form
    }

    /// The value in the body that a browser posts.
    pub(crate) fn read(&self, body: &[u8]) -> Json {
        if self.is_record {
            self.fields.iter().map(|field| (field.name.as_str(), field.read(body))).collect()
        } else {
            self.fields.first().map_or(Json::Null, |field| field.read(body))
        }
    }
}

impl Field {
    fn of(name: &str, ty: &Type) -> Self {
        let value_type = if let Type::Option(inner) = ty { inner } else { ty };
        let choices = match value_type {
            Type::Bool => vec!["true".into(), "false".into()],
            Type::Enum(cases) => cases.to_vec(),
            _ => Vec::new(),
        };
        let optional = matches!(ty, Type::Option(_) | Type::Json);
        Self {
            name: name.into(),
            hint: cut(ty.to_string(), MAX_HINT_LENGTH),
            choices,
            is_text: matches!(value_type, Type::String | Type::Char | Type::Enum(_)),
            optional,
            has_default: false,
            // An empty string is a value, so a text field may be left empty.
            required: !optional && *ty != Type::String,
        }
    }

    /// This field's value in the body that a browser posts.
    fn read(&self, body: &[u8]) -> Json {
        let posted = url::form_urlencoded::parse(body).find(|(key, _)| *key == self.name);
        let text = posted.map(|(_, text)| text).unwrap_or_default();
        if text.is_empty() && self.optional {
            Json::Null
        } else if self.is_text {
            text.as_ref().into()
        } else {
            // What is not JSON stays text, and the type check then says what was expected.
            text.parse().unwrap_or_else(|_| text.as_ref().into())
        }
    }
}
