//! Entry points for the fuzz targets and the property tests. Not part of the API.

mod parameters;
mod script;

use crate::{
    client::{
        Client, Flow, PipelineMode, ReplyHandler, Request, ResultLimit, Stream,
        make_connection_lost_error,
    },
    error::{ErrorKind, Result},
    job::Statement,
    plan::{auto_increment::IdLocation, catalog::AutoIncrement},
    result::{Cursor, Outcome, Replies, Reply},
    sql::{
        analysis::StatementInfo, lexer::Dialect, shape::StatementShape, template::extract_literals,
        text,
    },
};
pub use crate::{config::Options, journal::fuzz_reader as read_journal};
pub use script::split_script;

/// Scans SQL in every dialect.
pub fn scan_sql(sql: &[u8]) {
    for dialect in Dialect::ALL {
        let column = AutoIncrement {
            column_name: "t".into(),
            column_index: Some(1),
            allows_merging: true,
        };
        let info = StatementInfo::from_sql(sql, dialect);
        if let Some(location) = IdLocation::find(sql, &info, &column, dialect) {
            location.get_id(Statement::text(sql));
        }
        text::redact_sql(sql, dialect);
        StatementShape::parse(sql, dialect);
        check_template(sql, dialect);
    }
    parameters::expand_with_sample_arguments(sql);
}

/// Asserts that substituting the literals for the placeholders of a parsed template restores `sql`.
fn check_template(sql: &[u8], dialect: Dialect) {
    let mut template = Vec::new();
    if let Some(literals) = extract_literals(sql, dialect, usize::MAX, &mut template)
        && let Some(shape) = StatementShape::parse(&template, dialect)
    {
        assert_eq!(shape.slot_offsets.len(), literals.len());
        for (offset, literal) in shape.slot_offsets.into_iter().zip(literals).rev() {
            template.splice(offset..=offset, sql[literal].iter().copied());
        }
        assert_eq!(template, sql);
    }
}

/// Decodes `bytes` as the replies to a query, a prepare and an execute, and reads every cell with
/// every accessor, with and without `CLIENT_DEPRECATE_EOF`. Returns the larger cell count.
pub fn read_replies(bytes: &[u8]) -> usize {
    read_replies_in_format(bytes, true).max(read_replies_in_format(bytes, false))
}

fn read_replies_in_format(bytes: &[u8], is_eof_deprecated: bool) -> usize {
    let stream = ReplayStream {
        bytes: bytes.to_vec(),
        index: 0,
    };
    let mut client = Client::new(Box::new(stream), PipelineMode::Pipelined);
    if is_eof_deprecated {
        client.deprecate_eof_packets();
    }
    let mut replies = ReplyCollector(Replies::new());
    let prepared = Statement {
        prepared: true,
        ..Statement::text(b"p")
    };
    let _ = [Request::text("q"), Request::Statement(prepared)]
        .into_iter()
        .try_for_each(|request| client.execute_commands(&[request], &mut replies));
    replies
        .0
        .into_iter()
        .map(|reply| read_all_cells(Cursor::new(Outcome::from_replies([reply].into()))))
        .sum()
}

fn read_all_cells(mut cursor: Cursor) -> usize {
    let mut cell_count = 0;
    loop {
        while cursor.fetch(1, |_| cell_count += 1) > 0 {
            for column in 0..cursor.columns().len() {
                let _ = (
                    cursor.int(column),
                    cursor.uint(column),
                    cursor.double(column),
                    cursor.text(column),
                );
            }
        }
        if !cursor.next_set() {
            return cell_count;
        }
    }
}

/// Returns one byte at a time, so that the next reply never arrives before its command.
struct ReplayStream {
    bytes: Vec<u8>,
    index: usize,
}

impl Stream for ReplayStream {
    fn send(&mut self, bytes: &[u8]) -> Result<usize> {
        Ok(bytes.len())
    }

    fn receive(&mut self, buffer: &mut [u8], _: usize, _: bool) -> Result<usize> {
        buffer[0] = *self
            .bytes
            .get(self.index)
            .ok_or_else(|| make_connection_lost_error("end of input"))?;
        self.index += 1;
        Ok(1)
    }
}

struct ReplyCollector(Replies);

impl ReplyHandler for ReplyCollector {
    fn get_result_limit(&self) -> ResultLimit {
        ResultLimit {
            max_bytes: 1 << 20,
            error_kind: ErrorKind::TooLarge,
        }
    }

    fn handle_reply(&mut self, reply: Reply) -> Flow {
        self.0.push(reply);
        Flow::Continue
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    /// A row of (BIGINT, DATETIME) as text, then prepared, then in binary.
    fn encode_valid_replies() -> Vec<u8> {
        let column = |kind| {
            [
                &b"\x03def\0\0\0\x01c\0\x0c\x3f\0\x14\0\0\0"[..],
                &[kind, 0, 0, 0, 0, 0],
            ]
            .concat()
        };
        let (eof, number, date) = (&b"\xfe\0\0\x02\0"[..], &column(8)[..], &column(12)[..]);
        let replies: [&[&[u8]]; 3] = [
            &[
                b"\x02",
                number,
                date,
                eof,
                b"\x017\x132027-01-02 03:04:05",
                eof,
            ],
            &[b"\0\x01\0\0\0\x02\0\0\0\0\0\0", number, date, eof],
            &[
                b"\x02\0",
                eof,
                b"\0\0\x07\0\0\0\0\0\0\0\x04\xeb\x07\x01\x02",
                eof,
            ],
        ];
        let packets = replies.iter().flat_map(|packets| packets.iter().zip(1..));
        packets
            .flat_map(|(payload, sequence)| {
                [&[payload.len() as u8, 0, 0, sequence], *payload].concat()
            })
            .collect()
    }

    #[test]
    fn reads_every_cell_of_valid_replies() {
        assert_eq!(super::read_replies(&encode_valid_replies()), 4);
    }

    #[test]
    fn truncated_reply_returns_no_rows() {
        let bytes = encode_valid_replies();
        assert!((0..bytes.len()).all(|end| super::read_replies(&bytes[..end]) <= 2));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn corrupted_replies_never_panic(mutations in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..4)) {
            let mut bytes = encode_valid_replies();
            for (index, byte) in mutations {
                *index.get_mut(&mut bytes) = byte;
            }
            prop_assert!(super::read_replies(&bytes) <= 4);
        }
    }
}
