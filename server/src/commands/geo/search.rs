//! GEOSEARCH, and its older forms GEORADIUS and GEORADIUSBYMEMBER.

use super::geometry::Shape;
use super::*;
use crate::table::Table;
use crate::types::Edit;

pub const COMMANDS: &[Command] = &[
    Command::new("georadius", -6, WRITE | DENYOOM, Keys::GeoStore(6), georadius),
    Command::new("georadius_ro", -6, READONLY, Keys::FIRST, georadius),
    Command::new("georadiusbymember", -5, WRITE | DENYOOM, Keys::GeoStore(5), georadiusbymember),
    Command::new("georadiusbymember_ro", -5, READONLY, Keys::FIRST, georadiusbymember),
    Command::new("geosearch", -7, READONLY, Keys::FIRST, geosearch),
    Command::new("geosearchstore", -8, WRITE | DENYOOM, Keys::FIRST_TWO, geosearch),
];

const NO_SUCH_MEMBER: CommandError = CommandError::new("ERR could not decode requested zset member");
/// Stands in for a member's position when the key is missing, so that the other arguments are still checked.
const ORIGIN: Point = Point { longitude: 0.0, latitude: 0.0 };

#[derive(Clone, Copy, PartialEq)]
enum Order {
    Ascending,
    Descending,
}

#[derive(Default)]
struct Query<'a> {
    center: Option<Point>,
    is_from_member: bool,
    shape: Option<Shape>,
    unit_meters: f64,
    order: Option<Order>,
    count: Option<usize>,
    accepts_any: bool,
    with_distance: bool,
    with_hash: bool,
    with_coordinates: bool,
    destination: Option<&'a [u8]>,
    stores_distance: bool,
}

struct Match<'a> {
    member: &'a [u8],
    score: f64,
    /// In the query's unit.
    distance: f64,
}

fn parse_length(text: &[u8], name: &str) -> CommandResult<f64> {
    parse::double(text).map_err(|_| format!("ERR need numeric {name}").into())
}

impl<'a> Query<'a> {
    fn parse_radius(&mut self, radius: &[u8], unit: &[u8]) -> CommandResult {
        let radius = parse_length(radius, "radius")?;
        if radius < 0.0 {
            return Err("ERR radius cannot be negative".into());
        }
        self.unit_meters = parse_unit(unit)?;
        self.shape = Some(Shape::Circle { radius: radius * self.unit_meters });
        Ok(())
    }

    fn parse_box(&mut self, width: &[u8], height: &[u8], unit: &[u8]) -> CommandResult {
        let (width, height) = (parse_length(width, "width")?, parse_length(height, "height")?);
        if width < 0.0 || height < 0.0 {
            return Err("ERR height or width cannot be negative".into());
        }
        self.unit_meters = parse_unit(unit)?;
        self.shape = Some(Shape::Box { width: width * self.unit_meters, height: height * self.unit_meters });
        Ok(())
    }

    fn parse_options(
        &mut self,
        command: &Command,
        zset: Option<&ZSet>,
        mut args: &[&'a [u8]],
    ) -> CommandResult {
        let (is_search, can_store) = (command.name.starts_with("geosearch"), command.has(WRITE));
        while let Some(option) = args.split_off_first() {
            let mut value_count = 0;
            match (&*keyword(option), args) {
                (b"withdist", _) => self.with_distance = true,
                (b"withhash", _) => self.with_hash = true,
                (b"withcoord", _) => self.with_coordinates = true,
                (b"any", _) => self.accepts_any = true,
                (b"asc", _) => self.order = Some(Order::Ascending),
                (b"desc", _) => self.order = Some(Order::Descending),
                (b"count", [count, ..]) => {
                    let count = usize::try_from(parse::int(count)?).ok().filter(|&count| count > 0);
                    self.count = Some(count.ok_or("ERR COUNT must be > 0")?);
                    value_count = 1;
                }
                (name @ (b"store" | b"storedist"), [key, ..]) if can_store && !is_search => {
                    self.destination = Some(key);
                    self.stores_distance = name == b"storedist";
                    value_count = 1;
                }
                (b"storedist", _) if can_store && is_search => self.stores_distance = true,
                (b"frommember", [member, ..])
                    if is_search && (self.center.is_none() || self.is_from_member) =>
                {
                    self.center = Some(if zset.is_some() {
                        find_point(zset, member).ok_or(NO_SUCH_MEMBER)?
                    } else {
                        ORIGIN
                    });
                    self.is_from_member = true;
                    value_count = 1;
                }
                (b"fromlonlat", [longitude, latitude, ..]) if is_search && !self.is_from_member => {
                    self.center = Some(parse_point(longitude, latitude)?);
                    value_count = 2;
                }
                (b"byradius", [radius, unit, ..])
                    if is_search && !matches!(self.shape, Some(Shape::Box { .. })) =>
                {
                    self.parse_radius(radius, unit)?;
                    value_count = 2;
                }
                (b"bybox", [width, height, unit, ..])
                    if is_search && !matches!(self.shape, Some(Shape::Circle { .. })) =>
                {
                    self.parse_box(width, height, unit)?;
                    value_count = 3;
                }
                _ => return Err(SYNTAX),
            }
            args = &args[value_count..];
        }
        Ok(())
    }

    fn count_extra_fields(&self) -> usize {
        usize::from(self.with_distance) + usize::from(self.with_hash) + usize::from(self.with_coordinates)
    }

    fn find_matches<'z>(&self, zset: &'z ZSet, center: Point, shape: Shape) -> Vec<Match<'z>> {
        const RANKS_PER_BATCH: usize = 256;
        let (mut matches, limit) =
            (Vec::new(), self.count.filter(|_| self.accepts_any).unwrap_or(usize::MAX));
        for scores in shape.list_score_ranges(center) {
            let [mut start, end] =
                [scores.start, scores.end].map(|bound| zset.count_scores(|score| score < bound));
            while start < end && matches.len() < limit {
                zset.for_each(start..end.min(start + RANKS_PER_BATCH), false, |member, score| {
                    if matches.len() < limit
                        && let Some(meters) = shape.measure(center, Point::from_score(score))
                    {
                        matches.push(Match { member, score, distance: meters / self.unit_meters });
                    }
                });
                start += RANKS_PER_BATCH;
            }
        }
        // COUNT without ANY means the nearest ones.
        let order = self.order.or(self.count.filter(|_| !self.accepts_any).map(|_| Order::Ascending));
        let compare = |a: &Match, b: &Match| match order {
            Some(Order::Descending) => b.distance.total_cmp(&a.distance),
            _ => a.distance.total_cmp(&b.distance),
        };
        // Redis's partial sort is stable for up to 6 elements.
        if let Some(count) = self.count.filter(|&count| count < matches.len() && matches.len() > 6) {
            matches.select_nth_unstable_by(count, compare);
            matches.truncate(count);
        }
        if order.is_some() {
            matches.sort_by(compare);
        }
        matches.truncate(self.count.unwrap_or(usize::MAX));
        matches
    }

    fn write_match(&self, found: &Match, out: &mut Reply) {
        if self.count_extra_fields() > 0 {
            out.array(1 + self.count_extra_fields());
        }
        out.bulk(found.member);
        if self.with_distance {
            write_distance(found.distance, out);
        }
        if self.with_hash {
            out.int(found.score as i64);
        }
        if self.with_coordinates {
            write_point(Point::from_score(found.score), out);
        }
    }
}

fn run_query<'a>(
    cx: &mut Context,
    key: &[u8],
    mut query: Query<'a>,
    options: &[&'a [u8]],
    out: &mut Reply,
) -> CommandResult {
    let (command, zset) = (cx.command, cx.peek::<ZSet>(key)?);
    let is_search = command.name.starts_with("geosearch");
    query.parse_options(command, zset, options)?;
    if query.destination.is_some() && query.count_extra_fields() > 0 {
        let subject = if is_search { "GEOSEARCHSTORE" } else { "STORE option in GEORADIUS" };
        return Err(
            format!("ERR {subject} is not compatible with WITHDIST, WITHHASH and WITHCOORD options").into()
        );
    }
    let require = |options: &str| {
        format!("ERR exactly one of {options} can be specified for {}", command.format_name())
    };
    let center = query.center.ok_or_else(|| require("FROMMEMBER or FROMLONLAT"))?;
    let shape = query.shape.ok_or_else(|| require("BYRADIUS and BYBOX"))?;
    if query.accepts_any && query.count.is_none() {
        return Err("ERR the ANY argument requires COUNT argument".into());
    }
    let matches = zset.map(|zset| query.find_matches(zset, center, shape)).unwrap_or_default();
    let Some(destination) = query.destination else {
        out.array(matches.len());
        matches.iter().for_each(|found| query.write_match(found, out));
        return Ok(());
    };
    let mut scores = Table::default();
    for found in &matches {
        scores.insert(found.member, if query.stores_distance { found.distance } else { found.score });
    }
    out.count(scores.len());
    let result = ZSet::from_scores(scores, cx.config().zset).wrap();
    cx.store(destination, result, Class::ZSet, if is_search { "geosearchstore" } else { "georadiusstore" });
    Ok(())
}

fn georadius(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    cx.get::<ZSet>(args[0])?;
    let mut query = Query { center: Some(parse_point(args[1], args[2])?), ..Query::default() };
    query.parse_radius(args[3], args[4])?;
    run_query(cx, args[0], query, &args[5..], out)
}

fn georadiusbymember(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let mut query =
        Query { center: Some(ORIGIN), shape: Some(Shape::Circle { radius: 0.0 }), ..Query::default() };
    if let Some(zset) = cx.get::<ZSet>(args[0])? {
        query.center = Some(find_point(Some(zset), args[1]).ok_or(NO_SUCH_MEMBER)?);
        query.parse_radius(args[2], args[3])?;
    }
    run_query(cx, args[0], query, &args[4..], out)
}

fn geosearch(cx: &mut Context, mut args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let destination = if cx.command.has(WRITE) { args.split_off_first().copied() } else { None };
    cx.get::<ZSet>(args[0])?;
    run_query(cx, args[0], Query { destination, ..Query::default() }, &args[1..], out)
}
