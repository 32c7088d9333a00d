//! Stepbox and its peers on one workload, taking turns.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use stepbox_tests::{Postgres, Said, Server, cpu_of_thread, root};

use crate::Plan;
use crate::builds::{Build, take_turns};
use crate::load::{Figures, POLICY, measure, post_to, three_sets, three_steps};
use crate::report::Report;
use crate::restate::{self, Restate};

/// The name of each workload, and its guest. PostgreSQL gets the first three.
pub(crate) const WORKLOADS: [(&str, &str); 4] =
    [("pure", "add"), ("key-writing", "add-key"), ("outside-writing", "add-outside"), ("key-updating", "add-count")];

/// As [`WORKLOADS`], for pure steps in other languages. The built ones are projects that `stepbox new` has made.
pub(crate) const LANGUAGES: [(&str, &str); 4] = [
    ("TypeScript script", "ts-add"),
    ("Python script", "py-add"),
    ("built from TypeScript", "new-typescript"),
    ("built from Python", "new-python"),
];

struct Throughput<'a> {
    plan: &'a Plan,
    /// How long one measurement takes.
    seconds: u32,
    /// The name of each engine and workload that has been measured.
    names: Vec<String>,
    rates: Report,
    p99s: Report,
    p50s: Report,
    database_costs: Report,
}

/// Measures those of the parts `stepbox`, `expressions`, `languages`, `postgres`, `restate` and `peers` that are in `parts`.
pub(crate) async fn run(plan: &Plan, parts: &[&str]) {
    let mut throughput = Throughput {
        plan,
        seconds: plan.full_or_short(4, 1),
        names: Vec::new(),
        rates: Report::new("three steps over HTTP: runs/s at 64 clients"),
        p99s: Report::new("three steps over HTTP: p99 ms at 64 clients"),
        p50s: Report::new("three steps over HTTP: p50 ms at one client"),
        database_costs: Report::new("PostgreSQL's cost of one run"),
    };
    // Each round has new servers.
    for _ in 0..plan.full_or_short(3, 1) {
        if parts.contains(&"stepbox") {
            for (name, guest) in WORKLOADS {
                throughput.on_sqlite(name, guest).await;
            }
        }
        if parts.contains(&"expressions") {
            throughput.without_guests().await;
        }
        if parts.contains(&"languages") {
            for (name, guest) in LANGUAGES {
                throughput.in_language(name, guest).await;
            }
        }
        if parts.contains(&"postgres") {
            for (name, guest) in &WORKLOADS[..3] {
                throughput.on_postgres(name, guest).await;
            }
        }
        if parts.contains(&"restate") {
            throughput.on_restate().await;
        }
        if parts.contains(&"peers") {
            for peer in ["temporal", "dbos"] {
                throughput.on_peer(peer);
            }
        }
    }
    throughput.print();
}

impl Throughput<'_> {
    async fn on_sqlite(&mut self, workload: &str, guest: &str) {
        let servers = self.plan.builds.set_up(async |build| warm_server(build, guest, None).await).await;
        for (build, server) in take_turns(&servers, self.plan.full_or_short(1, 5)) {
            let one_client = measure(server, 1, self.seconds).await;
            let many_clients = measure(server, 64, self.seconds).await;
            self.add(build, format!("SQLite, {workload}"), one_client, many_clients);
        }
    }

    /// A baseline may lack scripts.
    async fn in_language(&mut self, workload: &str, guest: &str) {
        let server = three_steps(&self.plan.builds.all()[0], guest, POLICY, None).await;
        self.on_warmed(&server, workload).await;
    }

    /// A baseline may lack format 2.
    async fn without_guests(&mut self) {
        let build = &self.plan.builds.all()[0];
        let server = three_sets(build).await;
        self.on_warmed(&server, "set with arithmetic").await;
    }

    async fn on_warmed(&mut self, server: &Server, workload: &str) {
        measure(server, 64, 1).await;
        for _ in 0..self.plan.full_or_short(1, 5) {
            let one_client = measure(server, 1, self.seconds).await;
            let many_clients = measure(server, 64, self.seconds).await;
            self.add(&self.plan.builds.all()[0], format!("SQLite, {workload}"), one_client, many_clients);
        }
    }

    async fn on_restate(&mut self) {
        let _restate = Restate::start().await;
        let load = |clients, seconds| post_to(restate::url("/bench/three"), r#"{"n":1}"#, None, clients, seconds);
        load(64, 3).await;
        for _ in 0..self.plan.full_or_short(1, 5) {
            let one_client = load(1, self.seconds).await;
            let many_clients = load(64, self.seconds).await;
            self.add(&self.plan.builds.all()[0], "restate".into(), one_client, many_clients);
        }
    }

    async fn on_postgres(&mut self, workload: &str, guest: &str) {
        let turns = self.plan.full_or_short(1, 3);
        let start_cluster = async |build: &Build| {
            let database = Postgres::start().await;
            let hosts = vec![warm_server(build, guest, Some(&database.url)).await];
            Cluster { hosts, database }
        };
        let mut clusters = self.plan.builds.set_up(start_cluster).await;
        for (build, cluster) in take_turns(&clusters, turns) {
            let one_client = measure(&cluster.hosts[0], 1, self.seconds).await;
            let before = DatabaseUsage::of(&cluster.database).await;
            let many_clients = measure(&cluster.hosts[0], 64, self.seconds).await;
            let after = DatabaseUsage::of(&cluster.database).await;
            self.add(build, format!("PostgreSQL, 1 host, {workload}"), one_client, many_clients);
            for (name, used) in [
                ("CPU, µs", after.cpu_microseconds - before.cpu_microseconds),
                ("WAL, bytes", after.wal_bytes - before.wal_bytes),
                ("stored, bytes", after.stored_bytes - before.stored_bytes),
            ] {
                self.database_costs.add(build, &format!("{workload}: {name}"), used / (after.runs - before.runs));
            }
        }

        for (build, cluster) in &mut clusters {
            cluster.hosts.push(three_steps(build, guest, POLICY, Some(&cluster.database.url)).await);
        }
        for (build, Cluster { hosts, .. }) in take_turns(&clusters, turns) {
            let (first, second) =
                tokio::join!(measure(&hosts[0], 32, self.seconds), measure(&hosts[1], 32, self.seconds));
            let many_clients = Figures { rate: first.rate + second.rate, p99: first.p99.max(second.p99), ..first };
            let one_client = measure(&hosts[1], 1, self.seconds).await;
            self.add(build, format!("PostgreSQL, 2 hosts, {workload}"), one_client, many_clients);
        }
    }

    fn on_peer(&mut self, peer: &str) {
        let mut command = Command::new(root("tests/bench/peers/run"));
        command.args([peer, &self.seconds.to_string()]).env("PEERS_HOME", root(".tools/peers"));
        let output = Said::of(&mut command).exits(0).out;
        let figures = |clients| Figures::parse(output.lines().find(|line| line.contains(clients)).expect("a figure"));
        let current_build = &self.plan.builds.all()[0];
        self.add(current_build, peer.into(), figures(" clients=1 "), figures(" clients=64 "));
    }

    fn add(&mut self, build: &Build, name: String, one_client: Figures, many_clients: Figures) {
        self.rates.add(build, &name, many_clients.rate);
        self.p99s.add(build, &name, many_clients.p99);
        self.p50s.add(build, &name, one_client.p50);
        if !self.names.contains(&name) {
            self.names.push(name);
        }
    }

    fn print(&self) {
        for report in [&self.rates, &self.p99s, &self.p50s, &self.database_costs] {
            report.print();
        }
        let rate_and_p50 = |name: &str| self.rates.median(name).zip(self.p50s.median(name));
        let Some((restate_rate, restate_p50)) = rate_and_p50("restate") else { return };
        println!("\n{:38} {:>8} {:>8}", "times Restate", "runs/s", "quicker");
        for name in &self.names {
            let (rate, p50) = rate_and_p50(name).expect("it was measured");
            println!("{name:38} {:8.2} {:8.2}", rate / restate_rate, restate_p50 / p50);
        }
    }
}

async fn warm_server(build: &Build, guest: &str, database: Option<&str>) -> Server {
    let server = three_steps(build, guest, POLICY, database).await;
    measure(&server, 64, 1).await;
    server
}

struct Cluster {
    hosts: Vec<Server>,
    database: Postgres,
}

/// Totals since the database was started.
struct DatabaseUsage {
    runs: f64,
    cpu_microseconds: f64,
    wal_bytes: f64,
    stored_bytes: f64,
}

impl DatabaseUsage {
    async fn of(database: &Postgres) -> Self {
        let number = async |sql| database.sql(sql).await.and_then(|text| text.parse::<f64>().ok()).expect("a number");
        let backends = database
            .sql("SELECT string_agg(pid::text, ' ') FROM pg_stat_activity WHERE pid <> pg_backend_pid()")
            .await
            .expect("processes");
        let cpu: Duration = backends.split(' ').filter_map(|pid| cpu_of_thread(&Path::new("/proc").join(pid))).sum();
        Self {
            cpu_microseconds: cpu.as_secs_f64() * 1e6,
            runs: number("SELECT count(*) FROM stepbox.runs").await,
            wal_bytes: number("SELECT pg_current_wal_lsn() - '0/0'").await,
            stored_bytes: number("SELECT pg_database_size('postgres')").await,
        }
    }
}
