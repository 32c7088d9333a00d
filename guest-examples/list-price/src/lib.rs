//! The printed price list: no discounts, and nothing to go wrong.

wit_bindgen::generate!({ path: ["../../wit", "wit"], world: "example:list-price/step", generate_all });

const PRICES: &[(&str, u64)] = &[("tea", 450), ("mug", 1200), ("matcha", 1900), ("gift-set", 1650), ("sampler", 2500)];

struct Step;

impl Guest for Step {
    fn quote(sku: String, quantity: u32) -> Result<Price, String> {
        let (_, cents) = PRICES.iter().find(|(name, _)| *name == sku).ok_or(format!("`{sku}` has no list price"))?;
        Ok(Price { total: cents * u64::from(quantity), basis: "list".into() })
    }
}

export!(Step);
