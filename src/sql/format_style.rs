//! Converts the `%s` and `%(name)s` placeholders of Python's MySQL drivers to `?`.

use super::analysis::count_placeholders;
use crate::error::{Error, Result};

#[derive(Debug, PartialEq)]
pub struct ConvertedSql<'a> {
    pub sql: Vec<u8>,
    /// One item for each placeholder; `None` for `%s`.
    pub names: Vec<Option<&'a [u8]>>,
}

/// Returns `None` if `sql` has `?` placeholders, or may have. As in those drivers, `%%` stands for
/// `%` in the whole text, including literals and comments.
pub fn convert_format_style(sql: &[u8]) -> Result<Option<ConvertedSql<'_>>> {
    if sql.contains(&b'?') && count_placeholders(sql) != Some(0) {
        return Ok(None);
    }
    let (mut converted, mut names, mut rest) = (Vec::with_capacity(sql.len()), Vec::new(), sql);
    while let Some(index) = memchr::memchr(b'%', rest) {
        converted.extend_from_slice(&rest[..index]);
        rest = &rest[index + 1..];
        if let Some((name, after)) = parse_placeholder(rest) {
            converted.push(b'?');
            names.push(name);
            rest = after;
        } else {
            converted.push(b'%');
            rest = rest.strip_prefix(b"%").unwrap_or(rest);
        }
    }
    converted.extend_from_slice(rest);
    if count_placeholders(&converted).is_some_and(|count| count != names.len()) {
        return Err(Error::argument(
            "the SQL has %s or %(name)s inside quotes or a comment: \
             remove the quotes around a placeholder, or write %% for a literal %",
        ));
    }
    Ok(Some(ConvertedSql {
        sql: converted,
        names,
    }))
}

/// `text` starts after a `%`. Returns the placeholder's name, and the text after the placeholder.
fn parse_placeholder(text: &[u8]) -> Option<(Option<&[u8]>, &[u8])> {
    match text {
        [b's', rest @ ..] => Some((None, rest)),
        [b'(', rest @ ..] => {
            let end = memchr::memchr2(b'(', b')', rest).filter(|end| *end > 0)?;
            Some((Some(&rest[..end]), rest[end..].strip_prefix(b")s")?))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_complete_placeholders_are_converted() {
        let converted = convert_format_style(b"SELECT %s, %(a b)s, '%%s', 7 %(2), %()s, 1 %");
        let expected = ConvertedSql {
            sql: b"SELECT ?, ?, '%s', 7 %(2), %()s, 1 %".to_vec(),
            names: vec![None, Some(&b"a b"[..])],
        };
        assert_eq!(converted.unwrap(), Some(expected));
        assert_eq!(convert_format_style(b"SELECT ?, '%s'").unwrap(), None);
    }
}
