//! Loads the code for a replay, which needs no host.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use futures_util::FutureExt;
use serde_json::json;
use stepbox_core::diagnostic::{Code, Diagnostic, diagnostic};
use stepbox_core::failure::Failure;
use stepbox_core::flow::Export;
use stepbox_core::json::Json;
use stepbox_core::recording::RecordedCode;
use stepbox_core::signature::Signature;
use stepbox_core::testing::{Mismatch, ReplayTest};
use stepbox_core::value::conform;
use stepbox_sandbox::{
    Artifacts, Description, Embedded, HostFunction, Interfaces, LinkedComponent, Loader, Sandbox, Script, compile,
    compile_engine, describe, digest, find_engine,
};

use super::report::{Recording, Replay, describe_replay};
use crate::account::cpu::blocking;
use crate::catalog::code::new_sandbox;
use crate::error::{Error, Result};
use crate::lab::play::placeholder_secret;
use crate::lab::result::TestResult;

/// Enough for the largest component.
const SLOTS: u32 = 16;

/// For Stepbox's own packages. It is no part of the stable API.
#[derive(Debug)]
pub struct Replayer {
    /// The folder of native code.
    pub artifacts: PathBuf,
    /// That of the engines' native code.
    pub engine_artifacts: PathBuf,
    /// Where the engines are installed, unless that is a usual place.
    pub engine_dir: Option<PathBuf>,
    /// The engine that the recorded script ran on. Without it, the installed one is taken.
    pub engine: Option<Vec<u8>>,
}

struct Loaded {
    sandbox: Sandbox,
    linked: LinkedComponent,
    signature: Signature,
}

impl Replayer {
    /// `component` need not be the code that was recorded.
    pub async fn replay(
        self,
        recording: Recording,
        component: Vec<u8>,
        secrets: &BTreeMap<String, String>,
    ) -> Result<Replay> {
        let Recording(mut recording) = recording;
        if let Some(name) = recording.secrets_read().into_iter().find(|name| !secrets.contains_key(*name)) {
            return Err(Error::Invalid(format!(
                "the attempt read the secret `{name}`, so its replay needs a value for that"
            )));
        }
        let code = recording.code.clone();
        let Loaded { sandbox, linked, signature } = blocking(move || self.load(&code, &component)).await??;

        let RecordedCode { component: name, function, .. } = &recording.code;
        let function = signature.function(function).cloned().map_err(|(problem, help)| {
            Error::refused(diagnostic(Code::UnknownFunction, format!("component `{name}` {problem}"), help))
        })?;
        if signature.digest != recording.code.digest {
            recording.args = conform(&recording.args, &function.input).map_err(|why| {
                let message = format!("the recorded arguments do not fit `{}`: {why}", function.name);
                Error::refused(diagnostic(Code::TypeMismatch, message, "keep the function's parameters as they were"))
            })?;
        }
        let export = Export::new(name.clone(), signature.into(), function);
        let is_cut = recording.track.is_cut;
        describe_replay(Box::pin(sandbox.replay(&linked, &export, recording, secrets)).await, is_cut)
    }

    /// Each secret has a placeholder for its value.
    pub async fn test(self, test: ReplayTest, recording: Recording, component: Vec<u8>) -> Result<TestResult> {
        let began = Instant::now();
        let secrets = recording.0.secrets.iter().map(|name| (name.clone(), placeholder_secret(name))).collect();
        let replay = self.replay(recording, component, &secrets).await?;
        let mismatches = match replay.stopped {
            Some(message) => vec![Mismatch { line: 1, message }],
            None => {
                let output = Json::from_serialize(&replay.output).map_err(Error::unreadable)?;
                let found = [("output", output), ("error", json!(replay.error).into()), ("log", replay.log.into())];
                test.expect.mismatches(&Json::from_iter(found))
            }
        };
        Ok(TestResult::new(test.name, 1, began, mismatches))
    }

    fn load(self, code: &RecordedCode, bytes: &[u8]) -> Result<Loaded> {
        if Script::is_archive(bytes) {
            return self.load_script(code, Script::from_archive(bytes).map_err(Error::refused)?);
        }
        let digest = digest(bytes);
        let read =
            |interfaces| Ok::<_, Error>(describe(bytes).map_err(Error::refused)?.signature(digest.clone(), interfaces));
        let signature = read(&embedded_interfaces(code, &Signature::default())?)?;
        let sandbox = new_sandbox(SLOTS, embedded_interfaces(code, &signature)?)?;
        let artifacts = Artifacts::new(self.artifacts, &sandbox);
        let linked = cached(&artifacts, &digest, || compile(bytes), || artifacts.load(&sandbox, &signature))?;
        Ok(Loaded { sandbox, linked, signature })
    }

    fn load_script(self, code: &RecordedCode, mut script: Script) -> Result<Loaded> {
        let bytes = match self.engine {
            Some(bytes) => bytes,
            None => find_engine(script.language, self.engine_dir.as_deref()).map_err(Error::refused)?,
        };
        let engine_digest = digest(&bytes);
        let sandbox = new_sandbox(SLOTS, Interfaces::default())?;
        let artifacts = Artifacts::new(self.engine_artifacts, &sandbox);
        let engine = cached(
            &artifacts,
            &engine_digest,
            || compile_engine(&bytes),
            || artifacts.load_engine(&sandbox, &engine_digest),
        )?;

        script.engine = Some(engine_digest);
        let digest = digest(&script.to_archive().map_err(Error::refused)?);
        let loader = Loader::open(engine.artifact()).map_err(Error::refused)?;
        let loaded = match code.top_level {
            Some(top_level) => loader.load_with(script, top_level),
            None => loader.load(script),
        };
        let loaded = loaded.map_err(Error::refused)?;
        let signature = Description::from_json(&loaded.description)
            .map_err(Error::unreadable)?
            .signature(digest, sandbox.interfaces());
        Ok(Loaded { sandbox, linked: LinkedComponent::of_script(engine.into(), loaded), signature })
    }
}

fn cached<T>(
    artifacts: &Artifacts,
    digest: &str,
    compile: impl FnOnce() -> Result<Vec<u8>, Diagnostic>,
    load: impl Fn() -> Option<Result<T, Diagnostic>>,
) -> Result<T> {
    if let Some(Ok(loaded)) = load() {
        return Ok(loaded);
    }
    artifacts.store(digest, &compile().map_err(Error::refused)?).map_err(Error::cannot_cache)?;
    load().ok_or_else(Error::cache_does_not_read_back)?.map_err(Error::refused)
}

/// The embedder's interfaces, with the functions that `signature` imports. The recording answers in their place.
fn embedded_interfaces(code: &RecordedCode, signature: &Signature) -> Result<Interfaces> {
    let unreachable: HostFunction =
        Arc::new(|_, _| std::future::ready(Err(Failure::defect("denied", "a replay reaches nothing"))).boxed());
    let mut interfaces = Interfaces::default();
    for (name, class) in &code.interfaces {
        let functions =
            signature.embedded.iter().map(|function| (function.name.clone(), unreachable.clone())).collect();
        interfaces.register(name, Embedded { class: *class, functions }).map_err(Error::Invalid)?;
    }
    Ok(interfaces)
}
