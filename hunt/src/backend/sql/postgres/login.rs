//! PostgreSQL's start-up: TLS negotiation and authentication.

use std::sync::{Arc, Mutex};

use postgres_protocol::authentication::sasl::{
    ChannelBinding, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256,
};

use super::message::{Message, Reader};
use crate::backend::ProtocolError;
use crate::backend::proxy::{Link, Parsed};
use crate::backend::sql::{Session, decode_text};
use crate::backend::tls::{HANDSHAKE_RECORD, Verification};

pub const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];
const GSS_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x30];
/// The server's own limit.
const MAX_STARTUP_BYTES: i64 = 10_000;

const AUTHENTICATION_OK: i64 = 0;
const CLEARTEXT_PASSWORD: u32 = 3;
const SASL: i64 = 10;
const SASL_CONTINUE: i64 = 11;
const SASL_FINAL: i64 = 12;

pub fn is_postgres_startup(bytes: &[u8]) -> bool {
    matches!(bytes, [0, 0, _, _, 0, 3, 0, _, ..] | [0, 0, _, _, 0x04, 0xd2, 0x16, 0x2e..=0x30, ..])
}

#[derive(Clone, Default)]
enum State {
    #[default]
    Startup,
    SslRequested,
    Authentication,
    /// SCRAM's channel binding would reject the gate's certificate. So the gate asks the client for its password,
    /// inside TLS, and authenticates to the server itself.
    PasswordRequested,
    Scram(Arc<Mutex<ScramSha256>>),
}

#[derive(Clone, Default)]
pub struct Login {
    state: State,
}

pub enum Progress {
    AwaitsServer,
    AwaitsClient,
    /// The server is ready for queries.
    Complete,
}

impl Login {
    /// Forwards the client's next step.
    pub fn parse_request(&mut self, link: &mut Link, session: &mut Session) -> Result<Parsed, ProtocolError> {
        if let State::Startup = self.state {
            return self.parse_startup(link, session);
        }
        let Some(message) =
            Message::take(&mut link.client.input).map_err(|problem| link.make_client_error(problem))?
        else {
            return Ok(Parsed::Incomplete);
        };
        if let (State::PasswordRequested, b'p') = (&self.state, message.get_tag()) {
            let password = message.read_body().read_string().unwrap_or_default();
            let scram = ScramSha256::new(password, ChannelBinding::unsupported());
            let length = (scram.message().len() as u32).to_be_bytes();
            link.server
                .send(&Message::encode(b'p', &[SCRAM_SHA_256.as_bytes(), b"\0", &length, scram.message()]));
            self.state = State::Scram(Arc::new(Mutex::new(scram)));
        } else {
            link.server.send(&message.0);
        }
        Ok(Parsed::Unscheduled)
    }

    fn parse_startup(&mut self, link: &mut Link, session: &mut Session) -> Result<Parsed, ProtocolError> {
        if link.client.input.first() == Some(&HANDSHAKE_RECORD) && !link.client.is_encrypted() {
            link.start_client_tls()?;
        }
        loop {
            let Some(length) = Reader(&link.client.input).read_int(4) else { return Ok(Parsed::Incomplete) };
            if !(8..=MAX_STARTUP_BYTES).contains(&length) {
                return Err(link.make_client_error(format_args!(
                    "sent a PostgreSQL start-up packet of length {length}"
                )));
            }
            if link.client.input.len() < length as usize {
                return Ok(Parsed::Incomplete);
            }
            let packet = link.client.input.split_to(length as usize);
            let is_ssl_request = packet[..] == SSL_REQUEST;
            let offers_tls = link.options.authority.is_some() && !link.client.is_encrypted();
            if packet[..] == GSS_REQUEST || (is_ssl_request && !offers_tls) {
                link.client.send(b"N");
                continue;
            }
            // With `sslnegotiation=direct`, the client started TLS with no SSLRequest.
            if link.client.is_encrypted() && !link.server.is_encrypted() {
                link.start_server_tls(Verification::Disabled, Some("postgresql"))?;
            }
            let mut reader = Reader(&packet[8..]);
            while let Some((name, value)) = reader.read_string().zip(reader.read_string()) {
                match name {
                    b"user" => session.user = decode_text(value),
                    b"database" => session.database = decode_text(value),
                    _ => {}
                }
            }
            if session.database.is_empty() {
                session.database.clone_from(&session.user);
            }
            link.server.send(&packet);
            self.state = if is_ssl_request { State::SslRequested } else { State::Authentication };
            return Ok(Parsed::Unscheduled);
        }
    }

    pub fn parse_response(
        &mut self,
        link: &mut Link,
        session: &mut Session,
    ) -> Result<Progress, ProtocolError> {
        if let State::SslRequested = self.state {
            let Some(&answer) = link.server.input.first() else { return Ok(Progress::AwaitsServer) };
            let bytes = link.server.input.split_to(1);
            link.client.send(&bytes);
            if answer == b'S' {
                link.start_client_tls()?;
                link.start_server_tls(Verification::Disabled, None)?;
            }
            self.state = State::Startup;
            return Ok(Progress::AwaitsClient);
        }
        while let Some(message) =
            Message::take(&mut link.server.input).map_err(|problem| link.make_server_error(problem))?
        {
            let mut body = message.read_body();
            let code = body.read_int(4);
            let make_scram_error = |error| link.make_server_error(format_args!("failed in SCRAM: {error}"));
            match (message.get_tag(), code, &self.state) {
                (b'R', Some(SASL), _) if decode_text(body.0).contains(SCRAM_SHA_256_PLUS) => {
                    link.response.extend(Message::encode(b'R', &[&CLEARTEXT_PASSWORD.to_be_bytes()]));
                    self.state = State::PasswordRequested;
                    return Ok(Progress::AwaitsClient);
                }
                (b'R', Some(SASL_CONTINUE), State::Scram(scram)) => {
                    let mut scram = scram.lock().expect("no holder panics");
                    scram.update(body.0).map_err(make_scram_error)?;
                    link.server.send(&Message::encode(b'p', &[scram.message()]));
                }
                (b'R', Some(SASL_FINAL), State::Scram(scram)) => {
                    scram.lock().expect("no holder panics").finish(body.0).map_err(make_scram_error)?;
                }
                (tag, _, _) => {
                    link.response.extend_from_slice(&message.0);
                    match (tag, code) {
                        (b'R', Some(AUTHENTICATION_OK | SASL_FINAL)) => {}
                        (b'R', _) => return Ok(Progress::AwaitsClient),
                        (b'K', Some(process_id)) => session.id = process_id as u64,
                        (b'Z', _) => return Ok(Progress::Complete),
                        // After an ErrorResponse, the server closes the connection.
                        _ => {}
                    }
                }
            }
        }
        Ok(Progress::AwaitsServer)
    }
}
