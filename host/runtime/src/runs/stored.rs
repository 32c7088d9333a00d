//! Reads a run as it was last committed, within the tenant's memory.

use std::ops::Range;

use stepbox_core::history::{ExactRun, ExactVisit};
use stepbox_core::machine::Machine;
use stepbox_core::protocol::StoredVersion;
use stepbox_core::recording::Recording;
use stepbox_core::stored::{Contents, Needs, full_size};
use stepbox_core::text::quote;
use stepbox_store::{Assembly, RunId, StoredRun, StoredVisit};

use super::answer::Answer;
use crate::account::SMALL;
use crate::account::memory::{Lane, Reservation};
use crate::env::TenantEnv;
use crate::error::{Error, Result};
use crate::mask::masked;

/// The most runs, or entries of a history, in one answer.
pub(crate) const PAGE: u32 = 1000;
/// What a byte of a row may take once it is parsed. Most take far less, and a few twice as much.
const PARSED_BYTES: u64 = 16;

pub(crate) fn no_run(id: &str) -> Error {
    Error::NotFound(format!("there is no run {}", quote(id)))
}

pub(crate) fn parse_id(id: &str) -> Result<RunId> {
    RunId::parse(id).ok_or_else(|| no_run(id))
}

pub(crate) async fn version(env: &TenantEnv, id: RunId) -> Result<StoredVersion> {
    env.read(env.store().version(&env.name, id)).await?.ok_or_else(|| no_run(&id.to_string()))
}

/// The run as users see it, with the newest page of its history.
pub(crate) async fn masked_run(env: &TenantEnv, id: RunId) -> Result<Answer<ExactRun>> {
    masked_with_newest(env, id, PAGE).await
}

pub(crate) async fn masked_with_newest(env: &TenantEnv, id: RunId, visits: u32) -> Result<Answer<ExactRun>> {
    let run = unmasked(env, id, visits).await?;
    let access = env.access();
    if access.has_secrets() { run.map(move |run| masked(run, &access)).await } else { Ok(run) }
}

/// The run with up to `visits` entries of its history, but with its secrets not yet masked.
pub(crate) async fn unmasked(env: &TenantEnv, id: RunId, visits: u32) -> Result<Answer<ExactRun>> {
    let read = || async move {
        let stored = env.store().shown(&env.name, id, visits).await.map_err(Error::store)?;
        let mut stored = stored.ok_or_else(|| no_run(&id.to_string()))?;
        let fitting = StoredVisit::how_many_fit(stored.visits.iter().rev()).map_err(Error::store)?;
        stored.visits.drain(..stored.visits.len() - fitting);
        Rows::new(stored, Purpose::Answer)
    };
    let view = |stored: StoredRun, contents: &Contents| {
        let machine = Machine::restore_to_view(&stored.state, &stored.parts, contents).map_err(Error::unreadable)?;
        Ok(machine.view(decode_visits(&stored.visits, contents)?))
    };
    read_answer(env, id, read, view).await
}

/// The entries at `places` of a run's history, or as many of the first as fit in one answer. They are not masked.
pub(crate) async fn visits(env: &TenantEnv, id: RunId, places: Range<u64>) -> Result<Answer<Vec<ExactVisit>>> {
    // The history is not stored by tenant.
    version(env, id).await?;
    let read = || async {
        let mut visits = env.store().visits(id, places.clone()).await.map_err(Error::store)?;
        visits.truncate(StoredVisit::how_many_fit(visits.iter()).map_err(Error::store)?);
        Rows::new(visits, Purpose::Answer)
    };
    read_answer(env, id, read, |visits, contents| decode_visits(&visits, contents)).await
}

fn decode_visits(visits: &[StoredVisit], contents: &Contents) -> Result<Vec<ExactVisit>> {
    visits.iter().map(|visit| visit.decode(contents).map_err(Error::store)).collect()
}

pub(crate) async fn recording(env: &TenantEnv, id: RunId, number: u64) -> Result<Answer<Recording>> {
    // Recordings are not stored by tenant.
    version(env, id).await?;
    let read = || async move {
        let document = env.store().recording(id, number).await.map_err(Error::store)?;
        let document = document.ok_or_else(|| Error::NotFound(format!("run {id} has no recording {number}")))?;
        Rows::new(document, Purpose::Answer)
    };
    let decode =
        |document: String, contents: &Contents| Recording::decode(&document, contents).map_err(Error::unreadable);
    read_answer(env, id, read, decode).await
}

/// What `decode` makes of the rows that `read` gives, with the memory that was reserved for it.
async fn read_answer<T: Documents, U: Send + 'static, F: Future<Output = Result<Rows<T>>>>(
    env: &TenantEnv,
    id: RunId,
    read: impl Fn() -> F,
    decode: impl FnOnce(T, &Contents) -> Result<U> + Send + 'static,
) -> Result<Answer<U>> {
    let (rows, memory) = read_within_budget(env, Lane::Answers, read).await?;
    let size = rows.size;
    Ok(Answer::reserved(env, rows.decode(env, id, decode).await?, size, memory))
}

/// A run's whole state, without its flow.
pub(crate) struct Restored {
    pub machine: Machine,
    pub revision: i64,
    pub held_elsewhere: bool,
}

/// For a request.
pub(crate) async fn restore(env: &TenantEnv, id: RunId) -> Result<Machine> {
    Ok(restore_in(env, Lane::Operations, id).await?.0.machine)
}

/// Also gives the memory that was reserved in `lane`, if the run is large.
pub(super) async fn restore_in(env: &TenantEnv, lane: Lane, id: RunId) -> Result<(Restored, Option<Reservation>)> {
    let read = || async move {
        let stored = env.store().state(&env.name, id).await.map_err(Error::store)?;
        Rows::new(stored.ok_or_else(|| no_run(&id.to_string()))?, Purpose::Restore)
    };
    let restore = |stored: StoredRun, contents: &Contents| {
        let machine = Machine::restore(&stored.state, &stored.parts, contents).map_err(Error::unreadable)?;
        Ok(Restored { machine, revision: stored.revision, held_elsewhere: stored.held_elsewhere })
    };
    let (rows, memory) = read_within_budget(env, lane, read).await?;
    Ok((rows.decode(env, id, restore).await?, memory))
}

/// Rows that have to wait for memory are dropped meanwhile, and read again.
async fn read_within_budget<T, F: Future<Output = Result<Rows<T>>>>(
    env: &TenantEnv,
    lane: Lane,
    read: impl Fn() -> F,
) -> Result<(Rows<T>, Option<Reservation>)> {
    let account = &env.account;
    let rows = account.read(read()).await?;
    if rows.size <= SMALL {
        return Ok((rows, None));
    }
    let weight = rows.weight;
    if let Some(memory) = account.memory.try_reserve(lane, weight) {
        return Ok((rows, Some(memory)));
    }
    drop(rows);
    let mut memory =
        env.stop.run_until_cancelled(account.memory.reserve(lane, weight)).await.ok_or_else(Error::stopping)?;
    let rows = account.read(read()).await?;
    memory.resize(rows.weight);
    Ok((rows, Some(memory)))
}

trait Documents: Send + 'static {
    fn documents(&self) -> impl Iterator<Item = &str>;
}

impl Documents for String {
    fn documents(&self) -> impl Iterator<Item = &str> {
        std::iter::once(self.as_str())
    }
}

impl Documents for StoredRun {
    fn documents(&self) -> impl Iterator<Item = &str> {
        StoredRun::documents(self)
    }
}

impl Documents for Vec<StoredVisit> {
    fn documents(&self) -> impl Iterator<Item = &str> {
        self.iter().flat_map(StoredVisit::documents)
    }
}

#[derive(Clone, Copy)]
enum Purpose {
    /// It spells a value out wherever that is named.
    Answer,
    Restore,
}

/// What has been read of a run, but for its large values.
struct Rows<T> {
    stored: T,
    needs: Needs,
    /// The bytes that have to be handled.
    size: u64,
    /// The memory that this takes.
    weight: u64,
}

/// The bytes that have to be parsed at once. Large values stay packed.
fn size_of_rows(needs: &Needs) -> u64 {
    needs.inline_size + needs.rows.values().sum::<u64>()
}

impl<T: Documents> Rows<T> {
    fn new(stored: T, purpose: Purpose) -> Result<Self> {
        let needs = Needs::of(stored.documents()).map_err(Error::unreadable)?;
        let rows_size = size_of_rows(&needs);
        let values_size: u64 = needs.values.values().sum();
        let answer_size = match purpose {
            Purpose::Answer => stored.documents().map(full_size).sum::<Result<_, _>>().map_err(Error::unreadable)?,
            Purpose::Restore => 0,
        };
        let size = answer_size.max(rows_size + values_size);
        Ok(Self { stored, needs, size, weight: answer_size + PARSED_BYTES * rows_size + values_size })
    }

    /// Reads the large values that are not in memory, and then has `decode` put it all together.
    async fn decode<U: Send + 'static>(
        self,
        env: &TenantEnv,
        id: RunId,
        decode: impl FnOnce(T, &Contents) -> Result<U> + Send + 'static,
    ) -> Result<U> {
        let Self { stored, needs, size, .. } = self;
        let rows_size = size_of_rows(&needs);
        let mut contents = Contents::default();
        if !needs.values.is_empty() || !needs.rows.is_empty() {
            env.account.cpu.note_value(size);
            contents = match Box::pin(read_contents(env, needs)).await {
                // Its pieces go with a run that is deleted meanwhile.
                Err(damage @ Error::Damaged { .. }) => return Err(version(env, id).await.err().unwrap_or(damage)),
                contents => contents?,
            };
        }
        env.account.cpu.run_on(rows_size, move || decode(stored, &contents)).await?
    }
}

async fn read_contents(env: &TenantEnv, mut needs: Needs) -> Result<Contents> {
    let account = &env.account;
    let mut contents = Contents::default();
    for digest in needs.values.keys() {
        if let Some(value) = account.memory.shared_value(digest) {
            contents.values.insert(*digest, value);
        }
    }
    needs.values.retain(|digest, _| !contents.values.contains_key(digest));

    let mut assembly = Assembly::default();
    for _ in 0..Assembly::ROUNDS {
        let lacking = assembly.lacking(&needs);
        assembly.add(env.read(env.store().pieces(&env.name, &lacking)).await?);
    }
    let size = needs.values.values().chain(needs.rows.values()).sum();
    let read = account.cpu.run_on(size, move || assembly.contents(&needs)).await?.map_err(Error::store)?;
    for (digest, value) in read.values {
        contents.values.insert(digest, account.memory.share_value(digest, &value));
    }
    contents.rows = read.rows;
    Ok(contents)
}
