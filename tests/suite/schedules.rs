//! Schedules that are data.

use serde_json::json;
use stepbox_tests::{Postgres, Server, has, until};

const CRON: &str = "triggers = { cron = true }\n";
const REPORT: &str = "format: 2\ninput: { customer: u32, at: string }\nsteps: [{ id: a, set: {} }]";

fn every_second(customer: u32) -> String {
    json!({ "flow": "report", "cron": "* * * * * *", "input": { "customer": customer, "at": "{tick}" } }).to_string()
}

/// `setter` and `ticker` may be one server.
async fn each_tick_starts_one_run_until_its_schedule_is_paused(setter: &Server, ticker: &Server) {
    setter.deploy("report", REPORT).await;
    for customer in [1, 2] {
        has!(setter.send(&format!("PUT /v1/schedules/customer-{customer}"), every_second(customer)).await.is(200), { "nextTick": "~T", "timezone": "UTC" });
    }
    let runs_of = async |customer: u32| ticker.runs(&format!("label=schedule=customer-{customer}")).await;
    let has_ticked = async |customer, count| {
        until("it ticks", async || (runs_of(customer).await.len() >= count).then_some(())).await
    };
    has_ticked(1, 2).await;
    let run = ticker.get(&format!("/v1/runs/{}", runs_of(1).await[0]["id"].as_str().unwrap())).await;
    has!(run, { "input": { "customer": 1 }, "key": format!("schedule:customer-1:{}", run["input"]["at"].as_str().unwrap()) });

    has!(setter.command(&["schedule", "pause", "customer-1", "--json"]).exits(0).json(), { "paused": true, "nextTick": null });
    has!(setter.send("PUT /v1/schedules/customer-1", every_second(3)).await.is(200), { "paused": true });
    has_ticked(2, runs_of(2).await.len() + 2).await;
    let while_paused = runs_of(1).await.len();
    has_ticked(2, runs_of(2).await.len() + 2).await;
    assert_eq!(runs_of(1).await.len(), while_paused);

    setter.command(&["schedule", "unpause", "customer-1"]).exits(0);
    has_ticked(1, while_paused + 1).await;
    setter.command(&["schedule", "delete", "customer-2"]).exits(0);
    has!(ticker.command(&["schedule", "list", "--json"]).exits(0).json()["schedules"], [{ "name": "customer-1", "input": { "customer": 3 } }]);
}

#[tokio::test]
async fn a_schedule_ticks_on_sqlite_and_after_a_restart() {
    let mut server = Server::start(CRON, &[]).await;
    each_tick_starts_one_run_until_its_schedule_is_paused(&server, &server).await;
    server.restart(rustix::process::Signal::KILL).await;
    let before = server.runs("").await.len();
    until("it ticks again", async || (server.runs("").await.len() > before + 1).then_some(())).await;
}

#[tokio::test]
async fn a_schedule_ticks_once_on_two_hosts() {
    let database = Postgres::start().await;
    let args = ["--database", &database.url];
    let (one, other) = (Server::start(CRON, &args).await, Server::start(CRON, &args).await);
    each_tick_starts_one_run_until_its_schedule_is_paused(&one, &other).await;
}

#[tokio::test]
async fn a_schedule_that_could_never_start_its_run_is_refused() {
    let server = Server::start(CRON, &[]).await;
    server.deploy("report", REPORT).await;
    let input = json!({ "customer": 1, "at": "" });
    for (schedule, status, cause) in [
        (json!({ "flow": "report", "cron": "daily", "input": input }), 400, "~is not a schedule"),
        (json!({ "flow": "report", "cron": "0 9 * * *", "timezone": "Mars", "input": input }), 400, "~time zone"),
        (json!({ "flow": "report", "cron": "0 9 * * *" }), 422, "~does not fit"),
        (json!({ "flow": "nothing", "cron": "0 9 * * *" }), 404, "~not deployed"),
    ] {
        has!(server.send("PUT /v1/schedules/a", schedule.to_string()).await.is(status), { "detail": cause });
    }
    let set = [
        "schedule",
        "set",
        "a",
        "--flow",
        "report",
        "--cron",
        "0 9 * * *",
        "--timezone",
        "Asia/Tokyo",
        "--input",
        &input.to_string(),
    ];
    assert!(server.command(&set).exits(0).out.contains("T00:00:00Z"));
    server.send("DELETE /v1/flows/report", "").await.is(204);
    has!(server.get("/v1/schedules/a").await, { "nextTick": null, "paused": false });

    let without_grant = Server::start("", &[]).await;
    has!(without_grant.send("PUT /v1/schedules/a", every_second(1)).await.is(409), { "detail": "~cron = true" });
}
