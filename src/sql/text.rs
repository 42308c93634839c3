//! Escapes values, quotes identifiers, and redacts values for logs and metrics.

use super::lexer::{Dialect, Lexer, Token, TokenKind};
use crate::error::Error;

/// Escapes `input` for use between quotes, like `mysql_real_escape_string`.
pub fn escape(input: &[u8], no_backslash_escapes: bool) -> Vec<u8> {
    let mut output = Vec::with_capacity(input.len() + 8);
    for &byte in input {
        match byte {
            b'\'' if no_backslash_escapes => output.extend(b"''"),
            _ if no_backslash_escapes => output.push(byte),
            b'\'' | b'"' | b'\\' => output.extend([b'\\', byte]),
            0 => output.extend(b"\\0"),
            b'\n' => output.extend(b"\\n"),
            b'\r' => output.extend(b"\\r"),
            0x1A => output.extend(b"\\Z"),
            _ => output.push(byte),
        }
    }
    output
}

pub fn quote_identifier(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// Returns a string literal that has the same value in every `sql_mode`.
pub fn to_string_literal(text: &str) -> String {
    let digits: String = text.bytes().map(|byte| format!("{byte:02x}")).collect();
    format!("_utf8mb4 x'{digits}'")
}

/// Normalizes a token stream: each value, or list of values, becomes one `?`.
#[derive(Default)]
pub struct Normalizer {
    is_after_value: bool,
    /// A comma or sign that is dropped if another value follows.
    has_pending_comma: bool,
    has_pending_minus: bool,
}

impl Normalizer {
    #[inline]
    pub fn push_token(&mut self, token: &Token, mut emit: impl FnMut(&[u8])) {
        match token.kind {
            TokenKind::Punctuation(b',') if self.is_after_value && !self.has_pending_comma => {
                self.has_pending_comma = true
            }
            TokenKind::Punctuation(b'-')
                if !self.has_pending_minus && (self.has_pending_comma || !self.is_after_value) =>
            {
                self.has_pending_minus = true;
            }
            TokenKind::String
            | TokenKind::Number
            | TokenKind::Placeholder
            | TokenKind::Unterminated => {
                if !(self.is_after_value && self.has_pending_comma) {
                    emit(if self.has_pending_minus { b"-?" } else { b"?" });
                }
                *self = Self {
                    is_after_value: true,
                    ..Self::default()
                };
            }
            _ => {
                if self.has_pending_comma {
                    emit(b",");
                }
                if self.has_pending_minus {
                    emit(b"-");
                }
                emit(token.text);
                *self = Self::default();
            }
        }
    }
}

/// The maximum length of a statement in a log entry or a metric label.
const MAX_DISPLAYED_BYTES: usize = 1000;

/// Returns the statement without its values and comments.
pub fn redact_sql(sql: &[u8], dialect: Dialect) -> String {
    let (mut output, mut normalizer, mut previous_end) = (Vec::new(), Normalizer::default(), 0);
    for token in Lexer::new(sql, dialect) {
        normalizer.push_token(&token, |fragment| {
            let needs_space = token.start > previous_end || output.last() == Some(&b',');
            if needs_space && !output.is_empty() && fragment != b"," {
                output.push(b' ');
            }
            output.extend_from_slice(fragment);
        });
        previous_end = token.range().end;
        if output.len() > MAX_DISPLAYED_BYTES {
            break;
        }
    }
    truncate_text(&output)
}

pub fn truncate_text(text: &[u8]) -> String {
    let prefix = String::from_utf8_lossy(&text[..text.len().min(MAX_DISPLAYED_BYTES)]);
    if text.len() > MAX_DISPLAYED_BYTES {
        format!("{prefix}...")
    } else {
        prefix.into_owned()
    }
}

/// Returns a server's error message without the values that it may quote.
pub fn redact_error_message(error: &Error) -> String {
    /// These errors quote only the names of tables, columns, accounts and the like.
    const IDENTIFIER_ONLY_ERRNOS: &[u16] = &[
        1044, 1045, 1048, 1049, 1050, 1051, 1052, 1054, 1136, 1142, 1143, 1146, 1153, 1264, 1265,
        1305, 1364, 1406, 1451, 1452, 3819, 4025,
    ];
    const SIGNAL: u16 = 1644;
    /// No server has an error number this high, but a stored program can choose one.
    const MIN_USER_DEFINED_ERRNO: u16 = 10_000;
    let (errno, message) = (error.errno(), error.message());
    if errno == SIGNAL
        || errno >= MIN_USER_DEFINED_ERRNO
        || error.c_sqlstate().to_bytes().starts_with(b"45")
    {
        return "a stored program raised an error".to_owned();
    }
    if errno == 0 || (2000..3000).contains(&errno) || IDENTIFIER_ONLY_ERRNOS.contains(&errno) {
        return message.to_owned();
    }
    let Some(first) = message.find(['\'', '"']) else {
        let words = message.split(' ').map(|word| {
            if word.contains(|c: char| c.is_ascii_digit()) {
                "?"
            } else {
                word
            }
        });
        return words.collect::<Vec<_>>().join(" ");
    };
    let suffixes = [
        "' for key '",
        "' for column '",
        "' for column `",
        "' at line ",
    ];
    let suffix = suffixes
        .iter()
        .filter_map(|suffix| message.rfind(suffix))
        .max()
        .filter(|index| *index > first);
    // The server truncates a long message, so a suffix in one may be part of the value.
    let suffix = suffix
        .filter(|_| message.len() < 500)
        .map_or("'", |index| &message[index..]);
    format!("{}'?{suffix}", &message[..first])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn redacts_values_in_sql() {
        let sql = b"UPDATE t /* secret */ SET a = 'secret', b = b - 5 WHERE c IN (1, -2, 0x7f) AND d = \"sec";
        let expected = "UPDATE t SET a = ?, b = b -? WHERE c IN (?) AND d = ?";
        assert_eq!(redact_sql(sql, Dialect::default()), expected);
    }

    #[test]
    fn redacts_values_in_error_messages() {
        let redact =
            |errno, message| redact_error_message(&Error::from_server(errno, "HY000", message));
        assert_eq!(
            redact(1526, "Table has no partition for value 4111"),
            "Table has no partition for value ?"
        );
        assert_eq!(redact(30001, "hunter"), "a stored program raised an error");
        assert_eq!(
            redact(1062, "Duplicate entry 'o'hara' for key 'name'"),
            "Duplicate entry '?' for key 'name'"
        );
        assert_eq!(
            redact(1292, "Truncated incorrect DOUBLE value: 'x'"),
            "Truncated incorrect DOUBLE value: '?'"
        );
        assert_eq!(
            redact(1146, "Table 'a.b' doesn't exist"),
            "Table 'a.b' doesn't exist"
        );
    }
}
