//! Real Redis as the oracle.

mod comparison;
#[path = "../../../server/tests/recorded/conversation.rs"]
mod conversation;
mod formats;
#[path = "../../../server/tests/recorded/frame.rs"]
mod frame;
#[path = "../../../server/tests/recorded/generated.rs"]
mod generated;
mod grammar;
#[path = "../../../server/tests/recorded/normalise.rs"]
mod normalise;
mod recording;
mod redis;
#[path = "../../../server/tests/recorded/server.rs"]
mod server;
mod table;
mod versions;

use redis::Redis;

const RECORDINGS_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/server/tests/recorded");

/// With `RECORD=1`, first writes Redis's replies into the files.
#[test]
fn redis_gives_the_recorded_replies() {
    for file in conversation::list_case_files().iter().filter(|_| std::env::var_os("RECORD").is_some()) {
        let lines = conversation::replay(&mut Redis::start(), &std::fs::read_to_string(file).unwrap());
        std::fs::write(file, lines.join("\n") + "\n").unwrap();
    }
    conversation::assert_all_match(Redis::start);
}
