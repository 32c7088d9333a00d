//! An HTTP server on loopback that logs each request.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, AtomicUsize, Ordering};
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::Semaphore;

#[derive(Debug, Clone, Serialize)]
pub struct Seen {
    pub method: String,
    pub path: String,
    pub query: String,
    pub headers: BTreeMap<String, String>,
    pub body: String,
    #[serde(skip)]
    pub bytes: Bytes,
}

/// Its routes are `/redirect?URL`, `/drip`, `/big`, `/slow` and `/held`. Any other answers `{"id": "ch_1"}`.
#[derive(Clone)]
pub struct Mock {
    pub url: String,
    shared: Arc<Shared>,
}

/// A status, headers and a body.
type Scripted = (u16, HeaderMap, Vec<u8>);

struct Shared {
    /// By path, the answers to its next requests.
    scripts: Mutex<BTreeMap<String, VecDeque<Scripted>>>,
    seen: Mutex<Vec<Seen>>,
    status: AtomicU16,
    dripping: AtomicUsize,
    gate: Semaphore,
}

/// Counts a `/drip` response for as long as its connection is open.
struct Drip(Arc<Shared>);

impl Drop for Drip {
    fn drop(&mut self) {
        self.0.dripping.fetch_sub(1, Ordering::SeqCst);
    }
}

async fn answer(
    State(shared): State<Arc<Shared>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    bytes: Bytes,
) -> Response {
    let headers =
        headers.iter().map(|(name, value)| (name.to_string(), value.to_str().unwrap_or_default().into())).collect();
    let body = String::from_utf8_lossy(&bytes).into();
    let query = uri.query().unwrap_or_default().into();
    shared.seen.lock().push(Seen { method: method.to_string(), path: uri.path().into(), query, headers, body, bytes });
    let scripted = shared.scripts.lock().get_mut(uri.path()).and_then(VecDeque::pop_front);
    if let Some((status, headers, body)) = scripted {
        return (StatusCode::from_u16(status).expect("a status"), headers, body).into_response();
    }
    match uri.path() {
        "/redirect" => return (StatusCode::FOUND, [("location", uri.query().unwrap_or_default())]).into_response(),
        "/big" => return vec![b'x'; 3 << 20].into_response(),
        "/drip" => {
            shared.dripping.fetch_add(1, Ordering::SeqCst);
            let drops = futures_util::stream::unfold(Drip(shared), async |drip| {
                tokio::time::sleep(Duration::from_millis(100)).await;
                Some((Ok::<_, std::io::Error>("x"), drip))
            });
            return Body::from_stream(drops).into_response();
        }
        "/slow" => tokio::time::sleep(Duration::from_millis(5)).await,
        "/held" => drop(shared.gate.acquire().await),
        _ => {}
    }
    (StatusCode::from_u16(shared.status.load(Ordering::SeqCst)).expect("a status"), r#"{"id": "ch_1"}"#).into_response()
}

impl Mock {
    pub async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.expect("a port");
        let url = format!("http://{}", listener.local_addr().expect("an address"));
        let shared = Arc::new(Shared {
            scripts: Mutex::default(),
            seen: Mutex::default(),
            status: 200.into(),
            dripping: 0.into(),
            gate: Semaphore::new(0),
        });
        tokio::spawn(
            axum::serve(listener, axum::Router::new().fallback(answer).with_state(shared.clone())).into_future(),
        );
        Self { url, shared }
    }

    /// A policy that grants every effect, allows this server and names it `{vars.api}`. It ends inside `[[http]]`.
    pub fn policy(&self) -> String {
        let (effects, url) = (serde_json::json!(stepbox_core::effect::GRANTS), &self.url);
        format!(
            "effects = {effects}\nvars = {{ api = '{url}', payments = '{url}', chat = '{url}/chat', approval-above = 10000 }}\n[[http]]\norigin = '{url}'\neffects = ['http-read', 'http-write']\n"
        )
    }

    pub fn at(&self, path: &str) -> String {
        format!("{}{path}", self.url)
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.shared.seen.lock().clone()
    }

    pub fn paths(&self) -> Vec<String> {
        self.seen().into_iter().map(|seen| seen.path).collect()
    }

    pub async fn has_seen(&self, path: &str) {
        crate::until(&format!("{path} is requested"), async || {
            self.paths().iter().any(|seen| seen == path).then_some(())
        })
        .await;
    }

    /// Answers one more request for `path` with this JSON.
    pub fn script(&self, path: &str, status: u16, body: serde_json::Value) {
        self.script_raw(path, status, &[("content-type", "application/json")], body.to_string().as_bytes());
    }

    pub fn script_raw(&self, path: &str, status: u16, headers: &[(&str, &str)], body: &[u8]) {
        let header = |(name, value): &(&str, &str)| (name.parse().expect("a name"), value.parse().expect("a value"));
        let answer = (status, headers.iter().map(header).collect(), body.into());
        self.shared.scripts.lock().entry(path.into()).or_default().push_back(answer);
    }

    pub fn answer_with(&self, status: u16) {
        self.shared.status.store(status, Ordering::SeqCst);
    }

    /// Lets requests for `/held` be answered, from now on.
    pub fn release(&self) {
        self.shared.gate.close();
    }

    pub fn is_dripping(&self) -> bool {
        self.shared.dripping.load(Ordering::SeqCst) > 0
    }
}
