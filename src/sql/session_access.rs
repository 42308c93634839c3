//! Finds the session state that a statement creates or requires: user variables, named locks,
//! temporary tables, settings and the like.
//!
//! The content of a version comment counts as SQL. The body of a stored program does not.

use super::lexer::{Dialect, Lexer, Token, TokenKind, unquote};

/// State that lasts until the session is reset. Names are in lower case.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum SessionObject {
    Variable(String),
    /// A system variable, or what `USE`, `SET NAMES`, `SET ROLE` or `SET TRANSACTION` sets.
    Setting(String),
    NamedLock(LockName),
    TemporaryTable(String),
    PreparedStatement(String),
    Handler,
    /// `LOCK TABLES`, `FLUSH ... WITH READ LOCK`, or a backup lock.
    TableLock,
    Transaction,
    XaTransaction,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum LockName {
    Literal(String),
    /// The index of a placeholder.
    Parameter(usize),
    /// An expression, or `RELEASE_ALL_LOCKS()`.
    Any,
}

#[derive(Clone, Debug, PartialEq)]
pub enum SessionAccess {
    Create(SessionObject),
    /// Reads, uses or releases the object.
    Use(SessionObject),
    /// A variable that is a whole argument of CALL, and so an input or an output.
    PassVariable(String),
    /// COMMIT, which needs no open transaction.
    Commit,
    /// Reads or writes data, or does anything else but manage session state.
    Execute,
}

use SessionAccess::{Commit, Create, Execute, PassVariable, Use};
use SessionObject::*;

/// Returns the accesses in the order in which they take effect.
pub fn find_session_accesses(sql: &[u8], dialect: Dialect) -> Vec<SessionAccess> {
    let tokens = tokenize(sql, dialect).skip_while(|token| token.is_punctuation(b'('));
    let prefix: Vec<_> = tokens
        .clone()
        .take(8)
        .map(|token| token.to_identifier().to_lowercase())
        .collect();
    let prefix: Vec<_> = prefix.iter().map(String::as_str).collect();
    let contains = |keywords: &[&str]| tokens.clone().any(|token| token.is_any_keyword(keywords));
    let statement_access = match prefix[..] {
        ["begin", "not", ..] => return vec![Execute],
        ["begin", ..] | ["start", "transaction", ..] => Create(Transaction),
        ["commit", ..] => Commit,
        ["rollback" | "savepoint", ..] | ["release", "savepoint", ..] => Use(Transaction),
        ["xa", "start" | "begin", ..] => Create(XaTransaction),
        ["xa", "end" | "prepare", ..] => Use(XaTransaction),
        ["lock", ..] | ["backup", "lock", ..] | ["backup", "stage", "start", ..] => {
            Create(TableLock)
        }
        ["flush", ..] if contains(&["LOCK", "EXPORT"]) => Create(TableLock),
        ["unlock" | "backup", ..] => Use(TableLock),
        ["handler", _, "open", ..] | ["handler", _, ".", _, "open", ..] => Create(Handler),
        ["handler", ..] => Use(Handler),
        ["prepare", name, ..] => Create(PreparedStatement(name.to_owned())),
        ["use", ..] => Create(Setting("database".to_owned())),
        ["set", "role", ..] => return vec![Create(Setting("role".to_owned()))],
        ["create", "temporary", _, ref rest @ ..]
        | ["create", "or", "replace", "temporary", _, ref rest @ ..] => {
            let name_start = prefix.len()
                - rest
                    .strip_prefix(&["if", "not", "exists"])
                    .unwrap_or(rest)
                    .len();
            let name = match tokens.clone().skip(name_start).take(3).collect::<Vec<_>>()[..] {
                [_, dot, name] if dot.is_punctuation(b'.') => name,
                [name, ..] => name,
                [] => return vec![Execute],
            };
            Create(TemporaryTable(name.to_identifier().to_lowercase()))
        }
        ["create", "table", ..] | ["create", "or", "replace", "table", ..] => Execute,
        // In these an `@` belongs to an account name, or to the body of a stored program.
        [
            "create" | "alter" | "drop" | "rename" | "grant" | "revoke",
            ..,
        ]
        | ["show", "grants" | "create", ..]
        | ["set", "password" | "default", ..] => return vec![Execute],
        ["kill", ..] if contains(&["USER"]) => return vec![Execute],
        _ => Execute,
    };
    let mut accesses = Vec::new();
    match prefix[..] {
        ["set", "statement", ..] => scan_expressions(tokens, false, &mut accesses),
        ["set", ..] => {
            scan_expressions(tokens.clone(), true, &mut accesses);
            find_settings(tokens.skip(1), &mut accesses);
            return accesses;
        }
        ["get", ..] => {
            scan_expressions(tokens, true, &mut accesses);
            return accesses;
        }
        _ => scan_expressions(tokens, false, &mut accesses),
    }
    if let ["execute", name, ..] = prefix[..]
        && name != "immediate"
    {
        accesses.push(Use(PreparedStatement(name.to_owned())));
    }
    // `Execute` comes first, as it is no use of what the same statement creates.
    let index = if statement_access == Execute {
        0
    } else {
        accesses.len()
    };
    accesses.insert(index, statement_access);
    accesses
}

/// Counts the identifiers that equal `name`, which is in lower case.
pub fn count_identifier(sql: &[u8], dialect: Dialect, name: &str) -> usize {
    tokenize(sql, dialect)
        .filter(|token| token.is_identifier() && token.to_identifier().to_lowercase() == name)
        .count()
}

/// Yields the tokens of `sql` without the delimiters of version comments.
fn tokenize(sql: &[u8], dialect: Dialect) -> impl Iterator<Item = Token<'_>> + Clone {
    Lexer::new(sql, dialect).filter(|token| match token.kind {
        TokenKind::VersionComment => false,
        TokenKind::Punctuation(b'*') => !sql[token.start..].starts_with(b"*/"),
        TokenKind::Punctuation(b'/') => !sql[..token.start].ends_with(b"*"),
        _ => true,
    })
}

/// Finds the system variables that a SET assigns. `tokens` starts after the keyword.
fn find_settings<'a>(tokens: impl Iterator<Item = Token<'a>>, accesses: &mut Vec<SessionAccess>) {
    let (mut depth, mut expects_name, mut is_global) = (0, true, false);
    for token in tokens {
        depth += token.get_depth_change();
        if !std::mem::replace(&mut expects_name, depth == 0 && token.is_punctuation(b',')) {
            continue;
        }
        let text = token.to_identifier().to_lowercase();
        let (scope, name) = match text.strip_prefix("@@") {
            Some(name) => name.split_once('.').unwrap_or(("session", name)),
            None if token.kind == TokenKind::Variable => continue,
            None if token.is_any_keyword(&[
                "GLOBAL",
                "PERSIST",
                "PERSIST_ONLY",
                "SESSION",
                "LOCAL",
            ]) =>
            {
                // A scope keyword applies to the following assignments too.
                (expects_name, is_global) = (true, !token.is_any_keyword(&["SESSION", "LOCAL"]));
                continue;
            }
            None => (if is_global { "global" } else { "session" }, &*text),
        };
        accesses.push(match (scope, name) {
            ("global" | "persist" | "persist_only", _) => Execute,
            _ if name.starts_with("char") || name.starts_with("collation") => {
                Create(Setting("names".to_owned()))
            }
            _ => Create(Setting(name.to_owned())),
        });
        if name == "transaction" {
            return;
        }
    }
}

/// Finds user variables and calls of the lock functions. If `is_assignment_list`, a top-level
/// `@name =` is an assignment and not a comparison.
fn scan_expressions<'a>(
    mut tokens: impl Iterator<Item = Token<'a>> + Clone,
    is_assignment_list: bool,
    accesses: &mut Vec<SessionAccess>,
) {
    let Some(first) = tokens.next() else { return };
    let (mut previous, mut depth, mut placeholder_count) = (first, 0, 0);
    let (mut is_in_into_list, mut has_seen_equals) = (false, false);
    // Assignments by SET and INTO take effect after their expressions are evaluated.
    let mut pending_assignments = Vec::new();
    // A `:=` takes effect for the whole statement: its initializer is often in a derived table.
    let mut inline_assignments = Vec::new();
    while let Some(token) = tokens.next() {
        depth += token.get_depth_change();
        placeholder_count += usize::from(token.kind == TokenKind::Placeholder);
        has_seen_equals |= token.is_punctuation(b'=');
        let next = || tokens.clone().next();
        let is_next = |bytes: &[u8]| {
            next().is_some_and(|next| bytes.iter().any(|byte| next.is_punctuation(*byte)))
        };
        let starts_item = previous.is_punctuation(b'(') || previous.is_punctuation(b',');
        if let Some(name) = token.to_user_variable() {
            let is_whole_item = depth == 1 && starts_item && is_next(b",)");

            let is_top_level = depth == 0
                && (first.is_keyword("GET") || starts_item || previous.start == first.start);
            if is_in_into_list || (is_assignment_list && is_top_level && is_next(b"=:")) {
                pending_assignments.push(Create(Variable(name)));
            } else if is_next(b":") {
                if !propagates_null(tokens.clone(), &name) {
                    inline_assignments.push(Create(Variable(name)));
                }
            } else if is_whole_item && first.is_keyword("CALL") {
                accesses.push(PassVariable(name));
            } else if is_whole_item && first.is_keyword("LOAD") && !has_seen_equals {
                // The column list of LOAD DATA may assign a variable only to skip a field.
                accesses.extend([Create(Variable(name.clone())), Use(Variable(name))]);
            } else {
                accesses.push(Use(Variable(name)));
            }
        } else if token.is_punctuation(b',') {
            if is_assignment_list && depth == 0 {
                accesses.append(&mut pending_assignments);
            }
        } else {
            is_in_into_list = token.is_keyword("INTO");
            if token.is_any_keyword(&["GET_LOCK", "RELEASE_LOCK", "RELEASE_ALL_LOCKS"])
                && is_next(b"(")
            {
                let lock = NamedLock(parse_lock_name(tokens.clone().skip(1), placeholder_count));
                accesses.push(if token.is_keyword("GET_LOCK") {
                    Create(lock)
                } else {
                    Use(lock)
                });
            }
        }
        previous = token;
    }
    accesses.splice(..0, inline_assignments);
    accesses.append(&mut pending_assignments);
}

/// Whether the right-hand side of a `:=` reads the variable `name` unconditionally, as in
/// `@n := @n + 1`. Such an assignment does not initialize the variable.
fn propagates_null<'a>(tokens: impl Iterator<Item = Token<'a>>, name: &str) -> bool {
    let mut depth = 0;
    for token in tokens {
        depth += token.get_depth_change();
        if depth < 0
            || (depth == 0 && token.is_punctuation(b','))
            || token.is_any_keyword(&[
                "FROM",
                "WHERE",
                "ORDER",
                "UNION",
                "IF",
                "IFNULL",
                "COALESCE",
                "CASE",
                "CONCAT_WS",
            ])
        {
            break;
        }
        if token.to_user_variable().is_some_and(|other| other == name) {
            return true;
        }
    }
    false
}

/// `tokens` starts at the first argument of a lock function.
fn parse_lock_name<'a>(
    mut tokens: impl Iterator<Item = Token<'a>>,
    placeholder_index: usize,
) -> LockName {
    let argument = tokens.next();
    let is_complete = tokens
        .next()
        .is_some_and(|next| next.is_punctuation(b',') || next.is_punctuation(b')'));
    match argument.filter(|_| is_complete) {
        Some(token) if token.kind == TokenKind::Placeholder => {
            LockName::Parameter(placeholder_index)
        }
        Some(token) if token.kind == TokenKind::String && !token.text.contains(&b'\\') => {
            LockName::Literal(unquote(token.text).to_lowercase())
        }
        _ => LockName::Any,
    }
}
