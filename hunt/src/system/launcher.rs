//! Starts and steps the plan's commands under the tracer, from a snapshot where one is valid.

use std::cell::Cell;
use std::collections::{HashMap, HashSet, VecDeque};
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{CommandId, Environment, Hook, Input, Launch, RunFile, StepOutput};
use crate::error::{Error, Result};
use crate::plan::insert_exec;
use crate::tracer::{
    ClockSettings, FileWrites, GroupId, GroupSettings, NetworkMode, ProcessSnapshot, Tracer,
    VIRTUAL_PIDS_PER_GROUP,
};

const MAX_SNAPSHOTS: usize = 48;
/// A program that starts sooner than this gains nothing from a snapshot.
const MIN_SNAPSHOT_START_TIME: Duration = Duration::from_millis(4);
/// Above Linux's limit of 2^22 on process ids.
const FIRST_VIRTUAL_PID: i32 = 4_200_001;
/// Virtual process ids repeat after this many starts of one command, so that they fit in 31 bits.
const INCARNATIONS_WITH_DISTINCT_PIDS: u32 = 250;

/// What decides the processes' behaviour, besides the plan and their inputs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LaunchOptions {
    pub random_seed: u64,
    pub start_ms: u64,
    pub uses_snapshots: bool,
    pub shows_real_pids: bool,
    /// The worker that has the terminal.
    pub debugged_worker: Option<usize>,
}

struct CachedStart {
    /// The command and its incarnation.
    key: (CommandId, u32),
    now_ms: u64,
    snapshot: ProcessSnapshot,
}

pub struct Launcher<'a> {
    pub environment: &'a Environment,
    pub tracer: Tracer,
    options: LaunchOptions,
    job_index: usize,
    run_directory: PathBuf,
    /// The least recently used comes first.
    cached_starts: VecDeque<CachedStart>,
    commands_without_snapshot: HashSet<CommandId>,
    checkpoints: HashMap<(CommandId, u32), u64>,
    deadline: Cell<Instant>,
}

impl<'a> Launcher<'a> {
    pub fn new(environment: &'a Environment, job_index: usize) -> Result<Self> {
        let run_directory = environment.create_job_directory()?;
        fs::set_permissions(&run_directory, Permissions::from_mode(0o777))?;
        let mut tracer = Tracer::new(job_index)?;
        tracer.private_directory.clone_from(&run_directory);
        Ok(Self {
            environment,
            tracer,
            options: LaunchOptions::default(),
            job_index,
            run_directory,
            cached_starts: VecDeque::new(),
            commands_without_snapshot: HashSet::new(),
            checkpoints: HashMap::new(),
            deadline: Cell::new(Instant::now()),
        })
    }

    /// Applies `options` to the processes that start from now on, and drops the snapshots of other options.
    pub fn configure(&mut self, options: LaunchOptions) {
        if self.options == options {
            return;
        }
        self.options = options;
        self.checkpoints.clear();
        for cached in self.cached_starts.drain(..) {
            self.tracer.kill(cached.snapshot.group_id);
        }
        self.forget_file_writes();
    }

    /// From now on, treats the files that exist as constant.
    pub fn forget_file_writes(&mut self) {
        self.tracer.file_writes = self.list_run_files();
        self.tracer.file_writes.add(&self.run_directory.join("responses.jsonl"));
        self.tracer.side_effects.shared_state = None;
    }

    /// The workers' logs.
    pub fn list_run_files(&self) -> FileWrites {
        let mut files = FileWrites::default();
        for index in 0..self.environment.plan.workers.len() {
            files.add(&self.run_directory.join(format!("worker-{index}.log")));
        }
        files
    }

    pub fn get_run_directory(&self) -> &Path {
        &self.run_directory
    }

    pub fn clear_run_directory(&self) -> io::Result<()> {
        for entry in fs::read_dir(&self.run_directory)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                fs::remove_dir_all(entry.path())?
            } else {
                fs::remove_file(entry.path())?
            }
        }
        Ok(())
    }

    pub fn write_run_files(&self, files: &[RunFile]) -> io::Result<()> {
        files.iter().try_for_each(|file| fs::write(self.run_directory.join(&file.name), &file.content))
    }

    /// Starts the plan's `timeout` anew, and returns a callback that tells whether to give up.
    pub fn restart_timeout(&self) -> impl Fn() -> bool + Send + Sync + use<> {
        let timeout = if self.options.debugged_worker.is_some() {
            Duration::from_secs(1 << 30)
        } else {
            self.environment.plan.timeout
        };
        self.deadline.set(Instant::now() + timeout);
        self.create_stop_callback()
    }

    pub fn create_stop_callback(&self) -> impl Fn() -> bool + Send + Sync + use<> {
        let (stop, deadline) = (self.environment.stop.clone(), self.deadline.get());
        move || stop.is_cancelled() || Instant::now() > deadline
    }

    pub fn check_limits(&self, activity: &dyn Fn() -> String) -> Result<()> {
        if self.environment.stop.is_cancelled() {
            Err(Error::Interrupted)
        } else if Instant::now() > self.deadline.get() {
            let timeout = humantime::format_duration(self.environment.plan.timeout);
            Err(Error::Limit(format!("a run reached the plan's `timeout` of {timeout}: {}", activity())))
        } else {
            Ok(())
        }
    }

    fn create_settings(&self, launch: &Launch) -> GroupSettings {
        let plan = &self.environment.plan;
        let hook_index = plan.workers.len() + plan.gates.len();
        let (index, residue) = match launch.command {
            CommandId::Worker(index) => (index, index),
            CommandId::Mock(index) => (plan.workers.len() + index, plan.workers.len()),
            CommandId::Hook(hook) => (hook_index + hook as usize, plan.workers.len()),
        };
        let group_index =
            (launch.incarnation % INCARNATIONS_WITH_DISTINCT_PIDS) as usize * (hook_index + 3) + index;
        let identity = [(index as u32).to_le_bytes(), launch.incarnation.to_le_bytes()];
        let is_debugged = self.options.debugged_worker.map(CommandId::Worker) == Some(launch.command);
        GroupSettings {
            clock: ClockSettings {
                start_ms: self.options.start_ms,
                residue: residue as u64,
                modulus: plan.workers.len() as u64 + 1,
            },
            random_seed: Some(xxh3_64_with_seed(identity.as_flattened(), self.options.random_seed)),
            first_virtual_pid: (!self.options.shows_real_pids)
                .then(|| FIRST_VIRTUAL_PID + group_index as i32 * VIRTUAL_PIDS_PER_GROUP),
            network: if is_debugged {
                NetworkMode::Debugged { scheduled_ports: self.environment.list_scheduled_ports() }
            } else {
                NetworkMode::Scheduled
            },
            is_worker: matches!(launch.command, CommandId::Worker(_)),
        }
    }

    fn spawn(&mut self, launch: &Launch) -> Result<GroupId> {
        let mut command = Command::new("/bin/sh");
        command.arg0("sh").arg("-c").arg(insert_exec(&self.environment.get_program(launch.command).command));
        command
            .current_dir(&self.environment.plan.working_directory)
            .envs(self.environment.list_variables(launch.command));
        command.env("REDOUBLE_DIR", &self.run_directory).env("REDOUBLE_JOB", self.job_index.to_string());
        self.tracer.spawn(command, self.create_settings(launch)).map_err(describe_spawn_error)
    }

    pub fn start(&mut self, launch: &Launch, now_ms: u64) -> Result<(GroupId, Arc<StepOutput>)> {
        let group_id = match self.restore(launch, now_ms) {
            Some(group_id) => group_id,
            None => self.spawn_and_snapshot(launch, now_ms)?,
        };
        let output =
            self.run(launch.command, group_id, now_ms).inspect_err(|_| self.tracer.kill(group_id))?;
        Ok((group_id, output))
    }

    /// Starts a process, and keeps a snapshot of its first wait, or of the checkpoint that an earlier start has shown.
    fn spawn_and_snapshot(&mut self, launch: &Launch, now_ms: u64) -> Result<GroupId> {
        let (start_time, group_id) = (Instant::now(), self.spawn(launch)?);
        if !self.options.uses_snapshots || self.commands_without_snapshot.contains(&launch.command) {
            return Ok(group_id);
        }
        let key = (launch.command, launch.incarnation);
        if let Some(&checkpoint) = self.checkpoints.get(&key) {
            self.tracer.set_checkpoint(group_id, checkpoint);
        }
        self.run_until_quiescent(launch.command, group_id, now_ms)
            .inspect_err(|_| self.tracer.kill(group_id))?;
        let is_worthwhile = start_time.elapsed() >= MIN_SNAPSHOT_START_TIME
            && !self.tracer.may_have_read(group_id, &self.tracer.file_writes);
        let Some(snapshot) =
            is_worthwhile.then(|| self.tracer.create_snapshot(group_id)).transpose()?.flatten()
        else {
            self.checkpoints
                .extend(self.tracer.find_checkpoint(group_id).map(|checkpoint| (key, checkpoint)));
            self.tracer.leave_checkpoint(group_id);
            return Ok(group_id);
        };
        if self.cached_starts.len() == MAX_SNAPSHOTS
            && let Some(oldest) = self.cached_starts.pop_front()
        {
            self.tracer.kill(oldest.snapshot.group_id);
        }
        self.cached_starts.push_back(CachedStart { key, now_ms, snapshot });
        self.restore(launch, now_ms).map_or_else(|| self.spawn(launch), Ok)
    }

    fn restore(&mut self, launch: &Launch, now_ms: u64) -> Option<GroupId> {
        let is_match = |cached: &CachedStart| {
            cached.key == (launch.command, launch.incarnation)
                && (cached.now_ms == now_ms || !self.tracer.has_read_clock(cached.snapshot.group_id))
        };
        let cached = self.cached_starts.remove(self.cached_starts.iter().position(is_match)?)?;
        let is_valid = !self.tracer.may_have_read(cached.snapshot.group_id, &self.tracer.file_writes);
        let group_id = is_valid.then(|| self.tracer.restore_snapshot(&cached.snapshot).ok()).flatten();
        if group_id.is_some() {
            self.cached_starts.push_back(cached);
        } else {
            self.tracer.kill(cached.snapshot.group_id);
            self.commands_without_snapshot.insert(launch.command);
        }
        group_id
    }

    pub fn step(
        &mut self,
        command: CommandId,
        group_id: GroupId,
        input: &Input,
        now_ms: u64,
    ) -> Result<Arc<StepOutput>> {
        let tracer = &mut self.tracer;
        tracer.set_time(now_ms);
        match input {
            Input::AcceptConnection(socket) => tracer.accept_connection(group_id, *socket)?,
            Input::RefuseConnection(socket) => tracer.refuse_connection(group_id, *socket),
            Input::ReleaseDatagram(socket) => tracer.release_datagram(group_id, *socket),
            Input::OpenConnection { socket, address, bytes } => {
                tracer.open_connection(group_id, *socket, address)?;
                tracer.send(group_id, *socket, bytes);
            }
            Input::Receive { socket, bytes } => tracer.send(group_id, *socket, bytes),
            Input::Close(socket) => tracer.close(group_id, *socket),
            Input::FireTimer(id) => tracer.fire_timer(group_id, *id)?,
            Input::Terminate => tracer.terminate(group_id),
        }
        self.run(command, group_id, now_ms)
    }

    /// Runs the group until it is quiescent, and takes its output.
    pub fn run(&mut self, command: CommandId, group_id: GroupId, now_ms: u64) -> Result<Arc<StepOutput>> {
        self.run_until_quiescent(command, group_id, now_ms)?;
        Ok(Arc::new(self.tracer.take_output(group_id)))
    }

    fn run_until_quiescent(&mut self, command: CommandId, group_id: GroupId, now_ms: u64) -> Result<()> {
        self.tracer.set_time(now_ms);
        if let Err(error) = self.tracer.run(group_id, &self.create_stop_callback()) {
            self.check_limits(&|| match command {
                CommandId::Hook(Hook::Setup | Hook::Done | Hook::Check) => format!("{command} had not ended"),
                _ => format!("{command} kept running, or waited for something outside the scheduler"),
            })?;
            return Err(error.into());
        }
        if self.tracer.side_effects.needs_real_pids && !self.options.shows_real_pids {
            return Err(Error::InvalidMode(format!(
                "{command} lists the processes in /proc, whose ids vary"
            )));
        }
        Ok(())
    }
}

/// Explains a failure to start a traced process.
pub fn describe_spawn_error(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::PermissionDenied | io::ErrorKind::Unsupported | io::ErrorKind::InvalidInput => {
            Error::Uncontrolled(format!(
                "the processes cannot be traced ({error}), so their clocks cannot be controlled. That needs Linux 5.6 \
                 with ptrace, seccomp and pidfd_getfd, and no other tracer. In Docker, add `--cap-add SYS_PTRACE`"
            ))
        }
        _ => error.into(),
    }
}
