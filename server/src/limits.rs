//! Limits that no configuration parameter moves. docs/limits.md states them.

/// An inline command, or the header line of an argument.
pub const MAX_LINE_BYTES: usize = 64 * 1024;
/// The reply to SRANDMEMBER, HRANDFIELD or ZRANDMEMBER with a negative count.
pub const MAX_SAMPLE_BYTES: usize = 512 * 1024 * 1024;
/// The journal keeps its newest entries within both of these.
pub const MAX_JOURNAL_ENTRIES: usize = 100_000;
pub const MAX_JOURNAL_BYTES: usize = 64 * 1024 * 1024;
/// Where no client can send SCRIPT KILL, a script ends after this many Lua instructions.
pub const MAX_UNSUPERVISED_SCRIPT_INSTRUCTIONS: u64 = 1_000_000_000;
/// All that a script holds in Lua, and each string or reply that it builds.
pub const MAX_SCRIPT_BYTES: usize = 512 * 1024 * 1024;
/// Tables within tables: in a script's result, in JSON and in MessagePack.
pub const MAX_SCRIPT_NESTING: usize = 1000;
/// The highest value of `databases`.
pub const MAX_DATABASES: usize = 65_536;
/// A client's further commands wait while this much of its output is unread.
pub const MAX_UNREAD_BYTES: usize = 256 * 1024 * 1024;
/// What an unauthenticated client may have buffered.
pub const MAX_UNAUTHENTICATED_BYTES: usize = 1024 * 1024;
