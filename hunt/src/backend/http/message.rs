//! Incremental framing of HTTP/1.1 messages (RFC 9112).

use bytes::BytesMut;
use httparse::{EMPTY_HEADER, Status};
use redouble_sim::report::text::format_excerpt;

const MAX_HEAD_BYTES: usize = 256 * 1024;
const MAX_HEADER_COUNT: usize = 256;
const MAX_MESSAGE_BYTES: usize = 256 * 1024 * 1024;

/// What the parser expects next.
#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Head,
    Content {
        remaining: u64,
    },
    ChunkSize,
    ChunkData {
        remaining: u64,
    },
    ChunkEnd,
    Trailers,
    UntilClose,
    Complete,
}

#[derive(Clone, Copy, PartialEq)]
pub enum MessageKind {
    Request,
    Response,
    /// The response to HEAD, which has no body whatever its headers say.
    HeadResponse,
}

/// One request or response, filled by `parse`.
#[derive(Clone, Default)]
pub struct Message {
    state: State,
    pub method: String,
    pub target: String,
    pub status: u16,
    /// Names are in lower case.
    headers: Vec<(String, String)>,
    /// The message as it was received.
    pub raw: Vec<u8>,
    /// The body without its chunked encoding.
    pub body: Vec<u8>,
}

impl Message {
    pub fn get_header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|header| header.0 == name).map(|header| header.1.as_str())
    }

    pub fn find_header(&self, predicate: impl Fn(&str) -> bool) -> Option<&str> {
        self.headers.iter().find(|header| predicate(&header.0)).map(|header| header.1.as_str())
    }

    /// Whether end of stream completes the message.
    pub fn ends_at_close(&self) -> bool {
        self.state == State::UntilClose
    }

    /// Consumes `input` up to the end of the message, and returns whether that was reached.
    pub fn parse(&mut self, input: &mut BytesMut, kind: MessageKind) -> Result<bool, String> {
        while self.state != State::Complete {
            let Some((length, state)) = self.parse_part(input, kind)? else {
                return match input.len() {
                    0..=MAX_HEAD_BYTES => Ok(false),
                    _ => Err(format!("a head or chunk header is longer than {MAX_HEAD_BYTES} bytes")),
                };
            };
            self.raw.extend_from_slice(&input.split_to(length));
            self.state = state;
            if self.raw.len() > MAX_MESSAGE_BYTES {
                return Err(format!("a message is longer than {MAX_MESSAGE_BYTES} bytes"));
            }
        }
        Ok(true)
    }

    /// Returns the length of the next part of the message, and the state after it.
    fn parse_part(&mut self, input: &[u8], kind: MessageKind) -> Result<Option<(usize, State)>, String> {
        if input.is_empty() {
            return Ok(None);
        }
        Ok(match self.state {
            State::Head => match self.parse_head(input, kind).map_err(|error| error.to_string())? {
                Status::Complete(length) => Some((length, self.choose_framing(kind)?)),
                Status::Partial => None,
            },
            State::Content { remaining } | State::ChunkData { remaining } => {
                let length = remaining.min(input.len() as u64) as usize;
                self.body.extend_from_slice(&input[..length]);
                let state = match (self.state, remaining - length as u64) {
                    (State::Content { .. }, 0) => State::Complete,
                    (State::Content { .. }, remaining) => State::Content { remaining },
                    (_, 0) => State::ChunkEnd,
                    (_, remaining) => State::ChunkData { remaining },
                };
                Some((length, state))
            }
            State::ChunkSize => match httparse::parse_chunk_size(input).map_err(|error| error.to_string())? {
                Status::Complete((length, 0)) => Some((length, State::Trailers)),
                Status::Complete((length, remaining)) => Some((length, State::ChunkData { remaining })),
                Status::Partial => None,
            },
            State::ChunkEnd => match input {
                [b'\r', b'\n', ..] => Some((2, State::ChunkSize)),
                [b'\r'] => None,
                _ => return Err("a chunk is longer than its declared size".into()),
            },
            State::Trailers => match httparse::parse_headers(input, &mut [EMPTY_HEADER; MAX_HEADER_COUNT]) {
                Ok(Status::Complete((length, _))) => Some((length, State::Complete)),
                Ok(Status::Partial) => None,
                Err(error) => return Err(format!("{error} in a trailer")),
            },
            State::UntilClose => {
                self.body.extend_from_slice(input);
                Some((input.len(), State::UntilClose))
            }
            State::Complete => None,
        })
    }

    fn parse_head(&mut self, input: &[u8], kind: MessageKind) -> httparse::Result<usize> {
        let mut headers = [EMPTY_HEADER; MAX_HEADER_COUNT];
        let status = if kind == MessageKind::Request {
            let mut request = httparse::Request::new(&mut headers);
            let status = request.parse(input)?;
            self.method = request.method.unwrap_or_default().into();
            self.target = request.path.unwrap_or_default().into();
            status
        } else {
            let mut response = httparse::Response::new(&mut headers);
            let status = response.parse(input)?;
            self.status = response.code.unwrap_or_default();
            status
        };
        if status.is_complete() {
            let convert = |header: &httparse::Header| {
                (header.name.to_ascii_lowercase(), String::from_utf8_lossy(header.value).into_owned())
            };
            self.headers = headers.iter().take_while(|header| !header.name.is_empty()).map(convert).collect();
        }
        Ok(status)
    }

    fn choose_framing(&self, kind: MessageKind) -> Result<State, String> {
        let list_values = |name: &'static str| {
            let headers = self.headers.iter().filter(move |header| header.0 == name);
            headers.flat_map(|header| header.1.split(',')).map(str::trim)
        };
        let is_request = kind == MessageKind::Request;
        if kind == MessageKind::HeadResponse || matches!(self.status, 100..=199 | 204 | 304) {
            return Ok(State::Complete);
        }
        match list_values("transfer-encoding").next_back() {
            Some(coding) if coding.eq_ignore_ascii_case("chunked") => return Ok(State::ChunkSize),
            Some(coding) if is_request => {
                return Err(format!(
                    "Transfer-Encoding ends with '{}'",
                    format_excerpt(coding.as_bytes(), 40)
                ));
            }
            Some(_) => return Ok(State::UntilClose),
            None => {}
        }
        let Some(text) = list_values("content-length").next() else {
            return Ok(if is_request { State::Complete } else { State::UntilClose });
        };
        match text.parse::<u64>() {
            _ if list_values("content-length").any(|other| other != text) => {
                Err("it has different Content-Length values".into())
            }
            Ok(0) => Ok(State::Complete),
            Ok(remaining) if remaining <= MAX_MESSAGE_BYTES as u64 => Ok(State::Content { remaining }),
            _ => Err(format!(
                "Content-Length is '{}', not a number up to {MAX_MESSAGE_BYTES}",
                format_excerpt(text.as_bytes(), 40)
            )),
        }
    }
}
