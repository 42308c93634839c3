//! Parses numbers of the text protocol.
//!
//! This dominates the time to load a table. Most cells have at most eight characters, and those are
//! parsed as one machine word (SWAR) with no branch on their length; the rest use the general
//! parsers.

use std::ops::{Div, Neg};

const ZEROS: u64 = u64::from_ne_bytes([b'0'; 8]);
const ONES: u64 = u64::from_ne_bytes([1; 8]);
const HIGH_BITS: u64 = ONES << 7;

/// A cell's text (`length` bytes), and the bytes that follow it in memory.
#[derive(Clone, Copy)]
pub struct Digits<'a> {
    pub remaining: &'a [u8],
    pub length: usize,
}

impl Digits<'_> {
    fn text(&self) -> &[u8] {
        &self.remaining[..self.length]
    }

    /// Whether the text starts with a minus, and the characters after that with '0' mapped to 0,
    /// the last in the most significant byte.
    #[inline(always)]
    fn load_word(self) -> Option<(bool, u64)> {
        let is_negative = self.remaining.first() == Some(&b'-');
        let (start, count) = (
            usize::from(is_negative),
            self.length.wrapping_sub(is_negative.into()),
        );
        let chunk = self.remaining[start..]
            .first_chunk()
            .filter(|_| (1..=8).contains(&count))?;
        Some((
            is_negative,
            (u64::from_le_bytes(*chunk) ^ ZEROS) << (64 - 8 * count),
        ))
    }

    #[inline(always)]
    pub fn signed(self) -> Option<i64> {
        match self
            .load_word()
            .and_then(|(is_negative, word)| Some((is_negative, parse_word(word)?)))
        {
            Some((is_negative, value)) => Some(i64::from(value) * (1 - 2 * i64::from(is_negative))),
            None => atoi_simd::parse::<_, true, false>(self.text()).ok(),
        }
    }

    #[inline(always)]
    pub fn unsigned(self) -> Option<u64> {
        match self.load_word() {
            Some((false, word)) => parse_word(word).map(u64::from),
            _ => atoi_simd::parse_pos::<_, true>(self.text()).ok(),
        }
    }

    #[inline(always)]
    pub fn real<F>(self) -> Option<F>
    where
        F: fast_float2::FastFloat + From<f32> + Div<Output = F> + Neg<Output = F>,
    {
        const POWERS: [f32; 8] = [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7];
        let short = self.load_word().and_then(|(is_negative, word)| {
            let (word, decimals) = remove_decimal_point(word);
            // Both are exact even in 32 bits, so the one division rounds correctly.
            let mantissa = parse_word(word)
                .filter(|mantissa| *mantissa < 1 << 24 && !self.text().ends_with(b"."))?;
            let real = F::from(mantissa as f32) / F::from(POWERS[decimals]);
            Some(if is_negative { -real } else { real })
        });
        short.or_else(|| fast_float2::parse(self.text()).ok())
    }
}

/// The value of eight digits, or `None` if a byte is not a digit.
#[inline(always)]
fn parse_word(word: u64) -> Option<u32> {
    let are_digits = (word.wrapping_add(ONES * (0x80 - 10)) | word) & HIGH_BITS == 0;
    let pairs = (word.wrapping_mul(10 << 8 | 1) >> 8) & 0x00FF_00FF_00FF_00FF;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_FFFF_0000_FFFF;
    are_digits.then_some((fours.wrapping_mul(10_000 << 32 | 1) >> 32) as u32)
}

/// Removes the first decimal point, and returns the number of digits after it.
#[inline(always)]
fn remove_decimal_point(word: u64) -> (u64, usize) {
    let marked = word ^ (ONES * u64::from(b'.' ^ b'0'));
    let points = marked.wrapping_sub(ONES) & !marked & HIGH_BITS;
    if points == 0 {
        return (word, 0);
    }
    let shift = points.trailing_zeros() - 7;
    let (before, after) = (word & ((1 << shift) - 1), word & (!0xFF << shift));
    (before << 8 | after, 7 - shift as usize / 8)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 20_000, rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn parsing_matches_the_standard_library(
            text in "-?[0-9]{0,9}[.e:/]?[0-9]{0,4}",
            next in "[0-9.-]{0,9}",
        ) {
            let memory = format!("{text}{next}");
            let digits = Digits { remaining: memory.as_bytes(), length: text.len() };
            prop_assert_eq!(digits.signed(), text.parse().ok());
            prop_assert_eq!(digits.unsigned(), text.parse().ok());
            prop_assert_eq!(digits.real().map(f32::to_bits), text.parse().ok().map(f32::to_bits));
            prop_assert_eq!(digits.real().map(f64::to_bits), text.parse().ok().map(f64::to_bits));
        }
    }
}
