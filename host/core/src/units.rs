//! Durations, sizes and rates, as people write them.

use std::time::Duration;

use jiff::fmt::temporal::Pieces;
use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};

use crate::text::quote;

/// The longest duration that a flow or policy may name: ten years.
pub const MAX_DURATION: Duration = Duration::from_secs(3650 * 86_400);

/// Reads `PT30S`, `30s`, `1m 30s` or `30d`. A day is 24 hours.
pub fn duration(text: &str) -> Result<Duration, String> {
    match Duration::try_from(signed_duration(text)?) {
        Ok(duration) if duration <= MAX_DURATION => Ok(duration),
        Ok(_) => Err(format!("{} is longer than the limit of 3650 days", quote(text))),
        Err(_) => Err(format!("{} is negative", quote(text))),
    }
}

/// As [`duration`], of any length and sign.
pub(crate) fn signed_duration(text: &str) -> Result<SignedDuration, String> {
    let refuse = |why: &str| format!("{} {why}", quote(text));
    let text = text.trim();
    // `1M` is a minute to some and a month to others, so only unambiguous capitals are folded.
    let folded = if text.contains('M') && !text.starts_with(['P', 'p']) { text.into() } else { text.to_lowercase() };
    let span: Span = folded.parse().map_err(|_| refuse("is not a duration such as `250ms`, `1m 30s` or `PT30S`"))?;
    let exact = span.to_duration(SpanRelativeTo::days_are_24_hours());
    exact.map_err(|_| refuse("has no fixed length; use days in place of months and years"))
}

/// Reads `64MiB`, `1 GB` or a number of bytes.
pub fn size(text: &str) -> Result<u64, String> {
    let size: Result<bytesize::ByteSize, _> = text.trim().parse();
    size.map(|size| size.0).map_err(|_| format!("{} is not a size such as `64MiB` or `1 GB`", quote(text)))
}

/// So many events in each period.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rate {
    pub count: u32,
    pub per: Duration,
}

/// Reads `100/s`, `20/minute` or `5/10s`.
pub fn rate(text: &str) -> Result<Rate, String> {
    let read = || {
        let (count, per) = text.split_once('/')?;
        let per = duration(per).or_else(|_| duration(&format!("1{}", per.trim()))).ok()?;
        let count = count.trim().parse().ok()?;
        (count > 0 && !per.is_zero()).then_some(Rate { count, per })
    };
    read().ok_or_else(|| format!("{} is not a rate such as `100/s` or `20/m`", quote(text)))
}

/// Reads a time with an offset, such as `2030-01-31T09:00:00Z`.
pub fn time(text: &str) -> Result<Timestamp, String> {
    let hint = "is not a time with an offset, such as `2030-01-31T09:00:00Z`";
    let trimmed = text.trim();
    trimmed.parse().ok().or_else(|| time_beyond_range(trimmed)).ok_or_else(|| format!("{} {hint}", quote(text)))
}

/// A `Timestamp` ends a day before the year 9999 does, and `9999-12-31T23:59:59Z` is a common way to say "never".
/// Such a time becomes the last whole second that there is.
fn time_beyond_range(text: &str) -> Option<Timestamp> {
    let pieces = Pieces::parse(text).ok()?;
    let is_complete = pieces.time().is_some() && pieces.offset().is_some();
    let last_second = Timestamp::from_second(Timestamp::MAX.as_second()).ok()?;
    (is_complete && pieces.date().year() == 9999).then_some(last_second)
}

/// `time` plus `wait`, or the end of time.
pub fn after(time: Timestamp, wait: Duration) -> Timestamp {
    time.checked_add(wait).unwrap_or(Timestamp::MAX)
}

/// How long it is from `now` to `time`; zero if that has passed.
pub fn until(now: Timestamp, time: Timestamp) -> Duration {
    now.duration_until(time).try_into().unwrap_or_default()
}

pub fn show_duration(duration: Duration) -> String {
    format!("{:#}", SignedDuration::try_from(duration).unwrap_or(SignedDuration::MAX))
}

/// The form that expressions give a duration, such as `1.5s`.
pub(crate) fn in_seconds(duration: SignedDuration) -> String {
    let sign = if duration.is_negative() { "-" } else { "" };
    let length = duration.unsigned_abs();
    let fraction = format!(".{:09}", length.subsec_nanos());
    format!("{sign}{}{}s", length.as_secs(), fraction.trim_end_matches('0').trim_end_matches('.'))
}

pub fn show_size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_duration_agree() {
        for text in ["90s", "PT1M30S", "pt90s", "1m 30s", "1m30s", "90 seconds", "1.5m", " 90S ", "00:01:30"] {
            assert_eq!(duration(text), Ok(Duration::from_secs(90)), "{text}");
        }
        assert_eq!(duration("30d"), Ok(Duration::from_secs(30 * 86_400)));
    }

    #[test]
    fn ambiguous_durations_are_refused() {
        for text in ["30", "1M", "1 month", "-5s", "", "4000d", "1,500"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_and_rates() {
        assert_eq!(size("64MiB"), Ok(64 << 20));
        assert_eq!(size("1 GB"), Ok(1_000_000_000));
        assert_eq!(rate("20 / minute"), Ok(Rate { count: 20, per: Duration::from_secs(60) }));
        assert!(rate("0/s").is_err());
    }
}
