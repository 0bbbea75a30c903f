//! A byte-level client, and the binary as a child process.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Command, Output, Stdio};
use std::thread::sleep;
use std::time::Duration;

use redouble_server::{Server, Value};

/// The timeout of every wait. Only a failing test reaches it.
pub const IO_TIMEOUT: Duration = Duration::from_secs(60);

pub fn encode(args: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut bytes = format!("*{}\r\n", args.len()).into_bytes();
    for arg in args.iter().map(AsRef::as_ref) {
        bytes.extend([format!("${}\r\n", arg.len()).as_bytes(), arg, b"\r\n"].concat());
    }
    bytes
}

pub struct Client(pub BufReader<TcpStream>);

impl Client {
    pub fn to(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(IO_TIMEOUT)).unwrap();
        stream.set_nodelay(true).unwrap();
        Client(BufReader::with_capacity(1024, stream))
    }

    pub fn of(server: &Server) -> Self {
        Self::to(server.address().unwrap())
    }

    pub fn write(&mut self, bytes: &[u8]) {
        self.0.get_mut().write_all(bytes).unwrap();
    }

    /// Sends a command whose words are quoted as in a shell.
    pub fn send(&mut self, line: &str) -> &mut Self {
        self.write(&encode(&shell_words::split(line).unwrap()));
        self
    }

    /// The next reply, or `None` if the server has closed the connection.
    pub fn value(&mut self) -> Option<Value> {
        let (mut bytes, mut pending_count) = (Vec::new(), 1);
        while pending_count > 0 {
            let start = bytes.len();
            match self.0.read_until(b'\n', &mut bytes) {
                Err(error) if error.kind() == std::io::ErrorKind::ConnectionReset => return None,
                Ok(0) => return None,
                other => drop(other.unwrap()),
            }
            let count = String::from_utf8_lossy(&bytes[start + 1..]).trim().parse().unwrap_or(-1i64);
            pending_count -= 1;
            match bytes[start] {
                b'*' | b'~' | b'>' => pending_count += count.max(0),
                b'%' => pending_count += count * 2,
                b'$' | b'=' if count >= 0 => {
                    drop((&mut self.0).take(count as u64 + 2).read_to_end(&mut bytes))
                }
                _ => {}
            }
        }
        Value::decode(&bytes).map(|(value, _)| value)
    }

    /// The next reply on one line, or `closed`.
    pub fn reply(&mut self) -> String {
        self.value().map_or("closed".into(), |value| value.to_string())
    }

    pub fn call(&mut self, line: &str) -> String {
        self.send(line).reply()
    }

    /// Runs each command, and compares its reply.
    #[track_caller]
    pub fn check(&mut self, rows: &[(&str, &str)]) {
        for (line, expected) in rows {
            assert_eq!(self.call(line), *expected, "{line}");
        }
    }

    pub fn info(&mut self, field: &str) -> u64 {
        let info = self.send("INFO").value().unwrap();
        let value =
            info.as_str().unwrap().lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        value.unwrap().parse().unwrap()
    }

    pub fn get_resident_megabytes(&mut self) -> u64 {
        self.info("used_memory_rss") >> 20
    }
}

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let mut waited = Duration::ZERO;
    while !condition() {
        assert!(waited < IO_TIMEOUT, "the condition never held");
        sleep(Duration::from_millis(5));
        waited += Duration::from_millis(5);
    }
}

pub fn redouble(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_redouble"));
    command.args(args);
    command
}

/// The exit status, then standard output and error.
pub fn finish(command: &mut Command) -> (i32, String) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    (status.code().unwrap_or(-1), String::from_utf8([stdout, stderr].concat()).unwrap())
}

/// A child that has printed its first line. It is killed when dropped.
pub struct Process {
    pub child: Child,
    pub line: String,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let (mut child, mut line) = (command.stdout(Stdio::piped()).spawn().unwrap(), String::new());
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        Process { child, line }
    }

    pub fn serve() -> Self {
        Self::start(&mut redouble(&["serve", "--port", "0"]))
    }

    pub fn client(&self) -> Client {
        Client::to(self.line.split_whitespace().find_map(|arg| arg.parse().ok()).expect(&self.line))
    }

    pub fn signal(&mut self, signal: nix::sys::signal::Signal) -> Option<i32> {
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(self.child.id() as i32), signal).unwrap();
        self.child.wait().unwrap().code()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub fn allow_many_descriptors() {
    use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
    let (_, hard) = getrlimit(RLIMIT_NOFILE).unwrap();
    setrlimit(RLIMIT_NOFILE, hard.min(10_240), hard).unwrap();
}
