//! Hosts that share PostgreSQL.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::json;
use stepbox::Host;
use stepbox_tests::crash::Load;
use stepbox_tests::{Cli, Lab, Mock, Postgres, Server, has, until};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

struct Cluster {
    hosts: Vec<Server>,
    database: Postgres,
    world: Mock,
}

impl Cluster {
    async fn start(lease: &str) -> (Self, Load) {
        let (database, world) = (Postgres::start().await, Mock::start().await);
        let (policy, args) = (world.policy(), ["--database", &database.url, "--lease", lease]);
        let hosts = join_all((0..3).map(|_| Server::start(&policy, &args))).await;
        let load = Load::start(&hosts.iter().collect::<Vec<_>>()).await;
        load.goes_on(30).await;
        (Self { hosts, database, world }, load)
    }

    async fn has_hosts(&self, count: usize) {
        let counted = async || {
            (self.database.sql("SELECT count(*) FROM stepbox.hosts").await? == count.to_string()).then_some(())
        };
        until("the leases are as expected", counted).await;
    }

    /// Returns how many runs are parked.
    async fn verify(&self, load: Load) -> usize {
        load.goes_on(30).await;
        load.verify(&self.hosts[2], &self.world).await.remove("parked").unwrap_or(0)
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_others_take_over_from_a_killed_host() {
    let (mut cluster, load) = Cluster::start("2s").await;
    cluster.hosts[0].process.stop(Signal::KILL).await;
    cluster.has_hosts(2).await;
    cluster.verify(load).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_host_that_was_frozen_past_its_lease_repeats_nothing() {
    let (cluster, load) = Cluster::start("2s").await;
    for host in &cluster.hosts[..2] {
        host.process.signal(Signal::STOP);
        cluster.has_hosts(2).await;
        load.goes_on(10).await;
        host.process.signal(Signal::CONT);
        cluster.has_hosts(3).await;
    }
    cluster.verify(load).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rolling_restart_leaves_nothing_in_doubt() {
    let (mut cluster, load) = Cluster::start("1h").await;
    for host in &mut cluster.hosts {
        host.restart(Signal::TERM).await;
        load.goes_on(10).await;
    }
    assert_eq!(cluster.verify(load).await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn while_the_database_is_away_requests_get_503_and_then_work_goes_on() {
    let (mut cluster, load) = Cluster::start("1m").await;
    cluster.database.crash();
    for host in &cluster.hosts {
        host.send("POST /v1/flows/saga/runs", r#"{"n": 1000000, "fail": false}"#).await.is(503);
        host.send("GET /v1/runs", "").await.is(503);
        host.send("POST /v1/runs/0000000000000001/cancel", "").await.is(503);
    }
    cluster.database.start_again().await;
    assert_eq!(cluster.verify(load).await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_frozen_host_commits_nothing_and_begins_no_write() {
    let (database, world) = (Postgres::start().await, Mock::start().await);
    let frozen = Server::start(&world.policy(), &["--database", &database.url, "--lease", "2s"]).await;
    let ops = "[[fetch, '{vars.api}/held'], [post, '{vars.api}/write', ''], [add, n, 1]]";
    frozen.deploy("flow", &format!("- {{ id: a, uses: outside.run, with: {{ ops: {ops} }} }}")).await;
    let id = frozen.begin("flow", json!({})).await;
    world.has_seen("/held").await;
    frozen.process.signal(Signal::STOP);
    world.release();

    let other = Server::start(&world.policy(), &["--database", &database.url]).await;
    let run = other.get(&format!("/v1/runs/{id}?wait=2m")).await;
    frozen.process.signal(Signal::CONT);
    until("it notices", async || frozen.process.log().contains("lease has run out").then_some(())).await;
    has!(frozen.run("flow", json!({})).await["steps"][0]["output"][2], 2);
    assert_eq!(frozen.get(&format!("/v1/runs/{id}")).await, run);
    assert_eq!(world.paths(), ["/held", "/held", "/write", "/held", "/write"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn any_host_answers_any_request() {
    let database = Postgres::start().await;
    let (a, b) = (Lab::on(Some(&database.url)).await, Lab::on(Some(&database.url)).await);
    let id = a.begin("- { id: a, uses: probe.sleep, with: { ms: 3600000 } }").await;
    let (run, cancelled) = tokio::join!(a.finished(&id), b.tenant.cancel(&id));
    has!((run, cancelled.is_ok()), [{ "status": "cancelled" }, true]);

    assert_eq!(b.tenant.flow("flow", None).await.unwrap().deployed.version, 1);
    let id = a.begin("- { id: a, wait: { signal: go } }").await;
    until("the other has the new version", async || {
        (b.tenant.flow("flow", None).await.ok()?.deployed.version == 2).then_some(())
    })
    .await;
    let (run, _) = tokio::join!(a.finished(&id), b.tenant.signal(&id, "go", json!(1)));
    has!(run, { "status": "completed" });

    a.deploy("buy", "- { id: a, uses: inventory.reserve, with: { sku: tea, quantity: 1 } }").await;
    let runs = join_all(
        [&a, &b].repeat(100).into_iter().map(async |lab| lab.finished(&lab.start("buy", json!({})).await).await),
    )
    .await;
    assert_eq!(runs.iter().filter(|run| run["status"] == "completed").count(), 100);
}

/// Passes connections on to PostgreSQL. Every seventh `COMMIT` of the tenant's arrives, but its answer is lost with
/// the connection.
#[derive(Default)]
struct LossyProxy {
    commits: AtomicU32,
    lost_answers: AtomicU32,
}

impl LossyProxy {
    async fn listen(self: Arc<Self>, target: String) -> std::net::SocketAddr {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(async move {
            while let (Ok((host, _)), Ok(database)) = (listener.accept().await, TcpStream::connect(&target).await) {
                tokio::spawn(self.clone().relay(host, database));
            }
        });
        address
    }

    async fn relay(self: Arc<Self>, mut host: TcpStream, mut database: TcpStream) -> std::io::Result<()> {
        let contains = |bytes: &[u8], part: &[u8]| bytes.windows(part.len()).any(|window| window == part);
        let mut request = vec![0; 1 << 16];
        let mut answer = vec![0; 1 << 16];
        // A transaction that only renews the host's lease names no tenant.
        let mut names_tenant = false;
        loop {
            tokio::select! {
                read = host.read(&mut request) => {
                    let length @ 1.. = read? else { return Ok(()) };
                    names_tenant |= contains(&request[..length], b"acme");
                    database.write_all(&request[..length]).await?;
                }
                read = database.read(&mut answer) => {
                    let length @ 1.. = read? else { return Ok(()) };
                    if names_tenant && contains(&answer[..length], b"COMMIT\0") {
                        names_tenant = false;
                        if self.commits.fetch_add(1, Ordering::SeqCst) % 7 == 6 {
                            self.lost_answers.fetch_add(1, Ordering::SeqCst);
                            return Ok(());
                        }
                    }
                    host.write_all(&answer[..length]).await?;
                }
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_commit_whose_answer_is_lost_counts_once() {
    let database = Postgres::start().await;
    let target = database.url.split(['@', '/']).nth(3).unwrap();
    let proxy = Arc::new(LossyProxy::default());
    let url = database.url.replace(target, &proxy.clone().listen(target.into()).await.to_string());
    let direct = Lab::on(Some(&database.url)).await;
    direct
        .deploy(
            "flow",
            &format!(
                "- {{ id: a, uses: keys.run, with: {{ ops: [[add, n, 1]] }}, forEach: {}, concurrency: 1 }}",
                json!(vec![0; 60])
            ),
        )
        .await;
    let lossy = Lab::on(Some(&url)).await;
    has!(direct.finished(&lossy.start("flow", json!({})).await).await, { "status": "completed", "stepCount": 60 });
    assert_eq!(direct.key("n").await, "60");
    let lost_answers = proxy.lost_answers.load(Ordering::SeqCst);
    assert!(lost_answers >= 5, "only {lost_answers} answers were lost");
}

#[tokio::test(flavor = "multi_thread")]
async fn tls_is_verified_and_a_newer_store_is_refused() {
    let refusal = async |url: &str| Host::builder().database(url).build().await.unwrap_err().to_string();
    let secure = Postgres::with(true).await;
    assert!(refusal(&secure.url).await.contains("certificate"));
    let url =
        format!("{}?sslmode=verify-full&sslrootcert={}", secure.url, secure.folder.path().join("ca.pem").display());
    has!(Lab::on(Some(&url)).await.run("- { id: a, set: {} }").await, { "status": "completed" });

    let database = Postgres::start().await;
    Lab::on(Some(&database.url)).await.host.shutdown().await;
    database.sql("UPDATE stepbox.format SET version = version + 1").await;
    assert!(refusal(&database.url).await.contains("a newer Stepbox"));
    assert!(!refusal("postgres://me:sesame@127.0.0.1:x/db").await.contains("sesame"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_data_folder_moves_into_postgresql_with_its_runs_under_way() {
    let (lab, database) = (Lab::local().await, Postgres::start().await);
    let id =
        lab.begin("[{ id: a, uses: keys.run, with: { ops: [[add, n, 1]] } }, { id: b, wait: { signal: go } }]").await;
    let before = lab.reaches(&id, json!({ "status": "waiting" })).await;
    let busy = lab.begin("- { id: a, uses: probe.sleep, with: { ms: 1000 } }").await;
    let migrate = || {
        Cli::default().run(&["migrate", "--data", lab.path().to_str().unwrap(), "--database", &database.url, "--json"])
    };
    assert!(migrate().exits(2).out.contains("another Stepbox process"));
    lab.host.shutdown().await;
    has!(migrate().exits(0).json(), { "runs": 2 });
    assert!(migrate().exits(2).out.contains("already holds"));

    let moved = Lab::on(Some(&database.url)).await;
    assert_eq!((json!(moved.tenant.run(&id).await.unwrap()), moved.key("n").await), (before, json!("1")));
    moved.tenant.signal(&id, "go", json!(1)).await.unwrap();
    has!([moved.finished(&id).await, moved.finished(&busy).await], [{ "status": "completed" }, { "status": "completed" }]);
}
