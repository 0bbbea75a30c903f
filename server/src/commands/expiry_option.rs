//! The EX, PX, EXAT, PXAT, KEEPTTL and PERSIST options that many commands share.

use super::prelude::*;

/// How a command states a time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unit {
    Seconds,
    Millis,
    UnixSeconds,
    UnixMillis,
}

impl Unit {
    pub fn in_seconds(self) -> bool {
        matches!(self, Unit::Seconds | Unit::UnixSeconds)
    }

    fn base(self, now: u64) -> i64 {
        if matches!(self, Unit::Seconds | Unit::Millis) { now as i64 } else { 0 }
    }

    /// Unix milliseconds, or `None` if they overflow.
    #[inline]
    pub fn deadline(self, amount: i64, now: u64) -> Option<i64> {
        amount.checked_mul(if self.in_seconds() { 1000 } else { 1 })?.checked_add(self.base(now))
    }

    /// A deadline in this unit. Seconds gain `rounding` milliseconds before they are cut.
    pub fn format_deadline(self, deadline: u64, now: u64, rounding: u64) -> i64 {
        let millis = deadline.saturating_sub(self.base(now) as u64);
        (if self.in_seconds() { (millis + rounding) / 1000 } else { millis }) as i64
    }
}

pub fn invalid_time(cx: &Context) -> CommandError {
    format!("ERR invalid expire time in '{}' command", cx.command.name).into()
}

/// An option as it was sent. Its time is read later, since Redis reports syntax errors first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ExpiryOption<'a> {
    Time(Unit, &'a [u8]),
    KeepTtl,
    Persist,
}

/// What a command does to a deadline.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Expiry {
    At(u64),
    /// The time has passed already.
    Now,
    Keep,
    Never,
}

impl Expiry {
    #[inline]
    pub fn from_deadline(deadline: i64, now: u64) -> Self {
        if deadline <= now as i64 { Expiry::Now } else { Expiry::At(deadline as u64) }
    }
}

impl<'a> ExpiryOption<'a> {
    /// The option that the lower-case `word` starts, if it is one.
    #[inline]
    pub fn read(token: &[u8], options: &mut Options<'a>) -> CommandResult<Option<Self>> {
        let unit = match token {
            b"ex" => Unit::Seconds,
            b"px" => Unit::Millis,
            b"exat" => Unit::UnixSeconds,
            b"pxat" => Unit::UnixMillis,
            b"keepttl" => return Ok(Some(Self::KeepTtl)),
            b"persist" => return Ok(Some(Self::Persist)),
            _ => return Ok(None),
        };
        Ok(Some(Self::Time(unit, options.value()?)))
    }

    /// Puts this in `slot`, which may only hold the same option already.
    #[inline]
    pub fn choose(self, slot: &mut Option<Self>) -> CommandResult {
        match (slot.replace(self), self) {
            (None, _) => Ok(()),
            (Some(Self::Time(old, _)), Self::Time(new, _)) if old == new => Ok(()),
            (Some(old), new) if old == new => Ok(()),
            _ => Err(SYNTAX),
        }
    }

    /// Reads a key's time, which must be positive.
    #[inline]
    pub fn resolve(self, cx: &Context) -> CommandResult<Expiry> {
        match self {
            Self::KeepTtl => Ok(Expiry::Keep),
            Self::Persist => Ok(Expiry::Never),
            Self::Time(unit, text) => match parse::int(text)? {
                amount @ 1.. if let Some(deadline) = unit.deadline(amount, cx.now()) => {
                    Ok(Expiry::from_deadline(deadline, cx.now()))
                }
                _ => Err(invalid_time(cx)),
            },
        }
    }
}

/// Changes an existing key's deadline, with the events that go with that. Returns whether anything changed.
pub fn apply(cx: &mut Context, key: &[u8], expiry: Expiry) -> bool {
    let Some(index) = cx.lookup_for_write(key) else { return false };
    let (deadline, event) = match expiry {
        Expiry::Now => return cx.delete(key),
        Expiry::At(deadline) => (Some(deadline), "expire"),
        Expiry::Never if cx.keyspace().deadline(index).is_some() => (None, "persist"),
        Expiry::Never | Expiry::Keep => return false,
    };
    cx.set_deadline(index, deadline);
    cx.mark_modified(key, Class::Generic, event);
    true
}

/// The NX, XX, GT and LT options of EXPIRE and HEXPIRE.
#[derive(Clone, Copy, Default)]
pub struct Conditions {
    pub nx: bool,
    pub xx: bool,
    pub gt: bool,
    pub lt: bool,
}

impl Conditions {
    /// Returns whether the lower-case `word` is one of them.
    pub fn read(&mut self, token: &[u8]) -> bool {
        *match token {
            b"nx" => &mut self.nx,
            b"xx" => &mut self.xx,
            b"gt" => &mut self.gt,
            b"lt" => &mut self.lt,
            _ => return false,
        } = true;
        true
    }

    pub fn allow(self, current: Option<u64>, new: i64) -> bool {
        match current.map(|current| current as i64) {
            None => !self.xx && !self.gt,
            Some(current) => !self.nx && (!self.gt || new > current) && (!self.lt || new < current),
        }
    }
}
