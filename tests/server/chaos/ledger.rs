//! The chaos test's jobs, and the comparison of the stored data with their reported outcomes.

use std::collections::HashMap;

use fastrand::Rng;

use crate::support::*;

pub const SCHEMA: &str = "
    CREATE TABLE account (id INT PRIMARY KEY, gold BIGINT NOT NULL, history_hash BIGINT NOT NULL);
    INSERT INTO account VALUES (1,0,0), (2,0,0), (3,0,0), (4,0,0), (5,0,0), (6,0,0), (7,0,0);
    CREATE TABLE journal (id BIGINT AUTO_INCREMENT PRIMARY KEY, job INT NOT NULL, part INT NOT NULL);
    CREATE PROCEDURE insert_journal_row(job INT) INSERT INTO journal (job, part) VALUES (job, 0)";

/// Queued jobs use the accounts 1 to this number as their keys. Blocking calls use the next
/// account.
const QUEUED_ACCOUNT_COUNT: usize = 6;
const MODULUS: i64 = 1_000_000_007;

/// Which jobs a run includes in addition to those that must always succeed.
#[derive(Clone, Copy, PartialEq)]
pub enum JobMix {
    Basic,
    /// Procedure calls, whose order depends on fencing the lost session.
    Calls,
    /// Jobs with short timeouts, which may fail if the status matches the stored data.
    Deadlines,
    /// Only single statements, one at a time, which commit in the round trip that sends them.
    LoneWrites,
}

#[derive(Clone, Copy, Debug)]
enum Action {
    /// Inserts one journal row. Consecutive inserts are merged.
    JournalInsert,
    /// Inserts a journal row through a CALL. It is never retried, so its outcome may be unknown.
    Call,
    /// One UPDATE, with no transaction and no journal row.
    Increment,
    Transfer {
        to: usize,
    },
    /// A transfer with a duplicate key error between its updates.
    FailingTransfer {
        to: usize,
    },
    Read,
}

#[derive(Clone, Copy, Debug)]
pub struct Operation {
    id: usize,
    account: usize,
    action: Action,
    timeout_ms: u32,
}

/// `history_hash` is a hash of the jobs that changed the account, which depends on their order.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Account {
    gold: i64,
    history_hash: i64,
}

impl Operation {
    pub fn new_random(id: usize, mix: JobMix, random: &mut Rng) -> Self {
        let account = random.usize(1..=QUEUED_ACCOUNT_COUNT);
        let to = (account + random.usize(..QUEUED_ACCOUNT_COUNT - 1)) % QUEUED_ACCOUNT_COUNT + 1;
        let action = match random.u8(..100) {
            60.. if mix == JobMix::LoneWrites => Action::JournalInsert,
            0..15 if mix == JobMix::Calls => Action::Call,
            0..35 => Action::JournalInsert,
            35..60 => Action::Increment,
            60..92 => Action::Transfer { to },
            92..94 => Action::FailingTransfer { to },
            _ => Action::Read,
        };
        // An increment has no journal row that would show whether an unknown outcome was committed.
        let has_short_timeout =
            mix == JobMix::Deadlines && !matches!(action, Action::Increment) && random.bool();
        let timeout_ms = if has_short_timeout {
            random.u32(1..150)
        } else {
            0
        };
        Self {
            id,
            account,
            action,
            timeout_ms,
        }
    }

    pub fn new_blocking(id: usize) -> Self {
        let (account, action) = (QUEUED_ACCOUNT_COUNT + 1, Action::Increment);
        Self {
            id,
            account,
            action,
            timeout_ms: 0,
        }
    }

    /// Returns the id of each account that the operation changes, and the amount.
    fn get_balance_changes(&self) -> Vec<(usize, i32)> {
        match self.action {
            Action::JournalInsert | Action::Call | Action::Read => vec![],
            Action::Increment => vec![(self.account, 1)],
            Action::Transfer { to } | Action::FailingTransfer { to } => {
                vec![(self.account, -50), (to, 50)]
            }
        }
    }

    fn get_keys(&self) -> [usize; 2] {
        [
            self.account,
            self.get_balance_changes().get(1).map_or(0, |(to, _)| *to),
        ]
    }

    fn get_journal_row_count(&self) -> usize {
        match self.action {
            Action::Increment | Action::Read => 0,
            Action::JournalInsert | Action::Call => 1,
            Action::Transfer { .. } | Action::FailingTransfer { .. } => 2,
        }
    }

    pub fn to_job(self) -> Job {
        let create_journal_insert = |part: usize| {
            sql!(
                "INSERT INTO journal (job, part) VALUES (?, ?)",
                self.id,
                part
            )
        };
        let create_update = |index: usize| {
            let (account, amount) = self.get_balance_changes()[index];
            let sql = "UPDATE account SET gold = gold + ?, history_hash = (history_hash * 31 + ?) % ? WHERE id = ?";
            sql!(sql, amount, self.id, MODULUS as usize, account)
        };
        let job = match self.action {
            Action::JournalInsert => create_journal_insert(0),
            Action::Call => sql!(format!("CALL insert_journal_row({})", self.id)),
            Action::Increment => create_update(0),
            Action::Transfer { .. } => Job::transaction([
                create_journal_insert(0),
                create_update(0),
                create_update(1),
                create_journal_insert(1),
            ]),
            Action::FailingTransfer { .. } => {
                let duplicate = sql!("INSERT INTO account VALUES (?, 0, 0)", self.account);
                Job::transaction([
                    create_journal_insert(0),
                    create_update(0),
                    duplicate,
                    create_update(1),
                    create_journal_insert(1),
                ])
            }
            Action::Read => sql!(
                "SELECT history_hash FROM account WHERE id = ?",
                self.account
            ),
        };
        job.keys(self.get_keys()[0], self.get_keys()[1])
            .timeout_ms(self.timeout_ms)
    }
}

/// Counts of guarantee violations.
#[derive(Debug, Default, PartialEq)]
pub struct Violations {
    pub lost: usize,
    pub duplicated: usize,
    pub partially_applied: usize,
    pub out_of_order: usize,
    pub unknown: usize,
    /// Errors that would not occur without a fault, and wrong rows, row counts or insert ids.
    pub wrong_results: usize,
}

/// Compares the tables with the outcomes. `jobs` is in callback order.
pub fn find_violations(db: &Database, mut jobs: Vec<(Operation, Outcome)>) -> Violations {
    let mut violations = Violations::default();
    let (mut last_completed_id, mut last_row_id) = (HashMap::new(), HashMap::new());
    // A job can time out while earlier jobs are still running.
    for (operation, _) in jobs
        .iter()
        .filter(|(_, outcome)| outcome.status != ASYNCPOOL_ERR_TIMEOUT)
    {
        for key in operation.get_keys().into_iter().filter(|key| *key != 0) {
            violations.out_of_order +=
                usize::from(last_completed_id.insert(key, operation.id) > Some(operation.id));
        }
    }

    let mut journal: HashMap<usize, [Vec<u64>; 2]> = HashMap::new();
    for (id, job, part) in db.query_rows::<(u64, usize, usize)>("SELECT id, job, part FROM journal")
    {
        journal.entry(job).or_default()[part].push(id);
    }
    let mut expected = [Account::default(); QUEUED_ACCOUNT_COUNT + 1];
    jobs.sort_by_key(|(operation, _)| operation.id);
    for (operation, outcome) in &jobs {
        let rows =
            &journal.remove(&operation.id).unwrap_or_default()[..operation.get_journal_row_count()];
        let expected_count = usize::from(outcome.is_ok());
        violations.lost += usize::from(rows.iter().any(|ids| ids.len() < expected_count));
        violations.duplicated += usize::from(rows.iter().any(|ids| ids.len() > 1));
        if let Some(id) = rows.concat().pop() {
            violations.out_of_order +=
                usize::from(last_row_id.insert(operation.account, id) > Some(id));
        }
        violations.partially_applied +=
            usize::from(rows.iter().any(|ids| ids.len() != rows[0].len()));
        if !is_valid_outcome(operation, outcome, rows, expected[operation.account - 1]) {
            println!("{operation:?} stored {rows:?} and reported {outcome:?}");
            match outcome.status {
                ASYNCPOOL_ERR_UNKNOWN => violations.unknown += 1,
                _ => violations.wrong_results += 1,
            }
        }
        let is_committed = outcome.is_ok() || rows.iter().any(|ids| !ids.is_empty());
        for (account, amount) in operation
            .get_balance_changes()
            .into_iter()
            .filter(|_| is_committed)
        {
            let account = &mut expected[account - 1];
            account.gold += i64::from(amount);
            account.history_hash = (account.history_hash * 31 + operation.id as i64) % MODULUS;
        }
    }

    let stored = db.query_rows::<(i64, i64)>("SELECT gold, history_hash FROM account ORDER BY id");
    let surplus = stored
        .iter()
        .zip(expected)
        .map(|(row, account)| row.0 - account.gold)
        .sum::<i64>();
    violations.duplicated += surplus.max(0) as usize;
    violations.lost += (-surplus).max(0) as usize;
    if violations == Violations::default() {
        let differs =
            |(row, account): &(&(i64, i64), Account)| **row != (account.gold, account.history_hash);
        violations.out_of_order += stored.iter().zip(expected).filter(differs).count();
    }
    violations
}

fn is_valid_outcome(
    operation: &Operation,
    outcome: &Outcome,
    rows: &[Vec<u64>],
    account: Account,
) -> bool {
    let has_short_timeout = operation.timeout_ms > 0;
    match operation.action {
        _ if has_short_timeout && outcome.status == ASYNCPOOL_ERR_TIMEOUT => {
            rows.iter().all(Vec::is_empty)
        }
        _ if has_short_timeout && outcome.status == ASYNCPOOL_ERR_UNKNOWN => true,
        Action::FailingTransfer { .. } => outcome.errno == 1062 && rows.iter().all(Vec::is_empty),
        Action::Call => outcome.is_ok() || outcome.status == ASYNCPOOL_ERR_UNKNOWN,
        _ if !outcome.is_ok() => false,
        Action::Read => outcome.text() == account.history_hash.to_string(),
        _ => {
            outcome.replies.iter().all(|reply| reply.affected_rows == 1)
                && rows
                    .first()
                    .is_none_or(|ids| ids.contains(&outcome.expect_ok().insert_id))
        }
    }
}

pub fn reset_tables(db: &Database) {
    db.execute("DELETE FROM journal; UPDATE account SET gold = 0, history_hash = 0");
}
