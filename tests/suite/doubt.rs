//! A run never passes off an outside write of unknown outcome as one that failed.

use serde_json::{Value, json};
use stepbox::{Error, RunFilter, StepRef, Verdict};
use stepbox_tests::{Behaviour, FaultyRelay, FaultyServer, Lab, Server, has, until};

/// A step that posts a charge. `keys` are further keys of it.
fn charge(keys: &str) -> String {
    format!("{{ id: charge, uses: payments.charge, with: {{ api: '{{vars.api}}', cents: 900 }}, {keys} }}")
}

const RETRIED: &str = "idempotent: true, retry: { count: 2, every: 1ms }";

fn paid() -> Behaviour {
    Behaviour::answer(200, &[], r#"{"id": "ch_1"}"#)
}

fn refused(status: u16) -> Behaviour {
    Behaviour::answer(status, &[], "")
}

/// A server that hangs up on its first request, and treats the others as `later` says.
async fn drops_the_first(later: fn(usize) -> Behaviour) -> FaultyServer {
    FaultyServer::start(move |_, earlier| if earlier == 0 { Behaviour::hang_up() } else { later(earlier) }).await
}

#[track_caller]
fn is_parked_in_doubt(run: &Value) {
    has!(run, { "status": "parked", "error": { "code": "in-doubt", "inDoubt": true }, "unsettled": [{ "inDoubt": true }] });
}

#[tokio::test]
async fn a_write_whose_connection_drops_parks_the_run_and_no_resume_repeats_it() {
    let bank = drops_the_first(|_| paid()).await;
    let lab = Lab::new(&bank.policy()).await;
    is_parked_in_doubt(&lab.run(&format!("- {}", charge(""))).await);
    let resumed = lab.tenant.resume_all(&RunFilter::default(), false, false).await.unwrap();
    assert_eq!((resumed.resumed.len(), resumed.skipped.len(), bank.seen().len()), (0, 1, 1));
}

#[tokio::test]
async fn an_idempotent_write_goes_on_after_a_lost_answer_and_its_success_ends_the_doubt() {
    let bank = drops_the_first(|_| paid()).await;
    let run = Lab::new(&bank.policy()).await.run(&format!("- {}", charge(RETRIED))).await;
    has!(run, { "status": "completed", "unsettled": [], "steps": [{ "attempts": [{}, {}] }] });
    let keys: Vec<_> = bank.seen().into_iter().map(|seen| seen.headers["idempotency-key"].clone()).collect();
    assert_eq!(keys[0], keys[1]);
}

#[tokio::test]
async fn a_later_refusal_does_not_end_the_doubt() {
    let refusals: [fn(usize) -> Behaviour; 2] = [|_| refused(503), |_| refused(401)];
    for refusal in refusals {
        let bank = drops_the_first(refusal).await;
        let run = Lab::new(&bank.policy()).await.run(&format!("- {}", charge(RETRIED))).await;
        is_parked_in_doubt(&run);
        has!(run["error"], { "message": "~The step then failed" });
    }
}

#[tokio::test]
async fn an_open_breaker_after_a_timeout_does_not_end_the_doubt() {
    let bank = FaultyServer::start(|_, _| Behaviour::never_answer()).await;
    let breaker = "[components.payments]\nbreaker = { failures = 1, for = '1h' }\n";
    let lab = Lab::new(&format!("{}{breaker}", bank.policy())).await;
    let keys = "idempotent: true, retry: { count: 1, every: 1ms }, limits: { timeout: 2s }";
    let run = lab.run(&format!("- {}", charge(keys))).await;
    is_parked_in_doubt(&run);
    has!(run["steps"][0]["attempts"], [{ "error": { "code": "timeout" } }, { "error": { "code": "breaker-open" } }]);
}

#[tokio::test]
async fn a_cancel_between_two_attempts_parks_a_step_in_doubt_and_a_second_one_lists_its_write() {
    let bank = drops_the_first(|_| paid()).await;
    let lab = Lab::new(&bank.policy()).await;
    let id = lab.begin(&format!("- {}", charge("idempotent: true, retry: { count: 1, every: 1h }"))).await;
    lab.reaches(&id, json!({ "status": "waiting" })).await;
    let lab = lab.restart().await;
    lab.tenant.cancel(&id).await.unwrap();
    is_parked_in_doubt(&lab.finished(&id).await);
    lab.tenant.cancel(&id).await.unwrap();
    has!(lab.finished(&id).await, { "status": "cancelled", "unsettled": [{ "step": "charge", "inDoubt": true }] });
}

/// `classify` makes 409 permanent here, as the helpers of version 0.1 did.
#[tokio::test]
async fn a_409_after_doubt_is_retried_whatever_the_guest_makes_of_it() {
    let step = charge(&format!("{RETRIED}, classify: {{ http-409: permanent }}"));
    let lands = drops_the_first(|earlier| if earlier == 1 { refused(409) } else { paid() }).await;
    let run = Lab::new(&lands.policy()).await.run(&format!("- {step}")).await;
    has!(run, { "status": "completed", "steps": [{ "attempts": [{}, { "error": { "class": "permanent" } }, {}] }] });

    let never_lands = drops_the_first(|_| refused(409)).await;
    is_parked_in_doubt(&Lab::new(&never_lands.policy()).await.run(&format!("- {step}")).await);
    assert_eq!(never_lands.seen().len(), 3);

    let without_doubt = FaultyServer::start(|_, _| refused(409)).await;
    let run = Lab::new(&without_doubt.policy()).await.run(&format!("- {step}")).await;
    has!(run, { "status": "failed", "error": { "code": "http-409" }, "steps": [{ "attempts": [{}] }] });
}

#[tokio::test]
async fn a_guest_that_returns_the_code_in_doubt_is_not_in_doubt() {
    let lab = Lab::local().await;
    let guest = r#"(component
      (core module $m (memory (export "memory") 1) (func (export "f") (result i32) (i32.const 0)) (data (i32.const 0) "\01"))
      (core instance $i (instantiate $m))
      (type $cause (enum "in-doubt"))
      (import "cause" (type $named (eq $cause)))
      (func (export "f") (result (result (error $named))) (canon lift (core func $i "f") (memory (core memory $i "memory")))))"#;
    lab.tenant.upload("g", guest).await.unwrap();
    let builder = |builder: stepbox::HostBuilder| builder.classify(|_, _| Some(stepbox::FailureClass::Defect));
    lab.host.shutdown().await;
    let lab = Lab::open(lab.folder, stepbox::Policy::local(), builder).await;
    let id = lab.begin("components: { g: '' }\nsteps: [{ id: a, uses: g.f }]").await;
    has!(lab.finished(&id).await, { "status": "parked", "error": { "class": "defect", "code": "in-doubt", "inDoubt": null } });
    lab.tenant.resume(&id, false).await.unwrap();
}

#[tokio::test]
async fn a_routed_doubt_is_warned_of_and_kept_until_a_person_settles_it() {
    let bank = drops_the_first(|_| paid()).await;
    let lab = Lab::new(&format!("limits = {{ keep = '100ms' }}\n{}", bank.policy())).await;
    let deployed = lab.try_deploy("flow", &format!("- {}", charge("onError: end"))).await.unwrap();
    has!(deployed.diagnostics, [{ "code": "on-error-takes-doubt", "severity": "warning" }]);
    let in_doubt = lab.start("flow", json!({})).await;
    has!(lab.finished(&in_doubt).await, { "status": "completed", "unsettled": [{ "visit": 1, "inDoubt": true }] });

    let is_swept = async |id: &str| matches!(lab.tenant.run(id).await, Err(Error::NotFound(_))).then_some(());
    let later = lab.start("flow", json!({})).await;
    until("a later run is swept", async || is_swept(&later).await).await;
    assert!(is_swept(&in_doubt).await.is_none());

    let step = StepRef::new("charge").visit(1);
    assert!(matches!(lab.tenant.resolve(&in_doubt, None, Verdict::Failed).await, Err(Error::Conflict(_))));
    assert!(matches!(lab.tenant.resolve_step(&in_doubt, step.clone(), Verdict::Retry).await, Err(Error::Conflict(_))));
    lab.tenant.resolve_step(&in_doubt, step, Verdict::Succeeded(Value::Null)).await.unwrap();
    until("the settled run is swept", async || is_swept(&in_doubt).await).await;
}

#[tokio::test]
async fn a_verdict_that_the_write_did_not_happen_settles_it() {
    let bank = drops_the_first(|_| paid()).await;
    let lab = Lab::new(&bank.policy()).await;
    let id = lab.begin(&format!("- {}", charge(""))).await;
    lab.finished(&id).await;
    lab.tenant.resolve(&id, None, Verdict::Failed).await.unwrap();
    has!(lab.finished(&id).await, { "status": "failed", "unsettled": [], "error": { "code": "resolved" } });
}

#[tokio::test]
async fn a_write_that_a_person_has_confirmed_is_not_repeated_by_a_resume() {
    for (verdict, requests) in [(Verdict::Succeeded(Value::Null), 1), (Verdict::Failed, 2)] {
        let bank = FaultyServer::start(|_, _| refused(504)).await;
        let lab = Lab::new(&bank.policy()).await;
        let id = lab.begin(&format!("- {}", charge(""))).await;
        has!(lab.finished(&id).await, { "status": "failed", "unsettled": [{ "inDoubt": null }] });
        lab.tenant.resolve_step(&id, StepRef::new("charge").visit(1), verdict).await.unwrap();
        lab.tenant.resume_all(&RunFilter::default(), false, false).await.unwrap();
        lab.finished(&id).await;
        assert_eq!(bank.seen().len(), requests);
    }
}

#[tokio::test]
async fn a_retry_leaves_an_idempotent_step_in_doubt() {
    let bank = drops_the_first(|_| refused(401)).await;
    let lab = Lab::new(&bank.policy()).await;
    let id = lab.begin(&format!("- {}", charge("idempotent: true"))).await;
    lab.finished(&id).await;
    lab.tenant.resolve(&id, None, Verdict::Retry).await.unwrap();
    is_parked_in_doubt(&lab.finished(&id).await);
    assert_eq!(bank.seen().len(), 2);
}

#[tokio::test]
async fn a_second_retry_that_names_its_attempt_is_refused() {
    let bank = FaultyServer::start(|_, _| Behaviour::hang_up()).await;
    let lab = Lab::new(&bank.policy()).await;
    let id = lab.begin(&format!("- {}", charge(""))).await;
    lab.finished(&id).await;
    let seen = StepRef::new("charge").visit(1).attempt(1);
    lab.tenant.resolve_step(&id, seen.clone(), Verdict::Retry).await.unwrap();
    is_parked_in_doubt(&lab.finished(&id).await);
    let refusal = lab.tenant.resolve_step(&id, seen, Verdict::Retry).await.unwrap_err();
    assert!(refusal.to_string().contains("now at attempt 2"), "{refusal}");
    assert_eq!(bank.seen().len(), 2);
}

#[tokio::test]
async fn one_cancel_goes_on_without_all_the_items_that_are_in_doubt() {
    let bank = FaultyServer::start(|_, _| Behaviour::hang_up()).await;
    let lab = Lab::new(&bank.policy()).await;
    let id = lab.begin(&format!("- {}", charge("forEach: [1, 2, 3]"))).await;
    has!(lab.finished(&id).await, { "status": "parked" });
    lab.tenant.cancel(&id).await.unwrap();
    let listed = [0, 1, 2].map(|item| json!({ "item": item, "inDoubt": true }));
    has!(lab.finished(&id).await, { "status": "cancelled", "unsettled": listed });
}

#[tokio::test]
async fn a_mail_whose_last_word_is_lost_parks_the_run() {
    let relay = FaultyRelay::start().await;
    let lab = Lab::new(&relay.policy()).await;
    let mail = "notify: { to: drop-late@example.com, subject: Hello, body: Hello }, retry: { count: 1, every: 1ms }";
    is_parked_in_doubt(&lab.run(&format!("- {{ id: send, {mail} }}")).await);
    assert_eq!(relay.mails().len(), 2);
}

#[tokio::test]
async fn a_mail_in_doubt_parks_its_fan_out_once_the_others_are_sent() {
    let relay = FaultyRelay::start().await;
    let lab = Lab::new(&relay.policy()).await;
    let mail = "notify: { to: '{item}@example.com', subject: Hello, body: Hello }, concurrency: 1, outcome: sends";
    let id = lab.begin(&format!("- {{ id: news, forEach: [drop-late, ada, unknown, bo], {mail} }}")).await;
    has!(lab.finished(&id).await, { "status": "parked", "error": { "inDoubt": true } });
    assert_eq!(relay.mails().len(), 3);
    lab.tenant.resolve_step(&id, StepRef::new("news").visit(1).item(0), Verdict::Succeeded(Value::Null)).await.unwrap();
    has!(lab.finished(&id).await, { "status": "completed", "record": { "sends": ["sent", "sent", "~failed", "sent"] } });
}

#[tokio::test(flavor = "multi_thread")]
async fn an_output_is_on_disk_before_a_later_step_can_send_it_in_a_get() {
    let site = FaultyServer::start(|_, _| Behaviour::never_answer()).await;
    let server = Server::start(&site.policy(), &[]).await;
    let steps = "- { id: open, wait: { signal: go } }
- { id: pick, uses: add.add-one, with: { n: 1 } }
- { id: look, uses: reads.run, with: { ops: [[fetch, '{vars.api}/{steps.pick}']] } }";
    server.deploy("flow", steps).await;
    let id = server.begin("flow", json!({})).await;
    server.send(&format!("POST /v1/runs/{id}/signals/go"), "null").await.is(200);
    site.has_seen("/2").await;
    server.process.signal(rustix::process::Signal::KILL);
    let stored = server.cli.run(&["runs", "show", &id, "--json"]).exits(0).json();
    has!(stored["steps"][1], { "id": "pick", "status": "succeeded", "output": 2 });
}

#[tokio::test]
async fn a_run_that_cannot_be_read_is_parked_where_a_person_sees_it() {
    let lab = Lab::local().await;
    let id = lab.begin("- { id: a, wait: { for: 1h } }").await;
    lab.host.shutdown().await;
    let store = rusqlite::Connection::open(lab.path().join("stepbox.db")).unwrap();
    store.execute("UPDATE runs SET state = '{\"head\": 7}', wake = 0", []).unwrap();
    let lab = lab.restart().await;
    let parked = until("it is parked", async || lab.tenant.attention().await.unwrap().parked.pop()).await;
    has!(parked.newest, { "id": id, "error": { "code": "damaged" } });
    assert!(matches!(lab.tenant.run(&id).await, Err(Error::Damaged { .. })));
}
