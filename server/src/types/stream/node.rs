//! A run of stream entries, packed into bytes.
//!
//! Nodes hold the same entries as Redis's do, because trimming with `~` drops only whole nodes.

use super::StreamId;
use crate::parse::strict_int;

const DELETED: u8 = 1;
/// The entry has the field names of the node's first, and stores only its values.
const SAME_NAMES: u8 = 2;

/// `stream-node-max-entries` and `stream-node-max-bytes`. Zero means no limit.
#[derive(Clone, Copy, Debug)]
pub struct NodeLimits {
    pub entries: usize,
    pub bytes: usize,
}

#[derive(Clone, Hash)]
pub struct Node {
    first: StreamId,
    /// Deleted entries count, here and in `first`.
    pub last: StreamId,
    pub live: usize,
    /// The first entry's names, and then for each entry: flags, ID, and a count of strings with the strings.
    bytes: Vec<u8>,
    starts: Vec<u32>,
    /// The size of the same node in Redis.
    listpack_bytes: usize,
}

#[derive(Clone)]
pub struct Entry<'a> {
    pub id: StreamId,
    /// Names and values, in turn.
    pub fields: Fields<'a>,
}

#[derive(Clone)]
pub struct Fields<'a> {
    left: usize,
    own: &'a [u8],
    shared_names: Option<&'a [u8]>,
}

impl<'a> Iterator for Fields<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        self.left = self.left.checked_sub(1)?;
        Some(read_string(self.shared_names.as_mut().filter(|_| self.left % 2 == 1).unwrap_or(&mut self.own)))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl ExactSizeIterator for Fields<'_> {}

impl Node {
    pub fn new(id: StreamId, fields: &[&[u8]]) -> Self {
        const HEADER: usize = 13;
        let (names, mut bytes) = (fields.iter().step_by(2), Vec::with_capacity(128));
        let listpack_bytes = HEADER
            + int_size(names.len() as i64)
            + names.clone().map(|name| string_size(name)).sum::<usize>();
        write_number(&mut bytes, names.len() as u64);
        names.for_each(|name| write_string(&mut bytes, name));
        let mut node = Node { first: id, last: id, live: 0, bytes, starts: Vec::new(), listpack_bytes };
        node.push(id, fields);
        node
    }

    pub fn can_append(&self, fields: &[&[u8]], limits: NodeLimits) -> bool {
        const MAX_BYTES: usize = 1 << 30;
        let max_bytes = if limits.bytes == 0 { MAX_BYTES } else { limits.bytes.min(MAX_BYTES) };
        let size: usize = fields.iter().map(|field| field.len()).sum();
        self.listpack_bytes + size < max_bytes && (limits.entries == 0 || self.starts.len() < limits.entries)
    }

    pub fn push(&mut self, id: StreamId, fields: &[&[u8]]) {
        let mut names = &self.bytes[..];
        let same_names = read_number(&mut names) as usize * 2 == fields.len()
            && fields.iter().step_by(2).all(|name| read_string(&mut names) == *name);
        let millis = id.millis() - self.first.millis();
        self.starts.push(self.bytes.len() as u32);
        self.bytes.push(if same_names { SAME_NAMES } else { 0 });
        write_number(&mut self.bytes, millis);
        write_number(&mut self.bytes, id.sequence());
        let pairs = fields.len() as i64 / 2;
        let sequence = id.sequence().wrapping_sub(self.first.sequence());
        self.listpack_bytes += int_size(0) + int_size(millis as i64) + int_size(sequence as i64);
        if same_names {
            self.listpack_bytes += int_size(pairs + 3);
        } else {
            self.listpack_bytes += int_size(pairs) + int_size(pairs * 2 + 4);
            write_number(&mut self.bytes, pairs as u64);
        }
        for field in fields.iter().skip(same_names.into()).step_by(1 + usize::from(same_names)) {
            write_string(&mut self.bytes, field);
            self.listpack_bytes += string_size(field);
        }
        self.last = id;
        self.live += 1;
    }

    /// Frees unused capacity, once the node is full.
    pub fn close(&mut self) {
        self.bytes.shrink_to_fit();
        self.starts.shrink_to_fit();
    }

    /// How many entries were ever added. Each has a slot below this number.
    pub fn slots(&self) -> usize {
        self.starts.len()
    }

    #[inline]
    fn header(&self, start: u32) -> (u8, StreamId, &[u8]) {
        let (flags, mut rest) = (self.bytes[start as usize], &self.bytes[start as usize + 1..]);
        let millis = self.first.millis() + read_number(&mut rest);
        (flags, StreamId::new(millis, read_number(&mut rest)), rest)
    }

    /// The first slot whose ID is `id` or later.
    pub fn slot_from(&self, id: StreamId) -> usize {
        match id {
            _ if id <= self.first => 0,
            _ if id >= self.last => self.slots() - usize::from(id == self.last),
            _ => self.starts.partition_point(|&start| self.header(start).1 < id),
        }
    }

    /// The entry in a slot, unless it is deleted.
    #[inline]
    pub fn entry(&self, slot: usize) -> Option<Entry<'_>> {
        let start = *self.starts.get(slot).filter(|&&start| self.bytes[start as usize] & DELETED == 0)?;
        let ((flags, id, mut own), mut names) = (self.header(start), &self.bytes[..]);
        let shares = flags & SAME_NAMES != 0;
        let left = read_number(if shares { &mut names } else { &mut own }) as usize * 2;
        Some(Entry { id, fields: Fields { left, own, shared_names: shares.then_some(names) } })
    }

    pub fn delete(&mut self, slot: usize) {
        self.bytes[self.starts[slot] as usize] |= DELETED;
        self.live -= 1;
    }
}

fn write_number(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[inline]
fn read_number(rest: &mut &[u8]) -> u64 {
    let (mut number, mut shift) = (0, 0);
    while let Some(&byte) = rest.split_off_first() {
        number |= u64::from(byte & 0x7f) << shift;
        shift += 7;
        if byte < 0x80 {
            break;
        }
    }
    number
}

fn write_string(out: &mut Vec<u8>, text: &[u8]) {
    write_number(out, text.len() as u64);
    out.extend_from_slice(text);
}

#[inline]
fn read_string<'a>(rest: &mut &'a [u8]) -> &'a [u8] {
    let len = read_number(rest) as usize;
    rest.split_off(..len).expect("a node holds whole strings")
}

/// The bytes that a listpack takes for an integer.
fn int_size(number: i64) -> usize {
    match number {
        0..128 => 2,
        -0x1000..0x1000 => 3,
        -0x8000..0x8000 => 4,
        -0x80_0000..0x80_0000 => 5,
        -0x8000_0000..0x8000_0000 => 6,
        _ => 10,
    }
}

/// The bytes that a listpack takes for a string.
pub fn string_size(text: &[u8]) -> usize {
    let headed = match (strict_int(text), text.len()) {
        (Some(number), _) => return int_size(number),
        (_, len @ ..64) => len + 1,
        (_, len @ ..4096) => len + 2,
        (_, len) => len + 5,
    };
    headed + (headed.ilog2() as usize / 7 + 1)
}
