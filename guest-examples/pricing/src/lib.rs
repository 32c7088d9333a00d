//! Prices an order, with a discount by volume. Two products misbehave on purpose, to show what the host does then.

#[path = "../../../host/cli/templates/rust/src/failures.rs"]
mod failures;

wit_bindgen::generate!({ path: ["../../wit", "wit"], world: "example:pricing/step", generate_all });

use stepbox::host::context;

/// The price in cents, or the products that it is a bundle of.
fn product(sku: &str) -> Option<Result<u64, &'static [&'static str]>> {
    Some(match sku {
        "tea" => Ok(450),
        "mug" => Ok(1200),
        "matcha" => Ok(1900),
        "gift-set" => Err(&["tea", "mug"]),
        // A slip in the catalogue: this bundle holds itself, so pricing it never ends.
        "sampler" => Err(&["sampler", "tea"]),
        _ => return None,
    })
}

struct Step;

impl Guest for Step {
    fn quote(sku: String, quantity: u32) -> Result<Price, Failure> {
        failures::report_panics();
        // Stands in for a supplier that answers only the third time.
        if sku == "matcha" && context::attempt() < 3 {
            return Err(failures::temporary("supplier-busy", "the supplier's price feed is busy"));
        }
        let (mut open, mut unit) = (vec![sku.as_str()], 0u64);
        while let Some(sku) = open.pop() {
            match product(sku).ok_or_else(|| failures::permanent("unknown-sku", format!("we do not sell `{sku}`")))? {
                Ok(cents) => unit = unit.saturating_add(cents),
                Err(parts) => open.extend(parts),
            }
        }
        let percent_off = if quantity >= 10 { 10 } else { 0 };
        Ok(Price { total: unit * u64::from(quantity) * (100 - percent_off) / 100, basis: "live".into() })
    }
}

export!(Step);
