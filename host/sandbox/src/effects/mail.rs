//! `mail` and the `notify` step: one message through the tenant's SMTP relay.

use lettre::Message;
use lettre::message::Mailbox;
use lettre::message::header::ContentType;
use lettre::transport::smtp::Error;
use lettre::transport::smtp::authentication::{Credentials, Mechanism};
use lettre::transport::smtp::client::{AsyncSmtpConnection, Certificate, TlsParameters};
use lettre::transport::smtp::extension::ClientId;
use serde_json::Value;
use stepbox_core::failure::Failure;
use stepbox_core::policy::{Relay, Tls};
use stepbox_core::text::{cut, quote};

use super::{Answer, denied, host, invalid, unreachable};
use crate::guest::{Attempt, Guest};

const MAX_RECIPIENTS: usize = 100;
const MAX_ADDRESS: usize = 512;
const MAX_SUBJECT: usize = 2000;

impl host::mail::Host for Guest {
    async fn send(&mut self, to: Vec<String>, subject: String, body: String) -> Answer<()> {
        let id = self.attempt.request_key(&[to.join("\n").as_bytes(), subject.as_bytes(), body.as_bytes()])?;
        Ok(send(&self.attempt, &to, &subject, body, &id).await?)
    }
}

pub(crate) async fn notify(attempt: &Attempt) -> Result<(), Failure> {
    let spec = &attempt.context.spec;
    let text = |key: &str| spec.args[key].as_str().unwrap_or_default();
    let to = match &spec.args["to"] {
        Value::Array(items) => items.iter().map(stepbox_core::value::print).collect(),
        Value::Null => Vec::new(),
        one => vec![stepbox_core::value::print(one)],
    };
    send(attempt, &to, text("subject"), text("body").into(), &spec.idempotency_key).await
}

async fn send(attempt: &Attempt, to: &[String], subject: &str, body: String, id: &str) -> Result<(), Failure> {
    let (access, host) = (&attempt.context.access, &attempt.context.host);
    let relay =
        access.policy().mail.as_ref().ok_or_else(|| denied("mail is denied: the policy has no `[mail]`".into()))?;
    attempt.payload("the mail's body", body.len())?;
    let message = compose(relay, to, subject, body, id)?;
    let login = match &relay.login {
        Some((user, secret)) => Some(Credentials::new(user.clone(), access.secret(secret).await?)),
        None => None,
    };
    let tls = tls_parameters(relay)
        .map_err(|why| Failure::defect("unreachable", format!("TLS for the mail relay cannot be set up: {why}")))?;
    let mut connection = connect(relay, tls, login).await.map_err(|why| failure(&why, relay))?;

    let target = cut(to.join(", "), 300);
    host.intend("mail", &target).await?;
    if let Err(why) = connection.send(message.envelope(), &message.formatted()).await {
        // A relay that answered with an error has not taken the message.
        if why.status().is_some() || why.is_client() {
            host.withdraw("mail", &target);
        }
        return Err(failure(&why, relay));
    }
    // The message is accepted, so a relay that is slow to say goodbye must not cost the attempt its time.
    tokio::spawn(tokio::time::timeout(std::time::Duration::from_secs(1), async move { connection.quit().await }));
    Ok(())
}

fn compose(relay: &Relay, to: &[String], subject: &str, body: String, id: &str) -> Result<Message, Failure> {
    if !(1..=MAX_RECIPIENTS).contains(&to.len()) {
        return Err(invalid(format!("a mail needs 1 to {MAX_RECIPIENTS} recipients, and this one has {}", to.len())));
    }
    let from: Mailbox = relay
        .from
        .parse()
        .map_err(|why| Failure::defect("invalid", format!("`mail.from` is not an address: {why}")))?;
    let subject = cut(subject.into(), MAX_SUBJECT).replace(char::is_control, " ");
    let mut message =
        Message::builder().message_id(Some(format!("<{id}@{}>", from.email.domain()))).from(from).subject(subject);
    for address in to.iter().map(|address| address.trim()) {
        let plain = Some(address).filter(|address| address.len() <= MAX_ADDRESS && !address.contains(char::is_control));
        message = message.to(plain
            .and_then(|address| address.parse().ok())
            .ok_or_else(|| invalid(format!("{} is not a mail address", quote(address))))?);
    }
    message.header(ContentType::TEXT_PLAIN).body(body).map_err(|why| invalid(format!("the mail cannot be made: {why}")))
}

fn tls_parameters(relay: &Relay) -> anyhow::Result<Option<TlsParameters>> {
    if relay.tls == Tls::None {
        return Ok(None);
    }
    let mut builder = TlsParameters::builder(relay.host.clone());
    for root in crate::tls::extra_roots(relay.ca.as_deref())? {
        builder = builder.add_root_certificate(Certificate::from_der(root.to_vec())?);
    }
    Ok(Some(builder.build_rustls()?))
}

async fn connect(
    relay: &Relay,
    tls: Option<TlsParameters>,
    login: Option<Credentials>,
) -> Result<AsyncSmtpConnection, Error> {
    let hello = ClientId::default();
    let implicit = tls.clone().filter(|_| relay.tls == Tls::Implicit);
    let mut connection =
        AsyncSmtpConnection::connect_tokio1((&*relay.host, relay.port), None, &hello, implicit, None).await?;
    if let Some(tls) = tls.filter(|_| relay.tls == Tls::StartTls) {
        connection.starttls(tls, &hello).await?;
    }
    if let Some(login) = login {
        connection.auth(&[Mechanism::Plain, Mechanism::Login], &login).await?;
    }
    Ok(connection)
}

fn failure(error: &Error, relay: &Relay) -> Failure {
    let peer = format!("{}:{}", relay.host, relay.port);
    if error.is_permanent() || error.is_client() {
        Failure::permanent("rejected", format!("{peer} rejected the mail: {error}"))
    } else if error.is_transient() {
        Failure::temporary("deferred", format!("{peer} deferred the mail: {error}"))
    } else {
        unreachable(error, &peer)
    }
}
