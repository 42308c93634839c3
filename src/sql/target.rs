//! Finds the tables that an INSERT, REPLACE, UPDATE or DELETE writes, and those that it reads.
//!
//! Each function for a target starts after the statement's first keyword, and returns `None` for unsupported syntax.

use std::ops::Range;

use smallvec::SmallVec;

use super::lexer::{Lexer, Token, TokenKind};

/// The byte range of each table name in the SQL, including its database and quotes.
pub type TargetTables = SmallVec<Range<usize>, 1>;

fn parse_table_name(lexer: &mut Lexer) -> Option<Range<usize>> {
    let first = lexer.next_if(|token| token.is_identifier())?;
    if lexer.next_if(|token| token.is_punctuation(b'.')).is_none() {
        // The lexer returns `1db.t` as one word.
        return (first.kind == TokenKind::QuotedIdentifier || !first.text.contains(&b'.'))
            .then(|| first.range());
    }
    Some(first.start..lexer.next_if(|token| token.is_identifier())?.range().end)
}

fn skip_modifiers(lexer: &mut Lexer) {
    let modifiers = ["INTO", "IGNORE", "LOW_PRIORITY", "HIGH_PRIORITY", "QUICK"];
    while lexer
        .next_if(|token| token.is_any_keyword(&modifiers))
        .is_some()
    {}
}

/// Leaves `lexer` after the table name.
pub fn find_insert_target(lexer: &mut Lexer) -> Option<TargetTables> {
    skip_modifiers(lexer);
    // A DELAYED insert is executed outside the transaction.
    if lexer.peek()?.is_keyword("DELAYED") {
        return None;
    }
    Some(SmallVec::from([parse_table_name(lexer)?]))
}

pub fn find_update_targets(mut lexer: Lexer) -> Option<TargetTables> {
    skip_modifiers(&mut lexer);
    parse_table_references(&mut lexer, &["SET"]).map(|(tables, _)| tables)
}

pub fn find_delete_targets(mut lexer: Lexer) -> Option<TargetTables> {
    // The names before FROM, or before USING, are aliases of the tables that follow.
    lexer.find(|token| token.is_keyword("FROM"))?;
    let terminators = ["WHERE", "ORDER", "LIMIT", "RETURNING", "USING"];
    match parse_table_references(&mut lexer, &terminators)? {
        (_, Some(end)) if end.is_keyword("USING") => {
            parse_table_references(&mut lexer, &terminators).map(|(tables, _)| tables)
        }
        (tables, _) => Some(tables),
    }
}

/// Every name in a position for a table that is read. Some may be columns or common table expressions.
pub fn find_source_tables(mut lexer: Lexer) -> TargetTables {
    let mut tables = TargetTables::new();
    // For each open parenthesis, whether a comma in it separates tables.
    let mut is_in_from = vec![false];
    let mut expects_table = false;
    while let Some(token) = lexer.peek() {
        if std::mem::take(&mut expects_table) && !token.is_any_keyword(&["SELECT", "WITH", "DUAL"])
        {
            if token.is_identifier() {
                tables.extend(parse_table_name(&mut lexer));
                continue;
            }
            expects_table = token.is_punctuation(b'(');
        }
        lexer.next();
        let depth = is_in_from.len() - 1;
        if token.is_punctuation(b'(') {
            is_in_from.push(expects_table);
        } else if token.is_punctuation(b')') {
            is_in_from.truncate(depth.max(1));
        } else if token.is_any_keyword(&["FROM", "JOIN", "STRAIGHT_JOIN", "TABLE"])
            || (token.is_punctuation(b',') && is_in_from[depth])
        {
            (is_in_from[depth], expects_table) = (true, true);
        } else if token.is_any_keyword(&[
            "SELECT", "WHERE", "GROUP", "ORDER", "LIMIT", "SET", "UPDATE",
        ]) {
            is_in_from[depth] = false;
        }
    }
    tables
}

/// Returns every table of a join, whether read or written, and the terminator that follows it.
fn parse_table_references<'a>(
    lexer: &mut Lexer<'a>,
    terminators: &[&str],
) -> Option<(TargetTables, Option<Token<'a>>)> {
    let mut tables: TargetTables = SmallVec::from([parse_table_name(lexer)?]);
    let mut depth = 0usize;
    while let Some(token) = lexer.next() {
        if token.is_punctuation(b'(') {
            depth += 1;
        } else if token.is_punctuation(b')') {
            depth = depth.checked_sub(1)?;
        } else if depth > 0 {
            continue;
        } else if token.is_punctuation(b'.') {
            // A keyword after a dot is a column name.
            lexer.next_if(|token| token.is_identifier());
        } else if token.is_keyword("FOR") {
            // `USE INDEX FOR JOIN`, `FOR PORTION OF`.
            return None;
        } else if token.is_punctuation(b',') || token.is_any_keyword(&["JOIN", "STRAIGHT_JOIN"]) {
            let mut lookahead = lexer.clone();
            let is_derived =
                lookahead.next()?.is_punctuation(b'(') && lookahead.next()?.is_keyword("SELECT");
            if !is_derived {
                tables.push(parse_table_name(lexer)?);
            }
        } else if token.is_any_keyword(terminators)
            && !(token.is_keyword("USING") && lexer.peek()?.is_punctuation(b'('))
        {
            return Some((tables, Some(token)));
        }
    }
    Some((tables, None))
}
