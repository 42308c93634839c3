//! Jobs, tables and a server for the unit tests of plans.

use std::time::Instant;

use super::{
    ServerProfile,
    batch::StatementId,
    catalog::{AutoIncrement, Catalog, Column, ColumnType, Index, TableInfo, TableRequest},
    classify::{JobPlan, StatementCache},
    command::PlannedStatement,
    task::{PartialRowMode, Task},
};
use crate::job::{Job, Param};

pub fn create_server() -> ServerProfile {
    ServerProfile {
        session_number: 1,
        is_mariadb: true,
        is_pipelined: true,
        allows_grouping: true,
        auto_increment_step: Some(1),
        max_packet_bytes: 1 << 20,
        ..ServerProfile::default()
    }
}

/// A table whose properties follow from its name.
pub fn create_table(request: TableRequest) -> TableInfo {
    let name = String::from_utf8_lossy(&request.name).into_owned();
    let is_plain = !["myisam", "view"].contains(&&*name);
    let is_auto = name.starts_with("auto");
    let columns = ["id", "k", "v"]
        .into_iter()
        .skip(usize::from(!is_auto))
        .map(|name| Column {
            name: name.into(),
            data_type: ColumnType::parse("int", ""),
            is_generated: name == "id",
            is_derived: false,
        });
    let create_index = |name: &str, column| Index {
        name: name.into(),
        columns: vec![column],
        is_unique: true,
        is_primary: column == 0,
        is_plain: true,
    };
    let indexes = [
        Some(create_index("PRIMARY", 0)),
        (name == "auto_unique").then(|| create_index("k", 1)),
    ];
    TableInfo {
        is_transactional: name != "myisam",
        is_plain,
        is_innodb: is_plain,
        check_id: is_plain.then_some(0),
        columns: columns.collect(),
        indexes: indexes.into_iter().flatten().collect(),
        auto_increment: is_auto.then(|| AutoIncrement {
            column_name: "id".into(),
            column_index: Some(0),
            allows_merging: name != "auto_unique",
        }),
        is_view: name == "view",
        canonical_name: name,
        request,
        ..TableInfo::default()
    }
}

pub fn create_job(transaction: bool, statements: &[impl AsRef<str>]) -> Job {
    let mut job = Job::default();
    job.transaction = transaction;
    for sql in statements {
        job.add(sql.as_ref().as_bytes(), &[], |()| Ok(Param::Null), false)
            .unwrap();
    }
    job
}

pub fn create_task(job: &Job, number: u64, accepted: Instant) -> Task<'_> {
    Task {
        job,
        number,
        accepted,
        observed: true,
        partial_row_mode: PartialRowMode::Wait,
    }
}

pub fn create_job_plan(job: &Job) -> JobPlan {
    let (mut cache, mut catalog) = (StatementCache::default(), Catalog::default());
    let statements = job.statements().map(|statement| {
        loop {
            match cache.classify(statement, &mut catalog, create_server().dialect) {
                Ok(classified) => break classified,
                Err(request) => catalog.insert_table(create_table(request), Instant::now()),
            }
        }
    });
    JobPlan::new(job, statements.collect(), &[])
}

/// Calls `test` with the statements of one batch job.
pub fn with_planned_statements<T>(
    statements: &[&str],
    test: impl FnOnce(&[PlannedStatement]) -> T,
) -> T {
    let job = create_job(false, statements);
    let (plan, task) = (create_job_plan(&job), create_task(&job, 1, Instant::now()));
    let planned = (0..job.len()).map(|statement_index| PlannedStatement {
        id: StatementId {
            job_index: 0,
            statement_index,
        },
        task: &task,
        statement: job.statement(statement_index),
        classified: &plan.statements[statement_index],
        may_merge: true,
        may_reorder: true,
    });
    test(&planned.collect::<Vec<_>>())
}
