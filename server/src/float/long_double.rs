//! The 80-bit floats behind INCRBYFLOAT, emulated so that every machine gives x86's answers.

use rustc_apfloat::{Float, Round, ieee::X87DoubleExtended};

use super::{Literal, Notation, without_trailing_zeros};

/// Redis refuses longer text.
const MAX_TEXT: usize = 5 * 1024 - 1;
const PLACES: u128 = 10_u128.pow(17);

/// C's `long double` on x86.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) struct LongDouble(X87DoubleExtended);

impl LongDouble {
    pub(crate) fn largest() -> Self {
        LongDouble(Float::largest())
    }

    pub(crate) fn negated(self) -> Self {
        LongDouble(-self.0)
    }

    pub(crate) const ZERO: Self = Self(X87DoubleExtended::ZERO);

    /// Parses all of `text`. Infinity is accepted; NaN, overflow and underflow to zero are not.
    pub(crate) fn parse(text: &[u8]) -> Option<Self> {
        let literal =
            Literal::scan(text).filter(|found| found.text.len() == text.len() && text.len() <= MAX_TEXT)?;
        let value = short_decimal(&literal).unwrap_or_else(|| literal.to_float());
        (!value.is_nan() && literal.fits(value.is_infinite(), value.is_zero())).then_some(Self(value))
    }

    /// The sum, unless it is NaN or infinite.
    pub(crate) fn checked_add(self, other: Self) -> Option<Self> {
        let sum = (self.0 + other.0).value;
        sum.is_finite().then_some(Self(sum))
    }

    /// A thousand times the value, rounded up. It saturates.
    pub(crate) fn thousandths(self) -> i128 {
        let product = (self.0 * X87DoubleExtended::from_u128(1000).value).value;
        product.to_i128_r(128, Round::TowardPositive, &mut false).value
    }

    pub(crate) fn is_infinite(self) -> bool {
        self.0.is_infinite()
    }

    /// The value to 17 decimal places, without trailing zeros or an exponent.
    pub(crate) fn to_text(self) -> Vec<u8> {
        let bits = self.0.to_bits();
        let (significand, exponent) = (bits as u64, ((bits >> 64) & 0x7fff) as i32 - 16383 - 63);
        let magnitude = match exponent {
            _ if self.is_infinite() => "inf".to_owned(),
            0.. => large_integer(significand, exponent as u32),
            _ => with_fraction(significand, exponent.unsigned_abs()),
        };
        let sign = if self.0.is_negative() && magnitude != "0" { "-" } else { "" };
        [sign.as_bytes(), magnitude.as_bytes()].concat()
    }
}

/// A plain decimal of the size that INCRBYFLOAT itself prints, by one integer division.
fn short_decimal(literal: &Literal) -> Option<X87DoubleExtended> {
    let places = literal.mantissa.iter().rev().position(|&byte| byte == b'.').unwrap_or(0) as u32;
    if literal.notation != Notation::Decimal
        || literal.has_exponent
        || literal.mantissa.len() > 38
        || places > 26
    {
        return None;
    }
    let digits = literal.mantissa.iter().filter(|byte| byte.is_ascii_digit());
    let digits = digits.fold(0, |sum, digit| sum * 10 + u128::from(digit - b'0'));
    // 10^places is 5^places, which has at most 61 bits, times a power of two. The quotient so has at least three
    // bits more than the result keeps, and marking a remainder in the last of them makes it round correctly.
    let shift = digits.leading_zeros() % 128;
    let (dividend, divisor) = (digits << shift, 5_u128.pow(places));
    let quotient = (dividend / divisor) | u128::from(dividend % divisor != 0);
    let value = X87DoubleExtended::from_u128(quotient).value.scalbn(-((shift + places) as i32));
    Some(if literal.text.starts_with('-') { -value } else { value })
}

/// Prints `significand / 2^shift`, rounding ties to even.
fn with_fraction(significand: u64, shift: u32) -> String {
    if shift >= 128 {
        return "0".to_owned();
    }
    let exact = u128::from(significand) * PLACES;
    let (floor, rest, half) = (exact >> shift, exact % (1 << shift), 1 << (shift - 1));
    let rounded = floor + u128::from(rest > half || (rest == half && floor % 2 == 1));
    let mut text = format!("{}.{:017}", (rounded / PLACES) as u64, (rounded % PLACES) as u64);
    text.truncate(without_trailing_zeros(&text).len());
    text
}

/// Prints `significand * 2^shift`, which may have thousands of digits.
fn large_integer(significand: u64, mut shift: u32) -> String {
    const BASE: u128 = 10_u128.pow(18);
    let mut limbs = vec![u128::from(significand)];
    loop {
        let step = shift.min(60);
        let mut carry = 0;
        for limb in &mut limbs {
            let product = (*limb << step) + carry;
            (*limb, carry) = (product % BASE, product / BASE);
        }
        while carry > 0 {
            limbs.push(carry % BASE);
            carry /= BASE;
        }
        shift -= step;
        if shift == 0 {
            let padded: String = limbs.iter().rev().map(|limb| format!("{limb:018}")).collect();
            return padded.trim_start_matches('0').to_owned();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Random;

    fn sum(left: &str, right: &str) -> Option<String> {
        let sum = LongDouble::parse(left.as_bytes())?.checked_add(LongDouble::parse(right.as_bytes())?)?;
        String::from_utf8(sum.to_text()).ok()
    }

    #[test]
    fn sums_print_as_in_redis() {
        assert_eq!(sum("0.1", "123456.789").unwrap(), "123456.8890000000000029");
        assert_eq!(sum("0x10", "-0.5").unwrap(), "15.5");
        assert_eq!(sum("0", "-1e-20").unwrap(), "0");
        let huge = sum("0", "1e400").unwrap();
        assert!(
            huge.len() == 401 && huge.starts_with("1000000000000000000028188") && huge.ends_with("221946880")
        );
    }

    #[test]
    fn short_decimals_round_as_the_general_parser_does() {
        let mut random = Random::new(1);
        for _ in 0..20_000 {
            let mut digits =
                |most| -> String { (0..random.below(most)).map(|_| random.below(10).to_string()).collect() };
            let text = format!("-0{}.{}", digits(11), digits(27));
            let literal = Literal::scan(text.as_bytes()).unwrap();
            assert!(short_decimal(&literal).unwrap().bitwise_eq(literal.to_float()), "{text}");
        }
    }

    #[test]
    fn values_out_of_range_are_refused() {
        for text in ["1e5000", "1e-5000", "inf", "nan", " 1", "", "1e99999999999999999999"] {
            assert_eq!(sum("0", text), None, "{text}");
        }
    }
}
