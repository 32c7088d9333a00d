#![expect(clippy::too_many_arguments, reason = "the generated export takes a flattened record")]

wit_bindgen::generate!({ path: ["../../../wit", "../conformance"], world: "test:conformance/step", generate_all });

use std::hint::black_box;

use crate::failures;

struct Step;

impl Guest for Step {
    fn echo(value: Sample) -> Sample {
        value
    }

    fn add_one(n: u32) -> u32 {
        n + 1
    }

    fn act(what: String) -> Result<String, Failure> {
        failures::report_panics();
        match &*what {
            "temporary" => return Err(failures::temporary("asked", "as asked")),
            "defect" => return Err(failures::defect("asked", "as asked")),
            "permanent" => return Err(failures::permanent("asked", "as asked")),
            "throw" => panic!("the sky fell"),
            "busy" => failures::check_status(429, &[("Retry-After".into(), "2".into())])?,
            "read" => return Ok(String::from_utf8(stepbox::host::kv_read::get("greeting")?.unwrap()).unwrap()),
            "spin" => while black_box(true) {},
            "hog" => loop {
                black_box(vec![0u8; 1 << 20].leak());
            },
            _ => stepbox::host::context::log("a line for the log"),
        }
        Ok("done".into())
    }
}

export!(Step);
