//! Reads what a command names from disk: a flow with its components and children, a policy, an input.

use std::collections::HashMap;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use stepbox::{Diagnostic, Policy};
use stepbox_core::check::{self, Context, MAX_NESTING};
use stepbox_core::diagnostic::{Code, diagnostic};
use stepbox_core::document::MAX_BYTES;
use stepbox_core::flow::Flow;
use stepbox_core::json::Json;
use stepbox_core::signature::Signature;
use stepbox_sandbox::{Embedded, Interfaces, Language, Script};

use crate::args;
use crate::oci;
use crate::output::{LocatedDiagnostic, Refusal, Result, locate};
use crate::scripts::{self, ScriptLoader, Sources};
use crate::watch::Watched;

/// No policy allows a larger component or input.
const MAX_FILE: u64 = 512 << 20;

/// The tenant of local commands that are given no policy.
const LOCAL_TENANT: &str = "local";

/// Something that was read from disk, or the diagnostic that says why it could not be.
type ReadResult<T> = std::result::Result<T, Diagnostic>;

/// Reads up to one byte more than `limit`, so that the caller can tell that the file is too large.
fn read_limited(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(limit + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn unreadable(code: Code, path: &Path, why: impl Display, help: &str) -> Diagnostic {
    diagnostic(code, format!("`{}` cannot be read: {why}", path.display()), help)
}

pub(crate) fn read_text(path: &Path) -> ReadResult<String> {
    let bytes =
        read_limited(path, MAX_BYTES as u64).map_err(|why| unreadable(Code::Syntax, path, why, "check the path"))?;
    if bytes.len() > MAX_BYTES {
        let why = format!("it is larger than the limit of {MAX_BYTES} bytes");
        return Err(unreadable(Code::Syntax, path, why, "move data into the run's input or a component"));
    }
    String::from_utf8(bytes)
        .map_err(|why| unreadable(Code::Syntax, path, format!("it is not UTF-8 ({why})"), "save it as UTF-8"))
}

/// A script is read as the archive of all its files.
pub(crate) fn read_component(path: &Path, limit: Option<u64>, seen: &mut Watched) -> ReadResult<Vec<u8>> {
    let limit = limit.unwrap_or(MAX_FILE);
    if let Some(url) = path.to_str().filter(|text| text.starts_with(oci::SCHEME)) {
        return oci::read_unpinned(url, limit);
    }
    let read = |path: &Path| read_code(path, limit);
    seen.add(path);
    match Language::of_file(path) {
        Some(language) => scripts::gather(path, language, Sources { read: &read, seen }),
        None => read(path),
    }
}

fn read_code(path: &Path, limit: u64) -> ReadResult<Vec<u8>> {
    let bytes = read_limited(path, limit).map_err(|why| {
        let advice =
            if Language::of_file(path).is_some() { "check the path" } else { "build it first, or check the path" };
        unreadable(Code::InvalidComponent, path, why, &format!("{advice}; in a flow it starts at the flow's folder"))
    })?;
    if bytes.len() as u64 > limit {
        let why = format!("it is larger than {limit} bytes");
        return Err(unreadable(Code::InvalidComponent, path, why, "raise `limits.component` in the tenant's policy"));
    }
    Ok(bytes)
}

pub(crate) fn read_policy(path: &Path) -> Result<Policy> {
    let text = read_text(path)?;
    Policy::from_file(path).map_err(|why| Refusal::from(why).in_file(path, &text))
}

/// A tenant's name and its policy.
pub(crate) struct TenantPolicy {
    pub name: String,
    pub policy: Policy,
}

impl TenantPolicy {
    /// The tenant is named after its policy's file. Without a file it is the local tenant.
    pub(crate) fn read(path: Option<&Path>) -> Result<Self> {
        match path {
            Some(path) => Ok(Self { name: stem(path), policy: read_policy(path)? }),
            None => Ok(Self { name: LOCAL_TENANT.into(), policy: Policy::local() }),
        }
    }
}

pub(crate) fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into()
}

/// Reads an argument of the form `JSON`, `@FILE` or `@-`.
pub(crate) fn read_json(argument: &str) -> Result<Json> {
    let cannot_read = |why: io::Error| format!("`{argument}` cannot be read: {why}");
    let text = match argument.strip_prefix('@') {
        Some("-") => io::read_to_string(io::stdin().take(MAX_FILE)).map_err(cannot_read)?,
        Some(path) => File::open(path).and_then(|file| io::read_to_string(file.take(MAX_FILE))).map_err(cannot_read)?,
        None => argument.into(),
    };
    let help = "keys and text need double quotes, as in '{\"sku\": \"tea\"}'; `@FILE` reads a file";
    let value = stepbox_core::document::source(&text)
        .parse::<Json>()
        .map_err(|why| diagnostic(Code::Syntax, format!("the input is not JSON: {why}"), help))?;
    Ok(value)
}

/// A flow file and all that it names. A file that cannot be read is kept as a diagnostic, so that the checker can
/// report it at the line that names it.
pub(crate) struct Project {
    pub path: PathBuf,
    pub text: String,
    pub name: Option<String>,
    pub components: Vec<ComponentFile>,
    pub children: Vec<ChildFlow>,
}

pub(crate) struct ComponentFile {
    /// What the flow calls it.
    pub name: String,
    pub path: PathBuf,
    pub bytes: ReadResult<Vec<u8>>,
}

pub(crate) struct ChildFlow {
    /// What its parent calls it.
    pub name: String,
    pub project: ReadResult<Rc<Project>>,
}

/// Reads a flow and its descendants, each file once.
struct ProjectReader<'a> {
    seen: &'a mut Watched,
    component_limit: Option<u64>,
    /// The canonical paths of the flows that are being read, outermost first.
    ancestors: Vec<PathBuf>,
    /// By canonical path.
    finished: HashMap<PathBuf, Rc<Project>>,
}

impl ProjectReader<'_> {
    fn read(&mut self, path: &Path) -> ReadResult<Rc<Project>> {
        // A path that cannot be resolved cannot be read either, which `read_text` reports.
        let canonical = path.canonicalize().unwrap_or_else(|_| path.into());
        if self.ancestors.contains(&canonical) || self.ancestors.len() > MAX_NESTING {
            return Err(diagnostic(
                Code::InvalidValue,
                "a flow may not run itself, nor nest this deep",
                "to repeat steps, go back with `next`",
            ));
        }
        if let Some(project) = self.finished.get(&canonical) {
            return Ok(project.clone());
        }
        self.seen.add(path);
        let text = read_text(path)?;
        let outline = check::outline(&text);
        let folder = path.parent().unwrap_or(path);

        let mut components = Vec::new();
        for (name, file) in outline.components {
            let is_pulled = file.starts_with(oci::SCHEME);
            let path = if is_pulled { PathBuf::from(&file) } else { folder.join(&file) };
            let bytes = if is_pulled {
                oci::read_pinned(&file, folder, self.component_limit.unwrap_or(MAX_FILE))
            } else {
                read_component(&path, self.component_limit, self.seen)
            };
            components.push(ComponentFile { name, path, bytes });
        }
        let mut children = Vec::new();
        self.ancestors.push(canonical.clone());
        for (name, file) in outline.flows {
            children.push(ChildFlow { name, project: self.read(&folder.join(file)) });
        }
        self.ancestors.pop();

        let project = Rc::new(Project { path: path.into(), text, name: outline.name, components, children });
        self.finished.insert(canonical, project.clone());
        Ok(project)
    }
}

/// The flows that have passed the checker so far, by path.
type PassedFlows = HashMap<PathBuf, Arc<Flow>>;

impl Project {
    pub(crate) fn read(path: &Path, policy: Option<&Policy>) -> Result<Rc<Self>> {
        Self::read_and_watch(path, policy, &mut Watched::default())
    }

    /// Adds each file to `seen`.
    pub(crate) fn read_and_watch(path: &Path, policy: Option<&Policy>, seen: &mut Watched) -> Result<Rc<Self>> {
        let component_limit = policy.map(|policy| policy.rules().limits.component);
        let mut reader = ProjectReader { seen, component_limit, ancestors: Vec::new(), finished: HashMap::new() };
        Ok(reader.read(path)?)
    }

    /// Each flow once, children before their parents.
    pub(crate) fn flows(self: &Rc<Self>) -> Vec<Rc<Self>> {
        let mut flows = Vec::new();
        self.collect_flows(&mut flows);
        flows
    }

    fn collect_flows(self: &Rc<Self>, flows: &mut Vec<Rc<Self>>) {
        if flows.iter().any(|seen| Rc::ptr_eq(seen, self)) {
            return;
        }
        for child in &self.children {
            // A child that could not be read is reported with its parent.
            if let Ok(project) = &child.project {
                project.collect_flows(flows);
            }
        }
        flows.push(self.clone());
    }

    /// Why the first of this flow's own components and children that could not be read was not.
    pub(crate) fn first_unreadable_file(&self) -> Option<&Diagnostic> {
        let components = self.components.iter().filter_map(|component| component.bytes.as_ref().err());
        let children = self.children.iter().filter_map(|child| child.project.as_ref().err());
        components.chain(children).next()
    }

    /// Checks it without compiling any component. Returns the flow and the warnings, or refuses.
    pub(crate) fn check(
        self: &Rc<Self>,
        policy: Option<&Policy>,
        inspector: &mut Inspector,
    ) -> Result<(Arc<Flow>, Vec<LocatedDiagnostic>)> {
        let mut diagnostics = Vec::new();
        let mut passed = PassedFlows::new();
        for project in self.flows() {
            let checked = check::check(&project.text, &project.checker_context(policy, inspector, &passed));
            diagnostics.extend(locate(checked.diagnostics, &project.path, &project.text));
            if let Some(flow) = checked.flow {
                passed.insert(project.path.clone(), flow);
            }
        }
        match passed.remove(&self.path) {
            Some(flow) => Ok((flow, diagnostics)),
            None => Err(Refusal::Diagnostics(diagnostics)),
        }
    }

    fn checker_context<'a>(
        &self,
        policy: Option<&'a Policy>,
        inspector: &mut Inspector,
        passed: &PassedFlows,
    ) -> Context<'a> {
        let today = Timestamp::now().to_zoned_datetime(TimeZone::UTC).date();
        let mut context = Context { policy: policy.map(Policy::rules), today: Some(today), ..Context::default() };
        for component in &self.components {
            let signature = match &component.bytes {
                Ok(bytes) => inspector.signature(&component.path, bytes),
                Err(why) => Err(why.clone()),
            };
            context.components.insert(component.name.clone(), signature);
        }
        for child in &self.children {
            context.flows.insert(child.name.clone(), child.checked_flow(passed));
        }
        context
    }
}

impl ChildFlow {
    fn checked_flow(&self, passed: &PassedFlows) -> ReadResult<Arc<Flow>> {
        let project = self.project.clone()?;
        passed.get(&project.path).cloned().ok_or_else(|| {
            let message = format!("`{}` has errors of its own", project.path.display());
            diagnostic(Code::InvalidValue, message, "fix those first")
        })
    }
}

/// Reads the signatures of components and scripts.
pub(crate) struct Inspector {
    interfaces: Interfaces,
    scripts: ScriptLoader,
}

impl Inspector {
    /// For a host that offers the `given` interfaces.
    pub(crate) fn offering(given: &args::Interfaces) -> Result<Self> {
        let mut interfaces = Interfaces::default();
        for (name, class) in &given.classes {
            interfaces.register(name, Embedded { class: *class, functions: Default::default() })?;
        }
        Ok(Self { interfaces, scripts: ScriptLoader::default() })
    }

    /// For a local host, which keeps its native code under `artifacts`.
    pub(crate) fn for_local_host(artifacts: &Path) -> Self {
        let scripts = ScriptLoader::keeping_snapshots_in(artifacts.join(stepbox::SHARED_ARTIFACTS));
        Self { interfaces: Interfaces::default(), scripts }
    }

    pub(crate) fn signature(&mut self, path: &Path, bytes: &[u8]) -> ReadResult<Arc<Signature>> {
        let signature = if Script::is_archive(bytes) {
            self.scripts.signature(bytes)
        } else {
            stepbox_sandbox::inspect(bytes, &self.interfaces)
        };
        signature.map(Arc::new).map_err(|mut why| {
            why.message = format!("`{}` cannot be used: {}", path.display(), why.message);
            why
        })
    }
}
