//! Interfaces that an embedder implements. Values cross as JSON, typed by the component's own WIT.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use futures_util::future::BoxFuture;
use serde_json::Value;
use stepbox_core::effect::{Class, Effect};
use stepbox_core::failure::Failure;
use stepbox_core::signature::{Fails, Function, Signature};
use stepbox_core::types::Type;
use stepbox_core::value;
use wasmtime::component::{Linker, Val};

use crate::convert::{check_json, failure_val, from_val, to_val};
use crate::guest::{Attempt, Guest};

/// Who is calling an embedder's function.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct CallContext {
    /// The tenant's name.
    pub tenant: String,
    /// The run's id.
    pub run: String,
    /// The step's id.
    pub step: String,
    /// 1 for the first attempt.
    pub attempt: u32,
    /// The same for the same call in the next attempt, and different for each call within one.
    pub idempotency_key: String,
    /// When the attempt times out and the function's future is dropped.
    pub deadline: Instant,
}

/// Takes its arguments as an object, by parameter name.
pub type HostFunction = Arc<dyn Fn(CallContext, Value) -> BoxFuture<'static, Result<Value, Failure>> + Send + Sync>;

#[derive(Clone)]
pub struct Embedded {
    pub class: Class,
    pub functions: BTreeMap<String, HostFunction>,
}

impl Embedded {
    pub(super) fn link(
        &self,
        linker: &mut Linker<Guest>,
        effect: &Effect,
        signature: &Signature,
    ) -> wasmtime::Result<()> {
        let mut instance = linker.instance(&effect.import)?;
        for function in signature.embedded.iter().filter(|function| function.interface.as_ref() == Some(&effect.import))
        {
            // wasmtime names whatever is left undefined.
            let Some(host) = self.functions.get(&function.name).filter(|_| function.not_callable.is_none()) else {
                continue;
            };
            let bound = Arc::new((host.clone(), function.clone(), effect.clone()));
            instance.func_new_async(&function.name, move |store, _, params, results| {
                let (bound, attempt) = (bound.clone(), store.data().attempt.clone());
                Box::new(async move {
                    let (host, function, effect) = &*bound;
                    let answer = to_guest(call(&attempt, host, function, effect, params).await, function)?;
                    results.iter_mut().zip(answer).for_each(|(slot, val)| *slot = val);
                    Ok(())
                })
            })?;
        }
        Ok(())
    }
}

async fn call(
    attempt: &Attempt,
    host: &HostFunction,
    function: &Function,
    effect: &Effect,
    params: &[Val],
) -> Result<Value, Failure> {
    function.params().iter().zip(params).try_for_each(|((_, ty), val)| check_json(val, ty, attempt.payload_limit()))?;
    let args =
        function.params().iter().zip(params).map(|((name, ty), val)| Ok((name.clone(), from_val(val.clone(), ty)?)));
    let args: Value = args.collect::<Result<_, Failure>>()?;
    let (context, text) = (&attempt.context, args.to_string());
    attempt.payload("the call's arguments", text.len())?;
    let context = CallContext {
        tenant: context.access.tenant.clone(),
        run: context.run.to_string(),
        step: context.spec.step.clone(),
        attempt: context.spec.number,
        idempotency_key: attempt.request_key(&[effect.name().as_bytes(), function.name.as_bytes(), text.as_bytes()])?,
        deadline: attempt.deadline,
    };
    if effect.class() == Class::Writes {
        attempt.context.host.intend(effect.name(), &function.name).await?;
    }
    host(context, args).await
}

/// The function's return value. A failure that its WIT cannot carry ends the attempt.
fn to_guest(answer: Result<Value, Failure>, function: &Function) -> Result<Option<Val>, Failure> {
    let output = match (answer, &function.fails) {
        (Ok(output), _) => output,
        (Err(failure), Fails::Classified) => return Ok(Some(Val::Result(Err(Some(failure_val(failure).into()))))),
        (Err(failure), Fails::With(Type::String)) => {
            return Ok(Some(Val::Result(Err(Some(Val::String(failure.message).into())))));
        }
        (Err(failure), Fails::With(ty)) => {
            let case = value::conform(failure.code.as_str().into(), ty).ok().and_then(|case| to_val(&case, ty));
            return case.map(|case| Some(Val::Result(Err(Some(case.into()))))).ok_or(failure);
        }
        (Err(failure), Fails::Never) => return Err(failure),
    };
    let output = value::conform(output, &function.output).map_err(|why| {
        Failure::defect(
            "type-mismatch",
            format!("the host's `{}` does not return what the guest's WIT says: {why}", function.name),
        )
    })?;
    let val = to_val(&output, &function.output);
    Ok(if function.fails == Fails::Never { val } else { Some(Val::Result(Ok(val.map(Box::new)))) })
}
