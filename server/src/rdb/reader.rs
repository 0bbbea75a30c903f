//! Reads and validates RDB data. No declared length is allocated before the data for it has been seen.

use std::borrow::Cow;

use super::listpack::{parse_listpack, parse_ziplist, take_bytes, take_int};
use super::value_type::*;
use super::{CHECKSUM, FormatError, PACKED_NODE, PLAIN_NODE, Parsed, VERSION, opcode};
use crate::blob::Blob;
use crate::config::Config;
use crate::db::{Db, field_deadline};
use crate::float;
use crate::parse::strict_int;
use crate::table::Table;
use crate::types::{Edit, Hash, List, Object, Set, ZSet};

/// Three bytes of LZF expand to at most 264.
const MAX_LZF_RATIO: u64 = 88;
const MAX_FIELD_DEADLINE: u64 = 1 << 48;
const DUPLICATE: FormatError = FormatError("a key, member or field occurs twice");
const MALFORMED: FormatError = FormatError("a value is malformed");

pub struct Reader<'a> {
    rest: &'a [u8],
}

pub struct FileContents {
    pub dbs: Vec<Db>,
    pub function_sources: Vec<Vec<u8>>,
}

pub fn read_file(bytes: &[u8], config: &Config, now: u64) -> Parsed<FileContents> {
    let version =
        bytes.strip_prefix(b"REDIS").and_then(|rest| str::from_utf8(rest.get(..4)?).ok()?.parse().ok());
    if !(5..=VERSION).contains(&version.ok_or(FormatError("it does not start with an RDB header"))?) {
        return Err(FormatError("its RDB version is not between 5 and 14"));
    }
    let mut reader = Reader { rest: &bytes["REDIS0000".len()..] };
    let mut contents = FileContents { dbs: vec![Db::default()], function_sources: Vec::new() };
    let (mut db_index, mut deadline) = (0, None);
    loop {
        match reader.read_byte()? {
            opcode::END => break,
            opcode::SELECT_DB => {
                db_index = reader.read_length()? as usize;
                if db_index >= config.databases {
                    return Err(FormatError("it has more databases than `databases` allows"));
                }
                contents.dbs.resize_with(contents.dbs.len().max(db_index + 1), Db::default);
            }
            opcode::DEADLINE_MS => deadline = Some(reader.read_time()?),
            opcode::DEADLINE_SECONDS => deadline = Some(take_int(&mut reader.rest, 4)?.max(0) as u64 * 1000),
            opcode::FUNCTION => contents.function_sources.push(reader.read_string()?.into()),
            opcode::AUXILIARY_FIELD => _ = (reader.read_string()?, reader.read_string()?),
            opcode::TABLE_SIZES => _ = (reader.read_length()?, reader.read_length()?),
            opcode::SLOT_INFO => _ = (reader.read_length()?, reader.read_length()?, reader.read_length()?),
            opcode::IDLE_TIME => _ = reader.read_length()?,
            opcode::FREQUENCY => _ = reader.read_byte()?,
            value_type => {
                let (key, db) = (reader.read_string()?, &mut contents.dbs[db_index]);
                let object = reader.read_value(value_type, config)?;
                db.update_field_timer(&key, None, field_deadline(&object));
                let (index, true) = db.find_or_add(&key, || object) else { return Err(DUPLICATE) };
                db.entry_mut(index).touched = (now / 1000) as u32;
                db.set_deadline(index, deadline.take());
            }
        }
    }
    let checked_length = bytes.len() - reader.rest.len();
    // `rdbchecksum no` writes zero.
    match take_int(&mut reader.rest, 8)? as u64 {
        0 => Ok(contents),
        checksum if checksum == CHECKSUM.checksum(&bytes[..checked_length]) => Ok(contents),
        _ => Err(FormatError("its checksum is wrong")),
    }
}

impl<'a> Reader<'a> {
    /// Checks the version and checksum at the end of a DUMP payload.
    pub fn from_payload(payload: &'a [u8]) -> Option<Self> {
        let (checked, checksum) = payload.split_last_chunk()?;
        let (rest, version) = checked.split_last_chunk()?;
        let is_valid =
            u16::from_le_bytes(*version) <= VERSION && CHECKSUM.checksum(checked).to_le_bytes() == *checksum;
        is_valid.then_some(Reader { rest })
    }

    pub(super) fn read_bytes(&mut self, count: usize) -> Parsed<&'a [u8]> {
        take_bytes(&mut self.rest, count)
    }

    fn read_byte(&mut self) -> Parsed<u8> {
        Ok(self.read_bytes(1)?[0])
    }

    /// Unix milliseconds. A negative time is 0.
    pub(super) fn read_time(&mut self) -> Parsed<u64> {
        Ok(take_int(&mut self.rest, 8)?.max(0) as u64)
    }

    #[inline]
    pub(super) fn read_length(&mut self) -> Parsed<u64> {
        let (high_bits, extra_count) = match self.read_byte()? {
            first @ ..0x40 => return Ok(first.into()),
            first @ 0x40..0x80 => (first & 63, 1),
            0x80 => (0, 4),
            0x81 => (0, 8),
            _ => return Err(FormatError("a length has an unknown encoding")),
        };
        Ok(self
            .read_bytes(extra_count)?
            .iter()
            .fold(high_bits.into(), |length: u64, &byte| length << 8 | u64::from(byte)))
    }

    #[inline]
    pub(super) fn read_string(&mut self) -> Parsed<Cow<'a, [u8]>> {
        let Some(&first @ 0xc0..=0xc3) = self.rest.first() else {
            return self.read_length().and_then(|length| self.read_bytes(length as usize)).map(Cow::Borrowed);
        };
        self.read_byte()?;
        if first < 0xc3 {
            return Ok(take_int(&mut self.rest, 1 << (first & 3))?.to_string().into_bytes().into());
        }
        let (compressed_length, length) = (self.read_length()?, self.read_length()?);
        let compressed = Some(self.read_bytes(compressed_length as usize)?)
            .filter(|_| (1..=compressed_length * MAX_LZF_RATIO).contains(&length));
        let text = compressed.and_then(|compressed| lzf::decompress(compressed, length as usize).ok());
        text.filter(|text| text.len() as u64 == length)
            .map(Cow::Owned)
            .ok_or(FormatError("a compressed string is invalid"))
    }

    /// Reads a count, and that many groups of `group_size` strings.
    fn read_strings(&mut self, group_size: u64) -> Parsed<Vec<Blob>> {
        (0..self.read_length()?.saturating_mul(group_size))
            .map(|_| Ok(Blob::from(&*self.read_string()?)))
            .collect()
    }

    /// Reads the payload of FUNCTION DUMP.
    pub fn read_function_sources(mut self) -> Parsed<Vec<Vec<u8>>> {
        let mut sources = Vec::new();
        while !self.rest.is_empty() {
            if self.read_byte()? != opcode::FUNCTION {
                return Err(FormatError("given type is not a function"));
            }
            sources
                .push(self.read_string().map_err(|_| FormatError("Failed loading library payload"))?.into());
        }
        Ok(sources)
    }

    pub fn read_typed_value(mut self, config: &Config) -> Parsed<Object> {
        let value_type = self.read_byte()?;
        self.read_value(value_type, config)
    }

    fn read_value(&mut self, value_type: u8, config: &Config) -> Parsed<Object> {
        let object = match value_type {
            STRING => Object::string(&self.read_string()?),
            LIST => List::from(self.read_strings(1)?).wrap(),
            LIST_ZIPLIST => List::from(parse_ziplist(&self.read_string()?)?).wrap(),
            LIST_OF_ZIPLISTS | LIST_OF_LISTPACKS => self.read_list_nodes(value_type)?.wrap(),
            SET => build_set(self.read_strings(1)?, config)?,
            SET_INTSET => build_set(parse_intset(&self.read_string()?)?, config)?,
            SET_LISTPACK => build_set(parse_listpack(&self.read_string()?)?, config)?,
            HASH => build_hash(&self.read_strings(2)?, 2, config)?,
            HASH_ZIPLIST => build_hash(&parse_ziplist(&self.read_string()?)?, 2, config)?,
            HASH_LISTPACK => build_hash(&parse_listpack(&self.read_string()?)?, 2, config)?,
            HASH_LISTPACK_WITH_DEADLINES => {
                self.read_time()?;
                build_hash(&parse_listpack(&self.read_string()?)?, 3, config)?
            }
            HASH_WITH_DEADLINES => {
                let (earliest, mut items) = (self.read_time()?, Vec::new());
                for _ in 0..self.read_length()? {
                    let deadline = self
                        .read_length()?
                        .checked_sub(1)
                        .map_or(0, |offset| earliest.saturating_add(offset));
                    items.extend([
                        (*self.read_string()?).into(),
                        (*self.read_string()?).into(),
                        Blob::of_int(deadline as i64),
                    ]);
                }
                build_hash(&items, 3, config)?
            }
            ZSET => {
                let mut scores = Table::default();
                for _ in 0..self.read_length()? {
                    let member = self.read_string()?;
                    insert_score(&mut scores, &member, f64::from_bits(take_int(&mut self.rest, 8)? as u64))?;
                }
                ZSet::from_scores(scores, config.zset).wrap()
            }
            ZSET_ZIPLIST => build_zset(&parse_ziplist(&self.read_string()?)?, config)?,
            ZSET_LISTPACK => build_zset(&parse_listpack(&self.read_string()?)?, config)?,
            STREAM_V1 | STREAM_V2 | STREAM_V3 | STREAM_V4 | STREAM_V5 => {
                self.read_stream(value_type, config)?.wrap()
            }
            _ => {
                return Err(FormatError(
                    "it holds a type that redouble does not implement, such as a module's",
                ));
            }
        };
        if object.is_empty_collection() { Err(FormatError("a collection is empty")) } else { Ok(object) }
    }

    fn read_list_nodes(&mut self, value_type: u8) -> Parsed<List> {
        let mut list = List::new();
        for _ in 0..self.read_length()? {
            if value_type == LIST_OF_ZIPLISTS {
                list.extend(parse_ziplist(&self.read_string()?)?);
                continue;
            }
            match self.read_length()? {
                PLAIN_NODE => list.push_back((*self.read_string()?).into()),
                PACKED_NODE => list.extend(parse_listpack(&self.read_string()?)?),
                _ => return Err(MALFORMED),
            }
        }
        Ok(list)
    }
}

fn parse_intset(mut bytes: &[u8]) -> Parsed<Vec<Blob>> {
    let (width, count) = (take_int(&mut bytes, 4)?, take_int(&mut bytes, 4)?);
    if !matches!(width, 2 | 4 | 8) || width * count != bytes.len() as i64 {
        return Err(MALFORMED);
    }
    (0..count).map(|_| take_int(&mut bytes, width as usize).map(Blob::of_int)).collect()
}

fn build_set(members: Vec<Blob>, config: &Config) -> Parsed<Object> {
    let mut set = Set::default();
    members.iter().all(|member| set.add(member, config.set)).then(|| set.wrap()).ok_or(DUPLICATE)
}

/// `items` holds groups of a field, a value and, if `group_size` is 3, a deadline or 0.
fn build_hash(items: &[Blob], group_size: usize, config: &Config) -> Parsed<Object> {
    if !items.len().is_multiple_of(group_size) {
        return Err(MALFORMED);
    }
    let mut hash = Hash::default();
    for group in items.chunks(group_size) {
        if !hash.set(&group[0], &group[1], config.hash) {
            return Err(DUPLICATE);
        }
        match group.get(2).map_or(Some(0), |text| strict_int(text)).ok_or(MALFORMED)? as u64 {
            0 => {}
            deadline @ ..MAX_FIELD_DEADLINE => hash.expire_at(&group[0], deadline),
            _ => return Err(MALFORMED),
        }
    }
    Ok(hash.wrap())
}

fn insert_score(scores: &mut Table<f64>, member: &[u8], score: f64) -> Parsed<()> {
    if score.is_nan() {
        return Err(MALFORMED);
    }
    scores.insert(member, score).map_or(Ok(()), |_| Err(DUPLICATE))
}

fn build_zset(items: &[Blob], config: &Config) -> Parsed<Object> {
    let ((pairs, []), mut scores) = (items.as_chunks(), Table::default()) else { return Err(MALFORMED) };
    for [member, score] in pairs {
        insert_score(&mut scores, member, float::parse_double(score).ok_or(MALFORMED)?)?;
    }
    Ok(ZSet::from_scores(scores, config.zset).wrap())
}
