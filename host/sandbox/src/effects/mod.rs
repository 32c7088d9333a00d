//! Every interface that a component may import: its class, and how it is linked.

pub(crate) mod blobs;
mod config;
mod context;
pub(crate) mod embedded;
mod failures;
pub(crate) mod fetch;
pub(crate) mod files;
pub(crate) mod http;
pub(crate) mod kv;
mod logging;
pub(crate) mod mail;
mod secrets;
pub(crate) mod stages;

use std::collections::BTreeMap;

use stepbox_core::effect::{Class, Effect, EffectKind};
use stepbox_core::signature::Signature;
use wasmtime::Engine;
use wasmtime::component::{HasSelf, Linker};
use wasmtime_wasi_http::p2::bindings::{LinkOptions, http as wasi_http};
use wasmtime_wasi_http::{WasiHttp, WasiHttpView};

pub(crate) use self::bindings::stepbox::host;
use self::embedded::Embedded;
use self::failures::{HostResult, causes, run_blocking, unreachable};
pub(crate) use self::failures::{denied, invalid};
use crate::guest::Guest;

/// The guest contract.
pub const WIT: &str = include_str!("../../wit/host.wit");

mod bindings {
    wasmtime::component::bindgen!({
        path: "wit",
        inline: "
            package stepbox:linked;
            world all {
                import stepbox:host/context@1.1.0;
                import stepbox:host/blobs@1.1.0;
                import stepbox:host/kv-read@1.1.0;
                import stepbox:host/kv-write@1.1.0;
                import stepbox:host/http-read@1.1.0;
                import stepbox:host/http-write@1.1.0;
                import stepbox:host/files-read@1.1.0;
                import stepbox:host/files-write@1.1.0;
                import stepbox:host/mail@1.1.0;
                import stepbox:host/secrets@1.1.0;
                import stepbox:host/stages@1.1.0;
            }
        ",
        imports: { default: async },
    });
}

/// An interface that every host offers.
struct BuiltIn {
    /// Its name. If that ends in a dot, the rest of the version may be any.
    name: &'static str,
    /// `None` for a pure interface.
    effect: Option<EffectKind>,
    link: fn(&mut Linker<Guest>) -> wasmtime::Result<()>,
}

macro_rules! stepbox_interface {
    ($module:ident, $name:literal, $effect:expr) => {
        BuiltIn {
            name: concat!("stepbox:host/", $name, "@1."),
            effect: $effect,
            link: |linker| host::$module::add_to_linker::<_, HasSelf<_>>(linker, |guest| guest),
        }
    };
}

/// A draft's versions are not compatible, so each has a row.
macro_rules! wasi_draft {
    ($module:ident, $name:literal, $effect:expr) => {
        BuiltIn { name: $name, effect: $effect, link: |linker| $module::link(linker, $name) }
    };
}

impl BuiltIn {
    fn is_imported_as(&self, import: &str) -> bool {
        if self.name.ends_with('.') {
            import.strip_prefix(self.name).is_some_and(is_released)
        } else {
            import == self.name
        }
    }
}

const BUILT_IN: &[BuiltIn] = &[
    stepbox_interface!(context, "context", None),
    stepbox_interface!(blobs, "blobs", None),
    stepbox_interface!(kv_read, "kv-read", Some(EffectKind::KvRead)),
    stepbox_interface!(kv_write, "kv-write", Some(EffectKind::KvWrite)),
    stepbox_interface!(http_read, "http-read", Some(EffectKind::HttpRead)),
    stepbox_interface!(http_write, "http-write", Some(EffectKind::HttpWrite)),
    stepbox_interface!(files_read, "files-read", Some(EffectKind::FilesRead)),
    stepbox_interface!(files_write, "files-write", Some(EffectKind::FilesWrite)),
    stepbox_interface!(mail, "mail", Some(EffectKind::Mail)),
    stepbox_interface!(secrets, "secrets", Some(EffectKind::Secrets)),
    stepbox_interface!(stages, "stages", Some(EffectKind::Stages)),
    wasi_draft!(logging, "wasi:logging/logging", None),
    wasi_draft!(logging, "wasi:logging/logging@0.1.0-draft", None),
    wasi_draft!(config, "wasi:config/runtime@0.2.0-draft", Some(EffectKind::Config)),
    wasi_draft!(config, "wasi:config/store@0.2.0-draft", Some(EffectKind::Config)),
    wasi_draft!(config, "wasi:config/store@0.2.0-rc.1", Some(EffectKind::Config)),
    BuiltIn {
        name: "wasi:http/types@0.2.",
        effect: None,
        link: |linker| {
            wasi_http::types::add_to_linker::<_, WasiHttp>(linker, &LinkOptions::default().into(), Guest::http)
        },
    },
    BuiltIn {
        name: "wasi:http/outgoing-handler@0.2.",
        effect: Some(EffectKind::HttpWrite),
        link: |linker| wasi_http::outgoing_handler::add_to_linker::<_, WasiHttp>(linker, Guest::http),
    },
];

/// What every language runtime imports of WASI, by package. It is linked with nothing behind it.
const PURE_WASI: &[(&str, &[&str])] = &[
    ("wasi:io/", &["error", "poll", "streams"]),
    ("wasi:clocks/", &["wall-clock", "monotonic-clock"]),
    ("wasi:random/", &["random", "insecure", "insecure-seed"]),
    ("wasi:cli/", &["environment", "exit", "stdin", "stdout", "stderr"]),
    ("wasi:cli/terminal-", &["input", "output", "stdin", "stdout", "stderr"]),
    ("wasi:filesystem/", &["types", "preopens"]),
    ("wasi:sockets/", &["network", "instance-network", "ip-name-lookup"]),
    ("wasi:sockets/", &["tcp", "tcp-create-socket", "udp", "udp-create-socket"]),
];

fn is_pure_wasi(import: &str) -> bool {
    let Some((name, patch)) = import.split_once("@0.2.") else { return false };
    let is_listed =
        |(prefix, rests): &(&str, &[&str])| name.strip_prefix(prefix).is_some_and(|rest| rests.contains(&rest));
    is_released(patch) && PURE_WASI.iter().any(is_listed)
}

/// wasmtime links any patch version, but no release candidate.
fn is_released(patch: &str) -> bool {
    !patch.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with('-')
}

/// What an import lets a component do.
pub(crate) enum Import {
    Pure,
    Effect(Effect),
    /// An interface of the embedder's.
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
        let is_qualified = name.contains(':') && name.contains('/');
        let is_reserved = name.starts_with("wasi:") || name.starts_with("stepbox:");
        if !is_qualified || is_reserved {
            return Err(format!(
                "`{name}` cannot be registered: write `NAMESPACE:PACKAGE/INTERFACE`, outside `wasi` and `stepbox`"
            ));
        }
        match self.embedded.insert(name.into(), interface) {
            None => Ok(()),
            Some(_) => Err(format!("`{name}` is registered twice")),
        }
    }

    pub(crate) fn classify(&self, import: &str) -> Import {
        if let Some(built_in) = BUILT_IN.iter().find(|built_in| built_in.is_imported_as(import)) {
            return match &built_in.effect {
                Some(kind) => Import::Effect(Effect { kind: kind.clone(), import: import.into() }),
                None => Import::Pure,
            };
        }
        if let Some((name, interface)) = self.embedded.get_key_value(unversioned(import)) {
            let kind = EffectKind::Embedded { name: name.clone(), class: interface.class };
            return Import::Embedded(Effect { kind, import: import.into() });
        }
        if is_pure_wasi(import) { Import::Pure } else { Import::Unknown }
    }

    /// A linker that holds no interface of a class wider than `widest_class`.
    pub(crate) fn linker(
        &self,
        engine: &Engine,
        signature: &Signature,
        widest_class: Class,
    ) -> wasmtime::Result<Linker<Guest>> {
        let mut linker = Linker::new(engine);
        wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
        crate::tape::wasi::link(&mut linker)?;
        for built_in in BUILT_IN {
            let class = built_in.effect.as_ref().map_or(Class::Pure, EffectKind::class);
            if class <= widest_class {
                (built_in.link)(&mut linker)?;
            }
        }
        for effect in &signature.effects {
            if let Some(interface) = self.embedded.get(effect.name())
                && interface.class <= widest_class
            {
                interface.link(&mut linker, effect, signature)?;
            }
        }
        Ok(linker)
    }
}

fn unversioned(name: &str) -> &str {
    name.split_once('@').map_or(name, |(name, _version)| name)
}
