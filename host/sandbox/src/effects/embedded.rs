//! Interfaces that an embedder implements. Values cross as JSON, typed by the component's own WIT.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use futures_util::future::BoxFuture;
use stepbox_core::effect::{Class, Effect};
use stepbox_core::failure::{Failure, FailureClass};
use stepbox_core::json::Json;
use stepbox_core::recording::Message;
use stepbox_core::signature::{Fails, Function, Signature};
use stepbox_core::types::Type;
use stepbox_core::value;
use wasmtime::component::{Linker, Val};

use crate::context::Attempt;
use crate::convert::{ByteForm, failure_val, from_borrowed_val, to_val};
use crate::guest::Guest;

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
pub type HostFunction = Arc<dyn Fn(CallContext, Json) -> BoxFuture<'static, Result<Json, Failure>> + Send + Sync>;

/// An interface of the embedder's.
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
        for function in &signature.embedded {
            if function.interface.as_ref() != Some(&effect.import) || function.not_callable.is_some() {
                continue;
            }
            // wasmtime's error names any function that is left undefined.
            let Some(implementation) = self.functions.get(&function.name) else { continue };
            let linked = Arc::new(LinkedFunction {
                implementation: implementation.clone(),
                function: function.clone(),
                effect: effect.clone(),
            });
            instance.func_new_async(&function.name, move |store, _, params, results| {
                let linked = linked.clone();
                let attempt = store.data().attempt.clone();
                Box::new(async move {
                    let returned = match linked.call(&attempt, params).await {
                        Ok(output) => output_to_guest(output, &linked.function)?,
                        Err(failure) => Some(failure_to_guest(failure, &linked.function)?),
                    };
                    if let (Some(slot), Some(returned)) = (results.first_mut(), returned) {
                        *slot = returned;
                    }
                    Ok(())
                })
            })?;
        }
        Ok(())
    }
}

/// An embedder's function, with the type that one component's WIT gives it.
struct LinkedFunction {
    implementation: HostFunction,
    function: Arc<Function>,
    effect: Effect,
}

impl LinkedFunction {
    async fn call(&self, attempt: &Attempt, params: &[Val]) -> Result<Json, Failure> {
        let args = self.arguments(attempt, params)?;
        let name = format!("{}.{}", self.effect.name(), self.function.name);
        let call = attempt.tape.begin(&name, "", || Message::of_value(args.clone()));
        call.answer(self.call_embedder(attempt, &name, args)).await
    }

    async fn call_embedder(&self, attempt: &Attempt, name: &str, args: Json) -> Result<Json, Failure> {
        attempt.require(&self.effect.kind)?;
        let args_text = args.to_string();
        attempt.check_payload("the call's arguments", args_text.len())?;
        let request = [self.effect.name().as_bytes(), self.function.name.as_bytes(), args_text.as_bytes()];
        let call = CallContext {
            tenant: attempt.context.access.tenant.clone(),
            run: attempt.context.run.to_string(),
            step: attempt.context.spec.step.clone(),
            attempt: attempt.context.spec.number,
            idempotency_key: attempt.idempotency_key(&request)?,
            deadline: attempt.deadline.instant(),
        };
        if self.effect.class() == Class::Pure {
            return (self.implementation)(call, args).await;
        }
        if let Some(stand_in) = attempt.stand_in() {
            return Err(stand_in.refuse(&format!("a call of `{name}`")));
        }
        let outside = attempt.outside.begin(self.effect.name(), self.function.name.clone());
        if self.effect.class() == Class::Writes {
            return outside.end(self.write(attempt, call, args).await);
        }
        attempt.context.host.before_outside_read().await?;
        outside.end((self.implementation)(call, args).await)
    }

    /// The guest's arguments as an object, by parameter name.
    fn arguments(&self, attempt: &Attempt, params: &[Val]) -> Result<Json, Failure> {
        let mut args = Vec::new();
        for ((name, ty), param) in self.function.params().iter().zip(params) {
            args.push((name.as_str(), from_borrowed_val(param, ty, attempt.payload_limit())?));
        }
        Ok(Json::from_iter(args))
    }

    async fn write(&self, attempt: &Attempt, call: CallContext, args: Json) -> Result<Json, Failure> {
        let mut write = attempt.begin_write(self.effect.name(), self.function.name.clone()).await?;
        write.mark_sent();
        match (self.implementation)(call, args).await {
            Err(mut failure) if failure.in_doubt => {
                failure.class = FailureClass::Temporary;
                Err(write.failed(failure))
            }
            result => {
                write.answered();
                result
            }
        }
    }
}

/// What the guest's call returns for `output`, if it returns anything.
fn output_to_guest(output: Json, function: &Function) -> Result<Option<Val>, Failure> {
    let output = value::conform(&output, &function.output).map_err(|why| {
        let message = format!("the host's `{}` does not return what the guest's WIT says: {why}", function.name);
        Failure::defect("type-mismatch", message)
    })?;
    let val = to_val(&output, &function.output, ByteForm::Values);
    if function.fails == Fails::Never {
        return Ok(val);
    }
    Ok(Some(Val::Result(Ok(val.map(Box::new)))))
}

/// What the guest's call returns for `failure`. One that its WIT cannot carry is given back, and ends the attempt.
fn failure_to_guest(failure: Failure, function: &Function) -> Result<Val, Failure> {
    let error = match &function.fails {
        Fails::Never => return Err(failure),
        Fails::Classified => failure_val(failure),
        Fails::With(Type::String) => Val::String(failure.message),
        Fails::With(ty) => {
            let Ok(case) = value::conform(&failure.code.as_str().into(), ty) else { return Err(failure) };
            to_val(&case, ty, ByteForm::Values).ok_or(failure)?
        }
    };
    Ok(Val::Result(Err(Some(Box::new(error)))))
}
