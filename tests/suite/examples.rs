//! The flows in `guest-examples`, each as the manual tells it.

use serde_json::{Value, json};
use stepbox::{RunFilter, RunStatus};
use stepbox_tests::{Helper, Lab, Mock, free_port, guest_bytes, has, root};

async fn example(name: &str, policy: &str) -> Lab {
    let (lab, text) =
        (Lab::new(policy).await, std::fs::read_to_string(root(&format!("guest-examples/flows/{name}.yaml"))).unwrap());
    lab.deploy(name, &text).await;
    lab
}

fn relay(port: u16) -> String {
    format!("[mail]\nurl = 'smtp://127.0.0.1:{port}'\nfrom = 'orders@example.com'\n")
}

async fn run(lab: &Lab, flow: &str, input: Value) -> Value {
    lab.finished(&lab.start(flow, input).await).await
}

#[tokio::test]
async fn an_invoice_is_mailed_once_or_its_record_names_the_cause() {
    let port = free_port();
    let (lab, input) = (
        example("invoice", &format!("effects = ['kv-write', 'mail']\n{}", relay(port))).await,
        json!({ "email": "a@example.com", "cents": 900 }),
    );
    let cause = format!("connection refused by 127.0.0.1:{port}");
    has!(run(&lab, "invoice", input.clone()).await, { "status": "completed", "record": { "status": "send-failed", "errorMessage": cause } });

    // The host is down while the mail server starts, so that the retries cannot run out meanwhile.
    let id = lab.start("invoice", input).await;
    lab.reaches(&id, json!({ "status": "waiting" })).await;
    lab.host.shutdown().await;
    let server = Helper::start("smtp", port, lab.path()).await;
    has!(lab.restart().await.finished(&id).await["record"], { "status": "sent", "invoice": "INV-00002" });
    has!(server.mail(), [{ "headers": { "subject": "Invoice INV-00002" } }]);
}

#[tokio::test]
async fn an_order_is_paid_or_refunded_and_released() {
    let (mock, port) = (Mock::start().await, free_port());
    let lab = example("order", &(mock.policy() + &relay(port))).await;
    let server = Helper::start("smtp", port, lab.path()).await;
    let order = |quantity| json!({ "sku": "mug", "quantity": quantity, "email": "a@example.com" });
    has!(run(&lab, "order", order(1)).await["record"], { "status": "paid", "charge": "ch_1" });
    for (approved, status) in [(true, "completed"), (false, "failed")] {
        let id = lab.start("order", order(20)).await;
        lab.reaches(&id, json!({ "awaiting": ["approval"] })).await;
        lab.tenant.signal(&id, "approval", json!({ "approved": approved })).await.unwrap();
        has!(lab.finished(&id).await, { "status": status });
    }
    assert_eq!(mock.paths(), ["/charges", "/charges", "/charges", "/refunds"]);
    assert_eq!((lab.key("taken/mug").await, server.mail().len()), (json!("21"), 2));
}

#[tokio::test]
async fn a_failure_goes_back_a_defect_parks_and_an_upgrade_finishes() {
    let lab = Lab::local().await;
    let read = |path| std::fs::read_to_string(root(path)).unwrap();
    lab.tenant.upload("pricing", stepbox_tests::trapping(&read("guest-examples/pricing/wit/world.wit"))).await.unwrap();
    lab.deploy("review", &read("guest-examples/flows/review.yaml")).await;
    let id = lab.start("review", json!({})).await;
    for sku in ["teapot", "tea"] {
        lab.tenant.signal(&id, "submit", json!({ "sku": sku, "quantity": 2 })).await.unwrap();
    }
    has!(lab.finished(&id).await, { "status": "parked", "error": { "code": "trap" } });

    lab.tenant.upload("pricing", guest_bytes("inventory")).await.unwrap();
    assert!(lab.tenant.resume(&id, true).await.unwrap_err().to_string().contains("new effect"));
    lab.tenant.upload("pricing", guest_bytes("pricing")).await.unwrap();
    lab.tenant.resume(&id, true).await.unwrap();
    let steps = json!([{}, { "error": { "code": "unknown-sku" } }, { "id": "draft", "visit": 2 }, { "status": "succeeded" }, {}]);
    has!(lab.finished(&id).await, { "status": "completed", "record": { "total": 900 }, "steps": steps });
}

#[tokio::test]
async fn added_steps_run_together_or_not_at_all() {
    let lab = example("plan", "effects = ['kv-read', 'kv-write', 'stages']").await;
    has!(run(&lab, "plan", json!({ "sku": "tea", "quantity": 60 })).await["record"], { "status": "reserved", "left": 40 });
    has!(run(&lab, "plan", json!({ "sku": "tea", "quantity": 60 })).await["record"], { "status": "back-ordered", "cause": "~only 40" });

    let write = json!(["append", [{ "id": "write", "uses": "stages.run", "with": { "ops": [["add", "n", 1]] } }]]);
    let refused = json!(["try", ["append", [{ "id": "bad", "uses": "stages.nothing" }]]]);
    has!(lab.script("stages", json!([write, refused])).await["error"], { "class": "defect", "code": "unknown-function" });
    has!(lab.script("stages", json!([write, ["try", ["append", "no list"]]])).await["error"], { "class": "defect" });
    has!(lab.script("stages", json!([write, ["trap"]])).await["error"], { "code": "trap" });
    has!(lab.call("stages.run", json!({ "ops": [write] }), "forEach: [0]").await["error"], { "code": "denied" });
    assert_eq!(lab.key("n").await, json!(null));
    lab.script("stages", json!([write])).await;
    assert_eq!(lab.key("n").await, "1");
}

#[tokio::test]
async fn a_rejected_credential_ends_at_once_and_is_recovered_while_an_outage_uses_its_retries() {
    let mock = Mock::start().await;
    let lab = example("charge", &mock.policy()).await;
    for (status, attempts) in [(503, 4), (401, 1)] {
        mock.answer_with(status);
        has!(run(&lab, "charge", json!({ "cents": 5 })).await, { "status": "failed", "steps": [{ "attempts": vec![json!({}); attempts] }] });
    }
    mock.answer_with(200);
    let mut failed = RunFilter::default();
    (failed.status, failed.code) = (vec![RunStatus::Failed], Some("http-401".into()));
    let id = &lab.tenant.resume_all(&failed, false, false).await.unwrap().resumed[0];
    has!(lab.finished(id).await, { "status": "completed", "unsettled": [], "record": { "charge": "ch_1" } });
}

#[tokio::test]
async fn four_languages_work_in_one_flow() {
    let mock = Mock::start().await;
    let lab =
        example("report", &format!("{}[files.data]\npath = {}", mock.policy(), json!(root("guest-examples/data"))))
            .await;
    let fields =
        json!([{ "name": "barcode", "value": "2000000000176" }, { "name": "revenue.total", "value": "6075" }, {}]);
    has!(run(&lab, "report", json!({})).await, { "record": { "posted": { "title": "Best seller: tea", "fields": fields } } });
    assert_eq!(mock.paths(), ["/chat"]);
}

#[tokio::test]
async fn the_go_example_checks_an_account_number() {
    let lab = Lab::local().await;
    let parse = async |text| lab.call("iban.parse", json!({ "text": text }), "").await;
    has!(parse("gb82 west 1234 5698 7654 32").await, { "output": { "iban": "GB82WEST12345698765432", "country": "GB" } });
    has!(parse("GB82 WEST 1234 5698 7654 23").await, { "error": { "class": "permanent", "code": "mistyped" } });
    has!(parse("GB82").await, { "error": { "class": "permanent", "code": "malformed" } });
}
