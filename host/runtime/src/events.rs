//! Tells subscribers of each commit, and watchers that their run has ended or parked.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use stepbox_core::history::{ExactVisit, RunSummary, Visit};
use stepbox_store::RunId;
use tokio::sync::{broadcast, watch};
use tokio_util::sync::CancellationToken;

use crate::error::{Error, Result};

/// How many events a subscriber may fall behind.
const BACKLOG: usize = 4096;
/// Likewise for a follower of one run, which then reads the run again.
const FOLLOWER_BACKLOG: usize = 32;

/// One commit of a run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct RunEvent {
    /// The run after it.
    pub run: RunSummary,
    /// The history entries that changed, each with its place from 0.
    pub steps: Vec<(u64, Visit)>,
    /// The compensations that changed, each with the place of the entry that it undoes.
    pub compensations: Vec<(u64, Visit)>,
}

/// A [`RunEvent`] with exact values.
#[derive(Debug, Serialize)]
pub(crate) struct Change {
    pub run: RunSummary,
    pub steps: Vec<(u64, ExactVisit)>,
    pub compensations: Vec<(u64, ExactVisit)>,
}

impl Change {
    /// Roughly the size of its JSON.
    pub(crate) fn size(&self) -> u64 {
        self.steps.iter().chain(&self.compensations).map(|(_, visit)| visit.size()).sum()
    }

    fn to_event(&self) -> RunEvent {
        let convert =
            |visits: &[(u64, ExactVisit)]| visits.iter().map(|(place, visit)| (*place, visit.clone().into())).collect();
        RunEvent { run: self.run.clone(), steps: convert(&self.steps), compensations: convert(&self.compensations) }
    }
}

/// A tenant's events, from the moment of [`Tenant::subscribe`](crate::Tenant::subscribe).
///
/// ```no_run
/// # async fn example(acme: stepbox::Tenant) {
/// let mut events = acme.subscribe();
/// while let Some(event) = events.next().await {
///     if event.run.status == stepbox::RunStatus::Parked {
///         eprintln!("run {} needs a person", event.run.id);
///     }
/// }
/// # }
/// ```
#[derive(Debug)]
pub struct Events {
    receiver: broadcast::Receiver<Arc<RunEvent>>,
    stop: CancellationToken,
    missed: u64,
}

impl Events {
    /// The next event, or `None` once the tenant has stopped. It is safe to cancel.
    pub async fn next(&mut self) -> Option<Arc<RunEvent>> {
        loop {
            match self.stop.run_until_cancelled(self.receiver.recv()).await? {
                Err(broadcast::error::RecvError::Lagged(missed)) => self.missed += missed,
                event => return event.ok(),
            }
        }
    }

    /// How many events were dropped so far because this subscriber was more than 4,096 behind. Runs never wait for one.
    pub fn missed(&self) -> u64 {
        self.missed
    }
}

pub(crate) struct EventHub {
    /// Made on first use, since its backlog takes memory.
    subscribers: OnceLock<broadcast::Sender<Arc<RunEvent>>>,
    followed: Mutex<HashMap<RunId, broadcast::Sender<Arc<Change>>>>,
    /// How many runs are followed, so that most commits need not look.
    followed_count: AtomicUsize,
    watched: Mutex<HashMap<RunId, watch::Sender<()>>>,
    stop: CancellationToken,
}

impl EventHub {
    pub(crate) fn new(stop: CancellationToken) -> Self {
        Self {
            subscribers: OnceLock::new(),
            followed: Mutex::default(),
            followed_count: AtomicUsize::new(0),
            watched: Mutex::default(),
            stop,
        }
    }

    pub(crate) fn subscribe(&self) -> Events {
        let subscribers = self.subscribers.get_or_init(|| broadcast::Sender::new(BACKLOG));
        Events { receiver: subscribers.subscribe(), stop: self.stop.clone(), missed: 0 }
    }

    /// Hears of one run's commits. Once the receiver is dropped, call [`Self::unfollow`].
    pub(crate) fn follow(&self, id: RunId) -> broadcast::Receiver<Arc<Change>> {
        let mut followed = self.followed.lock();
        let receiver = followed.entry(id).or_insert_with(|| broadcast::Sender::new(FOLLOWER_BACKLOG)).subscribe();
        self.followed_count.store(followed.len(), Ordering::SeqCst);
        receiver
    }

    pub(crate) fn unfollow(&self, id: RunId) {
        let mut followed = self.followed.lock();
        if followed.get(&id).is_some_and(|followers| followers.receiver_count() == 0) {
            followed.remove(&id);
            self.followed_count.store(followed.len(), Ordering::SeqCst);
        }
    }

    /// Tells of a commit of the run `id`. `describe` is called only if anyone listens.
    pub(crate) fn publish(&self, id: RunId, describe: impl FnOnce() -> Change) {
        let subscribers = self.subscribers.get().filter(|subscribers| subscribers.receiver_count() > 0);
        let is_any_followed = self.followed_count.load(Ordering::SeqCst) > 0;
        let followers = if is_any_followed { self.followed.lock().get(&id).cloned() } else { None };
        if subscribers.is_none() && followers.is_none() {
            return;
        }
        // Sending fails only if the last listener has just gone.
        let change = describe();
        if let Some(subscribers) = subscribers {
            let _ = subscribers.send(Arc::new(change.to_event()));
        }
        if let Some(followers) = followers {
            let _ = followers.send(Arc::new(change));
        }
    }

    pub(crate) fn watch(&self, id: RunId) -> Watch<'_> {
        let receiver = self.watched.lock().entry(id).or_default().subscribe();
        Watch { hub: self, id, receiver }
    }

    /// Wakes those who wait for a run that has ended or parked.
    pub(crate) fn settled(&self, id: RunId) {
        if let Some(watchers) = self.watched.lock().get(&id) {
            watchers.send_replace(());
        }
    }

    /// Has every watcher look at its run again.
    pub(crate) fn wake_all_watchers(&self) {
        for watchers in self.watched.lock().values() {
            watchers.send_replace(());
        }
    }
}

pub(crate) struct Watch<'a> {
    hub: &'a EventHub,
    id: RunId,
    receiver: watch::Receiver<()>,
}

impl Watch<'_> {
    /// Waits until the run may have ended or parked since the last call, or since the watch began.
    pub(crate) async fn changed(&mut self) -> Result<()> {
        match self.hub.stop.run_until_cancelled(self.receiver.changed()).await {
            Some(Ok(())) => Ok(()),
            Some(Err(_)) | None => Err(Error::stopping()),
        }
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        let mut watched = self.hub.watched.lock();
        // Let go of the channel under the lock, so that the last of several watchers knows that it is the last.
        self.receiver = watch::channel(()).1;
        if watched.get(&self.id).is_some_and(watch::Sender::is_closed) {
            watched.remove(&self.id);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use jiff::Timestamp;

    use super::*;

    #[test]
    fn a_watcher_hears_of_its_own_run_and_leaves_nothing_behind() {
        let hub = EventHub::new(CancellationToken::new());
        let own = RunId::at(Timestamp::now());
        let mut watch = hub.watch(own);
        hub.settled(own.next(Timestamp::now(), 0));
        assert!(watch.changed().now_or_never().is_none());
        hub.settled(own);
        assert!(watch.changed().now_or_never().is_some());
        drop(watch);
        assert!(hub.watched.lock().is_empty());
    }
}
