//! A WASI command as a step: arguments and standard input go in, and standard output is the result.

use std::sync::Arc;

use stepbox_core::blob::{Blob, OCTET_STREAM};
use stepbox_core::failure::Failure;
use stepbox_core::json::Json;
use stepbox_core::signature::{Fails, Function};
use stepbox_core::types::Type;
use stepbox_core::units::show_size;
use wasmtime::Store;
use wasmtime::component::Func;
use wasmtime_wasi::I32Exit;
use wasmtime_wasi::p2::pipe::{MemoryInputPipe, MemoryOutputPipe};

use crate::effects::invalid;
use crate::guest::{Guest, isolated_wasi};

const INTERFACE: &str = "wasi:cli/run@0.2.";
const RUN: &str = "run";
/// The functions that a command is given, each named for what its output is read as.
const FORMS: [(&str, Type); 3] = [("text", Type::String), ("json", Type::Json), ("blob", Type::Blob)];

fn is_in_interface(function: &Function) -> bool {
    function.interface.as_ref().is_some_and(|interface| interface.starts_with(INTERFACE))
}

pub(crate) fn is_command(function: &Function) -> bool {
    is_in_interface(function) && function.name != RUN
}

pub(crate) fn exported_name(function: &Function) -> &str {
    if is_command(function) { RUN } else { &function.name }
}

/// Gives a command its functions, but for any whose name it has already.
pub(crate) fn add_functions(functions: &mut Vec<Arc<Function>>) {
    let Some(run) = functions.iter().find(|function| is_in_interface(function) && function.name == RUN).cloned() else {
        return;
    };
    let params = [("args", Type::list(Type::String)), ("stdin", Type::Json), ("stdin-blob", Type::Blob)];
    let input = Type::Record(params.map(|(name, ty)| (name.to_owned(), Type::Option(ty.into()))).into());
    for (name, output) in FORMS {
        if functions.iter().all(|function| function.name != name) {
            let (input, interface) = (input.clone(), run.interface.clone());
            functions.push(Arc::new(Function {
                interface,
                name: name.into(),
                input,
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
            (value, Err(_)) => value.to_string().into(),
        };
        let limit = if function.output == Type::Blob { limits.gathered() } else { limits.payload };
        attempt.context.host.hold_memory(stdin.len() as u64 + limit);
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
            let log = guest.attempt.log.tail();
            let last_words =
                log.lines().rfind(|line| !line.trim().is_empty()).map(|line| format!(": {line}")).unwrap_or_default();
            return Ok(Err(Failure::permanent(
                format!("exit-{status}"),
                format!("it exited with the status {status}{last_words}"),
            )));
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

async fn read_whole(guest: &mut Guest, blob: &Blob) -> Result<Vec<u8>, Failure> {
    let mut bytes = Vec::new();
    loop {
        let more = guest.read_blob_range(blob, bytes.len() as u64, u32::MAX).await?;
        if more.is_empty() {
            return Ok(bytes);
        }
        bytes.extend(more);
    }
}
