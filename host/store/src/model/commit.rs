//! What one run asks to have written, all together or not at all.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use stepbox_core::coordination::{Event, PlaceChange};
use stepbox_core::history::{RunStatus, is_at_rest};
use stepbox_core::json::Digest;
use stepbox_core::kv::Transaction;
use stepbox_core::machine::Checkpoint;
use stepbox_core::metering::{Cost, Meter};
use stepbox_core::protocol::{CacheEntry, RunChange};

use super::coordination::{Line, StoredAlias};
use super::id::RunId;
use super::layout::Layout;
use super::piece::{self, Piece};
use super::receipt::Usage;
use super::run_key;

/// What it takes in a store to say that a run holds a piece or a blob.
const HOLDING_OVERHEAD: i64 = 120;
const TAG_OVERHEAD: i64 = 60;
/// What the row of a piece has besides its bytes.
const PIECE_KEY: u64 = 100;
/// How many bytes of pieces one commit brings at most.
pub(crate) const MAX_PIECES: usize = 240 << 10;
/// Writing one more row takes about as long as writing this many more bytes.
const ROW_COST: usize = 400;

#[derive(Debug, Clone)]
pub struct Commit {
    pub tenant: Arc<str>,
    /// The run itself, and any that it starts.
    pub runs: Vec<RunWrite>,
    pub kv: Transaction,
    pub cache: Vec<CacheEntry>,
    /// These two begin as those of its runs.
    pub aliases: Vec<StoredAlias>,
    pub events: Vec<Event>,
    /// If it adds an unfinished run, it is refused when the tenant would then have more than this.
    pub max_unfinished: Option<u64>,
    /// Holds the pieces that are written ahead of it, until their run does. It is minus the time in microseconds, and
    /// so no run's id.
    pub stager: i64,
    pub(crate) staging: Option<Staging>,
}

/// The pieces of a large commit are written ahead of it, a few at a time, so that no transaction is long.
#[derive(Debug, Clone)]
pub(crate) struct Staging {
    pub holder: i64,
    /// Empty in the commit that they were written ahead of.
    pub pieces: Vec<Piece>,
}

impl Commit {
    pub fn new(tenant: Arc<str>, mut runs: Vec<RunWrite>) -> Self {
        let mut aliases = Vec::new();
        let mut events = Vec::new();
        for run in &mut runs {
            let coordination = &mut run.checkpoint.coordination;
            aliases.extend(coordination.aliases.iter().map(|alias| StoredAlias::of_start(alias, run.id)));
            events.append(&mut coordination.emitted);
        }
        let stager = -Timestamp::now().as_microsecond();
        Self {
            tenant,
            runs,
            kv: Transaction::default(),
            cache: Vec::new(),
            aliases,
            events,
            max_unfinished: None,
            stager,
            staging: None,
        }
    }

    /// Whether its pieces are written ahead of it. If it then fails, they are to be released.
    pub fn needs_staging(&self) -> bool {
        self.pieces().map(|piece| piece.bytes.len()).sum::<usize>() > MAX_PIECES
    }

    /// The work that it is to write it, in bytes.
    pub fn cost(&self) -> usize {
        let runs: usize = self.runs.iter().map(RunWrite::cost).sum();
        let keys = self.kv.size() + ROW_COST * (self.kv.reads.len() + self.kv.writes.len());
        let cache: usize = self.cache.iter().map(|entry| ROW_COST + entry.output.len()).sum();
        let pieces: usize = self.pieces().map(|piece| ROW_COST + piece.bytes.len()).sum();
        let events: usize = self.events.iter().map(|event| 2 * ROW_COST + event.payload.len()).sum();
        runs + keys + cache + pieces + events + ROW_COST * self.aliases.len()
    }

    /// Adds what its runs' rows and pieces take in a database besides their bytes.
    pub(crate) fn add_padding(&mut self, layout: Layout) {
        for run in &mut self.runs {
            let sizes = &run.checkpoint.sizes;
            let rows: i64 = sizes.rows.iter().map(|row| row.growth(|size| layout.padding(size))).sum();
            run.adds.bytes += rows + sizes.run.growth(|size| layout.run_padding(size));
            for piece in &mut run.pieces {
                piece.padding = layout.padding(piece.bytes.len() as u64 + PIECE_KEY);
            }
        }
    }

    pub(crate) fn pieces(&self) -> impl Iterator<Item = &Piece> {
        let staged = self.staging.iter().flat_map(|staging| &staging.pieces);
        staged.chain(self.runs.iter().flat_map(|run| &run.pieces))
    }

    /// Who comes to hold which piece.
    pub(crate) fn holdings(&self) -> impl Iterator<Item = (i64, &Digest)> {
        let staged =
            self.staging.iter().flat_map(|staging| staging.pieces.iter().map(|piece| (staging.holder, &piece.digest)));
        staged.chain(self.runs.iter().flat_map(|run| run.holds.iter().map(|digest| (run.id.0, digest))))
    }

    /// The holdings of staged pieces that its runs take over.
    pub(crate) fn ended_holdings(&self) -> impl Iterator<Item = (i64, &Digest)> {
        let holds = || self.runs.iter().flat_map(|run| &run.holds);
        self.staging.iter().flat_map(move |staging| holds().map(|digest| (staging.holder, digest)))
    }

    /// The blobs that its runs and its cache entries name.
    pub(crate) fn blobs(&self) -> impl Iterator<Item = &Digest> {
        let of_runs = self.runs.iter().flat_map(|run| &run.checkpoint.blobs).map(|(digest, _)| digest);
        of_runs.chain(self.cache.iter().flat_map(|entry| &entry.blobs))
    }

    /// Its runs whose places change, each with its line.
    pub(crate) fn place_changes(&self) -> impl Iterator<Item = (&RunWrite, Line<'_>, &PlaceChange)> {
        self.runs.iter().filter_map(|run| {
            let change = run.checkpoint.coordination.place.as_ref()?;
            let key = match change {
                PlaceChange::Take { key, .. } | PlaceChange::Queue { key, .. } | PlaceChange::Debounce { key } => key,
                PlaceChange::Leave { .. } => "",
            };
            Some((run, Line { tenant: &self.tenant, flow: &run.checkpoint.summary.flow, key }, change))
        })
    }

    /// Its aliases, and the idempotency keys of the runs that it starts, as they are stored.
    pub(crate) fn new_keys(&self) -> impl Iterator<Item = Cow<'_, str>> {
        let aliases = self.aliases.iter().map(|alias| Cow::from(&alias.key));
        self.runs.iter().filter(|run| run.is_new).filter_map(RunWrite::stored_key).chain(aliases)
    }

    /// The runs that it ends or parks, and that someone on another host may be waiting for. Nobody there can be
    /// waiting for a run that is only now stored.
    pub(crate) fn settled_runs(&self) -> impl Iterator<Item = RunId> {
        self.runs.iter().filter(move |run| !run.is_new && is_at_rest(run.checkpoint.summary.status)).map(|run| run.id)
    }
}

#[derive(Debug, Clone)]
pub struct RunWrite {
    pub id: RunId,
    pub checkpoint: Checkpoint,
    pub is_new: bool,
    /// What the run had when it was read, plus its commits since. A shared store refuses any other.
    pub revision: i64,
    /// What it adds to the tenant's usage.
    pub adds: Usage,
    /// The pieces that the run comes to hold. A piece is stored for as long as any run holds it.
    pub holds: Vec<Digest>,
    /// Those of them that have not been written ahead.
    pub pieces: Vec<Piece>,
}

impl RunWrite {
    /// What its idempotency key is stored as, if this is its first commit. Later ones leave the key as it is.
    pub(crate) fn stored_key(&self) -> Option<Cow<'_, str>> {
        Some(run_key::stored(self.checkpoint.key_owner, self.checkpoint.summary.key.as_deref()?))
    }

    /// Whether it leaves the run waiting for an event.
    pub fn awaits_events(&self) -> bool {
        self.checkpoint.coordination.awaited.as_ref().is_some_and(|awaited| !awaited.is_empty())
    }

    /// Cuts up and compresses the change's contents, which takes time if they are large. `held` are pieces that the
    /// run is known to hold already.
    pub fn new(id: RunId, mut change: RunChange, held: &BTreeSet<Digest>) -> Self {
        let pieces = piece::cut(&std::mem::take(&mut change.checkpoint.contents), held);
        let holdings = pieces.len() + change.checkpoint.blobs.len();
        // A tag is in two indexes.
        let tags: i64 = change.checkpoint.tags.iter().map(|tag| TAG_OVERHEAD + 2 * tag.as_str().len() as i64).sum();
        let bytes = change.checkpoint.sizes.growth(|size| size) + HOLDING_OVERHEAD * holdings as i64 + tags;
        Self {
            id,
            is_new: change.replaces.is_none(),
            revision: change.replaces.map_or(0, |stored| stored.revision),
            adds: Usage { bytes, unfinished: change.added_unfinished() },
            holds: pieces.iter().map(|piece| piece.digest).collect(),
            pieces,
            checkpoint: change.checkpoint,
        }
    }

    fn cost(&self) -> usize {
        let Checkpoint { state, parts, visits, compensations, blobs, tags, .. } = &self.checkpoint;
        let history: usize = visits.iter().chain(compensations).map(|(_, visit)| visit.len()).sum();
        let parts_size: usize = parts.iter().filter_map(|part| part.row.as_ref()).map(String::len).sum();
        let rows = 1 + parts.len() + visits.len() + compensations.len() + self.holds.len() + blobs.len() + tags.len();
        state.len() + parts_size + history + ROW_COST * rows
    }

    /// The run's owner in a shared store once `host` has committed this. A run with a time to wake at has none.
    pub(crate) fn owner(&self, host: i64) -> Option<i64> {
        let is_under_way = self.checkpoint.summary.status == RunStatus::Running && self.checkpoint.wake.is_none();
        is_under_way.then_some(host)
    }
}

/// The costs of one batch's commits, by tenant and meter. Hosts write them in this order, and so cannot deadlock.
#[derive(Default)]
pub(crate) struct CostTotals<'a>(pub BTreeMap<(&'a str, &'a Meter), Cost>);

impl<'a> CostTotals<'a> {
    pub(crate) fn add(&mut self, commit: &'a Commit) {
        for (meter, cost) in commit.runs.iter().flat_map(|run| &run.checkpoint.costs) {
            *self.0.entry((&commit.tenant, meter)).or_default() += *cost;
        }
    }
}
