//! What one connection knows about the tables that its jobs use.

use std::{
    num::NonZeroUsize,
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::{HashSet, fast::RandomState};
use lru::LruCache;

pub use super::column_type::ColumnType;
use crate::sql::analysis::StatementInfo;

/// A group verifies the definitions that it relies on. This expiry is for the others: it lets a
/// table be batched again after its trigger is dropped, and finds new foreign keys to a table.
const ENTRY_LIFETIME: Duration = Duration::from_secs(60);
pub const MAX_TABLE_COUNT: NonZeroUsize = NonZeroUsize::new(1024).unwrap();
const MAX_SOURCE_COUNT: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

/// A table, and the kinds of write for which its behaviour is needed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct TableRequest {
    /// As the SQL spells it.
    pub name: Vec<u8>,
    /// Bits of [`crate::sql::analysis::trigger_events`]; 0 for a read.
    pub trigger_events: u8,
}

#[derive(Debug, Default)]
pub struct TableInfo {
    pub request: TableRequest,
    /// Equal for all spellings of one base table.
    pub canonical_name: String,
    /// The writes, and everything that they trigger, can be rolled back.
    pub is_transactional: bool,
    /// A base table without triggers or history. A write to any other can observe what shares its
    /// transaction, and can generate ids in other tables.
    pub is_plain: bool,
    pub is_innodb: bool,
    /// Identifies the statement that fails once the definition has changed, if there is one.
    pub check_id: Option<u64>,
    pub columns: Vec<Column>,
    pub indexes: Vec<Index>,
    /// An index covers an expression, or a column that changes without being assigned.
    pub has_derived_index: bool,
    /// A unique key depends on a default with fractions of a second.
    pub is_keyed_by_clock: bool,
    /// One reply for many rows would not show the ids that they got.
    pub has_hidden_ids: bool,
    /// The rows that a SELECT returns, or their order, do not follow from its index.
    pub has_unordered_results: bool,
    /// The canonical names of the tables that its foreign keys refer to.
    pub parent_names: Vec<String>,
    /// See [`Catalog::is_referenced`].
    pub is_referenced: bool,
    pub auto_increment: Option<AutoIncrement>,
    /// A column's default takes values from a sequence.
    pub uses_sequence: bool,
    /// A view or a temporary table, which may have an AUTO_INCREMENT column that is not visible.
    pub is_view: bool,
    pub is_missing: bool,
}

impl TableInfo {
    pub fn has_secondary_unique_key(&self) -> bool {
        self.indexes
            .iter()
            .any(|index| index.is_unique && !index.is_primary)
    }
}

#[derive(Debug)]
pub struct Column {
    /// In lower case.
    pub name: String,
    pub data_type: ColumnType,
    /// The server may store another value than an INSERT gives it.
    pub is_generated: bool,
    /// An UPDATE can change it without assigning it.
    pub is_derived: bool,
}

#[derive(Debug)]
pub struct Index {
    pub name: String,
    /// Indexes of [`TableInfo::columns`].
    pub columns: Vec<usize>,
    pub is_unique: bool,
    pub is_primary: bool,
    /// A usable B-tree over whole columns in ascending order.
    pub is_plain: bool,
}

#[derive(Debug)]
pub struct AutoIncrement {
    pub column_name: String,
    /// Its index in an INSERT without a column list.
    pub column_index: Option<usize>,
    /// A multi-row INSERT generates consecutive ids, and cannot fail on a duplicate key or on the
    /// column's range, either of which would consume the ids of all its rows.
    pub allows_merging: bool,
}

/// Indexed by [`TableRequest::trigger_events`].
type TableEntries = [Option<Arc<TableInfo>>; 8];

pub struct Catalog {
    /// By name as spelled.
    tables: LruCache<Box<[u8]>, TableEntries, RandomState>,
    /// By fingerprint: whether the tables that a write reads have proved free of side effects.
    sources: LruCache<u64, bool, RandomState>,
    /// Those of all tables that were loaded.
    parent_names: HashSet<String>,
    /// The tables that writes read, as spelled. No group verifies them.
    source_names: HashSet<Vec<u8>>,
    expiry: Option<Instant>,
    has_missing_table: bool,
    /// Changes whenever a plan that was made from the catalog may be out of date.
    pub generation: u64,
}

impl Default for Catalog {
    fn default() -> Self {
        Self {
            tables: LruCache::with_hasher(MAX_TABLE_COUNT, RandomState::default()),
            sources: LruCache::with_hasher(MAX_SOURCE_COUNT, RandomState::default()),
            parent_names: HashSet::default(),
            source_names: HashSet::default(),
            expiry: None,
            has_missing_table: false,
            generation: 0,
        }
    }
}

impl Catalog {
    pub fn get_table(&mut self, name: &[u8], events: u8) -> Result<Arc<TableInfo>, TableRequest> {
        let entry = self.tables.get(name);
        let table = entry.and_then(|tables| tables[usize::from(events)].clone());
        table.ok_or_else(|| TableRequest {
            name: name.to_vec(),
            trigger_events: events,
        })
    }

    pub fn get_source_table(&mut self, name: &[u8]) -> Result<Arc<TableInfo>, TableRequest> {
        self.source_names.insert(name.to_vec());
        self.get_table(name, 0)
    }

    pub fn insert_table(&mut self, table: TableInfo, now: Instant) {
        let parent_count = self.parent_names.len();
        self.parent_names.extend(table.parent_names.iter().cloned());
        self.generation += u64::from(self.parent_names.len() > parent_count);
        self.has_missing_table |= table.is_missing;
        self.expiry.get_or_insert(now + ENTRY_LIFETIME);
        let name = table.request.name[..].into();
        let index = usize::from(table.request.trigger_events);
        self.tables.get_or_insert_mut(name, Default::default)[index] = Some(Arc::new(table));
    }

    /// Whether a foreign key refers to the table, from its own schema or from any loaded table.
    pub fn is_referenced(&self, table: &TableInfo) -> bool {
        table.is_referenced || self.parent_names.contains(&table.canonical_name)
    }

    pub fn remove_table(&mut self, request: &TableRequest) {
        self.tables.pop(&request.name[..]);
        self.generation += 1;
    }

    /// Whether reading its other tables writes nothing that cannot be rolled back. The result is
    /// `None` until an execution has shown that.
    pub fn are_sources_side_effect_free(&mut self, info: &StatementInfo) -> Option<bool> {
        if info.reads_other_tables {
            self.sources.get(&info.fingerprint).copied()
        } else {
            Some(true)
        }
    }

    pub fn record_sources(&mut self, info: &StatementInfo, are_side_effect_free: bool) {
        if info.reads_other_tables {
            let previous = self.sources.put(info.fingerprint, are_side_effect_free);
            self.generation += u64::from(previous != Some(are_side_effect_free));
        }
    }

    pub fn clear(&mut self) {
        self.tables.clear();
        self.parent_names.clear();
        self.start_generation();
    }

    fn start_generation(&mut self) {
        self.sources.clear();
        for name in self.source_names.drain() {
            self.tables.pop(&name[..]);
        }
        self.expiry = None;
        self.generation += 1;
    }

    /// Call between batches only, so that planning a batch always makes progress.
    pub fn remove_expired(&mut self, now: Instant) {
        if self.expiry.is_some_and(|expiry| expiry <= now) {
            self.start_generation();
            for table in self.tables.iter_mut().flat_map(|(_, tables)| tables) {
                // All that a read relies on is verified.
                table
                    .take_if(|table| table.request.trigger_events != 0 || table.check_id.is_none());
            }
        }
        if std::mem::take(&mut self.has_missing_table) {
            self.generation += 1;
            for table in self.tables.iter_mut().flat_map(|(_, tables)| tables) {
                table.take_if(|table| table.is_missing);
            }
        }
    }
}
