//! What a component's WIT says, in a form that can leave the compiler's process and be stored.
//!
//! It says nothing of what its imports mean, since that depends on the host that reads it. The serialized names here
//! are part of the store's format.

use std::collections::{BTreeMap, HashMap};
use std::mem::{Discriminant, discriminant};
use std::sync::Arc;

use serde::de::Error as _;
use serde::{Deserialize, Serialize};
use serde_json::{Error, Result};
use stepbox_core::signature::{Fails, Function, Signature};
use stepbox_core::types::{Int, Type};

use crate::effects::{Import, Interfaces};

/// Above what a valid component can have. It bounds the recursion of all that walks a type.
const MAX_TYPE_DEPTH: usize = 256;

#[derive(Debug, Default)]
pub struct Description {
    /// By name. An interface has its functions, unless it is built in. A function by itself has `None`.
    pub(crate) imports: Vec<(String, Option<Vec<Arc<Function>>>)>,
    pub(crate) exports: Vec<Arc<Function>>,
    pub(crate) types: BTreeMap<String, Type>,
    /// For a script, the digest of its engine.
    pub(crate) engine: Option<String>,
}

impl Description {
    /// The signature of the component with `digest`, on a host that offers `interfaces`.
    pub fn signature(self, digest: String, interfaces: &Interfaces) -> Signature {
        let Self { imports, exports, types, engine } = self;
        let mut signature = Signature { digest, functions: exports, types, engine, ..Signature::default() };
        crate::command::add_functions(&mut signature.functions);
        for (name, functions) in imports {
            match (interfaces.classify(&name), functions) {
                (Import::Unknown, _) | (_, None) => signature.unknown_imports.push(name),
                (Import::Pure, _) => {}
                (Import::Effect(mut effect), _) => {
                    // A script's author never sees the WIT.
                    if signature.engine.is_some() {
                        effect.import = effect.name().into();
                    }
                    signature.effects.push(effect);
                }
                (Import::Embedded(effect), Some(functions)) => {
                    signature.effects.push(effect);
                    signature.embedded.extend(functions);
                }
            }
        }
        signature
    }

    pub fn to_json(&self) -> String {
        let mut table = TypeTable::default();
        let mut functions = |list: &[Arc<Function>]| list.iter().map(|function| table.function(function)).collect();
        let imports = self.imports.iter().map(|(name, list)| (name.clone(), list.as_deref().map(&mut functions)));
        let imports = imports.collect();
        let exports = functions(&self.exports);
        let named = self.types.iter().map(|(name, ty)| (name.clone(), table.number_of(ty))).collect();
        let flat = Flat { types: table.shapes, imports, exports, named, engine: self.engine.clone() };
        serde_json::to_string(&flat).expect("its keys are all text")
    }

    pub fn from_json(json: &str) -> Result<Self> {
        let flat: Flat = serde_json::from_str(json)?;
        let mut types = ReadTypes::default();
        for shape in flat.types {
            types.add(shape)?;
        }
        let functions = |list: Vec<FlatFunction>| -> Result<Vec<_>> {
            list.into_iter().map(|function| types.function(function)).collect()
        };
        let mut description = Self { exports: functions(flat.exports)?, engine: flat.engine, ..Self::default() };
        for (name, list) in flat.imports {
            description.imports.push((name, list.map(functions).transpose()?));
        }
        for (name, number) in flat.named {
            description.types.insert(name, types.get(number)?);
        }
        Ok(description)
    }
}

/// Types share their parts, and spelt out they can be vast. So each is listed once, and named by its place.
#[derive(Serialize, Deserialize)]
struct Flat {
    types: Vec<Shape>,
    imports: Vec<(String, Option<Vec<FlatFunction>>)>,
    exports: Vec<FlatFunction>,
    named: BTreeMap<String, usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    engine: Option<String>,
}

/// A [`Type`] whose parts are earlier entries of the list.
#[derive(Serialize, Deserialize)]
enum Shape {
    Json,
    Unit,
    Bool,
    Int(Int),
    F32,
    F64,
    Char,
    String,
    Bytes,
    Blob,
    List(usize),
    Option(usize),
    Tuple(Vec<usize>),
    Record(Vec<(String, usize)>),
    Variant(Vec<(String, usize)>),
    Result(Vec<(String, usize)>),
    Enum(Arc<[String]>),
    Flags(Arc<[String]>),
}

#[derive(Serialize, Deserialize)]
struct FlatFunction {
    interface: Option<String>,
    name: String,
    input: usize,
    output: usize,
    fails: FlatFails,
    not_callable: Option<String>,
}

#[derive(Serialize, Deserialize)]
enum FlatFails {
    Never,
    Classified,
    With(usize),
}

#[derive(Default)]
struct TypeTable {
    shapes: Vec<Shape>,
    /// By a type's kind, and what tells it from others of that kind.
    numbers: HashMap<(Discriminant<Type>, usize), usize>,
}

impl TypeTable {
    fn function(&mut self, function: &Function) -> FlatFunction {
        FlatFunction {
            interface: function.interface.clone(),
            name: function.name.clone(),
            input: self.number_of(&function.input),
            output: self.number_of(&function.output),
            fails: match &function.fails {
                Fails::Never => FlatFails::Never,
                Fails::Classified => FlatFails::Classified,
                Fails::With(ty) => FlatFails::With(self.number_of(ty)),
            },
            not_callable: function.not_callable.clone(),
        }
    }

    fn number_of(&mut self, ty: &Type) -> usize {
        let identity = match ty {
            Type::Int(int) => *int as usize,
            Type::List(item) | Type::Option(item) => Arc::as_ptr(item).addr(),
            Type::Tuple(items) => items.as_ptr().addr(),
            Type::Record(parts) | Type::Variant(parts) | Type::Result(parts) => parts.as_ptr().addr(),
            Type::Enum(names) | Type::Flags(names) => names.as_ptr().addr(),
            _ => 0,
        };
        if let Some(number) = self.numbers.get(&(discriminant(ty), identity)) {
            return *number;
        }
        let shape = self.shape_of(ty);
        self.shapes.push(shape);
        self.numbers.insert((discriminant(ty), identity), self.shapes.len() - 1);
        self.shapes.len() - 1
    }

    fn shape_of(&mut self, ty: &Type) -> Shape {
        match ty {
            Type::Json => Shape::Json,
            Type::Unit => Shape::Unit,
            Type::Bool => Shape::Bool,
            Type::Int(int) => Shape::Int(*int),
            Type::F32 => Shape::F32,
            Type::F64 => Shape::F64,
            Type::Char => Shape::Char,
            Type::Integer | Type::Time | Type::Duration => unreachable!("only expressions have these types"),
            Type::String => Shape::String,
            Type::Bytes => Shape::Bytes,
            Type::Blob => Shape::Blob,
            Type::List(item) => Shape::List(self.number_of(item)),
            Type::Option(item) => Shape::Option(self.number_of(item)),
            Type::Tuple(items) => Shape::Tuple(items.iter().map(|item| self.number_of(item)).collect()),
            Type::Record(parts) => Shape::Record(self.parts(parts)),
            Type::Variant(parts) => Shape::Variant(self.parts(parts)),
            Type::Result(parts) => Shape::Result(self.parts(parts)),
            Type::Enum(names) => Shape::Enum(names.clone()),
            Type::Flags(names) => Shape::Flags(names.clone()),
        }
    }

    fn parts(&mut self, parts: &[(String, Type)]) -> Vec<(String, usize)> {
        parts.iter().map(|(name, ty)| (name.clone(), self.number_of(ty))).collect()
    }
}

/// The types that have been read so far, each with its depth.
#[derive(Default)]
struct ReadTypes(Vec<(Type, usize)>);

impl ReadTypes {
    fn get(&self, number: usize) -> Result<Type> {
        self.0.get(number).map(|(ty, _)| ty.clone()).ok_or_else(|| Error::custom("a type is used before it is listed"))
    }

    fn add(&mut self, shape: Shape) -> Result<()> {
        let mut depth = 0;
        let mut part = |number: usize| {
            depth = depth.max(self.0.get(number).map_or(0, |(_, depth)| depth + 1));
            self.get(number)
        };
        let mut parts = |parts: Vec<(String, usize)>| -> Result<_> {
            parts.into_iter().map(|(name, number)| Ok((name, part(number)?))).collect()
        };
        let ty = match shape {
            Shape::Json => Type::Json,
            Shape::Unit => Type::Unit,
            Shape::Bool => Type::Bool,
            Shape::Int(int) => Type::Int(int),
            Shape::F32 => Type::F32,
            Shape::F64 => Type::F64,
            Shape::Char => Type::Char,
            Shape::String => Type::String,
            Shape::Bytes => Type::Bytes,
            Shape::Blob => Type::Blob,
            Shape::Record(fields) => Type::Record(parts(fields)?),
            Shape::Variant(cases) => Type::Variant(parts(cases)?),
            Shape::Result(cases) => Type::Result(parts(cases)?),
            Shape::List(item) => Type::List(part(item)?.into()),
            Shape::Option(item) => Type::Option(part(item)?.into()),
            Shape::Tuple(items) => Type::Tuple(items.into_iter().map(part).collect::<Result<_>>()?),
            Shape::Enum(names) => Type::Enum(names),
            Shape::Flags(names) => Type::Flags(names),
        };
        if depth > MAX_TYPE_DEPTH {
            return Err(Error::custom("its types nest too deep"));
        }
        self.0.push((ty, depth));
        Ok(())
    }

    fn function(&self, flat: FlatFunction) -> Result<Arc<Function>> {
        Ok(Arc::new(Function {
            interface: flat.interface,
            name: flat.name,
            input: self.get(flat.input)?,
            output: self.get(flat.output)?,
            fails: match flat.fails {
                FlatFails::Never => Fails::Never,
                FlatFails::Classified => Fails::Classified,
                FlatFails::With(ty) => Fails::With(self.get(ty)?),
            },
            not_callable: flat.not_callable,
        }))
    }
}
