//! Writes values in Python's pickle format, which the standard library converts to objects much
//! faster than Python code could read cells. The opcodes are documented in `pickletools`.

use std::f64::consts::LOG10_2;

use foldhash::HashMap;

use super::{
    columns::ValueType,
    convert::{Number, RawCell},
    rows::{CellLocation, RowOffset, RowSet},
};
use crate::job::Param;

mod opcode {
    pub const PROTO: u8 = 0x80;
    pub const STOP: u8 = b'.';
    pub const NONE: u8 = b'N';
    pub const BININT: u8 = b'J';
    pub const LONG1: u8 = 0x8a;
    pub const BINFLOAT: u8 = b'G';
    pub const BINUNICODE: u8 = b'X';
    pub const BINBYTES: u8 = b'B';
    pub const SHORT_BINBYTES: u8 = b'C';
    pub const MARK: u8 = b'(';
    pub const TUPLE: u8 = b't';
    pub const TUPLE1: u8 = 0x85;
    pub const LIST: u8 = b'l';
    pub const GLOBAL: u8 = b'c';
    pub const REDUCE: u8 = b'R';
    pub const MEMOIZE: u8 = 0x94;
    pub const LONG_BINGET: u8 = b'j';
}

const PROTOCOL: u8 = 4;

/// The only classes that a pickle references.
#[derive(Clone, Copy)]
enum Class {
    Decimal,
    Date,
    DateTime,
    TimeDelta,
}

impl Class {
    fn module_and_name(self) -> &'static [u8] {
        match self {
            Self::Decimal => b"decimal\nDecimal\n",
            Self::Date => b"datetime\ndate\n",
            Self::DateTime => b"datetime\ndatetime\n",
            Self::TimeDelta => b"datetime\ntimedelta\n",
        }
    }
}

pub struct Pickler {
    out: Vec<u8>,
    /// The memo indexes of the objects that are written once and then referenced.
    shared_indexes: HashMap<u64, u32>,
    class_indexes: [Option<u32>; 4],
    memo_size: u32,
}

impl Pickler {
    /// The pickle of the one object that `write` writes.
    pub fn pickle(write: impl FnOnce(&mut Self)) -> Vec<u8> {
        let mut pickler = Self {
            out: Vec::with_capacity(512),
            shared_indexes: HashMap::default(),
            class_indexes: [None; 4],
            memo_size: 0,
        };
        pickler.put(opcode::PROTO, [PROTOCOL]);
        write(&mut pickler);
        pickler.out.push(opcode::STOP);
        pickler.out
    }

    #[inline(always)]
    fn put<const N: usize>(&mut self, opcode: u8, argument: [u8; N]) {
        let mut bytes = [opcode; 16];
        bytes[1..=N].copy_from_slice(&argument);
        self.out.extend_from_slice(&bytes[..=N]);
    }

    #[inline(always)]
    pub fn tuple(&mut self, items: impl FnOnce(&mut Self)) {
        self.out.push(opcode::MARK);
        items(self);
        self.out.push(opcode::TUPLE);
    }

    #[inline(always)]
    pub fn list<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut write: impl FnMut(&mut Self, T),
    ) {
        self.out.push(opcode::MARK);
        for item in items {
            write(self, item);
        }
        self.out.push(opcode::LIST);
    }

    /// Cheaper for Python than a list: it is one allocation, or none when empty.
    pub fn tuple_from_iter<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        write: impl Fn(&mut Self, T),
    ) {
        self.tuple(|pickler| items.into_iter().for_each(|item| write(pickler, item)));
    }

    pub fn optional<T>(&mut self, value: Option<T>, write: impl FnOnce(&mut Self, T)) {
        match value {
            Some(value) => write(self, value),
            None => self.out.push(opcode::NONE),
        }
    }

    /// Writes the object that `key` identifies, or a reference to it if it has been written.
    pub fn shared(&mut self, key: u64, write: impl FnOnce(&mut Self)) {
        if let Some(index) = self.shared_indexes.get(&key) {
            return self.put(opcode::LONG_BINGET, index.to_le_bytes());
        }
        write(self);
        let index = self.memoize();
        self.shared_indexes.insert(key, index);
    }

    /// Returns the memo index of the last object.
    fn memoize(&mut self) -> u32 {
        self.out.push(opcode::MEMOIZE);
        self.memo_size += 1;
        self.memo_size - 1
    }

    /// Accepts any `i64` or `u64`.
    #[inline(always)]
    pub fn int(&mut self, value: impl Into<i128>) {
        let value = value.into();
        if let Ok(small) = i32::try_from(value) {
            return self.put(opcode::BININT, small.to_le_bytes());
        }
        const SIZE: u8 = 9;
        self.put(opcode::LONG1, [SIZE]);
        self.out
            .extend_from_slice(&value.to_le_bytes()[..SIZE.into()]);
    }

    #[inline(always)]
    fn float(&mut self, value: f64) {
        self.put(opcode::BINFLOAT, value.to_be_bytes());
    }

    /// No cell, parameter or statement reaches 4 GiB.
    #[inline(always)]
    fn counted(&mut self, opcode: u8, data: &[u8]) {
        self.put(opcode, (data.len() as u32).to_le_bytes());
        self.out.extend_from_slice(data);
    }

    pub fn bytes(&mut self, data: &[u8]) {
        self.counted(opcode::BINBYTES, data);
    }

    /// Invalid UTF-8 is written as `bytes`: as a `str` it would make the whole pickle unreadable.
    #[inline(always)]
    pub fn text(&mut self, data: &[u8]) {
        if data.is_ascii() || str::from_utf8(data).is_ok() {
            self.counted(opcode::BINUNICODE, data);
        } else {
            self.bytes(data);
        }
    }

    #[inline(always)]
    fn class(&mut self, class: Class) {
        match self.class_indexes[class as usize] {
            Some(index) => self.put(opcode::LONG_BINGET, index.to_le_bytes()),
            None => {
                self.out.push(opcode::GLOBAL);
                self.out.extend_from_slice(class.module_and_name());
                self.class_indexes[class as usize] = Some(self.memoize());
            }
        }
    }

    /// Calls `class` with the one argument that `write_argument` writes.
    #[inline(always)]
    fn object(&mut self, class: Class, write_argument: impl FnOnce(&mut Self)) {
        self.class(class);
        write_argument(self);
        self.put(opcode::TUPLE1, [opcode::REDUCE]);
    }

    fn decimal(&mut self, digits: &[u8]) {
        let is_number = fast_float2::parse::<f64, _>(digits).is_ok();
        if is_number && !digits.iter().any(u8::is_ascii_alphabetic) {
            self.object(Class::Decimal, |pickler| pickler.text(digits));
        } else {
            self.text(digits);
        }
    }

    /// Writes a valid date in the classes' own pickled state, which they load without parsing
    /// arguments. Returns false for any other.
    #[inline(always)]
    fn try_date(&mut self, kind: ValueType, components: [i64; 7]) -> bool {
        if !is_valid_date(components) {
            return false;
        }
        let [year, month, day, hour, minute, second, micros] = components;
        let state = [
            year >> 8,
            year,
            month,
            day,
            hour,
            minute,
            second,
            micros >> 16,
            micros >> 8,
            micros,
        ]
        .map(|field| field as u8);
        let (class, length) = match kind {
            ValueType::Date => (Class::Date, 4),
            _ => (Class::DateTime, state.len()),
        };
        self.object(class, |pickler| {
            pickler.put(opcode::SHORT_BINBYTES, [length as u8]);
            pickler.out.extend_from_slice(&state[..length]);
        });
        true
    }

    /// A value that Python's class would reject, such as a zero date, is written as text.
    fn temporal(&mut self, kind: ValueType, text: &[u8]) {
        match (kind, parse_components(text)) {
            (ValueType::Time, Some([hours, minutes, seconds, _, _, _, micros])) => {
                let sign = if text.starts_with(b"-") { -1 } else { 1 };
                let seconds = (hours * 60 + minutes) * 60 + seconds;
                self.class(Class::TimeDelta);
                self.tuple_from_iter([0, sign * seconds, sign * micros], Self::int);
                self.out.push(opcode::REDUCE);
            }
            (_, Some(components)) if self.try_date(kind, components) => {}
            _ => self.text(text),
        }
    }

    pub fn param(&mut self, param: Param) {
        match param {
            Param::Null => self.out.push(opcode::NONE),
            Param::Int(value) => self.int(value),
            Param::UInt(value) => self.int(value),
            Param::Float(value) => self.float(widen_float(value)),
            Param::Double(value) => self.float(value),
            Param::Decimal(digits) => self.decimal(digits),
            Param::Text(text) => self.text(text),
            Param::Blob(blob) => self.bytes(blob),
        }
    }

    /// Writes the rows after `skipped` as a list of tuples.
    pub fn rows(&mut self, set: &RowSet, skipped: RowOffset) {
        let columns = &set.columns.list;
        let mut locations: smallvec::SmallVec<_, 16> =
            std::iter::repeat_n(CellLocation::default(), columns.len()).collect();
        let mut row_offset = skipped.bytes;
        self.out.reserve(set.heap_size() - row_offset);
        self.list(skipped.rows..set.count, |pickler, _| {
            pickler.tuple(|pickler| {
                row_offset = set.visit_row(
                    row_offset,
                    &mut locations,
                    #[inline(always)]
                    |_, column, location| match set.cell(column, location) {
                        Some(raw) => pickler.cell(raw),
                        None => pickler.out.push(opcode::NONE),
                    },
                );
            });
        });
    }

    #[inline(always)]
    fn cell(&mut self, raw: RawCell) {
        match raw.column.kind {
            ValueType::Text => self.text(raw.bytes),
            ValueType::Blob => self.bytes(raw.bytes),
            ValueType::Decimal => self.decimal(raw.bytes),
            kind @ (ValueType::Date | ValueType::DateTime | ValueType::Time) if !raw.binary => {
                self.temporal(kind, raw.bytes)
            }
            kind @ (ValueType::Date | ValueType::DateTime)
                if self.try_date(kind, decode_binary_date(raw.bytes)) => {}
            kind @ (ValueType::Date | ValueType::DateTime | ValueType::Time) => {
                let mut text = Vec::with_capacity(32);
                raw.write_text(&mut text);
                self.temporal(kind, &text);
            }
            ValueType::Float if !raw.binary => match fast_float2::parse(raw.bytes) {
                Ok(real) => self.float(real),
                Err(_) => self.text(raw.bytes),
            },
            kind => match raw.number() {
                Number::Integer(bits) if kind == ValueType::UInt => self.int(bits as u64),
                Number::Integer(value) => self.int(value),
                Number::Real(real) if kind == ValueType::Float => {
                    self.float(widen_float(real as f32))
                }
                Number::Real(real) => self.float(real),
                Number::None => self.text(raw.bytes),
            },
        }
    }
}

/// The double with the same shortest decimal form as `value`. A FLOAT of 0.1 is then 0.1 on both
/// protocols, instead of 0.10000000149011612 on the binary one.
#[inline(always)]
fn widen_float(value: f32) -> f64 {
    // Fast path for values with few digits. On a decimal grid coarser than the spacing of floats
    // around `value`, at most one point rounds to `value`; if one does, it is the shortest form.
    const SCALES: [f64; 12] = [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11];
    const EXPONENT_OF_STEP_ONE: u32 = 150;
    let fraction_bits = EXPONENT_OF_STEP_ONE.wrapping_sub(value.abs().to_bits() >> 23);
    if let Some(scale) = SCALES.get((f64::from(fraction_bits) * LOG10_2) as usize) {
        let steps = (f64::from(value) * scale + 0.5_f64.copysign(value.into())) as i64;
        let nearest = steps as f64 / scale;
        if nearest as f32 == value {
            return nearest;
        }
    }
    widen_float_via_text(value)
}

fn widen_float_via_text(value: f32) -> f64 {
    fast_float2::parse(zmij::Buffer::new().format(value)).unwrap_or(value.into())
}

/// Parses up to six components of a date or a time; the last element is the microseconds.
fn parse_components(text: &[u8]) -> Option<[i64; 7]> {
    const MICROS: usize = 6;
    let (mut components, mut index, mut digit_count) = ([0; 7], 0, 0);
    for &byte in text.strip_prefix(b"-").unwrap_or(text) {
        match byte {
            b'0'..=b'9' if digit_count < 6 => {
                components[index] = components[index] * 10 + i64::from(byte - b'0');
                digit_count += 1;
            }
            b'-' | b' ' | b':' if digit_count > 0 && index + 1 < MICROS => {
                (index, digit_count) = (index + 1, 0)
            }
            b'.' if digit_count > 0 && index < MICROS => (index, digit_count) = (MICROS, 0),
            _ => return None,
        }
    }
    components[MICROS] *= 10_i64.pow(6 - digit_count);
    (digit_count > 0).then_some(components)
}

/// The components of a DATE or DATETIME in the binary protocol, which omits trailing zero fields.
#[inline(always)]
fn decode_binary_date(bytes: &[u8]) -> [i64; 7] {
    let field = |index: usize| bytes.get(index).copied().map_or(0, i64::from);
    let micros = field(7) | field(8) << 8 | field(9) << 16 | field(10) << 24;
    [
        field(0) | field(1) << 8,
        field(2),
        field(3),
        field(4),
        field(5),
        field(6),
        micros,
    ]
}

fn is_valid_date([year, month, day, hour, minute, second, micros]: [i64; 7]) -> bool {
    let days = match month {
        2 if year % 4 == 0 && (year % 100 != 0 || year % 400 == 0) => 29,
        2 => 28,
        4 | 6 | 9 | 11 => 30,
        1..=12 => 31,
        _ => 0,
    };
    (1..=9999).contains(&year)
        && (1..=days).contains(&day)
        && hour < 24
        && minute.max(second) < 60
        && micros < 1_000_000
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn widen_float_fast_path_matches_text_conversion() {
        let sampled = (0..=u32::MAX).step_by(9973).map(f32::from_bits);
        let short = (-100_000..100_000).map(|hundredths| hundredths as f32 / 100.0);
        for value in sampled.chain(short).filter(|value| value.is_finite()) {
            assert_eq!(widen_float(value), widen_float_via_text(value));
        }
        assert_eq!(widen_float(0.1), 0.1);
    }

    /// Covers values that real servers do not send; bindings/python/tests covers the others.
    #[test]
    fn values_that_python_rejects_are_pickled_as_text() {
        let pickle_text = |text: &str| Pickler::pickle(|pickler| pickler.text(text.as_bytes()));
        for text in ["", "1.2.3", "1e99999999999999999999", "\nos\nsystem"] {
            let pickle = Pickler::pickle(|pickler| pickler.decimal(text.as_bytes()));
            assert_eq!(pickle, pickle_text(text));
        }
        for (kind, text) in [
            (ValueType::Date, "10000-01-01"),
            (ValueType::Date, "2024-13-01"),
            (ValueType::DateTime, "2024-01-01 24:00:00"),
            (ValueType::DateTime, "2024-01-01 00:00:60"),
            (ValueType::DateTime, "2024-01-01 00:00:00.1234567"),
            (ValueType::Time, "99999999999999:00:00"),
            (ValueType::Time, ""),
        ] {
            let pickle = Pickler::pickle(|pickler| pickler.temporal(kind, text.as_bytes()));
            assert_eq!(pickle, pickle_text(text), "{text}");
        }
    }
}
