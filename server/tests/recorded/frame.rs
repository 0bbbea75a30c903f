//! Replies, decoded without losing anything, so that equal frames mean equal bytes.

use std::fmt;

/// One RESP2 or RESP3 value, under its type byte.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Frame {
    /// A status, error, number or null.
    Line(u8, Vec<u8>),
    /// A string with a length.
    Text(u8, Vec<u8>),
    /// An array, set, push message, or map with its keys and values in turn.
    List(u8, Vec<Frame>),
    /// The server closed the connection.
    Closed,
}

impl Frame {
    /// Takes all whole frames off the front of `bytes`.
    pub fn drain(bytes: &mut Vec<u8>) -> Vec<Frame> {
        let (mut frames, mut rest, mut left) = (Vec::new(), &bytes[..], bytes.len());
        while let Some(frame) = Frame::read(&mut rest) {
            frames.push(frame);
            left = rest.len();
        }
        bytes.drain(..bytes.len() - left);
        frames
    }

    fn read(rest: &mut &[u8]) -> Option<Frame> {
        let end = rest.windows(2).position(|pair| pair == b"\r\n")?;
        let (&kind, line) = rest.split_off(..end + 2)?[..end].split_first()?;
        let len = str::from_utf8(line).ok().and_then(|len| len.parse::<usize>().ok());
        Some(match (kind, len) {
            (b'$' | b'=', Some(len)) => Frame::Text(kind, rest.split_off(..len + 2)?[..len].to_vec()),
            (b'*' | b'~' | b'>' | b'%', Some(len)) => {
                let items = if kind == b'%' { len * 2 } else { len };
                Frame::List(kind, (0..items).map(|_| Frame::read(rest)).collect::<Option<_>>()?)
            }
            _ => Frame::Line(kind, line.to_vec()),
        })
    }
}

/// Bulk strings are in double quotes and arrays in brackets. Other types keep their type byte.
impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mark = |kind: u8| if b"$*".contains(&kind) { String::new() } else { char::from(kind).into() };
        let escaped = |text: &[u8]| text.escape_ascii().to_string().replace("\\'", "'");
        match self {
            Frame::Line(kind, line) => write!(f, "{}{}", char::from(*kind), escaped(line)),
            Frame::Text(kind, text) => write!(f, "{}\"{}\"", mark(*kind), escaped(text)),
            Frame::List(kind, items) => {
                let items: Vec<String> = items.iter().map(Frame::to_string).collect();
                write!(f, "{}[{}]", mark(*kind), items.join(" "))
            }
            Frame::Closed => write!(f, "(closed)"),
        }
    }
}
