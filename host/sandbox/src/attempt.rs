//! One attempt: a fresh instance, one call, and what came of it.

use std::pin::pin;
use std::sync::Arc;

use stepbox_core::failure::Failure;
use stepbox_core::flow::http::HttpCall;
use stepbox_core::history::OutsideCall;
use stepbox_core::json::Json;
use stepbox_core::kv::Transaction;
use stepbox_core::signature::{Fails, Function};
use stepbox_core::types::Type;
use stepbox_core::value::MAX_DEPTH;
use wasmtime::component::{InstancePre, Val};
use wasmtime::{Store, Trap};

use crate::command::{Command, is_command};
use crate::context::{Attempt, AttemptContext};
use crate::convert::ByteForm;
use crate::deadline::TimedOut;
use crate::effects::{http, mail};
use crate::engine::{CompiledComponent, LinkedComponent, Runnable, Sandbox};
use crate::guest::{Guest, YieldInHostCalls};
use crate::{convert, trap};

/// A guest gives up its thread after this much fuel, so that timers and other work get their turn.
const FUEL_BETWEEN_YIELDS: u64 = 250_000;
pub(crate) const MAX_HANDLES: usize = 10_000;
/// So that a whole payload of bytes can have other arguments beside it.
const SPARE_ELEMENTS: u64 = 10_000;

/// What came of one attempt. Secrets are masked in its failures and its log.
pub struct Outcome {
    /// A failure here never has `in_doubt` set: the run decides that, from the fields below.
    pub result: Result<Json, Failure>,
    /// Whether the host ended it or refused its output.
    pub cut_short: bool,
    /// Why the first outside write that may have taken effect got no answer. It is set even if the guest succeeded.
    pub lost_answer: Option<Failure>,
    /// Whether an HTTP write was answered 409, as one is while an earlier request with its key is still under way.
    pub met_conflict: bool,
    pub fuel: u64,
    pub log: String,
    /// Holds writes only if the attempt succeeded.
    pub kv: Transaction,
    /// The steps that it added, as a JSON list.
    pub added: Option<String>,
    pub calls: Vec<OutsideCall>,
    /// For its recording.
    pub(crate) attempt: Arc<Attempt>,
}

impl std::fmt::Debug for Outcome {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Outcome")
            .field("result", &self.result)
            .field("cut_short", &self.cut_short)
            .finish_non_exhaustive()
    }
}

enum Ending {
    /// The step gave its own output or failure.
    Returned(Result<Json, Failure>),
    /// The host ended the attempt, or refused its output.
    CutShort(Failure),
}

impl Outcome {
    pub fn has_timed_out(&self) -> bool {
        self.cut_short && self.result.as_ref().is_err_and(|why| why.code == "timeout")
    }

    fn new(attempt: Arc<Attempt>, ending: Ending, fuel: u64) -> Self {
        let access = &attempt.context.access;
        let cut_short = matches!(ending, Ending::CutShort(_));
        let result = match ending {
            Ending::Returned(Ok(output)) => Ok(output),
            Ending::Returned(Err(mut failure)) | Ending::CutShort(mut failure) => {
                failure.in_doubt = false;
                access.mask_failure(&mut failure);
                Err(failure)
            }
        };
        let mut lost_answer = attempt.writes.lost_answer().cloned();
        if let Some(failure) = &mut lost_answer {
            access.mask_failure(failure);
        }
        let mut log = attempt.log.text();
        access.mask(&mut log);
        let met_conflict = attempt.writes.met_conflict();
        let calls = attempt.outside.take(access);
        Self {
            result,
            cut_short,
            lost_answer,
            met_conflict,
            fuel,
            log,
            kv: Transaction::default(),
            added: None,
            calls,
            attempt,
        }
    }
}

impl Sandbox {
    /// Calls `function` in a fresh instance. The clock starts at the first poll.
    pub async fn call(&self, component: &LinkedComponent, function: &Function, context: AttemptContext) -> Outcome {
        self.make_attempt(component, function, Attempt::new(context)).await
    }

    pub(crate) async fn make_attempt(
        &self,
        component: &LinkedComponent,
        function: &Function,
        attempt: Arc<Attempt>,
    ) -> Outcome {
        let limits = attempt.context.spec.limits;
        let mut store = Store::new(&self.engine, Guest::new(attempt.clone()));
        let called =
            attempt.deadline.limit(pin!(instantiate_and_call(&mut store, component, function, &attempt))).await;

        let mut fuel = limits.fuel - store.get_fuel().unwrap_or(limits.fuel);
        let guest = store.data_mut();
        let mut transaction = guest.kv.take_transaction();
        let added_steps = std::mem::take(&mut guest.stages).finish();
        let fetches = guest.fetch.take_in_flight();
        drop(store);
        if let Some(fetches) = fetches {
            // Dropping the store aborted them. Each records what became of its write as it stops.
            fetches.stopped().await;
        }

        let ending = match called {
            Ok(Ok(Ok(output))) => match check_output(&output, &function.output, &attempt) {
                Ok(()) => Ending::Returned(Ok(output)),
                Err(refusal) => Ending::CutShort(refusal),
            },
            Ok(Ok(Err(failure))) => Ending::Returned(Err(failure)),
            Ok(Err(error)) => {
                // Code writes its fuel count back only at calls and yields, so a fault can hide one interval's worth.
                if error.downcast_ref::<Trap>().is_some_and(|trap| *trap != Trap::UnreachableCodeReached) {
                    fuel = fuel.saturating_add(FUEL_BETWEEN_YIELDS).min(limits.fuel);
                }
                Ending::CutShort(trap::explain(&error, &attempt))
            }
            Err(TimedOut) => Ending::CutShort(trap::timeout(limits.timeout)),
        };
        let mut outcome = Outcome::new(attempt, ending, fuel);
        if outcome.cut_short {
            // The guest did not choose this ending, so it does not depend on the keys that the guest read.
            return outcome;
        }
        match added_steps {
            Err(refusal) => outcome.result = Err(refusal),
            Ok(steps) if outcome.result.is_ok() => outcome.added = steps,
            Ok(_) => {}
        }
        if outcome.result.is_err() {
            transaction.writes.clear();
        }
        outcome.kv = transaction;
        outcome
    }
}

/// The function's output, or its own failure. The outer error is for an attempt that was cut short.
async fn instantiate_and_call(
    store: &mut Store<Guest>,
    component: &LinkedComponent,
    function: &Function,
    attempt: &Attempt,
) -> wasmtime::Result<Result<Json, Failure>> {
    apply_limits(store, attempt)?;
    match &component.code {
        Runnable::Compiled(component) => call_compiled(store, component, function, attempt).await,
        // Boxed, so that other attempts' futures stay small.
        Runnable::Script(script) => Box::pin(script.call(store, function, attempt)).await,
    }
}

async fn call_compiled(
    store: &mut Store<Guest>,
    component: &CompiledComponent,
    function: &Function,
    attempt: &Attempt,
) -> wasmtime::Result<Result<Json, Failure>> {
    let linked = linked_for(component, attempt)?;
    let mut command = None;
    let mut args = if is_command(function) {
        command = Some(Box::pin(Command::prepare(store.data_mut(), function)).await?);
        Vec::new()
    } else {
        arguments(component, function, attempt)?
    };

    let instance = linked.instantiate_async(&mut *store).await?;
    let export = component.export_index(function).and_then(|index| instance.get_func(&mut *store, index));
    let Some(export) = export else {
        let message = format!("the component has no function `{}`", function.name);
        return Err(Failure::defect("unknown-function", message).into());
    };
    if let Some(command) = command {
        return Box::pin(command.run(store, export)).await;
    }

    if let Some(copier) = &component.copier {
        let mut lists = Vec::new();
        for (arg, (_, ty)) in args.iter_mut().zip(function.params()) {
            convert::find_byte_lists(arg, ty, &mut lists);
        }
        Box::pin(copier.copy_in(store, instance, lists)).await?;
    }

    let returns_a_value = function.fails != Fails::Never || function.output != Type::Unit;
    // wasmtime overwrites this placeholder.
    let mut returned = returns_a_value.then_some(Val::Bool(false));
    export.call_async(&mut *store, &args, returned.as_mut_slice()).await?;
    drop(args);
    if let Some(copier) = &component.copier {
        let lists = convert::returned_byte_lists(returned.as_mut(), function);
        Box::pin(copier.copy_out(store, instance, lists, attempt)).await?;
    }
    Ok(convert::returned(returned, function, attempt.payload_limit())?)
}

fn apply_limits(store: &mut Store<Guest>, attempt: &Attempt) -> wasmtime::Result<()> {
    store.limiter(|guest| &mut guest.memory);
    store.set_fuel(attempt.context.spec.limits.fuel)?;
    store.fuel_async_yield_interval(Some(FUEL_BETWEEN_YIELDS))?;
    store.call_hook_async(YieldInHostCalls);
    store.set_max_component_handles(MAX_HANDLES);
    store.set_hostcall_fuel(attempt.max_elements() as usize * size_of::<Val>());
    Ok(())
}

/// A fallback gets no writing interface, even if the checker should have let one through.
fn linked_for<'a>(component: &'a CompiledComponent, attempt: &Attempt) -> Result<&'a InstancePre<Guest>, Failure> {
    if !attempt.context.spec.is_fallback {
        return Ok(&component.as_step);
    }
    component.as_fallback.as_ref().map_err(|why| {
        Failure::defect("fallback-writes", format!("a fallback is linked with no writing interface: {why}"))
    })
}

fn arguments(component: &CompiledComponent, function: &Function, attempt: &Attempt) -> Result<Vec<Val>, Failure> {
    let args = &attempt.context.spec.args;
    let elements = convert::elements(args, &function.input, ByteForm::Values);
    let limit = attempt.payload_limit() + SPARE_ELEMENTS;
    if elements > limit {
        let message = format!(
            "the arguments have {elements} elements, and `limits.payload` allows {limit}; pass large data as a blob"
        );
        return Err(Failure::defect("output-too-large", message));
    }
    let bytes = component.byte_form();
    let vals: Option<Vec<Val>> =
        function.params().iter().map(|(name, ty)| convert::to_val(args.get(name)?, ty, bytes)).collect();
    vals.ok_or_else(convert::arguments_do_not_fit)
}

/// What the host holds during a call of `function` with `args`, which wasmtime takes one element at a time.
pub fn memory_for_arguments(component: &LinkedComponent, function: &Function, args: &Json) -> u64 {
    let bytes = match &component.code {
        Runnable::Compiled(component) => component.byte_form(),
        Runnable::Script(_) => ByteForm::Base64,
    };
    // Their text is there as JSON, and again in the values.
    2 * args.size() + convert::elements(args, &function.input, bytes) * size_of::<Val>() as u64
}

fn check_output(output: &Json, ty: &Type, attempt: &Attempt) -> Result<(), Failure> {
    let limit = attempt.payload_limit();
    let size = output.size();
    if size > limit {
        let message = format!("the output is {size} bytes, and `limits.payload` allows {limit}");
        return Err(Failure::defect("output-too-large", message));
    }
    if output.depth() > MAX_DEPTH {
        let message = format!("the output nests deeper than the limit of {MAX_DEPTH}");
        return Err(Failure::defect("output-too-large", message));
    }
    attempt.handles.check_output(output, ty)
}

/// One attempt of a `notify` step.
pub async fn send_mail(context: AttemptContext) -> Outcome {
    let attempt = Attempt::new(context);
    let sent = attempt.deadline.limit(pin!(mail::notify(&attempt))).await;
    let ending = match sent {
        Ok(result) => Ending::Returned(result.map(|()| Json::Null)),
        Err(TimedOut) => Ending::CutShort(trap::timeout(attempt.context.spec.limits.timeout)),
    };
    Outcome::new(attempt, ending, 0)
}

/// One attempt of an `http` step.
pub async fn send_request(call: &HttpCall, context: AttemptContext) -> Outcome {
    let attempt = Attempt::new(context);
    let answered = attempt.deadline.limit(pin!(http::step::send(call, &attempt))).await;
    let ending = match answered {
        Ok(Ok(response)) => {
            attempt.context.host.before_handling(response.body().len() as u64).await;
            match http::step::output(call, &response) {
                Ok(output) => Ending::Returned(Ok(output)),
                // A write has been made, so this must not pass for a failure that left nothing behind.
                Err(refusal) => Ending::CutShort(refusal),
            }
        }
        Ok(Err(failure)) => Ending::Returned(Err(failure)),
        Err(TimedOut) => Ending::CutShort(trap::timeout(attempt.context.spec.limits.timeout)),
    };
    Outcome::new(attempt, ending, 0)
}
