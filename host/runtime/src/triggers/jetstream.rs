//! A durable JetStream consumer. A message is acknowledged once its run is on disk, so whatever then happens to
//! the run holds none of the consumer's slots.

use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, PullConsumer, pull};
use async_nats::jetstream::{AckKind, Message};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::TryStreamExt;
use serde_json::json;
use stepbox_core::failure::Failure;
use stepbox_core::flow::JetStream;
use stepbox_core::json::Json;
use stepbox_core::machine::Start;

use crate::catalog::flows::LoadedFlow;
use crate::error::Error;
use crate::retry::Backoff;
use crate::runs::context::RunContext;
use crate::runs::start;

/// How long the messages of a host that has died wait before another gets them.
const ACK_WAIT: Duration = Duration::from_secs(10);
const AFTER_ERROR: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

type Failed = Box<dyn std::error::Error + Send + Sync>;

pub(super) async fn run(runs: &Arc<RunContext>, deployed: &Arc<LoadedFlow>, trigger: &JetStream) {
    let mut backoff = Backoff::between(AFTER_ERROR, LONGEST_PAUSE);
    loop {
        let consumed = async {
            let consumer = connect(runs, &deployed.flow.name, trigger).await?;
            backoff = Backoff::between(AFTER_ERROR, LONGEST_PAUSE);
            let messages = consumer
                .stream()
                .max_messages_per_batch(trigger.max_ack_pending as usize)
                .heartbeat(ACK_WAIT / 2)
                .messages()
                .await?;
            messages
                .err_into()
                .try_for_each_concurrent(trigger.max_ack_pending as usize, |message| {
                    take(runs, deployed, trigger, message)
                })
                .await
        };
        if let Err(error) = consumed.await {
            tracing::error!(tenant = &*runs.env.name, flow = deployed.flow.name, stream = trigger.stream, %error, "cannot consume from JetStream");
        }
        backoff.pause(runs.env.clock()).await;
    }
}

async fn connect(runs: &RunContext, flow: &str, trigger: &JetStream) -> Result<PullConsumer, Failed> {
    let access = runs.env.access();
    let nats =
        access.policy().triggers.jetstream.get(&trigger.connection).ok_or("the policy no longer has the connection")?;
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
    let config = pull::Config {
        // No name holds a `~`, so no two tenants and flows spell the same consumer.
        durable_name: Some(format!("stepbox~{}~{flow}", runs.env.name)),
        filter_subject: trigger.subject.clone().unwrap_or_default(),
        ack_policy: AckPolicy::Explicit,
        ack_wait: ACK_WAIT,
        max_ack_pending: trigger.max_ack_pending.into(),
        ..pull::Config::default()
    };
    Ok(async_nats::jetstream::new(options.connect(&nats.url).await?)
        .create_consumer_on_stream(config, &trigger.stream)
        .await?)
}

async fn take(
    runs: &Arc<RunContext>,
    deployed: &Arc<LoadedFlow>,
    trigger: &JetStream,
    message: Message,
) -> Result<(), Failed> {
    // A stream that is made again counts from 1 again, so the time is part of the key.
    let info = message.info()?;
    let key = format!(
        "jetstream:{}:{}:{}:{}:{}",
        deployed.flow.name,
        trigger.connection,
        trigger.stream,
        info.stream_sequence,
        info.published.unix_timestamp_nanos()
    );
    let payload = message.payload.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&message.payload);
    let parsed = Json::from_slice(payload).map_err(|why| Error::Invalid(format!("it is not JSON: {why}")));
    let (input, refusal) = match parsed.and_then(|input| start::admit(runs, deployed, input, &Start::default())) {
        Ok(input) => (input, None),
        Err(why) => {
            let kept = &message.payload[..message.payload.len().min(runs.env.policy().limits.payload as usize)];
            let (encoding, data) = str::from_utf8(kept)
                .map_or_else(|_| ("base64", BASE64_STANDARD.encode(kept)), |text| ("text", text.into()));
            let cause =
                format!("message {} of stream `{}` can never be an input: {why}", info.stream_sequence, trigger.stream);
            (
                json!({ "subject": message.subject.as_str(), encoding: data }).into(),
                Some(Failure::permanent("invalid-message", cause)),
            )
        }
    };
    let verdict = if refusal.is_some() { AckKind::Term } else { AckKind::Ack };
    let trace = message
        .headers
        .as_ref()
        .and_then(|headers| headers.get("traceparent"))
        .map(ToString::to_string)
        .filter(|trace| trace.len() <= start::MAX_TRACEPARENT);
    let answer =
        match start::start(runs, deployed.clone(), input, Start { key: Some(key), refusal, trace, ..Start::default() })
            .await
        {
            Ok(_) => verdict,
            Err(Error::OverQuota { retry_after, .. }) => AckKind::Nak(Some(retry_after)),
            Err(_) => AckKind::Nak(Some(AFTER_ERROR)),
        };
    message.ack_with(answer).await
}
