//! The system in which every step is taken by a real process, and every statement by the real database.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::{
    Address, CommandId, Input, Launch, Launcher, ProcessHandle, StepOutput, System, UpstreamCall,
    UpstreamHandle,
};
use crate::backend::{Protocol, ServerAddress, ServerEvent, Upstreams};
use crate::error::Result;
use crate::tracer::GroupId;

const SLEEP_SLICE: Duration = Duration::from_millis(10);

pub struct RealSystem<'a> {
    pub launcher: Launcher<'a>,
    processes: HashMap<ProcessHandle, (CommandId, GroupId)>,
    next_handle: u64,
    upstreams: Upstreams,
    /// How many connections to external servers have been attempted.
    pub upstream_connect_count: u64,
    connect_count_at_hook_start: u64,
}

fn convert_address(address: &Address) -> ServerAddress {
    match address {
        Address::Tcp(address) => ServerAddress::Tcp(*address),
        Address::Unix(path) => ServerAddress::Unix(path.clone()),
    }
}

impl<'a> RealSystem<'a> {
    pub fn new(launcher: Launcher<'a>) -> Self {
        Self {
            launcher,
            processes: HashMap::new(),
            next_handle: 0,
            upstreams: Upstreams::default(),
            upstream_connect_count: 0,
            connect_count_at_hook_start: 0,
        }
    }

    /// Kills every process that a run has left.
    pub fn kill_all(&mut self) {
        for (_, (_, group_id)) in self.processes.drain() {
            self.launcher.tracer.kill(group_id);
        }
    }
}

impl System for RealSystem<'_> {
    fn start_process(&mut self, launch: Launch, now_ms: u64) -> Result<(ProcessHandle, Arc<StepOutput>)> {
        if matches!(launch.command, CommandId::Hook(_)) {
            self.connect_count_at_hook_start = self.upstream_connect_count;
            self.launcher.write_run_files(&launch.run_files)?;
        }
        let (group_id, output) = self.launcher.start(&launch, now_ms)?;
        self.next_handle += 1;
        self.processes.insert(ProcessHandle(self.next_handle), (launch.command, group_id));
        Ok((ProcessHandle(self.next_handle), output))
    }

    fn step_process(
        &mut self,
        process: &mut ProcessHandle,
        input: Input,
        now_ms: u64,
    ) -> Result<Arc<StepOutput>> {
        let (command, group_id) = self.processes[process];
        self.launcher.step(command, group_id, &input, now_ms)
    }

    fn kill_process(&mut self, process: ProcessHandle) {
        if let Some((_, group_id)) = self.processes.remove(&process) {
            self.launcher.tracer.kill(group_id);
        }
    }

    fn poll_process(&mut self, process: ProcessHandle, now_ms: u64) -> Result<Option<Arc<StepOutput>>> {
        let (command, group_id) = self.processes[&process];
        if !self.launcher.tracer.may_have_been_woken(group_id) {
            return Ok(None);
        }
        self.launcher.run(command, group_id, now_ms).map(Some)
    }

    fn needs_logs(&self) -> bool {
        true
    }

    fn wait_for_hook_timer(&mut self, process: ProcessHandle, duration_ms: u64) -> Result<()> {
        let (command, group_id) = self.processes[&process];
        if self.upstream_connect_count > self.connect_count_at_hook_start
            || self.launcher.tracer.has_external_contact(group_id)
        {
            let deadline = Instant::now() + Duration::from_millis(duration_ms);
            while let Some(remaining) = deadline.checked_duration_since(Instant::now()) {
                self.check_limits(&|| format!("{command} had not ended"))?;
                thread::sleep(remaining.min(SLEEP_SLICE));
            }
        }
        Ok(())
    }

    fn check_limits(&self, activity: &dyn Fn() -> String) -> Result<()> {
        self.launcher.check_limits(activity)
    }

    fn connect_upstream(&mut self, _: &mut UpstreamHandle, id: u64, address: &Address) -> Result<bool> {
        self.upstream_connect_count += 1;
        Ok(self.upstreams.connect(id, &convert_address(address)).is_ok())
    }

    fn call_upstream(&mut self, _: &mut UpstreamHandle, call: UpstreamCall) -> Result<()> {
        match call {
            UpstreamCall::Send { id, bytes } => self.upstreams.send(id, bytes),
            UpstreamCall::Close { id, protocol } => self.upstreams.close(id, protocol),
        }
        Ok(())
    }

    fn wait_for_upstreams(
        &mut self,
        _: &mut UpstreamHandle,
        awaited: &[(u64, &dyn Protocol)],
    ) -> Result<Vec<(u64, ServerEvent)>> {
        self.upstreams.wait(awaited, &self.launcher.create_stop_callback()).or_else(|error| {
            self.check_limits(&|| "a gate's server had not answered".into())?;
            Err(error.into())
        })
    }

    fn query_upstream(
        &mut self,
        _: UpstreamHandle,
        address: &Address,
        query: &str,
    ) -> Result<std::result::Result<Option<String>, String>> {
        Ok(self.upstreams.query(&convert_address(address), query))
    }
}
