//! A component's class, effects and functions, for people.

use stepbox::{ComponentInfo, FunctionInfo};

pub(crate) fn component(info: &ComponentInfo) -> String {
    let effects = if info.effects.is_empty() { "none".into() } else { info.effects.join(", ") };
    let mut text = format!("digest   {}\nclass    {}\neffects  {effects}\n\nfunctions", info.digest, info.class);
    for function in &info.functions {
        text += &format!("\n  {}", function_line(function));
    }
    if !info.types.is_empty() {
        text += "\n\ntypes";
        for named in &info.types {
            text += &format!("\n  {} = {}", named.name, named.ty);
        }
    }
    text
}

fn function_line(function: &FunctionInfo) -> String {
    let name = match &function.interface {
        Some(interface) => format!("{interface}.{}", function.name),
        None => function.name.clone(),
    };
    if let Some(reason) = &function.reason {
        return format!("{name} is not callable: {reason}");
    }
    let params: Vec<_> = function.params.iter().map(|param| format!("{}: {}", param.name, param.ty)).collect();
    let params = params.join(", ");
    match &function.error {
        Some(error) => format!("{name}({params}) -> result<{}, {error}>", function.output),
        None => format!("{name}({params}) -> {}", function.output),
    }
}
