//! Merges executions of one template into one statement, and splits its reply.
//!
//! Each kind of statement has a file with its [`MergeForm`], which says what may be merged and
//! builds the SQL from ranges of the template.

mod builder;
mod filter;
mod insert;
pub mod lock_probe;
mod select;
mod update;

use std::sync::Arc;

use foldhash::HashSet;

use super::{
    ServerProfile,
    access::TableAccess,
    auto_increment::RowId,
    catalog::{Catalog, TableInfo},
    command::{JobCommand, PlannedStatement},
    key::Key,
    template::Template,
};
use crate::{
    fault_injection::is_safeguard_disabled,
    job::param::are_types_compatible,
    result::{Reply, Summary},
    sql::shape::{Clauses, StatementShape},
};
pub use builder::Rewrite;
use filter::KeyFilter;
use insert::InsertForm;
use select::SelectForm;
use update::UpdateForm;

pub const MAX_ROW_COUNT: usize = 256;
const MAX_BYTES: usize = 128 << 10;
/// Bounds the server's memory for each prepared statement.
const MAX_PARAM_COUNT: usize = 2048;

pub enum MergeForm {
    Insert(InsertForm),
    Update(UpdateForm),
    Delete(KeyFilter),
    Select(SelectForm),
}

impl MergeForm {
    /// `access` is that of the first table.
    pub fn new(
        sql: &[u8],
        shape: &StatementShape,
        tables: &[Arc<TableInfo>],
        access: &TableAccess,
        catalog: &Catalog,
    ) -> Result<Self, &'static str> {
        match &shape.clauses {
            Clauses::Insert { .. } => InsertForm::new(shape, &tables[0]).map(Self::Insert),
            Clauses::Update { assignments } => {
                UpdateForm::new(shape, assignments, tables, access).map(Self::Update)
            }
            // One row's cascade can decide whether another may be deleted.
            Clauses::Delete if catalog.is_referenced(&tables[0]) => {
                Err("a foreign key refers to its table")
            }
            Clauses::Delete => KeyFilter::new(shape, tables).map(Self::Delete),
            Clauses::Select { .. } => SelectForm::new(sql, shape, tables).map(Self::Select),
        }
    }

    /// Only if each source affects at most one row can a total show their counts. Two upserts that
    /// count 0 and 2 are indistinguishable from two that count 1.
    pub fn can_split_row_count(&self) -> bool {
        match self {
            Self::Insert(form) => !form.is_upsert,
            Self::Select(_) => true,
            _ => self.get_filter().is_some_and(|filter| filter.is_unique),
        }
    }

    fn get_filter(&self) -> Option<&KeyFilter> {
        match self {
            Self::Insert(_) => None,
            Self::Update(form) => Some(&form.filter),
            Self::Delete(filter) => Some(filter),
            Self::Select(form) => Some(&form.filter),
        }
    }

    /// The placeholders that a merged statement has only once, so its sources must agree on them.
    fn get_shared_slots(&self) -> &[usize] {
        match self {
            Self::Insert(form) => &form.shared_slots,
            Self::Update(form) => &form.shared_slots,
            Self::Delete(filter) => &filter.shared_slots,
            Self::Select(form) => &form.filter.shared_slots,
        }
    }
}

/// A statement that can be merged with others of its template.
pub struct Mergeable<'a> {
    planned: &'a PlannedStatement<'a>,
    pub template: &'a Template,
    form: &'a MergeForm,
    pub row_id: RowId,
}

impl<'a> Mergeable<'a> {
    pub fn new(planned: &'a PlannedStatement<'a>, server: &ServerProfile) -> Option<Self> {
        let template = planned
            .classified
            .template
            .as_deref()
            .filter(|_| planned.may_merge)?;
        let form = template.merge_form.as_ref().ok()?;
        let mut mergeable = Self {
            planned,
            template,
            form,
            row_id: RowId::Absent,
        };
        let is_allowed = match form {
            _ if planned.statement.prepared
                && planned.statement.params.len() != template.slot_offsets.len() =>
            {
                false
            }
            MergeForm::Insert(_) => {
                mergeable.row_id = planned.classified.get_row_id(planned.statement)?;
                InsertForm::allows_merging(&mergeable, server)
            }
            // A slow neighbour could make it time out.
            MergeForm::Select(_) => {
                planned.task.job.timeout.is_none() && template.get_result_columns().is_some()
            }
            _ => true,
        };
        (is_allowed && (form.can_split_row_count() || !mergeable.needs_row_count()))
            .then_some(mergeable)
    }

    pub fn needs_row_count(&self) -> bool {
        !matches!(self.form, MergeForm::Select(_))
            && (self.planned.is_observed() || self.row_id == RowId::Generated)
    }

    pub fn can_merge_with(&self, first: &Self) -> bool {
        let (own, other) = (self.planned, first.planned);
        let has_same_value = |slot: &usize| own.get_argument(*slot) == other.get_argument(*slot);
        std::ptr::eq(self.template, first.template)
            && (self.row_id == RowId::Generated) == (first.row_id == RowId::Generated)
            && own.statement.prepared == other.statement.prepared
            && are_types_compatible(own.statement.params.types, other.statement.params.types)
            && (self.form.get_shared_slots().iter().all(has_same_value)
                || is_safeguard_disabled("shared_arguments"))
    }
}

/// A source of a merged statement.
struct Row<'a> {
    source: Mergeable<'a>,
    /// Its values for the columns of the [`KeyFilter`].
    key: Key<'a>,
}

/// Appends the commands for the statements at `indexes`, merging as many adjacent ones as possible.
pub fn merge_statements(
    statements: &[PlannedStatement],
    mut indexes: &[usize],
    server: &ServerProfile,
    commands: &mut Vec<JobCommand>,
) {
    let mut rows = Vec::new();
    while !indexes.is_empty() {
        rows.clear();
        if indexes.len() > 1 {
            collect_rows(
                indexes.iter().map(|index| &statements[*index]),
                server,
                &mut rows,
            );
        }
        let sources = indexes
            .split_off(..rows.len().max(1))
            .expect("each row is one of them");
        let mut command = JobCommand::from_source(sources[0]);
        if let [first, _, ..] = &rows[..] {
            let mut rewrite = Rewrite::new(first.source.planned.statement.prepared);
            match first.source.form {
                MergeForm::Insert(form) => form.build(&rows, &mut rewrite),
                MergeForm::Update(form) => form.build(&rows, &mut rewrite),
                MergeForm::Delete(filter) => filter.build_delete(&rows, &mut rewrite),
                MergeForm::Select(form) => form.build(&rows, &mut rewrite),
            }
            (command.sources, command.rewrite) =
                (sources.iter().copied().collect(), Some(Box::new(rewrite)));
        }
        commands.push(command);
    }
}

/// Collects the leading statements that fit into one merged statement.
fn collect_rows<'a>(
    statements: impl Iterator<Item = &'a PlannedStatement<'a>>,
    server: &ServerProfile,
    rows: &mut Vec<Row<'a>>,
) {
    let mut keys = HashSet::default();
    let (mut byte_count, mut max_row_count) = (0, MAX_ROW_COUNT);
    for source in statements.map_while(|planned| Mergeable::new(planned, server)) {
        let Some(key) = source
            .form
            .get_filter()
            .map_or(Some(Key::new()), |filter| filter.get_key(source.planned))
        else {
            break;
        };
        let statement = source.planned.statement;
        byte_count += statement.params.values.len()
            + if statement.prepared {
                0
            } else {
                statement.sql.len()
            };
        if rows.is_empty() {
            let limit = match source.form {
                MergeForm::Insert(_) => MAX_PARAM_COUNT / statement.params.len().max(1),
                MergeForm::Update(form) => form.max_row_count,
                _ => MAX_PARAM_COUNT / key.len(),
            };
            max_row_count = 1 << limit.clamp(1, MAX_ROW_COUNT).ilog2();
        }
        let fits = byte_count <= MAX_BYTES.min(server.max_packet_bytes / 8)
            && rows
                .first()
                .is_none_or(|first: &Row| source.can_merge_with(&first.source))
            && match source.form {
                // One statement updates a row only once.
                MergeForm::Update(form) => {
                    form.accepts_values(source.planned)
                        && (keys.insert(key.clone()) || is_safeguard_disabled("distinct_keys"))
                }
                _ => true,
            };
        if !fits {
            break;
        }
        rows.push(Row { source, key });
        if rows.len() == max_row_count {
            break;
        }
    }
    if let Some(first) = rows.first()
        && matches!(first.source.form, MergeForm::Insert(_))
        && first.source.planned.statement.prepared
    {
        rows.truncate(insert::round_row_count(rows.len()));
    }
}

/// Each source's own reply, or `None` if the sources must be sent individually to learn it. A
/// warning is enough for that: outside strict mode, a single row could have failed instead.
pub fn split_reply(
    command: &JobCommand,
    statements: &[PlannedStatement],
    reply: Reply,
    server: &ServerProfile,
) -> Option<Vec<Reply>> {
    if reply.error.is_some() {
        return None;
    }
    let sources = command
        .sources
        .iter()
        .map(|index| Mergeable::new(&statements[*index], server));
    let sources: Vec<_> = sources.collect::<Option<_>>()?;
    // MySQL warns about each VALUES() in an upsert. No merged upsert has an observed reply.
    let ignores_warnings =
        server.is_strict && matches!(sources[0].form, MergeForm::Insert(form) if form.is_upsert);
    if reply.summary.warnings > 0 && !ignores_warnings && !is_safeguard_disabled("warning_check") {
        return None;
    }
    let (total, count) = (reply.summary, sources.len() as u64);
    let max_rows_per_source = match sources[0].form {
        MergeForm::Select(form) => return form.split_rows(&sources, reply.sets.first()?),
        MergeForm::Insert(form) => form.get_max_row_count(&sources[0]),
        _ => Some(1),
    };
    // A source counts at least this, and at most `max_rows_per_source`.
    let min_rows_per_source = u64::from(matches!(sources[0].form, MergeForm::Insert(_)));
    let affected_rows = if sources.iter().any(Mergeable::needs_row_count)
        && !is_safeguard_disabled("row_count_check")
    {
        [Some(min_rows_per_source), max_rows_per_source]
            .into_iter()
            .flatten()
            .find(|each| each * count == total.affected_rows)?
    } else {
        1
    };
    let step = server.auto_increment_step.unwrap_or(1);
    let replies = sources.iter().zip(0..).map(|(source, index)| {
        let insert_id = match source.row_id {
            RowId::Absent => 0,
            RowId::Generated => total.insert_id + index * step,
            RowId::Explicit(id) => id,
        };
        Summary {
            affected_rows,
            insert_id,
            warnings: 0,
        }
        .into()
    });
    Some(replies.collect())
}
