//! What the checker accepts has no type error at run time, outside `json`, and has the type that the checker gave it.
//!
//! Expressions are put together at random, with no regard for types, from parts that the checker has accepted.

use fastrand::Rng;
use serde_json::json;
use stepbox_core::check::{Context, check};

use crate::expressions::{Outcome, evaluate};

const LEAVES: &[&str] = &[
    "input.n",
    "input.big",
    "input.x",
    "input.text",
    "input.letter",
    "input.flag",
    "input.bytes",
    "input.numbers",
    "input.rows",
    "input.row",
    "input.pair",
    "input.maybe",
    "input.nested",
    "input.result",
    "run.startedAt",
    "duration('90s')",
    "0",
    "2",
    "-1",
    "1.5",
    "''",
    "'a'",
    "'n'",
    "'UTC'",
    "true",
    "null",
];

/// `A`, `B` and `C` stand for parts.
const SHAPES: &[&str] = &[
    "(A + B)",
    "(A - B)",
    "(A * B)",
    "(A / B)",
    "(A % B)",
    "(-A)",
    "(!A)",
    "(A < B)",
    "(A >= B)",
    "(A == B)",
    "(A in B)",
    "(A && B)",
    "(A || B)",
    "(A ? B : C)",
    "(A ?? B)",
    "(has(A) ? A : B)",
    "(A != null ? A : B)",
    "(has(A) && A > B)",
    "[A]",
    "[A, B]",
    "{'n': A}",
    "{'n': A, 'text': B}",
    "A[B]",
    "A.n",
    "A.text",
    "A.some",
    "A.ok",
    "A.0",
    "has(A.ok)",
    "(A.n ?? B)",
    "A.map(v, v)",
    "A.map(v, v + B)",
    "A.map(v, [v, B])",
    "A.map(v, v.n)",
    "A.map(v, has(v), v)",
    "A.filter(v, v > B)",
    "A.all(v, v)",
    "A.exists(v, v == B)",
    "A.sortBy(v, v)",
    "A.sortBy(v, v.n)",
    "size(A)",
    "A.sum()",
    "A.min()",
    "A.max()",
    "A.sort()",
    "A.distinct()",
    "A.flatten()",
    "A.reverse()",
    "A.slice(B)",
    "A.chunk(B)",
    "A.join(B)",
    "A.split(B)",
    "A.contains(B)",
    "A.matches(B)",
    "A.replace(B, C)",
    "A.substring(B)",
    "A.indexOf(B)",
    "A.trim()",
    "A.upper()",
    "A.fixed(B)",
    "round(A)",
    "abs(A)",
    "int(A)",
    "uint(A)",
    "double(A)",
    "bool(A)",
    "string(A)",
    "bytes(A)",
    "A.case()",
    "sha256(A)",
    "json.encode(A)",
    "base64.encode(A)",
    "base64.decode(A)",
    "timestamp(A)",
    "duration(A)",
    "A.format(B)",
    "A.addDays(B)",
    "A.getHours()",
    "A.getDate(B)",
    "A.startOfDay()",
];

const INPUTS: [&str; 2] = [
    r#"{"n": 1, "big": 18446744073709551615, "x": 2, "text": "a,1", "letter": "é", "flag": true, "bytes": [104], "numbers": [2, -1],
        "rows": [{"n": 1, "text": "t"}, {"n": 0}], "row": {"n": 1, "text": "t"}, "pair": [1, 2], "maybe": 3,
        "nested": {"some": null}, "result": {"ok": 1}}"#,
    r#"{"n": 0, "big": 0, "x": "NaN", "text": "", "letter": "1", "flag": false, "bytes": [], "numbers": [], "rows": [],
        "row": {"n": 0}, "pair": [0, -1], "result": {"err": "e"}}"#,
];

#[test]
fn what_the_checker_accepts_has_no_type_error_at_run_time() {
    let row = json!({ "n": "u8", "text": "option<string>" });
    let input_type = json!({
        "n": "u32", "big": "u64", "x": "f64", "text": "string", "letter": "char", "flag": "bool", "bytes": "list<u8>",
        "numbers": "list<s32>", "rows": [row], "row": row, "pair": "tuple<u8, s8>", "maybe": "option<u32>",
        "nested": "option<option<u32>>", "result": "result<u32, string>",
    });
    let has_json = |expression: &str| {
        let flow = json!({ "format": 2, "name": "f", "input": input_type, "steps": [{ "id": "a", "set": {} }], "output": format!("{{ {expression} }}") });
        check(&flow.to_string(), &Context::default()).flow.map(|flow| flow.result.to_string().contains("json"))
    };
    let mut random = Rng::with_seed(14);
    let mut parts: Vec<String> = LEAVES.iter().map(ToString::to_string).collect();
    let mut evaluated = 0;
    for _ in 0..8000 {
        let mut expression = random.choice(SHAPES).unwrap().to_string();
        for hole in ["C", "B", "A"] {
            let pool = if random.bool() { LEAVES.len() } else { parts.len() };
            // A mark keeps the capitals of one part from being taken for holes.
            let part = parts[random.usize(..pool)].replace('A', "\u{1}").replace('B', "\u{2}").replace('C', "\u{3}");
            expression = expression.replace(hole, &part);
        }
        let expression = expression.replace('\u{1}', "A").replace('\u{2}', "B").replace('\u{3}', "C");
        let Some(has_json) = has_json(&expression) else { continue };
        for input in INPUTS {
            // `evaluate` holds each value against its type.
            if let Outcome::Failed(failure) = evaluate(&expression, &input_type, input) {
                let is_type_error =
                    failure.message.contains("fails: expected") || failure.message.contains("have no order");
                assert!(!is_type_error, "{expression}: {failure}");
            }
            evaluated += 1;
        }
        if !has_json && expression.len() < 150 {
            parts.push(expression);
        }
    }
    assert!(evaluated > 2000, "only {evaluated} were evaluated");
}
