//! Finds or makes the durable consumer of one JetStream trigger.
//!
//! A consumer's description says which installation it belongs to, so that two installations with the same tenant and
//! flow names never share one. It also says which messages its predecessors handled. A consumer cannot be rewound, so
//! when a trigger's `subject` changes, a new consumer reads the stream from its start and passes over those.

use std::time::Duration;

use async_nats::jetstream::ErrorCode;
use async_nats::jetstream::consumer::{AckPolicy, Info, PullConsumer, pull};
use async_nats::jetstream::stream::{ConsumerCreateStrictErrorKind, ConsumerErrorKind, Stream};
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use stepbox_core::flow::{Flow, JetStream, Trigger};
use stepbox_store::Installation;

/// How long the messages of a host that has died wait before another gets them.
pub(super) const ACK_WAIT: Duration = Duration::from_secs(10);
/// How many earlier subjects a consumer remembers. NATS allows 4 KiB for a description.
const MAX_POSITIONS: usize = 6;

pub(super) type NatsResult<T> = Result<T, async_nats::Error>;

/// Every message that matches `subject`, up to and including `sequence`, has been handled.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Position {
    /// Empty for the whole stream.
    subject: String,
    sequence: u64,
}

impl Position {
    fn of(consumer: &Info) -> Self {
        Self { subject: consumer.config.filter_subject.clone(), sequence: consumer.ack_floor.stream_sequence }
    }
}

/// What a consumer's description holds, as JSON.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Claim {
    installation: String,
    /// Oldest first.
    handled: Vec<Position>,
    /// Where a consumer of release 0.1.0 stood when it was claimed. Another installation may have shared it until then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    adopted_at: Option<Position>,
}

impl Claim {
    fn of(consumer: &Info) -> Option<Self> {
        serde_json::from_str(consumer.config.description.as_deref()?).ok()
    }

    /// Whether an earlier consumer of the trigger has handled this message.
    pub(super) fn has_handled(&self, subject: &str, sequence: u64) -> bool {
        self.handled.iter().any(|position| sequence <= position.sequence && filter_matches(&position.subject, subject))
    }

    /// Whether `consumer` still belongs to this installation.
    pub(super) fn holds(&self, consumer: &Info) -> bool {
        Self::of(consumer).is_some_and(|claim| claim.installation == self.installation)
    }

    fn add_position(&mut self, mut position: Position) {
        if let Some(index) = self.handled.iter().position(|known| known.subject == position.subject) {
            position.sequence = position.sequence.max(self.handled.remove(index).sequence);
        }
        self.handled.push(position);
        if self.handled.len() > MAX_POSITIONS {
            self.handled.remove(0);
        }
    }
}

/// NATS's wildcards: `*` stands for one token, and a last `>` for one or more.
fn filter_matches(filter: &str, subject: &str) -> bool {
    if filter.is_empty() {
        return true;
    }
    let mut tokens = subject.split('.');
    for wanted in filter.split('.') {
        match tokens.next() {
            Some(_) if wanted == ">" => return true,
            Some(token) if wanted == "*" || wanted == token => {}
            _ => return false,
        }
    }
    tokens.next().is_none()
}

/// The consumer that one trigger should have.
pub(super) struct ConsumerSpec<'a> {
    installation: &'a Installation,
    /// The name that it gets if that is free. All of the flow's other consumers have this, `~` and a suffix.
    plain_name: String,
    subject: &'a str,
    /// Those of all the flow's triggers on a stream of this name. Two connections may lead to one server.
    subjects_in_use: Vec<&'a str>,
    max_ack_pending: u32,
}

fn subject_of(trigger: &JetStream) -> &str {
    trigger.subject.as_deref().unwrap_or_default()
}

impl<'a> ConsumerSpec<'a> {
    pub(super) fn new(installation: &'a Installation, tenant: &str, flow: &'a Flow, trigger: &'a JetStream) -> Self {
        let subjects_in_use = flow.triggers.iter().filter_map(|other| match other {
            Trigger::JetStream(other) if other.stream == trigger.stream => Some(subject_of(other)),
            _ => None,
        });
        Self {
            installation,
            // No name holds a `~`, so no two tenants and flows spell the same consumer.
            plain_name: format!("stepbox~{tenant}~{}", flow.name),
            subject: subject_of(trigger),
            subjects_in_use: subjects_in_use.collect(),
            max_ack_pending: trigger.max_ack_pending,
        }
    }

    /// Each step can be repeated, and leaves on the server all that the next one needs. So any number of hosts may do
    /// this at once, and any of them may fail halfway.
    pub(super) async fn establish(&self, stream: &Stream<()>) -> NatsResult<(PullConsumer, Claim)> {
        let all: Vec<Info> = stream.consumers().try_collect().await?;
        let plain = all.iter().find(|consumer| consumer.name == self.plain_name);
        let own: Vec<&Info> = all.iter().filter(|consumer| self.owns(consumer)).collect();
        let current = own.iter().find(|consumer| consumer.config.filter_subject == self.subject);
        let is_outdated = |consumer: &&Info| !self.subjects_in_use.contains(&consumer.config.filter_subject.as_str());
        let outdated: Vec<&Info> = own.iter().copied().filter(is_outdated).collect();

        let mut claim = match current {
            Some(current) => self.claim_on(current),
            None => self.claim_for_new_consumer(plain),
        };
        for consumer in &outdated {
            for position in self.claim_on(consumer).handled {
                claim.add_position(position);
            }
            claim.add_position(Position::of(consumer));
        }

        let consumer = match current {
            Some(current) => stream.create_consumer(self.config(current.name.clone(), &claim)?).await?,
            None => {
                let name = if plain.is_none() { self.plain_name.clone() } else { self.unique_name() };
                create(stream, self.config(name, &claim)?, &outdated).await?
            }
        };
        // These go last, because a stream with interest retention drops the messages that no consumer wants.
        delete_all(stream, &outdated).await?;
        Ok((consumer, claim))
    }

    fn owns(&self, consumer: &Info) -> bool {
        let Some(suffix) = consumer.name.strip_prefix(&self.plain_name) else { return false };
        match Claim::of(consumer) {
            Some(claim) => claim.installation == self.installation.id && (suffix.is_empty() || suffix.starts_with('~')),
            // Release 0.1.0 made consumers with the plain name and no claim.
            None => self.installation.had_flows_in_format_1 && suffix.is_empty(),
        }
    }

    /// The claim that one of this installation's consumers has, or gets now.
    fn claim_on(&self, consumer: &Info) -> Claim {
        Claim::of(consumer).unwrap_or_else(|| Claim {
            installation: self.installation.id.clone(),
            handled: Vec::new(),
            adopted_at: Some(Position::of(consumer)),
        })
    }

    /// If another installation has adopted a consumer that the two shared, this one goes on from where they both were.
    fn claim_for_new_consumer(&self, plain: Option<&Info>) -> Claim {
        let mut claim = Claim { installation: self.installation.id.clone(), handled: Vec::new(), adopted_at: None };
        if self.installation.had_flows_in_format_1
            && let Some(shared_position) = plain.and_then(Claim::of).and_then(|claim| claim.adopted_at)
        {
            claim.add_position(shared_position);
        }
        claim
    }

    fn unique_name(&self) -> String {
        let hash = Sha256::digest(format!("{} {}", self.installation.id, self.subject));
        format!("{}~{}", self.plain_name, hex::encode(&hash[..8]))
    }

    fn config(&self, name: String, claim: &Claim) -> NatsResult<pull::Config> {
        Ok(pull::Config {
            durable_name: Some(name),
            description: Some(serde_json::to_string(claim)?),
            filter_subject: self.subject.into(),
            ack_policy: AckPolicy::Explicit,
            ack_wait: ACK_WAIT,
            max_ack_pending: self.max_ack_pending.into(),
            ..pull::Config::default()
        })
    }
}

/// From NATS 2.10 on, this fails if another installation has just taken the name.
async fn create(stream: &Stream<()>, config: pull::Config, outdated: &[&Info]) -> NatsResult<PullConsumer> {
    let overlaps = [ErrorCode::CONSUMER_WQ_CONSUMER_NOT_UNIQUE, ErrorCode::CONSUMER_WQ_MULTIPLE_UNFILTERED];
    let error = match stream.create_consumer_strict(config.clone()).await {
        Ok(consumer) => return Ok(consumer),
        Err(error) => error,
    };
    match error.kind() {
        // A work queue allows no two consumers of one message. It keeps each until it is acknowledged, so there the
        // outdated consumers can go first.
        ConsumerCreateStrictErrorKind::JetStream(cause) if overlaps.contains(&cause.error_code()) => {
            delete_all(stream, outdated).await?;
            Ok(stream.create_consumer_strict(config).await?)
        }
        _ => Err(error.into()),
    }
}

async fn delete_all(stream: &Stream<()>, consumers: &[&Info]) -> NatsResult<()> {
    for consumer in consumers {
        match stream.delete_consumer(&consumer.name).await {
            Ok(_) => {}
            Err(error) => match error.kind() {
                ConsumerErrorKind::JetStream(cause) if cause.error_code() == ErrorCode::CONSUMER_NOT_FOUND => {}
                _ => return Err(error.into()),
            },
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn filters_match_as_in_nats() {
        for filter in ["", ">", "a.>", "a.*.c", "*.*.*", "a.b.c", "a.b.>"] {
            assert!(filter_matches(filter, "a.b.c"), "{filter}");
        }
        for filter in ["a", "a.*", "a.b.c.d", "a.b.c.>", "a.x.c", "a.b*.c"] {
            assert!(!filter_matches(filter, "a.b.c"), "{filter}");
        }
    }

    #[test]
    fn a_claim_keeps_the_furthest_position_of_its_newest_subjects_and_fits_a_description() {
        // Each quote doubles in JSON.
        let longest = |n: usize| format!("{n:02}{}", "\"".repeat(253));
        let position = |n, sequence| Position { subject: longest(n), sequence };
        let mut claim =
            Claim { installation: "0".repeat(16), handled: Vec::new(), adopted_at: Some(position(0, u64::MAX)) };
        for n in 0..20 {
            claim.add_position(position(n, u64::MAX - 1));
        }
        claim.add_position(position(19, 1));
        assert!(claim.has_handled(&longest(19), u64::MAX - 1));
        assert!(!claim.has_handled(&longest(19), u64::MAX));
        assert!(!claim.has_handled(&longest(0), 1));
        assert!(serde_json::to_string(&claim).unwrap().len() <= 4096);
    }
}
