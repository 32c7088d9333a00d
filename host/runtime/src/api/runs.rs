//! Reading runs, and hearing of them. All of it shows only what is committed.

use stepbox_core::history::{Run, Visit};

use super::serving::Serving;
use super::tenant::Tenant;
use crate::error::Result;
use crate::events::Events;

impl Tenant {
    /// A run, with the newest 1,000 entries of its history, or as many as fit in 64 MiB.
    pub async fn run(&self, id: &str) -> Result<Run> {
        Ok(Serving(self).run(id).await?.map(Run::from).await?.value)
    }

    /// Up to `limit` entries of a run's history from the place `from` on, and at most 1,000.
    pub async fn steps(&self, id: &str, from: u64, limit: u32) -> Result<Vec<Visit>> {
        let visits = Serving(self).steps(id, from, limit).await?;
        Ok(visits.map(|visits| visits.into_iter().map(Visit::from).collect()).await?.value)
    }

    /// Waits until a run has ended or parked.
    pub async fn finished(&self, id: &str) -> Result<Run> {
        Serving(self).until_at_rest(id).await?;
        self.run(id).await
    }

    /// Hears of every commit that this host makes of the tenant's runs.
    pub fn subscribe(&self) -> Events {
        self.state.runs.events.subscribe()
    }
}
