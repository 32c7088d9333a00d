//! Checks any text as a flow, or as an expression if it begins with `=`, and runs what the checker accepts.
//! Nothing may panic, hang or exhaust the memory. `make fuzz` runs it.
#![no_main]

use std::sync::{Arc, LazyLock};

use serde_json::json;
use stepbox_core::check::{self, Context};
use stepbox_core::explore::graph::Graph;
use stepbox_core::flow::Flow;
use stepbox_core::flow::expr::InPlace;
use stepbox_core::json::Json;
use stepbox_core::machine::{Env, Machine, Start, Storage};
use stepbox_core::policy::Policy;

const CHILD: &str =
    "{ format: 2, name: child, input: { n: u32 = 1 }, steps: [{ id: a, set: {} }], output: '{input.n}' }";
const INPUT: &str =
    r#"{"n": 3, "x": 1.5, "s": "é b,c", "l": [3, 1], "b": "AP8=", "r": {"ok": 1}, "j": {"a": [1.10, "x", null]}}"#;

static POLICY: LazyLock<Policy> = LazyLock::new(|| {
    let text = "effects = ['http-read', 'http-write']\nlimits = { payload = '64KiB', visits = 50 }\nvars = { v = 1 }";
    Policy::parse(text, "".as_ref()).expect("a policy")
});

static CONTEXT: LazyLock<Context<'static>> = LazyLock::new(|| {
    let child = check::check(CHILD, &Context::default()).flow.expect("a flow");
    Context { flows: [("child".into(), Ok(child))].into(), ..Context::default() }
});

libfuzzer_sys::fuzz_target!(|text: &str| {
    let text = text.strip_prefix('=').map_or_else(|| text.to_owned(), flow_around);
    if let Some(flow) = check::check(&text, &CONTEXT).flow {
        run(&flow);
        stepbox_core::explore::explore(&flow, &POLICY, 300);
        Graph::of(&flow, &POLICY).mermaid();
    }
});

fn flow_around(expression: &str) -> String {
    let input = json!({
        "n": "u32", "x": "f64", "s": "string", "l": "list<s64>", "b": "list<u8>", "r": "result<u32, string>",
        "o": "option<string>", "j": "json",
    });
    let steps = json!([{ "id": "a", "set": { "v": format!("{{ {expression} }}") } }]);
    json!({ "format": 2, "name": "f", "input": input, "steps": steps }).to_string()
}

fn run(flow: &Arc<Flow>) {
    let given: Json = INPUT.parse().expect("JSON");
    let Ok(input) = flow.admit(&given).or_else(|_| flow.admit(&json!({}).into())) else { return };
    let now = "2030-01-31T09:00:00Z".parse().expect("a time");
    let mut machine = Machine::start(flow.clone(), input, Start::default(), now);
    machine.advance(&Env { now, policy: &POLICY, public_url: "", storage: Storage::HasRoom, long_work: &InPlace });
    machine.checkpoint().expect("a run can be stored");
}
