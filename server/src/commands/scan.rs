//! SCAN, and what HSCAN, SSCAN and ZSCAN share with it.

use std::vec::IntoIter;

use super::prelude::*;
use crate::glob;
use crate::hash_order::FIRST_RANK;
use crate::table::Table;
use crate::types::View;

pub const COMMANDS: &[Command] = &[Command::new("scan", -2, READONLY, Keys::None, scan)];

/// A table of up to this many items is walked in the order of their hashes, so that none comes twice when
/// others are deleted, as is usual with Redis. That takes a sorted copy of the keys, so a larger one goes by position.
const MAX_HASH_ORDERED_ITEMS: usize = 2048;

pub struct Scan<'a> {
    cursor: u64,
    count: usize,
    pattern: Option<&'a [u8]>,
    kind: Option<&'a [u8]>,
    pub no_values: bool,
}

fn parse_cursor(text: &[u8]) -> CommandResult<u64> {
    let text = str::from_utf8(text).ok().map(str::trim_ascii_start);
    text.and_then(|text| text.parse().ok()).ok_or("ERR invalid cursor".into())
}

impl<'a> Scan<'a> {
    fn parse(cursor: u64, options: &'a [&'a [u8]], command: &str) -> CommandResult<Self> {
        let mut options = Options(options);
        let mut scan = Scan { cursor, count: 10, pattern: None, kind: None, no_values: false };
        while let Some(option) = options.next() {
            match &*keyword(option) {
                b"count" => {
                    let count = parse::int(options.value()?)?;
                    scan.count = usize::try_from(count).ok().filter(|&count| count > 0).ok_or(SYNTAX)?;
                }
                b"match" => scan.pattern = Some(options.value()?),
                b"type" if command == "scan" => scan.kind = Some(options.value()?),
                b"novalues" if command == "hscan" => scan.no_values = true,
                b"novalues" => return Err("ERR NOVALUES option can only be used in HSCAN".into()),
                _ => return Err(SYNTAX),
            }
        }
        Ok(scan)
    }

    pub fn matches_pattern(&self, name: &[u8]) -> bool {
        self.pattern.is_none_or(|pattern| glob::matches_name(pattern, name))
    }

    /// Writes the next cursor and returns the positions to report. Redis reports a compact collection whole.
    pub fn step<V>(&self, table: &Table<V>, compact: bool, out: &mut Reply) -> IntoIter<usize> {
        let by_hash = self.cursor == 0 || self.cursor >= FIRST_RANK;
        let (positions, cursor) = if compact {
            ((0..table.len()).collect(), 0)
        } else if by_hash && table.len() <= MAX_HASH_ORDERED_ITEMS {
            let mut positions = Vec::with_capacity(self.count.min(table.len()));
            let next =
                table.hash_order().step(self.cursor, self.count, |key| positions.extend(table.position(key)));
            (positions, next)
        } else {
            // If the table has outgrown a walk by hash, that cursor is past its end and starts this walk afresh.
            let (range, cursor) = table.scan(self.cursor, self.count);
            (range.collect(), cursor)
        };
        out.array(2);
        out.bulk_int(cursor);
        positions.into_iter()
    }
}

fn scan(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let (scan, keys) = (Scan::parse(parse_cursor(args[0])?, &args[1..], "scan")?, cx.keyspace().keys());
    let entries = scan.step(keys, false, out).map(|index| keys.get_index(index));
    let typed =
        entries.filter(|(_, entry)| scan.kind.is_none_or(|kind| is(kind, entry.object.kind().name())));
    out.counted_bulks(typed.map(|(key, _)| key).filter(|key| scan.matches_pattern(key)));
    Ok(())
}

/// Reads `key cursor options...`. If the key exists, `report` calls [`Scan::step`] and writes the array.
pub fn scan_collection<T: View>(
    cx: &mut Context,
    args: &[&[u8]],
    out: &mut Reply,
    report: impl FnOnce(&T, &Scan, &mut Reply),
) -> CommandResult {
    let (cursor, command) = (parse_cursor(args[1])?, cx.command.name);
    match cx.get::<T>(args[0])? {
        Some(collection) => report(collection, &Scan::parse(cursor, &args[2..], command)?, out),
        None => out.raw(b"*2\r\n$1\r\n0\r\n*0\r\n"),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Walks a table of the numbers below `len`, and lets `mutate_table` change it after the first step.
    fn scan_all(len: usize, mutate_table: impl FnOnce(&mut Table<usize>, &[usize])) -> Vec<usize> {
        let (mut table, mut seen, mut mutate_table) = (Table::default(), Vec::new(), Some(mutate_table));
        add(&mut table, 0..len);
        let mut scan = Scan::parse(0, &[], "scan").unwrap();
        loop {
            let mut out = Reply::default();
            seen.extend(scan.step(&table, false, &mut out).map(|index| *table.get_index(index).1));
            scan.cursor = str::from_utf8(&out.bytes).unwrap().lines().last().unwrap().parse().unwrap();
            if scan.cursor == 0 {
                seen.sort();
                return seen;
            }
            if let Some(mutate_table) = mutate_table.take() {
                mutate_table(&mut table, &seen);
            }
        }
    }

    fn add(table: &mut Table<usize>, numbers: std::ops::Range<usize>) {
        for number in numbers {
            table.insert(&number.to_be_bytes(), number);
        }
    }

    #[test]
    fn deleting_an_unseen_item_repeats_no_other() {
        let mut deleted = 0;
        let seen = scan_all(600, |table, seen| {
            deleted = (0..600).find(|number| !seen.contains(number)).unwrap();
            table.swap_remove(&deleted.to_be_bytes());
        });
        assert_eq!(seen, (0..600).filter(|&number| number != deleted).collect::<Vec<_>>());
    }

    #[test]
    fn nothing_is_missed_when_a_table_crosses_the_size_limit() {
        let large = MAX_HASH_ORDERED_ITEMS * 2;
        let grown = scan_all(100, |table, _| add(table, 100..large));
        let shrunk = scan_all(large, |table, _| {
            for number in 100..large {
                table.swap_remove(&number.to_be_bytes());
            }
        });
        assert!((0..100).all(|number| grown.contains(&number) && shrunk.contains(&number)));
    }
}
