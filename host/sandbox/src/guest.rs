//! The host's side of one instance: its WASI state, and the limits on its memory and its time in host calls.

use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use stepbox_core::units::show_size;
use wasmtime::component::ResourceTable;
use wasmtime::{CallHook, CallHookHandler, ResourceLimiter, StoreContextMut};
use wasmtime_wasi::{WasiCtx, WasiCtxBuilder, WasiCtxView, WasiView};
use wasmtime_wasi_http::{WasiHttpCtx, WasiHttpCtxView, WasiHttpView};

use crate::context::Attempt;
use crate::effects::{blobs, fetch, kv, stages};
use crate::log::Log;
use crate::tape::Stopped;
use crate::tape::wasi::{Chance, take_chance_from};

/// Streams, pollables, header sets and the like that an instance may hold at once.
const MAX_HOST_RESOURCES: usize = 1000;
pub(crate) const MAX_RANDOM_BYTES: u64 = 1 << 20;
pub(crate) const MAX_HEADER_BYTES: usize = 32 << 10;
/// How long a guest may keep its thread through host calls, which burn no fuel.
const MAX_TIME_WITHOUT_YIELD: Duration = Duration::from_millis(1);

/// The data of an instance's `Store`.
pub(crate) struct Guest {
    pub attempt: Arc<Attempt>,
    pub memory: MemoryLimit,
    pub kv: kv::KeyView,
    pub stages: stages::AddedSteps,
    pub blobs: blobs::OpenBlobs,
    /// Made on first use, since most guests never ask.
    pub wasi: Option<Box<WasiCtx>>,
    http: WasiHttpCtx,
    pub fetch: fetch::Hooks,
    pub table: ResourceTable,
    last_yield: Instant,
}

impl Guest {
    pub(crate) fn new(attempt: Arc<Attempt>) -> Self {
        let mut table = ResourceTable::new();
        table.set_max_capacity(MAX_HOST_RESOURCES);
        let mut http = WasiHttpCtx::new();
        http.set_field_size_limit(MAX_HEADER_BYTES);
        Self {
            memory: MemoryLimit::new(attempt.context.spec.limits.memory),
            kv: kv::KeyView::new(attempt.context.spec.callee.isolation()),
            stages: stages::AddedSteps::default(),
            blobs: blobs::OpenBlobs::default(),
            wasi: None,
            http,
            fetch: fetch::Hooks::new(attempt.clone()),
            table,
            last_yield: Instant::now(),
            attempt,
        }
    }
}

/// WASI with nothing behind it: no directories, sockets, name look-ups, environment or input.
pub(crate) fn isolated_wasi(log: &Log, chance: &Arc<impl Chance>) -> WasiCtxBuilder {
    let mut wasi = WasiCtx::builder();
    take_chance_from(&mut wasi, chance);
    wasi.stdout(log.clone()).stderr(log.clone()).max_random_size(MAX_RANDOM_BYTES);
    wasi.allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false);
    wasi
}

impl WasiView for Guest {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        let ctx = self.wasi.get_or_insert_with(|| Box::new(isolated_wasi(&self.attempt.log, &self.attempt).build()));
        WasiCtxView { ctx, table: &mut self.table }
    }
}

impl WasiHttpView for Guest {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        WasiHttpCtxView { hooks: &mut self.fetch, table: &mut self.table, ctx: &mut self.http }
    }
}

/// Bounds the sum of an instance's memories and tables.
pub(crate) struct MemoryLimit {
    used: u64,
    limit: u64,
}

#[derive(Debug, thiserror::Error)]
#[error("the guest needs at least {} of memory, and its limit is {}", show_size(*.needed), show_size(*.limit))]
pub(crate) struct OutOfMemory {
    needed: u64,
    limit: u64,
}

impl MemoryLimit {
    pub(crate) fn new(limit: u64) -> Self {
        Self { used: 0, limit }
    }

    /// Whether a memory or table may grow, within its own declared `maximum`. Sizes are in units of `unit_bytes`.
    ///
    /// Past the limit it traps, so that the cause is named. A refused growth would surface as some abort in the guest.
    fn grow(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
        unit_bytes: u64,
    ) -> wasmtime::Result<bool> {
        let added_bytes = (desired.saturating_sub(current) as u64).saturating_mul(unit_bytes);
        let needed = self.used.saturating_add(added_bytes);
        if needed > self.limit {
            return Err(OutOfMemory { needed, limit: self.limit }.into());
        }
        let allowed = maximum.is_none_or(|maximum| desired <= maximum);
        if allowed {
            self.used = needed;
        }
        Ok(allowed)
    }
}

impl ResourceLimiter for MemoryLimit {
    fn memory_growing(&mut self, current: usize, desired: usize, maximum: Option<usize>) -> wasmtime::Result<bool> {
        self.grow(current, desired, maximum, 1)
    }

    fn table_growing(&mut self, current: usize, desired: usize, maximum: Option<usize>) -> wasmtime::Result<bool> {
        self.grow(current, desired, maximum, size_of::<usize>() as u64)
    }
}

/// Makes a guest yield that spends its time in host calls, where fuel would never make it. It also ends a replay that has stopped.
pub(crate) struct YieldInHostCalls;

#[async_trait]
impl CallHookHandler<Guest> for YieldInHostCalls {
    async fn handle_call_event(&self, mut store: StoreContextMut<'_, Guest>, event: CallHook) -> wasmtime::Result<()> {
        if !matches!(event, CallHook::ReturningFromHost) {
            return Ok(());
        }
        if store.data().attempt.tape.player().is_some_and(|player| player.lock().stopped().is_some()) {
            return Err(Stopped.into());
        }
        if store.data().last_yield.elapsed() > MAX_TIME_WITHOUT_YIELD {
            yield_once().await;
            store.data_mut().last_yield = Instant::now();
        }
        Ok(())
    }
}

/// Lets the executor run its other tasks and timers before this one goes on.
pub async fn yield_once() {
    let mut has_yielded = false;
    std::future::poll_fn(|context| {
        if has_yielded {
            return Poll::Ready(());
        }
        has_yielded = true;
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
