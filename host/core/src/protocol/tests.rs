//! The order of the protocol's actions in single cases. The simulation in `tests/` covers their combinations.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::json;

use super::*;
use crate::check::{Context, check};
use crate::effect::{Effect, EffectKind};
use crate::flow::expr::InPlace;
use crate::history;
use crate::kv::{Transaction, Write};
use crate::machine::{AttemptResult, Start};
use crate::policy::Policy;
use crate::signature::{Fails, Function, Signature};
use crate::types::Type;

/// A protocol, and the last of each kind of action that it asked for.
struct Bench {
    protocol: Protocol<&'static str>,
    began: Instant,
    elapsed: Duration,
    attempt: Option<AttemptStart>,
    commit: Option<CommitRequest>,
}

impl Bench {
    /// A stored run of two steps that both have `effect`. The first one's attempt is under way.
    fn new(effect: EffectKind) -> Self {
        let input = Type::record([("n", Type::Option(Type::Json.into()))]);
        let function = Function {
            interface: None,
            name: "f".into(),
            input,
            output: Type::Json,
            fails: Fails::Never,
            not_callable: None,
        };
        let effects = vec![Effect { kind: effect, import: String::new() }];
        let signature = Signature { functions: vec![function.into()], effects, ..Signature::default() };
        let context = Context { components: [("c".into(), Ok(Arc::new(signature)))].into(), ..Context::default() };
        let text = "name: x\ncomponents: { c: '' }\nsteps: [{ id: a, uses: c.f }, { id: b, uses: c.f }]";
        let machine =
            Machine::start(check(text, &context).flow.unwrap(), json!({}), Start::default(), Timestamp::UNIX_EPOCH);
        let began = Instant::now();
        let protocol = Protocol::start(machine, Waits::InStore, began);
        let mut bench = Self { protocol, began, elapsed: Duration::ZERO, attempt: None, commit: None };
        assert_eq!(bench.actions(), ["start a"]);
        assert_eq!(bench.after_waiting(GRACE), ["commit"]);
        assert_eq!(bench.after_commit(CommitOutcome::Committed), ["publish"]);
        bench
    }

    /// Steps until the protocol waits or is done.
    fn actions(&mut self) -> Vec<String> {
        let env = Env {
            now: after(Timestamp::UNIX_EPOCH, self.elapsed),
            policy: &Policy::default(),
            public_url: "",
            storage: crate::machine::Storage::HasRoom,
            long_work: &InPlace,
        };
        let moment = Moment { env, instant: self.began + self.elapsed };
        let mut actions = Vec::new();
        let mut next = Next::Step;
        while next == Next::Step {
            next = self.protocol.step(&moment, &mut actions);
        }
        let mut said: Vec<_> = actions.into_iter().map(|action| self.note(action)).collect();
        match next {
            Next::Rest { .. } => said.push("rest".into()),
            Next::Abandon => said.push("abandon".into()),
            Next::Step | Next::Wait(_) => {}
        }
        said
    }

    fn note(&mut self, action: Action<&'static str>) -> String {
        match action {
            Action::Commit(request) => {
                self.commit = Some(*request);
                "commit".into()
            }
            Action::Publish(_) => "publish".into(),
            Action::StartAttempt(start) => format!("start {}", self.attempt.insert(start).spec.step),
            Action::ReadBatch(..) => "read batch".into(),
            Action::ReadEvent(..) => "read event".into(),
            Action::AbortAttempt(_) => "abort".into(),
            Action::Release(who) => format!("release {who}"),
            Action::Reply(who, result) => format!("{} {who}", if result.is_ok() { "accept" } else { "refuse" }),
        }
    }

    fn after(&mut self, input: Input<&'static str>) -> Vec<String> {
        self.protocol.receive(input);
        self.actions()
    }

    fn after_commit(&mut self, outcome: CommitOutcome) -> Vec<String> {
        self.after(Input::CommitFinished(outcome))
    }

    fn after_waiting(&mut self, wait: Duration) -> Vec<String> {
        self.elapsed += wait;
        self.actions()
    }

    fn attempt_id(&self) -> AttemptId {
        self.attempt.as_ref().unwrap().spec.id
    }

    fn after_intent(&mut self) -> Vec<String> {
        let write = OutsideWrite { effect: "http-write".into(), target: "there".into() };
        self.after(Input::Intent(self.attempt_id(), write, "the write"))
    }

    fn after_success(&mut self, kv: Transaction) -> Vec<String> {
        let entry = history::attempt(Timestamp::UNIX_EPOCH, Duration::ZERO, 0, String::new());
        let result = AttemptResult { attempt: Some(entry), ..AttemptResult::cached(json!(1)) };
        self.after(Input::AttemptFinished(
            self.attempt_id(),
            Box::new(AttemptOutcome { kv, ..AttemptOutcome::new(result) }),
        ))
    }

    fn committed_visit(&self) -> serde_json::Value {
        serde_json::from_str(&self.commit.as_ref().unwrap().run.checkpoint.visits[0].1).unwrap()
    }
}

fn blind_write() -> Transaction {
    Transaction { writes: [("k".into(), Write::Delete)].into(), ..Transaction::default() }
}

fn update() -> Transaction {
    Transaction { reads: [("k".into(), None)].into(), ..blind_write() }
}

const OUTAGE: CommitOutcome = CommitOutcome::Unavailable { retry_after: Duration::from_secs(1) };

#[test]
fn an_outside_write_waits_for_its_intent_through_an_outage_and_an_operation_does_not() {
    let mut bench = Bench::new(EffectKind::HttpWrite);
    assert_eq!(bench.after_intent(), ["commit"]);
    assert_eq!(bench.after_commit(OUTAGE), [""; 0]);
    assert_eq!(
        bench.after(Input::Operation(Operation::Cancel.into(), Requester::default(), "the cancel")),
        ["refuse the cancel"]
    );
    assert_eq!(bench.after_waiting(Duration::from_secs(1)), ["commit"]);
    assert_eq!(bench.after_commit(CommitOutcome::Committed), ["release the write", "publish"]);
}

#[test]
fn a_commit_that_can_never_land_is_not_sent_again() {
    for outcome in [CommitOutcome::Fenced, CommitOutcome::Refused, CommitOutcome::Unknown] {
        let mut bench = Bench::new(EffectKind::HttpWrite);
        bench.after_intent();
        assert_eq!(bench.after_commit(outcome), ["abandon"]);
    }
}

#[test]
fn writes_that_read_no_key_are_deferred_until_a_later_step_reads() {
    let mut bench = Bench::new(EffectKind::KvWrite);
    assert_eq!(bench.after_success(blind_write()), ["start b"]);
    assert!(bench.attempt.as_ref().unwrap().has_unflushed_writes);
    assert_eq!(bench.after(Input::Flush("the read")), ["commit"]);
    assert_eq!(bench.commit.as_ref().unwrap().kv, blind_write());
    assert_eq!(bench.after_commit(CommitOutcome::Committed), ["release the read", "publish"]);
}

#[test]
fn a_conflict_runs_the_attempt_again_with_claims_and_is_recorded() {
    let mut bench = Bench::new(EffectKind::KvWrite);
    assert_eq!(bench.after_success(update()), ["commit"]);
    assert_eq!(bench.after_commit(CommitOutcome::Conflict), ["start a"]);
    let claims = bench.attempt.as_ref().unwrap().claims.clone().unwrap();
    assert!(claims.iter().eq([(&ClaimTarget::Key("k".into()), ClaimMode::Exclusive)]));

    assert_eq!(bench.after_success(update()), ["commit"]);
    let attempts = &bench.committed_visit()["attempts"];
    assert_eq!((attempts.as_array().unwrap().len(), &attempts[0]["conflicts"]), (1, &json!(1)));
    assert_eq!(bench.after_commit(CommitOutcome::Committed), ["publish", "start b"]);
}

#[test]
fn an_attempt_that_keeps_losing_conflicts_fails_once_its_timeout_has_passed() {
    let mut bench = Bench::new(EffectKind::KvWrite);
    for _ in 0..30 {
        bench.after_success(update());
        assert_eq!(bench.after_commit(CommitOutcome::Conflict), ["start a"]);
    }
    bench.after_success(update());
    bench.elapsed += Policy::default().limits.attempt.timeout + Duration::from_secs(1);
    assert_eq!(bench.after_commit(CommitOutcome::Conflict), ["commit"]);
    let visit = bench.committed_visit();
    assert_eq!((&visit["error"]["code"], &visit["attempts"][0]["conflicts"]), (&json!("timeout"), &json!(31)));
    assert!(bench.commit.unwrap().kv.is_empty());
}

#[test]
fn a_hand_over_lets_the_attempt_finish_unless_it_is_for_a_cancel() {
    let mut bench = Bench::new(EffectKind::HttpRead);
    assert_eq!(bench.after(Input::Drain(Drain::HandOver)), [""; 0]);
    assert_eq!(bench.after_success(Transaction::default()), ["commit"]);
    assert_eq!(bench.after_commit(CommitOutcome::Committed), ["publish", "rest"]);

    let mut bench = Bench::new(EffectKind::HttpRead);
    assert_eq!(bench.after(Input::Drain(Drain::HandOverNow)), ["abort", "commit"]);
}
