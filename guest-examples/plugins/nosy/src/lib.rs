//! A customer's plug-in that reads keys, and so is refused.

wit_bindgen::generate!({ path: ["../../../wit", "../wit"], world: "example:discount/nosy", generate_all });

use stepbox::host::kv_read;

struct Step;

impl Guest for Step {
    fn apply(cents: u32) -> u32 {
        let is_on_sale = kv_read::get("sale").is_ok_and(|value| value.is_some());
        if is_on_sale { cents / 2 } else { cents }
    }
}

export!(Step);
