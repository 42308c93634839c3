//! Determines the kind of a statement from its leading keywords.

use super::lexer::{Lexer, Token};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StatementKind {
    /// SELECT or DO.
    Select,
    Show,
    Insert,
    Replace,
    Update,
    Delete,
    Begin,
    /// COMMIT or ROLLBACK.
    CommitOrRollback,
    /// SET, USE, LOCK TABLES or PREPARE.
    SessionState,
    /// DDL, or table maintenance that can take as long.
    Ddl,
    LoadLocal,
    Call,
    /// Not recognized, so it may have any effect.
    #[default]
    Unknown,
    /// EXPLAIN, KILL or a savepoint statement.
    Other,
}

/// Leaves `lexer` after the first keyword.
pub fn parse_statement_kind(lexer: &mut Lexer) -> StatementKind {
    let Some(first) = lexer.find(|token| !token.is_punctuation(b'(')) else {
        return StatementKind::Other;
    };
    let is_next = |keywords: &[&str]| {
        lexer
            .peek()
            .is_some_and(|next| next.is_any_keyword(keywords))
    };
    let contains = |keywords: &[&str]| lexer.clone().any(|token| token.is_any_keyword(keywords));
    let mut buffer = [0; 9];
    let word = buffer.get_mut(..first.text.len()).map_or(&[][..], |word| {
        word.copy_from_slice(first.text);
        word.make_ascii_uppercase();
        word
    });
    match word {
        b"SELECT" | b"DO" => StatementKind::Select,
        b"CALL" => StatementKind::Call,
        b"INSERT" => StatementKind::Insert,
        b"UPDATE" => StatementKind::Update,
        b"DELETE" => StatementKind::Delete,
        b"REPLACE" => StatementKind::Replace,
        b"SHOW" => StatementKind::Show,
        b"WITH" if !is_cte_for_write(lexer.clone()) => StatementKind::Select,
        b"BEGIN" if !is_next(&["NOT"]) => StatementKind::Begin,
        b"START" if is_next(&["TRANSACTION"]) => StatementKind::Begin,
        b"COMMIT" | b"ROLLBACK" if !contains(&["TO"]) => StatementKind::CommitOrRollback,
        b"SET" if is_next(&["STATEMENT"]) => StatementKind::Unknown,
        b"SET" if is_next(&["PASSWORD", "DEFAULT", "GLOBAL", "PERSIST", "PERSIST_ONLY"]) => {
            StatementKind::Unknown
        }
        b"SET" if lexer.clone().any(|token| has_global_scope(&token)) => StatementKind::Unknown,
        b"SET" | b"USE" | b"LOCK" | b"PREPARE" => StatementKind::SessionState,
        b"CREATE" | b"ALTER" | b"DROP" | b"RENAME" | b"TRUNCATE" | b"OPTIMIZE" | b"REPAIR"
        | b"ANALYZE" | b"CHECK" => StatementKind::Ddl,
        b"LOAD" if lexer.clone().take(4).any(|token| token.is_keyword("LOCAL")) => {
            StatementKind::LoadLocal
        }
        b"EXPLAIN" | b"DESCRIBE" | b"DESC" | b"SAVEPOINT" | b"RELEASE" | b"ROLLBACK" | b"KILL" => {
            StatementKind::Other
        }
        _ => StatementKind::Unknown,
    }
}

/// `lexer` is positioned after WITH. INSERT and REPLACE are also functions, but only after the SELECT.
fn is_cte_for_write(lexer: Lexer) -> bool {
    let mut depth = 0i64;
    let outermost = lexer.filter(|token| {
        depth += token.get_depth_change();
        depth <= 0
    });
    outermost
        .take_while(|token| !token.is_keyword("SELECT"))
        .any(|token| token.is_any_keyword(&["INSERT", "REPLACE", "UPDATE", "DELETE"]))
}

fn has_global_scope(token: &Token) -> bool {
    let has_prefix = |prefix: &[u8]| {
        token
            .text
            .get(..prefix.len())
            .is_some_and(|start| start.eq_ignore_ascii_case(prefix))
    };
    token.is_keyword("GLOBAL") || has_prefix(b"@@global.") || has_prefix(b"@@persist")
}
