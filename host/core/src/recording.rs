//! All that one attempt was given and told, from which it can be made again.
//! Its serde names are part of the store's format.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::effect::Class;
use crate::failure::Failure;
use crate::json::Json;
use crate::stored::{Contents, Row};
use crate::text::{cut, named_enum};

/// The table of a run's parts that holds its recordings, by their numbers. It is no part of the run's state.
pub const TABLE: &str = "recordings";
/// The name of the call that reads a secret.
pub const READ_SECRET: &str = "secrets.get";
/// What a call takes of a recording's limit, besides its texts and bytes.
const CALL_OVERHEAD: u64 = 100;
const MAX_SHOWN_BYTES: usize = 200;

named_enum! {
    /// Which attempts' recordings are kept.
    pub enum Keep {
        None = "none",
        Failed = "failed",
        All = "all",
    }
}

/// A policy's `[recording]`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Rules {
    pub attempts: Keep,
    /// Whether that goes for an attempt that has read a secret too.
    pub secrets: bool,
    /// For the calls and readings of one attempt, in bytes.
    pub limit: u64,
}

impl Default for Rules {
    fn default() -> Self {
        Self { attempts: Keep::Failed, secrets: false, limit: 4 << 20 }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Recording {
    pub run: String,
    pub step: String,
    pub attempt: u32,
    pub idempotency_key: String,
    pub is_fallback: bool,
    pub started_at: Timestamp,
    pub code: RecordedCode,
    pub args: Json,
    pub limits: RecordedLimits,
    pub track: Track,
    pub outcome: RecordedOutcome,
    /// The secrets whose values have been taken out. See [`Recording::marker`].
    pub secrets: BTreeSet<String>,
    /// Random, so that no other text can be taken for a marker.
    pub nonce: String,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RecordedCode {
    pub component: String,
    pub digest: String,
    /// As `Signature::function` takes it.
    pub function: String,
    /// Those of the embedder's that the component imports.
    pub interfaces: BTreeMap<String, Class>,
    /// For a script, the digest of its engine.
    pub engine: Option<String>,
    pub top_level: Option<TopLevel>,
}

/// What a script's top level was given. The same again makes the same snapshot.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct TopLevel {
    #[serde(with = "hex")]
    pub seed: [u8; 32],
    /// In nanoseconds since 1970.
    pub time: u64,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct RecordedLimits {
    pub fuel: u64,
    pub memory: u64,
    pub payload: u64,
    pub log: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RecordedOutcome {
    /// Null if it failed.
    pub output: Json,
    pub error: Option<Failure>,
    pub log: String,
    pub fuel: u64,
    pub timed_out: bool,
}

/// What a guest has learnt from the host, each kind in its order.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Track {
    pub calls: Vec<HostCall>,
    /// All its random values are the ChaCha12 stream of this.
    #[serde(with = "hex")]
    pub seed: [u8; 32],
    /// In nanoseconds.
    pub wall_clock: Vec<u64>,
    pub monotonic_clock: Vec<u64>,
    /// For each time that it waited or asked what is ready: how many things were, and then their positions.
    pub polls: Vec<u32>,
    /// The lines that requests in the background added to its log, each after so many bytes.
    pub notes: Vec<(u64, String)>,
    /// Whether it reached its limit, and lacks all that came later.
    pub is_cut: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct HostCall {
    /// `INTERFACE.FUNCTION`.
    pub name: String,
    /// Its key, path or URL.
    pub target: String,
    pub request: Message,
    /// `None` if the attempt ended first.
    pub answer: Option<Result<Message, Failure>>,
}

/// JSON, and bytes beside it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Message {
    #[serde(default, skip_serializing_if = "Json::is_null")]
    pub value: Json,
    #[serde(
        default,
        skip_serializing_if = "Vec::is_empty",
        serialize_with = "to_base64",
        deserialize_with = "from_base64"
    )]
    pub bytes: Vec<u8>,
}

fn to_base64<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
}

fn from_base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}

impl Message {
    pub fn of_value(value: impl Into<Json>) -> Self {
        Self { value: value.into(), bytes: Vec::new() }
    }

    pub fn of_bytes(bytes: &[u8]) -> Self {
        Self { value: Json::Null, bytes: bytes.into() }
    }

    pub fn size(&self) -> u64 {
        self.value.size() + self.bytes.len() as u64
    }

    /// Its beginning, on one line.
    pub fn describe(&self) -> String {
        let value = (!self.value.is_null()).then(|| cut(self.value.to_string(), MAX_SHOWN_BYTES));
        let bytes = (!self.bytes.is_empty()).then(|| match std::str::from_utf8(&self.bytes) {
            Ok(text) => cut(text.replace(char::is_control, " "), MAX_SHOWN_BYTES),
            Err(_) => format!("({} bytes)", self.bytes.len()),
        });
        Vec::from_iter(value.into_iter().chain(bytes)).join(" ")
    }
}

impl HostCall {
    /// Whether the guest asked the same in both.
    pub fn asks_as(&self, other: &Self) -> bool {
        self.name == other.name && self.target == other.target && self.request == other.request
    }

    pub fn size(&self) -> u64 {
        let answer = self.answer.as_ref().map_or(0, size_of_answer);
        CALL_OVERHEAD + (self.name.len() + self.target.len()) as u64 + self.request.size() + answer
    }

    /// What the guest asked, on one line.
    pub fn describe(&self) -> String {
        let parts = [self.name.clone(), cut(self.target.clone(), 2 * MAX_SHOWN_BYTES), self.request.describe()];
        Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join(" ")
    }

    pub fn replace_texts(&mut self, replace: Replace<'_>) {
        replace_in_text(&mut self.target, replace);
        replace_in_message(&mut self.request, replace);
        match &mut self.answer {
            Some(Ok(message)) => replace_in_message(message, replace),
            Some(Err(failure)) => {
                for text in [&mut failure.code, &mut failure.message].into_iter().chain(&mut failure.detail) {
                    replace_in_text(text, replace);
                }
            }
            None => {}
        }
    }

    pub fn describe_answer(&self) -> String {
        match &self.answer {
            None => "no answer".into(),
            Some(Err(failure)) => failure.to_string(),
            Some(Ok(message)) if *message == Message::default() => "ok".into(),
            Some(Ok(message)) => message.describe(),
        }
    }
}

pub fn size_of_answer(answer: &Result<Message, Failure>) -> u64 {
    answer.as_ref().map_or_else(Failure::size, Message::size)
}

/// Gives other bytes in place of some, or `None` to leave them.
pub type Replace<'a> = &'a dyn Fn(&[u8]) -> Option<Vec<u8>>;

impl Recording {
    /// Reads the document that a checkpoint has made of one.
    pub fn decode(document: &str, contents: &Contents) -> serde_json::Result<Self> {
        contents.decode(document)
    }

    /// What stands where a value of the secret `name` did.
    pub fn marker(&self, name: &str) -> String {
        format!("[secret {name} {}]", self.nonce)
    }

    /// The secrets that the guest was given when it asked for them.
    pub fn secrets_read(&self) -> BTreeSet<&str> {
        let reads =
            self.track.calls.iter().filter(|call| call.name == READ_SECRET && matches!(call.answer, Some(Ok(_))));
        reads.map(|call| call.target.as_str()).collect()
    }

    /// Goes through all that the guest was given or has given, but for its log and its failure.
    pub fn replace_texts(&mut self, replace: Replace<'_>) {
        replace_in_value(&mut self.args, replace);
        replace_in_value(&mut self.outcome.output, replace);
        for (_, note) in &mut self.track.notes {
            replace_in_text(note, replace);
        }
        for call in &mut self.track.calls {
            call.replace_texts(replace);
        }
    }

    /// Roughly the memory that it takes, besides its arguments.
    pub fn weight(&self) -> u64 {
        let track = &self.track;
        let readings = 8 * (track.wall_clock.len() + track.monotonic_clock.len() + track.polls.len());
        let calls: u64 = track.calls.iter().map(HostCall::size).sum();
        (size_of::<Self>() + readings + self.outcome.log.len()) as u64 + calls
    }
}

fn replace_in_text(text: &mut String, replace: Replace<'_>) {
    if let Some(bytes) = replace(text.as_bytes()) {
        *text = String::from_utf8_lossy(&bytes).into();
    }
}

fn replace_in_value(value: &mut Json, replace: Replace<'_>) {
    *value = with_replaced_texts(value, &|text| Some(String::from_utf8_lossy(&replace(text.as_bytes())?).into()));
}

/// The keys of objects count too.
fn with_replaced_texts(value: &Json, replace: &dyn Fn(&str) -> Option<String>) -> Json {
    let text = match value {
        Json::Array(items) => return items.iter().map(|item| with_replaced_texts(item, replace)).collect(),
        Json::Object(fields) => {
            let field = |(key, item): &(Arc<str>, Json)| {
                (replace(key).map_or_else(|| key.clone(), Arc::from), with_replaced_texts(item, replace))
            };
            return fields.iter().map(field).collect();
        }
        Json::Number(number) => number.verbatim(),
        scalar => scalar.as_str(),
    };
    text.and_then(replace).map_or_else(|| value.clone(), Json::from)
}

fn replace_in_message(message: &mut Message, replace: Replace<'_>) {
    replace_in_value(&mut message.value, replace);
    if let Some(bytes) = replace(&message.bytes) {
        message.bytes = bytes;
    }
}

/// Large arguments are stored once, for the history and for all recordings.
impl Row for Recording {
    fn values(&self) -> impl Iterator<Item = &Json> {
        [&self.args, &self.outcome.output].into_iter()
    }

    fn values_mut(&mut self) -> impl Iterator<Item = &mut Json> {
        [&mut self.args, &mut self.outcome.output].into_iter()
    }
}
