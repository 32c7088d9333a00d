//! Values for drafted tests. The first of each type is the plainest, and later ones try what the flow compares with.

use std::collections::{BTreeMap, BTreeSet};

use sha2::{Digest, Sha256};

use crate::flow::Flow;
use crate::json::{Json, Object};
use crate::policy::Policy;
use crate::text::is_token;
use crate::types::{Int, Type};
use crate::value;

const MAX_HINTS: usize = 200;
const MAX_SEEN_VALUES: usize = 20;
const MAX_SEEN_BYTES: u64 = 1000;

#[derive(Default)]
pub(super) struct Samples {
    numbers: BTreeSet<i64>,
    texts: BTreeSet<String>,
    /// What the tests so far have had, by where it stood.
    seen: BTreeMap<String, Vec<Json>>,
}

/// The choices of one draft. They follow from its number.
pub(super) struct Choices {
    draft: u32,
    drawn: u32,
}

impl Choices {
    pub(super) fn of_draft(draft: u32) -> Self {
        Self { draft, drawn: 0 }
    }

    /// Below `count`. The first draft always takes the first option, and later ones do half of the time.
    pub(super) fn pick(&mut self, count: usize) -> usize {
        self.drawn += 1;
        let hash = Sha256::digest([self.draft.to_le_bytes(), self.drawn.to_le_bytes()].concat());
        if self.draft == 0 || count < 2 || hash[0] < 128 {
            return 0;
        }
        1 + usize::from(u16::from_le_bytes([hash[1], hash[2]])) % (count - 1)
    }

    fn among<T>(&mut self, first: T, others: impl Iterator<Item = T>) -> T {
        let mut options = Vec::from_iter([first].into_iter().chain(others));
        options.swap_remove(self.pick(options.len()))
    }
}

impl Samples {
    pub(super) fn of(flow: &Flow, policy: &Policy) -> Self {
        let mut samples = Self { numbers: [0, 2, 1_000_000].into(), ..Self::default() };
        let vars = Json::Object(policy.vars.clone()).to_string();
        for text in [&*flow.source, &vars].into_iter().chain(flow.children.values().map(|child| &*child.source)) {
            let numbers = text.split(|c: char| !c.is_ascii_alphanumeric()).filter_map(|word| word.parse::<i64>().ok());
            samples
                .numbers
                .extend(numbers.take(MAX_HINTS).flat_map(|number| [number - 1, number, number.saturating_add(1)]));
            let is_word = |word: &&str| is_token(word) && word.len() <= 64;
            let compared =
                ["==", "!=", "equals:", " in ["].into_iter().flat_map(|operator| text.split(operator).skip(1));
            let words = compared.filter_map(|rest| rest.split(['\'', '"', ' ', ',', '}', '\n', '\\']).find(is_word));
            samples.texts.extend(words.take(MAX_HINTS).map(String::from));
        }
        samples
    }

    pub(super) fn note(&mut self, place: &str, value: &Json) {
        let seen = self.seen.entry(place.into()).or_default();
        if seen.len() < MAX_SEEN_VALUES && value.size() <= MAX_SEEN_BYTES && !seen.contains(value) {
            seen.push(value.clone());
        }
    }

    /// As a test file writes it.
    pub(super) fn value(&self, place: &str, ty: &Type, choices: &mut Choices) -> Json {
        let seen = self.seen.get(place).map_or(&[][..], Vec::as_slice);
        let like = seen.get(choices.pick(seen.len()));
        self.like(like, ty, choices)
    }

    /// `like` is a value that has worked in this place, which is mostly kept.
    fn like(&self, like: Option<&Json>, ty: &Type, choices: &mut Choices) -> Json {
        let part = |name: &str| like.and_then(|like| like.get(name));
        let or_like = |plain: Json| like.filter(|like| !like.is_null()).cloned().unwrap_or(plain);
        match ty {
            Type::Record(fields) => {
                fields.iter().map(|(name, ty)| (name.as_str(), self.like(part(name), ty, choices))).collect()
            }
            Type::List(item) => {
                let items = like.and_then(Json::as_array).unwrap_or_default();
                let length = choices.among(if like.is_some() { items.len() } else { 1 }, 0..=2);
                (0..length).map(|index| self.like(items.get(index).or(items.first()), item, choices)).collect()
            }
            Type::Tuple(types) => types.iter().map(|ty| self.like(None, ty, choices)).collect(),
            Type::Option(inner) => {
                let was_none = like.is_some_and(Json::is_null);
                if inner.is_option() || choices.among(was_none, [!was_none].into_iter()) {
                    return Json::Null;
                }
                self.like(like, inner, choices)
            }
            Type::Variant(cases) | Type::Result(cases) => match cases.get(choices.pick(cases.len())) {
                Some((case, ty)) => value::tagged(case, self.like(None, ty, choices)),
                None => Json::Null,
            },
            Type::Enum(names) => names.get(choices.pick(names.len())).map_or(Json::Null, |name| name.as_str().into()),
            Type::Flags(_) => Vec::new().into(),
            Type::Bool => choices.among(or_like(true.into()), [false.into(), true.into()].into_iter()),
            Type::Int(_) | Type::Integer | Type::F32 | Type::F64 => {
                let range = if let Type::Int(int) = ty { int.range() } else { Int::S64.range() };
                let numbers = self.numbers.iter().filter(|number| range.contains(&i128::from(**number)));
                choices.among(or_like(1u64.into()), numbers.map(|number| Json::from(*number)))
            }
            Type::String => choices.among(or_like("text".into()), self.texts.iter().map(|text| text.as_str().into())),
            Type::Json => self.json(like, choices),
            Type::Char => "a".into(),
            Type::Bytes => "".into(),
            Type::Time => "2026-01-01T00:00:00Z".into(),
            Type::Duration => "1s".into(),
            Type::Blob => Json::from_iter([("text", choices.among("a\n1\n", ["a\n1\n2\n", ""].into_iter()).into())]),
            Type::Unit => Json::Null,
        }
    }

    fn json(&self, like: Option<&Json>, choices: &mut Choices) -> Json {
        match like {
            Some(Json::Object(fields)) => {
                fields.iter().map(|(name, field)| (name.clone(), self.json(Some(field), choices))).collect()
            }
            Some(Json::Array(_)) => self.like(like, &Type::list(Type::Json), choices),
            Some(Json::Number(_)) => self.like(like, &Type::Integer, choices),
            Some(Json::Bool(_)) => self.like(like, &Type::Bool, choices),
            Some(Json::String(_)) => self.like(like, &Type::String, choices),
            Some(Json::Null) | None => {
                choices.among(Json::Null, [Json::Object(Object::default()), Vec::new().into()].into_iter())
            }
        }
    }
}
