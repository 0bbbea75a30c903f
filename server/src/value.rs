//! Replies, decoded for callers that sit in the same process as the engine.

use std::fmt;

use crate::parse::strict_int;

/// A reply from the server.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// A missing value or array.
    Null,
    /// An integer.
    Int(i64),
    /// A simple string, such as `OK`.
    Status(String),
    /// An error, with its code first.
    Error(String),
    /// A binary-safe string. RESP3's verbatim strings and big numbers arrive as this too.
    Bulk(Vec<u8>),
    /// A RESP3 double.
    Double(f64),
    /// A RESP3 boolean.
    Bool(bool),
    /// An array, set or push message.
    Array(Vec<Value>),
    /// A RESP3 map.
    Map(Vec<(Value, Value)>),
}

impl Value {
    /// Decodes the first reply in the engine's output, and tells how many bytes it took.
    /// Returns `None` if no whole reply is there.
    pub fn decode(bytes: &[u8]) -> Option<(Value, usize)> {
        let mut rest = bytes;
        let value = Self::read(&mut rest)?;
        Some((value, bytes.len() - rest.len()))
    }

    fn read(rest: &mut &[u8]) -> Option<Value> {
        let end = rest.iter().position(|&byte| byte == b'\r')?;
        let (&kind, line) = rest.split_off(..end + 2)?[..end].split_first()?;
        let text = || String::from_utf8_lossy(line).into_owned();
        Some(match kind {
            b'_' => Value::Null,
            b'$' | b'*' if line == b"-1" => Value::Null,
            b'+' => Value::Status(text()),
            b'-' => Value::Error(text()),
            b':' => Value::Int(strict_int(line)?),
            b',' => Value::Double(text().parse().ok()?),
            b'#' => Value::Bool(line == b"t"),
            b'(' => Value::Bulk(line.to_vec()),
            b'$' | b'=' => {
                let len = usize::try_from(strict_int(line)?).ok()?;
                let format_tag = if kind == b'=' { "txt:".len() } else { 0 };
                Value::Bulk(rest.split_off(..len + 2)?.get(format_tag..len)?.to_vec())
            }
            b'*' | b'~' | b'>' => {
                Value::Array((0..strict_int(line)?).map(|_| Self::read(rest)).collect::<Option<_>>()?)
            }
            b'%' => {
                let pairs = (0..strict_int(line)?).map(|_| Some((Self::read(rest)?, Self::read(rest)?)));
                Value::Map(pairs.collect::<Option<_>>()?)
            }
            _ => return None,
        })
    }

    /// Whether this is [`Value::Null`].
    pub fn is_null(&self) -> bool {
        matches!(self, Value::Null)
    }

    /// The bytes of a bulk or simple string.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        match self {
            Value::Bulk(bytes) => Some(bytes),
            Value::Status(text) => Some(text.as_bytes()),
            _ => None,
        }
    }

    /// A bulk or simple string that is valid UTF-8.
    pub fn as_str(&self) -> Option<&str> {
        str::from_utf8(self.as_bytes()?).ok()
    }

    /// An integer, or a string that spells one.
    pub fn as_int(&self) -> Option<i64> {
        match self {
            Value::Int(number) => Some(*number),
            other => strict_int(other.as_bytes()?),
        }
    }

    /// A map's value for `name`, in either protocol: RESP2 sends a map as an array of names and values.
    pub fn field(&self, name: &str) -> Option<&Value> {
        let named = |key: &Value| key.as_bytes() == Some(name.as_bytes());
        match self {
            Value::Map(pairs) => pairs.iter().find(|(key, _)| named(key)).map(|(_, value)| value),
            other => {
                other.as_array()?.as_chunks().0.iter().find(|[key, _]| named(key)).map(|[_, value]| value)
            }
        }
    }

    /// The elements of an array.
    pub fn as_array(&self) -> Option<&[Value]> {
        match self {
            Value::Array(items) => Some(items),
            _ => None,
        }
    }
}

/// One line, close to how redis-cli shows the reply.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let comma = |index: usize| if index == 0 { "" } else { ", " };
        match self {
            Value::Null => write!(f, "(nil)"),
            Value::Int(number) => write!(f, "{number}"),
            Value::Status(text) => write!(f, "{text}"),
            Value::Error(text) => write!(f, "(error) {text}"),
            Value::Bulk(bytes) => write!(f, "\"{}\"", bytes.escape_ascii()),
            Value::Double(number) => write!(f, "{number}"),
            Value::Bool(yes) => write!(f, "{yes}"),
            Value::Array(items) => {
                write!(f, "[")?;
                items.iter().enumerate().try_for_each(|(index, item)| write!(f, "{}{item}", comma(index)))?;
                write!(f, "]")
            }
            Value::Map(pairs) => {
                write!(f, "{{")?;
                pairs
                    .iter()
                    .enumerate()
                    .try_for_each(|(index, (k, v))| write!(f, "{}{k}: {v}", comma(index)))?;
                write!(f, "}}")
            }
        }
    }
}
