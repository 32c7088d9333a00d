//! The conversation with the relay.
//!
//! lettre's own `send` gives up at the first refused recipient, and does not say how far it got. So the commands are
//! sent one by one here.

use std::time::Duration;

use lettre::Address;
use lettre::transport::smtp::authentication::{Credentials, Mechanism};
use lettre::transport::smtp::client::{AsyncSmtpConnection, Certificate, TlsParameters};
use lettre::transport::smtp::extension::{ClientId, Extension, MailBodyParameter, MailParameter};
use lettre::transport::smtp::{Error, commands};
use stepbox_core::failure::Failure;
use stepbox_core::policy::{Relay, Tls};

use super::compose::Mail;
use super::partial::RecipientSet;
use crate::access::Access;
use crate::effects::{run_blocking, unreachable};
use crate::writes::OutsideWrite;

const QUIT_TIMEOUT: Duration = Duration::from_secs(1);
/// lettre escapes each chunk before it writes it, without yielding.
const CHUNK_BYTES: usize = 64 << 10;

/// A connection that has been greeted, encrypted and logged in, as far as the policy asks.
pub(super) struct Session<'a> {
    relay: &'a Relay,
    connection: AsyncSmtpConnection,
}

/// The relay's 4xx or 5xx answer to one recipient.
pub(super) struct Refusal {
    pub recipient: Address,
    pub error: Error,
}

impl<'a> Session<'a> {
    pub(super) async fn open(access: &Access, relay: &'a Relay, sender: &Address) -> Result<Self, Failure> {
        let credentials = match &relay.login {
            Some(login) => Some(Credentials::new(login.username.clone(), access.secret(&login.password_secret).await?)),
            None => None,
        };
        let tls = load_tls(relay).await?;
        // Big relays refuse a name that is not the client's own. A machine's host name is often just `web-1`.
        let own_name = ClientId::Domain(relay.ehlo.as_deref().unwrap_or(sender.domain()).to_owned());
        let connection = connect(relay, &own_name, tls, credentials).await.map_err(|why| explain(&why, relay))?;
        Ok(Self { relay, connection })
    }

    /// Names the sender, and each recipient who is not in `skipped`. Returns those accepted and those refused.
    pub(super) async fn send_envelope(
        &mut self,
        mail: &Mail,
        skipped: RecipientSet,
    ) -> Result<(RecipientSet, Vec<Refusal>), Failure> {
        let mail_from = commands::Mail::new(Some(mail.sender.clone()), self.parameters_for(mail)?);
        self.connection.command(mail_from).await.map_err(|why| explain(&why, self.relay))?;

        let mut accepted = RecipientSet::default();
        let mut refusals = Vec::new();
        for (position, recipient) in mail.recipients.iter().enumerate() {
            if skipped.contains(position) {
                continue;
            }
            match self.connection.command(commands::Rcpt::new(recipient.clone(), Vec::new())).await {
                Ok(_) => accepted.insert(position),
                Err(error) if error.status().is_some() => {
                    refusals.push(Refusal { recipient: recipient.clone(), error })
                }
                Err(error) => return Err(explain(&error, self.relay)),
            }
        }
        Ok((accepted, refusals))
    }

    /// All of a mail is encoded as ASCII but for the part of an address before its `@`, which has no such form.
    fn parameters_for(&self, mail: &Mail) -> Result<Vec<MailParameter>, Failure> {
        let mut addresses = mail.recipients.iter().chain([&mail.sender]);
        let Some(international) = addresses.find(|address| !address.user().is_ascii()) else { return Ok(Vec::new()) };
        let server = self.connection.server_info();
        if server.supports_feature(Extension::SmtpUtfEight) && server.supports_feature(Extension::EightBitMime) {
            return Ok(vec![MailParameter::SmtpUtfEight, MailParameter::Body(MailBodyParameter::EightBitMime)]);
        }
        let message = format!("{} does not offer SMTPUTF8, which {international} needs", peer(self.relay));
        Err(Failure::permanent("rejected", message))
    }

    /// Sends the headers and the body. `write` is told whether the relay may have taken them.
    pub(super) async fn send_content(&mut self, mail: &Mail, write: &mut OutsideWrite<'_>) -> Result<(), Failure> {
        self.connection.command(commands::Data).await.map_err(|why| explain(&why, self.relay))?;

        // A relay drops a mail that breaks off before the line that ends it, and lettre sends that line as soon as
        // the chunks run out.
        let mut chunks = mail.content.chunks(CHUNK_BYTES);
        let watched_chunks = std::iter::from_fn(|| {
            let chunk = chunks.next();
            if chunk.is_none() {
                write.mark_sent();
            }
            chunk
        });
        let Err(error) = self.connection.message_iter(watched_chunks).await else { return Ok(()) };
        // A relay that answered with an error has not taken the mail.
        if error.status().is_some() {
            write.mark_not_made();
        }
        Err(explain(&error, self.relay))
    }

    /// The outcome is known by now, so a relay that is slow to say goodbye must not cost the attempt its time.
    pub(super) fn close(self) {
        let mut connection = self.connection;
        tokio::spawn(tokio::time::timeout(QUIT_TIMEOUT, async move { connection.abort().await }));
    }
}

async fn load_tls(relay: &Relay) -> Result<Option<TlsParameters>, Failure> {
    if relay.tls == Tls::None {
        return Ok(None);
    }
    let relay = relay.clone();
    // This reads certificates from disk.
    run_blocking(move || match tls_parameters(&relay) {
        Ok(parameters) => Ok(Some(parameters)),
        Err(why) => Err(Failure::defect("unreachable", format!("TLS for the mail relay cannot be set up: {why}"))),
    })
    .await
}

fn tls_parameters(relay: &Relay) -> anyhow::Result<TlsParameters> {
    let mut builder = TlsParameters::builder(relay.host.clone());
    for root in crate::tls::extra_roots(relay.ca.as_deref())? {
        builder = builder.add_root_certificate(Certificate::from_der(root.to_vec())?);
    }
    Ok(builder.build_rustls()?)
}

async fn connect(
    relay: &Relay,
    own_name: &ClientId,
    tls: Option<TlsParameters>,
    credentials: Option<Credentials>,
) -> Result<AsyncSmtpConnection, Error> {
    let address = (relay.host.as_str(), relay.port);
    let implicit_tls = if relay.tls == Tls::Implicit { tls.clone() } else { None };
    let mut connection = AsyncSmtpConnection::connect_tokio1(address, None, own_name, implicit_tls, None).await?;
    if relay.tls == Tls::StartTls
        && let Some(tls) = tls
    {
        connection.starttls(tls, own_name).await?;
    }
    if let Some(credentials) = credentials {
        connection.auth(&[Mechanism::Plain, Mechanism::Login], &credentials).await?;
    }
    Ok(connection)
}

pub(super) fn peer(relay: &Relay) -> String {
    format!("{}:{}", relay.host, relay.port)
}

fn explain(error: &Error, relay: &Relay) -> Failure {
    let peer = peer(relay);
    if error.is_permanent() || error.is_client() {
        Failure::permanent("rejected", format!("{peer} rejected the mail: {error}"))
    } else if error.is_transient() {
        Failure::temporary("deferred", format!("{peer} deferred the mail: {error}"))
    } else {
        unreachable(error, &peer)
    }
}
