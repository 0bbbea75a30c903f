//! Writes values in the encodings that Redis would use, without compression.

use super::listpack::ListpackBuilder;
use super::{CHECKSUM, PACKED_NODE, VERSION, opcode, value_type};
use crate::parse::strict_int;
use crate::types::{Hash, List, Object, Set, View, ZSet};
use crate::{Engine, float};

/// A list's node ends once it has this many bytes.
const LIST_NODE_BYTES: usize = 8192;

#[derive(Default)]
pub struct Writer {
    pub(super) bytes: Vec<u8>,
}

pub fn write_file(engine: &Engine) -> Vec<u8> {
    let mut writer = Writer { bytes: format!("REDIS{VERSION:04}").into() };
    writer.write_functions(engine);
    for (db_index, db) in engine.dbs.iter().enumerate().filter(|(_, db)| !db.keys().is_empty()) {
        writer.bytes.push(opcode::SELECT_DB);
        writer.write_length(db_index as u64);
        for (index, (key, entry)) in db.keys().iter().enumerate() {
            if let Some(deadline) = db.deadline(index) {
                writer.bytes.push(opcode::DEADLINE_MS);
                writer.write_time(deadline);
            }
            writer.write_typed_value(Some(key), &entry.object);
        }
    }
    writer.bytes.push(opcode::END);
    writer.append_checksum()
}

impl Writer {
    /// Appends the version and checksum that RESTORE expects.
    pub fn into_payload(mut self) -> Vec<u8> {
        self.bytes.extend(VERSION.to_le_bytes());
        self.append_checksum()
    }

    fn append_checksum(mut self) -> Vec<u8> {
        self.bytes.extend(CHECKSUM.checksum(&self.bytes).to_le_bytes());
        self.bytes
    }

    pub fn write_functions(&mut self, engine: &Engine) {
        for library in engine.scripts.libraries() {
            self.bytes.push(opcode::FUNCTION);
            self.write_string(&library.source);
        }
    }

    #[inline]
    pub(super) fn write_length(&mut self, length: u64) {
        match length {
            ..64 => self.bytes.push(length as u8),
            64..16_384 => self.bytes.extend((0x4000 | length as u16).to_be_bytes()),
            16_384..=0xffff_ffff => {
                self.bytes.extend([0x80].into_iter().chain((length as u32).to_be_bytes()))
            }
            _ => self.bytes.extend([0x81].into_iter().chain(length.to_be_bytes())),
        }
    }

    pub(super) fn write_time(&mut self, unix_ms: u64) {
        self.bytes.extend(unix_ms.to_le_bytes());
    }

    #[inline]
    pub(super) fn write_string(&mut self, text: &[u8]) {
        let Some(number) = strict_int(text).and_then(|number| i32::try_from(number).ok()) else {
            self.write_length(text.len() as u64);
            return self.bytes.extend_from_slice(text);
        };
        let width_log2 = u8::from(i8::try_from(number).is_err()) + u8::from(i16::try_from(number).is_err());
        self.bytes.push(0xc0 | width_log2);
        self.bytes.extend_from_slice(&number.to_le_bytes()[..1 << width_log2]);
    }

    /// Writes the type, the key if there is one, and the value.
    pub fn write_typed_value(&mut self, key: Option<&[u8]>, object: &Object) {
        let type_offset = self.bytes.len();
        self.bytes.push(0);
        key.into_iter().for_each(|key| self.write_string(key));
        self.bytes[type_offset] = match object {
            Object::Str(_) | Object::Buffer(_) => {
                self.write_string(<[u8]>::view(object).unwrap_or_default());
                value_type::STRING
            }
            Object::List(list) => self.write_list(list),
            Object::Set(set) => self.write_set(set),
            Object::ZSet(zset) => self.write_zset(zset),
            Object::Hash(hash) => self.write_hash(hash),
            Object::Stream(stream) => self.write_stream(stream),
        };
    }

    fn write_list(&mut self, list: &List) -> u8 {
        let (mut nodes, mut node) = (Vec::new(), ListpackBuilder::new());
        for item in list {
            if node.count_bytes() >= LIST_NODE_BYTES {
                nodes.push(std::mem::replace(&mut node, ListpackBuilder::new()));
            }
            node.push_text(item);
        }
        self.write_length(nodes.len() as u64 + 1);
        for node in nodes.into_iter().chain([node]) {
            self.write_length(PACKED_NODE);
            self.write_string(&node.finish());
        }
        value_type::LIST_OF_LISTPACKS
    }

    fn write_set(&mut self, set: &Set) -> u8 {
        let members = set.members().keys();
        if set.is_numeric() {
            let numbers: Vec<_> = members.filter_map(|member| strict_int(member)).collect();
            let get_width = |&number: &i64| {
                if i16::try_from(number).is_ok() {
                    2
                } else if i32::try_from(number).is_ok() {
                    4
                } else {
                    8
                }
            };
            let width: u32 = numbers.iter().map(get_width).max().unwrap_or(2);
            let mut intset = [width.to_le_bytes(), (numbers.len() as u32).to_le_bytes()].concat();
            numbers
                .iter()
                .for_each(|number| intset.extend_from_slice(&number.to_le_bytes()[..width as usize]));
            self.write_string(&intset);
            value_type::SET_INTSET
        } else if set.is_compact() {
            let mut listpack = ListpackBuilder::new();
            members.for_each(|member| listpack.push_text(member));
            self.write_string(&listpack.finish());
            value_type::SET_LISTPACK
        } else {
            self.write_length(set.len() as u64);
            members.for_each(|member| self.write_string(member));
            value_type::SET
        }
    }

    fn write_zset(&mut self, zset: &ZSet) -> u8 {
        if !zset.is_compact() {
            self.write_length(zset.len() as u64);
            zset.for_each(0..zset.len(), true, |member, score| {
                self.write_string(member);
                self.bytes.extend(score.to_le_bytes());
            });
            return value_type::ZSET;
        }
        let (mut listpack, mut text) = (ListpackBuilder::new(), Vec::new());
        zset.for_each(0..zset.len(), false, |member, score| {
            text.clear();
            float::write_double(&mut text, score);
            listpack.push_text(member);
            listpack.push_text(&text);
        });
        self.write_string(&listpack.finish());
        value_type::ZSET_LISTPACK
    }

    fn write_hash(&mut self, hash: &Hash) -> u8 {
        let earliest_deadline = hash.next_deadline();
        earliest_deadline.into_iter().for_each(|deadline| self.write_time(deadline));
        if !hash.is_compact() {
            self.write_length(hash.fields().len() as u64);
            for (field, value) in hash.fields().iter() {
                if let Some(earliest) = earliest_deadline {
                    self.write_length(hash.deadline(field).map_or(0, |deadline| deadline - earliest + 1));
                }
                self.write_string(field);
                self.write_string(value);
            }
            return if earliest_deadline.is_some() {
                value_type::HASH_WITH_DEADLINES
            } else {
                value_type::HASH
            };
        }
        let (mut listpack, mut pairs) = (ListpackBuilder::new(), Vec::from_iter(hash.fields().iter()));
        // Redis relies on this order to find the next field to expire.
        pairs.sort_by_key(|(field, _)| hash.deadline(field).unwrap_or(u64::MAX));
        for (field, value) in pairs {
            listpack.push_text(field);
            listpack.push_text(value);
            if earliest_deadline.is_some() {
                listpack.push_int(hash.deadline(field).unwrap_or(0) as i64);
            }
        }
        self.write_string(&listpack.finish());
        if earliest_deadline.is_some() {
            value_type::HASH_LISTPACK_WITH_DEADLINES
        } else {
            value_type::HASH_LISTPACK
        }
    }
}
