//! Chooses the codec of a connection from its first bytes.

use std::time::Duration;

use redouble_server::CommandInfo;

use super::http::Http;
use super::opaque::Opaque;
use super::proxy::{Codec, Link, Parsed};
use super::sql::{MySql, Postgres, is_mysql_greeting, is_postgres_startup};
use super::tls::HANDSHAKE_RECORD;
use super::{Dialect, ProtocolError, ResponseSummary};

/// How long a server that speaks first may take to do so.
const GREETING_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_FIRST_LINE_BYTES: usize = 64 * 1024;

pub fn create_codec(dialect: Dialect) -> Box<dyn Codec> {
    match dialect {
        Dialect::MySql => Box::new(MySql::default()),
        Dialect::Postgres => Box::new(Postgres::default()),
        Dialect::Http => Box::new(Http::default()),
        Dialect::Unknown => Box::new(Detector),
    }
}

#[derive(Clone)]
struct Detector;

fn is_redis_request(first_line: &[u8]) -> bool {
    // These inline commands are memcached's too, which spells them in lower case.
    const MEMCACHED_COMMANDS: &[&[u8]] = &[b"get", b"set", b"incr", b"decr", b"append", b"touch"];
    let name = first_line.trim_ascii().split(|&byte| byte == b' ').next().unwrap_or_default();
    matches!(name, [b'*', b'0'..=b'9', ..])
        || (CommandInfo::of(&[name]).is_some() && !MEMCACHED_COMMANDS.contains(&name))
}

impl Codec for Detector {
    fn parse_request(&mut self, link: &mut Link) -> Result<Parsed, ProtocolError> {
        let detect = |dialect| Ok(Parsed::Detected(create_codec(dialect)));
        let input = &link.client.input[..];
        let first_line = input.split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default();
        match (input, &link.server.input[..]) {
            ([], []) if link.is_client_idle => return Ok(Parsed::Unscheduled),
            ([], []) => return Ok(Parsed::Incomplete),
            ([], greeting) if is_mysql_greeting(greeting) => return detect(Dialect::MySql),
            // A MySQL packet of under 256 bytes has zeroes after its first byte.
            ([], [_] | [_, 0] | [_, 0, 0] | [_, 0, 0, 0]) => return Ok(Parsed::Incomplete),
            ([], _) => {}
            ([HANDSHAKE_RECORD, ..], _)
                if link.options.authority.is_some() && !link.client.is_encrypted() =>
            {
                link.start_client_tls()?;
                return detect(Dialect::Unknown);
            }
            ([HANDSHAKE_RECORD, ..], _) => {
                let name = &link.options.service_name;
                link.uncontrolled_reason =
                    Some(format!("requests to {name} are encrypted; add a [[gate]] for it"));
            }
            _ if is_postgres_startup(input) => return detect(Dialect::Postgres),
            _ if !first_line.ends_with(b"\n")
                && !link.is_client_idle
                && input.len() < MAX_FIRST_LINE_BYTES =>
            {
                return Ok(Parsed::Incomplete);
            }
            _ if first_line.windows(6).any(|window| window == b" HTTP/") => return detect(Dialect::Http),
            _ if !link.options.is_declared && is_redis_request(first_line) => {
                return Err(ProtocolError::ForeignRedis);
            }
            _ => {}
        }
        Opaque::start(link).map(|codec| Parsed::Detected(Box::new(codec)))
    }

    fn send_request(&mut self, _: &mut Link, _: Option<u64>) -> Result<(), ProtocolError> {
        Ok(())
    }

    /// Ends the wait for a greeting when either side speaks.
    fn parse_response(&mut self, link: &mut Link) -> Result<Option<ResponseSummary>, ProtocolError> {
        let has_input = !link.server.input.is_empty() || !link.client.input.is_empty();
        Ok(has_input.then(ResponseSummary::default))
    }

    fn forward_unsolicited(&mut self, _: &mut Link) -> Result<(), ProtocolError> {
        Ok(())
    }

    fn get_response_timeout(&self) -> Option<Duration> {
        Some(GREETING_TIMEOUT)
    }

    fn clone_codec(&self) -> Box<dyn Codec> {
        Box::new(self.clone())
    }
}
