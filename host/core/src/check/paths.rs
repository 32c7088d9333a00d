//! Follows every path through a flow, to find which values each step can rely on.

use std::collections::HashMap;

use fixedbitset::FixedBitSet;

use super::Checker;
use super::declare::Zone;
use crate::diagnostic::{Code, Span};
use crate::flow::{Join, Kind, Step, Target};
use crate::types::Type;

/// Something that becomes true on the way through a flow, and stays so.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Fact {
    Output(usize),
    Field(String),
    Error,
}

/// A placeholder, and what must have happened before it.
#[derive(Debug)]
pub(super) struct Need {
    pub step: usize,
    pub fact: Fact,
    pub span: Span,
    pub shown: String,
    /// Whether it is filled in after the step has succeeded.
    pub after: bool,
}

pub(super) struct Paths {
    /// For each step, every step that can run next.
    pub edges: Vec<Vec<usize>>,
    pub reachable: FixedBitSet,
    pub record: Type,
}

impl Paths {
    /// The steps that can run from `starts` on, those included.
    pub(super) fn onward(&self, starts: impl IntoIterator<Item = usize>) -> FixedBitSet {
        let (mut seen, mut open) = (FixedBitSet::with_capacity(self.edges.len()), Vec::from_iter(starts));
        while let Some(at) = open.pop() {
            if !seen.put(at) {
                open.extend(&self.edges[at]);
            }
        }
        seen
    }
}

/// What holds on every path to a place. `None` where no path is known to lead.
type Known = Option<FixedBitSet>;

/// Keeps in `known` only what `facts` has too, and says whether that changed it.
fn meet(known: &mut Known, facts: &FixedBitSet) -> bool {
    match known {
        Some(known) if known.is_subset(facts) => return false,
        Some(known) => known.intersect_with(facts),
        None => *known = Some(facts.clone()),
    }
    true
}

impl Checker<'_> {
    pub(super) fn at(&self, target: &Target) -> Option<usize> {
        self.index.get(target.as_ref()?).copied()
    }

    /// The steps that can follow a success of step `at`. The end of a branch leads on from its `parallel` step.
    pub(super) fn after_success(&self, steps: &[Step], at: usize) -> Vec<usize> {
        let targets = steps[at].successors().into_iter().chain(steps[at].on_timeout());
        let added = steps[at].added.iter().filter_map(|id| self.index.get(id).copied());
        targets.filter_map(|target| self.lands(steps, at, target)).chain(added).collect()
    }

    /// The step that runs when step `from` goes to `target`.
    pub(super) fn lands(&self, steps: &[Step], from: usize, target: &Target) -> Option<usize> {
        self.at(target).or_else(|| {
            let parent = self.declared[from].branch?.parent;
            self.lands(steps, parent, &steps[parent].next)
        })
    }

    pub(super) fn follow_paths(&mut self, steps: &[Step], first: &Target, finally: &Target) -> Paths {
        let count = steps.len();
        let fields: HashMap<&str, usize> =
            self.record.keys().enumerate().map(|(n, field)| (&**field, count + 1 + n)).collect();
        let bit = |fact: &Fact| match fact {
            Fact::Output(at) => *at,
            Fact::Error => count,
            Fact::Field(field) => fields.get(&**field).copied().unwrap_or(count),
        };
        let mut before: Vec<Known> = vec![None; count];
        // What holds at the end of the main steps, of `finally`, and of each branch.
        let mut ends: HashMap<(bool, Option<(usize, usize)>), Known> = HashMap::new();
        let end_of =
            |at: usize| (self.declared[at].zone == Zone::Main, self.declared[at].branch.map(|b| (b.parent, b.number)));
        if let Some(first) = self.at(first) {
            before[first] = Some(FixedBitSet::with_capacity(count + 1 + fields.len()));
        }

        let mut changed = true;
        while std::mem::take(&mut changed) {
            for (at, step) in steps.iter().enumerate() {
                let Some(entry) = before[at].clone() else { continue };
                let mut flows: Vec<(Target, FixedBitSet)> = Vec::new();
                let mut success = Some(entry.clone());
                if let Kind::Parallel { join, branches } = &step.kind {
                    for (number, (_, first)) in branches.iter().enumerate() {
                        flows.extend(first.clone().map(|first| (Some(first), entry.clone())));
                        let end = ends.get(&(end_of(at).0, Some((at, number)))).and_then(Option::as_ref);
                        match (join, &mut success, end) {
                            (Join::All, Some(success), Some(end)) => success.union_with(end),
                            (Join::All, _, None) => success = None,
                            _ => {}
                        }
                    }
                }
                if let Some(mut success) = success {
                    success.insert(at);
                    success.extend(self.declared[at].writes.iter().filter_map(|field| fields.get(field).copied()));
                    let targets = step.successors().into_iter().cloned().chain(step.added.iter().cloned().map(Some));
                    flows.extend(targets.map(|target| (target, success.clone())));
                }
                flows.extend(step.on_timeout().map(|target| (target.clone(), entry.clone())));
                if let Some(route) = &step.on_error {
                    let mut failed = entry.clone();
                    failed.insert(count);
                    flows.push((route.next.clone(), failed));
                }
                for (target, facts) in flows {
                    changed |= match self.at(&target) {
                        Some(next) => meet(&mut before[next], &facts),
                        None => meet(ends.entry(end_of(at)).or_default(), &facts),
                    };
                }
                // `finally` can follow any step that may fail or be stopped.
                if let Some(finally) = self.at(finally).filter(|_| end_of(at).0 && !matches!(step.kind, Kind::Set(_))) {
                    changed |= meet(&mut before[finally], &entry);
                }
            }
            if let (Some(finally), Some(Some(end))) = (self.at(finally), ends.get(&(true, None))) {
                changed |= meet(&mut before[finally], end);
            }
        }

        let at_end = |field: &str| {
            [true, false].iter().any(|&main| matches!(ends.get(&(main, None)), Some(Some(end)) if end[fields[field]]))
        };
        let record = self.record.iter().map(|(field, ty)| match ty {
            Type::Option(_) => (field.clone(), ty.clone()),
            _ if at_end(field) => (field.clone(), ty.clone()),
            _ => (field.clone(), Type::Option(ty.clone().into())),
        });
        let paths = Paths {
            record: Some(Type::record(record)).filter(Type::is_manageable).unwrap_or(Type::Json),
            reachable: FixedBitSet::new(),
            edges: (0..count).map(|at| self.edges(steps, at)).collect(),
        };
        let paths = Paths { reachable: paths.onward(self.at(first).into_iter().chain(self.at(finally))), ..paths };

        let handlers = (0..count).filter_map(|at| self.lands(steps, at, &steps[at].on_error.as_ref()?.next));
        let routed = paths.onward(handlers);
        for need in &self.needs {
            let own = need.after && need.fact == Fact::Output(need.step);
            let (id, shown) = (&steps[need.step].id, &need.shown);
            if need.fact == Fact::Error && !routed[need.step] {
                let help = format!("send a failure here with `onError: {id}`, or remove the placeholder");
                self.p.add(
                    Code::ErrorOutsideRoute,
                    need.span,
                    format!("no `onError` leads to step `{id}`, so {shown} has no value"),
                    help,
                );
            } else if !own && before[need.step].as_ref().is_some_and(|known| !known[bit(&need.fact)]) {
                let (without, help) = match &need.fact {
                    Fact::Output(at) => (
                        format!("step `{}` has succeeded", steps[*at].id),
                        "use it only on paths where that step has succeeded, or `set` a default first and read `{record.…}`",
                    ),
                    Fact::Field(field) => (format!("`{field}` is set"), "`set` a default at the start of the flow"),
                    Fact::Error => ("any failure".into(), "end the successful path with `next: end` before this step"),
                };
                self.p.add(
                    Code::ValueMayBeMissing,
                    need.span,
                    format!("{shown} may have no value: a path reaches step `{id}` before {without}"),
                    help,
                );
            }
        }
        paths
    }

    fn edges(&self, steps: &[Step], at: usize) -> Vec<usize> {
        let mut edges = self.after_success(steps, at);
        edges.extend(steps[at].on_error.as_ref().and_then(|route| self.lands(steps, at, &route.next)));
        edges.extend(self.declared[at].branches.iter().filter_map(|(_, first)| self.at(first)));
        edges
    }
}
