//! A streamed read on a thread of its own, which delivers one chunk of rows for each request.

use std::{
    cell::Cell,
    ptr,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use parking_lot::{Condvar, Mutex};

use super::{
    Pool, RowStream, Shared, Sink,
    blocking::{BlockingCall, check_stream_job},
};
use crate::{
    error::{Error, ErrorKind, Result},
    job::Job,
    observe::PoolState,
    os,
    result::{Outcome, RowSet},
};

/// How often a stream that waits for a request checks whether the pool is closing.
const CLOSE_CHECK_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Default)]
struct StreamState {
    request: Option<Sink>,
    is_dropped: bool,
    is_finished: bool,
    /// The statement's outcome, until a request takes it.
    outcome: Option<Outcome>,
}

struct StreamChannel {
    shared: Arc<Shared>,
    state: Mutex<StreamState>,
    changed: Condvar,
}

/// The host's handle. Dropping it stops the statement.
pub struct Stream {
    channel: Arc<StreamChannel>,
    job_address: usize,
}

impl Pool {
    /// Leaves `job` empty if it was accepted.
    pub fn open_stream(&self, job: &mut Job) -> Result<Stream> {
        check_stream_job(job, self.max_statement_bytes())?;
        let call = BlockingCall::register(&self.shared)?;
        let channel = Arc::new(StreamChannel {
            shared: self.shared.clone(),
            state: Mutex::default(),
            changed: Condvar::new(),
        });
        let mut boxed_job = Box::new(job.clone());
        let stream = Stream {
            channel: channel.clone(),
            job_address: ptr::from_ref(&*boxed_job).addr(),
        };
        let thread = os::spawn("asyncpool-read", move || channel.run(&call, &mut boxed_job))?;
        let mut threads = self.threads.lock();
        threads.retain(|thread| !thread.is_finished());
        threads.push(thread);
        job.clear();
        Ok(stream)
    }
}

impl StreamChannel {
    fn run(&self, call: &BlockingCall, job: &mut Job) {
        let is_stopped = Cell::new(false);
        let deliver_rows = |rows| {
            is_stopped.set(!self.deliver_rows(rows));
            !is_stopped.get()
        };
        let is_dropped = || self.state.lock().is_dropped;
        let result =
            os::catch_panic(|| call.stream(job, &RowStream::new(&deliver_rows), &is_dropped));
        let outcome = match result.flatten() {
            // The statement may have succeeded, but some of its rows were not delivered.
            _ if is_stopped.get() => make_failed_outcome(Error::closed()),
            Ok(outcome) => outcome,
            Err(error) => make_failed_outcome(error),
        };
        let mut state = self.state.lock();
        state.is_finished = true;
        match state.request.take() {
            Some(sink) => {
                drop(state);
                self.send(&sink, outcome);
            }
            None => state.outcome = Some(outcome),
        }
    }

    /// Waits for a request. Returns false if there will be none.
    fn deliver_rows(&self, rows: Arc<RowSet>) -> bool {
        let mut state = self.state.lock();
        while !state.is_dropped && !self.shared.rejects_calls.load(Ordering::SeqCst) {
            if let Some(sink) = state.request.take() {
                drop(state);
                self.send(&sink, Outcome::from_replies([rows.into()].into()));
                return true;
            }
            self.changed.wait_for(&mut state, CLOSE_CHECK_INTERVAL);
        }
        false
    }

    fn send(&self, sink: &Sink, outcome: Outcome) {
        self.shared.completions.send(sink, outcome, false, None);
    }
}

impl Stream {
    /// Asks for the next chunk or, after the last, for the statement's outcome.
    pub fn request_chunk(&self, sink: Sink) -> Result<()> {
        let channel = &self.channel;
        let context = &channel.shared.context;
        context.process.check()?;
        if context.health.state() == PoolState::Closed {
            return Err(Error::closed());
        }
        let mut state = channel.state.lock();
        if let Some(outcome) = state.outcome.take() {
            drop(state);
            channel.send(&sink, outcome);
        } else if state.is_finished {
            return Err(Error::new(ErrorKind::Misuse, "the stream has ended"));
        } else if state.request.is_some() {
            let message = "the stream's previous request has not completed";
            return Err(Error::new(ErrorKind::Misuse, message));
        } else {
            state.request = Some(sink);
            channel.changed.notify_one();
        }
        Ok(())
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let channel = &self.channel;
        if !channel.shared.context.process.is_current() {
            // A thread of the parent may have held the locks.
            return std::mem::forget(channel.clone());
        }
        let mut state = channel.state.lock();
        state.is_dropped = true;
        channel.changed.notify_one();
        // Once the stream has finished, another job may have its job's address.
        if !state.is_finished {
            channel.shared.interrupt(self.job_address);
        }
        if let Some(sink) = state.request.take() {
            drop(state);
            channel.send(&sink, make_failed_outcome(Error::interrupted()));
        }
    }
}

fn make_failed_outcome(error: Error) -> Outcome {
    Outcome::from_replies([error.into()].into())
}
