//! Redis's packed sequences of strings and integers: the listpack, and its predecessor the ziplist.

use super::{FormatError, Parsed, TRUNCATED};
use crate::blob::Blob;
use crate::parse::strict_int;

const HEADER_BYTES: usize = 6;
const ZIPLIST_HEADER_BYTES: usize = 10;
const END: u8 = 0xff;
const INVALID: FormatError = FormatError("a listpack or ziplist is invalid");

pub struct ListpackBuilder {
    bytes: Vec<u8>,
    count: usize,
}

/// Each element ends with its own length, in 7 bits a byte, so that Redis can walk backwards.
fn count_trailer_bytes(element_bytes: usize) -> usize {
    1 + [128, 16_383, 2_097_151, 268_435_455].iter().filter(|&&limit| element_bytes >= limit).count()
}

impl ListpackBuilder {
    pub fn new() -> Self {
        ListpackBuilder { bytes: vec![0; HEADER_BYTES], count: 0 }
    }

    pub fn count_bytes(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub fn push_int(&mut self, number: i64) {
        match number {
            0..128 => self.push_element(&[number as u8], &[]),
            -4096..4096 => self.push_element(&[0xc0 | (number >> 8) as u8 & 0x1f, number as u8], &[]),
            -0x8000..0x8000 => self.push_element(&[0xf1], &number.to_le_bytes()[..2]),
            -0x80_0000..0x80_0000 => self.push_element(&[0xf2], &number.to_le_bytes()[..3]),
            -0x8000_0000..0x8000_0000 => self.push_element(&[0xf3], &number.to_le_bytes()[..4]),
            _ => self.push_element(&[0xf4], &number.to_le_bytes()),
        }
    }

    #[inline]
    pub fn push_text(&mut self, text: &[u8]) {
        let [a, b, c, d] = (text.len() as u32).to_le_bytes();
        match (strict_int(text), text.len()) {
            (Some(number), _) => self.push_int(number),
            (_, ..64) => self.push_element(&[0x80 | a], text),
            (_, ..4096) => self.push_element(&[0xe0 | b, a], text),
            _ => self.push_element(&[0xf0, a, b, c, d], text),
        }
    }

    #[inline]
    fn push_element(&mut self, header: &[u8], payload: &[u8]) {
        self.bytes.extend_from_slice(header);
        self.bytes.extend_from_slice(payload);
        let length = header.len() + payload.len();
        let width = count_trailer_bytes(length);
        for index in 0..width {
            self.bytes.push((length >> (7 * (width - 1 - index))) as u8 & 0x7f | u8::from(index > 0) << 7);
        }
        self.count += 1;
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.bytes.push(END);
        let length = self.bytes.len() as u32;
        self.bytes[..4].copy_from_slice(&length.to_le_bytes());
        self.bytes[4..HEADER_BYTES]
            .copy_from_slice(&u16::try_from(self.count).unwrap_or(u16::MAX).to_le_bytes());
        self.bytes
    }
}

pub fn take_bytes<'a>(rest: &mut &'a [u8], count: usize) -> Parsed<&'a [u8]> {
    rest.split_off(..count).ok_or(TRUNCATED)
}

/// Reads a little-endian, signed integer of `width` bytes.
pub fn take_int(rest: &mut &[u8], width: usize) -> Parsed<i64> {
    let mut bytes = [0; 8];
    bytes[8 - width..].copy_from_slice(take_bytes(rest, width)?);
    Ok(i64::from_le_bytes(bytes) >> (64 - 8 * width))
}

/// The bytes between the header and the end marker, if the header's length is right.
fn get_body(bytes: &[u8], header_bytes: usize) -> Parsed<&[u8]> {
    let is_whole = take_int(&mut { bytes }, 4)? == bytes.len() as i64;
    bytes.get(header_bytes..).and_then(|body| body.strip_suffix(&[END])).filter(|_| is_whole).ok_or(INVALID)
}

pub fn parse_listpack(bytes: &[u8]) -> Parsed<Vec<Blob>> {
    let (rest, mut items) = (&mut get_body(bytes, HEADER_BYTES)?, Vec::new());
    while let Some(&first) = rest.split_off_first() {
        let start_length = rest.len() + 1;
        items.push(match first {
            ..0x80 => Blob::of_int(first.into()),
            0x80..0xc0 => take_bytes(rest, usize::from(first & 63))?.into(),
            0xc0..0xe0 => {
                Blob::of_int((i16::from_be_bytes([first, take_bytes(rest, 1)?[0]]) << 3 >> 3).into())
            }
            0xe0..0xf0 => {
                let length = u16::from_be_bytes([first & 15, take_bytes(rest, 1)?[0]]);
                take_bytes(rest, length.into())?.into()
            }
            0xf0 => take_int(rest, 4).and_then(|length| take_bytes(rest, length as usize))?.into(),
            0xf1..=0xf4 => Blob::of_int(take_int(rest, [2, 3, 4, 8][usize::from(first - 0xf1)])?),
            _ => return Err(INVALID),
        });
        take_bytes(rest, count_trailer_bytes(start_length - rest.len()))?;
    }
    Ok(items)
}

pub fn parse_ziplist(bytes: &[u8]) -> Parsed<Vec<Blob>> {
    let (rest, mut items) = (&mut get_body(bytes, ZIPLIST_HEADER_BYTES)?, Vec::new());
    while let Some(&previous_length) = rest.split_off_first() {
        take_bytes(rest, if previous_length == 0xfe { 4 } else { 0 })?;
        let first = take_bytes(rest, 1)?[0];
        items.push(match first {
            ..0xc0 => {
                let extra_bytes = take_bytes(rest, [0, 1, 4][usize::from(first >> 6)])?;
                let length = extra_bytes
                    .iter()
                    .fold(usize::from(first & 63), |length, &byte| length << 8 | usize::from(byte));
                take_bytes(rest, length)?.into()
            }
            0xc0 => Blob::of_int(take_int(rest, 2)?),
            0xd0 => Blob::of_int(take_int(rest, 4)?),
            0xe0 => Blob::of_int(take_int(rest, 8)?),
            0xf0 => Blob::of_int(take_int(rest, 3)?),
            0xfe => Blob::of_int(take_int(rest, 1)?),
            0xf1..=0xfd => Blob::of_int((first - 0xf1).into()),
            _ => return Err(INVALID),
        });
    }
    Ok(items)
}
