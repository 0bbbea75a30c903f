//! LCS: the longest common subsequence of two strings.

use super::prelude::*;

pub const COMMANDS: &[Command] = &[Command::new("lcs", -3, READONLY, Keys::FIRST_TWO, lcs)];

fn lcs(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    cx.lookup_for_read(args[0]);
    cx.lookup_for_read(args[1]);
    let text = |key| cx.peek::<[u8]>(key).map_err(|_| "ERR The specified keys must contain string values");
    let (a, b) = (text(args[0])?.unwrap_or_default(), text(args[1])?.unwrap_or_default());
    let (mut options, mut min_len) = (Options(&args[2..]), 0);
    let (mut length_only, mut indexes, mut with_lengths) = (false, false, false);
    while let Some(option) = options.next() {
        match &*keyword(option) {
            b"len" => length_only = true,
            b"idx" => indexes = true,
            b"withmatchlen" => with_lengths = true,
            b"minmatchlen" => min_len = parse::int(options.value()?)?.max(0) as usize,
            _ => return Err(SYNTAX),
        }
    }
    if length_only && indexes {
        return Err("ERR If you want both the length and indexes, please just use IDX.".into());
    }
    if (a.len() + 1).saturating_mul((b.len() + 1) * size_of::<u32>()) > cx.config().max_bulk_bytes {
        return Err("ERR Insufficient memory, transient memory for LCS exceeds proto-max-bulk-len".into());
    }
    let pairs = common_positions(a, b);
    if length_only {
        out.count(pairs.len());
    } else if indexes {
        let runs = pairs.chunk_by(|later, earlier| *later == (earlier.0 + 1, earlier.1 + 1));
        let runs: Vec<_> = runs.filter(|run| run.len() >= min_len).collect();
        out.map(2);
        out.bulk("matches");
        out.array(runs.len());
        for run in runs {
            out.array(2 + usize::from(with_lengths));
            for end in [run[0].0, run[0].1] {
                out.array(2);
                out.count(end + 1 - run.len());
                out.count(end);
            }
            if with_lengths {
                out.count(run.len());
            }
        }
        out.bulk("len");
        out.count(pairs.len());
    } else {
        out.bulk(pairs.iter().rev().map(|&(index, _)| a[index]).collect::<Vec<_>>());
    }
    Ok(())
}

/// Where each byte of the subsequence lies in `a` and `b`, from the last to the first.
fn common_positions(a: &[u8], b: &[u8]) -> Vec<(usize, usize)> {
    let width = b.len() + 1;
    let mut lengths = vec![0u32; (a.len() + 1) * width];
    for (i, byte) in a.iter().enumerate() {
        let (above, row) = lengths[i * width..].split_at_mut(width);
        let mut left = 0;
        for ((cell, above), other) in row[1..].iter_mut().zip(above.windows(2)).zip(b) {
            left = if byte == other { above[0] + 1 } else { left.max(above[1]) };
            *cell = left;
        }
    }
    let (mut i, mut j, mut pairs) = (a.len(), b.len(), Vec::new());
    while i > 0 && j > 0 {
        if a[i - 1] == b[j - 1] {
            (i, j) = (i - 1, j - 1);
            pairs.push((i, j));
        } else if lengths[(i - 1) * width + j] > lengths[i * width + j - 1] {
            i -= 1;
        } else {
            j -= 1;
        }
    }
    pairs
}
