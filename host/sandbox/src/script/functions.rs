//! Reads what an engine says of a script's effects and functions. The script may have taken the engine over, so it is
//! checked as an upload is.

use std::collections::HashSet;
use std::sync::Arc;

use serde::Deserialize;
use stepbox_core::effect::GRANTS;
use stepbox_core::signature::{Fails, Function};
use stepbox_core::text::{cut, is_name, quote};
use stepbox_core::types::{SIZE_RULE, Type};

use crate::description::Description;

const MAX_FUNCTIONS: usize = 1000;
const MAX_REASON_BYTES: usize = 1000;
const MAX_FUNCTIONS_BYTES: usize = 4 << 20;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ScriptFunction {
    name: String,
    #[serde(default)]
    params: Vec<(String, ScriptType)>,
    output: Option<ScriptType>,
    not_callable: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum ScriptType {
    List(Box<ScriptType>),
    Option(Box<ScriptType>),
    Tuple(Vec<ScriptType>),
    Record(Vec<(String, ScriptType)>),
    Enum(Vec<String>),
    #[serde(untagged)]
    Named(String),
}

/// `effects` and `functions` are JSON, as `engine.wit` describes it.
pub(super) fn describe(effects: &str, functions: &str, engine: Option<String>) -> Result<Description, String> {
    if functions.len() > MAX_FUNCTIONS_BYTES {
        return Err(format!("its functions' types take more than {MAX_FUNCTIONS_BYTES} bytes when they are spelt out"));
    }
    let unreadable = |why| format!("its signatures cannot be read: {why}");
    let effects: Vec<String> = serde_json::from_str(effects).map_err(unreadable)?;
    let functions: Vec<ScriptFunction> = serde_json::from_str(functions).map_err(unreadable)?;
    if functions.len() > MAX_FUNCTIONS {
        return Err(format!("it exports more than {MAX_FUNCTIONS} functions"));
    }
    if let Some(name) = repeated(functions.iter().map(|function| &function.name)) {
        return Err(format!("two of its functions are called {} in a flow", quote(name)));
    }
    let imported = GRANTS.iter().filter(|grant| effects.iter().any(|effect| effect == *grant));
    Ok(Description {
        imports: imported.map(|effect| (format!("stepbox:host/{effect}@1.1.0"), Some(Vec::new()))).collect(),
        exports: functions.into_iter().map(convert_function).collect(),
        types: Default::default(),
        engine,
    })
}

fn repeated<'a>(mut names: impl Iterator<Item = &'a String>) -> Option<&'a String> {
    let mut seen = HashSet::new();
    names.find(|name| !seen.insert(*name))
}

fn convert_function(function: ScriptFunction) -> Arc<Function> {
    let ScriptFunction { name, params, output, not_callable } = function;
    let types = match not_callable {
        Some(why) => Err(cut(why, MAX_REASON_BYTES)),
        None if !is_name(&name) => Err("a flow can name only a function of up to 64 ASCII letters and digits".into()),
        None => input_and_output(params, output),
    };
    let (input, output, not_callable) = match types {
        Ok((input, output)) => (input, output, None),
        Err(why) => (Type::Json, Type::Json, Some(why)),
    };
    let name = cut(name, MAX_REASON_BYTES);
    Arc::new(Function { interface: None, name, input, output, fails: Fails::Classified, not_callable })
}

fn input_and_output(params: Vec<(String, ScriptType)>, output: Option<ScriptType>) -> Result<(Type, Type), String> {
    let input = convert(ScriptType::Record(params))?;
    let output = output.map_or(Ok(Type::Json), convert)?;
    if !input.is_manageable() || !output.is_manageable() {
        return Err(format!("one of its types is too large: {SIZE_RULE}"));
    }
    Ok((input, output))
}

fn convert(ty: ScriptType) -> Result<Type, String> {
    Ok(match ty {
        ScriptType::List(item) => Type::list(convert(*item)?),
        ScriptType::Option(inner) => match convert(*inner)? {
            // Nested options have a JSON form of their own, which the engines do not use.
            inner @ Type::Option(_) => inner,
            inner => Type::Option(inner.into()),
        },
        ScriptType::Tuple(items) => Type::Tuple(items.into_iter().map(convert).collect::<Result<_, _>>()?),
        ScriptType::Record(fields) => {
            if let Some(name) = repeated(fields.iter().map(|(name, _)| name)) {
                return Err(format!("two of its parameters or fields are called {} in a flow", quote(name)));
            }
            Type::Record(fields.into_iter().map(|(name, ty)| Ok((name, convert(ty)?))).collect::<Result<_, String>>()?)
        }
        ScriptType::Enum(names) => Type::Enum(names.into()),
        ScriptType::Named(name) if name == "unit" => Type::Unit,
        ScriptType::Named(name) if name == "bytes" => Type::Bytes,
        ScriptType::Named(name) => Type::primitive(&name)?,
    })
}
