wit_bindgen::generate!({ path: ["../../../wit", "wit"], world: "test:guests/replayed", generate_all });

use self::stepbox::host::types::FailureKind;
use self::stepbox::host::{context, files_read, http_read, kv_read, kv_write};
use self::wasi::clocks::{monotonic_clock, wall_clock};

fn perform(op: &str, api: &str) -> Result<String, Failure> {
    Ok(match op {
        "get" => format!("{:?}", kv_read::get("count")?),
        "add" => kv_write::add("count", 1)?.to_string(),
        "fetch" => format!("{:?}", http_read::get(api, &[])?.body),
        "read" => format!("{:?}", files_read::read("data/file")?),
        "clock" => format!("{:?}", wall_clock::now()),
        "random" => format!("{:?}", wasi::random::random::get_random_bytes(8)),
        "key" => context::idempotency_key(),
        "sleep" => {
            monotonic_clock::subscribe_duration(2_000_000).block();
            String::new()
        }
        "fail" => {
            let (code, message) = ("asked".into(), "as asked".into());
            return Err(Failure { kind: FailureKind::Permanent, code, message, detail: None, retry_after_ms: None });
        }
        "spin" => loop {
            std::hint::spin_loop();
        },
        _ => panic!(),
    })
}

struct Step;

impl Guest for Step {
    fn run(ops: Vec<String>, api: String) -> Result<u32, Failure> {
        for op in &ops {
            context::log(&perform(op, &api)?);
        }
        Ok(ops.len() as u32)
    }
}

export!(Step);
