//! Analyzes the text of one statement. Unrecognized syntax counts as having unknown effects.

use std::hash::{BuildHasher, Hasher};

pub use super::kind::StatementKind;
use super::{
    builtins,
    kind::parse_statement_kind,
    lexer::{Dialect, Lexer, Token, TokenKind},
    target::{self, TargetTables},
    text,
    values_row::ValuesRow,
};

/// The bits of [`StatementInfo::trigger_events`].
pub mod trigger_events {
    pub const INSERT: u8 = 1;
    pub const UPDATE: u8 = 2;
    pub const DELETE: u8 = 4;
}

#[derive(Debug, Default)]
pub struct StatementInfo {
    pub kind: StatementKind,
    /// The dialect in which the text was analyzed.
    pub dialect: Dialect,
    /// May have effects that `kind` and `target_tables` do not show.
    pub has_unknown_effects: bool,
    /// May call a stored program, or execute SQL that was not analyzed.
    pub may_run_nested_code: bool,
    /// On MariaDB, DO succeeds even after a deadlock has rolled back its transaction.
    is_do: bool,
    pub has_user_variable: bool,
    /// May leave variables, settings, locks or temporary tables in the session.
    pub may_change_session: bool,
    /// `COM_RESET_CONNECTION` does not undo SET ROLE.
    pub sets_role: bool,
    /// A SELECT with a lock clause.
    pub is_locking_read: bool,
    /// A write or locking read that reads tables other than `target_tables`.
    pub reads_other_tables: bool,
    /// Contains MATCH. A full-text index receives new rows only at COMMIT.
    pub uses_fulltext_search: bool,
    pub may_change_schema: bool,
    /// An INSERT with IGNORE or ON DUPLICATE KEY UPDATE.
    pub may_skip_rows: bool,
    /// An UPDATE or DELETE with IGNORE.
    pub ignores_lock_errors: bool,
    pub reads_last_insert_id: bool,
    /// Calls LAST_INSERT_ID() with an argument.
    pub sets_last_insert_id: bool,
    /// Refers to the previous statement, as ROW_COUNT(), FOUND_ROWS() and SHOW WARNINGS do.
    pub reads_diagnostics: bool,
    /// Has tokens after a `;`: stacked statements, or the body of a stored program.
    pub has_inner_semicolon: bool,
    pub placeholder_count: usize,
    pub target_tables: TargetTables,
    /// The events whose triggers the statement can fire.
    pub trigger_events: u8,
    /// Present for a single-row INSERT or REPLACE of literals and placeholders.
    pub values_row: Option<ValuesRow>,
    /// Equal for statements that differ only in their values.
    pub fingerprint: u64,
}

impl StatementInfo {
    pub fn from_sql(sql: &[u8], dialect: Dialect) -> Self {
        let mut lexer = Lexer::new(sql, dialect);
        let starts_with = |words| {
            Lexer::new(sql, dialect)
                .next()
                .is_some_and(|first| first.is_any_keyword(words))
        };
        let kind = parse_statement_kind(&mut lexer);
        let may_change_schema = kind == StatementKind::Unknown
            || (kind == StatementKind::Ddl && starts_with(&["CREATE", "ALTER", "DROP", "RENAME"]));
        let (target_tables, trigger_events) = match kind {
            StatementKind::Insert => (
                target::find_insert_target(&mut lexer),
                trigger_events::INSERT,
            ),
            StatementKind::Replace => (
                target::find_insert_target(&mut lexer),
                trigger_events::INSERT | trigger_events::DELETE,
            ),
            StatementKind::Update => (
                target::find_update_targets(lexer.clone()),
                trigger_events::UPDATE,
            ),
            StatementKind::Delete => (
                target::find_delete_targets(lexer.clone()),
                trigger_events::DELETE,
            ),
            _ => (Some(TargetTables::new()), 0),
        };
        let is_insert = matches!(kind, StatementKind::Insert | StatementKind::Replace)
            && target_tables.is_some();
        let mut info = Self {
            kind,
            has_unknown_effects: target_tables.is_none(),
            may_run_nested_code: matches!(kind, StatementKind::Call | StatementKind::Unknown),
            is_do: kind == StatementKind::Select && starts_with(&["DO"]),
            may_change_session: matches!(
                kind,
                StatementKind::SessionState | StatementKind::Unknown
            ),
            may_change_schema,
            target_tables: target_tables.unwrap_or_default(),
            trigger_events,
            values_row: is_insert.then(|| ValuesRow::find(lexer)).flatten(),
            dialect,
            ..Self::default()
        };
        info.scan_tokens(sql, dialect, is_insert);
        info
    }

    fn scan_tokens(&mut self, sql: &[u8], dialect: Dialect, is_insert: bool) {
        // The `(` after the table name of an INSERT opens the column list, not a function call.
        let table_end = if is_insert {
            self.target_tables[0].end
        } else {
            0
        };
        let start_token = Token {
            kind: TokenKind::Punctuation(b' '),
            text: b"",
            start: 0,
        };
        let (mut before_previous, mut previous) = (start_token, start_token);
        let mut hasher = foldhash::fast::FixedState::default().build_hasher();
        let mut normalizer = text::Normalizer::default();
        let mut lexer = Lexer::new(sql, dialect);
        // The rows get one fingerprint, even if some contain a NULL or a sign.
        let row = self
            .values_row
            .as_ref()
            .map_or(0..0, |row| row.range.clone());
        while let Some(token) = lexer.next() {
            if !row.contains(&token.start) {
                normalizer.push_token(&token, |fragment| hasher.write(fragment));
            }
            self.has_inner_semicolon |=
                previous.is_punctuation(b';') && !token.is_punctuation(b';');
            match token.kind {
                TokenKind::Placeholder => self.placeholder_count += 1,
                TokenKind::Word
                    if !previous.is_punctuation(b'.') || token.is_keyword("NEXTVAL") =>
                {
                    self.scan_word(&previous, &token)
                }
                TokenKind::Variable => self.scan_variable(&token),
                TokenKind::Punctuation(b'(')
                    if previous.is_identifier() && previous.range().end > table_end =>
                {
                    let has_arguments = !lexer.peek().is_some_and(|next| next.is_punctuation(b')'));
                    self.scan_call(
                        &previous,
                        before_previous.is_punctuation(b'.'),
                        has_arguments,
                    );
                }
                TokenKind::Punctuation(b'=') if previous.is_punctuation(b':') => {
                    self.may_change_session = true
                }
                TokenKind::VersionComment => {
                    (self.may_run_nested_code, self.may_change_session) = (true, true)
                }
                TokenKind::Unterminated => self.has_unknown_effects = true,
                _ => {}
            }
            (before_previous, previous) = (previous, token);
        }
        self.has_unknown_effects |=
            self.may_run_nested_code || self.may_change_session || self.has_inner_semicolon;
        self.fingerprint = hasher.finish();
    }

    fn scan_word(&mut self, previous: &Token, word: &Token) {
        match self.kind {
            StatementKind::Select => {
                self.is_locking_read |=
                    previous.is_keyword("FOR") && word.is_any_keyword(&["UPDATE", "SHARE"]);
                self.is_locking_read |= previous.is_keyword("LOCK") && word.is_keyword("IN");
                self.reads_other_tables |= self.is_locking_read;
                self.may_change_session |= word.is_keyword("INTO");
                self.has_unknown_effects |= self.is_do && word.is_keyword("SELECT");
            }
            StatementKind::Show => {
                self.reads_diagnostics |= word.is_any_keyword(&["WARNINGS", "ERRORS"])
            }
            StatementKind::Insert if previous.is_keyword("KEY") && word.is_keyword("UPDATE") => {
                self.trigger_events |= trigger_events::UPDATE;
                self.may_skip_rows = true;
            }
            StatementKind::Insert => self.may_skip_rows |= word.is_keyword("IGNORE"),
            StatementKind::Update | StatementKind::Delete => {
                self.ignores_lock_errors |= word.is_keyword("IGNORE")
            }
            // A session that has dropped its database must select the recreated one.
            StatementKind::Ddl => {
                self.may_change_session |= word.is_keyword("TEMPORARY")
                    || (previous.is_keyword("CREATE")
                        && word.is_any_keyword(&["DATABASE", "SCHEMA"]))
            }
            StatementKind::SessionState => {
                self.sets_role |= previous.is_keyword("SET") && word.is_keyword("ROLE")
            }
            _ => {}
        }
        self.reads_other_tables |=
            self.trigger_events != 0 && word.is_any_keyword(&["SELECT", "TABLE"]);
        self.uses_fulltext_search |= word.is_keyword("MATCH");
        // A sequence advances even if the statement is rolled back.
        self.has_unknown_effects |=
            (previous.is_keyword("VALUE") && word.is_keyword("FOR")) || word.is_keyword("NEXTVAL");
    }

    fn scan_variable(&mut self, variable: &Token) {
        let name = variable
            .text
            .rsplit(|byte| matches!(byte, b'@' | b'.'))
            .next()
            .unwrap_or_default();
        let is_system_variable = |expected: &str| {
            variable.text.starts_with(b"@@") && name.eq_ignore_ascii_case(expected.as_bytes())
        };
        let is_user_variable = !variable.text.starts_with(b"@@");
        self.has_user_variable |= is_user_variable;
        // The variable may be an OUT parameter, or the target of EXPLAIN INTO.
        self.may_change_session |=
            is_user_variable && matches!(self.kind, StatementKind::Call | StatementKind::Other);
        self.reads_last_insert_id |=
            is_system_variable("identity") || is_system_variable("last_insert_id");
        self.reads_diagnostics |=
            is_system_variable("warning_count") || is_system_variable("error_count");
    }

    fn scan_call(&mut self, name: &Token, is_qualified: bool, has_arguments: bool) {
        if self.kind == StatementKind::Ddl {
            // The parentheses contain definitions, which are not executed now.
        } else if is_qualified || name.kind == TokenKind::QuotedIdentifier {
            self.may_run_nested_code = true;
        } else if name.is_keyword("LAST_INSERT_ID") {
            self.reads_last_insert_id |= !has_arguments;
            self.sets_last_insert_id |= has_arguments;
            self.has_unknown_effects |= has_arguments && self.kind == StatementKind::Select;
        } else if name.is_any_keyword(&["ROW_COUNT", "FOUND_ROWS"]) {
            self.reads_diagnostics = true;
        } else if name.is_any_keyword(&["GET_LOCK", "RELEASE_ALL_LOCKS"]) {
            self.may_change_session = true;
        } else if !builtins::is_side_effect_free(name.text) {
            self.may_run_nested_code = true;
        }
    }

    /// Whether the statement is a BEGIN, COMMIT or ROLLBACK.
    pub fn is_transaction_boundary(&self) -> bool {
        matches!(
            self.kind,
            StatementKind::Begin | StatementKind::CommitOrRollback
        )
    }

    /// Whether the statement may implicitly commit or roll back an open transaction.
    pub fn may_end_transaction(&self) -> bool {
        matches!(
            self.kind,
            StatementKind::Ddl
                | StatementKind::Call
                | StatementKind::Unknown
                | StatementKind::SessionState
        )
    }

    /// Whether the statement may be a deadlock victim without returning an error.
    pub fn may_hide_rollback(&self) -> bool {
        self.is_do && self.has_unknown_effects
    }

    /// Whether `find_session_accesses` can return more than `Execute` for the statement.
    pub fn may_access_session(&self) -> bool {
        self.has_user_variable
            || self.has_unknown_effects
            || self.is_transaction_boundary()
            || self.kind == StatementKind::Other
    }
}

/// Returns the number of placeholders, or `None` if it depends on the server or its `sql_mode`.
pub fn count_placeholders(sql: &[u8]) -> Option<usize> {
    let count = |dialect| {
        Lexer::new(sql, dialect).try_fold(0, |count, token| match token.kind {
            TokenKind::VersionComment | TokenKind::Unterminated => None,
            kind => Some(count + usize::from(kind == TokenKind::Placeholder)),
        })
    };
    let [first, others @ ..] = Dialect::ALL.map(count);
    first.filter(|_| others.iter().all(|other| *other == first))
}

/// An estimate from the first keyword, cheap enough for the host's thread. It only decides which jobs
/// a worker dequeues together, so that a slow CALL or SELECT does not delay writes with other keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueClass {
    Reads,
    Writes,
    /// Dequeued one job at a time.
    Other,
}

impl QueueClass {
    pub fn from_sql(sql: &[u8]) -> Self {
        let first_word = || Lexer::new(sql, Dialect::default()).find(|token| token.is_identifier());
        let start = if sql.first().is_some_and(u8::is_ascii_alphabetic) {
            sql
        } else {
            first_word().map_or(sql, |word| word.text)
        };
        match start
            .first_chunk()
            .map(|letters: &[u8; 4]| letters.map(|letter| letter.to_ascii_uppercase()))
            .as_ref()
        {
            Some(b"SELE" | b"SHOW" | b"WITH") => Self::Reads,
            Some(b"INSE" | b"UPDA" | b"DELE" | b"REPL") => Self::Writes,
            _ => Self::Other,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn analyze(sql: &str) -> StatementInfo {
        StatementInfo::from_sql(sql.as_bytes(), Dialect::default())
    }

    #[test]
    fn finds_target_tables() {
        let cases: [(&str, &[&str]); 8] = [
            (
                "insert ignore into `a b`.c (x) values (now())",
                &["`a b`.c"],
            ),
            ("REPLACE t SET a = 1", &["t"]),
            (
                "UPDATE a x JOIN b y ON x.set = y.k, c SET x.v = 1, y.v = 2",
                &["a", "b", "c"],
            ),
            (
                "UPDATE a JOIN (SELECT 1 k FROM z) d USING (k) SET v = 1",
                &["a"],
            ),
            (
                "DELETE x FROM a x LEFT JOIN b USING (k) WHERE b.k IS NULL",
                &["a", "b"],
            ),
            ("DELETE FROM x, y USING a x, b y", &["a", "b"]),
            ("/* c */ DELETE FROM t ORDER BY a, b LIMIT 1;", &["t"]),
            ("DELETE FROM 2024_log", &["2024_log"]),
        ];
        for (sql, expected) in cases {
            let info = analyze(sql);
            let found: Vec<_> = info
                .target_tables
                .iter()
                .map(|name| &sql[name.clone()])
                .collect();
            assert_eq!(
                (found.as_slice(), info.has_unknown_effects),
                (expected, false),
                "{sql}"
            );
        }
    }

    #[test]
    fn detects_unknown_effects() {
        for sql in [
            "SELECT f()",
            "SELECT db.abs(1)",
            "SELECT `abs` (1)",
            "SELECT @a := 1",
            "SELECT 1 INTO @a",
            "SELECT NEXT VALUE FOR s",
            "SELECT NEXTVAL(s)",
            "SELECT GET_LOCK('a', 0)",
            "/*!50000 CREATE TABLE t */ SELECT 1",
            "SELECT /*M! f() */",
            "DELETE FROM t; TRUNCATE t",
            "INSERT INTO t VALUES (f(1))",
            "INSERT DELAYED INTO t VALUES (1)",
            "UPDATE (a, b) SET v = 1",
            "SELECT 'open",
            "DO (SELECT a FROM t)",
        ] {
            assert!(analyze(sql).has_unknown_effects, "{sql}");
        }
    }

    #[test]
    fn ignores_quoted_text_and_comments() {
        let info =
            analyze("SELECT 'f(?); \\' :=', `into`, 1--1 -- f(?)\n# ;x\n/* ; f() */ FROM t;");
        assert!(!info.has_unknown_effects && info.placeholder_count == 0);
        let sql = br"SELECT 'a\', f() -- '";
        assert!(!StatementInfo::from_sql(sql, Dialect::default()).has_unknown_effects);
        assert!(
            StatementInfo::from_sql(
                sql,
                Dialect {
                    no_backslash_escapes: true,
                    ansi_quotes: false
                }
            )
            .has_unknown_effects
        );
    }

    #[test]
    fn fingerprint_ignores_values() {
        let get_fingerprint = |sql| analyze(sql).fingerprint;
        assert_eq!(
            get_fingerprint("SELECT a FROM t WHERE b IN (1, -2, 'x')"),
            get_fingerprint("SELECT a FROM t WHERE b IN (?)")
        );
        assert_eq!(
            get_fingerprint("REPLACE t VALUES (-1, NULL, 'x')"),
            get_fingerprint("REPLACE t VALUES (1, TRUE, NULL)")
        );
        assert_ne!(
            get_fingerprint("SELECT a FROM t"),
            get_fingerprint("SELECT a FROM u")
        );
    }

    #[test]
    fn kind_of_a_with_statement_follows_its_ctes() {
        let get_kind = |rest| {
            analyze(&format!(
                "WITH r AS (SELECT INSERT(a, 1, 1, b) FROM t) {rest}"
            ))
            .kind
        };
        assert_eq!(
            get_kind("SELECT REPLACE(a, b, c) FROM r"),
            StatementKind::Select
        );
        assert_eq!(
            get_kind("(SELECT 1) UNION (SELECT 2)"),
            StatementKind::Select
        );
        assert_eq!(
            get_kind("UPDATE t SET a = (SELECT 1)"),
            StatementKind::Unknown
        );
        assert_eq!(
            get_kind(", s AS (SELECT 1) DELETE FROM t"),
            StatementKind::Unknown
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn scans_arbitrary_text(
            pieces in prop::collection::vec(
                prop::sample::select(vec![
                    "INSERT ", "UPDATE ", "DELETE ", "FROM ", "JOIN ", "VALUES", "t", "`", "'", "\"", "\\",
                    "(", ")", ",", ".", "?", "1", "/*", "*/", "!", "--", " ", ";", "@", "é", "SET ", ":=", "CALL ", "GET_LOCK", "CREATE TEMPORARY ",
                ]),
                0..24,
            )
        ) {
            let sql = pieces.concat();
            prop_assert!(analyze(&sql).target_tables.iter().all(|name| sql.get(name.clone()).is_some()));
            crate::sql::session_access::find_session_accesses(sql.as_bytes(), Dialect::default());
            crate::fuzzing::scan_sql(sql.as_bytes());
        }
    }
}
