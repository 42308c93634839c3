//! Assembles a statement from ranges of a template and the arguments of its executions.

use std::ops::Range;

use super::Mergeable;
use crate::{
    job::{Param, Params, Statement, param::WireType},
    plan::{command::PlannedStatement, key::Argument, template::find_slots},
};

/// A statement that the pool sends in place of one or more submitted ones.
#[derive(Default)]
pub struct Rewrite {
    sql: Vec<u8>,
    types: Vec<WireType>,
    values: Vec<u8>,
    prepared: bool,
}

impl Rewrite {
    pub fn new(prepared: bool) -> Self {
        Self {
            prepared,
            ..Self::default()
        }
    }

    /// The INSERT with an explicit `id`, which a rolled back INSERT of this session generated.
    pub fn with_explicit_id(planned: &PlannedStatement, id: u64) -> Option<Self> {
        let column = planned.classified.tables.first()?.auto_increment.as_ref()?;
        let (sql, params) =
            planned
                .classified
                .id_location
                .as_ref()?
                .assign_id(planned.statement, column, id);
        let mut rewrite = Self {
            sql,
            ..Self::new(planned.statement.prepared)
        };
        params
            .into_iter()
            .for_each(|param| rewrite.push_param(param));
        Some(rewrite)
    }

    pub fn get_statement(&self) -> Statement<'_> {
        Statement {
            sql: &self.sql,
            params: Params {
                types: &self.types,
                values: &self.values,
            },
            prepared: self.prepared,
        }
    }

    pub(super) fn push_sql(&mut self, sql: impl AsRef<[u8]>) {
        self.sql.extend_from_slice(sql.as_ref());
    }

    /// For a placeholder that is in the SQL already.
    pub(super) fn push_param(&mut self, param: Param) {
        self.types.push(param.write_value(&mut self.values));
    }

    pub(super) fn push_argument(&mut self, argument: Argument) {
        match argument {
            Argument::Literal(text) => self.push_sql(text),
            Argument::Param(param) => {
                self.sql.push(b'?');
                self.push_param(param);
            }
        }
    }

    pub(super) fn push_integer(&mut self, value: i64) {
        if self.prepared {
            self.push_argument(Argument::Param(Param::Int(value)));
        } else {
            self.push_sql(value.format_into(&mut core::fmt::NumBuffer::new()));
        }
    }

    /// Copies `range` of the template, with the arguments of `source`.
    pub(super) fn push_range(&mut self, source: &Mergeable, range: Range<usize>) {
        let (template, params) = (source.template, source.planned.statement.params);
        let slots = find_slots(&template.slot_offsets, &range);
        if self.prepared && slots.len() == params.len() {
            self.types.extend_from_slice(params.types);
            self.values.extend_from_slice(params.values);
            return self.push_sql(&template.sql[range]);
        }
        let mut start = range.start;
        for (offset, argument) in template.slot_offsets[slots.clone()]
            .iter()
            .zip(source.planned.get_arguments().skip(slots.start))
        {
            self.push_sql(&template.sql[start..*offset]);
            self.push_argument(argument);
            start = offset + 1;
        }
        self.push_sql(&template.sql[start..range.end]);
    }

    pub(super) fn push_list<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        separator: &str,
        mut push_item: impl FnMut(&mut Self, T),
    ) {
        for (index, item) in items.into_iter().enumerate() {
            if index > 0 {
                self.push_sql(separator);
            }
            push_item(self, item);
        }
    }

    /// Repeats the last row up to a power of two, as each count is a prepared statement of its own.
    pub(super) fn pad_rows<'r, T>(
        &self,
        rows: &'r [T],
    ) -> impl Iterator<Item = &'r T> + Clone + use<'r, T> {
        let count = if self.prepared {
            rows.len().next_power_of_two()
        } else {
            rows.len()
        };
        (0..count).map(|index| &rows[index.min(rows.len() - 1)])
    }
}
