//! Reads a test file. Each reader reports what is wrong and goes on, so that one pass finds every problem.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;

use super::expect::{self, Expectation};
use super::{Given, OwnAnswers, Suite, Test};
use crate::diagnostic::{Code, Diagnostic, Problems, Span};
use crate::document::{self, Fields, Node};
use crate::effect::EffectKind;
use crate::flow::{CallRole, Flow, FlowEffects, Kind, Site, Step};
use crate::json::{Json, Object};
use crate::policy::Policy;
use crate::text::{quote, suggest};
use crate::types::Type;
use crate::{kv, units};

const FILE_KEYS: &[&str] = &["flow", "policy", "plugins", "defaults", "tests"];
const GIVEN_KEYS: &[&str] = &["input", "now", "mock", "http", "keys", "files", "secrets"];
const TEST_KEYS: &[&str] = &["name", "putOff", "signals", "events", "cancel", "verdicts", "until", "expect"];
const REPLAY_KEYS: &[&str] = &["name", "replay", "component", "expect"];
/// A run's id counts from 2020, and has room for 71 years.
const YEARS: std::ops::Range<Timestamp> = Timestamp::constant(1_577_836_801, 0)..Timestamp::constant(3_471_292_800, 0);

/// Gives the contents of a file that a test names, or says why it cannot.
pub type ReadFile<'a> = &'a dyn Fn(&str) -> Result<Arc<[u8]>, String>;

/// What must be found before a test file can be read. Each is a path from its folder.
#[derive(Debug)]
pub enum Outline {
    Flow {
        flow: String,
        policy: Option<String>,
        /// By `NAME` or `NAME/OWNER`.
        plugins: Vec<(String, String)>,
    },
    Replay,
}

/// A test that replays a recording.
#[derive(Debug)]
pub struct ReplayTest {
    pub name: String,
    pub recording: String,
    pub component: String,
    pub expect: Expectation,
}

/// Parses `text`, and gives what `read` makes of it unless there is an error.
fn parsed<T>(text: &str, read: impl FnOnce(&Node, &Lines, &mut Problems) -> Option<T>) -> Result<T, Vec<Diagnostic>> {
    let text = document::source(text);
    let mut problems = Problems::default();
    let root = document::parse_yaml(text, &mut problems);
    match root.and_then(|root| read(&root, &Lines::of(text), &mut problems)) {
        Some(found) if !problems.has_errors() => Ok(found),
        _ => Err(problems.locate(text)),
    }
}

pub fn outline(text: &str) -> Result<Outline, Vec<Diagnostic>> {
    parsed(text, |root, _, problems| {
        if root.get("replay").is_some() {
            return Some(Outline::Replay);
        }
        let top = problems.fields(root, FILE_KEYS)?;
        let plugins = problems.map(top.get("plugins")).iter();
        let plugins =
            plugins.filter_map(|entry| Some((entry.key.clone(), problems.text(&entry.value)?.into()))).collect();
        let policy = problems.optional(top, "policy", Problems::text).map(String::from);
        Some(Outline::Flow { flow: problems.needed(top, "flow", Problems::text)?.into(), policy, plugins })
    })
}

pub fn read_replay(text: &str) -> Result<ReplayTest, Vec<Diagnostic>> {
    parsed(text, |root, lines, problems| {
        let top = problems.fields(root, REPLAY_KEYS)?;
        let [name, recording, component] =
            ["name", "replay", "component"].map(|key| problems.needed(top, key, Problems::text).map(String::from));
        let expect = problems.required(top, "expect")?;
        let expect = expect::read(expect, expect::REPLAY_PARTS, lines, problems)?;
        Some(ReplayTest { name: name?, recording: recording?, component: component?, expect })
    })
}

pub fn read(text: &str, flow: &Flow, policy: &Policy, read_file: ReadFile<'_>) -> Result<Suite, Vec<Diagnostic>> {
    parsed(text, |root, lines, problems| {
        let mut reader = Reader::new(problems, lines, flow, policy, read_file);
        let top = reader.problems.fields(root, FILE_KEYS)?;
        let defaults = top.get("defaults").and_then(|node| reader.problems.fields(node, GIVEN_KEYS));
        let defaults = defaults.map(|fields| reader.given(fields)).unwrap_or_default();
        let mut names = BTreeSet::new();
        let mut tests = Vec::new();
        for node in reader.problems.list(top.get("tests")) {
            let Some(test) = reader.test(node, &defaults) else { continue };
            if !names.insert(test.name.clone()) {
                let message = format!("there is already a test called {}", quote(&test.name));
                reader.problems.add(Code::InvalidValue, node.first_key_span(), message, "rename one of them");
            }
            tests.push(test);
        }
        Some(Suite { tests, defaults })
    })
}

impl Suite {
    /// Reads a list of one test, as if it stood in this file. It may name no file.
    pub fn read_draft(&self, text: &str, flow: &Flow, policy: &Policy) -> Option<Test> {
        let read = |root: &Node, lines: &Lines, problems: &mut Problems| {
            let node = problems.list(Some(root)).first()?;
            Reader::new(problems, lines, flow, policy, &|_| Err("a draft has no files".into()))
                .test(node, &self.defaults)
        };
        parsed(text, read).ok()
    }
}

/// Where each line of a text begins.
pub(super) struct Lines(Vec<usize>);

impl Lines {
    fn of(text: &str) -> Self {
        Self(text.match_indices('\n').map(|(offset, _)| offset + 1).collect())
    }

    /// From 1.
    pub(super) fn number(&self, span: Span) -> usize {
        1 + self.0.partition_point(|start| *start <= span.start)
    }
}

pub(super) struct Reader<'a> {
    pub problems: &'a mut Problems,
    pub lines: &'a Lines,
    pub flow: &'a Flow,
    pub effects: FlowEffects,
    pub policy: &'a Policy,
    pub read_file: ReadFile<'a>,
    /// Those that the values read so far have named.
    pub blobs: Vec<Arc<[u8]>>,
}

impl<'a> Reader<'a> {
    fn new(
        problems: &'a mut Problems,
        lines: &'a Lines,
        flow: &'a Flow,
        policy: &'a Policy,
        read_file: ReadFile<'a>,
    ) -> Self {
        Self { problems, lines, flow, effects: flow.effects(), policy, read_file, blobs: Vec::new() }
    }

    fn test(&mut self, node: &Node, defaults: &Given) -> Option<Test> {
        let fields = self.problems.fields(node, &[TEST_KEYS, GIVEN_KEYS].concat())?;
        let name = self.problems.needed(fields, "name", Problems::text);
        let actions = self.actions(fields);
        let own = self.given(fields);
        let own_answers = OwnAnswers { mocks: own.mocks.len(), http: own.http.len() };
        let given = own.or(defaults);
        let put_off = self.problems.optional(fields, "putOff", Problems::period);
        let until = self.problems.optional(fields, "until", Problems::duration);
        let input = match &given.input {
            Some(input) => Some(input.clone()),
            // One that is there and does not fit has been reported.
            None if fields.has("input") || self.problems.has_errors() => None,
            None => self.admitted(&Json::Object(Object::default()), node.first_key_span()),
        };
        let expect = self.problems.required(fields, "expect")?;
        self.check_expected_names(expect);
        let expect = expect::read(expect, expect::RUN_PARTS, self.lines, self.problems)?;
        let line = self.lines.number(node.first_key_span());
        Some(Test { name: name?.into(), line, input: input?, given, own_answers, put_off, actions, until, expect })
    }

    fn given(&mut self, fields: Fields<'_>) -> Given {
        Given {
            input: fields.get("input").and_then(|node| {
                let input = self.literal(node, &self.flow.accepted_input)?;
                self.admitted(&input, node.first_key_span())
            }),
            now: fields.get("now").and_then(|node| self.now(node)),
            mocks: self.mocks(fields.get("mock")),
            http: self.http_mocks(fields.get("http")),
            keys: self.contents_by_name(fields.get("keys"), |_, key| kv::check_key(key)),
            files: self.contents_by_name(fields.get("files"), check_path),
            secrets: self.secrets(fields.get("secrets")),
            blobs: std::mem::take(&mut self.blobs),
        }
    }

    fn admitted(&mut self, input: &Json, span: Span) -> Option<Json> {
        match crate::check::input(self.flow, input) {
            Ok(input) => Some(input),
            Err(problem) => {
                self.problems.add(Code::TypeMismatch, span, problem.message, problem.help);
                None
            }
        }
    }

    fn now(&mut self, node: &Node) -> Option<Timestamp> {
        self.problems.parsed(node, "give a time from 2020 to 2079", |text| {
            let time = units::time(text)?;
            if YEARS.contains(&time) { Ok(time) } else { Err("a test cannot begin at this time".into()) }
        })
    }

    fn contents_by_name(
        &mut self,
        node: Option<&Node>,
        check_name: impl Fn(&Policy, &str) -> Result<(), String>,
    ) -> BTreeMap<String, Option<Arc<[u8]>>> {
        let mut found = BTreeMap::new();
        for entry in self.problems.map(node) {
            if let Err(why) = check_name(self.policy, &entry.key) {
                self.problems.add(Code::InvalidValue, entry.key_span, why, "write it as a step would");
            }
            found.insert(entry.key.clone(), if entry.value.is_null() { None } else { self.contents(&entry.value) });
        }
        found
    }

    fn secrets(&mut self, node: Option<&Node>) -> BTreeMap<String, String> {
        let mut secrets = BTreeMap::new();
        for entry in self.problems.map(node) {
            if !self.policy.secrets.contains_key(&entry.key) {
                let message = format!("the policy has no secret {}", quote(&entry.key));
                let help = suggest(&entry.key, self.policy.secrets.keys());
                self.problems.add(Code::InvalidValue, entry.key_span, message, help);
            }
            secrets.extend(self.problems.text(&entry.value).map(|value| (entry.key.clone(), value.into())));
        }
        secrets
    }

    /// Whether a run can have steps that the flow's text has not.
    pub(super) fn may_grow(&self) -> bool {
        self.effects.effects.contains(EffectKind::Stages.name())
    }

    /// The step of `site`. It is reported if there is none, or if it has no items and `site` names one.
    pub(super) fn step_of(&mut self, site: &Site, span: Span) -> Option<&'a Step> {
        let Some(step) = self.flow.find(&site.step) else {
            let help = suggest(&site.step, self.effects.steps.keys());
            self.problems.add(Code::UnknownStep, span, format!("the flow has no step {}", quote(&site.step)), help);
            return None;
        };
        let has_items = self.flow.steps_leading_to(&site.step).any(|(_, step)| matches!(step.kind, Kind::FanOut(..)));
        if site.item.is_some() && !has_items {
            return self.problems.invalid(span, format!("step `{}` has no items", site.step), "leave out the brackets");
        }
        Some(step)
    }

    fn check_expected_names(&mut self, expect: &Node) {
        if self.may_grow() {
            return;
        }
        for entry in expect.get("steps").map_or(&[][..], Node::entries) {
            let site = Site::parse(&entry.key);
            let Some(step) = self.step_of(&site, entry.key_span) else { continue };
            let lacks = match site.role {
                CallRole::Fallback if step.call().is_none_or(|call| call.fallback.is_none()) => "fallback",
                CallRole::Compensation if step.compensate.is_none() => "compensation",
                _ => continue,
            };
            let message = format!("step `{}` has no {lacks}", site.step);
            let help = "remove this";
            self.problems.add(Code::InvalidValue, entry.key_span, message, help);
        }
        let result = expect.get("output").filter(|node| !node.entries().is_empty());
        if let (Some(node), Type::Record(fields), Some(_)) = (result, &self.flow.result, &self.flow.output) {
            self.problems.fields(node, &Vec::from_iter(fields.iter().map(|(name, _)| name.as_str())));
        }
    }
}

fn check_path(policy: &Policy, path: &str) -> Result<(), String> {
    let mut parts = path.split('/');
    let mount = parts.next().unwrap_or_default();
    if !policy.files.contains_key(mount) {
        return Err(format!("the policy has no mount {}; {}", quote(mount), suggest(mount, policy.files.keys())));
    }
    if !path.contains('/') || parts.any(|part| matches!(part, "" | "." | "..") || part.contains('\0')) {
        return Err(format!("{} is not `MOUNT/relative/path`", quote(path)));
    }
    Ok(())
}
