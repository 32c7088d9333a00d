//! A WASI command as a step: arguments and standard input go in, and standard output is the result.

use std::sync::{Arc, LazyLock};

use stepbox_core::blob::{Blob, OCTET_STREAM};
use stepbox_core::failure::Failure;
use stepbox_core::json::Json;
use stepbox_core::policy::Limits;
use stepbox_core::signature::{Fails, Function};
use stepbox_core::types::Type;
use stepbox_core::units::show_size;
use wasmtime::Store;
use wasmtime::component::Func;
use wasmtime_wasi::I32Exit;
use wasmtime_wasi::p2::pipe::{MemoryInputPipe, MemoryOutputPipe};

use crate::effects::invalid;
use crate::guest::{Guest, isolated_wasi};
use crate::trap::go_panic;

const INTERFACE: &str = "wasi:cli/run@0.2.";
const RUN: &str = "run";
/// The functions that a command is given, each named for what its output is read as.
const FORMS: [(&str, Type); 3] = [("text", Type::String), ("json", Type::Json), ("blob", Type::Blob)];

/// What each of them takes.
static INPUT: LazyLock<Type> = LazyLock::new(|| {
    let params = [("args", Type::list(Type::String)), ("stdin", Type::Json), ("stdin-blob", Type::Blob)];
    Type::record(params.map(|(name, ty)| (name, Type::Option(ty.into()))))
});

fn is_in_interface(function: &Function) -> bool {
    function.interface.as_ref().is_some_and(|interface| interface.starts_with(INTERFACE))
}

fn is_run(function: &Function) -> bool {
    let has_its_type =
        function.params().is_empty() && function.output == Type::Unit && function.fails == Fails::With(Type::Unit);
    is_in_interface(function) && function.name == RUN && has_its_type
}

/// Whether `function` is one of those that a command is given.
pub fn is_command(function: &Function) -> bool {
    is_in_interface(function) && FORMS.iter().any(|(name, _)| function.name == *name) && function.input == *INPUT
}

/// The most that the host holds of a command's input blob and its output. It is 0 for any other function.
pub fn memory_for_streams(function: &Function, args: &Json, limits: &Limits) -> u64 {
    if !is_command(function) {
        return 0;
    }
    let stdin = Blob::from_json(&args["stdin-blob"]).map_or(0, |blob| blob.size().min(limits.gathered()));
    stdin + output_limit(function, limits)
}

fn output_limit(function: &Function, limits: &Limits) -> u64 {
    if function.output == Type::Blob { limits.gathered() } else { limits.payload }
}

pub(crate) fn exported_name(function: &Function) -> &str {
    if is_command(function) { RUN } else { &function.name }
}

/// Gives a command its functions, but for any whose name it has already.
pub(crate) fn add_functions(functions: &mut Vec<Arc<Function>>) {
    let Some(run) = functions.iter().find(|function| is_run(function)).cloned() else { return };
    for (name, output) in FORMS {
        if functions.iter().all(|function| function.name != name) {
            functions.push(Arc::new(Function {
                interface: run.interface.clone(),
                name: name.into(),
                input: INPUT.clone(),
                output,
                fails: Fails::Classified,
                not_callable: None,
            }));
        }
    }
}

pub(crate) struct Command {
    output: Type,
    stdout: MemoryOutputPipe,
    /// For standard output, in bytes.
    limit: u64,
}

impl Command {
    /// Gives `guest` its arguments and streams.
    pub(crate) async fn prepare(guest: &mut Guest, function: &Function) -> Result<Self, Failure> {
        let attempt = guest.attempt.clone();
        let spec = &attempt.context.spec;
        let limits = &attempt.context.access.policy().limits;
        let stdin = match (&spec.args["stdin"], Blob::from_json(&spec.args["stdin-blob"])) {
            (Json::Null, Ok(blob)) if blob.size() > limits.gathered() => {
                let message = format!(
                    "`stdin-blob` is larger than {}, which is 16 times `limits.payload`",
                    show_size(limits.gathered())
                );
                return Err(Failure::permanent("too-large", message));
            }
            (Json::Null, Ok(blob)) => read_whole(guest, &blob).await?,
            (_, Ok(_)) => return Err(invalid("a command has one input: give `stdin` or `stdin-blob`")),
            (Json::Null, Err(_)) => Vec::new(),
            (Json::String(text), Err(_)) => text.as_bytes().into(),
            (value, Err(_)) if Blob::from_json(value).is_ok() => {
                return Err(invalid("`stdin` was given a blob's handle; for its bytes, give it as `stdin-blob`"));
            }
            (value, Err(_)) => value.to_string().into(),
        };
        let limit = output_limit(function, limits);
        // One byte more shows that there was too much, even if the program passes over the failed write.
        let stdout = MemoryOutputPipe::new(limit as usize + 1);

        let mut wasi = isolated_wasi(&attempt.log, &attempt);
        wasi.stdin(MemoryInputPipe::new(stdin)).stdout(stdout.clone()).arg(spec.callee.component().unwrap_or_default());
        for arg in spec.args["args"].as_array().unwrap_or_default() {
            wasi.arg(arg.as_str().unwrap_or_default());
        }
        guest.wasi = Some(Box::new(wasi.build()));
        Ok(Self { output: function.output.clone(), stdout, limit })
    }

    /// Its output, or its own failure. The outer error is for an attempt that was cut short.
    pub(crate) async fn run(self, store: &mut Store<Guest>, run: Func) -> wasmtime::Result<Result<Json, Failure>> {
        let ended = run.typed::<(), (Result<(), ()>,)>(&*store)?.call_async(&mut *store, ()).await;
        let stdout = self.stdout.contents();
        if stdout.len() as u64 > self.limit {
            let message = format!(
                "its standard output is larger than the {} that `limits.payload` allows for it",
                show_size(self.limit)
            );
            return Err(Failure::defect("output-too-large", message).into());
        }
        let status = match ended {
            Ok((result,)) => i32::from(result.is_err()),
            Err(error) => error.downcast_ref::<I32Exit>().map(|exit| exit.0).ok_or(error)?,
        };
        let guest = store.data_mut();
        if status != 0 {
            return Ok(Err(exit_failure(status, &guest.attempt.log.tail())));
        }

        if self.output == Type::Blob {
            let writer = guest.create_blob(OCTET_STREAM)?;
            guest.append_to_blob(writer, &stdout).await?;
            return Ok(Ok(guest.finish_blob(writer).await?.to_json()));
        }
        let misfit = |form, why: &dyn std::fmt::Display| {
            Failure::defect("invalid-output", format!("its standard output is not {form}: {why}"))
        };
        let text = std::str::from_utf8(&stdout).map_err(|why| misfit("UTF-8, so take it as a `blob`", &why))?;
        if self.output == Type::String {
            return Ok(Ok(text.into()));
        }
        Ok(Ok(stepbox_core::document::source(text).parse::<Json>().map_err(|why| misfit("JSON", &why))?))
    }
}

fn exit_failure(status: i32, log: &str) -> Failure {
    // Most programs can pass on only whether they failed, which arrives as 1.
    let how = if status == 1 { "a status other than 0".into() } else { format!("the status {status}") };
    let last_line = || log.lines().rfind(|line| !line.trim().is_empty()).map(String::from);
    let reason = go_panic(log).or_else(last_line).map(|reason| format!(": {reason}")).unwrap_or_default();
    Failure::permanent(format!("exit-{status}"), format!("it exited with {how}{reason}"))
}

async fn read_whole(guest: &mut Guest, blob: &Blob) -> Result<Vec<u8>, Failure> {
    let mut bytes = Vec::with_capacity(blob.size() as usize);
    loop {
        let more = guest.read_blob_range(blob, bytes.len() as u64, u32::MAX).await?;
        if more.is_empty() {
            return Ok(bytes);
        }
        bytes.extend(more);
    }
}
