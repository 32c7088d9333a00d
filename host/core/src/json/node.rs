//! What strings, arrays and objects have in common, and the packed form of the last two.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};

use super::Json;

/// What one string, array or object takes on the heap, besides its contents.
pub(super) const NODE_WEIGHT: u64 = 80;

/// The SHA-256 of a value's compact JSON.
pub type Digest = [u8; 32];

/// Memory that is counted against an account until this is dropped.
pub trait Charge: Send + Sync {
    fn grow(&self, bytes: u64);
}

pub(super) struct Header {
    pub size: u64,
    pub depth: u32,
    /// Saturates. It grows when a packed value is parsed.
    weight: AtomicU32,
    /// Only large values get one.
    label: OnceLock<Box<Label>>,
}

/// What is worked out once for a value, however many hold it.
#[derive(Default)]
pub(super) struct Label {
    pub digest: OnceLock<Digest>,
    pub charge: OnceLock<Box<dyn Charge>>,
}

impl Header {
    pub(super) fn new(size: u64, depth: usize, contents_weight: u64) -> Self {
        let weight = u32::try_from(contents_weight.saturating_add(NODE_WEIGHT)).unwrap_or(u32::MAX);
        Self { size, depth: depth as u32, weight: weight.into(), label: OnceLock::new() }
    }

    pub(super) fn weight(&self) -> u64 {
        self.weight.load(Ordering::Relaxed).into()
    }

    pub(super) fn label(&self) -> &Label {
        self.label.get_or_init(Box::default)
    }

    fn grow(&self, bytes: u64) {
        self.weight.store(u32::try_from(self.weight() + bytes).unwrap_or(u32::MAX), Ordering::Relaxed);
        if let Some(charge) = self.label().charge.get() {
            charge.grow(bytes);
        }
    }
}

/// An array or an object.
pub(super) struct Container<Parts> {
    pub header: Header,
    pub body: Body<Parts>,
}

pub(super) enum Body<Parts> {
    Parsed(Parts),
    Packed(Box<Packed>),
}

/// Compact JSON that is parsed only if something looks inside it. Parsed, it can take thirty times the memory.
pub(super) struct Packed {
    pub text: Arc<str>,
    parsed: OnceLock<Json>,
}

impl Packed {
    pub(super) fn parsed(&self, header: &Header) -> &Json {
        self.parsed.get_or_init(|| {
            let parsed = Json::from_valid_text(&self.text).expect("only the text of a value is ever packed");
            header.grow(parsed.weight());
            parsed
        })
    }
}

impl<Parts> Container<Parts> {
    pub(super) fn packed(text: Arc<str>) -> Arc<Self> {
        let size = text.len() as u64;
        let header = Header::new(size, depth_of(&text), size + NODE_WEIGHT);
        Arc::new(Self { header, body: Body::Packed(Box::new(Packed { text, parsed: OnceLock::new() })) })
    }

    pub(super) fn packed_text(&self) -> Option<&Arc<str>> {
        match &self.body {
            Body::Packed(packed) => Some(&packed.text),
            Body::Parsed(_) => None,
        }
    }
}

/// How many levels of arrays and objects valid JSON has.
fn depth_of(text: &str) -> usize {
    let mut depth = 0;
    let mut deepest = 0;
    let mut is_in_string = false;
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' => {
                // The escaped character may be a quote.
                bytes.next();
            }
            b'[' | b'{' if !is_in_string => {
                depth += 1;
                deepest = deepest.max(depth);
            }
            b']' | b'}' if !is_in_string => depth -= 1,
            _ => {}
        }
    }
    deepest
}
