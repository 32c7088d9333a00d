//! Calls a script's function in a fresh instance of its engine.

use std::sync::Arc;

use stepbox_core::failure::Failure;
use stepbox_core::json::Json;
use stepbox_core::recording::TopLevel;
use stepbox_core::signature::Function;
use stepbox_core::types::Type;
use stepbox_core::value::conform_known_fields;
use wasmtime::Store;

use super::engine::LinkedEngine;
use super::loaded::LoadedScript;
use super::snapshot::Snapshot;
use crate::context::Attempt;
use crate::convert::check_json_size;
use crate::guest::Guest;

/// The code of an exception that nothing caught. It ends an attempt as a crash of any other guest does.
const UNCAUGHT: &str = "trap";

pub(crate) struct LinkedScript {
    engine: Arc<LinkedEngine>,
    snapshot: Snapshot,
    pub top_level: TopLevel,
}

impl LinkedScript {
    pub(crate) fn new(engine: Arc<LinkedEngine>, script: LoadedScript) -> Self {
        Self { engine, snapshot: script.snapshot, top_level: script.top_level }
    }

    pub(crate) fn size(&self) -> u64 {
        self.snapshot.size()
    }

    /// The function's output, or its own failure. The outer error is for an attempt that was cut short.
    pub(crate) async fn call(
        &self,
        store: &mut Store<Guest>,
        function: &Function,
        attempt: &Attempt,
    ) -> wasmtime::Result<Result<Json, Failure>> {
        let instance = self.engine.instances.instantiate_async(&mut *store).await?;
        let restore = instance.get_typed_func::<(u32, &[u8]), (bool,)>(&mut *store, self.engine.restore)?;
        for patch in &self.snapshot.patches {
            let (has_its_size,) = restore.call_async(&mut *store, (self.snapshot.pages, patch)).await?;
            wasmtime::ensure!(has_its_size, "the script's snapshot does not fit its engine");
        }
        let call = instance.get_typed_func::<(&str, &str), (Result<String, String>,)>(&mut *store, self.engine.call)?;
        let arguments = attempt.context.spec.args.to_string();
        let (returned,) = call.call_async(&mut *store, (&function.name, &arguments)).await?;

        let (Ok(text) | Err(text)) = &returned;
        check_json_size(text.len() as u64, attempt.payload_limit())?;
        attempt.context.host.before_handling(text.len() as u64).await;
        match returned {
            Ok(output) => Ok(Ok(read_output(&output, function)?)),
            Err(failure) => match read_failure(&failure)? {
                failure if failure.code == UNCAUGHT => Err(failure.into()),
                failure => Ok(Err(failure)),
            },
        }
    }
}

/// Annotations are only the author's word, so the output is checked against them.
fn read_output(text: &str, function: &Function) -> Result<Json, Failure> {
    let invalid = |why: String| Failure::defect("invalid-output", why);
    let output = if function.output == Type::Json { Json::parse_lazily(text) } else { text.parse() };
    let output = output.map_err(|why| invalid(format!("the output cannot be read: {why}")))?;
    conform_known_fields(&output, &function.output)
        .map_err(|why| invalid(format!("`{}` returned what its annotation does not allow: {why}", function.name)))
}

fn read_failure(text: &str) -> Result<Failure, Failure> {
    let given: Failure = serde_json::from_str(text)
        .map_err(|why| Failure::defect("invalid-output", format!("the script's failure cannot be read: {why}")))?;
    // Made anew, so that its texts are cut and it has nothing that only the host may set.
    let mut failure = Failure::new(given.class, given.code, given.message);
    if let Some(detail) = given.detail {
        failure = failure.with_detail(detail);
    }
    failure.retry_after_ms = given.retry_after_ms;
    Ok(failure)
}
