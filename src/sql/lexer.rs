//! Splits SQL into tokens as the server does, to the extent that classifying a statement requires.

use std::ops::Range;

/// In these character sets, the second byte of a character can be a backslash or a backtick.
pub const AMBIGUOUS_CHARSETS: [&str; 5] = ["big5", "cp932", "gb18030", "gbk", "sjis"];

/// The parts of `sql_mode` that determine where a quoted token ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Dialect {
    pub no_backslash_escapes: bool,
    pub ansi_quotes: bool,
}

impl Dialect {
    pub const ALL: [Self; 4] = [
        Self::new(false, false),
        Self::new(false, true),
        Self::new(true, false),
        Self::new(true, true),
    ];

    pub fn from_sql_mode(sql_mode: &str) -> Self {
        let has_mode = |name| sql_mode.split(',').any(|mode| mode == name);
        Self::new(has_mode("NO_BACKSLASH_ESCAPES"), has_mode("ANSI_QUOTES"))
    }

    const fn new(no_backslash_escapes: bool, ansi_quotes: bool) -> Self {
        Self {
            no_backslash_escapes,
            ansi_quotes,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenKind {
    /// A keyword or an unquoted identifier.
    Word,
    QuotedIdentifier,
    String,
    Number,
    Placeholder,
    /// `@name`, `@'name'` or `@@name`.
    Variable,
    Punctuation(u8),
    /// The opening of `/*!` or `/*M!`, whose content some servers execute and others skip.
    VersionComment,
    /// A quoted token or a comment without its closing delimiter.
    Unterminated,
}

#[derive(Clone, Copy)]
pub struct Token<'a> {
    pub kind: TokenKind,
    pub text: &'a [u8],
    pub start: usize,
}

impl Token<'_> {
    /// Compares case-insensitively.
    #[inline]
    pub fn is_keyword(&self, keyword: &str) -> bool {
        self.kind == TokenKind::Word && self.text.eq_ignore_ascii_case(keyword.as_bytes())
    }

    pub fn is_any_keyword(&self, keywords: &[&str]) -> bool {
        keywords.iter().any(|keyword| self.is_keyword(keyword))
    }

    pub fn is_punctuation(&self, byte: u8) -> bool {
        self.kind == TokenKind::Punctuation(byte)
    }

    pub fn is_identifier(&self) -> bool {
        matches!(self.kind, TokenKind::Word | TokenKind::QuotedIdentifier)
    }

    pub fn range(&self) -> Range<usize> {
        self.start..self.start + self.text.len()
    }

    /// 1 for `(`, -1 for `)`, and 0 for any other token.
    pub fn get_depth_change(&self) -> i64 {
        i64::from(self.is_punctuation(b'(')) - i64::from(self.is_punctuation(b')'))
    }

    /// The text, without its quotes if the token is a quoted identifier.
    pub fn to_identifier(self) -> String {
        match self.kind {
            TokenKind::QuotedIdentifier => unquote(self.text),
            _ => String::from_utf8_lossy(self.text).into_owned(),
        }
    }

    /// The name in lower case, if the token is a user variable.
    pub fn to_user_variable(self) -> Option<String> {
        match self.text {
            _ if self.kind != TokenKind::Variable => None,
            [_, b'`' | b'\'' | b'"', ..] => Some(unquote(&self.text[1..]).to_lowercase()),
            [] | [_] | [_, b'@', ..] => None,
            [_, name @ ..] => Some(String::from_utf8_lossy(name).to_lowercase()),
        }
    }
}

/// Removes the quotes of a quoted token. Backslash escapes are left as they are.
pub fn unquote(text: &[u8]) -> String {
    let text = String::from_utf8_lossy(text);
    let quote = &text[..1];
    text[1..text.len() - 1].replace(&quote.repeat(2), quote)
}

#[derive(Clone)]
pub struct Lexer<'a> {
    sql: &'a [u8],
    position: usize,
    dialect: Dialect,
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

impl<'a> Lexer<'a> {
    pub fn new(sql: &'a [u8], dialect: Dialect) -> Self {
        Self {
            sql,
            position: 0,
            dialect,
        }
    }

    pub fn peek(&self) -> Option<Token<'a>> {
        self.clone().next()
    }

    /// Consumes the next token if it satisfies `predicate`.
    pub fn next_if(&mut self, predicate: impl FnOnce(&Token) -> bool) -> Option<Token<'a>> {
        let mut lookahead = self.clone();
        let token = lookahead.next().filter(predicate)?;
        *self = lookahead;
        Some(token)
    }

    fn skip_while(&mut self, predicate: impl Fn(u8) -> bool) {
        self.position += self.sql[self.position..]
            .iter()
            .take_while(|byte| predicate(**byte))
            .count();
    }

    fn skip_past(&mut self, end: &[u8]) -> bool {
        let found = memchr::memmem::find(&self.sql[self.position..], end);
        self.position = found.map_or(self.sql.len(), |offset| self.position + offset + end.len());
        found.is_some()
    }

    fn scan_quoted(&mut self, quote: u8, kind: TokenKind) -> TokenKind {
        let has_escapes = kind == TokenKind::String && !self.dialect.no_backslash_escapes;
        let escape = if has_escapes { b'\\' } else { quote };
        while let Some(offset) = self
            .sql
            .get(self.position..)
            .and_then(|rest| memchr::memchr2(quote, escape, rest))
        {
            self.position += offset + 1;
            if self.sql[self.position - 1] == quote && self.sql.get(self.position) != Some(&quote) {
                return kind;
            }
            self.position += 1;
        }
        self.position = self.sql.len();
        TokenKind::Unterminated
    }
}

impl<'a> Iterator for Lexer<'a> {
    type Item = Token<'a>;

    #[inline]
    fn next(&mut self) -> Option<Token<'a>> {
        loop {
            let start = self.position;
            let (&first, rest) = self.sql[start..].split_first()?;
            self.position += 1;
            let kind = match (first, rest) {
                // 0xA0 starts no UTF-8 character, and is a space in the single-byte character sets.
                (b' ' | b'\t'..=b'\r' | 0xA0, _) => continue,
                (b'#', _) | (b'-', [b'-'] | [b'-', ..=b' ' | 0x7F | 0xA0, ..]) => {
                    self.skip_past(b"\n");
                    continue;
                }
                (b'/', [b'*', b'!', ..] | [b'*', b'M', b'!', ..]) => {
                    self.skip_past(b"!");
                    self.skip_while(|byte| byte.is_ascii_digit());
                    TokenKind::VersionComment
                }
                (b'/', [b'*', ..]) => {
                    self.position += 1;
                    if self.skip_past(b"*/") {
                        continue;
                    }
                    TokenKind::Unterminated
                }
                (b'`', _) => self.scan_quoted(first, TokenKind::QuotedIdentifier),
                (b'"', _) if self.dialect.ansi_quotes => {
                    self.scan_quoted(first, TokenKind::QuotedIdentifier)
                }
                (b'\'' | b'"', _) => self.scan_quoted(first, TokenKind::String),
                (b'?', _) => TokenKind::Placeholder,
                (b'@', [quote @ (b'`' | b'\'' | b'"'), ..]) => {
                    self.position += 1;
                    let is_identifier =
                        *quote == b'`' || (*quote == b'"' && self.dialect.ansi_quotes);
                    let kind = if is_identifier {
                        TokenKind::QuotedIdentifier
                    } else {
                        TokenKind::String
                    };
                    match self.scan_quoted(*quote, kind) {
                        TokenKind::Unterminated => TokenKind::Unterminated,
                        _ => TokenKind::Variable,
                    }
                }
                (b'@', _) => {
                    self.skip_while(|byte| is_word_byte(byte) || matches!(byte, b'@' | b'.'));
                    TokenKind::Variable
                }
                (b'0'..=b'9', _) => {
                    self.skip_while(|byte| is_word_byte(byte) || byte == b'.');
                    if is_number(&self.sql[start..self.position]) {
                        TokenKind::Number
                    } else {
                        TokenKind::Word
                    }
                }
                _ if is_word_byte(first) => {
                    self.skip_while(is_word_byte);
                    TokenKind::Word
                }
                _ => TokenKind::Punctuation(first),
            };
            return Some(Token {
                kind,
                text: &self.sql[start..self.position],
                start,
            });
        }
    }
}

/// An identifier may start with a digit too. The sign of an exponent is a separate token.
fn is_number(text: &[u8]) -> bool {
    match text {
        [b'0', b'x' | b'b', digits @ ..] => digits.iter().all(u8::is_ascii_hexdigit),
        _ => text
            .iter()
            .all(|byte| matches!(byte, b'0'..=b'9' | b'.' | b'e' | b'E')),
    }
}
