//! Reads and compiles uploads, in turns by tenant. With `HostBuilder::compiler` that is done in a child process, so
//! that a hostile upload cannot harm the host.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use stepbox_core::diagnostic::{Code, Diagnostic, diagnostic};
use stepbox_sandbox::{Artifacts, Compiled, Description, LoadedScript, Loader, SMALL_COMPONENT, Script};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::account::cpu::blocking;
use crate::account::fair::FairSemaphore;
use crate::env::TenantEnv;
use crate::error::{Error, Result};

const TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Clone, Copy)]
pub(super) enum Kind<'a> {
    /// A large one shares compiled functions with the others in `artifacts`, which are one tenant's.
    Component {
        size: u64,
        artifacts: &'a Artifacts,
    },
    Engine,
}

/// Each line goes round the tenants, and a tenant has one place in each at most.
pub(crate) struct Compiler {
    large_compilations: FairSemaphore,
    /// These take moments, and so must not wait for a large one.
    small_compilations: FairSemaphore,
    inspections: FairSemaphore,
    script_loads: FairSemaphore,
}

impl Compiler {
    pub(super) fn new() -> Self {
        Self {
            large_compilations: FairSemaphore::new(1, 0),
            small_compilations: FairSemaphore::new(2, 0),
            inspections: FairSemaphore::new(2, 0),
            script_loads: FairSemaphore::new(2, 0),
        }
    }

    /// Gives native code. `component` is read only once it is this tenant's turn, so that those who wait hold no bytes.
    pub(super) async fn compile(
        &self,
        env: &TenantEnv,
        kind: Kind<'_>,
        component: impl Future<Output = Result<Arc<[u8]>>>,
    ) -> Result<Vec<u8>> {
        let is_small = matches!(kind, Kind::Component { size, .. } if size <= SMALL_COMPONENT);
        let line = if is_small { &self.small_compilations } else { &self.large_compilations };
        let mut permit = line.acquire(env.id, 1, 1).await;
        let component = component.await?;
        let began = Instant::now();
        let compiled = match (&env.settings().compiler, kind) {
            (program, Kind::Component { artifacts, .. }) if !is_small => {
                compile_with_cache(program.as_deref(), artifacts, component).await
            }
            (Some(program), Kind::Engine) => run(program, &["--engine".as_ref()], &component).await,
            (Some(program), Kind::Component { .. }) => run(program, &[], &component).await,
            (None, Kind::Engine) => in_this_process(move || stepbox_sandbox::compile_engine(&component)).await,
            (None, Kind::Component { .. }) => in_this_process(move || stepbox_sandbox::compile(&component)).await,
        };
        permit.cost = began.elapsed();
        compiled
    }

    /// Reads the WIT of `component`, as the JSON of a [`Description`]. With a child process,
    /// this one parses none of it.
    pub(super) async fn describe(&self, env: &TenantEnv, component: Arc<[u8]>) -> Result<String> {
        let Some(program) = &env.settings().compiler else {
            let describe = move || stepbox_sandbox::describe(&component).map(|wit| Description::to_json(&wit));
            return env.account.cpu.run(describe).await?.map_err(Error::refused);
        };
        let _permit = self.inspections.acquire(env.id, 1, 1).await;
        let json = run(program, &["--inspect".as_ref()], &component).await?;
        String::from_utf8(json).map_err(|why| Error::Setup(format!("the compiler's answer is not text: {why}")))
    }

    /// Runs the top level of the script in `archive`, on the engine whose native code is in the file `engine`.
    pub(super) async fn load_script(
        &self,
        env: &TenantEnv,
        engine: PathBuf,
        archive: impl Future<Output = Result<Arc<[u8]>>>,
    ) -> Result<LoadedScript> {
        let mut permit = self.script_loads.acquire(env.id, 1, 1).await;
        let archive = archive.await?;
        let began = Instant::now();
        let loaded = match &env.settings().compiler {
            Some(program) => {
                let answer = run(program, &["--script".as_ref(), engine.as_ref()], &archive).await;
                let unreadable = || Error::Setup("the compiler's answer is not a loaded script".into());
                answer.and_then(|bytes| LoadedScript::from_bytes(&bytes).ok_or_else(unreadable))
            }
            None => in_this_process(move || Loader::open(&engine)?.load(Script::from_archive(&archive)?)).await,
        };
        permit.cost = began.elapsed();
        loaded
    }
}

async fn compile_with_cache(program: Option<&Path>, artifacts: &Artifacts, component: Arc<[u8]>) -> Result<Vec<u8>> {
    let cache = artifacts.clone();
    let cached = blocking(move || cache.find_functions()).await?;
    let compiled = match program {
        Some(program) => {
            let mut args = vec![OsStr::new("--functions")];
            args.extend(cached.as_deref().map(Path::as_os_str));
            let answer = run(program, &args, &component).await?;
            let compiled = blocking(move || Compiled::from_bytes(&answer)).await?;
            compiled.ok_or_else(|| Error::Setup("the compiler's answer is not native code".into()))?
        }
        None => {
            let functions = move || cached.and_then(|file| std::fs::read(file).ok()).unwrap_or_default();
            in_this_process(move || stepbox_sandbox::compile_with_cache(&component, functions())).await?
        }
    };
    let Compiled { artifact, functions } = compiled;
    let cache = artifacts.clone();
    if !functions.is_empty()
        && let Err(error) = blocking(move || cache.store_functions(&functions)).await?
    {
        tracing::debug!(%error, "the next component's functions will be compiled anew");
    }
    Ok(artifact)
}

async fn in_this_process<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Diagnostic> + Send + 'static,
) -> Result<T> {
    blocking(work).await?.map_err(Error::refused)
}

/// `stepbox compile` reads the component, and writes its answer or else a diagnostic as JSON.
async fn run(program: &Path, args: &[&OsStr], component: &[u8]) -> Result<Vec<u8>> {
    let cannot_run =
        |why: std::io::Error| Error::Unavailable(format!("the compiler `{}` cannot be run: {why}", program.display()));
    let mut command = Command::new(program);
    command.arg("compile").args(args).env_clear();
    if let Some(path) = std::env::var_os("PATH") {
        command.env("PATH", path);
    }
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true);
    let mut child = command.spawn().map_err(cannot_run)?;

    let finished = tokio::time::timeout(TIMEOUT, async {
        if let Some(mut input) = child.stdin.take() {
            // If it dies early, its exit status says more than the broken pipe.
            let _ = input.write_all(component).await;
        }
        child.wait_with_output().await
    });
    let output = finished.await.map_err(|_| too_costly("takes more than five minutes"))?.map_err(cannot_run)?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    match serde_json::from_slice::<Diagnostic>(&output.stdout) {
        Ok(refusal) => Err(Error::refused(refusal)),
        Err(_) => Err(too_costly(&format!("ended with {}; it may use 4 GiB", output.status))),
    }
}

fn too_costly(what: &str) -> Error {
    Error::refused(diagnostic(Code::InvalidComponent, format!("compiling it {what}"), "make the component smaller"))
}
