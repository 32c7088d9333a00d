//! An answer that was given to one question never answers another.

use futures_util::future::join_all;
use serde_json::{Value, json};
use stepbox::{Error, LinkState, RunFilter, StepRef, Verdict};
use stepbox_tests::{Behaviour, FaultyServer, Lab, Postgres, Reply, Server, has, until};

/// Two approvals in a row under one signal. `first` is more keys for the first wait.
fn two_stages(first: &str) -> String {
    format!(
        "- {{ id: ask-lead, set: {{ lead: '{{signals.approval.url}}' }} }}
- {{ id: lead, wait: {{ signal: approval, {first} }} }}
- {{ id: ask-director, set: {{ director: '{{signals.approval.url}}' }} }}
- {{ id: director, wait: {{ signal: approval }} }}"
    )
}

const TIMES_OUT: &str = "timeout: 1ms, onTimeout: ask-director";

fn token<'a>(run: &'a Value, field: &str) -> &'a str {
    run["record"][field].as_str().unwrap().rsplit('/').next().unwrap()
}

fn awaits_director() -> Value {
    json!({ "status": "waiting", "stepCount": 4 })
}

#[tokio::test]
async fn a_link_dies_with_its_wait_however_that_ends() {
    let lab = Lab::local().await;
    for (keys, state) in [(TIMES_OUT, LinkState::Expired), ("", LinkState::Answered)] {
        let id = lab.begin(&two_stages(keys)).await;
        if keys.is_empty() {
            lab.tenant.signal(&id, "approval", json!("by an operator")).await.unwrap();
        }
        let run = lab.reaches(&id, awaits_director()).await;
        let late = lab.host.use_signal_link(token(&run, "lead"), json!("late")).await;
        assert!(matches!(late, Err(Error::NotFound(_))));
        assert_eq!(lab.host.signal_link_state(token(&run, "lead")).await.unwrap(), state);

        lab.host.use_signal_link(token(&run, "director"), json!("yes")).await.unwrap();
        has!(lab.finished(&id).await["steps"][3], { "output": "yes" });
        assert_eq!(lab.host.signal_link_state(token(&run, "lead")).await.unwrap(), state);
    }
}

#[tokio::test]
async fn a_link_that_is_used_before_its_wait_opens_answers_that_wait_and_no_other() {
    let lab = Lab::local().await;
    let steps = two_stages("").replace("- { id: lead,", "- { id: pause, wait: { signal: go } }\n- { id: lead,");
    let id = lab.begin(&steps).await;
    let run = lab.reaches(&id, json!({ "awaiting": ["go"] })).await;
    lab.host.use_signal_link(token(&run, "lead"), json!("early")).await.unwrap();
    assert!(lab.host.use_signal_link(token(&run, "lead"), json!("again")).await.is_err());
    lab.tenant.signal(&id, "go", Value::Null).await.unwrap();
    has!(lab.tenant.run(&id).await.unwrap(), { "status": "waiting", "steps": [{}, {}, { "output": "early" }, {}, { "output": null }] });
}

#[tokio::test]
async fn a_links_page_says_what_became_of_it() {
    let server = Server::start("", &[]).await;
    server.deploy("flow", &two_stages(TIMES_OUT)).await;
    let id = server.begin("flow", json!({})).await;
    let made = async || Some(server.get(&format!("/v1/runs/{id}")).await).filter(|run| run["stepCount"] == 4);
    let run = until("the director is asked", made).await;
    let press = async |url: String| {
        let page = Reply::of(server.client.post(url).header("accept", "text/html").body("true")).await.unwrap().text;
        page.split(['<', '>']).skip_while(|part| *part != "h1").nth(1).unwrap().to_owned()
    };
    let url = |field: &str| run["record"][field].as_str().unwrap().to_owned();
    assert_eq!(press(url("lead")).await, "Expired");
    assert_eq!(press(url("director") + "0").await, "Not valid");
    let mut double_tap = join_all([press(url("director")), press(url("director"))]).await;
    double_tap.sort();
    assert_eq!(double_tap, ["Already answered", "Sent"]);
    assert_eq!(press(url("director")).await, "Already answered");
}

#[tokio::test]
async fn a_signal_that_comes_twice_under_one_key_is_delivered_once() {
    let server = Server::start("", &[]).await;
    server.deploy("flow", &two_stages("")).await;
    let id = server.begin("flow", json!({})).await;
    let send = async |payload: &'static str| {
        let request = server.request(&format!("POST /v1/runs/{id}/signals/approval")).bearer_auth("acme-admin");
        Reply::of(request.header("idempotency-key", "k").body(payload)).await.unwrap()
    };
    for reply in join_all([send("true"), send("true")]).await {
        has!(reply.is(200), awaits_director());
    }
    has!(send("false").await.is(409), { "detail": "~another request" });
    let again = server.command(&["runs", "signal", &id, "approval", "true", "--idempotency-key", "k", "--json"]);
    has!(again.exits(0).json(), { "status": "waiting", "actions": [{}] });
}

#[tokio::test]
async fn a_signal_that_names_its_wait_is_refused_unless_that_is_open() {
    let server = Server::start("", &[]).await;
    server.deploy("flow", &two_stages("")).await;
    let id = server.begin("flow", json!({})).await;
    let send = async |query: &str| server.send(&format!("POST /v1/runs/{id}/signals/approval?{query}"), "1").await;
    for closed in ["step=director", "step=lead&visit=2", "step=ask-lead"] {
        send(closed).await.is(409);
    }
    send("visit=1").await.is(400);
    has!(send("step=lead&visit=1").await.is(200), awaits_director());
    send("step=lead&visit=1").await.is(409);
    let last =
        server.command(&["runs", "signal", &id, "approval", "1", "--step", "director", "--visit", "1", "--json"]);
    has!(last.exits(0).json(), { "status": "completed" });
}

#[tokio::test]
async fn a_signal_reaches_the_wait_that_it_names_among_several() {
    let lab = Lab::local().await;
    let branches = "{ a: [{ id: a, wait: { signal: go } }], b: [{ id: b, wait: { signal: go } }] }";
    let id = lab.begin(&format!("- {{ id: both, parallel: {{ branches: {branches} }} }}")).await;
    lab.tenant.signal_step(&id, "go", StepRef::new("b"), "for b").await.unwrap();
    has!(lab.tenant.run(&id).await.unwrap().steps, [{}, { "status": "waiting" }, { "output": "for b" }]);
}

#[tokio::test]
async fn every_operation_takes_effect_once_under_its_key_also_after_a_restart() {
    let database = Postgres::start().await;
    for url in [None, Some(&*database.url)] {
        let lab = Lab::on(url).await;
        let id = lab.begin("- { id: a, uses: keys.run, with: { ops: [[trap]] } }").await;
        let once = |lab: &Lab, key: &str| lab.tenant.clone().with_idempotency_key(key);
        for _ in 0..2 {
            lab.finished(&id).await;
            once(&lab, "resume").resume(&id, true).await.unwrap();
            lab.finished(&id).await;
            once(&lab, "resolve").resolve(&id, None, Verdict::Retry).await.unwrap();
        }
        has!(lab.finished(&id).await["steps"], [{ "attempts": [{}, {}, {}] }]);
        once(&lab, "cancel").cancel(&id).await.unwrap();

        let lab = lab.restart().await;
        once(&lab, "cancel").cancel(&id).await.unwrap();
        let rerunner = once(&lab, "rerun");
        let reruns = join_all((0..5).map(async |_| rerunner.rerun(&id).await.unwrap().id().to_owned())).await;
        assert!(reruns.iter().all(|rerun| *rerun == reruns[0]));
        assert_eq!(lab.tenant.runs(&RunFilter::default()).await.unwrap().runs.len(), 2);
        assert_eq!(lab.tenant.run(&id).await.unwrap().actions.len(), 4);
        assert!(matches!(once(&lab, "").cancel(&id).await, Err(Error::Invalid(_))));
    }
}

#[tokio::test]
async fn a_verdict_that_names_its_item_never_lands_on_another_or_on_a_refund() {
    let bank = FaultyServer::start(|_, _| Behaviour::hang_up()).await;
    let server = Server::start(&bank.policy(), &[]).await;
    let post = |path| format!("uses: outside.run, with: {{ ops: [[post, '{{vars.api}}/{path}', '']] }}");
    let pay = format!("{{ id: pay, forEach: [1, 2], {}, compensate: {{ {} }} }}", post("pay"), post("refund"));
    server.deploy("flow", &format!("[{pay}, {{ id: stop, fail: no }}]")).await;
    let id = server.run("flow", json!({})).await["id"].as_str().unwrap().to_owned();
    let resolve = async |item: u32| {
        let body = json!({ "verdict": "succeeded", "output": [item], "step": "pay", "visit": 1, "item": item });
        server.send(&format!("POST /v1/runs/{id}/resolve?wait=1m"), body.to_string()).await
    };
    has!(resolve(1).await.is(200)["steps"], [{ "status": "parked" }, { "output": [1] }]);
    has!(resolve(1).await.is(409), { "detail": "~item 0 of visit 1 of step `pay` is" });
    has!(resolve(0).await.is(200)["steps"][0], { "compensation": { "status": "parked" } });
    has!(resolve(0).await.is(409), { "detail": "~the compensation of item 0" });

    let shown = server.command(&["runs", "show", &id]).exits(0);
    let flags = ["--step", "pay", "--visit", "1", "--item", "0", "--compensation"];
    assert!((shown.out + &shown.err).contains(&flags.join(" ")));
    server.command(&[&["runs", "resolve", &id, "--succeeded"], &flags[..]].concat()).exits(0);
    has!(server.get(&format!("/v1/runs/{id}")).await["steps"][0], { "status": "compensated" });
}

#[tokio::test]
async fn a_rerun_is_recorded_on_its_original_which_a_bulk_resume_then_leaves_alone() {
    let lab = Lab::local().await;
    let id = lab.begin("- { id: a, uses: keys.run, with: { ops: [[fail, permanent]] } }").await;
    lab.finished(&id).await;
    let rerun = lab.tenant.rerun(&id).await.unwrap().finished().await.unwrap().id;
    has!(lab.tenant.run(&id).await.unwrap().actions, [{ "action": format!("rerun as {rerun}") }]);
    for dry_run in [true, false] {
        let resumed = lab.tenant.resume_all(&RunFilter::default(), false, dry_run).await.unwrap();
        assert_eq!(resumed.resumed, [&*rerun]);
        assert!(resumed.skipped[&id].contains(&rerun));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_signal_through_another_host_lets_the_attempt_under_way_finish() {
    let database = Postgres::start().await;
    let site = FaultyServer::start(|_, _| Behaviour::SendLate(stepbox_tests::http_response(200, &[], ""))).await;
    let holder = Server::start(&site.policy(), &["--database", &database.url]).await;
    let other = Server::start(&site.policy(), &["--database", &database.url]).await;
    let steps =
        "[{ id: a, uses: reads.run, with: { ops: [[fetch, '{vars.api}/slow']] } }, { id: b, wait: { signal: go } }]";
    holder.deploy("flow", steps).await;
    let id = holder.begin("flow", json!({})).await;
    site.has_seen("/slow").await;

    let route = format!("POST /v1/runs/{id}/signals/go?wait=1m");
    let release_later = async {
        // Long enough for the holder to be asked many times. The test cannot fail for its being too short.
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        site.release();
    };
    let (reply, ()) = tokio::join!(other.send(&route, "1"), release_later);
    has!(reply.is(200), { "status": "completed" });
    assert_eq!(site.seen().len(), 1);
}
