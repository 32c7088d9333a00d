//! JSON to WIT and back, through a real guest.

use base64::prelude::{BASE64_STANDARD, Engine};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};
use stepbox_tests::{Lab, has};

fn of<T: serde::Serialize>(strategy: impl Strategy<Value = T> + 'static) -> BoxedStrategy<Value> {
    strategy.prop_map(|value| json!(value)).boxed()
}

fn tagged(case: &'static str, payload: BoxedStrategy<Value>) -> BoxedStrategy<Value> {
    payload.prop_map(move |payload| json!({ case: payload })).boxed()
}

/// Every value of `probe`'s record `everything`, in its canonical form.
fn everything() -> impl Strategy<Value = Value> {
    let text = || of(vec(any::<char>(), 0..20).prop_map(String::from_iter));
    let special = || of(select(&["NaN", "Infinity", "-Infinity"][..]));
    let single =
        || prop_oneof![of(any::<f32>().prop_map(|n| n.to_string().parse::<f64>().unwrap())), special()].boxed();
    let bytes = || of(any::<Vec<u8>>().prop_map(|bytes| BASE64_STANDARD.encode(bytes)));
    let colour = || of(select(&["red", "green", "dark-blue"][..]));
    let maybe = |value| of(proptest::option::of(value));
    let shape = prop_oneof![of(Just("point")), tagged("circle", single()), tagged("label", maybe(text()))];
    let leaf = prop_oneof![text(), of(any::<u64>()), of(any::<i64>()), of(any::<f64>()), of(any::<Option<bool>>())];
    let anything =
        leaf.prop_recursive(3, 20, 4, |inner| prop_oneof![of(vec(inner.clone(), 0..4)), tagged("{input}", inner)]);
    let fields = [
        ("unsigned", of(any::<(u8, u16, u32, u64)>())),
        ("signed", of(any::<(i8, i16, i32, i64)>())),
        ("floats", of((single(), prop_oneof![of(any::<f64>()), special()]))),
        ("truth", of(any::<bool>())),
        ("letter", of(any::<char>())),
        ("text", text()),
        ("bytes", bytes()),
        ("colours", of(vec(colour(), 0..4))),
        ("marks", of(subsequence(vec!["bold", "italic", "struck-out"], 0..=3))),
        ("shapes", of(vec(shape, 0..4))),
        ("maybe", of(any::<Option<u32>>())),
        ("nested", maybe(tagged("some", maybe(text())))),
        ("outcome", prop_oneof![tagged("ok", of(vec(bytes(), 0..3))), tagged("err", colour())].boxed()),
        ("bare", of(select(vec![json!({ "ok": null }), json!({ "err": null })]))),
        ("anything", anything.boxed()),
    ];
    Vec::from(fields.map(|(name, value)| (Just(name), value))).prop_map(Value::from_iter)
}

#[test]
fn every_wit_type_comes_back_as_it_went() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let lab = runtime.block_on(Lab::local());
    runtime.block_on(lab.deploy("mirror", "- { id: a, uses: probe.mirror, with: { value: '{input}' } }"));
    let config = Config { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let mirrored = TestRunner::new(config).run(&everything(), |value| {
        let run = runtime.block_on(async { lab.finished(&lab.start("mirror", value.clone()).await).await });
        prop_assert_eq!(&run["steps"][0]["output"], &value);
        Ok(())
    });
    mirrored.unwrap();
}

#[tokio::test]
async fn other_spellings_become_the_canonical_one() {
    let sample = json!({ "big": "9007199254740993", "small": -1.0, "text": "", "bytes": [1, 2], "tags": [], "colour": "red", "shape": { "point": null }, "extra": 9007199254740993u64 });
    let visit = Lab::local().await.call("conformance.echo", json!({ "value": sample }), "").await;
    has!(visit["output"], { "big": 9007199254740993u64, "small": -1, "bytes": "AQI=", "maybe": null, "shape": "point", "extra": 9007199254740993u64 });
}

#[tokio::test]
async fn a_substituted_value_is_never_scanned_again() {
    let lab = Lab::new("vars = { limit = 5 }").await;
    lab.deploy("flow", "- { id: a, set: { whole: '{input.n}', text: '{{{input.text}}} {input.n} {vars.limit}' } }")
        .await;
    let run = lab.finished(&lab.start("flow", json!({ "n": [1], "text": "{run.id}" })).await).await;
    assert_eq!(run["record"], json!({ "whole": [1], "text": "{{run.id}} [1] 5" }));
    let run = lab.finished(&lab.start("flow", json!({})).await).await;
    has!(run, { "status": "failed", "error": { "code": "invalid-value", "message": "~{input.n}" } });
}
