//! Schedules, webhooks and JetStream. The changes of daylight-saving time are tested beside the schedule's code.

use std::time::Duration;

use async_nats::jetstream::consumer::PullConsumer;
use jiff::Timestamp;
use rustix::process::Signal;
use serde_json::{Value, json};
use stepbox_tests::{Cli, Lab, Postgres, Process, Reply, Server, free_port, has, root, until};

const CRON: &str = "triggers.cron = true\n";

async fn runs(lab: &Lab) -> Vec<stepbox::RunSummary> {
    lab.tenant.runs(&Default::default()).await.unwrap().runs
}

#[tokio::test]
async fn triggers_are_checked_with_the_flow_and_granted_by_the_policy() {
    let lab = Lab::new(CRON).await;
    for (trigger, words) in [
        ("{ cron: '61 * * * *', input: { n: 1 } }", "not a schedule"),
        ("{ cron: '* * * * *', timezone: Mars/Olympus, input: { n: 1 } }", "not a time zone"),
        ("{ cron: '* * * * *' }", "`n` is missing"),
        ("{ hook: push }", "stepbox hook push --flow flow"),
        ("{ hook: push }", "does not fit the flow's input"),
        ("{ jetstream: bus, stream: ORDERS }", "[triggers.jetstream.bus]"),
        ("{ every: 1h }", "one kind"),
    ] {
        let refused = lab
            .try_deploy("flow", &format!("input: {{ n: u8 }}\ntriggers: [{trigger}]\nsteps: [{{ id: a, set: {{}} }}]"))
            .await;
        assert!(refused.as_ref().is_err_and(|why| why.to_string().contains(words)), "{trigger}: {refused:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_tick_starts_one_run_however_many_hosts_there_are() {
    let database = Postgres::start().await;
    let labs =
        futures_util::future::join_all((0..3).map(|_| Lab::with(CRON, |builder| builder.database(&database.url))))
            .await;
    labs[0]
        .deploy("flow", "triggers: [{ cron: '* * * * * *', input: { at: '{tick}' } }]\nsteps: [{ id: a, set: {} }]")
        .await;
    until("three ticks pass", async || (runs(&labs[0]).await.len() >= 3).then_some(())).await;
    // The others have heard of the flow, and go on without the host that deployed it.
    labs[0].host.shutdown().await;
    let seen = runs(&labs[1]).await.len();
    let all = until("they go on", async || Some(runs(&labs[1]).await).filter(|runs| runs.len() > seen)).await;
    let mut ticks = std::collections::BTreeSet::new();
    for run in all {
        assert!(
            ticks
                .insert(labs[1].finished(&run.id).await["input"]["at"].as_str().unwrap().parse::<Timestamp>().unwrap())
        );
    }
}

#[tokio::test]
async fn after_a_restart_only_the_latest_missed_tick_runs_and_only_once() {
    let lab = Lab::with(CRON, stepbox::HostBuilder::paused).await;
    // Two ticks that come while no host is at work, and then not for an hour.
    let first =
        until("a minute has room", async || Some(Timestamp::now().as_second() + 2).filter(|second| second % 60 < 58))
            .await;
    let schedule = format!("{},{} {} * * * *", first % 60, first % 60 + 1, first / 60 % 60);
    lab.deploy(
        "flow",
        &format!("triggers: [{{ cron: '{schedule}', input: '{{tick}}' }}]\nsteps: [{{ id: a, set: {{}} }}]"),
    )
    .await;
    until("both have passed", async || (Timestamp::now().as_second() > first + 1).then_some(())).await;
    let lab = lab.restart().await;
    let run = until("it catches up", async || runs(&lab).await.pop()).await;
    has!(lab.finished(&run.id).await, { "input": Timestamp::from_second(first + 1).unwrap() });
    let lab = lab.restart().await;
    tokio::time::sleep(Duration::from_millis(500)).await;
    assert_eq!(runs(&lab).await.len(), 1);
}

#[tokio::test]
async fn a_tick_is_skipped_while_an_earlier_run_goes_on_unless_overlap_is_allowed() {
    let lab = Lab::new(CRON).await;
    for overlap in ["skip", "allow"] {
        lab.deploy(
            overlap,
            &format!(
                "triggers: [{{ cron: '* * * * * *', overlap: {overlap} }}]\nsteps: [{{ id: a, wait: {{ for: 1h }} }}]"
            ),
        )
        .await;
    }
    let count = async |flow| runs(&lab).await.iter().filter(|run| run.flow == flow).count();
    until("three ticks pass", async || (count("allow").await >= 3).then_some(())).await;
    assert_eq!(count("skip").await, 1);
}

#[tokio::test]
async fn a_hook_passes_the_raw_request_and_drops_duplicates() {
    let made = Cli::default().run(&["hook", "push", "--flow", "flow"]).exits(0);
    let mut server = Server::start("", &[]).await;
    server.cli.write("policies/acme.toml", stepbox_tests::tokens("acme") + &made.out);
    server.restart(Signal::TERM).await;
    let route = made.err.lines().last().unwrap().trim();
    server.send(route, "").await.is(404);
    server.deploy("flow", "input: { headers: json, body: list<u8> }\ntriggers: [{ hook: push, dedupe: X-Delivery }]\nsteps: [{ id: a, set: {} }]").await;

    let deliver = async |id, signature| {
        let request =
            server.request(route).header("x-delivery", id).header("X-Signature", signature).body(&b"\xff{ \r\n"[..]);
        Reply::of(request).await.unwrap().is(202)
    };
    let first = deliver("1", "a").await;
    assert!(deliver("1", "b").await == first && deliver("2", "a").await != first);
    let run = server.get(&format!("/v1/runs/{}", first["id"].as_str().unwrap())).await;
    has!(run["input"], { "headers": { "x-signature": "a" }, "body": "/3sgDQo=" });
    has!(server.send(route, "").await.is(400), { "detail": "~x-delivery" });
    server.send(&format!("{route}0"), "").await.is(404);
    server.send_as(route.rsplit('/').next().unwrap(), "GET /v1/runs", "").await.is(401);
    assert_eq!(server.runs("").await.len(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn runs_that_fail_or_back_off_hold_up_no_message_behind_them() {
    let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
    let mut nats = std::process::Command::new(root(".tools/nats-server"));
    let mut nats = Process::spawn(
        nats.args(["-a", "127.0.0.1", "-p", &port.to_string(), "--auth", "sesame", "-js", "-sd"]).arg(folder.path()),
    );
    nats.says("Server is ready").await;
    std::fs::write(folder.path().join("token"), "sesame").unwrap();
    let policy = format!(
        "effects = ['kv-read', 'kv-write']\nsecrets.bus.file = {}\n[triggers.jetstream.bus]\nurl = 'nats://127.0.0.1:{port}'\nstreams = ['JOBS']\ntoken = {{ secret = 'bus' }}\n",
        json!(folder.path().join("token"))
    );
    let mut server = Server::start(&policy, &[]).await;
    let bus = async_nats::jetstream::new(
        async_nats::ConnectOptions::with_token("sesame".into()).connect(format!("127.0.0.1:{port}")).await.unwrap(),
    );
    let stream = bus
        .create_stream(async_nats::jetstream::stream::Config {
            name: "JOBS".into(),
            subjects: vec!["jobs".into()],
            ..Default::default()
        })
        .await
        .unwrap();
    let job = |op: Value| json!({ "op": op }).to_string().into_bytes();
    let troubled = (0..1000).map(|n| job(json!(["fail", if n % 2 == 0 { "permanent" } else { "temporary" }])));
    let hopeless = [b"{ not json".to_vec(), b"\xff".to_vec(), br#"{"po": 1}"#.to_vec()];
    for message in troubled.chain(hopeless).chain((0..50).map(|_| job(json!(["add", "n", 1])))) {
        bus.publish("jobs", message.into()).await.unwrap().await.unwrap();
    }
    let step = "{ id: a, uses: keys.run, with: { ops: ['{input.op}'] }, retry: { count: 1, every: 1h } }";
    server.deploy("flow", &format!("input: {{ op: json }}\ntriggers: [{{ jetstream: bus, stream: JOBS, maxAckPending: 10 }}]\nsteps: [{step}]")).await;

    let drained = async || {
        let mut consumer: PullConsumer = stream.get_consumer("stepbox~acme~flow").await.ok()?;
        let info = consumer.info().await.ok()?;
        (info.num_pending == 0 && info.num_ack_pending == 0).then_some(info.config.max_ack_pending)
    };
    assert_eq!(until("every message is answered", drained).await, 10);
    until("the healthy ones complete", async || (server.runs("status=completed").await.len() == 50).then_some(()))
        .await;
    assert_eq!(server.runs("status=waiting").await.len(), 500);
    let kept = server.runs("code=invalid-message").await;
    has!(kept, [{ "error": { "message": "~did you mean `op`" } }, {}, { "status": "failed", "error": { "message": "~message 1001 of stream `JOBS`" } }]);
    let id = kept[2]["id"].as_str().unwrap();
    has!(server.get(&format!("/v1/runs/{id}")).await["input"], { "subject": "jobs", "text": "{ not json" });
    server.send(&format!("POST /v1/runs/{id}/resume"), "").await.is(409);

    // A consumer that has lost its place delivers every message again.
    server.process.stop(Signal::KILL).await;
    stream.delete_consumer("stepbox~acme~flow").await.unwrap();
    server.start_again().await;
    until("every message is answered again", drained).await;
    assert_eq!(server.runs("").await.len(), 1053);
}
