//! Checks `triggers` against the flow's input and the policy.

use std::collections::HashSet;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::Checker;
use crate::blob::handles_in;
use crate::diagnostic::{Code, Problems};
use crate::document::{Fields, Node};
use crate::flow::{Cron, JetStream, Overlap, Trigger};
use crate::json::{Json, Object};
use crate::text::quote;
use crate::value::conform;

const MAX_TRIGGERS: usize = 20;

const MAX_SUBJECT_BYTES: usize = 255;

const DEFAULT_ACK_PENDING: u64 = 256;
const MAX_ACK_PENDING: u64 = 10_000;

impl Checker<'_> {
    pub(super) fn triggers(&mut self, list: Option<&Node>, flow: &str) -> Vec<Trigger> {
        let mut triggers = Vec::new();
        let mut identities = HashSet::new();
        for (index, node) in self.problems.list(list).iter().enumerate() {
            let span = node.first_key_span();
            if index == MAX_TRIGGERS {
                let message = format!("a flow has at most {MAX_TRIGGERS} triggers");
                let help = "split it";
                self.problems.add(Code::InvalidValue, span, message, help);
                return Vec::new();
            }
            let Some(trigger) = self.trigger(node) else { continue };
            if !identities.insert(identity(&trigger)) {
                self.problems.add(Code::InvalidValue, span, "the flow already has this trigger", "remove one of them");
            }
            if let Some(missing) = self.context.policy.and_then(|policy| trigger.denied(flow, policy)) {
                let help = format!("add {missing} to the tenant's policy");
                self.problems.add(Code::EffectNotGranted, span, "the policy does not grant this trigger", help);
            }
            triggers.push(trigger);
        }
        triggers
    }

    fn trigger(&mut self, node: &Node) -> Option<Trigger> {
        match (node.get("cron"), node.get("hook"), node.get("jetstream"), node.get("event")) {
            (Some(_), None, None, None) => Some(Trigger::Cron(Box::new(self.cron(node)?))),
            (None, Some(_), None, None) => Some(Trigger::Hook(self.hook(node)?)),
            (None, None, None, Some(_)) => Some(Trigger::Event(self.event_trigger(node)?)),
            (None, None, Some(_), None) => Some(Trigger::JetStream(self.jetstream(node)?)),
            _ => {
                let help = "give exactly one of `cron`, `hook`, `jetstream` and `event`";
                self.problems.invalid(node.first_key_span(), "a trigger needs one kind", help)
            }
        }
    }

    fn cron(&mut self, node: &Node) -> Option<Cron> {
        let problems = &mut self.problems;
        let fields = problems.fields(node, &["cron", "timezone", "input", "overlap", "catchUp"])?;
        let schedule = problems.needed(fields, "cron", read_schedule);
        let zone = problems.optional(fields, "timezone", read_time_zone).unwrap_or(TimeZone::UTC);
        let overlap = problems.optional(fields, "overlap", Problems::choice).unwrap_or(Overlap::Skip);
        let catch_up = problems.optional(fields, "catchUp", Problems::duration).unwrap_or(Cron::DEFAULT_CATCH_UP);
        let input = match fields.get("input") {
            Some(input) => input.to_literal(&self.input),
            None => Json::Object(Object::default()),
        };
        let expression = fields.get("cron")?.as_str()?.trim().to_owned();
        let cron = Cron { id: cron_id(fields), expression, schedule: schedule?, zone, input, overlap, catch_up };
        match conform(&self.input_defaults.fill(&cron.input_at(Timestamp::UNIX_EPOCH)), &self.input) {
            Ok(input) if !handles_in(&input, &self.input).is_empty() => self.refuse_named_blob(fields.span("input")),
            Ok(_) => {}
            Err(why) => {
                let message = format!("this trigger's input does not fit the flow: {why}");
                let help = "give it under `input`; \"{tick}\" is the tick's time";
                problems.add(Code::TypeMismatch, fields.span("input"), message, help);
            }
        }
        Some(cron)
    }

    fn jetstream(&mut self, node: &Node) -> Option<JetStream> {
        let problems = &mut self.problems;
        let fields = problems.fields(node, &["jetstream", "stream", "subject", "maxAckPending"])?;
        let subject = problems.optional(fields, "subject", read_subject);
        let max_ack_pending = fields.get("maxAckPending").and_then(|node| problems.count(node, 1..=MAX_ACK_PENDING));
        let connection = problems.needed(fields, "jetstream", Problems::name);
        let stream = problems.needed(fields, "stream", Problems::name);
        Some(JetStream {
            connection: connection?.into(),
            stream: stream?.into(),
            subject,
            max_ack_pending: max_ack_pending.unwrap_or(DEFAULT_ACK_PENDING) as u32,
        })
    }
}

/// What no two triggers of a flow may share.
fn identity(trigger: &Trigger) -> String {
    match trigger {
        Trigger::Cron(cron) => format!("cron {}", cron.id),
        Trigger::Hook(hook) => format!("hook {}", hook.name),
        Trigger::Event(trigger) => format!("event {}", trigger.name),
        Trigger::JetStream(jetstream) => format!("jetstream {} {}", jetstream.connection, jetstream.stream),
    }
}

/// The keys of stored runs hold this id, so the way that it is made must not change.
fn cron_id(fields: Fields<'_>) -> String {
    let definition = ["cron", "timezone", "input"].map(|key| fields.get(key).map(Node::to_json));
    hex::encode(&Sha256::digest(json!(definition).to_string())[..4])
}

fn read_schedule(problems: &mut Problems, node: &Node) -> Option<croner::Cron> {
    let help = "write minute, hour, day, month and weekday, as in \"30 9 * * MON-FRI\"";
    problems.parsed(node, help, Cron::schedule)
}

fn read_time_zone(problems: &mut Problems, node: &Node) -> Option<TimeZone> {
    problems.parsed(node, "write its IANA name, as in `Europe/Berlin`", Cron::zone)
}

fn read_subject(problems: &mut Problems, node: &Node) -> Option<String> {
    problems.parsed(node, "write it as in `orders.*`", |text| {
        let is_subject = text.len() <= MAX_SUBJECT_BYTES
            && text.bytes().all(|byte| byte.is_ascii_graphic())
            && !text.split('.').any(str::is_empty);
        if is_subject { Ok(text.into()) } else { Err(format!("{} is not a subject", quote(text))) }
    })
}
