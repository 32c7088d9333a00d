//! Mistakes that are easy to make in a flow or a policy, and what Stepbox says of them.

use rustix::process::Signal;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use stepbox::Policy;
use stepbox_tests::{Lab, Mock, Reply, Server, format_2, has};

/// The lines of a hook whose URL ends in `the-secret-path`.
fn hook_grant() -> String {
    format!("[triggers.hooks.push]\nflow = 'flow'\nsha256 = '{}'\n", hex::encode(Sha256::digest("the-secret-path")))
}

async fn lab() -> (Mock, Lab) {
    let mock = Mock::start().await;
    let lab = Lab::new(&(mock.policy() + &hook_grant())).await;
    (mock, lab)
}

async fn diagnostics(lab: &Lab, text: &str) -> Value {
    match lab.try_deploy("flow", text).await {
        Ok(deployed) => json!(deployed.diagnostics),
        Err(stepbox::Error::Refused(found)) => json!(found),
        Err(other) => panic!("{other}"),
    }
}

fn setting(value: &str) -> String {
    format_2(&format!("- {{ id: a, set: {{ page: 1 }} }}\n- {{ id: b, set: {{ page: 2, other: {} }} }}", json!(value)))
}

#[tokio::test]
async fn an_expression_without_braces_gets_a_warning_wherever_it_stands() {
    let (_mock, lab) = lab().await;
    for text in [
        "record.page + 1",
        "record.page",
        "record.other + 1",
        "record.pgae * 2",
        "input.sku",
        "input['first name']",
        "steps.a",
        "vars.api",
        "run.id",
        "size(input.lines)",
    ] {
        let help = format!("to use its value, write `\"{{{text}}}\"`");
        has!(diagnostics(&lab, &setting(text)).await, [{ "code": "looks-like-expression", "help": help }]);
    }
    for flow in [
        "- { id: a, forEach: [1], http: { url: '{vars.api}', query: { n: item } } }",
        "output: { n: input.n }\nsteps: [{ id: a, set: {} }]",
        "labels: { n: input.n }\nsteps: [{ id: a, set: {} }]",
        "triggers: [{ hook: push, input: { n: request.body.n } }]\nsteps: [{ id: a, set: {} }]",
    ] {
        has!(diagnostics(&lab, &format_2(flow)).await, [{ "code": "looks-like-expression", "severity": "warning" }]);
    }
    has!(diagnostics(&lab, "- { id: a, set: { n: input.n + 1 } }").await, [{ "help": "~add `format: 2`" }]);
}

#[tokio::test]
async fn ordinary_text_gets_no_warning_and_one_can_be_allowed() {
    let (_mock, lab) = lab().await;
    for text in [
        "error",
        "input",
        "item",
        "item in stock",
        "item.created",
        "record.updated",
        "input.csv",
        "input.tar.gz",
        "input.csv (raw)",
        "error.log",
        "run.sh",
        "input/output",
        "steps.example.com",
        "Check the input. Then try again.",
        "{'input.sku'}",
    ] {
        assert_eq!(diagnostics(&lab, &setting(text)).await, json!([]), "{text}");
    }
    let allowed = setting("input.sku") + "allow: [{ code: looks-like-expression, step: b, owner: me }]";
    assert_eq!(diagnostics(&lab, &allowed).await, json!([]));
}

#[tokio::test]
async fn a_header_name_with_capitals_gets_a_warning() {
    let (_mock, lab) = lab().await;
    let hook = |keys: &str| format_2(&format!("triggers: [{{ hook: push, {keys} }}]\nsteps: [{{ id: a, set: {{}} }}]"));
    for flow in [
        hook("if: request.headers.X-GitHub-Event == 'push'"),
        hook("dedupe: \"{request.headers['X-GitHub-Event']}\""),
        format_2(
            "- { id: a, http: { url: '{vars.api}' } }\n- { id: b, set: { n: '{steps.a.headers.X-GitHub-Event}' } }",
        ),
        "triggers: [{ hook: push }]\nsteps: [{ id: a, set: { n: '{input.headers.X-GitHub-Event}' } }]".into(),
    ] {
        let expected = json!({ "code": "header-name-case", "severity": "warning", "help": "write `x-github-event`" });
        has!(diagnostics(&lab, &flow).await, [expected]);
    }
    for flow in [
        hook("if: request.headers.x-github-event == request.body.headers.Event"),
        format_2("- { id: a, set: { n: '{input.headers.Title}' } }"),
    ] {
        assert_eq!(diagnostics(&lab, &flow).await, json!([]), "{flow}");
    }
}

#[tokio::test]
async fn a_map_that_may_be_null_has_a_type() {
    let (mock, lab) = lab().await;
    let flow = |ty: &str| {
        format_2(&format!(
            "input: {{ assignee: '{ty}' }}\nsteps: [{{ id: a, set: {{ login: \"{{input.assignee.login ?? 'nobody'}}\" }} }}]"
        ))
    };
    lab.deploy("flow", &flow("option<{ login: string, teams: option<[{ id: u8, name: string }]> }>")).await;
    for (input, login) in [
        (json!({ "assignee": { "login": "ada", "teams": [{ "id": 1, "name": "a" }] } }), "ada"),
        (json!({ "assignee": null }), "nobody"),
        (json!({}), "nobody"),
    ] {
        has!(lab.finished(&lab.start("flow", input).await).await, { "record": { "login": login } });
    }
    for (ty, words) in [
        ("option<{ login }>", "~is not a field"),
        ("option<{ login: string, login: u8 }>", "~given twice"),
        ("option<{ login: strng }>", "~did you mean `string`"),
        ("option<object>", "~is not a type"),
    ] {
        has!(diagnostics(&lab, &flow(ty)).await, [{ "message": words, "help": "~option<{ name: string }>" }]);
    }
    let old = "input: { a: 'option<{ b: u8 }>' }\nsteps: [{ id: a, set: {} }]";
    has!(diagnostics(&lab, old).await, [{ "code": "needs-format-2" }]);

    mock.script("/issue", 200, json!({ "assignee": { "login": "ada", "id": 7 } }));
    let get = "- { id: a, http: { url: '{vars.api}/issue', type: { assignee: 'option<{ login: string }>' } } }";
    let run = lab.run(&format_2(get)).await;
    assert_eq!(run["steps"][0]["output"]["body"], json!({ "assignee": { "login": "ada" } }));
}

#[tokio::test]
async fn a_write_whose_answer_has_the_wrong_type_parks_and_says_so() {
    let (mock, lab) = lab().await;
    mock.script("/new", 201, json!({ "id": 7 }));
    let run =
        lab.run(&format_2("- { id: a, http: { method: POST, url: '{vars.api}/new', type: { id: string } } }")).await;
    let message = "~but its output cannot be used: the answer has the status 201, but its body does not fit `type`";
    has!(run, { "status": "parked", "error": { "code": "in-doubt", "inDoubt": true, "message": message } });
    assert!(!run["error"]["message"].as_str().unwrap().contains("cut short"));
}

#[test]
fn a_top_level_key_under_a_table_of_a_policy_is_told_where_it_belongs() {
    let refusal = |text: String| Policy::from_toml(&text).unwrap_err().to_string();
    let http = "[[http]]\norigin = 'https://example.com'\neffects = ['http-read']\n";
    for table in [&hook_grant(), "[limits]\n", "[secrets]\n", http] {
        let why = refusal(format!("{table}effects = ['kv-read']\n"));
        assert!(why.contains("`effects` belongs at the top"), "{why}");
    }
    assert!(refusal("[limits]\nvars = { a = 1 }".into()).contains("`vars` belongs at the top"));
    assert!(!refusal(format!("{}effects = ['kv-reed']", "[components.a]\n")).contains("belongs at the top"));
}

#[tokio::test]
async fn a_hook_that_refuses_a_request_says_why_and_logs_it_once() {
    let mut server = Server::start("", &[]).await;
    let steps = "steps: [{ id: a, set: {} }]";
    server.cli.write("flow.yaml", format_2(&format!("triggers: [{{ hook: push, if: request.body.n > 0 }}]\n{steps}")));
    assert!(server.cli.run(&["hook", "push", "--flow", "flow"]).exits(0).err.contains("SIGHUP"));
    server.cli.write("policies/acme.toml", hook_grant() + &stepbox_tests::tokens("acme"));
    assert!(server.command(&["deploy", "flow.yaml"]).exits(2).err.contains("SIGHUP"));
    server.process.signal(Signal::HUP);
    server.process.says("reloaded the policies").await;

    let post =
        async |path: &str| Reply::of(server.request(&format!("POST /v1/hooks/{path}")).body("{}")).await.unwrap();
    has!(post("another-path").await.is(404), { "detail": "there is no such hook" });
    has!(post("the-secret-path").await.is(404), { "detail": "~flow is not deployed" });
    server.deploy("flow", steps).await;
    has!(post("the-secret-path").await.is(404), { "detail": "~has no trigger for it" });
    server.command(&["deploy", "flow.yaml"]).exits(0);
    for _ in 0..5 {
        post("the-secret-path").await.is(400);
    }

    let log = server.process.log();
    let lines: Vec<_> = log.lines().filter(|line| line.contains("a hook refused a request")).collect();
    has!(lines, ["~status=404", "~hook=\"push\" flow=\"flow\" status=400"]);
    assert!(!log.contains("the-secret-path"), "{log}");
}
