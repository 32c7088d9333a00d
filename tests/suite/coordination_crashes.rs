//! Kills hosts on PostgreSQL while runs queue and wait for events, and holds what the world saw against the rules.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::{Value, json};
use stepbox_tests::{Mock, Postgres, Reply, Server, client, has, until};

const RUNS: usize = 60;
const KEYS: usize = 4;

/// Five would park a run that was under way at each.
const KILLS: usize = 4;

const IMPORT: &str = "
    format: 2
    input: { n: u32, key: u32 }
    concurrency: { key: '{input.key}', total: 3 }
    steps:
      - { id: begin, http: { method: POST, url: '{vars.api}/begin/{input.key}/{input.n}' }, idempotent: true }
      - { id: first, wait: { event: part, key: '{input.n}' } }
      - { id: second, wait: { event: part, key: '{input.n}' } }
      - { id: tell, emit: { event: imported, payload: { n: '{input.n}', parts: '{steps.first}{steps.second}' } } }
      - { id: finish, http: { method: POST, url: '{vars.api}/end/{input.key}/{input.n}' }, idempotent: true }";

const REPORT: &str = "
    format: 2
    triggers: [{ event: imported }]
    steps: [{ id: a, http: { method: POST, url: '{vars.api}/report/{input.parts}/{input.n}' }, idempotent: true }]";

/// Sends it to each host in turn, until one acknowledges it.
async fn post(client: &reqwest::Client, urls: &[String], path: &str, key: String, body: Value) {
    let mut hosts = urls.iter().cycle();
    until("a host answers", async || {
        let request =
            client.post(format!("{}{path}", hosts.next()?)).bearer_auth("acme-admin").header("idempotency-key", &key);
        let reply = Reply::of(request.json(&body)).await.ok().filter(|reply| reply.status != 503)?;
        assert!(reply.status < 300, "{}", reply.text);
        Some(())
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn no_kill_lets_a_key_pass_its_limit_or_loses_or_repeats_an_event() {
    let (database, world) = (Postgres::start().await, Mock::start().await);
    let args = ["--database", &database.url, "--lease", "2s"];
    let mut servers = Vec::new();
    for _ in 0..3 {
        servers.push(Server::start(&world.policy(), &args).await);
    }
    servers[0].deploy("import", IMPORT).await;
    servers[0].deploy("report", REPORT).await;

    let (client, urls) = (client(), Vec::from_iter(servers.iter().map(|server| server.url.clone())));
    let import = async |n: usize| {
        let mut urls = urls.clone();
        urls.rotate_left(n % 3);
        tokio::time::sleep(Duration::from_millis(20 * n as u64)).await;
        post(&client, &urls, "/v1/flows/import/runs", format!("run-{n}"), json!({ "n": n, "key": n % KEYS })).await;
        // Some come before their waits, and some after.
        if n.is_multiple_of(2) {
            world.has_seen(&format!("/begin/{}/{n}", n % KEYS)).await;
        }
        for part in ["a", "b"] {
            post(&client, &urls, "/v1/events/part", format!("{n}{part}"), json!({ "key": n, "payload": part })).await;
        }
    };
    let kill = async {
        for kill in 0..KILLS {
            until("the runs go on", async || (world.seen().len() >= 10 + 30 * kill).then_some(())).await;
            servers[kill % 3].restart(Signal::KILL).await;
        }
    };
    tokio::join!(join_all((0..RUNS).map(import)), kill);
    until("all have completed", async || (servers[0].runs("status=completed").await.len() == 2 * RUNS).then_some(()))
        .await;
    has!(servers[0].get("/v1/runs").await, { "count": 2 * RUNS });

    // A repeat under one key is the same write.
    let mut writes = BTreeSet::new();
    let mut holders = BTreeMap::new();
    let mut reported = BTreeSet::new();
    for seen in world.seen().iter().filter(|seen| writes.insert(seen.headers["idempotency-key"].clone())) {
        match seen.path.split('/').collect::<Vec<_>>()[1..] {
            ["begin", key, n] => assert!(
                holders.insert(key.to_owned(), n.to_owned()).is_none() && holders.len() <= 3,
                "run {n} began beside {holders:?}"
            ),
            ["end", key, n] => assert_eq!(holders.remove(key).as_deref(), Some(n)),
            ["report", parts, n] => assert!(parts == "ab" && reported.insert(n.to_owned()), "{}", seen.path),
            _ => panic!("{}", seen.path),
        }
    }
    assert_eq!(reported.len(), RUNS);
}
