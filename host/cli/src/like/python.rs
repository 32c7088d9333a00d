//! Stubs in Python.

use heck::{ToSnakeCase, ToUpperCamelCase};
use stepbox_core::signature::Function;
use stepbox_core::types::Type;

use super::{Named, TypeNames, unreserved};
use crate::output::string_literal;

/// The reserved words that a parameter or a function is likely to be called. A `_` after one is dropped from its name in a flow.
const RESERVED: &[&str] =
    &["as", "class", "for", "from", "global", "import", "in", "is", "lambda", "pass", "return", "with", "yield"];

#[derive(Default)]
struct Module {
    names: TypeNames,
    declarations: String,
}

pub(crate) fn source(functions: &[&Function]) -> String {
    let mut module = Module::default();
    let mut stubs = String::new();
    for function in functions {
        let param = |(name, ty): &(String, Type)| format!("{}: {}", identifier(name), module.annotation(ty, name));
        let params: Vec<_> = function.params().iter().map(param).collect();
        let output = module.annotation(&function.output, &format!("{}-output", function.name));
        stubs += &format!("\n\ndef {}({}) -> {output}:\n", identifier(&function.name), params.join(", "));
        stubs += &format!("    # {}\n", function.shape().replace(char::is_control, " "));
        stubs += "    raise stepbox.permanent(\"not-written\", \"this function has no body yet\")\n";
    }
    let about =
        "A plug-in. Its effects are the modules that it imports from `stepbox`, and the flow says which it may have.";
    let typing = if format!("{}{stubs}", module.declarations).contains("typing.") { "import typing\n\n" } else { "" };
    format!("\"\"\"{about}\"\"\"\n\n{typing}import stepbox\n{}{stubs}", module.declarations)
}

fn identifier(name: &str) -> String {
    unreserved(name.to_snake_case(), RESERVED)
}

impl Module {
    fn annotation(&mut self, ty: &Type, place: &str) -> String {
        match ty {
            Type::Unit => "None".into(),
            Type::Bool => "bool".into(),
            Type::Int(_) | Type::Integer => "int".into(),
            Type::F32 | Type::F64 => "float".into(),
            Type::String | Type::Char | Type::Time | Type::Duration => "str".into(),
            Type::Bytes => "bytes".into(),
            Type::Blob => "stepbox.Blob".into(),
            Type::List(item) => format!("list[{}]", self.annotation(item, &format!("{place}-item"))),
            Type::Flags(_) => "list[str]".into(),
            Type::Option(inner) if !inner.is_option() => format!("{} | None", self.annotation(inner, place)),
            Type::Tuple(items) => {
                format!(
                    "tuple[{}]",
                    items.iter().map(|item| self.annotation(item, place)).collect::<Vec<_>>().join(", ")
                )
            }
            Type::Enum(cases) => {
                format!(
                    "typing.Literal[{}]",
                    cases.iter().map(|case| string_literal(case)).collect::<Vec<_>>().join(", ")
                )
            }
            Type::Record(fields) => self.record(ty, fields, place),
            // These come as their JSON.
            Type::Json | Type::Option(_) | Type::Variant(_) | Type::Result(_) => "typing.Any".into(),
        }
    }

    /// In the form of `TypedDict` whose keys need not be identifiers.
    fn record(&mut self, ty: &Type, fields: &[(String, Type)], place: &str) -> String {
        let name = match self.names.name(ty, place) {
            Named::Earlier(name) => return name.to_upper_camel_case(),
            Named::New(name) => name.to_upper_camel_case(),
        };
        let fields: Vec<_> = fields
            .iter()
            .map(|(field, ty)| format!("{}: {}", string_literal(field), self.annotation(ty, field)))
            .collect();
        self.declarations += &format!("\n{name} = typing.TypedDict(\"{name}\", {{{}}})\n", fields.join(", "));
        name
    }
}
