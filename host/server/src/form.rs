//! A WIT type as the fields of a form, for signal links and the console.

use serde::Serialize;
use serde_json::Value;
use stepbox_core::text::cut;
use stepbox_core::types::Type;
use utoipa::ToSchema;

const MAX_FIELDS: usize = 100;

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

    /// The value in the body that a browser posts.
    pub(crate) fn read(&self, body: &[u8]) -> Value {
        let mut values = self.fields.iter().map(|field| {
            let text = url::form_urlencoded::parse(body)
                .find(|(key, _)| *key == field.name)
                .map(|(_, text)| text)
                .unwrap_or_default();
            let value = match () {
                () if text.is_empty() && field.optional => Value::Null,
                () if field.is_text => text.into(),
                // What is no JSON stays text, and the type check says what was expected.
                () => serde_json::from_str(&text).unwrap_or_else(|_| text.into()),
            };
            (field.name.clone(), value)
        });
        if self.is_record { values.collect() } else { values.next().map(|(_, value)| value).unwrap_or_default() }
    }
}

impl Field {
    fn of(name: &str, ty: &Type) -> Self {
        let plain = if let Type::Option(inner) = ty { inner } else { ty };
        let choices = match plain {
            Type::Bool => vec!["true".into(), "false".into()],
            Type::Enum(cases) => cases.to_vec(),
            _ => Vec::new(),
        };
        let (is_text, optional) =
            (matches!(plain, Type::String | Type::Char | Type::Enum(_)), matches!(ty, Type::Option(_) | Type::Json));
        Self {
            name: name.into(),
            hint: cut(ty.to_string(), 200),
            choices,
            is_text,
            optional,
            required: !optional && *ty != Type::String,
        }
    }
}
