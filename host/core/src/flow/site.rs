//! Names for each of the calls that a flow can make, as tests and reports write them.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::defaults::{Defaults, FieldDefault};
use super::{Call, Callee, FallbackSource, Flow, Kind, Step};
use crate::effect::{Class, EffectKind};

/// Children that several steps share are listed for each, so their number can grow fast with their depth.
const MAX_LISTED: usize = 20_000;

/// Which of a step's calls is meant.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CallRole {
    Own,
    Fallback,
    Compensation,
}

impl CallRole {
    pub(crate) fn of(is_compensation: bool, is_fallback: bool) -> Self {
        if is_compensation {
            Self::Compensation
        } else if is_fallback {
            Self::Fallback
        } else {
            Self::Own
        }
    }
}

/// Such as `charge`, `items[2]` or `items/ship[2].compensate`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Site {
    /// Its id, or `STEP/…/STEP` through child flows.
    pub step: String,
    pub item: Option<u64>,
    pub role: CallRole,
}

impl Site {
    /// Any text is read, so whether there is such a step is still to be checked.
    pub fn parse(text: &str) -> Self {
        let (rest, role) = match text.rsplit_once('.') {
            Some((rest, "fallback")) => (rest, CallRole::Fallback),
            Some((rest, "compensate")) => (rest, CallRole::Compensation),
            _ => (text, CallRole::Own),
        };
        let indexed = rest.strip_suffix(']').and_then(|rest| rest.split_once('['));
        match indexed.and_then(|(step, item)| Some((step, item.parse().ok()?))) {
            Some((step, item)) => Self { step: step.into(), item: Some(item), role },
            None => Self { step: rest.into(), item: None, role },
        }
    }

    /// Without an item, it stands for all of them.
    pub fn covers(&self, other: &Self) -> bool {
        self.step == other.step && self.role == other.role && self.item.is_none_or(|item| Some(item) == other.item)
    }

    #[must_use]
    pub fn for_any_item(&self) -> Self {
        Self { item: None, ..self.clone() }
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.step)?;
        if let Some(item) = self.item {
            write!(f, "[{item}]")?;
        }
        f.write_str(match self.role {
            CallRole::Own => "",
            CallRole::Fallback => ".fallback",
            CallRole::Compensation => ".compensate",
        })
    }
}

impl Step {
    /// `None` if it has no such call.
    pub fn callee(&self, role: CallRole) -> Option<&Callee> {
        match role {
            CallRole::Own => self.call().map(|call| &call.callee),
            CallRole::Compensation => self.compensate.as_ref().map(|call| &call.callee),
            CallRole::Fallback => match &self.call()?.fallback.as_ref()?.source {
                FallbackSource::Call { callee, .. } => Some(callee),
                FallbackSource::Value(_) => None,
            },
        }
    }

    /// How many attempts in a row the call makes at most.
    pub(crate) fn max_attempts(&self, role: CallRole) -> usize {
        let call: Option<&Call> = match role {
            CallRole::Own => self.call(),
            CallRole::Compensation => self.compensate.as_ref(),
            CallRole::Fallback => None,
        };
        1 + call.and_then(|call| call.retry).map_or(0, |retry| retry.count as usize)
    }
}

/// What one version of a flow can do.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct FlowEffects {
    /// All that it and its children have.
    pub effects: BTreeSet<String>,
    /// Each step, as `STEP` or `STEP/STEP`, and each call of a `STEP.fallback` or `STEP.compensate`. It has up to 20,000.
    pub steps: BTreeMap<String, StepEffects>,
    /// The defaults of its input, as JSON, by their paths.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub defaults: BTreeMap<String, String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
pub struct StepEffects {
    /// That of a `flow` or `parallel` step is pure, since the steps in it are listed themselves.
    pub class: Class,
    /// `COMPONENT.FUNCTION`, `http`, `notify`, `emit` or `wait`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uses: Option<String>,
    /// The `type` of a request's answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answer_type: Option<String>,
    /// The statuses that a request accepts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub accept: Vec<u16>,
    /// The codes that it gives another class.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub classified: BTreeSet<String>,
    /// Its own limits: `fuel`, `timeoutMs` and `memory`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub limits: BTreeMap<String, u64>,
}

impl StepEffects {
    pub(crate) const WAIT: &str = "wait";

    fn new(class: Class, uses: Option<String>) -> Self {
        Self {
            class,
            uses,
            answer_type: None,
            accept: Vec::new(),
            classified: BTreeSet::new(),
            limits: BTreeMap::new(),
        }
    }

    /// `None` if the step makes no such call, or runs a child flow.
    fn of(step: &Step, role: CallRole) -> Option<Self> {
        let callee = step.callee(role)?;
        let uses = match callee {
            Callee::Function(export) => format!("{}.{}", export.component, export.function.long_name()),
            Callee::Http(_) => "http".into(),
            Callee::Mail => "notify".into(),
            Callee::Flow { .. } => return None,
        };
        let mut effects = Self::new(callee.widest().map_or(Class::Pure, |(_, effect)| effect.class()), Some(uses));
        if let Callee::Http(request) = callee {
            effects.answer_type = request.body_type.as_ref().map(ToString::to_string);
            effects.accept = request.accept.to_vec();
        }
        let call = if role == CallRole::Compensation { step.compensate.as_ref()? } else { step.call()? };
        effects.classified = call.classify.keys().cloned().collect();
        let limits = match call.fallback.as_ref().map(|fallback| &fallback.source) {
            Some(FallbackSource::Call { limits, .. }) if role == CallRole::Fallback => limits,
            _ => &call.limits,
        };
        let limits = [
            ("fuel", limits.fuel),
            ("timeoutMs", limits.timeout.map(|time| time.as_millis() as u64)),
            ("memory", limits.memory),
        ];
        effects.limits = limits.into_iter().filter_map(|(name, limit)| Some((name.into(), limit?))).collect();
        Some(effects)
    }
}

fn list_defaults(defaults: &Defaults, prefix: &str, found: &mut BTreeMap<String, String>) {
    for (name, default) in &defaults.0 {
        match default {
            FieldDefault::Value { value, .. } => {
                found.insert(format!("{prefix}{name}"), value.to_string());
            }
            FieldDefault::Fields(inner) => list_defaults(inner, &format!("{prefix}{name}."), found),
        }
    }
}

impl Flow {
    /// The `flow` steps that lead to the step `label`, and then that step, each with its label.
    pub(crate) fn steps_leading_to<'a>(&'a self, label: &'a str) -> impl Iterator<Item = (&'a str, &'a Step)> {
        let parents = label.match_indices('/').map(move |(end, _)| &label[..end]);
        parents.chain([label]).filter_map(move |label| Some((label, self.find(label)?)))
    }

    /// This flow, and then its children at any depth. A child that several of them share comes once.
    pub(crate) fn with_descendants(&self) -> impl Iterator<Item = &Flow> {
        let mut seen = HashSet::new();
        let mut to_visit = vec![self];
        std::iter::from_fn(move || {
            let flow = to_visit.pop()?;
            for child in flow.children.values() {
                if seen.insert(Arc::as_ptr(child)) {
                    to_visit.push(child);
                }
            }
            Some(flow)
        })
    }

    pub fn effects(&self) -> FlowEffects {
        let mut found = FlowEffects::default();
        self.gather_effects("", &mut found);
        list_defaults(&self.defaults, "", &mut found.defaults);
        found
    }

    fn gather_effects(&self, prefix: &str, found: &mut FlowEffects) {
        for step in &self.steps {
            if found.steps.len() >= MAX_LISTED {
                return;
            }
            let label = format!("{prefix}{}", step.id);
            let (class, uses) = match step.kind {
                Kind::Emit(_) => (Class::Writes, Some("emit".into())),
                Kind::Wait(_) => (Class::Pure, Some(StepEffects::WAIT.into())),
                _ => (Class::Pure, None),
            };
            if matches!(step.kind, Kind::Emit(_)) {
                found.effects.insert(EffectKind::Events.name().into());
            }
            found.steps.insert(label.clone(), StepEffects::new(class, uses));
            for role in [CallRole::Own, CallRole::Fallback, CallRole::Compensation] {
                let Some(callee) = step.callee(role) else { continue };
                match callee {
                    Callee::Flow { flow, .. } => flow.gather_effects(&format!("{label}/"), found),
                    Callee::Function(export) => {
                        found.effects.extend(export.effects.iter().map(|effect| effect.name().into()))
                    }
                    Callee::Http(_) | Callee::Mail => {
                        found.effects.extend(callee.widest().map(|(_, effect)| effect.name().into()))
                    }
                }
                let site = Site { step: label.clone(), item: None, role };
                found.steps.extend(StepEffects::of(step, role).map(|effects| (site.to_string(), effects)));
            }
        }
    }
}
