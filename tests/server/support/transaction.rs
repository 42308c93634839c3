//! A safe wrapper of interactive transactions and futures.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr;

use ::asyncpool::ffi::*;

use super::{ApiError, Job, Outcome, Pool, RawJob, TEST_TIMEOUT, sql};

pub struct Future {
    raw: *mut asyncpool_future,
    pub job_id: u64,
}

impl Future {
    pub fn is_ready(&self) -> bool {
        pool_future_ready(unsafe { self.raw.as_ref() })
    }

    #[track_caller]
    pub fn wait(self) -> Outcome {
        let (future, mut result) = (unsafe { self.raw.as_ref() }, ptr::null_mut());
        ApiError::check(pool_future_wait(future, TEST_TIMEOUT.as_millis() as u32)).unwrap();
        unsafe {
            ApiError::check(pool_future_take(future, &mut result)).unwrap();
            let outcome = Outcome::read(result, 0);
            result_free(result);
            outcome
        }
    }
}

impl Drop for Future {
    fn drop(&mut self) {
        unsafe { pool_future_free(self.raw) };
    }
}

type Callback = Box<dyn FnOnce(Outcome)>;

unsafe extern "C" fn invoke_callback(result: *mut asyncpool_result, callback: *mut c_void) {
    unsafe { Box::from_raw(callback.cast::<Callback>())(Outcome::read(result, 0)) }
}

impl Pool {
    pub fn begin_transaction(&self, owner: u64) -> Transaction {
        let mut raw = ptr::null_mut();
        ApiError::check(unsafe { pool_begin_transaction(self.raw(), owner, &mut raw) }).unwrap();
        Transaction(self.clone(), raw)
    }

    fn submit_raw_future(&self, job: RawJob) -> Result<Future, ApiError> {
        let (mut raw, mut job_id) = (ptr::null_mut(), 0);
        let status =
            unsafe { pool_submit_future(self.raw(), job.0.as_mut(), &mut raw, &mut job_id) };
        ApiError::check(status).map(|()| Future { raw, job_id })
    }

    pub fn submit_future(&self, job: Job) -> Future {
        self.submit_raw_future(job.to_c().unwrap()).unwrap()
    }

    pub fn cancel(&self, job_id: u64) -> bool {
        unsafe { pool_cancel(self.raw(), job_id) }
    }

    /// Submits a job of `owner` that has no callback.
    pub fn submit_owned(&self, job: Job, owner: u64) {
        let (job, null) = (job.to_c().unwrap(), ptr::null_mut());
        let status = unsafe {
            pool_submit_owned(
                self.raw(),
                job.0.as_mut(),
                owner,
                None,
                null,
                None,
                null.cast(),
            )
        };
        ApiError::check(status).unwrap();
    }

    pub fn drop_owner(&self, owner: u64) -> usize {
        unsafe { pool_drop_owner(self.raw(), owner) }
    }
}

pub struct Transaction(Pool, *mut asyncpool_transaction);

impl Transaction {
    fn create_job(&self, job: Job) -> RawJob {
        let job = job.to_c().unwrap();
        let status = unsafe { pool_job_set_transaction(job.0.as_mut(), self.1.as_ref()) };
        ApiError::check(status).unwrap();
        job
    }

    pub fn try_submit(&self, job: Job) -> Result<Future, ApiError> {
        self.0.submit_raw_future(self.create_job(job))
    }

    #[track_caller]
    pub fn submit(&self, job: Job) -> Future {
        self.try_submit(job).unwrap()
    }

    /// `callback` runs in [`Pool::poll`].
    pub fn submit_with_callback(&self, job: Job, callback: impl FnOnce(Outcome) + 'static) {
        let (pool, job) = (self.0.raw(), self.create_job(job));
        let data = Box::into_raw(Box::<Callback>::new(Box::new(callback))).cast();
        let status = unsafe {
            pool_submit(
                pool,
                job.0.as_mut(),
                Some(invoke_callback),
                data,
                ptr::null_mut(),
            )
        };
        ApiError::check(status).unwrap();
    }

    #[track_caller]
    pub fn run(&self, job: Job) -> Outcome {
        self.submit(job).wait()
    }

    #[track_caller]
    pub fn commit(&self) -> Outcome {
        self.run(sql!("COMMIT"))
    }

    pub fn restart(&self) -> bool {
        pool_transaction_restart(unsafe { self.1.as_ref() })
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        unsafe { pool_transaction_free(self.1) };
    }
}
