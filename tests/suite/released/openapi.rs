//! Released routes, parameters and schemas.

use serde_json::{Value, json};
use stepbox_tests::Server;

use super::{recorded, releases};

/// Keys that hold prose, unless they name a schema's property.
const PROSE: [&str; 3] = ["description", "summary", "info"];

/// Adds to `lost` the place of each thing that `released` has and `today` lacks.
fn find_losses(place: &str, released: &Value, today: &Value, lost: &mut Vec<String>) {
    match (released, today) {
        (Value::Object(released), Value::Object(_)) => {
            for (key, value) in released {
                let is_prose = PROSE.contains(&key.as_str()) && !place.ends_with("/properties");
                // A parameter without its format takes all the values that it took.
                let is_widened = place == "/schema" && key == "format" && today[key].is_null();
                if !is_prose && !is_widened {
                    find_losses(&format!("{place}/{key}"), value, &today[key], lost);
                }
            }
        }
        (Value::Array(released), Value::Array(today)) => {
            for item in released {
                if !today.iter().any(|candidate| losses(item, candidate).is_empty()) {
                    lost.push(format!("{place}: {item}"));
                }
            }
        }
        _ if released == today => {}
        _ => lost.push(format!("{place}: {released} is now {today}")),
    }
}

fn losses(released: &Value, today: &Value) -> Vec<String> {
    let mut lost = Vec::new();
    find_losses("", released, today, &mut lost);
    lost
}

/// The parameters and the fields of its body that a request must have.
fn requirements<'a>(document: &'a Value, operation: &'a Value) -> Vec<&'a Value> {
    let mut required = Vec::new();
    if let Some(parameters) = operation["parameters"].as_array() {
        let parameters = parameters.iter().filter(|parameter| parameter["required"] == true);
        required.extend(parameters.map(|parameter| &parameter["name"]));
    }
    let body = &operation["requestBody"];
    if body["required"] == true {
        required.push(&body["required"]);
    }
    if let Some(reference) = body["content"]["application/json"]["schema"]["$ref"].as_str()
        && let Some(fields) = document.pointer(&reference[1..]).unwrap()["required"].as_array()
    {
        required.extend(fields);
    }
    required
}

#[tokio::test]
async fn the_api_has_all_that_was_released_and_requires_nothing_more() {
    let today = Server::start("", &[]).await.get("/openapi.json").await;
    for release in releases() {
        let released = recorded(&release.join("openapi.json"), &today).unwrap();
        assert_eq!(losses(&released, &today), [""; 0]);
        for (path, methods) in released["paths"].as_object().unwrap() {
            for (method, operation) in methods.as_object().unwrap() {
                let before = requirements(&released, operation);
                for required in requirements(&today, &today["paths"][path][method]) {
                    assert!(before.contains(&required), "{method} {path} now requires {required}");
                }
            }
        }
    }
}

#[test]
fn the_comparison_notices_losses_and_allows_additions() {
    let released = json!({ "description": "old", "enum": ["a"], "properties": { "summary": { "type": "string" } } });
    let grown = json!({ "enum": ["b", "a"], "properties": { "summary": { "type": "string" }, "new": {} } });
    let shrunk = json!({ "enum": ["b"], "properties": { "summary": { "type": "integer" } } });
    assert_eq!(losses(&released, &grown).len(), 0);
    assert_eq!(losses(&released, &shrunk).len(), 2);
}
