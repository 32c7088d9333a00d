//! Times and durations. A time is held as RFC 3339 text in UTC, and a duration as seconds such as `90.5s`.

use jiff::fmt::strtime;
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Span, Timestamp, ZonedDateTime};

use super::args::OPERATIONS_PER_TIME;
use super::{Args, Function, Param, gives};
use crate::expression::fault::{Fault, Outcome};
use crate::json::Json;
use crate::text::quote;
use crate::units::in_seconds;
use crate::value::describe;

/// About 10,000 years, as in CEL.
const MAX_SECONDS: u64 = 315_576_000_000;
const MAX_FORMAT_BYTES: usize = 256;
/// What finding a zone, and the offset in it, costs.
const OPERATIONS_PER_ZONE: u64 = 30;

const TIME: Param = Param::KnownTime;
const DURATION: Param = Param::KnownDuration;
const IN_ZONE: &[Param] = &[Param::Time, Param::Zone];
const COUNT_IN_ZONE: &[Param] = &[Param::Time, Param::Integer, Param::Zone];

/// A method that gives a part of a time, in UTC or in a zone.
macro_rules! part_of_time {
    ($name:literal, |$time:ident| $part:expr) => {
        Function::new($name, IN_ZONE, gives::integer, |args| {
            let $time = zoned(args, 1)?;
            Ok(i64::from($part).into())
        })
        .with_optional(1)
    };
}

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("timestamp", &[Param::Text], gives::time, timestamp).fallible(),
    Function::new("timestamp", &[Param::Integer], gives::time, timestamp).fallible(),
    Function::new("timestamp", &[TIME], gives::time, timestamp),
    Function::new("timestamp", &[Param::Text, Param::Text, Param::Zone], gives::time, parse)
        .with_optional(1)
        .fallible(),
    Function::new("duration", &[Param::Text], gives::duration, |args| duration(args, Some(args.duration(0)?)))
        .fallible(),
    Function::new("duration", &[DURATION], gives::duration, |args| Ok(args.values[0].clone())),
    Function::new("+", &[TIME, DURATION], gives::time, |args| later(args, args.time(0)?, args.duration(1)?)).fallible(),
    Function::new("+", &[DURATION, TIME], gives::time, |args| later(args, args.time(1)?, args.duration(0)?)).fallible(),
    Function::new("-", &[TIME, DURATION], gives::time, |args| later(args, args.time(0)?, -args.duration(1)?))
        .fallible(),
    Function::new("-", &[TIME, TIME], gives::duration, time_between).fallible(),
    Function::new("+", &[DURATION, DURATION], gives::duration, |args| combine(args, SignedDuration::checked_add))
        .fallible(),
    Function::new("-", &[DURATION, DURATION], gives::duration, |args| combine(args, SignedDuration::checked_sub))
        .fallible(),
    Function::new("*", &[DURATION, Param::Integer], gives::duration, multiply).fallible(),
    Function::new("format", &[Param::Time, Param::Text, Param::Zone], gives::text, format).with_optional(1).fallible(),
    Function::new("startOfDay", IN_ZONE, gives::time, start_of_day).with_optional(1).fallible(),
    Function::new("addDays", COUNT_IN_ZONE, gives::time, |args| add(args, Span::try_days)).with_optional(1).fallible(),
    Function::new("addMonths", COUNT_IN_ZONE, gives::time, |args| add(args, Span::try_months))
        .with_optional(1)
        .fallible(),
    part_of_time!("getFullYear", |time| time.year()),
    part_of_time!("getMonth", |time| time.month() - 1),
    part_of_time!("getDate", |time| time.day()),
    part_of_time!("getDayOfMonth", |time| time.day() - 1),
    part_of_time!("getDayOfYear", |time| time.day_of_year() - 1),
    part_of_time!("getDayOfWeek", |time| time.weekday().to_sunday_zero_offset()),
    part_of_time!("getHours", |time| time.hour()),
    part_of_time!("getMinutes", |time| time.minute()),
    part_of_time!("getSeconds", |time| time.second()),
    part_of_time!("getMilliseconds", |time| time.millisecond()),
    Function::new("getHours", &[DURATION], gives::integer, |args| Ok(args.duration(0)?.as_hours().into())),
    Function::new("getMinutes", &[DURATION], gives::integer, |args| Ok(args.duration(0)?.as_mins().into())),
    Function::new("getSeconds", &[DURATION], gives::integer, |args| Ok(args.duration(0)?.as_secs().into())),
    Function::new("getMilliseconds", &[DURATION], gives::integer, milliseconds),
];

/// Reads an IANA name such as `Europe/Berlin`, or an offset such as `+05:30`.
pub(in crate::expression) fn time_zone(name: &str) -> Result<TimeZone, String> {
    let zone = match name.split_once(':') {
        Some((hours, minutes)) => fixed_zone(hours, minutes),
        None => TimeZone::get(name).ok(),
    };
    zone.ok_or_else(|| format!("{} is not a time zone such as `Europe/Berlin` or `+05:30`", quote(name)))
}

fn fixed_zone(hours: &str, minutes: &str) -> Option<TimeZone> {
    let sign = if hours.starts_with('-') { -1 } else { 1 };
    let hours = i32::from(hours.parse::<i8>().ok()?).abs();
    let minutes = i32::from(minutes.parse::<u8>().ok().filter(|minutes| *minutes < 60)?);
    Offset::from_seconds(sign * (hours * 3600 + minutes * 60)).ok().map(TimeZone::fixed)
}

/// The zone that the argument `at` names, or else UTC.
fn zone(args: Args<'_>, at: usize) -> Outcome<TimeZone> {
    let Some(name) = args.optional(at, Args::text)? else { return Ok(TimeZone::UTC) };
    args.budget.work(OPERATIONS_PER_ZONE)?;
    time_zone(name).or_else(Fault::bad_value)
}

fn zoned(args: Args<'_>, zone_at: usize) -> Outcome<ZonedDateTime> {
    Ok(args.time(0)?.to_zoned_datetime(zone(args, zone_at)?))
}

fn out_of_range(args: Args<'_>, what: &str) -> Outcome {
    let values: Vec<String> = args.values.iter().map(describe).collect();
    Fault::bad_value(format!("with {}, the result is beyond the range of {what}", values.join(" and ")))
}

/// `None` stands for one that is out of range.
fn time(args: Args<'_>, time: Option<Timestamp>) -> Outcome {
    const YEAR_ONE: i64 = -62_135_596_800;
    args.budget.work(OPERATIONS_PER_TIME)?;
    match time.filter(|time| time.as_second() >= YEAR_ONE) {
        Some(time) => args.budget.text(time.to_string()),
        None => out_of_range(args, "times"),
    }
}

fn duration(args: Args<'_>, duration: Option<SignedDuration>) -> Outcome {
    args.budget.work(OPERATIONS_PER_TIME)?;
    let Some(duration) = duration.filter(|duration| duration.as_secs().unsigned_abs() <= MAX_SECONDS) else {
        return out_of_range(args, "durations");
    };
    args.budget.text(in_seconds(duration))
}

/// From RFC 3339 text, or from seconds since 1970.
fn timestamp(args: Args<'_>) -> Outcome {
    if let Json::String(_) = args.values[0] {
        return time(args, Some(args.time(0)?));
    }
    let seconds = i64::try_from(args.integer(0)?).ok();
    time(args, seconds.and_then(|seconds| Timestamp::from_second(seconds).ok()))
}

fn format_argument(args: Args<'_>) -> Outcome<&str> {
    let format = args.text(1)?;
    if format.len() > MAX_FORMAT_BYTES {
        return Fault::bad_value(format!("a format has at most {MAX_FORMAT_BYTES} bytes"));
    }
    args.budget.work(OPERATIONS_PER_TIME + format.len() as u64)?;
    Ok(format)
}

/// Text with no offset of its own is in the zone that is given, or else in UTC.
fn parse(args: Args<'_>) -> Outcome {
    let text = args.text(0)?;
    let format = format_argument(args)?;
    let zone = zone(args, 2)?;
    let parsed = strtime::parse(format, text).and_then(|parts| {
        if parts.offset().is_some() || parts.timestamp().is_some() {
            return parts.to_timestamp();
        }
        let zoned = match parts.iana_time_zone() {
            Some(_) => parts.to_zoned_datetime()?,
            None => parts.to_datetime()?.to_zoned_datetime(zone)?,
        };
        Ok(zoned.timestamp())
    });
    match parsed {
        Ok(parsed) => time(args, Some(parsed)),
        Err(why) => Fault::bad_value(format!("{} is not a time in the format {}: {why}", quote(text), quote(format))),
    }
}

fn format(args: Args<'_>) -> Outcome {
    let format = format_argument(args)?;
    match strtime::format(format, &zoned(args, 2)?) {
        Ok(text) => args.budget.text(text),
        Err(why) => Fault::bad_value(format!("{} is not a format of times: {why}", quote(format))),
    }
}

fn later(args: Args<'_>, start: Timestamp, by: SignedDuration) -> Outcome {
    time(args, start.checked_add(by).ok())
}

fn time_between(args: Args<'_>) -> Outcome {
    duration(args, Some(args.time(0)?.duration_since(args.time(1)?)))
}

fn combine(args: Args<'_>, operator: fn(SignedDuration, SignedDuration) -> Option<SignedDuration>) -> Outcome {
    duration(args, operator(args.duration(0)?, args.duration(1)?))
}

fn multiply(args: Args<'_>) -> Outcome {
    let nanoseconds = args.duration(0)?.as_nanos().checked_mul(args.integer(1)?);
    duration(args, nanoseconds.and_then(SignedDuration::try_from_nanos_i128))
}

/// As in CEL, only those beyond the whole seconds.
fn milliseconds(args: Args<'_>) -> Outcome {
    Ok(i64::from(args.duration(0)?.subsec_millis()).into())
}

fn start_of_day(args: Args<'_>) -> Outcome {
    time(args, zoned(args, 1)?.start_of_day().ok().map(|start| start.timestamp()))
}

/// By the calendar of the zone, so that the time of day stays when daylight saving begins or ends.
fn add(args: Args<'_>, unit: fn(Span, i64) -> Result<Span, jiff::Error>) -> Outcome {
    let start = zoned(args, 2)?;
    let span = i64::try_from(args.integer(1)?).ok().and_then(|count| unit(Span::new(), count).ok());
    time(args, span.and_then(|span| start.checked_add(span).ok()).map(|end| end.timestamp()))
}
