//! A flow's `labels`, filled in from a run's input.

use super::Flow;
use super::expr::{LongWork, Rendering, Spent, render_fields, scope_of};
use crate::expression::Root;
use crate::json::Json;
use crate::label::{self, Labels, MAX_LABELS};
use crate::policy::Policy;
use crate::value;

impl Flow {
    /// The labels of a run with `input`. The flow's own replace those of the same names that its start has `given`, so
    /// that no caller can hide a run from a search.
    pub fn labels_of(
        &self,
        input: &Json,
        given: Labels,
        policy: &Policy,
        long_work: &dyn LongWork,
    ) -> Result<Labels, String> {
        let mut labels = given;
        if !self.labels.is_empty() {
            let scope = scope_of(Root::Input, input, policy);
            let rendering = Rendering { scope: &scope, limits: &policy.limits, long_work, spent: &Spent::default() };
            let values = render_fields(&self.labels, rendering)
                .map_err(|failure| format!("the flow's `labels` cannot be filled in: {}", failure.message))?;
            for (name, _) in &self.labels {
                match values.get(name) {
                    None | Some(Json::Null) => {
                        labels.remove(name);
                    }
                    Some(value @ (Json::Array(_) | Json::Object(_))) => {
                        return Err(format!("label `{name}` would be {}, and not text", value::describe(value)));
                    }
                    Some(value) => {
                        labels.insert(name.clone(), value::print(value));
                    }
                }
            }
        }
        if labels.len() > MAX_LABELS {
            return Err(format!("a run has at most {MAX_LABELS} labels"));
        }
        for (name, value) in &labels {
            label::check(name, value)?;
        }
        Ok(labels)
    }
}
