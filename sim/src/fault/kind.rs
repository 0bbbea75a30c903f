//! The kinds of fault that a search can inject.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A kind of fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FaultKind {
    /// A process is killed before a command, or after it ran and before the reply.
    Crash,
    /// A process is suspended while the clock advances.
    Pause,
    /// A command takes effect and the connection drops before the reply.
    LostReply,
    /// A worker cannot reach Redis or the database for some time.
    Partition,
    /// Redis comes back without its last writes, or with none, and without its scripts.
    Failover,
    /// SIGTERM: the worker should finish its current job and exit.
    Term,
    /// One request, or its reply, is late on an open connection while the process keeps running.
    Delay,
}

impl FaultKind {
    /// Every kind, in the order in which reports list them.
    pub const ALL: [Self; 7] =
        [Self::Crash, Self::Pause, Self::LostReply, Self::Partition, Self::Failover, Self::Term, Self::Delay];

    /// The name used on the command line and in reports.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Crash => "crash",
            Self::Pause => "pause",
            Self::LostReply => "lost-reply",
            Self::Partition => "partition",
            Self::Failover => "failover",
            Self::Term => "term",
            Self::Delay => "delay",
        }
    }
}

impl fmt::Display for FaultKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A name that is not one of [`FaultKind::ALL`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown fault {0:?}; the faults are {all}", all = FaultKind::ALL.map(FaultKind::name).join(", "))]
pub struct UnknownFault(String);

impl FromStr for FaultKind {
    type Err = UnknownFault;

    fn from_str(name: &str) -> Result<Self, UnknownFault> {
        Self::ALL.into_iter().find(|kind| kind.name() == name).ok_or_else(|| UnknownFault(name.to_owned()))
    }
}

/// A set of fault kinds. It parses from, and prints as, `none`, `all` or `KIND,KIND`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "Vec<FaultKind>", into = "Vec<FaultKind>")]
pub struct Faults(u8);

impl Faults {
    /// No fault: only the order of steps varies.
    pub const NONE: Self = Self(0);
    /// Every kind of fault.
    pub const ALL: Self = Self((1 << FaultKind::ALL.len()) - 1);

    /// This set and `kind`.
    #[must_use]
    pub const fn with(self, kind: FaultKind) -> Self {
        Self(self.0 | 1 << kind as u8)
    }

    /// Whether `kind` is in the set.
    pub const fn contains(self, kind: FaultKind) -> bool {
        self.0 & 1 << kind as u8 != 0
    }

    /// Whether the set has no kind in it.
    pub const fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// The kinds in the set, in the order of [`FaultKind::ALL`].
    pub fn iter(self) -> impl Iterator<Item = FaultKind> + Clone {
        FaultKind::ALL.into_iter().filter(move |&kind| self.contains(kind))
    }
}

impl FromIterator<FaultKind> for Faults {
    fn from_iter<I: IntoIterator<Item = FaultKind>>(kinds: I) -> Self {
        kinds.into_iter().fold(Self::NONE, Self::with)
    }
}

impl From<FaultKind> for Faults {
    fn from(kind: FaultKind) -> Self {
        Self::NONE.with(kind)
    }
}

impl<const N: usize> From<[FaultKind; N]> for Faults {
    fn from(kinds: [FaultKind; N]) -> Self {
        kinds.into_iter().collect()
    }
}

impl From<Vec<FaultKind>> for Faults {
    fn from(kinds: Vec<FaultKind>) -> Self {
        kinds.into_iter().collect()
    }
}

impl From<Faults> for Vec<FaultKind> {
    fn from(faults: Faults) -> Self {
        faults.iter().collect()
    }
}

impl FromStr for Faults {
    type Err = UnknownFault;

    fn from_str(text: &str) -> Result<Self, UnknownFault> {
        match text.trim() {
            "none" => Ok(Self::NONE),
            "all" => Ok(Self::ALL),
            list => list.split(',').map(|name| name.trim().parse::<FaultKind>()).collect(),
        }
    }
}

impl fmt::Display for Faults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::NONE => f.pad("none"),
            Self::ALL => f.pad("all"),
            _ => f.pad(&self.iter().map(FaultKind::name).collect::<Vec<_>>().join(",")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_set_round_trips_through_text() {
        for bits in 0..=Faults::ALL.0 {
            assert_eq!(Faults(bits).to_string().parse(), Ok(Faults(bits)));
        }
    }

    #[test]
    fn an_unknown_name_lists_the_known_ones() {
        let error = "crash,flood".parse::<Faults>().unwrap_err().to_string();
        assert!(error.contains("\"flood\"") && error.contains("lost-reply"), "{error}");
        assert!("".parse::<Faults>().is_err());
    }
}
