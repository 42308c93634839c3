//! The bodies of a journal's records. Integers and string lengths use MySQL's length encoding.

use std::{
    ops::Range,
    time::{Duration, SystemTime},
};

use mysql_common::io::{BufMutExt, ParseBuf};

use super::state::{Failure, Intent, Lease, MarkerRow, Progress, RangeSet, State, WriterState};
use crate::{
    error::{Error, ErrorKind},
    job::{Job, Param, Params},
};

const JOB: u8 = 1;
const CHECKPOINT: u8 = 2;
const INTENT: u8 = 3;
const OUTCOME: u8 = 4;
const PROGRESS: u8 = 5;
const REPORTED: u8 = 6;
const LEASE: u8 = 7;
const DELIVERING: u8 = 8;

/// In a job's flags: a label follows the statements.
const HAS_LABEL: u8 = 4;
/// In a statement's flags: an expected row count follows the statement.
const HAS_ROW_COUNT: u8 = 2;

/// The marker row has 48 bits for a position.
const MAX_POSITION: u64 = 1 << 48;

/// A record that changes the [`State`].
#[derive(Clone, Debug, PartialEq)]
pub enum Record {
    Checkpoint(Box<State>),
    Intent {
        writer_index: usize,
        intent: Intent,
    },
    /// Ends the writer's intent.
    Outcome {
        writer_index: usize,
        has_committed: bool,
        progress: Progress,
    },
    Progress(Progress),
    /// The host is about to receive the failure of these units.
    Delivering(Range<u64>),
    /// The host has received the failure of these units.
    Reported(Range<u64>),
    Lease(Lease),
}

pub struct JobRecord {
    pub position: u64,
    /// Since the Unix epoch.
    pub accepted: Duration,
    pub job: Job,
}

impl JobRecord {
    pub fn get_units(&self) -> Range<u64> {
        self.position..self.position + count_units(&self.job)
    }
}

pub fn count_units(job: &Job) -> u64 {
    if job.transaction { 1 } else { job.len() as u64 }
}

pub fn get_unix_time() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// An upper bound on what [`encode_job`] appends.
pub(super) fn get_max_job_size(job: &Job) -> usize {
    80 + job.get_label().len()
        + job
            .statements()
            .map(|statement| statement.size() + 37)
            .sum::<usize>()
}

pub(super) fn encode_job(position: u64, accepted: Duration, job: &Job, output: &mut Vec<u8>) {
    let label = job.get_label();
    let label_flag = if label.is_empty() { 0 } else { HAS_LABEL };
    output.extend([
        JOB,
        u8::from(job.transaction) | u8::from(job.binary) << 1 | label_flag,
    ]);
    let timeout_ms = job
        .timeout
        .map_or(0, |timeout| timeout.as_millis().max(1) as u64);
    let [first_key, second_key] = job.keys;
    for number in [
        position,
        accepted.as_millis() as u64,
        timeout_ms,
        first_key,
        second_key,
        job.len() as u64,
    ] {
        output.put_lenenc_int(number);
    }
    for (index, statement) in job.statements().enumerate() {
        let row_count = job.get_expected_row_count(index);
        output.push(u8::from(statement.prepared) | row_count.map_or(0, |_| HAS_ROW_COUNT));
        for bytes in [
            statement.sql,
            statement.params.types.as_flattened(),
            statement.params.values,
        ] {
            output.put_lenenc_int(bytes.len() as u64);
            output.extend_from_slice(bytes);
        }
        row_count.inspect(|row_count| row_count.encode(output));
    }
    if !label.is_empty() {
        output.put_lenenc_str(label.as_bytes());
    }
}

pub(super) fn is_job(body: &[u8]) -> bool {
    body.first() == Some(&JOB)
}

pub(super) fn decode_job(body: &[u8]) -> Option<JobRecord> {
    let (&[JOB, flags], rest) = body.split_first_chunk()? else {
        return None;
    };
    let input = &mut ParseBuf(rest);
    let [
        position,
        accepted_ms,
        timeout_ms,
        first_key,
        second_key,
        count,
    ] = [(); 6].map(|()| u64::decode(input));
    let mut job = Job::default();
    (job.transaction, job.binary) = (flags & 1 != 0, flags & 2 != 0);
    job.keys = [first_key?, second_key?];
    let timeout_ms = u32::try_from(timeout_ms?).ok()?;
    job.timeout = (timeout_ms > 0).then(|| Duration::from_millis(timeout_ms.into()));
    let mut values: Vec<Param> = Vec::new();
    for _ in 0..count.filter(|count| *count > 0)? {
        let (statement_flags, sql) = (input.checked_eat_u8()?, input.checked_eat_lenenc_str()?);
        let params = Params {
            types: input.checked_eat_lenenc_str()?.as_chunks().0,
            values: input.checked_eat_lenenc_str()?,
        };
        values.clear();
        values.extend(params.iter());
        (values.len() == params.len()).then_some(())?;
        job.add(sql, &values, |param| Ok(*param), statement_flags & 1 != 0)
            .ok()?;
        if statement_flags & HAS_ROW_COUNT != 0 {
            job.expect_rows(u64::decode(input)?).ok()?;
        }
    }
    if flags & HAS_LABEL != 0 {
        job.set_label(input.checked_eat_lenenc_str()?);
    }
    Some(JobRecord {
        position: position.filter(|position| *position < MAX_POSITION)?,
        accepted: Duration::from_millis(accepted_ms?),
        job,
    })
}

impl Record {
    pub(super) fn encode(&self, output: &mut Vec<u8>) {
        let mut encode = |kind, fields: &[&dyn Field]| {
            output.push(kind);
            fields.iter().for_each(|field| field.encode(output));
        };
        match self {
            Self::Checkpoint(state) => encode(CHECKPOINT, &[&**state]),
            Self::Intent {
                writer_index,
                intent,
            } => encode(INTENT, &[&(*writer_index as u64), intent]),
            Self::Outcome {
                writer_index,
                has_committed,
                progress,
            } => encode(OUTCOME, &[&(*writer_index as u64), has_committed, progress]),
            Self::Progress(progress) => encode(PROGRESS, &[progress]),
            Self::Delivering(units) => encode(DELIVERING, &[units]),
            Self::Reported(units) => encode(REPORTED, &[units]),
            Self::Lease(lease) => encode(LEASE, &[lease]),
        }
    }

    pub(super) fn decode(body: &[u8]) -> Option<Self> {
        let input = &mut ParseBuf(body);
        Some(match input.checked_eat_u8()? {
            CHECKPOINT => Self::Checkpoint(Box::new(Field::decode(input)?)),
            INTENT => Self::Intent {
                writer_index: u64::decode(input)? as usize,
                intent: Field::decode(input)?,
            },
            OUTCOME => Self::Outcome {
                writer_index: u64::decode(input)? as usize,
                has_committed: Field::decode(input)?,
                progress: Field::decode(input)?,
            },
            PROGRESS => Self::Progress(Field::decode(input)?),
            DELIVERING => Self::Delivering(Field::decode(input)?),
            REPORTED => Self::Reported(Field::decode(input)?),
            LEASE => Self::Lease(Field::decode(input)?),
            _ => return None,
        })
    }
}

trait Field {
    fn encode(&self, output: &mut Vec<u8>);
    fn decode(input: &mut ParseBuf) -> Option<Self>
    where
        Self: Sized;
}

/// Encodes the listed fields of a struct, in that order.
macro_rules! struct_fields {
    ($($name:ident { $($field:ident),* })*) => {$(
        impl Field for $name {
            fn encode(&self, output: &mut Vec<u8>) {
                $(self.$field.encode(output);)*
            }

            fn decode(input: &mut ParseBuf) -> Option<Self> {
                Some(Self { $($field: Field::decode(input)?),* })
            }
        }
    )*};
}

struct_fields! {
    Failure { units, error }
    Progress { units, failures }
    MarkerRow { id, number, commit_domain_id }
    Intent { progress, marker }
    WriterState { connection_id, is_ordered, row, intent }
    Lease { boot_id, sequential_end, unmarked_end }
    State { target, writers, resolved, failures, lease, uncertain_end, stop_position }
}

impl Field for u64 {
    fn encode(&self, output: &mut Vec<u8>) {
        output.put_lenenc_int(*self);
    }

    fn decode(input: &mut ParseBuf) -> Option<Self> {
        input.checked_eat_lenenc_int()
    }
}

impl Field for bool {
    fn encode(&self, output: &mut Vec<u8>) {
        output.push((*self).into());
    }

    fn decode(input: &mut ParseBuf) -> Option<Self> {
        Some(input.checked_eat_u8()? != 0)
    }
}

impl Field for String {
    fn encode(&self, output: &mut Vec<u8>) {
        output.put_lenenc_str(self.as_bytes());
    }

    fn decode(input: &mut ParseBuf) -> Option<Self> {
        Some(
            str::from_utf8(input.checked_eat_lenenc_str()?)
                .ok()?
                .to_owned(),
        )
    }
}

impl Field for Range<u64> {
    fn encode(&self, output: &mut Vec<u8>) {
        (self.start, self.end).encode(output);
    }

    fn decode(input: &mut ParseBuf) -> Option<Self> {
        let (start, end) = Field::decode(input)?;
        (start <= end && end <= MAX_POSITION).then_some(start..end)
    }
}

impl Field for Error {
    fn encode(&self, output: &mut Vec<u8>) {
        output.put_lenenc_str(self.kind().name().to_bytes());
        output.put_lenenc_int(self.errno().into());
        output.put_lenenc_str(self.c_sqlstate().to_bytes());
        output.put_lenenc_str(self.message().as_bytes());
    }

    fn decode(input: &mut ParseBuf) -> Option<Self> {
        let name = input.checked_eat_lenenc_str()?;
        let kind = ErrorKind::ALL
            .iter()
            .find(|kind| kind.name().to_bytes() == name);
        let errno = u64::decode(input)?.try_into().ok()?;
        let (sqlstate, message): (String, String) = Field::decode(input)?;
        Some(Self::from_parts(
            *kind.unwrap_or(&ErrorKind::Unknown),
            errno,
            &sqlstate,
            &message,
        ))
    }
}

impl<A: Field, B: Field> Field for (A, B) {
    fn encode(&self, output: &mut Vec<u8>) {
        self.0.encode(output);
        self.1.encode(output);
    }

    fn decode(input: &mut ParseBuf) -> Option<Self> {
        Some((A::decode(input)?, B::decode(input)?))
    }
}

impl<T: Field> Field for Option<T> {
    fn encode(&self, output: &mut Vec<u8>) {
        self.is_some().encode(output);
        self.iter().for_each(|value| value.encode(output));
    }

    fn decode(input: &mut ParseBuf) -> Option<Self> {
        Some(if bool::decode(input)? {
            Some(T::decode(input)?)
        } else {
            None
        })
    }
}

impl<T: Field> Field for Vec<T> {
    fn encode(&self, output: &mut Vec<u8>) {
        (self.len() as u64).encode(output);
        self.iter().for_each(|item| item.encode(output));
    }

    fn decode(input: &mut ParseBuf) -> Option<Self> {
        (0..u64::decode(input)?).map(|_| T::decode(input)).collect()
    }
}

impl Field for RangeSet {
    fn encode(&self, output: &mut Vec<u8>) {
        Vec::from_iter(self.0.iter().map(|(start, end)| *start..*end)).encode(output);
    }

    fn decode(input: &mut ParseBuf) -> Option<Self> {
        let mut set = Self::default();
        Vec::decode(input)?
            .into_iter()
            .for_each(|range| set.insert(range));
        Some(set)
    }
}

impl Field for std::collections::BTreeMap<u64, Failure> {
    fn encode(&self, output: &mut Vec<u8>) {
        Vec::from_iter(self.values().cloned()).encode(output);
    }

    fn decode(input: &mut ParseBuf) -> Option<Self> {
        let failures = Vec::<Failure>::decode(input)?.into_iter();
        Some(
            failures
                .map(|failure| (failure.units.start, failure))
                .collect(),
        )
    }
}
