//! Turns a subject, a body and some addresses into a MIME message.

use std::fmt::{self, Write};

use email_encoding::headers::writer::EmailWriter;
use email_encoding::headers::{quoted_string, rfc2047};
use lettre::Address;
use lettre::message::header::{self, HeaderName, HeaderValue, Headers};
use lettre::message::{Body, Mailbox, MultiPart, SinglePart};
use serde_json::json;
use stepbox_core::blob::OCTET_STREAM;
use stepbox_core::failure::Failure;
use stepbox_core::json::Json;
use stepbox_core::text::{cut, quote};

use super::MAX_RECIPIENTS;
use super::address::parse_mailbox;
use super::partial::Fingerprint;
use crate::blobs::Attachment;
use crate::context::hash_parts;
use crate::effects::invalid;

const MAX_ADDRESS_BYTES: usize = 512;
const MAX_SUBJECT_BYTES: usize = 2000;
const MAX_FILE_NAME_BYTES: usize = 255;
/// A line may have 998 bytes, and plain text can be folded only at a space. A longer subject or name is written as
/// encoded words, which can be folded anywhere. A name may double in size by escaping, and shares its line.
const MAX_PLAIN_SUBJECT_BYTES: usize = 900;
const MAX_PLAIN_NAME_BYTES: usize = 200;

/// A mail as a guest or a `notify` step gives it.
#[derive(Default)]
pub(super) struct Draft {
    /// The same in every attempt. It becomes the Message-ID.
    pub id: String,
    pub to: Vec<String>,
    pub cc: Vec<String>,
    pub reply_to: Vec<String>,
    pub subject: String,
    /// In plain text. A mail has this, `html` or both.
    pub body: Option<String>,
    pub html: Option<String>,
    /// With their bytes.
    pub attachments: Vec<(Attachment, Vec<u8>)>,
}

impl Draft {
    /// As a test sees it.
    pub(super) fn to_json(&self) -> Json {
        let mut attachments = Vec::new();
        for (file, bytes) in &self.attachments {
            let text = std::str::from_utf8(bytes).ok();
            attachments.push(json!({ "name": file.name, "content": file.content, "text": text }));
        }
        Json::from(json!({
            "to": self.to,
            "cc": self.cc,
            "replyTo": self.reply_to,
            "subject": self.subject,
            "body": self.body,
            "html": self.html,
            "attachments": attachments,
        }))
    }
}

/// A mail that is ready to be sent.
pub(super) struct Mail {
    pub sender: Address,
    pub recipients: Vec<Address>,
    /// Its headers and its body.
    pub content: Vec<u8>,
    pub fingerprint: Fingerprint,
}

/// Takes time in proportion to the size of the draft.
pub(super) fn compose(from: &str, draft: Draft) -> Result<Mail, Failure> {
    let count = draft.to.len() + draft.cc.len();
    if !(1..=MAX_RECIPIENTS).contains(&count) {
        return Err(invalid(format!("a mail needs 1 to {MAX_RECIPIENTS} recipients, and this one has {count}")));
    }
    let from = parse_mailbox(from)
        .ok_or_else(|| Failure::defect("invalid", format!("`mail.from` is not an address: {}", quote(from))))?;
    if draft.reply_to.len() > MAX_RECIPIENTS {
        return Err(invalid(format!("`replyTo` has at most {MAX_RECIPIENTS} addresses")));
    }
    let parse_all = |texts: &[String]| texts.iter().map(|text| parse_recipient(text)).collect::<Result<Vec<_>, _>>();
    let to = parse_all(&draft.to)?;
    let cc = parse_all(&draft.cc)?;
    let reply_to = parse_all(&draft.reply_to)?;
    let texts = [&draft.id, &draft.subject].into_iter().chain(&draft.body).chain(&draft.html);
    let files = draft.attachments.iter().flat_map(|(attachment, _)| attachment.identity());
    let fingerprint = hash_parts(texts.chain(&draft.to).chain(&draft.cc).map(String::as_bytes).chain(files));

    let mut headers = addressing_headers(&from, [("To", &to), ("Cc", &cc), ("Reply-To", &reply_to)], draft.subject)
        .map_err(|why| invalid(format!("the mail cannot be made: {why}")))?;
    headers.set(header::MessageId::from(format!("<{}@{}>", draft.id, from.email.domain())));
    headers.set(header::Date::now());
    headers.set(header::MIME_VERSION_1_0);

    // The part's own headers follow those of the mail.
    let mut content = if draft.attachments.is_empty() {
        formatted_part(draft.body, draft.html)
    } else {
        with_attachments(draft.body, draft.html, draft.attachments)?.formatted()
    };
    content.splice(..0, headers.to_string().into_bytes());
    let mut recipients: Vec<Address> = to.into_iter().map(|mailbox| mailbox.email).collect();
    for mailbox in cc {
        if !recipients.contains(&mailbox.email) {
            recipients.push(mailbox.email);
        }
    }
    Ok(Mail { sender: from.email, recipients, content, fingerprint })
}

fn text_body(content: &str) -> Body {
    Body::new(with_crlf_line_ends(content))
}

fn text_part(content_type: header::ContentType, content: &str) -> SinglePart {
    SinglePart::builder().header(content_type).body(text_body(content))
}

fn alternatives(text: &str, html: &str) -> MultiPart {
    let plain = MultiPart::alternative().singlepart(text_part(header::ContentType::TEXT_PLAIN, text));
    plain.singlepart(text_part(header::ContentType::TEXT_HTML, html))
}

fn with_attachments(
    text: Option<String>,
    html: Option<String>,
    attachments: Vec<(Attachment, Vec<u8>)>,
) -> Result<MultiPart, Failure> {
    let mixed = MultiPart::mixed();
    let mut mixed = match (text, html) {
        (Some(text), Some(html)) => mixed.multipart(alternatives(&text, &html)),
        (None, Some(html)) => mixed.singlepart(text_part(header::ContentType::TEXT_HTML, &html)),
        (text, None) => mixed.singlepart(text_part(header::ContentType::TEXT_PLAIN, &text.unwrap_or_default())),
    };
    for (Attachment { name, content }, bytes) in attachments {
        let name = cut(name, MAX_FILE_NAME_BYTES).replace(char::is_control, " ");
        // MIME allows these two no Base64, and without that a relay may change their bytes.
        let is_composite =
            ["multipart/", "message/"].iter().any(|kind| content.media_type().to_ascii_lowercase().starts_with(kind));
        let content_type = header::ContentType::parse(if is_composite { OCTET_STREAM } else { content.media_type() });
        let body = Body::new_with_encoding(bytes, header::ContentTransferEncoding::Base64);
        let (Ok(content_type), Ok(body)) = (content_type, body) else {
            return Err(invalid(format!("{} cannot be attached", quote(&name))));
        };
        mixed = mixed.singlepart(lettre::message::Attachment::new(name).body(body, content_type));
    }
    Ok(mixed)
}

/// The headers that describe the content, an empty line, and the content.
fn formatted_part(text: Option<String>, html: Option<String>) -> Vec<u8> {
    let (content_type, content) = match (text, html) {
        (Some(text), Some(html)) => return alternatives(&text, &html).formatted(),
        (None, Some(html)) => (header::ContentType::TEXT_HTML, text_body(&html)),
        (text, None) => (header::ContentType::TEXT_PLAIN, text_body(&text.unwrap_or_default())),
    };
    // lettre would end a single part with a line break that the text does not have.
    let mut headers = Headers::new();
    headers.set(content_type);
    headers.set(content.encoding());
    [format!("{headers}\r\n").as_bytes(), content.as_ref()].concat()
}

fn parse_recipient(text: &str) -> Result<Mailbox, Failure> {
    let text = text.trim();
    let not_an_address = || invalid(format!("{} is not a mail address", quote(text)));
    if text.len() > MAX_ADDRESS_BYTES || text.contains(char::is_control) {
        return Err(not_an_address());
    }
    parse_mailbox(text).ok_or_else(not_an_address)
}

/// SMTP allows CR and LF only as a pair. lettre would insert each missing CR in place, which takes quadratic time.
fn with_crlf_line_ends(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n").replace('\n', "\r\n")
}

fn addressing_headers(
    from: &Mailbox,
    lists: [(&'static str, &[Mailbox]); 3],
    subject: String,
) -> Result<Headers, fmt::Error> {
    let mut headers = Headers::new();
    headers.insert_raw(encoded_header("From", |writer| write_mailbox(from, writer))?);
    for (name, mailboxes) in lists.into_iter().filter(|(_, mailboxes)| !mailboxes.is_empty()) {
        headers.insert_raw(encoded_header(name, |writer| write_one_mailbox_a_line(mailboxes, writer))?);
    }

    let subject = cut(subject, MAX_SUBJECT_BYTES).replace(char::is_control, " ");
    if subject.len() > MAX_PLAIN_SUBJECT_BYTES {
        headers.insert_raw(encoded_header("Subject", |writer| rfc2047::encode(&subject, writer))?);
    } else {
        headers.set(header::Subject::from(subject));
    }
    Ok(headers)
}

fn encoded_header(
    name: &'static str,
    write_value: impl FnOnce(&mut EmailWriter<'_>) -> fmt::Result,
) -> Result<HeaderValue, fmt::Error> {
    let mut value = String::new();
    write_value(&mut EmailWriter::new(&mut value, name.len() + ": ".len(), 0, false))?;
    Ok(HeaderValue::dangerous_new_pre_encoded(HeaderName::new_from_ascii_str(name), value.clone(), value))
}

/// lettre would put them all on one line.
fn write_one_mailbox_a_line(mailboxes: &[Mailbox], writer: &mut EmailWriter<'_>) -> fmt::Result {
    for (position, mailbox) in mailboxes.iter().enumerate() {
        if position > 0 {
            writer.write_char(',')?;
            writer.new_line()?;
            writer.space();
        }
        write_mailbox(mailbox, writer)?;
    }
    Ok(())
}

fn write_mailbox(mailbox: &Mailbox, writer: &mut EmailWriter<'_>) -> fmt::Result {
    let Some(name) = &mailbox.name else { return writer.write_str(mailbox.email.as_ref()) };
    if name.len() > MAX_PLAIN_NAME_BYTES {
        rfc2047::encode(name, writer)?;
    } else {
        quoted_string::encode(name, writer)?;
    }
    writer.space();
    write!(writer, "<{}>", mailbox.email)
}
