//! Gives text SQL the form of a prepared statement, so that statements which differ only in their
//! literals share one analysis.

use std::ops::Range;

use smallvec::SmallVec;

use super::lexer::{Dialect, Lexer, Token, TokenKind};

pub type Literals = SmallVec<Range<usize>, 4>;

/// Writes `sql` to `template` with a `?` for each literal that is a whole value, and returns where
/// those are in `sql`. A SELECT keeps the literals before its WHERE, as they can name columns.
/// Returns `None` if `sql` has a placeholder or more than `max_literal_count` literals.
pub fn extract_literals(
    sql: &[u8],
    dialect: Dialect,
    max_literal_count: usize,
    template: &mut Vec<u8>,
) -> Option<Literals> {
    let mut lexer = Lexer::new(sql, dialect);
    let mut previous = lexer.next()?;
    let mut is_extracting = !previous.is_keyword("SELECT");
    let mut literals = Literals::new();
    while let Some(mut token) = lexer.next() {
        let start = token.start;
        let is_after_separator =
            matches!(previous.kind, TokenKind::Punctuation(b'(' | b',' | b'='));
        let is_after_operator = matches!(
            previous.kind,
            TokenKind::Punctuation(b'+' | b'-' | b'<' | b'>')
        );
        if is_after_separator && token.is_punctuation(b'-') {
            token = lexer
                .next_if(|next| next.kind == TokenKind::Number)
                .unwrap_or(token);
        }
        if is_extracting && (is_after_separator || is_after_operator) && is_literal(&token) {
            literals.push(start..token.range().end);
        }
        if token.kind == TokenKind::Placeholder || literals.len() > max_literal_count {
            return None;
        }
        is_extracting = (is_extracting || token.is_keyword("WHERE"))
            && !token.is_any_keyword(&["ORDER", "LIMIT"]);
        previous = token;
    }
    template.clear();
    let mut offset = 0;
    for literal in &literals {
        template.extend_from_slice(&sql[offset..literal.start]);
        template.push(b'?');
        offset = literal.end;
    }
    template.extend_from_slice(&sql[offset..]);
    Some(literals)
}

pub fn is_literal(token: &Token) -> bool {
    matches!(token.kind, TokenKind::String | TokenKind::Number) || token.is_keyword("NULL")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extracts_only_whole_values() {
        for (sql, expected_template, expected_literals) in [
            (
                "UPDATE t SET a = a - 1, b=-2, c = NULL WHERE d = '7' AND e IS NULL",
                "UPDATE t SET a = a - ?, b=?, c = ? WHERE d = ? AND e IS NULL",
                "1 -2 NULL '7'",
            ),
            (
                "INSERT t VALUES (_binary'a', x'41', 'b')",
                "INSERT t VALUES (_binary'a', x'41', ?)",
                "'b'",
            ),
            (
                "SELECT a, 1 FROM t WHERE b = 2 ORDER BY a, 2 LIMIT 3",
                "SELECT a, 1 FROM t WHERE b = ? ORDER BY a, 2 LIMIT 3",
                "2",
            ),
        ] {
            let mut template = Vec::new();
            let literals =
                extract_literals(sql.as_bytes(), Dialect::default(), 9, &mut template).unwrap();
            let literals: Vec<_> = literals.into_iter().map(|range| &sql[range]).collect();
            assert_eq!(
                (&template[..], &*literals.join(" ")),
                (expected_template.as_bytes(), expected_literals)
            );
        }
    }
}
