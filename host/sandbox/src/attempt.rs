//! One attempt: a fresh instance, one call, and what came of it.

use serde_json::Value;
use stepbox_core::failure::Failure;
use stepbox_core::kv::Transaction;
use stepbox_core::signature::{Fails, Function};
use stepbox_core::types::Type;
use stepbox_core::value::{self, MAX_DEPTH};
use wasmtime::component::Val;
use wasmtime::{Store, Trap};

use crate::effects::{kv, mail};
use crate::engine::{LinkedComponent, Sandbox};
use crate::guest::{Attempt, AttemptContext, Guest, YieldInHostCalls};
use crate::{convert, trap};

/// A guest gives up its thread after this much fuel, so that timers and other work get their turn.
const YIELD_EVERY: u64 = 250_000;
const MAX_HANDLES: usize = 10_000;
/// So that a whole payload of bytes can have other arguments beside it.
const SPARE_ELEMENTS: u64 = 10_000;

#[derive(Debug)]
pub struct Outcome {
    pub result: Result<Value, Failure>,
    /// Whether the host ended it or refused its output.
    pub cut_short: bool,
    pub fuel: u64,
    pub log: String,
    /// Holds writes only if the attempt succeeded.
    pub kv: Transaction,
    /// The steps that it added, as a JSON list.
    pub added: Option<String>,
}

impl Outcome {
    /// `ended` is the guest's own answer, or else why the host ended it.
    fn new(attempt: &Attempt, ended: Result<Result<Value, Failure>, Failure>, fuel: u64) -> Self {
        let access = &attempt.context.access;
        let cut_short = ended.is_err();
        let mut result = ended.and_then(|answer| answer);
        if let Err(failure) = &mut result {
            access.mask_failure(failure);
        }
        let mut log = attempt.log.text();
        access.mask(&mut log);
        Self { result, cut_short, fuel, log, kv: Transaction::default(), added: None }
    }
}

impl Sandbox {
    /// Calls `function` in a fresh instance. The clock starts at the first poll.
    pub async fn call(&self, loaded: &LinkedComponent, function: &Function, context: AttemptContext) -> Outcome {
        let attempt = Attempt::new(context);
        let limits = attempt.context.spec.limits;
        let mut store = Store::new(
            &self.engine,
            Guest::new(attempt.clone(), kv::Keys::new(attempt.context.spec.callee.isolation())),
        );
        let called =
            tokio::time::timeout_at(attempt.deadline.into(), run(&mut store, loaded, function, &attempt)).await;

        let mut fuel = limits.fuel - store.get_fuel().unwrap_or(limits.fuel);
        let Guest { kv, stages, .. } = store.data_mut();
        let (mut kv, added) = (kv.take(), std::mem::take(stages).finish());
        drop(store);
        let ended = match called {
            Err(_) => Err(trap::timeout(limits.timeout)),
            Ok(Ok(val)) => convert::returned(val, function, attempt.payload_limit())
                .and_then(|answer| within_limits(answer, attempt.payload_limit())),
            Ok(Err(error)) => {
                // Code writes its fuel count back only at calls and yields, so a fault can hide one interval's worth.
                if error.downcast_ref::<Trap>().is_some_and(|trap| *trap != Trap::UnreachableCodeReached) {
                    fuel = fuel.saturating_add(YIELD_EVERY).min(limits.fuel);
                }
                Err(trap::explain(&error, &attempt))
            }
        };
        let mut outcome = Outcome::new(&attempt, ended, fuel);
        match added {
            Err(refusal) if !outcome.cut_short => outcome.result = Err(refusal),
            added => outcome.added = added.ok().flatten().filter(|_| outcome.result.is_ok()),
        }
        if outcome.result.is_err() {
            kv.writes.clear();
        }
        // What the host ended says nothing about what it read.
        Outcome { kv: if outcome.cut_short { Transaction::default() } else { kv }, ..outcome }
    }
}

async fn run(
    store: &mut Store<Guest>,
    loaded: &LinkedComponent,
    function: &Function,
    attempt: &Attempt,
) -> wasmtime::Result<Option<Val>> {
    let spec = &attempt.context.spec;
    store.limiter(|guest| &mut guest.memory);
    store.set_fuel(spec.limits.fuel)?;
    store.fuel_async_yield_interval(Some(YIELD_EVERY))?;
    store.call_hook_async(YieldInHostCalls);
    store.set_max_component_handles(MAX_HANDLES);
    // This counts wasmtime's own form of a value, in which each byte of a `list<u8>` is a whole `Val`.
    store.set_hostcall_fuel((attempt.payload_limit() as usize * size_of::<Val>()).max(32 << 20));

    let linked = match (spec.is_fallback, &loaded.as_fallback) {
        (false, _) => &loaded.as_step,
        (true, Ok(linked)) => linked,
        (true, Err(why)) => {
            return Err(Failure::defect(
                "fallback-writes",
                format!("a fallback is linked with no writing interface: {why}"),
            )
            .into());
        }
    };
    let (elements, limit) = (convert::elements(&spec.args, &function.input), attempt.payload_limit() + SPARE_ELEMENTS);
    if elements > limit {
        return Err(Failure::defect(
            "output-too-large",
            format!("the arguments have {elements} elements, and `limits.payload` allows about as many as bytes"),
        )
        .into());
    }
    let args: Option<Vec<Val>> =
        function.params().iter().map(|(name, ty)| convert::to_val(spec.args.get(name)?, ty)).collect();
    let args = args.ok_or_else(|| Failure::defect("type-mismatch", "the arguments do not fit the function"))?;
    let export = loaded
        .exports
        .get(&function.name)
        .and_then(|exports| exports.iter().find(|(interface, _)| *interface == function.interface));

    let instance = linked.instantiate_async(&mut *store).await?;
    let func = export.and_then(|(_, export)| instance.get_func(&mut *store, export));
    let func = func.ok_or_else(|| {
        Failure::defect("unknown-function", format!("the component has no function `{}`", function.name))
    })?;
    let returns = function.fails != Fails::Never || function.output != Type::Unit;
    let mut result = returns.then_some(Val::Bool(false));
    func.call_async(&mut *store, &args, result.as_mut_slice()).await?;
    Ok(result)
}

fn within_limits(answer: Result<Value, Failure>, limit: u64) -> Result<Result<Value, Failure>, Failure> {
    let Ok(output) = &answer else { return Ok(answer) };
    let problem = match value::size(output) {
        size if size > limit => format!("the output is {size} bytes, and `limits.payload` allows {limit}"),
        _ if !value::nests_within(output, MAX_DEPTH) => {
            format!("the output nests deeper than the limit of {MAX_DEPTH}")
        }
        _ => return Ok(answer),
    };
    Err(Failure::defect("output-too-large", problem))
}

/// One attempt of a `notify` step.
pub async fn send_mail(context: AttemptContext) -> Outcome {
    let attempt = Attempt::new(context);
    let sent = tokio::time::timeout_at(attempt.deadline.into(), mail::notify(&attempt)).await;
    let ended =
        sent.map(|sent| sent.map(|()| Value::Null)).map_err(|_| trap::timeout(attempt.context.spec.limits.timeout));
    Outcome::new(&attempt, ended, 0)
}
