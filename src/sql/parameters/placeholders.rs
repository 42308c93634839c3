//! Finds a statement's placeholders, and the clauses in which a list can replace one.

use std::ops::Range;

use foldhash::HashSet;

use crate::sql::lexer::{Dialect, Lexer, Token, TokenKind};

/// The keywords after which a new predicate starts.
const PREDICATE_KEYWORDS: &[&str] = &[
    "WHERE", "AND", "OR", "XOR", "NOT", "ON", "HAVING", "SELECT", "WHEN", "THEN", "ELSE", "CASE",
    "DISTINCT", "ALL", "BY",
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum PlaceholderKind {
    /// `?`
    Positional,
    /// `:name`
    Named,
    /// `@name`, which is a user variable unless the parameters are given by name.
    Variable,
}

#[derive(Clone, Copy)]
pub(super) enum Clause {
    In {
        /// The offset of the left operand, if it is simple and the operator is not NOT IN.
        operand_start: Option<usize>,
        column_count: usize,
    },
    Values,
}

pub(super) struct Placeholder {
    pub kind: PlaceholderKind,
    pub range: Range<usize>,
    /// If a list is allowed here, its clause and the text that it replaces, with any parentheses.
    pub list_clause: Option<(Clause, Range<usize>)>,
}

/// What [`super::expand`] needs to know about one SQL text.
pub struct Placeholders {
    pub(super) list: Vec<Placeholder>,
    /// There is a `:name`, so an `@name` without a parameter is a user variable.
    pub(super) has_named: bool,
}

impl Placeholders {
    pub fn find(sql: &[u8]) -> Self {
        let tokens: Vec<_> = Lexer::new(sql, infer_dialect(sql)).collect();
        let mut list = Vec::new();
        for (index, token) in tokens.iter().enumerate() {
            let (kind, last_index) = match (token.kind, token.text) {
                (TokenKind::Placeholder, _) => (PlaceholderKind::Positional, index),
                (TokenKind::Variable, [] | [_] | [_, b'@' | b'`' | b'\'' | b'"', ..]) => continue,
                (TokenKind::Variable, _) => (PlaceholderKind::Variable, index),
                _ if starts_name(&tokens, index) => (PlaceholderKind::Named, index + 1),
                _ => continue,
            };
            let range = token.start..tokens[last_index].range().end;
            let list_clause =
                find_list_clause(&tokens[..index], &range, tokens.get(last_index + 1));
            list.push(Placeholder {
                kind,
                range,
                list_clause,
            });
        }
        let get_name = |each: &Placeholder| {
            String::from_utf8_lossy(&sql[each.range.start + 1..each.range.end]).to_lowercase()
        };
        let named = list
            .iter()
            .filter(|each| each.kind == PlaceholderKind::Named);
        // In `SET @a = 1` and `SELECT @b, :b`, both are user variables whatever parameters are given.
        let mut variable_names: HashSet<_> = named.map(get_name).collect();
        let has_named = !variable_names.is_empty();
        variable_names.extend(find_assigned_variables(&tokens));
        list.retain(|each| {
            each.kind != PlaceholderKind::Variable || !variable_names.contains(&get_name(each))
        });
        Self { list, has_named }
    }
}

/// A job is built without a connection, so its `sql_mode` is unknown. But SQL whose quoted text
/// depends on the mode has, in another mode, an open quote or a backslash outside of quotes.
fn infer_dialect(sql: &[u8]) -> Dialect {
    let is_valid = |dialect: &Dialect| {
        !Lexer::new(sql, *dialect).any(|token| {
            matches!(
                token.kind,
                TokenKind::Unterminated | TokenKind::Punctuation(b'\\')
            )
        })
    };
    memchr::memchr(b'\\', sql)
        .and_then(|_| Dialect::ALL.into_iter().find(is_valid))
        .unwrap_or_default()
}

/// The lower-case names of the targets of `:=`, of INTO and of a SET statement.
fn find_assigned_variables<'a>(tokens: &'a [Token]) -> impl Iterator<Item = String> + 'a {
    let is_set_statement = tokens.first().is_some_and(|first| first.is_keyword("SET"));
    let (mut depth, mut is_in_into_clause) = (0, false);
    (1..tokens.len()).filter_map(move |index| {
        let (previous, token) = (&tokens[index - 1], &tokens[index]);
        depth += token.get_depth_change();
        is_in_into_clause = (is_in_into_clause || previous.is_keyword("INTO"))
            && (token.kind == TokenKind::Variable || token.is_punctuation(b','));
        let is_assigned = is_in_into_clause
            || (is_set_statement && depth == 0 && (index == 1 || previous.is_punctuation(b',')))
            || matches!(&tokens[index + 1..], [colon, equals, ..] if colon.is_punctuation(b':') && equals.is_punctuation(b'='));
        is_assigned.then(|| token.to_user_variable()).flatten()
    })
}

/// Whether the token at `index` is the colon of a `:name`, and not that of a label.
fn starts_name(tokens: &[Token], index: usize) -> bool {
    let [colon, name, ..] = &tokens[index..] else {
        return false;
    };
    let is_label = || {
        name.is_any_keyword(&["BEGIN", "LOOP", "REPEAT", "WHILE", "FOR"])
            && (tokens[..index].last())
                .is_some_and(|label| label.is_identifier() && label.range().end == colon.start)
    };
    colon.is_punctuation(b':')
        && name.start == colon.start + 1
        && matches!(name.kind, TokenKind::Word | TokenKind::Number)
        && !is_label()
}

fn find_list_clause(
    preceding: &[Token],
    placeholder: &Range<usize>,
    next: Option<&Token>,
) -> Option<(Clause, Range<usize>)> {
    let (preceding, range) = match (preceding, next) {
        ([rest @ .., open], Some(close))
            if open.is_punctuation(b'(') && close.is_punctuation(b')') =>
        {
            (rest, open.start..close.range().end)
        }
        _ => (preceding, placeholder.clone()),
    };
    match preceding.split_last()? {
        (keyword, _) if keyword.is_any_keyword(&["VALUES", "VALUE"]) => {
            Some((Clause::Values, range))
        }
        (keyword, operand) if keyword.is_keyword("IN") => Some((parse_in_operand(operand), range)),
        _ => None,
    }
}

/// `tokens` end before the IN. A simple operand is a column, a call or a parenthesized expression.
fn parse_in_operand(mut tokens: &[Token]) -> Clause {
    fn pop_if<'a>(
        tokens: &mut &[Token<'a>],
        predicate: impl FnOnce(&Token) -> bool,
    ) -> Option<Token<'a>> {
        tokens.last().filter(|token| predicate(token))?;
        tokens.split_off_last().copied()
    }
    let is_name =
        |token: &Token| token.is_identifier() && !token.is_any_keyword(PREDICATE_KEYWORDS);
    let is_negated = pop_if(&mut tokens, |token| token.is_keyword("NOT")).is_some();
    let (mut start, mut column_count) = (None, 1);
    if pop_if(&mut tokens, |token| token.is_punctuation(b')')).is_some() {
        let mut depth = -1;
        while depth < 0
            && let Some(token) = tokens.split_off_last()
        {
            depth += token.get_depth_change();
            column_count += usize::from(depth == -1 && token.is_punctuation(b','));
            start = Some(token.start);
        }
    }
    while let Some(name) = pop_if(&mut tokens, is_name) {
        start = Some(name.start);
        // The commas were those of a function's arguments.
        if !name.is_keyword("ROW") {
            column_count = 1;
        }
        if pop_if(&mut tokens, |token| token.is_punctuation(b'.')).is_none() {
            break;
        }
    }
    let starts_predicate = tokens.last().is_some_and(|token| {
        token.is_any_keyword(PREDICATE_KEYWORDS)
            || token.is_punctuation(b'(')
            || token.is_punctuation(b',')
    });
    Clause::In {
        operand_start: start.filter(|_| starts_predicate && !is_negated),
        column_count,
    }
}
