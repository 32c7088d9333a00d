//! Stock in the tenant's key-value store. Each product begins with a hundred.

#[path = "../../../host/cli/templates/rust/src/failures.rs"]
mod failures;

wit_bindgen::generate!({ path: ["../../wit", "wit"], world: "example:inventory/step", generate_all });

use stepbox::host::{context, kv_read, kv_write};

const STOCK: i64 = 100;
const CLEARANCE_CENTS: u64 = 100;

fn text(key: &str) -> Result<Option<String>, Failure> {
    Ok(kv_read::get(key)?.map(|bytes| String::from_utf8_lossy(&bytes).into()))
}

struct Step;

impl Guest for Step {
    fn reserve(sku: String, quantity: u32) -> Result<Reservation, Failure> {
        // A failed attempt leaves nothing, so it is safe to take first and look afterwards.
        let left = STOCK - kv_write::add(&format!("taken/{sku}"), quantity.into())?;
        if left < 0 {
            let message = format!("only {} of `{sku}` are left", left + i64::from(quantity));
            return Err(failures::permanent("out-of-stock", message));
        }
        let id = context::idempotency_key();
        kv_write::set(&format!("reservation/{id}"), format!("{quantity} {sku}").as_bytes())?;
        Ok(Reservation { id, left })
    }

    fn release(reservation: String) -> Result<(), Failure> {
        let key = format!("reservation/{reservation}");
        let held = text(&key)?.ok_or_else(|| failures::permanent("not-found", "there is no such reservation"))?;
        let parsed = held.split_once(' ').and_then(|(quantity, sku)| Some((quantity.parse::<i64>().ok()?, sku)));
        let (quantity, sku) = parsed.ok_or_else(|| failures::defect("damaged", format!("`{key}` is unreadable")))?;
        kv_write::add(&format!("taken/{sku}"), -quantity)?;
        kv_write::delete(&key)
    }

    fn left(sku: String) -> Result<i64, Failure> {
        Ok(STOCK - text(&format!("taken/{sku}"))?.and_then(|taken| taken.parse().ok()).unwrap_or(0))
    }

    fn clearance_quote(sku: String, quantity: u32) -> Result<Price, Failure> {
        Self::reserve(sku, quantity)?;
        Ok(Price { total: CLEARANCE_CENTS * u64::from(quantity), basis: "clearance".into() })
    }
}

export!(Step);
