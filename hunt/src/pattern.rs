//! A request without what changes from run to run, so that a trace can name it.

use std::sync::LazyLock;

use redouble_sim::report::text::format_excerpt;
use regex_lite::{Captures, Regex};

/// Long words that may be random, quoted SQL strings, and any word with a digit in it.
static VARYING: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[[:alnum:]-]{16,}|'(?:[^'\\]|\\.)*'|[[:alnum:]]*\d[[:alnum:]]*").unwrap());
static NUMBERED: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[[:alnum:]]*\d[[:alnum:]]*").unwrap());

/// The text with its numbers, tokens and quoted strings replaced by `#`.
pub fn mask_variable_parts(text: &[u8]) -> String {
    let text = format_excerpt(text, 2000);
    let masked = VARYING.replace_all(text.trim(), |found: &Captures| {
        let word = &found[0];
        // A name such as `order-notifications-7` has words in it, which a UUID or a token has not.
        let is_word = |part: &str| part.len() > 4 && part.bytes().all(|byte| byte.is_ascii_lowercase());
        let is_name = !word.starts_with('\'') && word.split('-').any(is_word);
        if is_name { NUMBERED.replace_all(word, "#").into_owned() } else { "#".to_owned() }
    });
    format_excerpt(masked.as_bytes(), 160)
}

/// The start of the bytes, with each UUID or hash cut to its first eight digits.
pub fn shorten_ids(bytes: &[u8]) -> Vec<u8> {
    let bytes = &bytes[..bytes.len().min(400)];
    let is_digit = |byte: &u8| byte.is_ascii_hexdigit() || *byte == b'-';
    let words = bytes.chunk_by(|a, b| is_digit(a) == is_digit(b));
    words
        .flat_map(|word| if word.len() >= 32 && is_digit(&word[0]) { &word[..8] } else { word })
        .copied()
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_names_and_drops_what_varies() {
        for (text, expected) in [
            ("lock:user:17", "lock:user:#"),
            ("rq:job:0f8e2a1c-abcd-4e6f-beef-1234567890ab", "rq:job:#"),
            ("cache:XqLmNoPrStUvWxYzAbCd", "cache:#"),
            ("order-notifications-7", "order-notifications-#"),
            ("UPDATE t SET a = 40000,\n b = 'it\\'s'", "UPDATE t SET a = #, b = #"),
        ] {
            assert_eq!(mask_variable_parts(text.as_bytes()), expected);
        }
    }
}
