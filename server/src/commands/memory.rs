//! MEMORY, with sizes estimated from what the keys hold.

use super::prelude::*;
use crate::engine::BASE_BYTES;
use crate::types::stream::StreamId;

pub const COMMANDS: &[Command] = &[
    Command::new("memory|usage", -3, READONLY, Keys::Range(2, 2, 1), usage),
    Command::new("memory|stats", 2, 0, Keys::None, stats),
    Command::new("memory|purge", 2, 0, Keys::None, purge),
    Command::new("memory|malloc-stats", 2, 0, Keys::None, malloc_stats),
    Command::new("memory|help", 2, LOADING | STALE, Keys::None, super::help),
];

/// Counted for each string, score and stream ID, besides its own bytes.
const OVERHEAD: usize = 16;
/// SAMPLES can raise this, and `SAMPLES 0` counts every element.
pub const MIN_SAMPLE_COUNT: usize = 32;

fn size(bytes: &[u8]) -> usize {
    OVERHEAD + bytes.len()
}

/// The total size of `count` elements, extrapolated from the first `sample_count`.
fn extrapolate(sizes: impl Iterator<Item = usize>, count: usize, sample_count: usize) -> usize {
    let sample_count = sample_count.min(count).max(1);
    (sizes.take(sample_count).sum::<usize>() as u128 * count as u128 / sample_count as u128) as usize
}

pub fn estimate_size(key: &[u8], object: &Object, sample_count: usize) -> usize {
    size(key)
        + match object {
            Object::Str(bytes) => size(bytes),
            Object::Buffer(bytes) => size(bytes),
            Object::List(list) => extrapolate(list.iter().map(|item| size(item)), list.len(), sample_count),
            Object::Hash(hash) => {
                let sizes = hash.fields().iter().map(|(field, value)| size(field) + size(value));
                extrapolate(sizes, hash.fields().len(), sample_count)
            }
            Object::Set(set) => {
                extrapolate(set.members().keys().map(|member| size(member)), set.len(), sample_count)
            }
            Object::ZSet(zset) => extrapolate(
                zset.scores().keys().map(|member| size(member) + OVERHEAD),
                zset.len(),
                sample_count,
            ),
            Object::Stream(stream) => {
                let entries = stream.log.entries.from(StreamId::default());
                let sizes = entries.map(|entry| OVERHEAD + entry.fields.map(size).sum::<usize>());
                extrapolate(sizes, stream.log.entries.len(), sample_count)
            }
        }
}

fn usage(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let (mut options, mut sample_count) = (Options(&args[1..]), MIN_SAMPLE_COUNT);
    while let Some(option) = options.next() {
        if !is(option, "samples") {
            return Err(SYNTAX);
        }
        sample_count = match parse::int(options.value()?)? {
            ..0 => return Err(SYNTAX),
            0 => usize::MAX,
            count => MIN_SAMPLE_COUNT.max(count as usize),
        };
    }
    match cx.keyspace().get(args[0]) {
        Some(object) => out.count(estimate_size(args[0], object, sample_count)),
        None => out.null(),
    }
    Ok(())
}

fn stats(cx: &mut Context, _: &[&[u8]], out: &mut Reply) -> CommandResult {
    let used_bytes = cx.engine.estimate_used_memory();
    let peak_bytes = used_bytes.max(cx.engine.stats.peak_memory as usize);
    let dataset_bytes = used_bytes.saturating_sub(BASE_BYTES);
    let resident_bytes = cx.engine.host.as_ref().map_or(used_bytes as u64, |host| (host.usage)().resident);
    out.map(8);
    out.field("peak.allocated").count(peak_bytes);
    out.field("total.allocated").count(used_bytes);
    out.field("startup.allocated").count(BASE_BYTES);
    out.field("keys.count").count(cx.engine.dbs.iter().map(|db| db.keys().len()).sum());
    out.field("dataset.bytes").count(dataset_bytes);
    // The estimate has no overhead besides `startup.allocated`.
    out.field("dataset.percentage").double(if dataset_bytes == 0 { 0.0 } else { 100.0 });
    out.field("peak.percentage").double(100.0 * used_bytes as f64 / peak_bytes as f64);
    out.field("fragmentation").double(resident_bytes as f64 / used_bytes as f64);
    Ok(())
}

/// This and MALLOC-STATS reply as a Redis that was built without jemalloc does.
fn purge(_: &mut Context, _: &[&[u8]], out: &mut Reply) -> CommandResult {
    out.ok();
    Ok(())
}

fn malloc_stats(_: &mut Context, _: &[&[u8]], out: &mut Reply) -> CommandResult {
    out.bulk("Stats not supported for the current allocator");
    Ok(())
}
