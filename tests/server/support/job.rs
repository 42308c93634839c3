//! Jobs as plain data, so that one can be submitted again or run through the `mysql` crate.

#![allow(unsafe_code)]

use std::{ptr, slice};

use ::asyncpool::ffi::*;

use super::ApiError;

#[derive(Clone, Debug, PartialEq)]
pub enum Param {
    Null,
    Int(i64),
    Double(f64),
    Text(String),
    Blob(Vec<u8>),
}

impl From<i32> for Param {
    fn from(number: i32) -> Self {
        Self::Int(number.into())
    }
}

impl From<usize> for Param {
    fn from(number: usize) -> Self {
        Self::Int(number as i64)
    }
}

impl From<f64> for Param {
    fn from(number: f64) -> Self {
        Self::Double(number)
    }
}

impl From<&str> for Param {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<Vec<u8>> for Param {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Blob(bytes)
    }
}

impl Param {
    fn to_c(&self) -> asyncpool_value {
        let (kind, integer, real, bytes) = match self {
            Self::Null => (ASYNCPOOL_TYPE_NULL, 0, 0.0, &[][..]),
            Self::Int(number) => (ASYNCPOOL_TYPE_INT, *number, 0.0, &[][..]),
            Self::Double(number) => (ASYNCPOOL_TYPE_DOUBLE, 0, *number, &[][..]),
            Self::Text(text) => (ASYNCPOOL_TYPE_TEXT, 0, 0.0, text.as_bytes()),
            Self::Blob(bytes) => (ASYNCPOOL_TYPE_BLOB, 0, 0.0, &bytes[..]),
        };
        asyncpool_value {
            kind,
            reserved: 0,
            integer,
            real,
            data: bytes.as_ptr().cast(),
            length: bytes.len(),
        }
    }

    unsafe fn from_c(value: &asyncpool_value) -> Self {
        let bytes = || unsafe { slice::from_raw_parts(value.data.cast(), value.length) }.to_vec();
        match value.kind {
            ASYNCPOOL_TYPE_NULL => Self::Null,
            ASYNCPOOL_TYPE_INT => Self::Int(value.integer),
            ASYNCPOOL_TYPE_DOUBLE => Self::Double(value.real),
            ASYNCPOOL_TYPE_TEXT => Self::Text(String::from_utf8(bytes()).unwrap()),
            ASYNCPOOL_TYPE_BLOB => Self::Blob(bytes()),
            other => panic!("unsupported parameter type {other}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Statement {
    pub sql: String,
    pub params: Vec<Param>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Job {
    pub statements: Vec<Statement>,
    flags: u32,
    keys: [u64; 2],
    timeout_ms: u32,
    /// Pairs of a statement index and its expected row count.
    expected_row_counts: Vec<(usize, u64)>,
    label: String,
}

/// Creates a job of one statement: `sql!("SELECT ?, ?", 1, "a")`.
macro_rules! sql {
    ($sql:expr $(, $param:expr)* $(,)?) => {
        $crate::support::Job::single($sql, vec![$($param.into()),*])
    };
}
pub(crate) use sql;

impl Job {
    pub fn single(sql: impl Into<String>, params: Vec<Param>) -> Self {
        let sql = sql.into();
        Self {
            statements: vec![Statement { sql, params }],
            ..Self::default()
        }
    }

    pub fn batch(jobs: impl IntoIterator<Item = Self>) -> Self {
        Self {
            statements: jobs.into_iter().flat_map(|job| job.statements).collect(),
            ..Self::default()
        }
    }

    pub fn transaction(jobs: impl IntoIterator<Item = Self>) -> Self {
        Self {
            flags: ASYNCPOOL_JOB_TRANSACTION,
            ..Self::batch(jobs)
        }
    }

    pub fn is_transaction(&self) -> bool {
        self.flags & ASYNCPOOL_JOB_TRANSACTION != 0
    }

    pub fn binary(mut self) -> Self {
        self.flags |= ASYNCPOOL_JOB_BINARY;
        self
    }

    pub fn keys(self, first: usize, second: usize) -> Self {
        let keys = [first as u64, second as u64];
        Self { keys, ..self }
    }

    pub fn timeout_ms(self, timeout_ms: u32) -> Self {
        Self { timeout_ms, ..self }
    }

    pub fn expect_rows(mut self, statement_index: usize, row_count: u64) -> Self {
        self.expected_row_counts.push((statement_index, row_count));
        self
    }

    pub fn label(self, label: &str) -> Self {
        Self {
            label: label.into(),
            ..self
        }
    }

    pub fn to_c(&self) -> Result<RawJob, ApiError> {
        let raw = RawJob(pool_job_new());
        let job = || unsafe { raw.0.as_mut() };
        for (index, Statement { sql, params }) in self.statements.iter().enumerate() {
            let values: Vec<_> = params.iter().map(Param::to_c).collect();
            let text = sql.as_ptr().cast();
            ApiError::check(unsafe {
                pool_job_add(job(), text, sql.len(), values.as_ptr(), values.len())
            })?;
            for (_, row_count) in self
                .expected_row_counts
                .iter()
                .filter(|pair| pair.0 == index)
            {
                ApiError::check(pool_job_expect_rows(job(), *row_count))?;
            }
        }
        ApiError::check(unsafe {
            pool_job_set_label(job(), self.label.as_ptr().cast(), self.label.len())
        })?;
        ApiError::check(pool_job_set_flags(job(), self.flags))?;
        ApiError::check(pool_job_set_keys(job(), self.keys[0], self.keys[1]))?;
        ApiError::check(pool_job_set_timeout(job(), self.timeout_ms))?;
        Ok(raw)
    }
}

pub struct RawJob(pub *mut asyncpool_job);

impl RawJob {
    pub fn with_registered(statement: &asyncpool_statement, param: Param) -> Self {
        let raw = Self(pool_job_new());
        let status =
            unsafe { pool_job_add_statement(raw.0.as_mut(), Some(statement), &param.to_c(), 1) };
        ApiError::check(status).unwrap();
        raw
    }

    pub fn to_job(&self) -> Option<Job> {
        let job = Some(unsafe { self.0.as_ref() }?);
        let statement = |index| unsafe {
            let mut length = 0;
            let text = pool_job_sql(job, index, &mut length);
            let count = pool_job_params(job, index, ptr::null_mut(), 0);
            let mut values = vec![Param::Null.to_c(); count];
            pool_job_params(job, index, values.as_mut_ptr(), count);
            Statement {
                sql: String::from_utf8_lossy(slice::from_raw_parts(text.cast(), length)).into(),
                params: values.iter().map(|value| Param::from_c(value)).collect(),
            }
        };
        Some(Job {
            statements: (0..pool_job_size(job)).map(statement).collect(),
            flags: pool_job_flags(job),
            keys: [pool_job_key(job, 0), pool_job_key(job, 1)],
            timeout_ms: 0,
            expected_row_counts: (0..pool_job_size(job))
                .filter_map(|index| {
                    Some((
                        index,
                        pool_job_get_expected_rows(job, index).try_into().ok()?,
                    ))
                })
                .collect(),
            label: unsafe {
                let mut length = 0;
                let text = pool_job_get_label(job, &mut length);
                String::from_utf8(slice::from_raw_parts(text.cast(), length).into()).unwrap()
            },
        })
    }
}

impl Drop for RawJob {
    fn drop(&mut self) {
        unsafe { pool_job_free(self.0) };
    }
}
