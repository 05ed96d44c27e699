//! Sizes, durations and times, as people type and read them.

use std::time::SystemTime;

use bytesize::ByteSize;
use jiff::Timestamp;
use tristream_client::Start;

pub fn parse_size<T: TryFrom<u64>>(text: &str) -> Result<T, String> {
    let size: ByteSize = text.parse().map_err(|_| "use a size like 4096, 64KiB or 10MiB")?;
    T::try_from(size.as_u64()).map_err(|_| "that is too large".to_owned())
}

pub fn parse_seconds(text: &str) -> Result<u64, String> {
    let duration = humantime::parse_duration(text).ok().filter(|duration| duration.subsec_nanos() == 0);
    duration.map(|duration| duration.as_secs()).ok_or_else(|| "use whole seconds, like 90s, 15m, 24h or 7d".to_owned())
}

/// Takes `start`, `latest`, an RFC 3339 time, or a duration ago.
pub fn parse_start(text: &str) -> Result<Start, String> {
    start_as_of(text, SystemTime::now())
}

fn start_as_of(text: &str, now: SystemTime) -> Result<Start, String> {
    let ms = match text {
        "start" => return Ok(Start::Oldest),
        "latest" => return Ok(Start::Latest),
        _ => match humantime::parse_duration(text.strip_suffix("ago").unwrap_or(text).trim_end()) {
            Ok(ago) => {
                now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().saturating_sub(ago).as_millis() as u64
            }
            Err(_) => {
                let time: Timestamp = text.parse().map_err(
                    |_| "use start, latest, a duration ago like 15m, or a time with its zone like 2026-01-31T09:00:00Z",
                )?;
                u64::try_from(time.as_millisecond()).unwrap_or(0)
            }
        },
    };
    Ok(Start::Time(ms))
}

/// In the largest unit that divides it: `90s`, `24h`, `7d`.
pub fn show_seconds(seconds: u64) -> String {
    let units = [(86_400, "d"), (3_600, "h"), (60, "m")];
    let fits = |(size, name): &(u64, &str)| seconds.is_multiple_of(*size) && (seconds > *size || *name != "d");
    let (size, name) = units.into_iter().find(fits).unwrap_or((1, "s"));
    format!("{}{name}", seconds / size)
}

pub fn show_time(ms: u64) -> String {
    let time = i64::try_from(ms).ok().and_then(|ms| Timestamp::from_millisecond(ms).ok());
    format!("{:.0}", time.unwrap_or(Timestamp::MAX))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_start_is_a_word_a_time_with_its_zone_or_a_duration_ago() {
        let parse = |text| start_as_of(text, SystemTime::UNIX_EPOCH + Duration::from_secs(1000));
        assert_eq!(parse("latest"), Ok(Start::Latest));
        assert_eq!(parse("15m"), Ok(Start::Time(100_000)));
        assert_eq!(parse("15m ago"), Ok(Start::Time(100_000)));
        assert_eq!(parse("100y"), Ok(Start::Time(0)));
        assert_eq!(parse("1970-01-01T02:00:01.5+02:00"), Ok(Start::Time(1_500)));
        for ambiguous in ["2026-01-31T09:00:00", "01/02/2026", "1700000000", ""] {
            assert!(parse(ambiguous).is_err(), "{ambiguous}");
        }
    }

    #[test]
    fn a_retention_reads_back_as_it_is_typed() {
        for text in ["1s", "90s", "15m", "1h", "24h", "36h", "7d", "365d"] {
            assert_eq!(show_seconds(parse_seconds(text).unwrap()), text);
        }
        assert!(parse_seconds("1500ms").is_err() && parse_seconds("24").is_err());
    }
}
