//! A run's commits as server-sent events.

use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use futures_util::{StreamExt, stream};
use stepbox::{Events, Run, Tenant};

use crate::caller::Read;
use crate::problem::Answer;
use crate::request::Path;

struct Follower {
    tenant: Tenant,
    id: String,
    events: Events,
    missed: u64,
    ended: bool,
}

fn whole(run: &Run) -> Result<Event, axum::Error> {
    Event::default().event("run").json_data(run)
}

impl Follower {
    async fn next(mut self) -> Option<(Result<Event, axum::Error>, Self)> {
        while !self.ended {
            let event = self.events.next().await?;
            let ours = event.run.id == self.id;
            // After a gap, and at the end, the whole run is sent again.
            if self.events.missed() > self.missed || (ours && event.run.status.has_ended()) {
                let run = self.tenant.run(&self.id).await.ok()?;
                (self.missed, self.ended) = (self.events.missed(), run.status.has_ended());
                return Some((whole(&run), self));
            } else if ours {
                return Some((Event::default().event("change").json_data(&*event), self));
            }
        }
        None
    }
}

/// Follow a run: a `run` event with all of it, a `change` for each commit, and a last `run` when it has ended.
#[utoipa::path(get, path = "/v1/runs/{id}/events", params(("id" = String, Path)), responses((status = 200, description = "The stream.", content_type = "text/event-stream")))]
pub(crate) async fn events(Read(tenant): Read, Path(id): Path<String>) -> Answer {
    let events = tenant.subscribe();
    let run = tenant.run(&id).await?;
    let rest =
        stream::unfold(Follower { tenant, id, events, missed: 0, ended: run.status.has_ended() }, Follower::next);
    Ok(Sse::new(stream::iter([whole(&run)]).chain(rest)).keep_alive(KeepAlive::default()).into_response())
}
