//! Starts a run for each message of a JetStream consumer. A message is acknowledged once its run is on disk, so
//! whatever then happens to the run holds none of the consumer's slots.

use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::consumer::PullConsumer;
use async_nats::jetstream::{AckKind, Message};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::TryStreamExt;
use serde_json::json;
use stepbox_core::blob::handles_in;
use stepbox_core::coordination::KeyOwner;
use stepbox_core::failure::Failure;
use stepbox_core::flow::JetStream;
use stepbox_core::json::Json;
use stepbox_core::machine::Start;
use stepbox_core::trace::TraceContext;
use stepbox_store::CommitError;

use super::consumer::{ACK_WAIT, Claim, ConsumerSpec, NatsResult};
use crate::catalog::flows::LoadedFlow;
use crate::error::{Error, Result};
use crate::retry::Backoff;
use crate::runs::context::RunContext;
use crate::runs::start;

const AFTER_ERROR: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
const CLAIM_CHECK_INTERVAL: Duration = Duration::from_secs(10);

struct Subscription<'a> {
    runs: &'a Arc<RunContext>,
    flow: &'a Arc<LoadedFlow>,
    trigger: &'a JetStream,
}

/// Consumes for ever, and connects again after any error.
pub(super) async fn run(runs: &Arc<RunContext>, flow: &Arc<LoadedFlow>, trigger: &JetStream) {
    let subscription = Subscription { runs, flow, trigger };
    let mut backoff = Backoff::between(AFTER_ERROR, LONGEST_PAUSE);
    loop {
        let result = match subscription.connect().await {
            Ok((consumer, claim)) => {
                backoff = Backoff::between(AFTER_ERROR, LONGEST_PAUSE);
                tokio::select! {
                    result = subscription.consume(&consumer, &claim) => result,
                    result = subscription.watch_claim(&consumer, &claim) => result,
                }
            }
            Err(error) => Err(error),
        };
        if let Err(error) = result {
            let tenant = &*runs.env.name;
            let stream = &trigger.stream;
            tracing::error!(tenant, flow = flow.flow.name, stream, %error, "cannot consume from JetStream");
        }
        backoff.pause(runs.env.clock()).await;
    }
}

impl Subscription<'_> {
    async fn connect(&self) -> NatsResult<(PullConsumer, Claim)> {
        let env = &self.runs.env;
        let installation = env.store().installation().await?;
        let jetstream = async_nats::jetstream::new(self.client().await?);
        let stream = jetstream.get_stream_no_info(&self.trigger.stream).await?;
        ConsumerSpec::new(&installation, &env.name, &self.flow.flow, self.trigger).establish(&stream).await
    }

    async fn client(&self) -> NatsResult<async_nats::Client> {
        let access = self.runs.env.access();
        let connections = &access.policy().triggers.jetstream;
        let nats = connections.get(&self.trigger.connection).ok_or("the policy no longer has the connection")?;
        // It goes to the server that the policy names, and to no other that this one tells of.
        let mut options = async_nats::ConnectOptions::new().name("stepbox").ignore_discovered_servers();
        options = options.tls_client_config(stepbox_sandbox::client_config(nats.ca.as_deref())?);
        if nats.url.starts_with("nats:") && nats.ca.is_none() {
            options = options.tls_optional();
        }
        if let Some(secret) = &nats.token {
            options = options.token(access.secret(secret).await?);
        }
        if let Some((user, secret)) = &nats.login {
            options = options.user_and_password(user.clone(), access.secret(secret).await?);
        }
        if let Some(secret) = &nats.credentials {
            options = options.credentials(&access.secret(secret).await?)?;
        }
        Ok(options.connect(&nats.url).await?)
    }

    async fn consume(&self, consumer: &PullConsumer, claim: &Claim) -> NatsResult<()> {
        let at_once = self.trigger.max_ack_pending as usize;
        let messages = consumer.stream().max_messages_per_batch(at_once).heartbeat(ACK_WAIT / 2).messages().await?;
        messages.err_into().try_for_each_concurrent(at_once, |message| self.handle(message, claim)).await
    }

    /// Fails once the consumer is gone or is another's. NATS has no conditional update, so of two installations that
    /// claim a consumer at the same moment the later wins, and the earlier learns of it here.
    async fn watch_claim(&self, consumer: &PullConsumer, claim: &Claim) -> NatsResult<()> {
        loop {
            self.runs.env.clock().sleep(CLAIM_CHECK_INTERVAL).await;
            if !claim.holds(&consumer.get_info().await?) {
                return Err("another installation has taken the consumer".into());
            }
        }
    }

    async fn handle(&self, message: Message, claim: &Claim) -> NatsResult<()> {
        let info = message.info()?;
        if claim.has_handled(&message.subject, info.stream_sequence) {
            return message.ack().await;
        }
        // A stream that is made again counts from 1 again, so the time is part of the key.
        let key = format!(
            "jetstream:{}:{}:{}:{}:{}",
            self.flow.flow.name,
            self.trigger.connection,
            self.trigger.stream,
            info.stream_sequence,
            info.published.unix_timestamp_nanos()
        );
        let mut start =
            Start { key: Some(key), key_owner: KeyOwner::Trigger, trace: trace_of(&message), ..Start::default() };
        let input = match self.input_of(&message).await {
            Ok(input) => input,
            Err(Error::Unavailable(_)) => return message.ack_with(AckKind::Nak(Some(AFTER_ERROR))).await,
            Err(why) => {
                let sequence = info.stream_sequence;
                let cause =
                    format!("message {sequence} of stream `{}` can never be an input: {why}", self.trigger.stream);
                start.refusal = Some(Failure::permanent("invalid-message", cause));
                self.record_of_refused(&message)
            }
        };
        let is_refused = start.refusal.is_some();
        let reply = match start::start(self.runs, self.flow.clone(), input, start).await {
            Ok(_) if is_refused => AckKind::Term,
            Ok(_) => AckKind::Ack,
            Err(Error::OverQuota { retry_after, .. }) => AckKind::Nak(Some(retry_after)),
            Err(_) => AckKind::Nak(Some(AFTER_ERROR)),
        };
        message.ack_with(reply).await
    }

    async fn input_of(&self, message: &Message) -> Result<Json> {
        let runs = self.runs.clone();
        let flow = self.flow.clone();
        let payload = message.payload.clone();
        let read = move || {
            let json = payload.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&payload);
            let input = Json::from_slice(json).map_err(|why| Error::Invalid(format!("it is not JSON: {why}")))?;
            start::admit(&runs, &flow, input, &Start::default())
        };
        let env = &self.runs.env;
        let input = env.account.cpu.run_on(message.payload.len() as u64, read).await??;
        // The start would be refused too, but the message would then come again for ever.
        for blob in handles_in(&input, &self.flow.flow.input) {
            let stored = env.store().blob(&env.name, blob.hash()).await.map_err(Error::store)?;
            if stored.is_none_or(|stored| stored.size != blob.size()) {
                return Err(Error::commit(CommitError::BlobIsMissing { digest: *blob.hash(), size: blob.size() }));
            }
        }
        Ok(input)
    }

    /// What is kept of a message that can never be an input.
    fn record_of_refused(&self, message: &Message) -> Json {
        let limit = self.runs.env.policy().limits.payload as usize;
        let kept = &message.payload[..message.payload.len().min(limit)];
        let subject = message.subject.as_str();
        match str::from_utf8(kept) {
            Ok(text) => json!({ "subject": subject, "text": text }).into(),
            Err(_) => json!({ "subject": subject, "base64": BASE64_STANDARD.encode(kept) }).into(),
        }
    }
}

fn trace_of(message: &Message) -> TraceContext {
    let mut trace = TraceContext::default();
    if let Some(headers) = &message.headers {
        if let Some(traceparent) = headers.get("traceparent") {
            trace.set_parent(traceparent.to_string());
        }
        for tracestate in headers.get_all("tracestate") {
            trace.add_state(tracestate.as_str());
        }
    }
    trace
}
