//! One tenant's short runs, while another does its worst.

use std::time::Instant;

use futures_util::future::join_all;
use serde_json::json;
use stepbox_tests::{Server, guest_bytes, has};

pub(crate) async fn run() {
    let policy = "[limits]\nfuel = 1_000_000_000_000_000\ntimeout = '1h'\nconcurrency = 100\n";
    let server = Server::with(policy, |cli, serve| {
        let mut command = cli.command(serve);
        command.env_remove("STEPBOX_CACHE");
        command
    });
    let server = server.await;
    server.deploy("one", "- { id: a, uses: add.add-one, with: { n: 1 } }").await;
    server.deploy_as("other-admin", "endless", "- { id: a, uses: probe.spin }").await;
    for started in join_all((0..100).map(|_| server.send_as("other-admin", "POST /v1/flows/endless/runs", ""))).await {
        started.is(202);
    }
    let (began, mut times) = (Instant::now(), Vec::new());
    let victim = async {
        while began.elapsed().as_secs() < 30 {
            let asked = Instant::now();
            has!(server.run("one", json!({})).await, { "status": "completed" });
            times.push(asked.elapsed());
        }
    };
    // At the lowest priority, on cores that are never idle, the upload outlasts the measurement.
    let upload = async {
        server.send_as("other-admin", "PUT /v1/components/python", guest_bytes("python")).await.is(200);
        println!("the upload took {:.0?}", began.elapsed());
        std::future::pending::<()>().await;
    };
    tokio::select! { () = victim => {}, () = upload => {} }
    times.sort_unstable();
    let at = |percent: usize| times[(times.len() - 1) * percent / 100];
    println!(
        "\n{} one-step runs beside 100 endless loops and a Python upload: p50 {:.1?}, p99 {:.1?}, worst {:.1?}",
        times.len(),
        at(50),
        at(99),
        at(100)
    );
}
