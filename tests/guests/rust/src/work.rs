wit_bindgen::generate!({ path: ["../../../wit", "wit"], world: "test:guests/work", generate_all });

struct Step;

impl Guest for Step {
    fn revise(document: String) -> String {
        let mut document: serde_json::Value = serde_json::from_str(&document).unwrap();
        document["n"] = (document["n"].as_u64().unwrap() + 1).into();
        document.to_string()
    }

    fn reverse(mut bytes: Vec<u8>) -> Vec<u8> {
        bytes.reverse();
        bytes
    }
}

export!(Step);
