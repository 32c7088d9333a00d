//! Stepbox and its peers on one workload, taking turns for three rounds.

use std::process::Command;

use stepbox_tests::{Postgres, Said, root};

use crate::load::{Figures, POLICY, measure, three_steps};
use crate::median;

const SECONDS: u32 = 4;
const WORKLOADS: [(&str, &str); 6] = [
    ("pure", "add"),
    ("key-writing", "add-key"),
    ("outside-writing", "add-outside"),
    ("key-updating", "add-count"),
    ("pure, TypeScript", "typescript"),
    ("pure, Python", "python"),
];

/// By name: each round's figures at 1 client and at 64.
#[derive(Default)]
struct Table(Vec<(String, Vec<[Figures; 2]>)>);

impl Table {
    fn add(&mut self, name: String, figures: [Figures; 2]) {
        match self.0.iter_mut().find(|(known, _)| *known == name) {
            Some((_, rounds)) => rounds.push(figures),
            None => self.0.push((name, vec![figures])),
        }
    }

    fn print(&self) {
        let middle = |rounds: &[[Figures; 2]]| {
            [
                |[_, many]: &[Figures; 2]| many.rate,
                |[one, _]: &[Figures; 2]| one.p50,
                |[_, many]: &[Figures; 2]| many.p99,
            ]
            .map(|pick: fn(&_) -> f64| median(rounds.iter().map(pick).collect()))
        };
        let restate = self.0.iter().find(|(name, _)| name == "restate").map(|(_, rounds)| middle(rounds));
        println!(
            "\n{:38} {:>12} {:>12} {:>12}  times Restate",
            "three steps over HTTP", "runs/s at 64", "p99 ms at 64", "p50 ms at 1"
        );
        for (name, rounds) in &self.0 {
            let [rate, p50, p99] = middle(rounds);
            let against = restate.map_or(String::new(), |[their_rate, their_p50, _]| {
                format!("{:5.1} {:5.1}", rate / their_rate, their_p50 / p50)
            });
            println!("{name:38} {rate:12.0} {p99:12.1} {p50:12.2}  {against}");
        }
    }
}

pub(crate) async fn run(sqlite: bool, postgres: bool, peers: bool) {
    let (mut table, mut costs) = (Table::default(), Vec::new());
    for round in 0..3 {
        for (name, guest) in WORKLOADS.into_iter().filter(|_| sqlite) {
            let server = three_steps(guest, POLICY, None).await;
            measure(&server, 64, 1).await;
            table.add(
                format!("SQLite, {name}"),
                [measure(&server, 1, SECONDS).await, measure(&server, 64, SECONDS).await],
            );
        }
        for (name, guest) in WORKLOADS[..3].iter().filter(|_| postgres) {
            let database = Postgres::start().await;
            let first = three_steps(guest, POLICY, Some(&database.url)).await;
            measure(&first, 64, 1).await;
            let (alone, before) = (measure(&first, 1, SECONDS).await, used(&database).await);
            table.add(format!("PostgreSQL, 1 host, {name}"), [alone, measure(&first, 64, SECONDS).await]);
            let after = used(&database).await;
            let [runs, cpu, log, stored] = std::array::from_fn(|n| after[n] - before[n]);
            costs.extend((round == 1).then(|| {
                format!(
                    "{name}: {:.0} µs of CPU, {:.0} bytes of WAL, {:.0} bytes stored",
                    cpu / runs,
                    log / runs,
                    stored / runs
                )
            }));

            let second = three_steps(guest, POLICY, Some(&database.url)).await;
            let (a, b) = tokio::join!(measure(&first, 32, SECONDS), measure(&second, 32, SECONDS));
            table.add(
                format!("PostgreSQL, 2 hosts, {name}"),
                [measure(&second, 1, SECONDS).await, Figures { rate: a.rate + b.rate, p99: a.p99.max(b.p99), ..a }],
            );
        }
        for peer in ["restate", "temporal", "dbos"].into_iter().filter(|_| peers) {
            let mut command = Command::new(root("tests/bench/peers/run"));
            let said = Said::of(command.args([peer, &SECONDS.to_string()]).env("PEERS_HOME", root(".tools/peers")))
                .exits(0)
                .out;
            table.add(
                peer.into(),
                [" clients=1 ", " clients=64 "]
                    .map(|clients| Figures::of(said.lines().find(|line| line.contains(clients)).expect("a figure"))),
            );
        }
    }
    if !table.0.is_empty() {
        table.print();
    }
    costs.iter().for_each(|cost| println!("PostgreSQL's cost of one run, {cost}"));
}

/// So far: runs, the server's CPU time in microseconds, bytes of WAL, and bytes stored.
async fn used(database: &Postgres) -> [f64; 4] {
    let number = async |sql| database.sql(sql).await.and_then(|text| text.parse::<f64>().ok()).expect("a number");
    let backends = database
        .sql("SELECT string_agg(pid::text, ' ') FROM pg_stat_activity WHERE pid <> pg_backend_pid()")
        .await
        .expect("processes");
    let nanoseconds =
        |pid| std::fs::read_to_string(format!("/proc/{pid}/schedstat")).ok()?.split(' ').next()?.parse::<f64>().ok();
    let cpu = backends.split(' ').filter_map(nanoseconds).sum::<f64>() / 1000.0;
    [
        number("SELECT count(*) FROM stepbox.runs").await,
        cpu,
        number("SELECT pg_current_wal_lsn() - '0/0'").await,
        number("SELECT pg_database_size('postgres')").await,
    ]
}
