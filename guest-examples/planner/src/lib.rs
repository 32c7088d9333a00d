//! Decides at run time which steps an order needs.

wit_bindgen::generate!({ path: ["../../wit", "wit"], world: "example:planner/step", generate_all });

use serde_json::json;
use stepbox::host::stages;

struct Step;

impl Guest for Step {
    fn plan(sku: String, quantity: u32) -> Result<(), Failure> {
        // Added steps are flow text, so braces in data are doubled to keep them from being read as placeholders.
        let with = json!({ "sku": sku.replace('{', "{{").replace('}', "}}"), "quantity": quantity });
        let steps = [
            json!({ "id": "reserve", "uses": "inventory.reserve", "with": with, "onError": "back-order" }),
            json!({ "id": "confirm", "set": { "status": "reserved", "left": "{steps.reserve.left}" }, "next": "end" }),
            json!({ "id": "back-order", "set": { "status": "back-ordered", "cause": "{error}" } }),
        ];
        steps.iter().try_for_each(|step| stages::append(&json!([step]).to_string()))
    }
}

export!(Step);
