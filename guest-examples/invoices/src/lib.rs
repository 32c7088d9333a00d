//! Issues invoices. Their numbers have no gaps, since a failed attempt leaves the counter as it was.

wit_bindgen::generate!({ path: ["../../wit", "wit"], world: "example:invoices/step", generate_all });

use stepbox::host::kv_write;

struct Step;

impl Guest for Step {
    fn issue(customer: String, cents: u64) -> Result<String, Failure> {
        let number = format!("INV-{:05}", kv_write::add("invoices/last", 1)?);
        kv_write::set(&format!("invoices/{number}"), format!("{cents} {customer}").as_bytes())?;
        Ok(number)
    }
}

export!(Step);
