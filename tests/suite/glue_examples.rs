//! The flows in `guest-examples` that have no component.

use serde_json::{Value, json};
use stepbox::{HookRequest, LinkState};
use stepbox_tests::{Cli, Lab, Mock, has, root};

use crate::hooks::{grant, stripe_signature};

fn text(name: &str) -> String {
    std::fs::read_to_string(root(&format!("guest-examples/flows/{name}.yaml"))).unwrap()
}

async fn examples(names: &[&str]) -> (Mock, Lab) {
    let mock = Mock::start().await;
    let lab = Lab::new(&mock.policy()).await;
    for name in names {
        lab.deploy(name, &text(name)).await;
    }
    (mock, lab)
}

fn bodies(mock: &Mock) -> Vec<Value> {
    mock.seen().iter().map(|seen| serde_json::from_str(&seen.body).unwrap_or_default()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn late_invoices_are_gathered_from_an_api_that_pages_and_throttles() {
    let mock = Mock::start().await;
    let path = "/customers/a%20b/invoices";
    mock.script(
        path,
        200,
        json!({ "items": [{ "days": 31, "cents": 100 }, { "days": 30, "cents": 1 }], "next": "p2" }),
    );
    mock.script(path, 429, json!(null));
    mock.script(path, 200, json!({ "items": [{ "days": 90, "cents": 20 }] }));

    let cli = Cli::default();
    cli.write("overdue.yaml", text("overdue")).write("acme.toml", mock.policy());
    let mut command =
        cli.command(&["run", "overdue.yaml", "--policy", "acme.toml", "--input", r#"{"customer": "a b"}"#]);
    // With no path, there is no toolchain to find.
    let said = stepbox_tests::Said::of(command.env("PATH", "")).exits(0);
    assert_eq!(said.json(), json!({ "owed": 120 }));
    let second_page = json!({ "query": "limit=100&cursor=p2" });
    has!(mock.seen(), [{ "query": "limit=100" }, second_page, second_page, { "path": "/chat", "body": r#"{"text":"2 invoices are late"}"# }]);
}

#[tokio::test]
async fn a_payment_is_recorded_once_however_often_its_event_comes() {
    let mock = Mock::start().await;
    let folder = tempfile::tempdir().unwrap();
    let lab = Lab::new(&(mock.policy() + &grant(folder.path(), "stripe", "payment", "scheme = 'stripe'"))).await;
    lab.deploy("payment", &text("payment")).await;
    let deliver = async |id: &str, kind: &str, attempt: u32| {
        let object = json!({ "amount_received": 1999, "currency": "eur", "metadata": { "order": "o-7" } });
        let body =
            json!({ "id": id, "type": kind, "pending_webhooks": attempt, "data": { "object": object } }).to_string();
        let headers = vec![("Stripe-Signature".into(), stripe_signature(&body, 0))];
        lab.host.hook("stripe").unwrap().receive(HookRequest::post(headers, body)).await.unwrap()
    };
    let first = deliver("evt_1", "payment_intent.succeeded", 1).await;
    assert_eq!((first.status, &deliver("evt_1", "payment_intent.succeeded", 2).await), (202, &first));
    assert_eq!(deliver("evt_2", "payment_intent.created", 1).await.run, None);
    has!(lab.finished(&first.run.unwrap()).await, { "status": "completed", "output": { "paid": "o-7" } });
    has!(mock.seen(), [{ "method": "PUT", "path": "/orders/o-7/payment", "body": r#"{"amount":"19.99","currency":"EUR"}"# }]);
}

#[tokio::test]
async fn an_order_is_sent_without_the_one_item_that_fails() {
    let (mock, lab) = examples(&["fulfil-item", "fulfil"]).await;
    for (id, status) in [("r1", 200), ("r2", 422), ("r3", 200)] {
        mock.script("/reservations", 201, json!({ "id": id, "cents": 450, "warehouse": "north" }));
        mock.script("/shipments", status, json!(null));
    }
    let items = ["tea", "mug", "pot"].map(|sku| json!({ "sku": sku, "quantity": 1 }));
    let run = lab.finished(&lab.start("fulfil", json!({ "items": items })).await).await;
    has!(run, { "status": "completed", "output": { "sent": ["~", "~"], "cents": 900, "problems": ["http-422"] } });
    assert_eq!(mock.seen().iter().filter(|seen| seen.method == "DELETE").count(), 1);
}

#[tokio::test]
async fn three_must_approve_and_one_refusal_ends_the_other_waits() {
    let (mock, lab) = examples(&["approvals"]).await;
    let id = lab.start("approvals", json!({ "what": "the lease" })).await;
    for who in ["security", "legal", "finance"] {
        lab.tenant.signal(&id, who, json!({ "approved": true })).await.unwrap();
    }
    has!(lab.finished(&id).await, { "output": { "approved": true, "reason": null } });

    let id = lab.start("approvals", json!({ "what": "the yacht" })).await;
    lab.reaches(&id, json!({ "status": "waiting" })).await;
    lab.tenant.signal(&id, "finance", json!({ "approved": false })).await.unwrap();
    has!(lab.finished(&id).await, { "status": "completed", "output": { "approved": false, "reason": "finance refused" } });
    let link = bodies(&mock)[1]["links"]["legal"].take();
    assert_eq!(
        lab.host.signal_link_state(link.as_str().unwrap().rsplit('/').next().unwrap()).await.unwrap(),
        LinkState::Expired
    );
}

#[tokio::test]
async fn an_agent_needs_approval_for_a_refund_and_stops_at_its_last_turn() {
    let (mock, lab) = examples(&["agent"]).await;
    let uses = |tool| json!({ "tool": tool, "arguments": { "order": 7 } });
    for answer in [uses("refund"), uses("look-up"), uses("refund"), json!({ "text": "Done." })] {
        mock.script("/model", 200, answer);
    }
    let id = lab.start("agent", json!({ "question": "Where is my tea?" })).await;
    for approved in [false, true] {
        lab.tenant.signal(&id, "approval", json!({ "approved": approved })).await.unwrap();
    }
    has!(lab.finished(&id).await, { "status": "completed", "output": { "answer": "Done.", "turns": 4 } });
    assert_eq!(mock.paths(), ["/model", "/model", "/tools/look-up", "/model", "/tools/refund", "/model"]);
    has!(bodies(&mock)[1]["messages"], [{ "role": "user" }, { "role": "assistant" }, { "content": "a person declined this" }]);

    for _ in 0..2 {
        mock.script("/model", 200, uses("look-up"));
    }
    let id = lab.start("agent", json!({ "question": "Again?", "max-turns": 2 })).await;
    has!(lab.finished(&id).await, { "status": "failed", "error": { "code": "too-many-turns" } });
}
