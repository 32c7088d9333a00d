//! Finds places in JSON text without rebuilding it, so that an edit leaves every other byte as it was.

use std::collections::BTreeMap;

use serde_json::Result;
use stepbox_core::json::JsonText;

/// The text of one value within a document.
#[derive(Clone, Copy)]
pub(super) struct Json<'a>(&'a str);

/// What is missing reads as null, and null has no fields and no items, so a path can be followed without checks.
const NULL: Json<'static> = Json("null");

impl<'a> Json<'a> {
    pub(super) fn parse(document: &'a str) -> Result<Self> {
        serde_json::from_str(document).map(Self::of)
    }

    fn of(value: JsonText<'a>) -> Self {
        Self(value.0)
    }

    pub(super) fn is_null(self) -> bool {
        self.0 == NULL.0
    }

    pub(super) fn is_string(self, text: &str) -> bool {
        serde_json::from_str::<String>(self.0).is_ok_and(|found| found == text)
    }

    /// None, unless it is an object. That suits enums, whose cases without data are strings.
    pub(super) fn fields(self) -> Result<Fields<'a>> {
        Ok(Fields(if self.0.starts_with('{') { serde_json::from_str(self.0)? } else { BTreeMap::new() }))
    }

    pub(super) fn field(self, name: &str) -> Result<Self> {
        Ok(self.fields()?.get(name))
    }

    pub(super) fn items(self) -> Result<Vec<Self>> {
        let items: Option<Vec<JsonText<'a>>> = serde_json::from_str(self.0)?;
        Ok(items.unwrap_or_default().into_iter().map(Self::of).collect())
    }
}

pub(super) struct Fields<'a>(BTreeMap<String, JsonText<'a>>);

impl<'a> Fields<'a> {
    pub(super) fn get(&self, name: &str) -> Json<'a> {
        self.0.get(name).map_or(NULL, |value| Json::of(*value))
    }
}

/// `document` with `field` added at the end of each of `objects`, which are parts of it and are not empty.
pub(super) fn with_field(document: &str, objects: &[Json<'_>], field: &str) -> String {
    let closing_brace = |object: &Json<'_>| object.0.as_ptr().addr() - document.as_ptr().addr() + object.0.len() - 1;
    let mut ends: Vec<usize> = objects.iter().map(closing_brace).collect();
    ends.sort_unstable();
    let mut changed = String::new();
    let mut copied = 0;
    for end in ends {
        changed.extend([&document[copied..end], ",", field]);
        copied = end;
    }
    changed + &document[copied..]
}
