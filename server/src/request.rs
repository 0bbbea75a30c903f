//! The parser of clients' requests: flat, resumable, and borrowing from the read buffer.

use std::ops::Range;

use crate::blob::with_slices;
use crate::limits::MAX_LINE_BYTES;
use crate::parse::strict_int;
use crate::quoting;

/// A request that breaks the protocol. The connection must be closed after reporting it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", String::from_utf8_lossy(.0))]
pub struct ProtocolError(pub(crate) Vec<u8>);

fn protocol_error<T>(reason: impl AsRef<[u8]>) -> Result<T, ProtocolError> {
    Err(ProtocolError([b"ERR Protocol error: ", reason.as_ref()].concat()))
}

/// Finds one request at a time in a client's bytes.
///
/// It remembers how far it got, so a request that arrives in many pieces is read once. It reserves
/// no memory for a declared length until the data arrives.
#[derive(Debug)]
pub struct RequestParser {
    spans: Vec<Range<usize>>,
    /// The count of the partial request's missing arguments, and where the next one starts.
    missing: usize,
    resume_offset: usize,
    /// An inline command's arguments, which need unquoting and so cannot be borrowed.
    inline: Option<Vec<Vec<u8>>>,
    pub(crate) max_argument: usize,
    pub(crate) authenticated: bool,
}

impl Default for RequestParser {
    fn default() -> Self {
        let max_argument = 512 * 1024 * 1024;
        RequestParser {
            spans: Vec::new(),
            missing: 0,
            resume_offset: 0,
            inline: None,
            max_argument,
            authenticated: true,
        }
    }
}

impl RequestParser {
    /// Returns the length of the request that starts `input`, or `None` if it is not whole yet.
    /// After `None`, call again with the same bytes and more behind them.
    #[inline]
    pub fn parse(&mut self, input: &[u8]) -> Result<Option<usize>, ProtocolError> {
        let mut index = self.resume_offset;
        if self.missing == 0 {
            match input.first() {
                None => return Ok(None),
                Some(b'*') => {}
                Some(_) => return self.parse_inline(input),
            }
            let Some((count, width)) = header(input, "too big mbulk count string")? else { return Ok(None) };
            self.missing = match count {
                Some(..=0) => 0,
                Some(11..=0x7fff_ffff) if !self.authenticated => {
                    return protocol_error("unauthenticated multibulk length");
                }
                Some(count @ 1..=0x7fff_ffff) => count as usize,
                _ => return protocol_error("invalid multibulk length"),
            };
            self.spans.clear();
            self.inline = None;
            index = width;
        }
        while self.missing > 0 {
            self.resume_offset = index;
            let rest = &input[index..];
            let Some((len, width)) = header(rest, "too big bulk count string")? else { return Ok(None) };
            if rest[0] != b'$' {
                return protocol_error([&b"expected '$', got '"[..], &[rest[0], b'\'']].concat());
            }
            let len = match len.map(usize::try_from) {
                Some(Ok(len)) if len <= self.max_argument => len,
                _ => return protocol_error("invalid bulk length"),
            };
            if len > 16384 && !self.authenticated {
                return protocol_error("unauthenticated bulk length");
            }
            if rest.len() < width + len + 2 {
                return Ok(None);
            }
            self.spans.push(index + width..index + width + len);
            self.missing -= 1;
            index += width + len + 2;
        }
        Ok(Some(index))
    }

    #[cold]
    fn parse_inline(&mut self, input: &[u8]) -> Result<Option<usize>, ProtocolError> {
        let Some(end) = memchr::memchr(b'\n', input) else {
            return if input.len() > MAX_LINE_BYTES {
                protocol_error("too big inline request")
            } else {
                Ok(None)
            };
        };
        let line = &input[..end];
        self.inline = quoting::split(line.strip_suffix(b"\r").unwrap_or(line));
        if self.inline.is_none() { protocol_error("unbalanced quotes in request") } else { Ok(Some(end + 1)) }
    }

    /// Passes `run` the arguments of the request just parsed from `input`. A blank line has none.
    #[inline]
    pub fn with_args<T>(&self, input: &[u8], run: impl FnOnce(&[&[u8]]) -> T) -> T {
        match &self.inline {
            None => with_slices(self.spans.iter().map(|span| &input[span.clone()]), run),
            Some(args) => run(&args.iter().map(Vec::as_slice).collect::<Vec<_>>()),
        }
    }

    /// Makes the next call to `parse` start on a new request.
    pub(crate) fn discard_partial_request(&mut self) {
        self.missing = 0;
    }

    /// Frees the memory that one request with very many arguments took.
    pub(crate) fn shrink(&mut self) {
        if self.missing == 0 && self.spans.capacity() > 1024 {
            self.spans = Vec::new();
        }
    }
}

/// Reads a line such as `$12\r\n`: its number, if it is one, and its width.
#[inline(always)]
fn header(input: &[u8], too_long: &str) -> Result<Option<(Option<i64>, usize)>, ProtocolError> {
    match *input {
        [b'$' | b'*', ones @ b'0'..=b'9', b'\r', _, ..] => Ok(Some((Some(i64::from(ones - b'0')), 4))),
        [b'$' | b'*', tens @ b'1'..=b'9', ones @ b'0'..=b'9', b'\r', _, ..] => {
            Ok(Some((Some(i64::from((tens - b'0') * 10 + (ones - b'0'))), 5)))
        }
        _ => long_header(input, too_long),
    }
}

fn long_header(input: &[u8], too_long: &str) -> Result<Option<(Option<i64>, usize)>, ProtocolError> {
    match memchr::memchr(b'\r', input) {
        Some(end) if end + 2 <= input.len() => Ok(Some((input.get(1..end).and_then(strict_int), end + 2))),
        None if input.len() > MAX_LINE_BYTES => protocol_error(too_long),
        _ => Ok(None),
    }
}
