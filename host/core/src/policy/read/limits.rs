//! `[limits]`, `[components.NAME]` and `[recording]`.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use super::Reader;
use crate::diagnostic::Problems;
use crate::document::{Fields, Node};
use crate::policy::{AttemptLimits, Breaker, ComponentRules, Limits, MAX_PAYLOAD, Narrower};
use crate::recording;

/// One page of WebAssembly memory.
const MIN_MEMORY: u64 = 64 << 10;
/// A 32-bit guest cannot address more.
const MAX_MEMORY: u64 = 4 << 30;
const MAX_COMPONENT: u64 = 512 << 20;
const MIN_WORKING_MEMORY: u64 = 1 << 20;
const MAX_STORAGE: u64 = 1 << 60;

/// The keys of `[limits]` beside those of one attempt.
const TENANT_KEYS: &[&str] = &[
    "payload",
    "log",
    "retries",
    "visits",
    "concurrency",
    "unfinished",
    "workingMemory",
    "storage",
    "component",
    "blob",
    "keep",
    "keepFailed",
    "keepEvents",
    "rate",
];

impl Narrower {
    pub(crate) const KEYS: &[&str] = &["fuel", "timeout", "memory"];

    pub(crate) fn read(problems: &mut Problems, fields: Fields<'_>) -> Self {
        Self {
            fuel: fields.get("fuel").and_then(|node| problems.count(node, 1..=u64::MAX)),
            timeout: problems.optional(fields, "timeout", Problems::period),
            memory: fields.get("memory").and_then(|node| problems.size(node, MIN_MEMORY..=MAX_MEMORY)),
        }
    }
}

impl Reader<'_> {
    pub(super) fn limits(&mut self, node: &Node) -> Option<Limits> {
        let fields = self.problems.fields(node, &[Narrower::KEYS, TENANT_KEYS].concat())?;
        let attempt = Narrower::read(&mut self.problems, fields);
        let default = Limits::default();
        Some(Limits {
            attempt: AttemptLimits {
                fuel: attempt.fuel.unwrap_or(default.attempt.fuel),
                timeout: attempt.timeout.unwrap_or(default.attempt.timeout),
                memory: attempt.memory.unwrap_or(default.attempt.memory),
            },
            payload: self.size(fields, "payload", 1..=MAX_PAYLOAD).unwrap_or(default.payload),
            log: self.size(fields, "log", 0..=MAX_PAYLOAD).unwrap_or(default.log),
            retries: self.count(fields, "retries", 0..=1_000_000).map_or(default.retries, |count| count as u32),
            visits: self.count(fields, "visits", 1..=1_000_000_000).unwrap_or(default.visits),
            concurrency: self.problems.optional(fields, "concurrency", small_count).unwrap_or(default.concurrency),
            unfinished: self.count(fields, "unfinished", 1..=u64::MAX).unwrap_or(default.unfinished),
            working_memory: self
                .size(fields, "workingMemory", MIN_WORKING_MEMORY..=MAX_STORAGE)
                .unwrap_or(default.working_memory),
            storage: self.size(fields, "storage", 1..=MAX_STORAGE).unwrap_or(default.storage),
            component: self.size(fields, "component", 1..=MAX_COMPONENT).unwrap_or(default.component),
            blob: self.size(fields, "blob", 1..=MAX_STORAGE).unwrap_or(default.blob),
            keep: self.problems.optional(fields, "keep", Problems::period).unwrap_or(default.keep),
            keep_failed: self.problems.optional(fields, "keepFailed", Problems::period),
            keep_events: self.problems.optional(fields, "keepEvents", Problems::period).unwrap_or(default.keep_events),
            rate: self.problems.optional(fields, "rate", Problems::rate),
        })
    }

    /// `granted` are the policy's own effects, which a component can only narrow.
    pub(super) fn component(&mut self, node: &Node, granted: &BTreeSet<String>) -> Option<ComponentRules> {
        let keys = [&["effects", "concurrency", "rate", "breaker"], Narrower::KEYS].concat();
        let fields = self.problems.fields(node, &keys)?;
        Some(ComponentRules {
            effects: fields.get("effects").map(|node| self.effects(Some(node), Some(granted))),
            limits: Narrower::read(&mut self.problems, fields),
            concurrency: self.problems.optional(fields, "concurrency", small_count),
            rate: self.problems.optional(fields, "rate", Problems::rate),
            breaker: self.problems.optional(fields, "breaker", breaker),
        })
    }

    pub(super) fn recording(&mut self, node: &Node) -> Option<recording::Rules> {
        let fields = self.problems.fields(node, &["attempts", "secrets", "limit"])?;
        let default = recording::Rules::default();
        Some(recording::Rules {
            attempts: self.problems.optional(fields, "attempts", Problems::choice).unwrap_or(default.attempts),
            secrets: self.flag(fields, "secrets"),
            limit: self.size(fields, "limit", 0..=MAX_PAYLOAD).unwrap_or(default.limit),
        })
    }

    fn count(&mut self, fields: Fields<'_>, key: &str, range: RangeInclusive<u64>) -> Option<u64> {
        self.problems.count(fields.get(key)?, range)
    }

    fn size(&mut self, fields: Fields<'_>, key: &str, range: RangeInclusive<u64>) -> Option<u64> {
        self.problems.size(fields.get(key)?, range)
    }
}

pub(super) fn small_count(problems: &mut Problems, node: &Node) -> Option<u32> {
    problems.count(node, 1..=100_000).map(|count| count as u32)
}

fn breaker(problems: &mut Problems, node: &Node) -> Option<Breaker> {
    let fields = problems.fields(node, &["failures", "for"])?;
    let failures = problems.needed(fields, "failures", small_count);
    let open_for = problems.needed(fields, "for", Problems::period);
    Some(Breaker { failures: failures?, open_for: open_for? })
}
