//! Charges and refunds through a payment API. The host adds the credential and the idempotency key.

#[path = "../../../host/cli/templates/rust/src/failures.rs"]
mod failures;

wit_bindgen::generate!({ path: ["../../wit", "wit"], world: "example:payments/step", generate_all });

use serde_json::{Value, json};
use stepbox::host::http_write;

fn post(url: &str, body: &Value) -> Result<Value, Failure> {
    let headers = [("content-type".into(), "application/json".into())];
    let response = http_write::send("POST", url, &headers, body.to_string().as_bytes())?;
    failures::check_status(response.status, &response.headers)?;
    serde_json::from_slice(&response.body).map_err(|why| failures::defect("bad-answer", why.to_string()))
}

struct Step;

impl Guest for Step {
    fn charge(api: String, cents: u64) -> Result<String, Failure> {
        let answer = post(&format!("{api}/charges"), &json!({ "cents": cents }))?;
        answer["id"].as_str().map(String::from).ok_or_else(|| failures::defect("bad-answer", "the charge has no id"))
    }

    fn refund(api: String, charge: String) -> Result<(), Failure> {
        post(&format!("{api}/refunds"), &json!({ "charge": charge })).map(drop)
    }
}

export!(Step);
