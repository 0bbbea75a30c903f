//! The CLIENT subcommands of client-side caching.

use super::prelude::*;
use crate::engine::tracking::{Mode, Tracking};

pub const COMMANDS: &[Command] = &[
    Command::new("client|tracking", -3, NOSCRIPT | LOADING | STALE, Keys::None, tracking),
    Command::new("client|caching", 3, NOSCRIPT | LOADING | STALE, Keys::None, caching),
    Command::new("client|getredir", 2, NOSCRIPT | LOADING | STALE, Keys::None, getredir),
    Command::new("client|trackinginfo", 2, NOSCRIPT | LOADING | STALE, Keys::None, trackinginfo),
];

/// The options of CLIENT TRACKING, before they are checked against each other.
#[derive(Default)]
struct Request<'a> {
    redirect: Option<u64>,
    prefixes: Vec<&'a [u8]>,
    broadcast: bool,
    opt_in: bool,
    opt_out: bool,
    no_loop: bool,
}

fn make_mode_switch_error(what: &str) -> CommandError {
    let remedy = "disabling tracking for this client, and then re-enabling it with a different mode";
    format!("ERR You can't switch {what} before {remedy}.").into()
}

impl<'a> Request<'a> {
    fn parse(cx: &Context, mut options: Options<'a>) -> CommandResult<Self> {
        let mut request = Request::default();
        while let Some(option) = options.next() {
            match &*keyword(option) {
                b"redirect" => {
                    let serial = options.value()?;
                    if request.redirect.is_some() {
                        return Err("ERR A client can only redirect to a single other client".into());
                    }
                    let serial = parse::int(serial)? as u64;
                    let target = cx.engine.clients.find_by_serial(serial);
                    target.ok_or("ERR The client ID you want redirect to does not exist")?;
                    request.redirect = Some(serial);
                }
                b"prefix" => request.prefixes.push(options.value()?),
                b"bcast" => request.broadcast = true,
                b"optin" => request.opt_in = true,
                b"optout" => request.opt_out = true,
                b"noloop" => request.no_loop = true,
                _ => return Err(SYNTAX),
            }
        }
        Ok(request)
    }

    fn mode(&self, old: Option<Mode>) -> CommandResult<Mode> {
        if !self.broadcast && !self.prefixes.is_empty() {
            return Err("ERR PREFIX option requires BCAST mode to be enabled".into());
        }
        if old.is_some_and(|old| (old == Mode::Broadcast) != self.broadcast) {
            return Err(make_mode_switch_error("BCAST mode on/off"));
        }
        match (self.broadcast, self.opt_in, self.opt_out) {
            (true, false, false) => Ok(Mode::Broadcast),
            (true, ..) => Err("ERR OPTIN and OPTOUT are not compatible with BCAST".into()),
            (_, true, true) => Err("ERR You can't specify both OPTIN mode and OPTOUT mode".into()),
            (_, true, _) if old != Some(Mode::OptOut) => Ok(Mode::OptIn),
            (_, _, true) if old != Some(Mode::OptIn) => Ok(Mode::OptOut),
            (_, false, false) => Ok(Mode::Reads),
            _ => Err(make_mode_switch_error("OPTIN/OPTOUT mode")),
        }
    }

    fn check_overlaps(&self, old: &Tracking) -> CommandResult {
        for (index, &prefix) in self.prefixes.iter().enumerate() {
            let existing = old.prefixes.iter().map(|other| ("an existing", &**other));
            let provided = self.prefixes[index + 1..].iter().map(|&other| ("another provided", other));
            let overlaps = |(_, other): &(_, &[u8])| other.starts_with(prefix) || prefix.starts_with(other);
            if let Some((which, other)) = existing.chain(provided).find(overlaps) {
                return Err(CommandError::join(&[
                    b"ERR Prefix '",
                    until_nul(prefix),
                    format!("' overlaps with {which} prefix '").as_bytes(),
                    until_nul(other),
                    b"'. Prefixes for a single client must not overlap.",
                ]));
            }
        }
        Ok(())
    }

    /// A second CLIENT TRACKING ON adds to the prefixes, and replaces the other options.
    fn apply_to(mut self, old: Option<&Tracking>) -> CommandResult<Tracking> {
        let mode = self.mode(old.map(|old| old.mode))?;
        let mut old = old.cloned().unwrap_or_default();
        self.check_overlaps(&old)?;
        if self.broadcast && self.prefixes.is_empty() {
            self.prefixes.push(b"");
        }
        old.prefixes.extend(self.prefixes.into_iter().map(Blob::from));
        Ok(Tracking { mode, no_loop: self.no_loop, redirect: self.redirect, redirect_broken: false, ..old })
    }
}

fn tracking(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let request = Request::parse(cx, Options(&args[1..]))?;
    match &*keyword(args[0]) {
        b"on" => {
            let tracking = request.apply_to(cx.client().tracking.as_deref())?;
            cx.engine.start_tracking(cx.client_id, tracking);
        }
        b"off" => cx.engine.stop_tracking(cx.client_id),
        _ => return Err(SYNTAX),
    }
    out.ok();
    Ok(())
}

fn caching(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let own = cx.client().tracking.as_mut().ok_or(
        "ERR CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or OPTOUT mode \
        enabled",
    )?;
    let (mode, answer, name) = match &*keyword(args[0]) {
        b"yes" => (Mode::OptIn, "YES", "OPTIN"),
        b"no" => (Mode::OptOut, "NO", "OPTOUT"),
        _ => return Err(SYNTAX),
    };
    if own.mode != mode {
        return Err(format!(
            "ERR CLIENT CACHING {answer} is only valid when tracking is enabled in {name} mode."
        )
        .into());
    }
    own.has_caching_flag = true;
    out.ok();
    Ok(())
}

fn getredir(cx: &mut Context, _: &[&[u8]], out: &mut Reply) -> CommandResult {
    out.int(cx.client().redirect());
    Ok(())
}

fn trackinginfo(cx: &mut Context, _: &[&[u8]], out: &mut Reply) -> CommandResult {
    let client = cx.client();
    let own = client.tracking.clone().unwrap_or_default();
    let states = [
        (true, if client.tracking.is_some() { "on" } else { "off" }),
        (own.mode == Mode::Broadcast, "bcast"),
        (own.mode == Mode::OptIn, "optin"),
        (own.mode == Mode::OptIn && own.has_caching_flag, "caching-yes"),
        (own.mode == Mode::OptOut, "optout"),
        (own.mode == Mode::OptOut && own.has_caching_flag, "caching-no"),
        (own.no_loop, "noloop"),
        (own.redirect_broken, "broken_redirect"),
    ];
    let flags = states.iter().filter(|(on, _)| *on);
    out.map(3);
    out.field("flags").set(flags.clone().count());
    flags.for_each(|(_, name)| out.bulk(name));
    out.field("redirect").int(client.redirect());
    out.field("prefixes").bulks(&own.prefixes);
    Ok(())
}
