//! Appends to a journal, flushes it, and removes the segments whose jobs are finished.

use std::{
    fs::{self, File},
    io,
    ops::Range,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;

use super::{
    Contents, JobReader, JournalPath, Record, State, count_units, get_unix_time,
    record::{encode_job, get_max_job_size},
    segment::{FILE_HEADER_BYTES, RECORD_HEADER_BYTES, SegmentWriter},
    state::Lease,
};
use crate::{
    job::Job,
    os::{
        Process,
        file::{FileLock, get_boot_id, sync_directory},
    },
};

const MIN_SEGMENT_BYTES: usize = 256 << 10;
const MAX_SEGMENT_BYTES: usize = 4 << 20;
/// The end of each segment that jobs cannot use, so that their outcomes fit on a full disk.
const RESERVED_BYTES: usize = 64 << 10;
/// A segment with resolved jobs is replaced at this age, so that their values are erased soon.
const SEGMENT_LIFETIME: Duration = Duration::from_secs(2);
/// The number of units for which one flush permits execution without a marker.
const LEASE_UNITS: u64 = 1024;
const LEASE_IDLE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RETAINED_BUFFER_BYTES: usize = 1 << 20;

pub(super) struct SegmentInfo {
    pub index: u64,
    pub path: PathBuf,
    pub size: usize,
    pub units: Range<u64>,
    pub unsynced_file: Option<Arc<File>>,
}

/// Its locks are taken in the order of its fields.
pub struct Journal {
    /// Held while segments are flushed or removed. Contains when the lease was last needed.
    flush_lock: Mutex<Instant>,
    state: Mutex<State>,
    /// The only lock that a submit takes.
    files: Mutex<Files>,
    /// Held while a segment is created, so that segments are used in the order of their indexes.
    spare: Mutex<Spare>,
    pub directory: PathBuf,
    identity: u64,
    max_bytes: usize,
    pub(super) process: Process,
    wakeup_channel: (Sender<()>, Receiver<()>),
}

#[derive(Default)]
struct Spare {
    segment: Option<(u64, SegmentWriter)>,
    next_index: u64,
    has_reserve: bool,
}

#[derive(Default)]
struct Files {
    /// `None` before the first job, and after closing.
    location: Option<(JournalPath, FileLock)>,
    /// The first record, until the first job creates the journal.
    initial_state: Option<State>,
    /// The last one is that of `active`, if that is set.
    segments: Vec<SegmentInfo>,
    active: Option<(SegmentWriter, Instant)>,
    /// Unmapped in the background, which takes too long for a submit.
    retired: Vec<SegmentWriter>,
    next_segment_size: usize,
    has_new_segment: bool,
    next_number: u32,
    next_position: u64,
    buffer: Vec<u8>,
    /// While it is set, no job is recorded.
    error: Option<String>,
    /// A record was lost, so the journal is set aside until a checkpoint succeeds.
    is_stale: bool,
    is_closed: bool,
}

impl Journal {
    /// Creates no file. `state` must name every connection that will execute the jobs.
    pub fn new(directory: PathBuf, identity: u64, max_bytes: usize, state: State) -> Self {
        let files = Files {
            initial_state: Some(state.clone()),
            ..Files::default()
        };
        Self {
            flush_lock: Mutex::new(Instant::now()),
            state: Mutex::new(state),
            files: Mutex::new(files),
            spare: Mutex::default(),
            directory,
            identity,
            max_bytes: max_bytes.max(2 * MIN_SEGMENT_BYTES),
            process: Process::current(),
            wakeup_channel: crossbeam_channel::bounded(1),
        }
    }

    /// Continues an orphaned journal, to record the outcomes of its jobs.
    pub fn resume(path: JournalPath, lock: FileLock, contents: Contents) -> io::Result<Self> {
        path.resize_reserve(0);
        for segment in &contents.segments {
            File::options()
                .write(true)
                .open(&segment.path)?
                .sync_data()?;
        }
        let directory = path.path.parent().unwrap_or(&path.path).to_owned();
        let mut journal = Self::new(directory, path.identity, usize::MAX, contents.state);
        journal.spare.get_mut().next_index =
            contents.segments.last().map_or(0, |last| last.index + 1);
        *journal.files.get_mut() = Files {
            location: Some((path, lock)),
            segments: contents.segments,
            next_number: contents.next_number,
            next_position: contents.end_position,
            ..Files::default()
        };
        journal.write_checkpoint()?;
        journal.sync()?;
        Ok(journal)
    }

    /// Returns the job's position, or `None` if it was not recorded: see [`Self::get_error`].
    pub fn append_job(&self, job: &Job) -> Option<u64> {
        let files = &mut *self.files.lock();
        if files.error.is_some() || files.is_closed {
            return None;
        }
        let position = files.next_position;
        let result = self.create_files(files).and_then(|()| {
            let size = RECORD_HEADER_BYTES + get_max_job_size(job);
            files
                .buffer
                .try_reserve(size.saturating_sub(files.buffer.len()))?;
            self.append(files, true, |output| {
                encode_job(position, get_unix_time(), job, output)
            })
        });
        if let Err(error) = result {
            self.record_error(files, &error);
            return None;
        }
        files.next_position += count_units(job);
        files.segments.last_mut()?.units.end = files.next_position;
        Some(position)
    }

    fn create_files(&self, files: &mut Files) -> io::Result<()> {
        if files.initial_state.is_none() {
            return Ok(());
        }
        if files.location.is_none() {
            files.location = Some(JournalPath::create(&self.directory, self.identity)?);
        }
        let record = Record::Checkpoint(Box::new(files.initial_state.clone().unwrap_or_default()));
        self.append(files, true, |output| record.encode(output))?;
        files.initial_state = None;
        Ok(())
    }

    /// Jobs (`is_job`) may not use [`RESERVED_BYTES`], nor exceed `max_bytes`.
    fn append(
        &self,
        files: &mut Files,
        is_job: bool,
        encode: impl FnOnce(&mut Vec<u8>),
    ) -> io::Result<()> {
        let mut buffer = std::mem::take(&mut files.buffer);
        buffer.resize(RECORD_HEADER_BYTES, 0);
        encode(&mut buffer);
        let required_bytes = buffer.len() + if is_job { RESERVED_BYTES } else { 0 };
        if files
            .active
            .as_ref()
            .is_none_or(|(active, _)| active.get_free_bytes() < required_bytes)
        {
            self.start_segment(files, required_bytes, is_job)?;
        }
        let (Some((active, _)), Some(info)) = (&mut files.active, files.segments.last_mut()) else {
            unreachable!("a segment was started")
        };
        active.append_record(files.next_number, &mut buffer)?;
        files.next_number = files.next_number.wrapping_add(1);
        if info.unsynced_file.is_none() {
            info.unsynced_file = Some(active.file.clone());
        }
        if buffer.capacity() <= MAX_RETAINED_BUFFER_BYTES {
            files.buffer = buffer;
        }
        Ok(())
    }

    fn check_size_limit(&self, files: &Files, additional_bytes: usize) -> io::Result<()> {
        if files.get_size() + additional_bytes > self.max_bytes {
            return Err(io::Error::other(format!(
                "max_journal_bytes ({}) is reached",
                self.max_bytes
            )));
        }
        Ok(())
    }

    #[cold]
    fn start_segment(
        &self,
        files: &mut Files,
        required_bytes: usize,
        is_limited: bool,
    ) -> io::Result<()> {
        let (path, _) = files.location.as_ref().ok_or(io::ErrorKind::NotFound)?;
        if is_limited {
            self.check_size_limit(files, required_bytes)?;
        }
        let mut spare = self.spare.lock();
        let is_too_small =
            |(_, segment): &mut (u64, SegmentWriter)| segment.get_free_bytes() < required_bytes;
        if let Some((_, segment)) = spare.segment.take_if(is_too_small) {
            let _ = fs::remove_file(&segment.path);
        }
        let (index, segment) = match spare.segment.take() {
            Some(segment) => segment,
            None => spare.create_segment(path, required_bytes + FILE_HEADER_BYTES)?,
        };
        files.segments.push(SegmentInfo {
            index,
            path: segment.path.clone(),
            size: segment.size,
            units: files.next_position..files.next_position,
            unsynced_file: None,
        });
        if let Some((previous, _)) = files.active.replace((segment, Instant::now())) {
            files.next_segment_size = (previous.offset * 4)
                .min(MAX_SEGMENT_BYTES)
                .min(self.max_bytes / 8);
            files.retired.push(previous);
        }
        files.has_new_segment = true;
        self.wake_allocator();
        Ok(())
    }

    fn wake_allocator(&self) {
        let _ = self.wakeup_channel.0.try_send(());
    }

    fn record_error(&self, files: &mut Files, error: &io::Error) {
        if files.error.replace(error.to_string()).is_none() {
            self.wake_allocator();
        }
    }

    /// Why jobs are not being recorded.
    pub fn get_error(&self) -> Option<String> {
        self.files.lock().error.clone()
    }

    /// Reads the unfinished job at `position`. `reader` makes reading in order cheap.
    pub fn read_job(&self, position: u64, reader: &mut JobReader) -> io::Result<Job> {
        for is_retry in [false, true] {
            if is_retry {
                let files = self.files.lock();
                let segment = files
                    .segments
                    .iter()
                    .find(|info| info.units.contains(&position));
                *reader =
                    JobReader::from_path(segment.ok_or(io::ErrorKind::NotFound)?.path.clone());
            }
            while let Some(record) = reader.read_job()? {
                if record.position == position {
                    return Ok(record.job);
                }
            }
        }
        Err(io::Error::new(
            io::ErrorKind::InvalidData,
            "its record is damaged",
        ))
    }

    pub fn get_size(&self) -> usize {
        self.files.lock().get_size()
    }

    pub fn inspect_state<T>(&self, inspect: impl FnOnce(&State) -> T) -> T {
        inspect(&self.state.lock())
    }

    pub fn is_resolved(&self) -> bool {
        let state = self.state.lock();
        state
            .resolved
            .contains(&(0..self.files.lock().next_position))
    }

    /// Whether the writer's marker row is `row_id`.
    pub fn has_marker_row(&self, writer_index: usize, row_id: &str) -> bool {
        let state = self.state.lock();
        let row = state
            .writers
            .get(writer_index)
            .and_then(|writer| writer.row.as_ref());
        row.is_some_and(|row| row.id == row_id)
    }

    pub fn append_record(&self, record: Record) {
        let mut state = self.state.lock();
        let _ = self.write_record(&record);
        state.apply_record(record);
    }

    /// Call with `state` locked.
    fn write_record(&self, record: &Record) -> io::Result<()> {
        let mut body = Vec::new();
        record.encode(&mut body);
        let files = &mut *self.files.lock();
        if files.location.is_none() || files.initial_state.is_some() {
            return Ok(());
        }
        let result = self.append(files, false, |output| output.extend_from_slice(&body));
        if let Err(error) = &result {
            self.record_error(files, error);
        }
        let is_checkpoint = matches!(record, Record::Checkpoint(_));
        if let Some((path, _)) = &files.location {
            match (&result, files.is_stale, is_checkpoint) {
                // A replay would repeat the jobs whose outcomes are missing.
                (Err(_), false, false) => files.is_stale = path.set_aside("").is_ok(),
                (Ok(()), true, true) => files.is_stale = path.clear_set_aside().is_err(),
                _ => {}
            }
        }
        result
    }

    fn write_checkpoint(&self) -> io::Result<()> {
        let state = self.state.lock();
        self.write_record(&Record::Checkpoint(Box::new(state.clone())))
    }

    /// Call before units up to `end` execute without a marker. May wait for a flush.
    pub fn extend_lease(&self, end: u64, is_sequential: bool) {
        let mut last_use = self.flush_lock.lock();
        *last_use = Instant::now();
        let mut lease = Lease {
            boot_id: get_boot_id(),
            ..self.state.lock().lease.clone()
        };
        let lease_end = if is_sequential {
            &mut lease.sequential_end
        } else {
            &mut lease.unmarked_end
        };
        if *lease_end < end {
            *lease_end = end + LEASE_UNITS;
            self.append_record(Record::Lease(lease));
            let _ = self.sync_segments();
        }
    }

    pub fn sync(&self) -> io::Result<()> {
        let _guard = self.flush_lock.lock();
        self.sync_segments()
    }

    fn sync_segments(&self) -> io::Result<()> {
        let mut files = self.files.lock();
        let unsynced: Vec<_> = files
            .segments
            .iter_mut()
            .filter_map(|info| info.unsynced_file.take())
            .collect();
        let has_new_segment = std::mem::take(&mut files.has_new_segment);
        let path = files.location.as_ref().map(|(path, _)| path.path.clone());
        drop(files);
        let sync = || {
            unsynced.iter().try_for_each(|file| file.sync_data())?;
            match path.filter(|_| has_new_segment) {
                Some(path) => sync_directory(&path).and_then(|()| sync_directory(&self.directory)),
                None => Ok(()),
            }
        };
        sync().inspect_err(|error| self.record_error(&mut self.files.lock(), error))
    }

    /// Signaled when [`Self::prepare_spare_segment`] is due, or [`Self::get_error`] has changed.
    pub fn get_wakeups(&self) -> &Receiver<()> {
        &self.wakeup_channel.1
    }

    /// Creates the next segment, so that no submit has to.
    pub fn prepare_spare_segment(&self) -> io::Result<()> {
        let mut files = self.files.lock();
        let has_segment = files.active.is_some();
        let _retired = std::mem::take(&mut files.retired);
        let Some((path, _)) = &files.location else {
            return Ok(());
        };
        // Another thread is preparing it. Waiting for that with `files` locked would block submits.
        let Some(mut spare) = self.spare.try_lock() else {
            return Err(io::ErrorKind::WouldBlock.into());
        };
        let (path, size) = (path.clone(), files.next_segment_size);
        drop(files);
        if has_segment && !std::mem::replace(&mut spare.has_reserve, true) {
            path.resize_reserve(MIN_SEGMENT_BYTES);
        }
        if spare.segment.is_none() {
            let segment = spare
                .create_segment(&path, size)
                .or_else(|_| spare.create_segment(&path, 0))?;
            spare.segment = Some(segment);
        }
        Ok(())
    }

    /// Flushes the journal, removes finished segments, and resumes recording after an error.
    pub fn maintain(&self) {
        let last_lease_use = self.flush_lock.lock();
        // Otherwise `start_segment` could allocate one below, under the lock that a submit needs.
        let has_spare = self.prepare_spare_segment().is_ok();
        let mut state = self.state.lock();
        if last_lease_use.elapsed() > LEASE_IDLE_TIMEOUT && state.lease != Lease::default() {
            let _ = self.write_record(&Record::Lease(Lease::default()));
            state.lease = Lease::default();
        }
        let mut files = self.files.lock();
        let is_old = files
            .active
            .as_ref()
            .is_some_and(|(_, since)| since.elapsed() >= SEGMENT_LIFETIME);
        let has_resolved_job = |info: &SegmentInfo| {
            !info.units.is_empty() && state.resolved.find_gap(info.units.start) > info.units.start
        };
        if has_spare
            && (is_old || files.error.is_some())
            && files.segments.last().is_some_and(has_resolved_job)
        {
            let _ = self.start_segment(&mut files, 0, false);
        }
        let sealed = &files.segments[..files.segments.len().saturating_sub(1)];
        let is_removable =
            |info: &&SegmentInfo| state.stop_position.is_none() && state.is_finished(&info.units);
        let mut removable: Vec<_> = sealed
            .iter()
            .filter(is_removable)
            .map(|info| info.index)
            .collect();
        let is_stale = files.is_stale;
        drop((files, state));

        // The checkpoint replaces the records in those segments that refer to other segments' jobs.
        if (is_stale || !removable.is_empty()) && self.write_checkpoint().is_err() {
            removable.clear();
        }
        let synced = self.sync_segments();
        if synced.is_err() {
            removable.clear();
        }
        let is_listed = |info: &mut SegmentInfo| removable.binary_search(&info.index).is_ok();
        let removed: Vec<_> = self
            .files
            .lock()
            .segments
            .extract_if(.., is_listed)
            .collect();
        removed
            .iter()
            .for_each(|info| drop(fs::remove_file(&info.path)));

        let mut files = self.files.lock();
        if files.error.is_some() && !files.is_closed {
            let created = self.create_files(&mut files);
            let has_capacity =
                self.check_size_limit(&files, MIN_SEGMENT_BYTES).is_ok() && !files.is_stale;
            drop(files);
            if has_capacity
                && synced
                    .and(created)
                    .and_then(|()| self.prepare_spare_segment())
                    .is_ok()
            {
                self.files.lock().error = None;
                self.wake_allocator();
            }
        }
    }

    /// Counts all failures as reported. Call before closing, as the host may still hold them.
    pub fn discard_failures(&self) {
        self.state.lock().failures.clear();
    }

    /// Removes the journal if it is finished, and otherwise returns its path.
    pub fn close(&self) -> Option<PathBuf> {
        let _guard = self.flush_lock.lock();
        let mut state = self.state.lock();
        let end_position = {
            let mut files = self.files.lock();
            files.is_closed = true;
            files.location.as_ref()?;
            files.next_position
        };
        let is_needed = state.stop_position.is_some() || !state.is_finished(&(0..end_position));
        if is_needed {
            state.lease = Lease::default();
            let _ = self.write_record(&Record::Checkpoint(Box::new(state.clone())));
            let _ = self.sync_segments();
        }
        let mut files = self.files.lock();
        let (path, lock) = files.location.take()?;
        *files = Files {
            is_closed: true,
            next_position: end_position,
            ..Files::default()
        };
        if let Some((_, segment)) = self.spare.lock().segment.take() {
            let _ = fs::remove_file(&segment.path);
        }
        if !is_needed {
            let _ = path.remove(Some(lock));
        }
        is_needed.then_some(path.path)
    }
}

impl Files {
    fn get_size(&self) -> usize {
        self.segments.iter().map(|info| info.size).sum()
    }
}

impl Spare {
    fn create_segment(
        &mut self,
        path: &JournalPath,
        size: usize,
    ) -> io::Result<(u64, SegmentWriter)> {
        let (index, size) = (
            self.next_index,
            size.max(MIN_SEGMENT_BYTES).next_multiple_of(4096),
        );
        self.next_index += 1;
        Ok((
            index,
            SegmentWriter::create(path.get_segment_path(index), size)?,
        ))
    }
}
