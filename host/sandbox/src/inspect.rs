//! Reads a component's class, effects and functions off its WIT. No guest code is compiled or run.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use sha2::{Digest, Sha256};
use stepbox_core::diagnostic::{Code, Diagnostic, diagnostic};
use stepbox_core::signature::{Fails, Function, Signature};
use stepbox_core::text::cut;
use stepbox_core::types::{Int, SIZE_RULE, Type};
use wasmparser::{Parser, Payload, Validator, WasmFeatures};
use wit_parser::decoding::{DecodedWasm, decode};
use wit_parser::{FunctionKind, Resolve, TypeDefKind, TypeId, TypeOwner, WorldId, WorldItem};

use crate::effects::{Import, Interfaces};

/// Text is parsed in the host's own process, at many times its size in memory.
const MAX_TEXT: usize = 4 << 20;
const MAX_TYPES: usize = 20_000;
/// The WIT tools follow a chain of types by recursion. Only what they use of it is ever touched.
const STACK: usize = 256 << 20;
/// The parser recurses into types within types with no limit of its own.
const MAX_NESTED_TYPES: usize = 1000;

pub fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

pub(crate) fn invalid(message: impl Into<String>, help: &str) -> Diagnostic {
    diagnostic(Code::InvalidComponent, cut(message.into(), 1000), help)
}

pub fn inspect(bytes: &[u8], interfaces: &Interfaces) -> Result<Signature, Diagnostic> {
    // The WIT tools assert on some shapes that no toolchain produces, and an upload may have any shape.
    let read = || {
        let unreadable = |why| invalid(format!("its WIT cannot be read: {why:#}"), "build it from a WIT world");
        match decode(&as_component(bytes)?).map_err(unreadable)? {
            DecodedWasm::Component(resolve, world) => {
                if resolve.types.len() > MAX_TYPES {
                    return Err(invalid(format!("its WIT has more than {MAX_TYPES} types"), "split the component"));
                }
                Ok(Reader { resolve: &resolve, seen: HashMap::new() }.world(world, interfaces))
            }
            DecodedWasm::WitPackage(..) => {
                Err(invalid("this is a WIT package, with no code", "build a component that implements it"))
            }
        }
    };
    let signature = std::thread::scope(|scope| {
        std::thread::Builder::new().stack_size(STACK).spawn_scoped(scope, read).ok()?.join().ok()
    });
    let signature = signature.unwrap_or_else(|| Err(invalid("its WIT cannot be read", "build it from a WIT world")))?;
    Ok(Signature { digest: digest(bytes), ..signature })
}

/// `bytes` as a binary component: text is assembled, and a core module that carries its WIT is wrapped.
pub(crate) fn as_component(bytes: &[u8]) -> Result<Cow<'_, [u8]>, Diagnostic> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    match wat::Detect::from_bytes(bytes) {
        wat::Detect::Unknown => return Err(invalid("this is not WebAssembly", "give a `.wasm` or `.wat` file")),
        wat::Detect::WasmText if bytes.len() > MAX_TEXT => {
            return Err(invalid("WebAssembly text is limited to 4 MiB", "give the binary form"));
        }
        _ => {}
    }
    let binary = wat::parse_bytes(bytes)
        .map_err(|why| invalid(format!("this is not valid WebAssembly text: {why}"), "fix the text"))?;

    if may_nest_too_deep(&binary, true) {
        return Err(invalid("its types nest too deep", "build it from a WIT world"));
    }
    // Function bodies are left to the compiler.
    let (mut validator, mut has_wit) = (Validator::new_with_features(WasmFeatures::all()), false);
    let checked = Parser::new(0).parse_all(&binary).try_for_each(|payload| {
        let payload = payload?;
        has_wit |= matches!(&payload, Payload::CustomSection(section) if section.name().starts_with("component-type"));
        validator.payload(&payload).map(drop)
    });
    checked.map_err(|why| invalid(format!("it is damaged or truncated: {why}"), "build or copy it again"))?;
    if Parser::is_component(&binary) {
        return Ok(binary);
    } else if !has_wit {
        let help = "generate its bindings from a WIT world with wit-bindgen; `stepbox new` sets that up";
        return Err(invalid("this is a core module that carries no WIT", help));
    }
    let wrapped = wit_component::ComponentEncoder::default().module(&binary).and_then(|mut encoder| encoder.encode());
    wrapped.map(Cow::Owned).map_err(|why| {
        let help =
            "it may import only what its WIT world declares; WASI preview 1, which C's `stdio` needs, is not offered";
        invalid(format!("the core module cannot be made a component: {why:#}"), help)
    })
}

/// Each level of nesting is a declaration (1) of a component or instance type (0x41, 0x42), so counting those pairs
/// bounds the depth without parsing. With `look_inside` the WIT that a core module carries counts too.
fn may_nest_too_deep(binary: &[u8], look_inside: bool) -> bool {
    Parser::new(0).parse_all(binary).map_while(Result::ok).any(|payload| match payload {
        Payload::ComponentTypeSection(section) => {
            binary[section.range()].windows(2).filter(|pair| matches!(pair, [1, 0x41 | 0x42])).count()
                > MAX_NESTED_TYPES
        }
        Payload::CustomSection(section) => {
            look_inside && section.name().starts_with("component-type") && may_nest_too_deep(section.data(), false)
        }
        _ => false,
    })
}

struct Reader<'a> {
    resolve: &'a Resolve,
    seen: HashMap<TypeId, Result<Type, String>>,
}

impl Reader<'_> {
    fn world(&mut self, world: WorldId, interfaces: &Interfaces) -> Signature {
        let (resolve, mut signature) = (self.resolve, Signature::default());
        let world = &resolve.worlds[world];
        for (key, item) in &world.imports {
            let name = resolve.name_world_key(key);
            let WorldItem::Interface { id, .. } = item else {
                signature.unknown_imports.extend(matches!(item, WorldItem::Function(_)).then_some(name));
                continue;
            };
            let interface = &resolve.interfaces[*id];
            let has_resources =
                interface.types.values().any(|id| matches!(resolve.types[*id].kind, TypeDefKind::Resource));
            match interfaces.classify(&name) {
                _ if interface.functions.is_empty() && !has_resources => {}
                Import::Inert => {}
                Import::Effect(effect) => signature.effects.push(effect),
                Import::Embedded(effect) => {
                    signature.effects.push(effect);
                    signature
                        .embedded
                        .extend(interface.functions.values().map(|function| self.function(Some(&name), function)));
                }
                Import::Unknown => signature.unknown_imports.push(name),
            }
        }
        for (key, item) in &world.exports {
            let name = resolve.name_world_key(key);
            match item {
                WorldItem::Function(function) => signature.functions.push(self.function(None, function)),
                // componentize-py exports the set-up of its interpreter under this name.
                WorldItem::Interface { id, .. } if name != "exports" => {
                    let functions = resolve.interfaces[*id].functions.values();
                    signature.functions.extend(functions.map(|function| self.function(Some(&name), function)));
                }
                _ => {}
            }
        }
        for (id, def) in resolve.types.iter() {
            let own = !self
                .interface_of(id)
                .is_some_and(|name| name.starts_with("wasi:") || name.starts_with("stepbox:host/"));
            let runtime = matches!(def.owner, TypeOwner::Interface(id) if resolve.interfaces[id].name.is_none());
            if let Some(name) = def.name.as_ref().filter(|_| own && !runtime) {
                signature.types.extend(self.ty(&wit_parser::Type::Id(id)).map(|ty| (name.clone(), ty)));
            }
        }
        signature
    }

    fn function(&mut self, interface: Option<&str>, function: &wit_parser::Function) -> Arc<Function> {
        let (interface, name) = (interface.map(String::from), function.name.clone());
        Arc::new(match self.shape(function) {
            Ok((input, output, fails)) => Function { interface, name, input, output, fails, not_callable: None },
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

    fn shape(&mut self, function: &wit_parser::Function) -> Result<(Type, Type, Fails), String> {
        if function.kind != FunctionKind::Freestanding {
            return Err("it is asynchronous or belongs to a resource; export a plain function".into());
        }
        let params = function.params.iter().map(|param| Ok((param.name.clone(), self.ty(&param.ty)?)));
        let input = manageable(Type::Record(params.collect::<Result<_, String>>()?))?;
        let returned = function.result.iter().flat_map(|ty| self.aliases(ty)).last();
        let Some(TypeDefKind::Result(result)) = returned.map(|id| &self.resolve.types[id].kind) else {
            return Ok((input, self.maybe(function.result.as_ref())?, Fails::Never));
        };
        let classified = result.err.iter().flat_map(|ty| self.aliases(ty)).any(|id| self.is_ours(id, "failure"));
        let fails = if classified { Fails::Classified } else { Fails::With(self.maybe(result.err.as_ref())?) };
        Ok((input, self.maybe(result.ok.as_ref())?, fails))
    }

    /// The definitions that `ty` goes through, alias by alias.
    fn aliases(&self, ty: &wit_parser::Type) -> Vec<TypeId> {
        let defined = |ty: &wit_parser::Type| if let wit_parser::Type::Id(id) = ty { Some(*id) } else { None };
        let next =
            |id: &TypeId| if let TypeDefKind::Type(ty) = &self.resolve.types[*id].kind { defined(ty) } else { None };
        std::iter::successors(defined(ty), next).collect()
    }

    fn interface_of(&self, id: TypeId) -> Option<String> {
        let TypeOwner::Interface(interface) = self.resolve.types[id].owner else { return None };
        self.resolve.id_of(interface)
    }

    /// Whether this is `name` of `stepbox:host/types`.
    fn is_ours(&self, id: TypeId, name: &str) -> bool {
        self.resolve.types[id].name.as_deref() == Some(name)
            && self.interface_of(id).is_some_and(|i| i.starts_with("stepbox:host/types@"))
    }

    fn maybe(&mut self, ty: Option<&wit_parser::Type>) -> Result<Type, String> {
        ty.map_or(Ok(Type::Unit), |ty| self.ty(ty))
    }

    fn ty(&mut self, ty: &wit_parser::Type) -> Result<Type, String> {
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
            Wit::ErrorContext => return Err(no_json("an error context")),
            Wit::Id(id) => {
                if !self.seen.contains_key(id) {
                    let defined = self.defined(*id).and_then(manageable);
                    self.seen.insert(*id, defined);
                }
                return self.seen[id].clone();
            }
        })
    }

    fn defined(&mut self, id: TypeId) -> Result<Type, String> {
        Ok(match &self.resolve.types[id].kind {
            TypeDefKind::Type(wit_parser::Type::String) if self.is_ours(id, "json") => Type::Json,
            TypeDefKind::Type(ty) => self.ty(ty)?,
            TypeDefKind::List(item) => Type::list(self.ty(item)?),
            TypeDefKind::Option(item) => Type::Option(self.ty(item)?.into()),
            TypeDefKind::Tuple(tuple) => {
                Type::Tuple(tuple.types.iter().map(|ty| self.ty(ty)).collect::<Result<_, _>>()?)
            }
            TypeDefKind::Result(result) => {
                Type::result(self.maybe(result.ok.as_ref())?, self.maybe(result.err.as_ref())?)
            }
            TypeDefKind::Record(record) => Type::Record(
                record
                    .fields
                    .iter()
                    .map(|field| Ok((field.name.clone(), self.ty(&field.ty)?)))
                    .collect::<Result<_, String>>()?,
            ),
            TypeDefKind::Variant(variant) => Type::Variant(
                variant
                    .cases
                    .iter()
                    .map(|case| Ok((case.name.clone(), self.maybe(case.ty.as_ref())?)))
                    .collect::<Result<_, String>>()?,
            ),
            TypeDefKind::Enum(cases) => Type::Enum(cases.cases.iter().map(|case| case.name.clone()).collect()),
            TypeDefKind::Flags(flags) => Type::Flags(flags.flags.iter().map(|flag| flag.name.clone()).collect()),
            TypeDefKind::Resource | TypeDefKind::Handle(_) => return Err(no_json("a resource")),
            other => return Err(no_json(&format!("a {}", other.as_str()))),
        })
    }
}

fn manageable(ty: Type) -> Result<Type, String> {
    if ty.is_manageable() { Ok(ty) } else { Err(format!("one of its types is too large: {SIZE_RULE}")) }
}

fn no_json(what: &str) -> String {
    format!("it takes or returns {what}, which has no JSON form")
}
