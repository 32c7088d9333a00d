//! Every interface that a component may import: its class, and how it is linked.

mod context;
pub(crate) mod embedded;
pub(crate) mod fetch;
mod files;
mod http;
pub(crate) mod kv;
pub(crate) mod mail;
mod secrets;
pub(crate) mod stages;

use std::collections::BTreeMap;

use stepbox_core::effect::{Class, Effect, EffectKind};
use stepbox_core::failure::{Failure, FailureClass};
use stepbox_core::signature::Signature;
use wasmtime::Engine;
use wasmtime::component::{HasSelf, Linker};
use wasmtime_wasi_http::p2::bindings::{LinkOptions, http as wasi_http};
use wasmtime_wasi_http::{WasiHttp, WasiHttpView};

use self::bindings::stepbox::host;
use self::embedded::Embedded;
use crate::guest::Guest;

/// The guest contract.
pub const WIT: &str = include_str!("../../wit/host.wit");

mod bindings {
    wasmtime::component::bindgen!({
        path: "wit",
        inline: "
            package stepbox:linked;
            world all {
                import stepbox:host/context@1.0.0;
                import stepbox:host/kv-read@1.0.0;
                import stepbox:host/kv-write@1.0.0;
                import stepbox:host/http-read@1.0.0;
                import stepbox:host/http-write@1.0.0;
                import stepbox:host/files-read@1.0.0;
                import stepbox:host/files-write@1.0.0;
                import stepbox:host/mail@1.0.0;
                import stepbox:host/secrets@1.0.0;
                import stepbox:host/stages@1.0.0;
            }
        ",
        imports: { default: async },
    });
}

struct Row {
    /// With the part of the version that must match.
    interface: &'static str,
    /// `None` for a pure interface.
    effect: Option<EffectKind>,
    link: fn(&mut Linker<Guest>) -> wasmtime::Result<()>,
}

macro_rules! ours {
    ($module:ident, $name:literal, $effect:expr) => {
        Row {
            interface: concat!("stepbox:host/", $name, "@1."),
            effect: $effect,
            link: |linker| host::$module::add_to_linker::<_, HasSelf<_>>(linker, |guest| guest),
        }
    };
}

const TABLE: &[Row] = &[
    ours!(context, "context", None),
    ours!(kv_read, "kv-read", Some(EffectKind::KvRead)),
    ours!(kv_write, "kv-write", Some(EffectKind::KvWrite)),
    ours!(http_read, "http-read", Some(EffectKind::HttpRead)),
    ours!(http_write, "http-write", Some(EffectKind::HttpWrite)),
    ours!(files_read, "files-read", Some(EffectKind::FilesRead)),
    ours!(files_write, "files-write", Some(EffectKind::FilesWrite)),
    ours!(mail, "mail", Some(EffectKind::Mail)),
    ours!(secrets, "secrets", Some(EffectKind::Secrets)),
    ours!(stages, "stages", Some(EffectKind::Stages)),
    Row {
        interface: "wasi:http/types@0.2.",
        effect: None,
        link: |linker| {
            wasi_http::types::add_to_linker::<_, WasiHttp>(linker, &LinkOptions::default().into(), Guest::http)
        },
    },
    Row {
        interface: "wasi:http/outgoing-handler@0.2.",
        effect: Some(EffectKind::HttpWrite),
        link: |linker| wasi_http::outgoing_handler::add_to_linker::<_, WasiHttp>(linker, Guest::http),
    },
];

/// WASI packages that every language runtime imports, and that are linked with nothing behind them.
const INERT: &[&str] = &["wasi:io/", "wasi:clocks/", "wasi:random/", "wasi:cli/", "wasi:filesystem/", "wasi:sockets/"];

pub(crate) enum Import {
    Inert,
    Effect(Effect),
    Embedded(Effect),
    Unknown,
}

/// The built-in interfaces, and an embedder's own.
#[derive(Clone, Default)]
pub struct Interfaces {
    /// By name, without a version.
    embedded: BTreeMap<String, Embedded>,
}

impl Interfaces {
    pub fn register(&mut self, name: &str, interface: Embedded) -> Result<(), String> {
        let name = unversioned(name);
        if !name.contains(':') || !name.contains('/') || name.starts_with("wasi:") || name.starts_with("stepbox:") {
            return Err(format!(
                "`{name}` cannot be registered: write `NAMESPACE:PACKAGE/INTERFACE`, outside `wasi` and `stepbox`"
            ));
        }
        self.embedded.insert(name.into(), interface).map_or(Ok(()), |_| Err(format!("`{name}` is registered twice")))
    }

    pub(crate) fn classify(&self, import: &str) -> Import {
        let effect = |kind| Effect { kind, import: import.into() };
        match (
            TABLE.iter().find(|row| import.starts_with(row.interface)),
            self.embedded.get_key_value(unversioned(import)),
        ) {
            (Some(Row { effect: None, .. }), _) => Import::Inert,
            (Some(Row { effect: Some(kind), .. }), _) => Import::Effect(effect(kind.clone())),
            (_, Some((name, interface))) => {
                Import::Embedded(effect(EffectKind::Embedded { name: name.clone(), class: interface.class }))
            }
            _ if INERT.iter().any(|package| import.starts_with(package)) && import.contains("@0.2.") => Import::Inert,
            _ => Import::Unknown,
        }
    }

    /// A linker that holds no interface wider than `widest`.
    pub(crate) fn linker(
        &self,
        engine: &Engine,
        signature: &Signature,
        widest: Class,
    ) -> wasmtime::Result<Linker<Guest>> {
        let mut linker = Linker::new(engine);
        wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
        TABLE
            .iter()
            .filter(|row| row.effect.as_ref().is_none_or(|kind| kind.class() <= widest))
            .try_for_each(|row| (row.link)(&mut linker))?;
        for effect in &signature.effects {
            if let Some(interface) = self.embedded.get(effect.name()).filter(|interface| interface.class <= widest) {
                interface.link(&mut linker, effect, signature)?;
            }
        }
        Ok(linker)
    }
}

fn unversioned(name: &str) -> &str {
    name.split('@').next().unwrap_or(name)
}

/// What a host call gives the guest.
type Answer<T> = Result<T, host::types::Failure>;

impl From<Failure> for host::types::Failure {
    fn from(failure: Failure) -> Self {
        let kind = match failure.class {
            FailureClass::Temporary => host::types::FailureKind::Temporary,
            FailureClass::Defect => host::types::FailureKind::Defect,
            FailureClass::Permanent => host::types::FailureKind::Permanent,
        };
        Self {
            kind,
            code: failure.code,
            message: failure.message,
            detail: failure.detail,
            retry_after_ms: failure.retry_after_ms,
        }
    }
}

/// A defect, since an operator can grant it and then resume the run.
fn denied(message: String) -> Failure {
    Failure::defect("denied", message)
}

fn invalid(message: impl Into<String>) -> Failure {
    Failure::permanent("invalid", message)
}

/// The innermost cause of a failed exchange with `peer`.
fn unreachable(error: &(dyn std::error::Error + 'static), peer: &str) -> Failure {
    let causes = || std::iter::successors(Some(error), |error| error.source());
    let refused = causes().any(|cause| {
        cause.downcast_ref::<std::io::Error>().is_some_and(|io| io.kind() == std::io::ErrorKind::ConnectionRefused)
    });
    let message = match causes().last().filter(|_| !refused) {
        Some(cause) => format!("no answer from {peer}: {cause}"),
        None => format!("connection refused by {peer}"),
    };
    Failure::temporary("unreachable", message)
}
