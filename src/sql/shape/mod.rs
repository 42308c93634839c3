//! Parses the statements that can be reordered or merged. It accepts only a whitelist of forms and
//! functions, without recursion. Everything it returns is a range of the SQL, which is never reprinted.

mod keywords;
mod parser;
#[cfg(test)]
mod tests;

use std::ops::Range;

pub const MAX_TOKEN_COUNT: usize = 2000;

#[derive(Clone, Debug, PartialEq)]
pub enum Operand {
    /// The index of a placeholder.
    Slot(usize),
    Literal(Range<usize>),
    /// Anything else.
    Expression,
}

#[derive(Clone, Debug)]
pub struct ColumnRef {
    pub qualifier: Option<String>,
    /// In lower case.
    pub name: String,
    pub range: Range<usize>,
}

#[derive(Debug)]
pub struct TableRef {
    pub name: Range<usize>,
    /// What qualifies its columns: its alias, or else the last part of its name.
    pub qualifier: Range<usize>,
    pub qualifier_name: String,
}

/// One operand of the WHERE clause's top-level AND.
#[derive(Debug)]
pub struct Predicate {
    pub range: Range<usize>,
    /// Set for `column = placeholder` and `column = literal`.
    pub equality: Option<(ColumnRef, Operand)>,
}

#[derive(Debug)]
pub struct Assignment {
    pub column: ColumnRef,
    /// Set if the value is a placeholder, or the column itself plus or minus one.
    pub slot: Option<usize>,
    pub is_relative: bool,
}

#[derive(Debug)]
pub enum Clauses {
    Insert {
        /// In lower case; `None` without a column list.
        columns: Option<Vec<String>>,
        values: Vec<Operand>,
        /// With its parentheses.
        row: Range<usize>,
        /// Those of ON DUPLICATE KEY UPDATE.
        assignments: Vec<Assignment>,
    },
    Update {
        assignments: Vec<Assignment>,
    },
    Delete,
    Select {
        list_end: usize,
        /// It has an aggregate, DISTINCT or GROUP BY.
        combines_rows: bool,
        /// The items of ORDER BY, and whether the first is descending.
        order: Option<(Range<usize>, bool)>,
        limit: Option<usize>,
    },
}

#[derive(Debug)]
pub struct StatementShape {
    pub tables: Vec<TableRef>,
    pub predicates: Vec<Predicate>,
    /// Every name in the WHERE clause, in lower case.
    pub where_names: Vec<String>,
    /// Each `column = column` that a WHERE or ON clause requires.
    pub join_columns: Vec<[ColumnRef; 2]>,
    pub clauses: Clauses,
    pub slot_offsets: Vec<usize>,
    /// The end of the last token, without a `;`.
    pub end: usize,
}
