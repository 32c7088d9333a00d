//! Reads mail addresses as people write them.

use lettre::Address;
use lettre::message::Mailbox;

/// Reads `ada@example.com`, `Ada (Sales) <ada@example.com>` or `ada@example.com (Ada)`.
///
/// An international domain is given in its ASCII form, which every relay takes.
pub(super) fn parse_mailbox(text: &str) -> Option<Mailbox> {
    let text = text.trim();
    let mailbox = match text.parse() {
        Ok(mailbox) => mailbox,
        Err(_) => parse_with_free_form_name(text)?,
    };
    if mailbox.email.domain().is_ascii() {
        return Some(mailbox);
    }
    let domain = idna::domain_to_ascii(mailbox.email.domain()).ok()?;
    let address = Address::new(mailbox.email.user(), domain).ok()?;
    Some(Mailbox::new(mailbox.name, address))
}

/// lettre refuses comments, and names with punctuation that is not in quotes.
fn parse_with_free_form_name(text: &str) -> Option<Mailbox> {
    let (name, address) = if let Some(rest) = text.strip_suffix('>') {
        rest.rsplit_once('<')?
    } else {
        let (address, comment) = text.strip_suffix(')')?.split_once('(')?;
        (comment, address)
    };
    // Such a name is likely another address, whose owner would silently get nothing.
    if name.contains(['@', '<', '>']) || name.contains(char::is_control) {
        return None;
    }
    let name = name.trim();
    let name = if name.is_empty() { None } else { Some(name.to_owned()) };
    Some(Mailbox::new(name, address.trim().parse().ok()?))
}
