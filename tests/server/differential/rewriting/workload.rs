//! Generates batches that repeat a few statements over a few keys, so that they merge and collide.

use fastrand::Rng;

use super::{
    comparison::Submission,
    schema::{Table, ValueKind, choose},
};
use crate::{differential::generator::create_statement, support::*};

const BATCH_SIZE: usize = 200;

/// A statement in which `{column}` stands for a value of that column of `table`.
struct Template<'a> {
    table: &'a Table,
    sql: String,
    is_text: bool,
    quotes_numbers: bool,
}

pub struct BatchGenerator<'a> {
    random: &'a mut Rng,
    tables: &'a [Table],
    key_count: usize,
    /// The probability of a value that is invalid, or that is another spelling of a key.
    irregular_rate: f64,
}

impl<'a> BatchGenerator<'a> {
    pub fn new(random: &'a mut Rng, tables: &'a [Table]) -> Self {
        Self {
            key_count: choose(random, &[4, 12, 40]),
            irregular_rate: choose(random, &[0.0, 0.0, 0.005, 0.05]),
            random,
            tables,
        }
    }

    pub fn generate_batch(&mut self) -> Vec<Submission> {
        let callback_rate = choose(self.random, &[0.0, 0.0, 0.2, 1.0]);
        let transaction_rate = choose(self.random, &[0.0, 0.05, 0.5]);
        let read_rate = choose(self.random, &[0.0, 0.3, 0.3, 0.9]);
        let max_run_length = choose(self.random, &[1, 4, 24]);
        let tables = &self.tables[self.random.usize(..self.tables.len())..];
        let [writes, reads] = [(false, 6), (true, 3)].map(|(is_read, max_count)| {
            Vec::from_iter(
                (0..self.random.usize(2..=max_count))
                    .map(|_| self.generate_template(tables, is_read)),
            )
        });
        let mut submissions = Vec::new();
        while submissions.len() < BATCH_SIZE {
            let is_read = self.random.f64() < read_rate;
            let templates = if is_read { &reads } else { &writes };
            let template = &templates[self.random.usize(..templates.len())];
            let run_length = self.random.usize(1..=max_run_length);
            let mut jobs: Vec<_> = (0..run_length)
                .map(|_| self.generate_statement(template))
                .collect();
            if self.random.f64() < transaction_rate {
                for _ in 0..self.random.usize(..4) {
                    let template = &writes[self.random.usize(..writes.len())];
                    jobs.push(self.generate_statement(template));
                }
                self.random.shuffle(&mut jobs);
                jobs = vec![if self.random.u8(..5) == 0 {
                    Job::batch(jobs)
                } else {
                    Job::transaction(jobs)
                }];
            }
            let has_callback = is_read || self.random.f64() < callback_rate;
            submissions.extend(jobs.into_iter().map(|job| Submission { job, has_callback }));
        }
        submissions
    }

    fn generate_template(&mut self, tables: &'a [Table], is_read: bool) -> Template<'a> {
        let table = &tables[self.random.usize(..tables.len())];
        let sql = match self.random.u8(..10) {
            _ if is_read => self.generate_select(table),
            0..4 => self.generate_insert(table),
            4..8 => self.generate_update(table),
            _ => format!(
                "DELETE FROM {} WHERE {}",
                table.name,
                self.generate_condition(table, "")
            ),
        };
        Template {
            table,
            sql,
            is_text: self.random.u8(..3) == 0,
            quotes_numbers: self.random.u8(..5) == 0,
        }
    }

    fn generate_insert(&mut self, table: &Table) -> String {
        let (verb, assignments) = match self.random.u8(..10) {
            0..2 => ("INSERT", ""),
            2..5 => ("REPLACE", ""),
            5 => ("INSERT IGNORE", ""),
            6 | 7 => (
                "INSERT",
                "amount = amount + VALUES(amount), label = VALUES(label)",
            ),
            _ => (
                "INSERT",
                choose(
                    self.random,
                    &[
                        "amount = amount + {amount}",
                        "tag = VALUES(tag)",
                        "owner = {owner}",
                    ],
                ),
            ),
        };
        let names = table.columns.iter().map(|(name, _)| *name);
        let is_included =
            |name: &&str| ["owner", "slot", "amount"].contains(name) || self.random.u8(..3) > 0;
        let names: Vec<_> = names.filter(is_included).collect();
        let clause = if assignments.is_empty() {
            ""
        } else {
            " ON DUPLICATE KEY UPDATE "
        };
        format!(
            "{verb} INTO {} ({}) VALUES ({{{}}}){clause}{assignments}",
            table.name,
            names.join(", "),
            names.join("}, {")
        )
    }

    fn generate_update(&mut self, table: &Table) -> String {
        let assignments = choose(
            self.random,
            &[
                "amount = amount + {amount}",
                "amount = amount - {amount}, label = {label}",
                "amount = {amount}, payload = {payload}",
                "amount = amount + 1, label = CONCAT(amount)",
                "amount = GREATEST(amount, {amount})",
                "label = {label}, payload = {payload}",
                "payload = payload + {payload}",
                "payload = {payload}",
                "tag = {tag}",
                "tag = {tag}, amount = {amount}",
                "parent = {parent}",
                "owner = {owner}",
                "slot = {slot}",
            ],
        );
        format!(
            "UPDATE {} SET {assignments} WHERE {}",
            table.name,
            self.generate_condition(table, "")
        )
    }

    fn generate_condition(&mut self, table: &Table, qualifier: &str) -> String {
        let keys = [
            table.lookup_key,
            table.lookup_key,
            table.lookup_key,
            &["owner"],
            table.secondary_key,
            &["parent"],
        ];
        let columns = choose(self.random, &keys).iter();
        let mut predicates: Vec<_> = columns
            .map(|name| format!("{qualifier}{name} = {{{name}}}"))
            .collect();
        if self.random.u8(..3) == 0 {
            let predicate = choose(
                self.random,
                &[
                    "amount > {amount}",
                    "amount <> 2",
                    "label = {label}",
                    "payload IS NULL",
                ],
            );
            predicates.push(format!("{qualifier}{predicate}"));
        }
        self.random.shuffle(&mut predicates);
        predicates.join(" AND ")
    }

    /// The row order of each query is the same in every execution plan that the server may select.
    fn generate_select(&mut self, table: &Table) -> String {
        let other = &self.tables[self.random.usize(..self.tables.len())];
        let format_key = |qualifier: &str, table: &Table| {
            Vec::from_iter(
                table
                    .primary_key
                    .iter()
                    .map(|name| format!("{qualifier}.{name}")),
            )
        };
        let mut list = choose(
            self.random,
            &[
                "x.*",
                "x.label, x.amount + 1 AS next, x.payload",
                "x.payload, x.owner",
            ],
        )
        .to_owned();
        let (mut join, mut order_items) = (String::new(), format_key("x", table));
        if order_items.is_empty() {
            // It has no total order.
        } else if self.random.u8(..3) == 0 && !other.primary_key.is_empty() {
            let join_type = choose(self.random, &["JOIN", "LEFT JOIN"]);
            let condition = choose(
                self.random,
                &[
                    "y.owner = x.parent",
                    "y.owner = x.owner",
                    "y.parent = x.owner",
                ],
            );
            join = format!(" {join_type} {} y ON {condition}", other.name);
            list += ", y.slot, y.payload";
            order_items.extend(format_key("y", other));
        } else {
            match self.random.u8(..5) {
                0 | 1 => order_items.clear(),
                2 => order_items.insert(0, "x.amount DESC".into()),
                3 => order_items.iter_mut().for_each(|item| *item += " DESC"),
                _ => {}
            }
        }
        let condition = self.generate_condition(table, "x.");
        let clause = if order_items.is_empty() {
            ""
        } else {
            " ORDER BY "
        };
        let limit = choose(self.random, &["", "", "", " LIMIT 1", " LIMIT 5"]);
        format!(
            "SELECT {list} FROM {} x{join} WHERE {condition}{clause}{}{limit}",
            table.name,
            order_items.join(", ")
        )
    }

    fn generate_statement(&mut self, template: &Template) -> Job {
        let allows_irregular =
            !(template.table.requires_valid_inserts && template.sql.contains(" INTO "));
        let (mut sql, mut params) = (String::new(), Vec::new());
        for (index, part) in template.sql.split(['{', '}']).enumerate() {
            if index % 2 == 0 {
                sql += part;
                continue;
            }
            let (_, kind) = template
                .table
                .columns
                .iter()
                .find(|(name, _)| *name == part)
                .unwrap();
            sql.push('?');
            params.push(match self.generate_value(*kind, part, allows_irregular) {
                Param::Int(number) if template.quotes_numbers => Param::Text(number.to_string()),
                value => value,
            });
        }
        create_statement(&sql, params, template.is_text)
    }

    fn generate_value(&mut self, kind: ValueKind, column: &str, allows_irregular: bool) -> Param {
        let random = &mut *self.random;
        let number = random.usize(..if column == "slot" { 3 } else { self.key_count });
        let letters = format!(
            "{}{}",
            char::from(b'a' + (number % 8) as u8),
            ["", "b", "_", "1", " a"][number / 8]
        );
        if random.f64() < self.irregular_rate && allows_irregular {
            let texts = match kind {
                ValueKind::StringKey => vec![
                    format!("{letters} "),
                    letters.replace('a', "á"),
                    format!("{letters}  x"),
                    String::new(),
                ],
                _ => vec![
                    format!("{number}x"),
                    format!("0{number}"),
                    format!(" {number}"),
                    format!("{number}.0"),
                    "far too long".into(),
                ],
            };
            let numbers = [
                Param::Null,
                number.into(),
                (number as f64 + 0.25).into(),
                (-1).into(),
                999.into(),
                Param::Int(i64::MAX),
            ];
            return if random.bool() {
                Param::Text(choose(random, &texts))
            } else {
                choose(random, &numbers)
            };
        }
        match kind {
            _ if ["tag", "parent", "payload"].contains(&column) && random.u8(..8) == 0 => {
                Param::Null
            }
            ValueKind::IntegerKey => number.into(),
            ValueKind::StringKey if random.u8(..4) == 0 => Param::Text(letters.to_uppercase()),
            ValueKind::StringKey => Param::Text(letters),
            ValueKind::Counter => random.usize(..4).into(),
            ValueKind::Label => choose(random, &["7", "a", "A", "007", "it's", "é", ""]).into(),
            ValueKind::Fraction => choose(random, &[0.1, 2.0, -1.125, 1000.7]).into(),
            ValueKind::Time => choose(
                random,
                &["2020-01-02 03:04:05", "2021-06-07", "2020-01-02 03:04:05.6"],
            )
            .into(),
        }
    }
}
