//! A run's commits as server-sent events.

use std::sync::Arc;
use std::time::Duration;

use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use futures_util::{StreamExt, stream};
use stepbox::{Events, Run, RunEvent, Tenant};
use tokio::time::Instant;

use crate::caller::Read;
use crate::problem::ApiResult;
use crate::request::Path;

/// How often a quiet run is read again, since another host may be driving it.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

type EncodedEvent = Result<Event, axum::Error>;

/// Turns a tenant's events into the stream of one run.
struct RunFollower {
    tenant: Tenant,
    events: Events,
    /// How many events the subscription had dropped when the run was last read.
    missed: u64,
    /// The run as it was last sent whole.
    snapshot: Run,
}

/// What ended a wait for the run's next commit.
enum Update {
    /// A commit that can be sent as a change.
    Change(Arc<RunEvent>),
    /// The run must be read again: it was quiet, events were dropped, or it has ended.
    Reload,
    HostStopped,
}

fn snapshot_event(run: &Run) -> EncodedEvent {
    Event::default().event("run").json_data(run)
}

impl RunFollower {
    /// `None` ends the stream.
    async fn next_event(&mut self) -> Option<EncodedEvent> {
        while !self.snapshot.status.has_ended() {
            match self.wait_for_update().await {
                Update::HostStopped => return None,
                Update::Change(event) => return Some(Event::default().event("change").json_data(&*event)),
                Update::Reload => {
                    // The status line has been sent, so ending the stream is the only way to report a failed read.
                    let run = self.tenant.run(&self.snapshot.id).await.ok()?;
                    self.missed = self.events.missed();
                    if run != self.snapshot {
                        self.snapshot = run;
                        return Some(snapshot_event(&self.snapshot));
                    }
                }
            }
        }
        None
    }

    async fn wait_for_update(&mut self) -> Update {
        let deadline = Instant::now() + POLL_INTERVAL;
        // The loop checks the time too: a timeout never fires while other runs' events keep coming.
        while Instant::now() < deadline {
            let event = match tokio::time::timeout_at(deadline, self.events.next()).await {
                Ok(Some(event)) => event,
                Ok(None) => return Update::HostStopped,
                Err(_elapsed) => break,
            };
            if event.run.id != self.snapshot.id {
                continue;
            }
            if self.events.missed() != self.missed || event.run.status.has_ended() {
                break;
            }
            return Update::Change(event);
        }
        Update::Reload
    }
}

/// Follow a run: a `run` event with all of it, a `change` for each commit on this host, and a further `run` after
/// a quiet second in which it has changed, and when it has ended.
#[utoipa::path(get, path = "/v1/runs/{id}/events", params(("id" = String, Path)), responses((status = 200, description = "The stream.", content_type = "text/event-stream")))]
pub(crate) async fn events(Read(tenant): Read, Path(id): Path<String>) -> ApiResult {
    let events = tenant.subscribe();
    let run = tenant.run(&id).await?;
    let first = snapshot_event(&run);
    let follower = RunFollower { tenant, events, missed: 0, snapshot: run };
    let rest = stream::unfold(follower, |mut follower| async move {
        let event = follower.next_event().await?;
        Some((event, follower))
    });
    Ok(Sse::new(stream::iter([first]).chain(rest)).keep_alive(KeepAlive::default()).into_response())
}
