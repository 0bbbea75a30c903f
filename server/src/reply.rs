//! The sink that handlers write replies into. It alone knows how RESP2 and RESP3 differ.

use crate::float;

/// RESP bytes under construction.
#[derive(Clone, Debug, Default)]
pub struct Reply {
    pub bytes: Vec<u8>,
    pub resp3: bool,
    /// Once the reply would exceed this length, strings and arrays are dropped and `has_overflowed` is set.
    pub max_bytes: Option<usize>,
    pub has_overflowed: bool,
}

impl Reply {
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Returns whether `additional` more bytes fit within `max_bytes`.
    #[inline]
    fn reserve(&mut self, additional: usize) -> bool {
        self.bytes.capacity() - self.len() >= additional || self.grow(additional)
    }

    #[cold]
    fn grow(&mut self, additional: usize) -> bool {
        let Some(max_bytes) = self.max_bytes else {
            self.bytes.reserve(additional);
            return true;
        };
        let required = self.len() + additional;
        self.has_overflowed |= required > max_bytes;
        if !self.has_overflowed {
            self.bytes.reserve_exact(required.max(self.len() * 2).min(max_bytes) - self.len());
        }
        !self.has_overflowed
    }

    #[inline]
    pub fn raw(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    #[inline]
    fn header(&mut self, kind: u8, number: i64) {
        // Fixed-size writes for the common sizes compile to plain stores.
        match number {
            0..10 => self.raw(&[kind, b'0' + number as u8, b'\r', b'\n']),
            10..100 => self.raw(&[kind, b'0' + number as u8 / 10, b'0' + number as u8 % 10, b'\r', b'\n']),
            _ => self.line(kind, itoa::Buffer::new().format(number).as_bytes()),
        }
    }

    fn line(&mut self, kind: u8, text: &[u8]) {
        self.bytes.reserve(text.len() + 3);
        self.bytes.push(kind);
        self.raw(text);
        self.raw(b"\r\n");
    }

    /// A line break inside would end the reply early and let the rest pass for another.
    fn write_sanitized_line(&mut self, kind: u8, text: &[u8]) {
        self.bytes.push(kind);
        self.bytes.extend(text.iter().map(|&byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { byte }));
        self.raw(b"\r\n");
    }

    #[inline]
    pub fn ok(&mut self) {
        self.raw(b"+OK\r\n");
    }

    pub fn status(&mut self, text: impl AsRef<[u8]>) {
        self.write_sanitized_line(b'+', text.as_ref());
    }

    /// `text` starts with the error's code.
    pub fn error(&mut self, text: impl AsRef<[u8]>) {
        let mut text = text.as_ref();
        while let [rest @ .., b'\r' | b'\n'] = text {
            text = rest;
        }
        self.write_sanitized_line(b'-', text);
    }

    #[inline]
    pub fn int(&mut self, number: i64) {
        self.header(b':', number);
    }

    #[inline]
    pub fn count(&mut self, number: usize) {
        self.int(number as i64);
    }

    /// 1 or 0, in both protocols.
    #[inline]
    pub fn flag(&mut self, yes: bool) {
        self.int(yes.into());
    }

    #[inline]
    pub fn bulk(&mut self, bytes: impl AsRef<[u8]>) {
        let bytes = bytes.as_ref();
        if !self.reserve(bytes.len() + 32) {
            return;
        }
        self.bulk_header(bytes.len());
        self.raw(bytes);
        self.raw(b"\r\n");
    }

    #[inline]
    pub fn bulk_header(&mut self, len: usize) {
        self.header(b'$', len as i64);
    }

    #[inline]
    pub fn bulk_or_null(&mut self, bytes: Option<impl AsRef<[u8]>>) {
        match bytes {
            Some(bytes) => self.bulk(bytes),
            None => self.null(),
        }
    }

    pub fn bulk_int(&mut self, number: impl itoa::Integer) {
        self.bulk(itoa::Buffer::new().format(number));
    }

    /// An array of bulk strings.
    pub fn bulks(&mut self, items: impl IntoIterator<Item: AsRef<[u8]>, IntoIter: ExactSizeIterator>) {
        let items = items.into_iter();
        self.array(items.len());
        items.for_each(|item| self.bulk(item));
    }

    #[inline]
    pub fn null(&mut self) {
        if self.resp3 { self.raw(b"_\r\n") } else { self.raw(b"$-1\r\n") }
    }

    pub fn null_array(&mut self) {
        if self.resp3 { self.raw(b"_\r\n") } else { self.raw(b"*-1\r\n") }
    }

    #[inline]
    pub fn array(&mut self, len: usize) {
        if self.reserve(32) {
            self.header(b'*', len as i64);
        }
    }

    pub fn map(&mut self, pairs: usize) {
        if self.resp3 { self.header(b'%', pairs as i64) } else { self.array(pairs * 2) }
    }

    /// Writes a key of a map, for its value to follow.
    pub fn field(&mut self, name: &str) -> &mut Self {
        self.bulk(name);
        self
    }

    pub fn set(&mut self, len: usize) {
        self.header(if self.resp3 { b'~' } else { b'*' }, len as i64);
    }

    pub fn push(&mut self, len: usize) {
        self.header(if self.resp3 { b'>' } else { b'*' }, len as i64);
    }

    pub fn double(&mut self, number: f64) {
        let start = self.len();
        if self.resp3 {
            self.bytes.push(b',');
            float::write_double(&mut self.bytes, number);
        } else {
            float::write_double(&mut self.bytes, number);
            let len = self.len() - start;
            self.prefix(start, |out| out.header(b'$', len as i64));
        }
        self.raw(b"\r\n");
    }

    /// Text for people, such as INFO's.
    pub fn verbatim(&mut self, text: impl AsRef<[u8]>) {
        if !self.resp3 {
            return self.bulk(text);
        }
        self.header(b'=', text.as_ref().len() as i64 + 4);
        self.raw(b"txt:");
        self.raw(text.as_ref());
        self.raw(b"\r\n");
    }

    /// Puts a header before what was written since `start`, for replies whose length is known last.
    pub fn prefix(&mut self, start: usize, header: impl FnOnce(&mut Reply)) {
        let end = self.len();
        header(self);
        let width = self.len() - end;
        self.bytes[start..].rotate_right(width);
    }

    /// An array of the bulk strings that `items` turns out to yield.
    pub fn counted_bulks(&mut self, items: impl Iterator<Item: AsRef<[u8]>>) {
        let start = self.len();
        let len = items.map(|item| self.bulk(item)).count();
        self.prefix(start, |out| out.array(len));
    }
}
