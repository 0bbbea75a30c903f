//! What all protocols share: one exchange at a time, whose request and response wait for the scheduler.

use std::fmt::Display;
use std::mem;
use std::time::Duration;

use super::channel::Channel;
use super::sql::{Query, QueryResult, Session};
use super::tls::{self, Verification};
use super::{Protocol, ProtocolError, ProtocolOptions, RequestSummary, ResponseSummary};

/// Both sides of a connection, as a codec sees them.
pub struct Link {
    pub options: ProtocolOptions,
    pub client: Channel,
    pub server: Channel,
    /// The current response so far, which the client gets when the response is released.
    pub response: Vec<u8>,
    /// Whether the client has blocked since it last sent or received anything.
    pub is_client_idle: bool,
    pub has_client_logged_out: bool,
    pub is_server_closed: bool,
    pub uncontrolled_reason: Option<String>,
}

impl Link {
    pub fn new(options: ProtocolOptions) -> Self {
        Link {
            options,
            client: Channel::default(),
            server: Channel::default(),
            response: Vec::new(),
            is_client_idle: false,
            has_client_logged_out: false,
            is_server_closed: false,
            uncontrolled_reason: None,
        }
    }

    pub fn make_client_error(&self, problem: impl Display) -> ProtocolError {
        ProtocolError::Malformed(format!("a client of {} {problem}", self.options.service_name))
    }

    pub fn make_server_error(&self, problem: impl Display) -> ProtocolError {
        ProtocolError::Malformed(format!("the server of {} {problem}", self.options.service_name))
    }

    fn make_client_tls_error(&self, error: impl Display) -> ProtocolError {
        self.make_client_error(format_args!(
            "failed in TLS ({error}); it must trust the certificate authority in SSL_CERT_FILE, or not use TLS"
        ))
    }

    pub fn start_client_tls(&mut self) -> Result<(), ProtocolError> {
        let Some(authority) = &self.options.authority else {
            return Err(self.make_client_error("uses TLS, which needs a [[gate]] for that service"));
        };
        let connection = authority.accept(&self.options.server_name);
        connection
            .and_then(|tls| self.client.start_tls(tls))
            .map_err(|error| self.make_client_tls_error(error))
    }

    pub fn start_server_tls(
        &mut self,
        verification: Verification,
        protocol: Option<&str>,
    ) -> Result<(), ProtocolError> {
        tls::connect(&self.options.server_name, verification, protocol)
            .and_then(|tls| self.server.start_tls(tls))
            .map_err(|error| self.make_server_error(format_args!("failed in TLS: {error}")))
    }

    /// Passes on what the server sent while no request was in flight.
    pub fn forward_server_input(&mut self) {
        let bytes = self.server.input.split();
        self.client.send(&bytes);
    }

    fn try_clone(&self) -> Option<Self> {
        Some(Link {
            options: self.options.clone(),
            client: self.client.try_clone()?,
            server: self.server.try_clone()?,
            response: self.response.clone(),
            uncontrolled_reason: self.uncontrolled_reason.clone(),
            ..*self
        })
    }
}

/// What a codec found in the client's input.
pub enum Parsed {
    Incomplete,
    /// A request that waits for the scheduler.
    Scheduled(RequestSummary),
    /// A step of the handshake or of session set-up, which is sent at once.
    Unscheduled,
    /// The connection continues with this codec.
    Detected(Box<dyn Codec>),
}

/// The state machine of one wire protocol. The proxy calls `parse_request`, `send_request` and `parse_response` in a cycle.
pub trait Codec: Send + Sync {
    fn parse_request(&mut self, link: &mut Link) -> Result<Parsed, ProtocolError>;
    /// Sends the parsed request. `now_ms` is `None` if the request is unscheduled.
    fn send_request(&mut self, link: &mut Link, now_ms: Option<u64>) -> Result<(), ProtocolError>;
    /// Moves the server's input to `link.response`, and returns the summary at the end of the response.
    fn parse_response(&mut self, link: &mut Link) -> Result<Option<ResponseSummary>, ProtocolError>;
    fn clone_codec(&self) -> Box<dyn Codec>;

    /// Handles the server's input while no request is in flight.
    fn forward_unsolicited(&mut self, link: &mut Link) -> Result<(), ProtocolError> {
        link.forward_server_input();
        Ok(())
    }
    fn get_response_timeout(&self) -> Option<Duration> {
        None
    }
    fn get_session(&self) -> Option<&Session> {
        None
    }
    /// Sends `query` in place of any parsed request. Returns false if the state does not allow one.
    fn send_query(&mut self, _link: &mut Link, _query: Query) -> bool {
        false
    }
    fn take_query_result(&mut self) -> Option<QueryResult> {
        None
    }
}

#[derive(Clone)]
enum Stage {
    Idle,
    RequestHeld(RequestSummary),
    Sent { is_scheduled: bool },
    ResponseHeld(ResponseSummary),
    Failed(ProtocolError),
}

pub struct Proxy {
    link: Link,
    codec: Box<dyn Codec>,
    stage: Stage,
    is_detached: bool,
}

impl Proxy {
    pub fn new(link: Link, codec: Box<dyn Codec>) -> Self {
        let mut proxy = Proxy { link, codec, stage: Stage::Idle, is_detached: false };
        proxy.advance();
        proxy
    }

    /// Makes one transition, and returns whether another may follow.
    fn step(&mut self) -> Result<bool, ProtocolError> {
        let link = &mut self.link;
        self.stage = match self.stage {
            Stage::Idle if self.is_detached || link.is_server_closed || link.has_client_logged_out => {
                return self.codec.forward_unsolicited(link).map(|()| false);
            }
            Stage::Idle => {
                self.codec.forward_unsolicited(link)?;
                match self.codec.parse_request(link)? {
                    Parsed::Incomplete => return Ok(false),
                    Parsed::Scheduled(request) => Stage::RequestHeld(request),
                    Parsed::Unscheduled => {
                        self.codec.send_request(link, None)?;
                        Stage::Sent { is_scheduled: false }
                    }
                    Parsed::Detected(codec) => {
                        self.codec = codec;
                        Stage::Idle
                    }
                }
            }
            Stage::RequestHeld(_) => return self.codec.forward_unsolicited(link).map(|()| false),
            Stage::Sent { is_scheduled } => {
                let response = match self.codec.parse_response(link)? {
                    Some(response) => response,
                    None if link.is_server_closed => ResponseSummary {
                        text: "the server closed the connection".into(),
                        may_have_written: true,
                        is_in_transaction: false,
                    },
                    None => return Ok(false),
                };
                if is_scheduled && !self.is_detached {
                    Stage::ResponseHeld(response)
                } else {
                    self.deliver_response()
                }
            }
            Stage::ResponseHeld(_) | Stage::Failed(_) => return Ok(false),
        };
        Ok(true)
    }

    fn deliver_response(&mut self) -> Stage {
        let response = mem::take(&mut self.link.response);
        self.link.is_client_idle &= response.is_empty();
        if !self.is_detached {
            self.link.client.send(&response);
        }
        Stage::Idle
    }

    fn advance(&mut self) {
        loop {
            match self.step() {
                Ok(true) => {}
                Ok(false) => break,
                Err(error) => self.fail(error),
            }
        }
        if self.is_finished() {
            self.link.client.send_close_notify();
        }
    }

    /// The error is also the uncontrolled reason, because not every method that advances can return it.
    fn fail(&mut self, error: ProtocolError) {
        if !matches!(self.stage, Stage::Failed(_)) {
            self.link.uncontrolled_reason = Some(error.to_string());
            self.stage = Stage::Failed(error);
        }
    }

    fn advance_and_check(&mut self) -> Result<(), ProtocolError> {
        self.advance();
        if let Stage::Failed(error) = &self.stage { Err(error.clone()) } else { Ok(()) }
    }
}

impl Protocol for Proxy {
    fn receive_from_client(&mut self, bytes: &[u8]) -> Result<(), ProtocolError> {
        self.link.is_client_idle &= bytes.is_empty();
        if let Err(error) = self.link.client.receive(bytes) {
            self.fail(self.link.make_client_tls_error(error));
        }
        self.advance_and_check()
    }

    fn receive_from_server(&mut self, bytes: &[u8]) -> Result<(), ProtocolError> {
        if let Err(error) = self.link.server.receive(bytes) {
            self.fail(self.link.make_server_error(format_args!("failed in TLS: {error}")));
        }
        self.advance_and_check()
    }

    fn handle_server_close(&mut self) {
        self.link.is_server_closed = true;
        self.advance();
    }

    fn handle_client_idle(&mut self) {
        self.link.is_client_idle = true;
        self.advance();
    }

    fn take_client_output(&mut self) -> Vec<u8> {
        self.link.client.take_output()
    }

    fn take_server_output(&mut self) -> Vec<u8> {
        self.link.server.take_output()
    }

    fn get_held_request(&self) -> Option<&RequestSummary> {
        if let Stage::RequestHeld(request) = &self.stage { Some(request) } else { None }
    }

    fn release_request(&mut self, now_ms: u64) {
        if let Stage::RequestHeld(_) = self.stage {
            self.stage = Stage::Sent { is_scheduled: true };
            if let Err(error) = self.codec.send_request(&mut self.link, Some(now_ms)) {
                self.fail(error);
            }
            self.advance();
        }
    }

    fn get_held_response(&self) -> Option<&ResponseSummary> {
        if let Stage::ResponseHeld(response) = &self.stage { Some(response) } else { None }
    }

    fn release_response(&mut self) {
        if let Stage::ResponseHeld(_) = self.stage {
            self.stage = self.deliver_response();
            self.advance();
        }
    }

    fn awaits_server(&self) -> bool {
        matches!(self.stage, Stage::Sent { .. })
    }

    fn get_uncontrolled_reason(&self) -> Option<&str> {
        self.link.uncontrolled_reason.as_deref()
    }

    fn try_clone(&self) -> Option<Box<dyn Protocol>> {
        let link = self.link.try_clone()?;
        Some(Box::new(Proxy { link, codec: self.codec.clone_codec(), stage: self.stage.clone(), ..*self }))
    }

    fn is_finished(&self) -> bool {
        match self.stage {
            Stage::Idle => self.link.is_server_closed || self.link.has_client_logged_out,
            Stage::Failed(_) => true,
            _ => false,
        }
    }

    fn get_response_timeout(&self) -> Option<Duration> {
        self.codec.get_response_timeout()
    }

    fn detach_client(&mut self) {
        self.is_detached = true;
        self.release_response();
        if let Stage::RequestHeld(_) = self.stage {
            self.stage = Stage::Idle;
        }
    }

    fn get_session(&self) -> Option<&Session> {
        self.codec.get_session()
    }

    fn start_query(&mut self, query: Query) -> bool {
        let is_available =
            self.is_detached && matches!(self.stage, Stage::Idle) && !self.link.is_server_closed;
        let is_sent = is_available && self.codec.send_query(&mut self.link, query);
        if is_sent {
            self.stage = Stage::Sent { is_scheduled: false };
        }
        is_sent
    }

    fn take_query_result(&mut self) -> Option<QueryResult> {
        self.codec.take_query_result()
    }
}
