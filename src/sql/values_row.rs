//! The VALUES row of a single-row INSERT or REPLACE.

use std::ops::Range;

use super::lexer::{Lexer, Token, TokenKind};

/// The location of the row in the SQL text.
#[derive(Debug)]
pub struct ValuesRow {
    /// Includes the parentheses.
    pub range: Range<usize>,
}

impl ValuesRow {
    /// `lexer` is positioned after the table name.
    pub fn find(mut lexer: Lexer) -> Option<Self> {
        if lexer.peek()?.is_punctuation(b'(') {
            parse_parenthesized_list(&mut lexer, |token| token.is_identifier())?;
        }
        lexer.next_if(|token| token.is_any_keyword(&["VALUES", "VALUE"]))?;
        let range = parse_parenthesized_list(&mut lexer, |token| match token.kind {
            TokenKind::Placeholder
            | TokenKind::String
            | TokenKind::Number
            | TokenKind::Punctuation(b'-' | b'+') => true,
            _ => token.is_any_keyword(&["NULL", "TRUE", "FALSE"]),
        })?;
        // MySQL's row alias, for ON DUPLICATE KEY UPDATE.
        if lexer.next_if(|token| token.is_keyword("AS")).is_some() {
            lexer.next_if(|token| token.is_identifier())?;
        }
        let is_upsert = lexer.next_if(|token| token.is_keyword("ON")).is_some();
        let is_plain_suffix = |token: Token| match token.kind {
            TokenKind::Punctuation(b';') => true,
            TokenKind::Placeholder => false,
            _ => {
                is_upsert
                    && !token.is_any_keyword(&["SELECT", "RETURNING", "LAST_INSERT_ID", "RAND"])
            }
        };
        lexer.all(is_plain_suffix).then_some(Self { range })
    }
}

fn parse_parenthesized_list(
    lexer: &mut Lexer,
    is_allowed: impl Fn(&Token) -> bool,
) -> Option<Range<usize>> {
    let open = lexer.next_if(|token| token.is_punctuation(b'('))?;
    let close = lexer.find(|token| !token.is_punctuation(b',') && !is_allowed(token))?;
    close
        .is_punctuation(b')')
        .then(|| open.start..close.range().end)
}
