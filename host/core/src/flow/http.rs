//! What an `http` step asks for, besides its arguments.

use crate::effect::{Effect, EffectKind};
use crate::types::{Int, Type};

/// The arguments of such a call are a map of `method`, `url`, `query`, `headers`, and one of [`BODY_KEYS`].
#[derive(Debug)]
pub struct HttpCall {
    /// In upper case.
    pub method: String,
    /// The statuses of 400 and above that count as a success.
    pub accept: Vec<u16>,
    /// What the body of any other success must be.
    pub body_type: Option<Type>,
    /// Whether its output is the body alone, as that of a fallback for a function is.
    pub gives_only_body: bool,
    pub output: Type,
}

/// The keys that give a request's body. In the arguments, a `body` of the type `list<u8>` is under [`BYTES_KEY`] and a
/// blob under [`BLOB_KEY`]. `multipart` is there a list of maps, each with `text`, a form, or else `name` and `files`.
pub const BODY_KEYS: [&str; 4] = ["json", "form", "body", "multipart"];
pub const BLOB_KEY: &str = "blob";
pub const BYTES_KEY: &str = "bytes";

const MAX_METHOD_BYTES: usize = 32;

/// Whether a step or a guest may use `method`, which is in upper case. One that HTTP does not define, such as WebDAV's,
/// is sent as it is, and counts as a write.
pub fn is_offered_method(method: &str) -> bool {
    method.len() <= MAX_METHOD_BYTES && !matches!(method, "CONNECT" | "TRACE")
}

impl HttpCall {
    pub(crate) fn new(method: String, accept: Vec<u16>, body_type: Option<Type>) -> Self {
        let body = body_type.clone().unwrap_or(Type::Json);
        // The body of an accepted error is no value of the type.
        let body = if accept.is_empty() { body } else { body.or_null() };
        let output = Type::record([("status", Type::Int(Int::U16)), ("headers", Type::Json), ("body", body)]);
        Self { method, accept, body_type, gives_only_body: false, output }
    }

    /// The same call, with its body as its output.
    pub(crate) fn giving_only_body(self) -> Self {
        let output = self.output.find_part("body").cloned().unwrap_or(Type::Json);
        Self { gives_only_body: true, output, ..self }
    }

    /// Whether the answer's body is stored as a blob.
    pub fn keeps_blob(&self) -> bool {
        self.body_type == Some(Type::Blob)
    }

    pub fn is_read(&self) -> bool {
        matches!(self.method.as_str(), "GET" | "HEAD")
    }

    pub fn effect(&self) -> Effect {
        let kind = if self.is_read() { EffectKind::HttpRead } else { EffectKind::HttpWrite };
        Effect { kind, import: "http".into() }
    }
}
