//! Streams in RDB: listpacks of entries, then the counters, the groups and the idempotent producers.
//!
//! A listpack starts with its counts of live and deleted entries, the field names of its first entry, and 0. Each
//! entry has flags, its ID as an offset from the listpack's, its fields, and the count of these elements.

use std::collections::BTreeMap;

use super::listpack::{ListpackBuilder, parse_listpack};
use super::value_type::{STREAM_V2, STREAM_V3, STREAM_V4, STREAM_V5};
use super::{FormatError, Parsed, Reader, Writer};
use crate::blob::Blob;
use crate::config::Config;
use crate::parse::strict_int;
use crate::types::Stream;
use crate::types::stream::{Entry, Group, Log, NodeLimits, Retention, StreamId};

const DELETED: i64 = 1;
/// The entry has the listpack's field names, and stores only values.
const SAME_NAMES: i64 = 2;
const MALFORMED: FormatError = FormatError("a stream is malformed");

fn encode_node(entries: &[Entry]) -> Vec<u8> {
    let (mut listpack, first_id) = (ListpackBuilder::new(), entries[0].id);
    let names: Vec<_> = entries[0].fields.clone().step_by(2).collect();
    [entries.len(), 0, names.len()].into_iter().for_each(|count| listpack.push_int(count as i64));
    names.iter().for_each(|name| listpack.push_text(name));
    listpack.push_int(0);
    for Entry { id, fields } in entries {
        let (has_same_names, pair_count) =
            (fields.clone().step_by(2).eq(names.iter().copied()), fields.len() as i64 / 2);
        listpack.push_int(if has_same_names { SAME_NAMES } else { 0 });
        listpack.push_int(id.millis().wrapping_sub(first_id.millis()) as i64);
        listpack.push_int(id.sequence().wrapping_sub(first_id.sequence()) as i64);
        if has_same_names {
            fields.clone().skip(1).step_by(2).for_each(|value| listpack.push_text(value));
            listpack.push_int(pair_count + 3);
        } else {
            listpack.push_int(pair_count);
            fields.clone().for_each(|text| listpack.push_text(text));
            listpack.push_int(pair_count * 2 + 4);
        }
    }
    listpack.finish()
}

fn decode_node(first_id: StreamId, listpack: &[u8], log: &mut Log) -> Parsed<()> {
    fn take_items<'a>(rest: &mut &'a [Blob], count: i64) -> Parsed<&'a [Blob]> {
        rest.split_off(..count as usize).ok_or(MALFORMED)
    }
    let take_number = |rest: &mut &[Blob]| strict_int(&take_items(rest, 1)?[0]).ok_or(MALFORMED);
    let items = parse_listpack(listpack)?;
    let rest = &mut items.get(2..).ok_or(MALFORMED)?;
    let names = take_number(rest).and_then(|count| take_items(rest, count))?;
    take_number(rest)?;
    // Node boundaries are preserved: the first entry opens a node, and a limit of 0 lets the others join it.
    let mut limits = NodeLimits { entries: 1, bytes: 0 };
    while !rest.is_empty() {
        let flags = take_number(rest)?;
        let millis = first_id.millis().wrapping_add_signed(take_number(rest)?);
        let id = StreamId::new(millis, first_id.sequence().wrapping_add_signed(take_number(rest)?));
        let fields: Vec<&[u8]> = if flags & SAME_NAMES != 0 {
            names
                .iter()
                .zip(take_items(rest, names.len() as i64)?)
                .flat_map(|(name, value)| [&**name, value])
                .collect()
        } else {
            take_number(rest)
                .and_then(|count| take_items(rest, count.saturating_mul(2)))?
                .iter()
                .map(|text| &**text)
                .collect()
        };
        take_number(rest)?;
        if flags & DELETED == 0 {
            if id <= log.last_id || fields.is_empty() {
                return Err(MALFORMED);
            }
            log.push(id, &fields, limits);
            limits.entries = 0;
        }
    }
    Ok(())
}

impl Writer {
    fn write_id(&mut self, id: StreamId) {
        self.write_length(id.millis());
        self.write_length(id.sequence());
    }

    fn write_raw_ids(&mut self, ids: impl ExactSizeIterator<Item = StreamId>) {
        self.write_length(ids.len() as u64);
        ids.for_each(|id| self.bytes.extend(id.to_be_bytes()));
    }

    pub(super) fn write_stream(&mut self, stream: &Stream) -> u8 {
        let log = &stream.log;
        let nodes: Vec<_> = log.entries.iter_nodes().filter(|entries| !entries.is_empty()).collect();
        self.write_length(nodes.len() as u64);
        for entries in nodes {
            self.write_string(&entries[0].id.to_be_bytes());
            self.write_string(&encode_node(&entries));
        }
        self.write_length(log.entries.len() as u64);
        [log.last_id, log.entries.first_id(), log.max_deleted_id]
            .into_iter()
            .for_each(|id| self.write_id(id));
        self.write_length(log.entries_added);
        self.write_length(stream.groups.len() as u64);
        for (name, group) in stream.groups.iter() {
            self.write_string(name);
            self.write_group(group);
        }
        self.write_length(stream.retention.seconds);
        self.write_length(stream.retention.per_producer as u64);
        let idempotency = stream.idempotency.as_deref();
        let producers: Vec<_> =
            idempotency.into_iter().flat_map(|known| known.iter_producers(stream.retention)).collect();
        self.write_length(producers.len() as u64);
        for (producer, messages) in producers {
            self.write_string(producer);
            self.write_length(messages.len() as u64);
            for (message, id) in messages {
                self.write_string(message);
                self.write_id(id);
            }
        }
        self.write_length(idempotency.map_or(0, |known| known.added));
        self.write_length(idempotency.map_or(0, |known| known.duplicates));
        STREAM_V5
    }

    fn write_group(&mut self, group: &Group) {
        self.write_id(group.last_delivered);
        self.write_length(group.entries_read.unwrap_or(u64::MAX));
        self.write_length(group.pending().len() as u64);
        for (id, pending) in group.pending() {
            self.bytes.extend(id.to_be_bytes());
            self.write_time(pending.delivered_at);
            self.write_length(pending.deliveries);
        }
        self.write_length(group.consumers().len() as u64);
        for (name, consumer) in group.consumers() {
            self.write_string(name);
            self.write_time(consumer.seen_at);
            self.write_time(consumer.active_at.unwrap_or(u64::MAX));
            self.write_raw_ids(consumer.pending.iter().copied());
        }
        let ids = group.list_pending_by_delivery().map(|(_, id)| id);
        self.write_raw_ids(
            ids.filter(|id| group.pending()[id].owner.is_none()).collect::<Vec<_>>().into_iter(),
        );
    }
}

impl Reader<'_> {
    fn read_id(&mut self) -> Parsed<StreamId> {
        Ok(StreamId::new(self.read_length()?, self.read_length()?))
    }

    fn read_raw_id(&mut self) -> Parsed<StreamId> {
        StreamId::from_be_bytes(self.read_bytes(16)?).ok_or(MALFORMED)
    }

    /// Redis's counters are signed.
    fn read_counter(&mut self) -> Parsed<u64> {
        Some(self.read_length()?).filter(|&count| count <= i64::MAX as u64).ok_or(MALFORMED)
    }

    pub(super) fn read_stream(&mut self, value_type: u8, config: &Config) -> Parsed<Stream> {
        let mut stream = Stream::new(config);
        let log = &mut stream.log;
        for _ in 0..self.read_length()? {
            let first_id = StreamId::from_be_bytes(&self.read_string()?).ok_or(MALFORMED)?;
            decode_node(first_id, &self.read_string()?, log)?;
        }
        let (length, last_id) = (self.read_length()?, self.read_id()?);
        if value_type >= STREAM_V2 {
            self.read_id()?;
            log.max_deleted_id = self.read_id()?;
            log.entries_added = self.read_counter()?;
        }
        if length != log.entries.len() as u64 || last_id < log.last_id || log.entries_added < length {
            return Err(MALFORMED);
        }
        log.last_id = last_id;
        for _ in 0..self.read_length()? {
            let name = self.read_string()?;
            if stream.groups.contains_key(&*name) {
                return Err(MALFORMED);
            }
            self.read_group(value_type, stream.groups.create(&name))?;
        }
        if value_type >= STREAM_V4 {
            self.read_producers(&mut stream)?;
        }
        Ok(stream)
    }

    fn read_group(&mut self, value_type: u8, group: &mut Group) -> Parsed<()> {
        group.last_delivered = self.read_id()?;
        if value_type >= STREAM_V2 {
            group.entries_read = Some(self.read_length()?).filter(|&count| count <= i64::MAX as u64);
        }
        let mut unassigned = BTreeMap::new();
        for _ in 0..self.read_length()? {
            unassigned.insert(self.read_raw_id()?, (self.read_time()?, self.read_counter()?));
        }
        let mut read_entries = |reader: &mut Self, group: &mut Group, owner: Option<&_>| {
            for _ in 0..reader.read_length()? {
                let id = reader.read_raw_id()?;
                let (delivered_at, delivery_count) = unassigned.remove(&id).ok_or(MALFORMED)?;
                group.assign(id, owner, delivered_at, delivery_count);
            }
            Ok(())
        };
        for _ in 0..self.read_length()? {
            let (name, seen_at) = (self.read_string()?, self.read_time()?);
            let (owner, true) = group.touch_consumer(&name, seen_at) else { return Err(MALFORMED) };
            if let active_at @ 1.. = if value_type >= STREAM_V3 { self.read_time()? } else { seen_at } {
                group.mark_active(&name, active_at);
            }
            read_entries(self, group, Some(&owner))?;
        }
        if value_type >= STREAM_V5 {
            read_entries(self, group, None)?;
        }
        if unassigned.is_empty() { Ok(()) } else { Err(MALFORMED) }
    }

    fn read_producers(&mut self, stream: &mut Stream) -> Parsed<()> {
        let (seconds @ ..=86_400, per_producer @ ..=10_000) =
            (self.read_length()?, self.read_length()? as usize)
        else {
            return Err(MALFORMED);
        };
        stream.retention = Retention { seconds, per_producer };
        let known = stream.idempotency.get_or_insert_default();
        for _ in 0..self.read_length()? {
            let producer = self.read_string()?;
            for _ in 0..self.read_length()? {
                known.record(&producer, &self.read_string()?, self.read_id()?);
            }
        }
        known.added = self.read_counter()?;
        known.duplicates = self.read_counter()?;
        stream.idempotency.take_if(|known| known.added == 0);
        Ok(())
    }
}
