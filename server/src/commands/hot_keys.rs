//! HOTKEYS.

use std::cmp::Reverse;

use super::prelude::*;
use crate::engine::hot_keys::{Cost, HotKeySession};

pub const COMMANDS: &[Command] = &[
    Command::new("hotkeys|start", -2, ADMIN | NOSCRIPT, Keys::None, start),
    Command::new("hotkeys|stop", 2, ADMIN | NOSCRIPT, Keys::None, stop),
    Command::new("hotkeys|get", 2, ADMIN | NOSCRIPT, Keys::None, get),
    Command::new("hotkeys|reset", 2, ADMIN | NOSCRIPT, Keys::None, reset),
    Command::new("hotkeys|help", 2, LOADING | STALE, Keys::None, super::help),
];

const DEFAULT_KEY_COUNT: usize = 10;
const LAST_SLOT: i64 = 16_383;

fn get_session<'a>(cx: &'a mut Context) -> &'a mut Option<HotKeySession> {
    &mut cx.engine.diagnostics.get_or_insert_default().hot_keys
}

fn parse_positive(text: &[u8], max: i64, error: &'static str) -> CommandResult<u64> {
    Ok(parse::strict_int(text).filter(|number| (1..=max).contains(number)).ok_or(error)? as u64)
}

fn parse_session(args: &[&[u8]], now_ms: u64) -> CommandResult<HotKeySession> {
    let (metric_count, rest) = match args {
        [option, count, rest @ ..] if is(option, "metrics") => {
            (parse_positive(count, 2, "ERR METRICS count must be > 0 and <= 2")? as usize, rest)
        }
        _ => return Err("ERR METRICS parameter is required".into()),
    };
    let (metrics, options) = rest
        .split_at_checked(metric_count)
        .ok_or("ERR METRICS count does not match number of metric types provided")?;
    let has_metric = |name: &str| match metrics.iter().filter(|metric| is(metric, name)).count() {
        count @ 0..=1 => Ok(count == 1),
        _ => Err(format!("ERR METRICS {} defined more than once!", name.to_uppercase())),
    };
    let mut session = HotKeySession {
        reports_cpu: has_metric("cpu")?,
        reports_network: has_metric("net")?,
        reported_key_count: DEFAULT_KEY_COUNT,
        sample_ratio: 1,
        start_ms: now_ms,
        end_ms: u64::MAX,
        ..HotKeySession::default()
    };
    if !session.reports_cpu && !session.reports_network {
        return Err("ERR METRICS no valid metrics passed. Supported: CPU|NET".into());
    }
    for pair in options.chunks(2) {
        match (&*keyword(pair[0]), pair.get(1)) {
            (b"count", Some(count)) => {
                session.reported_key_count =
                    parse_positive(count, 64, "ERR COUNT must be between 1 and 64")? as usize;
            }
            (b"duration", Some(seconds)) => {
                let seconds =
                    parse_positive(seconds, 1_000_000, "ERR DURATION must be between 1 and 1000000")?;
                session.end_ms = now_ms + seconds * 1000;
            }
            (b"sample", Some(ratio)) => {
                session.sample_ratio =
                    parse_positive(ratio, i32::MAX.into(), "ERR SAMPLE ratio must be positive")?;
            }
            (b"slots", Some(_)) => {
                return Err("ERR SLOTS parameter cannot be used in non-cluster mode".into());
            }
            _ => return Err(SYNTAX),
        }
    }
    Ok(session)
}

fn start(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    if cx.engine.is_tracking_hot_keys() {
        return Err("ERR hotkey tracking session already in progress".into());
    }
    let (session, cpu_ms) = (parse_session(args, cx.now())?, cx.engine.read_cpu_ms());
    *get_session(cx) = Some(HotKeySession { start_cpu_ms: cpu_ms, last_cpu_ms: cpu_ms, ..session });
    out.ok();
    Ok(())
}

fn stop(cx: &mut Context, _: &[&[u8]], out: &mut Reply) -> CommandResult {
    let now_ms = cx.now();
    match get_session(cx).as_mut().filter(|session| now_ms < session.end_ms) {
        Some(session) => {
            session.end_ms = now_ms;
            out.ok();
        }
        None => out.null(),
    }
    Ok(())
}

fn reset(cx: &mut Context, _: &[&[u8]], out: &mut Reply) -> CommandResult {
    if cx.engine.is_tracking_hot_keys() {
        return Err("ERR hotkey tracking session in progress, stop tracking first".into());
    }
    *get_session(cx) = None;
    out.ok();
    Ok(())
}

fn write_ranking(session: &HotKeySession, get_metric: fn(&Cost) -> u64, out: &mut Reply) {
    let mut ranking =
        Vec::from_iter(session.key_costs.iter().map(|(key, cost)| (Reverse(get_metric(cost)), key)));
    ranking.sort_unstable();
    ranking.truncate(session.reported_key_count);
    out.array(ranking.len() * 2);
    for (Reverse(value), key) in ranking {
        out.bulk(&**key);
        out.int(value as i64);
    }
}

fn get(cx: &mut Context, _: &[&[u8]], out: &mut Reply) -> CommandResult {
    let now_ms = cx.now();
    let Some(session) = get_session(cx) else {
        out.null();
        return Ok(());
    };
    out.array(1);
    out.map(7 + 3 * usize::from(session.reports_cpu) + 2 * usize::from(session.reports_network));
    out.field("tracking-active").flag(now_ms < session.end_ms);
    out.field("sample-ratio").int(session.sample_ratio as i64);
    out.field("selected-slots").array(1);
    out.array(2);
    out.int(0);
    out.int(LAST_SLOT);
    out.field("all-commands-all-slots-us").int(session.total_cost.micros as i64);
    out.field("net-bytes-all-commands-all-slots").int(session.total_cost.bytes as i64);
    out.field("collection-start-time-unix-ms").int(session.start_ms as i64);
    out.field("collection-duration-ms")
        .int(now_ms.min(session.end_ms).saturating_sub(session.start_ms) as i64);
    if session.reports_cpu {
        for (index, name) in ["total-cpu-time-user-ms", "total-cpu-time-sys-ms"].into_iter().enumerate() {
            out.field(name)
                .int(session.last_cpu_ms[index].saturating_sub(session.start_cpu_ms[index]) as i64);
        }
    }
    if session.reports_network {
        out.field("total-net-bytes").int(session.sampled_bytes as i64);
    }
    if session.reports_cpu {
        write_ranking(session, |cost| cost.micros, out.field("by-cpu-time-us"));
    }
    if session.reports_network {
        write_ranking(session, |cost| cost.bytes, out.field("by-net-bytes"));
    }
    Ok(())
}
