//! HyperLogLog in Redis's string format, with the same bytes and counts.
//!
//! A 16-byte header (`HYLL`, the encoding, three unused bytes, and the cached count) precedes 16,384 registers. The
//! dense encoding packs them in 6 bits each. The sparse one is a sequence of [`Run`]s.

use std::ops::Range;

const INDEX_BITS: u32 = 14;
const REGISTER_COUNT: usize = 1 << INDEX_BITS;
const HEADER_BYTES: usize = 16;
const DENSE_BYTES: usize = HEADER_BYTES + REGISTER_COUNT * 6 / 8;
const ENCODING_OFFSET: usize = 4;
const DENSE: u8 = 0;
const SPARSE: u8 = 1;
const CACHED_COUNT: Range<usize> = 8..16;
const MAX_SPARSE_VALUE: u8 = 32;
const MAX_VALUE_RUN: usize = 4;
const MAX_SHORT_ZERO_RUN: usize = 64;

pub type Registers = [u8; REGISTER_COUNT];

/// The sparse runs do not cover exactly all registers.
#[derive(Debug)]
pub struct Corrupted;

/// Consecutive registers of one value: `00llllll` or `01llllll llllllll` for zeros, and `1vvvvvll` otherwise.
#[derive(Clone, Copy)]
struct Run {
    value: u8,
    length: usize,
}

impl Run {
    /// Returns the run at the start of `bytes`, and its width.
    #[inline]
    fn decode(bytes: &[u8]) -> Option<(Run, usize)> {
        Some(match *bytes {
            [first @ 0..0x40, ..] => (Run { value: 0, length: usize::from(first) + 1 }, 1),
            [first @ 0x80..=0xff, ..] => {
                (Run { value: (first >> 2 & 31) + 1, length: usize::from(first & 3) + 1 }, 1)
            }
            [first, second, ..] => {
                (Run { value: 0, length: (usize::from(first & 63) << 8 | usize::from(second)) + 1 }, 2)
            }
            _ => return None,
        })
    }

    fn encode(self, out: &mut Vec<u8>) {
        let Some(stored_length) = self.length.checked_sub(1) else { return };
        match self.value {
            0 if self.length <= MAX_SHORT_ZERO_RUN => out.push(stored_length as u8),
            0 => out.extend([0x40 | (stored_length >> 8) as u8, stored_length as u8]),
            value => out.push(0x80 | (value - 1) << 2 | stored_length as u8),
        }
    }
}

pub fn create_empty() -> Vec<u8> {
    let mut bytes = [&b"HYLL"[..], &[SPARSE], &[0; 11]].concat();
    Run { value: 0, length: REGISTER_COUNT }.encode(&mut bytes);
    bytes
}

pub fn has_valid_header(bytes: &[u8]) -> bool {
    bytes.len() >= HEADER_BYTES
        && bytes.starts_with(b"HYLL")
        && (bytes[ENCODING_OFFSET] == SPARSE || is_dense(bytes) && bytes.len() == DENSE_BYTES)
}

pub fn is_dense(bytes: &[u8]) -> bool {
    bytes[ENCODING_OFFSET] == DENSE
}

/// The highest bit marks the cached count as outdated.
pub fn get_cached_count(bytes: &[u8]) -> Option<i64> {
    Some(i64::from_le_bytes(bytes[CACHED_COUNT].try_into().ok()?)).filter(|&count| count >= 0)
}

pub fn set_cached_count(bytes: &mut [u8], count: i64) {
    bytes[CACHED_COUNT].copy_from_slice(&count.to_le_bytes());
}

pub fn invalidate_cached_count(bytes: &mut [u8]) {
    bytes[CACHED_COUNT.end - 1] |= 0x80;
}

/// Appleby's MurmurHash64A, with Redis's seed.
fn hash_element(element: &[u8]) -> u64 {
    const MULTIPLIER: u64 = 0xc6a4_a793_5bd1_e995;
    let mix = |word: u64| word ^ word >> 47;
    let (words, tail) = element.as_chunks();
    let mut hash = 0xadc8_3b19 ^ (element.len() as u64).wrapping_mul(MULTIPLIER);
    for word in words {
        let word = mix(u64::from_le_bytes(*word).wrapping_mul(MULTIPLIER)).wrapping_mul(MULTIPLIER);
        hash = (hash ^ word).wrapping_mul(MULTIPLIER);
    }
    if !tail.is_empty() {
        let word = tail.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
        hash = (hash ^ word).wrapping_mul(MULTIPLIER);
    }
    mix(mix(hash).wrapping_mul(MULTIPLIER))
}

/// Returns whether a register changed.
pub fn add_element(bytes: &mut Vec<u8>, element: &[u8], max_sparse_bytes: usize) -> Result<bool, Corrupted> {
    let hash = hash_element(element);
    let value = (hash >> INDEX_BITS | 1 << (64 - INDEX_BITS)).trailing_zeros() as u8 + 1;
    raise_register(bytes, hash as usize % REGISTER_COUNT, value, max_sparse_bytes)
}

/// Sets a register unless it is already at least `value`. Returns whether it changed.
pub fn raise_register(
    bytes: &mut Vec<u8>,
    index: usize,
    value: u8,
    max_sparse_bytes: usize,
) -> Result<bool, Corrupted> {
    if !is_dense(bytes) {
        if value <= MAX_SPARSE_VALUE
            && let Some(has_changed) = raise_sparse_register(bytes, index, value, max_sparse_bytes)?
        {
            return Ok(has_changed);
        }
        let mut registers = [0; REGISTER_COUNT];
        merge_into(bytes, &mut registers)?;
        store_dense(bytes, &registers);
    }
    // Four registers share three bytes.
    let (group, shift) = (&mut bytes[HEADER_BYTES + index / 4 * 3..][..3], index % 4 * 6);
    let bits = u32::from_le_bytes([group[0], group[1], group[2], 0]);
    let is_higher = u32::from(value) > bits >> shift & 63;
    if is_higher {
        group.copy_from_slice(&(bits & !(63 << shift) | u32::from(value) << shift).to_le_bytes()[..3]);
    }
    Ok(is_higher)
}

/// Returns `None` if the result would exceed `max_bytes`.
fn raise_sparse_register(
    bytes: &mut Vec<u8>,
    index: usize,
    value: u8,
    max_bytes: usize,
) -> Result<Option<bool>, Corrupted> {
    let (mut previous_offset, mut offset, mut first_index) = (HEADER_BYTES, HEADER_BYTES, 0);
    let (run, width) = loop {
        let (run, width) = Run::decode(&bytes[offset..]).ok_or(Corrupted)?;
        if index < first_index + run.length {
            break (run, width);
        }
        previous_offset = offset;
        offset += width;
        first_index += run.length;
    };
    if run.value >= value {
        return Ok(Some(false));
    }
    let mut replacement = Vec::with_capacity(5);
    Run { length: index - first_index, ..run }.encode(&mut replacement);
    Run { value, length: 1 }.encode(&mut replacement);
    Run { length: first_index + run.length - index - 1, ..run }.encode(&mut replacement);
    if replacement.len() > width && bytes.len() + replacement.len() - width > max_bytes {
        return Ok(None);
    }
    bytes.splice(offset..offset + width, replacement);
    join_equal_runs(bytes, previous_offset);
    Ok(Some(true))
}

/// Joins neighbouring runs of one nonzero value, in five steps from `offset`. Redis's bytes depend on that number.
fn join_equal_runs(bytes: &mut Vec<u8>, mut offset: usize) {
    for _ in 0..5 {
        let Some((run, width)) = Run::decode(&bytes[offset..]) else { return };
        match Run::decode(&bytes[offset + width..]) {
            Some((next, _))
                if run.value > 0 && next.value == run.value && run.length + next.length <= MAX_VALUE_RUN =>
            {
                bytes[offset] += next.length as u8;
                bytes.remove(offset + 1);
            }
            _ => offset += width,
        }
    }
}

/// Calls `visit` with each sparse run's first index.
fn visit_runs(bytes: &[u8], mut visit: impl FnMut(usize, Run)) -> Result<(), Corrupted> {
    let (mut rest, mut index) = (&bytes[HEADER_BYTES..], 0);
    while !rest.is_empty() {
        let (run, width) =
            Run::decode(rest).filter(|(run, _)| index + run.length <= REGISTER_COUNT).ok_or(Corrupted)?;
        visit(index, run);
        rest = &rest[width..];
        index += run.length;
    }
    if index == REGISTER_COUNT { Ok(()) } else { Err(Corrupted) }
}

/// Raises each of `registers` to its value in `bytes`.
pub fn merge_into(bytes: &[u8], registers: &mut Registers) -> Result<(), Corrupted> {
    if !is_dense(bytes) {
        return visit_runs(bytes, |index, run| {
            if run.value > 0 {
                registers[index..][..run.length]
                    .iter_mut()
                    .for_each(|register| *register = run.value.max(*register));
            }
        });
    }
    // Spreads eight registers over a word, and takes the maximum of each byte without a branch.
    const LOW_BITS: u64 = 0x0101_0101_0101_0101;
    for (packed, unpacked) in
        bytes[HEADER_BYTES..].as_chunks::<6>().0.iter().zip(registers.as_chunks_mut::<8>().0)
    {
        let bits =
            u64::from_le_bytes([packed[0], packed[1], packed[2], 0, packed[3], packed[4], packed[5], 0]);
        let bits = bits & 0x0000_0fff_0000_0fff | (bits & 0x00ff_f000_00ff_f000) << 4;
        let new = bits & 0x003f_003f_003f_003f | (bits & 0x0fc0_0fc0_0fc0_0fc0) << 2;
        let old = u64::from_le_bytes(*unpacked);
        let is_higher = (((new | LOW_BITS << 7) - old) >> 7 & LOW_BITS) * 0xff;
        *unpacked = (new & is_higher | old & !is_higher).to_le_bytes();
    }
    Ok(())
}

/// Replaces the registers, and makes the encoding dense.
pub fn store_dense(bytes: &mut Vec<u8>, registers: &Registers) {
    bytes.resize(DENSE_BYTES, 0);
    bytes[ENCODING_OFFSET] = DENSE;
    for (packed, unpacked) in
        bytes[HEADER_BYTES..].as_chunks_mut::<6>().0.iter_mut().zip(registers.as_chunks::<8>().0)
    {
        let bits = u64::from_le_bytes(*unpacked);
        let bits = bits & 0x003f_003f_003f_003f | (bits & 0x3f00_3f00_3f00_3f00) >> 2;
        let bits = bits & 0x0000_0fff_0000_0fff | (bits & 0x0fff_0000_0fff_0000) >> 4;
        packed.copy_from_slice(&(bits & 0xff_ffff | bits >> 32 << 24).to_le_bytes()[..6]);
    }
}

pub fn estimate_count(bytes: &[u8]) -> Result<i64, Corrupted> {
    if is_dense(bytes) {
        let mut registers = [0; REGISTER_COUNT];
        merge_into(bytes, &mut registers)?;
        return Ok(estimate_count_of_registers(&registers));
    }
    let mut histogram = [0; 64];
    visit_runs(bytes, |_, run| histogram[usize::from(run.value)] += run.length as u32)?;
    Ok(estimate_from_histogram(&histogram))
}

pub fn estimate_count_of_registers(registers: &Registers) -> i64 {
    // With one histogram, each increment would wait for the previous one of the same value.
    let mut histograms = [[0_u32; 64]; 8];
    for group in registers.as_chunks::<8>().0 {
        histograms
            .iter_mut()
            .zip(group)
            .for_each(|(histogram, value)| histogram[usize::from(value & 63)] += 1);
    }
    estimate_from_histogram(&std::array::from_fn(|value| {
        histograms.iter().map(|histogram| histogram[value]).sum()
    }))
}

/// The improved estimator of Ertl, "New cardinality estimation algorithms for HyperLogLog sketches", algorithm 6.
fn estimate_from_histogram(histogram: &[u32; 64]) -> i64 {
    const MAX_VALUE: usize = 65 - INDEX_BITS as usize;
    let register_count = REGISTER_COUNT as f64;
    let saturated = register_count * compute_tau(1.0 - f64::from(histogram[MAX_VALUE]) / register_count);
    let sum =
        histogram[1..MAX_VALUE].iter().rev().fold(saturated, |sum, &count| (sum + f64::from(count)) * 0.5);
    let sum = sum + register_count * compute_sigma(f64::from(histogram[0]) / register_count);
    (0.5 / std::f64::consts::LN_2 * register_count * register_count / sum).round() as i64
}

fn compute_sigma(mut x: f64) -> f64 {
    if x == 1.0 {
        return f64::INFINITY;
    }
    let (mut weight, mut sum) = (1.0, x);
    loop {
        x *= x;
        let next = sum + x * weight;
        if next == sum {
            return sum;
        }
        sum = next;
        weight *= 2.0;
    }
}

fn compute_tau(mut x: f64) -> f64 {
    let (mut weight, mut sum) = (1.0, 1.0 - x);
    while x != 0.0 {
        x = x.sqrt();
        weight *= 0.5;
        let next = sum - (1.0 - x).powi(2) * weight;
        if next == sum {
            return sum / 3.0;
        }
        sum = next;
    }
    0.0
}
