//! The two background threads. The watchdog enforces deadlines and never blocks; the maintenance
//! thread does the tasks that wait for a server.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use crossbeam_channel::select;

use super::{Shared, cancel::CancelledReadMonitor};
use crate::{
    error::{Error, ErrorKind},
    observe::{Event, Level, PoolState},
    os,
    session::liveness,
    time::{ReconnectBackoff, is_expired, min_deadline, to_optional_timeout},
};

/// The number of checks per `stall_timeout` and per `outage_timeout`.
const CHECKS_PER_TIMEOUT: u32 = 8;
/// Waking the watchdog costs a job a system call, so under load it wakes itself this often.
const MAX_ACTIVE_SLEEP: Duration = Duration::from_secs(2);
const MIN_SLEEP: Duration = Duration::from_millis(2);

pub fn run_watchdog(shared: &Arc<Shared>) {
    let (context, config) = (&shared.context, &shared.context.config);
    let get_check_time = |timeout| {
        to_optional_timeout(timeout).map(|timeout| Instant::now() + timeout / CHECKS_PER_TIMEOUT)
    };
    let (mut was_woken, mut cancelled_reads) = (false, CancelledReadMonitor::default());
    while !context.monitors.is_aborted() {
        let mut stalled_connections = Vec::new();
        let next_check = context.monitors.inspect(
            to_optional_timeout(config.stall_timeout),
            &mut stalled_connections,
        );
        for stalled_connection in stalled_connections {
            let context = context.clone();
            // If the thread cannot be started, the next inspection reports the connection again.
            let _ = os::spawn("asyncpool-check", move || {
                liveness::check_stalled_connection(&context, stalled_connection)
            });
        }
        let mut wake_time =
            min_deadline(expire_jobs(shared), get_check_time(config.outage_timeout));
        wake_time = min_deadline(wake_time, cancelled_reads.check(shared));
        if next_check.is_some() || was_woken || wake_time.is_some() {
            wake_time = min_deadline(wake_time, Some(Instant::now() + MAX_ACTIVE_SLEEP));
            wake_time = min_deadline(
                wake_time,
                min_deadline(
                    next_check.and_then(|next_check| next_check.deadline),
                    get_check_time(config.stall_timeout),
                ),
            );
        }
        if context.prepared_limit_reached.is_set() {
            // Idle connections must close their prepared statements, so that busy ones can prepare.
            shared.queue.wake_workers();
            shared.connections.wake_maintenance();
        }
        was_woken = context
            .monitors
            .wait_for_wakeup(wake_time.map(|wake_time| wake_time.max(Instant::now() + MIN_SLEEP)));
    }
}

/// Fails the waiting jobs that have expired, and returns the earliest remaining deadline.
fn expire_jobs(shared: &Shared) -> Option<Instant> {
    let (context, now) = (&shared.context, Instant::now());
    let make_timeout_error = |message: &str| match context
        .health
        .last_error()
        .filter(|_| context.health.state() != PoolState::Up)
    {
        Some(cause) => cause.with_context(ErrorKind::Timeout, message),
        None => Error::new(ErrorKind::Timeout, message),
    };
    while let Some(entry) = shared.queue.remove_expired(now) {
        shared.fail(
            &entry,
            make_timeout_error("the job's deadline passed while it was queued"),
        );
    }
    let outage =
        to_optional_timeout(context.config.outage_timeout).zip(context.health.outage_start());
    let outage = outage
        .filter(|(threshold, outage_start)| now - *outage_start >= *threshold)
        .map(|(threshold, _)| {
            let message =
                format!("no writable server available within outage_timeout ({threshold:?})");
            (now - threshold, make_timeout_error(&message))
        });
    if let Some((time, error)) = &outage {
        while let Some(entry) = shared.queue.remove_accepted_before(*time) {
            shared.fail(&entry, error.clone());
        }
    }
    let transaction_deadline = shared.transactions.expire_waiting(shared, now, outage);
    min_deadline(shared.queue.next_deadline(), transaction_deadline)
}

pub fn run_maintenance(shared: &Shared) {
    let (context, connections) = (&shared.context, &shared.connections);
    let mut backoff = ReconnectBackoff::default();
    loop {
        let next_attempt = backoff.get_next_attempt_time();
        let until_attempt = next_attempt.map_or(Duration::MAX, |time| time - Instant::now());
        select! {
            recv(context.shutdown.signal) -> _ => break,
            recv(connections.maintenance_wakeups()) -> _ => {},
            default(connections.get_maintenance_interval().min(until_attempt)) => {},
        }
        warn_of_long_checkouts(shared);
        connections.maintain_idle_connections();
        if next_attempt.is_none() || is_expired(next_attempt) {
            if connections.replenish().is_ok() {
                backoff = ReconnectBackoff::default();
            } else {
                backoff.record_failure();
            }
        }
    }
    connections
        .close()
        .iter_mut()
        .for_each(|executor| executor.connection.close());
}

fn warn_of_long_checkouts(shared: &Shared) {
    let Some(threshold) = to_optional_timeout(shared.context.config.checkout_warning) else {
        return;
    };
    let overdue: Vec<_> = shared
        .checkouts
        .lock()
        .extract_if(|_, since| since.elapsed() >= threshold)
        .collect();
    for (_, since) in overdue {
        let message = format!(
            "a connection has been checked out for {:.1?}; a call of pool_connection_return may be missing",
            since.elapsed()
        );
        shared
            .context
            .log
            .write_entry(Level::Warning, Event::CheckoutHeld, message);
    }
}
