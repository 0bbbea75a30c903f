//! Floating-point numbers as text, read and written exactly as Redis does.

mod grisu;
mod long_double;

pub(crate) use long_double::LongDouble;
use rustc_apfloat::{Float, Round, StatusAnd, ieee::Double};

/// Parses a score: all of `text` must be a number that neither overflows nor rounds to zero.
pub(crate) fn parse_double(text: &[u8]) -> Option<f64> {
    if let Some(whole) = small_integer(text) {
        return Some(whole);
    }
    let literal = Literal::scan(text).filter(|literal| literal.text.len() == text.len())?;
    let value = literal.to_double();
    literal.fits(value.is_infinite(), value == 0.0).then_some(value)
}

/// Parses the number at the start of `text` as C's `strtod` does, and returns the rest.
pub(crate) fn parse_double_prefix(text: &[u8]) -> (f64, &[u8]) {
    let spaces = text.iter().take_while(|byte| matches!(byte, b' ' | b'\t'..=b'\r')).count();
    match Literal::scan(&text[spaces..]) {
        Some(literal) => (literal.to_double(), &text[spaces + literal.text.len()..]),
        None => (0.0, text),
    }
}

/// Appends `value` as Redis prints a score.
pub(crate) fn write_double(out: &mut Vec<u8>, value: f64) {
    const LARGEST_PLAIN_INTEGER: f64 = (1_u64 << 62) as f64;
    let whole = value as i64;
    if whole as f64 == value && whole != 0 && value.abs() <= LARGEST_PLAIN_INTEGER {
        out.extend_from_slice(itoa::Buffer::new().format(whole).as_bytes());
    } else {
        write_shortest(out, value);
    }
}

/// Appends `value` with Grisu2's digits, even where it is a whole number.
pub(crate) fn write_shortest(out: &mut Vec<u8>, value: f64) {
    if value.is_nan() {
        return out.extend_from_slice(b"nan");
    }
    if value.is_sign_negative() {
        out.push(b'-');
    }
    match value.abs() {
        0.0 => out.push(b'0'),
        f64::INFINITY => out.extend_from_slice(b"inf"),
        magnitude => grisu::write(out, magnitude),
    }
}

/// Appends `value` as C's `%.{precision}g` does.
pub(crate) fn write_general(out: &mut Vec<u8>, value: f64, precision: usize) {
    let whole = value as i64;
    if !value.is_finite() || value == 0.0 {
        return write_shortest(out, value);
    }
    if whole as f64 == value && (whole.unsigned_abs().ilog10() as usize) < precision {
        return out.extend_from_slice(itoa::Buffer::new().format(whole).as_bytes());
    }
    let scientific = format!("{value:.*e}", precision - 1);
    let (mantissa, exponent) = scientific.split_once('e').expect("the format has an exponent");
    let exponent: i32 = exponent.parse().expect("the exponent is an integer");
    if (-4..precision as i32).contains(&exponent) {
        let plain = format!("{value:.*}", (precision as i32 - 1 - exponent) as usize);
        out.extend_from_slice(without_trailing_zeros(&plain).as_bytes());
    } else {
        out.extend_from_slice(format!("{}e{exponent:+03}", without_trailing_zeros(mantissa)).as_bytes());
    }
}

fn without_trailing_zeros(number: &str) -> &str {
    if number.contains('.') { number.trim_end_matches('0').trim_end_matches('.') } else { number }
}

/// Most scores are timestamps or counters, which need none of the general parser.
fn small_integer(text: &[u8]) -> Option<f64> {
    if !(1..=18).contains(&text.len()) {
        return None;
    }
    let digits = text
        .iter()
        .try_fold(0_i64, |sum, byte| byte.is_ascii_digit().then(|| sum * 10 + i64::from(byte - b'0')));
    digits.map(|whole| whole as f64)
}

#[derive(Clone, Copy, PartialEq)]
enum Notation {
    Decimal,
    Hexadecimal,
    Infinity,
    NotANumber,
}

/// The longest prefix of some text that C reads as a number.
struct Literal<'a> {
    text: &'a str,
    notation: Notation,
    /// The digits and the point, without sign, `0x` or exponent.
    mantissa: &'a [u8],
    has_exponent: bool,
}

impl<'a> Literal<'a> {
    fn scan(text: &'a [u8]) -> Option<Self> {
        let sign = usize::from(matches!(text.first(), Some(b'+' | b'-')));
        let starts_with = |token: &[u8]| {
            text[sign..].get(..token.len()).is_some_and(|head| head.eq_ignore_ascii_case(token))
        };
        let args: [(&[u8], _); 3] =
            [(b"infinity", Notation::Infinity), (b"inf", Notation::Infinity), (b"nan", Notation::NotANumber)];
        if let Some((token, notation)) = args.into_iter().find(|(token, _)| starts_with(token)) {
            let text = str::from_utf8(&text[..sign + token.len()]).ok()?;
            return Some(Self { text, notation, mantissa: &[], has_exponent: false });
        }
        let hexadecimal =
            starts_with(b"0x").then(|| Self::scan_digits(text, sign + 2, Notation::Hexadecimal));
        hexadecimal.flatten().or_else(|| Self::scan_digits(text, sign, Notation::Decimal))
    }

    fn scan_digits(text: &'a [u8], start: usize, notation: Notation) -> Option<Self> {
        let (radix, marker) = if notation == Notation::Decimal { (10, b'e') } else { (16, b'p') };
        let skip_digits = |from: usize, radix| {
            from + text[from..].iter().take_while(|&&byte| char::from(byte).is_digit(radix)).count()
        };
        let mut end = skip_digits(start, radix);
        if text.get(end) == Some(&b'.') {
            end = skip_digits(end + 1, radix);
        }
        let mantissa = &text[start..end];
        if matches!(mantissa, b"" | b".") {
            return None;
        }
        let mut has_exponent = false;
        if text.get(end).map(u8::to_ascii_lowercase) == Some(marker) {
            let digits = end + 1 + usize::from(matches!(text.get(end + 1), Some(b'+' | b'-')));
            has_exponent = skip_digits(digits, 10) > digits;
            if has_exponent {
                end = skip_digits(digits, 10);
            }
        }
        Some(Self { text: str::from_utf8(&text[..end]).ok()?, notation, mantissa, has_exponent })
    }

    /// Whether the parsed value stands for the text: no NaN, overflow or underflow to zero.
    fn fits(&self, is_infinite: bool, is_zero: bool) -> bool {
        match self.notation {
            Notation::NotANumber => false,
            Notation::Infinity => true,
            _ if is_zero => self.mantissa.iter().all(|digit| matches!(digit, b'0' | b'.')),
            _ => !is_infinite,
        }
    }

    fn to_double(&self) -> f64 {
        match self.notation {
            Notation::Hexadecimal => f64::from_bits(self.to_float::<Double>().to_bits() as u64),
            _ => self.text.parse().unwrap_or(f64::NAN),
        }
    }

    fn to_float<F: Float>(&self) -> F {
        let parse = |text: &str| {
            F::from_str_r(text, Round::NearestTiesToEven).map_or(F::NAN, |StatusAnd { value, .. }| value)
        };
        match self.notation {
            Notation::NotANumber => F::NAN,
            Notation::Infinity if self.text.starts_with('-') => -F::INFINITY,
            Notation::Infinity => F::INFINITY,
            Notation::Hexadecimal if !self.has_exponent => parse(&format!("{}p0", self.text)),
            _ => parse(self.text),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn printed(value: f64) -> String {
        let mut out = Vec::new();
        write_double(&mut out, value);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn scores_print_as_in_redis() {
        for (input, expected) in [
            ("4e18", "4000000000000000000"),
            ("5e18", "5e+18"),
            ("1e23", "99999999999999990000000"),
            ("1e-6", "0.000001"),
            ("1.5e-7", "1.5e-7"),
            ("0.000123456789012345", "1.23456789012345e-4"),
            ("1234567890.1234567", "1.2345678901234567e+9"),
            ("123456789012.5", "123456789012.5"),
            ("5e-324", "5e-324"),
            ("1.7976931348623157e308", "1.7976931348623157e+308"),
            ("0x1.8p1", "3"),
            ("0x10", "16"),
            ("-0", "-0"),
            ("-Infinity", "-inf"),
        ] {
            assert_eq!(printed(parse_double(input.as_bytes()).unwrap()), expected);
        }
    }

    #[test]
    fn malformed_scores_are_refused() {
        for text in ["", " 1", "1 ", "1e", "nan", "1e400", "1e-400", "+-1", ".", "0x"] {
            assert_eq!(parse_double(text.as_bytes()), None, "{text}");
        }
    }

    #[test]
    fn general_format_matches_c() {
        for (value, expected) in
            [(1e14, "1e+14"), (0.1, "0.1"), (1.5e-5, "1.5e-05"), (1.0 / 3.0, "0.33333333333333")]
        {
            let mut out = Vec::new();
            write_general(&mut out, value, 14);
            assert_eq!(out, expected.as_bytes());
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn printed_scores_parse_back(value in any::<f64>()) {
            prop_assert_eq!(parse_double(printed(value).as_bytes()), Some(value));
        }
    }
}
