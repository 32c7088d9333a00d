//! Reads a component's class, effects and functions off its WIT. No guest code is compiled or run.

use std::collections::HashMap;
use std::sync::Arc;

use sha2::{Digest, Sha256};
use stepbox_core::diagnostic::Diagnostic;
use stepbox_core::signature::{Fails, Function, Signature};
use stepbox_core::types::{Int, SIZE_RULE, Type};
use wit_parser::decoding::{DecodedWasm, decode};
use wit_parser::{FunctionKind, Interface, Resolve, TypeDefKind, TypeId, TypeOwner, World, WorldItem};

use crate::binary::{as_component, invalid_component};
use crate::description::Description;
use crate::effects::{Import, Interfaces};

const MAX_TYPES: usize = 20_000;
/// The WIT tools follow a chain of types by recursion. Only the part of this stack that they use is ever touched.
const STACK_BYTES: usize = 256 << 20;

pub fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

pub fn inspect(bytes: &[u8], interfaces: &Interfaces) -> Result<Signature, Diagnostic> {
    Ok(describe(bytes)?.signature(digest(bytes), interfaces))
}

/// Time and memory are unbounded, so a server does this in a child process.
pub fn describe(bytes: &[u8]) -> Result<Description, Diagnostic> {
    // The WIT tools assert on some shapes that no toolchain produces, and an upload may have any shape. On a thread
    // of their own, such a panic ends only that thread.
    std::thread::scope(|scope| {
        let unreadable = || invalid_component("its WIT cannot be read", "build it from a WIT world");
        let thread = std::thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn_scoped(scope, || read_description(bytes))
            .map_err(|_| unreadable())?;
        thread.join().map_err(|_| unreadable())?
    })
}

fn read_description(bytes: &[u8]) -> Result<Description, Diagnostic> {
    let component = as_component(bytes)?;
    crate::features::check(&component)?;
    crate::pool::check(&component)?;
    let decoded = decode(&component)
        .map_err(|why| invalid_component(format!("its WIT cannot be read: {why:#}"), "build it from a WIT world"))?;
    let DecodedWasm::Component(resolve, world) = decoded else {
        return Err(invalid_component("this is a WIT package, with no code", "build a component that implements it"));
    };
    if resolve.types.len() > MAX_TYPES {
        return Err(invalid_component(format!("its WIT has more than {MAX_TYPES} types"), "split the component"));
    }

    let world = &resolve.worlds[world];
    let mut reader = WitReader { resolve: &resolve, converted: HashMap::new() };
    let mut description = Description::default();
    reader.read_imports(world, &mut description);
    reader.read_exports(world, &mut description);
    reader.read_named_types(&mut description);

    // Any other import is refused by name, or is an embedder's.
    let is_built_in = |name: &str| !matches!(Interfaces::default().classify(name), Import::Unknown);
    if !description.imports.is_empty()
        && description.imports.iter().all(|(name, list)| list.is_some() && is_built_in(name))
    {
        crate::imports::check(&component)?;
    }
    Ok(description)
}

/// Converts WIT to our own types. An error says why a type or a function cannot be used in a flow.
struct WitReader<'a> {
    resolve: &'a Resolve,
    /// Types share their parts, so converting each use anew could take exponential time.
    converted: HashMap<TypeId, Result<Type, String>>,
}

/// What a function takes and gives.
struct FunctionType {
    input: Type,
    output: Type,
    fails: Fails,
}

impl WitReader<'_> {
    fn read_imports(&mut self, world: &World, description: &mut Description) {
        let resolve = self.resolve;
        for (key, item) in &world.imports {
            let name = resolve.name_world_key(key);
            let interface = match item {
                WorldItem::Interface { id, .. } => &resolve.interfaces[*id],
                WorldItem::Function(_) => {
                    description.imports.push((name, None));
                    continue;
                }
                WorldItem::Type { .. } => continue,
            };
            if self.has_only_plain_types(interface) {
                continue;
            }
            let mut functions = Vec::new();
            // Any interface that is not built in may be an embedder's.
            if let Import::Unknown = Interfaces::default().classify(&name) {
                functions
                    .extend(interface.functions.values().map(|function| self.convert_function(Some(&name), function)));
            }
            description.imports.push((name, Some(functions)));
        }
    }

    /// Such an interface needs nothing from the host, whatever its name.
    fn has_only_plain_types(&self, interface: &Interface) -> bool {
        let is_resource = |id: &TypeId| matches!(self.resolve.types[*id].kind, TypeDefKind::Resource);
        interface.functions.is_empty() && !interface.types.values().any(is_resource)
    }

    fn read_exports(&mut self, world: &World, description: &mut Description) {
        let resolve = self.resolve;
        for (key, item) in &world.exports {
            let name = resolve.name_world_key(key);
            match item {
                WorldItem::Function(function) => description.exports.push(self.convert_function(None, function)),
                // componentize-py exports the set-up of its interpreter under this name.
                WorldItem::Interface { .. } if name == "exports" => {}
                WorldItem::Interface { id, .. } => {
                    for function in resolve.interfaces[*id].functions.values() {
                        description.exports.push(self.convert_function(Some(&name), function));
                    }
                }
                WorldItem::Type { .. } => {}
            }
        }
    }

    /// The types that the component's author named, which a flow can refer to.
    fn read_named_types(&mut self, description: &mut Description) {
        let resolve = self.resolve;
        for (id, definition) in resolve.types.iter() {
            let Some(name) = &definition.name else { continue };
            let is_the_hosts = self
                .interface_of(id)
                .is_some_and(|interface| interface.starts_with("wasi:") || interface.starts_with("stepbox:host/"));
            // Language runtimes put their own types in an interface that has no name.
            let is_the_runtimes =
                matches!(definition.owner, TypeOwner::Interface(owner) if resolve.interfaces[owner].name.is_none());
            if is_the_hosts || is_the_runtimes {
                continue;
            }
            // A type with no JSON form is reported with each function that uses it.
            if let Ok(ty) = self.convert(&wit_parser::Type::Id(id)) {
                description.types.insert(name.clone(), ty);
            }
        }
    }

    fn convert_function(&mut self, interface: Option<&str>, function: &wit_parser::Function) -> Arc<Function> {
        let interface = interface.map(String::from);
        let name = function.name.clone();
        Arc::new(match self.function_type(function) {
            Ok(FunctionType { input, output, fails }) => {
                Function { interface, name, input, output, fails, not_callable: None }
            }
            Err(why) => Function {
                interface,
                name,
                input: Type::Json,
                output: Type::Json,
                fails: Fails::Never,
                not_callable: Some(why),
            },
        })
    }

    fn function_type(&mut self, function: &wit_parser::Function) -> Result<FunctionType, String> {
        if function.kind != FunctionKind::Freestanding {
            return Err("it is asynchronous or belongs to a resource; export a plain function".into());
        }
        let params = function.params.iter().map(|param| Ok((param.name.clone(), self.convert(&param.ty)?)));
        let input = check_size(Type::Record(params.collect::<Result<_, String>>()?))?;

        let returned = self.alias_chain(function.result.as_ref()).pop();
        let Some(TypeDefKind::Result(result)) = returned.map(|id| &self.resolve.types[id].kind) else {
            let output = self.convert_or_unit(function.result.as_ref())?;
            return Ok(FunctionType { input, output, fails: Fails::Never });
        };
        let error_chain = self.alias_chain(result.err.as_ref());
        let fails = if error_chain.into_iter().any(|id| self.is_host_type(id, "failure")) {
            Fails::Classified
        } else {
            Fails::With(self.convert_or_unit(result.err.as_ref())?)
        };
        let output = self.convert_or_unit(result.ok.as_ref())?;
        Ok(FunctionType { input, output, fails })
    }

    /// The definitions that `ty` goes through, alias by alias. It is empty for a primitive type.
    fn alias_chain(&self, ty: Option<&wit_parser::Type>) -> Vec<TypeId> {
        let mut chain = Vec::new();
        let mut next = ty.copied();
        while let Some(wit_parser::Type::Id(id)) = next {
            chain.push(id);
            next = match self.resolve.types[id].kind {
                TypeDefKind::Type(aliased) => Some(aliased),
                _ => None,
            };
        }
        chain
    }

    fn interface_of(&self, id: TypeId) -> Option<String> {
        let TypeOwner::Interface(interface) = self.resolve.types[id].owner else { return None };
        self.resolve.id_of(interface)
    }

    /// Whether this is `name` of `stepbox:host/types`.
    fn is_host_type(&self, id: TypeId, name: &str) -> bool {
        self.resolve.types[id].name.as_deref() == Some(name)
            && self.interface_of(id).is_some_and(|interface| interface.starts_with("stepbox:host/types@"))
    }

    fn convert_or_unit(&mut self, ty: Option<&wit_parser::Type>) -> Result<Type, String> {
        match ty {
            Some(ty) => self.convert(ty),
            None => Ok(Type::Unit),
        }
    }

    fn convert(&mut self, ty: &wit_parser::Type) -> Result<Type, String> {
        use wit_parser::Type as Wit;
        Ok(match ty {
            Wit::Bool => Type::Bool,
            Wit::U8 => Type::Int(Int::U8),
            Wit::U16 => Type::Int(Int::U16),
            Wit::U32 => Type::Int(Int::U32),
            Wit::U64 => Type::Int(Int::U64),
            Wit::S8 => Type::Int(Int::S8),
            Wit::S16 => Type::Int(Int::S16),
            Wit::S32 => Type::Int(Int::S32),
            Wit::S64 => Type::Int(Int::S64),
            Wit::F32 => Type::F32,
            Wit::F64 => Type::F64,
            Wit::Char => Type::Char,
            Wit::String => Type::String,
            Wit::ErrorContext => return Err(no_json_form("an error context")),
            Wit::Id(id) => {
                if !self.converted.contains_key(id) {
                    let ty = self.convert_definition(*id).and_then(check_size);
                    self.converted.insert(*id, ty);
                }
                return self.converted[id].clone();
            }
        })
    }

    fn convert_definition(&mut self, id: TypeId) -> Result<Type, String> {
        Ok(match &self.resolve.types[id].kind {
            TypeDefKind::Type(wit_parser::Type::String) if self.is_host_type(id, "json") => Type::Json,
            TypeDefKind::Record(_) if self.is_host_type(id, "blob") => Type::Blob,
            TypeDefKind::Type(ty) => self.convert(ty)?,
            TypeDefKind::List(item) => Type::list(self.convert(item)?),
            TypeDefKind::Option(item) => Type::Option(self.convert(item)?.into()),
            TypeDefKind::Tuple(tuple) => {
                Type::Tuple(tuple.types.iter().map(|ty| self.convert(ty)).collect::<Result<_, _>>()?)
            }
            TypeDefKind::Result(result) => {
                Type::result(self.convert_or_unit(result.ok.as_ref())?, self.convert_or_unit(result.err.as_ref())?)
            }
            TypeDefKind::Record(record) => {
                let fields = record.fields.iter().map(|field| Ok((field.name.clone(), self.convert(&field.ty)?)));
                Type::Record(fields.collect::<Result<_, String>>()?)
            }
            TypeDefKind::Variant(variant) => {
                let cases =
                    variant.cases.iter().map(|case| Ok((case.name.clone(), self.convert_or_unit(case.ty.as_ref())?)));
                Type::Variant(cases.collect::<Result<_, String>>()?)
            }
            TypeDefKind::Enum(cases) => Type::Enum(cases.cases.iter().map(|case| case.name.clone()).collect()),
            TypeDefKind::Flags(flags) => Type::Flags(flags.flags.iter().map(|flag| flag.name.clone()).collect()),
            TypeDefKind::Resource | TypeDefKind::Handle(_) => return Err(no_json_form("a resource")),
            other => return Err(no_json_form(&format!("a {}", other.as_str()))),
        })
    }
}

fn check_size(ty: Type) -> Result<Type, String> {
    if ty.is_manageable() { Ok(ty) } else { Err(format!("one of its types is too large: {SIZE_RULE}")) }
}

fn no_json_form(what: &str) -> String {
    format!("it takes or returns {what}, which has no JSON form")
}
