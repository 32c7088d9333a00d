//! Writes the functions of a component as the stubs of a plug-in, for `stepbox new --like`.

pub(crate) mod python;
pub(crate) mod rust;
pub(crate) mod typescript;

use stepbox_core::types::Type;

/// A signature has no names for the types that a language must declare, so each is named after the place where it first stands.
#[derive(Default)]
struct TypeNames(Vec<(Type, String)>);

enum Named {
    Earlier(String),
    /// The caller is to declare it.
    New(String),
}

impl TypeNames {
    /// `place` is in kebab case, as is the name.
    fn name(&mut self, ty: &Type, place: &str) -> Named {
        if let Some((_, name)) = self.0.iter().find(|(known, _)| known == ty) {
            return Named::Earlier(name.clone());
        }
        let is_taken = self.0.iter().any(|(_, name)| name == place);
        let name = if is_taken { format!("{place}{}", self.0.len()) } else { place.into() };
        self.0.push((ty.clone(), name.clone()));
        Named::New(name)
    }
}

/// `name`, with a `_` after it if it is one of a language's `reserved` words.
fn unreserved(name: String, reserved: &[&str]) -> String {
    if reserved.contains(&name.as_str()) { name + "_" } else { name }
}
