//! Formatting of times, commands and untrusted bytes.

use std::fmt::Write;

/// Milliseconds as seconds, such as `5.012s`.
pub fn format_seconds(ms: u64) -> String {
    format!("{}.{:03}s", ms / 1000, ms % 1000)
}

/// Text with its control characters escaped, so that it cannot steer a terminal or spoil an XML file.
pub fn escape_control_characters(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() || matches!(character, '\u{fffe}' | '\u{ffff}') {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

/// Bytes as text of about `limit` characters at most, with runs of white space made one space.
pub fn format_excerpt(bytes: &[u8], limit: usize) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            if text.len() >= limit {
                return text + "...";
            }
            if !character.is_whitespace() {
                text.push(character);
            } else if !text.ends_with(' ') {
                text.push(' ');
            }
        }
        for byte in chunk.invalid() {
            if text.len() >= limit {
                return text + "...";
            }
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}

/// A Redis command as one short line. Long arguments are cut, and those with spaces are quoted.
pub fn format_command(args: &[impl AsRef<[u8]>]) -> String {
    const SHOWN: usize = 12;
    let word = |arg: &[u8]| match format_excerpt(arg, 48) {
        text if text.is_empty() || text.contains(' ') => format!("\"{text}\""),
        text => text,
    };
    let mut words: Vec<String> = args.iter().take(SHOWN).map(|arg| word(arg.as_ref())).collect();
    if args.len() > SHOWN {
        words.push(format!("(and {} more)", args.len() - SHOWN));
    }
    words.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_fit_on_a_line() {
        assert_eq!(
            format_command(&[&b"EVAL"[..], b"return\n  1", b"", b"\xff"]),
            r#"EVAL "return 1" "" \xff"#
        );
        assert_eq!(format_excerpt(&[b'a'; 1000], 4), "aaaa...");
    }
}
