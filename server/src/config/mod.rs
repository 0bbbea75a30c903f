//! Configuration: Redis's parameters by name, and typed copies of those that change behaviour.

mod parameters;
mod users;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use parameters::Parameter;

use crate::acl::Users;
use crate::blob::Blob;
use crate::engine::{EvictionPolicy, NotifyFlags};
use crate::types::List;
use crate::types::stream::NodeLimits;
use crate::version::Version;

const DEFAULT_SLOWLOG_THRESHOLD_MICROS: i64 = 10_000;

/// How large a collection may grow before Redis leaves its compact encoding.
#[derive(Clone, Copy, Debug)]
pub struct CompactLimits {
    pub entries: usize,
    pub value_bytes: usize,
}

impl CompactLimits {
    #[inline]
    pub fn allow(self, len: usize, value_bytes: usize) -> bool {
        len <= self.entries && value_bytes <= self.value_bytes
    }
}

#[derive(Clone, Copy, Debug)]
pub struct SetLimits {
    pub integers: usize,
    pub compact: CompactLimits,
}

/// Bytes of unsent output that end a connection, at once or after `seconds`. Zero is no limit.
#[derive(Clone, Copy, Debug, Default)]
pub struct OutputLimit {
    pub hard: usize,
    pub soft: usize,
    pub seconds: u64,
}

#[derive(Clone, Debug)]
pub struct Config {
    /// Every parameter that has been set, as CONFIG GET reports it.
    texts: BTreeMap<&'static str, String>,
    pub hash: CompactLimits,
    pub set: SetLimits,
    pub zset: CompactLimits,
    list_node_size: i64,
    pub stream_node: NodeLimits,
    pub hll_sparse_max_bytes: usize,
    pub stream_idmp_duration: u64,
    pub stream_idmp_maxsize: usize,
    pub notify: NotifyFlags,
    /// `requirepass`.
    pub password: Option<Blob>,
    /// Absent until a user is set. Until then there is only `default`, with `password`.
    pub users: Option<Arc<Users>>,
    /// The default user is disabled or has a password.
    pub requires_authentication: bool,
    pub max_memory: usize,
    pub eviction_policy: EvictionPolicy,
    /// The Redis version to act as, if it is older than ours.
    pub emulated_version: Option<Version>,
    /// `slowlog-log-slower-than`; negative for none.
    pub slowlog_threshold_micros: i64,
    /// `latency-monitor-threshold`; zero for none.
    pub latency_threshold_ms: u64,
    /// One of the rare features that must see each request is on. See [`Config::update_derived_flags`].
    pub has_request_checks: bool,
    pub times_each_command: bool,
    pub protected_mode: bool,
    pub databases: usize,
    pub max_clients: usize,
    pub max_tracked_keys: usize,
    pub max_bulk_bytes: usize,
    pub max_query_bytes: usize,
    pub busy_after_ms: u64,
    pub idle_timeout_seconds: u64,
    pub needs_replicas: bool,
    connected_replica_count: usize,
    pub normal_output: OutputLimit,
    pub pubsub_output: OutputLimit,
}

impl Default for Config {
    fn default() -> Self {
        const MB: usize = 1024 * 1024;
        Config {
            texts: BTreeMap::new(),
            hash: CompactLimits { entries: 512, value_bytes: 64 },
            set: SetLimits { integers: 512, compact: CompactLimits { entries: 128, value_bytes: 64 } },
            zset: CompactLimits { entries: 128, value_bytes: 64 },
            list_node_size: -2,
            stream_node: NodeLimits { entries: 100, bytes: 4096 },
            hll_sparse_max_bytes: 3000,
            stream_idmp_duration: 100,
            stream_idmp_maxsize: 100,
            notify: NotifyFlags::default(),
            password: None,
            users: None,
            requires_authentication: false,
            max_memory: 0,
            eviction_policy: EvictionPolicy::default(),
            emulated_version: None,
            slowlog_threshold_micros: DEFAULT_SLOWLOG_THRESHOLD_MICROS,
            latency_threshold_ms: 0,
            has_request_checks: false,
            times_each_command: false,
            protected_mode: true,
            databases: 16,
            max_clients: 10_000,
            max_tracked_keys: 1_000_000,
            max_bulk_bytes: 512 * MB,
            max_query_bytes: 1024 * MB,
            busy_after_ms: 5000,
            idle_timeout_seconds: 0,
            needs_replicas: false,
            connected_replica_count: 0,
            normal_output: OutputLimit::default(),
            pubsub_output: OutputLimit { hard: 32 * MB, soft: 8 * MB, seconds: 60 },
        }
    }
}

impl Config {
    /// Whether the engine keeps each key's size and use.
    pub fn tracks_memory(&self) -> bool {
        self.max_memory > 0 || self.eviction_policy.is_lfu()
    }

    /// A cluster has only database 0.
    pub fn enable_cluster(&mut self) {
        self.databases = 1;
        self.record("databases", "1".into());
        self.record("cluster-enabled", "yes".into());
    }

    pub fn set_replication_state(
        &mut self,
        master: Option<std::net::SocketAddr>,
        connected_replica_count: usize,
    ) {
        match master {
            Some(master) => self.record("replicaof", format!("{} {}", master.ip(), master.port())),
            None => drop(self.texts.remove("replicaof")),
        }
        self.connected_replica_count = connected_replica_count;
        self.update_derived_flags();
    }

    /// Sums up the settings that the path of every command tests.
    fn update_derived_flags(&mut self) {
        self.needs_replicas = self.texts.get("min-replicas-to-write").and_then(|count| count.parse().ok())
            > Some(self.connected_replica_count)
            && self.texts.get("replicaof").is_none_or(String::is_empty)
            && self.texts.get("min-replicas-max-lag").is_none_or(|lag| lag != "0");
        self.has_request_checks = self.users.is_some()
            || self.tracks_memory()
            || self.emulated_version.is_some()
            || self.needs_replicas;
        self.times_each_command = (0..DEFAULT_SLOWLOG_THRESHOLD_MICROS)
            .contains(&self.slowlog_threshold_micros)
            || self.latency_threshold_ms > 0;
    }

    /// `--redis-version`, such as `7.2` or `7.2.4`.
    pub fn set_version(&mut self, text: &str) -> Result<(), String> {
        self.emulated_version = Some(Version::parse(text)?).filter(|&version| version != Version::LATEST);
        self.update_derived_flags();
        Ok(())
    }

    pub fn get_version(&self) -> Version {
        self.emulated_version.unwrap_or(Version::LATEST)
    }

    /// The parameters that have been set, with their values.
    pub fn get_changed_parameters(&self) -> &BTreeMap<&'static str, String> {
        &self.texts
    }

    /// Whether Redis would hold the list in one listpack. A negative size picks a limit in bytes.
    pub fn list_fits_one_node(&self, list: &List) -> bool {
        let (entries, bytes) = match self.list_node_size {
            size @ ..0 => (usize::MAX, 2048 << size.unsigned_abs().min(5)),
            size => (size.max(1) as usize, 8192),
        };
        let fits = |used: usize, item: &Blob| Some(used + item.len() + 2).filter(|&used| used <= bytes);
        list.len() <= entries && list.iter().try_fold(7, fits).is_some()
    }
}
