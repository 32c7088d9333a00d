//! One attempt, beside wasmtime alone with the same pool.

use std::sync::Arc;
use std::time::Instant;

use serde_json::{Value, json};
use stepbox::Failure;
use stepbox_core::check::{Context, check};
use stepbox_core::flow::Callee;
use stepbox_core::flow::expr::InPlace;
use stepbox_core::kv::{Bytes, Scan};
use stepbox_core::machine::{AttemptSpec, Command, Env, Machine, Start, Storage};
use stepbox_sandbox::{Access, Artifacts, AttemptContext, AttemptHost, LinkedComponent, Sandbox, engine_config};
use stepbox_tests::{Said, guest_bytes};
use wasmtime::component::{Component, ComponentExportIndex, InstancePre, Linker};
use wasmtime::{Engine, Store};

use crate::builds::take_turns;
use crate::report::Report;
use crate::{Plan, median};

const SLOTS: u32 = 512;
const ROUNDS: u32 = 100_000_000;

/// The guests here have no effects.
struct NoEffects;

#[async_trait::async_trait]
impl AttemptHost for NoEffects {
    async fn get(&self, _: &str) -> Result<Option<Bytes>, Failure> {
        Ok(None)
    }
    async fn keys(&self, _: &Scan) -> Result<Vec<String>, Failure> {
        Ok(Vec::new())
    }
    fn has_room(&self) -> bool {
        true
    }
    async fn intend(&self, _: &str, _: &str) -> Result<(), Failure> {
        Ok(())
    }
    fn withdraw(&self, _: &str, _: &str) {}
}

/// A guest, ready to be called through Stepbox's sandbox.
struct SandboxedGuest {
    sandbox: Sandbox,
    loaded: LinkedComponent,
    access: Arc<Access>,
    spec: Arc<AttemptSpec>,
}

impl SandboxedGuest {
    fn new(guest: &str, function: &str, input: Value) -> Self {
        let sandbox = Sandbox::new(SLOTS, Default::default()).expect("a sandbox");
        let bytes = guest_bytes(guest);
        let signature = Arc::new(stepbox_sandbox::inspect(&bytes, sandbox.interfaces()).expect("a component"));
        let artifacts = Artifacts::new(stepbox_tests::artifacts().join("bench"), &sandbox);
        artifacts
            .store(&signature.digest, &stepbox_sandbox::compile(&bytes).expect("it compiles"))
            .expect("it is cached");
        let loaded = artifacts.load(&sandbox, &signature).expect("it is there").expect("it links");
        let context = Context { components: [("g".into(), Ok(signature))].into(), ..Context::default() };
        let flow = check(
            &format!("name: x\ncomponents: {{ g: '' }}\nsteps: [{{ id: a, uses: g.{function}, with: '{{input}}' }}]"),
            &context,
        )
        .flow
        .expect("a flow");
        let policy = Arc::new(stepbox_core::policy::Policy::default());
        let now = jiff::Timestamp::now();
        let advance = Machine::start(flow, input, Start::default(), now).advance(&Env {
            now,
            policy: &policy,
            public_url: "",
            storage: Storage::HasRoom,
            long_work: &InPlace,
        });
        let Command::Attempt(spec) = advance.commands[0].clone() else { unreachable!("the flow begins with a call") };
        Self { sandbox, loaded, access: Access::new("bench".into(), policy, None).into(), spec }
    }

    async fn call(&self) -> u64 {
        let Callee::Function(export) = &self.spec.callee else { unreachable!("the flow begins with a call") };
        let context = AttemptContext {
            access: self.access.clone(),
            run: "run".into(),
            spec: self.spec.clone(),
            host: Arc::new(NoEffects),
        };
        self.sandbox
            .call(&self.loaded, &export.function, context)
            .await
            .result
            .ok()
            .and_then(|output| output.as_u64())
            .expect("a number")
    }
}

fn bare(guest: &str, function: &str, fuel: bool) -> wasmtime::Result<(InstancePre<()>, ComponentExportIndex)> {
    let engine = Engine::new(engine_config(Some(SLOTS)).consume_fuel(fuel))?;
    let wrapped =
        wit_component::ComponentEncoder::default().module(&guest_bytes(guest)).and_then(|mut encoder| encoder.encode());
    let component = Component::from_binary(&engine, &wrapped.expect("it carries its WIT"))?;
    let mut linker = Linker::new(&engine);
    linker.define_unknown_imports_as_traps(&component)?;
    Ok((linker.instantiate_pre(&component)?, component.get_export_index(None, function).expect("the function")))
}

/// The mean of `times` calls, in microseconds.
async fn timed(times: u32, expected: u64, call: impl AsyncFn() -> wasmtime::Result<u64>) -> f64 {
    let began = Instant::now();
    for _ in 0..times {
        assert_eq!(call().await.expect("the call succeeds"), expected);
    }
    began.elapsed().as_secs_f64() * 1e6 / f64::from(times)
}

/// Measures this build. [`compare`] reads what it prints, also from older builds, so the labels must stay.
pub(crate) async fn run() {
    one_attempt().await;
    cpu_bound_guest().await;
}

/// An attempt is measured within a process, so each build's own `bench` does it.
pub(crate) fn compare(plan: &Plan) -> Report {
    let mut report = Report::new("the sandbox");
    for build in take_turns(plan.builds.all(), plan.full_or_short(5, 3)) {
        let output = Said::of(&mut build.bench(&["attempt"])).exits(0).out;
        for (label, unit) in [("one attempt", "µs"), ("a CPU-bound guest", "ms")] {
            let rest = output.lines().find_map(|line| line.strip_prefix(label)?.strip_prefix(": "));
            let figure = rest.and_then(|rest| rest.split(' ').next()?.parse().ok());
            let figure = figure.unwrap_or_else(|| panic!("no figure for {label} in {output}"));
            report.add(build, &format!("{label}, {unit}"), figure);
        }
    }
    report
}

async fn one_attempt() {
    let sandboxed = SandboxedGuest::new("add", "add-one", json!({ "n": 1 }));
    let (pre, export) = bare("add", "add-one", true).expect("it loads");
    let new_store = || -> wasmtime::Result<Store<()>> {
        let mut store = Store::new(pre.engine(), ());
        store.set_fuel(u64::MAX)?;
        Ok(store)
    };
    let call_blocking = async || {
        let mut store = new_store()?;
        let function = pre.instantiate(&mut store)?.get_typed_func::<(u32,), (u32,)>(&mut store, export)?;
        let (sum,) = function.call(&mut store, (1,))?;
        Ok(sum.into())
    };
    let call_yielding = async || {
        let mut store = new_store()?;
        store.fuel_async_yield_interval(Some(250_000))?;
        let function = pre.instantiate_async(&mut store).await?.get_typed_func::<(u32,), (u32,)>(&mut store, export)?;
        let (sum,) = function.call_async(&mut store, (1,)).await?;
        Ok(sum.into())
    };
    let [mut own, mut yielding, mut blocking] = [const { Vec::new() }; 3];
    for _ in 0..31 {
        own.push(timed(3000, 2, async || Ok(sandboxed.call().await)).await);
        yielding.push(timed(3000, 2, call_yielding).await);
        blocking.push(timed(3000, 2, call_blocking).await);
    }
    let [own, yielding, blocking] = [own, yielding, blocking].map(median);
    println!("one attempt: {own:.2} µs");
    println!("  bare wasmtime, able to yield as Stepbox's is: {yielding:.2} µs, so {:.2} times", own / yielding);
    println!("  bare wasmtime, blocking its thread: {blocking:.2} µs, so {:.2} times", own / blocking);
}

async fn cpu_bound_guest() {
    let sandboxed = SandboxedGuest::new("probe", "crunch", json!({ "rounds": ROUNDS, "then-trap": false }));
    let (pre, export) = bare("probe", "crunch", false).expect("it loads");
    let call_unmetered = async || {
        let mut store = Store::new(pre.engine(), ());
        let function = pre.instantiate(&mut store)?.get_typed_func::<(u32, bool), (u64,)>(&mut store, export)?;
        let (result,) = function.call(&mut store, (ROUNDS, false))?;
        Ok(result)
    };
    let expected = sandboxed.call().await;
    let [mut own, mut unmetered] = [const { Vec::new() }; 2];
    for _ in 0..9 {
        own.push(timed(1, expected, async || Ok(sandboxed.call().await)).await);
        unmetered.push(timed(1, expected, call_unmetered).await);
    }
    let [own, unmetered] = [own, unmetered].map(|microseconds| median(microseconds) / 1000.0);
    println!("a CPU-bound guest: {own:.0} ms, and {unmetered:.0} ms unmetered, so {:.2} times", own / unmetered);
}
