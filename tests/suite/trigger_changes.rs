//! What triggers do when a flow changes, when installations share a server, and after an upgrade.

use async_nats::jetstream::consumer::{PullConsumer, pull};
use async_nats::jetstream::stream::{self, RetentionPolicy};
use futures_util::StreamExt;
use jiff::Timestamp;
use serde_json::json;
use sha2::{Digest, Sha256};
use stepbox::{Error, Policy, RunFilter, RunSummary, StartOptions};
use stepbox_tests::{Lab, Nats, Reply, Server, has, root, tokens, until};

const CRON: &str = "triggers.cron = true\n";

async fn runs_of(lab: &Lab, flow: &str) -> Vec<RunSummary> {
    let mut filter = RunFilter::default();
    filter.flow = Some(flow.into());
    lab.tenant.runs(&filter).await.unwrap().runs
}

/// A host on a store that release 0.1.0 wrote, after `sql` has been run on that.
async fn upgraded_lab(policy: &str, sql: &str) -> Lab {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("stepbox.db");
    std::fs::copy(root("tests/fixtures/format-1/stepbox.db"), &file).unwrap();
    rusqlite::Connection::open(&file).unwrap().execute_batch(sql).unwrap();
    Lab::open(folder, Policy::from_toml(policy).unwrap(), |builder| builder).await
}

// JetStream

fn nats_policy(nats: &Nats) -> String {
    format!("[triggers.jetstream.bus]\nurl = '{}'\nstreams = ['ORDERS']\n", nats.url)
}

async fn subscribe(lab: &Lab, subject: &str) {
    let trigger = format!("{{ jetstream: bus, stream: ORDERS, subject: '{subject}' }}");
    lab.deploy("orders", &format!("triggers: [{trigger}]\nsteps: [{{ id: a, set: {{}} }}]")).await;
}

/// Waits until the stream has `count` consumers, all of `subject` and with nothing left to deliver.
async fn drained(nats: &Nats, count: usize, subject: &str) {
    until("every message is acknowledged", async || {
        let consumers = nats.consumers("ORDERS").await;
        let all_are_done = consumers.iter().all(|consumer| {
            consumer.config.filter_subject == subject && consumer.num_pending == 0 && consumer.num_ack_pending == 0
        });
        (consumers.len() == count && all_are_done).then_some(())
    })
    .await;
}

/// The inputs of the runs that messages have started, in order of size.
async fn inputs(lab: &Lab) -> Vec<u64> {
    let mut inputs = Vec::new();
    for run in runs_of(lab, "orders").await {
        inputs.push(lab.finished(&run.id).await["input"].as_u64().unwrap());
    }
    inputs.sort_unstable();
    inputs
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_subject_gets_its_backlog_and_no_message_runs_twice() {
    let nats = Nats::start().await;
    nats.create_stream("ORDERS", "orders.>").await;
    for (number, subject) in ["orders.paid", "orders.placed", "orders.sent", "orders.placed"].iter().enumerate() {
        nats.publish(subject, &json!(number)).await;
    }
    let lab = Lab::new(&nats_policy(&nats)).await;
    subscribe(&lab, "orders.placed").await;
    drained(&nats, 1, "orders.placed").await;
    assert_eq!(inputs(&lab).await, [1, 3]);

    // Once retention has removed these runs, their keys no longer stop a repeat.
    lab.set_policy(&format!("limits.keep = '1ms'\n{}", nats_policy(&nats))).await;
    let lab = lab.restart().await;
    until("the runs are removed", async || runs_of(&lab, "orders").await.is_empty().then_some(())).await;
    lab.set_policy(&nats_policy(&nats)).await;

    subscribe(&lab, "orders.paid").await;
    drained(&nats, 1, "orders.paid").await;
    assert_eq!(inputs(&lab).await, [0]);
    nats.publish("orders.placed", &json!(4)).await;
    subscribe(&lab, "orders.*").await;
    drained(&nats, 1, "orders.*").await;
    assert_eq!(inputs(&lab).await, [0, 2, 4]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_subject_of_a_work_queue_can_be_widened() {
    let nats = Nats::start().await;
    let subjects = vec!["orders.>".into()];
    let retention = RetentionPolicy::WorkQueue;
    let config = stream::Config { name: "ORDERS".into(), subjects, retention, ..Default::default() };
    nats.jetstream.create_stream(config).await.unwrap();
    nats.publish("orders.paid", &json!(0)).await;
    nats.publish("orders.placed", &json!(1)).await;
    let lab = Lab::new(&nats_policy(&nats)).await;
    for subject in ["orders.placed", "orders.*"] {
        subscribe(&lab, subject).await;
        drained(&nats, 1, subject).await;
    }
    assert_eq!(inputs(&lab).await, [0, 1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn two_installations_with_the_same_names_each_get_every_message() {
    let nats = Nats::start().await;
    nats.create_stream("ORDERS", "orders.>").await;
    nats.publish("orders.placed", &json!(0)).await;
    let mut labs = Vec::new();
    for count in [1, 2] {
        let lab = Lab::new(&nats_policy(&nats)).await;
        subscribe(&lab, "orders.*").await;
        drained(&nats, count, "orders.*").await;
        labs.push(lab.restart().await);
    }
    nats.publish("orders.placed", &json!(1)).await;
    drained(&nats, 2, "orders.*").await;
    for lab in &labs {
        assert_eq!(inputs(lab).await, [0, 1]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_upgraded_installation_goes_on_with_its_consumer_and_a_new_one_leaves_that_alone() {
    let nats = Nats::start().await;
    let stream = nats.create_stream("ORDERS", "orders.>").await;
    nats.publish("orders.placed", &json!(0)).await;
    nats.publish("orders.placed", &json!(1)).await;
    // As release 0.1.0 left it, with the first message handled.
    let durable_name = Some("stepbox~acme~orders".into());
    let config = pull::Config { durable_name, filter_subject: "orders.*".into(), ..Default::default() };
    let released: PullConsumer = stream.create_consumer(config).await.unwrap();
    let mut first = released.batch().max_messages(1).messages().await.unwrap();
    first.next().await.unwrap().unwrap().double_ack().await.unwrap();

    let new = Lab::new(&nats_policy(&nats)).await;
    subscribe(&new, "orders.*").await;
    until("it has both messages", async || (inputs(&new).await == [0, 1]).then_some(())).await;

    // The second had shared the consumer with the first, and now gets one of its own.
    for consumers in [2, 3] {
        let upgraded = upgraded_lab(&nats_policy(&nats), "").await;
        subscribe(&upgraded, "orders.*").await;
        drained(&nats, consumers, "orders.*").await;
        assert_eq!(inputs(&upgraded).await, [1]);
    }
    assert_eq!(released.get_info().await.unwrap().created, released.cached_info().created);
}

// Schedules

/// Waits until a schedule that nothing holds up has ticked three times.
async fn let_ticks_pass(lab: &Lab) {
    lab.deploy("clock", "triggers: [{ cron: '* * * * * *' }]\nsteps: [{ id: a, set: {} }]").await;
    let before = runs_of(lab, "clock").await.len();
    until("three ticks pass", async || (runs_of(lab, "clock").await.len() >= before + 3).then_some(())).await;
}

async fn schedule(lab: &Lab, triggers: &str) {
    lab.deploy("job", &format!("triggers: {triggers}\nsteps: [{{ id: a, wait: {{ signal: go }} }}]")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_edited_schedule_still_skips_while_the_run_of_its_old_form_goes_on() {
    let lab = Lab::new(CRON).await;
    schedule(&lab, "[{ cron: '* * * * * *' }]").await;
    let first = until("it ticks", async || runs_of(&lab, "job").await.pop()).await;
    schedule(&lab, "[{ cron: '*/1 * * * * *', timezone: Europe/Berlin, input: { edited: true } }]").await;
    let_ticks_pass(&lab).await;
    assert_eq!(runs_of(&lab, "job").await.len(), 1);

    lab.tenant.signal(&first.id, "go", json!(1)).await.unwrap();
    until("it ticks again", async || (runs_of(&lab, "job").await.len() == 2).then_some(())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn two_schedules_of_one_flow_do_not_hold_each_other_up() {
    let lab = Lab::new(CRON).await;
    schedule(&lab, "[{ cron: '* * * * * *', input: 1 }]").await;
    until("it ticks", async || runs_of(&lab, "job").await.pop()).await;
    schedule(&lab, "[{ cron: '* * * * * *', input: 1 }, { cron: '* * * * * *', input: 2 }]").await;
    until("the second ticks", async || (runs_of(&lab, "job").await.len() > 1).then_some(())).await;
    let_ticks_pass(&lab).await;
    assert_eq!(runs_of(&lab, "job").await.len(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_next_tick_is_shown_for_a_schedule_that_is_at_work() {
    let flow = "name: yearly\ntriggers: [{ cron: '0 9 1 1 *', timezone: Asia/Tokyo }]\nsteps: [{ id: a, set: {} }]";
    let year = Timestamp::now().to_string()[..4].parse::<u32>().unwrap() + 1;
    let tick = format!("{year}-01-01T00:00:00Z");
    let expected = json!([{ "cron": "0 9 1 1 *", "timezone": "Asia/Tokyo", "nextTick": tick }]);

    let server = Server::start(CRON, &[]).await;
    server.cli.write("flow.yaml", flow);
    let checked = server.cli.run(&["check", "flow.yaml", "--policy", "policies/acme.toml"]).exits(0);
    for said in [checked, server.command(&["deploy", "flow.yaml"]), server.command(&["schedules", "yearly"])] {
        assert!(said.exits(0).out.contains(&tick));
    }
    assert_eq!(server.get("/v1/flows/yearly").await["schedules"], expected);
    assert_eq!(server.command(&["schedules", "yearly", "--json"]).json()["schedules"], expected);

    let lab = Lab::new(CRON).await;
    lab.deploy("yearly", flow).await;
    lab.deploy("yearly", &flow.replace("id: a", "id: b")).await;
    let next_tick = async |version| lab.tenant.flow("yearly", Some(version)).await.unwrap().schedules[0].next_tick;
    assert_eq!([next_tick(1).await, next_tick(2).await], [None, tick.parse().ok()]);
    lab.set_policy("").await;
    assert_eq!(next_tick(2).await, None);
}

// Hooks and keys

const HOOK_FLOW: &str = "triggers: [{ hook: push, dedupe: x-delivery }]\nsteps: [{ id: a, set: {} }]";

/// Grants the flow `on-push` a hook whose secret is `secret`.
fn hook_policy() -> String {
    format!("triggers.hooks.push = {{ flow = 'on-push', sha256 = '{}' }}\n", hex::encode(Sha256::digest("secret")))
}

async fn deliver(lab: &Lab, delivery: &str) -> String {
    lab.host.hook("secret").unwrap().deliver(vec![("x-delivery".into(), delivery.into())], b"").await.unwrap()
}

async fn ids_with_key(lab: &Lab, key: &str) -> Vec<String> {
    let mut filter = RunFilter::default();
    filter.key = Some(key.into());
    let runs = lab.tenant.runs(&filter).await.unwrap().runs;
    assert!(runs.iter().all(|run| run.key.as_deref() == Some(key)), "{runs:?}");
    runs.into_iter().map(|run| run.id).collect()
}

#[tokio::test]
async fn a_callers_key_and_a_triggers_never_meet() {
    let lab = Lab::new(&hook_policy()).await;
    lab.deploy("on-push", HOOK_FLOW).await;
    let call = async |key: &str| {
        let handle = lab.tenant.start_with("on-push", json!({}), StartOptions::default().key(key)).await;
        handle.unwrap().id().to_owned()
    };
    let called_first = call("hook:push:1").await;
    let delivered_second = deliver(&lab, "1").await;
    let delivered_first = deliver(&lab, "2").await;
    let called_second = call("hook:push:2").await;

    assert_eq!(call("hook:push:1").await, called_first);
    assert_eq!(deliver(&lab, "1").await, delivered_second);
    assert_eq!(ids_with_key(&lab, "hook:push:1").await, [delivered_second, called_first]);
    assert_eq!(ids_with_key(&lab, "hook:push:2").await, [called_second, delivered_first]);
}

#[tokio::test]
async fn a_triggers_key_from_before_the_upgrade_still_dedupes_and_is_found() {
    let policy = format!("limits.keep = '3650d'\n{}", hook_policy());
    let lab = upgraded_lab(&policy, "UPDATE runs SET key = 'hook:push:1' WHERE id = (SELECT min(id) FROM runs)").await;
    lab.deploy("on-push", HOOK_FLOW).await;
    let before = ids_with_key(&lab, "hook:push:1").await;
    assert_eq!(before, [deliver(&lab, "1").await]);
    assert!(runs_of(&lab, "on-push").await.is_empty());

    // Nothing says that it was not a caller who used the key, so it holds for callers too.
    let repeated = lab.tenant.start_with("on-push", json!({}), StartOptions::default().key("hook:push:1")).await;
    assert!(matches!(repeated, Err(Error::Conflict(_))), "{repeated:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hook_takes_any_body_up_to_the_limit_and_a_step_gets_it_whole() {
    const LIMIT: usize = 4096;
    let policy =
        format!("effects = ['kv-read', 'kv-write']\nlimits.payload = {LIMIT}\n{}{}", hook_policy(), tokens("acme"));
    let server = Server::with("", |cli, serve| cli.write("policies/acme.toml", policy).command(serve)).await;
    let post = async |body: Vec<u8>| {
        let request = server.request("POST /v1/hooks/secret").header("x-padding", "p".repeat(2 * LIMIT));
        Reply::of(request.body(body)).await.unwrap()
    };
    // In JSON a control character takes six bytes, and base64 takes four for every three.
    for (body_type, byte, as_json) in
        [("string", 1, "\u{1}".repeat(LIMIT)), ("list<u8>", 255, "/".repeat(5461) + "w==")]
    {
        let flow = format!(
            "input: {{ headers: json, body: {body_type} }}\ntriggers: [{{ hook: push }}]\n\
             steps: [{{ id: a, uses: keys.run, with: {{ ops: [[before, 0, '{{input.body}}']] }} }}]"
        );
        server.deploy("on-push", &flow).await;
        let delivered = post(vec![byte; LIMIT]).await.is(202);
        let id = delivered["id"].as_str().unwrap();
        let run = server.get(&format!("/v1/runs/{id}?wait=2m")).await;
        has!(run, { "status": "completed", "input": { "body": as_json } });
        has!(server.send(&format!("POST /v1/runs/{id}/rerun?wait=2m"), "").await.is(200), { "status": "completed" });
        post(vec![byte; LIMIT + 1]).await.is(413);
    }
}

#[tokio::test]
async fn the_library_holds_a_hooks_request_to_its_limits() {
    let lab = Lab::new(&format!("limits.payload = 100\n{}", hook_policy())).await;
    lab.deploy("on-push", HOOK_FLOW).await;
    let hook = lab.host.hook("secret").unwrap();
    let header = |value: String| vec![("x-delivery".to_owned(), "1".to_owned()), ("x-padding".to_owned(), value)];
    assert!(matches!(hook.deliver(header(String::new()), &[b'x'; 101]).await, Err(Error::TooLarge(_))));
    assert!(matches!(hook.deliver(header("x".repeat(1 << 20)), b"").await, Err(Error::Invalid(_))));
    hook.deliver(header(String::new()), &[b'x'; 100]).await.unwrap();
}
