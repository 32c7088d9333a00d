//! The host's side of one instance: who it works for, and the caps on what it may make the host hold.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Poll;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use stepbox_core::failure::Failure;
use stepbox_core::kv::{Bytes, Scan};
use stepbox_core::machine::AttemptSpec;
use stepbox_core::units::show_size;
use wasmtime::component::ResourceTable;
use wasmtime::{CallHook, CallHookHandler, ResourceLimiter, StoreContextMut};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};
use wasmtime_wasi_http::{WasiHttpCtx, WasiHttpCtxView, WasiHttpView};

use crate::access::Access;
use crate::effects::{fetch, kv, stages};
use crate::log::Log;

/// Streams, pollables, header sets and the like that an instance may hold at once.
const MAX_HOST_RESOURCES: usize = 1000;
const MAX_RANDOM_BYTES: u64 = 1 << 20;
pub(crate) const MAX_HEADER_BYTES: usize = 32 << 10;
/// How long a guest may keep its thread through host calls, which burn no fuel.
const HOST_SLICE: Duration = Duration::from_millis(1);

/// What an attempt needs from the run that it belongs to.
#[async_trait]
pub trait AttemptHost: Send + Sync {
    async fn get(&self, key: &str) -> Result<Option<Bytes>, Failure>;
    async fn keys(&self, scan: &Scan) -> Result<Vec<String>, Failure>;
    /// Whether the tenant may store more.
    fn has_room(&self) -> bool;
    /// Returns once the intent to make this write is on disk.
    async fn intend(&self, effect: &str, target: &str) -> Result<(), Failure>;
    /// Says that an intended write is known not to have happened.
    fn withdraw(&self, effect: &str, target: &str);
}

/// All that one attempt is told.
pub struct AttemptContext {
    pub access: Arc<Access>,
    pub run: Arc<str>,
    pub spec: Arc<AttemptSpec>,
    pub host: Arc<dyn AttemptHost>,
}

/// What the effects of one attempt share.
pub(crate) struct Attempt {
    pub context: AttemptContext,
    pub log: Log,
    pub deadline: Instant,
    held: AtomicU64,
    requests: Mutex<HashMap<[u8; 8], u32>>,
}

impl Attempt {
    pub(crate) fn new(context: AttemptContext) -> Arc<Self> {
        let (log, deadline) =
            (Log::new(context.access.policy().limits.log), Instant::now() + context.spec.limits.timeout);
        Arc::new(Self { context, log, deadline, held: AtomicU64::new(0), requests: Mutex::default() })
    }

    pub(crate) fn payload_limit(&self) -> u64 {
        self.context.access.policy().limits.payload
    }

    /// Refuses `what` if it is larger than a payload may be.
    pub(crate) fn payload(&self, what: &str, bytes: usize) -> Result<(), Failure> {
        let limit = self.payload_limit();
        if bytes as u64 > limit {
            return Err(Failure::permanent(
                "too-large",
                format!("{what} is larger than the {limit} bytes that `limits.payload` allows"),
            ));
        }
        Ok(())
    }

    /// Counts bytes that the host keeps for the guest until the attempt ends.
    pub(crate) fn hold(&self, bytes: usize) -> Result<(), Failure> {
        let limit = self.context.access.policy().limits.gathered();
        // The constant stands for the bookkeeping, so that many empty things count too.
        if self.held.fetch_add(bytes as u64 + 128, Ordering::Relaxed) + bytes as u64 > limit {
            let message = format!(
                "the attempt has read and written more than {}, which is 16 times `limits.payload`",
                show_size(limit)
            );
            return Err(Failure::permanent("too-large", message));
        }
        Ok(())
    }

    /// A key that is the same for the same request in the next attempt, and differs for each within this one.
    pub(crate) fn request_key(&self, request: &[&[u8]]) -> Result<String, Failure> {
        self.hold(0)?;
        let hash = request
            .iter()
            .fold(Sha256::new(), |hash, part| hash.chain_update((part.len() as u64).to_le_bytes()).chain_update(part));
        let mut short = [0; 8];
        short.copy_from_slice(&hash.finalize()[..8]);
        let times = *self.requests.lock().entry(short).and_modify(|times| *times += 1).or_insert(1);
        Ok(format!("{}-{}-{times}", self.context.spec.idempotency_key, hex::encode(short)))
    }
}

pub(crate) struct Guest {
    pub attempt: Arc<Attempt>,
    pub memory: MemoryLimit,
    pub kv: kv::Keys,
    pub stages: stages::Additions,
    /// Made on first use, since most guests never ask.
    wasi: Option<Box<WasiCtx>>,
    http: WasiHttpCtx,
    fetch: fetch::Hooks,
    table: ResourceTable,
    last_yield: Instant,
}

impl Guest {
    pub(crate) fn new(attempt: Arc<Attempt>, kv: kv::Keys) -> Self {
        let (mut table, mut http) = (ResourceTable::new(), WasiHttpCtx::new());
        table.set_max_capacity(MAX_HOST_RESOURCES);
        http.set_field_size_limit(MAX_HEADER_BYTES);
        Self {
            memory: MemoryLimit { used: 0, limit: attempt.context.spec.limits.memory },
            kv,
            stages: stages::Additions::default(),
            wasi: None,
            http,
            fetch: fetch::Hooks::new(attempt.clone()),
            table,
            last_yield: Instant::now(),
            attempt,
        }
    }
}

impl WasiView for Guest {
    /// WASI with nothing behind it: no directories, sockets, name look-ups, environment or input.
    fn ctx(&mut self) -> WasiCtxView<'_> {
        let log = &self.attempt.log;
        let ctx = self.wasi.get_or_insert_with(|| {
            let mut wasi = WasiCtx::builder();
            wasi.stdout(log.clone()).stderr(log.clone()).max_random_size(MAX_RANDOM_BYTES);
            Box::new(wasi.allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false).build())
        });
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
    /// Traps, so that the cause is named. A refused growth would surface as some abort inside the guest.
    fn grow(&mut self, current: usize, desired: usize, maximum: Option<usize>, unit: u64) -> wasmtime::Result<bool> {
        let needed = self.used.saturating_add((desired.saturating_sub(current) as u64).saturating_mul(unit));
        if needed > self.limit {
            return Err(OutOfMemory { needed, limit: self.limit }.into());
        }
        let allowed = maximum.is_none_or(|maximum| desired <= maximum);
        self.used = if allowed { needed } else { self.used };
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

/// Makes a guest yield that spends its time in host calls, where fuel would never make it.
pub(crate) struct YieldInHostCalls;

#[async_trait]
impl CallHookHandler<Guest> for YieldInHostCalls {
    async fn handle_call_event(&self, mut store: StoreContextMut<'_, Guest>, event: CallHook) -> wasmtime::Result<()> {
        if matches!(event, CallHook::ReturningFromHost) && store.data().last_yield.elapsed() > HOST_SLICE {
            let mut yielded = false;
            std::future::poll_fn(|cx| {
                if std::mem::replace(&mut yielded, true) {
                    return Poll::Ready(());
                }
                cx.waker().wake_by_ref();
                Poll::Pending
            })
            .await;
            store.data_mut().last_yield = Instant::now();
        }
        Ok(())
    }
}
