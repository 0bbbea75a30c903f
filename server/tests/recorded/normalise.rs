//! Removes from a reply what Redis leaves open: order in hash tables, random picks, and facts about itself.

use std::iter::from_fn;

use super::frame::Frame;

fn items(frame: &mut Frame) -> &mut [Frame] {
    if let Frame::List(_, items) = frame { items } else { &mut [] }
}

/// Sorts a list as runs of `width` items. A map's run is always a key and its value.
fn sort(frame: &mut Frame, width: usize) {
    if let Frame::List(kind, items) = frame {
        let mut runs: Vec<_> =
            items.chunks(if *kind == b'%' { 2 } else { width }).map(<[_]>::to_vec).collect();
        runs.sort();
        *items = runs.concat();
    }
}

/// Keeps only the types and the lengths of lists.
fn keep_shape(frame: &mut Frame) {
    match frame {
        Frame::Text(_, text) | Frame::Line(b',', text) => text.clear(),
        _ => items(frame).iter_mut().for_each(keep_shape),
    }
}

fn blank_fields(frame: &mut Frame, names: &[&str]) {
    for pair in items(frame).chunks_exact_mut(2) {
        if matches!(&pair[0], Frame::Text(_, name) if names.iter().any(|it| it.as_bytes() == name)) {
            pair[1] = Frame::Closed;
        }
    }
}

fn truncate(frame: &mut Frame, len: usize) {
    if let Frame::List(_, items) = frame {
        items.truncate(len);
    }
}

/// Keeps a command's name, arity, flags, key positions, ACL categories and key specifications, without their notes.
pub fn keep_command_basics(description: &mut Frame) {
    truncate(description, 9);
    if let [basics @ .., tips, specs] = items(description) {
        basics.iter_mut().for_each(|names| sort(names, 1));
        truncate(tips, 0);
        for spec in items(specs) {
            if let Frame::List(_, fields) = spec
                && fields[0].to_string().contains("notes")
            {
                fields.drain(..2);
            }
        }
    }
}

const CLIENT_FIELDS: [&str; 11] =
    ["name", "db", "sub", "psub", "ssub", "watch", "cmd", "user", "resp", "lib-name", "lib-ver"];

fn is_compared_counter(name: &str) -> bool {
    // CONFIG GET is how the comparison waits for Redis. docs/differences.md has the other two commands.
    !["cmdstat_config|get", "cmdstat_client|unblock", "cmdstat_wait", "expired_keys_active"].contains(&name)
        && !name.contains("_distrib_")
        && "cmdstat_ errorstat_ db blocked_clients pubsub total_error tracking_clients expired_keys keyspace_"
            .split(' ')
            .any(|start| name.starts_with(start))
}

/// Keeps the matching fields of a report, sorted, and without their timings.
fn keep_fields(frame: &mut Frame, between: &str, after_name: char, predicate: impl Fn(&str) -> bool) {
    if let Frame::Text(_, text) = frame {
        let report = String::from_utf8_lossy(text);
        let fields = report
            .split(between)
            .filter(|field| field.split_once(after_name).is_some_and(|(name, _)| predicate(name)));
        let untimed = |part: &&str| {
            !["usec", "avg_ttl", "slowlog", "subexpiry"].iter().any(|start| part.starts_with(start))
        };
        let mut fields: Vec<_> =
            fields.map(|field| field.split(',').filter(untimed).collect::<Vec<_>>().join(",")).collect();
        fields.sort();
        *text = fields.join(" ").into();
    }
}

/// A line of MONITOR has a time, an address and perhaps a client's id, which the two servers do not share.
pub fn strip_monitor_source(frame: &mut Frame) {
    if let Frame::List(_, parts) = frame {
        parts.iter_mut().for_each(strip_monitor_source);
    }
    if let Frame::Line(b'+', line) = frame
        && line.starts_with(b"1893")
        && let Some(end) = line.iter().position(|&byte| byte == b']')
    {
        let source: Vec<_> = line[..end].split(|&byte| byte == b' ').collect();
        let mut args: Vec<_> = line[end..].split(|&byte| byte == b' ').collect();
        for index in 1..args.len() {
            if matches!(args[index - 1], b"\"UNBLOCK\"" | b"\"ID\"" | b"\"REDIRECT\"") {
                args[index] = b"";
            }
        }
        *line = [source[1], if source[2] == b"lua" { b" lua" } else { b"" }, &args.join(&b' ')].concat();
        // Redis shows the password of a HELLO that fails early, and we never do.
        if let Some(index) = line.windows(7).position(|arg| arg == b"\"HELLO\"") {
            line.truncate(index);
        }
    }
}

/// Whether this is a line of MONITOR, as [`strip_monitor_source`] leaves it.
pub fn is_monitored(frame: &Frame) -> bool {
    matches!(frame, Frame::Line(b'+', line) if line.starts_with(b"["))
}

/// The servers number their clients differently, so a redirect keeps only its sign.
fn blank_client_id(frame: &mut Frame) {
    if let Frame::Line(b':', number) = frame
        && matches!(number[0], b'1'..=b'9')
    {
        number.clear();
    }
}

/// Whether both carry one message, for two patterns. Redis tries patterns in no fixed order.
pub fn is_same_publication(one: &Frame, other: &Frame) -> bool {
    matches!((one, other), (Frame::List(_, one), Frame::List(_, other))
        if one.len() == 4 && one[0].to_string() == "\"pmessage\"" && other.get(2..) == one.get(2..))
}

/// Takes `keyspace_hits` out of a normalised INFO, and when consumers were last seen out of XINFO STREAM.
pub fn strip_polling(frame: &mut Frame) {
    blank_fields(frame, &["seen-time"]);
    items(frame).iter_mut().for_each(strip_polling);
    if matches!(frame, Frame::Text(_, text) if text.starts_with(b"blocked_clients:")) {
        keep_fields(frame, " ", ':', |name| name != "keyspace_hits");
    }
}

pub fn strip_producers(frame: &mut Frame) {
    blank_fields(frame, &["pids-tracked"]);
    items(frame).iter_mut().for_each(strip_producers);
}

pub fn strip_broken_redirect(frame: &mut Frame) {
    if let Frame::List(b'>', parts) = frame
        && let [_, id] = &mut parts[..]
    {
        blank_client_id(id);
    }
}

/// `command` is in upper case.
pub fn normalise(command: &[Vec<u8>], reply: &mut Frame) {
    let has = |token: &str| command.iter().any(|arg| arg == token.as_bytes());
    match str::from_utf8(&command[0]).unwrap_or_default() {
        "KEYS" | "SMEMBERS" | "SINTER" | "SUNION" | "SDIFF" | "SPOP" | "HKEYS" | "HVALS" => sort(reply, 1),
        "PUBSUB" if has("CHANNELS") || has("SHARDCHANNELS") => sort(reply, 1),
        "HGETALL" => sort(reply, 2),
        name @ ("SCAN" | "SSCAN" | "HSCAN" | "ZSCAN") => {
            let width = if name == "ZSCAN" || name == "HSCAN" && !has("NOVALUES") { 2 } else { 1 };
            items(reply).iter_mut().for_each(|found| sort(found, width));
        }
        "RANDOMKEY" | "SRANDMEMBER" | "HRANDFIELD" | "ZRANDMEMBER" | "TIME" => keep_shape(reply),
        // With no names given, these confirm each subscription in the order of a hash table.
        "UNSUBSCRIBE" | "PUNSUBSCRIBE" | "SUNSUBSCRIBE" if command.len() == 1 => keep_shape(reply),
        "INFO" => keep_fields(reply, "\r\n", ':', is_compared_counter),
        "CLIENT" if has("INFO") || has("LIST") => {
            keep_fields(reply, " ", '=', |name| CLIENT_FIELDS.contains(&name))
        }
        "CLIENT" | "COMMAND"
            if matches!(reply, Frame::Line(b':', _)) && (command[1] == b"ID" || has("COUNT")) =>
        {
            *reply = Frame::Line(b':', Vec::new());
        }
        "CLIENT" if has("GETREDIR") => blank_client_id(reply),
        "CLIENT" if has("TRACKINGINFO") => items(reply).iter_mut().for_each(blank_client_id),
        "MEMORY" if matches!(reply, Frame::Line(b':', _)) => *reply = Frame::Line(b':', Vec::new()),
        "ACL" if has("LOG") => {
            items(reply).iter_mut().for_each(|entry| blank_fields(entry, &["client-info", "entry-id"]))
        }
        // Redis compresses long strings, and this server does not.
        "DUMP" => {
            if let Frame::Text(_, payload) = reply {
                payload.truncate(1);
            }
        }
        "ACL" if has("CAT") => sort(reply, 1),
        // Each key's flags are a set.
        "COMMAND" if has("GETKEYSANDFLAGS") => {
            items(reply).iter_mut().flat_map(items).for_each(|flags| sort(flags, 1))
        }
        "COMMAND" if has("LIST") => sort(reply, 1),
        "COMMAND" if has("INFO") => items(reply).iter_mut().for_each(keep_command_basics),
        _ if command.get(1).is_some_and(|token| token == b"HELP") => truncate(reply, 1),
        // These encodings depend on how a value came about, which we do not track.
        "OBJECT" => match reply {
            Frame::Text(_, name) if name == b"listpackex" => *name = b"listpack".into(),
            Frame::Text(_, name) if matches!(&name[..], b"int" | b"embstr") => *name = b"raw".into(),
            _ => {}
        },
        "ROLE" => truncate(reply, 1),
        "HELLO" => blank_fields(reply, &["id", "modules"]),
        "XINFO" => blank_fields(reply, &["radix-tree-nodes"]),
        _ => {}
    }
}

/// Pairs what a connection received after EXEC with the commands that it had queued. A monitor's lines, and several
/// confirmations of one command, push the later replies out of EXEC's array.
pub fn normalise_transaction<'a>(queued: &[Vec<Vec<u8>>], mut frames: impl Iterator<Item = &'a mut Frame>) {
    let Some(array) = frames.find(|frame| matches!(frame, Frame::List(b'*', _))) else { return };
    let mut replies = items(array).iter_mut().chain(frames).filter(|frame| !is_monitored(frame)).peekable();
    for command in queued {
        let confirms = |frame: &&mut Frame| {
            matches!(frame, Frame::List(_, parts)
                if matches!(parts.first(), Some(Frame::Text(_, kind)) if kind.eq_ignore_ascii_case(&command[0])))
        };
        replies.next().into_iter().for_each(|reply| normalise(command, reply));
        if command[0].ends_with(b"SUBSCRIBE") {
            // Each name is confirmed, or with no names each subscription.
            let more = command.len().checked_sub(2).unwrap_or(usize::MAX);
            from_fn(|| replies.next_if(confirms)).take(more).for_each(|reply| normalise(command, reply));
        }
    }
}

/// Whether `command`, in upper case, would meet a difference that docs/differences.md lists.
pub fn is_known_difference(command: &[Vec<u8>]) -> bool {
    let has = |token: &str| command.iter().any(|arg| arg == token.as_bytes());
    let bad_digest = |pair: &[Vec<u8>]| matches!(&pair[0][..], b"IFDEQ" | b"IFDNE") && pair[1].len() != 16;
    let may_be_past = |pair: &[Vec<u8>]| pair[0].ends_with(b"XAT") && !pair[1].starts_with(b"1893556");
    match &command[0][..] {
        b"SET" => has("GET") && command.windows(2).any(bad_digest),
        b"LSET" => command.get(2).is_some_and(|index| index.len() >= "4294967296".len()),
        // In a transaction, Redis leaves the error out of the reply. The recorded cases have wrong logins.
        // And MONITOR shows the words of an AUTH that has too many.
        b"AUTH" => command.len() > 3 || command.len() == 3 && !matches!(&command[1][..], b"DEFAULT" | b"U"),
        b"HELLO" => command.windows(2).any(|pair| pair[0] == b"AUTH" && pair[1] != b"DEFAULT"),
        b"FUNCTION" => has("LIST") && command.iter().any(|token| token.ends_with(b"\r\n")),
        b"MSETEX" => command.windows(2).any(may_be_past),
        // Items of equal weight come in no fixed order.
        b"SORT" | b"SORT_RO" => has("ALPHA") && has("BY") && !has("NOSORT"),
        _ => false,
    }
}

/// Whether it would meet one when `connection` queues it after MULTI.
pub fn differs_in_transaction(command: &[Vec<u8>], connection: usize) -> bool {
    let has = |token: &str| command.iter().any(|arg| arg == token.as_bytes());
    let kills_itself = has("SKIPME") && has("NO") && has(&format!("ID{connection}"));
    kills_itself || has("AUTH") && has("U") || has("TRACKING") || has("REPLY") || has("REFCOUNT")
}
