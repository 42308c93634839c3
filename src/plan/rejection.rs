//! Rejects jobs that cannot be sent, or that depend on session state outliving a job.

use foldhash::HashSet;

use crate::{
    error::{Error, Result},
    job::{Job, Param, Statement},
    sql::{
        analysis::{StatementInfo, StatementKind},
        session_access::{
            LockName, SessionAccess, SessionObject, count_identifier, find_session_accesses,
        },
    },
};

/// The reason why a whole job fails without being sent.
#[derive(Clone, Debug, PartialEq)]
pub struct Rejection {
    pub statement_index: usize,
    pub error: Error,
    /// Set if the job reads this user variable without assigning it. The executor then calls
    /// `Connection::load_setup_variable`, and plans the job again if that returns true.
    pub unassigned_variable: Option<String>,
}

impl Rejection {
    fn new(statement_index: usize, error: Error) -> Self {
        Self {
            statement_index,
            error,
            unassigned_variable: None,
        }
    }

    fn for_session_state(
        statement_index: usize,
        problem: &str,
        unassigned_variable: Option<&String>,
    ) -> Self {
        let message = format!(
            "{problem}. Session state does not outlast its job: put the statements in one job, or \
             use init_sql or a checked-out connection"
        );
        Self {
            statement_index,
            error: Error::argument(message),
            unassigned_variable: unassigned_variable.cloned(),
        }
    }
}

/// Checks that a statement can be sent at all. This applies to checked-out connections too.
pub fn check_statement(statement: Statement, info: &StatementInfo) -> Result<()> {
    if info.kind == StatementKind::LoadLocal {
        Err(make_local_infile_error())
    } else if !statement.prepared
        && info.placeholder_count > 0
        && !info.has_unknown_effects
        && info.kind != StatementKind::Ddl
    {
        Err(Error::param_count(info.placeholder_count, 0))
    } else {
        Ok(())
    }
}

pub fn make_local_infile_error() -> Error {
    Error::argument("LOAD DATA LOCAL is not supported: the pool sends no files")
}

/// Checks a job for a shared connection. `infos` has one item per statement, and `setup_variables`
/// is `ServerInfo::setup_variables`.
pub fn check_job<'a>(
    job: &Job,
    infos: impl Iterator<Item = &'a StatementInfo> + Clone,
    setup_variables: &[String],
) -> Result<(), Rejection> {
    let mut may_access_session = false;
    for (index, info) in infos.clone().enumerate() {
        let reject = |message| Err(Rejection::new(index, Error::argument(message)));
        // In a batch, only the statement itself fails, when it is executed.
        if job.transaction || job.len() == 1 {
            check_statement(job.statement(index), info)
                .map_err(|error| Rejection::new(index, error))?;
        }
        if index == 0 && info.reads_diagnostics && info.kind != StatementKind::Ddl {
            return reject(
                "ROW_COUNT(), FOUND_ROWS() and SHOW WARNINGS must be in the same job as the \
                 statement that they refer to",
            );
        }
        if job.transaction && info.is_transaction_boundary() {
            return reject("a transaction job cannot contain BEGIN, COMMIT or ROLLBACK");
        }
        may_access_session |= info.may_access_session();
    }
    if !may_access_session {
        return Ok(());
    }
    let mut model = SessionModel {
        setup_variables,
        ..SessionModel::default()
    };
    model
        .created
        .extend(job.transaction.then_some(SessionObject::Transaction));
    for (index, info) in infos.enumerate() {
        model.apply_statement(index, job.statement(index), info)?;
    }
    model
        .unused
        .first()
        .map_or(Ok(()), |unused| Err(unused.to_rejection()))
}

/// Returns the user variables that the job reads before its text assigns them. In an accepted job,
/// their values come from the session setup or from a stored program.
pub fn find_unassigned_variables<'a>(
    job: &Job,
    infos: impl Iterator<Item = &'a StatementInfo>,
) -> Vec<String> {
    let (mut seen_names, mut unassigned_names) = (HashSet::default(), Vec::new());
    let statements = infos
        .enumerate()
        .filter(|(_, info)| info.has_user_variable && !info.has_inner_semicolon);
    for (index, info) in statements {
        for access in find_session_accesses(job.statement(index).sql, info.dialect) {
            match access {
                SessionAccess::Use(SessionObject::Variable(name))
                    if seen_names.insert(name.clone()) =>
                {
                    unassigned_names.push(name)
                }
                SessionAccess::Create(SessionObject::Variable(name))
                | SessionAccess::PassVariable(name) => _ = seen_names.insert(name),
                _ => {}
            }
        }
    }
    unassigned_names
}

/// The session state after the statements so far of one job.
#[derive(Default)]
struct SessionModel<'a> {
    setup_variables: &'a [String],
    created: HashSet<SessionObject>,
    unused: Vec<UnusedObject>,
    /// A CALL, an EXECUTE or a compound statement may have created any object.
    has_run_procedure: bool,
}

struct UnusedObject {
    statement_index: usize,
    object: SessionObject,
    /// An unassigned variable that was passed to a procedure. Only a later read shows that it is an
    /// output, and not an input that another job was meant to assign.
    is_call_argument: bool,
}

impl SessionModel<'_> {
    fn apply_statement(
        &mut self,
        index: usize,
        statement: Statement,
        info: &StatementInfo,
    ) -> Result<(), Rejection> {
        // The server rejects stacked statements, so an inner semicolon means a stored program.
        let accesses = if info.may_access_session() && !info.has_inner_semicolon {
            find_session_accesses(statement.sql, info.dialect)
        } else {
            vec![SessionAccess::Execute]
        };
        let executes = accesses.contains(&SessionAccess::Execute);
        let is_procedure =
            executes && matches!(info.kind, StatementKind::Call | StatementKind::Unknown);
        self.unused.retain(|unused| match &unused.object {
            // A function, trigger or view can read a variable that the statement does not name.
            SessionObject::Variable(_) => {
                unused.is_call_argument
                    || !(info.may_run_nested_code
                        || info.trigger_events != 0
                        || count_identifier(statement.sql, info.dialect, "from") > 0)
            }
            SessionObject::Setting(_) | SessionObject::TableLock | SessionObject::Transaction => {
                !executes
            }
            SessionObject::TemporaryTable(name) => {
                !is_procedure && !uses_table(statement.sql, info, name)
            }
            SessionObject::PreparedStatement(_) => info.kind != StatementKind::Call,
            SessionObject::NamedLock(_) | SessionObject::Handler | SessionObject::XaTransaction => {
                true
            }
        });
        for access in accesses {
            match access {
                SessionAccess::Create(object) => {
                    self.create_object(index, bind_lock_name(object, statement), false)
                }
                SessionAccess::Use(object) => {
                    self.use_object(index, &bind_lock_name(object, statement), info)?
                }
                SessionAccess::PassVariable(name) if self.is_assigned(&name) => {
                    self.use_object(index, &SessionObject::Variable(name), info)?
                }
                SessionAccess::PassVariable(name) => {
                    self.create_object(index, SessionObject::Variable(name), true)
                }
                SessionAccess::Commit => self
                    .unused
                    .retain(|unused| unused.object != SessionObject::Transaction),
                SessionAccess::Execute => {}
            }
        }
        self.has_run_procedure |= is_procedure;
        Ok(())
    }

    fn is_assigned(&self, name: &String) -> bool {
        self.setup_variables.contains(name)
            || self
                .created
                .contains(&SessionObject::Variable(name.clone()))
    }

    fn create_object(
        &mut self,
        statement_index: usize,
        object: SessionObject,
        is_call_argument: bool,
    ) {
        // A second assignment needs no use: jobs often end by restoring a setting.
        let is_value = matches!(
            object,
            SessionObject::Variable(_) | SessionObject::Setting(_)
        );
        if self.created.insert(object.clone()) || !is_value {
            self.unused.push(UnusedObject {
                statement_index,
                object,
                is_call_argument,
            });
        }
    }

    fn use_object(
        &mut self,
        index: usize,
        object: &SessionObject,
        info: &StatementInfo,
    ) -> Result<(), Rejection> {
        let is_variable = |object: &SessionObject| matches!(object, SessionObject::Variable(_));
        // One use justifies all the variables of a statement, since an OUT parameter cannot be omitted.
        let assignment = self
            .unused
            .iter()
            .find(|unused| is_variable(object) && unused.object == *object);
        let assignment_index = assignment.map(|unused| unused.statement_index);
        self.unused.retain(|unused| {
            !may_be_same(&unused.object, object)
                && !(is_variable(&unused.object)
                    && Some(unused.statement_index) == assignment_index)
        });
        let problem = match object {
            SessionObject::Variable(name) => {
                // What a procedure may have assigned can be returned, but a NULL must not be stored.
                let is_plain_select =
                    info.kind == StatementKind::Select && !info.may_change_session;
                if self.is_assigned(name) || (self.has_run_procedure && is_plain_select) {
                    return Ok(());
                }
                let problem = format!(
                    "the job reads the user variable @{name} without assigning it first (parameters \
                     are written as ?; start with SET @{name} = NULL if a stored program assigns it)"
                );
                return Err(Rejection::for_session_state(index, &problem, Some(name)));
            }
            _ if self.has_run_procedure
                || self
                    .created
                    .iter()
                    .any(|created| may_be_same(created, object)) =>
            {
                return Ok(());
            }
            SessionObject::NamedLock(_) => "the job releases a named lock that it did not acquire",
            SessionObject::TableLock => "the job releases a table lock that it did not acquire",
            SessionObject::Handler => "the job uses a HANDLER that it did not open",
            SessionObject::Transaction => {
                "the job has a ROLLBACK or SAVEPOINT outside a transaction of its own"
            }
            SessionObject::XaTransaction => "the job ends an XA transaction that it did not start",
            // `init_sql` may have prepared it. Otherwise the server returns an error.
            _ => return Ok(()),
        };
        Err(Rejection::for_session_state(index, problem, None))
    }
}

impl UnusedObject {
    fn to_rejection(&self) -> Rejection {
        let mut unassigned_variable = None;
        let problem = match &self.object {
            SessionObject::Variable(name) if self.is_call_argument => {
                unassigned_variable = Some(name);
                &format!(
                    "the job passes the user variable @{name} to CALL, but neither assigns nor reads it"
                )
            }
            SessionObject::Variable(name) => {
                &format!("the job assigns the user variable @{name} but does not use it")
            }
            SessionObject::Setting(name) => {
                &format!("the job changes the session setting '{name}' but does not use it")
            }
            SessionObject::TemporaryTable(name) => {
                &format!("the job creates the temporary table '{name}' but does not read it")
            }
            SessionObject::PreparedStatement(name) => {
                &format!("the job prepares the statement '{name}' but does not execute it")
            }
            SessionObject::NamedLock(_) => "the job acquires a named lock but does not release it",
            SessionObject::TableLock => "the job locks tables but does not use them",
            SessionObject::Handler => "the job opens a HANDLER but does not use it",
            SessionObject::Transaction | SessionObject::XaTransaction => {
                "the job starts a transaction but does not end it"
            }
        };
        Rejection::for_session_state(self.statement_index, problem, unassigned_variable)
    }
}

fn may_be_same(created: &SessionObject, used: &SessionObject) -> bool {
    use SessionObject::{NamedLock, Setting, Transaction, XaTransaction};
    match (created, used) {
        (NamedLock(LockName::Any), NamedLock(_)) | (NamedLock(_), NamedLock(LockName::Any)) => true,
        (Setting(name), Transaction) => name == "autocommit",
        (XaTransaction, Transaction) => true,
        _ => created == used,
    }
}

/// Replaces a placeholder in the name of a lock by its parameter.
fn bind_lock_name(object: SessionObject, statement: Statement) -> SessionObject {
    let SessionObject::NamedLock(LockName::Parameter(index)) = object else {
        return object;
    };
    SessionObject::NamedLock(match statement.params.iter().nth(index) {
        Some(Param::Text(name)) => LockName::Literal(String::from_utf8_lossy(name).to_lowercase()),
        _ => LockName::Any,
    })
}

/// Whether the statement does more with the table `name` than to fill or alter it.
fn uses_table(sql: &[u8], info: &StatementInfo, name: &str) -> bool {
    let count = |sql, name| count_identifier(sql, info.dialect, name);
    match &info.target_tables[..] {
        [target] if count(&sql[target.clone()], name) > 0 => {
            info.reads_other_tables && count(sql, name) > 1
        }
        _ if info.kind == StatementKind::Ddl => {
            count(sql, name) > 0
                && ["select", "like", "drop"]
                    .iter()
                    .any(|word| count(sql, word) > 0)
        }
        _ => count(sql, name) > 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sql::lexer::Dialect;

    /// The statements of `batch` are separated by ` | `. The setup assigns `@setup`.
    fn check_batch(batch: &str) -> Result<(), Rejection> {
        let (mut job, mut infos) = (Job::default(), Vec::new());
        for sql in batch.split(" | ") {
            let info = StatementInfo::from_sql(sql.as_bytes(), Dialect::default());
            let params = vec![(); info.placeholder_count];
            job.add(
                sql.as_bytes(),
                &params,
                |()| Ok(Param::Text(b"Param")),
                false,
            )
            .unwrap();
            infos.push(info);
        }
        check_job(&job, infos.iter(), &["setup".to_owned()])
    }

    #[test]
    fn rejects_state_that_the_job_does_not_use() {
        for (statement_index, batch) in [
            (0, "START TRANSACTION"),
            (0, "SET autocommit = 0"),
            (
                0,
                "SET SESSION TRANSACTION ISOLATION LEVEL SERIALIZABLE, READ ONLY",
            ),
            (0, "SET GLOBAL a = 1, SESSION b = 2"),
            (0, "SET sql_mode = @@global.sql_mode"),
            (0, "SET NAMES latin1 | SET ROLE NONE | COMMIT"),
            (0, "/*!40101 SET SQL_MODE='NO_AUTO_VALUE_ON_ZERO' */;"),
            (0, "/*M!100100 SET @@session.time_zone = '+00:00'*/"),
            (1, "DELETE FROM t | SET time_zone = '+09:00'"),
            (2, "SET a = 1 | DELETE FROM t | SET b = 1"),
            (0, "USE other"),
            (0, "LOCK TABLES t WRITE"),
            (0, "FLUSH TABLES WITH READ LOCK"),
            (0, "FLUSH TABLES t FOR EXPORT"),
            (0, "BACKUP STAGE START"),
            (0, "XA START 'x'"),
            (0, "HANDLER db.t OPEN"),
            (0, "PREPARE s FROM 'SELECT 1'"),
            (0, "CREATE TEMPORARY TABLE t (n INT)"),
            (0, "CREATE /*!32302 TEMPORARY */ TABLE t (n INT)"),
            (
                0,
                "CREATE OR REPLACE TEMPORARY TABLE IF NOT EXISTS db.`T` LIKE u | SELECT * FROM db.u",
            ),
            (
                0,
                "CREATE TEMPORARY TABLE t LIKE u | INSERT t SELECT * FROM u | ALTER TABLE t ADD KEY (n)",
            ),
            (0, "SELECT v INTO @gold FROM t"),
            (0, "SELECT v FROM t INTO @`a b`"),
            (0, "SET @a = f()"),
            (0, "SET @a := 1 | SELECT 1"),
            (0, "SET @setup = @setup + 1"),
            (0, "UPDATE t SET v = (@old := v) + 1"),
            (0, "CALL p(1, @out)"),
            (0, "CALL p(@gold) | DELETE FROM t"),
            (0, "SELECT GET_LOCK('world', 0)"),
            (0, "DO GET_LOCK(?, 0) | DELETE FROM t"),
            (
                0,
                "DO GET_LOCK('a', 0), GET_LOCK('b', 0) | DO RELEASE_LOCK('b')",
            ),
        ] {
            let rejection = check_batch(batch).expect_err(batch);
            assert_eq!(rejection.statement_index, statement_index, "{batch}");
            assert!(rejection.error.message().contains("in one job"), "{batch}");
        }
    }

    #[test]
    fn rejects_use_of_state_that_the_job_did_not_create() {
        for batch in [
            "ROLLBACK",
            "DELETE FROM t | ROLLBACK",
            "SAVEPOINT s",
            "XA END 'x'",
            "UNLOCK TABLES",
            "HANDLER t READ FIRST",
            "SELECT RELEASE_LOCK('world')",
            "DO RELEASE_ALL_LOCKS()",
            "DO GET_LOCK('a', 0) | DO RELEASE_LOCK(?), RELEASE_LOCK('a')",
        ] {
            assert_eq!(
                check_batch(batch).expect_err(batch).unassigned_variable,
                None,
                "{batch}"
            );
        }
    }

    #[test]
    fn rejects_reads_of_unassigned_variables() {
        for batch in [
            "UPDATE t SET v = @x + 5",
            "UPDATE t SET owner=@X",
            "SELECT@'x'",
            "SELECT @x = 1",
            "SELECT @x := @x + 1 FROM t",
            "SELECT @x + 1 INTO @x | SELECT @x",
            "SELECT @x | SET @x = 1 | SELECT @x",
            "SET @a = @x = 1 | SELECT @a",
            "INSERT INTO t VALUES (@x)",
            "DELETE FROM t | DELETE FROM u WHERE id = @x",
            "CALL p(@x + 1)",
            "CALL p() | UPDATE t SET v = @x",
            "CREATE TABLE t AS SELECT @x",
            "EXECUTE s USING @x",
            "/*!40101 SET SQL_MODE=@x */",
            "SET GLOBAL max_connections = @x",
            "LOAD DATA INFILE 'f' INTO TABLE t (a) SET b = f(@x)",
        ] {
            let name = check_batch(batch).expect_err(batch).unassigned_variable;
            assert_eq!(name.as_deref(), Some("x"), "{batch}");
        }
    }

    #[test]
    fn accepts_self_contained_jobs() {
        for batch in [
            "COMMIT",
            "BEGIN | COMMIT",
            "BEGIN | SAVEPOINT s | DELETE FROM t | ROLLBACK TO s | ROLLBACK",
            "SET autocommit = 0 | DELETE FROM t | ROLLBACK",
            "XA START 'x' | DELETE FROM t | XA END 'x' | XA COMMIT 'x' ONE PHASE",
            "XA RECOVER",
            "SET GLOBAL a = 1, b = 2, @@persist.c = 3",
            "SET STATEMENT max_statement_time = 1 FOR SELECT 1",
            "SET foreign_key_checks = 0 | DELETE FROM t | SET @@FOREIGN_KEY_CHECKS = 1",
            "/*!40101 SET @old=@@character_set_client */ | SET NAMES utf8 | DROP TABLE t | /*!40101 SET character_set_client=@old */",
            "LOCK TABLES t WRITE | DELETE FROM t | UNLOCK TABLES",
            "FLUSH TABLES",
            "HANDLER t OPEN | HANDLER t READ FIRST",
            "SET @s = 'SELECT 1 INTO @n' | PREPARE s FROM @s | EXECUTE S | SELECT @n | DEALLOCATE PREPARE s",
            "CREATE TEMPORARY TABLE t (n INT) | INSERT t VALUES (1) | UPDATE u JOIN t USING (n) SET v = 1",
            "CREATE TEMPORARY TABLE t (n INT) | CALL p()",
            "SELECT @n := @n + 1 FROM t, (SELECT @n := 0) init",
            "UPDATE t JOIN (SELECT @n:=0) init SET v = (@n:=@n+1)",
            "SELECT @n := IF(@g = g, @n + 1, 1), @g := g FROM t",
            "SET @n = 0 | UPDATE t SET v = @N := @n + 1",
            "SET @a = 1, @b = 2 | SELECT @`a`",
            "SET @actor = 1 | DELETE FROM t | SET @actor = NULL",
            "SET @p = 1 | SELECT * FROM parameterized_view",
            "SELECT a, b INTO @a, @b FROM t | SELECT @b",
            "DELETE FROM t | GET DIAGNOSTICS @n = ROW_COUNT | CALL p(@n)",
            "CALL p(@ignored, @out) | SELECT @out",
            "CALL p() | SELECT @result",
            "CALL p(@setup)",
            "UPDATE t SET v = @setup, w = @@port, e = 'a@b' -- @c",
            "LOAD DATA INFILE 'f' INTO TABLE t (a, @skip, @b) SET c = @b",
            "SELECT GET_LOCK('a', 1) + RELEASE_LOCK('A')",
            "DO GET_LOCK(?, 1) | DELETE FROM t | DO RELEASE_LOCK('param')",
            "DO GET_LOCK(CONCAT('a', 1), 1) | DO RELEASE_LOCK('a1')",
            "SELECT IS_USED_LOCK('a'), /*!40001 SQL_NO_CACHE */ 1",
            "CREATE USER a@localhost, 'b'@'%'",
            "GRANT ALL ON *.* TO `a`@`%`",
            "SHOW GRANTS FOR a@localhost",
            "SET PASSWORD FOR a@localhost = 'x'",
            "CREATE DEFINER = root@localhost PROCEDURE p() SELECT GET_LOCK(@a, 0) INTO @b",
            "/*!50003 CREATE*/ /*!50017 DEFINER=`a`@`%`*/ /*!50003 TRIGGER g BEFORE INSERT ON t FOR EACH ROW SET @a = @b */",
            "BEGIN NOT ATOMIC SET @a = 1; SELECT @a; END",
        ] {
            assert_eq!(check_batch(batch), Ok(()), "{batch}");
        }
    }
}
