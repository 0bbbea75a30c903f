//! HTTP/1.1, with keep-alive, pipelining and chunked bodies.

mod message;

use std::mem;

use bytes::BytesMut;
use redouble_sim::report::StepKind;
use redouble_sim::report::text::format_excerpt;

use super::proxy::{Codec, Link, Parsed};
use super::redact::{PLACEHOLDER, mentions_credential};
use super::tls::{HANDSHAKE_RECORD, Verification};
use super::{ProtocolError, RequestSummary, ResponseSummary};
use crate::pattern::mask_variable_parts;
use message::{Message, MessageKind};

const CONTINUE: u16 = 100;
const SWITCHING_PROTOCOLS: u16 = 101;

#[derive(Clone, Default)]
pub(super) struct Http {
    request: Message,
    response: Message,
    has_sent_continue: bool,
}

impl Codec for Http {
    fn parse_request(&mut self, link: &mut Link) -> Result<Parsed, ProtocolError> {
        let is_start = self.request.raw.is_empty() && !link.client.is_encrypted();
        if is_start && link.client.input.first() == Some(&HANDSHAKE_RECORD) {
            link.start_client_tls()?;
        }
        let parsed = self.request.parse(&mut link.client.input, MessageKind::Request);
        if !parsed
            .map_err(|problem| link.make_client_error(format_args!("sent malformed HTTP/1.1: {problem}")))?
        {
            // The server sees nothing until the request is complete, so the gate asks for the body.
            let expects_continue = self
                .request
                .get_header("expect")
                .is_some_and(|value| value.eq_ignore_ascii_case("100-continue"));
            if expects_continue && !mem::replace(&mut self.has_sent_continue, true) {
                link.client.send(b"HTTP/1.1 100 Continue\r\n\r\n");
            }
            return Ok(Parsed::Incomplete);
        }
        if self.request.method == "CONNECT" {
            return Err(
                link.make_client_error("sent CONNECT; unset HTTPS_PROXY, and add a [[gate]] for the service")
            );
        }
        Ok(Parsed::Scheduled(summarize_request(&self.request)))
    }

    fn send_request(&mut self, link: &mut Link, _: Option<u64>) -> Result<(), ProtocolError> {
        if link.options.is_server_tls && !link.server.is_encrypted() {
            link.start_server_tls(Verification::RemoteHosts, Some("http/1.1"))?;
        }
        link.server.send(&self.request.raw);
        Ok(())
    }

    fn parse_response(&mut self, link: &mut Link) -> Result<Option<ResponseSummary>, ProtocolError> {
        let kind =
            if self.request.method == "HEAD" { MessageKind::HeadResponse } else { MessageKind::Response };
        loop {
            let is_complete = self.response.parse(&mut link.server.input, kind).map_err(|problem| {
                link.make_server_error(format_args!("sent malformed HTTP/1.1: {problem}"))
            })?;
            if !is_complete && !link.is_server_closed {
                return Ok(None);
            }
            let response = mem::take(&mut self.response);
            if !(response.status == CONTINUE && self.has_sent_continue) {
                link.response.extend(&response.raw);
            }
            match response.status {
                _ if !is_complete && !response.ends_at_close() => return Ok(None),
                SWITCHING_PROTOCOLS => {
                    return Err(link.make_server_error("switched protocols, which a gate cannot follow"));
                }
                100..=199 => {}
                status => {
                    *self = Http::default();
                    // Even GET can change a server's data.
                    let text = status.to_string();
                    return Ok(Some(ResponseSummary {
                        text,
                        may_have_written: true,
                        is_in_transaction: false,
                    }));
                }
            }
        }
    }

    fn clone_codec(&self) -> Box<dyn Codec> {
        Box::new(self.clone())
    }
}

fn summarize_request(request: &Message) -> RequestSummary {
    let (location, query) = request.target.split_once('?').unwrap_or((&request.target, ""));
    // A target in absolute form may have a password in its authority.
    let path = match location.split_once("://").filter(|_| !location.starts_with('/')) {
        Some((_, rest)) => rest.find('/').map_or("/", |index| &rest[index..]),
        None => location,
    };
    let mut text =
        format!("{} {}", request.method, Vec::from_iter(path.split('/').map(shorten_token)).join("/"));
    if !query.is_empty() {
        text += &format!("?{}", Vec::from_iter(query.split('&').map(redact_parameter)).join("&"));
    }
    let mut text = format_excerpt(text.as_bytes(), 200);
    if let Some(key) = request.find_header(|name| name.contains("idempoten") || name == "paypal-request-id") {
        text += &format!(" [idempotency key {}]", format_excerpt(key.as_bytes(), 48));
    }
    let pattern = mask_variable_parts(format!("{} {path}", request.method).as_bytes());
    RequestSummary { kind: StepKind::Http, text, pattern }
}

/// Shortens a long path segment or value with digits in it, such as a webhook's token.
fn shorten_token(text: &str) -> String {
    const MIN_TOKEN_BYTES: usize = 20;
    let is_token = text.len() >= MIN_TOKEN_BYTES && text.bytes().any(|byte| byte.is_ascii_digit());
    if is_token { format_excerpt(text.as_bytes(), 6) } else { text.to_owned() }
}

fn redact_parameter(parameter: &str) -> String {
    const CREDENTIAL_NAMES: &[&str] = &["key", "token", "auth", "sig", "pass", "session", "code", "jwt"];
    let Some((name, value)) = parameter.split_once('=') else { return shorten_token(parameter) };
    let lowercase = name.to_ascii_lowercase();
    let names_credential =
        CREDENTIAL_NAMES.iter().any(|word| lowercase.contains(word)) && !lowercase.contains("idempoten");
    let is_credential = names_credential || mentions_credential(parameter);
    format!("{name}={}", if is_credential { PLACEHOLDER.into() } else { shorten_token(value) })
}

/// Encodes a request. `Host`, `Connection: close` and `Content-Length` are added unless `headers` has them.
pub fn encode_request(
    method: &str,
    path: &str,
    headers: &[(String, String)],
    body: &[u8],
    host: &str,
) -> Vec<u8> {
    let has_header = |name: &str| headers.iter().any(|header| header.0.eq_ignore_ascii_case(name));
    let length = body.len().to_string();
    let needs_length =
        (!body.is_empty() || !matches!(method, "GET" | "HEAD")) && !has_header("Transfer-Encoding");
    let defaults = [("Host", host), ("Connection", "close")]
        .into_iter()
        .chain(needs_length.then_some(("Content-Length", length.as_str())))
        .filter(|(name, _)| !has_header(name));
    let lines: String = defaults
        .chain(headers.iter().map(|(name, value)| (name.as_str(), value.as_str())))
        .map(|(name, value)| format!("{name}: {value}\r\n"))
        .collect();
    [format!("{method} {path} HTTP/1.1\r\n{lines}\r\n").as_bytes(), body].concat()
}

/// Returns the status and body of the final response in `bytes`, after which the stream ended.
pub fn decode_response(bytes: &[u8]) -> Option<(u16, Vec<u8>)> {
    let mut input = BytesMut::from(bytes);
    loop {
        let mut response = Message::default();
        let is_complete = response.parse(&mut input, MessageKind::Response).ok()? || response.ends_at_close();
        // The response to HEAD declares a body and has none.
        let is_head_only = response.raw.ends_with(b"\r\n\r\n") && response.body.is_empty();
        match response.status {
            100..=199 if is_complete => {}
            status => return (is_complete || is_head_only).then_some((status, response.body)),
        }
    }
}
