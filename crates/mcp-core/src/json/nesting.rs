//! Nesting depth validation. serde_json limits the depth only of values that it decodes, not of
//! skipped or raw values.

use serde::de::Error;

use super::JsonError;
use crate::limits::MAX_DEPTH;

const BLOCK_SIZE: usize = 64;

/// Fails if `json`, which must be valid, nests deeper than `MAX_DEPTH`.
pub(super) fn check_depth(json: &str) -> Result<(), JsonError> {
    let bytes = json.as_bytes();
    if bytes.len() <= 2 * MAX_DEPTH || has_few_brackets(bytes) {
        return Ok(());
    }
    let (mut scanner, (blocks, rest)) = (DepthScanner::default(), bytes.as_chunks::<BLOCK_SIZE>());
    if blocks.iter().all(|block| scanner.scan_block(block)) && scanner.scan_bytes(rest) {
        return Ok(());
    }
    Err(JsonError::custom(format_args!("JSON nests deeper than {MAX_DEPTH} levels")))
}

/// Whether the total number of opening brackets is within the depth limit. The count is computed in
/// chunks whose sum fits in a `u8`, so that the loop is vectorized.
fn has_few_brackets(bytes: &[u8]) -> bool {
    let mut bracket_count = 0;
    bytes.chunks(2 * BLOCK_SIZE).all(|chunk| {
        bracket_count += usize::from(
            chunk
                .iter()
                .fold(0u8, |count, &byte| count.wrapping_add(is_opening_bracket(byte).into())),
        );
        bracket_count <= MAX_DEPTH
    })
}

/// Matches `[` and `{`, which differ only in bit `0x20`.
fn is_opening_bracket(byte: u8) -> bool {
    byte | 0x20 == b'{'
}

fn is_closing_bracket(byte: u8) -> bool {
    byte | 0x20 == b'}'
}

/// Incremental depth tracker. Each method consumes input and returns whether the depth is still
/// within the limit.
#[derive(Default)]
struct DepthScanner {
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl DepthScanner {
    fn scan_bytes(&mut self, bytes: &[u8]) -> bool {
        bytes.iter().all(|byte| {
            match byte {
                _ if self.escaped => self.escaped = false,
                b'\\' => self.escaped = true,
                b'"' => self.in_string = !self.in_string,
                b'{' | b'[' if !self.in_string => self.depth += 1,
                b'}' | b']' if !self.in_string => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            self.depth <= MAX_DEPTH
        })
    }

    /// Branch-free, vectorizable variant of `scan_bytes`. It computes only the block's net depth
    /// change, so it applies only if the block cannot reach the limit and has no escaped backslash.
    #[inline]
    fn scan_block(&mut self, block: &[u8; BLOCK_SIZE]) -> bool {
        /// Multiplying by this computes the inclusive prefix sum of a word's bytes.
        const PREFIX_SUM_MULTIPLIER: u64 = u64::from_le_bytes([1; 8]);

        let mut previous = [if self.escaped { b'\\' } else { 0 }; BLOCK_SIZE];
        previous[1..].copy_from_slice(&block[..BLOCK_SIZE - 1]);
        let pairs = || block.iter().zip(&previous);
        let has_escaped_backslash =
            pairs().fold(false, |found, (&a, &b)| found | ((a == b'\\') & (b == b'\\')));
        if has_escaped_backslash || self.depth + BLOCK_SIZE > MAX_DEPTH {
            return self.scan_bytes(block);
        }
        // Number of unescaped quotes up to each byte. An odd count means that the byte is inside a
        // string.
        let mut quote_counts = [0; BLOCK_SIZE];
        for (count, (&byte, &previous)) in quote_counts.iter_mut().zip(pairs()) {
            *count = u8::from((byte == b'"') & (previous != b'\\'));
        }
        let mut carry = u64::from(self.in_string);
        for word in quote_counts.as_chunks_mut::<8>().0 {
            let counts = (u64::from_le_bytes(*word) + carry).wrapping_mul(PREFIX_SUM_MULTIPLIER);
            (*word, carry) = (counts.to_le_bytes(), counts >> 56);
        }
        let depth_delta =
            block.iter().zip(&quote_counts).fold(0i8, |depth_delta, (byte, count)| {
                let step =
                    i8::from(is_opening_bracket(*byte)) - i8::from(is_closing_bracket(*byte));
                depth_delta.wrapping_add(step & ((count & 1).cast_signed() - 1))
            });
        self.depth = self.depth.saturating_add_signed(depth_delta.into());
        (self.in_string, self.escaped) = (carry & 1 == 1, block[BLOCK_SIZE - 1] == b'\\');
        true
    }
}
