//! Geohashes, distances, and the cells that cover a search area.

use std::ops::Range;

pub const MAX_LONGITUDE: f64 = 180.0;
/// The limit of the Web Mercator projection.
pub const MAX_LATITUDE: f64 = 85.051_128_78;
const EARTH_RADIUS_METERS: f64 = 6_372_797.560_856;
const MERCATOR_HALF_WIDTH_METERS: f64 = 20_037_726.37;
/// A score interleaves this many bits of each coordinate.
const SCORE_LEVEL: u32 = 26;

#[derive(Clone, Copy)]
pub struct Point {
    pub longitude: f64,
    pub latitude: f64,
}

/// A cell of the grid that divides each axis into `2^level` parts.
#[derive(Clone, Copy, PartialEq)]
struct Cell {
    column: u32,
    row: u32,
    level: u32,
}

/// Moves bit `n` to bit `2n`.
fn spread_bits(value: u32) -> u64 {
    let masks = [
        0x0000_ffff_0000_ffff,
        0x00ff_00ff_00ff_00ff,
        0x0f0f_0f0f_0f0f_0f0f,
        0x3333_3333_3333_3333,
        0x5555_5555_5555_5555,
    ];
    masks
        .into_iter()
        .zip([16, 8, 4, 2, 1])
        .fold(value.into(), |bits: u64, (mask, shift)| (bits | bits << shift) & mask)
}

/// Moves bit `2n` to bit `n`.
fn gather_bits(bits: u64) -> u32 {
    let masks = [
        0x3333_3333_3333_3333,
        0x0f0f_0f0f_0f0f_0f0f,
        0x00ff_00ff_00ff_00ff,
        0x0000_ffff_0000_ffff,
        0xffff_ffff,
    ];
    masks
        .into_iter()
        .zip([1, 2, 4, 8, 16])
        .fold(bits & 0x5555_5555_5555_5555, |bits, (mask, shift)| (bits | bits >> shift) & mask) as u32
}

impl Cell {
    fn containing(point: Point, level: u32, max_latitude: f64) -> Cell {
        let locate = |value: f64, max: f64| ((value + max) / (2.0 * max) * f64::from(1 << level)) as u32;
        Cell {
            column: locate(point.longitude, MAX_LONGITUDE),
            row: locate(point.latitude, max_latitude),
            level,
        }
    }

    fn to_bits(self) -> u64 {
        spread_bits(self.row) | spread_bits(self.column) << 1
    }

    /// The south-west and north-east corners.
    fn get_corners(self) -> [Point; 2] {
        let convert = |index: f64, max: f64| -max + index / f64::from(1 << self.level) * (2.0 * max);
        [0.0, 1.0].map(|offset| Point {
            longitude: convert(f64::from(self.column) + offset, MAX_LONGITUDE),
            latitude: convert(f64::from(self.row) + offset, MAX_LATITUDE),
        })
    }

    /// Both axes wrap around.
    fn shift(self, east: i32, north: i32) -> Cell {
        let wrap = |index: u32, offset: i32| {
            if offset == 0 { index } else { index.wrapping_add_signed(offset) & ((1 << self.level) - 1) }
        };
        Cell { column: wrap(self.column, east), row: wrap(self.row, north), level: self.level }
    }
}

impl Point {
    /// The centre of the cell that a sorted set's score names.
    #[inline]
    pub fn from_score(score: f64) -> Point {
        let bits = if score < 0.0 { score as i64 as u64 } else { score as u64 };
        let [low, high] =
            Cell { column: gather_bits(bits >> 1), row: gather_bits(bits), level: SCORE_LEVEL }.get_corners();
        Point {
            longitude: ((low.longitude + high.longitude) / 2.0).clamp(-MAX_LONGITUDE, MAX_LONGITUDE),
            latitude: ((low.latitude + high.latitude) / 2.0).clamp(-MAX_LATITUDE, MAX_LATITUDE),
        }
    }

    pub fn to_score(self) -> f64 {
        Cell::containing(self, SCORE_LEVEL, MAX_LATITUDE).to_bits() as f64
    }

    /// The standard geohash, whose latitudes reach the poles. A score has no bits for its last character.
    pub fn to_geohash(self) -> [u8; 11] {
        let bits = Cell::containing(self, SCORE_LEVEL, 90.0).to_bits();
        std::array::from_fn(|index| {
            let digit = if index == 10 { 0 } else { bits >> (47 - index * 5) & 31 };
            b"0123456789bcdefghjkmnpqrstuvwxyz"[digit as usize]
        })
    }

    fn compute_latitude_distance(self, other: Point) -> f64 {
        EARTH_RADIUS_METERS * (other.latitude.to_radians() - self.latitude.to_radians()).abs()
    }

    /// The haversine distance in meters.
    #[inline]
    pub fn compute_distance(self, other: Point) -> f64 {
        let across = ((other.longitude.to_radians() - self.longitude.to_radians()) / 2.0).sin();
        if across == 0.0 {
            return self.compute_latitude_distance(other);
        }
        let (from, to) = (self.latitude.to_radians(), other.latitude.to_radians());
        let along = ((to - from) / 2.0).sin();
        2.0 * EARTH_RADIUS_METERS * (along * along + from.cos() * to.cos() * across * across).sqrt().asin()
    }
}

/// A search area's size, in meters.
#[derive(Clone, Copy)]
pub enum Shape {
    Circle { radius: f64 },
    Box { width: f64, height: f64 },
}

impl Shape {
    /// The distance from `center` to `point`, if the point is inside.
    #[inline]
    pub fn measure(self, center: Point, point: Point) -> Option<f64> {
        match self {
            // The distance along the meridian alone rules most points out, with no trigonometry.
            Shape::Circle { radius }
                if center.compute_latitude_distance(point) > radius * 1.000_001 + 1.0 =>
            {
                None
            }
            Shape::Circle { radius } => {
                Some(center.compute_distance(point)).filter(|&distance| distance <= radius)
            }
            Shape::Box { width, height } => {
                let is_inside = point.compute_latitude_distance(center) <= height / 2.0
                    && point.compute_distance(Point { longitude: center.longitude, ..point }) <= width / 2.0;
                is_inside.then(|| center.compute_distance(point))
            }
        }
    }

    /// The score ranges of up to nine cells that cover the area, in the order in which Redis reports their members.
    pub fn list_score_ranges(self, center: Point) -> Vec<Range<f64>> {
        let (half_width, half_height, radius) = match self {
            Shape::Circle { radius } => (radius, radius, radius),
            Shape::Box { width, height } => (width / 2.0, height / 2.0, (width / 2.0).hypot(height / 2.0)),
        };
        let latitude_delta = (half_height / EARTH_RADIUS_METERS).to_degrees();
        let poleward_latitude =
            center.latitude + if center.latitude < 0.0 { -latitude_delta } else { latitude_delta };
        let longitude_delta =
            (half_width / EARTH_RADIUS_METERS / poleward_latitude.to_radians().cos()).to_degrees();
        let (west, east) = (center.longitude - longitude_delta, center.longitude + longitude_delta);
        let (south, north) = (center.latitude - latitude_delta, center.latitude + latitude_delta);

        let mut cell = Cell::containing(center, choose_level(radius, center.latitude), MAX_LATITUDE);
        let is_too_small = cell.shift(0, 1).get_corners()[1].latitude < north
            || cell.shift(0, -1).get_corners()[0].latitude > south
            || cell.shift(1, 0).get_corners()[1].longitude < east
            || cell.shift(-1, 0).get_corners()[0].longitude > west;
        if is_too_small && cell.level > 1 {
            cell = Cell::containing(center, cell.level - 1, MAX_LATITUDE);
        }
        let [low, high] = cell.get_corners();
        let is_needed = |&(columns, rows): &(i32, i32)| {
            let is_beyond = rows < 0 && low.latitude < south
                || rows > 0 && high.latitude > north
                || columns < 0 && low.longitude < west
                || columns > 0 && high.longitude > east;
            cell.level < 2 || !is_beyond
        };
        let offsets = [(0, 0), (0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, 1), (1, -1), (-1, -1)];
        let (mut ranges, shift) = (Vec::with_capacity(offsets.len()), 2 * (SCORE_LEVEL - cell.level));
        for (columns, rows) in offsets.into_iter().filter(is_needed) {
            let bits = cell.shift(columns, rows).to_bits();
            let range = (bits << shift) as f64..((bits + 1) << shift) as f64;
            if !ranges.contains(&range) {
                ranges.push(range);
            }
        }
        ranges
    }
}

/// The finest level whose cells are about as large as `radius`. Cells are narrower near the poles.
fn choose_level(radius: f64, latitude: f64) -> u32 {
    let doubling_count = std::iter::successors(Some(radius), |radius| Some(radius * 2.0))
        .take(32)
        .take_while(|&radius| radius < MERCATOR_HALF_WIDTH_METERS)
        .count() as i32;
    let polar_count = i32::from(latitude.abs() > 66.0) + i32::from(latitude.abs() > 80.0);
    (doubling_count - 1 - polar_count).clamp(1, SCORE_LEVEL as i32) as u32
}
