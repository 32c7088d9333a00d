// mod blobs;
mod failures;
mod heap;

wit_bindgen::generate!({ generate_all });

use stepbox::host::context;

struct Step;

impl Guest for Step {
    fn greet(name: String) -> Result<Greeting, Failure> {
        failures::report_panics();
        if name.trim().is_empty() {
            return Err(failures::permanent("no-name", "the name is empty"));
        }
        context::log(&format!("greeting {name}"));
        Ok(Greeting { id: context::idempotency_key(), text: format!("Hello, {name}!") })
    }
}

export!(Step);
