//! Makes a run repeat a record: action by action while the workers behave as they did, and then request by request.

use redouble_sim::report::text::{escape_control_characters, format_seconds};

use super::case::{Choice, Record};
use crate::scheduler::{Action, ConnectionId, World};

/// How far ahead in its choices a replay looks for a way back to them.
const LOOKAHEAD: usize = 16;

pub struct RecordFollower<'a> {
    actions: &'a [Action],
    choices: &'a [Choice],
    choice_count: usize,
    pub divergence: Option<String>,
}

fn is_match(world: &World, id: ConnectionId, Choice(actor, pattern): &Choice) -> bool {
    id.actor.0 == *actor && world.get_request(id).is_some_and(|request| request.pattern == *pattern)
}

impl<'a> RecordFollower<'a> {
    pub fn new(record: &'a Record) -> Self {
        Self {
            actions: &record.actions,
            choices: &record.choices,
            choice_count: record.choices.len(),
            divergence: None,
        }
    }

    /// The next recorded action, if it is possible and has the recorded request.
    pub fn take_action(&mut self, world: &World, enabled: &[Action]) -> Option<Action> {
        let (&action, rest) = self.actions.split_first()?;
        let is_possible = match action {
            Action::AdvanceClock { elapsed_ms } => {
                (world.get_elapsed_ms() + 1..=world.get_max_elapsed_ms()).contains(&elapsed_ms)
            }
            Action::Inject(injection) => world.can_inject(injection),
            Action::EndFault(target) => {
                world.list_active_faults().iter().any(|&(active, _)| active == target)
            }
            _ => enabled.contains(&action),
        };
        let chosen = action.get_chosen_request();
        let is_expected =
            chosen.zip(self.choices.first()).is_none_or(|(id, choice)| is_match(world, id, choice));
        if !is_possible || !is_expected {
            self.record_divergence(world, enabled);
            self.actions = &[];
            return None;
        }
        self.actions = rest;
        self.choices = &self.choices[usize::from(chosen.is_some()).min(self.choices.len())..];
        Some(action)
    }

    /// The request that the choices name next, or failing that soon. `default` is the policy's own choice.
    pub fn choose_request(
        &mut self,
        world: &World,
        enabled: &[Action],
        default: ConnectionId,
    ) -> ConnectionId {
        let candidates = || {
            enabled
                .iter()
                .filter_map(|action| if let Action::Execute(id) = action { Some(*id) } else { None })
        };
        let find_match = |choice| candidates().find(|&id| is_match(world, id, choice));
        let found = self
            .choices
            .iter()
            .take(LOOKAHEAD)
            .enumerate()
            .find_map(|(index, choice)| Some((index, find_match(choice)?)));
        if !matches!(found, Some((0, _))) {
            let is_unrecorded =
                |id: &ConnectionId| world.get_request(*id).is_some_and(|request| request.is_administrative);
            if let Some(id) = candidates().find(is_unrecorded) {
                return id;
            }
            self.record_divergence(world, enabled);
        }
        let Some((index, id)) = found else { return default };
        self.choices = &self.choices[index + 1..];
        id
    }

    /// Notes the first point at which the run cannot do what the record has next.
    pub fn record_divergence(&mut self, world: &World, enabled: &[Action]) {
        let Some(Choice(actor, pattern)) = self.choices.first().filter(|_| self.divergence.is_none()) else {
            return;
        };
        let sent = enabled.iter().find_map(|action| match action {
            Action::Execute(id) if id.actor.0 == *actor => world.get_request(*id),
            _ => None,
        });
        let instead = match sent {
            _ if enabled.is_empty() => "the run ended".into(),
            Some(request) if request.pattern != *pattern => format!("it sent {}", request.format_text()),
            _ => "the timers or the connections differ".to_owned(),
        };
        let (step, time) =
            (self.choice_count - self.choices.len() + 1, format_seconds(world.get_elapsed_ms()));
        let text = format!("at step {step} ({time}) worker {actor} was to send {pattern}, but {instead}");
        self.divergence = Some(escape_control_characters(&text));
    }
}
