//! Workers' names, tokens and stream ids: texts whose value does not matter, only which of them are the same
//! and, for ids, their order. In a proof they have forms that can be found in any bytes.

use xxhash_rust::xxh3::xxh3_64;

use crate::model::EPOCH;

/// Generated ids lie within this many milliseconds of [`EPOCH`].
pub(super) const MAX_ID_TICKS: u32 = 1000;
const MAX_SEQUENCES: u32 = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Symbol {
    Name(u8),
    Token(u8),
    /// A millisecond and a sequence number, in one number of the same order.
    Id(u32),
}

pub(super) fn format_name(slot: usize) -> String {
    format!("~w{slot:02}~")
}

pub(super) fn format_token(number: u32) -> String {
    format!("~t{number:02}~")
}

/// Some bytes, split into their symbols and all the rest.
#[derive(Clone, Debug, Default)]
pub(super) struct Shape {
    /// A hash of the bytes with each symbol replaced by its kind.
    pub hash: u64,
    pub symbols: Box<[Symbol]>,
    /// One bit for each token that occurs.
    pub tokens: u64,
    /// The latest millisecond of an id, counted from [`EPOCH`].
    pub tick: u32,
    /// The first id, or 0.
    pub first_id: u32,
}

impl Shape {
    pub fn of(mut bytes: &[u8]) -> Self {
        let (mut shape, mut symbols, mut rest) =
            (Self::default(), Vec::new(), Vec::with_capacity(bytes.len()));
        while let Some(&byte) = bytes.first() {
            let Some((symbol, length)) = matches!(byte, b'~' | b'1').then(|| parse_symbol(bytes)).flatten()
            else {
                rest.push(byte);
                bytes = &bytes[1..];
                continue;
            };
            let kind = match symbol {
                Symbol::Name(_) => b"~name~",
                Symbol::Token(number) => {
                    shape.tokens |= 1 << number;
                    b"~tokn~"
                }
                Symbol::Id(id) => {
                    shape.tick = shape.tick.max(id / MAX_SEQUENCES);
                    shape.first_id = if shape.first_id == 0 { id } else { shape.first_id };
                    b"~s-id~"
                }
            };
            rest.extend(kind);
            symbols.push(symbol);
            bytes = &bytes[length..];
        }
        Self { hash: xxh3_64(&rest), symbols: symbols.into(), ..shape }
    }
}

fn parse_number(digits: &[u8]) -> Option<u64> {
    digits.iter().all(u8::is_ascii_digit).then(|| str::from_utf8(digits).ok()?.parse().ok())?
}

/// The symbol with which `bytes` begin, and its length.
fn parse_symbol(bytes: &[u8]) -> Option<(Symbol, usize)> {
    if let [b'~', kind, tens, ones, b'~', ..] = *bytes {
        return match (kind, parse_number(&[tens, ones])? as u8) {
            (b'w', slot @ ..32) => Some((Symbol::Name(slot), 5)),
            (b't', token @ ..64) => Some((Symbol::Token(token), 5)),
            _ => None,
        };
    }
    let (millis, rest) = bytes.split_at_checked(13)?;
    let rest = rest.strip_prefix(b"-")?;
    let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let tick = parse_number(millis)?.checked_sub(EPOCH).filter(|&tick| tick < MAX_ID_TICKS.into())? as u32;
    let sequence = parse_number(&rest[..digits]).filter(|&sequence| sequence < MAX_SEQUENCES.into())? as u32;
    Some((Symbol::Id(tick * MAX_SEQUENCES + sequence), 14 + digits))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_that_differ_only_in_symbols_have_one_shape() {
        let one = Shape::of(b"lock ~t03~ of ~w01~ for 1700000000002-0;");
        let other = Shape::of(b"lock ~t00~ of ~w00~ for 1700000000017-12;");
        assert_eq!(one.hash, other.hash);
        assert_eq!(*one.symbols, [Symbol::Token(3), Symbol::Name(1), Symbol::Id(2 * MAX_SEQUENCES)]);
        assert_eq!((one.tokens, other.tick), (8, 17));
        assert_ne!(one.hash, Shape::of(b"lock ~w03~ of ~w01~ for 1700000000002-0;").hash);
    }

    #[test]
    fn times_and_explicit_ids_are_not_symbols() {
        assert!(Shape::of(b"1700000000002 5-1 1700000090000-0 ~t9~").symbols.is_empty());
    }
}
