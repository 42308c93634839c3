//! Splits a SQL script into statements, as the `mysql` and `mariadb` clients do.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8};
use memchr::{memchr, memchr_iter};

use super::lexer::{Dialect, Lexer, TokenKind};
use crate::{
    error::{Error, Result},
    job::{Param, Statement},
};

/// A job stores a script as the parameter of this statement, which no server accepts. To the queue,
/// the journal and the planner it is an ordinary statement with unknown effects.
pub const SCRIPT_SQL: &[u8] = b"SOURCE ?";

const UTF_8_BOM: &[u8] = b"\xEF\xBB\xBF";
/// `mariadb-dump` starts with one of these comments, which is a command for its client.
const SANDBOX_PREFIXES: [&[u8]; 2] = [br"/*M!999999\-", br"/*!999999\-"];
/// The first keywords of statements that cannot contain a `;`.
const SIMPLE_KEYWORDS: &[&str] = &[
    "CALL", "COMMIT", "DELETE", "DROP", "GRANT", "INSERT", "REPLACE", "SELECT", "SET", "TRUNCATE",
    "UPDATE", "USE",
];

pub fn get_script(statement: Statement<'_>) -> Option<&[u8]> {
    if statement.sql != SCRIPT_SQL || statement.params.len() != 1 {
        return None;
    }
    match statement.params.iter().next()? {
        Param::Text(script) | Param::Blob(script) => Some(script),
        _ => None,
    }
}

/// Converts UTF-16 to UTF-8, and the line endings to LF. Other bytes stay, as they may be binary data.
pub fn normalize_script(script: &[u8]) -> Cow<'_, [u8]> {
    let script = match Encoding::for_bom(script) {
        Some((encoding, _)) if encoding != UTF_8 => {
            Cow::Owned(encoding.decode(script).0.into_owned().into_bytes())
        }
        _ => Cow::Borrowed(script),
    };
    // The first line decides, so that a CR in a literal of a file with LF endings is kept.
    match memchr(b'\n', &script) {
        Some(end) if script[..end].ends_with(b"\r") => {
            let is_kept = |index: &usize| !script[*index..].starts_with(b"\r\n");
            (0..script.len())
                .filter(is_kept)
                .map(|index| script[index])
                .collect()
        }
        None if is_cr_terminated(&script) => (script.iter())
            .map(|&byte| if byte == b'\r' { b'\n' } else { byte })
            .collect(),
        _ => script,
    }
}

/// Whether the first CR is outside of quotes.
fn is_cr_terminated(script: &[u8]) -> bool {
    memchr(b'\r', script).is_some_and(|end| {
        Lexer::new(&script[..end], Dialect::default())
            .all(|token| token.kind != TokenKind::Unterminated || token.text[0] == b'/')
    })
}

pub struct ScriptReader<'a> {
    script: &'a [u8],
    position: usize,
    delimiter: &'a [u8],
    /// The offset of the current statement or command, and its line number.
    start: usize,
    line_number: usize,
}

impl<'a> ScriptReader<'a> {
    /// `script` is the result of [`normalize_script`].
    pub fn new(script: &'a [u8]) -> Self {
        Self {
            script,
            position: 0,
            delimiter: b";",
            start: 0,
            line_number: 1,
        }
    }

    /// The line on which the last statement or error starts, from 1.
    pub fn get_line_number(&self) -> usize {
        self.line_number
    }

    /// Returns the next statement, without its delimiter and the comments around it. `dialect` is
    /// that of the session now, since the previous statement may have changed it.
    pub fn read_statement(&mut self, dialect: Dialect) -> Result<Option<&'a [u8]>> {
        while self.position < self.script.len() {
            self.line_number += memchr_iter(b'\n', &self.script[self.start..self.position]).count();
            self.start = self.position;
            if !self.skip_separator()? && !self.read_delimiter_command()? {
                return self.scan_statement(dialect).map(Some);
            }
        }
        Ok(None)
    }

    fn get_rest(&self) -> &'a [u8] {
        &self.script[self.position..]
    }

    fn get_rest_of_line(&self) -> &'a [u8] {
        let rest = self.get_rest();
        &rest[..memchr(b'\n', rest).unwrap_or(rest.len())]
    }

    /// Skips one item of what may be between statements, and returns whether there was one.
    fn skip_separator(&mut self) -> Result<bool> {
        let rest = self.get_rest();
        self.position += match rest {
            _ if rest.starts_with(self.delimiter) => self.delimiter.len(),
            // Concatenated files have a byte-order mark each, and DOS tools append a Ctrl-Z.
            _ if rest.starts_with(UTF_8_BOM) => UTF_8_BOM.len(),
            [b';' | 0x1A, ..] => 1,
            // Here, the clients need no space after the dashes.
            [b'-', b'-', ..] => self.get_rest_of_line().len(),
            _ if SANDBOX_PREFIXES
                .iter()
                .any(|prefix| rest.starts_with(prefix)) =>
            {
                get_comment_length(rest)?
            }
            _ => return self.skip_space_or_comment(),
        };
        Ok(true)
    }

    fn skip_space_or_comment(&mut self) -> Result<bool> {
        let rest = self.get_rest();
        self.position += match rest {
            [b' ' | b'\t'..=b'\r', ..] => 1,
            [b'#', ..] | [b'-', b'-'] | [b'-', b'-', ..=b' ', ..] => self.get_rest_of_line().len(),
            [b'/', b'*', b'!', ..] | [b'/', b'*', b'M', b'!', ..] => return Ok(false),
            [b'/', b'*', ..] => get_comment_length(rest)?,
            _ => return Ok(false),
        };
        Ok(true)
    }

    fn read_delimiter_command(&mut self) -> Result<bool> {
        const COMMAND: &[u8] = b"DELIMITER";
        let rest = self.get_rest();
        if !(rest.get(..COMMAND.len())).is_some_and(|word| word.eq_ignore_ascii_case(COMMAND)) {
            return Ok(false);
        }
        let line = self.get_rest_of_line();
        let mut words = line[COMMAND.len()..]
            .trim_ascii()
            .split(u8::is_ascii_whitespace);
        self.delimiter = match words.next().unwrap_or_default() {
            [open @ (b'\'' | b'"' | b'`'), quoted @ .., close] if open == close => quoted,
            word => word,
        };
        if self.delimiter.is_empty() {
            return Err(Error::argument("DELIMITER must be followed by a delimiter"));
        }
        self.position += line.len();
        Ok(true)
    }

    fn scan_statement(&mut self, dialect: Dialect) -> Result<&'a [u8]> {
        let mut tokens = Lexer::new(self.get_rest(), dialect);
        let (first, second) = (tokens.next(), tokens.next());
        let starts_with = |keywords| first.is_some_and(|token| token.is_any_keyword(keywords));
        // The clients send the text up to a custom delimiter as several statements.
        let ends_at_semicolon = starts_with(SIMPLE_KEYWORDS)
            || (starts_with(&["CREATE", "ALTER"])
                && second.is_some_and(|token| token.is_keyword("TABLE")));
        // USE is also a command of the clients, which needs no delimiter.
        let ends_at_newline = starts_with(&["USE"]);
        let (mut end, mut is_in_version_comment) = (self.position, false);
        loop {
            let rest = self.get_rest();
            self.position += match rest {
                [] => break,
                [b'*', b'/', ..] if is_in_version_comment => {
                    is_in_version_comment = false;
                    2
                }
                [first, ..] if *first == self.delimiter[0] && rest.starts_with(self.delimiter) => {
                    break;
                }
                [b';', ..] if ends_at_semicolon => break,
                [b'\n', ..]
                    if ends_at_newline
                        && second.is_some_and(|name| end > self.start + name.start) =>
                {
                    break;
                }
                [b'\\', b'g' | b'G', ..] if end > self.start => {
                    self.position += 2;
                    break;
                }
                [quote @ (b'\'' | b'"' | b'`'), ..] => match Lexer::new(rest, dialect).next() {
                    Some(token) if token.kind != TokenKind::Unterminated => token.text.len(),
                    _ => {
                        let message = format!(
                            "the statement has a {} that is never closed",
                            char::from(*quote)
                        );
                        return Err(Error::argument(message));
                    }
                },
                _ if self.skip_space_or_comment()? => continue,
                [b'/', b'*', ..] => {
                    is_in_version_comment = true;
                    2
                }
                _ => 1,
            };
            end = self.position;
        }
        Ok(&self.script[self.start..end])
    }
}

fn get_comment_length(text: &[u8]) -> Result<usize> {
    memchr::memmem::find(&text[2..], b"*/")
        .map(|offset| offset + 4)
        .ok_or_else(|| Error::argument("a /* comment is never closed"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each statement or error after its line number.
    fn split_script(script: &[u8], dialect: Dialect) -> Vec<String> {
        let script = normalize_script(script);
        let (mut reader, mut items) = (ScriptReader::new(&script), Vec::new());
        while let Some(result) = reader.read_statement(dialect).transpose() {
            let text = match &result {
                Ok(sql) => String::from_utf8_lossy(sql).into_owned(),
                Err(error) => error.to_string(),
            };
            items.push(format!("{} {text}", reader.get_line_number()));
            if result.is_err() {
                break;
            }
        }
        items
    }

    #[test]
    fn splits_as_the_clients_do() {
        let cases: [(&str, &[&str]); 13] = [
            (
                "a;;\n\n b /* ; */ c -- ;\n; # it's\n----\nd",
                &["1 a", "3 b /* ; */ c", "6 d"],
            ),
            (
                r#"a ';\';' ";" `;`; b 1--1;"#,
                &[r#"1 a ';\';' ";" `;`"#, "1 b 1--1"],
            ),
            (
                "/*M!999999\\- enable the sandbox mode */ \n/*!40101 a */;",
                &["2 /*!40101 a */"],
            ),
            (
                "delimiter $$\na; END$$ b$$\nDELIMITER ;\nc;d",
                &["2 a; END", "2 b", "4 c", "4 d"],
            ),
            (
                "DELIMITER '//' x\n/*!1 a; *///b//",
                &["2 /*!1 a; */", "2 b"],
            ),
            (
                "DELIMITER ;;\nDROP p;\nCREATE p a; b;;",
                &["2 DROP p", "3 CREATE p a; b"],
            ),
            (
                "CREATE TABLE t (\ndelimiter INT);",
                &["1 CREATE TABLE t (\ndelimiter INT)"],
            ),
            (
                "use a\nUSE\nb;c\\Gd",
                &["1 use a", "2 USE\nb", "3 c", "3 d"],
            ),
            ("a '\r\n\r';", &["1 a '\n\r'"]),
            ("\na '\r\n';", &["2 a '\r\n'"]),
            (
                "a;\nb 'c;",
                &["1 a", "2 the statement has a ' that is never closed"],
            ),
            ("\n/* a;", &["2 a /* comment is never closed"]),
            (
                "DELIMITER\n",
                &["1 DELIMITER must be followed by a delimiter"],
            ),
        ];
        for (script, expected) in cases {
            assert_eq!(
                split_script(script.as_bytes(), Dialect::default()),
                expected
            );
        }
    }

    #[test]
    fn follows_the_dialect() {
        let dialect = Dialect {
            no_backslash_escapes: true,
            ansi_quotes: false,
        };
        assert_eq!(split_script(br"a '\'; b", dialect), [r"1 a '\'", "1 b"]);
    }

    #[test]
    fn accepts_every_encoding_and_line_ending() {
        for line_ending in ["\n", "\r\n", "\r"] {
            let script = "\u{feff}-- it's\nDELIMITER $$\na 'é\n'$$\n".replace('\n', line_ending);
            let encode =
                |to_bytes: fn(u16) -> [u8; 2]| script.encode_utf16().flat_map(to_bytes).collect();
            for bytes in [
                script.clone().into_bytes(),
                encode(u16::to_le_bytes),
                encode(u16::to_be_bytes),
            ] {
                assert_eq!(split_script(&bytes, Dialect::default()), ["3 a 'é\n'"]);
            }
        }
    }
}
