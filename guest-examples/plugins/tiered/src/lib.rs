//! A customer's plug-in: a fifth off from 100.00, and a tenth off below that.

wit_bindgen::generate!({ path: ["../../../wit", "../wit"], world: "example:discount/step", generate_all });

struct Step;

impl Guest for Step {
    fn apply(cents: u32) -> u32 {
        if cents >= 10_000 { cents - cents / 5 } else { cents - cents / 10 }
    }
}

export!(Step);
