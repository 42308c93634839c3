//! Reads a journal, with one segment in memory at a time.

use std::{io, path::PathBuf, time::Duration, vec};

use super::{
    JobRecord, JournalPath, Record, State,
    record::{decode_job, is_job},
    segment::SegmentReader,
    writer::SegmentInfo,
};

#[derive(Default)]
pub struct Contents {
    pub state: State,
    /// The position after the last job.
    pub end_position: u64,
    /// When the last job was accepted, since the Unix epoch.
    pub last_accepted: Duration,
    /// Records are missing that no later checkpoint replaces.
    pub has_lost_records: bool,
    pub(super) segments: Vec<SegmentInfo>,
    pub(super) next_number: u32,
    /// The units whose job record is missing.
    missing_units: Vec<std::ops::Range<u64>>,
    /// [`Self::end_position`] at the first lost record.
    loss_position: Option<u64>,
}

impl Contents {
    pub fn add_segment(&mut self, index: u64, path: PathBuf, mut reader: SegmentReader) {
        if reader.has_damaged_header {
            self.loss_position.get_or_insert(self.end_position);
        }
        let mut start = None;
        while let Some((number, body)) = reader.read_record() {
            // A torn record is followed by no other, or by one with the same number.
            if std::mem::replace(&mut self.next_number, number.wrapping_add(1)) != number {
                self.loss_position.get_or_insert(self.end_position);
            }
            start = start.or(self.add_record(body));
        }
        let units = start.unwrap_or(self.end_position)..self.end_position;
        self.segments.push(SegmentInfo {
            index,
            path,
            size: reader.get_size(),
            units,
            unsynced_file: None,
        });
    }

    /// Returns the position of a job.
    pub(super) fn add_record(&mut self, body: &[u8]) -> Option<u64> {
        if let Some(record) = decode_job(body).filter(|job| job.position >= self.end_position) {
            if record.position > self.end_position {
                self.missing_units.push(self.end_position..record.position);
            }
            (self.end_position, self.last_accepted) = (record.get_units().end, record.accepted);
            return Some(record.position);
        }
        match Record::decode(body) {
            Some(record) => {
                self.loss_position
                    .take_if(|_| matches!(record, Record::Checkpoint(_)));
                self.state.apply_record(record);
            }
            None => self.loss_position = self.loss_position.or(Some(self.end_position)),
        }
        None
    }

    /// Gives up the jobs whose records are missing, so that the later ones can be replayed.
    pub fn skip_damage(&mut self) {
        self.state.stop_position = None;
        for units in self.missing_units.drain(..) {
            self.state.apply_record(Record::Reported(units));
        }
    }

    /// Call after the last segment.
    pub fn locate_damage(&mut self) {
        let state = &mut self.state;
        let first_missing = self
            .missing_units
            .iter()
            .find(|units| !state.is_finished(units));
        let positions = [
            state.stop_position,
            self.loss_position,
            first_missing.map(|units| units.start),
        ];
        state.stop_position = positions.into_iter().flatten().min();
        self.has_lost_records = self.loss_position.is_some();
    }
}

pub fn read_contents(journal: &JournalPath) -> io::Result<Contents> {
    let mut contents = Contents::default();
    for index in journal.list_segments()? {
        let path = journal.get_segment_path(index);
        let reader = SegmentReader::open(&path)?;
        contents.add_segment(index, path, reader);
    }
    contents.locate_damage();
    Ok(contents)
}

/// Returns the jobs of the segments that had unfinished ones, in order.
#[derive(Default)]
pub struct JobReader {
    paths: vec::IntoIter<PathBuf>,
    segment: SegmentReader,
    end_position: u64,
}

impl JobReader {
    pub fn new(contents: &Contents) -> Self {
        let segments = contents.segments.iter();
        let unfinished = segments.filter(|segment| !contents.state.is_finished(&segment.units));
        Self {
            paths: Vec::from_iter(unfinished.map(|segment| segment.path.clone())).into_iter(),
            segment: SegmentReader::default(),
            end_position: 0,
        }
    }

    /// Reads the segment at `path`, which may still be growing.
    pub(super) fn from_path(path: PathBuf) -> Self {
        Self {
            paths: vec![path].into_iter(),
            ..Self::default()
        }
    }

    pub fn read_job(&mut self) -> io::Result<Option<JobRecord>> {
        loop {
            while let Some((_, body)) = self.segment.read_record() {
                if is_job(body)
                    && let Some(record) =
                        decode_job(body).filter(|job| job.position >= self.end_position)
                {
                    self.end_position = record.get_units().end;
                    return Ok(Some(record));
                }
            }
            self.segment = SegmentReader::default();
            let Some(path) = self.paths.next() else {
                return Ok(None);
            };
            self.segment = SegmentReader::open(&path)?;
        }
    }
}
