//! What a journal knows about its units. The writer and the reader apply the same records to it.

use std::{collections::BTreeMap, ops::Range};

use super::Record;
use crate::error::{Error, ErrorKind};

/// The start of the message of a failure whose delivery was not confirmed. It is stored data.
const UNCONFIRMED_MESSAGE: &str = "the job failed, and its process ended while it was receiving that, so it may have submitted the job again";

/// Disjoint ranges that do not touch, as ends by start.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RangeSet(pub(super) BTreeMap<u64, u64>);

impl RangeSet {
    pub fn insert(&mut self, Range { mut start, mut end }: Range<u64>) {
        if start >= end {
            return;
        }
        while let Some((&other_start, &other_end)) = self.0.range(..=end).next_back()
            && other_end >= start
        {
            self.0.remove(&other_start);
            (start, end) = (start.min(other_start), end.max(other_end));
        }
        self.0.insert(start, end);
    }

    /// The first value from `start` on that is not in the set.
    pub fn find_gap(&self, start: u64) -> u64 {
        (self.0.range(..=start).next_back()).map_or(start, |(_, end)| start.max(*end))
    }

    pub fn contains(&self, range: &Range<u64>) -> bool {
        self.find_gap(range.start) >= range.end
    }

    /// The parts of `range` that are not in the set.
    pub fn get_gaps(&self, range: Range<u64>) -> Vec<Range<u64>> {
        let (mut gaps, mut start) = (Vec::new(), self.find_gap(range.start));
        while start < range.end {
            let next = self.0.range(start..range.end).next();
            gaps.push(start..next.map_or(range.end, |(start, _)| *start));
            start = next.map_or(range.end, |(_, end)| *end);
        }
        gaps
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub units: Range<u64>,
    pub error: Error,
}

/// Units that become resolved, and the failures among them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Progress {
    pub units: Vec<Range<u64>>,
    pub failures: Vec<Failure>,
}

impl Progress {
    pub fn add_units(&mut self, units: Range<u64>, error: Option<&Error>) {
        match (error, self.failures.last_mut()) {
            (None, _) => {}
            (Some(error), Some(last)) if last.units.end == units.start && last.error == *error => {
                last.units.end = units.end
            }
            (Some(error), _) => self.failures.push(Failure {
                units: units.clone(),
                error: error.clone(),
            }),
        }
        match self.units.last_mut() {
            Some(last) if last.end == units.start => last.end = units.end,
            _ => self.units.push(units),
        }
    }
}

/// A connection's row in the marker table, with a number that was committed to it.
#[derive(Clone, Debug, PartialEq)]
pub struct MarkerRow {
    pub id: String,
    pub number: u64,
    pub commit_domain_id: String,
}

/// Units that a connection is about to commit, or to execute sequentially.
#[derive(Clone, Debug, PartialEq)]
pub struct Intent {
    pub progress: Progress,
    /// The row before the commit, and its number after it. Without them the outcome cannot be found.
    pub marker: Option<(MarkerRow, u64)>,
}

/// A connection that executes the journal's jobs.
#[derive(Clone, Debug, PartialEq)]
pub struct WriterState {
    pub connection_id: String,
    /// It executes all units, in order, so those before its marker row's position are resolved.
    pub is_ordered: bool,
    pub row: Option<MarkerRow>,
    pub intent: Option<Intent>,
}

impl WriterState {
    pub fn new(connection_id: &str, is_ordered: bool) -> Self {
        Self {
            connection_id: connection_id.to_owned(),
            is_ordered,
            row: None,
            intent: None,
        }
    }
}

/// Bounds the units that may have taken effect without a trace in the marker table. It is flushed
/// before they execute, so it holds even if their intents were lost.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lease {
    pub boot_id: u64,
    pub sequential_end: u64,
    /// For groups without a marker.
    pub unmarked_end: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    /// The servers and the database, for display.
    pub target: String,
    pub writers: Vec<WriterState>,
    pub resolved: RangeSet,
    /// Those that the host has not received, by their first position.
    pub failures: BTreeMap<u64, Failure>,
    pub lease: Lease,
    /// A job before this position that executes sequentially may have done so already.
    pub uncertain_end: u64,
    /// The position at which damage stops the replay.
    pub stop_position: Option<u64>,
}

impl State {
    pub fn apply_record(&mut self, record: Record) {
        match record {
            Record::Checkpoint(state) => *self = *state,
            Record::Intent {
                writer_index,
                intent,
            } => {
                if let Some(writer) = self.writers.get_mut(writer_index) {
                    if let Some((row, _)) = &intent.marker {
                        writer.row = Some(row.clone());
                    }
                    writer.intent = Some(intent);
                }
            }
            Record::Outcome {
                writer_index,
                has_committed,
                progress,
            } => {
                if let Some(writer) = self.writers.get_mut(writer_index)
                    && let Some((row, number)) =
                        writer.intent.take().and_then(|intent| intent.marker)
                    && has_committed
                {
                    writer.row = Some(MarkerRow { number, ..row });
                }
                self.apply_progress(progress);
            }
            Record::Progress(progress) => self.apply_progress(progress),
            Record::Delivering(units) => self.start_delivery(units),
            Record::Reported(units) => {
                self.split_failure(units.start);
                self.split_failure(units.end);
                self.failures
                    .extract_if(units.clone(), |_, _| true)
                    .for_each(drop);
                self.resolved.insert(units);
            }
            Record::Lease(lease) => self.lease = lease,
        }
    }

    /// Replaces each failure with what the next pool must report if no confirmation follows. It does
    /// so only once, or a callback that exits the process would make every later start exit too.
    fn start_delivery(&mut self, units: Range<u64>) {
        self.apply_progress(Progress {
            units: Vec::new(),
            failures: vec![Failure {
                units: units.clone(),
                error: Error::closed(),
            }],
        });
        self.split_failure(units.start);
        self.split_failure(units.end);
        let is_repeated = |_: &u64, Failure { error, .. }: &mut Failure| {
            if error.message().starts_with(UNCONFIRMED_MESSAGE) {
                return true;
            }
            // The original message may contain values, which only its error number keeps out of the log.
            let (status, errno) = (error.kind().name().to_string_lossy(), error.errno());
            let message = format!("{UNCONFIRMED_MESSAGE} (it failed with {status}, error {errno})");
            *error = Error::new(ErrorKind::Unknown, message);
            false
        };
        self.failures.extract_if(units, is_repeated).for_each(drop);
    }

    /// A unit keeps its first outcome.
    pub fn apply_progress(&mut self, progress: Progress) {
        for Failure { units, error } in progress.failures {
            for units in self.resolved.get_gaps(units) {
                self.resolved.insert(units.clone());
                self.failures.insert(
                    units.start,
                    Failure {
                        units,
                        error: error.clone(),
                    },
                );
            }
        }
        progress
            .units
            .into_iter()
            .for_each(|units| self.resolved.insert(units));
    }

    fn split_failure(&mut self, position: u64) {
        if let Some((_, failure)) = self.failures.range_mut(..position).next_back()
            && failure.units.end > position
        {
            let units = position..std::mem::replace(&mut failure.units.end, position);
            let error = failure.error.clone();
            self.failures.insert(position, Failure { units, error });
        }
    }

    /// The unreported failures among `units`, limited to those.
    pub fn get_failures(&self, units: &Range<u64>) -> Vec<Failure> {
        let earlier = self
            .failures
            .range(..units.end)
            .rev()
            .map(|(_, failure)| failure);
        let mut failures: Vec<_> = earlier
            .take_while(|failure| failure.units.end > units.start)
            .cloned()
            .collect();
        for failure in &mut failures {
            failure.units = failure.units.start.max(units.start)..failure.units.end.min(units.end);
        }
        failures.reverse();
        failures
    }

    /// Whether nothing remains to be executed or reported.
    pub fn is_finished(&self, units: &Range<u64>) -> bool {
        let last_failure = self.failures.range(..units.end).next_back();
        units.is_empty()
            || (self.resolved.contains(units)
                && last_failure.is_none_or(|(_, failure)| failure.units.end <= units.start))
    }
}
