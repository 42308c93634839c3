//! A sequential job on a connection that other jobs share, where it must leave nothing behind.

use std::time::Duration;

use super::{SessionChanges, SharedState, batch::mark_rolled_back, execute_job};
use crate::{
    error::{CommandError, Error, ErrorKind},
    executor::backend::{SequentialJob, SequentialResult},
    plan::{
        classify::InsertIdEffect, command::Control, insert_id::InsertIdTracker,
        rejection::find_unassigned_variables,
    },
    result::Outcome,
    session::{Connection, map_timeout_to_connection_error},
    sql::{analysis::StatementKind, text::quote_identifier},
};

pub fn execute_on_shared_connection(
    connection: &mut Connection,
    job: SequentialJob,
    insert_id: &mut InsertIdTracker,
) -> Result<SequentialResult, CommandError> {
    let SequentialJob {
        task,
        plan,
        first_index,
        deadline,
    } = job;
    prepare_session(connection, job, insert_id)?;

    let infos: Vec<_> = plan
        .statements
        .iter()
        .map(|statement| statement.info.clone())
        .collect();
    let lock_check_sql = connection
        .get_lock_check_sql()
        .filter(|_| infos.iter().any(|info| info.may_run_nested_code));
    // The last statement may be retried, and a transaction job still has to commit. Neither may
    // lose a lock that an earlier statement acquired.
    let can_pipeline_lock_check =
        !task.job.transaction && (infos.iter().rev().skip(1)).all(|info| !info.has_unknown_effects);
    let mut changes = SessionChanges::default();
    let mut shared = SharedState {
        plan,
        first_index,
        ambiguous_id: insert_id.get_ambiguous_value(),
        final_insert_id: None,
        lock_check_sql: lock_check_sql
            .as_deref()
            .filter(|_| can_pipeline_lock_check),
        has_leaked_lock: None,
        read_only_error: None,
    };
    let mut outcome = execute_job(
        connection,
        task,
        &infos,
        deadline,
        &mut changes,
        Some(&mut shared),
    );

    if let Some(session) = &mut connection.session {
        changes
            .transaction_start
            .take_if(|_| !session.is_in_transaction(None).unwrap_or(true));
        if let Some(start) = changes.transaction_start {
            let error = Error::new(
                ErrorKind::RolledBack,
                "the job left a transaction open, which was rolled back",
            );
            mark_rolled_back(
                &mut outcome.replies[start - first_index..],
                &infos[start..],
                &error,
            );
        }
    }
    let has_generated_id = (first_index..).zip(&outcome.replies).any(|(index, reply)| {
        reply.error.is_none()
            && plan.statements[index].get_insert_id_effect(task.job.statement(index))
                == InsertIdEffect::Always
    });
    let value = shared.final_insert_id.or_else(|| {
        connection
            .get_session()
            .ok()?
            .query_last_insert_id(None)
            .ok()
    });
    insert_id.record_sequential_job(task, value, has_generated_id);

    // A failed job is checked too, so that its lock is not attributed to a later job.
    let has_leaked_lock = shared.has_leaked_lock.unwrap_or_else(|| {
        (lock_check_sql.as_deref()).is_some_and(|sql| release_leaked_locks(connection, sql))
    });
    if has_leaked_lock
        && outcome.error.is_none()
        && let Some(index) = infos[first_index..]
            .iter()
            .take(outcome.replies.len())
            .rposition(|info| info.may_run_nested_code)
    {
        outcome.replies[index].error = Some(Error::new(
            ErrorKind::Partial,
            "the job was executed, but ended while holding a named lock, which the pool has \
             released: release it in the same job, or use a checked-out connection",
        ));
        outcome = Outcome::from_replies(outcome.replies);
    }
    if changes.needs_reset || changes.has_role {
        insert_id.invalidate_session_value();
    }
    changes.restore_session(connection);
    Ok(SequentialResult {
        outcome,
        read_only_error: shared.read_only_error,
    })
}

/// Executes [`Connection::get_lock_check_sql`], and returns whether it released a lock.
fn release_leaked_locks(connection: &mut Connection, sql: &str) -> bool {
    let Some(session) = &mut connection.session else {
        return false;
    };
    let result = session.execute_all(&[sql], session.get_control_deadline());
    if matches!(result, Err(CommandError::Connection(_))) {
        connection.discard();
    }
    result.is_ok_and(|reply| reply.get_scalar() == "1")
}

/// Clears the user variables that the job expects a procedure to assign. A procedure or trigger of
/// an earlier job may have left a value, which the server does not always report.
fn clear_unassigned_variables(
    connection: &mut Connection,
    job: SequentialJob,
    insert_id: &mut InsertIdTracker,
) -> Result<(), CommandError> {
    let infos = job.plan.statements.iter().map(|statement| &*statement.info);
    let mut names = find_unassigned_variables(job.task.job, infos);
    names.retain(|name| !connection.has_setup_variable(name));
    for name in &names {
        if connection.load_setup_variable(name) {
            insert_id.invalidate_session_value();
        }
    }
    let assignments: Vec<_> = (names.iter())
        .filter(|name| !connection.has_setup_variable(name))
        .map(|name| format!("@{} = NULL", quote_identifier(name)))
        .collect();
    if !assignments.is_empty() {
        let sql = format!("SET {}", assignments.join(", "));
        let session = connection.get_session()?;
        session
            .execute_control(&sql, job.deadline)
            .map_err(map_timeout_to_connection_error)?;
    }
    Ok(())
}

/// The job cannot be sent again, so this detects an unusable session before it is sent.
fn prepare_session(
    connection: &mut Connection,
    job: SequentialJob,
    insert_id: &mut InsertIdTracker,
) -> Result<(), CommandError> {
    connection.disconnect_if_demoted(Duration::ZERO, job.deadline);
    let may_write = job.plan.statements.iter().any(|statement| {
        !matches!(
            statement.info.kind,
            StatementKind::Select | StatementKind::Show | StatementKind::SessionState
        )
    });
    let write_error = connection
        .get_replica_write_error()
        .or_else(|| connection.get_expected_write_error());
    if let Some(error) = write_error.filter(|_| may_write) {
        return Err(CommandError::Statement(error));
    }
    connection.get_session()?.ensure_ready(job.deadline)?;
    clear_unassigned_variables(connection, job, insert_id)?;
    let session = connection.get_session()?;
    if let Some(Control::SetInsertId(id)) = insert_id.take_restore_command() {
        session
            .set_last_insert_id(id, job.deadline)
            .map_err(map_timeout_to_connection_error)?;
    }
    Ok(())
}
