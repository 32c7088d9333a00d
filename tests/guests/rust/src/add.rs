wit_bindgen::generate!({ path: ["../../../wit", "wit"], world: "test:guests/add", generate_all });

struct Step;

impl Guest for Step {
    fn add_one(n: u32) -> u32 {
        #[cfg(feature = "add-key")]
        stepbox::host::kv_write::set(&stepbox::host::context::idempotency_key(), &n.to_le_bytes()).unwrap();
        #[cfg(feature = "add-count")]
        stepbox::host::kv_write::add(&stepbox::host::context::run_id(), 1).unwrap();
        #[cfg(feature = "add-outside")]
        test::guests::outside::write(n);
        n + 1
    }
}

export!(Step);
