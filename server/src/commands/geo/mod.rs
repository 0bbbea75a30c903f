//! Points on the Earth, stored as the scores of a sorted set.

mod geometry;
pub mod search;

use geometry::{MAX_LATITUDE, MAX_LONGITUDE, Point};

use super::prelude::*;
use super::zsets::members::{AddOptions, add_scores};
use crate::types::ZSet;

pub const COMMANDS: &[Command] = &[
    Command::new("geoadd", -5, WRITE | DENYOOM, Keys::FIRST, geoadd),
    Command::new("geodist", -4, READONLY, Keys::FIRST, geodist),
    Command::new("geohash", -2, READONLY, Keys::FIRST, geohash),
    Command::new("geopos", -2, READONLY, Keys::FIRST, geopos),
];

fn parse_point(longitude: &[u8], latitude: &[u8]) -> CommandResult<Point> {
    let (longitude, latitude) = (parse::double(longitude)?, parse::double(latitude)?);
    if longitude.abs() > MAX_LONGITUDE || latitude.abs() > MAX_LATITUDE {
        let mut text = format!("ERR invalid longitude,latitude pair {longitude:.6},{latitude:.6}");
        text.truncate(1023);
        return Err(text.into());
    }
    Ok(Point { longitude, latitude })
}

/// Returns the unit's length in meters.
fn parse_unit(text: &[u8]) -> CommandResult<f64> {
    Ok(match &*keyword(text) {
        b"m" => 1.0,
        b"km" => 1000.0,
        b"ft" => 0.3048,
        b"mi" => 1609.34,
        _ => return Err("ERR unsupported unit provided. please use M, KM, FT, MI".into()),
    })
}

/// Writes a string with four decimal places.
fn write_distance(distance: f64, out: &mut Reply) {
    let scaled = (distance * 10_000.0).round_ties_even() as u64;
    let (mut whole, mut fraction) = (itoa::Buffer::new(), itoa::Buffer::new());
    let (whole, fraction) = (whole.format(scaled / 10_000), &fraction.format(10_000 + scaled % 10_000)[1..]);
    out.bulk_header(whole.len() + 1 + fraction.len());
    [whole, ".", fraction, "\r\n"].iter().for_each(|part| out.raw(part.as_bytes()));
}

fn write_point(point: Point, out: &mut Reply) {
    out.array(2);
    out.double(point.longitude);
    out.double(point.latitude);
}

fn find_point(zset: Option<&ZSet>, member: &[u8]) -> Option<Point> {
    zset?.score(member).map(Point::from_score)
}

fn geoadd(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let (mut options, mut rest) = (AddOptions::default(), &args[1..]);
    while let Some(option) = rest.first() {
        match &*keyword(option) {
            b"nx" => options.only_new = true,
            b"xx" => options.only_existing = true,
            b"ch" => options.count_changed = true,
            _ => break,
        }
        rest = &rest[1..];
    }
    let (triples @ [_, ..], []) = rest.as_chunks() else { return Err(SYNTAX) };
    if options.only_new && options.only_existing {
        return Err(SYNTAX);
    }
    let parse_triple =
        |&[longitude, latitude, member]: &[_; 3]| Ok((parse_point(longitude, latitude)?.to_score(), member));
    let scores = triples.iter().map(parse_triple).collect::<CommandResult<Vec<_>>>()?;
    add_scores(cx, args[0], &options, scores.len(), scores.into_iter(), out)
}

fn geodist(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let unit_meters = match args[3..] {
        [] => 1.0,
        [unit] => parse_unit(unit)?,
        _ => return Err(SYNTAX),
    };
    let zset = cx.get(args[0])?;
    match find_point(zset, args[1]).zip(find_point(zset, args[2])) {
        Some((from, to)) => write_distance(from.compute_distance(to) / unit_meters, out),
        None => out.null(),
    }
    Ok(())
}

fn geohash(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let zset = cx.get(args[0])?;
    out.array(args.len() - 1);
    args[1..].iter().for_each(|member| out.bulk_or_null(find_point(zset, member).map(Point::to_geohash)));
    Ok(())
}

fn geopos(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let zset = cx.get(args[0])?;
    out.array(args.len() - 1);
    for member in &args[1..] {
        match find_point(zset, member) {
            Some(point) => write_point(point, out),
            None => out.null_array(),
        }
    }
    Ok(())
}
