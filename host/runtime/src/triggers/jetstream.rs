//! A durable JetStream consumer. A message is acknowledged once its run is on disk, so whatever then happens to
//! the run holds none of the consumer's slots.

use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, PullConsumer, pull};
use async_nats::jetstream::{AckKind, Message};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::TryStreamExt;
use serde_json::json;
use stepbox_core::flow::JetStream;
use stepbox_core::machine::Start;

use super::AFTER_ERROR;
use crate::tenant::Space;
use crate::tenant::flows::Deployed;
use crate::{Error, Failure, StartOptions};

/// How long the messages of a host that has died wait before another gets them.
const ACK_WAIT: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

type Failed = Box<dyn std::error::Error + Send + Sync>;

pub(super) async fn run(space: &Arc<Space>, deployed: &Arc<Deployed>, trigger: &JetStream) {
    let mut pause = AFTER_ERROR;
    loop {
        let consumed = async {
            let consumer = connect(space, &deployed.flow.name, trigger).await?;
            pause = AFTER_ERROR;
            let messages = consumer
                .stream()
                .max_messages_per_batch(trigger.max_ack_pending as usize)
                .heartbeat(ACK_WAIT / 2)
                .messages()
                .await?;
            messages
                .err_into()
                .try_for_each_concurrent(trigger.max_ack_pending as usize, |message| {
                    take(space, deployed, trigger, message)
                })
                .await
        };
        if let Err(error) = consumed.await {
            tracing::error!(tenant = &*space.name, flow = deployed.flow.name, stream = trigger.stream, %error, "cannot consume from JetStream");
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

async fn connect(space: &Space, flow: &str, trigger: &JetStream) -> Result<PullConsumer, Failed> {
    let access = space.access();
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
        durable_name: Some(format!("stepbox~{}~{flow}", space.name)),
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
    space: &Arc<Space>,
    deployed: &Arc<Deployed>,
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
    let parsed = serde_json::from_slice(payload).map_err(|why| Error::Invalid(format!("it is not JSON: {why}")));
    let (input, refusal) = match parsed.and_then(|input| space.admit(deployed, input, &StartOptions::default())) {
        Ok(input) => (input, None),
        Err(why) => {
            let kept = &message.payload[..message.payload.len().min(space.policy().limits.payload as usize)];
            let (encoding, data) = str::from_utf8(kept)
                .map_or_else(|_| ("base64", BASE64_STANDARD.encode(kept)), |text| ("text", text.into()));
            let cause =
                format!("message {} of stream `{}` can never be an input: {why}", info.stream_sequence, trigger.stream);
            (
                json!({ "subject": message.subject.as_str(), encoding: data }),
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
        .filter(|trace| trace.len() <= crate::tenant::start::MAX_TRACEPARENT);
    let answer = match space
        .start(deployed.clone(), input, Start { key: Some(key), refusal, trace, ..Start::default() })
        .await
    {
        Ok(_) => verdict,
        Err(Error::OverQuota { retry_after, .. }) => AckKind::Nak(Some(retry_after)),
        Err(_) => AckKind::Nak(Some(AFTER_ERROR)),
    };
    message.ack_with(answer).await
}
