//! The values that placeholders read, and the record that `set` writes.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::Value;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::Machine;
use super::walk::{Place, Walk};
use crate::failure::Failure;
use crate::flow::expr::{Expr, Root};
use crate::types::Type;
use crate::units::show_size;
use crate::value;

impl Machine {
    /// Bytes that nobody without the run's seed can predict.
    pub(super) fn derive(&self, purpose: &str) -> [u8; 32] {
        Sha256::new().chain_update(&self.head.seed).chain_update(purpose).finalize().into()
    }

    /// The token of the link that delivers signal `name` next.
    pub(super) fn link_token(&self, name: &str) -> String {
        let generation = self.tables.signals.get(&name.to_owned()).map_or(0, |mailbox| mailbox.generation);
        self.link_prefix() + &hex::encode(&self.derive(&format!("link {name} {generation}"))[..16])
    }

    fn link_prefix(&self) -> String {
        format!("{}.{}", self.head.id, hex::encode(&self.derive("links")[..8]))
    }

    /// Whether `token` begins as this run's links do. That can be told without the cost of loading its flow.
    pub fn may_know_link(&self, token: &str) -> bool {
        let prefix = self.link_prefix();
        !self.head.status.has_ended()
            && token.as_bytes().get(..prefix.len()).is_some_and(|begins| begins.ct_eq(prefix.as_bytes()).into())
    }
}

impl Walk<'_> {
    pub(super) fn render(&self, expr: &Expr, place: &Place<'_>) -> Result<Value, Failure> {
        self.render_with(expr, place, None)
    }

    /// `own` is a step and its output, which is not yet among the stored ones.
    pub(super) fn render_with(
        &self,
        expr: &Expr,
        place: &Place<'_>,
        own: Option<(&str, &Value)>,
    ) -> Result<Value, Failure> {
        if self.is_guessing() {
            return Ok(Value::Null);
        }
        let (tables, frame) = (&self.run.tables, place.frame);
        let scope = |root: &Root| {
            let stored = match root {
                Root::Step(id) if own.is_some_and(|(step, _)| step == id) => {
                    return own.map(|(_, output)| Cow::Borrowed(output));
                }
                Root::Step(id) => tables.outputs.get(&(frame, id.clone())),
                Root::Input => tables.inputs.get(&frame),
                Root::Record => tables.records.get(&frame),
                Root::Error => tables.errors.get(&frame),
                Root::Item => return place.item.map(Cow::Borrowed),
                Root::Var(name) => return self.env.policy.vars.get(name).map(Cow::Borrowed),
                Root::RunId => return Some(Cow::Owned(self.run.head.id.as_str().into())),
                Root::RunStatus => return place.ending.map(|status| Cow::Owned(status.as_str().into())),
                Root::SignalUrl(name) => {
                    return Some(Cow::Owned(
                        format!("{}/v1/signals/{}", self.env.public_url, self.run.link_token(name)).into(),
                    ));
                }
            };
            stored.map(|value| Cow::Borrowed(&**value))
        };
        expr.render(&scope, self.env.policy.limits.gathered(), &self.copied)
    }

    /// A value that must have the type `ty`. What came from `json` is checked here.
    pub(super) fn typed(&self, rendered: Result<Value, Failure>, ty: &Type) -> Result<Arc<Value>, Failure> {
        let checked = value::conform(rendered?, if self.is_guessing() { &Type::Json } else { ty });
        checked.map(Arc::new).map_err(|mismatch| Failure::permanent("type-mismatch", mismatch.to_string()))
    }

    pub(super) fn write_record(&mut self, fields: Vec<(String, Value)>, place: &Place<'_>) -> Result<(), Failure> {
        let mut record = self
            .run
            .tables
            .records
            .get(&place.frame)
            .and_then(|record| record.as_object().cloned())
            .unwrap_or_default();
        record.extend(fields);
        let record = Value::Object(record);
        let (size, limit) = (value::size(&record), self.env.policy.limits.gathered());
        self.copied.set(self.copied.get() + size);
        if size > limit {
            let message = format!("the record would be {size} bytes, above the limit of {}", show_size(limit));
            return Err(Failure::defect("output-too-large", message));
        }
        self.run.tables.records.insert(place.frame, record.into());
        Ok(())
    }
}
