//! What the sandbox reports of outside writes: which lost their answer, and which are known not to have happened.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use stepbox::{Class, Failure};
use stepbox_core::check::{Context, check};
use stepbox_core::flow::Callee;
use stepbox_core::flow::expr::InPlace;
use stepbox_core::kv::{Bytes, Scan};
use stepbox_core::machine::{Command, Env, Machine, Start, Storage};
use stepbox_core::policy::Policy;
use stepbox_sandbox::{Access, Artifacts, AttemptContext, AttemptHost, Embedded, HostFunction, Interfaces, Sandbox};
use stepbox_tests::{Behaviour, FaultyRelay, FaultyServer, free_port, guest_bytes, has, http_response};

/// Notes what an attempt tells its run.
#[derive(Default)]
struct RecordingHost {
    calls: Mutex<Vec<&'static str>>,
    refuses_reads: bool,
}

#[async_trait::async_trait]
impl AttemptHost for RecordingHost {
    async fn get(&self, _: &str) -> Result<Option<Bytes>, Failure> {
        Ok(None)
    }

    async fn keys(&self, _: &Scan) -> Result<Vec<String>, Failure> {
        Ok(Vec::new())
    }

    fn has_room(&self) -> bool {
        true
    }

    async fn intend(&self, _: &str, _: &str) -> Result<(), Failure> {
        self.calls.lock().push("intend");
        Ok(())
    }

    fn withdraw(&self, _: &str, _: &str) {
        self.calls.lock().push("withdraw");
    }

    async fn before_outside_read(&self) -> Result<(), Failure> {
        self.calls.lock().push("read");
        if self.refuses_reads { Err(Failure::temporary("stopped", "the run was stopped")) } else { Ok(()) }
    }
}

/// Makes single attempts of one guest, with no runtime around them.
struct Bench {
    sandbox: Sandbox,
    access: Arc<Access>,
    guest: Vec<u8>,
    refuses_reads: bool,
}

impl Bench {
    fn new(policy: &str, guest: Vec<u8>) -> Self {
        Self::with_interfaces(policy, guest, Interfaces::default())
    }

    fn with_interfaces(policy: &str, guest: Vec<u8>, interfaces: Interfaces) -> Self {
        let policy = Policy::parse(policy, "".as_ref()).unwrap();
        let access = Access::new("acme".into(), policy.into(), None).into();
        Self { sandbox: Sandbox::new(16, interfaces).unwrap(), access, guest, refuses_reads: false }
    }

    /// The attempt's outcome, and the `calls` that it made of its run.
    async fn call(&self, function: &str, args: Value) -> Value {
        let signature = Arc::new(stepbox_sandbox::inspect(&self.guest, self.sandbox.interfaces()).unwrap());
        let artifacts = Artifacts::new(stepbox_tests::artifacts().join("acme"), &self.sandbox);
        if artifacts.load(&self.sandbox, &signature).is_none() {
            artifacts.store(&signature.digest, &stepbox_sandbox::compile(&self.guest).unwrap()).unwrap();
        }
        let component = artifacts.load(&self.sandbox, &signature).unwrap().unwrap();

        let text =
            format!("name: x\ncomponents: {{ g: '' }}\nsteps: [{{ id: a, uses: g.{function}, with: '{{input}}' }}]");
        let components = [("g".into(), Ok(signature))].into();
        let flow = check(&text, &Context { components, ..Default::default() }).flow.unwrap();
        let now = jiff::Timestamp::now();
        let mut machine = Machine::start(flow, args, Start::default(), now);
        let mut commands = machine
            .advance(&Env {
                now,
                policy: self.access.policy(),
                public_url: "",
                storage: Storage::HasRoom,
                long_work: &InPlace,
            })
            .commands;
        let Command::Attempt(spec) = commands.remove(0) else { panic!("the step does not start") };
        let Callee::Function(export) = &spec.callee else { panic!("the step calls no function") };

        let host = Arc::new(RecordingHost { refuses_reads: self.refuses_reads, ..Default::default() });
        let context =
            AttemptContext { access: self.access.clone(), run: "run".into(), spec: spec.clone(), host: host.clone() };
        let outcome = self.sandbox.call(&component, &export.function, context).await;
        json!({
            "output": outcome.result.as_ref().ok(),
            "error": outcome.result.as_ref().err(),
            "lost": outcome.lost_answer,
            "conflict": outcome.met_conflict,
            "calls": *host.calls.lock(),
        })
    }

    async fn script(&self, ops: Value) -> Value {
        self.call("run", json!({ "ops": ops })).await
    }
}

const HALF_A_RESPONSE: &[u8] = b"HTTP/1.1 201 Created\r\nContent-Length: 10\r\n\r\nhalf";

async fn server() -> FaultyServer {
    FaultyServer::start(|request, _| match request.path.as_str() {
        "/drop" => Behaviour::hang_up(),
        "/break" => Behaviour::SendAndHangUp(HALF_A_RESPONSE.into()),
        "/stall" => Behaviour::Send(HALF_A_RESPONSE.into()),
        "/silent" | "/abandoned" => Behaviour::never_answer(),
        "/awaited" => Behaviour::SendLate(http_response(200, &[], "")),
        "/close" => Behaviour::SendAndHangUp(http_response(200, &[], "")),
        "/large" => Behaviour::answer(200, &[], vec![0; 3 << 20]),
        "/conflict" => Behaviour::answer(409, &[], ""),
        "/redirect" => Behaviour::answer(303, &[("Location", "/drop")], ""),
        _ => Behaviour::answer(200, &[], ""),
    })
    .await
}

#[tokio::test]
async fn a_write_whose_answer_does_not_reach_the_guest_is_lost() {
    let server = server().await;
    let bench = Bench::new(&server.policy(), guest_bytes("outside"));
    let post = async |path| bench.script(json!([["post", server.at(path), "order"]])).await;

    let unknown =
        json!({ "class": "temporary", "code": "unreachable", "message": "~outcome is unknown", "inDoubt": null });
    has!(post("/drop").await, { "error": unknown, "lost": unknown, "calls": ["intend"] });
    has!(post("/break").await, { "error": unknown, "lost": { "message": "~answered 201" }, "calls": ["intend"] });
    has!(post("/large").await, { "error": { "code": "too-large" }, "lost": { "message": "~answered 200" } });
    has!(post("/redirect").await, { "output": [[303, ""]], "lost": null, "calls": ["intend", "read"] });
    has!(bench.script(json!([["fetch", server.at("/drop")]])).await, { "error": { "code": "unreachable" }, "lost": null });
}

#[tokio::test]
async fn the_first_loss_is_reported_even_if_the_guest_goes_on() {
    let server = server().await;
    let ops = ["/break", "/drop", "/"].map(|path| json!(["try", ["post", server.at(path), ""]]));
    let outcome = Bench::new(&server.policy(), guest_bytes("outside")).script(json!(ops)).await;
    has!(outcome, { "error": null, "lost": { "message": "~answered 201" } });
}

#[tokio::test]
async fn a_write_on_a_pooled_connection_is_never_repeated() {
    let server = server().await;
    let bench = Bench::new(&server.policy(), guest_bytes("outside"));
    let outcome = bench.script(json!([["post", server.at("/"), ""], ["post", server.at("/drop"), ""]])).await;
    has!(outcome, { "lost": { "code": "unreachable" } });
    has!(server.seen(), [{ "path": "/" }, { "path": "/drop" }]);
}

#[tokio::test]
async fn a_pooled_connection_that_the_server_has_closed_causes_no_doubt() {
    let server = server().await;
    let bench = Bench::new(&server.policy(), guest_bytes("outside"));
    for _ in 0..3 {
        has!(bench.script(json!([["post", server.at("/close"), ""]])).await, { "output": [[200, ""]], "lost": null });
        // Lets the runtime hear that the connection has closed.
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
    assert_eq!(server.seen().len(), 3);
}

#[tokio::test]
async fn a_write_that_never_left_is_withdrawn() {
    let server = server().await;
    let refusing = format!("http://127.0.0.1:{}", free_port());
    let without_tls = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let failed_handshake = format!("https://{}", without_tls.local_addr().unwrap());
    tokio::spawn(async move { drop(without_tls.accept().await) });

    for origin in [refusing, failed_handshake] {
        let policy = format!("{}[[http]]\norigin = '{origin}'\neffects = ['http-write']", server.policy());
        let outcome = Bench::new(&policy, guest_bytes("outside")).script(json!([["post", origin, ""]])).await;
        has!(outcome, { "error": { "code": "unreachable" }, "lost": null, "calls": ["intend", "withdraw"] });
    }
    let denied = Bench::new("", guest_bytes("outside")).script(json!([["post", server.url, ""]])).await;
    has!(denied, { "error": { "code": "denied" }, "lost": null, "calls": [] });
}

#[tokio::test]
async fn only_a_write_that_is_answered_409_is_a_conflict() {
    let server = server().await;
    let bench = Bench::new(&server.policy(), guest_bytes("outside"));
    has!(bench.script(json!([["post", server.at("/conflict"), ""]])).await, { "conflict": true, "lost": null });
    has!(bench.script(json!([["fetch", server.at("/conflict")], ["post", server.at("/"), ""]])).await, { "conflict": false });
}

#[tokio::test]
async fn no_read_leaves_before_the_run_allows_it() {
    let server = server().await;
    let bench = Bench { refuses_reads: true, ..Bench::new(&server.policy(), guest_bytes("outside")) };
    has!(bench.script(json!([["fetch", server.at("/")]])).await, { "error": { "code": "stopped" }, "calls": ["read"] });
    assert!(server.seen().is_empty());
}

/// See `tests/guests/wasi-http/world.wit`.
fn wasi_http_guest() -> Vec<u8> {
    stepbox_tests::with_wit(
        include_str!("../guests/wasi-http/client.wat"),
        include_str!("../guests/wasi-http/world.wit"),
    )
}

const GOT_A_RESPONSE: u32 = 1000;
const CONNECTION_TIMEOUT: u32 = 8;
const CONNECTION_READ_TIMEOUT: u32 = 9;

#[tokio::test]
async fn wasi_http_honours_its_timeouts_and_reports_its_writes() {
    let server = server().await;
    // It never answers the TLS handshake.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let silent_address = silent.local_addr().unwrap();
    let policy = format!("{}[[http]]\norigin = 'https://{silent_address}'\neffects = ['http-write']", server.policy());
    let bench = Bench::new(&policy, wasi_http_guest());
    let post = async |path: &str, given: Value| {
        let mut args = json!({
            "https": false, "authority": server.address, "path": path,
            "connect-ms": 0, "first-byte-ms": 0, "between-bytes-ms": 0,
        });
        args.as_object_mut().unwrap().extend(given.as_object().unwrap().clone());
        bench.call("post", args).await
    };

    let connecting = post("/", json!({ "https": true, "authority": silent_address, "connect-ms": 50 })).await;
    has!(connecting, { "output": CONNECTION_TIMEOUT, "lost": null, "calls": ["intend", "withdraw"] });
    let timed_out =
        json!({ "output": CONNECTION_READ_TIMEOUT, "lost": { "message": "~outcome is unknown" }, "calls": ["intend"] });
    has!(post("/silent", json!({ "first-byte-ms": 50 })).await, timed_out);
    has!(post("/stall", json!({ "between-bytes-ms": 50 })).await, timed_out);
    has!(post("/drop", json!({})).await, { "lost": { "code": "unreachable" } });
    has!(post("/conflict", json!({})).await, { "output": GOT_A_RESPONSE, "conflict": true, "lost": null });
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_that_is_in_flight_when_the_guest_returns_is_lost() {
    let server = server().await;
    let bench = Bench::new(&server.policy(), wasi_http_guest());
    let let_the_guest_return = async {
        server.has_seen("/abandoned").await;
        server.release();
    };
    let (outcome, ()) =
        tokio::join!(bench.call("abandon", json!({ "authority": server.address })), let_the_guest_return);
    has!(outcome, { "output": GOT_A_RESPONSE, "lost": { "message": "~/abandoned" }, "calls": ["intend", "intend"] });
}

#[tokio::test]
async fn a_mail_is_lost_only_once_its_end_was_sent() {
    let relay = FaultyRelay::start().await;
    let bench = Bench::new(&relay.policy(), guest_bytes("outside"));
    let mail = async |to| bench.script(json!([["mail", to, "subject", "body"]])).await;

    let failure = json!({ "class": "temporary", "code": "unreachable" });
    has!(mail("drop-early@example.com").await, { "error": failure, "lost": null, "calls": ["intend", "withdraw"] });
    has!(mail("drop-late@example.com").await, { "error": failure, "lost": { "message": "~outcome is unknown" }, "calls": ["intend"] });
    has!(mail("ada@example.com").await, { "error": null, "lost": null, "calls": ["intend"] });
    assert_eq!(relay.mails().len(), 2);
}

#[tokio::test]
async fn only_an_embedders_writing_function_can_say_that_its_outcome_is_unknown() {
    let transfer = async |class, failure: Failure| {
        let entry: HostFunction = Arc::new(move |_, _| Box::pin(std::future::ready(Err(failure.clone()))));
        let mut interfaces = Interfaces::default();
        interfaces
            .register("acme:ledger/post", Embedded { class, functions: [("entry".into(), entry)].into() })
            .unwrap();
        let bench = Bench::with_interfaces("", guest_bytes("ledger"), interfaces);
        bench.call("transfer", json!({ "payer": "a", "to": "b", "cents": 5 })).await
    };
    let plain = Failure::permanent("ledger-down", "the ledger hung up");
    let unknown = plain.clone().outcome_unknown();

    let told =
        json!({ "class": "temporary", "code": "ledger-down", "message": "~outcome is unknown", "inDoubt": null });
    has!(transfer(Class::Writes, unknown.clone()).await, { "error": told, "lost": told, "calls": ["intend"] });
    has!(transfer(Class::Writes, plain).await, { "error": { "class": "permanent" }, "lost": null });
    has!(transfer(Class::Reads, unknown).await, { "error": { "code": "ledger-down", "inDoubt": null }, "lost": null, "calls": ["read"] });
}
