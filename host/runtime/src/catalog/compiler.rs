//! The child process that reads and compiles components, so that a hostile one cannot harm the host.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use stepbox_core::diagnostic::{Code, Diagnostic, diagnostic};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::error::{Error, Result};

const TIMEOUT: Duration = Duration::from_secs(300);

/// Returns the component's native code.
pub(super) async fn compile(program: &Path, component: &[u8]) -> Result<Vec<u8>> {
    run(program, &["compile"], component).await
}

/// Returns the JSON of the component's description.
pub(super) async fn describe(program: &Path, component: &[u8]) -> Result<String> {
    let json = run(program, &["compile", "--inspect"], component).await?;
    String::from_utf8(json).map_err(|why| Error::Setup(format!("the compiler's answer is not text: {why}")))
}

/// The child reads the component, and writes its answer or else a diagnostic as JSON.
async fn run(program: &Path, args: &[&str], component: &[u8]) -> Result<Vec<u8>> {
    let cannot_run =
        |why: std::io::Error| Error::Unavailable(format!("the compiler `{}` cannot be run: {why}", program.display()));
    let mut command = Command::new(program);
    command.args(args).env_clear();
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
