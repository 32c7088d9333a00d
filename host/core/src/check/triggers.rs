//! Checks `triggers` against the flow's input and the policy.

use std::collections::HashSet;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::Checker;
use crate::diagnostic::{Code, Problems};
use crate::document::Node;
use crate::flow::{Cron, Hook, JetStream, Overlap, Trigger};
use crate::json::{Json, Object};
use crate::text::{is_token, quote};
use crate::types::Type;
use crate::value::conform;

const MAX_TRIGGERS: usize = 20;
const MAX_SCHEDULE: usize = 256;
const DEFAULT_CATCH_UP: Duration = Duration::from_secs(3600);
const DEFAULT_ACK_PENDING: u64 = 256;

impl Checker<'_> {
    pub(super) fn triggers(&mut self, node: Option<&Node>, flow: &str) -> Vec<Trigger> {
        let (mut triggers, mut seen) = (Vec::new(), HashSet::new());
        for (number, node) in self.p.list(node).iter().enumerate() {
            let span = node.entries().first().map_or(node.span, |entry| entry.key_span);
            let trigger = match ["cron", "hook", "jetstream"].map(|kind| node.get(kind).is_some()) {
                _ if number == MAX_TRIGGERS => {
                    return self
                        .p
                        .invalid(span, format!("a flow has at most {MAX_TRIGGERS} triggers"), "split it")
                        .unwrap_or_default();
                }
                [true, false, false] => self.cron(node).map(|cron| (cron.id.clone(), Trigger::Cron(cron.into()))),
                [false, true, false] => {
                    self.hook(node).map(|hook| (format!("hook {}", hook.name), Trigger::Hook(hook)))
                }
                [false, false, true] => self
                    .jetstream(node)
                    .map(|nats| (format!("{} {} stream", nats.connection, nats.stream), Trigger::JetStream(nats))),
                _ => self.p.invalid(
                    span,
                    "a trigger needs one kind",
                    "give exactly one of `cron`, `hook` and `jetstream`",
                ),
            };
            let Some((id, trigger)) = trigger else { continue };
            if !seen.insert(id) {
                self.p.invalid::<()>(span, "the flow already has this trigger", "remove one of them");
            }
            if let Some(lacks) = self.context.policy.and_then(|policy| trigger.denied(flow, policy)) {
                self.p.add(
                    Code::EffectNotGranted,
                    span,
                    "the policy does not grant this trigger",
                    format!("add {lacks} to the tenant's policy"),
                );
            }
            triggers.push(trigger);
        }
        triggers
    }

    fn cron(&mut self, node: &Node) -> Option<Cron> {
        let p = &mut self.p;
        let fields = p.fields(node, &["cron", "timezone", "input", "overlap", "catchUp"])?;
        let schedule = p.needed(fields, "cron", |p, node| {
            let read = |text: &str| {
                if text.len() > MAX_SCHEDULE {
                    Err(format!("a schedule has at most {MAX_SCHEDULE} bytes"))
                } else {
                    Cron::schedule(text)
                }
            };
            p.parsed(node, "write minute, hour, day, month and weekday, as in \"30 9 * * MON-FRI\"", read)
        });
        let zone = p.optional(fields, "timezone", |p, node| {
            let find = |text: &str| TimeZone::get(text).map_err(|_| format!("{} is not a time zone", quote(text)));
            p.parsed(node, "write its IANA name, as in `Europe/Berlin`", find)
        });
        let overlap = p.optional(fields, "overlap", Problems::choice).unwrap_or(Overlap::Skip);
        let catch_up = p.optional(fields, "catchUp", Problems::duration).unwrap_or(DEFAULT_CATCH_UP);
        let input = fields.get("input").map_or(Json::Object(Object::default()), |node| node.to_literal(&self.input));
        let written = ["cron", "timezone", "input"].map(|key| fields.get(key).map(Node::to_json));
        let id = hex::encode(&Sha256::digest(json!(written).to_string())[..4]);
        let cron = Cron { id, schedule: schedule?, zone: zone.unwrap_or(TimeZone::UTC), input, overlap, catch_up };
        if let Err(why) = conform(&cron.input_at(Timestamp::UNIX_EPOCH), &self.input) {
            p.add(
                Code::TypeMismatch,
                fields.span("input"),
                format!("this trigger's input does not fit the flow: {why}"),
                "give it under `input`; \"{tick}\" is the tick's time",
            );
        }
        Some(cron)
    }

    fn hook(&mut self, node: &Node) -> Option<Hook> {
        let fields = self.p.fields(node, &["hook", "dedupe"])?;
        let dedupe = self.p.optional(fields, "dedupe", |p, node| {
            let header = |text: &str| {
                is_token(text)
                    .then(|| text.to_lowercase())
                    .ok_or_else(|| format!("{} is not a header name", quote(text)))
            };
            p.parsed(node, "name the header that holds the delivery's id", header)
        });
        if ![Type::String, Type::Bytes]
            .into_iter()
            .any(|body| Type::record([("headers", Type::Json), ("body", body)]).fits(&self.input))
        {
            let help = "write `input: { headers: json, body: string }`, or `body: list<u8>` for any bytes";
            self.p.add(Code::TypeMismatch, fields.span("hook"), "a hook's request does not fit the flow's input", help);
        }
        Some(Hook { name: self.p.needed(fields, "hook", Problems::name)?.into(), dedupe })
    }

    fn jetstream(&mut self, node: &Node) -> Option<JetStream> {
        let p = &mut self.p;
        let fields = p.fields(node, &["jetstream", "stream", "subject", "maxAckPending"])?;
        let subject = p.optional(fields, "subject", |p, node| {
            let is_subject = |text: &str| {
                text.len() <= 255 && text.bytes().all(|b| b.is_ascii_graphic()) && !text.split('.').any(str::is_empty)
            };
            p.parsed(node, "write it as in `orders.*`", |text| {
                is_subject(text).then(|| text.into()).ok_or_else(|| format!("{} is not a subject", quote(text)))
            })
        });
        let max_ack_pending = p
            .optional(fields, "maxAckPending", |p, node| p.count(node, 1..=10_000))
            .unwrap_or(DEFAULT_ACK_PENDING) as u32;
        let [connection, stream] =
            ["jetstream", "stream"].map(|key| p.needed(fields, key, Problems::name).map(String::from));
        Some(JetStream { connection: connection?, stream: stream?, subject, max_ack_pending })
    }
}
