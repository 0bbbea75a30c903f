//! Loitsch's Grisu2. Its digits are not always the shortest, so the standard library's would differ from Redis's.

/// The leading 64 bits of 10^-348, 10^-340, ... 10^340, rounded.
#[rustfmt::skip]
const POWERS: [u64; 87] = [
    0xfa8fd5a0081c0288, 0xbaaee17fa23ebf76, 0x8b16fb203055ac76, 0xcf42894a5dce35ea, 0x9a6bb0aa55653b2d,
    0xe61acf033d1a45df, 0xab70fe17c79ac6ca, 0xff77b1fcbebcdc4f, 0xbe5691ef416bd60c, 0x8dd01fad907ffc3c,
    0xd3515c2831559a83, 0x9d71ac8fada6c9b5, 0xea9c227723ee8bcb, 0xaecc49914078536d, 0x823c12795db6ce57,
    0xc21094364dfb5637, 0x9096ea6f3848984f, 0xd77485cb25823ac7, 0xa086cfcd97bf97f4, 0xef340a98172aace5,
    0xb23867fb2a35b28e, 0x84c8d4dfd2c63f3b, 0xc5dd44271ad3cdba, 0x936b9fcebb25c996, 0xdbac6c247d62a584,
    0xa3ab66580d5fdaf6, 0xf3e2f893dec3f126, 0xb5b5ada8aaff80b8, 0x87625f056c7c4a8b, 0xc9bcff6034c13053,
    0x964e858c91ba2655, 0xdff9772470297ebd, 0xa6dfbd9fb8e5b88f, 0xf8a95fcf88747d94, 0xb94470938fa89bcf,
    0x8a08f0f8bf0f156b, 0xcdb02555653131b6, 0x993fe2c6d07b7fac, 0xe45c10c42a2b3b06, 0xaa242499697392d3,
    0xfd87b5f28300ca0e, 0xbce5086492111aeb, 0x8cbccc096f5088cc, 0xd1b71758e219652c, 0x9c40000000000000,
    0xe8d4a51000000000, 0xad78ebc5ac620000, 0x813f3978f8940984, 0xc097ce7bc90715b3, 0x8f7e32ce7bea5c70,
    0xd5d238a4abe98068, 0x9f4f2726179a2245, 0xed63a231d4c4fb27, 0xb0de65388cc8ada8, 0x83c7088e1aab65db,
    0xc45d1df942711d9a, 0x924d692ca61be758, 0xda01ee641a708dea, 0xa26da3999aef774a, 0xf209787bb47d6b85,
    0xb454e4a179dd1877, 0x865b86925b9bc5c2, 0xc83553c5c8965d3d, 0x952ab45cfa97a0b3, 0xde469fbd99a05fe3,
    0xa59bc234db398c25, 0xf6c69a72a3989f5c, 0xb7dcbf5354e9bece, 0x88fcf317f22241e2, 0xcc20ce9bd35c78a5,
    0x98165af37b2153df, 0xe2a0b5dc971f303a, 0xa8d9d1535ce3b396, 0xfb9b7cd9a4a7443c, 0xbb764c4ca7a44410,
    0x8bab8eefb6409c1a, 0xd01fef10a657842c, 0x9b10a4e5e9913129, 0xe7109bfba19c0c9d, 0xac2820d9623bf429,
    0x80444b5e7aa7cf85, 0xbf21e44003acdd2d, 0x8e679c2f5e44ff8f, 0xd433179d9c8cb841, 0x9e19db92b4e31ba9,
    0xeb96bf6ebadf77d9, 0xaf87023b9bf0ee6b,
];
const FIRST_POWER: i32 = -348;
const POWER_STEP: i32 = 8;

/// Appends a positive, finite `value`, choosing between plain and scientific notation as Redis does.
pub(super) fn write(out: &mut Vec<u8>, value: f64) {
    let (significand, scale) = decimal(value);
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(significand).as_bytes();
    let point = digits.len() as i32 + scale;
    let exponent = point - 1;
    let zeros = |count: i32| std::iter::repeat_n(b'0', count as usize);
    if (0..8).contains(&scale) {
        out.extend_from_slice(digits);
        out.extend(zeros(scale));
    } else if scale < 0 && (scale > -7 || exponent.abs() < 4) {
        let (whole, fraction) = digits.split_at(point.max(0) as usize);
        out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
        out.push(b'.');
        out.extend(zeros((-point).max(0)));
        out.extend_from_slice(fraction);
    } else {
        out.push(digits[0]);
        if digits.len() > 1 {
            out.push(b'.');
            out.extend_from_slice(&digits[1..]);
        }
        out.extend_from_slice(if exponent < 0 { b"e-" } else { b"e+" });
        out.extend_from_slice(itoa::Buffer::new().format(exponent.abs()).as_bytes());
    }
}

/// Returns `(digits, scale)` such that `digits * 10^scale` reads back as `value`.
fn decimal(value: f64) -> (u64, i32) {
    const HIDDEN_BIT: u64 = 1 << 52;
    let (fraction, exponent) = match (value.to_bits() % HIDDEN_BIT, (value.to_bits() >> 52) as i32) {
        (fraction, 0) => (fraction, -1074),
        (fraction, biased) => (fraction + HIDDEN_BIT, biased - 1075),
    };
    // The value and the midpoints to its two neighbours, all on one binary exponent.
    let shift = fraction.leading_zeros();
    let centre = fraction << shift;
    let half_gap = 1 << (shift - 1);
    let gap_below = if fraction == HIDDEN_BIT { half_gap / 2 } else { half_gap };

    let (power, decimal_exponent, point) = scaling_power(exponent - shift as i32);
    let scaled = |bits: u64| ((u128::from(bits) * u128::from(power) + (1 << 63)) >> 64) as u64;
    let upper = scaled(centre + half_gap) - 1;
    let lower = scaled(centre - gap_below) + 1;
    let (digits, scale) = generate(upper, upper - lower, upper - scaled(centre), point);
    (digits, scale - decimal_exponent)
}

/// Picks the power of ten that leaves 32 to 60 fractional bits: its bits, its exponent and that count.
fn scaling_power(binary_exponent: i32) -> (u64, i32, u32) {
    let estimate = (f64::from(-(binary_exponent + POWERS.len() as i32)) * std::f64::consts::LOG10_2) as i32;
    let mut index = (estimate - FIRST_POWER) / POWER_STEP;
    loop {
        let decimal_exponent = FIRST_POWER + index * POWER_STEP;
        let log2 = (decimal_exponent * 1_741_647) >> 19;
        match -(binary_exponent + log2 + 1) {
            ..32 => index -= 1,
            61.. => index += 1,
            point => return (POWERS[index as usize], decimal_exponent, point as u32),
        }
    }
}

/// Takes digits of `upper` until what is left is within `width`, then steps down towards the true value.
fn generate(upper: u64, mut width: u64, mut distance: u64, point: u32) -> (u64, i32) {
    let one = 1_u64 << point;
    let (whole, mut fraction) = (upper >> point, upper % one);
    for scale in (0..=whole.ilog10()).rev() {
        let unit = 10_u64.pow(scale);
        let rest = ((whole % unit) << point) + fraction;
        if rest <= width {
            return (nearest(whole / unit, rest, unit << point, width, distance), scale as i32);
        }
    }
    let (mut digits, mut scale) = (whole, 0);
    loop {
        (fraction, width, distance) = (fraction * 10, width * 10, distance * 10);
        digits = digits * 10 + (fraction >> point);
        fraction %= one;
        scale -= 1;
        if fraction < width {
            return (nearest(digits, fraction, one, width, distance), scale);
        }
    }
}

fn nearest(mut digits: u64, mut rest: u64, unit: u64, width: u64, distance: u64) -> u64 {
    while rest < distance
        && width - rest >= unit
        && (rest + unit < distance || distance - rest > rest + unit - distance)
    {
        digits -= 1;
        rest += unit;
    }
    digits
}
