//! Reads what a command names from disk: a flow with its components and children, a policy, an input.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::Value;
use stepbox::{Diagnostic, Policy};
use stepbox_core::check::{self, Context, MAX_NESTING};
use stepbox_core::diagnostic::{Code, diagnostic};
use stepbox_core::document::MAX_BYTES;
use stepbox_core::flow::Flow;
use stepbox_core::signature::Signature;
use stepbox_sandbox::{Embedded, Interfaces};

use crate::args;
use crate::output::{Located, Refusal, Result, locate};

/// No policy allows a larger component or input.
const MAX_FILE: u64 = 512 << 20;

/// The tenant of local commands that are given no policy.
pub(crate) const LOCAL: &str = "local";

fn read(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(limit + 1).read_to_end(&mut bytes).map(|_| bytes)
}

fn read_text(path: &Path) -> std::result::Result<String, Diagnostic> {
    let unreadable =
        |why: String, help| diagnostic(Code::Syntax, format!("`{}` cannot be read: {why}", path.display()), help);
    let bytes = read(path, MAX_BYTES as u64).map_err(|why| unreadable(why.to_string(), "check the path"))?;
    if bytes.len() > MAX_BYTES {
        return Err(unreadable(
            format!("it is larger than the limit of {MAX_BYTES} bytes"),
            "move data into the run's input or a component",
        ));
    }
    String::from_utf8(bytes).map_err(|why| unreadable(format!("it is not UTF-8 ({why})"), "save it as UTF-8"))
}

pub(crate) fn read_component(path: &Path, limit: Option<u64>) -> std::result::Result<Vec<u8>, Diagnostic> {
    let limit = limit.unwrap_or(MAX_FILE);
    let refused = |why: String, help| {
        diagnostic(Code::InvalidComponent, format!("`{}` cannot be read: {why}", path.display()), help)
    };
    let bytes = read(path, limit).map_err(|why| {
        refused(why.to_string(), "build it first, or check the path; in a flow it starts at the flow's folder")
    })?;
    if bytes.len() as u64 > limit {
        return Err(refused(
            format!("it is larger than {limit} bytes"),
            "raise `limits.component` in the tenant's policy",
        ));
    }
    Ok(bytes)
}

/// The tenant's name and its policy.
pub(crate) fn policy(path: Option<&Path>) -> Result<(String, Policy)> {
    let Some(path) = path else { return Ok((LOCAL.into(), Policy::local())) };
    let text = read_text(path)?;
    let policy = Policy::from_file(path).map_err(|why| Refusal::from(why).in_file(path, &text))?;
    Ok((stem(path), policy))
}

pub(crate) fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into()
}

/// `JSON`, `@FILE` or `@-`.
pub(crate) fn json(argument: &str) -> Result<Value> {
    let unreadable = |why: io::Error| format!("`{argument}` cannot be read: {why}");
    let text = match argument.strip_prefix('@') {
        Some("-") => io::read_to_string(io::stdin().take(MAX_FILE)).map_err(unreadable)?,
        Some(path) => File::open(path).and_then(|file| io::read_to_string(file.take(MAX_FILE))).map_err(unreadable)?,
        None => argument.into(),
    };
    let help = "keys and text need double quotes, as in '{\"sku\": \"tea\"}'; `@FILE` reads a file";
    Ok(serde_json::from_str(stepbox_core::document::source(&text))
        .map_err(|why| diagnostic(Code::Syntax, format!("the input is not JSON: {why}"), help))?)
}

pub(crate) fn interfaces(given: &args::Interfaces) -> Result<Interfaces> {
    let mut interfaces = Interfaces::default();
    for (name, class) in &given.classes {
        interfaces.register(name, Embedded { class: *class, functions: Default::default() })?;
    }
    Ok(interfaces)
}

/// A flow file and all that it names. What could not be read is an error that says why.
pub(crate) struct Project {
    pub path: PathBuf,
    pub text: String,
    pub name: Option<String>,
    pub components: Vec<(String, PathBuf, std::result::Result<Vec<u8>, Diagnostic>)>,
    pub children: Vec<(String, std::result::Result<Rc<Project>, Diagnostic>)>,
}

impl Project {
    pub(crate) fn read(path: &Path, policy: Option<&Policy>) -> Result<Rc<Self>> {
        Ok(Self::read_within(
            path,
            policy.map(|policy| policy.rules().limits.component),
            &mut Vec::new(),
            &mut HashMap::new(),
        )?)
    }

    fn read_within(
        path: &Path,
        limit: Option<u64>,
        above: &mut Vec<PathBuf>,
        seen: &mut HashMap<PathBuf, Rc<Self>>,
    ) -> std::result::Result<Rc<Self>, Diagnostic> {
        let real = path.canonicalize().unwrap_or_else(|_| path.into());
        if above.contains(&real) || above.len() > MAX_NESTING {
            return Err(diagnostic(
                Code::InvalidValue,
                "a flow may not run itself, nor nest this deep",
                "to repeat steps, go back with `next`",
            ));
        } else if let Some(project) = seen.get(&real) {
            return Ok(project.clone());
        }
        let text = read_text(path)?;
        let (outline, beside) = (check::outline(&text), |name: &str| path.parent().unwrap_or(path).join(name));
        let components = outline
            .components
            .into_iter()
            .map(|(name, file)| (name, beside(&file), read_component(&beside(&file), limit)))
            .collect();
        above.push(real.clone());
        let children = outline
            .flows
            .into_iter()
            .map(|(name, file)| (name, Self::read_within(&beside(&file), limit, above, seen)))
            .collect();
        above.pop();
        Ok(seen
            .entry(real)
            .or_insert(Rc::new(Self { path: path.into(), text, name: outline.name, components, children }))
            .clone())
    }

    /// Each flow once, children before their parents.
    pub(crate) fn flows(self: &Rc<Self>) -> Vec<Rc<Self>> {
        fn visit(project: &Rc<Project>, flows: &mut Vec<Rc<Project>>) {
            if !flows.iter().any(|seen| Rc::ptr_eq(seen, project)) {
                project.children.iter().flat_map(|(_, child)| child).for_each(|child| visit(child, flows));
                flows.push(project.clone());
            }
        }
        let mut flows = Vec::new();
        visit(self, &mut flows);
        flows
    }

    /// Checks it without compiling anything. Returns the flow and the warnings, or refuses.
    pub(crate) fn check(
        self: &Rc<Self>,
        policy: Option<&Policy>,
        interfaces: &Interfaces,
    ) -> Result<(Arc<Flow>, Vec<Located>)> {
        let (mut found, mut checked) = (Vec::new(), HashMap::<PathBuf, Option<Arc<Flow>>>::new());
        for project in self.flows() {
            let today = Some(Timestamp::now().to_zoned_datetime(TimeZone::UTC).date());
            let mut context = Context { policy: policy.map(Policy::rules), today, ..Context::default() };
            for (name, path, bytes) in &project.components {
                context.components.insert(
                    name.clone(),
                    bytes.as_ref().map_err(Clone::clone).and_then(|bytes| inspect(path, bytes, interfaces)),
                );
            }
            for (name, child) in &project.children {
                let faulty = |child: &Self| {
                    diagnostic(
                        Code::InvalidValue,
                        format!("`{}` has errors of its own", child.path.display()),
                        "fix those first",
                    )
                };
                context.flows.insert(
                    name.clone(),
                    child
                        .clone()
                        .and_then(|child| checked.get(&child.path).cloned().flatten().ok_or_else(|| faulty(&child))),
                );
            }
            let check::Checked { flow, diagnostics } = check::check(&project.text, &context);
            found.extend(locate(diagnostics, &project.path, &project.text));
            checked.insert(project.path.clone(), flow);
        }
        match checked.remove(&self.path).flatten() {
            Some(flow) => Ok((flow, found)),
            None => Err(Refusal::Diagnostics(found)),
        }
    }
}

pub(crate) fn inspect(
    path: &Path,
    bytes: &[u8],
    interfaces: &Interfaces,
) -> std::result::Result<Arc<Signature>, Diagnostic> {
    stepbox_sandbox::inspect(bytes, interfaces).map(Arc::new).map_err(|mut why| {
        why.message = format!("`{}` cannot be used: {}", path.display(), why.message);
        why
    })
}
