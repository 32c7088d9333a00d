//! Tries a plug-in on an input, outside any run. It reads what a real attempt would, and leaves nothing behind.

use std::sync::Arc;

use stepbox_core::failure::Failure;
use stepbox_core::history::{self, Attempt};
use stepbox_core::json::Json;
use stepbox_core::kv::{Bytes, Scan, owner_prefix};
use stepbox_core::machine::AttemptSpec;
use stepbox_sandbox::{AttemptContext, AttemptHost};

use super::admission::{check_policy, reserve_memory};
use super::attempt_host::{AttemptParts, without_prefix};
use super::plugins;
use super::sandbox::SandboxExecutor;

struct TrialHost {
    parts: Arc<AttemptParts>,
    key_prefix: String,
}

fn unreadable(why: stepbox_store::Error) -> Failure {
    Failure::temporary("unreachable", why.to_string())
}

#[async_trait::async_trait]
impl AttemptHost for TrialHost {
    async fn get(&self, key: &str) -> Result<Option<Bytes>, Failure> {
        let env = &self.parts.env;
        env.store().get(&env.name, &format!("{}{key}", self.key_prefix)).await.map_err(unreadable)
    }

    async fn keys(&self, scan: &Scan) -> Result<Vec<String>, Failure> {
        let env = &self.parts.env;
        let keys = env.store().keys(&env.name, &scan.within(&self.key_prefix)).await.map_err(unreadable)?;
        Ok(without_prefix(keys, &self.key_prefix))
    }

    fn has_room(&self) -> bool {
        true
    }

    async fn intend(&self, _effect: &str, target: &str) -> Result<(), Failure> {
        Err(Failure::permanent("denied", format!("{target} was not sent, since a try writes nothing outside")))
    }

    fn withdraw(&self, _effect: &str, _target: &str) {}

    async fn before_handling(&self, bytes: u64) {
        self.parts.before_handling(bytes).await;
    }
}

impl SandboxExecutor {
    /// The attempt, and its output if it has succeeded.
    pub(crate) async fn try_plugin(&self, spec: &AttemptSpec) -> (Attempt, Option<Json>) {
        let clock = self.parts.env.clock();
        self.call_once(spec).await.unwrap_or_else(|failure| {
            let mut attempt = history::attempt(clock.now(), Default::default(), 0, String::new());
            attempt.error = Some(failure);
            (attempt, None)
        })
    }

    async fn call_once(&self, unbound: &AttemptSpec) -> Result<(Attempt, Option<Json>), Failure> {
        let env = &self.parts.env;
        let spec = Arc::new(plugins::bind(&self.parts, &self.catalog, unbound).await?);
        let (Some(call), Some(export)) = (&spec.plugin, spec.callee.export()) else {
            unreachable!("it is of a plug-in")
        };
        let policy = env.policy();
        check_policy(&self.parts, &spec, &policy)?;
        let linked = self.link(export).await?;
        let _share = self.owner_share(&spec, &policy).await;
        let _slot = self.slots.acquire(env.id, linked.weight(), policy.limits.concurrency).await;
        let _memory = reserve_memory(&self.parts, &spec, Some(&linked), &policy).await;

        let host = Arc::new(TrialHost { parts: self.parts.clone(), key_prefix: owner_prefix(&call.path) });
        let context = AttemptContext { access: env.access(), run: "try".into(), spec: spec.clone(), host };
        let (started_at, began) = (env.clock().now(), env.clock().instant());
        let mut outcome = self.code.sandbox.call(&linked, &export.function, context).await;
        plugins::conform_output(&self.parts, &mut outcome, unbound.callee.output()).await;
        let mut attempt = history::attempt(started_at, env.clock().instant() - began, outcome.fuel, outcome.log);
        attempt.error = outcome.result.as_ref().err().cloned();
        attempt.calls = outcome.calls;
        Ok((attempt, outcome.result.ok()))
    }
}
