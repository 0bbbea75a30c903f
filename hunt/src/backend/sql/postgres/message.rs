//! PostgreSQL's messages and value encodings.

use bytes::{Bytes, BytesMut};

use crate::backend::sql::{Row, decode_text};

/// The server's own limit.
const MAX_MESSAGE_BYTES: i64 = 1 << 30;
const TAG_AND_LENGTH_BYTES: usize = 5;

/// A message with its tag and length.
#[derive(Clone)]
pub struct Message(pub Bytes);

impl Message {
    /// Removes a complete message from the start of `input`.
    pub fn take(input: &mut BytesMut) -> Result<Option<Message>, String> {
        let Some(length) = Reader(input.get(1..).unwrap_or_default()).read_int(4) else { return Ok(None) };
        if !(4..=MAX_MESSAGE_BYTES).contains(&length) {
            return Err(format!("sent a PostgreSQL message with tag {:#04x} and length {length}", input[0]));
        }
        let total = length as usize + 1;
        Ok((input.len() >= total).then(|| Message(input.split_to(total).freeze())))
    }

    pub fn encode(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
        let body = parts.concat();
        [&[tag][..], &(body.len() as u32 + 4).to_be_bytes(), &body].concat()
    }

    pub fn get_tag(&self) -> u8 {
        self.0[0]
    }

    pub fn read_body(&self) -> Reader<'_> {
        Reader(&self.0[TAG_AND_LENGTH_BYTES..])
    }
}

/// The unread part of a message.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn read_int(&mut self, width: usize) -> Option<i64> {
        let (&first, rest) = self.0.split_off(..width)?.split_first()?;
        Some(rest.iter().fold(i64::from(first as i8), |sum, &byte| sum << 8 | i64::from(byte)))
    }

    pub fn read_count(&mut self) -> Option<usize> {
        self.read_int(2).map(|count| usize::from(count as u16))
    }

    pub fn read_string(&mut self) -> Option<&'a [u8]> {
        let length = self.0.iter().position(|&byte| byte == 0)?;
        Some(&self.0.split_off(..=length)?[..length])
    }

    /// Reads parameters or a row. Their types are not known, so a value that is not text is shown as an integer.
    pub fn read_values(&mut self) -> Option<Row> {
        let count = self.read_count()?;
        let read_value = |_| {
            let Ok(length) = usize::try_from(self.read_int(4)?) else { return Some(None) };
            let bytes = self.0.split_off(..length)?;
            let is_integer = matches!(length, 1 | 2 | 4 | 8) && matches!(bytes[0], 0..9 | 0xff);
            Some(Some(if is_integer {
                Reader(bytes).read_int(length)?.to_string()
            } else {
                decode_text(bytes)
            }))
        };
        (0..count).map(read_value).collect()
    }

    /// Reads the names in a RowDescription.
    pub fn read_column_names(&mut self) -> Option<Vec<String>> {
        const ATTRIBUTE_BYTES: usize = 18;
        let count = self.read_count()?;
        let read_name = |_| {
            let name = self.read_string()?;
            self.0.split_off(..ATTRIBUTE_BYTES).map(|_| decode_text(name))
        };
        (0..count).map(read_name).collect()
    }

    /// Reads the primary message of an ErrorResponse.
    pub fn read_error_message(&self) -> String {
        decode_text(
            self.0.split(|&byte| byte == 0).find_map(|field| field.strip_prefix(b"M")).unwrap_or_default(),
        )
    }
}
