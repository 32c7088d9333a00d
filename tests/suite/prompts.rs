//! What a wait asks of a person, and the page that asks it.

use serde_json::{Value, json};
use stepbox::Error;
use stepbox_tests::{Lab, Reply, Server, format_2, has};

use crate::stores::on_both;

on_both! {
    a_prompt_is_filled_in_when_its_wait_opens_and_outlasts_a_restart
}

const LINK: &str = "- { id: link, set: { url: '{signals.go.url}' } }";

fn token_of(run: &Value) -> &str {
    run["record"]["url"].as_str().unwrap().rsplit('/').next().unwrap()
}

async fn a_prompt_is_filled_in_when_its_wait_opens_and_outlasts_a_restart(lab: Lab) {
    let steps = format!("{LINK}\n- {{ id: ask, wait: {{ signal: go, prompt: 'Pay {{input.who}}?' }} }}");
    lab.deploy("flow", &format_2(&steps)).await;
    let short = lab.start("flow", json!({ "who": "Ada" })).await;
    let long = lab.start("flow", json!({ "who": "x".repeat(20_000) })).await;
    for id in [&short, &long] {
        lab.reaches(id, json!({ "status": "waiting" })).await;
    }

    let lab = lab.restart().await;
    let run = json!(lab.tenant.run(&short).await.unwrap());
    has!(run["steps"][1], { "signal": "go", "prompt": "Pay Ada?" });
    assert_eq!(lab.host.signal_link(token_of(&run)).await.unwrap().prompt.as_deref(), Some("Pay Ada?"));
    has!(lab.tenant.run(&long).await.unwrap().steps[1], { "prompt": "~[cut from 20005 bytes]" });

    let failed = lab.finished(&lab.start("flow", json!({})).await).await;
    has!(failed, { "status": "failed", "error": { "step": "ask", "code": "expression" } });
    assert!(lab.host.signal_link(token_of(&failed)).await.is_err());
}

#[tokio::test]
async fn a_prompt_is_checked() {
    let lab = Lab::local().await;
    for (text, code) in [
        ("- { id: a, wait: { signal: go, prompt: Well? } }".into(), "needs-format-2"),
        (format_2("- { id: a, wait: { for: 1s, prompt: Well? } }"), "invalid-value"),
        (format_2("- { id: a, wait: { signal: go, prompt: '{steps.nowhere}' } }"), "unknown-step"),
    ] {
        let Err(Error::Refused(found)) = lab.try_deploy("flow", &text).await else { panic!("{text} is accepted") };
        has!(found, [{ "code": code }]);
    }
}

#[tokio::test]
async fn a_links_page_reads_each_kind_of_answer_and_hides_secrets() {
    let server = Server::with("[secrets]\nkey = { env = 'KEY' }\n", |cli, serve| {
        let mut command = cli.command(serve);
        command.env("KEY", "hunter2-hunter2");
        command
    })
    .await;
    let ty = "{ ok: bool, urgent: bool, tags: [string], share: f64, note: option<string> }";
    let steps = format!("{LINK}\n- {{ id: ask, wait: {{ signal: go, prompt: 'Use {{input}}?', type: {ty} }} }}");
    server.deploy("flow", &format_2(&steps)).await;
    let id = server.begin("flow", json!("<hunter2-hunter2>")).await;
    let run = server.get(&format!("/v1/runs/{id}")).await;
    let path = format!("/v1/signals/{}", token_of(&run));
    let page = server.send(&format!("GET {path}"), "").await.text;
    assert!(page.contains("Use &#60;") && !page.contains("hunter2") && !run.to_string().contains("hunter2"), "{page}");
    // Two buttons could answer only one of its two questions.
    assert!(page.contains("<button>Send</button>") && page.contains(r#"type="radio" name="urgent""#), "{page}");

    let post = async |body: &'static str| {
        let request = server.request(&format!("POST {path}")).header("accept", "text/html");
        Reply::of(request.header("content-type", "application/x-www-form-urlencoded").body(body)).await.unwrap()
    };
    let mistaken = post("ok=true&share=1,5&note=kept").await;
    assert_eq!(mistaken.status, 400);
    for words in ["Choose yes or no.", "with no comma", "kept</textarea>", r#"value="true" required checked"#] {
        assert!(mistaken.text.contains(words), "{words}: {}", mistaken.text);
    }
    post("ok=true&urgent=false&share=+1.5&tags=a%0D%0A%0D%0Ab+c&note=").await.is(200);
    let payload = json!({ "ok": true, "urgent": false, "tags": ["a", "b c"], "share": 1.5, "note": null });
    assert_eq!(server.get(&format!("/v1/runs/{id}?wait=1m")).await["steps"][1]["output"], payload);
}
