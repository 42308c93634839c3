//! The state of the jobs that a connection executes together. Replies are stored in any order, and
//! jobs complete in submission order.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use super::task::Task;
use crate::{
    error::Error,
    result::{Outcome, Reply},
    time::to_optional_timeout,
};

/// A job that reaches the head of a pipeline at its deadline may have its reply in transit.
const MIN_REPLY_TIMEOUT: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct StatementId {
    pub job_index: usize,
    pub statement_index: usize,
}

#[derive(Default)]
pub struct StatementState {
    reply: Option<Reply>,
    /// It was sent in an attempt that failed, and took effect if it was not transactional after all.
    pub was_sent: bool,
    /// Its unit must be the only one of its segment, to learn its own outcome.
    pub must_run_isolated: bool,
    pub rewrite_disabled: bool,
}

struct JobState {
    /// The index of its first statement in [`Batch::statements`].
    offset: usize,
    pending_count: usize,
    /// Time that it lost to later jobs.
    deadline_extension: Duration,
    /// Set if it failed as a whole.
    outcome: Option<Box<Outcome>>,
}

pub struct Batch<'a> {
    pub tasks: &'a [Task<'a>],
    jobs: Vec<JobState>,
    statements: Vec<StatementState>,
    head: StatementId,
    completed_job_count: usize,
    stored_row_bytes: usize,
    /// The rows that an open group holds.
    pub uncommitted_row_bytes: usize,
}

impl<'a> Batch<'a> {
    pub fn new(tasks: &'a [Task<'a>]) -> Self {
        let mut statement_count = 0;
        let jobs = tasks.iter().map(|task| {
            statement_count += task.job.len();
            JobState {
                offset: statement_count - task.job.len(),
                pending_count: task.job.len(),
                deadline_extension: Duration::ZERO,
                outcome: None,
            }
        });
        let jobs = jobs.collect();
        Self {
            tasks,
            jobs,
            statements: (0..statement_count)
                .map(|_| StatementState::default())
                .collect(),
            head: StatementId::default(),
            completed_job_count: 0,
            stored_row_bytes: 0,
            uncommitted_row_bytes: 0,
        }
    }

    /// The first statement without a result.
    pub fn get_head(&self) -> Option<StatementId> {
        (self.head.job_index < self.tasks.len()).then_some(self.head)
    }

    pub fn get_state(&self, id: StatementId) -> &StatementState {
        &self.statements[self.jobs[id.job_index].offset + id.statement_index]
    }

    pub fn get_state_mut(&mut self, id: StatementId) -> &mut StatementState {
        &mut self.statements[self.jobs[id.job_index].offset + id.statement_index]
    }

    pub fn is_complete(&self, id: StatementId) -> bool {
        self.jobs[id.job_index].pending_count == 0 || self.get_state(id).reply.is_some()
    }

    /// The final error of a statement whose job has not been popped.
    pub fn get_error(&self, id: StatementId) -> Option<&Error> {
        let reply = match &self.jobs[id.job_index].outcome {
            Some(outcome) => outcome.replies.get(id.statement_index),
            None => self.get_state(id).reply.as_ref(),
        };
        reply?.error.as_ref()
    }

    /// The statements of the unit that contains `id`.
    pub fn get_unit(&self, id: StatementId) -> impl Iterator<Item = StatementId> + Clone + use<> {
        let job = self.tasks[id.job_index].job;
        let indexes = if job.transaction {
            0..job.len()
        } else {
            id.statement_index..id.statement_index + 1
        };
        indexes.map(move |statement_index| StatementId {
            statement_index,
            ..id
        })
    }

    /// The first statement of the first incomplete unit after the one that contains `id`.
    pub fn find_next_unit(&self, mut id: StatementId) -> Option<StatementId> {
        loop {
            let job = self.tasks[id.job_index].job;
            id.statement_index += 1;
            if job.transaction || id.statement_index == job.len() {
                (id.job_index, id.statement_index) = (id.job_index + 1, 0);
            }
            if id.job_index == self.tasks.len() {
                return None;
            }
            if !self.is_complete(id) {
                return Some(id);
            }
        }
    }

    /// The deadline that the job's own timeout sets.
    pub fn get_deadline(&self, job_index: usize) -> Option<Instant> {
        Some(self.tasks[job_index].get_deadline()? + self.jobs[job_index].deadline_extension)
    }

    /// When the job must be stopped if the server starts on it `now`.
    pub fn get_reply_deadline(
        &self,
        job_index: usize,
        default_timeout: Duration,
        now: Instant,
    ) -> Option<Instant> {
        get_reply_deadline(self.get_deadline(job_index), default_timeout, now)
    }

    pub fn update_deadline_extensions(
        &mut self,
        job_indexes: Range<usize>,
        update: impl Fn(Duration) -> Duration,
    ) {
        for job in &mut self.jobs[job_indexes] {
            job.deadline_extension = update(job.deadline_extension);
        }
    }

    /// The memory of rows that were received and are not delivered yet.
    pub fn get_row_bytes(&self) -> usize {
        self.stored_row_bytes + self.uncommitted_row_bytes
    }

    /// Stores a final reply. A transaction's replies must all be stored, or none.
    pub fn store_reply(&mut self, id: StatementId, reply: Reply) {
        self.stored_row_bytes += reply.row_bytes();
        self.get_state_mut(id).reply = Some(reply);
        self.jobs[id.job_index].pending_count -= 1;
        self.advance_head();
    }

    /// Completes a job of which no reply is stored.
    pub fn store_outcome(&mut self, job_index: usize, outcome: Outcome) {
        let job = &mut self.jobs[job_index];
        (job.pending_count, job.outcome) = (0, Some(Box::new(outcome)));
        self.advance_head();
    }

    /// Fails the unit that contains `id`, and reports that statement as the cause if `is_cause`.
    pub fn fail_unit(&mut self, id: StatementId, is_cause: bool, error: Error) {
        let job = self.tasks[id.job_index].job;
        if self.is_complete(id) {
            return;
        }
        if job.transaction {
            let cause = is_cause.then_some(id.statement_index);
            self.store_outcome(id.job_index, Outcome::failed(job, cause, error));
        } else {
            self.store_reply(id, error.into());
        }
    }

    /// Fails every statement of the job that has no result yet.
    pub fn fail_job(&mut self, job_index: usize, error: &Error) {
        for statement_index in 0..self.tasks[job_index].job.len() {
            self.fail_unit(
                StatementId {
                    job_index,
                    statement_index,
                },
                false,
                error.clone(),
            );
        }
    }

    /// Keeps the reads that the host has cancelled from being sent, or sent again.
    pub fn fail_cancelled_jobs(&mut self) {
        for job_index in self.head.job_index..self.tasks.len() {
            if self.tasks[job_index].job.cancellation.is_cancelled() {
                self.fail_job(job_index, &Error::interrupted());
            }
        }
    }

    fn advance_head(&mut self) {
        while let Some(head) = self.get_head().filter(|head| self.is_complete(*head)) {
            self.head = match self.jobs[head.job_index].pending_count {
                0 => StatementId {
                    job_index: head.job_index + 1,
                    statement_index: 0,
                },
                _ => StatementId {
                    statement_index: head.statement_index + 1,
                    ..head
                },
            };
        }
    }

    /// Returns each job once, when it and all jobs before it are complete.
    pub fn pop_completed_job(&mut self) -> Option<(usize, Outcome)> {
        let job_index = self.completed_job_count;
        if job_index == self.head.job_index {
            return None;
        }
        self.completed_job_count += 1;
        let job = &mut self.jobs[job_index];
        if let Some(outcome) = job.outcome.take() {
            return Some((job_index, *outcome));
        }
        let states = &mut self.statements[job.offset..][..self.tasks[job_index].job.len()];
        let replies = states.iter_mut().map(|state| {
            let reply = state.reply.take().expect("the job is complete");
            self.stored_row_bytes -= reply.row_bytes();
            reply
        });
        Some((job_index, Outcome::from_replies(replies.collect())))
    }
}

/// When a job with this `deadline` of its own must be stopped if the server starts on it `now`.
pub fn get_reply_deadline(
    deadline: Option<Instant>,
    default_timeout: Duration,
    now: Instant,
) -> Option<Instant> {
    match deadline {
        Some(deadline) => Some(deadline.max(now + MIN_REPLY_TIMEOUT)),
        None => to_optional_timeout(default_timeout).map(|timeout| now + timeout),
    }
}
