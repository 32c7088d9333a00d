//! Checks a flow as a whole: the keys at its top, and the passes over its steps in their order.

use super::declare::Zone;
use super::expr::{Place, ValueSite};
use super::format::Format;
use super::parts::available;
use super::{Checker, MAX_NESTING};
use crate::diagnostic::{Code, Problems};
use crate::document::{self, Fields, Node};
use crate::flow::{Callee, Flow, Kind, Step, Target};

/// Runs of child flows that a run's fan-outs may have under way at once. Each is written in every commit.
const MAX_WIDTH: usize = 1000;
/// The keys at the top of a flow.
const KEYS: &[&str] = &[
    "format",
    "name",
    "components",
    "flows",
    "input",
    "steps",
    "finally",
    "deadline",
    "defaults",
    "triggers",
    "allow",
    "output",
    "plugins",
    "labels",
    "concurrency",
    "debounce",
];

impl<'a> Checker<'a> {
    /// The flow, but for its source and additions.
    pub(super) fn flow(&mut self, root: &'a Node, added: &'a [(&str, Node)]) -> Option<Flow> {
        let top = self.problems.fields(root, KEYS)?;
        let Some(format) = Format::of(top.get("format")) else {
            let help = "this version of Stepbox reads `format: 1` and `format: 2`";
            return self.problems.invalid(top.get("format")?.span, "this format is not known", help);
        };
        self.format = format;
        self.require_format_2_for(top, &["output", "plugins", "labels", "concurrency", "debounce"]);
        let name = self.problems.needed(top, "name", Problems::name);
        self.read_components(top);
        self.read_plugins(top);
        self.read_children(top, name);
        if let Some(node) = top.get("input") {
            let (input, defaults) = self.read_input(node);
            self.input = input;
            self.input_defaults = defaults;
        }
        self.input_is_request = format == Format::One && has_hook(top);
        self.read_defaults(top);
        let deadline = self.problems.optional(top, "deadline", Problems::period);

        let (first, finally) = self.declare_steps(top, added);
        self.infer_record_types();
        let mut steps: Vec<Step> = (0..self.declared.len()).map(|index| self.build_step(index)).collect();
        let output = top.get("output").map(|node| self.structured(node, &ValueSite::at(Place::Output)));
        let paths = self.follow_paths(&steps, &first, &finally);
        self.result = output.as_ref().map_or(&paths.record, |output| &output.ty).clone();
        let triggers = self.triggers(top.get("triggers"), name.unwrap_or_default());
        let labels = self.labels(top);
        let concurrency = top.get("concurrency").and_then(|node| self.concurrency(node));
        let debounce = top.get("debounce").and_then(|node| self.debounce(node));
        let contracts = self.contracts(&steps, top);
        let mut warnings = self.lints(&steps, &paths, deadline);
        warnings.extend(self.forgotten_braces());
        warnings.append(&mut self.warnings);
        self.report_warnings(warnings, top.get("allow"), &mut steps);

        let depth = self.nesting_depth();
        if depth > MAX_NESTING {
            let message = format!("child flows and `parallel` steps nest at most {MAX_NESTING} deep");
            return self.problems.invalid(top.span("flows"), message, "merge two levels");
        }
        let width = self.width(&steps);
        if width > MAX_WIDTH {
            let message = format!("its fan-outs could run {width} child flows at once, and the limit is {MAX_WIDTH}");
            return self.problems.invalid(top.span("flows"), message, "lower `concurrency`, here or in the children");
        }
        let children = available(&self.children);
        Some(Flow {
            name: name?.into(),
            source: "".into(),
            additions: Vec::new(),
            components: available(&self.components),
            makes_links: self.makes_links || children.values().any(|child| child.makes_links),
            uses_events: self.uses_events || children.values().any(|child| child.uses_events),
            children,
            contracts,
            labels,
            concurrency,
            debounce,
            depth,
            width,
            input: self.input.clone(),
            accepted_input: self.input_defaults.accepted_type(&self.input),
            defaults: std::mem::take(&mut self.input_defaults),
            output: output.map(|output| output.expr),
            result: self.result.clone(),
            steps,
            first,
            finally,
            deadline,
            triggers,
            signals: std::mem::take(&mut self.signals),
            widest: self.widest.take(),
            index: std::mem::take(&mut self.index),
        })
    }

    fn read_defaults(&mut self, top: Fields<'a>) {
        let Some(defaults) = top.get("defaults") else { return };
        let Some(fields) = self.problems.fields(defaults, &["retry", "limits"]) else { return };
        self.default_retry = fields.get("retry").and_then(|node| self.retry(node));
        self.default_limits = self.limits(fields.get("limits"), None);
    }

    /// Returns the first of the main steps, and of `finally`.
    fn declare_steps(&mut self, top: Fields<'a>, added: &'a [(&str, Node)]) -> (Target, Target) {
        let main_steps = self.problems.required(top, "steps");
        let first = self.declare_sequence(main_steps, Zone::Main, None);
        let finally = self.declare_sequence(top.get("finally"), Zone::Finally, None);
        if let Some(node) = main_steps
            && first.is_none()
            && !self.problems.has_errors()
        {
            let help = "add one, such as `- { id: done, set: { ok: true } }`";
            self.problems.add(Code::InvalidValue, node.span, "the flow has no steps", help);
        }
        self.is_adding = true;
        for (after, steps) in added {
            self.declare_addition(after, steps);
        }
        (first, finally)
    }

    /// At most how many runs of child flows its fan-outs have under way at once. All branches may run together.
    fn width(&self, steps: &[Step]) -> usize {
        let mut of_widest_step = 0;
        let mut of_branches = 0;
        for (step, declared) in steps.iter().zip(&self.declared) {
            let Some(Callee::Flow { flow: child, .. }) = step.call().map(|call| &call.callee) else { continue };
            let width = match &step.kind {
                Kind::FanOut(_, fan_out) => fan_out.concurrency * (1 + child.width),
                _ => child.width,
            };
            match declared.branch {
                Some(_) => of_branches += width,
                None => of_widest_step = width.max(of_widest_step),
            }
        }
        of_widest_step.max(of_branches)
    }

    /// How deep child flows and `parallel` steps can nest, with this flow as the first level.
    fn nesting_depth(&self) -> usize {
        let deepest_branch =
            (0..self.declared.len()).map(|index| self.branches_around(index).count()).max().unwrap_or(0);
        let deepest_child = self.children.values().flatten().map(|child| child.depth).max().unwrap_or(0);
        1 + deepest_branch + deepest_child
    }
}

fn has_hook(top: Fields<'_>) -> bool {
    match top.get("triggers").map(|node| &node.kind) {
        Some(document::Kind::List(triggers)) => triggers.iter().any(|trigger| trigger.get("hook").is_some()),
        _ => false,
    }
}
