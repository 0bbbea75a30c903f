//! MySQL's packets and value encodings.

use bytes::{Bytes, BytesMut};

use crate::backend::sql::{Row, decode_text};

pub const HEADER_BYTES: usize = 4;
/// A payload of this length continues in the next packet.
pub const MAX_PAYLOAD_BYTES: usize = 0xff_ffff;
const NULL_MARKER: u8 = 0xfb;

/// A packet with its continuations.
#[derive(Clone)]
pub struct Packet(pub Bytes);

impl Packet {
    /// Removes a complete packet from the start of `input`.
    pub fn take(input: &mut BytesMut) -> Option<Packet> {
        let mut rest = Reader(input);
        loop {
            let length = rest.read_int(3)? as usize;
            rest.read_bytes(1 + length)?;
            if length < MAX_PAYLOAD_BYTES {
                let total = input.len() - rest.0.len();
                return Some(Packet(input.split_to(total).freeze()));
            }
        }
    }

    /// Encodes a command of the gate's own.
    pub fn encode_command(command: u8, argument: &str) -> Packet {
        let [low, middle, high, _] = (argument.len() as u32 + 1).to_le_bytes();
        Packet([&[low, middle, high, 0, command], argument.as_bytes()].concat().into())
    }

    /// The payload, without continuations.
    pub fn get_payload(&self) -> &[u8] {
        &self.0[HEADER_BYTES..self.0.len().min(HEADER_BYTES + MAX_PAYLOAD_BYTES)]
    }
}

/// The unread part of a payload.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn read_bytes(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    pub fn read_int(&mut self, width: usize) -> Option<u64> {
        Some(self.read_bytes(width)?.iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte)))
    }

    pub fn read_length_encoded_int(&mut self) -> Option<u64> {
        match self.read_int(1)? {
            0xfc => self.read_int(2),
            0xfd => self.read_int(3),
            0xfe => self.read_int(8),
            small => Some(small),
        }
    }

    pub fn read_length_encoded_bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.read_length_encoded_int()?;
        self.read_bytes(length as usize)
    }

    pub fn read_terminated_text(&mut self) -> Option<String> {
        let length = self.0.iter().position(|&byte| byte == 0)?;
        Some(decode_text(&self.read_bytes(length + 1)?[..length]))
    }

    pub fn read_text_row(&mut self, column_count: usize) -> Option<Row> {
        let read_value = |_| match self.0.first()? {
            &NULL_MARKER => self.read_bytes(1).map(|_| None),
            _ => self.read_length_encoded_bytes().map(|bytes| Some(decode_text(bytes))),
        };
        (0..column_count).map(read_value).collect()
    }

    /// Reads values in the binary encoding. `null_bitmap` has a bit for each, starting at `bit_offset`.
    pub fn read_binary_values(&mut self, types: &[u8], null_bitmap: &[u8], bit_offset: usize) -> Option<Row> {
        let read_value = |(index, &column_type): (usize, &u8)| {
            let bit = index + bit_offset;
            let is_null = null_bitmap.get(bit / 8)? >> (bit % 8) & 1 == 1;
            if is_null { Some(None) } else { self.read_binary_value(column_type).map(Some) }
        };
        types.iter().enumerate().map(read_value).collect()
    }

    fn read_binary_value(&mut self, column_type: u8) -> Option<String> {
        let mut read_signed = |width: usize| {
            let unused_bits = 64 - 8 * width;
            Some(((self.read_int(width)? << unused_bits) as i64 >> unused_bits).to_string())
        };
        match column_type {
            // TINY; SHORT and YEAR; LONG and INT24; LONGLONG; FLOAT; DOUBLE; TIMESTAMP, DATE, TIME and DATETIME.
            1 => read_signed(1),
            2 | 13 => read_signed(2),
            3 | 9 => read_signed(4),
            8 => read_signed(8),
            4 => Some(f32::from_bits(self.read_int(4)? as u32).to_string()),
            5 => Some(f64::from_bits(self.read_int(8)?).to_string()),
            7 | 10..=12 => self.read_length_encoded_bytes().map(|_| "(a time)".into()),
            _ => self.read_length_encoded_bytes().map(decode_text),
        }
    }
}
