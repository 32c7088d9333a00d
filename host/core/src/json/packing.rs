//! Finds the parts of a text that can be kept as they are, with no tree built for them.

use super::LARGE;

/// Deeper values are left to the parser, which refuses those that are too deep.
const MAX_DEPTH: usize = 64;

/// The length of the array or object that valid JSON `text` begins with, if it is large and can be packed.
///
/// It must be written just as Stepbox would write it, since its size and digest are taken from its text. And it must
/// have no large part, which is stored and shared by itself.
pub(super) fn packable_length(text: &str) -> Option<usize> {
    let bytes = text.as_bytes();
    // The keys of all open objects, and for each open object or array where its own begin.
    let mut keys = Vec::new();
    let mut open = Vec::new();
    let mut part_start = 0;
    let mut next = 0;
    loop {
        let byte = bytes[next];
        next += 1;
        if open.len() == 1 && matches!(byte, b',' | b']' | b'}') {
            if (next - part_start) as u64 >= LARGE {
                return None;
            }
            part_start = next;
        }
        match byte {
            b'"' => {
                let start = next;
                next = end_of_plain_string(bytes, start)?;
                if bytes[next] == b':' {
                    keys.push(&bytes[start..next]);
                }
            }
            b'[' | b'{' if open.len() == MAX_DEPTH => return None,
            b'[' | b'{' => open.push(keys.len()),
            b']' | b'}' => {
                let first_key = open.pop()?;
                if has_duplicates(&mut keys[first_key..]) {
                    return None;
                }
                keys.truncate(first_key);
                if open.is_empty() {
                    return (next as u64 >= LARGE).then_some(next);
                }
            }
            b' ' | b'\t' | b'\n' | b'\r' => return None,
            _ => {}
        }
    }
}

/// The position after the closing quote. `None` if the string has an escape that Stepbox might write in another way.
fn end_of_plain_string(bytes: &[u8], mut next: usize) -> Option<usize> {
    loop {
        match bytes[next] {
            b'"' => return Some(next + 1),
            b'\\' if matches!(bytes[next + 1], b'u' | b'/') => return None,
            b'\\' => next += 2,
            _ => next += 1,
        }
    }
}

fn has_duplicates(keys: &mut [&[u8]]) -> bool {
    keys.sort_unstable_by_key(|key| (key.len(), *key));
    keys.windows(2).any(|pair| pair[0] == pair[1])
}

#[cfg(test)]
mod tests {
    use crate::json::Json;

    #[test]
    fn a_value_that_is_parsed_lazily_is_the_same_and_is_packed_only_if_its_text_is_compact() {
        let deep = format!("{}{}", "[".repeat(70), "]".repeat(70));
        let large = format!("\"{}\"", "x".repeat(5000));
        for (item, is_packed) in [
            (r#"{"a":1.10,"b":[-0,1e400,null],"c":{"a":"\"]\\"},"é":"\n: "}"#, true),
            (r#"{"a":1,"b":{"c":1},"a":2}"#, false),
            (r#"{"a" :1}"#, false),
            (r#"{"a":"\u00e9"}"#, false),
            (r#"{"a":"\/"}"#, false),
            (&deep, false),
            (&large, false),
        ] {
            let text = format!(r#"{{"page":1,"rows":[{}{item}]}}"#, "12345,".repeat(1000));
            let (lazy, parsed) = (Json::parse_lazily(&text).unwrap(), text.parse::<Json>().unwrap());
            assert_eq!(
                (lazy.packed_text().is_some(), lazy["rows"].packed_text().is_some()),
                (false, is_packed),
                "{item}"
            );
            assert_eq!(
                (lazy.to_string(), lazy.size(), lazy.depth()),
                (parsed.to_string(), parsed.size(), parsed.depth())
            );
            assert_eq!(serde_json::to_string_pretty(&lazy).unwrap(), serde_json::to_string_pretty(&parsed).unwrap());
            assert_eq!(lazy, parsed);
        }
        for bad in [r#""\ud800""#, "1,", &format!("{}{}", "[".repeat(130), "]".repeat(130))] {
            assert!(Json::parse_lazily(&format!("[{}{bad}]", "12345,".repeat(1000))).is_err(), "{bad}");
        }
    }
}
