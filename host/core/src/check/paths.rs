//! Follows every path through a flow, to find which values each step can rely on.
//!
//! This is a forward data-flow analysis: a fact is known before a step if it holds on every path that leads there.

use std::collections::HashMap;

use fixedbitset::FixedBitSet;

use super::Checker;
use super::declare::Zone;
use super::expr::Place;
use super::format::Format;
use crate::diagnostic::{Code, Span};
use crate::flow::{Join, Kind, Step, Target};
use crate::types::Type;

/// Something that becomes true on the way through a flow, and stays so.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Fact {
    /// The step with this index has succeeded.
    Output(usize),
    /// This field of the record is set.
    Field(String),
    /// An `onError` has routed a failure.
    Error,
}

/// A placeholder, and what must have happened before it.
#[derive(Debug)]
pub(super) struct Need {
    pub place: Place,
    pub fact: Fact,
    pub span: Span,
    /// The placeholder as messages show it.
    pub shown: String,
    /// If so, it is filled in after its step has succeeded.
    pub in_compensation: bool,
}

pub(super) struct Paths {
    /// For each step, every step that can run next.
    edges: Vec<Vec<usize>>,
    pub reachable: FixedBitSet,
    /// The type of the record when the flow completes.
    pub record: Type,
}

impl Paths {
    /// The steps that can run from `starts` on, those included.
    pub(super) fn reachable_from(&self, starts: impl IntoIterator<Item = usize>) -> FixedBitSet {
        let mut seen = FixedBitSet::with_capacity(self.edges.len());
        let mut to_visit = Vec::from_iter(starts);
        while let Some(step) = to_visit.pop() {
            if !seen.contains(step) {
                seen.insert(step);
                to_visit.extend(&self.edges[step]);
            }
        }
        seen
    }
}

/// A list of steps: the main steps, those of `finally`, or those of a branch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum StepList {
    Top(Zone),
    Branch { parent: usize, number: usize },
}

/// A place in the flow where facts are known.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Point {
    Before(usize),
    EndOf(StepList),
}

/// Finds what holds on every path to each point. A set of facts has a bit for each step, then one for
/// [`Fact::Error`], and then one for each field of the record.
struct Analysis<'a> {
    checker: &'a Checker<'a>,
    steps: &'a [Step],
    finally: Option<usize>,
    field_bits: HashMap<&'a str, usize>,
    /// A point is absent while no path is known to lead to it.
    known: HashMap<Point, FixedBitSet>,
    has_changed: bool,
}

impl<'a> Analysis<'a> {
    fn run(checker: &'a Checker<'a>, steps: &'a [Step], first: Option<usize>, finally: Option<usize>) -> Self {
        let field_bits: HashMap<_, _> = checker.record.keys().map(String::as_str).zip(steps.len() + 1..).collect();
        let no_facts = FixedBitSet::with_capacity(steps.len() + 1 + field_bits.len());
        let mut analysis = Self { checker, steps, finally, field_bits, known: HashMap::new(), has_changed: false };
        if let Some(first) = first {
            analysis.reach(Point::Before(first), &no_facts);
        }
        while analysis.has_changed {
            analysis.has_changed = false;
            for index in 0..steps.len() {
                analysis.pass_through(index);
            }
            if let Some(finally) = finally
                && let Some(facts) = analysis.known.get(&Point::EndOf(StepList::Top(Zone::Main))).cloned()
            {
                analysis.reach(Point::Before(finally), &facts);
            }
        }
        analysis
    }

    fn bit(&self, fact: &Fact) -> usize {
        match fact {
            Fact::Output(step) => *step,
            Fact::Error => self.steps.len(),
            Fact::Field(field) => self.field_bits[field.as_str()],
        }
    }

    /// Takes in a path that comes to `point` with `facts`. Only what holds on it too stays known there.
    fn reach(&mut self, point: Point, facts: &FixedBitSet) {
        match self.known.get_mut(&point) {
            Some(known) if known.is_subset(facts) => return,
            Some(known) => known.intersect_with(facts),
            None => {
                self.known.insert(point, facts.clone());
            }
        }
        self.has_changed = true;
    }

    /// Takes in a path that goes from step `from` to `target`.
    fn jump(&mut self, from: usize, target: &Target, facts: &FixedBitSet) {
        let declared = &self.checker.declared[from];
        let point = match (self.checker.index_of(target), declared.branch) {
            (Some(next), _) => Point::Before(next),
            (None, Some(branch)) => Point::EndOf(StepList::Branch { parent: branch.parent, number: branch.number }),
            (None, None) => Point::EndOf(StepList::Top(declared.zone)),
        };
        self.reach(point, facts);
    }

    /// Carries what is known before a step to everywhere that it can lead.
    fn pass_through(&mut self, index: usize) {
        let Some(before) = self.known.get(&Point::Before(index)).cloned() else { return };
        let step = &self.steps[index];
        if let Kind::Parallel { branches, .. } = &step.kind {
            for (_, first) in branches.iter().filter(|(_, first)| first.is_some()) {
                self.jump(index, first, &before);
            }
        }
        if let Some(after) = self.after_success(index, &before) {
            for target in step.successors() {
                self.jump(index, target, &after);
            }
            for added in &step.added {
                self.jump(index, &Some(added.clone()), &after);
            }
        }
        for target in step.on_timeout().into_iter().chain(step.on_skip()) {
            self.jump(index, target, &before);
        }
        if let Some(route) = &step.on_error {
            let mut after_failure = before.clone();
            after_failure.insert(self.bit(&Fact::Error));
            self.jump(index, &route.next, &after_failure);
        }
        // `finally` can follow any step that may fail or be stopped.
        if let Some(finally) = self.finally
            && self.checker.declared[index].zone == Zone::Main
            && !only_copies_values(step)
        {
            self.reach(Point::Before(finally), &before);
        }
    }

    /// What holds once a step has succeeded. `None` while it needs a branch that is not known to end.
    fn after_success(&self, index: usize, before: &FixedBitSet) -> Option<FixedBitSet> {
        let mut after = before.clone();
        if let Kind::Parallel { join: Join::All, branches, .. } = &self.steps[index].kind {
            for number in 0..branches.len() {
                after.union_with(self.known.get(&Point::EndOf(StepList::Branch { parent: index, number }))?);
            }
        }
        after.insert(index);
        after.extend(self.checker.declared[index].sets.iter().map(|field| self.field_bits[field]));
        Some(after)
    }

    /// Whether some path comes to the step that has `need` without what it needs.
    fn is_unmet(&self, need: &Need) -> bool {
        let point = match need.place {
            Place::Step(step) if need.in_compensation && need.fact == Fact::Output(step) => return false,
            Place::Step(step) => Point::Before(step),
            _ => Point::EndOf(StepList::Top(Zone::Main)),
        };
        self.known.get(&point).is_some_and(|known| !known[self.bit(&need.fact)])
    }

    /// A field that some path leaves unset is optional.
    fn record_type(&self) -> Type {
        let ends = [Zone::Main, Zone::Finally].map(|zone| self.known.get(&Point::EndOf(StepList::Top(zone))));
        let record = Type::record(self.checker.record.iter().map(|(field, ty)| {
            let is_always_set = ends.iter().flatten().any(|known| known[self.field_bits[field.as_str()]]);
            let ty = if is_always_set || ty.is_option() { ty.clone() } else { Type::Option(ty.clone().into()) };
            (field.clone(), ty)
        }));
        if record.is_manageable() { record } else { Type::Json }
    }
}

/// Whether it is a `set` that computes nothing which can fail, and so is taken never to end the run.
fn only_copies_values(step: &Step) -> bool {
    let Kind::Set(fields) = &step.kind else { return false };
    let mut values =
        fields.iter().map(|(_, value)| value).chain(step.condition.iter().map(|condition| &condition.test));
    !values.any(|value| value.computes() && value.can_fail())
}

impl Checker<'_> {
    pub(super) fn index_of(&self, target: &Target) -> Option<usize> {
        self.index.get(target.as_ref()?).copied()
    }

    /// The steps that can follow step `index` when it does not fail.
    pub(super) fn successors(&self, steps: &[Step], index: usize) -> Vec<usize> {
        let step = &steps[index];
        let targets = step.successors().into_iter().chain(step.on_timeout()).chain(step.on_skip());
        let added = step.added.iter().filter_map(|id| self.index.get(id).copied());
        targets.filter_map(|target| self.destination(steps, index, target)).chain(added).collect()
    }

    /// The step that runs when step `from` goes to `target`. The end of a branch leads on from its `parallel` step.
    fn destination(&self, steps: &[Step], from: usize, target: &Target) -> Option<usize> {
        if let Some(index) = self.index_of(target) {
            return Some(index);
        }
        let parent = self.declared[from].branch?.parent;
        self.destination(steps, parent, &steps[parent].next)
    }

    /// The step that runs when `onError` routes a failure of step `index`.
    fn error_handler(&self, steps: &[Step], index: usize) -> Option<usize> {
        self.destination(steps, index, &steps[index].on_error.as_ref()?.next)
    }

    fn edges(&self, steps: &[Step], index: usize) -> Vec<usize> {
        let mut edges = self.successors(steps, index);
        edges.extend(self.error_handler(steps, index));
        edges.extend(self.declared[index].branches.iter().filter_map(|(_, first)| self.index_of(first)));
        edges
    }

    /// Reports each placeholder that some path reaches before its value exists.
    pub(super) fn follow_paths(&mut self, steps: &[Step], first: &Target, finally: &Target) -> Paths {
        let first = self.index_of(first);
        let finally = self.index_of(finally);
        let analysis = Analysis::run(self, steps, first, finally);
        let unmet: Vec<bool> = self.needs.iter().map(|need| analysis.is_unmet(need)).collect();
        let mut paths = Paths {
            edges: (0..steps.len()).map(|index| self.edges(steps, index)).collect(),
            reachable: FixedBitSet::new(),
            record: analysis.record_type(),
        };
        paths.reachable = paths.reachable_from(first.into_iter().chain(finally));

        let after_a_failure =
            paths.reachable_from((0..steps.len()).filter_map(|index| self.error_handler(steps, index)));
        for (need, is_unmet) in std::mem::take(&mut self.needs).iter().zip(unmet) {
            if let (Fact::Error, Place::Step(step)) = (&need.fact, need.place)
                && !after_a_failure[step]
            {
                self.report_error_outside_route(need, &steps[step].id);
            } else if is_unmet {
                self.report_unmet_need(need, steps);
            }
        }
        paths
    }

    fn report_error_outside_route(&mut self, need: &Need, id: &str) {
        let message = format!("no `onError` leads to step `{id}`, so {} has no value", need.shown);
        let help = format!("send a failure here with `onError: {id}`, or remove the placeholder");
        self.problems.add(Code::ErrorOutsideRoute, need.span, message, help);
    }

    fn report_unmet_need(&mut self, need: &Need, steps: &[Step]) {
        let (missing, help) = match &need.fact {
            Fact::Output(step) => (
                format!("step `{}` has succeeded", steps[*step].id),
                "use it only on paths where that step has succeeded, or `set` a default first and read `{record.…}`",
            ),
            Fact::Field(field) => (format!("`{field}` is set"), "`set` a default at the start of the flow"),
            Fact::Error => ("any failure".into(), "end the successful path with `next: end` before this step"),
        };
        let help = match self.format {
            Format::One => help,
            Format::Two => "give a default with `??`, or test it with `has(…)` first",
        };
        let reader = match need.place {
            Place::Step(step) => format!("step `{}`", steps[step].id),
            _ => "the end".into(),
        };
        let message = format!("{} may have no value: a path reaches {reader} before {missing}", need.shown);
        self.problems.add(Code::ValueMayBeMissing, need.span, message, help);
    }
}
