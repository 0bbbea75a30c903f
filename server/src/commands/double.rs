//! DOUBLE: the controls that a test has over the server.

use super::prelude::*;
use crate::control::rules::{Action, CommandFilter, Rule};
use crate::control::{FORMS, WaitState, usage};
use crate::deployment::node::Request;
use crate::engine::Engine;
use crate::engine::blocking::{BlockReason, Timebase};

const FLAGS: u32 = CONTROL | ADMIN | NOSCRIPT | NO_MULTI;

pub const COMMANDS: &[Command] = &[
    Command::new("double|clock", -3, FLAGS, Keys::None, clock),
    Command::new("double|fault", -3, FLAGS, Keys::None, fault),
    Command::new("double|release", 3, FLAGS, Keys::None, release),
    Command::new("double|wait", 5, FLAGS | BLOCKING, Keys::None, wait),
    Command::new("double|outage", 3, FLAGS, Keys::None, outage),
    Command::new("double|save", 3, FLAGS, Keys::None, save),
    Command::new("double|restore", 3, FLAGS, Keys::None, restore),
    Command::new("double|reset", 2, FLAGS, Keys::None, reset),
    Command::new("double|journal", -3, FLAGS, Keys::None, journal),
    Command::new("double|node", -3, FLAGS, Keys::None, super::nodes::control_node),
    Command::new("double|slot", -4, FLAGS, Keys::None, super::nodes::control_slot),
    Command::new("double|help", 2, FLAGS, Keys::None, help),
];

/// The end of the year 3999, which keeps all sums of times far from overflow.
const LATEST_TIME: u64 = 64_060_588_799_999;

pub fn make_usage_error(cx: &Context) -> CommandError {
    usage(cx.command).unwrap_or(SYNTAX)
}

fn number(cx: &Context, text: &[u8]) -> CommandResult<u64> {
    let number = parse::strict_int(text).and_then(|number| u64::try_from(number).ok());
    number.filter(|&number| number <= LATEST_TIME).ok_or_else(|| make_usage_error(cx))
}

fn clock(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let (now, frozen) = (cx.now(), cx.engine.clock.frozen);
    let (time, frozen) = match (&*keyword(args[0]), &args[1..]) {
        (b"freeze", []) => (now, true),
        (b"resume", []) => (now, false),
        (b"advance", [ms]) => (now + number(cx, ms)?, frozen),
        (b"skip", [] | [_]) => return skip_idle_time(cx, args.get(1).copied(), out),
        (b"set", [time]) => (number(cx, time)?, frozen),
        _ => return Err(make_usage_error(cx)),
    };
    if time > LATEST_TIME {
        return Err("ERR the clock cannot go past the year 3999".into());
    }
    (cx.engine.clock.frozen, cx.engine.clock.micros) = (frozen, 0);
    cx.engine.set_server_time(time);
    if cx.engine.node.is_some() {
        return cx.submit_request(Request::ShareClock);
    }
    out.ok();
    Ok(())
}

/// Advances a running clock to its next timer, by at most `limit`. With no limit, only a blocked client moves it.
fn skip_idle_time(cx: &mut Context, limit: Option<&[u8]>, out: &mut Reply) -> CommandResult {
    let limit_ms = limit.map(|limit| number(cx, limit)).transpose()?;
    if cx.engine.node.is_some() {
        return cx.submit_request(Request::SkipIdleTime { limit_ms });
    }
    let time = find_skip_target(std::slice::from_ref(cx.engine), None, limit_ms);
    cx.engine.set_server_time(time);
    out.int(time as i64);
    Ok(())
}

/// The time to which DOUBLE CLOCK SKIP moves `engines`, which share a clock. `failure_deadline` counts as a timeout.
pub fn find_skip_target(engines: &[Engine], failure_deadline: Option<u64>, limit_ms: Option<u64>) -> u64 {
    let clock = engines[0].clock;
    let has_timer = |timebase| engines.iter().any(|engine| engine.blocking.next_timer(timebase).is_some());
    let has_timeout = has_timer(Timebase::Server) || failure_deadline.is_some();
    // A command that a DELAY rule holds is answered in real time.
    let is_waiting = clock.frozen || has_timer(Timebase::Real);
    let deadlines = engines.iter().filter_map(Engine::next_deadline).chain(failure_deadline);
    let timer_ms = deadlines.min().map(|due| due.saturating_sub(clock.real));
    let skipped_ms = match limit_ms {
        _ if is_waiting => 0,
        Some(limit_ms) => timer_ms.map_or(limit_ms, |timer_ms| timer_ms.min(limit_ms)),
        None => timer_ms.filter(|_| has_timeout).unwrap_or(0),
    };
    (clock.now + skipped_ms).min(LATEST_TIME)
}

fn fault(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    match (&*keyword(args[0]), &args[1..]) {
        (b"add", tokens) => {
            let rule = parse_rule(cx, tokens)
                .map_err(|error| if error == SYNTAX { make_usage_error(cx) } else { error })?;
            out.int(cx.engine.controls().rules.add(rule) as i64);
        }
        (b"list", []) => {
            let rules = cx.engine.controls().rules.list_all();
            out.array(rules.len());
            rules.iter().for_each(|rule| describe(rule, out));
        }
        // The commands that a removed rule holds resume, since nothing could release them later.
        (b"del", [id]) => {
            let id = number(cx, id)?;
            cx.engine.resume_where(|reason| *reason == BlockReason::Held(id));
            out.flag(cx.engine.controls().rules.remove(id));
        }
        (b"clear", []) => {
            cx.engine.resume_where(|reason| matches!(reason, BlockReason::Held(_)));
            cx.engine.controls().rules.clear();
            out.ok();
        }
        _ => return Err(make_usage_error(cx)),
    }
    Ok(())
}

fn parse_rule(cx: &Context, args: &[&[u8]]) -> CommandResult<Rule> {
    let mut options = Options(args);
    let action = match &*keyword(options.value()?) {
        b"error" => match options.value()? {
            [] | [b'-'] => return Err(SYNTAX),
            [b'-', text @ ..] | text => Action::Error(CommandError::join(&[text])),
        },
        b"delay" => Action::Delay(number(cx, options.value()?)?),
        b"drop-request" => Action::DropRequest,
        b"drop-reply" => Action::DropReply,
        b"hold" => Action::Hold,
        _ => return Err(SYNTAX),
    };
    let mut rule =
        Rule { id: 0, action, command: None, key: None, client: None, skip: 0, times: None, fired: 0 };
    while let Some(option) = options.next() {
        match (&*keyword(option), options.value()?) {
            (b"command", name) if rule.command.is_none() => {
                rule.command = Some(parse_command_filter(cx, name)?)
            }
            (b"key", pattern) if rule.key.is_none() => rule.key = Some(pattern.into()),
            (b"client", name) if rule.client.is_none() => rule.client = Some(name.into()),
            (b"skip", count) if rule.skip == 0 => rule.skip = number(cx, count)?,
            (b"times", count) if rule.times.is_none() && count != b"0" => {
                rule.times = Some(number(cx, count)?)
            }
            _ => return Err(SYNTAX),
        }
    }
    Ok(rule)
}

/// A rule for a misspelt command would never fire, and its test would pass without testing anything.
fn parse_command_filter(cx: &Context, name: &[u8]) -> CommandResult<CommandFilter> {
    let piped: Vec<u8> = name.iter().map(|&byte| if byte == b' ' { b'|' } else { byte }).collect();
    let filter = match name.strip_prefix(b"@") {
        Some(category) => super::Category::find(category).map(CommandFilter::Category),
        None => {
            super::find(&piped).filter(|command| !command.name.starts_with("double")).map(CommandFilter::Name)
        }
    };
    filter.ok_or_else(|| {
        let form = make_usage_error(cx);
        CommandError::join(&[
            b"ERR no rule can match the command '",
            name,
            b"';",
            &form.text()["ERR".len()..],
        ])
    })
}

fn describe(rule: &Rule, out: &mut Reply) {
    out.map(8);
    out.bulk("id");
    out.int(rule.id as i64);
    out.bulk("action");
    out.bulk(match &rule.action {
        Action::Error(error) => [b"ERROR ", error.text()].concat(),
        Action::Delay(ms) => format!("DELAY {ms}").into(),
        Action::DropRequest => "DROP-REQUEST".into(),
        Action::DropReply => "DROP-REPLY".into(),
        Action::Hold => "HOLD".into(),
    });
    let command = rule.command.map(CommandFilter::to_text);
    let command = command.as_ref().map(String::as_bytes);
    for (field, text) in
        [("command", command), ("key", rule.key.as_deref()), ("client", rule.client.as_deref())]
    {
        out.bulk(field);
        out.bulk_or_null(text);
    }
    for (field, count) in [("skip", Some(rule.skip)), ("times", rule.times), ("fired", Some(rule.fired))] {
        out.bulk(field);
        match count {
            Some(count) => out.int(count as i64),
            None => out.null(),
        }
    }
}

fn release(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let id = number(cx, args[0])?;
    if !cx.engine.controls().rules.get(id).is_some_and(|rule| matches!(rule.action, Action::Hold)) {
        return Err(format!("ERR no HOLD rule has the id {id}; DOUBLE FAULT LIST shows the rules").into());
    }
    out.count(cx.engine.resume_where(|reason| *reason == BlockReason::Held(id)));
    Ok(())
}

fn wait(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let wait_state = match &*keyword(args[0]) {
        b"blocked" => WaitState::Blocked,
        b"held" => WaitState::Held,
        _ => return Err(make_usage_error(cx)),
    };
    let (count, timeout) = (number(cx, args[1])? as usize, number(cx, args[2])?);
    let reached = cx.engine.blocking.counts[wait_state as usize] >= count;
    if reached || timeout == 0 {
        out.flag(reached);
    } else {
        cx.suspend(BlockReason::Awaiting(wait_state, count), Some(cx.engine.clock.real + timeout));
        cx.engine.controls().awaiting.push(cx.client_id);
    }
    Ok(())
}

fn outage(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    cx.engine.controls().outage_until = cx.engine.clock.real + number(cx, args[0])?;
    for id in cx.engine.clients.filter_ids(|_| true).into_iter().filter(|&id| id != cx.client_id) {
        cx.engine.abort_connection(id);
    }
    out.ok();
    Ok(())
}

fn save(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let snapshot = cx.engine.snapshot();
    cx.engine.controls().snapshots.insert(args[0].into(), snapshot);
    out.ok();
    Ok(())
}

fn restore(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    if cx.engine.has_borrowed_data() {
        return Err("ERR a replica that is in sync has its master's data; restore a snapshot there".into());
    }
    let missing = || {
        CommandError::with_argument("ERR no snapshot is named '", args[0], "'; DOUBLE SAVE <name> makes one")
    };
    let snapshot = cx.engine.controls().snapshots.get(args[0]).cloned().ok_or_else(missing)?;
    cx.engine.load_snapshot(snapshot);
    out.ok();
    Ok(())
}

fn reset(cx: &mut Context, _: &[&[u8]], out: &mut Reply) -> CommandResult {
    if cx.engine.node.is_some() {
        return cx.submit_request(Request::Reset);
    }
    cx.engine.reset_state();
    out.ok();
    Ok(())
}

fn journal(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    match (&*keyword(args[0]), &args[1..]) {
        (b"read", []) => {
            cx.engine.controls().journal.write_window(out);
            return Ok(());
        }
        (b"tail", [count]) => {
            let count = number(cx, count)? as usize;
            cx.engine.controls().journal.write_tail(count, out);
            return Ok(());
        }
        (b"start", []) => cx.engine.controls().journal.start(),
        (b"stop", []) => cx.engine.controls().journal.stop(),
        _ => return Err(make_usage_error(cx)),
    }
    out.ok();
    Ok(())
}

fn help(_: &mut Context, _: &[&[u8]], out: &mut Reply) -> CommandResult {
    out.array(FORMS.len() * 2);
    for (form, purpose) in FORMS {
        out.status(format!("DOUBLE {form}"));
        out.status(format!("    {purpose}"));
    }
    Ok(())
}
