//! The guests. Each attempt's output is a number that no other has, so the store shows which attempts counted.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use stepbox_core::failure::{Failure, FailureClass};
use stepbox_core::flow::{Addition, Flow};
use stepbox_core::kv::{self, Scan, Transaction, Write};
use stepbox_core::machine::{AttemptId, AttemptResult, PluginVersion};
use stepbox_core::protocol::{AttemptOutcome, AttemptStart, ClaimMode, Claims, Input, OutsideWrite, intent_holds};
use stepbox_core::recording::{RecordedOutcome, Recording};
use stepbox_core::{check, history};
use stepbox_store::{Holder, RunId};

use super::blobs::{Writing, blob_of};
use super::flows::role;
use super::hosts::{Asker, Host};
use super::rules::{COUNTER, Deed, SEATS, TOTAL, marker};
use super::world::{TENANT, World};

#[derive(Clone)]
pub(super) struct Attempt {
    serial: u64,
    start: AttemptStart,
    stage: Stage,
    /// It waits for the answer to an intent or a flush.
    is_blocked: bool,
    holds_claims: bool,
    deed: Deed,
    kv: Transaction,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Stage {
    Claiming,
    Beginning,
    /// All that came before it is on disk.
    Reading,
    Filing(Writing),
    /// Its intent was sent under this lease.
    Intending(Option<i64>),
    Ending,
    /// Its write never left the host, or its blob was swept.
    Refused,
    /// Its result has been sent. It stays listed only while it holds claims.
    Finished,
}

impl Attempt {
    pub(super) fn held_claims(&self) -> Option<&Claims> {
        self.start.claims.as_deref().filter(|_| self.holds_claims)
    }

    pub(super) fn can_move(&self, host: &Host) -> bool {
        match (self.stage, &self.start.claims) {
            (Stage::Finished, _) => false,
            (Stage::Claiming, Some(wanted)) => {
                let wanted = host.keys.with_obstacles(wanted);
                let attempts = host.drivers.values().flat_map(|driver| &driver.attempts);
                attempts.filter_map(Self::held_claims).all(|held| !exclude_each_other(held, &wanted))
            }
            _ => !self.is_blocked,
        }
    }

    fn write(&self) -> OutsideWrite {
        OutsideWrite { effect: "http-write".into(), target: format!("<{}>", self.serial) }
    }

    /// The output of an earlier attempt that this one was given.
    fn argument(&self) -> Option<u64> {
        self.start.spec.args.get("n")?.as_u64()
    }
}

fn exclude_each_other(a: &Claims, b: &Claims) -> bool {
    a.iter().any(|(target, mode)| {
        b.iter().any(|(other, other_mode)| target == other && mode.max(other_mode) == ClaimMode::Exclusive)
    })
}

impl World<'_> {
    pub(super) fn start_attempt(&mut self, host: usize, run: RunId, start: AttemptStart) {
        let spec = &start.spec;
        self.ledger.attempt_started(run, spec);
        self.setup.meet(if spec.is_fallback {
            "fallback"
        } else if spec.is_compensation {
            "compensation"
        } else {
            "attempt"
        });
        let attempt = Attempt {
            serial: self.ledger.next_serial(),
            stage: if start.claims.is_some() { Stage::Claiming } else { Stage::Beginning },
            start,
            is_blocked: false,
            holds_claims: false,
            deed: Deed::Nothing,
            kv: Transaction::default(),
        };
        self.driver(host, run).attempts.push(attempt);
    }

    pub(super) fn abort_attempt(&mut self, host: usize, run: RunId, id: AttemptId) {
        self.setup.meet("aborted attempt");
        self.driver(host, run).look_ups.retain(|look_up| *look_up != id);
        self.release_claims_of(host, run, id);
        for attempt in self.driver(host, run).attempts.extract_if(.., |attempt| attempt.start.spec.id == id) {
            assert!(attempt.deed != Deed::WroteOutside, "an attempt was aborted after it wrote");
        }
    }

    /// Owners upload all the time, so no two look-ups need agree.
    pub(super) fn look_up_plugin(&mut self, host: usize, run: RunId) {
        self.setup.meet("look-up of a plug-in");
        let version = self.ledger.next_serial() as u32;
        let found = (!self.one_in(4)).then(|| PluginVersion { version, digest: format!("sha256:{version}") });
        let driver = self.driver(host, run);
        let id = driver.look_ups.pop().expect("a look-up is under way");
        driver.send(Input::PluginFound(id, found));
    }

    pub(super) fn release_attempt(&mut self, host: usize, run: RunId, serial: u64) {
        // One that only flushed may have been aborted since.
        if let Some(attempt) = self.driver(host, run).attempts.iter_mut().find(|attempt| attempt.serial == serial) {
            attempt.is_blocked = false;
        }
    }

    pub(super) fn release_claims_of(&mut self, host: usize, run: RunId, id: AttemptId) {
        let holds = |attempt: &mut Attempt| attempt.start.spec.id == id && attempt.holds_claims;
        let holder = self.driver(host, run).attempts.extract_if(.., holds).next();
        if let Some(claims) = holder.as_ref().and_then(Attempt::held_claims) {
            self.hosts[host].keys.release(claims);
        }
    }

    pub(super) fn move_attempt(&mut self, host: usize, run: RunId, index: usize) {
        let mut attempt = self.driver(host, run).attempts.swap_remove(index);
        let input = match attempt.stage {
            Stage::Claiming => self.claim(host, &mut attempt),
            Stage::Beginning => self.begin(host, &mut attempt),
            Stage::Reading => self.read(host, &mut attempt),
            Stage::Filing(stage) => self.file(host, run, &mut attempt, stage),
            Stage::Intending(lease_before) => self.write_outside(host, run, &mut attempt, lease_before),
            Stage::Ending | Stage::Refused => Some(self.end(host, run, &mut attempt)),
            Stage::Finished => unreachable!("it cannot move"),
        };
        let driver = self.driver(host, run);
        if let Some(input) = input {
            driver.send(input);
        }
        if attempt.stage != Stage::Finished || attempt.holds_claims {
            driver.attempts.push(attempt);
        }
    }

    fn claim(&mut self, host: usize, attempt: &mut Attempt) -> Option<Input<Asker>> {
        self.setup.meet("claim");
        let keys = &mut self.hosts[host].keys;
        let claims = keys.with_obstacles(attempt.start.claims.as_ref()?);
        keys.claim(&claims);
        attempt.start.claims = Some(claims.into());
        attempt.holds_claims = true;
        attempt.stage = Stage::Beginning;
        None
    }

    fn begin(&mut self, host: usize, attempt: &mut Attempt) -> Option<Input<Asker>> {
        attempt.stage = Stage::Ending;
        let must_flush = match role(&attempt.start.spec.callee) {
            Some("outside") if self.one_in(12) => {
                attempt.stage = Stage::Refused;
                return None;
            }
            Some("outside") => {
                attempt.stage = Stage::Intending(self.lease_of(host));
                attempt.is_blocked = true;
                return Some(Input::Intent(attempt.start.spec.id, attempt.write(), Asker::Attempt(attempt.serial)));
            }
            Some("filer") => {
                attempt.stage = Stage::Filing(Writing::Unbegun);
                return None;
            }
            Some("keys") if self.one_in(3) => {
                attempt.deed = Deed::SetKey;
                return None;
            }
            Some("keys") => attempt.start.has_unflushed_writes,
            Some("reader") => attempt.start.has_unflushed_outputs,
            _ => return None,
        };
        attempt.stage = Stage::Reading;
        attempt.is_blocked = must_flush;
        must_flush.then(|| {
            self.setup.meet("flush");
            Input::Flush(Asker::Attempt(attempt.serial))
        })
    }

    fn read(&mut self, host: usize, attempt: &mut Attempt) -> Option<Input<Asker>> {
        attempt.stage = Stage::Ending;
        if role(&attempt.start.spec.callee) == Some("reader") {
            self.ledger.left_the_host(attempt.argument());
            return None;
        }
        self.ledger.reads_keys(&self.database, attempt.argument());
        if self.one_in(4) {
            let scan = Scan { prefix: SEATS.into(), after: None, limit: 1000 };
            let seats = self.database.keys(TENANT, &scan);
            attempt.deed = Deed::TookSeat { seen: seats.len() as i64 };
            attempt.kv.scans.push((scan, seats));
        } else {
            let value = self.hosts[host].keys.queued(COUNTER).unwrap_or_else(|| self.database.get(TENANT, COUNTER));
            attempt.deed = Deed::Counted { seen: kv::counter(value.as_deref()).expect("a counter") };
            attempt.kv.reads.insert(COUNTER.into(), value);
        }
        None
    }

    fn file(&mut self, host: usize, run: RunId, attempt: &mut Attempt, stage: Writing) -> Option<Input<Asker>> {
        let holder = *self.driver(host, run).holder.get_or_insert(Holder::Attempts(attempt.serial));
        attempt.stage = match self.write_blob(host, holder, attempt.serial, stage) {
            Writing::Published => Stage::Ending,
            Writing::Swept => Stage::Refused,
            stage => Stage::Filing(stage),
        };
        None
    }

    fn write_outside(
        &mut self,
        host: usize,
        run: RunId,
        attempt: &mut Attempt,
        lease_before: Option<i64>,
    ) -> Option<Input<Asker>> {
        if !intent_holds(lease_before, self.lease_of(host)) {
            attempt.stage = Stage::Beginning;
        } else if self.one_in(8) {
            attempt.stage = Stage::Refused;
        } else {
            self.ledger.left_the_host(attempt.argument());
            self.ledger.wrote_outside(
                &self.database,
                self.hosts[host].lease,
                run,
                &attempt.start.spec,
                &attempt.write(),
            );
            attempt.deed = Deed::WroteOutside;
            attempt.stage = Stage::Ending;
            return None;
        }
        self.setup.meet("withdrawn intent");
        Some(Input::Withdrawal(attempt.start.spec.id, attempt.write()))
    }

    fn lease_of(&self, host: usize) -> Option<i64> {
        Some(self.hosts[host].lease).filter(|lease| self.database.has_lease(*lease))
    }

    fn end(&mut self, host: usize, run: RunId, attempt: &mut Attempt) -> Input<Asker> {
        let spec = attempt.start.spec.clone();
        if self.one_in(3) {
            self.now += Duration::from_secs(self.random.u64(0..10));
        }
        let fails = attempt.stage == Stage::Refused || self.one_in(if spec.is_compensation { 10 } else { 4 });
        let entry = history::attempt(self.now, Duration::ZERO, attempt.serial, String::new());
        let mut kv = std::mem::take(&mut attempt.kv);
        let result = if fails {
            let result = self.failure(entry, attempt);
            if result.cut_short {
                kv = Transaction::default();
            }
            result
        } else if role(&spec.callee) == Some("filer") {
            AttemptResult { attempt: Some(entry), ..AttemptResult::cached(blob_of(attempt.serial).to_json()) }
        } else {
            let output = self.ledger.attempt_succeeded(attempt.deed);
            kv.writes = writes_of(attempt.deed, output).into_iter().collect();
            let grown = spec.may_grow.as_ref().filter(|_| spec.callee.component() == Some("grower"));
            let grown = grown.and_then(|(flow, after)| grow(flow, after));
            AttemptResult { attempt: Some(entry), grown, ..AttemptResult::cached(json!(output)) }
        };
        if attempt.deed == Deed::WroteOutside {
            self.ledger.write_ended(run, &spec, &result);
        }

        attempt.stage = Stage::Finished;
        if kv.is_empty()
            && let Some(claims) = attempt.held_claims()
        {
            self.hosts[host].keys.release(claims);
            attempt.holds_claims = false;
        }
        let is_contended = attempt.holds_claims || self.hosts[host].keys.writes_claimed_key(&kv);
        let recording = result.result.is_err().then(|| {
            Recording { outcome: RecordedOutcome { fuel: attempt.serial, ..Default::default() }, ..Default::default() }
                .into()
        });
        Input::AttemptFinished(spec.id, Box::new(AttemptOutcome { result, kv, is_contended, cache: None, recording }))
    }

    fn failure(&mut self, entry: history::Attempt, attempt: &Attempt) -> AttemptResult {
        let classes = [FailureClass::Temporary, FailureClass::Temporary, FailureClass::Defect, FailureClass::Permanent];
        let class = classes[self.random.usize(..classes.len())];
        // A guest may use any code, and this one must not be taken for doubt.
        let code = if self.one_in(8) { "in-doubt" } else { "simulated" };
        let mut result = AttemptResult::failed(entry, Failure::new(class, code, "it failed"));
        result.cut_short = class != FailureClass::Permanent && self.one_in(3);
        if attempt.deed == Deed::WroteOutside && !result.cut_short {
            result.lost_answer = self.one_in(3).then(|| "the connection was closed".into());
            result.met_conflict = self.one_in(4);
        }
        result
    }
}

/// The keys that an attempt leaves if it succeeds with `output`.
fn writes_of(deed: Deed, output: u64) -> Vec<(String, Write)> {
    let set = |text: String| Write::Set(text.into_bytes().into());
    let mark = (marker(output), set(String::new()));
    match deed {
        Deed::Nothing => Vec::new(),
        Deed::SetKey => vec![mark],
        Deed::Counted { seen } => vec![mark, (COUNTER.into(), set((seen + 1).to_string()))],
        Deed::TookSeat { .. } => vec![mark, (format!("{SEATS}{output}"), set(String::new()))],
        Deed::WroteOutside if output.is_multiple_of(2) => vec![(TOTAL.into(), Write::Add(1))],
        Deed::WroteOutside => Vec::new(),
    }
}

fn grow(flow: &Arc<Flow>, after: &str) -> Option<Arc<Flow>> {
    let id = format!("added{}", flow.steps.len());
    let steps = json!([{ "id": id, "uses": "keys.f", "compensate": { "uses": "keys.f" } }]).to_string();
    check::grow(flow, [Addition { after: after.into(), steps }], None).flow
}
