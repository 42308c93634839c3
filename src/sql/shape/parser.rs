//! Parses the tokens of one statement into a [`StatementShape`].

use std::ops::Range;

use super::{
    Assignment, Clauses, ColumnRef, MAX_TOKEN_COUNT, Operand, Predicate, StatementShape, TableRef,
    keywords::*,
};
use crate::sql::{
    lexer::{Dialect, Lexer, Token, TokenKind},
    template::is_literal,
};

impl StatementShape {
    pub fn parse(sql: &[u8], dialect: Dialect) -> Option<Self> {
        let mut tokens: Vec<_> = Lexer::new(sql, dialect).take(MAX_TOKEN_COUNT).collect();
        // An optimizer hint is a comment to the lexer.
        if tokens.len() == MAX_TOKEN_COUNT || memchr::memmem::find(sql, b"/*+").is_some() {
            return None;
        }
        while tokens.pop_if(|token| token.is_punctuation(b';')).is_some() {}
        let placeholders = tokens
            .iter()
            .filter(|token| token.kind == TokenKind::Placeholder);
        let mut parser = Parser {
            tokens: &tokens,
            slot_offsets: placeholders.map(|token| token.start).collect(),
            tables: Vec::new(),
            predicates: Vec::new(),
            where_names: Vec::new(),
            join_columns: Vec::new(),
            has_aggregate: false,
        };
        let clauses = parser.parse_statement()?;
        parser.tokens.is_empty().then(|| Self {
            tables: parser.tables,
            predicates: parser.predicates,
            where_names: parser.where_names,
            join_columns: parser.join_columns,
            clauses,
            slot_offsets: parser.slot_offsets,
            end: get_range(&tokens).end,
        })
    }
}

type Tokens<'a> = &'a [Token<'a>];

fn get_range(tokens: Tokens) -> Range<usize> {
    tokens[0].start..tokens[tokens.len() - 1].range().end
}

/// Yields each token with the depth of the parentheses around it.
fn with_depth<'a>(tokens: Tokens<'a>) -> impl Iterator<Item = (isize, &'a Token<'a>)> {
    tokens.iter().scan(0, |depth, token| {
        *depth -= isize::from(token.is_punctuation(b')'));
        let outer_depth = *depth;
        *depth += isize::from(token.is_punctuation(b'('));
        Some((outer_depth, token))
    })
}

fn parse_column(tokens: Tokens) -> Option<ColumnRef> {
    let (qualifier, name) = match tokens {
        [name] => (None, name),
        [qualifier, dot, name] if qualifier.is_identifier() && dot.is_punctuation(b'.') => {
            (Some(qualifier), name)
        }
        _ => return None,
    };
    let is_name =
        name.is_identifier() && name.text.is_ascii() && !name.is_any_keyword(VALUE_KEYWORDS);
    is_name.then(|| ColumnRef {
        qualifier: qualifier.map(|token| token.to_identifier()),
        name: name.to_identifier().to_lowercase(),
        range: get_range(tokens),
    })
}

struct Parser<'a> {
    /// Those not consumed yet.
    tokens: Tokens<'a>,
    slot_offsets: Vec<usize>,
    tables: Vec<TableRef>,
    predicates: Vec<Predicate>,
    where_names: Vec<String>,
    join_columns: Vec<[ColumnRef; 2]>,
    has_aggregate: bool,
}

impl<'a> Parser<'a> {
    fn take_if(&mut self, test: impl FnOnce(&Token) -> bool) -> Option<&'a Token<'a>> {
        self.tokens.first().filter(|token| test(token))?;
        self.tokens.split_off_first()
    }

    fn take_keyword(&mut self, keywords: &[&str]) -> Option<&'a Token<'a>> {
        self.take_if(|token| token.is_any_keyword(keywords))
    }

    fn take_punctuation(&mut self, mark: u8) -> Option<&'a Token<'a>> {
        self.take_if(|token| token.is_punctuation(mark))
    }

    /// Consumes the tokens up to a comma, a clause or an unmatched `)`.
    fn take_expression(&mut self) -> Option<Tokens<'a>> {
        let is_qualified = |index: usize| index > 0 && self.tokens[index - 1].is_punctuation(b'.');
        let length = with_depth(self.tokens)
            .enumerate()
            .position(|(index, (depth, token))| {
                let is_clause = token.is_any_keyword(CLAUSE_KEYWORDS) && !is_qualified(index);
                depth < 0 || (depth == 0 && (is_clause || token.is_punctuation(b',')))
            });
        let tokens = self
            .tokens
            .split_off(..length.unwrap_or(self.tokens.len()))?;
        for (index, token) in tokens.iter().enumerate() {
            let is_call = token.is_identifier()
                && tokens
                    .get(index + 1)
                    .is_some_and(|next| next.is_punctuation(b'('));
            let is_aggregate = is_call && token.is_any_keyword(AGGREGATE_FUNCTIONS);
            self.has_aggregate |= is_aggregate;
            let is_allowed = match token.kind {
                TokenKind::Variable | TokenKind::VersionComment | TokenKind::Unterminated => false,
                TokenKind::Punctuation(mark) => !matches!(mark, b';' | b':' | b'{'),
                _ if is_call => {
                    is_aggregate
                        || token.is_any_keyword(PURE_FUNCTIONS)
                        || token.is_any_keyword(OPERATORS)
                }
                _ => !token.is_any_keyword(REJECTED_KEYWORDS),
            };
            is_allowed.then_some(())?;
        }
        (!tokens.is_empty()).then_some(tokens)
    }

    fn take_list<T>(
        &mut self,
        mut take_item: impl FnMut(&mut Self) -> Option<T>,
    ) -> Option<Vec<T>> {
        let mut items = vec![take_item(self)?];
        while self.take_punctuation(b',').is_some() {
            items.push(take_item(self)?);
        }
        Some(items)
    }

    fn parse_operand(&self, tokens: Tokens) -> Operand {
        match tokens {
            [token] if token.kind == TokenKind::Placeholder => Operand::Slot(
                self.slot_offsets
                    .partition_point(|offset| *offset < token.start),
            ),
            [token] if is_literal(token) => Operand::Literal(token.range()),
            _ => Operand::Expression,
        }
    }

    fn parse_table(&mut self, allows_alias: bool) -> Option<()> {
        let is_name = |token: &Token| {
            token.is_identifier()
                && !token.is_any_keyword(CLAUSE_KEYWORDS)
                && !token.text.contains(&b'.')
        };
        let first = self.take_if(is_name)?;
        let mut last = first;
        if self.take_punctuation(b'.').is_some() {
            last = self.take_if(|token| token.is_identifier())?;
        }
        let name = first.start..last.range().end;
        if allows_alias && self.take_keyword(&["AS"]).is_some() {
            last = self.take_if(is_name)?;
        } else if allows_alias {
            last = self.take_if(is_name).unwrap_or(last);
        }
        self.tables.push(TableRef {
            name,
            qualifier: last.range(),
            qualifier_name: last.to_identifier(),
        });
        Some(())
    }

    fn parse_where(&mut self) -> Option<()> {
        if self.take_keyword(&["WHERE"]).is_none() {
            return Some(());
        }
        let tokens = self.take_expression()?;
        let names = tokens.iter().filter(|token| token.is_identifier());
        self.where_names = names
            .map(|token| token.to_identifier().to_lowercase())
            .collect();
        for term in self.parse_conjunction(tokens)? {
            let equality = match term {
                [column @ .., sign, _] if sign.is_punctuation(b'=') => {
                    parse_column(column).zip(Some(self.parse_operand(&term[term.len() - 1..])))
                }
                _ => None,
            };
            let equality = equality.filter(|(_, operand)| *operand != Operand::Expression);
            self.predicates.push(Predicate {
                range: get_range(term),
                equality,
            });
        }
        Some(())
    }

    /// Returns the operands of the top-level AND, and records those that compare two columns.
    fn parse_conjunction(&mut self, tokens: Tokens<'a>) -> Option<Vec<Tokens<'a>>> {
        // These bind less tightly than AND, or contain an AND of their own.
        let is_conjunction = !with_depth(tokens).any(|(depth, token)| {
            depth == 0
                && (token.is_any_keyword(&["OR", "XOR", "BETWEEN", "CASE"])
                    || token.is_punctuation(b'|'))
        });
        let separators = with_depth(tokens)
            .enumerate()
            .filter(|(_, (depth, token))| is_conjunction && *depth == 0 && token.is_keyword("AND"));
        let (mut start, mut terms) = (0, Vec::new());
        for end in separators.map(|(index, _)| index).chain([tokens.len()]) {
            let term = tokens.get(start..end).filter(|term| !term.is_empty())?;
            if let Some(index) = term.iter().position(|token| token.is_punctuation(b'=')) {
                self.join_columns.extend(
                    parse_column(&term[..index])
                        .zip(parse_column(&term[index + 1..]))
                        .map(<[_; 2]>::from),
                );
            }
            terms.push(term);
            start = end + 1;
        }
        Some(terms)
    }

    fn parse_assignment(&mut self) -> Option<Assignment> {
        let length = self
            .tokens
            .iter()
            .position(|token| token.is_punctuation(b'='))?;
        let column = parse_column(self.tokens.split_off(..length)?)?;
        self.take_punctuation(b'=')?;
        let value = self.take_expression()?;
        let (left, right) = value.split_at(value.len() - 1);
        let is_relative = left.split_last().is_some_and(|(sign, operand)| {
            matches!(sign.kind, TokenKind::Punctuation(b'+' | b'-'))
                && parse_column(operand).is_some_and(|other| other.name == column.name)
        });
        let slot = match self.parse_operand(right) {
            Operand::Slot(index) if is_relative || left.is_empty() => Some(index),
            _ => None,
        };
        Some(Assignment {
            column,
            slot,
            is_relative,
        })
    }

    fn parse_statement(&mut self) -> Option<Clauses> {
        let verb = self.tokens.split_off_first()?;
        if verb.is_any_keyword(&["INSERT", "REPLACE"]) {
            return self.parse_insert();
        } else if verb.is_keyword("SELECT") {
            return self.parse_select();
        }
        let clauses = if verb.is_keyword("UPDATE") {
            self.tokens
                .first()
                .filter(|token| !token.is_keyword("LOW_PRIORITY"))?;
            self.parse_table(true)?;
            self.take_keyword(&["SET"])?;
            Clauses::Update {
                assignments: self.take_list(Self::parse_assignment)?,
            }
        } else {
            self.take_keyword(&["FROM"])
                .filter(|_| verb.is_keyword("DELETE"))?;
            self.parse_table(false)?;
            Clauses::Delete
        };
        self.parse_where().map(|()| clauses)
    }

    fn parse_insert(&mut self) -> Option<Clauses> {
        self.take_keyword(&["IGNORE"]);
        self.take_keyword(&["INTO"]);
        self.parse_table(false)?;
        let mut columns = None;
        if self.take_punctuation(b'(').is_some() {
            let parse_name =
                |parser: &mut Self| Some(parse_column(parser.tokens.split_off(..1)?)?.name);
            columns = Some(self.take_list(parse_name)?);
            self.take_punctuation(b')')?;
        }
        self.take_keyword(&["VALUES", "VALUE"])?;
        let start = self.take_punctuation(b'(')?.start;
        let values = self.take_list(|parser| {
            let tokens = parser.take_expression()?;
            // In a later row, a column could have its value from the row before.
            let is_constant = |(index, token): (usize, &Token)| {
                let next = tokens.get(index + 1);
                let is_call = token.is_any_keyword(PURE_FUNCTIONS)
                    && next.is_some_and(|next| next.is_punctuation(b'('));
                let is_introducer = token.kind == TokenKind::Word
                    && next.is_some_and(|next| next.kind == TokenKind::String);
                !token.is_identifier()
                    || is_call
                    || is_introducer
                    || token.is_any_keyword(ROW_KEYWORDS)
            };
            tokens
                .iter()
                .enumerate()
                .all(is_constant)
                .then(|| parser.parse_operand(tokens))
        })?;
        let row = start..self.take_punctuation(b')')?.range().end;
        let mut assignments = Vec::new();
        if self.take_keyword(&["ON"]).is_some() {
            for keyword in ["DUPLICATE", "KEY", "UPDATE"] {
                self.take_keyword(&[keyword])?;
            }
            assignments = self.take_list(Self::parse_assignment)?;
        }
        Some(Clauses::Insert {
            columns,
            values,
            row,
            assignments,
        })
    }

    fn parse_select(&mut self) -> Option<Clauses> {
        let mut combines_rows = self.take_keyword(&["DISTINCT", "DISTINCTROW"]).is_some();
        let is_modifier = |token: &Token| {
            token.is_any_keyword(&["ALL", "HIGH_PRIORITY", "UNIQUE"])
                || token.text.to_ascii_uppercase().starts_with(b"SQL_")
        };
        self.tokens.first().filter(|token| !is_modifier(token))?;
        let list_end = get_range(self.take_list(Self::take_expression)?.pop()?).end;
        self.take_keyword(&["FROM"])?;
        self.parse_table(true)?;
        loop {
            if self.take_punctuation(b',').is_some() {
                self.parse_table(true)?;
                continue;
            }
            let has_join_type = self.take_keyword(&["INNER", "CROSS", "LEFT"]).is_some();
            self.take_if(|token| has_join_type && token.is_keyword("OUTER"));
            if self.take_keyword(&["JOIN"]).is_none() {
                (!has_join_type).then_some(())?;
                break;
            }
            self.parse_table(true)?;
            if self.take_keyword(&["ON"]).is_some() {
                let condition = self.take_expression()?;
                self.parse_conjunction(condition)?;
            }
        }
        self.parse_where()?;
        if self.take_keyword(&["GROUP"]).is_some() {
            self.take_keyword(&["BY"])?;
            self.take_list(Self::take_expression)?;
            combines_rows = true;
        }
        let mut order = None;
        if self.take_keyword(&["ORDER"]).is_some() {
            self.take_keyword(&["BY"])?;
            let items = self.take_list(Self::take_expression)?;
            let is_descending = items[0].last()?.is_keyword("DESC");
            order = Some((
                items[0][0].start..get_range(items.last()?).end,
                is_descending,
            ));
        }
        let mut limit = None;
        if self.take_keyword(&["LIMIT"]).is_some() {
            let count = self.take_if(|token| token.kind == TokenKind::Number)?;
            limit = Some(str::from_utf8(count.text).ok()?.parse::<u32>().ok()? as usize);
        }
        Some(Clauses::Select {
            list_end,
            combines_rows: combines_rows || self.has_aggregate,
            order,
            limit,
        })
    }
}
