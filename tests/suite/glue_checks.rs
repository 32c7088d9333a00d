//! What the checker says of the keys of format 2, and that format 1 keeps its meaning.

use serde_json::json;
use stepbox_tests::{Cli, Lab, Mock, expand, format_2, has};

async fn codes(lab: &Lab, text: &str) -> Vec<String> {
    let found = match lab.try_deploy("flow", text).await {
        Ok(deployed) => deployed.diagnostics,
        Err(stepbox::Error::Refused(found)) => found,
        Err(other) => panic!("{other}"),
    };
    found.into_iter().map(|found| found.code).collect()
}

#[tokio::test]
async fn a_flow_of_format_1_that_tries_something_newer_is_told_to_add_the_format() {
    let lab = Lab::new(&Mock::start().await.policy()).await;
    for text in [
        "- { id: a, if: 'true', set: {} }",
        "- { id: a, http: { url: '{vars.api}' } }",
        "- { id: a, set: { n: '{size(input)}' } }",
        "- { id: a, set: { n: '{run.startedAt}' } }",
        "- { id: a, set: {}, onError: end }",
        "- { id: a, choose: [{ when: 'true', next: end }], else: end }",
        "- { id: a, uses: probe.spin, forEach: [1], tolerate: 1 }",
        "- { id: a, uses: probe.spin, effects: [] }",
        "- { id: a, uses: probe.spin, onError: { next: end, inDoubt: true } }",
        "- { id: a, parallel: { failFast: true, branches: { x: [{ id: b, wait: { for: 1s } }] } } }",
        "input: { n: u32 = 1 }\nsteps: [{ id: a, set: {} }]",
        "input: { n: u32 }\nsteps: [{ id: a, set: { n: '{input.n + 1}' } }]",
        "output: 1\nsteps: [{ id: a, set: {} }]",
    ] {
        assert_eq!(codes(&lab, text).await, ["needs-format-2"], "{text}");
    }
}

#[tokio::test]
async fn a_placeholder_of_format_1_is_a_path_of_any_words_and_fails_with_its_old_code() {
    let lab = Lab::local().await;
    let text = "- { id: a, set: { n: '{input.a + 1}', link: '{input.@next link}' } }";
    assert_eq!(codes(&lab, text).await, ["looks-like-expression"]);
    let run = async |input| lab.finished(&lab.start("flow", input).await).await;
    has!(run(json!({ "a + 1": 5, "@next link": "x" })).await, { "record": { "n": 5, "link": "x" } });
    has!(run(json!({ "a": 1 })).await, { "status": "failed", "error": { "code": "invalid-value" } });
}

#[tokio::test]
async fn what_cannot_work_in_format_2_is_refused() {
    let lab = Lab::new(&Mock::start().await.policy()).await;
    lab.deploy("asks", "- { id: a, set: { link: '{signals.go.url}' } }\n- { id: b, wait: { signal: go } }").await;
    lab.deploy("plain", "- { id: a, set: {} }").await;
    let wide =
        "format: 2\nname: wide\nflows: { plain: '' }\nsteps: [{ id: a, forEach: [1], concurrency: 100, flow: plain }]";
    lab.deploy("wide", wide).await;
    let post = "http: { method: POST, url: '{vars.api}' }";
    let get = "http: { url: '{vars.api}' }";
    for (text, code) in [
        (
            "- { id: a, if: input.x, uses: probe.spin }\n- { id: b, set: { n: '{steps.a + 1}' } }",
            "value-may-be-missing",
        ),
        ("- { id: a, if: input.x, set: { n: 1 } }\noutput: '{record.n}'", "value-may-be-missing"),
        (
            "- { id: a, set: { n: '{input.n + 1}' } }\nfinally: [{ id: z, set: { m: '{record.n}' } }]",
            "value-may-be-missing",
        ),
        ("- { id: a, if: item > 1, forEach: [1], uses: probe.spin }", "value-may-be-missing"),
        ("- id: a\n  if: !input.x && input.y\n  set: {}", "syntax"),
        ("- id: a\n  set:\n    n: {input.x ? 1 : 2}", "syntax"),
        ("- { id: a, if: '{input.x} > 1', set: {} }", "invalid-expression"),
        ("- { id: a, if: run.id, set: {} }", "type-mismatch"),
        ("input: { n: u8 = 256 }\nsteps: [{ id: a, set: {} }]", "type-mismatch"),
        ("- { id: a, wait: { signal: go, type: { n: u8 = 1 } } }", "invalid-value"),
        (&format!("- {{ id: a, {post}, retry: {{ count: 1 }} }}"), "retry-not-idempotent"),
        (&format!("- {{ id: a, {post}, fallback: {{ {get} }} }}"), "fallback-on-writing-step"),
        (&format!("- {{ id: a, {get}, fallback: {{ {post} }} }}"), "fallback-writes"),
        (&format!("- {{ id: a, {post}, cache: {{ for: 1h }} }}"), "cache-on-writing-step"),
        (&format!("- {{ id: a, {post} }}\n- {{ id: b, fail: no }}"), "write-not-compensated"),
        ("- { id: a, http: { method: '{input.m}', url: '{vars.api}' } }", "invalid-value"),
        ("- { id: a, http: { url: '{vars.api}', json: {} } }", "invalid-value"),
        ("- { id: a, http: { url: 'example.com/{input.x}' } }", "invalid-value"),
        ("- { id: a, http: { url: 'https://example.com/{input.x}' } }", "effect-not-granted"),
        ("- { id: a, http: { url: '{vars.api}', query: { a: { b: 1 } } } }", "type-mismatch"),
        ("- { id: a, http: { method: PUT, url: '{vars.api}', body: { a: 1 } } }", "type-mismatch"),
        ("- { id: a, http: { url: '{vars.api}', type: { n: u32 } } }\noutput: '{steps.a.body.m}'", "type-mismatch"),
        ("- { id: a, uses: keys.run, with: { ops: [] }, effects: [mail] }", "key-never-fires"),
        (
            "- { id: a, uses: keys.run, with: { ops: [] }, effects: [], fallback: { uses: keys.run } }",
            "fallback-writes",
        ),
        ("- { id: a, uses: probe.spin, forEach: [1], tolerate: 101% }", "invalid-value"),
        ("flows: { asks: '' }\nsteps: [{ id: a, forEach: [1, 2], flow: asks }]", "invalid-value"),
        ("flows: { wide: '' }\nsteps: [{ id: a, forEach: [1], concurrency: 10, flow: wide }]", "invalid-value"),
    ] {
        assert_eq!(codes(&lab, &format_2(text)).await, [code], "{text}");
    }
}

#[tokio::test]
async fn a_guard_or_a_default_answers_for_a_value_that_may_be_missing() {
    let text = "
        - { id: a, if: input.x, uses: probe.spin }
        - { id: b, if: has(steps.a), set: { n: '{steps.a + 1}' } }
        - { id: c, set: { m: '{steps.a ?? 0}', k: '{has(record.n) ? record.n : 0}', why: '{error.code ?? null}' } }
        - { id: d, set: { at: '{run.startedAt}' } }
        - { id: e, set: { due: \"{record.at + duration('1d')}\" } }
        - { id: f, if: '{record.due > record.at}', wait: { until: '{record.due}' } }";
    assert_eq!(codes(&Lab::local().await, &format_2(text)).await, [""; 0]);
}

#[test]
fn a_problem_is_placed_inside_its_expression_however_that_is_quoted() {
    for (value, line, column) in [
        ("\"é {input.n + \\\"\\\" == input.m}\"", 7, 14),
        ("'{''a'' + input.s} {input.m}'", 7, 36),
        (">-\n        {input.s.trim()\n          + input.m}", 9, 19),
    ] {
        let text = format!(
            "format: 2\nname: f\ninput: {{ n: u32, s: string }}\nsteps:\n  - id: a\n    set:\n      v: {value}\n"
        );
        for text in [text.clone(), format!("\u{feff}{}", text.replace('\n', "\r\n"))] {
            let said = Cli::default().write("flow.yaml", text).run(&["check", "flow.yaml", "--json"]);
            has!(said.json()["diagnostics"], [{ "code": "type-mismatch", "line": line, "column": column }]);
        }
    }
}

#[test]
fn explore_and_its_diagram_know_the_keys_of_format_2() {
    let text = format_2(
        r#"
        steps:
          - { id: get, if: 'input.a != "<b>"', http: { url: "https://example.com", accept: [404] }, fallback: { value: { body: 1 } } }
          - { id: each, forEach: "{input.list}", tolerate: 5%, uses: keys.run, with: { ops: [] }, effects: [kv-read] }
          - id: both
            parallel:
              failFast: true
              branches:
                x: [{ id: post, http: { method: POST, url: "https://example.com" }, compensate: { http: { method: DELETE, url: "https://example.com" } } }]
                y: [{ id: stop, if: input.stop, fail: no }]
            onError: { next: end, inDoubt: true }
          - { id: again, choose: [{ when: size(steps.each) > 1, next: end }], else: end }
        output: "{10 / input.n}""#,
    );
    let explore =
        |flag| Cli::default().write("flow.yaml", expand("flow", &text)).run(&["explore", "flow.yaml", flag]).exits(0);
    insta::assert_snapshot!(explore("--mermaid").out);
    insta::assert_snapshot!(explore("--all").out);
}
