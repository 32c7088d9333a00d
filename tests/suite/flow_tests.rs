//! `stepbox test`, and `Tenant::test`.

use serde_json::{Value, json};
use stepbox::{Error, RunFilter, TestOptions};
use stepbox_tests::{Cli, Lab, Mock, files_under, format_2, has, root};

/// The problems of each test.
async fn problems(lab: &Lab, flow: &str, tests: &str) -> Vec<Vec<String>> {
    lab.deploy("flow", &format_2(flow)).await;
    let report = lab.tenant.test("flow", tests, TestOptions::default()).await.unwrap_or_else(|why| panic!("{why}"));
    report.tests.into_iter().map(|test| test.problems.into_iter().map(|problem| problem.message).collect()).collect()
}

async fn all_pass(lab: &Lab, flow: &str, tests: &str) {
    let problems = problems(lab, flow, tests).await;
    assert!(!problems.is_empty() && problems.iter().all(Vec::is_empty), "{problems:#?}");
}

#[test]
fn every_example_flow_has_tests_that_pass_and_reach_all_its_endings() {
    let report =
        Cli::default().run(&["test", root("guest-examples/tests").to_str().unwrap(), "--json"]).exits(0).json();
    let mut tested = Vec::new();
    for file in report["files"].as_array().unwrap() {
        let endings = file["endings"].as_array().unwrap();
        assert!(!endings.is_empty() && endings.iter().all(|ending| ending["reached"] == true), "{}", file["file"]);
        let text = std::fs::read_to_string(file["file"].as_str().unwrap()).unwrap();
        tested.push(root("guest-examples").join(text.lines().find_map(|line| line.strip_prefix("flow: ../")).unwrap()));
    }
    let examples =
        ["flows", "import", "plugins", "scripts"].map(|folder| files_under(&root("guest-examples").join(folder)));
    for flow in examples.iter().flatten().filter(|file| file.extension().is_some_and(|extension| extension == "yaml")) {
        assert!(tested.contains(flow) || flow.ends_with("refused.yaml"), "{} has no tests", flow.display());
    }
}

#[test]
fn a_new_project_has_tests_that_reach_all_its_endings() {
    let cli = Cli::default();
    cli.run(&["new", "one", "--script"]).exits(0);
    cli.run(&["new", "two", "--script", "--lang", "python"]).exits(0);
    let said = cli.run(&["test"]).exits(0);
    assert_eq!(said.out.matches("reached: 4 of 4.").count(), 2, "{}", said.out);
}

#[tokio::test]
async fn time_is_virtual_and_signals_events_and_cancels_come_when_they_are_meant_to() {
    let flow = "
        deadline: 30d
        steps:
          - { id: pause, wait: { for: 3d } }
          - { id: paid, wait: { event: payment, key: order-1, type: u32, timeout: 1d } }
          - id: both
            parallel:
              branches:
                slow: [{ id: slow, uses: add.add-one, with: { n: '{steps.paid}' } }]
                asked: [{ id: asked, wait: { signal: go, type: string } }]";
    let tests = "
tests:
  - name: in order
    events: [{ name: payment, payload: 4, at: paid, after: 1h }]
    signals: [{ name: go, payload: now, after: 10d }]
    expect: { status: completed, elapsed: 10d, steps: { slow: { with: { n: 4 }, output: 5 }, asked: { output: now } } }
  - name: an early event is kept
    events: [{ name: payment, key: order-1, payload: 4, after: 0s }]
    signals: [{ name: go, payload: now }]
    mock: { slow: { output: 9, after: 2h } }
    expect: { status: completed, elapsed: 3d 2h }
  - name: another key is not taken
    events: [{ name: payment, key: order-2, payload: 4 }]
    expect: { status: failed, elapsed: 4d, steps: { slow: null } }
  - name: the deadline
    events: [{ name: payment, payload: 4 }]
    expect: { status: failed, elapsed: 30d }
  - name: the clock stops
    until: 3d 1h
    expect: { status: waiting, awaitingEvents: [payment/order-1] }
  - name: put off and cancelled
    putOff: 1d
    cancel: { after: 1h }
    expect: { status: cancelled, steps: { pause: null } }
  - name: put off
    putOff: 1d
    expect: elapsed == duration('5d')";
    all_pass(&Lab::local().await, flow, tests).await;
}

#[tokio::test]
async fn a_test_reaches_nothing_and_leaves_nothing() {
    let (mock, folder) = (Mock::start().await, tempfile::tempdir().unwrap());
    std::fs::write(folder.path().join("real"), "real").unwrap();
    let policy = format!(
        "{}headers = {{ x-token = {{ secret = 'token' }} }}\n[files.data]\npath = '{}'\nwritable = true\n\
         [secrets]\ntoken = {{ env = 'PATH', readable = true }}",
        mock.policy(),
        folder.path().display()
    );
    let lab = Lab::new(&policy).await;
    lab.tenant.keys().set("count", "41", None).await.unwrap();
    let tests = format!(
        "
tests:
  - name: all is answered
    input: [[add, count, 1], [post, '{url}/a?b', sent], [read, data/in], [write, data/out, written], [secret, token]]
    keys: {{ count: '6' }}
    files: {{ data/in: given }}
    http: [{{ method: POST, url: /a, status: 201, body: made }}]
    expect:
      steps: {{ call: {{ output: [7, [201, made], given, null, test-secret-token] }} }}
      keys: {{ count: '7' }}
      files: {{ data/out: written }}
      requests: [{{ url: '{url}/a?b', body: sent, headers: {{ x-token: test-secret-token }} }}]
  - {{ name: a request, input: [[try, [fetch, '{url}/b']]], expect: {{ status: completed }} }}
  - {{ name: a file, input: [[read, data/real]], expect: {{ status: completed }} }}",
        url = mock.url
    );
    let found = problems(&lab, "- { id: call, uses: outside.run, with: { ops: '{input}' } }", &tests).await;
    has!(
        found,
        [
            [],
            [format!("~step `call` made the request GET {}/b", mock.url)],
            ["~step `call` made a read of `data/real`"]
        ]
    );
    assert!(mock.seen().is_empty() && files_under(folder.path()).len() == 1);
    assert_eq!(lab.tenant.keys().get("count").await.unwrap(), b"41");
    assert!(lab.tenant.runs(&RunFilter::default()).await.unwrap().runs.is_empty());
}

#[tokio::test]
async fn mocks_answer_items_fallbacks_and_functions_and_can_be_in_doubt() {
    let lab = Lab::new(&Mock::start().await.policy()).await;
    let flow = "
        - { id: each, forEach: [1, 2, 3], uses: add.add-one, with: { n: '{item}' } }
        - { id: quote, uses: probe.flaky, with: { until: 9 }, retry: { count: 1, every: 1h, jitter: 0 }, fallback: { uses: probe.flaky, with: { until: 0 } } }
        - { id: send, http: { method: POST, url: '{vars.api}' } }";
    let tests = "
defaults:
  mock: { add.add-one: { output: 0 }, send: { output: null } }
tests:
  - name: the narrowest mock wins
    mock: { 'each[1]': { run: true }, quote.fallback: { output: 77 } }
    expect:
      elapsed: 1h
      steps: { 'each[0]': { output: 0 }, 'each[1]': { output: 3 }, quote: { status: degraded, output: 77, attempts: 2 } }
  - name: doubt parks
    mock: { send: { inDoubt: true } }
    expect: { status: parked, error: { inDoubt: true }, unsettled: [{ step: send }] }
  - name: a verdict goes on
    mock: { send: [{ inDoubt: true }, { output: null }] }
    verdicts: [{ verdict: retry, after: 1d }]
    expect: { status: completed, elapsed: 1d 1h, steps: { send: { attempts: 2 } } }
  - name: a cancel waits for a write that has begun
    mock: { send: { output: null, after: 10s } }
    cancel: { at: send, after: 1s }
    expect: { status: cancelled, steps: { send: succeeded } }";
    all_pass(&lab, flow, tests).await;
}

#[tokio::test]
async fn a_test_can_expect_a_prompt_and_that_it_is_a_compensation_that_has_parked() {
    let lab = Lab::new(&Mock::start().await.policy()).await;
    let flow = "
        - { id: charge, http: { method: POST, url: '{vars.api}' }, compensate: { http: { method: DELETE, url: '{vars.api}' } } }
        - { id: ask, wait: { signal: go, prompt: 'Ship {1 + 2} boxes?', timeout: 1d } }";
    let tests = "
defaults:
  mock: { charge: { output: null }, charge.compensate: { fail: { code: http-400 } } }
tests:
  - name: right
    expect: { status: parked, error: { step: charge, compensation: true }, steps: { ask: { prompt: 'Ship 3 boxes?' } } }
  - name: wrong
    expect: { steps: { ask: { prompt: 'Ship 4 boxes?' } } }";
    let wrong = r#"`steps.ask.prompt`: expected "Ship 4 boxes?", found "Ship 3 boxes?""#;
    assert_eq!(problems(&lab, flow, tests).await, [vec![], vec![wrong]]);
}

#[tokio::test]
async fn a_mock_that_does_not_fit_the_flow_is_refused_at_its_line() {
    let lab = Lab::local().await;
    lab.deploy("flow", "- { id: a, uses: add.add-one, with: { n: 1 } }").await;
    let cases = [
        ("a: { output: two }", "does not fit the output of `a`"),
        ("b: { output: 2 }", "has no step `b`"),
        ("add.add-two: { output: 2 }", "add-two"),
        ("a.compensate: { output: 2 }", "has no compensation"),
        ("a: { fail: { code: declined } }", "no failure with the code `declined`"),
        ("a: { inDoubt: true }", "never in doubt"),
    ];
    for (mock, words) in cases {
        let tests = format!("tests:\n  - name: t\n    mock: {{ {mock} }}\n    expect: {{ status: completed }}");
        let Err(Error::Refused(found)) = lab.tenant.test("flow", &tests, TestOptions::default()).await else {
            panic!("{mock}")
        };
        has!(found, [{ "line": 3, "message": format!("~{words}") }]);
    }
}

#[tokio::test]
async fn a_check_that_could_never_fail_is_refused_or_warned_of() {
    let lab = Lab::local().await;
    lab.deploy(
        "flow",
        &format_2("steps: [{ id: a, forEach: [1], uses: add.add-one, with: { n: 1 } }]\noutput: { total: 1 }"),
    )
    .await;
    let test = async |keys: &str| {
        lab.tenant.test("flow", &format!("tests: [{{ name: t, {keys} }}]"), TestOptions::default()).await
    };
    for expect in ["that: []", "output: { totl: null }", "steps: { a.fallback: null }", "requests: [{ bdoy: null }]"] {
        assert!(matches!(test(&format!("expect: {{ {expect} }}")).await, Err(Error::Refused(_))), "{expect}");
    }
    assert!(!test("expect: { steps: {} }").await.unwrap().has_passed());
    let unused =
        test("mock: { 'a[7]': { output: 1 } }, http: [{ url: /a }], expect: { status: completed }").await.unwrap();
    has!(unused.tests, [{ "problems": [], "warnings": [{}, {}] }]);
}

const GATE: &str = "
format: 2
name: gate
input: { n: u32 }
steps:
  - { id: ask, if: input.n > 10, wait: { signal: go, timeout: 3d } }
  - { id: done, set: { n: '{input.n}' } }
";

const GATE_TESTS: &str = "flow: gate.yaml
tests:
  - { name: small, input: { n: 1 }, expect: { record: { n: 1 } } }
";

#[test]
fn a_failure_shows_the_difference_and_the_way_and_sets_the_exit_status() {
    let cli = Cli::default();
    let wrong = "  - name: <large> & late\n    input: { n: 11 }\n    expect:\n      status: completed\n      that: record.n == 11\n";
    cli.write("flows/gate.yaml", GATE)
        .write("flows/gate.test.yaml", format!("\u{feff}{GATE_TESTS}{wrong}").replace('\n', "\r\n"));

    let said = cli.run(&["test", "--junit", "out.xml"]).exits(1);
    for words in
        ["gate.test.yaml:7: `status`: expected \"completed\", found \"failed\"", "✗ ask: ", "passed: 1. Failed: 1."]
    {
        assert!(said.out.contains(words), "{}", said.out);
    }
    let xml = std::fs::read_to_string(cli.path("out.xml")).unwrap();
    assert!(xml.contains(r#"tests="2" failures="1""#) && xml.contains("&lt;large&gt; &amp; late"), "{xml}");
    has!(cli.run(&["test", "--filter", "small", "--json"]).exits(0).json(), { "passed": 1, "failed": 0 });
    cli.run(&["test", "--filter", "nothing"]).exits(2);

    cli.write("flows/stale.test.yaml", GATE_TESTS.replace("n: 1 }, expect", "n: one }, expect"));
    has!(cli.run(&["test", "--json"]).exits(2).json(), { "passed": 1, "failed": 1, "refused": 1 });
}

#[test]
fn the_tests_that_missing_prints_pass_and_reach_the_other_endings() {
    let cli = Cli::default();
    cli.write("gate.yaml", GATE).write("gate.test.yaml", GATE_TESTS);
    let out = cli.run(&["test", "--missing"]).exits(0).out;
    let drafts = out.split_once("gate.test.yaml:\n").unwrap().1.split_once("\nTests passed").unwrap().0;
    cli.write("gate.test.yaml", format!("{GATE_TESTS}{drafts}"));
    let endings: Value = cli.run(&["test", "--json"]).exits(0).json()["files"][0]["endings"].take();
    let reached = |status| json!({ "status": status, "reached": true });
    has!(endings, [reached("completed"), reached("failed"), reached("cancelled")]);
}
