//! A WIT world, and its stubs in Rust.

use heck::{ToKebabCase, ToSnakeCase, ToUpperCamelCase};
use stepbox_core::signature::Function;
use stepbox_core::text::quote;
use stepbox_core::types::Type;

use super::{Named, TypeNames, unreserved};
use crate::output::Result;

/// The reserved words that a parameter or a function is likely to be called. The bindings put a `_` after one.
const RESERVED: &[&str] =
    &["as", "box", "for", "in", "loop", "match", "mod", "move", "ref", "return", "static", "type", "use", "where"];

#[derive(Default)]
struct World {
    names: TypeNames,
    declarations: String,
}

/// A type in both languages.
struct Spelling {
    wit: String,
    rust: String,
}

pub(crate) fn world_and_source(functions: &[&Function]) -> Result<(String, String)> {
    let mut world = World::default();
    let mut exports = String::new();
    let mut stubs = Vec::new();
    for function in functions {
        let mut wit_params = Vec::new();
        let mut rust_params = Vec::new();
        for (name, ty) in function.params() {
            let ty = world.spell(ty, &format!("{}-{name}", function.name))?;
            wit_params.push(format!("{}: {}", wit_name(name)?, ty.wit));
            rust_params.push(format!("{}: {}", identifier(name), ty.rust));
        }
        let output = world.spell(&function.output, &format!("{}-output", function.name))?;
        exports += &format!(
            "    export {}: func({}) -> result<{}, failure>;\n",
            wit_name(&function.name)?,
            wit_params.join(", "),
            output.wit
        );
        stubs.push(format!(
            "    fn {}({}) -> Result<{}, Failure> {{\n        failures::report_panics();\n        \
             Err(failures::permanent(\"not-written\", \"this function has no body yet\"))\n    }}\n",
            identifier(&function.name),
            rust_params.join(", "),
            output.rust
        ));
    }
    let wit = format!(
        "package my:step;\n\n// A plug-in. Its imports are its effects, and the flow says which it may have.\nworld step {{\n    \
         use stepbox:host/types@1.1.0.{{blob, failure, json}};\n\n    import stepbox:host/context@1.1.0;\n    \
         // import stepbox:host/kv-read@1.1.0;\n    // import stepbox:host/kv-write@1.1.0;\n    \
         // import stepbox:host/http-read@1.1.0;\n    // import stepbox:host/http-write@1.1.0;\n\n{}{exports}}}\n",
        world.declarations
    );
    let source = format!(
        "mod failures;\nmod heap;\n\nwit_bindgen::generate!({{ generate_all }});\n\nstruct Step;\n\nimpl Guest for Step {{\n{}}}\n\nexport!(Step);\n",
        stubs.join("\n")
    );
    Ok((wit, source))
}

/// With `%`, it may be one of WIT's own words.
fn wit_name(name: &str) -> Result<String> {
    if name != name.to_kebab_case() || !name.starts_with(|c: char| c.is_ascii_lowercase()) {
        return Err(format!(
            "WIT cannot have the name {}, so write this plug-in in `typescript` or `python`",
            quote(name)
        )
        .into());
    }
    Ok(format!("%{name}"))
}

fn identifier(name: &str) -> String {
    unreserved(name.to_snake_case(), RESERVED)
}

impl World {
    fn spell(&mut self, ty: &Type, place: &str) -> Result<Spelling> {
        let plain = |rust: &str| Ok(Spelling { wit: ty.to_string(), rust: rust.into() });
        match ty {
            Type::Unit => plain("()"),
            Type::Bool | Type::Char | Type::F32 | Type::F64 => plain(&ty.to_string()),
            Type::Int(int) => plain(&int.as_str().replace('s', "i")),
            Type::String | Type::Json => plain("String"),
            Type::Bytes => plain("Vec<u8>"),
            Type::Blob => plain("Blob"),
            Type::List(item) => self.generic(["list", "Vec<", ">"], [&**item], &format!("{place}-item")),
            Type::Option(inner) => self.generic(["option", "Option<", ">"], [&**inner], place),
            Type::Tuple(items) => self.generic(["tuple", "(", ",)"], items.iter(), place),
            Type::Result(cases) => {
                let Spelling { wit, rust } =
                    self.generic(["result", "Result<", ">"], cases.iter().map(|(_, ty)| ty), place)?;
                Ok(Spelling { wit: wit.replace(", _>", ">").replace("result<_>", "result"), rust })
            }
            Type::Record(_) | Type::Variant(_) | Type::Enum(_) | Type::Flags(_) => self.named(ty, place),
            Type::Integer | Type::Time | Type::Duration => unreachable!("only expressions have these types"),
        }
    }

    fn generic<'t>(
        &mut self,
        [wit, open, close]: [&str; 3],
        parts: impl IntoIterator<Item = &'t Type>,
        place: &str,
    ) -> Result<Spelling> {
        let parts = parts.into_iter().map(|part| self.spell(part, place).map(|part| (part.wit, part.rust)));
        let (in_wit, in_rust): (Vec<_>, Vec<_>) = parts.collect::<Result<_>>()?;
        Ok(Spelling {
            wit: format!("{wit}<{}>", in_wit.join(", ")),
            rust: format!("{open}{}{close}", in_rust.join(", ")),
        })
    }

    fn named(&mut self, ty: &Type, place: &str) -> Result<Spelling> {
        let name = match self.names.name(ty, place) {
            Named::Earlier(name) => name,
            Named::New(name) => {
                let (keyword, members) = self.members(ty, &name)?;
                self.declarations += &format!("    {keyword} {name} {{ {} }}\n\n", members.join(", "));
                name
            }
        };
        Ok(Spelling { rust: name.to_upper_camel_case(), wit: name })
    }

    fn members(&mut self, ty: &Type, place: &str) -> Result<(&'static str, Vec<String>)> {
        let mut member = |(name, part): &(String, Type)| {
            let part_name = wit_name(name)?;
            let spelt = self.spell(part, &format!("{place}-{name}"))?.wit;
            Ok(match ty {
                Type::Record(_) => format!("{part_name}: {spelt}"),
                _ if *part == Type::Unit => part_name,
                _ => format!("{part_name}({spelt})"),
            })
        };
        let names = |names: &[String]| names.iter().map(|name| wit_name(name)).collect::<Result<_>>();
        Ok(match ty {
            Type::Record(fields) => ("record", fields.iter().map(&mut member).collect::<Result<_>>()?),
            Type::Variant(cases) => ("variant", cases.iter().map(&mut member).collect::<Result<_>>()?),
            Type::Enum(cases) => ("enum", names(cases)?),
            Type::Flags(flags) => ("flags", names(flags)?),
            _ => unreachable!("no other type has a name"),
        })
    }
}
