//! The byte string that keys, members and values are stored as.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;

const INLINE: usize = 22;

/// An immutable byte string of 24 bytes. Most keys and tokens fit inline and need no allocation.
#[derive(Clone)]
pub enum Blob {
    Inline { len: u8, bytes: [u8; INLINE] },
    Heap(Box<[u8]>),
}

impl Blob {
    pub fn of_int(number: i64) -> Self {
        itoa::Buffer::new().format(number).as_bytes().into()
    }
}

impl Default for Blob {
    fn default() -> Self {
        Blob::Inline { len: 0, bytes: [0; INLINE] }
    }
}

impl From<&[u8]> for Blob {
    #[inline]
    fn from(source: &[u8]) -> Self {
        if source.len() > INLINE {
            return Blob::Heap(source.into());
        }
        let mut bytes = [0; INLINE];
        bytes[..source.len()].copy_from_slice(source);
        Blob::Inline { len: source.len() as u8, bytes }
    }
}

impl Deref for Blob {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Blob::Inline { len, bytes } => &bytes[..usize::from(*len)],
            Blob::Heap(bytes) => bytes,
        }
    }
}

impl Borrow<[u8]> for Blob {
    fn borrow(&self) -> &[u8] {
        self
    }
}

impl AsRef<[u8]> for Blob {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl PartialEq for Blob {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Blob {}

impl PartialOrd for Blob {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Blob {
    fn cmp(&self, other: &Self) -> Ordering {
        (**self).cmp(other)
    }
}

impl Hash for Blob {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (**self).hash(state);
    }
}

impl fmt::Debug for Blob {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "\"{}\"", self.escape_ascii())
    }
}

/// Copies arguments that must outlive the read buffer.
pub fn copy_args(args: &[&[u8]]) -> Vec<Blob> {
    args.iter().map(|&arg| arg.into()).collect()
}

/// Passes stored arguments to `run` as slices.
#[inline]
pub fn with_borrowed_args<T>(args: &[Blob], run: impl FnOnce(&[&[u8]]) -> T) -> T {
    with_slices(args.iter().map(|arg| &**arg), run)
}

/// Gathers arguments into the slice that the engine takes, on the stack when they are few.
#[inline]
pub fn with_slices<'a, T>(
    args: impl ExactSizeIterator<Item = &'a [u8]>,
    run: impl FnOnce(&[&[u8]]) -> T,
) -> T {
    let (mut few, len): ([&[u8]; 12], _) = ([&[]; 12], args.len());
    let many: Vec<&[u8]>;
    run(if len <= few.len() {
        few.iter_mut().zip(args).for_each(|(slot, arg)| *slot = arg);
        &few[..len]
    } else {
        many = args.collect();
        &many
    })
}
