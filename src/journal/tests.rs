use std::{fs, path::Path, time::Duration};

use super::{
    segment::{FILE_HEADER_BYTES, SegmentReader},
    state::{Failure, RangeSet},
    *,
};
use crate::{
    error::{Error, ErrorKind},
    job::{Job, Param},
};

const PARAMS: [Param; 8] = [
    Param::Null,
    Param::Int(-1),
    Param::UInt(u64::MAX),
    Param::Float(0.5),
    Param::Double(-0.1),
    Param::Text("it's é".as_bytes()),
    Param::Blob(b"\0\xff"),
    Param::Decimal(b"-1.50"),
];
const SQL: &[u8] = b"INSERT INTO t VALUES (?, ?, ?, ?, ?, ?, ?, ?)";
const JOB_COUNT: u64 = 6;

fn create_job(key: u64) -> Job {
    let mut job = Job::default();
    job.add(SQL, &PARAMS, |param| Ok(*param), false).unwrap();
    job.add(b"DELETE FROM t", &[], |()| Ok(Param::Null), false)
        .unwrap();
    (job.transaction, job.keys, job.timeout) =
        (true, [key, u64::MAX], Some(Duration::from_secs(9)));
    job
}

fn create_progress(units: std::ops::Range<u64>, error: Option<&Error>) -> Progress {
    let mut progress = Progress::default();
    progress.add_units(units, error);
    progress
}

fn create_row(position: u64) -> MarkerRow {
    MarkerRow {
        id: "row".into(),
        number: position,
        commit_domain_id: "server".into(),
    }
}

fn create_intent(units: std::ops::Range<u64>) -> Intent {
    Intent {
        marker: Some((create_row(units.start), units.end)),
        progress: create_progress(units, None),
    }
}

fn create_journal(directory: &Path, max_bytes: usize) -> Journal {
    let state = State {
        target: "db:3306/game".into(),
        writers: vec![WriterState::new("id", true)],
        ..State::default()
    };
    Journal::new(directory.into(), 1, max_bytes, state)
}

fn get_duplicate_error() -> Error {
    Error::from_server(1062, "23000", "duplicate")
}

/// Has every kind of record. Job 0 is committed, 1 has failed, 2 is cancelled and 3 is in doubt.
fn write_sample(directory: &Path) -> Vec<u8> {
    let journal = create_journal(directory, usize::MAX);
    (0..4).for_each(|key| assert_eq!(journal.append_job(&create_job(key)), Some(key)));
    journal.append_record(Record::Intent {
        writer_index: 0,
        intent: create_intent(0..1),
    });
    journal.append_record(Record::Outcome {
        writer_index: 0,
        has_committed: true,
        progress: create_progress(0..1, None),
    });
    journal.append_record(Record::Progress(create_progress(
        1..2,
        Some(&get_duplicate_error()),
    )));
    journal.append_record(Record::Reported(2..3));
    journal.extend_lease(4, true);
    let intent = Intent {
        marker: Some((create_row(1), 4)),
        ..create_intent(3..4)
    };
    journal.append_record(Record::Intent {
        writer_index: 0,
        intent,
    });
    (4..JOB_COUNT).for_each(|key| assert_eq!(journal.append_job(&create_job(key)), Some(key)));
    let mut bytes = fs::read(list_journals(directory).unwrap()[0].get_segment_path(0)).unwrap();
    bytes.truncate(bytes.iter().rposition(|byte| *byte != 0).unwrap() + 3);
    bytes
}

fn read_segment(bytes: &[u8]) -> Contents {
    let mut contents = Contents::default();
    contents.add_segment(0, "".into(), SegmentReader::new(bytes.to_vec()).unwrap());
    contents.locate_damage();
    contents
}

fn read_jobs(directory: &Path) -> (Contents, Vec<JobRecord>) {
    let contents = read_contents(&list_journals(directory).unwrap()[0]).unwrap();
    let mut reader = JobReader::new(&contents);
    (
        contents,
        std::iter::from_fn(|| reader.read_job().unwrap()).collect(),
    )
}

#[test]
fn a_file_of_format_1_stays_readable() {
    let (written, stored) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    write_sample(written.path());
    let (path, _lock) = JournalPath::create(stored.path(), 1).unwrap();
    fs::write(
        path.get_segment_path(0),
        include_bytes!("../../fuzz/seeds/journal/format-1"),
    )
    .unwrap();
    for directory in [written.path(), stored.path()] {
        let (Contents { state, .. }, jobs) = read_jobs(directory);
        assert_eq!(
            (state.target.as_str(), state.stop_position),
            ("db:3306/game", None)
        );
        assert_eq!(
            state.resolved.get_gaps(0..JOB_COUNT),
            [const { 3..JOB_COUNT }]
        );
        assert_eq!(
            state.get_failures(&(0..JOB_COUNT)),
            [Failure {
                units: 1..2,
                error: get_duplicate_error()
            }]
        );
        assert_eq!(
            state.writers[0].intent.as_ref().unwrap().marker,
            Some((create_row(1), 4))
        );
        assert!(state.lease.sequential_end > 4 && jobs.len() as u64 == JOB_COUNT);
        for JobRecord { position, job, .. } in jobs {
            assert_eq!(
                (job.keys, job.timeout, job.transaction),
                ([position, u64::MAX], Some(Duration::from_secs(9)), true)
            );
            assert_eq!(
                (job.statement(0).sql, job.statement(1).prepared),
                (SQL, false)
            );
            assert_eq!(Vec::from_iter(job.statement(0).params.iter()), PARAMS);
        }
    }
}

#[test]
fn a_tail_torn_at_any_offset_is_dropped() {
    let bytes = write_sample(tempfile::tempdir().unwrap().path());
    let mut previous_end = 0;
    for length in 0..=bytes.len() {
        let zeroed = [&bytes[..length], &vec![0; bytes.len() - length]].concat();
        for contents in [read_segment(&bytes[..length]), read_segment(&zeroed)] {
            assert_eq!(contents.state.stop_position, None, "{length}");
        }
        let end = read_segment(&bytes[..length]).end_position;
        assert!(end == previous_end || end == previous_end + 1, "{length}");
        previous_end = end;
    }
    assert_eq!(previous_end, JOB_COUNT);
}

#[test]
fn damage_at_any_offset_stops_the_replay_there() {
    let bytes = write_sample(tempfile::tempdir().unwrap().path());
    for (offset, mask) in (0..bytes.len()).flat_map(|offset| [(offset, 1), (offset, 0xff)]) {
        let mut damaged = bytes.clone();
        damaged[offset] ^= mask;
        let (contents, intact_end) = (
            read_segment(&damaged),
            read_segment(&bytes[..offset]).end_position,
        );
        if intact_end == JOB_COUNT - 1 {
            assert_eq!(
                (contents.state.stop_position, contents.end_position),
                (None, intact_end),
                "{offset}"
            );
        } else {
            assert_eq!(contents.state.stop_position, Some(intact_end), "{offset}");
            assert!(
                offset < FILE_HEADER_BYTES || contents.end_position == JOB_COUNT,
                "{offset}"
            );
        }
    }
}

#[test]
fn random_records_do_not_panic_the_reader() {
    let (bytes, mut random) = (
        write_sample(tempfile::tempdir().unwrap().path()),
        fastrand::Rng::with_seed(1),
    );
    let (mut reader, mut bodies) = (SegmentReader::new(bytes).unwrap(), Vec::new());
    while let Some((_, body)) = reader.read_record() {
        bodies.push(body.to_vec());
    }
    for _ in 0..5000 {
        let mut input = Vec::new();
        for mut body in bodies.clone() {
            let index = random.usize(..body.len());
            body[index] = random.u8(..);
            input.push(body.len() as u8);
            input.extend(body);
        }
        fuzz_reader(&input);
    }
}

#[test]
fn another_format_is_rejected() {
    let mut bytes = write_sample(tempfile::tempdir().unwrap().path());
    bytes[12] = 2;
    let checksum = crc32fast::hash(&bytes[..20]);
    bytes[20..24].copy_from_slice(&checksum.to_le_bytes());
    assert!(SegmentReader::new(bytes).is_err_and(|error| error.to_string().contains("format 2")));
}

#[test]
fn finished_segments_are_removed_and_recording_resumes_below_the_limit() {
    let directory = tempfile::tempdir().unwrap();
    let journal = create_journal(directory.path(), 2 << 20);
    let end = std::iter::from_fn(|| journal.append_job(&create_job(1))).count() as u64;
    assert!(journal.get_error().unwrap().contains("max_journal_bytes"));
    journal.append_record(Record::Progress(create_progress(
        0..1,
        Some(&get_duplicate_error()),
    )));
    journal.append_record(Record::Progress(create_progress(1..end - 1, None)));
    journal.maintain();
    assert_eq!(
        (journal.get_error(), journal.append_job(&create_job(1))),
        (None, Some(end))
    );

    let (Contents { state, .. }, jobs) = read_jobs(directory.path());
    assert!(jobs[0].position == 0 && (jobs.len() as u64) < end / 2);
    assert_eq!((state.stop_position, state.failures.len()), (None, 1));
    assert_eq!(state.resolved.find_gap(0), end - 1);

    // A segment with unfinished jobs must not go missing.
    let path = &list_journals(directory.path()).unwrap()[0];
    fs::remove_file(path.get_segment_path(0)).unwrap();
    assert_eq!(read_contents(path).unwrap().state.stop_position, Some(0));
}

#[test]
fn a_recovery_gets_the_space_that_the_journal_reserved() {
    let directory = tempfile::tempdir().unwrap();
    let journal = create_journal(directory.path(), usize::MAX);
    journal.append_job(&create_job(1));
    journal.prepare_spare_segment().unwrap();
    let path = JournalPath::parse(journal.close().unwrap()).unwrap();
    let get_size = || -> u64 {
        let entries = path.path.read_dir().unwrap();
        entries
            .map(|entry| entry.unwrap().metadata().unwrap().len())
            .sum()
    };
    let (size, lock) = (get_size(), path.try_lock_for_recovery().unwrap().unwrap());
    let _resumed = Journal::resume(path.clone(), lock, read_contents(&path).unwrap()).unwrap();
    assert_eq!(get_size(), size);
}

#[test]
fn a_lost_tail_never_repeats_a_unit() {
    let resolve = |is_ordered, stored_position, has_committed| {
        let writer = WriterState {
            row: Some(create_row(2)),
            intent: Some(create_intent(2..4)),
            ..WriterState::new("id", is_ordered)
        };
        let mut state = State {
            writers: vec![writer],
            ..State::default()
        };
        state.resolved.insert(0..2);
        state.lease.sequential_end = 7;
        let evidence = [WriterEvidence {
            rows: vec![("row".into(), stored_position)],
            has_committed,
        }];
        assert_eq!(
            state.has_database_changed(&evidence, |number| number),
            stored_position < 2
        );
        state.apply_evidence(&evidence, |number| number, false, 10);
        assert!(
            state
                .failures
                .values()
                .all(|failure| failure.error.kind() == ErrorKind::Unknown)
        );
        let unknown_count = state
            .failures
            .values()
            .flat_map(|failure| failure.units.clone())
            .count();
        (
            state.resolved.find_gap(0),
            unknown_count,
            state.uncertain_end,
        )
    };
    for is_ordered in [true, false] {
        assert_eq!(resolve(is_ordered, 2, Some(false)), (2, 0, 0));
        assert_eq!(resolve(is_ordered, 4, Some(true)), (4, 0, 0));
        assert_eq!(resolve(is_ordered, 1, None), (4, 2, 0));
    }
    assert_eq!(resolve(true, 8, None), (8, 0, 7));
    assert_eq!(resolve(false, 8, None), (8, 6, 7));
}

#[test]
fn a_range_set_equals_a_set_of_values() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let (mut set, mut expected) = (RangeSet::default(), [false; 40]);
        for _ in 0..8 {
            let start = random.u64(..35);
            let range = start..start + random.u64(..5);
            range
                .clone()
                .for_each(|value| expected[value as usize] = true);
            set.insert(range);
            let gaps = set.get_gaps(3..38).into_iter().flatten();
            assert!(gaps.eq((3..38).filter(|value| !expected[*value as usize])));
        }
    }
}
