//! MySQL cannot fail a write that would wait for a row lock. A group that waits while it holds the
//! locks of earlier jobs can deadlock with another client, whose smaller transaction then loses. So
//! while the server has lock waits, a group first takes its row locks with NOWAIT.

use super::Rewrite;
use crate::{
    job::Statement,
    sql::{
        analysis::{StatementInfo, StatementKind},
        lexer::{Dialect, Lexer, TokenKind},
    },
};

/// The SELECT that locks the rows of a single-table UPDATE or DELETE. `statement` is the one that
/// `info` describes, or a merged form of it.
pub fn build_lock_probe(
    statement: Statement,
    info: &StatementInfo,
    dialect: Dialect,
) -> Option<Rewrite> {
    if !matches!(info.kind, StatementKind::Update | StatementKind::Delete)
        || info.target_tables.len() != 1
        || info.reads_other_tables
    {
        return None;
    }
    let mut lexer = Lexer::new(statement.sql, dialect);
    let is_prefix = [
        "UPDATE",
        "DELETE",
        "FROM",
        "IGNORE",
        "LOW_PRIORITY",
        "QUICK",
    ];
    let table_start = lexer.find(|token| !token.is_any_keyword(&is_prefix))?.start;
    let table_end = lexer
        .clone()
        .find(|token| token.is_any_keyword(&["SET", "WHERE"]))?
        .start;
    let mut skipped_param_count = 0;
    let mut previous = lexer.find(|token| {
        skipped_param_count += usize::from(token.kind == TokenKind::Placeholder);
        token.is_keyword("WHERE")
    })?;
    let condition_start = previous.start;
    for token in lexer.take_while(|token| !token.is_punctuation(b';')) {
        // A function could be slow or select other rows the second time.
        let is_call = token.is_punctuation(b'(')
            && previous.is_identifier()
            && !previous.is_any_keyword(&["WHERE", "IN", "AND", "OR", "NOT"]);
        if is_call || token.is_any_keyword(&["ORDER", "LIMIT"]) {
            return None;
        }
        previous = token;
    }
    let mut probe = Rewrite::new(statement.prepared);
    for part in [
        b"SELECT COUNT(*) FROM ",
        &statement.sql[table_start..table_end],
        &statement.sql[condition_start..previous.range().end],
        b" FOR UPDATE NOWAIT",
    ] {
        probe.push_sql(part);
    }
    statement
        .params
        .iter()
        .skip(skipped_param_count)
        .for_each(|param| probe.push_param(param));
    Some(probe)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_sql(sql: &str) -> Option<String> {
        let info = StatementInfo::from_sql(sql.as_bytes(), Dialect::default());
        let probe = build_lock_probe(Statement::text(sql.as_bytes()), &info, Dialect::default())?;
        Some(String::from_utf8_lossy(probe.get_statement().sql).into())
    }

    #[test]
    fn probes_only_plain_conditions() {
        assert_eq!(
            build_sql("UPDATE IGNORE db.t x SET n = ABS(1) WHERE x.id IN (1, 2); -- comment")
                .unwrap(),
            "SELECT COUNT(*) FROM db.t x WHERE x.id IN (1, 2) FOR UPDATE NOWAIT"
        );
        for sql in [
            "DELETE FROM t",
            "DELETE FROM t WHERE RAND() < 1",
            "DELETE FROM t WHERE a LIMIT 1",
            "INSERT t VALUES (1)",
        ] {
            assert_eq!(build_sql(sql), None, "{sql}");
        }
    }
}
