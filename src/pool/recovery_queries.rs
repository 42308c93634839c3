//! The queries with which a recovery learns the state of the database, and cleans up after itself.

use std::time::{Duration, Instant};

use crate::{
    error::{CommandError, Error, ErrorKind},
    journal::{State, WriterEvidence},
    server_error::{ErrorClass, classify_error},
    session::{Connection, marker::MarkerUpdate},
    sql::text::to_string_literal,
};

/// Whether every table of the database was created within the last `age`, as by a restore. It is
/// false if the account sees no table, or if the query fails.
pub fn are_all_tables_newer(connection: &mut Connection, age: Duration) -> bool {
    // An age needs no synchronized clocks. `create_time` is truncated, so a table only looks older.
    let sql = format!(
        "SELECT UNIX_TIMESTAMP(NOW(6)) - UNIX_TIMESTAMP(MIN(create_time)) < {:.3} \
         FROM information_schema.tables \
         WHERE table_schema = DATABASE() AND table_type = 'BASE TABLE' AND table_name <> {}",
        age.as_secs_f64(),
        to_string_literal(&connection.context.config.marker_table.1)
    );
    let Some(session) = &mut connection.session else {
        return false;
    };
    match session.execute_all(&[&sql], session.get_control_deadline()) {
        Ok(reply) => reply.get_scalar() == "1",
        Err(CommandError::Statement(_)) => false,
        Err(CommandError::Connection(_)) => {
            connection.discard();
            false
        }
    }
}

pub fn collect_evidence(
    connection: &mut Connection,
    state: &State,
) -> Result<Vec<WriterEvidence>, CommandError> {
    if let Some(error) = connection.get_replica_write_error() {
        return Err(CommandError::Statement(error));
    }
    let Connection {
        session: Some(session),
        marker,
        context,
        ..
    } = connection
    else {
        return Err(Error::closed().into());
    };
    let mut evidence = Vec::new();
    for writer in &state.writers {
        session.fence_orphaned_session(&writer.connection_id)?;
        let rows = match marker.query_rows(&writer.connection_id, session) {
            // The writer may never have had a marker table that it could use.
            Err(CommandError::Statement(error))
                if writer.row.is_none() && classify_error(&error) == ErrorClass::Final =>
            {
                Vec::new()
            }
            rows => rows?,
        };
        let mut has_committed = None;
        if let Some((row, number)) = writer
            .intent
            .as_ref()
            .and_then(|intent| intent.marker.clone())
            .filter(|_| !rows.is_empty())
        {
            let update =
                MarkerUpdate::from_journal(row.id, row.commit_domain_id, row.number, number);
            let deadline = Some(Instant::now() + context.config.connect_timeout);
            has_committed = match marker.query_commit_status(&update, session, deadline) {
                Err(CommandError::Statement(error)) if error.kind() == ErrorKind::Unknown => None,
                status => Some(status?),
            };
        }
        evidence.push(WriterEvidence {
            rows,
            has_committed,
        });
    }
    Ok(evidence)
}

/// Tries once, as rows that remain are purged later.
pub fn delete_marker_rows(connection: &mut Connection, connection_ids: &[String]) {
    if connection.session.is_none() && connection.connect_once(None).is_err() {
        return;
    }
    if let Connection {
        session: Some(session),
        marker,
        ..
    } = connection
        && connection_ids
            .iter()
            .try_for_each(|id| marker.delete_rows(id, session))
            .is_err()
    {
        connection.discard();
    }
    connection.close();
}
