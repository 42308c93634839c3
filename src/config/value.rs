//! Parsers for option values.

use std::time::Duration;

use super::{
    JournalLocation,
    error::{Result, reject},
};

const YEAR: Duration = Duration::from_secs(31_557_600);
/// Enough for a year, and too few to reach `u64::MAX` seconds, near which `humantime` panics.
const MAX_TIME_DIGITS: usize = 16;
/// The server's limit on the name of a schema or table.
const MAX_IDENTIFIER_CHARS: usize = 64;

/// An empty value unsets an option.
pub(super) fn parse_optional<T: for<'a> From<&'a str>>(text: &str) -> Option<T> {
    (!text.is_empty()).then(|| text.into())
}

pub(super) fn parse_flag(text: &str) -> Result<bool> {
    match text.to_ascii_lowercase().as_str() {
        "on" | "true" | "yes" | "1" => Ok(true),
        "off" | "false" | "no" | "0" => Ok(false),
        _ => reject("expected on or off"),
    }
}

pub(super) fn parse_journal_location(text: &str) -> JournalLocation {
    match parse_flag(text) {
        Ok(false) => JournalLocation::Off,
        Err(_) if !text.is_empty() => JournalLocation::Directory(text.into()),
        _ => JournalLocation::Default,
    }
}

pub(super) fn parse_count(text: &str, min: usize, max: usize) -> Result<usize> {
    match text.parse() {
        Ok(count) if (min..=max).contains(&count) => Ok(count),
        _ => reject(format!("expected an integer from {min} to {max}")),
    }
}

/// `implicit_unit` is the unit of a number without one. If it is `None` such a number is rejected,
/// since other pools read it as seconds or as milliseconds.
pub(super) fn parse_duration(text: &str, implicit_unit: Option<Duration>) -> Result<Duration> {
    // In lower case, since `5M` would be five months.
    let text = text.to_ascii_lowercase();
    let parsed = match (text.parse::<u32>(), implicit_unit) {
        _ if text == "off" => Some(Duration::ZERO),
        (Ok(0), _) => Some(Duration::ZERO),
        (Ok(number), Some(unit)) => unit.checked_mul(number),
        _ if text.bytes().filter(u8::is_ascii_digit).count() > MAX_TIME_DIGITS => None,
        _ => humantime::parse_duration(&text).ok(),
    };
    match parsed {
        Some(time) if time.is_zero() || (Duration::from_millis(1)..=YEAR).contains(&time) => {
            Ok(time)
        }
        Some(_) => reject("expected a time from 1ms to one year"),
        None => reject("expected a time with a unit, such as 250ms, 2s or 5m, up to one year"),
    }
}

/// Units are powers of 1024, as in MySQL's tools. Zero is no limit.
pub(super) fn parse_bytes(text: &str) -> Result<usize> {
    match parse_size::Config::new().with_binary().parse_size(text) {
        // A fraction that rounds to zero must not disable the limit.
        Ok(0) if !text.contains(|c| matches!(c, '1'..='9')) => Ok(usize::MAX),
        Ok(size @ 1..) => Ok(usize::try_from(size).unwrap_or(usize::MAX)),
        _ => reject("expected a size such as 65536, 512KiB or 64MiB, or 0 for no limit"),
    }
}

/// Whether two values are the same word, or spellings of the same flag value.
pub(super) fn is_equivalent(text: &str, expected: &str) -> bool {
    text.eq_ignore_ascii_case(expected)
        || parse_flag(text).is_ok_and(|on| parse_flag(expected) == Ok(on))
}

/// `table` or `schema.table`.
pub(super) fn parse_table_name(text: &str) -> Result<(Option<String>, String)> {
    match text.split_once('.') {
        Some((schema, table)) => Ok((Some(parse_identifier(schema)?), parse_identifier(table)?)),
        None => Ok((None, parse_identifier(text)?)),
    }
}

fn parse_identifier(text: &str) -> Result<String> {
    let unquoted = text.strip_prefix('`').and_then(|t| t.strip_suffix('`'));
    let name = unquoted.unwrap_or(text);
    if (1..=MAX_IDENTIFIER_CHARS).contains(&name.chars().count())
        && (name.chars()).all(|c| c.is_alphanumeric() || "_$-".contains(c))
    {
        Ok(name.into())
    } else {
        reject(format!(
            "expected table or schema.table, each of 1 to {MAX_IDENTIFIER_CHARS} letters, digits, _, $ or -"
        ))
    }
}
