//! The system that keeps a trie of each command's histories, and runs a real process only to extend it.
//!
//! That is valid while a process is a function of its inputs and of the times that it reads. Each replayed step is
//! compared with the trie, and the tracer reports any use of other state. A mock may keep files in `REDOUBLE_DIR`,
//! which are then part of its state, and which `check` may read.

use std::collections::{HashMap, VecDeque};
use std::fs;
use std::hash::Hash;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use redouble_sim::report::text::format_excerpt;
use xxhash_rust::xxh3::Xxh3Default;

use super::{
    Address, CommandId, Input, Launch, Launcher, ProcessEvent, ProcessHandle, RealSystem, StepOutput, System,
    UpstreamCall, UpstreamHandle,
};
use crate::backend::{Protocol, ServerEvent};
use crate::error::{Error, Result};
use crate::tracer::{FileAccesses, GroupId};

/// How many stopped processes are kept for the next extension of their history.
const MAX_LIVE_PROCESSES: usize = 16;

enum Edge {
    Start(Launch),
    Step { parent: ProcessHandle, input: Input },
}

struct Node {
    command: CommandId,
    /// The node at which the process started.
    root: ProcessHandle,
    edge: Edge,
    /// A time at which the step was taken.
    now_ms: u64,
    output: Arc<StepOutput>,
}

#[derive(Default)]
pub struct Histories {
    nodes: Vec<Node>,
    /// By the hash of an edge, and by the time if the step reads the clock.
    children: HashMap<(u128, Option<u64>), ProcessHandle>,
    /// Real processes with the node that each has reached. The least recently used comes first.
    live_processes: VecDeque<(ProcessHandle, GroupId)>,
    worker_reads: FileAccesses,
    /// The contents of `REDOUBLE_DIR` after `setup`, by relative path. `None` is a directory.
    initial_files: Vec<(PathBuf, Option<Vec<u8>>)>,
    /// The mock that keeps its state in files.
    stateful_mock: Option<CommandId>,
    pub are_logs_read: bool,
    pub byte_count: usize,
}

pub struct MemoisedSystem<'a, 'b> {
    pub real: &'b mut RealSystem<'a>,
    pub histories: &'b mut Histories,
}

pub fn hash_value(value: &impl Hash) -> u128 {
    let mut hasher = Xxh3Default::new();
    value.hash(&mut hasher);
    hasher.digest128()
}

fn read_tree(
    root: &Path,
    relative: &Path,
    files: &mut Vec<(PathBuf, Option<Vec<u8>>)>,
) -> std::io::Result<()> {
    for entry in fs::read_dir(root.join(relative))? {
        let (entry, index) = (entry?, files.len());
        files.push((relative.join(entry.file_name()), None));
        if entry.file_type()?.is_dir() {
            read_tree(root, &files[index].0.clone(), files)?;
        } else if entry.file_type()?.is_file() {
            files[index].1 = Some(fs::read(entry.path())?);
        }
    }
    Ok(())
}

fn describe_first_difference(expected: &StepOutput, actual: &StepOutput) -> String {
    let index = expected.events.iter().zip(&actual.events).take_while(|(a, b)| a == b).count();
    let describe = |output: &StepOutput| match output.events.get(index) {
        // The rest of a request may contain a password.
        Some(ProcessEvent::Sent { bytes, .. }) => {
            let name = bytes
                .split(|byte| !byte.is_ascii_alphabetic())
                .find(|word| !word.is_empty())
                .unwrap_or_default();
            format!("sent {} bytes ({})", bytes.len(), format_excerpt(name, 20))
        }
        Some(ProcessEvent::TimerSet { due, .. }) => format!("set a timer of {} ms", due.delay_ms),
        Some(ProcessEvent::CommandExited { status }) => format!("exited with status {status}"),
        Some(_) => "used a socket or a timer".into(),
        None => "did nothing".into(),
    };
    format!("once it {}, and once it {}", describe(expected), describe(actual))
}

impl Histories {
    /// Forgets every history. The files that `setup` has left are the new starting point.
    pub fn reset(&mut self, launcher: &mut Launcher) -> Result<()> {
        for (_, group_id) in self.live_processes.drain(..) {
            launcher.tracer.kill(group_id);
        }
        *self =
            Self { are_logs_read: self.are_logs_read, stateful_mock: self.stateful_mock, ..Self::default() };
        if self.stateful_mock.is_some() {
            read_tree(launcher.get_run_directory(), Path::new(""), &mut self.initial_files)?;
        }
        Ok(())
    }

    /// What makes the trie valid for more plans, once a run has shown the need.
    pub fn get_capabilities(&self) -> (bool, bool) {
        (self.are_logs_read, self.stateful_mock.is_some())
    }
}

impl MemoisedSystem<'_, '_> {
    fn get_node(&self, handle: ProcessHandle) -> &Node {
        &self.histories.nodes[handle.0 as usize]
    }

    fn find_child(&self, edge_hash: u128, now_ms: u64) -> Option<(ProcessHandle, Arc<StepOutput>)> {
        let children = &self.histories.children;
        let &child = children.get(&(edge_hash, Some(now_ms))).or_else(|| children.get(&(edge_hash, None)))?;
        Some((child, self.get_node(child).output.clone()))
    }

    fn add_node(
        &mut self,
        edge_hash: u128,
        node: Node,
        group_id: GroupId,
    ) -> (ProcessHandle, Arc<StepOutput>) {
        let (handle, output) = (ProcessHandle(self.histories.nodes.len() as u64), node.output.clone());
        let get_size = |event: &ProcessEvent| {
            if let ProcessEvent::Sent { bytes, .. } = event { bytes.len() + 64 } else { 48 }
        };
        let input_size = if let Edge::Step { input: Input::Receive { bytes, .. }, .. } = &node.edge {
            bytes.len()
        } else {
            0
        };
        self.histories.byte_count +=
            256 + input_size + output.printed.len() + output.events.iter().map(get_size).sum::<usize>();
        self.histories.children.insert((edge_hash, output.reads_clock.then_some(node.now_ms)), handle);
        self.histories.nodes.push(node);
        self.keep_process(handle, group_id);
        (handle, output)
    }

    fn keep_process(&mut self, handle: ProcessHandle, group_id: GroupId) {
        if self.get_node(handle).output.has_ended {
            return self.real.launcher.tracer.kill(group_id);
        }
        let live_processes = &mut self.histories.live_processes;
        live_processes.push_back((handle, group_id));
        if live_processes.len() > MAX_LIVE_PROCESSES
            && let Some((_, oldest)) = live_processes.pop_front()
        {
            self.real.launcher.tracer.kill(oldest);
        }
    }

    /// Fails if the step that `command` has just taken is not a function of its history.
    fn check_purity(&mut self, command: CommandId, group_id: GroupId) -> Result<()> {
        let log_files = (!self.histories.are_logs_read && matches!(command, CommandId::Hook(_)))
            .then(|| self.real.launcher.list_run_files());
        let tracer = &mut self.real.launcher.tracer;
        if log_files.is_some_and(|files| tracer.may_have_read(group_id, &files)) {
            self.histories.are_logs_read = true;
            return Err(Error::InvalidMode(format!("{command} reads the workers' logs")));
        }
        if matches!(command, CommandId::Worker(_)) {
            tracer.collect_file_reads(group_id, &mut self.histories.worker_reads);
        }
        if let Some(effect) = tracer.side_effects.shared_state.take() {
            let is_private =
                matches!(command, CommandId::Mock(_)) && !tracer.side_effects.has_left_private_directory;
            if is_private && self.histories.stateful_mock.is_none() {
                self.histories.stateful_mock = Some(command);
            } else if is_private && self.histories.stateful_mock == Some(command) {
                return self.check_mock_files_are_private();
            }
            return Err(Error::InvalidMode(format!("{command} {effect}")));
        }
        self.check_mock_files_are_private()
    }

    fn check_mock_files_are_private(&self) -> Result<()> {
        match self.histories.stateful_mock {
            Some(mock) if self.real.launcher.tracer.file_writes.may_affect(&self.histories.worker_reads) => {
                Err(Error::InvalidMode(format!("a worker reads a file that {mock} writes")))
            }
            _ => Ok(()),
        }
    }

    fn start_real_process(&mut self, launch: &Launch, now_ms: u64) -> Result<(GroupId, Arc<StepOutput>)> {
        if self.histories.stateful_mock == Some(launch.command) {
            self.reset_mock_files(launch.command)?;
        }
        let (group_id, output) = self.real.launcher.start(launch, now_ms)?;
        self.check_purity(launch.command, group_id)
            .inspect_err(|_| self.real.launcher.tracer.kill(group_id))?;
        Ok((group_id, output))
    }

    fn step_real_process(
        &mut self,
        command: CommandId,
        group_id: GroupId,
        input: &Input,
        now_ms: u64,
    ) -> Result<Arc<StepOutput>> {
        let output = self.real.launcher.step(command, group_id, input, now_ms);
        output
            .and_then(|output| self.check_purity(command, group_id).map(|()| output))
            .inspect_err(|_| self.real.launcher.tracer.kill(group_id))
    }

    /// The files belong to one process at a time, so this ends the mock's other process.
    fn reset_mock_files(&mut self, mock: CommandId) -> Result<()> {
        let Histories { nodes, live_processes, initial_files, .. } = &mut *self.histories;
        live_processes.retain(|&(handle, group_id)| {
            let is_mock = nodes[handle.0 as usize].command == mock;
            is_mock.then(|| self.real.launcher.tracer.kill(group_id)).is_none()
        });
        self.real.launcher.clear_run_directory()?;
        for (relative_path, content) in initial_files {
            let path = self.real.launcher.get_run_directory().join(relative_path);
            content.as_ref().map_or_else(|| fs::create_dir(&path), |content| fs::write(&path, content))?;
        }
        Ok(())
    }

    /// Puts the files that a hook may read into the state that its launch describes.
    fn prepare_files(&mut self, launch: &Launch) -> Result<()> {
        for &mock in &launch.mocks {
            if self.histories.stateful_mock == Some(self.get_node(mock).command) {
                let group_id = self.materialize(mock)?;
                self.keep_process(mock, group_id);
            }
        }
        Ok(self.real.launcher.write_run_files(&launch.run_files)?)
    }

    /// Returns a real process that has the history `target`. The caller keeps or kills it.
    fn materialize(&mut self, target: ProcessHandle) -> Result<GroupId> {
        let command = self.get_node(target).command;
        if let Edge::Start(launch) = &self.get_node(self.get_node(target).root).edge
            && matches!(command, CommandId::Hook(_))
        {
            self.prepare_files(&launch.clone())?;
        }
        let (mut path, mut handle) = (Vec::new(), target);
        let group_id = loop {
            if let Some(index) = self.histories.live_processes.iter().rposition(|&(live, _)| live == handle) {
                break self.histories.live_processes.remove(index).expect("the index was just found").1;
            }
            let node = self.get_node(handle);
            match &node.edge {
                Edge::Step { parent, .. } => path.push(std::mem::replace(&mut handle, *parent)),
                Edge::Start(launch) => {
                    let (group_id, output) = self.start_real_process(&launch.clone(), node.now_ms)?;
                    self.compare_with_history(handle, group_id, &output)?;
                    break group_id;
                }
            }
        };
        for handle in path.into_iter().rev() {
            let node = self.get_node(handle);
            let Edge::Step { input, .. } = &node.edge else { unreachable!("the path has only steps") };
            let output = self.step_real_process(command, group_id, &input.clone(), node.now_ms)?;
            self.compare_with_history(handle, group_id, &output)?;
        }
        Ok(group_id)
    }

    fn compare_with_history(
        &mut self,
        handle: ProcessHandle,
        group_id: GroupId,
        actual: &StepOutput,
    ) -> Result<()> {
        let Node { command, output: expected, .. } = self.get_node(handle);
        if expected.events == actual.events && expected.has_ended == actual.has_ended {
            return Ok(());
        }
        let difference = describe_first_difference(expected, actual);
        let error = Error::InvalidMode(format!(
            "{command} is not deterministic: after the same replies, {difference}"
        ));
        self.real.launcher.tracer.kill(group_id);
        Err(error)
    }

    fn reject_upstream<T>(&self) -> Result<T> {
        Err(Error::InvalidMode("a command connects to a server that the plan does not start".into()))
    }
}

impl System for MemoisedSystem<'_, '_> {
    fn start_process(&mut self, mut launch: Launch, now_ms: u64) -> Result<(ProcessHandle, Arc<StepOutput>)> {
        launch.mocks.retain(|&mock| self.histories.stateful_mock == Some(self.get_node(mock).command));
        let edge_hash = hash_value(&launch);
        if let Some(child) = self.find_child(edge_hash, now_ms) {
            return Ok(child);
        }
        self.prepare_files(&launch)?;
        let (group_id, output) = self.start_real_process(&launch, now_ms)?;
        let root = ProcessHandle(self.histories.nodes.len() as u64);
        Ok(self.add_node(
            edge_hash,
            Node { command: launch.command, root, edge: Edge::Start(launch), now_ms, output },
            group_id,
        ))
    }

    fn step_process(
        &mut self,
        process: &mut ProcessHandle,
        input: Input,
        now_ms: u64,
    ) -> Result<Arc<StepOutput>> {
        let parent = *process;
        let edge_hash = hash_value(&(parent, &input));
        let (child, output) = match self.find_child(edge_hash, now_ms) {
            Some(child) => child,
            None => {
                let Node { command, root, .. } = *self.get_node(parent);
                let group_id = self.materialize(parent)?;
                let output = self.step_real_process(command, group_id, &input, now_ms)?;
                self.add_node(
                    edge_hash,
                    Node { command, root, edge: Edge::Step { parent, input }, now_ms, output },
                    group_id,
                )
            }
        };
        *process = child;
        Ok(output)
    }

    fn kill_process(&mut self, _: ProcessHandle) {}

    fn needs_logs(&self) -> bool {
        self.histories.are_logs_read
    }

    fn check_limits(&self, activity: &dyn Fn() -> String) -> Result<()> {
        self.real.launcher.check_limits(activity)
    }

    fn connect_upstream(&mut self, _: &mut UpstreamHandle, _: u64, address: &Address) -> Result<bool> {
        Err(Error::InvalidMode(format!(
            "a command connects to {address}, a server that the plan does not start"
        )))
    }

    fn call_upstream(&mut self, _: &mut UpstreamHandle, _: UpstreamCall) -> Result<()> {
        self.reject_upstream()
    }

    fn wait_for_upstreams(
        &mut self,
        _: &mut UpstreamHandle,
        _: &[(u64, &dyn Protocol)],
    ) -> Result<Vec<(u64, ServerEvent)>> {
        self.reject_upstream()
    }

    fn query_upstream(
        &mut self,
        _: UpstreamHandle,
        _: &Address,
        _: &str,
    ) -> Result<std::result::Result<Option<String>, String>> {
        self.reject_upstream()
    }
}
