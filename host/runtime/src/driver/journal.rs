//! What an attempt under way asks of its run and of the store.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use stepbox_core::kv::{Bytes, Scan};
use stepbox_core::machine::Event;
use stepbox_sandbox::AttemptHost;
use tokio::sync::oneshot;

use super::Message;
use super::attempt::Job;
use crate::Failure;

pub(super) const AFTER_OUTAGE: Duration = Duration::from_millis(200);

/// An intent that the run has been told of. Unless the write then begins, it is withdrawn.
struct Intent<'a>(Option<(&'a Job, &'a str, &'a str)>);

impl Drop for Intent<'_> {
    fn drop(&mut self) {
        self.0.into_iter().for_each(|(job, effect, target)| job.withdraw(effect, target));
    }
}

fn stopped<E>(_: E) -> Failure {
    Failure::temporary("unreachable", "the attempt was stopped")
}

#[async_trait::async_trait]
impl AttemptHost for Job {
    async fn get(&self, key: &str) -> Result<Option<Bytes>, Failure> {
        self.catch_up().await?;
        if let Some(queued) = self.can_lose().then(|| self.space.keys.queued(key, self.lost_before)).flatten() {
            return Ok(queued);
        }
        self.patiently(|| self.space.host.store.get(&self.space.name, key)).await
    }

    async fn keys(&self, scan: &Scan) -> Result<Vec<String>, Failure> {
        self.catch_up().await?;
        if self.lost_before {
            self.space.keys.claim_prefix(&scan.prefix);
        }
        self.patiently(|| self.space.host.store.keys(&self.space.name, scan)).await
    }

    fn has_room(&self) -> bool {
        self.spec.is_compensation || self.space.check_storage(0).is_ok()
    }

    async fn intend(&self, effect: &str, target: &str) -> Result<(), Failure> {
        loop {
            let (lease, (reply, on_disk)) = (self.space.host.store.lease(), oneshot::channel());
            self.tell(Event::Intends { effect: effect.into(), target: self.masked(target) }, Some(reply));
            let mut intent = Intent(Some((self, effect, target)));
            on_disk.await.map_err(stopped)?;
            // Otherwise this host was frozen since the commit, and another one shows whether the run is still its own.
            if lease.is_some() && self.space.host.store.lease() == lease {
                self.wrote.store(true, Ordering::Relaxed);
                intent.0 = None;
                return Ok(());
            }
        }
    }

    fn withdraw(&self, effect: &str, target: &str) {
        self.tell(Event::Withdraws { effect: effect.into(), target: self.masked(target) }, None);
    }
}

impl Job {
    fn tell(&self, event: Event, reply: Option<oneshot::Sender<()>>) {
        let _ = self.mailbox.send(Message::Write(self.spec.id, Box::new(event), reply));
    }

    /// Waits until the store has what earlier steps of the run wrote.
    async fn catch_up(&self) -> Result<(), Failure> {
        if self.behind.load(Ordering::Relaxed) {
            let (reply, on_disk) = oneshot::channel();
            let _ = self.mailbox.send(Message::Flush(reply));
            on_disk.await.map_err(stopped)?;
            self.behind.store(false, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Waits out a database that is away, since that is not the step's fault.
    pub(super) async fn patiently<T, F: Future<Output = stepbox_store::Result<T>>>(
        &self,
        read: impl Fn() -> F,
    ) -> Result<T, Failure> {
        loop {
            match read().await {
                Err(stepbox_store::Error::Unavailable(_)) => *self.space.outage.lock() = Some(Instant::now()),
                read => return read.map_err(|why| Failure::defect("unreachable", why.to_string())),
            }
            tokio::time::sleep(AFTER_OUTAGE).await;
        }
    }

    fn masked(&self, text: &str) -> String {
        let mut text = text.to_owned();
        self.space.access().mask(&mut text);
        text
    }
}
