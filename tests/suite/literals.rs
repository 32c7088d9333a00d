//! What an unquoted YAML literal is depends on its place: text as it was typed, or a number with all its digits.

use serde_json::{Value, json};
use stepbox_core::check::{Context, check};
use stepbox_core::flow::Trigger;
use stepbox_tests::{Lab, has};

const LOOK_LIKE_OTHER_THINGS: [&str; 10] =
    ["12e4567", "2024_01", "1.10", "0x1F", "+1", "-.Inf", "123456789012345678901234567890", "007", "no", "True"];

/// The history entry of each step, whatever becomes of it.
async fn steps_of(lab: &Lab, flow: &str) -> Value {
    lab.run(flow).await["steps"].take()
}

#[tokio::test]
async fn a_parameter_that_wants_text_gets_it_as_typed() {
    let lab = Lab::local().await;
    let world =
        "package a:b; world w { export f: func(text: string, maybe: option<string>, many: list<string>, n: u32); }";
    lab.tenant.upload("guest", stepbox_tests::trapping(world)).await.unwrap();
    for typed in LOOK_LIKE_OTHER_THINGS {
        let with = format!("{{ text: &it {typed}, maybe: *it, many: [{typed}], n: 10_00 }}");
        let steps =
            steps_of(&lab, &format!("components: {{ guest: '' }}\nsteps: [{{ id: a, uses: guest.f, with: {with} }}]"))
                .await;
        assert_eq!(steps[0]["with"], json!({ "text": typed, "maybe": typed, "many": [typed], "n": 1000 }));
    }
}

#[tokio::test]
async fn messages_mail_and_keys_are_as_typed() {
    let port = stepbox_tests::free_port();
    let lab =
        Lab::new(&format!("effects = ['mail']\nmail = {{ url = 'smtp://127.0.0.1:{port}', from = 'a@example.com' }}"))
            .await;
    for typed in LOOK_LIKE_OTHER_THINGS {
        let flow = format!(
            "- {{ id: a, set: {{ map: {{ {typed}: 1 }} }} }}
             - {{ id: b, notify: {{ to: b@example.com, subject: {typed}, body: {typed} }}, onError: c }}
             - {{ id: c, fail: {typed} }}"
        );
        let flow: Vec<_> = flow.lines().map(str::trim).collect();
        lab.deploy("flow", &flow.join("\n")).await;
        let options = stepbox::StartOptions::default().fail("b", stepbox::FailureClass::Permanent);
        let run = lab.tenant.start_with("flow", json!({}), options).await.unwrap().finished().await.unwrap();
        assert_eq!(*run.record, json!({ "map": { typed: 1 } }));
        assert_eq!(
            **run.steps[1].with.as_ref().unwrap(),
            json!({ "to": "b@example.com", "subject": typed, "body": typed })
        );
        assert_eq!(run.error.unwrap().message, typed);
    }
}

#[tokio::test]
async fn names_are_as_typed() {
    let lab = Lab::local().await;
    let flow = "
        - { id: 10, wait: { signal: 2024_01 }, next: 0x1F }
        - { id: 0x1F, fail: { code: 404, message: gone } }";
    let id = lab.begin(flow).await;
    lab.tenant.signal(&id, "2024_01", json!({})).await.unwrap();
    has!(lab.finished(&id).await["error"], { "step": "0x1F", "code": "404" });
}

#[tokio::test]
async fn a_rule_compares_text_with_text_and_a_float_with_a_float() {
    let lab = Lab::local().await;
    let flow = "
        input: { version: string, share: f64 }
        steps:
          - { id: a, choose: [{ value: '{input.version}', equals: 1.10, next: b }], else: end }
          - { id: b, choose: [{ value: '{input.share}', equals: 0.333333333333333333, next: c }], else: end }
          - { id: c, set: { matched: true } }";
    lab.deploy("flow", flow).await;
    for (version, record) in [("1.10", json!({ "matched": true })), ("1.1", json!({}))] {
        let id = lab.start("flow", json!({ "version": version, "share": 1.0 / 3.0 })).await;
        assert_eq!(lab.finished(&id).await["record"], record);
    }
}

#[tokio::test]
async fn where_any_json_will_do_a_number_stays_one_with_its_digits() {
    let lab = Lab::local().await;
    let literals = "[1.10, 12345678901234567.89, 123456789012345678901234567890, 12e4567, 0x1F, 1_000_000, 2500_00, +1, .5, 2024_01, no, True, ~]";
    let limits = "{ memory: 16_777_216, fuel: 1e9 }";
    let id =
        lab.begin(&format!("- {{ id: a, uses: probe.echo, with: {{ value: {literals} }}, limits: {limits} }}")).await;
    assert_eq!(
        lab.tenant.finished(&id).await.unwrap().steps[0].exact_output().unwrap(),
        r#"[1.10,12345678901234567.89,123456789012345678901234567890,12e4567,31,1000000,250000,1,0.5,"2024_01","no",true,null]"#
    );
}

#[test]
fn a_schedules_input_follows_the_flows_type_and_its_id_stays() {
    let cron = |input: &str| {
        let flow = format!(
            "name: a\ninput: {{ month: string, tags: list<string>, any: json }}\n\
             triggers: [{{ cron: '* * * * *', input: {input} }}]\nsteps: [{{ id: a, set: {{}} }}]"
        );
        let flow = check(&flow, &Context::default()).flow.unwrap();
        let Trigger::Cron(cron) = &flow.triggers[0] else { panic!("it is a schedule") };
        cron.clone()
    };
    let input = cron("{ month: 2024_01, tags: [1.10], any: 12345678901234567.89 }").input.to_string();
    assert_eq!(input, r#"{"month":"2024_01","tags":["1.10"],"any":12345678901234567.89}"#);
    // The keys of stored runs hold the id, which has always been made from the number and not from its spelling.
    assert_eq!(cron("{ month: a, tags: [], any: 1.10 }").id, cron("{ month: a, tags: [], any: 1.1 }").id);
}

#[tokio::test]
async fn the_last_second_of_the_year_9999_is_a_time() {
    let lab = Lab::local().await;
    lab.deploy("literal", "- { id: a, wait: { until: 9999-12-31T23:59:59Z } }").await;
    lab.deploy("given", "- { id: a, wait: { until: '{input}' } }").await;
    let ids = [lab.start("literal", json!({})).await, lab.start("given", json!("9999-12-31T23:59:59-12:00")).await];
    let lab = lab.restart().await;
    for id in ids {
        lab.reaches(&id, json!({ "status": "waiting", "steps": [{ "nextAttemptAt": "~9999-12-30T22:00:00" }] })).await;
        lab.tenant.cancel(&id).await.unwrap();
        has!(lab.finished(&id).await, { "status": "cancelled" });
    }
    for not_a_time in ["9999-12-31T23:59:59", "9999-12-32T00:00:00Z"] {
        has!(lab.finished(&lab.start("given", json!(not_a_time)).await).await["error"], { "message": "~not a time" });
    }
}
