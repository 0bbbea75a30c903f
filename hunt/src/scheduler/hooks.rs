//! Runs `setup`, `done`, `check` and the mocks, whose requests are not scheduled, and interprets their results.

use std::sync::Arc;
use std::time::Duration;

use redouble_sim::report::text::escape_control_characters;

use super::connection::Stage;
use super::{ActorId, Context, Role, World};
use crate::backend::redact_urls;
use crate::error::Result;
use crate::plan::Condition;
use crate::system::{Address, Hook, RunFile};

/// The kind of a finding whose `check` names none.
pub const UNNAMED_FAILURE: &str = "check-failed";
const MAX_QUOTED_LINES: usize = 40;
/// A finding's detail keeps this much of the start of the check's output, and as much of the end.
const MAX_DETAIL_BYTES: usize = 32 << 10;
/// Words that start a log line or a shell's message, and so name no finding.
const LOG_PREFIXES: [&str; 8] = ["debug", "info", "note", "notice", "warning", "error", "sh", "bash"];
/// How long a mock may sleep before it listens.
const MAX_MOCK_START_MS: u64 = 600_000;

/// What was wrong with a run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub kind: String,
    pub detail: String,
}

struct HookExit {
    status: u8,
    output: String,
}

/// A program's output, to follow a message.
pub fn quote_output(output: &str) -> String {
    let format_line = |line: &str| {
        format!("\n    {}", escape_control_characters(&redact_urls(&line.replace('\t', "    "))))
    };
    let lines: Vec<&str> = output.trim().lines().collect();
    lines[lines.len().saturating_sub(MAX_QUOTED_LINES)..].iter().map(|line| format_line(line)).collect()
}

/// A check names the kind by printing a line `kind: detail`.
fn parse_failure(output: &str) -> Failure {
    let is_kind = |word: &&str| {
        word.len() <= 40
            && word.starts_with(|c: char| c.is_ascii_lowercase())
            && word.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-')
            && !LOG_PREFIXES.contains(word)
    };
    let named_line = output.lines().find_map(|line| line.split_once(": ").filter(|(word, _)| is_kind(word)));
    let mut detail =
        named_line.map_or(output.to_owned(), |(kind, _)| output.replacen(&format!("{kind}: "), "", 1));
    if detail.len() > 2 * MAX_DETAIL_BYTES {
        let omitted = detail.floor_char_boundary(MAX_DETAIL_BYTES)
            ..detail.floor_char_boundary(detail.len() - MAX_DETAIL_BYTES);
        let kept_line = named_line
            .map(|(_, rest)| rest)
            .filter(|rest| rest.len() < MAX_DETAIL_BYTES && !detail[..omitted.start].contains(rest));
        detail.replace_range(
            omitted,
            &format!("\n[...]\n{}", kept_line.map_or(String::new(), |line| format!("{line}\n[...]\n"))),
        );
    }
    Failure {
        kind: named_line.map_or(UNNAMED_FAILURE, |(kind, _)| kind).to_owned(),
        detail: redact_urls(&detail),
    }
}

impl World {
    pub(super) fn is_hook_running(&self) -> bool {
        self.actors.iter().any(|actor| {
            matches!(actor.role, Role::Hook(_)) && actor.process.is_some() && actor.exit_status.is_none()
        })
    }

    /// Fires the earliest timer of an unscheduled actor, or lets a blocking read of `id` time out. Returns false if
    /// nothing is left to wait for.
    fn pass_unscheduled_time(&mut self, context: &mut Context, id: ActorId) -> Result<bool> {
        let unscheduled = self.list_actor_ids().filter(|&other| !self.get_role(other).is_scheduled());
        let timer = unscheduled
            .filter_map(|other| {
                self.actors[other.0].get_next_timer().map(|(timer, due_ms)| (due_ms, other, timer))
            })
            .min();
        let is_blocked = self
            .connections
            .iter()
            .any(|(own, connection)| own.actor == id && matches!(connection.stage, Stage::InFlight { .. }));
        let redis_deadline_ms = self.redis.get_next_deadline().filter(|_| is_blocked);
        match (timer, redis_deadline_ms) {
            (_, Some(deadline_ms))
                if timer.is_none_or(|(due_ms, ..)| deadline_ms + self.hook_elapsed_ms <= due_ms) =>
            {
                self.now_ms = deadline_ms.max(self.now_ms + 1);
                self.redis.set_time(self.now_ms);
                self.process_access_logs(context)?;
            }
            (Some((due_ms, owner, timer)), _) => {
                let duration_ms = due_ms.saturating_sub(self.now_ms + self.hook_elapsed_ms);
                self.actors[id.0]
                    .process
                    .map_or(Ok(()), |process| context.system.wait_for_hook_timer(process, duration_ms))?;
                self.hook_elapsed_ms += duration_ms;
                self.fire_timer(owner, timer);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Starts a mock unless it runs, and waits until it listens.
    pub(super) fn start_mock(&mut self, context: &mut Context, id: ActorId) -> Result<()> {
        let Role::Mock(index) = self.get_role(id) else { return Ok(()) };
        if self.actors[id.0].process.is_some() {
            return Ok(());
        }
        let address = Address::Tcp(context.environment.gates[index].address);
        let earlier_elapsed_ms = self.hook_elapsed_ms;
        self.start_actor(context, id, Arc::default())?;
        loop {
            self.propagate(context)?;
            if self.actors[id.0].is_listening_on(&address) {
                self.hook_elapsed_ms = earlier_elapsed_ms;
                return Ok(());
            }
            if self.hook_elapsed_ms > earlier_elapsed_ms + MAX_MOCK_START_MS
                || !self.pass_unscheduled_time(context, id)?
            {
                return Err(self.make_actor_error(context, id, "never listens on the port in PORT"));
            }
        }
    }

    pub(super) fn start_mocks(&mut self, context: &mut Context) -> Result<()> {
        self.list_actor_ids().try_for_each(|id| self.start_mock(context, id))
    }

    fn list_run_files(&self, context: &Context) -> Arc<[RunFile]> {
        let workers = self.actors.iter().take(context.environment.plan.workers.len()).enumerate();
        let logs = workers.map(|(index, actor)| RunFile {
            name: format!("worker-{index}.log"),
            content: actor.log.to_vec(),
        });
        let content = self.http_responses.iter().flat_map(|(_, line)| line.bytes()).collect();
        let responses = RunFile { name: "responses.jsonl".into(), content };
        logs.filter(|_| context.system.needs_logs()).chain([responses]).collect()
    }

    /// Runs a hook until its command exits. The workers stand still meanwhile.
    fn run_hook(&mut self, context: &mut Context, hook: Hook) -> Result<HookExit> {
        let id = self.find_actor(Role::Hook(hook));
        let run_files = if hook == Hook::Setup { Arc::default() } else { self.list_run_files(context) };
        self.actors[id.0].incarnation = 0;
        self.start_actor(context, id, run_files)?;
        let status = loop {
            self.propagate(context)?;
            if let Some(status) = self.actors[id.0].exit_status {
                break status;
            }
            context.system.check_limits(&|| format!("`{}` had not ended", hook.get_key()))?;
            if !self.pass_unscheduled_time(context, id)? {
                return Err(self.make_actor_error(context, id, "waits for something that can never happen"));
            }
        };
        self.hook_elapsed_ms = 0;
        if matches!(status, 126 | 127) || hook == Hook::Setup && status != 0 {
            return Err(self.make_actor_error(context, id, format_args!("failed with status {status}")));
        }
        let output = String::from_utf8_lossy(&std::mem::take(&mut self.actors[id.0].log)).trim().to_owned();
        if hook != Hook::Setup || self.actors[id.0].has_ended {
            self.kill_actor(context, id)?;
            self.propagate(context)?;
        }
        Ok(HookExit { status, output })
    }

    pub fn run_setup(&mut self, context: &mut Context) -> Result<()> {
        context
            .environment
            .plan
            .setup
            .as_ref()
            .map_or(Ok(()), |_| self.run_hook(context, Hook::Setup).map(drop))
    }

    /// Whether the plan's `done` says that the work is finished.
    pub fn is_done(&mut self, context: &mut Context) -> Result<bool> {
        Ok(self.run_hook(context, Hook::Done)?.status == 0)
    }

    /// Stops the workers, and has the plan judge what they left. `is_done` skips `done`, which has already passed.
    pub fn judge(&mut self, context: &mut Context, is_done: bool) -> Result<Option<Failure>> {
        let plan = &context.environment.plan;
        if let Some(invariant) = self.violated_invariant.map(|index| &plan.invariants[index]) {
            let (Condition::Lua(source) | Condition::Sql { query: source, .. }) = &invariant.condition;
            return Ok(Some(Failure {
                kind: invariant.name.clone(),
                detail: format!("the invariant is false: {}", source.trim()),
            }));
        }
        self.require_listeners(context)?;
        let unfinished = (plan.done.is_some() && !is_done)
            .then(|| self.run_hook(context, Hook::Done))
            .transpose()?
            .filter(|exit| exit.status != 0);
        self.stop_actors(context, Role::is_scheduled)?;
        self.round_up_clock();
        let check = self.run_hook(context, Hook::Check)?;
        let mut failure = match check.status {
            0 => Failure { kind: "unfinished".into(), detail: String::new() },
            status if check.output.is_empty() => {
                parse_failure(&format!("`check` exits with status {status} and prints nothing"))
            }
            _ => parse_failure(&check.output),
        };
        if let Some(done) = &unfinished {
            let settle = humantime::format_duration(Duration::from_millis(self.settle_ms));
            let text = format!(
                "{}\n`done` still fails, and the workers had up to {settle} with no fault\n{}",
                failure.detail,
                parse_failure(&done.output).detail
            );
            failure.detail = text.trim().to_owned();
        }
        Ok((check.status != 0 || unfinished.is_some()).then_some(failure))
    }

    /// Moves the clock on by up to a quarter of the run's length, or up to a second, if nothing in Redis expires
    /// meanwhile. Many runs then start `check` at the same time, and can share its snapshot and its histories.
    fn round_up_clock(&mut self) {
        let (elapsed_ms, deadline_ms) =
            (self.get_elapsed_ms(), self.redis.get_next_deadline().unwrap_or(u64::MAX));
        let coarsest_step_ms = 1000 << (elapsed_ms / 4000).max(1).ilog2();
        let steps = std::iter::successors(Some(coarsest_step_ms), |step_ms: &u64| {
            (*step_ms > 1).then_some(step_ms / 2)
        });
        let mut times = steps.map(|step_ms| self.start_ms + elapsed_ms.next_multiple_of(step_ms));
        self.now_ms = times.find(|&time_ms| time_ms < deadline_ms).unwrap_or(self.now_ms);
        self.redis.set_time(self.now_ms);
    }

    /// Fails if a `[[request]]` could not be sent because its worker never listened.
    fn require_listeners(&self, context: &Context) -> Result<()> {
        let plan = &context.environment.plan;
        for request in &plan.requests {
            let mut servers = (0..plan.workers.len())
                .filter(|&index| plan.workers[index].listen.as_ref() == Some(&request.to));
            if let Some(first) =
                servers.clone().next().filter(|_| !servers.any(|index| self.actors[index].has_listened))
            {
                return Err(self.make_actor_error(
                    context,
                    ActorId(first),
                    "has `listen`, and never listens on the port in PORT",
                ));
            }
        }
        Ok(())
    }

    /// Kills the actors whose role is selected, and closes their connections.
    pub fn stop_actors(&mut self, context: &mut Context, is_selected: fn(Role) -> bool) -> Result<()> {
        for id in self.list_actor_ids().filter(|&id| is_selected(self.get_role(id))).collect::<Vec<_>>() {
            self.finish_http_attempt(id, None);
            self.connections
                .iter_mut()
                .filter(|(own, _)| own.actor == id)
                .for_each(|(_, connection)| connection.is_delayed = false);
            self.kill_actor(context, id)?;
        }
        self.propagate(context)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_first_word_names_the_kind() {
        for (output, kind, detail) in [
            ("double-spend: user 1: twice", "double-spend", "user 1: twice"),
            ("warning: old\noversell: 2", "oversell", "warning: old\n2"),
            ("AssertionError: 3 != 4", "check-failed", "AssertionError: 3 != 4"),
            ("the sum is: 4", "check-failed", "the sum is: 4"),
        ] {
            assert_eq!(parse_failure(output), Failure { kind: kind.into(), detail: detail.into() });
        }
    }

    #[test]
    fn long_output_keeps_the_line_that_names_the_kind() {
        let filler = "log line\n".repeat(20_000);
        let failure = parse_failure(&format!("{filler}oversell: 2 units\n{filler}"));
        assert_eq!(failure.kind, "oversell");
        assert!(failure.detail.contains("2 units") && failure.detail.len() < 3 * MAX_DETAIL_BYTES);
    }
}
