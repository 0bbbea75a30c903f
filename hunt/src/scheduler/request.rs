//! Descriptions of a scheduled request and of its response. No field contains a credential.

use std::collections::HashMap;
use std::sync::Arc;

use redouble_server::access::{DbKey, SetDeadline, WriteCommand};
use redouble_server::{CommandClass, CommandInfo, Value, redact_args, redact_reply};
use redouble_sim::report::StepKind;
use redouble_sim::report::text::{format_command, format_excerpt};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::backend::{RequestSummary, redact_urls};
use crate::pattern::{mask_variable_parts, shorten_ids};

const MAX_SCRIPT_ARGS: usize = 7;
const MAX_CACHED_PATTERNS: usize = 10_000;

/// Patterns by the hash of a command's name and key.
pub type PatternCache = HashMap<u64, Arc<str>>;

#[derive(Debug)]
enum Content {
    Command(Vec<Vec<u8>>),
    Transaction(Vec<Arc<Request>>),
    Text(String),
}

#[derive(Debug)]
pub struct Request {
    pub kind: StepKind,
    /// The request without numbers and tokens: the location in the worker's code, as nearly as can be told.
    pub pattern: Arc<str>,
    /// A hash of what is asked of which key, without the other arguments.
    pub subject_hash: u64,
    /// A hash of the whole request.
    pub content_hash: u64,
    /// Whether it runs several commands, as libraries do for their bookkeeping.
    pub is_compound: bool,
    /// Whether traces of release 0.1.0 leave it out of their choices.
    pub is_administrative: bool,
    content: Content,
}

impl Request {
    /// Describes a Redis command whose encoded form is `bytes`.
    pub fn from_command(args: &[&[u8]], bytes: &[u8], patterns: &mut PatternCache) -> Self {
        let command = CommandInfo::of(args);
        let class = command.map(CommandInfo::class);
        let keys = command.map(|command| command.keys(args)).unwrap_or_default();
        let mut verb = String::from_utf8_lossy(args.first().unwrap_or(&&b""[..])).to_uppercase();
        // Some clients shuffle the queues that they wait on.
        let key =
            if verb.ends_with("POP") { keys.iter().min() } else { keys.first() }.copied().unwrap_or_default();
        let is_script = class == Some(CommandClass::Script) && args.len() > 1;
        if is_script && !verb.ends_with("_RO") {
            verb += &format!(" {:06x}", xxh3_64(args[1]) >> 40);
        }
        let subject_hash = xxh3_64_with_seed(key, xxh3_64(verb.as_bytes()));
        if patterns.len() > MAX_CACHED_PATTERNS {
            patterns.clear();
        }
        let create_pattern =
            || format!("{verb} {}", mask_variable_parts(&redact_url_bytes(key))).trim_end().into();
        Self {
            kind: StepKind::Redis,
            pattern: patterns.entry(subject_hash).or_insert_with(create_pattern).clone(),
            subject_hash,
            content_hash: xxh3_64(bytes),
            is_compound: is_script,
            is_administrative: matches!(
                class,
                Some(CommandClass::Admin | CommandClass::ScriptManagement | CommandClass::Unimplemented)
            ),
            content: Content::Command(
                redact_args(args).iter().map(|arg| arg[..arg.len().min(400)].to_vec()).collect(),
            ),
        }
    }

    /// One request that stands for everything from MULTI to EXEC.
    pub fn from_transaction(queued: Vec<Arc<Self>>) -> Self {
        let combine = |get_hash: fn(&Self) -> u64| {
            queued.iter().fold(1, |hash, request| xxh3_64_with_seed(&get_hash(request).to_le_bytes(), hash))
        };
        Self {
            kind: StepKind::Redis,
            pattern: format_transaction(queued.iter().map(|request| request.pattern.to_string())).into(),
            subject_hash: combine(|request| request.subject_hash),
            content_hash: combine(|request| request.content_hash),
            is_compound: true,
            is_administrative: false,
            content: Content::Transaction(queued),
        }
    }

    pub fn from_summary(summary: &RequestSummary) -> Self {
        Self {
            kind: summary.kind,
            pattern: summary.pattern.as_str().into(),
            subject_hash: xxh3_64(summary.pattern.as_bytes()),
            content_hash: xxh3_64(summary.text.as_bytes()),
            is_compound: false,
            is_administrative: false,
            content: Content::Text(summary.text.clone()),
        }
    }

    pub fn format_text(&self) -> String {
        match &self.content {
            // A library's script has many keys and arguments, and its writes say more than they do.
            Content::Command(args) if self.is_compound && args.len() > MAX_SCRIPT_ARGS => {
                format!("{} (and {} more)", format_short_command(&args[..4]), args.len() - 4)
            }
            Content::Command(args) => format_short_command(args),
            Content::Transaction(queued) => {
                format_transaction(queued.iter().map(|request| request.format_text()))
            }
            Content::Text(text) => text.clone(),
        }
    }

    fn redact_reply(&self, reply: &mut Value) {
        match (&self.content, reply) {
            (Content::Command(args), reply) => {
                redact_reply(&args.iter().map(Vec::as_slice).collect::<Vec<_>>(), reply)
            }
            (Content::Transaction(queued), Value::Array(replies)) => {
                queued.iter().zip(replies).for_each(|(request, reply)| request.redact_reply(reply));
            }
            _ => {}
        }
    }
}

fn redact_url_bytes(bytes: &[u8]) -> Vec<u8> {
    str::from_utf8(bytes).map_or_else(|_| bytes.to_vec(), |text| redact_urls(text).into_bytes())
}

fn format_short_command(args: &[impl AsRef<[u8]>]) -> String {
    format_command(&args.iter().map(|arg| shorten_ids(&redact_url_bytes(arg.as_ref()))).collect::<Vec<_>>())
}

fn format_transaction(parts: impl Iterator<Item = String>) -> String {
    format!("MULTI {}; EXEC", format_excerpt(parts.take(100).collect::<Vec<_>>().join("; ").as_bytes(), 160))
}

#[derive(Debug, Default)]
pub struct Response {
    /// The RESP reply, or for any other protocol a summary.
    pub content: Vec<u8>,
    /// Whether it wrote, even if the data is as before, or published a message that someone received.
    pub has_written: bool,
    /// Whether the data may differ afterwards.
    pub has_changed_data: bool,
    /// Whether a disconnect would still undo the change.
    pub is_in_transaction: bool,
    pub was_blocked: bool,
    pub read_keys: Vec<DbKey>,
    pub changed_keys: Vec<DbKey>,
    pub write_commands: Vec<WriteCommand>,
    pub deadlines: Vec<SetDeadline>,
    /// The changed keys that do not exist afterwards, and those that are strings.
    pub deleted_keys: Vec<DbKey>,
    pub string_keys: Vec<DbKey>,
}

impl Response {
    fn decode(&self, request: &Request) -> Option<Value> {
        let mut reply = Value::decode(&self.content).filter(|_| request.kind == StepKind::Redis)?.0;
        request.redact_reply(&mut reply);
        Some(reply)
    }

    pub fn format_text(&self, request: &Request) -> String {
        match self.decode(request) {
            Some(reply) => format_excerpt(
                &shorten_ids(redact_urls(&reply.to_string()).replace("\\\"", "\"").as_bytes()),
                100,
            ),
            None => String::from_utf8_lossy(&self.content).into_owned(),
        }
    }

    /// Whether the reply is OK, zero, null, or a collection of those.
    pub fn is_empty(&self, request: &Request) -> bool {
        fn is_empty(value: &Value) -> bool {
            value.is_null()
                || value.as_int() == Some(0)
                || matches!(value.as_str(), Some("OK" | "0-0"))
                || value.as_array().is_some_and(|items| items.iter().all(is_empty))
        }
        self.decode(request).is_some_and(|reply| is_empty(&reply))
    }

    /// The commands that wrote inside a script.
    pub fn format_script_writes(&self, request: &Request) -> Option<String> {
        let is_script = request.is_compound && matches!(request.content, Content::Command(_));
        let format_write = |write: &WriteCommand| {
            format_short_command(&redact_args(&write.args.iter().map(Vec::as_slice).collect::<Vec<_>>()))
        };
        let writes: Vec<String> = self.write_commands.iter().take(20).map(format_write).collect();
        (is_script && !writes.is_empty()).then(|| format_excerpt(writes.join("; ").as_bytes(), 200))
    }
}
