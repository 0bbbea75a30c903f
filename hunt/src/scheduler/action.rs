//! The scheduler's decisions, and their text in a trace.

use std::fmt;
use std::str::FromStr;

use redouble_sim::fault::{FaultAction, FaultPhase};
use serde::{Deserialize, Serialize};

use crate::system::{SocketId, TimerId};

/// A worker, an HTTP client, a mock or a hook.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ActorId(pub usize);

/// A connection, named by its client. The name does not depend on what other actors do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId {
    pub actor: ActorId,
    pub incarnation: u32,
    pub socket: SocketId,
}

/// A form of a fault that only real processes have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FaultVariant {
    #[default]
    Plain,
    /// The process has acted on the reply and waits for something else.
    AfterReply,
    /// The rest of the pipeline takes effect too, and none of its replies arrives.
    WholePipeline,
    /// The old master stays up as a replica, with its connections open.
    Demote,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Injection {
    pub action: FaultAction<ConnectionId>,
    pub variant: FaultVariant,
}

/// A fault that lasts for a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FaultTarget {
    Pause(ActorId),
    Partition(ActorId),
    Delay(ConnectionId),
    Failover,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Action {
    /// The connection's pending request takes effect.
    Execute(ConnectionId),
    /// Its response reaches the client.
    Deliver(ConnectionId),
    FireTimer(ActorId, TimerId),
    AdvanceClock {
        elapsed_ms: u64,
    },
    Inject(Injection),
    /// Ends a fault before its duration has passed.
    EndFault(FaultTarget),
    /// An HTTP client that got no response sends its request again, or does not.
    Resend(ActorId),
    Abandon(ActorId),
}

impl Action {
    /// The connection whose pending request this action executes, or precedes with a fault.
    pub fn get_chosen_request(self) -> Option<ConnectionId> {
        match self {
            Self::Execute(id) => Some(id),
            Self::Inject(Injection { action, .. }) if action.phase == FaultPhase::BeforeRequest => {
                Some(action.target)
            }
            _ => None,
        }
    }
}

const VARIANT_NAMES: [(FaultVariant, &str); 4] = [
    (FaultVariant::Plain, "plain"),
    (FaultVariant::AfterReply, "after-reply"),
    (FaultVariant::WholePipeline, "whole-pipeline"),
    (FaultVariant::Demote, "demote"),
];

impl fmt::Display for ConnectionId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}.{}.{}", self.actor.0, self.incarnation, self.socket.0)
    }
}

impl From<Action> for String {
    fn from(action: Action) -> Self {
        match action {
            Action::Execute(id) => format!("execute {id}"),
            Action::Deliver(id) => format!("deliver {id}"),
            Action::FireTimer(actor, timer) => format!("timer {} {}", actor.0, timer.0),
            Action::AdvanceClock { elapsed_ms } => format!("clock {elapsed_ms}"),
            Action::Inject(Injection {
                action: FaultAction { kind, target, phase, duration_ms },
                variant,
            }) => {
                let phase = if phase == FaultPhase::BeforeRequest { "before" } else { "after" };
                let variant =
                    VARIANT_NAMES.iter().find(|(other, _)| *other == variant).map_or("", |(_, name)| name);
                format!("inject {kind} {target} {phase} {variant} {duration_ms}")
            }
            Action::EndFault(FaultTarget::Pause(actor)) => format!("end-pause {}", actor.0),
            Action::EndFault(FaultTarget::Partition(actor)) => format!("end-partition {}", actor.0),
            Action::EndFault(FaultTarget::Delay(id)) => format!("end-delay {id}"),
            Action::EndFault(FaultTarget::Failover) => "end-failover".into(),
            Action::Resend(actor) => format!("resend {}", actor.0),
            Action::Abandon(actor) => format!("abandon {}", actor.0),
        }
    }
}

fn parse_number<T: FromStr>(text: &str) -> Option<T> {
    text.parse().ok()
}

fn parse_connection(text: &str) -> Option<ConnectionId> {
    let [actor, incarnation, socket] = text.split('.').collect::<Vec<_>>()[..] else { return None };
    Some(ConnectionId {
        actor: ActorId(parse_number(actor)?),
        incarnation: parse_number(incarnation)?,
        socket: SocketId(parse_number(socket)?),
    })
}

fn parse_action(text: &str) -> Option<Action> {
    let parse_actor = |text| parse_number(text).map(ActorId);
    Some(match text.split(' ').collect::<Vec<_>>()[..] {
        ["execute", id] => Action::Execute(parse_connection(id)?),
        ["deliver", id] => Action::Deliver(parse_connection(id)?),
        ["timer", actor, timer] => Action::FireTimer(parse_actor(actor)?, TimerId(parse_number(timer)?)),
        ["clock", elapsed_ms] => Action::AdvanceClock { elapsed_ms: parse_number(elapsed_ms)? },
        ["inject", kind, target, phase @ ("before" | "after"), variant, duration_ms] => {
            Action::Inject(Injection {
                action: FaultAction {
                    kind: kind.parse().ok()?,
                    target: parse_connection(target)?,
                    phase: if phase == "before" {
                        FaultPhase::BeforeRequest
                    } else {
                        FaultPhase::AfterEffect
                    },
                    duration_ms: parse_number::<u32>(duration_ms)?.into(),
                },
                variant: VARIANT_NAMES.iter().find(|(_, name)| *name == variant)?.0,
            })
        }
        ["end-pause", actor] => Action::EndFault(FaultTarget::Pause(parse_actor(actor)?)),
        ["end-partition", actor] => Action::EndFault(FaultTarget::Partition(parse_actor(actor)?)),
        ["end-delay", id] => Action::EndFault(FaultTarget::Delay(parse_connection(id)?)),
        ["end-failover"] => Action::EndFault(FaultTarget::Failover),
        ["resend", actor] => Action::Resend(parse_actor(actor)?),
        ["abandon", actor] => Action::Abandon(parse_actor(actor)?),
        _ => return None,
    })
}

impl TryFrom<String> for Action {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        parse_action(&text).ok_or_else(|| format!("{text:?} is not an action"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_action_survives_its_text() {
        let texts = "execute 1.2.3,deliver 0.0.0,timer 1 7,clock 5000,inject lost-reply 1.0.2 after whole-pipeline 0,\
                     inject pause 0.1.0 before plain 150000,end-pause 1,end-partition 0,end-delay 0.0.1,end-failover,\
                     resend 3,abandon 3";
        for text in texts.split(',') {
            assert_eq!(String::from(Action::try_from(text.to_owned()).unwrap()), text);
        }
        assert!(Action::try_from("execute 1.2".to_owned()).is_err());
    }
}
