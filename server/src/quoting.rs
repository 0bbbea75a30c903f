//! Redis's quoting rules, which inline commands, config files and MONITOR share.

/// Splits a line into words. Returns `None` if its quotes do not balance.
pub fn split(line: &[u8]) -> Option<Vec<Vec<u8>>> {
    let is_space = |byte: &u8| byte.is_ascii_whitespace() || *byte == 0x0b;
    let (mut rest, mut args) = (crate::error::until_nul(line), Vec::new());
    loop {
        rest = &rest[rest.iter().take_while(|byte| is_space(byte)).count()..];
        if rest.is_empty() {
            return Some(args);
        }
        let mut token = Vec::new();
        while let Some(&byte) = rest.split_off_first() {
            match byte {
                b' ' | b'\n' | b'\r' | b'\t' => break,
                b'"' | b'\'' => {
                    unquote(&mut rest, byte, &mut token)?;
                    rest.first().is_none_or(is_space).then_some(())?;
                    break;
                }
                _ => token.push(byte),
            }
        }
        args.push(token);
    }
}

fn unquote(rest: &mut &[u8], quote: u8, token: &mut Vec<u8>) -> Option<()> {
    let hex = |digit: u8| char::from(digit).to_digit(16).map(|value| value as u8);
    loop {
        let (byte, width) = match (quote, *rest) {
            (_, []) => return None,
            (b'"', &[b'\\', b'x', high, low, ..]) if hex(high).and(hex(low)).is_some() => {
                (hex(high)? * 16 + hex(low)?, 4)
            }
            (b'"', &[b'\\', letter, ..]) => {
                (ESCAPES.iter().find(|escape| escape.0 == letter).map_or(letter, |escape| escape.1), 2)
            }
            (b'\'', [b'\\', b'\'', ..]) => (b'\'', 2),
            (_, &[byte, ..]) if byte == quote => {
                *rest = &rest[1..];
                return Some(());
            }
            (_, &[byte, ..]) => (byte, 1),
        };
        token.push(byte);
        *rest = &rest[width..];
    }
}

const ESCAPES: [(u8, u8); 7] =
    [(b'n', b'\n'), (b'r', b'\r'), (b't', b'\t'), (b'b', 8), (b'a', 7), (b'"', b'"'), (b'\\', b'\\')];

/// Writes a word in double quotes, so that [`split`] reads it back.
pub fn quote(token: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    for &byte in token {
        match ESCAPES.iter().find(|escape| escape.1 == byte) {
            Some(&(letter, _)) => out.extend([b'\\', letter]),
            None if matches!(byte, b' '..=b'~') => out.push(byte),
            None => out.extend(format!("\\x{byte:02x}").bytes()),
        }
    }
    out.push(b'"');
}
