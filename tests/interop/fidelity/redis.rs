//! Real Redis, with its clock held still so that every reply can be compared exactly.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::frame::Frame;
use super::server::{Frames, START_MS, Server};
use crate::support::{Process, repository, run, wait_until};

pub struct Redis {
    _process: Process,
    directory: TempDir,
    now: u64,
    /// Whether to wait long enough for its expiry cycle even on a loaded machine.
    pub allows_slow_expiry: bool,
    control: UnixStream,
    /// Each connection, with the bytes of a reply that is not yet whole.
    connections: BTreeMap<usize, (UnixStream, Vec<u8>)>,
}

fn request(args: &[&[u8]]) -> Vec<u8> {
    let bulks = args.iter().flat_map(|arg| [format!("${}\r\n", arg.len()).as_bytes(), arg, b"\r\n"].concat());
    format!("*{}\r\n", args.len()).bytes().chain(bulks).collect()
}

/// Writes in place, since Redis has the file mapped.
fn set_clock(directory: &Path, unix_ms: u64) {
    let file = File::options().create(true).write(true).truncate(false).open(directory.join("clock"));
    file.unwrap().write_all(&unix_ms.to_ne_bytes()).unwrap();
}

impl Redis {
    pub fn start() -> Self {
        Self::start_with_cluster_file(None)
    }

    /// With the contents of a `nodes.conf`, it is a node of that cluster.
    pub fn start_with_cluster_file(cluster_file: Option<&str>) -> Self {
        let version = run(Command::new("redis-server").arg("--version"));
        assert!(version.contains("v=8.8."), "the comparison needs Redis 8.8, not {version}");
        let directory = tempfile::tempdir().unwrap();
        let socket = directory.path().join("socket");
        let source = repository("tests/interop/fidelity/clock.c");
        run(Command::new("cc")
            .args(["-shared", "-fPIC", "-O", "-o", "clock.so"])
            .arg(source)
            .current_dir(&directory));
        set_clock(directory.path(), START_MS);
        let mut cluster_flags = Vec::new();
        if let Some(contents) = cluster_file {
            std::fs::write(directory.path().join("nodes.conf"), contents).unwrap();
            let ports = [(); 2].map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap());
            let [port, bus_port] = ports.map(|listener| listener.local_addr().unwrap().port());
            let flags =
                format!("--bind 127.0.0.1 --port {port} --cluster-port {bus_port} --cluster-enabled yes");
            cluster_flags.extend(flags.split(' ').map(String::from));
            // The other node never responds, and must not be considered down.
            cluster_flags.extend(["--cluster-node-timeout".into(), "999999999".into()]);
        }
        let process = Process::spawn(
            Command::new("redis-server")
                .args(["--port", "0", "--unixsocket", "socket", "--save", "", "--hz", "500"])
                .args([
                    "--logfile",
                    "log",
                    "--crash-memcheck-enabled",
                    "no",
                    "--sanitize-dump-payload",
                    "yes",
                ])
                .args(cluster_flags)
                .envs([("LD_PRELOAD", "./clock.so"), ("LC_ALL", "C")])
                .current_dir(&directory)
                .stdout(Stdio::null()),
        );
        wait_until("Redis listens", || UnixStream::connect(&socket).is_ok());
        let control = UnixStream::connect(&socket).unwrap();
        Redis {
            _process: process,
            directory,
            now: START_MS,
            allows_slow_expiry: true,
            control,
            connections: BTreeMap::new(),
        }
    }

    /// Redis finds expired keys and updates the clock of idle times in its background cycle, which is given time
    /// for several rounds.
    fn move_clock(&mut self, now: u64) {
        if std::mem::replace(&mut self.now, now) != now {
            set_clock(self.directory.path(), now);
            std::thread::sleep(Duration::from_millis(if self.allows_slow_expiry { 500 } else { 20 }));
        }
    }

    /// Returns once Redis has dealt with all that was sent before, and has written what came of it.
    /// That takes two turns of its event loop. MONITOR does not show CONFIG.
    fn wait_until_idle(&mut self) {
        for _ in 0..2 {
            let sent = self.control.write_all(b"CONFIG GET none\r\n");
            if sent.and_then(|()| self.control.read_exact(&mut [0; b"*0\r\n".len()])).is_err() {
                let log = std::fs::read_to_string(self.directory.path().join("log")).unwrap_or_default();
                panic!("Redis has died:\n{}", log.lines().take(30).collect::<Vec<_>>().join("\n"));
            }
        }
    }

    /// As `send`, in one round trip: waits only for as many frames as `predicted` has. Any further frame
    /// turns up in a later step, and is a difference there.
    pub fn send_expecting(&mut self, connection: usize, args: &[&[u8]], predicted: &Frames) -> Frames {
        let answered = predicted.iter().any(|(to, _)| *to == connection);
        let plain =
            predicted.iter().all(|(to, frame)| self.connections.contains_key(to) && *frame != Frame::Closed);
        if !answered || !plain {
            return self.send(connection, args);
        }
        (&self.connections[&connection].0).write_all(&request(args)).unwrap();
        let (mut received, mut buffer) = (Frames::new(), [0; 8192]);
        for frames in predicted.chunk_by(|a, b| a.0 == b.0) {
            let (to, expected_count) = (frames[0].0, received.len() + frames.len());
            let (stream, bytes) = self.connections.get_mut(&to).unwrap();
            while received.len() < expected_count
                && let Ok(len @ 1..) = stream.read(&mut buffer)
            {
                bytes.extend_from_slice(&buffer[..len]);
                received.extend(Frame::drain(bytes).into_iter().map(|frame| (to, frame)));
            }
        }
        received
    }

    fn read_frames(&mut self) -> Frames {
        let (mut received, mut unfinished) = (Frames::new(), 0);
        loop {
            self.wait_until_idle();
            self.connections.retain(|&connection, (stream, bytes)| {
                stream.set_nonblocking(true).unwrap();
                let open =
                    stream.read_to_end(bytes).is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
                stream.set_nonblocking(false).unwrap();
                let frames = Frame::drain(bytes).into_iter().chain((!open).then_some(Frame::Closed));
                received.extend(frames.map(|frame| (connection, frame)));
                open
            });
            // A reply that has stopped growing stays unfinished, as EXEC's does after CLIENT REPLY OFF.
            let before = std::mem::replace(
                &mut unfinished,
                self.connections.values().map(|(_, bytes)| bytes.len()).sum(),
            );
            if unfinished == 0 || unfinished == before {
                return received;
            }
        }
    }
}

impl Server for Redis {
    fn send(&mut self, connection: usize, args: &[&[u8]]) -> Frames {
        if !self.connections.contains_key(&connection) {
            let stream = UnixStream::connect(self.directory.path().join("socket")).unwrap();
            stream.set_read_timeout(Some(Duration::from_secs(2))).unwrap();
            self.connections.insert(connection, (stream, Vec::new()));
            self.wait_until_idle();
        }
        (&self.connections[&connection].0).write_all(&request(args)).unwrap();
        let mut frames = self.read_frames();
        // Redis flushes on another thread, and replies when that is done, unless CLIENT REPLY forbids it.
        let is_reply =
            |(to, frame): &(usize, Frame)| *to == connection && !matches!(frame, Frame::List(b'>', _));
        let deadline = Instant::now() + Duration::from_secs(1);
        while Instant::now() < deadline
            && args[0].to_ascii_lowercase().starts_with(b"flush")
            && !frames.iter().any(is_reply)
        {
            frames.extend(self.read_frames());
        }
        frames.sort_by_key(|(connection, _)| *connection);
        frames
    }

    fn disconnect(&mut self, connection: usize) -> Frames {
        if let Some((stream, _)) = self.connections.remove(&connection) {
            stream.shutdown(Shutdown::Both).unwrap();
        }
        self.read_frames()
    }

    fn advance(&mut self, millis: u64) -> Frames {
        self.move_clock(self.now + millis);
        self.read_frames()
    }

    fn rewind(&mut self) {
        self.move_clock(START_MS);
    }

    fn connections(&self) -> Vec<usize> {
        self.connections.keys().copied().collect()
    }
}
