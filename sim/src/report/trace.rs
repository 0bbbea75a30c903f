//! The trace file: what a command needs in order to run a failure again, and the story that it told.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::report::EventLog;
use crate::report::text::escape_control_characters;

const FORMAT: &str = "redouble-trace";
const VERSION: u64 = 1;
const MAX_BYTES: u64 = 256 << 20;

/// A saved failure.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trace {
    /// What can replay it: `sim` or `hunt`.
    pub kind: String,
    payload: serde_json::Value,
    /// What happened when it was saved.
    pub story: EventLog,
}

#[derive(Serialize)]
struct Envelope<'a> {
    format: &'static str,
    version: u64,
    #[serde(flatten)]
    trace: &'a Trace,
}

/// Why a trace could not be read.
#[derive(Debug, thiserror::Error)]
pub enum TraceError {
    /// The file could not be opened or read.
    #[error("cannot read the trace: {0}")]
    Io(#[from] io::Error),
    /// The file is larger than any trace may be.
    #[error("not a redouble trace: it is larger than {} MB", MAX_BYTES >> 20)]
    TooLarge,
    /// The file is something else.
    #[error("not a redouble trace")]
    Foreign,
    /// The file ends too early.
    #[error("the trace is truncated")]
    Truncated,
    /// The file was written in another version of the format.
    #[error("the trace has format version {0}, and this redouble reads version {VERSION}")]
    Version(u64),
    /// The file claims to be a trace, but its content is wrong.
    #[error("the trace is damaged: {0}")]
    Damaged(String),
}

fn damaged(error: serde_json::Error) -> TraceError {
    TraceError::Damaged(escape_control_characters(&error.to_string()))
}

impl Trace {
    /// A trace that `kind` can replay from `payload`.
    ///
    /// # Panics
    /// If the payload has no JSON form, such as a map whose keys are not strings.
    pub fn new(kind: &str, payload: &impl Serialize, story: EventLog) -> Self {
        let payload = serde_json::to_value(payload).expect("a trace's payload has a JSON form");
        Self { kind: kind.to_owned(), payload, story }
    }

    /// The payload that was given to [`Trace::new`].
    pub fn payload<T: DeserializeOwned>(&self) -> Result<T, TraceError> {
        T::deserialize(&self.payload).map_err(damaged)
    }

    /// Writes the trace to a file.
    pub fn save(&self, path: &Path) -> io::Result<()> {
        fs::write(path, self.to_bytes())
    }

    /// Reads a trace from a file.
    pub fn load(path: &Path) -> Result<Self, TraceError> {
        let mut bytes = Vec::new();
        if File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_BYTES {
            return Err(TraceError::TooLarge);
        }
        Self::parse(&bytes)
    }

    /// Reads a trace from a file's content.
    pub fn parse(bytes: &[u8]) -> Result<Self, TraceError> {
        let bytes = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes);
        let named = || String::from_utf8_lossy(&bytes[..bytes.len().min(64)]).contains(FORMAT);
        let file: serde_json::Value = serde_json::from_slice(bytes).map_err(|error| match error {
            _ if error.is_eof() => TraceError::Truncated,
            _ if named() => damaged(error),
            _ => TraceError::Foreign,
        })?;
        match (file["format"].as_str(), file["version"].as_u64()) {
            (Some(FORMAT), Some(VERSION)) => serde_json::from_value(file).map_err(damaged),
            (Some(FORMAT), Some(other)) => Err(TraceError::Version(other)),
            (Some(FORMAT), None) => Err(TraceError::Damaged("it has no version".into())),
            _ => Err(TraceError::Foreign),
        }
    }

    /// A hash of the whole trace, to tell it from others.
    pub fn fingerprint(&self) -> u64 {
        xxhash_rust::xxh3::xxh3_64(&self.to_bytes())
    }

    fn to_bytes(&self) -> Vec<u8> {
        let envelope = Envelope { format: FORMAT, version: VERSION, trace: self };
        let mut bytes = serde_json::to_vec_pretty(&envelope).expect("a trace has a JSON form");
        bytes.push(b'\n');
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Trace {
        Trace::new("sim", &[u64::MAX, 7], crate::report::event_log::tests::build_sample_log())
    }

    #[test]
    fn survives_a_round_trip_with_a_bom_and_crlf() {
        let text = String::from_utf8(sample().to_bytes()).unwrap();
        let read = Trace::parse(format!("\u{feff}{}", text.replace('\n', "\r\n")).as_bytes()).unwrap();
        assert_eq!(read, sample());
        assert_eq!(read.payload::<Vec<u64>>().unwrap(), [u64::MAX, 7]);
        assert!(matches!(read.payload::<String>(), Err(TraceError::Damaged(_))));
    }

    #[test]
    fn every_prefix_is_truncated() {
        let bytes = sample().to_bytes();
        for length in 0..bytes.len() - 1 {
            assert!(matches!(Trace::parse(&bytes[..length]), Err(TraceError::Truncated)), "{length}");
        }
    }

    #[test]
    fn other_files_are_named_as_such() {
        let error = |text: &str| Trace::parse(text.as_bytes()).unwrap_err();
        assert!(matches!(error("[package]"), TraceError::Foreign));
        assert!(matches!(error("{\"format\": 1}"), TraceError::Foreign));
        assert!(matches!(error(r#"{"format": "redouble-trace", "version": 9}"#), TraceError::Version(9)));
        assert!(matches!(error(r#"{"format": "redouble-trace", "version": 1}"#), TraceError::Damaged(_)));
    }
}
