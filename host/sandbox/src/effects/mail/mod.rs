//! `mail` and the `notify` step: one message through the tenant's SMTP relay.

mod address;
mod compose;
mod partial;
mod smtp;

use stepbox_core::effect::EffectKind;
use stepbox_core::failure::{Failure, FailureClass};
use stepbox_core::json::Json;
use stepbox_core::recording::Message;
use stepbox_core::text::cut;
use stepbox_core::units::show_size;
use stepbox_core::value;

use self::compose::Draft;
pub(crate) use self::partial::PartialDeliveries;
use self::smtp::{Refusal, Session};
use super::{HostResult, blobs, denied, host, run_blocking};
use crate::blobs::Attachment;
use crate::context::Attempt;
use crate::guest::Guest;
use crate::outside::MAX_TARGET_BYTES;

const MAX_RECIPIENTS: usize = 100;
const MAX_ATTACHMENTS: usize = 100;
/// It is held as it is, as Base64, and in the whole mail.
const COPIES_OF_AN_ATTACHMENT: u64 = 4;
/// Of each answer to a refused recipient, so that a failure's message has room for the others.
const MAX_REASON_BYTES: usize = 200;

impl host::mail::Host for Guest {
    async fn send(&mut self, to: Vec<String>, subject: String, body: String) -> HostResult<()> {
        Ok(send_for_guest(&self.attempt, to, subject, body, Vec::new()).await?)
    }

    async fn send_with_attachments(
        &mut self,
        to: Vec<String>,
        subject: String,
        body: String,
        attachments: Vec<host::types::Attachment>,
    ) -> HostResult<()> {
        let attachments = attachments.into_iter().map(blobs::attachment_from_guest).collect::<Result<_, _>>()?;
        Ok(send_for_guest(&self.attempt, to, subject, body, attachments).await?)
    }
}

pub(crate) async fn send_for_guest(
    attempt: &Attempt,
    to: Vec<String>,
    subject: String,
    body: String,
    attachments: Vec<Attachment>,
) -> Result<(), Failure> {
    let mail = || {
        let files = Json::from_iter(attachments.iter().map(Attachment::to_json));
        let head = Json::from_iter([("subject", subject.as_str().into()), ("attachments", files)]);
        Message { value: head, bytes: body.clone().into_bytes() }
    };
    let call = attempt.tape.begin("mail.send", &to.join(", "), mail);
    call.answer(draft_and_send(attempt, to, subject, body, attachments)).await
}

async fn draft_and_send(
    attempt: &Attempt,
    to: Vec<String>,
    subject: String,
    body: String,
    attachments: Vec<Attachment>,
) -> Result<(), Failure> {
    attempt.require(&EffectKind::Mail)?;
    let recipients = to.join("\n");
    let mut parts = vec![recipients.as_bytes(), subject.as_bytes(), body.as_bytes()];
    parts.extend(attachments.iter().flat_map(Attachment::identity));
    let id = attempt.idempotency_key(&parts)?;
    let attachments = load(attempt, attachments).await?;
    send(attempt, Draft { id, to, subject, body: Some(body), attachments, ..Draft::default() }).await
}

/// A mail is composed in memory, which bounds its attachments.
async fn load(attempt: &Attempt, attachments: Vec<Attachment>) -> Result<Vec<(Attachment, Vec<u8>)>, Failure> {
    let size = attachments.iter().map(|attachment| attachment.content.size()).fold(0, u64::saturating_add);
    let limit = attempt.context.access.policy().limits.gathered();
    if attachments.len() > MAX_ATTACHMENTS || size > limit {
        let message = format!(
            "a mail has at most {MAX_ATTACHMENTS} attachments, of {} in all (16 times `limits.payload`); this one has {}, of {}",
            show_size(limit),
            attachments.len(),
            show_size(size)
        );
        return Err(Failure::permanent("too-large", message));
    }
    attempt.context.host.hold_memory(COPIES_OF_AN_ATTACHMENT * size);
    let mut loaded = Vec::new();
    for attachment in attachments {
        let mut reader = attempt.read_blob(&attachment.content)?;
        let mut bytes = Vec::with_capacity(attachment.content.size() as usize);
        while (bytes.len() as u64) < attachment.content.size() {
            bytes.extend_from_slice(&reader.read(bytes.len() as u64).await?);
        }
        loaded.push((attachment, bytes));
    }
    Ok(loaded)
}

pub(crate) async fn notify(attempt: &Attempt) -> Result<(), Failure> {
    let spec = &attempt.context.spec;
    let text = |key: &str| spec.args[key].as_str().map(String::from);
    let addresses = |key: &str| match &spec.args[key] {
        Json::Array(addresses) => addresses.iter().map(value::print).collect(),
        Json::Null => Vec::new(),
        address => vec![value::print(address)],
    };
    let mut attachments = Vec::new();
    attempt.given_files(&spec.args["attachments"], "attachment", &mut attachments)?;
    let draft = Draft {
        id: spec.idempotency_key.clone(),
        to: addresses("to"),
        cc: addresses("cc"),
        reply_to: addresses("replyTo"),
        subject: text("subject").unwrap_or_default(),
        body: text("body"),
        html: text("html"),
        attachments: load(attempt, attachments).await?,
    };
    send(attempt, draft).await
}

/// Succeeds once the relay has taken the mail for every recipient. One that it refuses does not hold up the others.
async fn send(attempt: &Attempt, draft: Draft) -> Result<(), Failure> {
    let target = [&draft.to[..], &draft.cc].concat().join(", ");
    let call = attempt.outside.begin(EffectKind::Mail.name(), target.clone());
    call.end(deliver(attempt, draft, cut(target, MAX_TARGET_BYTES)).await)
}

async fn deliver(attempt: &Attempt, draft: Draft, target: String) -> Result<(), Failure> {
    let access = &attempt.context.access;
    let Some(relay) = &access.policy().mail else {
        return Err(denied("mail is denied: the policy has no `[mail]`"));
    };
    attempt.check_payload("the mail's body", draft.body.iter().chain(&draft.html).map(String::len).sum())?;
    let from = relay.from.clone();
    let captured = attempt.stand_in().map(|stand_in| (stand_in, draft.to_json()));
    let mail = run_blocking(move || compose::compose(&from, draft)).await?;
    if let Some((stand_in, shown)) = captured {
        attempt.begin_write(EffectKind::Mail.name(), target).await?.answered();
        stand_in.take_mail(shown);
        return Ok(());
    }

    let mut session = Session::open(access, relay, &mail.sender).await?;
    let mut write = attempt.begin_write(EffectKind::Mail.name(), target).await?;
    let mut delivered = access.partial_deliveries.delivered(&mail.fingerprint);
    let (accepted, refusals) = session.send_envelope(&mail, delivered).await?;

    if !accepted.is_empty() {
        if let Err(failure) = session.send_content(&mail, &mut write).await {
            return Err(write.failed(failure));
        }
        write.answered();
        delivered.extend(accepted);
    }
    session.close();

    if refusals.is_empty() {
        access.partial_deliveries.forget(&mail.fingerprint);
        return Ok(());
    }
    access.partial_deliveries.remember(mail.fingerprint, delivered);
    Err(explain_refusals(&smtp::peer(relay), &refusals, delivered.len()))
}

/// It is temporary if trying again could reach anyone.
fn explain_refusals(peer: &str, refusals: &[Refusal], delivered: usize) -> Failure {
    let is_temporary = refusals.iter().any(|refusal| refusal.error.is_transient());
    let (class, code) =
        if is_temporary { (FailureClass::Temporary, "deferred") } else { (FailureClass::Permanent, "rejected") };
    let named: Vec<String> = refusals
        .iter()
        .map(|Refusal { recipient, error }| format!("{recipient}: {}", cut(error.to_string(), MAX_REASON_BYTES)))
        .collect();
    let summary = if delivered == 0 {
        format!("{peer} {code} the mail for")
    } else {
        format!("{peer} took the mail for {delivered} of {} recipients, and {code} it for", delivered + refusals.len())
    };
    Failure::new(class, code, format!("{summary} {}", named.join("; "))).with_detail(named.join("\n"))
}
