//! The value types.

pub mod hash;
pub mod hyperloglog;
mod ranked;
pub mod set;
pub mod stream;
pub mod zset;

use std::collections::VecDeque;
use std::sync::Arc;

use crate::blob::Blob;
pub use hash::Hash;
pub use set::Set;
pub use stream::Stream;
pub use zset::ZSet;

pub type List = VecDeque<Blob>;

/// Longer strings are shared between snapshots, not copied.
const SHARED_STRING_BYTES: usize = 1024;

/// A key's value. Collections are copied on write, which keeps a clone of the engine cheap.
#[derive(Clone)]
pub enum Object {
    Str(Blob),
    /// A string that is large or has been edited in place.
    Buffer(Arc<Vec<u8>>),
    List(Arc<List>),
    Hash(Arc<Hash>),
    Set(Arc<Set>),
    ZSet(Arc<ZSet>),
    Stream(Arc<Stream>),
}

/// The types that TYPE tells apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    String,
    List,
    Hash,
    Set,
    ZSet,
    Stream,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Kind::String => "string",
            Kind::List => "list",
            Kind::Hash => "hash",
            Kind::Set => "set",
            Kind::ZSet => "zset",
            Kind::Stream => "stream",
        }
    }
}

impl Object {
    #[inline]
    pub fn string(bytes: &[u8]) -> Self {
        if bytes.len() > SHARED_STRING_BYTES { bytes.to_vec().wrap() } else { Object::Str(bytes.into()) }
    }

    pub fn kind(&self) -> Kind {
        match self {
            Object::Str(_) | Object::Buffer(_) => Kind::String,
            Object::List(_) => Kind::List,
            Object::Hash(_) => Kind::Hash,
            Object::Set(_) => Kind::Set,
            Object::ZSet(_) => Kind::ZSet,
            Object::Stream(_) => Kind::Stream,
        }
    }

    /// Whether the key must be deleted because its last element was removed. Strings and streams may be empty.
    pub fn is_empty_collection(&self) -> bool {
        match self {
            Object::List(list) => list.is_empty(),
            Object::Hash(hash) => hash.is_empty(),
            Object::Set(set) => set.is_empty(),
            Object::ZSet(zset) => zset.is_empty(),
            _ => false,
        }
    }

    /// What OBJECT ENCODING reports: the encoding that Redis would use for this value.
    pub fn encoding(&self, config: &crate::config::Config) -> &'static str {
        match self {
            Object::Str(text) if crate::parse::strict_int(text).is_some() => "int",
            Object::Str(text) if text.len() <= 44 => "embstr",
            Object::Str(_) | Object::Buffer(_) => "raw",
            Object::List(list) if config.list_fits_one_node(list) => "listpack",
            Object::List(_) => "quicklist",
            Object::Hash(hash) => hash.encoding(),
            Object::Set(set) => set.encoding(),
            Object::ZSet(zset) => zset.encoding(),
            Object::Stream(_) => "stream",
        }
    }
}

/// A type that a key can be read as.
pub trait View {
    fn view(object: &Object) -> Option<&Self>;
}

/// A type that a key can be created and changed as.
pub trait Edit: Default {
    fn edit(object: &mut Object) -> Option<&mut Self>;
    fn wrap(self) -> Object;
}

impl View for [u8] {
    #[inline]
    fn view(object: &Object) -> Option<&[u8]> {
        match object {
            Object::Str(bytes) => Some(bytes),
            Object::Buffer(bytes) => Some(bytes),
            _ => None,
        }
    }
}

impl Edit for Vec<u8> {
    fn edit(object: &mut Object) -> Option<&mut Self> {
        if let Object::Str(bytes) = object {
            *object = bytes.to_vec().wrap();
        }
        if let Object::Buffer(bytes) = object { Some(Arc::make_mut(bytes)) } else { None }
    }

    fn wrap(self) -> Object {
        Object::Buffer(Arc::new(self))
    }
}

macro_rules! collections {
    ($($name:ident),*) => {$(
        impl View for $name {
            #[inline]
            fn view(object: &Object) -> Option<&Self> {
                if let Object::$name(shared) = object { Some(shared) } else { None }
            }
        }

        impl Edit for $name {
            #[inline]
            fn edit(object: &mut Object) -> Option<&mut Self> {
                if let Object::$name(shared) = object { Some(Arc::make_mut(shared)) } else { None }
            }

            fn wrap(self) -> Object {
                Object::$name(Arc::new(self))
            }
        }
    )*};
}

collections!(List, Hash, Set, ZSet, Stream);
