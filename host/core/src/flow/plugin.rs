//! Plug-ins: code that a run chooses by its owner, and what it must be like.

use std::collections::BTreeSet;
use std::sync::Arc;

use url::Url;

use super::Export;
use crate::diagnostic::{Code, Diagnostic, diagnostic};
use crate::effect::Effect;
use crate::policy::{Narrower, Origin};
use crate::signature::{Function, Signature};
use crate::text::{list, quote};
use crate::types::Type;

const MAX_OWNER_BYTES: usize = 128;

/// Says why `owner` cannot own a plug-in, if it cannot. An owner is one segment of a URL's path.
pub fn check_owner(owner: &str) -> Result<(), String> {
    let is_segment = !owner.contains(|c: char| c == '/' || c.is_control()) && !matches!(owner, "." | "..");
    if !is_segment || !(1..=MAX_OWNER_BYTES).contains(&owner.len()) {
        return Err(format!(
            "{} cannot name an owner, who has 1 to {MAX_OWNER_BYTES} bytes, no `/` and no control characters, \
             and is not `.` or `..`",
            quote(owner)
        ));
    }
    Ok(())
}

/// One entry under a flow's `plugins`.
#[derive(Debug)]
pub struct Plugin {
    pub name: String,
    /// The component whose types it has, and which runs for an owner that has no plug-in.
    pub like: String,
    pub like_signature: Arc<Signature>,
    pub effects: Arc<[Effect]>,
    pub origins: Vec<Origin>,
}

impl Plugin {
    pub fn effect_names(&self) -> BTreeSet<&str> {
        self.effects.iter().map(Effect::name).collect()
    }

    pub fn may_reach(&self, url: &Url) -> bool {
        self.origins.iter().any(|origin| origin.covers(url))
    }

    /// Those of a component's effects that a plug-in may not have.
    pub fn excess_effects<'s>(&self, signature: &'s Signature) -> impl Iterator<Item = &'s Effect> {
        signature.effects.iter().filter(|effect| !self.effects.iter().any(|allowed| allowed.kind == effect.kind))
    }
}

/// What one flow asks of a plug-in.
#[derive(Debug)]
pub struct Contract {
    pub plugin: Arc<Plugin>,
    /// The first call of each function, with its limits.
    pub calls: Vec<(Export, Narrower)>,
}

impl Contract {
    /// What keeps `code` from being this plug-in, in words for its author.
    pub fn problems(&self, code: &Signature) -> Vec<Diagnostic> {
        let plugin = &self.plugin;
        let mut problems = Vec::new();
        for effect in plugin.excess_effects(code) {
            let message = format!("it imports `{}`, which plug-in `{}` may not", effect.import, plugin.name);
            let help = match plugin.effect_names() {
                allowed if allowed.is_empty() => "remove the import; this plug-in may have no effects".into(),
                allowed => format!("remove the import; this plug-in may have {}", list(allowed)),
            };
            problems.push(diagnostic(Code::EffectNotGranted, message, help));
        }
        problems.extend(self.calls.iter().filter_map(|(export, _)| find_stand_in(&export.function, code).err()));
        problems
    }

    /// How it differs from another flow's contract for the same plug-in, if it does.
    pub fn disagreement(&self, other: &Self) -> Option<String> {
        let (ours, theirs) = (&self.plugin, &other.plugin);
        if ours.like != theirs.like {
            return Some(format!("`like` is `{}` here and `{}` there", ours.like, theirs.like));
        }
        if ours.effect_names() != theirs.effect_names() {
            let (ours, theirs) = (list(ours.effect_names()), list(theirs.effect_names()));
            return Some(format!("`effects` is [{ours}] here and [{theirs}] there"));
        }
        for (export, _) in &self.calls {
            let name = export.function.long_name();
            let Some((same, _)) = other.calls.iter().find(|(same, _)| same.function.long_name() == name) else {
                continue;
            };
            // One that serves both must exist, and either `like` will do. So flows can move to a wider one in turn.
            if find_stand_in(&export.function, &theirs.like_signature).is_err()
                && find_stand_in(&same.function, &ours.like_signature).is_err()
            {
                return Some(format!(
                    "`like` has `{}` here and `{}` there",
                    export.function.shape(),
                    same.function.shape()
                ));
            }
        }
        None
    }
}

/// The function of `code` that answers for `wanted`. A script's has the output type of `wanted`.
pub fn find_stand_in(wanted: &Function, code: &Signature) -> Result<Arc<Function>, Diagnostic> {
    let refuse = |code, message: String| Err(diagnostic(code, message, format!("export `{}`", wanted.shape())));
    let found = match code.function(&wanted.long_name()).or_else(|_| code.function(&wanted.name)) {
        Ok(found) => found,
        Err((problem, why)) => return refuse(Code::UnknownFunction, format!("it {problem}: {why}")),
    };
    let is_script = code.engine.is_some();
    let fits = |given: &Type, taken: &Type| if is_script { may_fit(given, taken) } else { given.fits(taken) };
    let name = &wanted.name;

    for (param, ty) in found.params() {
        match wanted.input.find_part(param) {
            Some(given) if !fits(given, ty) => {
                let (path, given, ty) = narrow_down(given, ty, &fits);
                let message =
                    format!("`{name}` takes `{param}{path}` as {}, but is given {}", ty.quoted(), given.quoted());
                return refuse(Code::TypeMismatch, message);
            }
            None if !ty.is_option() => {
                return refuse(Code::TypeMismatch, format!("`{name}` takes {}, which it is not given", quote(param)));
            }
            _ => {}
        }
    }
    // A script's function may leave out the parameters that it does not need, as its language allows.
    if !is_script
        && let Some((param, _)) =
            wanted.params().iter().find(|(param, ty)| !ty.is_option() && found.input.find_part(param).is_none())
    {
        return refuse(Code::TypeMismatch, format!("`{name}` lacks the parameter `{param}`"));
    }
    if !fits(&found.output, &wanted.output) {
        let (path, given, taken) = narrow_down(&found.output, &wanted.output, &fits);
        let place = if path.is_empty() { path } else { format!(" at `{}`", path.trim_start_matches('.')) };
        let message = format!("`{name}` gives {}{place}, but must give {}", given.quoted(), taken.quoted());
        return refuse(Code::TypeMismatch, message);
    }
    if is_script && found.output != wanted.output {
        return Ok(Arc::new(Function { output: wanted.output.clone(), ..Function::clone(found) }));
    }
    Ok(found.clone())
}

/// The path to the part of two types that keeps them from fitting, and their types there. A missing field is null.
fn narrow_down<'t>(
    given: &'t Type,
    taken: &'t Type,
    fits: &impl Fn(&Type, &Type) -> bool,
) -> (String, &'t Type, &'t Type) {
    let inner = match (given, taken) {
        (Type::List(ours), Type::List(theirs)) => Some(("[]".into(), &**ours, &**theirs)),
        (Type::Record(_), Type::Record(theirs)) => theirs.iter().find_map(|(name, theirs)| {
            let is_at_fault = given.find_part(name).map_or(!theirs.is_option(), |ours| !fits(ours, theirs));
            is_at_fault.then(|| (format!(".{name}"), given.find_part(name).unwrap_or(&Type::Unit), theirs))
        }),
        _ => None,
    };
    let Some((step, ours, theirs)) = inner else { return (String::new(), given, taken) };
    let (rest, ours, theirs) = narrow_down(ours, theirs, fits);
    (step + &rest, ours, theirs)
}

/// A script's annotations cannot say all that WIT can, so they are refused only where they contradict it. Each value is
/// then checked as it passes.
fn may_fit(given: &Type, taken: &Type) -> bool {
    let is_number = |ty: &Type| ty.is_integer() || matches!(ty, Type::F32 | Type::F64);
    match (given.without_option(), taken.without_option()) {
        // Naming a digest must give no access to its blob.
        (Type::Json, taken) => !taken.has_blob(),
        (_, Type::Json) => true,
        (Type::List(ours), Type::List(theirs)) => may_fit(ours, theirs),
        (Type::Flags(_), Type::List(item)) | (Type::List(item), Type::Flags(_)) => item.is_text(),
        (Type::Tuple(ours), Type::Tuple(theirs)) => {
            ours.len() == theirs.len() && ours.iter().zip(theirs.iter()).all(|(ours, theirs)| may_fit(ours, theirs))
        }
        (ours @ Type::Record(_), Type::Record(theirs)) => {
            theirs.iter().all(|(name, ty)| ours.find_part(name).map_or(ty.is_option(), |ours| may_fit(ours, ty)))
        }
        (ours, theirs) => {
            given.fits(taken) || (is_number(ours) && is_number(theirs)) || (ours.is_text() && theirs.is_text())
        }
    }
}
