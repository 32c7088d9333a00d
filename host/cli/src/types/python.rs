//! A flow's types in Python. Each record is a `TypedDict`, written as a call, since its keys need not be identifiers.

use stepbox_core::types::Type;

use super::{Names, Root, blob_handle, some};
use crate::output::string_literal;

struct Writer {
    names: Names,
    /// Each after those that it uses.
    definitions: Vec<String>,
    /// What they take from `typing`.
    imports: std::collections::BTreeSet<&'static str>,
    is_sent: bool,
}

pub(super) fn source(flow: &str, roots: &[Root<'_>], names: Names) -> String {
    let mut writer = Writer { names, definitions: Vec::new(), imports: Default::default(), is_sent: false };
    for Root { name, ty, is_sent, is_partial } in roots {
        writer.is_sent = *is_sent;
        if let Type::Record(fields) = ty {
            writer.define(name, fields, *is_partial);
        } else {
            let alias = writer.import("TypeAlias");
            let spelt = writer.spell(ty, &format!("{name} value"));
            writer.definitions.push(format!("{name}: {alias} = {spelt}"));
        }
    }
    let imports = Vec::from_iter(writer.imports).join(", ");
    let heading =
        format!("\"\"\"The types of flow `{flow}`, as `stepbox types` writes them. They need Python 3.11.\"\"\"");
    format!("{heading}\n\nfrom typing import {imports}\n\n{}\n", writer.definitions.join("\n\n"))
}

impl Writer {
    fn import(&mut self, name: &'static str) -> &'static str {
        self.imports.insert(name);
        name
    }

    fn define(&mut self, name: &str, fields: &[(String, Type)], is_partial: bool) {
        let mut lines = String::new();
        for (field, ty) in fields {
            let mut spelt = self.spell(ty, &format!("{name} {field}"));
            if is_partial && ty.is_option() {
                spelt = format!("{}[{spelt}]", self.import("NotRequired"));
            }
            lines += &format!("    {}: {spelt},\n", string_literal(field));
        }
        let typed_dict = self.import("TypedDict");
        self.definitions.push(format!("{name} = {typed_dict}({}, {{\n{lines}}})", string_literal(name)));
    }

    fn spell_case(&mut self, case: &(String, Type), place: &str) -> String {
        if case.1 == Type::Unit {
            return format!("{}[{}]", self.import("Literal"), string_literal(&case.0));
        }
        let name = self.names.unique(place);
        self.define(&name, std::slice::from_ref(case), false);
        name
    }

    /// A record in it is named after `place`.
    fn spell(&mut self, ty: &Type, place: &str) -> String {
        match ty {
            Type::Json => self.import("Any").into(),
            Type::Unit => "None".into(),
            Type::Bool => "bool".into(),
            Type::Int(_) | Type::Integer => "int".into(),
            Type::F32 | Type::F64 => "float".into(),
            Type::Char | Type::String | Type::Bytes | Type::Time | Type::Duration => "str".into(),
            Type::Blob => self.spell(&blob_handle(), place),
            Type::List(item) => format!("list[{}]", self.spell(item, place)),
            Type::Option(inner) if **inner == Type::Unit => "None".into(),
            Type::Option(inner) if inner.is_option() => format!("{} | None", self.spell_case(&some(inner), place)),
            Type::Option(inner) => format!("{} | None", self.spell(inner, place)),
            // JSON gives a list.
            Type::Tuple(_) => format!("list[{}]", self.import("Any")),
            Type::Variant(cases) | Type::Result(cases) => {
                Vec::from_iter(cases.iter().map(|case| self.spell_case(case, &format!("{place} {}", case.0))))
                    .join(" | ")
            }
            Type::Enum(names) => format!(
                "{}[{}]",
                self.import("Literal"),
                Vec::from_iter(names.iter().map(|name| string_literal(name))).join(", ")
            ),
            Type::Flags(names) => format!("list[{}]", self.spell(&Type::Enum(names.clone()), place)),
            Type::Record(fields) => {
                let name = self.names.unique(place);
                self.define(&name, fields, self.is_sent);
                name
            }
        }
    }
}
