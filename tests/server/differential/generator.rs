//! Generates random jobs, biased towards the cases in which batching could change a result.

use fastrand::Rng;

use crate::support::*;

pub const SCHEMA: &str = "
    CREATE TABLE item (id INT PRIMARY KEY, n TINYINT NOT NULL, s VARCHAR(6));
    CREATE TABLE child (id INT PRIMARY KEY, n TINYINT NOT NULL, s VARCHAR(6),
        FOREIGN KEY (id) REFERENCES item (id) ON DELETE CASCADE);
    CREATE TABLE auto_id_item (serial INT AUTO_INCREMENT PRIMARY KEY, id INT UNIQUE,
        n TINYINT NOT NULL, s VARCHAR(6));
    CREATE TABLE myisam_item (id INT PRIMARY KEY, n TINYINT NOT NULL, s VARCHAR(6)) ENGINE=MyISAM;
    CREATE TABLE altered_item LIKE item;
    CREATE TABLE audited_item LIKE item;
    CREATE TABLE myisam_audited_item LIKE item;
    CREATE TABLE audit (id INT, item_count INT, serial INT AUTO_INCREMENT PRIMARY KEY);
    CREATE TABLE myisam_audit (id INT) ENGINE=MyISAM;
    CREATE TRIGGER write_audit BEFORE INSERT ON audited_item FOR EACH ROW
        INSERT INTO audit (id, item_count) SELECT NEW.id, COUNT(*) FROM item;
    CREATE TRIGGER write_myisam_audit BEFORE INSERT ON myisam_audited_item FOR EACH ROW INSERT INTO myisam_audit VALUES (NEW.id);
    CREATE VIEW item_view AS SELECT * FROM item;
    CREATE VIEW myisam_view AS SELECT * FROM myisam_item;
    CREATE FUNCTION log_to_myisam(x INT) RETURNS INT DETERMINISTIC MODIFIES SQL DATA
        BEGIN INSERT INTO myisam_audit VALUES (x); RETURN x; END;
    CREATE VIEW side_effect_view AS SELECT log_to_myisam(0) AS x;
    CREATE PROCEDURE commit_midway(x INT)
        BEGIN INSERT INTO audit (id, item_count) VALUES (x, -1); COMMIT; INSERT INTO item VALUES (x, 0, ''); END";

/// Queries for the contents of each table.
pub const DUMP_QUERIES: [&str; 9] = [
    "SELECT id, n, s FROM item ORDER BY id",
    "SELECT id, n, s FROM child ORDER BY id",
    "SELECT serial, id, n, s FROM auto_id_item ORDER BY serial",
    "SELECT id, n, s FROM myisam_item ORDER BY id",
    "SELECT id, n, s FROM altered_item ORDER BY id",
    "SELECT id, n, s FROM audited_item ORDER BY id",
    "SELECT id, n, s FROM myisam_audited_item ORDER BY id",
    "SELECT serial, id, item_count FROM audit ORDER BY serial",
    "SELECT id FROM myisam_audit ORDER BY id",
];

const TRANSACTIONAL_TABLES: [&str; 7] = [
    "item",
    "item",
    "item",
    "auto_id_item",
    "auto_id_item",
    "child",
    "audited_item",
];
const EDGE_CASE_TABLES: [&str; 5] = [
    "myisam_item",
    "myisam_view",
    "item_view",
    "myisam_audited_item",
    "altered_item",
];

pub struct JobGenerator {
    random: Rng,
    /// Whether the account may run DDL and stored routines.
    is_privileged: bool,
    last_unique_id: usize,
}

impl JobGenerator {
    pub fn new(seed: u64, is_privileged: bool) -> Self {
        let random = Rng::with_seed(seed);
        Self {
            random,
            is_privileged,
            last_unique_id: 30,
        }
    }

    pub fn generate_jobs(&mut self, min_count: usize) -> Vec<Job> {
        let mut jobs = Vec::new();
        while jobs.len() < min_count {
            let mut parts = match self.random.u8(..20) {
                0..15 => self.generate_statements(&TRANSACTIONAL_TABLES),
                15..19 => self.generate_statements(&EDGE_CASE_TABLES),
                _ => {
                    jobs.push(self.generate_edge_case());
                    continue;
                }
            };
            match self.random.u8(..10) {
                0..6 => jobs.extend(parts),
                job_kind => {
                    parts.extend(self.generate_statements(&TRANSACTIONAL_TABLES));
                    jobs.push(if job_kind < 9 {
                        Job::transaction(parts)
                    } else {
                        Job::batch(parts)
                    });
                }
            }
        }
        jobs
    }

    fn choose<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    /// Returns one statement, or consecutive executions of the same INSERT.
    fn generate_statements(&mut self, tables: &[&str]) -> Vec<Job> {
        let table = self.choose(tables);
        let as_text = self.random.u8(..3) == 0;
        let id = Param::from(self.random.usize(..30));
        let (sql, params) = match self.random.u8(..12) {
            0..7 => return self.generate_inserts(table, as_text),
            7 => (
                format!("UPDATE {table} SET n = n + 40 WHERE id >= ? ORDER BY id LIMIT 3"),
                vec![id],
            ),
            8 => (
                format!("UPDATE {table} SET s = ? WHERE id = ?"),
                vec![self.generate_label(true), id],
            ),
            9 => (
                format!("DELETE FROM {table} WHERE id % 7 = ? % 7"),
                vec![id],
            ),
            10 => (
                format!("SELECT id, n, s FROM {table} WHERE id >= ? ORDER BY id LIMIT 3"),
                vec![id],
            ),
            _ => (
                format!("SELECT COUNT(*) FROM {table} WHERE id > ? FOR UPDATE"),
                vec![id],
            ),
        };
        vec![create_statement(&sql, params, as_text)]
    }

    fn generate_inserts(&mut self, table: &str, as_text: bool) -> Vec<Job> {
        let (keyword, suffix) = match self.random.u8(..10) {
            0..5 => ("INSERT", ""),
            5..8 => ("REPLACE", ""),
            8 => ("INSERT IGNORE", ""),
            _ => ("INSERT", " ON DUPLICATE KEY UPDATE n = n + 1"),
        };
        let sql = format!("{keyword} INTO {table} (id, n, s) VALUES (?, ?, ?){suffix}");
        // Without errors the merge succeeds, which is the case that is harder to get right.
        let allows_errors = self.random.u8(..3) == 0;
        let length = self.random.usize(1..12);
        let row = |_| {
            self.last_unique_id += 1;
            let collides = allows_errors && self.random.bool();
            let id = if collides {
                self.random.usize(..30)
            } else {
                self.last_unique_id
            };
            let n = match self.random.u8(..12) {
                // In MySQL, a NULL rejected after a trigger has run makes unrelated UPDATEs fail
                // temporarily.
                0 if allows_errors && !["audited_item", "myisam_audited_item"].contains(&table) => {
                    Param::Null
                }
                1 if allows_errors => 999.into(),
                2 if allows_errors => "x".into(),
                _ => self.random.usize(..2).into(),
            };
            create_statement(
                &sql,
                vec![id.into(), n, self.generate_label(allows_errors)],
                as_text,
            )
        };
        (0..length).map(row).collect()
    }

    /// Returns a value of a random type for a VARCHAR(6) column.
    fn generate_label(&mut self, allows_errors: bool) -> Param {
        match self.random.u8(..9) {
            0 => Param::Null,
            1 => 7.into(),
            2 => 1.5.into(),
            3 if allows_errors => "far too long".into(),
            _ => self
                .choose(&["007", "1.50", "a", "),(", "it's", "-- ", "é"])
                .into(),
        }
    }

    fn generate_edge_case(&mut self) -> Job {
        let id = self.random.usize(..30);
        let choices = if self.is_privileged { 16 } else { 9 };
        sql!(match self.random.u8(..choices) {
            0 => format!("INSERT INTO missing_table VALUES ({id})"),
            1 => format!("INSERT INTO item VALUES ({id}, 1"),
            2 => format!("INSERT INTO item VALUES ({id}, 1)"),
            3 => format!("INSERT INTO item VALUES ({id}, 1, 'a'), ({id} + 1, 1, 'b')"),
            4 => format!("INSERT INTO myisam_audit SELECT id FROM item WHERE id = {id}"),
            5 => "UPDATE item, myisam_item SET item.s = 'both', myisam_item.n = myisam_item.n + 1
                WHERE item.id = myisam_item.id AND item.id < 30 AND myisam_item.n < 100"
                .into(),
            6 => format!(
                "/* a */ DELETE myisam_item FROM item JOIN myisam_item USING (id) WHERE id = {id}"
            ),
            7 => "SELECT x FROM side_effect_view".into(),
            8 => "INSERT INTO audit (id, item_count) SELECT x, x FROM side_effect_view".into(),
            9 => format!("CALL commit_midway({id})"),
            10 => format!("SELECT log_to_myisam({id})"),
            11 => format!("UPDATE item SET n = log_to_myisam({id}) WHERE id = {id}"),
            12 => "/*!50000 TRUNCATE audited_item */".into(),
            13 => "CREATE TABLE item (id INT)".into(),
            _ => format!(
                "ALTER TABLE altered_item ENGINE={}",
                self.choose(&["MyISAM", "InnoDB"])
            ),
        })
    }
}

pub fn create_statement(sql: &str, params: Vec<Param>, as_text: bool) -> Job {
    if !as_text {
        return Job::single(sql, params);
    }
    let literal = |param: &Param| match param {
        Param::Int(number) => number.to_string(),
        Param::Double(number) => number.to_string(),
        Param::Text(text) => format!("'{}'", text.replace('\'', "''")),
        Param::Null | Param::Blob(_) => "NULL".into(),
    };
    sql!(
        params
            .iter()
            .fold(sql.to_owned(), |sql, param| sql.replacen(
                '?',
                &literal(param),
                1
            ))
    )
}
