//! How the host's own work grows with a job, and with the number of tenants.

use std::time::Duration;

use serde_json::{Value, json};
use stepbox_tests::{Server, has, incompressible};

use super::is_wanted;
use super::site::{Site, StoreKind};
use crate::builds::Build;
use crate::load::{POLICY, post};
use crate::report::{Report, milliseconds};

const EARLY: &str = "[{ id: a, wait: { signal: first } }, { id: b, wait: { signal: later } }]";
const LIST_LOOP: &str = "
- { id: begin, set: { n: 0 } }
- { id: count, uses: add.add-one, with: { n: '{record.n}' } }
- { id: keep, set: { n: '{steps.count}', items: '{input.items}' } }
- { id: again, choose: [{ value: '{record.n}', below: '{input.turns}', next: count }], else: end }";
const AGENT: &str = "
- { id: begin, set: { conversation: '' } }
- { id: hear, wait: { signal: turn } }
- { id: think, uses: probe.echo, with: { value: '{record.conversation} {steps.hear}' } }
- { id: keep, set: { conversation: '{steps.think}' }, next: hear }";

pub(super) async fn run(build: &Build, store: StoreKind) -> Report {
    let mut report = Report::new(format!("{}: what grows", store.name()));
    let mut add = |name: &str, figure| report.add(build, name, figure);
    for job in [Job::EarlySignals, Job::ListLoop, Job::CronDeploys] {
        if is_wanted(store, job.name()) {
            let (small, large) = (job.cpu(build, store, 1).await, job.cpu(build, store, 10).await);
            add(&format!("{}: CPU, ms", job.name()), milliseconds(small));
            add(&format!("{}: ten times the job, times the CPU", job.name()), large.div_duration_f64(small));
        }
    }
    if is_wanted(store, "an agent loop") {
        add("an agent loop of 101 turns and 421 KB: stored, MB", agent_loop(build, store).await / 1e6);
    }
    if is_wanted(store, "many tenants") {
        for count in [100, 1000] {
            let (cpu, transactions) = among_tenants(build, store, count).await;
            add(&format!("among {count} tenants: CPU for a run, µs"), cpu.as_secs_f64() * 1e6);
            if let Some(transactions) = transactions {
                add(&format!("among {count} tenants: idle, transactions/s"), transactions);
            }
        }
    }
    report
}

#[derive(Clone, Copy)]
enum Job {
    EarlySignals,
    ListLoop,
    CronDeploys,
}

impl Job {
    fn name(self) -> &'static str {
        match self {
            Self::EarlySignals => "10 early signals of 100 KB to each of 20 runs",
            Self::ListLoop => "a set loop of 3,000 turns with a list of 3,000",
            Self::CronDeploys => "300 deploys with cron",
        }
    }

    /// The server's CPU for `times` the job.
    async fn cpu(self, build: &Build, store: StoreKind, times: usize) -> Duration {
        let site = Site::start(build, store, "triggers.cron = true\n", "").await;
        let server = &site.server;
        server.deploy("early", EARLY).await;
        server.deploy("loop", LIST_LOOP).await;
        let before = site.cpu();
        match self {
            Self::EarlySignals => early_signals(server, 10 * times).await,
            Self::ListLoop => {
                let input = json!({ "turns": 3000 * times, "items": (0..3000 * times).collect::<Value>() });
                has!(server.run("loop", input).await["status"], "completed");
            }
            Self::CronDeploys => {
                for number in 0..300 * times {
                    let flow = "triggers: [{ cron: '0 0 1 1 *' }]\nsteps: [{ id: a, set: { a: 1 } }]";
                    server.deploy(&format!("yearly{number}"), flow).await;
                }
            }
        }
        site.cpu() - before
    }
}

async fn early_signals(server: &Server, count: usize) {
    for run in 0..20 {
        let route = format!("POST /v1/runs/{}/signals/later", server.begin("early", json!({})).await);
        for number in 0..count {
            server
                .send(&route, json!(incompressible((run * count + number) as u64, 100_000)).to_string())
                .await
                .is(200);
        }
    }
}

/// The bytes that it takes in the store.
async fn agent_loop(build: &Build, store: StoreKind) -> f64 {
    let site = Site::start(build, store, "", "").await;
    site.server.deploy("agent", AGENT).await;
    let before = site.storage().await.taken;
    let id = site.server.begin("agent", json!({})).await;
    for turn in 0..101 {
        let words = json!(incompressible(turn, 4170)).to_string();
        site.server.send(&format!("POST /v1/runs/{id}/signals/turn"), words).await.is(200);
    }
    let has_all = async || (site.server.get(&format!("/v1/runs/{id}")).await["stepCount"] == 305).then_some(());
    stepbox_tests::until("the agent has had every turn", has_all).await;
    (site.storage().await.taken - before) as f64
}

/// The server's CPU for one run, and how many transactions a second PostgreSQL sees while all are idle.
async fn among_tenants(build: &Build, store: StoreKind, count: usize) -> (Duration, Option<f64>) {
    // The one that is asked comes neither first nor last by name.
    let idle: Vec<_> =
        (0..count).map(|number| (format!("{}{number}", ["a", "z"][number % 2]), String::new())).collect();
    let site = Site::with_tenants(build, store, POLICY, &idle).await;
    site.server.deploy("one", "- { id: a, uses: add.add-one, with: '{input}' }").await;
    let mut transactions = None;
    if let Some(database) = &site.database {
        let count = async || {
            // A connection reports its statistics within ten seconds of going idle.
            tokio::time::sleep(Duration::from_secs(11)).await;
            let sum = database.sql("SELECT sum(xact_commit + xact_rollback) FROM pg_stat_database").await;
            sum.expect("a row").parse::<f64>().expect("a number")
        };
        let before = count().await;
        transactions = Some((count().await - before) / 11.0);
    }
    let before = site.cpu();
    let rate = post(&site.server, "/v1/flows/one/runs?wait=30s", 16, 3).await.rate;
    ((site.cpu() - before).div_f64(3.0 * rate), transactions)
}
