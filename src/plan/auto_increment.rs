//! The AUTO_INCREMENT value of an INSERT's first row, where the statement's text shows it.

use std::ops::Range;

use super::catalog::AutoIncrement;
use crate::{
    job::{Param, Statement},
    sql::{
        analysis::StatementInfo,
        lexer::{Dialect, Lexer, TokenKind},
        text::quote_identifier,
    },
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RowId {
    /// The table has no AUTO_INCREMENT column.
    Absent,
    Generated,
    Explicit(u64),
}

/// Where the first row's id is in the SQL.
#[derive(Clone, Debug, PartialEq)]
pub enum IdLocation {
    /// The column is not listed. These are the offsets after the `(` of the list and of the row.
    Omitted {
        list_offset: usize,
        row_offset: usize,
    },
    /// With the number of placeholders before it.
    Literal(Range<usize>, usize),
    Param(usize),
}

impl IdLocation {
    /// Returns `None` unless the statement has a VALUES row in which the id is a single token.
    pub fn find(
        sql: &[u8],
        info: &StatementInfo,
        column: &AutoIncrement,
        dialect: Dialect,
    ) -> Option<Self> {
        let base = info.target_tables.first()?.end;
        let mut lexer = Lexer::new(&sql[base..], dialect);
        let list = lexer.next_if(|token| token.is_punctuation(b'('));
        let column_index = match list {
            None => Some(column.column_index?),
            Some(_) => find_in_column_list(&mut lexer, &column.column_name)?,
        };
        lexer.next_if(|token| token.is_any_keyword(&["VALUES", "VALUE"]))?;
        let row = lexer.next_if(|token| token.is_punctuation(b'('))?;
        let Some(column_index) = column_index else {
            return Some(Self::Omitted {
                list_offset: base + list?.range().end,
                row_offset: base + row.range().end,
            });
        };
        let (mut comma_count, mut placeholder_count, mut depth) = (0, 0, 0usize);
        while comma_count < column_index {
            match lexer.next()?.kind {
                TokenKind::Punctuation(b',') if depth == 0 => comma_count += 1,
                TokenKind::Punctuation(b'(') => depth += 1,
                TokenKind::Punctuation(b')') => depth = depth.checked_sub(1)?,
                TokenKind::Placeholder => placeholder_count += 1,
                _ => {}
            }
        }
        let value = lexer.next()?;
        lexer.next_if(|next| next.is_punctuation(b',') || next.is_punctuation(b')'))?;
        Some(match value.kind {
            TokenKind::Placeholder => Self::Param(placeholder_count),
            _ => Self::Literal(
                base + value.start..base + value.range().end,
                placeholder_count,
            ),
        })
    }

    pub fn get_id(&self, statement: Statement) -> Option<RowId> {
        let id = match self {
            Self::Omitted { .. } => return Some(RowId::Generated),
            Self::Param(index) => match statement.params.iter().nth(*index)? {
                Param::Null => return Some(RowId::Generated),
                Param::Int(id) => id.try_into().ok()?,
                Param::UInt(id) => id,
                _ => return None,
            },
            Self::Literal(range, _) => match &statement.sql[range.clone()] {
                text if text.eq_ignore_ascii_case(b"NULL") => return Some(RowId::Generated),
                text => str::from_utf8(text).ok()?.parse().ok()?,
            },
        };
        // The meaning of 0 depends on sql_mode.
        (id > 0).then_some(RowId::Explicit(id))
    }

    /// The statement's SQL and parameters with `id` in place of a generated one. `SET insert_id`
    /// is not used for this: if the INSERT failed early, it would apply to the next statement.
    pub fn assign_id<'a>(
        &self,
        statement: Statement<'a>,
        column: &AutoIncrement,
        id: u64,
    ) -> (Vec<u8>, Vec<Param<'a>>) {
        let mut sql = statement.sql.to_vec();
        let mut params: Vec<_> = statement.params.iter().collect();
        // A prepared statement gets a placeholder, so that all its rows share one SQL text.
        let value = if statement.prepared {
            "?".into()
        } else {
            id.to_string()
        };
        let param_index = match self {
            Self::Omitted {
                list_offset,
                row_offset,
            } => {
                let name = quote_identifier(&column.column_name);
                sql.splice(*row_offset..*row_offset, format!("{value},").bytes());
                sql.splice(*list_offset..*list_offset, format!("{name},").bytes());
                0
            }
            Self::Literal(range, placeholder_count) => {
                sql.splice(range.clone(), value.bytes());
                *placeholder_count
            }
            Self::Param(index) => {
                params.remove(*index);
                *index
            }
        };
        if statement.prepared {
            params.insert(param_index, Param::UInt(id));
        }
        (sql, params)
    }
}

/// Consumes a list of plain names and its `)`. The outer `None` is for any other list.
fn find_in_column_list(lexer: &mut Lexer, column_name: &str) -> Option<Option<usize>> {
    let (column_name, mut column_index) = (column_name.to_lowercase(), None);
    for index in 0.. {
        let name = lexer.next_if(|token| token.is_identifier())?;
        if column_index.is_none() && name.to_identifier().to_lowercase() == column_name {
            column_index = Some(index);
        }
        if lexer.next_if(|token| token.is_punctuation(b',')).is_none() {
            break;
        }
    }
    lexer.next_if(|token| token.is_punctuation(b')'))?;
    Some(column_index)
}

/// Whether an UPDATE may assign the column, which can advance the table's counter.
pub fn may_assign_column(sql: &[u8], column: &AutoIncrement, dialect: Dialect) -> bool {
    let mut lexer = Lexer::new(sql, dialect);
    let column_name = column.column_name.to_lowercase();
    let mut depth = 0;
    while let Some(token) = lexer.next() {
        depth += i64::from(token.is_punctuation(b'(')) - i64::from(token.is_punctuation(b')'));
        if depth == 0 && token.is_keyword("WHERE") {
            break;
        }
        if token.is_identifier()
            && lexer.peek().is_some_and(|next| next.is_punctuation(b'='))
            && token.to_identifier().to_lowercase() == column_name
        {
            return true;
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_column() -> AutoIncrement {
        AutoIncrement {
            column_name: "id".into(),
            column_index: Some(1),
            allows_merging: true,
        }
    }

    fn find_location(sql: &str) -> Option<IdLocation> {
        let info = StatementInfo::from_sql(sql.as_bytes(), Dialect::default());
        IdLocation::find(sql.as_bytes(), &info, &create_column(), Dialect::default())
    }

    #[test]
    fn finds_id_only_where_it_is_one_token() {
        for (suffix, expected) in [
            ("(v) VALUES (NOW())", Some(RowId::Generated)),
            ("VALUES (IF(a, 3, 4), NULL), (1, 2)", Some(RowId::Generated)),
            ("(`ID`, v) VALUE (7, 1)", Some(RowId::Explicit(7))),
            ("VALUES (1, 0)", None),
            ("VALUES (1, 7 + 1)", None),
            ("VALUES (1), (5)", None),
            ("(t.id) VALUES (7)", None),
            ("(v) SELECT 1", None),
            ("SET v = 1", None),
        ] {
            let sql = format!("INSERT INTO t {suffix}");
            let statement = Statement::text(sql.as_bytes());
            let id = find_location(&sql).and_then(|location| location.get_id(statement));
            assert_eq!(id, expected, "{suffix}");
        }
    }

    #[test]
    fn assigns_id_to_text_and_prepared_statements() {
        for (sql, prepared, expected_sql) in [
            (
                "INSERT t (v) VALUES (1)",
                false,
                "INSERT t (`id`,v) VALUES (9,1)",
            ),
            (
                "INSERT t (v) VALUES (1)",
                true,
                "INSERT t (`id`,v) VALUES (?,1)",
            ),
            ("INSERT t VALUES (1, null)", false, "INSERT t VALUES (1, 9)"),
            ("INSERT t VALUES (1, null)", true, "INSERT t VALUES (1, ?)"),
        ] {
            let statement = Statement {
                prepared,
                ..Statement::text(sql.as_bytes())
            };
            let (actual_sql, params) =
                find_location(sql)
                    .unwrap()
                    .assign_id(statement, &create_column(), 9);
            assert_eq!(actual_sql, expected_sql.as_bytes());
            assert_eq!(params, Vec::from_iter(prepared.then_some(Param::UInt(9))));
        }
    }

    #[test]
    fn detects_assignment_but_not_comparison() {
        let assigns =
            |sql: &str| may_assign_column(sql.as_bytes(), &create_column(), Dialect::default());
        assert!(assigns(
            "UPDATE t SET v = (SELECT 1 FROM u WHERE k = 2), t.`ID` = 5"
        ));
        assert!(!assigns("UPDATE t SET v = id + 1 WHERE id = 5"));
    }
}
