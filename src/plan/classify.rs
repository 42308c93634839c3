//! Decides a statement's class from its text and the catalog, and from that how its job executes.

use std::{num::NonZeroUsize, sync::Arc};

use foldhash::fast::RandomState;
use lru::LruCache;
use smallvec::SmallVec;

use super::{
    auto_increment::{IdLocation, RowId, may_assign_column},
    catalog::{Catalog, TableInfo, TableRequest},
    rejection::{Rejection, check_job},
    rewrite::MergeForm,
    template::Template,
};
use crate::{
    job::{Job, Statement},
    sql::{
        analysis::{StatementInfo, StatementKind},
        lexer::{Dialect, Lexer},
        shape::MAX_TOKEN_COUNT,
        target::find_source_tables,
        template::{Literals, extract_literals},
    },
};

const MAX_CACHED_SQL_BYTES: usize = 8 << 20;
const MAX_TEXT_TEMPLATE_COUNT: NonZeroUsize = NonZeroUsize::new(1024).unwrap();
const MAX_TEXT_TEMPLATE_BYTES: usize = 4 << 10;
/// A longer statement costs the server so much that merging saves nothing.
const MAX_MERGED_TEXT_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StatementClass {
    /// Pipelined, and sent again after a lost connection.
    Read,
    /// Pipelined, grouped, and replayed when known not to have taken effect.
    TransactionalWrite,
    /// Its job executes one statement at a time, and is never replayed.
    Other,
}

/// What follows from a statement's SQL and the catalog, whatever its parameters are.
pub struct ClassifiedStatement {
    pub info: Arc<StatementInfo>,
    pub class: StatementClass,
    /// The tables that it may write.
    pub tables: SmallVec<Arc<TableInfo>, 1>,
    /// It may read the transaction's snapshot, so its unit must be the first of its group.
    pub starts_group: bool,
    /// Its unit must be the only one of its group.
    pub requires_isolation: bool,
    /// It may advance an AUTO_INCREMENT counter or a sequence, or set LAST_INSERT_ID(). A rollback
    /// undoes none of these.
    pub consumes_ids: bool,
    pub id_location: Option<IdLocation>,
    /// `None` for [`StatementClass::Other`].
    pub template: Option<Arc<Template>>,
    /// Where text SQL has the arguments of its template.
    pub literals: Literals,
}

/// Whether a statement sets LAST_INSERT_ID() if it succeeds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum InsertIdEffect {
    Never,
    Maybe,
    Always,
}

impl ClassifiedStatement {
    fn new(
        sql: &[u8],
        info: Arc<StatementInfo>,
        catalog: &mut Catalog,
        dialect: Dialect,
    ) -> Result<Self, TableRequest> {
        use StatementKind::{Delete, Insert, Replace, Select, Show, Update};
        let mut tables: SmallVec<Arc<TableInfo>, 1> = SmallVec::new();
        let mut sources_are_safe = catalog.are_sources_side_effect_free(&info);
        if sources_are_safe.is_none() && !info.has_unknown_effects {
            for name in find_source_tables(Lexer::new(sql, dialect)) {
                // A view may call a function, and any probe for that could execute the function.
                if catalog.get_source_table(&sql[name])?.is_view {
                    sources_are_safe = Some(false);
                }
            }
        }
        let mut class = match info.kind {
            _ if info.has_unknown_effects || info.reads_diagnostics => StatementClass::Other,
            Select if info.is_locking_read => StatementClass::TransactionalWrite,
            Select | Show => StatementClass::Read,
            Insert | Replace | Update | Delete => {
                for name in &info.target_tables {
                    tables.push(catalog.get_table(&sql[name.clone()], info.trigger_events)?);
                }
                StatementClass::TransactionalWrite
            }
            _ => StatementClass::Other,
        };
        if sources_are_safe == Some(false) || tables.iter().any(|table| !table.is_transactional) {
            class = StatementClass::Other;
        }
        let is_insert = matches!(info.kind, Insert | Replace);
        let consumes_ids = |table: &Arc<TableInfo>| match &table.auto_increment {
            _ if !table.is_plain || (table.uses_sequence && info.kind != Delete) => true,
            Some(column) if info.kind == Update => may_assign_column(sql, column, dialect),
            column => is_insert && column.is_some(),
        };
        let id_column = tables
            .first()
            .and_then(|table| table.auto_increment.as_ref());
        Ok(Self {
            class,
            // Even a locking statement makes snapshot reads, in a subquery or through a view.
            starts_group: tables.is_empty() || info.reads_other_tables || info.uses_fulltext_search,
            // IGNORE would make a warning of the timeout of a group's short lock wait.
            requires_isolation: sources_are_safe.is_none()
                || info.ignores_lock_errors
                || tables
                    .iter()
                    .any(|table| !table.is_plain || table.check_id.is_none()),
            consumes_ids: info.sets_last_insert_id || tables.iter().any(consumes_ids),
            id_location: id_column
                .filter(|_| is_insert)
                .and_then(|column| IdLocation::find(sql, &info, column, dialect)),
            template: None,
            literals: Literals::new(),
            tables,
            info,
        })
    }

    /// Those that it reads or writes, if that is certain.
    pub fn get_known_tables(&self) -> Option<impl Iterator<Item = &Arc<TableInfo>>> {
        let template = self.template.as_ref()?;
        template.accesses.is_some().then(|| template.get_tables())
    }

    /// Whether SERIALIZABLE locks all that it reads, and leaves its result as it is.
    pub fn allows_serializable(&self, job: &Job) -> bool {
        let is_plain_read = self.class == StatementClass::Read && !job.transaction;
        (is_plain_read || !self.starts_group)
            && self
                .get_known_tables()
                .is_some_and(|mut tables| tables.all(|table| table.is_innodb))
    }

    /// The id of the first row of an INSERT or REPLACE, if it is known before execution.
    pub fn get_row_id(&self, statement: Statement) -> Option<RowId> {
        let table = self.tables.first().filter(|table| !table.is_view)?;
        match table.auto_increment {
            Some(_) => self.id_location.as_ref()?.get_id(statement),
            None => Some(RowId::Absent),
        }
    }

    pub fn get_insert_id_effect(&self, statement: Statement) -> InsertIdEffect {
        let row_id = match self.info.kind {
            _ if self.class == StatementClass::Other => None,
            StatementKind::Insert | StatementKind::Replace => self.get_row_id(statement),
            _ => Some(RowId::Absent),
        };
        match row_id {
            Some(RowId::Generated) if !self.info.may_skip_rows => InsertIdEffect::Always,
            Some(RowId::Absent) if !self.info.sets_last_insert_id => InsertIdEffect::Never,
            // A later row of a multi-row INSERT may generate an id.
            Some(RowId::Explicit(_)) if self.is_single_row_insert() => InsertIdEffect::Never,
            _ => InsertIdEffect::Maybe,
        }
    }

    fn is_single_row_insert(&self) -> bool {
        self.info.values_row.is_some() || self.is_mergeable_insert()
    }

    /// Whether it inserts one row, and calls only functions that have no side effect.
    pub fn is_mergeable_insert(&self) -> bool {
        (self.template.as_ref())
            .is_some_and(|template| matches!(template.merge_form, Ok(MergeForm::Insert(_))))
    }

    /// Whether it reads LAST_INSERT_ID(), by name or possibly in a trigger, view or stored program.
    pub fn may_read_insert_id(&self) -> bool {
        self.info.reads_last_insert_id
            || self.info.may_run_nested_code
            || self.tables.iter().any(|table| !table.is_plain)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum ExecutionMode {
    /// Its units may be sent together with those of other jobs.
    Batched,
    Sequential,
    Rejected(Rejection),
}

pub struct JobPlan {
    pub statements: SmallVec<Arc<ClassifiedStatement>, 1>,
    pub mode: ExecutionMode,
    /// It reads the id that an earlier job generated.
    pub needs_earlier_id: bool,
    /// The index of a statement that, if it succeeds, generates an id before any statement reads one.
    pub id_setter_index: Option<usize>,
}

impl JobPlan {
    pub fn new(
        job: &Job,
        statements: SmallVec<Arc<ClassifiedStatement>, 1>,
        setup_variables: &[String],
    ) -> Self {
        let mut is_sequential = statements
            .iter()
            .any(|one| one.class == StatementClass::Other);
        let (mut needs_earlier_id, mut id_setter_index) = (false, None);
        // Only a transaction that generates its own id reads the same value when it is replayed.
        if let Some(reader_index) = statements
            .iter()
            .position(|one| one.info.reads_last_insert_id)
        {
            let (effect, index) = (0..reader_index)
                .map(|index| {
                    (
                        statements[index].get_insert_id_effect(job.statement(index)),
                        index,
                    )
                })
                .max()
                .unwrap_or((InsertIdEffect::Never, 0));
            id_setter_index = (effect == InsertIdEffect::Always).then_some(index);
            needs_earlier_id = effect == InsertIdEffect::Never;
            is_sequential |= id_setter_index.is_none() || !job.transaction;
        }
        let infos = statements.iter().map(|statement| &*statement.info);
        let mode = match check_job(job, infos, setup_variables) {
            Err(rejection) => ExecutionMode::Rejected(rejection),
            Ok(()) if is_sequential => ExecutionMode::Sequential,
            Ok(()) => ExecutionMode::Batched,
        };
        Self {
            statements,
            mode,
            needs_earlier_id,
            id_setter_index,
        }
    }

    /// Whether the statements up to and including `index` can all be rolled back.
    pub fn is_transactional_through(&self, index: usize) -> bool {
        self.statements[..=index]
            .iter()
            .all(|one| one.class != StatementClass::Other)
    }
}

struct CacheEntry {
    info: Arc<StatementInfo>,
    /// With the [`Catalog::generation`] that it was made from.
    classified: Option<(u64, Arc<ClassifiedStatement>)>,
}

/// The analysis of prepared statements, whose SQL recurs.
pub struct StatementCache {
    entries: LruCache<Vec<u8>, CacheEntry, RandomState>,
    sql_bytes: usize,
    /// By SQL without its literals, with the [`Catalog::generation`] that each was made from.
    text_templates: LruCache<Vec<u8>, (u64, Arc<Template>), RandomState>,
    template_buffer: Vec<u8>,
    dialect: Dialect,
}

impl Default for StatementCache {
    fn default() -> Self {
        Self {
            entries: LruCache::unbounded_with_hasher(RandomState::default()),
            sql_bytes: 0,
            text_templates: LruCache::with_hasher(MAX_TEXT_TEMPLATE_COUNT, RandomState::default()),
            template_buffer: Vec::new(),
            dialect: Dialect::default(),
        }
    }
}

impl StatementCache {
    fn estimate_entry_bytes(sql: &[u8]) -> usize {
        2 * sql.len() + size_of::<(StatementInfo, ClassifiedStatement, Template)>()
    }

    fn set_dialect(&mut self, dialect: Dialect) {
        if self.dialect != dialect {
            *self = Self {
                dialect,
                ..Self::default()
            };
        }
    }

    fn get_entry(&mut self, sql: &[u8], dialect: Dialect) -> &mut CacheEntry {
        self.set_dialect(dialect);
        while self.sql_bytes > MAX_CACHED_SQL_BYTES
            && let Some((sql, _)) = self.entries.pop_lru()
        {
            self.sql_bytes -= Self::estimate_entry_bytes(&sql);
        }
        self.entries.get_or_insert_mut_ref(sql, || {
            self.sql_bytes += Self::estimate_entry_bytes(sql);
            CacheEntry {
                info: Arc::new(StatementInfo::from_sql(sql, dialect)),
                classified: None,
            }
        })
    }

    pub fn get_info(&mut self, statement: Statement, dialect: Dialect) -> Arc<StatementInfo> {
        if statement.prepared {
            self.get_entry(statement.sql, dialect).info.clone()
        } else {
            Arc::new(StatementInfo::from_sql(statement.sql, dialect))
        }
    }

    pub fn classify(
        &mut self,
        statement: Statement,
        catalog: &mut Catalog,
        dialect: Dialect,
    ) -> Result<Arc<ClassifiedStatement>, TableRequest> {
        let sql = statement.sql;
        if !statement.prepared {
            let info = self.get_info(statement, dialect);
            let mut classified = ClassifiedStatement::new(sql, info, catalog, dialect)?;
            if classified.class != StatementClass::Other {
                classified.template = Some(self.get_text_template(sql, &mut classified, catalog));
            }
            return Ok(Arc::new(classified));
        }
        let entry = self.get_entry(sql, dialect);
        if let Some((generation, classified)) = &entry.classified
            && *generation == catalog.generation
        {
            return Ok(classified.clone());
        }
        let mut classified = ClassifiedStatement::new(sql, entry.info.clone(), catalog, dialect)?;
        if classified.class != StatementClass::Other {
            classified.template = Some(Arc::new(Template::new(
                Some(sql),
                &entry.info,
                &classified.tables,
                catalog,
            )));
        }
        Ok(entry
            .classified
            .insert((catalog.generation, Arc::new(classified)))
            .1
            .clone())
    }

    /// Also stores the literals in `classified`.
    fn get_text_template(
        &mut self,
        sql: &[u8],
        classified: &mut ClassifiedStatement,
        catalog: &mut Catalog,
    ) -> Arc<Template> {
        let ClassifiedStatement { info, tables, .. } = classified;
        self.set_dialect(info.dialect);
        let buffer = &mut self.template_buffer;
        let literals = (sql.len() <= MAX_MERGED_TEXT_BYTES)
            .then(|| extract_literals(sql, info.dialect, MAX_TOKEN_COUNT / 2, buffer));
        let Some(literals) = literals
            .flatten()
            .filter(|_| buffer.len() <= MAX_TEXT_TEMPLATE_BYTES)
        else {
            return Arc::new(Template::new(None, info, tables, catalog));
        };
        classified.literals = literals;
        if let Some((generation, template)) = self.text_templates.get(buffer)
            && *generation == catalog.generation
        {
            return template.clone();
        }
        let template = Arc::new(Template::new(Some(buffer), info, tables, catalog));
        self.text_templates
            .put(buffer.clone(), (catalog.generation, template.clone()));
        template
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::fixtures::{create_job, create_job_plan};

    fn get_mode(transaction: bool, statements: &[&str]) -> ExecutionMode {
        create_job_plan(&create_job(transaction, statements)).mode
    }

    #[test]
    fn one_non_transactional_statement_makes_job_sequential() {
        let read = "SELECT * FROM myisam";
        assert_eq!(
            get_mode(true, &["DELETE FROM t", read]),
            ExecutionMode::Batched
        );
        let write = "DELETE FROM myisam";
        assert_eq!(
            get_mode(true, &["DELETE FROM t", write]),
            ExecutionMode::Sequential
        );
        assert_eq!(get_mode(false, &["CALL p()"]), ExecutionMode::Sequential);
    }

    #[test]
    fn last_insert_id_is_batched_only_with_its_insert() {
        use ExecutionMode::{Batched, Sequential};
        let child = "INSERT INTO t VALUES (LAST_INSERT_ID())";
        for (first, mode, needs_earlier_id) in [
            ("INSERT INTO auto VALUES (NULL, NOW())", Batched, false),
            ("INSERT IGNORE auto VALUES (NULL)", Sequential, false),
            ("INSERT INTO auto (v) SELECT v FROM t", Sequential, false),
            ("INSERT INTO view VALUES (1)", Sequential, false),
            (
                "UPDATE t SET id = LAST_INSERT_ID(id + 1)",
                Sequential,
                false,
            ),
            ("INSERT INTO auto VALUES (7), (NULL)", Sequential, false),
            ("INSERT INTO auto VALUES (7)", Sequential, true),
            ("INSERT INTO t VALUES (1)", Sequential, true),
        ] {
            let plan = create_job_plan(&create_job(true, &[first, child]));
            assert_eq!(
                (plan.mode, plan.needs_earlier_id),
                (mode, needs_earlier_id),
                "{first}"
            );
        }
        assert_eq!(
            get_mode(false, &["INSERT INTO auto VALUES (NULL)", child]),
            Sequential
        );
    }
}
