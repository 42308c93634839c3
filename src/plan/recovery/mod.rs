//! Decides what follows a failed attempt: which statements fail, and how the rest are sent again.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use super::{
    batch::{Batch, StatementId},
    catalog::{Catalog, TableRequest},
    command::{PlannedStatement, is_single_unit},
    cost::CostModel,
    task::PartialRowMode,
};
use crate::{
    error::{Error, ErrorKind},
    server_error::{ErrorClass, QUERY_INTERRUPTED, classify_error},
    time::{get_reconnect_delay, get_retry_delay, min_deadline, to_optional_timeout},
};

/// A unit that loses its connection this many times in a row is assumed to be the cause.
pub const MAX_CONNECTION_LOSSES: u32 = 25;
/// Connections also break by chance, so this many losses in a row incur no backoff.
pub const LOSSES_WITHOUT_BACKOFF: u32 = 3;
const MAX_KILL_COUNT: u32 = 3;
/// A statement is prepared again, or its table reloaded, this often even if `retry_timeout` is 0.
const MIN_REPREPARE_COUNT: u32 = 3;
/// How long a job's deadline is suspended while the server rolls back a later job's work.
pub const MAX_ROLLBACK_TIME: Duration = Duration::from_secs(10);

/// Why an attempt failed. Except after `Unknown`, none of its statements took effect on a
/// transactional table.
#[derive(Debug)]
pub enum Failure {
    Statement(StatementId, Error),
    /// These statements must be sent unchanged to learn which of them fails.
    Rewrite(Vec<StatementId>),
    StaleTables(Vec<TableRequest>),
    /// MariaDB sets no savepoint in a transaction that has read an Aria table.
    SavepointUnsupported,
    Marker(Error),
    /// Another statement of the pool's own failed.
    Control(Error),
    /// The server or the network ended the connection while the reply to `in_flight_ids` was pending.
    ConnectionLost {
        error: Error,
        in_flight_ids: Vec<StatementId>,
    },
    /// The pool closed the connection because of one of `in_flight_ids`, or to shut down.
    Aborted {
        error: Error,
        in_flight_ids: Vec<StatementId>,
        /// Any statement of the attempt may then be the cause.
        during_prepare: bool,
        /// The host accepts no new connection either, so a timeout was no statement's fault.
        is_host_stalled: bool,
    },
    /// The reply to COMMIT was lost or was an error, and the marker shows that the group did not commit.
    CommitLost(Error),
    Unknown(Error),
}

pub struct Attempt<'a> {
    /// Empty if the attempt was to load a table, or to execute the head job sequentially.
    pub statements: &'a [PlannedStatement<'a>],
    pub is_write_group: bool,
    pub start_time: Instant,
    pub wrote_non_transactional: bool,
    pub is_connected: bool,
}

#[derive(Debug, PartialEq)]
pub enum RecoveryAction {
    /// Plan the next segment.
    Continue,
    /// Plan again, after `delay`, for statements that were rolled back or lost.
    Replay { delay: Duration },
    /// Plan again, after `delay`, because of a transient error.
    Retry { delay: Duration, class: ErrorClass },
    /// Leave a host that rejects writes, and plan again after `delay`.
    FindWritableHost { delay: Duration, error: Error },
}

#[derive(Clone, Copy)]
pub struct RecoveryOptions {
    pub retry_timeout: Duration,
    /// How long a job waits for a server that accepts it. Zero is no limit.
    pub connect_timeout: Duration,
    /// The option that `connect_timeout` comes from.
    pub connect_timeout_name: &'static str,
}

/// The server's count of KILL statements, other than the pool's own.
#[derive(Clone, Debug, Default)]
pub struct KillSample {
    pub server_id: String,
    pub uptime_seconds: u64,
    pub kill_count: i64,
}

#[derive(Default)]
pub struct RetryBudget {
    count: u32,
    start_time: Option<Instant>,
}

impl RetryBudget {
    /// The delay before the next attempt, or `None` if the error is final.
    pub fn take_delay(
        &mut self,
        class: ErrorClass,
        retry_timeout: Duration,
        deadline: Option<Instant>,
        now: Instant,
    ) -> Option<Duration> {
        let is_within_timeout = now - *self.start_time.get_or_insert(now) < retry_timeout;
        let needs_prepare = class != ErrorClass::Conflict && self.count < MIN_REPREPARE_COUNT;
        let delay = get_retry_delay(self.count);
        self.count += 1;
        let is_allowed = class.is_transient()
            && class != ErrorClass::ReadOnly
            && (is_within_timeout || needs_prepare)
            && deadline.is_none_or(|deadline| now + delay < deadline);
        is_allowed.then_some(delay)
    }
}

/// Failures since the head of the batch last advanced.
#[derive(Default)]
struct HeadState {
    id: StatementId,
    retries: RetryBudget,
    loss_count: u32,
    read_only_count: u32,
    stale_count: u32,
    was_commit_rejected: bool,
}

/// The statements that were running at the latest connection loss.
#[derive(Default)]
struct KillState {
    in_flight_ids: Vec<StatementId>,
    needs_sample: bool,
    sample: Option<KillSample>,
    count: u32,
}

pub struct RecoveryState {
    options: RecoveryOptions,
    head: HeadState,
    kills: KillState,
    outage_start: Option<Instant>,
    /// The cause of the latest backoff, for a job whose time to wait for a server ends in it.
    outage_error: Option<Error>,
    /// The jobs whose deadlines are suspended until there is a new session, and since when.
    suspended_jobs: Option<(Range<usize>, Instant)>,
}

impl RecoveryState {
    pub fn new(options: RecoveryOptions) -> Self {
        Self {
            options,
            head: HeadState::default(),
            kills: KillState::default(),
            outage_start: None,
            outage_error: None,
            suspended_jobs: None,
        }
    }

    /// The server has executed a statement.
    pub fn end_outage(&mut self) {
        self.outage_start = None;
    }

    /// Until when a job waits for a server that accepts it.
    pub fn get_connect_deadline(
        &mut self,
        batch: &Batch,
        job_index: usize,
        now: Instant,
    ) -> Option<Instant> {
        let start = (*self.outage_start.get_or_insert(now)).max(batch.tasks[job_index].accepted);
        let timeout = to_optional_timeout(self.options.connect_timeout);
        min_deadline(
            batch.get_deadline(job_index),
            timeout.map(|timeout| start + timeout),
        )
    }

    /// Checks that the job at the head may be sent, or sent again.
    pub fn check_job(
        &mut self,
        batch: &Batch,
        job_index: usize,
        now: Instant,
    ) -> Result<(), Error> {
        let is_expired =
            |deadline: Option<Instant>| deadline.is_some_and(|deadline| deadline <= now);
        let outage_error = self.outage_error.take();
        if is_expired(batch.get_deadline(job_index)) {
            let message = "the job's timeout expired before it took effect";
            return Err(match outage_error {
                Some(cause) => cause.with_context(ErrorKind::Timeout, message),
                None => Error::new(ErrorKind::Timeout, message),
            });
        }
        if let Some(cause) = outage_error
            && is_expired(self.get_connect_deadline(batch, job_index, now))
        {
            let RecoveryOptions {
                connect_timeout,
                connect_timeout_name,
                ..
            } = self.options;
            let message = format!(
                "no writable server available within {connect_timeout_name} ({connect_timeout:?})"
            );
            return Err(cause.with_context(ErrorKind::Timeout, &message));
        }
        match batch.tasks[job_index].partial_row_mode {
            PartialRowMode::Stream(stream) if stream.has_delivered() => Err(Error::new(
                ErrorKind::Connection,
                "connection lost after rows were delivered; the query was not retried",
            )),
            _ => Ok(()),
        }
    }

    /// Call when there is a session. Returns whether [`Self::record_kill_sample`] is due.
    pub fn record_connection(&mut self, batch: &mut Batch, now: Instant) -> bool {
        if let Some((job_indexes, since)) = self.suspended_jobs.take() {
            let unused = MAX_ROLLBACK_TIME.saturating_sub(now - since);
            batch.update_deadline_extensions(job_indexes, |extension| extension - unused);
        }
        std::mem::take(&mut self.kills.needs_sample)
    }

    /// `KILL <id>` looks like a network failure, except in the server's counters. There is no
    /// sample from before the first loss, so that one counts as a kill if the next ones are.
    pub fn record_kill_sample(&mut self, sample: Option<KillSample>, batch: &mut Batch) {
        let kills = &mut self.kills;
        let was_killed =
            kills
                .sample
                .as_ref()
                .zip(sample.as_ref())
                .is_some_and(|(before, after)| {
                    before.server_id == after.server_id
                        && before.uptime_seconds <= after.uptime_seconds
                        && before.kill_count < after.kill_count
                });
        kills.count = if was_killed { kills.count + 1 } else { 1 };
        kills.sample = sample;
        if let [id] = kills.in_flight_ids[..]
            && kills.count >= MAX_KILL_COUNT
        {
            let message = format!(
                "the statement did not take effect: its connection was killed {MAX_KILL_COUNT} times in a row; \
                 KILL QUERY stops a statement at the first attempt"
            );
            batch.fail_unit(
                id,
                true,
                Error::from_server(QUERY_INTERRUPTED, "70100", &message),
            );
        }
    }

    pub fn handle_failure(
        &mut self,
        failure: Failure,
        attempt: &Attempt,
        batch: &mut Batch,
        (catalog, costs): (&mut Catalog, &mut CostModel),
        now: Instant,
    ) -> RecoveryAction {
        let Some(head) = batch.get_head() else {
            return RecoveryAction::Continue;
        };
        if self.head.id != head {
            self.head = HeadState {
                id: head,
                ..HeadState::default()
            };
        }
        let statements = attempt.statements;
        let is_shared = attempt.is_write_group && !is_single_unit(statements);
        if attempt.is_write_group {
            self.extend_deadlines(&failure, attempt, batch, now);
        }
        if is_shared && !matches!(failure, Failure::StaleTables(_)) {
            costs.record_replay(statements.len());
        }
        let is_disconnect = matches!(
            failure,
            Failure::ConnectionLost { .. } | Failure::Aborted { .. } | Failure::CommitLost(_)
        );
        if is_disconnect || attempt.wrote_non_transactional || !attempt.is_write_group {
            statements
                .iter()
                .for_each(|planned| batch.get_state_mut(planned.id).was_sent = true);
        }
        if attempt.wrote_non_transactional || matches!(failure, Failure::SavepointUnsupported) {
            // A statement that now proves to be non-transactional is not sent a second time.
            catalog.clear();
            statements
                .iter()
                .for_each(|planned| catalog.record_sources(&planned.classified.info, false));
        }
        if attempt.wrote_non_transactional && !is_shared {
            fail_non_transactional_unit(failure, head, batch);
            return RecoveryAction::Continue;
        }

        let replay = RecoveryAction::Replay {
            delay: Duration::ZERO,
        };
        match failure {
            Failure::Statement(id, error) => {
                self.handle_error(Some(id), error, is_shared, batch, now)
            }
            Failure::Control(error) => self.handle_error(None, error, is_shared, batch, now),
            Failure::Rewrite(ids) => {
                disable_rewrites(&ids, batch);
                replay
            }
            Failure::StaleTables(requests) => {
                requests
                    .iter()
                    .for_each(|request| catalog.remove_table(request));
                self.head.stale_count += 1;
                if self.head.stale_count > MIN_REPREPARE_COUNT {
                    isolate_without_rewrites(head, batch);
                }
                RecoveryAction::Continue
            }
            Failure::SavepointUnsupported => {
                isolate_without_rewrites(head, batch);
                replay
            }
            // The marker recreates its table or is disabled before the next attempt.
            Failure::Marker(_) => RecoveryAction::Continue,
            Failure::ConnectionLost {
                error,
                in_flight_ids,
            } => self.handle_connection_loss(error, in_flight_ids, batch),
            // The server has committed the marker's fence since it first rejected the COMMIT, so the
            // cause is the transaction.
            Failure::CommitLost(error)
                if error.kind() == ErrorKind::Sql
                    && std::mem::replace(&mut self.head.was_commit_rejected, true) =>
            {
                let context = "the server rejected COMMIT twice, as a cluster does for a transaction over its size limit";
                let error = error.with_context(ErrorKind::Sql, context);
                self.handle_error(None, error, is_shared, batch, now)
            }
            Failure::CommitLost(error) => self.handle_connection_loss(error, Vec::new(), batch),
            Failure::Aborted { error, .. } if error.kind() == ErrorKind::Closed => {
                let error = error.with_context(ErrorKind::Closed, "the job did not take effect");
                batch.fail_job(head.job_index, &error);
                RecoveryAction::Continue
            }
            Failure::Aborted { in_flight_ids, .. } if spans_units(&in_flight_ids, batch) => {
                disable_rewrites(&in_flight_ids, batch);
                replay
            }
            Failure::Aborted {
                error,
                in_flight_ids,
                during_prepare,
                ..
            } => {
                let id = in_flight_ids.first().copied().unwrap_or(head);
                let has_later_job = statements
                    .last()
                    .is_some_and(|last| last.id.job_index > id.job_index);
                if during_prepare && has_later_job {
                    batch.get_state_mut(id).must_run_isolated = true;
                } else if matches!(error.kind(), ErrorKind::Timeout | ErrorKind::Cancelled) {
                    batch.fail_job(id.job_index, &error);
                } else {
                    batch.fail_unit(id, true, error);
                }
                RecoveryAction::Continue
            }
            Failure::Unknown(error) => {
                statements
                    .iter()
                    .for_each(|planned| batch.fail_unit(planned.id, false, error.clone()));
                RecoveryAction::Continue
            }
        }
    }

    /// `id` is the statement that met the error, unless one of the pool's own did.
    fn handle_error(
        &mut self,
        id: Option<StatementId>,
        error: Error,
        is_shared: bool,
        batch: &mut Batch,
        now: Instant,
    ) -> RecoveryAction {
        let (class, unit) = (classify_error(&error), id.unwrap_or(self.head.id));
        if class == ErrorClass::ReadOnly {
            let delay = get_reconnect_delay(self.head.read_only_count);
            self.head.read_only_count += 1;
            self.outage_error = Some(error.clone());
            return RecoveryAction::FindWritableHost { delay, error };
        }
        // The group's longer locks may have caused a deadlock, so a smaller one tries at once.
        if is_shared && class.is_transient() {
            return RecoveryAction::Retry {
                delay: Duration::ZERO,
                class,
            };
        }
        // The session outlived the interrupt, so it was a KILL QUERY of this statement.
        let was_killed = class == ErrorClass::Interrupted && id.is_some();
        if is_shared && !was_killed {
            batch.get_state_mut(unit).must_run_isolated = true;
            return RecoveryAction::Replay {
                delay: Duration::ZERO,
            };
        }
        let deadline = batch.get_deadline(unit.job_index);
        match self
            .head
            .retries
            .take_delay(class, self.options.retry_timeout, deadline, now)
        {
            Some(delay) => RecoveryAction::Retry { delay, class },
            None => {
                batch.fail_unit(unit, id.is_some(), error);
                RecoveryAction::Continue
            }
        }
    }

    fn handle_connection_loss(
        &mut self,
        error: Error,
        in_flight_ids: Vec<StatementId>,
        batch: &mut Batch,
    ) -> RecoveryAction {
        if !in_flight_ids
            .first()
            .is_some_and(|id| self.kills.in_flight_ids.contains(id))
        {
            self.kills = KillState::default();
        }
        disable_rewrites(&in_flight_ids, batch);
        (self.kills.needs_sample, self.kills.in_flight_ids) =
            (!in_flight_ids.is_empty(), in_flight_ids);

        self.head.loss_count += 1;
        let loss_count = self.head.loss_count;
        let mut delay = Duration::ZERO;
        if loss_count >= MAX_CONNECTION_LOSSES {
            let context = format!(
                "the job did not take effect: its connection was lost {loss_count} times in a row"
            );
            batch.fail_unit(
                self.head.id,
                false,
                error.with_context(ErrorKind::Connection, &context),
            );
        } else if loss_count > LOSSES_WITHOUT_BACKOFF {
            delay = get_reconnect_delay(loss_count - LOSSES_WITHOUT_BACKOFF);
            self.outage_error = Some(error);
        }
        RecoveryAction::Replay { delay }
    }

    /// Run individually, the jobs before the failed one would be complete. So the time of the
    /// attempt and of its rollback does not count against their deadlines.
    fn extend_deadlines(
        &mut self,
        failure: &Failure,
        attempt: &Attempt,
        batch: &mut Batch,
        now: Instant,
    ) {
        let in_flight_ids = match failure {
            Failure::Statement(id, _) => std::slice::from_ref(id),
            Failure::Rewrite(in_flight_ids)
            | Failure::ConnectionLost { in_flight_ids, .. }
            | Failure::Aborted {
                in_flight_ids,
                is_host_stalled: false,
                ..
            } => in_flight_ids,
            _ => return,
        };
        let job_indexes = get_unaffected_jobs(attempt.statements, in_flight_ids);
        let mut extension = now - attempt.start_time;
        // The server rolls a closed session back while the next one waits for it. An outage, in
        // contrast, delays these jobs too.
        if !attempt.is_connected && !matches!(failure, Failure::ConnectionLost { .. }) {
            extension += MAX_ROLLBACK_TIME;
            self.suspended_jobs = Some((job_indexes.clone(), now));
        }
        batch.update_deadline_extensions(job_indexes, |previous| previous + extension);
    }
}

/// The jobs of an attempt that are not known to have caused its failure. Of several merged jobs,
/// executing them individually shows which did.
pub fn get_unaffected_jobs(
    statements: &[PlannedStatement],
    in_flight_ids: &[StatementId],
) -> Range<usize> {
    let start = statements[0].id.job_index;
    match in_flight_ids {
        [first, .., last] if first.job_index != last.job_index => start..last.job_index + 1,
        [first, ..] => start..first.job_index,
        [] => start..start,
    }
}

fn spans_units(ids: &[StatementId], batch: &Batch) -> bool {
    ids.len() > 1 && !batch.get_unit(ids[0]).any(|id| Some(&id) == ids.last())
}

/// Disables them for whole units, since each failure replays the unit.
fn disable_rewrites(ids: &[StatementId], batch: &mut Batch) {
    for id in ids {
        if !batch.get_state(*id).rewrite_disabled {
            batch
                .get_unit(*id)
                .for_each(|id| batch.get_state_mut(id).rewrite_disabled = true);
        }
    }
}

/// Such a unit needs neither a table check nor a savepoint.
fn isolate_without_rewrites(id: StatementId, batch: &mut Batch) {
    batch.get_state_mut(id).must_run_isolated = true;
    disable_rewrites(&[id], batch);
}

/// A unit that was rolled back after it wrote to a non-transactional table is never sent again.
fn fail_non_transactional_unit(failure: Failure, head: StatementId, batch: &mut Batch) {
    const MESSAGE: &str =
        "the outcome is unknown, as the job wrote to a table that is no longer transactional";
    let error = match failure {
        Failure::Statement(id, error) if batch.tasks[id.job_index].job.transaction => {
            return batch.fail_unit(id, true, make_partial_rollback_error(&error));
        }
        Failure::Statement(id, error) => return batch.fail_unit(id, true, error),
        Failure::Unknown(error) => error,
        Failure::Marker(cause)
        | Failure::Control(cause)
        | Failure::ConnectionLost { error: cause, .. }
        | Failure::Aborted { error: cause, .. } => cause.with_context(ErrorKind::Unknown, MESSAGE),
        _ => Error::new(ErrorKind::Unknown, MESSAGE),
    };
    batch.fail_unit(head, false, error);
}

pub fn make_partial_rollback_error(cause: &Error) -> Error {
    cause.with_context(
        ErrorKind::Partial,
        "the transaction failed, and some of it may not have been rolled back",
    )
}

#[cfg(test)]
mod tests;
