//! The parts at work without a host: over the memory store, a clock that never waits, and a mock executor.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;
use stepbox_core::history::{Run, RunStatus};
use stepbox_core::machine::{AttemptResult, Operation, Requester, Start};
use stepbox_core::policy::Policy;
use stepbox_core::protocol::AttemptStart;
use stepbox_sandbox::{Interfaces, Sandbox};
use stepbox_store::{ExpectedVersion, Fault, MemoryStore, RunId, RunStore};
use tempfile::TempDir;

use crate::catalog::Catalog;
use crate::catalog::code::CodeCache;
use crate::catalog::upload::UploadKind;
use crate::clock::Clock;
use crate::env::{HostEnv, TenantEnv};
use crate::error::Error;
use crate::executor::attempt_host::AttemptParts;
use crate::executor::contract::{Executor, FinishedAttempt, RunLink};
use crate::limits::quotas::Quotas;
use crate::metrics::Metrics;
use crate::runs::context::RunContext;
use crate::runs::operate::operate;
use crate::runs::start::{self, StartReceipt, Started};
use crate::runs::stored;
use crate::settings::{Mode, Settings};

const COMPONENT: &str = r#"(component
  (core module $m (func (export "f") (result i32) (i32.const 1)))
  (core instance $i (instantiate $m))
  (func (export "f") (result u32) (canon lift (core func $i "f"))))"#;

const FLOW: &str = "
name: flow
components: { c: '' }
steps: [{ id: pause, wait: { for: 3d } }, { id: call, uses: c.f }, { id: done, set: { n: '{steps.call}' } }]";

/// Jumps to the end of each sleep.
struct VirtualClock {
    began: (Timestamp, Instant),
    elapsed: Arc<Mutex<Duration>>,
}

impl Clock for VirtualClock {
    fn now(&self) -> Timestamp {
        self.began.0 + *self.elapsed.lock()
    }

    fn instant(&self) -> Instant {
        self.began.1 + *self.elapsed.lock()
    }

    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        let elapsed = self.elapsed.clone();
        async move {
            tokio::task::yield_now().await;
            *elapsed.lock() += duration;
        }
        .boxed()
    }
}

/// Answers 42 to everything.
#[derive(Default)]
struct MockExecutor {
    panics: AtomicBool,
    attempts: AtomicU32,
}

impl Executor for MockExecutor {
    fn execute(self: Arc<Self>, _: AttemptStart, _: RunLink) -> BoxFuture<'static, FinishedAttempt> {
        assert!(!self.panics.load(Ordering::SeqCst), "the executor was told to panic");
        self.attempts.fetch_add(1, Ordering::SeqCst);
        std::future::ready(FinishedAttempt::new(AttemptResult::cached(json!(42)))).boxed()
    }
}

struct Parts {
    runs: Arc<RunContext>,
    executor: Arc<MockExecutor>,
    _artifacts: TempDir,
}

impl Parts {
    async fn over(store: &Arc<MemoryStore>) -> Self {
        let artifacts = tempfile::tempdir().unwrap();
        let settings =
            Settings { mode: Mode::OnDemand, artifact_dir: Some(artifacts.path().into()), ..Settings::default() };
        let clock = VirtualClock { began: (Timestamp::now(), Instant::now()), elapsed: Arc::default() };
        let host = HostEnv::new(settings, store.clone(), Arc::new(clock)).await.unwrap();
        let env = TenantEnv::new(host, "acme", Policy::default().into()).await;
        let quotas = Arc::new(Quotas::load(env.clone()).await.unwrap());
        let code = CodeCache::new(Sandbox::new(16, Interfaces::default()).unwrap(), env.settings());
        let executor = Arc::new(MockExecutor::default());
        let catalog = Arc::new(Catalog::new(env.clone(), quotas.clone(), code.into()));
        let runs = RunContext::new(
            &AttemptParts::new(env, quotas),
            catalog,
            executor.clone(),
            Metrics::new().counters("acme"),
        );
        Self { runs: runs.into(), executor, _artifacts: artifacts }
    }

    async fn deployed_in(store: &Arc<MemoryStore>) -> Self {
        let parts = Self::over(store).await;
        parts
            .runs
            .catalog
            .upload("c", COMPONENT.as_bytes().into(), UploadKind::Plain, ExpectedVersion::ANY)
            .await
            .unwrap();
        parts.runs.catalog.deploy(FLOW, &[], ExpectedVersion::ANY).await.unwrap();
        parts
    }

    async fn start(&self) -> Result<(RunId, StartReceipt), Error> {
        let flow = self.runs.catalog.flows.newest("flow").await?;
        match start::start(&self.runs, flow, json!({}).into(), Start::default()).await? {
            Started::New(id, receipt) => Ok((id, receipt)),
            Started::Existing(_) | Started::Joined(_) => unreachable!("it has no key"),
        }
    }
}

#[tokio::test]
async fn a_crowd_of_runs_reads_their_flow_once_and_their_component_only_to_compile_it() {
    let store = Arc::new(MemoryStore::new());
    Parts::deployed_in(&store).await;
    let restarted = Parts::over(&store).await;
    let catalog = &restarted.runs.catalog;
    let before = (store.flow_reads(), store.component_reads());
    join_all((0..150).map(async |_| {
        let flow = catalog.flows.get("flow", Some(1)).await.unwrap();
        catalog.components.linked(&flow.flow.components["c"]).await.unwrap();
    }))
    .await;
    assert_eq!((store.flow_reads() - before.0, store.component_reads() - before.1), (1, 1));
}

#[tokio::test]
async fn a_run_waits_for_days_and_outlasts_an_outage_without_repeating_an_attempt() {
    let store = Arc::new(MemoryStore::new());
    let parts = Parts::deployed_in(&store).await;
    let (_, receipt) = parts.start().await.unwrap();
    store.fail_commits(5, Fault::Outage);
    let run = Run::from(*receipt.settled.await.unwrap());
    assert_eq!((run.status, &run.record["n"]), (RunStatus::Completed, &json!(42)));
    assert!(run.ended_at.unwrap() >= run.started_at + Duration::from_hours(72));
    assert_eq!(parts.executor.attempts.load(Ordering::SeqCst), 1);
}

#[tokio::test]
async fn an_outage_and_a_damaged_store_are_different_errors() {
    let store = Arc::new(MemoryStore::new());
    let parts = Parts::deployed_in(&store).await;
    store.fail_commits(1, Fault::Outage);
    assert!(matches!(parts.start().await, Err(Error::Unavailable(_))));
    store.fail_commits(1, Fault::Damage);
    let damaged = parts.start().await.unwrap_err();
    assert!(matches!(damaged, Error::Damaged { .. }) && std::error::Error::source(&damaged).is_some());
}

#[tokio::test]
async fn a_run_whose_driver_panics_is_parked_and_can_be_resumed() {
    let store = Arc::new(MemoryStore::new());
    let parts = Parts::deployed_in(&store).await;
    let runs = &parts.runs;
    parts.executor.panics.store(true, Ordering::SeqCst);
    let (id, _) = parts.start().await.unwrap();
    let mut watch = runs.events.watch(id);
    watch.changed().await.unwrap();
    let run = stored::unmasked(&runs.env, id, 0).await.unwrap().value;
    assert_eq!((run.status, &*run.error.unwrap().code), (RunStatus::Parked, "host-error"));

    parts.executor.panics.store(false, Ordering::SeqCst);
    operate(runs, id, Operation::Resume { upgrade: None, in_bulk: false }, Requester::default()).await.unwrap();
    while stored::version(&runs.env, id).await.unwrap().status != RunStatus::Completed {
        watch.changed().await.unwrap();
    }
    assert_eq!(parts.executor.attempts.load(Ordering::SeqCst), 1);
}

#[tokio::test]
async fn the_quotas_follow_the_store() {
    let store = Arc::new(MemoryStore::new());
    let runs = Parts::deployed_in(&store).await.runs;
    let stored = store.usage("acme").await.unwrap().bytes as u64;
    assert!(stored > (COMPONENT.len() + FLOW.len()) as u64);
    let mut policy = Policy::default();
    policy.limits.storage = stored + 10;
    runs.env.set_policy(policy.into()).await;
    assert!(runs.quotas.check_storage(9).is_ok());
    assert!(matches!(runs.quotas.check_storage(10), Err(Error::OverQuota { .. })));
}
