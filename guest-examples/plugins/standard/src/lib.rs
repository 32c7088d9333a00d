//! The shop's own rule, for customers who have no plug-in or whose plug-in fails: the full price.

wit_bindgen::generate!({ path: ["../../../wit", "../wit"], world: "example:discount/step", generate_all });

struct Step;

impl Guest for Step {
    fn apply(cents: u32) -> u32 {
        cents
    }
}

export!(Step);
