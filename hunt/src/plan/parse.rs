//! Parses and validates a plan's TOML.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::{Range, RangeInclusive};
use std::path::{self, Path};
use std::time::Duration;

use redouble_sim::fault::{FaultKind, Faults};
use redouble_sim::report::text::escape_control_characters;
use serde::Deserialize;
use toml::Spanned;

use super::{Condition, Gate, GateServer, HttpRequest, Invariant, Plan, Program, RedisSetting, Worker};
use crate::error::{Error, Result};

const MAX_WORKERS: usize = 64;
const MAX_REQUESTS: usize = 64;
const MAX_GATES: usize = 8;
const DURATIONS: RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_secs(30 * 86_400);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
const DEFAULT_FAULTS: [FaultKind; 4] =
    [FaultKind::Crash, FaultKind::Pause, FaultKind::LostReply, FaultKind::Delay];

type Text = Spanned<String>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawPlan {
    setup: Option<Text>,
    check: Option<Text>,
    done: Option<Text>,
    faults: Option<Faults>,
    settle: Option<Text>,
    pause: Option<Text>,
    timeout: Option<Text>,
    parallel: Option<bool>,
    #[serde(default)]
    redis: BTreeMap<String, Spanned<RawSetting>>,
    #[serde(default)]
    worker: Vec<RawWorker>,
    #[serde(default)]
    request: Vec<RawRequest>,
    #[serde(default)]
    gate: Vec<RawGate>,
    #[serde(default)]
    invariant: Vec<RawInvariant>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a setting in [redis] is a string, an integer or a boolean")]
enum RawSetting {
    Text(String),
    Integer(i64),
    Boolean(bool),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[worker]] table")]
struct RawWorker {
    command: Text,
    count: Option<Spanned<i64>>,
    listen: Option<Text>,
    faults: Option<Faults>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[request]] table")]
struct RawRequest {
    to: Text,
    method: Option<Text>,
    path: Option<Text>,
    #[serde(default)]
    headers: BTreeMap<String, Text>,
    #[serde(default)]
    body: String,
    count: Option<Spanned<i64>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[gate]] table")]
struct RawGate {
    name: Text,
    upstream: Option<Text>,
    command: Option<Text>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an [[invariant]] table")]
struct RawInvariant {
    name: Text,
    lua: Option<String>,
    gate: Option<Text>,
    sql: Option<String>,
}

struct Parser<'a> {
    path: &'a Path,
    text: &'a str,
}

impl Plan {
    pub(crate) fn parse(path: &Path, text: &str) -> Result<Self> {
        let parser = Parser { path, text };
        let raw: RawPlan = toml::from_str(text).map_err(|error| {
            parser.make_error(error.span().unwrap_or_default(), error.message().trim_end())
        })?;
        let make_missing_error = |key| Error::Plan(format!("{}: the plan has no {key}", path.display()));
        let check =
            raw.check.ok_or_else(|| make_missing_error("`check`, the command that judges each run"))?;
        if raw.worker.is_empty() {
            return Err(make_missing_error("[[worker]]"));
        }
        let gates = parser.parse_gates(&raw.gate)?;
        let workers = parser.parse_workers(&raw.worker, &gates)?;
        let parse_millis =
            |text| Ok::<_, Error>(parser.parse_duration(text)?.map(|time| time.as_millis() as u64));
        Ok(Self {
            faults: raw.faults.unwrap_or(DEFAULT_FAULTS.into()),
            path: path.to_owned(),
            working_directory: path::absolute(path)?.parent().unwrap_or(Path::new("/")).to_owned(),
            setup: raw.setup.map(|setup| parser.parse_program("setup", &setup)).transpose()?,
            done: raw.done.map(|done| parser.parse_program("done", &done)).transpose()?,
            check: parser.parse_program("check", &check)?,
            requests: parser.parse_requests(&raw.request, &workers)?,
            invariants: raw
                .invariant
                .iter()
                .map(|raw| parser.parse_invariant(raw, &gates))
                .collect::<Result<_>>()?,
            redis_settings: raw.redis.iter().map(|(name, value)| parser.parse_setting(name, value)).collect(),
            workers,
            gates,
            settle_ms: parse_millis(raw.settle)?,
            pause_ms: parse_millis(raw.pause)?,
            timeout: parser.parse_duration(raw.timeout)?.unwrap_or(DEFAULT_TIMEOUT),
            parallel: raw.parallel,
        })
    }
}

fn is_http_token(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c))
}

impl Parser<'_> {
    fn get_line(&self, span: &Range<usize>) -> usize {
        self.text.bytes().take(span.start).filter(|&byte| byte == b'\n').count() + 1
    }

    fn make_error(&self, span: Range<usize>, problem: impl Display) -> Error {
        let line = self.get_line(&span);
        let quoted: String = self.text.lines().nth(line - 1).unwrap_or_default().chars().take(200).collect();
        let (problem, quoted) =
            (escape_control_characters(&problem.to_string()), escape_control_characters(quoted.trim()));
        Error::Plan(format!("{}:{line}: {problem}\n    {quoted}", self.path.display()))
    }

    fn parse_program(&self, key: &str, command: &Text) -> Result<Program> {
        if command.get_ref().trim().is_empty() || command.get_ref().contains('\0') {
            let problem = format!("`{key}` must be a non-empty shell command without NUL bytes");
            return Err(self.make_error(command.span(), problem));
        }
        // A multi-line string keeps the file's line endings, and sh takes a CR for part of a word.
        Ok(Program { command: command.get_ref().replace("\r\n", "\n"), line: self.get_line(&command.span()) })
    }

    /// Validates a `count`, given how many copies the plan already has and may have.
    fn parse_count(
        &self,
        count: Option<&Spanned<i64>>,
        table: &Text,
        used: usize,
        limit: usize,
    ) -> Result<usize> {
        let value = count.map_or(1, |count| *count.get_ref());
        usize::try_from(value).ok().filter(|value| (1..=limit - used).contains(value)).ok_or_else(|| {
            let problem =
                format!("`count` must be at least 1, and the counts at most {limit} in total; got {value}");
            self.make_error(count.map_or(table.span(), Spanned::span), problem)
        })
    }

    /// Validates a name from which variables such as `NAME_PORT` are formed.
    fn parse_name(&self, name: &Text, gates: &[Gate]) -> Result<String> {
        let word = name.get_ref();
        let is_identifier = word.starts_with(|c: char| c.is_ascii_alphabetic())
            && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !is_identifier {
            Err(self.make_error(name.span(), "a name must consist of letters, digits and _, such as \"DB\""))
        } else if word == "REDIS" || gates.iter().any(|gate| &gate.name == word) {
            Err(self.make_error(name.span(), format_args!("{word}_HOST and {word}_PORT are already in use")))
        } else {
            Ok(word.clone())
        }
    }

    fn parse_workers(&self, raw_workers: &[RawWorker], gates: &[Gate]) -> Result<Vec<Worker>> {
        let mut workers = Vec::new();
        for raw in raw_workers {
            let count = self.parse_count(raw.count.as_ref(), &raw.command, workers.len(), MAX_WORKERS)?;
            let listen = raw.listen.as_ref().map(|name| self.parse_name(name, gates)).transpose()?;
            let worker =
                Worker { program: self.parse_program("command", &raw.command)?, listen, faults: raw.faults };
            workers.extend(vec![worker; count]);
        }
        Ok(workers)
    }

    fn parse_requests(&self, raw_requests: &[RawRequest], workers: &[Worker]) -> Result<Vec<HttpRequest>> {
        let mut requests = Vec::new();
        for raw in raw_requests {
            let to = raw.to.get_ref();
            if !workers.iter().any(|worker| worker.listen.as_ref() == Some(to)) {
                return Err(
                    self.make_error(raw.to.span(), format_args!("no [[worker]] has `listen = {to:?}`"))
                );
            }
            let validate = |text: &Text, is_valid: &dyn Fn(&str) -> bool, problem| match text.get_ref() {
                value if is_valid(value) => Ok(value.clone()),
                _ => Err(self.make_error(text.span(), problem)),
            };
            let is_path = |path: &str| path.starts_with('/') && path.chars().all(|c| c.is_ascii_graphic());
            let method = raw.method.as_ref().map(|text| {
                validate(text, &is_http_token, "`method` must be an HTTP method, such as \"POST\"")
            });
            let path = raw
                .path
                .as_ref()
                .map(|text| validate(text, &is_path, "`path` must start with / and be percent-encoded"));
            let mut headers = Vec::new();
            for (name, value) in &raw.headers {
                let is_header = |value: &str| is_http_token(name) && !value.contains(['\r', '\n', '\0']);
                headers.push((
                    name.clone(),
                    validate(
                        value,
                        &is_header,
                        "a header must have a token as its name and one line as its value",
                    )?,
                ));
            }
            let request = HttpRequest {
                to: to.clone(),
                method: method.transpose()?.unwrap_or("GET".into()),
                path: path.transpose()?.unwrap_or("/".into()),
                headers,
                body: raw.body.replace("\r\n", "\n"),
            };
            requests.extend(vec![
                request;
                self.parse_count(raw.count.as_ref(), &raw.to, requests.len(), MAX_REQUESTS)?
            ]);
        }
        Ok(requests)
    }

    fn parse_gates(&self, raw_gates: &[RawGate]) -> Result<Vec<Gate>> {
        let mut gates: Vec<Gate> = Vec::new();
        for raw in raw_gates {
            let name = self.parse_name(&raw.name, &gates)?;
            let (server, span) = match (&raw.upstream, &raw.command) {
                _ if gates.len() == MAX_GATES => {
                    return Err(self
                        .make_error(raw.name.span(), format_args!("a plan has at most {MAX_GATES} gates")));
                }
                (Some(upstream), None) => (self.parse_upstream(upstream)?, upstream.span()),
                (None, Some(command)) => {
                    (GateServer::Command(self.parse_program("command", command)?), command.span())
                }
                _ => {
                    return Err(
                        self.make_error(raw.name.span(), "a gate must have either `upstream` or `command`")
                    );
                }
            };
            gates.push(Gate { name, server, line: self.get_line(&span) });
        }
        Ok(gates)
    }

    fn parse_upstream(&self, upstream: &Text) -> Result<GateServer> {
        let expanded =
            shellexpand::env(upstream.get_ref()).map_err(|error| self.make_error(upstream.span(), error))?;
        let (scheme, address) = expanded.split_once("://").unwrap_or(("", &expanded));
        let address = address.trim_end_matches('/');
        let has_port = address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        let address = match scheme {
            _ if address.contains(['/', '@']) => None,
            "" | "http" | "https" if has_port => Some(address.to_owned()),
            "http" => Some(format!("{address}:80")),
            "https" => Some(format!("{address}:443")),
            _ => None,
        };
        // The line is not quoted, because a URL may contain a password.
        let problem =
            "an upstream is HOST:PORT, such as \"127.0.0.1:3306\", or an http:// or https:// origin";
        let make_error =
            || Error::Plan(format!("{}:{}: {problem}", self.path.display(), self.get_line(&upstream.span())));
        Ok(GateServer::Upstream { address: address.ok_or_else(make_error)?, is_tls: scheme == "https" })
    }

    fn parse_invariant(&self, raw: &RawInvariant, gates: &[Gate]) -> Result<Invariant> {
        let name = raw.name.get_ref().trim();
        let condition = match (&raw.lua, &raw.gate, &raw.sql) {
            _ if name.is_empty() => return Err(self.make_error(raw.name.span(), "`name` must not be empty")),
            (Some(script), None, None) => Condition::Lua(script.clone()),
            (None, Some(gate), Some(query)) => {
                let is_database =
                    |other: &Gate| &other.name == gate.get_ref() && other.get_program().is_none();
                let problem = || {
                    self.make_error(gate.span(), "`gate` must be the name of a [[gate]] with an `upstream`")
                };
                Condition::Sql {
                    gate_index: gates.iter().position(is_database).ok_or_else(problem)?,
                    query: query.clone(),
                }
            }
            _ => {
                return Err(self.make_error(
                    raw.name.span(),
                    "an invariant must have either `lua`, or `gate` and `sql`",
                ));
            }
        };
        Ok(Invariant { name: name.to_owned(), condition, line: self.get_line(&raw.name.span()) })
    }

    fn parse_setting(&self, name: &str, value: &Spanned<RawSetting>) -> RedisSetting {
        let text = match value.get_ref() {
            RawSetting::Text(text) => text.clone(),
            RawSetting::Integer(number) => number.to_string(),
            RawSetting::Boolean(is_set) => if *is_set { "yes" } else { "no" }.to_owned(),
        };
        RedisSetting { name: name.replace('_', "-"), value: text, line: self.get_line(&value.span()) }
    }

    fn parse_duration(&self, text: Option<Text>) -> Result<Option<Duration>> {
        let parse = |text: Text| {
            let duration =
                humantime::parse_duration(text.get_ref()).ok().filter(|time| DURATIONS.contains(time));
            let problem =
                "a duration must have a unit, as in \"90s\" or \"10m\", and be from 1 ms to 30 days";
            duration.ok_or_else(|| self.make_error(text.span(), problem))
        };
        text.map(parse).transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WORKER: &str = "[[worker]]\ncommand = \"true\"\n";

    fn parse(text: &str) -> Result<Plan> {
        Plan::parse(Path::new("plan.toml"), text)
    }

    #[test]
    fn defaults_apply_with_a_bom_and_crlf() {
        let plan =
            parse(&format!("\u{feff}check = 'true'\n\n{WORKER}count = 2\n").replace('\n', "\r\n")).unwrap();
        assert_eq!(plan.faults.to_string(), "crash,pause,lost-reply,delay");
        assert_eq!((plan.settle_ms, plan.workers.len(), plan.workers[1].program.line), (None, 2, 4));
    }

    #[test]
    fn each_error_names_its_line() {
        let request = "listen = 'WEB'\n[[request]]\nto = 'WEB'\n";
        for (top, bottom, expected) in [
            ("chekc = 'x'", "", "plan.toml:2: unknown field `chekc`"),
            ("faults = ['flood']", "", "plan.toml:2: unknown variant `flood`"),
            ("settle = '10'", "", "plan.toml:2: a duration must have a unit"),
            ("setup = ' '", "", "plan.toml:2: `setup` must be a non-empty shell command"),
            ("", "cuont = 2", "plan.toml:5: unknown field `cuont`"),
            ("", "count = 0", "plan.toml:5: `count` must be at least 1"),
            ("", "count = 9999999999", "plan.toml:5: `count` must be at least 1"),
            ("", "[[gate]]\nname = 'REDIS'\nupstream = 'a:1'", "plan.toml:6: REDIS_HOST"),
            ("", "[[gate]]\nname = 'DB'\nupstream = 'localhost'", "plan.toml:7: an upstream is HOST:PORT"),
            ("", "[[gate]]\nname = 'DB'", "plan.toml:6: a gate must have either"),
            ("", "[[request]]\nto = 'WEB'", "plan.toml:6: no [[worker]] has `listen = \"WEB\"`"),
            ("", &format!("{request}path = 'a b'"), "plan.toml:8: `path` must start with /"),
            ("", &format!("{request}headers = {{ A = \"b\\r\\nC: d\" }}"), "plan.toml:8: a header must"),
            ("", "[[invariant]]\nname = 'a'\nsql = 'SELECT 1'", "plan.toml:6: an invariant must have either"),
            ("", "[[invariant]]\nname = 'a'\ngate = 'DB'\nsql = 'SELECT 1'", "plan.toml:7: `gate` must be"),
        ] {
            let error = parse(&format!("check = 'true'\n{top}\n{WORKER}{bottom}")).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
    }

    #[test]
    fn an_upstream_may_come_from_the_environment() {
        let gate = "[[gate]]\nname = 'DB'\nupstream = 'db:${REDOUBLE_NO_SUCH_VARIABLE:-5432}'";
        let plan = parse(&format!("check = 'true'\n{WORKER}{gate}")).unwrap();
        assert!(
            matches!(&plan.gates[0].server, GateServer::Upstream { address, .. } if address == "db:5432")
        );
    }

    #[test]
    fn an_invalid_upstream_is_not_quoted() {
        let gate = "[[gate]]\nname = 'DB'\nupstream = 'mysql://root:SECRET@db:3306/shop'";
        let error = parse(&format!("check = 'true'\n{WORKER}{gate}")).unwrap_err().to_string();
        assert!(error.contains("HOST:PORT") && !error.contains("SECRET"), "{error}");
    }
}
