//! `mail` and the `notify` step: one message through the tenant's SMTP relay.

mod address;
mod compose;
mod partial;
mod smtp;

use stepbox_core::effect::EffectKind;
use stepbox_core::failure::{Failure, FailureClass};
use stepbox_core::json::Json;
use stepbox_core::text::cut;
use stepbox_core::value;

use self::compose::Draft;
pub(crate) use self::partial::PartialDeliveries;
use self::smtp::{Refusal, Session};
use super::{HostResult, denied, host, run_blocking};
use crate::context::Attempt;
use crate::guest::Guest;

const MAX_RECIPIENTS: usize = 100;
const MAX_TARGET_BYTES: usize = 300;
/// Of each answer to a refused recipient, so that a failure's message has room for the others.
const MAX_REASON_BYTES: usize = 200;

impl host::mail::Host for Guest {
    async fn send(&mut self, to: Vec<String>, subject: String, body: String) -> HostResult<()> {
        self.attempt.require(&EffectKind::Mail)?;
        let id = self.attempt.idempotency_key(&[to.join("\n").as_bytes(), subject.as_bytes(), body.as_bytes()])?;
        Ok(send(&self.attempt, Draft { id, to, subject, body: Some(body), ..Draft::default() }).await?)
    }
}

pub(crate) async fn notify(attempt: &Attempt) -> Result<(), Failure> {
    let spec = &attempt.context.spec;
    let text = |key: &str| spec.args[key].as_str().map(String::from);
    let addresses = |key: &str| match &spec.args[key] {
        Json::Array(addresses) => addresses.iter().map(value::print).collect(),
        Json::Null => Vec::new(),
        address => vec![value::print(address)],
    };
    let draft = Draft {
        id: spec.idempotency_key.clone(),
        to: addresses("to"),
        cc: addresses("cc"),
        reply_to: addresses("replyTo"),
        subject: text("subject").unwrap_or_default(),
        body: text("body"),
        html: text("html"),
    };
    send(attempt, draft).await
}

/// Succeeds once the relay has taken the mail for every recipient. One that it refuses does not hold up the others.
async fn send(attempt: &Attempt, draft: Draft) -> Result<(), Failure> {
    let access = &attempt.context.access;
    let Some(relay) = &access.policy().mail else {
        return Err(denied("mail is denied: the policy has no `[mail]`"));
    };
    attempt.check_payload("the mail's body", draft.body.iter().chain(&draft.html).map(String::len).sum())?;
    let target = cut([&draft.to[..], &draft.cc].concat().join(", "), MAX_TARGET_BYTES);
    let from = relay.from.clone();
    let mail = run_blocking(move || compose::compose(&from, draft)).await?;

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
