//! The answers of host calls, as a recording has them.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};
use stepbox_core::blob::Blob;
use stepbox_core::json::Json;
use stepbox_core::recording::Message;

pub(crate) trait Answer: Sized {
    fn to_message(&self) -> Message;

    /// `None` if it is not of this type, as in a recording that has been edited.
    fn from_message(message: Message) -> Option<Self>;
}

impl Answer for () {
    fn to_message(&self) -> Message {
        Message::default()
    }

    fn from_message(_: Message) -> Option<Self> {
        Some(())
    }
}

impl Answer for Json {
    fn to_message(&self) -> Message {
        Message::of_value(self.clone())
    }

    fn from_message(message: Message) -> Option<Self> {
        Some(message.value)
    }
}

impl Answer for i64 {
    fn to_message(&self) -> Message {
        Message::of_value(*self)
    }

    fn from_message(message: Message) -> Option<Self> {
        message.value.as_i64()
    }
}

impl Answer for String {
    fn to_message(&self) -> Message {
        Message::of_value(self.as_str())
    }

    fn from_message(message: Message) -> Option<Self> {
        message.value.as_str().map(String::from)
    }
}

impl Answer for Vec<String> {
    fn to_message(&self) -> Message {
        Message::of_value(Json::from_iter(self.iter().map(|text| Json::from(text.as_str()))))
    }

    fn from_message(message: Message) -> Option<Self> {
        message.value.as_array()?.iter().map(|text| text.as_str().map(String::from)).collect()
    }
}

impl Answer for Vec<u8> {
    fn to_message(&self) -> Message {
        Message::of_bytes(self)
    }

    fn from_message(message: Message) -> Option<Self> {
        Some(message.bytes)
    }
}

const ABSENT: &str = "absent";

impl Answer for Option<Vec<u8>> {
    fn to_message(&self) -> Message {
        self.as_deref().map_or_else(|| Message::of_value(ABSENT), Message::of_bytes)
    }

    fn from_message(message: Message) -> Option<Self> {
        Some(message.value.is_null().then_some(message.bytes))
    }
}

impl Answer for Blob {
    fn to_message(&self) -> Message {
        Message::of_value(self.to_json())
    }

    fn from_message(message: Message) -> Option<Self> {
        Self::from_json(&message.value).ok()
    }
}

/// It may have a blob among its extensions, in place of its body.
impl Answer for http::Response<Bytes> {
    fn to_message(&self) -> Message {
        let status = ("status", u64::from(self.status().as_u16()).into());
        let blob = self.extensions().get().map(|blob| ("blob", Blob::to_json(blob)));
        let value = [status, ("headers", headers_to_json(self.headers()))].into_iter().chain(blob).collect();
        Message { value, bytes: self.body().to_vec() }
    }

    fn from_message(message: Message) -> Option<Self> {
        let mut response = Self::new(message.bytes.into());
        *response.status_mut() = u16::try_from(message.value["status"].as_u64()?).ok()?.try_into().ok()?;
        for header in message.value["headers"].as_array()? {
            let (name, value) = header_from_json(header)?;
            response.headers_mut().try_append(name, value).ok()?;
        }
        if let Some(blob) = message.value.get("blob") {
            response.extensions_mut().insert(Blob::from_json(blob).ok()?);
        }
        Some(response)
    }
}

/// A list of pairs. A value that is not UTF-8 has a character for each byte, and a third item that says so.
pub(crate) fn headers_to_json(headers: &HeaderMap) -> Json {
    let pair = |(name, value): (&HeaderName, &HeaderValue)| match std::str::from_utf8(value.as_bytes()) {
        Ok(text) => Json::from(vec![name.as_str().into(), text.into()]),
        Err(_) => {
            let text = String::from_iter(value.as_bytes().iter().copied().map(char::from));
            Json::from(vec![name.as_str().into(), text.into(), "latin-1".into()])
        }
    };
    headers.iter().map(pair).collect()
}

fn header_from_json(header: &Json) -> Option<(HeaderName, HeaderValue)> {
    let (name, bytes) = match header.as_array()? {
        [name, text] => (name, text.as_str()?.as_bytes().to_vec()),
        [name, text, _] => (name, text.as_str()?.chars().map(|character| character as u8).collect()),
        _ => return None,
    };
    Some((name.as_str()?.parse().ok()?, HeaderValue::from_bytes(&bytes).ok()?))
}
