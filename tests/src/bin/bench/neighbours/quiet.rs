//! The tenant `acme`, which makes one short run after another and notes how long each takes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use serde_json::json;
use stepbox_tests::{Mock, Reply, Server, client, has};

use crate::report::milliseconds;

const PAUSE: Duration = Duration::from_millis(5);
const FLOW: &str = "- { id: a, uses: outside.run, with: { ops: [[get, setting], [post, '{vars.url}', hello]] } }";

pub(super) struct QuietTenant {
    /// Takes its outside writes. It has a runtime of its own, so that making noise does not delay it.
    receiver: Mock,
    runtime: tokio::runtime::Handle,
    _keeps_runtime: tokio::sync::oneshot::Sender<()>,
}

pub(super) struct Watch {
    is_over: Arc<AtomicBool>,
    thread: JoinHandle<Vec<f64>>,
}

impl QuietTenant {
    pub(super) async fn new() -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
        let handle = runtime.handle().clone();
        let (keeps_runtime, dropped) = tokio::sync::oneshot::channel();
        std::thread::spawn(move || runtime.block_on(dropped));
        let receiver = handle.spawn(Mock::start()).await.expect("a server");
        Self { receiver, runtime: handle, _keeps_runtime: keeps_runtime }
    }

    pub(super) fn policy(&self) -> String {
        let url = &self.receiver.url;
        format!(
            "effects = ['kv-read', 'kv-write', 'http-read', 'http-write', 'files-read', 'files-write', 'mail', 'secrets']
            vars.url = '{url}/notes'
            [[http]]
            origin = '{url}'
            effects = ['http-write']"
        )
    }

    pub(super) async fn deploy(&self, server: &Server) {
        server.deploy("quiet", FLOW).await;
        has!(server.run("quiet", json!({})).await, { "status": "completed" });
    }

    pub(super) fn watch(&self, server: &Server) -> Watch {
        let is_over = Arc::new(AtomicBool::new(false));
        let url = format!("{}/v1/flows/quiet/runs?wait=1m", server.url);
        let (runtime, must_end) = (self.runtime.clone(), is_over.clone());
        let runs = async move {
            let client = client();
            let mut latencies = Vec::new();
            while !must_end.load(Ordering::Relaxed) {
                let began = Instant::now();
                let reply = Reply::of(client.post(&url).bearer_auth("acme-admin")).await.expect("an answer");
                latencies.push(milliseconds(began.elapsed()));
                has!(reply.is(200), { "status": "completed", "unsettled": [] });
                tokio::time::sleep(PAUSE).await;
            }
            latencies
        };
        Watch { is_over, thread: std::thread::spawn(move || runtime.block_on(runs)) }
    }
}

impl Watch {
    /// In milliseconds, sorted.
    pub(super) fn end(self) -> Vec<f64> {
        self.is_over.store(true, Ordering::Relaxed);
        let mut latencies = self.thread.join().expect("every quiet run completes");
        latencies.sort_by(f64::total_cmp);
        latencies
    }
}
