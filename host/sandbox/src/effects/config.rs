//! `wasi:config`: the policy's `vars`. Text is given as it is, and any other value as JSON.

use stepbox_core::effect::EffectKind;
use stepbox_core::failure::Failure;
use stepbox_core::json::Json;
use stepbox_core::recording::Message;
use wasmtime::component::{ComponentType, Linker, Lower};

use crate::context::Attempt;
use crate::guest::Guest;

#[derive(ComponentType, Lower)]
#[component(variant)]
enum ConfigError {
    #[component(name = "upstream")]
    Upstream(String),
    #[component(name = "io")]
    #[expect(dead_code, reason = "the interface has it")]
    Io(String),
}

pub(super) fn link(linker: &mut Linker<Guest>, name: &str) -> wasmtime::Result<()> {
    let mut instance = linker.instance(name)?;
    instance.func_wrap_async("get", |store, (key,): (String,)| {
        let attempt = store.data().attempt.clone();
        Box::new(async move {
            let value = read(&attempt, Some(&key)).await;
            Ok((value.map(|value| (!value.is_null()).then(|| as_text(&value))),))
        })
    })?;
    instance.func_wrap_async("get-all", |store, (): ()| {
        let attempt = store.data().attempt.clone();
        Box::new(async move {
            let pairs = |vars: Json| {
                let vars = vars.as_object().into_iter().flat_map(|vars| vars.iter());
                Vec::from_iter(vars.map(|(name, value)| (name.to_string(), as_text(value))))
            };
            Ok((read(&attempt, None).await.map(pairs),))
        })
    })
}

/// One of the `vars`, or else all.
async fn read(attempt: &Attempt, key: Option<&str>) -> Result<Json, ConfigError> {
    let real = async {
        attempt.require(&EffectKind::Config)?;
        let vars = Json::Object(attempt.context.access.policy().vars.clone());
        Ok::<_, Failure>(key.map_or(&vars, |key| &vars[key]).clone())
    };
    let call = attempt.tape.begin(
        if key.is_some() { "config.get" } else { "config.get-all" },
        key.unwrap_or_default(),
        Message::default,
    );
    call.answer(real).await.map_err(|failure| ConfigError::Upstream(failure.message))
}

fn as_text(value: &Json) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}
