//! Redis's RDB format: the payloads of DUMP and RESTORE, and whole files.

mod listpack;
mod reader;
mod stream;
mod writer;

use crc::{CRC_64_REDIS, Crc, Table};

pub use reader::{Reader, read_file};
pub use writer::{Writer, write_file};

/// The version that Redis 8.8 writes. Older ones are read too.
const VERSION: u16 = 14;
static CHECKSUM: Crc<u64, Table<16>> = Crc::<u64, Table<16>>::new(&CRC_64_REDIS);

/// Why bytes are not valid RDB.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct FormatError(&'static str);

type Parsed<T> = Result<T, FormatError>;

const TRUNCATED: FormatError = FormatError("the data ends too early");

/// The byte before a value, which gives its type and encoding.
mod value_type {
    pub const STRING: u8 = 0;
    pub const LIST: u8 = 1;
    pub const SET: u8 = 2;
    pub const HASH: u8 = 4;
    pub const ZSET: u8 = 5;
    pub const LIST_ZIPLIST: u8 = 10;
    pub const SET_INTSET: u8 = 11;
    pub const ZSET_ZIPLIST: u8 = 12;
    pub const HASH_ZIPLIST: u8 = 13;
    pub const LIST_OF_ZIPLISTS: u8 = 14;
    pub const STREAM_V1: u8 = 15;
    pub const HASH_LISTPACK: u8 = 16;
    pub const ZSET_LISTPACK: u8 = 17;
    pub const LIST_OF_LISTPACKS: u8 = 18;
    /// Adds the first ID, the highest deleted ID and the counts of added and read entries.
    pub const STREAM_V2: u8 = 19;
    pub const SET_LISTPACK: u8 = 20;
    /// Adds each consumer's active time.
    pub const STREAM_V3: u8 = 21;
    pub const HASH_WITH_DEADLINES: u8 = 24;
    pub const HASH_LISTPACK_WITH_DEADLINES: u8 = 25;
    /// Adds idempotent producers.
    pub const STREAM_V4: u8 = 26;
    /// Adds the pending entries that XNACK released.
    pub const STREAM_V5: u8 = 27;
}

/// The bytes of a file that are not a value's type.
mod opcode {
    pub const SLOT_INFO: u8 = 0xf4;
    pub const FUNCTION: u8 = 0xf5;
    pub const IDLE_TIME: u8 = 0xf8;
    pub const FREQUENCY: u8 = 0xf9;
    pub const AUXILIARY_FIELD: u8 = 0xfa;
    pub const TABLE_SIZES: u8 = 0xfb;
    pub const DEADLINE_MS: u8 = 0xfc;
    pub const DEADLINE_SECONDS: u8 = 0xfd;
    pub const SELECT_DB: u8 = 0xfe;
    pub const END: u8 = 0xff;
}

/// The containers of a list's nodes.
const PLAIN_NODE: u64 = 1;
const PACKED_NODE: u64 = 2;

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::config::Config;
    use crate::{Engine, Peer};

    fn build_engine() -> Engine {
        let (mut engine, long) = (Engine::new(1), "x".repeat(70));
        let client = engine.connect(Peer::default());
        engine.set_time(1000);
        for request in format!(
            "SET s 1 PX 9;RPUSH l a -5 70000 {long};SADD i 1 70000;SADD e a;SADD f {long};ZADD z 1.5 a;ZADD y 2 {long};\
             HSET h a b;HSETEX g PX 9 FIELDS 1 a b;HSETEX k PX 9 FIELDS 1 a {long};XADD x IDMP p m * f v;XADD x * g w;\
             XGROUP CREATE x g 0;XREADGROUP GROUP g c STREAMS x >;XNACK x g FAIL IDS 1 1000-0;SELECT 3;SET s {long}"
        ).split(';') {
            engine.execute(client, &request.split(' ').map(str::as_bytes).collect::<Vec<_>>());
        }
        assert!(!engine.output(client).windows(3).any(|bytes| bytes == b"\r\n-"));
        engine.disconnect(client);
        engine
    }

    #[test]
    fn a_file_round_trips_and_any_truncation_or_changed_byte_is_refused() {
        let bytes = write_file(&build_engine());
        let mut engine = Engine::new(1);
        engine.set_time(1000);
        engine.load_rdb(&bytes).unwrap();
        assert_eq!(engine.list_deadlines().len(), 3);
        assert_eq!(write_file(&engine), bytes);
        for index in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[index] ^= 0x10;
            assert!(
                engine.load_rdb(&bytes[..index]).is_err() && engine.load_rdb(&changed).is_err(),
                "{index}"
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 4000, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_damaged_value_is_refused_or_can_be_written_again(key_index in 0..11_usize, edits: [(prop::sample::Index, u8); 2]) {
            thread_local!(static ENGINE: Engine = build_engine());
            let mut writer = Writer::default();
            ENGINE.with(|engine| writer.write_typed_value(None, &engine.dbs[0].keys().get_index(key_index).1.object));
            for (index, byte) in edits {
                *index.get_mut(&mut writer.bytes) = byte;
            }
            let payload = writer.into_payload();
            if let Ok(object) = Reader::from_payload(&payload).unwrap().read_typed_value(&Config::default()) {
                Writer::default().write_typed_value(None, &object);
            }
        }
    }
}
