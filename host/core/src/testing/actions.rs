//! What a test does to its run: signals, events, a cancel and verdicts.

use std::time::Duration;

use super::read::Reader;
use crate::coordination::{event_name, key_from};
use crate::diagnostic::{Code, Problems};
use crate::document::{Fields, Kind, Node};
use crate::flow::{CallRole, Site};
use crate::json::Json;
use crate::machine::{StepRef, Verdict};
use crate::text::{quote, suggest};
use crate::types::Type;

const MOMENT_KEYS: &[&str] = &["after", "at", "visit"];

#[derive(Debug, Clone)]
pub struct ScriptedAction {
    pub action: Action,
    pub moment: Moment,
    /// How long after that moment it is done.
    pub after: Duration,
    pub line: usize,
}

#[derive(Debug, Clone)]
pub enum Action {
    Signal {
        name: String,
        payload: Json,
    },
    /// Without a key, it gets the one that is waited for.
    Event {
        name: String,
        key: Option<String>,
        payload: Json,
    },
    Cancel,
    Verdict {
        step: Option<StepRef>,
        verdict: Verdict,
    },
}

#[derive(Debug, Clone)]
pub enum Moment {
    Start,
    /// The run is at this step: in any visit, or in the one with this number.
    At(Site, Option<u32>),
    /// The run waits for the signal or the event, or is parked.
    Wanted,
}

impl Reader<'_> {
    pub(super) fn actions(&mut self, test: Fields<'_>) -> Vec<ScriptedAction> {
        let mut actions = Vec::new();
        // It comes first, so that a cancel at a wait is not overtaken by that wait's signal.
        for node in test.get("cancel").map_or(&[][..], one_or_several) {
            actions.extend(self.cancel(node));
        }
        for node in self.problems.list(test.get("signals")) {
            actions.extend(self.scripted(node, &["name", "payload"], Self::signal));
        }
        for node in self.problems.list(test.get("events")) {
            actions.extend(self.scripted(node, &["name", "key", "payload"], Self::event));
        }
        for node in self.problems.list(test.get("verdicts")) {
            actions.extend(self.verdict(node));
        }
        actions
    }

    fn scripted(
        &mut self,
        node: &Node,
        keys: &[&str],
        read: impl FnOnce(&mut Self, Fields<'_>) -> Option<Action>,
    ) -> Option<ScriptedAction> {
        let fields = self.problems.fields(node, &[keys, MOMENT_KEYS].concat())?;
        let after = self.problems.optional(fields, "after", Problems::duration);
        let visit = fields.get("visit").and_then(|node| self.problems.count(node, 1..=u32::MAX.into()));
        let moment = match fields.get("at") {
            Some(node) => Moment::At(self.site(node)?, visit.map(|visit| visit as u32)),
            None if visit.is_some() => {
                return self.problems.invalid(fields.span("visit"), "`visit` needs a step", "add `at`");
            }
            None if after.is_some() => Moment::Start,
            None => Moment::Wanted,
        };
        let line = self.lines.number(node.first_key_span());
        Some(ScriptedAction { action: read(self, fields)?, moment, after: after.unwrap_or_default(), line })
    }

    fn site(&mut self, node: &Node) -> Option<Site> {
        let site = Site::parse(self.problems.text(node)?);
        if !self.may_grow() {
            self.step_of(&site, node.span)?;
        }
        Some(site)
    }

    fn cancel(&mut self, node: &Node) -> Option<ScriptedAction> {
        let cancel = self.scripted(node, &[], |_, _| Some(Action::Cancel))?;
        if let Moment::Wanted = cancel.moment {
            return self.problems.invalid(node.span, "a cancel needs its time", "give `after`, `at` or both");
        }
        Some(cancel)
    }

    fn signal(&mut self, fields: Fields<'_>) -> Option<Action> {
        let name = self.problems.needed(fields, "name", Problems::text)?;
        let ty = match self.flow.signals.get(name) {
            Some(ty) => ty,
            None if self.may_grow() => &Type::Json,
            None => {
                let message = format!("the flow waits for no signal {}", quote(name));
                return self.problems.invalid(fields.span("name"), message, suggest(name, self.flow.signals.keys()));
            }
        };
        let what = format!("signal `{name}`");
        let payload = match fields.get("payload") {
            Some(node) => self.typed(node, ty, &what)?,
            None => self.conformed(&Json::Null, fields.get("name")?, ty, &what)?,
        };
        Some(Action::Signal { name: name.into(), payload })
    }

    /// Its payload is not checked, since one that does not fit is a case to test.
    fn event(&mut self, fields: Fields<'_>) -> Option<Action> {
        let name = self.problems.required(fields, "name")?;
        let name = self.problems.parsed(name, "give the name that a `wait` has", event_name)?;
        let key = match fields.get("key") {
            Some(node) => Some(self.problems.parsed(node, "give text or a number", |text| key_from(&text.into()))?),
            None => None,
        };
        let payload = fields.get("payload").map(|node| node.to_literal(&Type::Json)).unwrap_or_default();
        Some(Action::Event { name, key, payload })
    }

    fn verdict(&mut self, node: &Node) -> Option<ScriptedAction> {
        let fields = self.problems.fields(node, &["step", "verdict", "output", "after"])?;
        let site = match fields.get("step") {
            Some(node) => Some(self.site(node)?),
            None => None,
        };
        let verdict = match self.problems.needed(fields, "verdict", Problems::text)? {
            "succeeded" => Verdict::SucceededExact(self.output_of_verdict(fields, site.as_ref())?),
            "failed" => Verdict::Failed,
            "retry" => Verdict::Retry,
            other => {
                let help = suggest(other, ["succeeded", "failed", "retry"]);
                let message = format!("{} is no verdict", quote(other));
                self.problems.add(Code::InvalidValue, fields.span("verdict"), message, help);
                return None;
            }
        };
        Some(ScriptedAction {
            action: Action::Verdict { step: site.map(step_ref), verdict },
            moment: Moment::Wanted,
            after: self.problems.optional(fields, "after", Problems::duration).unwrap_or_default(),
            line: self.lines.number(node.first_key_span()),
        })
    }

    /// The run checks it, as it does a person's.
    fn output_of_verdict(&mut self, fields: Fields<'_>, site: Option<&Site>) -> Option<Json> {
        let callee = site.and_then(|site| self.flow.find(&site.step)?.callee(site.role));
        let ty = callee.map_or(&Type::Json, |callee| callee.output());
        fields.get("output").map_or(Some(Json::Null), |node| self.literal(node, ty))
    }
}

fn step_ref(site: Site) -> StepRef {
    let mut step = StepRef::new(site.step);
    if let Some(item) = site.item {
        step = step.item(item);
    }
    if site.role == CallRole::Compensation { step.compensation() } else { step }
}

/// The items of a list, or else the node itself.
pub(super) fn one_or_several(node: &Node) -> &[Node] {
    match &node.kind {
        Kind::List(nodes) => nodes,
        _ => std::slice::from_ref(node),
    }
}
