//! Redis's glob patterns, matched in time proportional to pattern length times text length.

pub fn matches(pattern: &[u8], text: &[u8]) -> bool {
    // Only the latest star needs a second try, since every other element takes exactly one byte.
    let mut retry: Option<(usize, usize)> = None;
    let (mut p, mut t) = (0, 0);
    while t < text.len() {
        if pattern.get(p) == Some(&b'*') {
            p += 1;
            if p == pattern.len() {
                return true;
            }
            retry = Some((p, t));
        } else if let Some(width) = match_byte(&pattern[p..], text[t]) {
            (p, t) = (p + width, t + 1);
        } else if let Some((after_star, start)) = retry {
            (p, t) = (after_star, start + 1);
            retry = Some((p, t));
        } else {
            return false;
        }
    }
    // Redis matches empty text against the empty pattern only.
    pattern[p..].iter().all(|&byte| byte == b'*') && (!text.is_empty() || pattern.is_empty())
}

/// As KEYS and SCAN match: a lone star also takes the empty name.
pub fn matches_name(pattern: &[u8], name: &[u8]) -> bool {
    pattern == b"*" || matches(pattern, name)
}

/// The width of the pattern's first element, if that accepts `byte`.
fn match_byte(pattern: &[u8], byte: u8) -> Option<usize> {
    match *pattern {
        [] => None,
        [b'?', ..] => Some(1),
        [b'[', ..] => match_class(pattern, byte),
        [b'\\', literal, ..] => (literal == byte).then_some(2),
        [literal, ..] => (literal == byte).then_some(1),
    }
}

fn match_class(pattern: &[u8], byte: u8) -> Option<usize> {
    let negated = pattern.get(1) == Some(&b'^');
    let (mut index, mut found) = (1 + usize::from(negated), false);
    loop {
        let (is_match, width) = match pattern[index..] {
            [] => return (found != negated).then_some(index),
            [b']', ..] => return (found != negated).then_some(index + 1),
            [b'\\', literal, ..] => (literal == byte, 2),
            [from, b'-', to, ..] => {
                let (from, to) = (from as i8, to as i8); // C compares signed chars.
                ((from.min(to)..=from.max(to)).contains(&(byte as i8)), 3)
            }
            [literal, ..] => (literal == byte, 1),
        };
        found |= is_match;
        index += width;
    }
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn follows_the_documented_forms() {
        for (pattern, yes, no) in [
            ("h?llo", "hallo", "hllo"),
            ("h*llo", "heeello", "hellox"),
            ("h[ae]llo", "hello", "hillo"),
            ("h[^e]llo", "hallo", "hello"),
            ("h[b-a]llo", "hbllo", "hcllo"),
            ("a\\*", "a*", "ab"),
            ("a[bc", "ac", "ad"),
            ("*a*b*", "xaxb", "ba"),
        ] {
            assert!(matches(pattern.as_bytes(), yes.as_bytes()), "{pattern} {yes}");
            assert!(!matches(pattern.as_bytes(), no.as_bytes()), "{pattern} {no}");
        }
    }
}
