//! One connection's prepared statements, bounded by count and by estimated server memory. No I/O.

use foldhash::HashMap;
use lru::LruCache;
use smallvec::SmallVec;

use super::{commands::PreparedStatement, placeholders::Placeholders, response::PrepareReply};
use crate::job::Statement;

/// The memory limit is this much per statement of the capacity...
const BYTES_PER_STATEMENT: usize = 40 << 10;
/// ...and at least this much, so that a small capacity does not exclude large statements.
const MIN_MEMORY_LIMIT_BYTES: usize = 40 << 20;

struct CacheEntry {
    statement: PreparedStatement,
    estimated_bytes: usize,
    /// The call in which the statement was prepared.
    call_number: u64,
    placeholders: Placeholders,
}

pub struct StatementCache {
    pub max_count: usize,
    pub is_mariadb: bool,
    /// On MySQL, one SQL text has an entry for each combination of parameter types.
    entries: LruCache<Box<[u8]>, SmallVec<CacheEntry, 1>, foldhash::fast::RandomState>,
    /// No longer in `entries`, but not yet closed: a command may still refer to them.
    evicted: Vec<CacheEntry>,
    /// These two include `evicted`.
    open_count: usize,
    open_bytes: usize,
    call_number: u64,
}

impl Default for StatementCache {
    fn default() -> Self {
        Self {
            max_count: 1,
            is_mariadb: false,
            entries: LruCache::unbounded_with_hasher(Default::default()),
            evicted: Vec::new(),
            open_count: 0,
            open_bytes: 0,
            call_number: 0,
        }
    }
}

impl StatementCache {
    /// Starts a new list of requests. Any table may have been altered since the previous one.
    pub fn start_call(&mut self) {
        self.call_number += 1;
    }

    /// Returns a prepared statement that treats the parameters as a newly prepared one would.
    pub fn get(&mut self, statement: Statement) -> Option<PreparedStatement> {
        let entries = self.entries.get_mut(statement.sql)?;
        if self.is_mariadb {
            return Some(entries.first()?.statement);
        }
        let index = (entries.iter_mut())
            .position(|entry| entry.placeholders.try_bind(statement.params.types))?;
        let entry = &entries[index];
        if entry.call_number == self.call_number
            || !entry.placeholders.may_convert(statement.params)
        {
            return Some(entry.statement);
        }
        self.evicted.push(entries.swap_remove(index));
        if entries.is_empty() {
            self.entries.pop(statement.sql);
        }
        None
    }

    pub fn insert(&mut self, mut miss: CacheMiss, reply: PrepareReply) -> PreparedStatement {
        if let Some(definitions) = &reply.placeholders {
            miss.placeholders.set_definitions(&definitions.list);
        }
        // `SELECT *` has more columns than its text shows. On MariaDB 10.5, each exceeds a token.
        let column_count = reply.columns.map_or(0, |columns| columns.list.len());
        let entry = CacheEntry {
            statement: reply.statement,
            estimated_bytes: miss.estimated_bytes
                + column_count * self.get_bytes_per_token() * 4 / 3,
            call_number: self.call_number,
            placeholders: miss.placeholders,
        };
        self.open_count += 1;
        self.open_bytes += entry.estimated_bytes;
        if self.is_oversized(miss.estimated_bytes) {
            self.evicted.push(entry);
        } else {
            self.entries
                .get_or_insert_mut(miss.sql.into(), SmallVec::new)
                .push(entry);
        }
        reply.statement
    }

    /// Evicts statements so that `sql` fits once they are closed.
    pub fn reserve(&mut self, sql: &[u8]) {
        let bytes = Some(self.estimate_bytes(sql))
            .filter(|bytes| !self.is_oversized(*bytes))
            .unwrap_or(0);
        let (count, used_bytes) = self.get_cached_usage();
        let max_bytes = self.get_max_bytes();
        if count >= self.max_count || used_bytes + bytes > max_bytes {
            // Evicting a quarter at a time keeps pipelines long.
            self.shrink_to(
                self.max_count * 3 / 4,
                (max_bytes / 4 * 3).min(max_bytes - bytes),
            );
        }
    }

    pub fn evict_sql(&mut self, sql: &[u8]) {
        self.evicted
            .extend(self.entries.pop(sql).into_iter().flatten());
    }

    pub fn evict_all(&mut self) {
        self.shrink_to(0, 0);
    }

    /// Returns the statements that the caller must close.
    pub fn take_evicted_ids(&mut self) -> Vec<u32> {
        // The result columns, which only the prepare reply shows, may have exceeded the limit.
        self.shrink_to(usize::MAX, self.get_max_bytes());
        (self.open_count, self.open_bytes) = self.get_cached_usage();
        self.evicted
            .drain(..)
            .map(|entry| entry.statement.id)
            .collect()
    }

    fn shrink_to(&mut self, max_count: usize, max_bytes: usize) {
        let (mut count, mut bytes) = self.get_cached_usage();
        while (count > max_count || bytes > max_bytes)
            && let Some((_, entries)) = self.entries.pop_lru()
        {
            count -= entries.len();
            bytes -= sum_bytes(&entries);
            self.evicted.extend(entries);
        }
    }

    /// The count and the estimated bytes of the statements that are not evicted.
    fn get_cached_usage(&self) -> (usize, usize) {
        (
            self.open_count - self.evicted.len(),
            self.open_bytes - sum_bytes(&self.evicted),
        )
    }

    fn get_max_bytes(&self) -> usize {
        self.max_count
            .saturating_mul(BYTES_PER_STATEMENT)
            .max(MIN_MEMORY_LIMIT_BYTES)
    }

    /// Such a statement is closed after use, as caching it would evict most of the others.
    fn is_oversized(&self, estimated_bytes: usize) -> bool {
        estimated_bytes > self.get_max_bytes() / 2
    }

    fn get_bytes_per_token(&self) -> usize {
        if self.is_mariadb { 320 } else { 512 }
    }

    /// Estimates the server's memory for `sql` after its first execution. The constants are upper
    /// bounds of measurements on MariaDB 10.11 and MySQL 8.4.
    fn estimate_bytes(&self, sql: &[u8]) -> usize {
        const MIN_BYTES: usize = 32 << 10;
        const BYTES_PER_QUERY_BLOCK: usize = 16 << 10;
        const TEXT_COPY_COUNT: usize = 4;
        let is_word_byte =
            |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_' || *byte >= 0x80;
        let estimate_token = |token: &[u8]| match token {
            [byte] if byte.is_ascii_whitespace() || *byte == b'`' => 0,
            _ if token.eq_ignore_ascii_case(b"SELECT") || token.eq_ignore_ascii_case(b"JOIN") => {
                BYTES_PER_QUERY_BLOCK
            }
            _ => self.get_bytes_per_token(),
        };
        let tokens = sql.chunk_by(|left, right| is_word_byte(left) && is_word_byte(right));
        let bytes = tokens
            .map(estimate_token)
            .fold(TEXT_COPY_COUNT * sql.len(), usize::saturating_add);
        bytes.clamp(MIN_BYTES, self.get_max_bytes())
    }
}

fn sum_bytes(entries: &[CacheEntry]) -> usize {
    entries.iter().map(|entry| entry.estimated_bytes).sum()
}

pub struct CacheMiss<'a> {
    pub sql: &'a [u8],
    estimated_bytes: usize,
    placeholders: Placeholders,
}

/// The distinct statements to prepare before a list of commands can be sent.
#[derive(Default)]
pub struct CacheMisses<'a> {
    pub list: Vec<CacheMiss<'a>>,
    indexes_by_sql: HashMap<&'a [u8], SmallVec<usize, 1>>,
    estimated_bytes: usize,
}

impl<'a> CacheMisses<'a> {
    /// Returns the index of `statement` in the list, or `None` if `cache` cannot hold it too.
    /// `is_reserved` says that [`StatementCache::reserve`] was just called for it.
    pub fn add(
        &mut self,
        statement: Statement<'a>,
        cache: &StatementCache,
        is_reserved: bool,
    ) -> Option<usize> {
        let indexes = self.indexes_by_sql.entry(statement.sql).or_default();
        let existing_index = indexes.iter().copied().find(|&index| {
            cache.is_mariadb
                || self.list[index]
                    .placeholders
                    .try_bind(statement.params.types)
        });
        if existing_index.is_some() {
            return existing_index;
        }
        let (index, estimated_bytes) = (self.list.len(), cache.estimate_bytes(statement.sql));
        self.estimated_bytes += estimated_bytes;
        let has_capacity = cache.open_count + index < cache.max_count
            && cache.open_bytes + self.estimated_bytes <= cache.get_max_bytes();
        if !has_capacity && !is_reserved {
            return None;
        }
        indexes.push(index);
        self.list.push(CacheMiss {
            sql: statement.sql,
            estimated_bytes,
            placeholders: Placeholders::new(statement.params.types),
        });
        Some(index)
    }
}
