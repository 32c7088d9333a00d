//! Native code: compiling it, and keeping what is in use loaded.

use std::collections::HashMap;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use stepbox_core::diagnostic::{self, Diagnostic};
use stepbox_core::signature::Signature;
use stepbox_sandbox::LinkedComponent;
use tokio::io::AsyncWriteExt;
use tokio::sync::OnceCell;

use crate::error::blocking;
use crate::fair::Fair;
use crate::tenant::Space;
use crate::{Error, Result};

const COMPILE_TIMEOUT: Duration = Duration::from_secs(300);

pub(crate) struct Code {
    loaded: Mutex<Cache>,
    /// One compilation at a time, going round the tenants.
    queue: Fair,
}

#[derive(Default)]
struct Cache {
    /// By tenant and digest, with the time of the last use.
    entries: HashMap<u64, HashMap<String, (u64, Arc<OnceCell<Arc<LinkedComponent>>>)>>,
    clock: u64,
}

impl Code {
    pub(crate) fn new() -> Self {
        Self { loaded: Mutex::default(), queue: Fair::new(1, 0) }
    }

    fn cell(&self, lane: u64, digest: &str) -> Arc<OnceCell<Arc<LinkedComponent>>> {
        let Cache { entries, clock } = &mut *self.loaded.lock();
        *clock += 1;
        let own = entries.entry(lane).or_default();
        let (used, cell) = match own.get_mut(digest) {
            Some(entry) => entry,
            None => own.entry(digest.into()).or_default(),
        };
        *used = *clock;
        cell.clone()
    }

    /// Unloads what was used longest ago until the rest fits. Attempts under way keep their own reference.
    fn evict(&self, budget: u64) {
        let entries = &mut self.loaded.lock().entries;
        let mut sizes: Vec<_> = entries
            .values()
            .flat_map(HashMap::values)
            .filter_map(|(used, cell)| Some((*used, cell.get()?.size())))
            .collect();
        sizes.sort_unstable_by(|a, b| b.cmp(a));
        let mut total = 0;
        let first_over =
            sizes.iter().enumerate().find(|(newer, (_, size))| (total += size, total > budget && *newer > 0).1);
        if let Some((_, (cutoff, _))) = first_over {
            entries.values_mut().for_each(|own| own.retain(|_, (used, cell)| *used > *cutoff || !cell.initialized()));
        }
    }

    pub(crate) fn forget(&self, lane: u64, digest: Option<&str>) {
        self.loaded
            .lock()
            .entries
            .entry(lane)
            .or_default()
            .retain(|known, _| digest.is_some_and(|digest| digest != known));
    }
}

impl Space {
    /// The component, ready to run. It is compiled if there is no sound artifact, from `upload` or else from the store.
    pub(crate) async fn loaded(
        self: &Arc<Self>,
        signature: &Arc<Signature>,
        upload: Option<Arc<[u8]>>,
    ) -> Result<Arc<LinkedComponent>> {
        let code = &self.host.code;
        let cell = code.cell(self.lane, &signature.digest);
        if let Some(loaded) = cell.get() {
            return Ok(loaded.clone());
        }
        let loaded = cell.get_or_try_init(|| Box::pin(self.load(signature, upload))).await.cloned();
        match loaded {
            Ok(_) => code.evict(self.host.settings.code_memory),
            Err(_) => code.forget(self.lane, Some(&signature.digest)),
        }
        loaded
    }

    async fn load(
        self: &Arc<Self>,
        signature: &Arc<Signature>,
        upload: Option<Arc<[u8]>>,
    ) -> Result<Arc<LinkedComponent>> {
        let from_disk = || {
            let (space, signature) = (self.clone(), signature.clone());
            blocking(move || space.artifacts.load(&space.host.sandbox, &signature))
        };
        // One that is sound but does not load may have come from another version's compiler.
        if let Some(Ok(loaded)) = from_disk().await? {
            return Ok(loaded.into());
        }
        let turn = self.host.code.queue.acquire(self.lane, 1, 1).await;
        let bytes = match upload {
            Some(bytes) => bytes,
            None => self.component_bytes(&signature.digest).await?.into(),
        };
        let artifact = match &self.host.settings.compiler {
            Some(program) => compile_apart(program, &["compile"], &bytes).await?,
            None => blocking(move || stepbox_sandbox::compile(&bytes)).await?.map_err(Error::refused)?,
        };
        drop(turn);
        let (artifacts, digest) = (self.artifacts.clone(), signature.digest.clone());
        let unwritable = |why: String| Error::Unavailable(format!("native code cannot be cached: {why}"));
        blocking(move || artifacts.store(&digest, &artifact)).await?.map_err(|why| unwritable(why.to_string()))?;
        let loaded = from_disk().await?.ok_or_else(|| unwritable("it does not read back".into()))?;
        loaded.map(Arc::new).inspect_err(|_| _ = self.artifacts.remove(&signature.digest)).map_err(Error::refused)
    }
}

/// Has `stepbox compile` read the component and write its artifact, or else a diagnostic as JSON.
pub(crate) async fn compile_apart(program: &Path, args: &[&str], bytes: &[u8]) -> Result<Vec<u8>> {
    let broken =
        |why: std::io::Error| Error::Unavailable(format!("the compiler `{}` cannot be run: {why}", program.display()));
    let mut command = tokio::process::Command::new(program);
    command.args(args).env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .map_err(broken)?;
    let input = child.stdin.take();
    let finished = tokio::time::timeout(COMPILE_TIMEOUT, async {
        if let Some(mut input) = input {
            // If it dies early, its exit status says more than the broken pipe.
            let _ = input.write_all(bytes).await;
        }
        child.wait_with_output().await
    });
    let beyond = |what: &str| {
        Error::refused(diagnostic::diagnostic(
            diagnostic::Code::InvalidComponent,
            format!("compiling it {what}"),
            "make the component smaller",
        ))
    };
    let output = finished.await.map_err(|_| beyond("takes more than five minutes"))?.map_err(broken)?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    Err(serde_json::from_slice::<Diagnostic>(&output.stdout)
        .map_or_else(|_| beyond(&format!("ended with {}; it may use 4 GiB", output.status)), Error::refused))
}
