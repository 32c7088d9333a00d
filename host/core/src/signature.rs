//! What a component's WIT says about it.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::effect::{Class, Effect};
use crate::text::{cut, list, quote, suggest};
use crate::types::Type;

const MAX_SHAPE: usize = 1000;

#[derive(Debug, Clone, Default)]
pub struct Signature {
    /// `sha256:` and the hash of the file.
    pub digest: String,
    pub effects: Vec<Effect>,
    /// Imports that the host does not offer. A component with any cannot be used.
    pub unknown_imports: Vec<String>,
    pub functions: Vec<Arc<Function>>,
    /// The functions that it imports from an embedder's interfaces.
    pub embedded: Vec<Arc<Function>>,
    pub types: BTreeMap<String, Type>,
    /// For a script, the digest of the engine that runs it.
    pub engine: Option<String>,
}

#[derive(Debug, Clone)]
pub struct Function {
    /// The full name of its interface, unless it stands at the top of the world.
    pub interface: Option<String>,
    pub name: String,
    /// A record of the parameters.
    pub input: Type,
    /// What a success gives: the `T` of a `result<T, E>`, and otherwise all that it returns.
    pub output: Type,
    pub fails: Fails,
    /// Why it cannot be a step, if it cannot.
    pub not_callable: Option<String>,
}

/// How a function reports a failure.
#[derive(Debug, Clone, PartialEq)]
pub enum Fails {
    /// It returns no `result`.
    Never,
    /// With `stepbox:host/types.failure`.
    Classified,
    /// With an error type of its own.
    With(Type),
}

impl Function {
    pub fn params(&self) -> &[(String, Type)] {
        match &self.input {
            Type::Record(params) => params,
            _ => &[],
        }
    }

    /// `INTERFACE.FUNCTION`, without the interface's package and version.
    pub fn long_name(&self) -> String {
        match self.interface.as_deref().and_then(|full| full.split('@').next()?.rsplit('/').next()) {
            Some(interface) => format!("{interface}.{}", self.name),
            None => self.name.clone(),
        }
    }

    /// Its name, parameters and output, for a message.
    pub fn shape(&self) -> String {
        let params: Vec<_> = self.params().iter().map(|(name, ty)| format!("{name}: {ty}")).collect();
        cut(format!("{}({}) -> {}", self.name, params.join(", "), self.output), MAX_SHAPE)
    }

    /// Whether `name` is its name alone, or its name after the full name of its interface.
    fn is_also_called(&self, name: &str) -> bool {
        self.name == name
            || self.interface.as_ref().is_some_and(|interface| format!("{interface}.{}", self.name) == name)
    }

    /// The codes that its own failures can have, unless it may choose any.
    pub fn codes(&self) -> Option<Vec<&str>> {
        match &self.fails {
            Fails::Never => Some(Vec::new()),
            Fails::Classified => None,
            Fails::With(ty @ (Type::Enum(_) | Type::Variant(_))) => ty.cases(),
            Fails::With(_) => Some(vec!["error"]),
        }
    }
}

impl Signature {
    pub fn class(&self) -> Class {
        self.effects.iter().map(|effect| effect.class()).max().unwrap_or(Class::Pure)
    }

    /// Finds `FUNCTION` or `INTERFACE.FUNCTION`. The error is a problem, worded to follow "component X", and help.
    pub fn function(&self, name: &str) -> Result<&Arc<Function>, (String, String)> {
        let mut found: Vec<_> = self.functions.iter().filter(|function| function.long_name() == name).collect();
        if found.is_empty() {
            found = self.functions.iter().filter(|function| function.is_also_called(name)).collect();
        }
        match found[..] {
            [function] => match &function.not_callable {
                None => Ok(function),
                Some(why) => Err((format!("cannot be called through {}", quote(name)), why.clone())),
            },
            [] => Err((
                format!("has no function {}", quote(name)),
                suggest(name, self.functions.iter().map(|function| &function.name)),
            )),
            _ => {
                let help =
                    format!("name its interface too: {}", list(found.iter().map(|function| function.long_name())));
                Err((format!("has more than one function {}", quote(name)), help))
            }
        }
    }
}
