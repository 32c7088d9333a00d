//! Leads WASI's clocks, random values and polls through the tape.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use rand::rand_core::{Rng, TryRng};
use sha2::{Digest, Sha256};
use wasmtime::component::{Linker, Resource};
use wasmtime_wasi::p2::bindings::io::{poll, streams};
use wasmtime_wasi::p2::{DynOutputStream, DynPollable};
use wasmtime_wasi::{HostMonotonicClock, HostWallClock, WasiCtxBuilder};

use super::{Clock, Tape};
use crate::context::Attempt;
use crate::guest::{Guest, MAX_RANDOM_BYTES};

/// These must be the versions that wasmtime-wasi defines, or its own functions would stay in force.
const POLL: &str = "wasi:io/poll@0.2.12";
const STREAMS: &str = "wasi:io/streams@0.2.12";
const RANDOM_BYTES: [(&str, &str); 2] =
    [("wasi:random/random@0.2.12", "get-random-bytes"), ("wasi:random/insecure@0.2.12", "get-insecure-random-bytes")];

/// Where an instance's time and random values come from.
pub(crate) trait Chance: Send + Sync + 'static {
    fn seed(&self) -> [u8; 32];

    /// In nanoseconds.
    fn read_clock(&self, clock: Clock) -> u64;

    fn fill(&self, bytes: &mut [u8]);

    fn random(&self) -> u64 {
        let mut bytes = [0; 8];
        self.fill(&mut bytes);
        u64::from_le_bytes(bytes)
    }
}

impl Chance for Attempt {
    fn seed(&self) -> [u8; 32] {
        self.tape.seed()
    }

    fn read_clock(&self, clock: Clock) -> u64 {
        self.tape.read_clock(clock)
    }

    fn fill(&self, bytes: &mut [u8]) {
        self.tape.draw(|random| random.fill_bytes(bytes));
    }
}

struct Source<C>(Arc<C>);

pub(crate) fn take_chance_from<C: Chance>(wasi: &mut WasiCtxBuilder, chance: &Arc<C>) {
    let source = || Source(chance.clone());
    // It is hashed, since a guest's hash tables may give it away.
    let hash = Sha256::digest(chance.seed());
    let insecure_seed = hash.iter().take(16).fold(0, |seed, byte| seed << 8 | u128::from(*byte));
    wasi.wall_clock(source()).monotonic_clock(source());
    wasi.secure_random(source()).insecure_random(source()).insecure_random_seed(insecure_seed);
}

impl<C: Chance> HostWallClock for Source<C> {
    fn resolution(&self) -> Duration {
        Duration::from_nanos(1)
    }

    fn now(&self) -> Duration {
        Duration::from_nanos(self.0.read_clock(Clock::Wall))
    }
}

impl<C: Chance> HostMonotonicClock for Source<C> {
    fn resolution(&self) -> u64 {
        1
    }

    fn now(&self) -> u64 {
        self.0.read_clock(Clock::Monotonic)
    }
}

impl<C: Chance> TryRng for Source<C> {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        Ok(self.0.random() as u32)
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        Ok(self.0.random())
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        self.0.fill(bytes);
        Ok(())
    }
}

/// Replaces the functions whose answers depend on timing, and those that would draw random bytes one at a time.
pub(crate) fn link(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    linker.allow_shadowing(true);
    let mut instance = linker.instance(POLL)?;
    instance.func_wrap_async("poll", |mut store, (pollables,): (Vec<Resource<DynPollable>>,)| {
        Box::new(async move { Ok((poll_list(store.data_mut(), pollables).await?,)) })
    })?;
    instance.func_wrap_async("[method]pollable.block", |mut store, (pollable,): (Resource<DynPollable>,)| {
        Box::new(async move { poll_list(store.data_mut(), vec![pollable]).await.map(drop) })
    })?;
    instance.func_wrap_async("[method]pollable.ready", |mut store, (pollable,): (Resource<DynPollable>,)| {
        Box::new(async move { Ok((is_ready(store.data_mut(), pollable).await?,)) })
    })?;
    let mut instance = linker.instance(STREAMS)?;
    instance.func_wrap_async(
        "[method]output-stream.check-write",
        |mut store, (stream,): (Resource<DynOutputStream>,)| {
            Box::new(async move { Ok((check_write(store.data_mut(), stream).await?,)) })
        },
    )?;
    for (interface, function) in RANDOM_BYTES {
        linker.instance(interface)?.func_wrap(function, |store, (count,): (u64,)| {
            wasmtime::ensure!(
                count <= MAX_RANDOM_BYTES,
                "it asked for {count} random bytes at once, and the limit is {MAX_RANDOM_BYTES}"
            );
            let mut bytes = vec![0; count as usize];
            store.data().attempt.fill(&mut bytes);
            Ok((bytes,))
        })?;
    }
    linker.allow_shadowing(false);
    Ok(())
}

/// A response counts as there only once its pollable has been seen to be ready. So a replay waits for those that were
/// ready, and looks at no other.
async fn poll_list(guest: &mut Guest, pollables: Vec<Resource<DynPollable>>) -> wasmtime::Result<Vec<u32>> {
    if let Some(ready) = guest.attempt.tape.replayed_poll()? {
        for pollable in ready.iter().filter_map(|position| pollables.get(*position as usize)) {
            poll::HostPollable::block(&mut guest.table, Resource::new_borrow(pollable.rep())).await?;
        }
        return Ok(ready);
    }
    let ready = poll::Host::poll(&mut guest.table, pollables).await?;
    guest.attempt.tape.note_poll(&ready);
    Ok(ready)
}

async fn is_ready(guest: &mut Guest, pollable: Resource<DynPollable>) -> wasmtime::Result<bool> {
    if let Some(ready) = guest.attempt.tape.replayed_poll()? {
        if !ready.is_empty() {
            poll::HostPollable::block(&mut guest.table, pollable).await?;
        }
        return Ok(!ready.is_empty());
    }
    let is_ready = poll::HostPollable::ready(&mut guest.table, pollable).await?;
    note_readiness(&guest.attempt.tape, is_ready);
    Ok(is_ready)
}

/// A request's body has room once the task that sends it has taken what came before.
async fn check_write(
    guest: &mut Guest,
    stream: Resource<DynOutputStream>,
) -> wasmtime::Result<Result<u64, streams::StreamError>> {
    match guest.attempt.tape.replayed_poll()? {
        Some(ready) if ready.is_empty() => return Ok(Ok(0)),
        Some(_) => guest.table.get_mut(&stream)?.ready().await,
        None => {}
    }
    let room = streams::HostOutputStream::check_write(&mut guest.table, stream);
    note_readiness(&guest.attempt.tape, !matches!(room, Ok(0)));
    match room {
        Ok(room) => Ok(Ok(room)),
        Err(error) => Ok(Err(streams::Host::convert_stream_error(&mut guest.table, error)?)),
    }
}

fn note_readiness(tape: &Tape, is_ready: bool) {
    tape.note_poll(if is_ready { &[0] } else { &[] });
}
