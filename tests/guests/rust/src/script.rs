wit_bindgen::generate!({ path: ["../../../wit", "wit"], world: "test:guests/script", generate_all });

use serde_json::{Value, json};
use stepbox::host::types::FailureKind;
use stepbox::host::{self, context};

fn utf8(bytes: Vec<u8>) -> String {
    String::from_utf8_lossy(&bytes).into()
}

/// One operation: a list of its name and its arguments.
fn perform(op: &Value) -> Result<Value, Failure> {
    let text = |n: usize| op[n].as_str().unwrap_or_default();
    #[cfg(feature = "reads")]
    let headers = |n: usize| -> Vec<_> {
        op[n]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, value)| (name.clone(), value.as_str().unwrap().into()))
            .collect()
    };
    #[cfg(feature = "reads")]
    let response = |response: host::http_types::Response| json!([response.status, utf8(response.body)]);
    Ok(match text(0) {
        "value" => op[1].clone(),
        "key" => json!(context::idempotency_key()),
        "log" => json!(context::log(text(1))),
        "trap" => panic!(),
        "spin" => loop {
            std::hint::spin_loop();
        },
        "fail" => {
            let kind = match text(1) {
                "temporary" => FailureKind::Temporary,
                "defect" => FailureKind::Defect,
                _ => FailureKind::Permanent,
            };
            let retry_after_ms = op[2].as_u64().map(|ms| ms as u32);
            return Err(Failure {
                kind,
                code: "asked".into(),
                message: format!("failed as {}", text(1)),
                detail: None,
                retry_after_ms,
            });
        }
        // ["before", N, OP] performs OP in the attempts before the Nth.
        "before" if u64::from(context::attempt()) < op[1].as_u64().unwrap() => perform(&op[2])?,
        "before" => Value::Null,
        "try" => perform(&op[1]).unwrap_or_else(|failure| json!([failure.code, failure.message])),
        "get" => json!(host::kv_read::get(text(1))?.map(utf8)),
        "keys" => json!(host::kv_read::keys(text(1), op[2].as_str(), op[3].as_u64().unwrap_or(100) as u32)?),
        #[cfg(feature = "keys")]
        "set" => json!(host::kv_write::set(text(1), text(2).repeat(op[3].as_u64().unwrap_or(1) as usize).as_bytes())?),
        #[cfg(feature = "keys")]
        "delete" => json!(host::kv_write::delete(text(1))?),
        #[cfg(feature = "keys")]
        "add" => json!(host::kv_write::add(text(1), op[2].as_i64().unwrap())?),
        #[cfg(feature = "keys")]
        "flood" => json!((0..).try_for_each(|n: u32| host::kv_write::set(&n.to_string(), &vec![0; 1 << 20]))?),
        #[cfg(feature = "stages")]
        "append" => json!(host::stages::append(&op[1].to_string())?),
        #[cfg(feature = "reads")]
        "fetch" => response(host::http_read::get(text(1), &headers(2))?),
        #[cfg(feature = "reads")]
        "read" => json!(utf8(host::files_read::read(text(1))?)),
        #[cfg(feature = "reads")]
        "entries" => json!(host::files_read::entries(text(1))?),
        #[cfg(feature = "reads")]
        "secret" => json!(host::secrets::get(text(1)).inspect(|secret| context::log(secret))?),
        #[cfg(feature = "outside")]
        "post" => response(host::http_write::send("POST", text(1), &headers(3), text(2).as_bytes())?),
        #[cfg(feature = "outside")]
        "write" => json!(host::files_write::write(text(1), text(2).as_bytes())?),
        #[cfg(feature = "outside")]
        "remove" => json!(host::files_write::remove(text(1))?),
        #[cfg(feature = "outside")]
        "mail" => json!(host::mail::send(&[text(1).into()], text(2), text(3))?),
        other => panic!("no operation {other}"),
    })
}

struct Step;

impl Guest for Step {
    fn run(ops: String) -> Result<String, Failure> {
        let ops: Vec<Value> = serde_json::from_str(&ops).unwrap();
        Ok(ops.iter().map(perform).collect::<Result<Value, _>>()?.to_string())
    }
}

export!(Step);
