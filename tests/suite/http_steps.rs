//! The `http` step.

use serde_json::{Value, json};
use stepbox::Verdict;
use stepbox_tests::{Behaviour, FaultyServer, Lab, Mock, format_2, has};

async fn set_up() -> (Mock, Lab) {
    let mock = Mock::start().await;
    let lab = Lab::new(&mock.policy()).await;
    (mock, lab)
}

async fn run(lab: &Lab, text: &str, input: Value) -> Value {
    lab.deploy("flow", &format_2(text)).await;
    lab.finished(&lab.start("flow", input).await).await
}

#[tokio::test]
async fn a_value_stays_one_part_of_a_url_or_its_query() {
    let (mock, lab) = set_up().await;
    let text = "
        - id: a
          http:
            url: '{vars.api}/c/{input.id}/x?first={input.id}'
            query: { q: '{input.id}', none: null, tags: [a, 1.10], on: true }
            headers: { X-Id: 'n {input.n}', X-None: null }";
    has!(run(&lab, text, json!({ "id": "a/../b?c=d&é #%", "n": 1 })).await, { "status": "completed" });
    let encoded = "a%2F..%2Fb%3Fc%3Dd%26%C3%A9%20%23%25";
    let query = format!("first={encoded}&q=a%2F..%2Fb%3Fc%3Dd%26%C3%A9+%23%25&tags=a&tags=1.10&on=true");
    has!(mock.seen(), [{ "method": "GET", "path": format!("/c/{encoded}/x"), "query": query, "headers": { "x-id": "n 1", "x-none": null } }]);

    for id in [json!("."), json!(".."), json!(""), json!(null), json!(["a"])] {
        let error = json!({ "class": "permanent", "code": "expression", "message": "~cannot be a part of a URL" });
        has!(run(&lab, text, json!({ "id": id, "n": 1 })).await, { "status": "failed", "error": error });
    }
    has!(run(&lab, text, json!({ "id": "a", "n": "1\r\nX-Admin: 1" })).await["error"], { "code": "invalid" });
    assert_eq!(mock.seen().len(), 1);
}

#[tokio::test]
async fn a_body_is_json_a_form_text_or_bytes() {
    let (mock, lab) = set_up().await;
    let text = "
        - { id: a, http: { method: post, url: '{vars.api}', json: { n: 1.10, text: '{input.text}' } } }
        - { id: b, http: { method: PUT, url: '{vars.api}', form: { text: '{input.text}', none: null } } }
        - { id: c, http: { method: PATCH, url: '{vars.api}', body: '<a>{input.text}', headers: { Content-Type: text/csv } } }
        - { id: d, http: { method: POST, url: '{vars.api}', body: \"{base64.decode('AP8=')}\" } }";
    has!(run(&lab, text, json!({ "text": "a&\"b" })).await, { "status": "completed" });
    has!(mock.seen(), [
        { "method": "POST", "body": r#"{"n":1.10,"text":"a&\"b"}"#, "headers": { "content-type": "application/json", "idempotency-key": "~-" } },
        { "method": "PUT", "body": "text=a%26%22b", "headers": { "content-type": "application/x-www-form-urlencoded" } },
        { "method": "PATCH", "body": "<a>a&\"b", "headers": { "content-type": "text/csv" } },
        { "headers": { "content-type": "application/octet-stream" } },
    ]);
    assert_eq!(mock.seen()[3].bytes[..], [0, 255]);
}

#[tokio::test]
async fn a_response_is_parsed_by_its_content_and_checked_against_the_type() {
    let (mock, lab) = set_up().await;
    let body_of = async |keys: &str, status, content_type, body: &[u8]| {
        mock.script_raw("/", status, &[("Content-Type", content_type), ("Link", "a"), ("Link", "b")], body);
        let mut run = run(&lab, &format!("- {{ id: a, http: {{ url: '{{vars.api}}', {keys} }} }}"), json!({})).await;
        if run["status"] != "completed" {
            return run["error"].take();
        }
        has!(run["steps"][0]["output"], { "status": status, "headers": { "link": "a, b" } });
        run["steps"][0]["output"]["body"].take()
    };
    assert_eq!(body_of("", 200, "application/problem+json; charset=utf-8", "\u{feff}12".as_bytes()).await, 12);
    assert_eq!(body_of("", 200, "text/plain", b"12").await, "12");
    assert_eq!(body_of("", 200, "text/plain", b" [12]").await, json!([12]));
    assert_eq!(body_of("", 204, "application/json", b"").await, json!(null));
    assert_eq!(body_of("type: string", 200, "application/json", b"[12]").await, "[12]");
    assert_eq!(body_of("type: 'list<u8>'", 200, "image/png", &[0, 255]).await, "AP8=");
    assert_eq!(body_of("type: [{ n: u8 }]", 200, "text/plain", br#"[{"n": 1, "new": 2}]"#).await, json!([{ "n": 1 }]));
    assert_eq!(body_of("accept: [404]", 404, "text/plain", b"gone").await, "gone");
    assert_eq!(body_of("accept: 404, type: { n: u8 }", 404, "text/plain", b"gone").await, json!(null));
    let mismatch = json!({ "class": "defect", "code": "invalid-output", "message": "~at `n`: `256` is out of range" });
    assert!(stepbox_tests::includes(
        &body_of("type: { n: u8 }", 200, "application/json", br#"{"n": 256}"#).await,
        &mismatch
    ));
    for (status, class) in [
        (400, "permanent"),
        (404, "permanent"),
        (408, "temporary"),
        (409, "temporary"),
        (429, "temporary"),
        (503, "temporary"),
    ] {
        has!(body_of("", status, "text/plain", b"why").await, { "class": class, "code": format!("http-{status}"), "detail": "why" });
    }
}

#[tokio::test]
async fn retry_after_lengthens_the_wait() {
    let (mock, lab) = set_up().await;
    mock.script_raw("/", 429, &[("Retry-After", "3600")], b"");
    let id = lab.begin(&format_2("- { id: a, http: { url: '{vars.api}' }, retry: { count: 1, every: 1ms } }")).await;
    let run = lab.reaches(&id, json!({ "status": "waiting" })).await;
    has!(run["steps"][0]["attempts"], [{ "error": { "retryAfterMs": 3_600_000 } }]);
}

#[tokio::test]
async fn a_read_can_be_cached_have_a_fallback_or_be_one() {
    let (mock, lab) = set_up().await;
    mock.script("/live", 503, json!(null));
    mock.script("/live", 503, json!(null));
    mock.script("/mirror", 200, json!({ "n": 1, "more": 2 }));
    mock.script("/number", 200, json!(7));
    let text = "
        steps:
          - { id: a, http: { url: '{vars.api}/live', type: { n: u8 } }, fallback: { http: { url: '{vars.api}/mirror' } } }
          - { id: b, http: { url: '{vars.api}/live' }, fallback: { value: { body: [] } } }
          - { id: c, uses: probe.spin, limits: { fuel: 1000 }, fallback: { http: { url: '{vars.api}/number' } } }
          - { id: d, forEach: [x, x, y], concurrency: 1, http: { url: '{vars.api}/{item}' }, cache: { for: 1h } }
        output: ['{steps.a.body}', '{steps.b.body}', '{steps.c}']";
    has!(run(&lab, text, json!({})).await, { "status": "completed", "output": [{ "n": 1, "more": null }, [], 7] });
    let requests = mock.paths().len();
    has!(run(&lab, "- { id: d, http: { url: '{vars.api}/y' }, cache: { for: 1h } }", json!({})).await["steps"], [{ "cached": true }]);
    assert_eq!(mock.paths().len(), requests);
}

#[tokio::test]
async fn a_write_is_undone_by_another() {
    let (mock, lab) = set_up().await;
    let text = "
        - id: a
          http: { method: POST, url: '{vars.api}/charges' }
          compensate: { http: { method: DELETE, url: '{vars.api}/charges/{steps.a.body.id}' } }
        - { id: b, fail: no }";
    has!(run(&lab, text, json!({})).await, { "status": "failed", "unsettled": [], "steps": [{ "status": "compensated" }, {}] });
    has!(mock.seen(), [{ "method": "POST" }, { "method": "DELETE", "path": "/charges/ch_1" }]);
}

#[tokio::test]
async fn a_write_whose_answer_does_not_fit_waits_for_a_person() {
    let (mock, lab) = set_up().await;
    let text = "steps: [{ id: a, http: { method: POST, url: '{vars.api}', type: { n: u8 } }, onError: end }]\noutput: '{steps.a.body.n ?? 0}'";
    let parked = run(&lab, text, json!({})).await;
    has!(parked, { "status": "parked", "error": { "inDoubt": true, "message": "~has the status 200, but its body does not fit" } });
    let id = parked["id"].as_str().unwrap();
    let output = json!({ "status": 200, "headers": {}, "body": { "n": 3 } });
    lab.tenant.resolve(id, None, Verdict::Succeeded(output)).await.unwrap();
    has!(lab.finished(id).await, { "status": "completed", "output": 3 });
    assert_eq!(mock.seen().len(), 1);
}

#[tokio::test]
async fn doubt_is_routed_only_where_the_route_says_so() {
    let server = FaultyServer::start(|_, _| Behaviour::hang_up()).await;
    let lab = Lab::new(&server.policy()).await;
    let post = format!("id: post, http: {{ method: POST, url: '{}' }}", server.url);
    lab.deploy("child", &format!("format: 2\nname: child\nsteps: [{{ {post} }}]")).await;
    let in_branch = format!("id: both, parallel: {{ branches: {{ x: [{{ {post} }}] }} }}");
    for step in [&post, "id: child, flow: child", &in_branch] {
        let flow = |route| {
            format!(
                "flows: {{ child: '' }}\nsteps: [{{ {step}, onError: {route} }}]\noutput: '{{error.inDoubt ?? null}}'"
            )
        };
        has!(run(&lab, &flow("end"), json!({})).await, { "status": "parked", "error": { "class": "defect", "inDoubt": true } });
        let routed = run(&lab, &flow("{ next: end, classes: [temporary], inDoubt: true }"), json!({})).await;
        has!(routed, { "status": "completed", "output": true, "unsettled": [{ "inDoubt": true }] });
    }
    let tolerant = format!("- {{ {post}, forEach: [1], tolerate: 100% }}");
    has!(run(&lab, &tolerant, json!({})).await, { "status": "parked", "error": { "inDoubt": true } });
}

#[tokio::test]
async fn the_policy_holds_for_each_request_and_a_guest_cannot_add_one() {
    let (mock, lab) = set_up().await;
    let other = Mock::start().await;
    let denied = json!({ "status": "parked", "error": { "code": "denied" } });
    assert!(stepbox_tests::includes(
        &run(&lab, "- { id: a, http: { url: '{input.url}' } }", json!({ "url": other.url })).await,
        &denied
    ));

    let request = json!({ "url": mock.url });
    for step in [
        json!({ "id": "b", "http": request }),
        json!({ "id": "b", "uses": "stages.run", "with": { "ops": [] }, "compensate": { "http": request } }),
        json!({ "id": "b", "uses": "stages.run", "with": { "ops": [] }, "effects": [], "fallback": { "http": request } }),
        json!({ "id": "b", "parallel": { "branches": { "x": [{ "id": "c", "http": request }] } } }),
    ] {
        let run =
            run(&lab, "- { id: a, uses: stages.run, with: '{input}' }", json!({ "ops": [["append", [step]]] })).await;
        has!(run["error"], { "class": "defect", "detail": "~an added step may not use `http`" });
    }
    assert!(mock.seen().is_empty() && other.seen().is_empty());
}

#[tokio::test]
async fn placeholders_that_are_empty_cannot_make_dots_of_a_segment() {
    let (mock, lab) = set_up().await;
    for segment in ["{input.a}.{input.b}", "{input.a}..{input.b}", "%2E{input.a}", "{input.a}{input.b}?x=1"] {
        let text = format!("- {{ id: a, http: {{ method: DELETE, url: '{{vars.api}}/files/{segment}' }} }}");
        has!(run(&lab, &text, json!({ "a": "", "b": "" })).await["error"], { "code": "expression", "message": "~a segment" });
    }
    assert_eq!(mock.seen().len(), 0);
}

#[tokio::test]
async fn text_keeps_its_spelling_and_its_charset_and_a_refusal_gives_its_reason() {
    let (mock, lab) = set_up().await;
    mock.script_raw("/a", 200, &[("content-type", "text/plain; charset=ISO-8859-1")], b"caf\xe9");
    mock.script("/b", 422, json!({ "error": "no stock" }));
    let text = "
        - { id: a, http: { url: '{vars.api}/a', query: { h: 0x1F, n: [1_000] } } }
        - { id: b, http: { url: '{vars.api}/b' } }";
    has!(run(&lab, text, json!({})).await, {
        "steps": [{ "output": { "body": "café" } }, { "error": { "message": r#"~422: {"error":"no stock"}"# } }],
    });
    assert_eq!(mock.seen()[0].query, "h=0x1F&n=1_000");

    mock.script_raw("/c", 307, &[], b"");
    let moved = run(&lab, "- { id: a, http: { method: POST, url: '{vars.api}/c' } }", json!({})).await;
    has!(moved["error"], { "code": "redirected" });
}

#[tokio::test]
async fn resume_repeats_no_write_of_an_item_that_is_past_the_tolerance() {
    let (mock, lab) = set_up().await;
    let child = "
        - { id: charge, http: { method: POST, url: '{vars.api}/charge' } }
        - { id: look, http: { url: '{vars.api}/held', type: { count: u32 } } }
        - { id: more, set: {} }
        finally: [{ id: done, set: {} }]";
    lab.deploy("child", &format!("format: 2\n{}", stepbox_tests::expand("child", child))).await;
    let each = |keys| format!("flows: {{ child: child.yaml }}\nsteps: [{{ id: each, flow: child, {keys} }}]");
    let charges = || mock.paths().iter().filter(|path| *path == "/charge").count();
    mock.release();

    // With nothing left to tolerate, the child parks where it is.
    let parked = run(&lab, &each("forEach: [1], tolerate: 5%"), json!({})).await;
    has!(parked, { "status": "parked" });
    mock.script("/held", 200, json!({ "count": 1 }));
    let id = parked["id"].as_str().unwrap();
    lab.tenant.resume(id, false).await.unwrap();
    has!(lab.finished(id).await, { "status": "completed" });
    assert_eq!(charges(), 1);

    // Both children unwind, and only one is tolerated.
    lab.deploy(
        "child",
        &format!("format: 2\n{}", stepbox_tests::expand("child", &child.replace("set: {} }]", "wait: { for: 2s } }]"))),
    )
    .await;
    let failed = run(&lab, &each("forEach: [1, 2], tolerate: 1"), json!({})).await;
    has!(failed, { "status": "failed", "error": { "message": "~`tolerate` allows no more" } });
    assert!(lab.tenant.resume(failed["id"].as_str().unwrap(), false).await.is_err());
    assert_eq!(charges(), 3);
}

#[tokio::test]
async fn a_branch_cannot_read_another_even_with_a_default() {
    let (_mock, lab) = set_up().await;
    let text = "
        - id: both
          parallel:
            branches:
              a: [{ id: x, http: { url: '{vars.api}' } }]
              b: [{ id: y, http: { method: POST, url: '{vars.api}', json: '{steps.x.status ?? 0}' } }]";
    assert!(lab.try_deploy("flow", &format_2(text)).await.unwrap_err().to_string().contains("depends on timing"));
}
