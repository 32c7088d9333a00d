//! The form in which a run's state and history are stored. All of it is part of the store's format.
//!
//! Each row is a **document**. A small one is plain JSON. In any other, the large values are **contents**, which are
//! stored once for each tenant under their digests. Such a document is `@`, a `Heading`, a line break and the row's
//! JSON, in which the string `$N` stands for the heading's Nth value and any other string that began with `$` has a
//! second one. If that JSON is still large, it is a content itself, and the heading names it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Serialize};
use serde_json::{Error, Result};
use sha2::{Digest as _, Sha256};

use crate::json::{Digest, Json, LARGE, Leaf};

/// What a run's own row and its index entries take in a store, besides its state, key and error.
pub const RUN_OVERHEAD: u64 = 200;
/// Likewise for any other row.
pub const ROW_OVERHEAD: u64 = 50;
/// The longest JSON that a document holds itself.
pub(crate) const MAX_INLINE: usize = 2 * LARGE as usize;

/// Text that is stored under its digest.
#[derive(Debug, Clone)]
pub struct Content {
    pub digest: Digest,
    pub text: Arc<str>,
}

/// A row of a run's state or history.
pub(crate) trait Row: Clone {
    /// Each of the users' values in it.
    fn values(&self) -> impl Iterator<Item = &Json> {
        std::iter::empty()
    }

    fn values_mut(&mut self) -> impl Iterator<Item = &mut Json> {
        std::iter::empty()
    }

    /// Roughly the memory that it takes, besides its values.
    fn own_weight(&self) -> u64 {
        0
    }
}

#[derive(Serialize, Deserialize)]
struct Heading {
    /// The size of the row with its values in place.
    size: u64,
    values: Vec<Reference>,
    json: Option<Reference>,
}

/// The digest of a content in hex, and its size.
#[derive(Serialize, Deserialize, PartialEq)]
struct Reference(String, u64);

impl Reference {
    fn digest(&self) -> Result<Digest> {
        let mut digest = Digest::default();
        hex::decode_to_slice(&self.0, &mut digest).map_err(Error::custom)?;
        Ok(digest)
    }
}

/// A document's heading, if it has one, and the JSON after that.
fn split(document: &str) -> Result<(Option<Heading>, &str)> {
    let Some(rest) = document.strip_prefix('@') else { return Ok((None, document)) };
    let (heading, json) = rest.split_once('\n').ok_or_else(|| Error::custom("a document ends in its heading"))?;
    Ok((Some(serde_json::from_str(heading)?), json))
}

/// The size of a document's row with its values in place.
pub fn full_size(document: &str) -> Result<u64> {
    let (heading, json) = split(document)?;
    Ok(heading.map_or(json.len() as u64, |heading| heading.size))
}

/// Makes the documents of one commit, and gathers the contents that they name.
pub(crate) struct Encoder<'a> {
    /// The contents that the run has in the store already.
    held: &'a BTreeSet<Digest>,
    pub contents: BTreeMap<Digest, Arc<str>>,
    /// Every large value that the documents name.
    pub values: Vec<(Digest, Json)>,
}

impl<'a> Encoder<'a> {
    pub(crate) fn new(held: &'a BTreeSet<Digest>) -> Self {
        Self { held, contents: BTreeMap::new(), values: Vec::new() }
    }

    pub(crate) fn encode(&mut self, row: &(impl Row + Serialize)) -> Result<String> {
        if !row.values().any(Json::is_large) {
            return self.document(serde_json::to_string(row)?, Vec::new(), 0);
        }
        let mut references = Vec::new();
        let mut values_size = 0;
        let mut row = row.clone();
        for value in row.values_mut() {
            *value = value.map_leaves(&mut |leaf| match leaf {
                Leaf::Small(part) => part.replace_scalars(&escaped),
                Leaf::Large(part) => {
                    values_size += part.size();
                    references.push(self.add_value(part));
                    format!("${}", references.len() - 1).into()
                }
            });
        }
        self.document(serde_json::to_string(&row)?, references, values_size)
    }

    /// The document of `json`, which has no large value.
    pub(crate) fn encode_json(&mut self, json: String) -> Result<String> {
        self.document(json, Vec::new(), 0)
    }

    fn document(&mut self, json: String, values: Vec<Reference>, values_size: u64) -> Result<String> {
        let is_inline = json.len() <= MAX_INLINE;
        if is_inline && values.is_empty() {
            return Ok(json);
        }
        let mut heading = Heading { size: json.len() as u64 + values_size, values, json: None };
        if is_inline {
            return Ok(format!("@{}\n{json}", serde_json::to_string(&heading)?));
        }
        let digest = Sha256::digest(&json).into();
        heading.json = Some(Reference(hex::encode(digest), json.len() as u64));
        if !self.held.contains(&digest) {
            self.contents.insert(digest, json.into());
        }
        Ok(format!("@{}\n", serde_json::to_string(&heading)?))
    }

    fn add_value(&mut self, value: &Json) -> Reference {
        let is_stored = |digest: &Digest| self.held.contains(digest) || self.contents.contains_key(digest);
        let digest = value.known_digest().filter(is_stored).unwrap_or_else(|| {
            let (text, digest) = value.text_and_digest();
            if !self.held.contains(&digest) {
                self.contents.insert(digest, text);
            }
            digest
        });
        self.values.push((digest, value.clone()));
        Reference(hex::encode(digest), value.size())
    }
}

fn escaped(scalar: &Json) -> Option<Json> {
    scalar.as_str().filter(|text| text.starts_with('$')).map(|text| format!("${text}").into())
}

/// The contents that some documents name, each with its size.
#[derive(Debug, Default)]
pub struct Needs {
    pub values: BTreeMap<Digest, u64>,
    /// The JSON of rows.
    pub rows: BTreeMap<Digest, u64>,
    /// The size of the JSON that the documents hold themselves.
    pub inline_size: u64,
}

impl Needs {
    pub fn of<'a>(documents: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        let mut needs = Self::default();
        for document in documents {
            let (heading, json) = split(document)?;
            needs.inline_size += json.len() as u64;
            let Some(heading) = heading else { continue };
            for reference in &heading.values {
                needs.values.insert(reference.digest()?, reference.1);
            }
            if let Some(reference) = &heading.json {
                needs.rows.insert(reference.digest()?, reference.1);
            }
        }
        Ok(needs)
    }
}

/// What [`Needs`] asked for.
#[derive(Debug, Default)]
pub struct Contents {
    pub values: BTreeMap<Digest, Json>,
    pub rows: BTreeMap<Digest, Arc<str>>,
}

impl Contents {
    /// The JSON of a document that has no large value.
    pub(crate) fn json_of<'a>(&'a self, document: &'a str) -> Result<&'a str> {
        let (heading, json) = split(document)?;
        match heading.and_then(|heading| heading.json) {
            Some(reference) => find(&self.rows, &reference).map(|json| &**json),
            None => Ok(json),
        }
    }

    pub(crate) fn decode<T: Row + DeserializeOwned>(&self, document: &str) -> Result<T> {
        let mut row: T = serde_json::from_str(self.json_of(document)?)?;
        let references = split(document)?.0.map(|heading| heading.values).unwrap_or_default();
        if references.is_empty() {
            return Ok(row);
        }
        let values = references.iter().map(|reference| find(&self.values, reference)).collect::<Result<Vec<_>>>()?;
        let unescaped = |scalar: &Json| {
            let rest = scalar.as_str()?.strip_prefix('$')?;
            let value = rest.parse::<usize>().ok().and_then(|number| values.get(number));
            Some(value.map_or_else(|| rest.into(), |value| (*value).clone()))
        };
        for value in row.values_mut() {
            *value = value.replace_scalars(&unescaped);
        }
        Ok(row)
    }
}

fn find<'a, T>(contents: &'a BTreeMap<Digest, T>, reference: &Reference) -> Result<&'a T> {
    contents.get(&reference.digest()?).ok_or_else(|| Error::custom(format!("the content {} is missing", reference.0)))
}

impl Row for Json {
    fn values(&self) -> impl Iterator<Item = &Json> {
        std::iter::once(self)
    }

    fn values_mut(&mut self) -> impl Iterator<Item = &mut Json> {
        std::iter::once(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Mixes large parts with text that looks like a reference to one.
    fn arbitrary(random: &mut u64, depth: u32) -> Json {
        *random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        let number = *random >> 33;
        let count = (number / 9 % 6) as usize;
        match number % if depth == 0 { 6 } else { 9 } {
            0 => ["$0", "$1", "$$0", "$", "@", "$+0"][count].into(),
            1 => "1.10".parse().unwrap(),
            2 => format!("$0{}", "é\n".repeat(count * 700)).into(),
            3 => (0..count as u64 * 900).map(Json::from).collect(),
            4 => format!("1{}", "0".repeat(count * 2000)).parse().unwrap(),
            5 => Json::Null,
            6 => (0..count).map(|_| arbitrary(random, depth - 1)).collect(),
            _ => (0..count).map(|key| (format!("${key}"), arbitrary(random, depth - 1))).collect(),
        }
    }

    #[test]
    fn every_value_comes_back_as_it_was_from_a_short_document() {
        for mut seed in 0..300 {
            let value = arbitrary(&mut seed, 3);
            let held = BTreeSet::new();
            let mut encoder = Encoder::new(&held);
            let document = encoder.encode(&value).unwrap();
            assert!(document.len() < 2 * MAX_INLINE);

            let needs = Needs::of([document.as_str()]).unwrap();
            let mut contents = Contents::default();
            for (digest, text) in encoder.contents {
                if needs.values.contains_key(&digest) {
                    contents.values.insert(digest, Json::from_stored(digest, text).unwrap());
                } else {
                    contents.rows.insert(digest, text);
                }
            }
            assert_eq!(contents.decode::<Json>(&document).unwrap().to_string(), value.to_string());
        }
    }
}
