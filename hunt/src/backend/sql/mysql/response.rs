//! Parses one MySQL response, a packet at a time.

use super::packet::{MAX_PAYLOAD_BYTES, Reader};
use crate::backend::sql::{Outcome, ServerError, decode_text};

const IN_TRANSACTION: u64 = 1;
const MORE_RESULTS: u64 = 1 << 3;
const CURSOR_EXISTS: u64 = 1 << 6;
const DEADLOCK_ERROR: u16 = 1213;
/// The length of an EOF packet. An OK packet with the same header is longer.
const EOF_BYTES: usize = 5;

/// What the next packet is.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Expected {
    /// OK, an error, a request for a file, or a column count.
    Result,
    Columns {
        remaining: u64,
    },
    ColumnsEof,
    Rows,
    /// The only packet of a command with no result set.
    Single,
    PrepareOk,
    PrepareMetadata {
        remaining: u64,
    },
    Authentication,
    /// The server waits for the next step of the login.
    ClientAuthentication,
    /// The server waits for the file of LOAD DATA LOCAL.
    ClientFile,
    #[default]
    Nothing,
}

#[derive(Clone, Copy)]
pub struct Prepared {
    pub id: u64,
    pub parameter_count: usize,
}

#[derive(Clone, Default)]
pub struct Response {
    pub expected: Expected,
    pub omits_eof: bool,
    pub has_binary_rows: bool,
    pub outcome: Outcome,
    pub column_types: Vec<u8>,
    pub prepared: Option<Prepared>,
    /// `None` if the response has no status flags.
    pub is_in_transaction: Option<bool>,
    pub has_warnings: bool,
}

impl Response {
    pub fn is_complete(&self) -> bool {
        matches!(self.expected, Expected::Nothing | Expected::ClientAuthentication | Expected::ClientFile)
    }

    /// Returns `None` if the packet is malformed.
    pub fn parse_packet(&mut self, payload: &[u8]) -> Option<()> {
        self.expected = match (self.expected, payload) {
            (_, [0xff, low, high, text @ ..]) => {
                let code = u16::from_le_bytes([*low, *high]);
                let message = text.strip_prefix(b"#").and_then(|text| text.get(5..)).unwrap_or(text);
                self.outcome.error =
                    Some(ServerError { label: format!("error {code}"), message: decode_text(message) });
                if code == DEADLOCK_ERROR {
                    self.is_in_transaction = Some(false);
                }
                Expected::Nothing
            }
            (Expected::Result | Expected::Authentication, [0, ..]) => self.parse_ok(payload)?,
            // caching_sha2_password's fast path: OK follows with no packet from the client.
            (Expected::Authentication, [1, 3]) => Expected::Authentication,
            (Expected::Authentication, _) => Expected::ClientAuthentication,
            (Expected::Result, [0xfb, ..]) => {
                self.outcome.status = "send the file".into();
                Expected::ClientFile
            }
            (Expected::Result, _) => {
                self.outcome.start_result_set();
                self.column_types.clear();
                Expected::Columns {
                    remaining: Reader(payload).read_length_encoded_int().filter(|&count| count > 0)?,
                }
            }
            (Expected::Columns { remaining }, _) => {
                // The name follows the catalog, the schema and two table names. The type precedes the last 5 bytes.
                let mut reader = Reader(payload);
                let name = std::iter::from_fn(|| reader.read_length_encoded_bytes()).nth(4)?;
                self.outcome.column_names.push(decode_text(name));
                self.column_types.push(*payload.iter().nth_back(5)?);
                match remaining {
                    1 if self.omits_eof => Expected::Rows,
                    1 => Expected::ColumnsEof,
                    _ => Expected::Columns { remaining: remaining - 1 },
                }
            }
            (Expected::ColumnsEof, _) => {
                let status = Reader(payload.get(3..)?).read_int(2)?;
                // With a cursor, the rows come in response to COM_STMT_FETCH.
                if status & CURSOR_EXISTS != 0 { self.parse_ok(payload)? } else { Expected::Rows }
            }
            (Expected::Rows, [0xfe, ..]) if payload.len() < MAX_PAYLOAD_BYTES => self.parse_ok(payload)?,
            (Expected::Rows, _) => {
                self.add_row(payload);
                Expected::Rows
            }
            (Expected::Single, [0, _, _, _, _, _, _, ..]) => {
                self.parse_ok(payload).map(|_| Expected::Nothing)?
            }
            (Expected::Single, _) => Expected::Nothing,
            (Expected::PrepareOk, _) => {
                let mut reader = Reader(payload.strip_prefix(&[0])?);
                let id = reader.read_int(4)?;
                let counts = [reader.read_int(2)?, reader.read_int(2)?];
                self.prepared = Some(Prepared { id, parameter_count: counts[1] as usize });
                match counts.iter().map(|&count| count + u64::from(count > 0 && !self.omits_eof)).sum() {
                    0 => Expected::Nothing,
                    remaining => Expected::PrepareMetadata { remaining },
                }
            }
            (Expected::PrepareMetadata { remaining: 1 }, _) => Expected::Nothing,
            (Expected::PrepareMetadata { remaining }, _) => {
                Expected::PrepareMetadata { remaining: remaining - 1 }
            }
            (Expected::ClientAuthentication | Expected::ClientFile | Expected::Nothing, _) => return None,
        };
        Some(())
    }

    fn add_row(&mut self, payload: &[u8]) {
        let types = &self.column_types;
        let mut reader = Reader(payload);
        if self.has_binary_rows {
            self.outcome.add_row(|| {
                let null_bitmap = &reader.read_bytes(1 + (types.len() + 2).div_ceil(8))?[1..];
                reader.read_binary_values(types, null_bitmap, 2)
            });
        } else {
            self.outcome.add_row(|| reader.read_text_row(types.len()));
        }
    }

    /// Parses an OK or EOF packet, which ends one result.
    fn parse_ok(&mut self, payload: &[u8]) -> Option<Expected> {
        let mut reader = Reader(payload.get(1..)?);
        let (status, warning_count);
        if payload[0] == 0xfe && payload.len() == EOF_BYTES {
            warning_count = reader.read_int(2)?;
            status = reader.read_int(2)?;
        } else {
            let affected_rows = reader.read_length_encoded_int()?;
            let _last_insert_id = reader.read_length_encoded_int()?;
            status = reader.read_int(2)?;
            warning_count = reader.read_int(2)?;
            // With CLIENT_FOUND_ROWS, `affected_rows` counts matched rows, and only the message has the changed ones.
            let changed_rows =
                if String::from_utf8_lossy(reader.0).contains(" Changed: 0 ") { 0 } else { affected_rows };
            self.outcome.has_written |= changed_rows > 0;
            self.outcome.status =
                if changed_rows == 0 { "OK".into() } else { format!("{changed_rows} changed") };
        }
        self.has_warnings |= warning_count > 0;
        self.is_in_transaction = Some(status & IN_TRANSACTION != 0);
        Some(if status & MORE_RESULTS != 0 { Expected::Result } else { Expected::Nothing })
    }
}
