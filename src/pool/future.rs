//! A handle to the result of one queued job.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use parking_lot::{Condvar, Mutex};

use super::{Delivery, Sink};
use crate::{
    error::{Error, ErrorKind, Result},
    observe::reject_in_log_hook,
    os::Process,
    result::Outcome,
};

#[derive(Default)]
pub struct FutureState {
    is_ready: AtomicBool,
    delivery: Mutex<Option<Delivery>>,
    completed: Condvar,
}

impl FutureState {
    pub(super) fn complete(&self, delivery: Delivery) {
        let mut guard = self.delivery.lock();
        *guard = Some(delivery);
        self.is_ready.store(true, Ordering::Release);
        drop(guard);
        self.completed.notify_all();
    }
}

pub struct Future {
    state: Arc<FutureState>,
    process: Process,
}

impl Future {
    pub fn new() -> (Self, Sink) {
        let state = Arc::<FutureState>::default();
        (
            Self {
                state: state.clone(),
                process: Process::current(),
            },
            Sink::Future(state),
        )
    }

    #[inline]
    pub fn is_ready(&self) -> bool {
        self.state.is_ready.load(Ordering::Acquire)
    }

    pub fn wait(&self, timeout: Option<Duration>) -> Result<()> {
        self.process.check()?;
        reject_in_log_hook("pool_future_wait")?;
        let mut guard = self.state.delivery.lock();
        match timeout {
            None => self
                .state
                .completed
                .wait_while(&mut guard, |_| !self.is_ready()),
            Some(timeout) => drop(self.state.completed.wait_while_for(
                &mut guard,
                |_| !self.is_ready(),
                timeout,
            )),
        }
        self.is_ready()
            .then_some(())
            .ok_or_else(|| Error::new(ErrorKind::Timeout, "the job has not completed yet"))
    }

    pub fn take(&self) -> Result<Outcome> {
        self.process.check()?;
        if !self.is_ready() {
            return Err(Error::new(
                ErrorKind::NotReady,
                "the job has not completed yet",
            ));
        }
        let delivery = self.state.delivery.lock().take();
        delivery
            .map(Delivery::into_outcome)
            .ok_or_else(|| Error::new(ErrorKind::Misuse, "the result has already been taken"))
    }
}

impl Drop for Future {
    fn drop(&mut self) {
        if !self.process.is_current() {
            // Dropping a delivery takes locks that a thread of the parent may have held.
            std::mem::forget(self.state.clone());
        }
    }
}
