//! Hides signal links from viewers. A link needs no token, so whoever can read one can answer its request.

use stepbox::Role;

/// A link's token is a run's id, a dot, and 48 hex digits.
const ID_DIGITS: usize = 16;
/// A message may have cut a token short. Fewer digits than this leave too much to guess.
const LEAST_SECRET_DIGITS: usize = 16;
const MASK: &[u8] = b"hidden-from-viewers";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Links {
    Shown,
    Hidden,
}

impl Links {
    pub(crate) fn for_role(role: Role) -> Self {
        if role == Role::Viewer { Self::Hidden } else { Self::Shown }
    }

    /// Whether a search for what begins with `text`, or sorts after it, could find out a token digit by digit.
    pub(crate) fn could_be_probed_by(self, text: &str) -> bool {
        let begins_token = |part: &[u8]| {
            part[ID_DIGITS] == b'.' && part.iter().filter(|byte| byte.is_ascii_hexdigit()).count() == ID_DIGITS + 1
        };
        self == Self::Hidden && text.as_bytes().windows(ID_DIGITS + 2).any(begins_token)
    }

    /// Overwrites the secret part of each token in `text`, which may be JSON. Its length stays.
    pub(crate) fn redact(self, text: &mut [u8]) {
        if self == Self::Shown {
            return;
        }
        let mut from = ID_DIGITS;
        while let Some(offset) = text.get(from..).and_then(|rest| memchr::memchr(b'.', rest)) {
            let dot = from + offset;
            let digits = text[dot + 1..].iter().take_while(|byte| byte.is_ascii_hexdigit()).count();
            from = dot + 1 + digits;
            let has_id = text[dot - ID_DIGITS..dot].iter().all(u8::is_ascii_hexdigit);
            // A long decimal number has no letter but `e`.
            let is_number = || text[dot - ID_DIGITS..from].iter().all(|byte| b"0123456789.eE".contains(byte));
            if has_id && digits >= LEAST_SECRET_DIGITS && !is_number() {
                for (byte, mask) in text[dot + 1..from].iter_mut().zip(MASK.iter().chain(std::iter::repeat(&b'-'))) {
                    *byte = *mask;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_hidden_wherever_it_stands_and_a_long_number_is_not() {
        let secret = "0123456789abcdef".repeat(3);
        let number = "1234567890123456789.12345678901234567e-5";
        let mut text =
            format!("0c871abf14b7abcf.{secret} %2F0c871abf14b7abcf.{} {number} a.b.", &secret[..40]).into_bytes();
        Links::Hidden.redact(&mut text);
        let text = String::from_utf8(text).unwrap();
        assert_eq!(text.matches("0c871abf14b7abcf.hidden-from-viewers--").count(), 2, "{text}");
        assert!(!text.contains("abcdef") && text.ends_with(&format!("{number} a.b.")), "{text}");
    }
}
