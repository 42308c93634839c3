//! Loads what the planner needs to know about a table, with the privileges of an ordinary account.
//!
//! The information schema cannot say whether writes to a table can be rolled back: views have no
//! engine, triggers may write anywhere, and MySQL hides triggers from most accounts. So a write
//! that matches no row is executed, and the session tracker reports every kind of table it opens.

use std::time::{Duration, Instant};

use super::{Proxy, ROLLBACK, Session};
use crate::{
    client::{PinnedStatement, Request, SessionStatus, make_connection_lost_error},
    error::CommandError,
    plan::catalog::{self, AutoIncrement, ColumnType, Index, TableInfo, TableRequest},
    server_error::{ErrorClass, NO_SUCH_TABLE, classify_error},
    sql::{
        analysis::trigger_events,
        lexer::{Lexer, Token},
        text::{quote_identifier, to_string_literal},
    },
};

type Result<T> = std::result::Result<T, CommandError>;
type Rows = Vec<Vec<String>>;

/// Long enough for the tables of one job to share a query, which opens every table on MariaDB.
const REFERENCE_LIFETIME: Duration = Duration::from_secs(1);
const NO_SELECT_LIMIT: &str = "18446744073709551615";
const PARENT_NAME_QUERY: &str = "SELECT DISTINCT LOWER(CONCAT(REFERENCED_TABLE_SCHEMA, '.', REFERENCED_TABLE_NAME)) \
     FROM information_schema.KEY_COLUMN_USAGE WHERE REFERENCED_TABLE_NAME IS NOT NULL";

/// The tables that the foreign keys of one schema refer to.
#[derive(Default)]
pub struct ReferenceCache {
    /// The session's number and the schema epoch.
    version: (u64, u64),
    /// The schema, when it was queried, and the names.
    entry: Option<(String, Instant, Vec<String>)>,
}

impl ReferenceCache {
    pub fn remove_outdated(&mut self, version: (u64, u64)) {
        let has_changed = std::mem::replace(&mut self.version, version) != version;
        self.entry
            .take_if(|(_, time, _)| has_changed || time.elapsed() > REFERENCE_LIFETIME);
    }
}

/// Returns the table with the statement that checks its definition, if one could be prepared. A
/// table that cannot be examined is returned as non-transactional. A statement error is one that
/// would delay the write itself, such as a read-only server's.
pub fn load_table_info(
    session: &mut Session,
    request: TableRequest,
    references: &mut ReferenceCache,
    deadline: Option<Instant>,
) -> Result<(TableInfo, Option<PinnedStatement>)> {
    let mut loader = TableLoader::new(session, &request, deadline);
    let mut check = None;
    let result = loader
        .load_settings()
        .and_then(|[collation, select_limit]| {
            check = loader.prepare_check(&collation)?;
            if select_limit == NO_SELECT_LIMIT {
                return loader.load_definition(references);
            }
            // The limit also applies to SHOW.
            loader.set_select_limit(NO_SELECT_LIMIT)?;
            let result = loader.load_definition(references);
            if !matches!(result, Err(CommandError::Connection(_))) {
                loader.set_select_limit(&select_limit)?;
            }
            result.map(|table| TableInfo {
                has_unordered_results: true,
                ..table
            })
        });
    if let Some(statement) = check.take_if(|_| !result.as_ref().is_ok_and(|table| table.is_plain)) {
        session.close_pinned(statement);
    }
    let table = match result {
        Err(CommandError::Statement(error)) => match classify_error(&error) {
            ErrorClass::Final => TableInfo {
                is_missing: error.errno() == NO_SUCH_TABLE,
                ..TableInfo::default()
            },
            ErrorClass::Interrupted => {
                return Err(session.make_connection_lost_error(error).into());
            }
            _ => return Err(CommandError::Statement(error)),
        },
        result => result?,
    };
    Ok((TableInfo { request, ..table }, check))
}

struct TableLoader<'a> {
    session: &'a mut Session,
    deadline: Option<Instant>,
    trigger_events: u8,
    /// A foreign key's action runs the triggers of the child table.
    cascades_fire_triggers: bool,
    quoted_name: String,
    /// Expressions for the information schema.
    schema: String,
    table: String,
}

/// A row of SHOW FULL COLUMNS.
struct Column {
    name: String,
    collation: String,
    is_nullable: bool,
    /// These three are in upper case.
    data_type: String,
    default: String,
    extra: String,
}

impl Column {
    fn is_generated(&self) -> bool {
        self.extra.contains(" GENERATED")
    }

    /// Whether the column may lack a default.
    fn is_required(&self) -> bool {
        !self.is_nullable && self.default.is_empty() && !self.is_generated()
    }

    fn is_derived(&self) -> bool {
        self.is_generated() || self.extra.contains("ON UPDATE")
    }

    /// Such as CURRENT_TIMESTAMP(6).
    fn has_subsecond_clock_default(&self) -> bool {
        ["TIME", "NOW", "SYSDATE"]
            .iter()
            .any(|word| self.default.contains(word))
            && self.default.contains(|c: char| c.is_ascii_digit())
    }
}

impl<'a> TableLoader<'a> {
    fn new(session: &'a mut Session, request: &TableRequest, deadline: Option<Instant>) -> Self {
        let lexer = Lexer::new(&request.name, session.server_info.dialect);
        let parts: Vec<_> = lexer
            .filter(Token::is_identifier)
            .map(|part| part.to_identifier())
            .collect();
        let (schema, table) = match &parts[..] {
            [schema, table] => (to_string_literal(schema), to_string_literal(table)),
            _ => ("DATABASE()".to_owned(), to_string_literal(&parts.concat())),
        };
        let quoted_parts: Vec<_> = parts.iter().map(|part| quote_identifier(part)).collect();
        Self {
            session,
            deadline,
            trigger_events: request.trigger_events,
            cascades_fire_triggers: false,
            quoted_name: quoted_parts.join("."),
            schema,
            table,
        }
    }

    /// Leaves no transaction open, whatever `autocommit` is.
    fn query_rows(&mut self, sql: &str) -> Result<Rows> {
        self.execute_and_roll_back(&[sql.to_owned()])
            .map(|(_, rows)| rows)
    }

    /// Returns the kinds of table that the statements opened, and their rows.
    fn execute_and_roll_back(&mut self, statements: &[String]) -> Result<(SessionStatus, Rows)> {
        let statements = ["START TRANSACTION"]
            .into_iter()
            .chain(statements.iter().map(String::as_str))
            .chain([ROLLBACK]);
        let requests: Vec<_> = statements.map(Request::text).collect();
        *self.session.status_mut() = SessionStatus::default();
        let mut replies = self.session.query_all(&requests, self.deadline)?;
        replies
            .pop()
            .unwrap_or_default()
            .into_result()
            .map_err(make_connection_lost_error)?;
        let mut rows = Vec::new();
        for reply in replies {
            rows.extend(
                reply
                    .into_result()
                    .map_err(CommandError::Statement)?
                    .into_text_rows(),
            );
        }
        Ok((*self.session.status_mut(), rows))
    }

    fn load_settings(&mut self) -> Result<[String; 2]> {
        let sql = "SELECT @@collation_connection, @@sql_select_limit /*!90700 , @@enable_cascade_triggers */ \
                   LIMIT 1 FOR UPDATE";
        let reply = self.session.execute_all(&[sql], self.deadline)?;
        let mut values = reply.into_text_rows().concat().into_iter();
        let settings = [(); 2].map(|()| values.next().unwrap_or_default());
        self.cascades_fire_triggers = values.next().is_some_and(|value| value == "1");
        Ok(settings)
    }

    fn set_select_limit(&mut self, limit: &str) -> Result<()> {
        self.session
            .execute_required(&[&format!("SET sql_select_limit = {limit}")], self.deadline)?;
        Ok(())
    }

    /// Prepares a statement that succeeds until the table's definition changes.
    ///
    /// The server prepares a statement again after DDL on its table, with the connection's current
    /// character set. This one is valid only under another character set, so that attempt fails.
    fn prepare_check(&mut self, collation: &str) -> Result<Option<PinnedStatement>> {
        if self.session.context.prepared_limit_reached.is_set() {
            return Ok(None);
        }
        let (session, deadline) = (&mut *self.session, self.deadline);
        // ProxySQL answers a prepare of known text itself, and later prepares it under the current
        // character set. It also never closes a statement, so the text changes only when it must.
        let tag = match session.server_info.proxy {
            Some(Proxy::ProxySql) => format!(
                " AND 'session {}, version {}' = ''",
                session.server_info.session_id, session.client.pinned_failure_count
            ),
            _ => String::new(),
        };
        let sql = &format!(
            "DO (SELECT '' COLLATE dec8_bin FROM {} WHERE 0{tag})",
            self.quoted_name
        );
        let result = session
            .execute_all(&["SET character_set_connection = dec8"], deadline)
            .and_then(|_| session.prepare_pinned(sql, deadline));
        if let Err(CommandError::Connection(error)) = result {
            return Err(error.into());
        }
        session.execute_required(
            &[&format!(
                "SET collation_connection = {}",
                quote_identifier(collation)
            )],
            deadline,
        )?;
        match result {
            Err(CommandError::Statement(error))
                if matches!(
                    classify_error(&error),
                    ErrorClass::Final | ErrorClass::PreparedStatementLimit
                ) =>
            {
                Ok(None)
            }
            result => result.map(Some),
        }
    }

    fn load_columns(&mut self) -> Result<Vec<Column>> {
        let rows = self.query_rows(&format!("SHOW FULL COLUMNS FROM {}", self.quoted_name))?;
        let columns = rows.iter().filter_map(|row| {
            Some(Column {
                name: row.first()?.clone(),
                data_type: row.get(1)?.to_uppercase(),
                collation: row.get(2)?.clone(),
                is_nullable: row.get(3)? == "YES",
                default: row.get(5)?.to_uppercase(),
                extra: row.get(6)?.to_uppercase(),
            })
        });
        Ok(columns.collect())
    }

    /// Also returns [`TableInfo::has_derived_index`].
    fn load_indexes(&mut self, columns: &[Column]) -> Result<(Vec<Index>, bool)> {
        let rows = self.query_rows(&format!("SHOW INDEX FROM {}", self.quoted_name))?;
        let get_field =
            |row: &'_ Vec<String>, index: usize| row.get(index).cloned().unwrap_or_default();
        // An expression has no name.
        let find_column = |row: &Vec<String>| {
            columns
                .iter()
                .position(|column| Some(&column.name) == row.get(4))
        };
        // The last field is `Ignored` on MariaDB and `Visible` on MySQL.
        let hidden = if self.session.server_info.is_mariadb {
            "YES"
        } else {
            "NO"
        };
        let is_plain = |row: &Vec<String>| {
            let [direction, prefix_length, kind] = [5, 7, 10].map(|index| get_field(row, index));
            direction == "A"
                && prefix_length.is_empty()
                && kind == "BTREE"
                && get_field(row, 13) != hidden
                && find_column(row).is_some()
        };
        let indexes = rows
            .chunk_by(|left, right| left.get(2) == right.get(2))
            .map(|parts| Index {
                name: get_field(&parts[0], 2),
                columns: parts.iter().filter_map(find_column).collect(),
                is_unique: get_field(&parts[0], 1) == "0",
                is_primary: get_field(&parts[0], 2) == "PRIMARY",
                is_plain: parts.iter().all(is_plain),
            });
        let has_derived_index = rows
            .iter()
            .any(|row| find_column(row).is_none_or(|index| columns[index].is_derived()));
        Ok((indexes.collect(), has_derived_index))
    }

    fn load_foreign_keys(
        &mut self,
        table: &mut TableInfo,
        references: &mut ReferenceCache,
    ) -> Result<()> {
        let sql = format!("{PARENT_NAME_QUERY} AND TABLE_SCHEMA = {}", self.schema);
        table.parent_names = self
            .query_rows(&format!("{sql} AND TABLE_NAME = {}", self.table))?
            .concat();
        // Only a change to an existing row cascades.
        if self.trigger_events & (trigger_events::UPDATE | trigger_events::DELETE) != 0 {
            let entry = match references
                .entry
                .take()
                .filter(|(schema, ..)| *schema == self.schema)
            {
                Some(entry) => entry,
                None => (
                    self.schema.clone(),
                    Instant::now(),
                    self.query_rows(&sql)?.concat(),
                ),
            };
            table.is_referenced = references
                .entry
                .insert(entry)
                .2
                .contains(&table.canonical_name);
        }
        Ok(())
    }

    fn load_definition(&mut self, references: &mut ReferenceCache) -> Result<TableInfo> {
        let columns = self.load_columns()?;
        let Self { schema, table, .. } = &self;
        let sql = format!(
            "SELECT e.TRANSACTIONS, t.TABLE_TYPE, (SELECT COUNT(*) FROM information_schema.TRIGGERS \
             WHERE EVENT_OBJECT_SCHEMA = {schema} AND EVENT_OBJECT_TABLE = {table}), \
             t.ENGINE, CONCAT(t.TABLE_SCHEMA, '.', t.TABLE_NAME), t.CREATE_OPTIONS \
             FROM information_schema.TABLES t JOIN information_schema.ENGINES e ON e.ENGINE = t.ENGINE \
             WHERE t.TABLE_SCHEMA = {schema} AND t.TABLE_NAME = {table} LIMIT 1"
        );
        // There is no row for a view or a temporary table.
        let row = ignore_final_error(self.query_rows(&sql))?
            .unwrap_or_default()
            .concat();
        let [
            transactions,
            table_type,
            trigger_count,
            engine,
            name,
            options,
        ] = row.try_into().unwrap_or_default();
        let mut table = TableInfo {
            is_view: name.is_empty(),
            canonical_name: name.to_lowercase(),
            // A system-versioned table keeps a version for each statement or transaction.
            is_plain: transactions == "YES" && table_type == "BASE TABLE" && trigger_count == "0",
            is_innodb: engine == "InnoDB",
            uses_sequence: columns
                .iter()
                .any(|column| column.default.contains("NEXTVAL(")),
            has_unordered_results: engine != "InnoDB" || options.contains("partitioned"),
            ..TableInfo::default()
        };
        let can_see_triggers = self.trigger_events == 0 || self.can_see_triggers()?;
        let mut writes = self.build_empty_writes(&columns);
        if self.session.server_info.is_mariadb {
            // Its safe update mode rejects even a DELETE that can match nothing.
            writes
                .iter_mut()
                .for_each(|sql| sql.insert_str(0, "SET STATEMENT sql_safe_updates = 0 FOR "));
        } else if self.session.server_info.is_mysql_5 && !table.is_view {
            // So does this version's, unless it has a LIMIT and a condition that is not constant.
            writes
                .iter_mut()
                .for_each(|sql| sql.push_str(" AND RAND() LIMIT 0"));
        }
        let may_hide_trigger =
            table.is_plain && (!can_see_triggers || self.may_fire_child_triggers());
        if !self.session.server_info.has_transaction_tracker || writes.is_empty() {
            if may_hide_trigger && !writes.is_empty() {
                self.execute_and_roll_back(&writes)?;
                table.is_plain = !self.locks_other_tables(&writes)?;
            }
            table.is_transactional = table.is_plain;
        } else if table.is_view || transactions == "YES" {
            let (status, _) = self.execute_and_roll_back(&writes)?;
            table.is_transactional = status.wrote_transactional && !status.wrote_non_transactional;
            let has_hidden_trigger = may_hide_trigger
                && (status.read_transactional || self.locks_other_tables(&writes)?);
            table.is_plain &= table.is_transactional && !has_hidden_trigger;
        }

        let indexes = ignore_final_error(self.load_indexes(&columns))?;
        table.is_plain &= indexes.is_some();
        (table.indexes, table.has_derived_index) = indexes.unwrap_or_default();
        // In a character set other than UTF-8, a name that is not ASCII arrives with placeholders.
        let index_names = table.indexes.iter().map(|index| &index.name);
        let mut names = index_names.chain(columns.iter().map(|column| &column.name));
        table.is_plain &= !names.any(|name| name.contains([char::REPLACEMENT_CHARACTER, '?']));
        let unique_keys = || table.indexes.iter().filter(|index| index.is_unique);
        let visible_columns = || {
            columns
                .iter()
                .filter(|column| !column.extra.contains("INVISIBLE"))
        };
        let id_column = columns
            .iter()
            .find(|column| column.extra.contains("AUTO_INCREMENT"));
        table.auto_increment = id_column.map(|id_column| AutoIncrement {
            column_name: id_column.name.clone(),
            column_index: visible_columns().position(|column| column.name == id_column.name),
            // Only InnoDB guarantees that the rows of one INSERT get consecutive ids.
            allows_merging: table.is_innodb
                && ["INT", "BIGINT"]
                    .iter()
                    .any(|name| id_column.data_type.starts_with(name))
                && unique_keys().all(|key| {
                    key.columns
                        .iter()
                        .any(|index| columns[*index].name == id_column.name)
                }),
        });
        // A hidden trigger could choose the ids.
        table.has_hidden_ids = table.uses_sequence || (id_column.is_some() && !can_see_triggers);
        table.is_keyed_by_clock = columns.iter().any(Column::has_subsecond_clock_default)
            && (table.has_derived_index
                || unique_keys()
                    .flat_map(|key| &key.columns)
                    .any(|index| columns[*index].has_subsecond_clock_default()));
        if table.is_plain {
            table.is_plain =
                ignore_final_error(self.load_foreign_keys(&mut table, references))?.is_some();
        }
        let describe_column = |column: &Column| catalog::Column {
            name: column.name.to_lowercase(),
            data_type: ColumnType::parse(&column.data_type, &column.collation),
            is_generated: column.is_generated() || column.extra.contains("AUTO_INCREMENT"),
            is_derived: column.is_derived(),
        };
        table.columns = columns.iter().map(describe_column).collect();
        Ok(table)
    }

    /// Most servers show a table's triggers only to an account with the TRIGGER privilege.
    fn can_see_triggers(&mut self) -> Result<bool> {
        if self.session.server_info.shows_all_triggers {
            return Ok(true);
        }
        let Self { schema, table, .. } = &self;
        let granted = "PRIVILEGE_TYPE = 'TRIGGER' AND REPLACE(GRANTEE, '''', '') = CURRENT_USER()";
        let sql = format!(
            "SELECT 1 FROM information_schema.USER_PRIVILEGES WHERE {granted} \
             UNION SELECT 1 FROM information_schema.SCHEMA_PRIVILEGES WHERE {granted} AND {schema} LIKE TABLE_SCHEMA \
             UNION SELECT 1 FROM information_schema.TABLE_PRIVILEGES WHERE {granted} \
             AND TABLE_SCHEMA = {schema} AND TABLE_NAME = {table}"
        );
        Ok(ignore_final_error(self.query_rows(&sql))?.is_some_and(|rows| !rows.is_empty()))
    }

    fn may_fire_child_triggers(&self) -> bool {
        self.cascades_fire_triggers
            && self.trigger_events & (trigger_events::UPDATE | trigger_events::DELETE) != 0
    }

    /// One write for each requested kind of trigger, which matches no row.
    fn build_empty_writes(&self, columns: &[Column]) -> Vec<String> {
        let Some(column) = columns.iter().find(|column| !column.is_generated()) else {
            return Vec::new();
        };
        let (table, column) = (&self.quoted_name, quote_identifier(&column.name));
        // Strict mode requires these. INSERT IGNORE would not, but with `binlog_format=STATEMENT` it
        // writes a warning to the server's log.
        let mut insert_columns: Vec<_> = (columns.iter().filter(|column| column.is_required()))
            .map(|column| quote_identifier(&column.name))
            .collect();
        if insert_columns.is_empty() {
            insert_columns.push(column.clone());
        }
        let nulls = vec!["NULL"; insert_columns.len()].join(", ");
        let insert_columns = insert_columns.join(", ");
        // From 9.6, MySQL also opens the tables that foreign keys relate to, as a trigger would.
        let hint = match self.may_fire_child_triggers() {
            true => "",
            false => "/*+ SET_VAR(foreign_key_checks = OFF) */",
        };
        let writes = [
            (
                trigger_events::INSERT,
                format!(
                    "INSERT {hint} INTO {table} ({insert_columns}) SELECT {nulls} FROM DUAL WHERE 0"
                ),
            ),
            (
                trigger_events::UPDATE,
                format!("UPDATE {hint} {table} SET {column} = NULL WHERE 0"),
            ),
            (
                trigger_events::DELETE,
                format!("DELETE {hint} FROM {table} WHERE 0"),
            ),
        ];
        let requested = writes
            .into_iter()
            .filter(|(event, _)| self.trigger_events & event != 0);
        requested.map(|(_, sql)| sql).collect()
    }

    /// Detects a hidden trigger that reads only tables that it also writes, which the tracker does
    /// not show. MySQL counts each lock and unlock, and MariaDB each table that it opens.
    /// The writes must have run before, as opening a
    /// table locks those of the data dictionary.
    fn locks_other_tables(&mut self, writes: &[String]) -> Result<bool> {
        let (variables, count_per_table) = match self.session.server_info.is_mariadb {
            true => ("'Table_open_cache_hits', 'Table_open_cache_misses'", 1),
            false => ("'Handler_external_lock'", 2),
        };
        let count = [format!(
            "SHOW SESSION STATUS WHERE Variable_name IN ({variables})"
        )];
        let result = self.execute_and_roll_back(&[&count, writes, &count].concat());
        let (_, rows) = ignore_final_error(result)?.unwrap_or_default();
        let sum_values = |rows: &[Vec<String>]| -> Option<usize> {
            rows.first()?;
            rows.iter()
                .map(|row| row.get(1)?.parse::<usize>().ok())
                .sum()
        };
        let (before, after) = rows.split_at(rows.len() / 2);
        Ok(sum_values(before)
            .zip(sum_values(after))
            .is_none_or(|(before, after)| after > before + count_per_table * writes.len()))
    }
}

/// For a query that an account or a proxy may not allow.
fn ignore_final_error<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(CommandError::Statement(error)) if classify_error(&error) == ErrorClass::Final => {
            Ok(None)
        }
        result => result.map(Some),
    }
}
