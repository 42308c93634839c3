//! Everything that executing a batch needs from outside: the server, the clock and the statistics.

use std::time::{Duration, Instant};

use crate::{
    client::Flow,
    error::{CommandError, Error, Result},
    observe::Counter,
    plan::{
        ServerProfile,
        batch::Batch,
        catalog::{TableInfo, TableRequest},
        classify::JobPlan,
        command::{Command, PlannedStatement},
        group::{GroupOptions, single_round::ResultEncoding},
        insert_id::InsertIdTracker,
        recovery::KillSample,
        task::Task,
    },
    result::{Outcome, Reply},
    session::marker::MarkerUpdate,
};

/// Commands that are sent without waiting for replies in between.
pub struct Round<'a> {
    pub commands: &'a [Command],
    /// What the commands' sources refer to.
    pub statements: &'a [PlannedStatement<'a>],
    /// Applies until the first reply to a job's statement. Then each job's own deadline does.
    pub deadline: Option<Instant>,
}

/// Takes each reply of a round with its command, and with the time that the server spent on it.
pub type ReplyCallback<'a> = dyn FnMut(&mut Batch, &Command, Reply, Duration) -> Flow + 'a;

/// The result of executing a job sequentially, from its first incomplete statement.
pub struct SequentialResult {
    pub outcome: Outcome,
    /// A read-only server rejected the statement after those in `outcome`, without side effects.
    pub read_only_error: Option<Error>,
}

#[derive(Clone, Copy, Default)]
pub struct RoundStatus {
    /// The transaction has written to a table that cannot be rolled back.
    pub wrote_non_transactional: bool,
    pub failed_during_prepare: bool,
    /// As of the latest reply that was no error.
    pub autocommit: bool,
}

/// An `Err` that is not a [`CommandError::Statement`] means that the caller must disconnect.
pub trait Backend {
    fn now(&self) -> Instant;
    fn add_to_counter(&self, counter: Counter, amount: usize);
    /// Fails if the pool is closing, or if the blocking call was interrupted.
    fn check_interrupt(&self) -> Result<()>;
    fn sleep(&mut self, delay: Duration, deadline: Option<Instant>) -> Result<()>;

    /// Returns `None` if there is no session, or if its host has been demoted.
    fn get_server(&mut self, deadline: Option<Instant>) -> Option<ServerProfile>;
    /// Retries until there is a session, and the previous one has ended on the server.
    fn connect(&mut self, deadline: Option<Instant>) -> Result<()>;
    fn is_connected(&self) -> bool;
    fn disconnect(&mut self);
    fn disconnect_from_read_only_host(&mut self, error: &Error);
    /// Whether the session's host answers a new login.
    fn is_host_responsive(&self) -> bool;
    fn sample_kills(&mut self) -> Option<KillSample>;
    fn record_prepared_limit(&self);

    fn get_setup_variables(&self) -> &[String];
    /// Returns whether the job must be planned again.
    fn load_setup_variable(&mut self, name: &str) -> bool;
    fn load_table(
        &mut self,
        request: TableRequest,
        deadline: Option<Instant>,
    ) -> Result<TableInfo, CommandError>;

    /// Prepares the session, and the marker if the group `has_writes`. It `is_shared` by several
    /// units. The options keep `single_round` if the session allows it.
    fn begin_group(
        &mut self,
        has_writes: bool,
        is_shared: bool,
        single_round: Option<ResultEncoding>,
        deadline: Option<Instant>,
    ) -> Result<GroupOptions, CommandError>;
    /// Call before [`Self::begin_group`], whose marker update then stores `position`.
    fn set_marker_position(&mut self, _position: Option<u64>) {}
    /// That of the latest group.
    fn get_marker_update(&self) -> Option<&MarkerUpdate> {
        None
    }
    fn execute_round(
        &mut self,
        round: Round,
        batch: &mut Batch,
        callback: &mut ReplyCallback,
    ) -> Result<()>;
    fn get_round_status(&mut self) -> RoundStatus;
    /// Reports the result code with which the latest group updated the marker and committed, or
    /// that it failed to update it. The code is 0 unless the group had a single round.
    fn record_marker_result(&mut self, result: Result<u64, &Error>);
    /// The result code if the latest group committed. If it did not, it never will.
    fn query_result_code(&mut self, deadline: Option<Instant>)
    -> Result<Option<u64>, CommandError>;

    /// An `Err` means that nothing was sent.
    fn execute_sequentially(
        &mut self,
        job: SequentialJob,
        insert_id: &mut InsertIdTracker,
    ) -> Result<SequentialResult, CommandError>;
}

#[derive(Clone, Copy)]
pub struct SequentialJob<'a> {
    pub task: &'a Task<'a>,
    pub plan: &'a JobPlan,
    /// A batch may have started in an earlier session.
    pub first_index: usize,
    /// The job's own deadline.
    pub deadline: Option<Instant>,
}
