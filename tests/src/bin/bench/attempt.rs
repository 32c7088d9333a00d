//! One attempt, beside wasmtime alone with the same pool.

use std::sync::Arc;
use std::time::Instant;

use serde_json::{Value, json};
use stepbox::Failure;
use stepbox_core::check::{Context, check};
use stepbox_core::flow::Callee;
use stepbox_core::kv::{Bytes, Scan};
use stepbox_core::machine::{AttemptSpec, Command, Env, Machine, Start};
use stepbox_sandbox::{Access, Artifacts, AttemptContext, AttemptHost, LinkedComponent, Sandbox, engine_config};
use stepbox_tests::guest_bytes;
use wasmtime::component::{Component, ComponentExportIndex, InstancePre, Linker};
use wasmtime::{Engine, Store};

use crate::median;

const SLOTS: u32 = 512;
const ROUNDS: u32 = 100_000_000;

/// The guests here have no effects.
struct Idle;

#[async_trait::async_trait]
impl AttemptHost for Idle {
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

struct Ours {
    sandbox: Sandbox,
    loaded: LinkedComponent,
    access: Arc<Access>,
    spec: Arc<AttemptSpec>,
}

impl Ours {
    fn new(guest: &str, function: &str, input: Value) -> Self {
        let (sandbox, bytes) = (Sandbox::new(SLOTS, Default::default()).expect("a sandbox"), guest_bytes(guest));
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
        let (policy, now) = (Arc::new(stepbox_core::policy::Policy::default()), jiff::Timestamp::now());
        let advance =
            Machine::start(flow, input, Start::default(), now).advance(&Env { now, policy: &policy, public_url: "" });
        let Command::Attempt(spec) = advance.commands[0].clone() else { unreachable!("the flow begins with a call") };
        Self { sandbox, loaded, access: Access::new("bench".into(), policy, None).into(), spec }
    }

    async fn call(&self) -> u64 {
        let Callee::Function(export) = &self.spec.callee else { unreachable!("the flow begins with a call") };
        let context = AttemptContext {
            access: self.access.clone(),
            run: "run".into(),
            spec: self.spec.clone(),
            host: Arc::new(Idle),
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
    let (component, mut linker) =
        (Component::from_binary(&engine, &wrapped.expect("it carries its WIT"))?, Linker::new(&engine));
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

pub(crate) async fn run() {
    let (ours, (pre, export)) =
        (Ours::new("add", "add-one", json!({ "n": 1 })), bare("add", "add-one", true).expect("it loads"));
    let store = || {
        let mut store = Store::new(pre.engine(), ());
        store.set_fuel(u64::MAX).map(|()| store)
    };
    let blocking = async || {
        let mut store = store()?;
        Ok(pre
            .instantiate(&mut store)?
            .get_typed_func::<(u32,), (u32,)>(&mut store, export)?
            .call(&mut store, (1,))?
            .0
            .into())
    };
    let yielding = async || {
        let mut store = store()?;
        store.fuel_async_yield_interval(Some(250_000))?;
        let function = pre.instantiate_async(&mut store).await?.get_typed_func::<(u32,), (u32,)>(&mut store, export)?;
        Ok(function.call_async(&mut store, (1,)).await?.0.into())
    };
    let mut rounds = Vec::new();
    for _ in 0..31 {
        rounds.push([
            timed(3000, 2, async || Ok(ours.call().await)).await,
            timed(3000, 2, yielding).await,
            timed(3000, 2, blocking).await,
        ]);
    }
    let [own, yielding, blocking] = std::array::from_fn(|n| median(rounds.iter().map(|round| round[n]).collect()));
    println!("one attempt: {own:.1} µs");
    println!("  bare wasmtime, able to yield as Stepbox's is: {yielding:.1} µs, so {:.2} times", own / yielding);
    println!("  bare wasmtime, blocking its thread: {blocking:.1} µs, so {:.2} times", own / blocking);

    let (ours, (pre, export)) = (
        Ours::new("probe", "crunch", json!({ "rounds": ROUNDS, "then-trap": false })),
        bare("probe", "crunch", false).expect("it loads"),
    );
    let unmetered = async || {
        let mut store = Store::new(pre.engine(), ());
        Ok(pre
            .instantiate(&mut store)?
            .get_typed_func::<(u32, bool), (u64,)>(&mut store, export)?
            .call(&mut store, (ROUNDS, false))?
            .0)
    };
    let (expected, mut rounds) = (ours.call().await, Vec::new());
    for _ in 0..9 {
        rounds.push([timed(1, expected, async || Ok(ours.call().await)).await, timed(1, expected, unmetered).await]);
    }
    let [own, unmetered] = std::array::from_fn(|n| median(rounds.iter().map(|round| round[n] / 1000.0).collect()));
    println!("a CPU-bound guest: {own:.0} ms, and {unmetered:.0} ms unmetered, so {:.2} times", own / unmetered);
}
