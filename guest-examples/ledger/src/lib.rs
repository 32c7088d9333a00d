//! Moves money through an interface that only an embedder offers.

wit_bindgen::generate!({ path: ["../../wit", "wit"], world: "example:ledger/step", generate_all });

use acme::ledger::post;

struct Step;

impl Guest for Step {
    fn transfer(payer: String, to: String, cents: i64) -> Result<i64, Failure> {
        post::entry(&payer, -cents)?;
        post::entry(&to, cents)
    }
}

export!(Step);
