//! Key specifications: where a command's keys are and what it does to each, as COMMAND reports them.

use std::sync::LazyLock;

use super::prelude::*;

/// Lines of `uses = commands`, with one use for each run of keys. A command that is not listed reads its keys,
/// and updates them too unless it is read-only.
const USES: &str = include_str!("key_uses.txt");

fn uses(command: &Command) -> &'static [&'static str] {
    static BY_INDEX: LazyLock<Vec<Vec<&str>>> = LazyLock::new(|| {
        let mut commands: Vec<_> = super::iter_all().collect();
        commands.sort_by_key(|command| command.index);
        commands.into_iter().map(parse_uses).collect()
    });
    &BY_INDEX[command.index]
}

fn parse_uses(command: &Command) -> Vec<&'static str> {
    let mut lines = USES.lines().filter_map(|line| line.split_once(" = "));
    let listed = lines.find(|(_, names)| names.split(' ').any(|name| name == command.name));
    let usual = if command.has(READONLY) { "RO access" } else { "RW access update" };
    listed.map_or(usual, |(uses, _)| uses).split(", ").collect()
}

/// What this very request does to its first key, or to a later one.
pub fn use_in(request: &[&[u8]], command: &Command, first: bool) -> &'static str {
    let uses = uses(command);
    match command.name {
        "set" if request[3..].iter().any(|option| is(option, "get")) => "RW access update",
        "set" => "OW update",
        "bitfield" if has_only_get_operations(&request[2..]) => "RO access",
        "bitfield" => "RW access update",
        "delex" if request[2..].iter().any(|token| is_comparison(token)) => "RW delete",
        "delex" => "RM delete",
        _ => uses[if first { 0 } else { uses.len() - 1 }],
    }
}

fn is_comparison(token: &[u8]) -> bool {
    super::strings::Comparison::named(&keyword(token)).is_some()
}

fn has_only_get_operations(mut operations: &[&[u8]]) -> bool {
    loop {
        operations = match operations {
            [name, _, _, rest @ ..] if is(name, "get") => rest,
            [name, _, rest @ ..] if is(name, "overflow") => rest,
            rest => return rest.is_empty(),
        }
    }
}

/// One half of a specification: how to find the first key, or the others from there.
enum Search {
    Unknown,
    Index(usize),
    /// After this keyword, looked for from this index on.
    Keyword(&'static str, i64),
    /// The last key counted from the first, or from the end if negative; the step; and 2 for half of what is left.
    Range(isize, usize, i64),
    /// A count, then keys this far apart.
    Counted(usize),
}

impl Search {
    fn write(&self, out: &mut Reply) {
        let (kind, numbers): (_, &[(_, i64)]) = match *self {
            Search::Unknown => ("unknown", &[]),
            Search::Index(index) => ("index", &[("index", index as i64)]),
            Search::Keyword(_, from) => ("keyword", &[("startfrom", from)]),
            Search::Range(last, step, limit) => {
                ("range", &[("lastkey", last as i64), ("keystep", step as i64), ("limit", limit)])
            }
            Search::Counted(step) => {
                ("keynum", &[("keynumidx", 0), ("firstkey", 1), ("keystep", step as i64)])
            }
        };
        let by_keyword = matches!(self, Search::Keyword(..));
        out.map(2);
        out.field("type").bulk(kind);
        out.field("spec").map(numbers.len() + usize::from(by_keyword));
        if let Search::Keyword(keyword, _) = self {
            out.field("keyword").bulk(keyword);
        }
        numbers.iter().for_each(|&(name, number)| out.field(name).int(number));
    }
}

/// The searches for each of `runs` runs of keys.
fn searches(command: &Command, runs: usize) -> Vec<[Search; 2]> {
    let range = |first: usize, last: isize, step| {
        [Search::Index(first), Search::Range(if last < 0 { last } else { last - first as isize }, step, 0)]
    };
    let single = |index: usize| range(index, index as isize, 1);
    let counted = |index, step| [Search::Index(index), Search::Counted(step)];
    match command.keys {
        Keys::None => Vec::new(),
        Keys::Range(first, last, step) if runs == 1 => vec![range(first, last, step)],
        Keys::Range(first, last, step) => vec![single(first), range(first + 1, last, step)],
        Keys::Counted(index, step) => vec![counted(index, step)],
        Keys::StoreCounted => vec![single(1), counted(2, 1)],
        Keys::Sort => {
            [single(1)].into_iter().chain((1..runs).map(|_| [Search::Unknown, Search::Unknown])).collect()
        }
        Keys::GeoStore(start) => {
            let after = |keyword| [Search::Keyword(keyword, start as i64), Search::Range(0, 1, 0)];
            vec![single(1), after("STORE"), after("STOREDIST")]
        }
        Keys::Streams => {
            vec![[
                Search::Keyword("STREAMS", if command.name == "xread" { 1 } else { 4 }),
                Search::Range(-1, 1, 2),
            ]]
        }
    }
}

pub fn write_use(args: &str, out: &mut Reply) {
    out.set(args.split(' ').count());
    args.split(' ').for_each(|token| out.status(token));
}

pub fn write_specs(command: &Command, out: &mut Reply) {
    let uses = uses(command);
    let searches = searches(command, uses.len());
    out.set(searches.len());
    for (args, [first, others]) in uses.iter().zip(searches) {
        out.map(3);
        write_use(args, out.field("flags"));
        first.write(out.field("begin_search"));
        others.write(out.field("find_keys"));
    }
}
