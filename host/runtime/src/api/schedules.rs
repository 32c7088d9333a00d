//! Schedules that are data, and no part of a flow.

use std::collections::HashMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use stepbox_core::blob::handles_in;
use stepbox_core::json::Json;
use stepbox_core::machine::Start;
use stepbox_core::text::quote;
use stepbox_store::Registry;

use super::list::{next_cursor, page_size};
use super::tenant::Tenant;
use crate::error::{Error, Result, check_name};
use crate::mask::masked_value;
use crate::registry;
use crate::runs::start;
use crate::task::to_completion;
use crate::triggers::schedules::Entry;

const MAX_SCHEDULES: u64 = 100_000;
const MAX_INPUT: u64 = 16 << 10;

/// What [`Tenant::set_schedule`] takes.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
#[must_use]
pub struct NewSchedule {
    /// The name of a deployed flow.
    flow: String,
    /// Five fields, or six with the seconds first.
    cron: String,
    /// An IANA name. UTC by default.
    timezone: Option<String>,
    /// The input of each run. `{tick}` in its text is the tick's time.
    #[cfg_attr(feature = "openapi", schema(value_type = Option<Value>))]
    input: Option<Json>,
}

impl NewSchedule {
    /// Starts `flow` at each tick of `cron`, which has five fields, or six with the seconds first.
    pub fn new(flow: impl Into<String>, cron: impl Into<String>) -> Self {
        Self { flow: flow.into(), cron: cron.into(), timezone: None, input: None }
    }

    /// The IANA name of its time zone. It is UTC by default.
    pub fn timezone(self, name: impl Into<String>) -> Self {
        Self { timezone: Some(name.into()), ..self }
    }

    /// The input of each run, of up to 16 KiB. `{tick}` in its text is the tick's time.
    pub fn input(self, input: serde_json::Value) -> Self {
        Self { input: Some(input.into()), ..self }
    }
}

/// A stored schedule.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct StoredSchedule {
    /// Its name. Its runs have it as the label `schedule`.
    pub name: String,
    /// The flow that it starts.
    pub flow: String,
    /// Its expression.
    pub cron: String,
    /// The IANA name of its time zone.
    pub timezone: String,
    /// The input of each run.
    #[cfg_attr(feature = "openapi", schema(value_type = Value))]
    pub input: Box<RawValue>,
    /// Whether it is paused.
    pub paused: bool,
    /// When it next ticks. `None` if it is off: it or its flow is paused, the flow has been deleted, the policy does not grant
    /// `cron`, or this host starts no triggers.
    pub next_tick: Option<Timestamp>,
}

/// Some schedules, by name.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct SchedulePage {
    /// The schedules.
    pub schedules: Vec<StoredSchedule>,
    /// Where the next page begins, if there is one.
    pub cursor: Option<String>,
}

fn no_schedule(name: &str) -> Error {
    Error::NotFound(format!("there is no schedule {}", quote(name)))
}

impl Tenant {
    /// Adds a schedule, or replaces the one of that name. A paused one stays paused.
    pub async fn set_schedule(&self, name: &str, schedule: NewSchedule) -> Result<StoredSchedule> {
        let env = &self.state.env;
        check_name("a schedule", name)?;
        let NewSchedule { flow, cron, timezone, input } = schedule;
        let timezone = timezone.unwrap_or_else(|| "UTC".into());
        let input = input.unwrap_or_else(|| Json::Object(Default::default()));
        let entry = Entry { flow, cron, timezone, input, paused: false, since: env.clock().now() };
        self.check_schedule(&entry).await?;

        let stored = self.stored_schedule(name).await?;
        if stored.is_none() {
            let count = env.read(env.store().count_registered(&env.name, Registry::Schedules)).await?;
            if count >= MAX_SCHEDULES {
                return Err(Error::Conflict(format!("a tenant stores at most {MAX_SCHEDULES} schedules")));
            }
        }
        if stored.is_none_or(|stored| entry.input.size() > stored.len() as u64) {
            self.state.quotas.check_current_storage(entry.input.size()).await?;
        }
        let replace =
            |old: Option<Entry>| Ok(Some(Entry { paused: old.is_some_and(|old| old.paused), ..entry.clone() }));
        self.change_schedule("set", name, replace).await?;
        self.schedule(name).await
    }

    async fn check_schedule(&self, entry: &Entry) -> Result<()> {
        if !self.state.env.policy().triggers.cron {
            return Err(Error::Conflict(
                "the policy does not grant schedules; add `cron = true` under `[triggers]`".into(),
            ));
        }
        if entry.input.size() > MAX_INPUT {
            return Err(Error::TooLarge(format!("a schedule's input has at most {MAX_INPUT} bytes")));
        }
        check_name("a flow", &entry.flow)?;
        let flow = self.state.catalog.flows.newest(&entry.flow).await?;
        let mut start = Start::default();
        let input = start::admit(&self.state.runs, &flow, entry.to_cron()?.input_at(entry.since), &start)?;
        if !handles_in(&input, &flow.flow.input).is_empty() {
            return Err(Error::Invalid("a schedule's input cannot have a blob, since nothing would keep that".into()));
        }
        start::prepare(&self.state.runs, &flow, &input, &mut start).await
    }

    /// Stops its ticks. None of those is caught up on later.
    pub async fn pause_schedule(&self, name: &str) -> Result<StoredSchedule> {
        self.set_schedule_paused("pause", name, true).await
    }

    /// Lets it tick again.
    pub async fn unpause_schedule(&self, name: &str) -> Result<StoredSchedule> {
        self.set_schedule_paused("unpause", name, false).await
    }

    async fn set_schedule_paused(&self, action: &str, name: &str, paused: bool) -> Result<StoredSchedule> {
        self.change_schedule(action, name, |old| Ok(Some(Entry { paused, ..old.ok_or_else(|| no_schedule(name))? })))
            .await?;
        self.schedule(name).await
    }

    /// Deletes a schedule. Its runs go on.
    pub async fn delete_schedule(&self, name: &str) -> Result<()> {
        self.change_schedule("delete", name, |old| old.map(|_| None).ok_or_else(|| no_schedule(name))).await
    }

    async fn change_schedule(
        &self,
        action: &str,
        name: &str,
        change: impl Fn(Option<Entry>) -> Result<Option<Entry>>,
    ) -> Result<()> {
        let env = &self.state.env;
        let mut tries_left = registry::TRIES;
        loop {
            tries_left -= 1;
            let seen = self.stored_schedule(name).await?;
            let old = seen.as_deref().map(Entry::read).transpose()?;
            let new = change(old.clone())?;
            // A request that comes again must not pass over a tick that has just come due.
            if let (Some(new), Some(old)) = (&new, &old)
                && *old == (Entry { since: old.since, ..new.clone() })
            {
                return Ok(());
            }
            let new = new.map(|new| serde_json::to_string(&Entry { since: env.clock().now(), ..new }));
            let new = new.transpose().map_err(Error::unreadable)?;
            match self.audited(action, format!("schedules/{name}"), self.store_schedule(name, seen, new)).await {
                Err(Error::Conflict(_)) if tries_left > 0 => {}
                result => return result,
            }
        }
    }

    /// It must tick even if the caller leaves.
    async fn store_schedule(&self, name: &str, seen: Option<String>, new: Option<String>) -> Result<()> {
        let (env, name) = (self.state.env.clone(), name.to_owned());
        let storing = async move {
            let stored =
                env.store().register(&env.name, Registry::Schedules, &name, seen.as_deref(), new.as_deref()).await;
            env.backlog.schedules.add(name);
            stored
        };
        to_completion(storing).await?.map_err(Error::store)?;
        self.state.quotas.refresh().await;
        Ok(())
    }

    async fn stored_schedule(&self, name: &str) -> Result<Option<String>> {
        let env = &self.state.env;
        check_name("a schedule", name)?;
        env.read(env.store().registered(&env.name, Registry::Schedules, name)).await
    }

    /// One stored schedule.
    pub async fn schedule(&self, name: &str) -> Result<StoredSchedule> {
        let stored = self.stored_schedule(name).await?.ok_or_else(|| no_schedule(name))?;
        Ok(self.shown_schedules(vec![(name.into(), stored)]).await?.remove(0))
    }

    /// Up to `limit` stored schedules: 100 by default, and 1,000 at most.
    pub async fn schedules(&self, cursor: Option<&str>, limit: Option<u32>) -> Result<SchedulePage> {
        let env = &self.state.env;
        if let Some(name) = cursor {
            check_name("a schedule", name)?;
        }
        let limit = page_size(limit);
        let read = env.store().list_registered(&env.name, Registry::Schedules, cursor.unwrap_or_default(), limit + 1);
        let mut stored = env.read(read).await?;
        let cursor = next_cursor(&mut stored, limit, |(name, _)| name.clone());
        Ok(SchedulePage { schedules: self.shown_schedules(stored).await?, cursor })
    }

    async fn shown_schedules(&self, stored: Vec<(String, String)>) -> Result<Vec<StoredSchedule>> {
        let (env, flows) = (&self.state.env, &self.state.catalog.flows);
        let (access, now) = (env.access(), env.clock().now());
        let show = move |(name, json): (String, String)| {
            let entry = Entry::read(&json)?;
            let next_tick = entry.to_cron()?.next(now).filter(|_| !entry.paused);
            let input = to_raw_value(&masked_value(&entry.input, &access)).map_err(Error::unreadable)?;
            let Entry { flow, cron, timezone, paused, .. } = entry;
            Ok(StoredSchedule { name, flow, cron, timezone, input, paused, next_tick })
        };
        let mut schedules: Vec<_> =
            env.account.cpu.run(move || stored.into_iter().map(show).collect::<Result<_>>()).await??;

        let may_tick = env.ticks_schedules();
        let mut flows_that_tick = HashMap::new();
        for schedule in &mut schedules {
            if !flows_that_tick.contains_key(&schedule.flow) {
                let ticks = may_tick
                    && !flows.is_paused(&schedule.flow).await?
                    && flows.newest_version(&schedule.flow).await?.is_some();
                flows_that_tick.insert(schedule.flow.clone(), ticks);
            }
            schedule.next_tick = schedule.next_tick.filter(|_| flows_that_tick[&schedule.flow]);
        }
        Ok(schedules)
    }
}
