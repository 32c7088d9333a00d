//! An engine's one way to the world. Each operation is allowed here only if the script imports its effect, whatever the
//! engine believes, and is then done by the same code as for any other guest.

use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use stepbox_core::blob::Blob;
use stepbox_core::effect::{Class, EffectKind};
use stepbox_core::failure::Failure;
use stepbox_core::text::quote;

use super::engine::{Reply, Request};
use crate::context::Attempt;
use crate::effects::http::{self, Body, FormValue, Interface, Redirects};
use crate::effects::{denied, files, host, invalid, mail};
use crate::guest::{Guest, MAX_RANDOM_BYTES};
use crate::tape::wasi::Chance;

/// Arguments up to this size are read however small `limits.payload` is, as a long line for the log may be.
const ALWAYS_TAKEN_BYTES: usize = 1 << 20;

/// JSON, and bytes beside it.
type Answer = (Value, Vec<u8>);

pub(super) async fn perform(guest: &mut Guest, (operation, arguments, bytes): Request) -> Reply {
    let (interface, function) = operation.split_once('.').unwrap_or(("", &operation));
    let call = Call { function, arguments: &arguments, bytes };
    match dispatch(guest, interface, call).await {
        Ok((value, bytes)) => Ok((value.to_string(), bytes)),
        Err(failure) => Err(json!(failure).to_string()),
    }
}

struct Call<'a> {
    function: &'a str,
    arguments: &'a str,
    bytes: Vec<u8>,
}

impl Call<'_> {
    fn arguments<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        serde_json::from_str(self.arguments).map_err(|why| {
            Failure::defect("type-mismatch", format!("the arguments do not fit {}: {why}", quote(self.function)))
        })
    }

    fn argument<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        self.arguments().map(|(only,)| only)
    }

    fn unknown(&self) -> Failure {
        denied(format!("the host has no function {}", quote(self.function)))
    }
}

fn plain(value: impl serde::Serialize) -> Answer {
    (json!(value), Vec::new())
}

async fn dispatch(guest: &mut Guest, interface: &str, call: Call<'_>) -> Result<Answer, Failure> {
    if call.arguments.len() > ALWAYS_TAKEN_BYTES {
        guest.attempt.check_payload("the JSON of the arguments", call.arguments.len())?;
    }
    guest.attempt.context.host.before_handling(call.arguments.len() as u64).await;
    match interface {
        "context" => return context(guest, call),
        "blobs" => return blobs(guest, call).await,
        "" => return pure(&guest.attempt, call).await,
        _ => {}
    }
    match imported_effect(guest, interface)? {
        EffectKind::KvRead => kv_read(guest, call).await,
        EffectKind::KvWrite => kv_write(guest, call).await,
        EffectKind::HttpRead => send(guest, call, Interface::HttpRead).await,
        EffectKind::HttpWrite => send(guest, call, Interface::HttpWrite).await,
        EffectKind::FilesRead => files_read(guest, call).await,
        EffectKind::FilesWrite => files_write(guest, call).await,
        EffectKind::Mail => {
            let (to, subject, body, attachments) = call.arguments()?;
            Ok(plain(mail::send_for_guest(&guest.attempt, to, subject, body, attachments).await?))
        }
        EffectKind::Secrets => Ok(plain(host::secrets::Host::get(guest, call.argument()?).await?)),
        EffectKind::Stages => Ok(plain(host::stages::Host::append(guest, call.argument()?).await?)),
        EffectKind::Config | EffectKind::Events | EffectKind::Embedded { .. } => Err(call.unknown()),
    }
}

/// A fallback gets no writing effect, even if the checker should have let one through.
fn imported_effect(guest: &Guest, name: &str) -> Result<EffectKind, Failure> {
    let spec = &guest.attempt.context.spec;
    let imports = spec.callee.export().map_or(&[][..], |export| &export.signature.effects);
    match imports.iter().find(|effect| effect.name() == name) {
        None => Err(denied(format!("the script does not import {}", quote(name)))),
        Some(effect) if spec.is_fallback && effect.class() == Class::Writes => {
            Err(Failure::defect("fallback-writes", format!("a fallback may not use `{name}`")))
        }
        Some(effect) => Ok(effect.kind.clone()),
    }
}

fn context(guest: &Guest, call: Call<'_>) -> Result<Answer, Failure> {
    let context = &guest.attempt.context;
    match call.function {
        "log" => {
            guest.attempt.log.line(&call.argument::<String>()?);
            Ok(plain(()))
        }
        "run-id" => Ok(plain(&context.run)),
        "step" => Ok(plain(&context.spec.step)),
        "attempt" => Ok(plain(context.spec.number)),
        "idempotency-key" => Ok(plain(guest.attempt.key_for_guest())),
        _ => Err(call.unknown()),
    }
}

async fn pure(attempt: &Attempt, call: Call<'_>) -> Result<Answer, Failure> {
    match call.function {
        "sleep" => {
            let duration = Duration::from_millis(call.argument::<u32>()?.into());
            // A replay knows how long it took from the clock's readings.
            if let Ok(None) = attempt.tape.replayed_poll() {
                tokio::time::sleep(duration).await;
                attempt.tape.note_poll(&[]);
            }
            Ok(plain(()))
        }
        "random-bytes" => {
            let count: u64 = call.argument()?;
            if count > MAX_RANDOM_BYTES {
                return Err(invalid(format!("one call gives at most {MAX_RANDOM_BYTES} random bytes")));
            }
            let mut bytes = vec![0; count as usize];
            attempt.fill(&mut bytes);
            Ok((Value::Null, bytes))
        }
        _ => Err(call.unknown()),
    }
}

async fn blobs(guest: &mut Guest, call: Call<'_>) -> Result<Answer, Failure> {
    match call.function {
        "read" => {
            let (blob, offset, length) = call.arguments()?;
            Ok((Value::Null, guest.read_blob_range(&blob, offset, length).await?))
        }
        "create" => Ok(plain(guest.create_blob(&call.argument::<String>()?)?)),
        "write" => Ok(plain(guest.append_to_blob(call.argument()?, &call.bytes).await?)),
        "finish" => Ok(plain(guest.finish_blob(call.argument()?).await?)),
        "drop" => {
            guest.drop_blob(call.argument()?);
            Ok(plain(()))
        }
        _ => Err(call.unknown()),
    }
}

async fn kv_read(guest: &mut Guest, call: Call<'_>) -> Result<Answer, Failure> {
    use host::kv_read::Host;
    match call.function {
        "get" => {
            let value = guest.get(call.argument()?).await?;
            Ok((value.is_some().into(), value.unwrap_or_default()))
        }
        "keys" => {
            let (prefix, after, limit) = call.arguments()?;
            Ok(plain(guest.keys(prefix, after, limit).await?))
        }
        _ => Err(call.unknown()),
    }
}

async fn kv_write(guest: &mut Guest, call: Call<'_>) -> Result<Answer, Failure> {
    use host::kv_write::Host;
    match call.function {
        "set" => Ok(plain(guest.set(call.argument()?, call.bytes).await?)),
        "delete" => Ok(plain(guest.delete(call.argument()?).await?)),
        // Counters go as text, which JavaScript does not round.
        "add" => {
            let (key, delta): (String, String) = call.arguments()?;
            let delta = delta.parse().map_err(|_| invalid(format!("{} is not an `s64`", quote(&delta))))?;
            Ok(plain(guest.add(key, delta).await?.to_string()))
        }
        _ => Err(call.unknown()),
    }
}

/// A request's body, if that is not the call's bytes.
#[derive(Deserialize)]
#[serde(untagged)]
enum Content {
    Blob(Blob),
    Form(Vec<(String, FormValue)>),
}

/// `send` leaves redirects to the script's own client. `upload` and `download` follow them.
async fn send(guest: &mut Guest, call: Call<'_>, interface: Interface) -> Result<Answer, Failure> {
    let (method, url, headers, content): (String, String, Vec<(String, String)>, Option<Content>) = call.arguments()?;
    let unknown = call.unknown();
    let body = match content {
        None => Body::of_bytes(call.bytes),
        Some(Content::Blob(blob)) => Body::of_blob(blob),
        Some(Content::Form(fields)) => Body::of_form(fields),
    };
    let request = http::request(&method, &url, &headers, body)?;
    let attempt = &guest.attempt;
    let (response, blob) = match call.function {
        "send" => {
            (http::send(attempt, http::Request { redirects: Redirects::Return, ..request }, interface).await?, None)
        }
        "upload" => (http::send(attempt, request, interface).await?, None),
        "download" => {
            http::download(attempt, request, interface).await.map(|(response, blob)| (response, Some(blob)))?
        }
        _ => return Err(unknown),
    };
    let reason = ::http::StatusCode::from_u16(response.status).ok().and_then(|status| status.canonical_reason());
    let head = json!({ "status": response.status, "statusText": reason, "headers": response.headers, "blob": blob });
    Ok((head, response.body))
}

async fn files_read(guest: &mut Guest, call: Call<'_>) -> Result<Answer, Failure> {
    use host::files_read::Host;
    match call.function {
        "read" => Ok((Value::Null, guest.read(call.argument()?).await?)),
        "read-blob" => Ok(plain(files::read_into_blob(&guest.attempt, &call.argument::<String>()?).await?)),
        "entries" => Ok(plain(guest.entries(call.argument()?).await?)),
        _ => Err(call.unknown()),
    }
}

async fn files_write(guest: &mut Guest, call: Call<'_>) -> Result<Answer, Failure> {
    use host::files_write::Host;
    match call.function {
        "write" => Ok(plain(guest.write(call.argument()?, call.bytes).await?)),
        "write-blob" => {
            let (path, blob) = call.arguments()?;
            Ok(plain(files::write_from_blob(&guest.attempt, path, &blob).await?))
        }
        "remove" => Ok(plain(guest.remove(call.argument()?).await?)),
        _ => Err(call.unknown()),
    }
}
