//! Decides from the marker table what the writers of an orphaned journal had committed.

use super::{MarkerRow, Progress, State, WriterState, state::Failure};
use crate::error::{Error, ErrorKind};

/// What the database says about one writer, after its session has ended.
#[derive(Clone, Default)]
pub struct WriterEvidence {
    /// The id and the number of each of its marker rows.
    pub rows: Vec<(String, u64)>,
    /// The outcome of its open intent, if the marker row proves it.
    pub has_committed: Option<bool>,
}

/// Extracts the position from the number of a marker row.
type GetPosition = fn(u64) -> u64;

impl State {
    /// Whether any job has been started or resolved.
    pub fn has_started(&self) -> bool {
        let is_started = |writer: &WriterState| writer.row.is_some() || writer.intent.is_some();
        !self.resolved.0.is_empty() || self.writers.iter().any(is_started)
    }

    /// Whether a commit that a writer had seen is no longer in the database.
    pub fn has_database_changed(
        &self,
        evidence: &[WriterEvidence],
        get_position: GetPosition,
    ) -> bool {
        self.writers.iter().zip(evidence).any(|(writer, evidence)| {
            writer.row.as_ref().is_some_and(|known| {
                !(evidence.rows.iter()).any(|(id, number)| {
                    *id == known.id && get_position(*number) >= get_position(known.number)
                })
            })
        })
    }

    /// Resolves every unit that may have taken effect. `may_lack_records` is true if the journal
    /// may be missing records that were not flushed.
    pub fn apply_evidence(
        &mut self,
        evidence: &[WriterEvidence],
        get_position: GetPosition,
        mut may_lack_records: bool,
        end_position: u64,
    ) {
        let mut unknown_end = 0;
        for (mut writer, evidence) in std::mem::take(&mut self.writers).into_iter().zip(evidence) {
            let last_row = evidence
                .rows
                .iter()
                .max_by_key(|(id, number)| (get_position(*number), id));
            let stored_position = last_row.map_or(0, |(_, number)| get_position(*number));
            let mut known_position = writer
                .row
                .as_ref()
                .map_or(0, |row| get_position(row.number));
            if let Some(intent) = writer.intent.take() {
                let position = intent.marker.map(|(_, number)| get_position(number));
                let is_passed = writer.is_ordered
                    && position.is_some_and(|position| position <= stored_position);
                match evidence.has_committed.or(is_passed.then_some(true)) {
                    Some(false) => {}
                    Some(true) => self.apply_progress(intent.progress),
                    None => self.fail_as_unknown(
                        intent.progress.units,
                        "its process ended while it was running",
                    ),
                }
                if evidence.has_committed != Some(false) {
                    known_position = position.unwrap_or(known_position);
                }
            }
            may_lack_records |= stored_position > known_position;
            if writer.is_ordered {
                self.resolved.insert(0..stored_position.min(end_position));
            } else if stored_position > known_position {
                // With several workers, the position only bounds the units that were committed.
                unknown_end = unknown_end.max(stored_position);
            }
            if let Some((id, number)) = last_row.cloned() {
                writer.row = Some(MarkerRow {
                    id,
                    number,
                    commit_domain_id: String::new(),
                });
                self.writers.push(writer);
            }
        }
        let lease = std::mem::take(&mut self.lease);
        if may_lack_records {
            self.uncertain_end = self.uncertain_end.max(lease.sequential_end);
            let units = 0..unknown_end.max(lease.unmarked_end).min(end_position);
            self.fail_as_unknown([units], "the journal's last records were lost");
        }
    }

    fn fail_as_unknown(
        &mut self,
        units: impl IntoIterator<Item = std::ops::Range<u64>>,
        reason: &str,
    ) {
        let error = Error::new(
            ErrorKind::Unknown,
            format!("the outcome of the recovered job is unknown, as {reason}"),
        );
        let failures = units.into_iter().map(|units| Failure {
            units,
            error: error.clone(),
        });
        self.apply_progress(Progress {
            units: Vec::new(),
            failures: failures.collect(),
        });
    }
}
