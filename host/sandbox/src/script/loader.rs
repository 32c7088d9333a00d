//! Runs a script's top level: once, in a sandbox, within limits, and with no effect.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use parking_lot::Mutex;
use rand::rngs::ChaCha12Rng;
use rand::{Rng, SeedableRng};
use stepbox_core::diagnostic::Diagnostic;
use stepbox_core::failure::Failure;
use stepbox_core::recording::TopLevel;
use stepbox_core::text::quote;
use stepbox_core::units::show_size;
use wasmtime::component::{ComponentNamedList, Instance, InstancePre, Lift, Lower, ResourceTable, WasmList};
use wasmtime::{Engine, Store, Trap};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};

use super::archive::Script;
use super::engine::{HOST_INTERFACE, Reply, Request, pure_linker, unusable_engine};
use super::functions;
use super::loaded::LoadedScript;
use super::snapshot::{self, Snapshot};
use crate::binary::invalid_component;
use crate::engine::{engine_config, map_artifact};
use crate::guest::{MemoryLimit, OutOfMemory, isolated_wasi};
use crate::log::Log;
use crate::tape::Clock;
use crate::tape::wasi::Chance;

/// For reading the files, and again for the top level. It lasts for some ten seconds.
const FUEL: u64 = 40_000_000_000;
const MAX_MEMORY: u64 = 256 << 20;
/// Each attempt copies it.
const MAX_SNAPSHOT: u64 = 64 << 20;
/// Fuel does not bound the time that is spent in calls to the host.
const MAX_TIME: Duration = Duration::from_secs(120);

/// How far the top level's clock moves with each reading, in nanoseconds.
const TICK: u64 = 10_000;
const ONCE: &str = "the top level runs once, when the script is uploaded: move this into a function";

/// The clock and the random values of a top level. Both follow from its [`TopLevel`] alone.
struct TopLevelChance {
    top_level: TopLevel,
    elapsed: AtomicU64,
    random: Mutex<ChaCha12Rng>,
}

impl Chance for TopLevelChance {
    fn seed(&self) -> [u8; 32] {
        self.top_level.seed
    }

    fn read_clock(&self, clock: Clock) -> u64 {
        let elapsed = self.elapsed.fetch_add(TICK, Ordering::Relaxed);
        match clock {
            Clock::Wall => self.top_level.time.saturating_add(elapsed),
            Clock::Monotonic => elapsed,
        }
    }

    fn fill(&self, bytes: &mut [u8]) {
        self.random.lock().fill_bytes(bytes);
    }
}

/// The host's side of an instance that loads a script.
struct Loading {
    chance: Arc<TopLevelChance>,
    memory: MemoryLimit,
    wasi: WasiCtx,
    table: ResourceTable,
}

impl WasiView for Loading {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.table }
    }
}

/// Loads scripts into one engine. Once it is open it needs no file.
pub struct Loader {
    instances: InstancePre<Loading>,
}

impl Loader {
    /// `artifact` is an engine's native code, which [`crate::Artifacts`] has verified.
    pub fn open(artifact: &Path) -> Result<Self, Diagnostic> {
        let engine = Engine::new(&engine_config(None)).map_err(unusable_engine)?;
        let component = map_artifact(&engine, artifact)?;
        let link = || {
            let mut linker = pure_linker::<Loading>(&engine)?;
            let mut host = linker.instance(HOST_INTERFACE)?;
            host.func_wrap("now", |store, (): ()| Ok((store.data().chance.read_clock(Clock::Wall),)))?;
            host.func_wrap("random", |store, (): ()| Ok((store.data().chance.random(),)))?;
            host.func_wrap("perform", |_, (operation, ..): Request| Ok((perform_at_top_level(&operation),)))?;
            linker.instantiate_pre(&component)
        };
        Ok(Self { instances: link().map_err(unusable_engine)? })
    }

    pub fn load(&self, script: Script) -> Result<LoadedScript, Diagnostic> {
        let time = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        self.load_with(script, TopLevel { seed: rand::random(), time })
    }

    pub fn load_with(&self, script: Script, top_level: TopLevel) -> Result<LoadedScript, Diagnostic> {
        // On a thread of its own, since the caller's may belong to another runtime.
        let load = || {
            // WASI's timers need a runtime to be made. It is never driven, since nothing here may wait.
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_time().build().map_err(unusable_engine)?;
            let _entered = runtime.enter();
            let loaded = self.compile_and_run(script, top_level).now_or_never();
            loaded.unwrap_or_else(|| Err(invalid_component("its top level waits", ONCE)))
        };
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().spawn_scoped(scope, load).map_err(unusable_engine)?;
            thread.join().map_err(|_| unusable_engine("loading it panicked"))?
        })
    }

    async fn compile_and_run(&self, script: Script, top_level: TopLevel) -> Result<LoadedScript, Diagnostic> {
        let refuse = |message: String| invalid_component(message, "fix the script");
        // In an instance of its own, so that the snapshot holds no syntax trees.
        let mut compiling = self.instantiate(top_level).await?;
        let files: Vec<_> = script.files.into_iter().collect();
        let compiled: Result<(String, Vec<u8>), String> = compiling.call("compile", (script.entry, files)).await?;
        let (effects, program) = compiled.map_err(refuse)?;
        drop(compiling);

        let mut loaded = self.instantiate(top_level).await?;
        let functions: Result<String, String> = loaded.call("load", (program,)).await?;
        let description = functions::describe(&effects, &functions.map_err(refuse)?, script.engine).map_err(refuse)?;

        // A handle in the snapshot would mean nothing to a later instance.
        if !loaded.store.data().table.is_empty() {
            return Err(invalid_component("its top level opens a stream or a socket", ONCE));
        }

        let mut fresh = self.instantiate(top_level).await?;
        let snapshot = Snapshot::of_changes(fresh.memory().await?, loaded.memory().await?);
        if snapshot.size() > MAX_SNAPSHOT {
            let (size, limit) = (show_size(snapshot.size()), show_size(MAX_SNAPSHOT));
            let message = format!("its files and its top level leave {size} in memory, and the limit is {limit}");
            return Err(invalid_component(message, "use fewer packages, or keep less at the top level"));
        }
        Ok(LoadedScript { description: description.to_json(), snapshot, top_level })
    }

    async fn instantiate(&self, top_level: TopLevel) -> Result<LoadingInstance, Diagnostic> {
        let random = ChaCha12Rng::from_seed(top_level.seed).into();
        let chance = Arc::new(TopLevelChance { top_level, elapsed: AtomicU64::new(0), random });
        let wasi = isolated_wasi(&Log::new(0), &chance).build();
        let state = Loading { memory: MemoryLimit::new(MAX_MEMORY), wasi, table: ResourceTable::new(), chance };
        let mut store = Store::new(self.instances.engine(), state);
        store.limiter(|state| &mut state.memory);
        store.set_fuel(FUEL).map_err(unusable_engine)?;
        store.set_hostcall_fuel(MAX_MEMORY as usize);
        store.set_max_component_handles(crate::attempt::MAX_HANDLES);
        let deadline = Instant::now() + MAX_TIME;
        store.call_hook(move |_, _| if Instant::now() < deadline { Ok(()) } else { Err(Trap::OutOfFuel.into()) });
        let instance = self.instances.instantiate_async(&mut store).await.map_err(unusable_engine)?;
        Ok(LoadingInstance { store, instance })
    }
}

struct LoadingInstance {
    store: Store<Loading>,
    instance: Instance,
}

impl LoadingInstance {
    async fn call<P, R>(&mut self, name: &str, params: P) -> Result<R, Diagnostic>
    where
        P: ComponentNamedList + Lower + Send + Sync,
        R: Lift + Send + Sync + 'static,
    {
        let function = self.instance.get_typed_func::<P, (R,)>(&mut self.store, name).map_err(unusable_engine)?;
        let (result,) = function.call_async(&mut self.store, params).await.map_err(|error| explain(&error))?;
        Ok(result)
    }

    async fn memory(&mut self) -> Result<&[u8], Diagnostic> {
        let memory: WasmList<u8> = self.call(snapshot::READ, ()).await?;
        Ok(memory.as_le_slice(&self.store))
    }
}

fn explain(error: &wasmtime::Error) -> Diagnostic {
    let message = if let Some(out_of_memory) = error.downcast_ref::<OutOfMemory>() {
        format!("it cannot be loaded: {out_of_memory}")
    } else if error.downcast_ref::<Trap>() == Some(&Trap::OutOfFuel) {
        format!("it does not load within a fuel of {FUEL} and {} seconds", MAX_TIME.as_secs())
    } else {
        format!("it crashed while it was loaded: {}", error.root_cause())
    };
    invalid_component(message, "do less at its top level, which runs when the script is uploaded")
}

/// What the top level logs belongs to no attempt, and is dropped.
fn perform_at_top_level(operation: &str) -> Reply {
    if operation == "context.log" {
        return Ok(("null".into(), Vec::new()));
    }
    let failure = Failure::defect("denied", format!("{} is not offered here; {ONCE}", quote(operation)));
    Err(serde_json::json!(failure).to_string())
}
