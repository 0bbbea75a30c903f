//! Keyspace notifications.

use super::Engine;
use super::pubsub::Topic;

/// The classes of `notify-keyspace-events`, as their positions in [`LETTERS`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Class {
    Generic = 0,
    String = 1,
    List = 2,
    Set = 3,
    Hash = 4,
    ZSet = 5,
    Expired = 6,
    Evicted = 7,
    Stream = 8,
    New = 11,
    Overwritten = 12,
    TypeChanged = 13,
    KeyMiss = 16,
}

/// In the order that Redis prints them.
const LETTERS: &[u8] = b"g$lshzxetdanocKEmSTIV";
/// The letter A stands for this many of them.
const ALL_LETTERS: usize = 11;
const ALL: u32 = (1 << ALL_LETTERS) - 1;
const KEYSPACE: u32 = 1 << 14;
const KEYEVENT: u32 = 1 << 15;
const SUBKEYSPACE: u32 = 1 << 17;
const SUBKEYEVENT: u32 = 1 << 18;
const SUBKEYSPACE_ITEM: u32 = 1 << 19;
const SUBKEYSPACE_EVENT: u32 = 1 << 20;
const SUBKEY_CHANNELS: u32 = SUBKEYSPACE | SUBKEYEVENT | SUBKEYSPACE_ITEM | SUBKEYSPACE_EVENT;

#[derive(Clone, Copy, Debug, Default)]
pub struct NotifyFlags(u32);

impl NotifyFlags {
    pub fn parse(text: &str) -> Option<Self> {
        let bit = |letter| LETTERS.iter().position(|&known| known == letter).map(|index| 1 << index);
        text.bytes()
            .try_fold(0, |bits, letter| Some(bits | if letter == b'A' { ALL } else { bit(letter)? }))
            .map(Self)
    }

    /// Whether anything is published about the fields of a hash.
    #[inline]
    pub fn has_subkey_events(self) -> bool {
        self.0 & SUBKEY_CHANNELS != 0 && self.0 >> Class::Hash as u32 & 1 == 1
    }

    pub fn text(self) -> String {
        let (lead, skipped) =
            if self.0 & ALL == ALL { ("A", Class::TypeChanged as usize + 1) } else { ("", 0) };
        let set = LETTERS.iter().enumerate().skip(skipped).filter(|(index, _)| self.0 >> index & 1 == 1);
        lead.chars().chain(set.map(|(_, &letter)| char::from(letter))).collect()
    }
}

impl Engine {
    #[inline]
    pub(crate) fn notify(&mut self, db: usize, key: &[u8], class: Class, event: &str) {
        if self.access_log.is_some() && event == "expire" {
            self.record_deadline(db, key, None);
        }
        if self.config.notify.0 >> class as u32 & 1 == 1 {
            self.publish_event(db, key, event.as_bytes());
        }
    }

    #[cold]
    fn publish_event(&mut self, db: usize, key: &[u8], event: &[u8]) {
        self.publish_in((KEYSPACE, "keyspace"), db, key, event);
        self.publish_in((KEYEVENT, "keyevent"), db, event, key);
    }

    #[cold]
    pub(super) fn publish_fields(&mut self, db: usize, key: &[u8], event: &[u8], fields: &[&[u8]]) {
        let counted = |name: &[u8]| [format!("{}:", name.len()).as_bytes(), name].concat();
        let list = fields.iter().map(|field| counted(field)).collect::<Vec<_>>().join(&b',');
        self.publish_in((SUBKEYSPACE, "subkeyspace"), db, key, &[event, &list].join(&b'|'));
        self.publish_in((SUBKEYEVENT, "subkeyevent"), db, event, &[&counted(key)[..], &list].join(&b'|'));
        // A line break in the key would make this channel's name ambiguous.
        if !key.contains(&b'\n') {
            for field in fields {
                self.publish_in((SUBKEYSPACE_ITEM, "subkeyspaceitem"), db, &[key, field].join(&b'\n'), event);
            }
        }
        self.publish_in((SUBKEYSPACE_EVENT, "subkeyspaceevent"), db, &[event, key].join(&b'|'), &list);
    }

    fn publish_in(&mut self, (flag, space): (u32, &str), db: usize, subject: &[u8], message: &[u8]) {
        if self.config.notify.0 & flag != 0 {
            self.publish(
                Topic::Channel,
                &[format!("__{space}@{db}__:").as_bytes(), subject].concat(),
                message,
            );
        }
    }
}
