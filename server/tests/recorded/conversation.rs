//! Files of commands, each with what Redis answered.
//!
//! A line is `COMMAND => REPLIES`, quoted as for redis-cli. `@1` before a command or reply names a
//! connection other than the first. `.advance MS` moves the clock, and `.close` disconnects. A line that
//! starts with `#` names a case, which starts on an empty server.

use std::path::{Path, PathBuf};

use redouble_server::RequestParser;

use super::normalise::normalise;
use super::server::{Frames, Server};

const ARROW: &str = " =>";

pub fn list_case_files() -> Vec<PathBuf> {
    let directory = Path::new(super::RECORDINGS_DIRECTORY).join("cases");
    let mut files: Vec<_> = directory.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

/// Splits a command as redis-cli does.
pub fn split_args(command: &str) -> Vec<Vec<u8>> {
    let (mut parser, line) = (RequestParser::default(), format!(" {command}\r\n"));
    assert!(matches!(parser.parse(line.as_bytes()), Ok(Some(_))), "cannot read {command}");
    parser.with_args(line.as_bytes(), |args| args.iter().map(|arg| arg.to_vec()).collect())
}

/// Runs one step, as written on the left of a line.
pub fn step(server: &mut impl Server, step: &str) -> Frames {
    let (connection, command) = match step.strip_prefix('@').and_then(|rest| rest.split_once(' ')) {
        Some((connection, command)) => (connection.parse().unwrap(), command),
        None => (0, step),
    };
    match command.split_once(' ').unwrap_or((command, "")) {
        (".close", _) => server.disconnect(connection),
        (".advance", millis) => server.advance(millis.parse().unwrap()),
        _ => server.send(connection, &split_args(command).iter().map(Vec::as_slice).collect::<Vec<_>>()),
    }
}

pub fn describe(frames: &Frames) -> String {
    let each = frames.iter().map(|(connection, frame)| match connection {
        0 => format!(" {frame}"),
        _ => format!(" @{connection} {frame}"),
    });
    each.collect::<Vec<_>>().join(" |").trim_end().into()
}

/// The file's lines, with this server's replies in place of the recorded ones.
pub fn replay(server: &mut impl Server, recording: &str) -> Vec<String> {
    let replay_line = |line: &str| {
        if line.starts_with('#') {
            server.reset();
        }
        if line.is_empty() || line.starts_with('#') {
            return line.into();
        }
        let command = line.split_once(ARROW).map_or(line, |(command, _)| command);
        let mut frames = step(server, command);
        if command.starts_with("COMMAND INFO") {
            normalise(&split_args(command), &mut frames[0].1);
        }
        format!("{command}{ARROW}{}", describe(&frames))
    };
    recording.lines().map(replay_line).collect()
}

/// Fails, showing each line that differs, unless fresh servers answer as all files record.
pub fn assert_all_match<S: Server>(mut start: impl FnMut() -> S) {
    let (mut report, mut lines) = (String::new(), 0);
    for file in list_case_files() {
        let recording = std::fs::read_to_string(&file).unwrap();
        for ((number, recorded), actual) in (1..).zip(recording.lines()).zip(replay(&mut start(), &recording))
        {
            lines += 1;
            if recorded != actual {
                let actual = actual.split_once(ARROW).unwrap_or_default().1;
                report += &format!(
                    "{}:{number}: {recorded}\n    but got{actual}\n",
                    file.file_name().unwrap().display()
                );
            }
        }
    }
    assert!(lines > 0 && report.is_empty(), "replies differ from the recording:\n{report}");
}
