//! A safe wrapper of the C API. It checks that each job completes once, on the submitting thread.

#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ffi::{CString, c_void};
use std::mem::MaybeUninit;
use std::rc::Rc;
use std::time::{Duration, Instant};
use std::{iter, ptr};

use ::asyncpool::ffi::*;

use super::{
    ApiError, Job, LogEntry, Outcome, Param, RawJob, TEST_TIMEOUT, copy_c_string, ms, sql,
};

type Callback = Box<dyn FnOnce(*mut asyncpool_result)>;

thread_local! {
    static CALLBACKS: RefCell<HashMap<usize, Callback>> = RefCell::default();
    static NEXT_CALLBACK: Cell<usize> = const { Cell::new(0) };
}

unsafe extern "C" fn handle_completion(result: *mut asyncpool_result, token: *mut c_void) {
    let callback = CALLBACKS.with_borrow_mut(|callbacks| callbacks.remove(&token.addr()));
    callback.expect("a job completed twice, on another thread, or after it was rejected")(result);
}

unsafe extern "C" fn handle_failure_report(result: *mut asyncpool_result, state: *mut c_void) {
    let state = unsafe { &*state.cast::<State>() };
    state
        .failure_reports
        .borrow_mut()
        .push(unsafe { Outcome::read(result, 0) });
}

#[derive(Default)]
struct State {
    raw: Cell<*mut asyncpool>,
    accepted_count: Cell<usize>,
    pending_count: Cell<usize>,
    outcomes: RefCell<Vec<Outcome>>,
    failure_reports: RefCell<Vec<Outcome>>,
}

impl Drop for State {
    fn drop(&mut self) {
        if !self.raw.get().is_null() {
            unsafe { pool_close(self.raw.get(), 2000) };
        }
    }
}

#[derive(Clone)]
pub struct Pool(Rc<State>);

impl Pool {
    pub fn open(url: &str) -> Result<Self, ApiError> {
        let url = CString::new(url).unwrap();
        let state = Rc::new(State::default());
        ApiError::check(unsafe { pool_init(url.as_ptr(), state.raw.as_ptr()) })?;
        let user_data = Rc::as_ptr(&state).cast_mut().cast();
        ApiError::check(unsafe {
            pool_on_failure(state.raw.get(), Some(handle_failure_report), user_data)
        })?;
        Ok(Self(state))
    }

    pub fn raw(&self) -> *mut asyncpool {
        self.0.raw.get()
    }

    fn enqueue(&self, job: RawJob, on_completion: impl FnOnce() + 'static) -> Result<(), ApiError> {
        let token = NEXT_CALLBACK.replace(NEXT_CALLBACK.get() + 1);
        let user_data = ptr::without_provenance_mut(token);
        ApiError::check(unsafe {
            pool_submit(
                self.raw(),
                job.0.as_mut(),
                Some(handle_completion),
                user_data,
                ptr::null_mut(),
            )
        })?;
        let index = self
            .0
            .accepted_count
            .replace(self.0.accepted_count.get() + 1);
        self.0.pending_count.update(|count| count + 1);
        let state = Rc::downgrade(&self.0);
        let callback = move |result| {
            if let Some(state) = state.upgrade() {
                state.pending_count.update(|count| count - 1);
                state
                    .outcomes
                    .borrow_mut()
                    .push(unsafe { Outcome::read(result, index) });
                on_completion();
            }
        };
        CALLBACKS.with_borrow_mut(|callbacks| callbacks.insert(token, Box::new(callback)));
        Ok(())
    }

    pub fn try_submit(&self, job: &Job) -> Result<(), ApiError> {
        self.enqueue(job.to_c()?, || ())
    }

    #[track_caller]
    pub fn submit(&self, job: Job) {
        self.try_submit(&job).unwrap();
    }

    #[track_caller]
    pub fn submit_all(&self, jobs: impl IntoIterator<Item = Job>) {
        for job in jobs {
            self.submit(job);
        }
    }

    /// Submits a job whose callback submits another.
    pub fn submit_chain(&self, first: Job, second: Job) {
        let pool = self.clone();
        self.enqueue(first.to_c().unwrap(), move || pool.submit(second))
            .unwrap();
    }

    /// Submits a job with no callback.
    pub fn fire_and_forget(&self, job: &Job) -> Result<(), ApiError> {
        let job = job.to_c()?;
        ApiError::check(unsafe {
            pool_submit(
                self.raw(),
                job.0.as_mut(),
                None,
                ptr::null_mut(),
                ptr::null_mut(),
            )
        })
    }

    /// Submits a job with no callback, and returns whether it could be cancelled.
    pub fn submit_and_cancel(&self, job: &Job) -> bool {
        let (job, mut id) = (job.to_c().unwrap(), 0);
        unsafe {
            ApiError::check(pool_submit(
                self.raw(),
                job.0.as_mut(),
                None,
                ptr::null_mut(),
                &mut id,
            ))
            .unwrap();
            pool_cancel(self.raw(), id)
        }
    }

    /// Blocks the worker for 50 ms, so that the jobs submitted next form one batch.
    pub fn block_worker(&self) {
        self.fire_and_forget(&sql!("DO SLEEP(0.05)")).unwrap();
    }

    /// Returns the outcomes delivered since the last call, in callback order.
    pub fn poll(&self) -> Vec<Outcome> {
        if !self.raw().is_null() {
            unsafe { pool_poll(self.raw(), 0) };
        }
        self.0.outcomes.take()
    }

    /// Polls until every job has completed.
    #[track_caller]
    pub fn drain(&self) -> Vec<Outcome> {
        let mut outcomes = self.poll();
        let mut time_without_progress = Duration::ZERO;
        while self.0.pending_count.get() > 0 {
            let started = Instant::now();
            unsafe { pool_wait(self.raw(), 100) };
            // The cap keeps a suspension of the whole machine from counting as a hang.
            time_without_progress += started.elapsed().min(ms(200));
            for outcome in self.poll() {
                outcomes.push(outcome);
                time_without_progress = Duration::ZERO;
            }
            if time_without_progress > TEST_TIMEOUT {
                let last_entries: Vec<_> = self.take_log().into_iter().rev().take(5).collect();
                panic!(
                    "{} jobs did not complete within TEST_TIMEOUT; last log entries: {last_entries:#?}",
                    self.0.pending_count.get()
                );
            }
        }
        outcomes
    }

    #[track_caller]
    fn wait_for_single_outcome(&self) -> Outcome {
        let [outcome] = self
            .drain()
            .try_into()
            .expect("expected exactly one pending job");
        outcome
    }

    /// Queues a job and polls until it has completed.
    #[track_caller]
    pub fn run(&self, job: Job) -> Outcome {
        self.submit(job);
        self.wait_for_single_outcome()
    }

    /// Queues `jobs` so that they form one batch, and polls until they have completed.
    #[track_caller]
    pub fn run_batched(&self, jobs: impl IntoIterator<Item = Job>) -> Vec<Outcome> {
        let jobs: Vec<_> = jobs.into_iter().collect();
        self.block_worker();
        self.submit_all(jobs);
        self.drain()
    }

    pub fn run_blocking(&self, job: Job) -> Result<Outcome, ApiError> {
        let job = job.to_c()?;
        let mut result = ptr::null_mut();
        unsafe {
            ApiError::check(pool_run(self.raw(), job.0.as_mut(), &mut result))?;
            let outcome = Outcome::read(result, 0);
            result_free(result);
            Ok(outcome)
        }
    }

    /// Runs `job` on a connection that is checked out for it.
    pub fn run_checked_out(&self, job: Job) -> Outcome {
        let job = job.to_c().unwrap();
        let (mut connection, mut result) = (ptr::null_mut(), ptr::null_mut());
        unsafe {
            ApiError::check(pool_checkout(self.raw(), &mut connection)).unwrap();
            ApiError::check(pool_connection_run(
                connection.as_mut(),
                job.0.as_mut(),
                &mut result,
            ))
            .unwrap();
            let outcome = Outcome::read(result, 0);
            result_free(result);
            pool_connection_return(connection);
            outcome
        }
    }

    /// Registers a statement with one placeholder.
    pub fn register(&self, sql: &str) -> RegisteredStatement {
        let mut raw = ptr::null_mut();
        ApiError::check(unsafe {
            pool_prepare(self.raw(), sql.as_ptr().cast(), sql.len(), &mut raw)
        })
        .unwrap();
        RegisteredStatement(self.clone(), raw)
    }

    pub fn escape(&self, text: &str) -> String {
        let mut output = vec![0u8; 2 * text.len() + 1];
        let mut length = 0;
        let (input, start) = (text.as_ptr().cast(), output.as_mut_ptr().cast());
        ApiError::check(unsafe {
            pool_escape(
                self.raw(),
                input,
                text.len(),
                start,
                output.len(),
                &mut length,
            )
        })
        .unwrap();
        output.truncate(length);
        String::from_utf8(output).unwrap()
    }

    /// Closes the pool, and returns the status of `pool_close` and the remaining outcomes.
    pub fn close(&self, timeout_ms: u32) -> (asyncpool_status, Vec<Outcome>) {
        let status = unsafe { pool_close(self.raw(), timeout_ms) };
        self.0.raw.take();
        assert_eq!(self.0.pending_count.get(), 0, "jobs that never completed");
        (status, self.poll())
    }

    pub fn remove_failure_callback(&self) {
        ApiError::check(unsafe { pool_on_failure(self.raw(), None, std::ptr::null_mut()) })
            .unwrap();
    }

    /// Returns what the `pool_on_failure` callback has received since the last call.
    pub fn take_failure_reports(&self) -> Vec<Outcome> {
        self.0.failure_reports.take()
    }

    pub fn state(&self) -> asyncpool_state {
        unsafe { pool_state(self.raw()) }
    }

    pub fn stats(&self) -> asyncpool_stats {
        let mut stats = asyncpool_stats::default();
        ApiError::check(unsafe { pool_stats(self.raw(), &mut stats, size_of_val(&stats)) })
            .unwrap();
        stats
    }

    /// `name` is that of an integer metric, without the prefix `asyncpool_`.
    pub fn get_metric(&self, name: &str) -> usize {
        let mut buffer = vec![0; 1 << 16];
        let text = unsafe {
            pool_metrics(self.raw(), buffer.as_mut_ptr(), buffer.len());
            copy_c_string(buffer.as_ptr())
        };
        let line = text
            .lines()
            .find(|line| line.starts_with(&format!("asyncpool_{name}{{")));
        line.unwrap().rsplit(' ').next().unwrap().parse().unwrap()
    }

    /// Removes and returns the pending log entries.
    pub fn take_log(&self) -> Vec<LogEntry> {
        iter::from_fn(|| unsafe {
            let mut entry = MaybeUninit::uninit();
            pool_next_log(self.raw(), entry.as_mut_ptr()).then(|| {
                let entry = entry.assume_init();
                LogEntry {
                    event: entry.event,
                    errno: entry.mysql_errno,
                    message: copy_c_string(entry.message),
                }
            })
        })
        .collect()
    }

    /// Removes the pending log entries, and returns their state change events.
    pub fn take_state_changes(&self) -> Vec<i32> {
        let changes = [
            ASYNCPOOL_EVENT_UP,
            ASYNCPOOL_EVENT_DOWN,
            ASYNCPOOL_EVENT_READ_ONLY,
        ];
        let events = self.take_log().into_iter().map(|entry| entry.event);
        events.filter(|event| changes.contains(event)).collect()
    }
}

pub struct RegisteredStatement(Pool, *mut asyncpool_statement);

impl RegisteredStatement {
    #[track_caller]
    pub fn run(&self, param: impl Into<Param>) -> Outcome {
        let job = RawJob::with_registered(unsafe { &*self.1 }, param.into());
        self.0.enqueue(job, || ()).unwrap();
        self.0.wait_for_single_outcome()
    }
}

impl Drop for RegisteredStatement {
    fn drop(&mut self) {
        unsafe { pool_statement_free(self.1) };
    }
}
