//! What starts a flow's runs besides a request.

use std::time::Duration;

use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::coordination::EventTrigger;
use super::hook::Hook;
use crate::json::Json;
use crate::policy::Policy;
use crate::text::{named_enum, quote};

#[derive(Debug, Clone)]
pub enum Trigger {
    Cron(Box<Cron>),
    Hook(Hook),
    JetStream(JetStream),
    Event(EventTrigger),
}

#[derive(Debug, Clone)]
pub struct Cron {
    /// Tells its runs' keys from those of the flow's other schedules, and stays the same across deploys.
    pub id: String,
    /// As the flow has it.
    pub expression: String,
    pub schedule: croner::Cron,
    pub zone: TimeZone,
    pub input: Json,
    pub overlap: Overlap,
    /// How old a missed tick may be and still start a run.
    pub catch_up: Duration,
}

named_enum! {
    /// What a tick does while the run of an earlier one is running or waiting.
    pub enum Overlap {
        Skip = "skip",
        Allow = "allow",
    }
}

#[derive(Debug, Clone)]
pub struct JetStream {
    /// Its entry in the policy.
    pub connection: String,
    pub stream: String,
    pub subject: Option<String>,
    pub max_ack_pending: u32,
}

impl Trigger {
    /// What the policy lacks for flow `flow` to have this trigger, if anything.
    pub fn denied(&self, flow: &str, policy: &Policy) -> Option<String> {
        let grants = &policy.triggers;
        match self {
            // An event never comes from outside the tenant.
            Self::Event(_) => None,
            Self::Cron(_) => (!grants.cron).then(|| "`cron = true` under `[triggers]`".into()),
            Self::Hook(Hook { name, .. }) => grants
                .hooks
                .get(name)
                .is_none_or(|hook| hook.flow != flow)
                .then(|| format!("the lines that `stepbox hook {name} --flow {flow}` prints")),
            Self::JetStream(JetStream { connection, stream, .. }) => {
                let granted = grants.jetstream.get(connection).is_some_and(|nats| nats.streams.contains(stream));
                (!granted).then(|| format!("`[triggers.jetstream.{connection}]`, with \"{stream}\" in its `streams`,"))
            }
        }
    }
}

impl Cron {
    pub(crate) const DEFAULT_CATCH_UP: Duration = Duration::from_secs(3600);
    const MAX_BYTES: usize = 256;

    /// Reads five fields, or six with the seconds first.
    pub(crate) fn schedule(text: &str) -> Result<croner::Cron, String> {
        if text.len() > Self::MAX_BYTES {
            return Err(format!("a schedule has at most {} bytes", Self::MAX_BYTES));
        }
        let parser = CronParser::builder()
            .seconds(Seconds::Optional)
            .year(Year::Disallowed)
            .fixed_time_rule(FixedTimeRule::NoWildcard);
        let schedule = parser.build().parse(text).map_err(|why| format!("{} is not a schedule: {why}", quote(text)))?;
        let first = schedule.find_next_occurrence(&jiff::civil::DateTime::constant(2000, 1, 1, 0, 0, 0, 0), true);
        if first.is_err() {
            return Err(format!("{} never comes", quote(text)));
        }
        Ok(schedule)
    }

    /// One that no flow has. Its input is left empty.
    pub fn parse(expression: &str, zone: &str) -> Result<Self, String> {
        Ok(Self {
            id: String::new(),
            expression: expression.trim().into(),
            schedule: Self::schedule(expression)?,
            zone: Self::zone(zone)?,
            input: Json::Null,
            overlap: Overlap::Allow,
            catch_up: Self::DEFAULT_CATCH_UP,
        })
    }

    pub(crate) fn zone(name: &str) -> Result<TimeZone, String> {
        TimeZone::get(name).map_err(|_| format!("{} is not a time zone", quote(name)))
    }

    /// The first tick after `time`.
    pub fn next(&self, time: Timestamp) -> Option<Timestamp> {
        self.schedule.find_next_occurrence(&self.whole_second(time)?, false).ok().map(|tick| tick.timestamp())
    }

    /// The last tick up to `time`.
    pub fn latest(&self, time: Timestamp) -> Option<Timestamp> {
        self.schedule.find_previous_occurrence(&self.whole_second(time)?, true).ok().map(|tick| tick.timestamp())
    }

    fn whole_second(&self, time: Timestamp) -> Option<jiff::ZonedDateTime> {
        Some(Timestamp::from_second(time.as_second()).ok()?.to_zoned_datetime(self.zone.clone()))
    }

    /// The input of the run of `tick`.
    pub fn input_at(&self, tick: Timestamp) -> Json {
        let tick = tick.to_string();
        self.input.replace_scalars(&|scalar| Some(scalar.as_str()?.replace("{tick}", &tick).into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The ticks of a schedule in Berlin on one UTC day, as a host that looks once a minute finds them.
    fn ticks(schedule: &str, day: &str) -> Vec<String> {
        let cron = Cron::parse(schedule, "Europe/Berlin").unwrap();
        let start: Timestamp = format!("{day}T00:00:00Z").parse().unwrap();
        let end = start + Duration::from_hours(3);
        let mut found: Vec<_> = (1..=180)
            .filter_map(|minute| cron.latest(start + Duration::from_mins(minute)))
            .filter(|tick| *tick > start)
            .collect();
        found.dedup();
        let ahead: Vec<_> =
            std::iter::successors(cron.next(start), |tick| cron.next(*tick)).take_while(|tick| *tick <= end).collect();
        assert_eq!(found, ahead);
        found.iter().map(|tick| tick.to_string()[11..16].into()).collect()
    }

    #[test]
    fn a_time_that_spring_skips_comes_once_when_the_gap_ends() {
        assert_eq!(ticks("30 2 * * *", "2027-03-27"), ["01:30"]);
        assert_eq!(ticks("30 2 * * *", "2027-03-28"), ["01:00"]);
        assert_eq!(ticks("30 2 * * *", "2027-03-29"), ["00:30"]);
        assert_eq!(ticks("30 * * * *", "2027-03-28"), ["00:30", "01:30", "02:30"]);
    }

    #[test]
    fn a_time_that_autumn_repeats_comes_once_and_an_interval_goes_on() {
        assert_eq!(ticks("30 2 * * *", "2027-10-31"), ["00:30"]);
        assert_eq!(ticks("30 2,3 * * *", "2027-10-31"), ["00:30", "02:30"]);
        assert_eq!(ticks("30 * * * *", "2027-10-31"), ["00:30", "01:30", "02:30"]);
    }

    /// The days of August 2027 on which a schedule ticks. Its Fridays are the 6th, 13th, 20th and 27th.
    fn days_in_august(expression: &str) -> Vec<u8> {
        let cron = Cron::parse(expression, "UTC").unwrap();
        let first = cron.next("2027-07-31T12:00:00Z".parse().unwrap());
        let ticks = std::iter::successors(first, |tick| cron.next(*tick)).map(|tick| tick.to_string());
        ticks.take_while(|tick| tick.starts_with("2027-08")).map(|tick| tick[8..10].parse().unwrap()).collect()
    }

    #[test]
    fn a_day_matches_either_day_field_unless_a_plus_asks_for_both() {
        assert_eq!(days_in_august("0 0 1,13 * *"), [1, 13]);
        assert_eq!(days_in_august("0 0 * * FRI"), [6, 13, 20, 27]);
        assert_eq!(days_in_august("0 0 ? * FRI"), [6, 13, 20, 27]);
        assert_eq!(days_in_august("0 0 1,13 * FRI"), [1, 6, 13, 20, 27]);
        assert_eq!(days_in_august("0 0 */15 * FRI"), [1, 6, 13, 16, 20, 27, 31]);
        assert_eq!(days_in_august("0 0 1,13 * +FRI"), [13]);
        assert_eq!(days_in_august("0 0 L * *"), [31]);
        assert_eq!(days_in_august("0 0 * * FRI#2"), [13]);
    }

    #[test]
    fn a_day_that_never_comes_is_refused() {
        assert!(Cron::schedule("0 0 30 2 *").unwrap_err().contains("never comes"));
    }
}
