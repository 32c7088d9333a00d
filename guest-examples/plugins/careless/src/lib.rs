//! A customer's plug-in that traps on a basket of less than 500.00.

wit_bindgen::generate!({ path: ["../../../wit", "../wit"], world: "example:discount/step", generate_all });

struct Step;

impl Guest for Step {
    fn apply(cents: u32) -> u32 {
        cents.checked_sub(50_000).expect("the basket is worth more than the voucher")
    }
}

export!(Step);
