//! A summary of what a flow and each of its steps can do, by which two versions are compared.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::defaults::{Defaults, FieldDefault};
use super::{CallRole, Callee, FallbackSource, Flow, Kind, Site, Step};
use crate::effect::{Class, EffectKind};

/// Children that several steps share are listed for each, so their number can grow fast with their depth.
const MAX_LISTED: usize = 20_000;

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
