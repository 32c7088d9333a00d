//! A flow on disk with its components and children: reading all of them, and checking them together.

mod inspector;
mod read;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use stepbox::{Diagnostic, Policy};
use stepbox_core::check::{self, Context, MAX_NESTING};
use stepbox_core::diagnostic::{Code, diagnostic};
use stepbox_core::flow::Flow;

pub(crate) use self::inspector::Inspector;
pub(crate) use self::read::{LOCAL_TENANT, TenantPolicy, read_component, read_json, read_policy, read_text, stem};
use self::read::{MAX_FILE, ReadResult};
use crate::oci;
use crate::output::{LocatedDiagnostic, Refusal, Result, locate};
use crate::watch::Watched;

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
