//! Executes jobs on one connection. Workers and blocking calls share all of it.
//!
//! [`batch`] is the loop that performs what `plan` decides, through a [`backend::Backend`].
//! [`server`] implements that on a real connection, and `simulation` on a model of one.

mod backend;
mod batch;
mod delivery;
mod group;
mod interactive;
mod observer;
mod reads;
mod retry;
mod round;
mod sequential;
mod server;
#[cfg(test)]
mod simulation;
mod timing;

use std::{sync::Arc, time::Instant};

pub use crate::plan::task::{PartialRowMode, RowStream, Task};
use crate::{
    client::is_connection_lost,
    context::Context,
    error::{CommandError, Result},
    plan::{
        catalog::Catalog, classify::StatementCache, cost::CostModel, insert_id::InsertIdTracker,
        recovery::RecoveryOptions,
    },
    result::Outcome,
    server_error::{ErrorClass, classify_error},
    session::{Connection, ConnectionRole},
    time::{get_retry_delay, is_expired, to_optional_timeout},
};
pub use interactive::TransactionFailure;
pub use observer::WriteObserver;
pub use sequential::SessionChanges;
use server::{ServerBackend, SessionCache};
pub use timing::{format_label_for_log, format_sql_for_log};

/// What a connection keeps from one batch to the next.
struct PlanState {
    statement_cache: StatementCache,
    catalog: Catalog,
    costs: CostModel,
    insert_id: InsertIdTracker,
    /// The session and the schema epoch that `catalog` describes.
    session_number: u64,
    schema_epoch: u64,
}

impl PlanState {
    fn new(preserves_insert_id: bool) -> Self {
        Self {
            statement_cache: StatementCache::default(),
            catalog: Catalog::default(),
            costs: CostModel::default(),
            insert_id: InsertIdTracker::new(preserves_insert_id),
            session_number: 1,
            schema_epoch: 0,
        }
    }
}

pub struct Executor {
    pub connection: Connection,
    plan_state: PlanState,
    session_cache: SessionCache,
}

impl Executor {
    pub fn new(context: Arc<Context>, role: ConnectionRole) -> Result<Self> {
        let connection = Connection::new(context, role)?;
        Ok(Self {
            plan_state: PlanState::new(connection.preserves_insert_id()),
            session_cache: SessionCache::default(),
            connection,
        })
    }

    /// Calls `complete_job` once with each task's index and outcome, in order.
    pub fn execute_batch(
        &mut self,
        tasks: &[Task],
        observer: &mut dyn WriteObserver,
        complete_job: &mut dyn FnMut(usize, Outcome),
    ) {
        let context = self.connection.context.clone();
        let config = &context.config;
        let (connect_timeout, connect_timeout_name) = match self.connection.role {
            ConnectionRole::Worker => (config.outage_timeout, "outage_timeout"),
            ConnectionRole::Blocking => (config.checkout_timeout, "checkout_timeout"),
        };
        let options = batch::BatchOptions {
            is_batching_enabled: config.batching,
            is_rewriting_enabled: config.rewriting,
            job_timeout: config.job_timeout,
            recovery: RecoveryOptions {
                retry_timeout: config.retry_timeout,
                connect_timeout,
                connect_timeout_name,
            },
        };
        let mut backend = ServerBackend {
            context: &context,
            connection: &mut self.connection,
            cache: &mut self.session_cache,
        };
        let monitor = backend.connection.monitor.clone();
        batch::execute_batch(
            &mut backend,
            &mut self.plan_state,
            options,
            tasks,
            observer,
            &mut |index, outcome| {
                monitor.record_job_completion();
                complete_job(index, outcome);
            },
        );
    }

    /// Executes a job on a checked-out connection. If the connection breaks, it is discarded.
    pub fn execute_checked_out(&mut self, task: &Task, changes: &mut SessionChanges) -> Outcome {
        let dialect = self
            .connection
            .session
            .as_ref()
            .map(|session| session.server_info.dialect);
        let cache = &mut self.plan_state.statement_cache;
        let infos = task
            .job
            .statements()
            .map(|statement| cache.get_info(statement, dialect.unwrap_or_default()));
        let infos: Vec<_> = infos.collect();
        self.plan_state.insert_id.invalidate_session_value();
        sequential::execute_job(
            &mut self.connection,
            task,
            &infos,
            task.get_deadline(),
            changes,
            None,
        )
    }

    /// Makes a job fail that needs the LAST_INSERT_ID() of one which this executor did not run.
    pub fn mark_insert_id_unknown(&mut self) {
        self.plan_state.insert_id.skip_earlier_jobs();
    }

    /// Undoes what a checkout left in the session.
    pub fn restore_session(&mut self, changes: &mut SessionChanges) {
        changes.restore_checked_out_session(&mut self.connection);
    }

    /// Has the server prepare `sql`, and returns its placeholder count.
    pub fn validate_statement(&mut self, sql: &[u8]) -> Result<usize> {
        let context = self.connection.context.clone();
        let get_deadline =
            |timeout| to_optional_timeout(timeout).map(|timeout| Instant::now() + timeout);
        let deadline = get_deadline(context.config.checkout_timeout);
        let mut failure_count = 0;
        loop {
            let session = self.connection.connect(deadline)?;
            let error =
                match session.validate_statement(sql, get_deadline(context.config.job_timeout)) {
                    Err(CommandError::Statement(error))
                        if classify_error(&error) == ErrorClass::PreparedStatementLimit =>
                    {
                        server::record_prepared_limit(&context);
                        self.connection.maintain();
                        error
                    }
                    Err(CommandError::Connection(error)) => {
                        self.connection.discard();
                        if !is_connection_lost(&error) {
                            return Err(error);
                        }
                        error
                    }
                    result => return result.map_err(CommandError::into_inner),
                };
            context
                .shutdown
                .sleep_interruptibly(get_retry_delay(failure_count), deadline)?;
            failure_count += 1;
            if is_expired(deadline) {
                return Err(error);
            }
        }
    }
}
