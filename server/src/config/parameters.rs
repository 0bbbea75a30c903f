//! Redis's parameters by name: their aliases, defaults and accepted values.

use std::sync::LazyLock;

use super::{Config, OutputLimit};
use crate::engine::{EvictionPolicy, NotifyFlags};
use crate::limits::MAX_DATABASES;
use crate::parse::{is, strict_int};

/// A line per parameter: `name and aliases | default | [hidden] [fixed or protected] type and bounds`. A fourth
/// field names the feature that we lack and that any value but the default would ask for.
const TABLE: &str = include_str!("parameters.txt");

#[derive(Clone, Copy)]
pub struct Parameter(&'static str);

impl Parameter {
    pub fn all() -> impl Iterator<Item = Parameter> {
        TABLE.lines().map(Parameter)
    }

    pub fn named(name: &[u8]) -> Option<Parameter> {
        static NAMES: LazyLock<Vec<(&str, Parameter)>> = LazyLock::new(|| {
            Parameter::all()
                .flat_map(|parameter| parameter.names().map(move |name| (name, parameter)))
                .collect()
        });
        NAMES.iter().find(|(known, _)| is(name, known)).map(|&(_, parameter)| parameter)
    }

    fn field(self, index: usize) -> Option<&'static str> {
        self.0.split('|').nth(index).map(str::trim)
    }

    pub fn names(self) -> impl Iterator<Item = &'static str> {
        self.0.split(' ').take_while(|&token| token != "|")
    }

    pub fn name(self) -> &'static str {
        self.names().next().unwrap_or_default()
    }

    fn default(self) -> &'static str {
        self.field(1).unwrap_or_default()
    }

    /// Whether CONFIG GET shows it only when asked by its exact name.
    pub fn is_hidden(self) -> bool {
        self.field(2).is_some_and(|spec| spec.starts_with("hidden "))
    }

    fn spec(self) -> impl Iterator<Item = &'static str> {
        self.field(2).unwrap_or_default().split(' ').skip(self.is_hidden().into())
    }

    /// Why CONFIG SET may not change it, if so.
    pub fn lock(self) -> Option<&'static str> {
        match self.spec().next()? {
            "fixed" => Some("can't set immutable config"),
            "protected" => Some("can't set protected config"),
            _ => None,
        }
    }

    /// Checks a value against the type, and returns it as CONFIG GET would show it.
    fn canonical(self, value: &str) -> Result<String, String> {
        let spec: Vec<&str> = self.spec().skip(self.lock().iter().len()).collect();
        let choose = |choices: &[&str]| {
            choices.iter().find(|token| is(value.as_bytes(), token)).map(|&token| token.into())
        };
        let (number, bounds) = match &spec[..] {
            ["bool"] => return choose(&["yes", "no"]).ok_or("argument must be 'yes' or 'no'".into()),
            ["enum", choices @ ..] => {
                return choose(choices)
                    .ok_or(format!("argument(s) must be one of the following: {}", choices.join(", ")));
            }
            ["int", bounds @ ..] => {
                (strict_int(value.as_bytes()).ok_or("argument couldn't be parsed into an integer")?, bounds)
            }
            ["memory", bounds @ ..] => (memory(value).ok_or("argument must be a memory value")?, bounds),
            _ => return Ok(value.to_owned()),
        };
        let bound = |index: usize| bounds.get(index).and_then(|text| text.parse().ok()).unwrap_or(i64::MAX);
        if number < bound(0) || number > bound(1) {
            return Err(format!("argument must be between {} and {} inclusive", bound(0), bound(1)));
        }
        Ok(number.to_string())
    }
}

/// A size such as `64mb`, where `k` is 1000 and `kb` is 1024.
fn memory(text: &str) -> Option<i64> {
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let scale = match &*unit.to_ascii_lowercase() {
        "" | "b" => 1,
        "k" => 1000,
        "kb" => 1 << 10,
        "m" => 1_000_000,
        "mb" => 1 << 20,
        "g" => 1_000_000_000,
        "gb" => 1 << 30,
        _ => return None,
    };
    digits.parse::<i64>().ok()?.checked_mul(scale)
}

impl Config {
    pub fn get(&self, parameter: Parameter) -> &str {
        self.texts.get(parameter.name()).map_or(parameter.default(), String::as_str)
    }

    /// The value of a parameter that is known to exist.
    pub fn text(&self, name: &str) -> &str {
        self.get(Parameter::named(name.as_bytes()).expect("a known parameter"))
    }

    /// The value of an integer parameter that is known to exist.
    pub fn get_number(&self, name: &str) -> i64 {
        self.text(name).parse().expect("an integer parameter")
    }

    /// Records a fact that the server has found out, such as the port it was given.
    pub fn record(&mut self, name: &'static str, value: String) {
        self.texts.insert(name, value);
    }

    /// Sets a parameter, or says why not.
    pub fn set(&mut self, parameter: Parameter, value: &[u8]) -> Result<(), String> {
        let mut text = parameter.canonical(&String::from_utf8_lossy(value))?;
        if let Some(feature) = parameter.field(3).filter(|_| text != parameter.default()) {
            return Err(format!("redouble does not implement {feature}"));
        }
        let number: i64 = text.parse().unwrap_or_default();
        let size = number as usize;
        match parameter.name() {
            "hash-max-listpack-entries" => self.hash.entries = size,
            "hash-max-listpack-value" => self.hash.value_bytes = size,
            "set-max-intset-entries" => self.set.integers = size,
            "set-max-listpack-entries" => self.set.compact.entries = size,
            "set-max-listpack-value" => self.set.compact.value_bytes = size,
            "zset-max-listpack-entries" => self.zset.entries = size,
            "zset-max-listpack-value" => self.zset.value_bytes = size,
            "list-max-listpack-size" => self.list_node_size = number,
            "stream-node-max-entries" => self.stream_node.entries = size,
            "stream-node-max-bytes" => self.stream_node.bytes = size,
            "hll-sparse-max-bytes" => self.hll_sparse_max_bytes = size,
            "maxmemory" => self.max_memory = size,
            "maxmemory-policy" => self.eviction_policy = EvictionPolicy::parse(&text),
            "slowlog-log-slower-than" => self.slowlog_threshold_micros = number,
            "latency-monitor-threshold" => self.latency_threshold_ms = number as u64,
            "stream-idmp-duration" => self.stream_idmp_duration = number as u64,
            "stream-idmp-maxsize" => self.stream_idmp_maxsize = size,
            "databases" if size > MAX_DATABASES => {
                return Err(format!("redouble has at most {MAX_DATABASES} databases"));
            }
            "databases" => self.databases = size,
            "maxclients" => self.max_clients = size,
            "tracking-table-max-keys" => self.max_tracked_keys = size,
            "proto-max-bulk-len" => self.max_bulk_bytes = size,
            "client-query-buffer-limit" => self.max_query_bytes = size,
            "busy-reply-threshold" => self.busy_after_ms = number as u64,
            "timeout" => self.idle_timeout_seconds = number as u64,
            "protected-mode" => self.protected_mode = text == "yes",
            "requirepass" => self.set_default_password(Some(value).filter(|value| !value.is_empty())),
            "hz" => text = number.clamp(1, 500).to_string(),
            "save" => {
                let numbers: Option<Vec<u64>> =
                    text.split_whitespace().map(|token| token.parse().ok()).collect();
                numbers.filter(|numbers| numbers.len() % 2 == 0).ok_or("Invalid save parameters")?;
            }
            "notify-keyspace-events" => {
                let flags = NotifyFlags::parse(&text)
                    .ok_or("Invalid event class character. Use 'Ag$lshzxeKEtmdnocaSTIV'.")?;
                (self.notify, text) = (flags, flags.text());
            }
            "client-output-buffer-limit" => {
                text = self.set_output_limits(&format!("{} {text}", self.get(parameter)))?
            }
            _ => {}
        }
        self.texts.insert(parameter.name(), text);
        self.update_derived_flags();
        Ok(())
    }

    /// Reads groups of `class hard soft seconds`, where later ones win, and returns all three classes.
    fn set_output_limits(&mut self, text: &str) -> Result<String, &'static str> {
        const CLASSES: [&str; 3] = ["normal", "slave", "pubsub"];
        let args: Vec<&str> = text.split_whitespace().collect();
        let (groups, []) = args.as_chunks() else {
            return Err("Wrong number of arguments in buffer limit configuration.");
        };
        let mut limits = [OutputLimit::default(); 3];
        for [class, hard, soft, seconds] in groups {
            let class = class.to_ascii_lowercase().replace("replica", "slave");
            let index = CLASSES.iter().position(|&known| known == class);
            let index = index.ok_or("Invalid client class specified in buffer limit configuration.")?;
            let (Some(hard), Some(soft), Ok(seconds)) = (memory(hard), memory(soft), seconds.parse()) else {
                return Err("Error in hard, soft or soft_seconds setting in buffer limit configuration.");
            };
            limits[index] = OutputLimit { hard: hard as usize, soft: soft as usize, seconds };
        }
        [self.normal_output, _, self.pubsub_output] = limits;
        let show = |(class, limit): (_, OutputLimit)| {
            format!("{class} {} {} {}", limit.hard, limit.soft, limit.seconds)
        };
        Ok(CLASSES.iter().zip(limits).map(show).collect::<Vec<_>>().join(" "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn setting_each_default_changes_nothing() {
        let mut config = Config::default();
        for parameter in Parameter::all() {
            config.set(parameter, parameter.default().as_bytes()).unwrap();
            assert_eq!(config.get(parameter), parameter.default());
        }
        config.texts.clear();
        assert_eq!(format!("{config:?}"), format!("{:?}", Config::default()));
    }
}
