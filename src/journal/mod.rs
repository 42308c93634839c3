//! The journal: files in which queued writes survive the death of their process.
//! docs/journal.md describes the format.
//!
//! Each *unit*, which is a transaction job or one statement of another job, has a *position* that
//! increases in submission order. A unit is *resolved* once it must not be executed again.

mod directory;
mod evidence;
mod reader;
mod receipt;
mod record;
mod segment;
mod state;
#[cfg(test)]
mod tests;
mod writer;

pub use directory::{
    JournalPath, check_directory, describe_target, get_identity, list_journals,
    parse_target_charset,
};
pub use evidence::WriterEvidence;
pub use reader::{Contents, JobReader, read_contents};
pub use receipt::Receipt;
pub use record::{JobRecord, Record, count_units, get_unix_time};
pub use state::{Intent, MarkerRow, Progress, State, WriterState};
pub use writer::Journal;

/// Reads `input` as a segment, and as record bodies with a length byte before each, since random
/// bytes do not pass the checksums.
#[cfg(any(test, fuzzing))]
pub fn fuzz_reader(mut input: &[u8]) {
    let mut contents = Contents::default();
    if let Ok(reader) = segment::SegmentReader::new(input.to_vec()) {
        contents.add_segment(0, "".into(), reader);
    }
    while let Some((length, rest)) = input.split_first() {
        let body;
        (body, input) = rest.split_at(rest.len().min((*length).into()));
        contents.add_record(body);
    }
    contents.locate_damage();
    let (state, units) = (&mut contents.state, 0..contents.end_position);
    let evidence = vec![WriterEvidence::default(); state.writers.len()];
    state.apply_evidence(&evidence, |number| number >> 16, true, units.end);
    let failed_units = state
        .get_failures(&units)
        .into_iter()
        .map(|failure| failure.units);
    for part in failed_units.chain(state.resolved.get_gaps(units.clone())) {
        assert!(part.start <= part.end && part.end <= units.end);
    }
}
