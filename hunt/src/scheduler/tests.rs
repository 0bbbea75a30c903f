//! The scheduler over a scripted system, with no process.

use std::collections::VecDeque;
use std::path::Path;

use redouble_sim::fault::{FaultAction, FaultKind, FaultPhase};
use redouble_sim::search::CancellationToken;

use super::*;
use crate::backend::{Protocol, ServerEvent};
use crate::plan::Plan;
use crate::system::{
    Address, CommandId, Input, Launch, ProcessEvent, ProcessHandle, SocketId, StepOutput, TimerDue, TimerId,
    UpstreamCall,
};

const START_MS: u64 = 1_800_000_000_000;
const SOCKET: SocketId = SocketId(0);

/// Each worker connects, and then takes the lines of its script in turn: `sleep MS`, or a command.
struct ScriptedSystem {
    scripts: Vec<Vec<&'static str>>,
    /// The worker of each process, and the rest of its script.
    processes: Vec<(usize, VecDeque<&'static str>)>,
    /// What the workers received, as `TIME WORKER INPUT`.
    log: Vec<String>,
}

impl System for ScriptedSystem {
    fn start_process(&mut self, launch: Launch, _: u64) -> Result<(ProcessHandle, Arc<StepOutput>)> {
        let CommandId::Worker(worker) = launch.command else { unreachable!("no test runs a hook") };
        self.processes.push((worker, self.scripts[worker].iter().copied().collect()));
        let events = vec![ProcessEvent::Connecting {
            socket: SOCKET,
            address: Address::Tcp(([127, 0, 0, 1], 6379).into()),
        }];
        Ok((
            ProcessHandle(self.processes.len() as u64 - 1),
            Arc::new(StepOutput { events, ..StepOutput::default() }),
        ))
    }

    fn step_process(
        &mut self,
        process: &mut ProcessHandle,
        input: Input,
        now_ms: u64,
    ) -> Result<Arc<StepOutput>> {
        let (worker, script) = &mut self.processes[process.0 as usize];
        let received = match &input {
            Input::Receive { bytes, .. } => {
                Some(String::from_utf8_lossy(bytes).trim_end().replace("\r\n", " "))
            }
            Input::Close(_) => Some("closed".into()),
            _ => None,
        };
        self.log.extend(received.map(|text| format!("{} {worker} {text}", now_ms - START_MS)));
        let line = script.pop_front().filter(|_| !matches!(input, Input::Close(_)));
        let events = match line.map(|line| (line, line.strip_prefix("sleep "))) {
            Some((_, Some(delay))) => vec![ProcessEvent::TimerSet {
                id: TimerId(0),
                due: TimerDue { not_before_ms: 0, delay_ms: delay.parse().unwrap() },
            }],
            Some((command, None)) => {
                vec![ProcessEvent::Sent { socket: SOCKET, bytes: format!("{command}\r\n").as_bytes().into() }]
            }
            None => vec![ProcessEvent::Closed { socket: SOCKET }, ProcessEvent::CommandExited { status: 0 }],
        };
        Ok(Arc::new(StepOutput { events, has_ended: line.is_none(), ..StepOutput::default() }))
    }

    fn kill_process(&mut self, _: ProcessHandle) {}

    fn connect_upstream(&mut self, _: &mut UpstreamHandle, _: u64, _: &Address) -> Result<bool> {
        unreachable!("the scripts use only Redis")
    }

    fn call_upstream(&mut self, _: &mut UpstreamHandle, _: UpstreamCall) -> Result<()> {
        unreachable!("the scripts use only Redis")
    }

    fn wait_for_upstreams(
        &mut self,
        _: &mut UpstreamHandle,
        _: &[(u64, &dyn Protocol)],
    ) -> Result<Vec<(u64, ServerEvent)>> {
        unreachable!("the scripts use only Redis")
    }

    fn query_upstream(
        &mut self,
        _: UpstreamHandle,
        _: &Address,
        _: &str,
    ) -> Result<std::result::Result<Option<String>, String>> {
        unreachable!("the scripts use only Redis")
    }
}

/// Applies `actions`, and then always the first enabled one. Returns what was enabled in between, and the log.
fn run_scripts(scripts: &[&[&'static str]], actions: &[Action]) -> (Vec<Action>, Vec<String>) {
    let text = format!("check = 'true'\n[[worker]]\ncommand = 'true'\ncount = {}", scripts.len());
    let environment =
        Environment::new(Plan::parse(Path::new("plan.toml"), &text).unwrap(), &CancellationToken::default())
            .unwrap();
    let mut system = ScriptedSystem {
        scripts: scripts.iter().map(|script| script.to_vec()).collect(),
        processes: Vec::new(),
        log: Vec::new(),
    };
    let context = &mut Context {
        environment: &environment,
        system: &mut system,
        patterns: &mut PatternCache::new(),
        events: Vec::new(),
    };
    let mut world = World::new(&environment, 0, START_MS).unwrap();
    world
        .start(
            context,
            &RunSettings {
                workers: (0..scripts.len()).collect(),
                settle_ms: 60_000,
                ..RunSettings::default()
            },
        )
        .unwrap();
    actions.iter().for_each(|&action| world.apply_action(context, action).unwrap());
    let list_actions = |world: &World| {
        let mut enabled = Vec::new();
        world.list_enabled_actions(&mut enabled);
        enabled
    };
    let enabled = list_actions(&world);
    while let Some(&action) = list_actions(&world).first() {
        world.apply_action(context, action).unwrap();
    }
    (enabled, system.log)
}

fn get_connection(worker: usize) -> ConnectionId {
    ConnectionId { actor: ActorId(worker), incarnation: 0, socket: SOCKET }
}

#[test]
fn a_deadline_overtakes_a_request_only_within_the_latency() {
    let execute = Action::Execute(get_connection(0));
    assert_eq!(
        run_scripts(&[&["GET a"], &["sleep 10"]], &[]).0,
        [execute, Action::AdvanceClock { elapsed_ms: 10 }]
    );
    assert_eq!(run_scripts(&[&["GET a"], &["sleep 11"]], &[]).0, [execute]);
}

#[test]
fn the_clock_jumps_to_each_deadline_exactly() {
    let (_, log) = run_scripts(&[&["BLPOP jobs 2", "BLPOP jobs 0"], &["sleep 5000", "RPUSH jobs a"]], &[]);
    assert_eq!(log, ["2001 0 *-1", "5000 0 *2 $4 jobs $1 a", "5000 1 :1"]);
}

#[test]
fn a_repeated_poll_takes_the_full_latency() {
    let (_, log) = run_scripts(&[&["GET a"; 5]], &[]);
    assert_eq!(log, ["0 0 $-1", "0 0 $-1", "0 0 $-1", "10 0 $-1", "20 0 $-1"]);
}

#[test]
fn each_fault_has_its_effect_in_each_phase() {
    use FaultKind::*;
    use FaultPhase::*;
    for (kind, phase, expected) in [
        (Crash, BeforeRequest, &["100 1 :0", "1000 0 :1"][..]),
        (Crash, AfterEffect, &["100 1 :1", "1000 0 :2"]),
        (Pause, BeforeRequest, &["100 1 :0", "500 0 :1"]),
        (Pause, AfterEffect, &["100 1 :1", "500 0 :1"]),
        (Delay, BeforeRequest, &["100 1 :0", "500 0 :1"]),
        (Delay, AfterEffect, &["100 1 :1", "500 0 :1"]),
        (LostReply, AfterEffect, &["0 0 closed", "100 1 :1"]),
        (Partition, BeforeRequest, &["0 0 closed", "100 1 :0"]),
        (Partition, AfterEffect, &["0 0 closed", "100 1 :1"]),
    ] {
        let (target, duration_ms) = (get_connection(0), 500);
        let injection = Injection {
            action: FaultAction { kind, target, phase, duration_ms },
            variant: FaultVariant::Plain,
        };
        let actions = [Action::Execute(target), Action::Inject(injection)];
        let (_, log) = run_scripts(
            &[&["INCR a"], &["sleep 100", "EXISTS a"]],
            &actions[usize::from(phase == BeforeRequest)..],
        );
        assert_eq!(log, expected, "{kind} {phase:?}");
    }
}
