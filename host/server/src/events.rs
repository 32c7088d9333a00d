//! A run's commits as server-sent events.

use std::time::Duration;

use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use futures_util::{StreamExt, stream};
use stepbox::{Events, Run, Tenant};
use tokio::time::Instant;

use crate::caller::Read;
use crate::problem::Answer;
use crate::request::Path;

struct Follower {
    tenant: Tenant,
    events: Events,
    missed: u64,
    /// As it was last sent whole.
    run: Run,
}

/// How often a quiet run is read again, since another host may be driving it.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

fn whole(run: &Run) -> Result<Event, axum::Error> {
    Event::default().event("run").json_data(run)
}

impl Follower {
    async fn next(mut self) -> Option<(Result<Event, axum::Error>, Self)> {
        let mut look_at = Instant::now() + LOOK_AGAIN;
        while !self.run.status.has_ended() {
            match tokio::time::timeout_at(look_at, self.events.next()).await {
                Ok(None) => return None,
                Ok(Some(event)) if event.run.id != self.run.id && Instant::now() < look_at => continue,
                Ok(Some(event))
                    if event.run.id == self.run.id
                        && self.events.missed() == self.missed
                        && !event.run.status.has_ended() =>
                {
                    return Some((Event::default().event("change").json_data(&*event), self));
                }
                // After a gap or a silence, and at the end, the whole run is sent again if it has changed.
                _ => {}
            }
            let run = self.tenant.run(&self.run.id).await.ok()?;
            (self.missed, look_at) = (self.events.missed(), Instant::now() + LOOK_AGAIN);
            if run != self.run {
                self.run = run;
                return Some((whole(&self.run), self));
            }
        }
        None
    }
}

/// Follow a run: a `run` event with all of it, a `change` for each commit on this host, and a further `run` after
/// a quiet second in which it has changed, and when it has ended.
#[utoipa::path(get, path = "/v1/runs/{id}/events", params(("id" = String, Path)), responses((status = 200, description = "The stream.", content_type = "text/event-stream")))]
pub(crate) async fn events(Read(tenant): Read, Path(id): Path<String>) -> Answer {
    let events = tenant.subscribe();
    let run = tenant.run(&id).await?;
    let first = whole(&run);
    let rest = stream::unfold(Follower { tenant, events, missed: 0, run }, Follower::next);
    Ok(Sse::new(stream::iter([first]).chain(rest)).keep_alive(KeepAlive::default()).into_response())
}
