//! The character set and collation of a connection.

use std::fmt;

use super::error::{Result, reject};

const UTF8: &str = "utf8mb4";

/// Each supported character set, then its other names without `-`. Besides UTF-8, only single-byte
/// supersets of ASCII: in others, the lexer could mistake part of a character for a quote.
const CHARSETS: [&[&str]; 6] = [
    &[UTF8, "utf8", "utf8mb3"],
    &["latin1", "iso88591", "cp1252", "windows1252"],
    &["latin2", "iso88592"],
    &["latin5", "iso88599"],
    &["cp1250", "windows1250"],
    &["cp1251", "windows1251"],
];

#[derive(Clone, Debug, PartialEq)]
pub struct Charset {
    pub name: &'static str,
    /// Contains only ASCII letters, digits and `_`. `None` is the character set's default.
    collation: Option<String>,
}

impl Default for Charset {
    fn default() -> Self {
        Self {
            name: UTF8,
            collation: None,
        }
    }
}

/// Formats the operands of `SET NAMES`.
impl fmt::Display for Charset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.collation {
            Some(collation) => write!(f, "{} COLLATE {collation}", self.name),
            None => f.write_str(self.name),
        }
    }
}

impl Charset {
    /// Parses the name of a character set, or of a collation, which implies one.
    pub fn parse(text: &str) -> Result<Self> {
        let text = text.to_ascii_lowercase().replace('-', "");
        let (name, rule) = super::text::split(&text, '_');
        let is_valid_rule =
            |rule: &str| rule.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
        match CHARSETS.iter().find(|names| names.contains(&name)) {
            Some(&&[name, ..]) if rule.is_none_or(is_valid_rule) => Ok(Self {
                name,
                collation: rule.map(|rule| format!("{name}_{rule}")),
            }),
            _ => reject(format!(
                "expected one of {}, or a collation of one; for any other column character set, \
                 pass text as UTF-8, which the server converts",
                CHARSETS.map(|names| names[0]).join(", ")
            )),
        }
    }

    /// Keeps the collation if `text` names only its character set, so that the two options can be
    /// set in any order.
    pub(super) fn update(&mut self, text: &str) -> Result {
        let charset = Self::parse(text)?;
        if charset.name != self.name || charset.collation.is_some() {
            *self = charset;
        }
        Ok(())
    }

    pub fn is_utf8(&self) -> bool {
        self.name == UTF8
    }

    /// The name that [`Self::parse`] accepts, unless this is the default.
    pub fn get_custom_name(&self) -> Option<&str> {
        (*self != Self::default()).then(|| self.collation.as_deref().unwrap_or(self.name))
    }
}
