//! The questions on a signal link's page, in words for someone who is no programmer, and the payload that the answers make.

use std::collections::HashMap;

use stepbox_core::json::Json;
use stepbox_core::types::Type;
use stepbox_core::value::conform;

use crate::form::MAX_FIELDS;

/// The name of the one field of a payload that is no record.
const WHOLE_VALUE: &str = "value";

pub(crate) struct LinkForm {
    is_record: bool,
    pub questions: Vec<Question>,
}

/// One field of the payload.
pub(crate) struct Question {
    pub name: String,
    pub label: String,
    pub control: Control,
    pub is_optional: bool,
    /// What was sent last, so that one mistake does not wipe the page.
    pub answer: String,
    /// What to enter instead, if the answer does not fit.
    pub mistake: Option<String>,
    ty: Type,
}

pub(crate) enum Control {
    /// The payload's only yes or no. Its two buttons send the form.
    Decision,
    /// Each a value and its label.
    Choices(Vec<(String, String)>),
    Number,
    Text,
}

impl LinkForm {
    pub(crate) fn of(payload: &Type) -> Self {
        let mut form = match payload {
            Type::Record(fields) if fields.len() <= MAX_FIELDS => {
                let questions = fields.iter().map(|(name, ty)| Question::of(name, in_words(name), ty)).collect();
                Self { is_record: true, questions }
            }
            Type::Unit => Self { is_record: false, questions: Vec::new() },
            ty => Self { is_record: false, questions: vec![Question::of(WHOLE_VALUE, "Your answer".into(), ty)] },
        };
        let mut decisions = form.questions.iter_mut().filter(|question| question.ty == Type::Bool);
        if let (Some(only), None) = (decisions.next(), decisions.next()) {
            only.control = Control::Decision;
        }
        form
    }

    pub(crate) fn decision(&self) -> Option<&Question> {
        self.questions.iter().find(|question| matches!(question.control, Control::Decision))
    }

    /// Takes the answers from the body that a browser posts. They make the payload, unless one is marked as a mistake.
    pub(crate) fn fill_in(&mut self, body: &[u8]) -> Option<Json> {
        let mut posted = HashMap::new();
        for (name, text) in url::form_urlencoded::parse(body) {
            if self.questions.iter().any(|question| question.name == name) {
                posted.entry(name).or_insert(text);
            }
        }
        let mut values = Vec::new();
        for question in &mut self.questions {
            // Browsers send each line break as CRLF.
            question.answer =
                posted.get(question.name.as_str()).map(|text| text.replace("\r\n", "\n")).unwrap_or_default();
            let value = question.value();
            if conform(&value, &question.ty).is_err() {
                question.mistake = Some(question.advice());
            }
            values.push(value);
        }
        if self.questions.iter().any(|question| question.mistake.is_some()) {
            None
        } else if self.is_record {
            Some(self.questions.iter().map(|question| question.name.as_str()).zip(values).collect())
        } else {
            Some(values.pop().unwrap_or_default())
        }
    }
}

impl Question {
    fn of(name: &str, label: String, ty: &Type) -> Self {
        let control = match ty.without_option() {
            Type::Bool => Control::Choices(vec![("true".into(), "Yes".into()), ("false".into(), "No".into())]),
            Type::Enum(cases) => Control::Choices(cases.iter().map(|case| (case.clone(), in_words(case))).collect()),
            Type::Int(_) | Type::F32 | Type::F64 => Control::Number,
            _ => Control::Text,
        };
        Self {
            name: name.into(),
            label,
            control,
            is_optional: matches!(ty, Type::Option(_) | Type::Json),
            answer: String::new(),
            mistake: None,
            ty: ty.clone(),
        }
    }

    /// Which keyboard a phone is to show. Those for numbers may lack a minus sign or a point.
    pub(crate) fn input_mode(&self) -> &'static str {
        match self.ty.without_option() {
            Type::Int(int) if *int.range().start() == 0 => "numeric",
            _ => "text",
        }
    }

    /// How to write an answer that has parts.
    pub(crate) fn help(&self) -> Option<String> {
        match self.ty.without_option() {
            _ if !matches!(self.control, Control::Text) => None,
            Type::String | Type::Char | Type::Json => None,
            Type::List(item) if is_one_line(item) => Some("One on each line.".into()),
            ty => Some(format!("In JSON, as {ty}.")),
        }
    }

    fn value(&self) -> Json {
        if self.answer.is_empty() && self.is_optional {
            return Json::Null;
        }
        match self.ty.without_option() {
            Type::List(item) if is_one_line(item) && !matches!(self.answer.parse(), Ok(Json::Array(_))) => {
                let lines = self.answer.lines().map(str::trim).filter(|line| !line.is_empty());
                lines.map(|line| read_text(line, item)).collect()
            }
            ty => read_text(&self.answer, ty),
        }
    }

    fn advice(&self) -> String {
        match self.ty.without_option() {
            Type::Bool => "Choose yes or no.".into(),
            Type::Enum(_) => "Choose one of these.".into(),
            Type::Int(int) => {
                format!("Enter a whole number from {} to {}, in digits only.", int.range().start(), int.range().end())
            }
            Type::F32 | Type::F64 => "Enter a number, such as 12.5, with no comma.".into(),
            Type::Char => "Enter one character.".into(),
            _ => conform(&self.value(), &self.ty)
                .err()
                .map(|why| format!("This does not fit: {why}."))
                .unwrap_or_default(),
        }
    }
}

fn is_one_line(ty: &Type) -> bool {
    matches!(ty, Type::String | Type::Enum(_) | Type::Int(_) | Type::F32 | Type::F64)
}

/// What is not JSON stays text, and the check of its type then finds it.
fn read_text(text: &str, ty: &Type) -> Json {
    match ty {
        Type::String | Type::Char | Type::Enum(_) => text.into(),
        _ => text.parse().unwrap_or_else(|_| text.into()),
    }
}

/// `credit-limit` and `creditLimit` become `Credit limit`.
pub(crate) fn in_words(name: &str) -> String {
    let mut words = String::new();
    for character in name.chars() {
        if words.is_empty() {
            words.push(character.to_ascii_uppercase());
        } else if character == '-' || character == '_' {
            words.push(' ');
        } else if character.is_ascii_uppercase() && words.ends_with(|last: char| last.is_ascii_lowercase()) {
            words.extend([' ', character.to_ascii_lowercase()]);
        } else {
            words.push(character);
        }
    }
    words
}
