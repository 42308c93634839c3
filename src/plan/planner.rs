//! Selects the next *segment* of a batch: reads that are pipelined together, a group of writes that
//! share a transaction, or one job that executes sequentially.
//!
//! A read between the writes of a group is *deferred*: it stays in the batch, and runs after the
//! COMMIT. If a later write could affect it, the group's reads run inside its transaction instead,
//! which is then SERIALIZABLE. Where that is not possible, the group ends before that write.

use std::{sync::Arc, time::Instant};

use foldhash::HashMap;
use smallvec::SmallVec;

use super::{
    ServerProfile,
    access::{AccessSet, ConflictTracker},
    batch::{Batch, StatementId},
    catalog::{Catalog, TableInfo, TableRequest},
    classify::{ClassifiedStatement, ExecutionMode, JobPlan, StatementCache, StatementClass},
    command::PlannedStatement,
    cost::{CostModel, FREQUENT_READ_COUNT, GroupSize},
    reads::MIN_SPAN_LENGTH,
    rejection::Rejection,
    task::PartialRowMode,
};
use crate::{fault_injection::is_safeguard_disabled, job::Job};

pub enum Segment<'a> {
    Reads(Vec<PlannedStatement<'a>>),
    /// With the tables of the reads between its writes.
    WriteGroup(Vec<PlannedStatement<'a>>, Vec<Arc<TableInfo>>),
    /// The job at the head.
    Sequential(&'a JobPlan),
    LoadTable(TableRequest),
    Reject(Rejection),
}

pub struct PlanInput<'a, 'b> {
    pub batch: &'b Batch<'a>,
    pub statement_cache: &'b mut StatementCache,
    pub catalog: &'b mut Catalog,
    pub costs: &'b CostModel,
    pub server: &'b ServerProfile,
    pub setup_variables: &'b [String],
    pub is_batching_enabled: bool,
    pub is_rewriting_enabled: bool,
    pub now: Instant,
}

impl PlanInput<'_, '_> {
    fn allows_grouping(&self) -> bool {
        self.is_batching_enabled && self.server.allows_grouping
    }

    fn allows_rewriting(&self) -> bool {
        self.allows_grouping() && self.is_rewriting_enabled
    }

    fn allows_locking_reads(&self) -> bool {
        self.server.allows_locking_reads && self.costs.allows_locking_reads(self.now)
    }
}

/// Keeps job plans between segments, so that planning a batch takes linear time.
#[derive(Default)]
pub struct Planner {
    /// By job index, from `first_job_index`. Planning never looks past a sequential job, which may
    /// change the schema.
    plans: Vec<JobPlan>,
    first_job_index: usize,
    /// The statements of the next job before one whose table must be loaded. There may be hundreds.
    partial_plan: SmallVec<Arc<ClassifiedStatement>, 1>,
    catalog_generation: Option<u64>,
}

impl Planner {
    pub fn plan_next_segment<'p, 'a: 'p>(
        &'p mut self,
        head: StatementId,
        input: &mut PlanInput<'a, '_>,
    ) -> Segment<'p> {
        let end = self.first_job_index + self.plans.len();
        if self.catalog_generation != Some(input.catalog.generation) || head.job_index > end {
            *self = Self {
                first_job_index: head.job_index,
                catalog_generation: Some(input.catalog.generation),
                ..Self::default()
            };
        }
        if let Err(request) = self.plan_jobs_through(head.job_index, input) {
            return Segment::LoadTable(request);
        }
        if self.get_plan(head).mode != ExecutionMode::Batched {
            let plan = self.get_plan(head);
            return match &plan.mode {
                ExecutionMode::Rejected(rejection) => Segment::Reject(rejection.clone()),
                _ => Segment::Sequential(plan),
            };
        }
        if !self.is_read(head, input.batch) {
            let (units, read_tables) = self.select_writes(head, input);
            let ids = units
                .into_iter()
                .flat_map(|unit| input.batch.get_unit(unit));
            return Segment::WriteGroup(
                ids.map(|id| self.plan_statement(id, input)).collect(),
                read_tables,
            );
        }
        if let Some(request) = find_table_to_load(&self.plan_statement(head, input), input) {
            // The read was planned without that table.
            input.catalog.generation += 1;
            return Segment::LoadTable(request.clone());
        }
        let ids = self.select_reads(head, input);
        Segment::Reads(
            ids.into_iter()
                .map(|id| self.plan_statement(id, input))
                .collect(),
        )
    }

    fn plan_statement<'p, 'a: 'p>(
        &'p self,
        id: StatementId,
        input: &PlanInput<'a, '_>,
    ) -> PlannedStatement<'p> {
        let (task, classified, state) = (
            &input.batch.tasks[id.job_index],
            self.get_statement(id),
            input.batch.get_state(id),
        );
        let key = (classified.info.fingerprint, task.observed);
        // A job's timeout is measured from its turn in the submitted order.
        let mut may_reorder = task.job.timeout.is_none();
        let mut may_rewrite = input.allows_rewriting() && !state.rewrite_disabled;
        if classified.tables.is_empty() {
            may_reorder &= !(task.job.transaction || state.was_sent || state.must_run_isolated)
                && !matches!(task.partial_row_mode, PartialRowMode::Stream(_))
                && classified.get_known_tables().is_some()
                && input.costs.is_fast_read(key);
            may_rewrite &= may_reorder;
        }
        PlannedStatement {
            id,
            task,
            statement: task.job.statement(id.statement_index),
            classified,
            may_merge: may_rewrite
                && input.costs.allows_rewrite(key)
                && task
                    .job
                    .get_expected_row_count(id.statement_index)
                    .is_none(),
            may_reorder: may_rewrite && may_reorder,
        }
    }

    fn get_plan(&self, id: StatementId) -> &JobPlan {
        &self.plans[id.job_index - self.first_job_index]
    }

    fn get_statement(&self, id: StatementId) -> &ClassifiedStatement {
        &self.get_plan(id).statements[id.statement_index]
    }

    fn plan_jobs_through(
        &mut self,
        job_index: usize,
        input: &mut PlanInput,
    ) -> Result<(), TableRequest> {
        while self.first_job_index + self.plans.len() <= job_index {
            let job: &Job = input.batch.tasks[self.first_job_index + self.plans.len()].job;
            self.partial_plan
                .reserve_exact(job.len() - self.partial_plan.len());
            for index in self.partial_plan.len()..job.len() {
                let (cache, dialect) = (&mut *input.statement_cache, input.server.dialect);
                self.partial_plan.push(cache.classify(
                    job.statement(index),
                    input.catalog,
                    dialect,
                )?);
            }
            let statements = std::mem::take(&mut self.partial_plan);
            self.plans
                .push(JobPlan::new(job, statements, input.setup_variables));
        }
        Ok(())
    }

    fn is_read(&self, unit: StatementId, batch: &Batch) -> bool {
        !batch.tasks[unit.job_index].job.transaction
            && self.get_statement(unit).class == StatementClass::Read
    }

    /// The unit after `unit`, if it can share a segment with others.
    fn find_next_unit(&mut self, unit: StatementId, input: &mut PlanInput) -> Option<StatementId> {
        let unit = input.batch.find_next_unit(unit)?;
        // A table is loaded only for the job at the head, so that it delays no earlier job.
        self.plan_jobs_through(unit.job_index, input).ok()?;
        let has_time = input
            .batch
            .get_deadline(unit.job_index)
            .is_none_or(|deadline| input.now < deadline);
        (has_time && self.get_plan(unit).mode == ExecutionMode::Batched).then_some(unit)
    }

    /// The read at `head`, and the following ones that can share its round.
    fn select_reads(&mut self, head: StatementId, input: &mut PlanInput) -> Vec<StatementId> {
        let (batch, mut ids) = (input.batch, vec![head]);
        let (mut span_length, mut execution_counts) = (0, HashMap::default());
        while !batch.get_state(head).must_run_isolated
            && let Some(id) = self.find_next_unit(ids[ids.len() - 1], input)
        {
            let (planned, state) = (self.plan_statement(id, input), batch.get_state(id));
            // Reads that are sent again share a read-only transaction.
            if !self.is_read(id, batch)
                || state.must_run_isolated
                || state.was_sent != batch.get_state(head).was_sent
                || (span_length >= MIN_SPAN_LENGTH && !planned.may_reorder)
                || find_table_to_load(&planned, input).is_some()
            {
                break;
            }
            // Once these have run, the rest can be merged.
            let template = planned.classified.template.as_ref();
            if let Some(template) = template
                .filter(|template| template.needs_execution() && may_optimize_read(&planned, input))
            {
                let count = execution_counts.entry(Arc::as_ptr(template)).or_insert(0);
                *count += 1;
                if *count > FREQUENT_READ_COUNT {
                    break;
                }
            }
            span_length = if planned.may_reorder {
                span_length + 1
            } else {
                0
            };
            ids.push(id);
        }
        ids
    }

    /// The unit at `head` and the following ones that can share its transaction, and the tables of
    /// the reads between them.
    fn select_writes(
        &mut self,
        head: StatementId,
        input: &mut PlanInput,
    ) -> (Vec<StatementId>, Vec<Arc<TableInfo>>) {
        let (batch, mut units, mut read_tables) = (input.batch, Vec::new(), Vec::new());
        let (mut write_size, mut total_size) = (GroupSize::default(), GroupSize::default());
        let (mut reads, mut last_read_job_index) = (ConflictTracker::default(), None);
        let (mut may_lock_reads, mut locks_reads) = (input.allows_locking_reads(), false);
        // The lengths of `units` and `read_tables` at the last write.
        let (mut next_unit, mut lengths) = (Some(head), (0, 0));
        while let Some(unit) = next_unit {
            let is_read = self.is_read(unit, batch);
            // The complete statements of a job stay a prefix of it, so that it can be resumed.
            let mut has_conflict = locks_reads || last_read_job_index == Some(unit.job_index);
            let (mut must_be_first, mut is_isolated) = (!input.allows_grouping(), false);
            for id in batch.get_unit(unit) {
                let (task, classified) = (&batch.tasks[id.job_index], self.get_statement(id));
                let key = (classified.info.fingerprint, task.observed);
                let byte_count = task.job.statement(id.statement_index).size();
                let size = input.costs.estimate_size(key, byte_count);
                total_size += size;
                may_lock_reads &= classified.allows_serializable(task.job);
                if is_read {
                    continue;
                }
                write_size += size;
                is_isolated |=
                    batch.get_state(id).must_run_isolated || classified.requires_isolation;
                must_be_first |= classified.starts_group;
                if !has_conflict
                    && !read_tables.is_empty()
                    && !is_safeguard_disabled("deferred_read_conflict")
                {
                    has_conflict = AccessSet::new(&self.plan_statement(id, input))
                        .is_none_or(|accesses| reads.find_last_conflict(&accesses) > 0);
                }
            }
            units.push(unit);
            if is_read {
                let planned = self.plan_statement(unit, input);
                let Some(accesses) = AccessSet::new(&planned) else {
                    break;
                };
                reads.insert(&accesses, 1);
                last_read_job_index = Some(unit.job_index);
                let tables = planned.classified.get_known_tables();
                read_tables.extend(tables.into_iter().flatten().cloned());
            } else {
                let size = if has_conflict { total_size } else { write_size };
                must_be_first |= is_isolated
                    || (has_conflict && !may_lock_reads)
                    || !input.costs.is_within_limits(size);
                if must_be_first && unit != head {
                    break;
                }
                (lengths, locks_reads) = ((units.len(), read_tables.len()), has_conflict);
                if is_isolated {
                    break;
                }
            }
            next_unit = self.find_next_unit(unit, input);
        }
        units.truncate(lengths.0);
        read_tables.truncate(lengths.1);
        // Either all reads are deferred or none, so that they see other clients' commits in order.
        units.retain(|unit| locks_reads || !self.is_read(*unit, batch));
        (units, read_tables)
    }
}

/// A lone statement has nothing to be merged with or deferred past.
fn may_optimize_read(planned: &PlannedStatement, input: &PlanInput) -> bool {
    input.allows_rewriting()
        && planned.task.job.timeout.is_none()
        && !input.batch.get_state(planned.id).was_sent
        && (input.batch.tasks.len() > 1 || planned.task.job.len() >= MIN_SPAN_LENGTH)
}

fn find_table_to_load<'a>(
    planned: &PlannedStatement<'a>,
    input: &PlanInput,
) -> Option<&'a TableRequest> {
    let request = planned
        .classified
        .template
        .as_ref()?
        .missing_table
        .as_ref()?;
    (may_optimize_read(planned, input) && input.costs.is_frequent_read(planned.get_cost_key()))
        .then_some(request)
}
