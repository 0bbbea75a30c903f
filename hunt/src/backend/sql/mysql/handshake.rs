//! MySQL's greeting and login packets.

use super::packet::{HEADER_BYTES, Packet, Reader};
use crate::backend::sql::Session;

const CONNECT_WITH_DB: u32 = 1 << 3;
pub const COMPRESS: u32 = 1 << 5;
pub const SSL: u32 = 1 << 11;
pub const DEPRECATE_EOF: u32 = 1 << 24;
const OPTIONAL_RESULTSET_METADATA: u32 = 1 << 25;
pub const ZSTD_COMPRESSION: u32 = 1 << 26;
const QUERY_ATTRIBUTES: u32 = 1 << 27;
/// Optimisations that change the framing. The gate hides them from both sides.
const HIDDEN_CAPABILITIES: u32 = COMPRESS | OPTIONAL_RESULTSET_METADATA | ZSTD_COMPRESSION | QUERY_ATTRIBUTES;
/// MariaDB's progress reports, COM_MULTI and metadata cache, in the low byte of its extended capabilities.
const HIDDEN_MARIADB_CAPABILITIES: u8 = 1 | 1 << 1 | 1 << 4;
const PROTOCOL_VERSION: u8 = 10;
/// The length of the fixed part of a login, which is all of an SSL request.
pub const LOGIN_PREFIX_BYTES: usize = 32;

pub fn is_mysql_greeting(bytes: &[u8]) -> bool {
    // A server that refuses the connection greets with an error.
    matches!(bytes, [_, _, 0, 0, PROTOCOL_VERSION | 0xff, ..])
}

fn clear_bits(bytes: &mut [u8], mask: &[u8]) {
    bytes.iter_mut().zip(mask).for_each(|(byte, mask)| *byte &= !mask);
}

/// Returns the greeting for the client, and the capabilities that it offers.
pub fn rewrite_greeting(packet: &Packet, offers_tls: bool, session: &mut Session) -> Option<(Vec<u8>, u32)> {
    let mut reader = Reader(packet.get_payload().strip_prefix(&[PROTOCOL_VERSION])?);
    session.is_mariadb = reader.read_terminated_text()?.contains("MariaDB");
    session.id = reader.read_int(4)?;
    reader.read_bytes(9)?;
    let offset = HEADER_BYTES + packet.get_payload().len() - reader.0.len();
    let mut greeting = packet.0.to_vec();
    // Low capabilities (2), character set (1), status (2), high capabilities (2), reserved (7), MariaDB's (4).
    let fields = greeting.get_mut(offset..offset + 18)?;
    let hidden = (HIDDEN_CAPABILITIES | if offers_tls { 0 } else { SSL }).to_le_bytes();
    clear_bits(fields, &[hidden[0], hidden[1], 0, 0, 0, hidden[2], hidden[3]]);
    fields[14] &= !HIDDEN_MARIADB_CAPABILITIES;
    let capabilities = u32::from_le_bytes([fields[0], fields[1], fields[5], fields[6]]);
    Some((greeting, capabilities))
}

/// Returns the login or SSL request for the server, and the capabilities that the client asked for.
pub fn rewrite_login(packet: &Packet, session: &mut Session) -> Option<(Packet, u32)> {
    let (prefix, rest) = packet.get_payload().split_at_checked(LOGIN_PREFIX_BYTES)?;
    let capabilities = Reader(prefix).read_int(4)? as u32;
    let mut reader = Reader(rest);
    session.user = reader.read_terminated_text().unwrap_or_default();
    if capabilities & CONNECT_WITH_DB != 0 && reader.read_length_encoded_bytes().is_some() {
        session.database = reader.read_terminated_text().unwrap_or_default();
    }
    let mut login = packet.0.to_vec();
    clear_bits(&mut login[HEADER_BYTES..], &HIDDEN_CAPABILITIES.to_le_bytes());
    login[HEADER_BYTES + LOGIN_PREFIX_BYTES - 4] &= !HIDDEN_MARIADB_CAPABILITIES;
    Some((Packet(login.into()), capabilities))
}
