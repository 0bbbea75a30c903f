//! Redirects the Redis settings in a child process's environment to a test server.

use std::collections::BTreeMap;
use std::ffi::OsString;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

/// The TCP address and password of a server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// A host name or an IP address, without brackets.
    pub host: String,
    /// The TCP port.
    pub port: u16,
    /// The default user's password, if the server requires one.
    pub password: Option<String>,
}

/// The result of [`redirect_environment`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Redirection {
    /// The variables to set in the child, by name.
    pub variables: BTreeMap<String, String>,
    /// The sorted names of the inherited variables whose values `variables` replaces.
    pub changed_names: Vec<String>,
}

/// Computes the variables that make a child process use `endpoint` in place of any Redis named in `inherited`.
///
/// `REDIS_URL`, `REDIS_HOST` and `REDIS_PORT` are always set. A Redis URL in any variable keeps its database number.
///
/// ```
/// # use redouble_server::{Endpoint, redirect_environment};
/// let endpoint = Endpoint { host: "127.0.0.1".into(), port: 7000, password: None };
/// let inherited = [("CELERY_BROKER_URL".into(), "redis://queue.example/2".into())];
/// let redirection = redirect_environment(inherited, &endpoint);
/// assert_eq!(redirection.variables["CELERY_BROKER_URL"], "redis://127.0.0.1:7000/2");
/// assert_eq!(redirection.changed_names, ["CELERY_BROKER_URL"]);
/// ```
pub fn redirect_environment(
    inherited: impl IntoIterator<Item = (OsString, OsString)>,
    endpoint: &Endpoint,
) -> Redirection {
    let inherited: BTreeMap<String, String> = inherited
        .into_iter()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.to_string_lossy().into_owned())))
        .collect();
    let mut variables = BTreeMap::from([("REDIS_URL".to_owned(), endpoint.format_url())]);
    variables.extend(endpoint.list_settings("REDIS_"));
    // Sidekiq reads its URL from the variable that REDIS_PROVIDER names, which a `.env` file may define later.
    if let Some(name) = inherited.get("REDIS_PROVIDER").filter(|name| is_identifier(name)) {
        variables.insert(name.clone(), endpoint.format_url());
    }
    // A host without its port would mean 127.0.0.1:6379, so one setting of a group implies the others.
    for (name, value) in &inherited {
        if let Some((prefix, Setting::Host | Setting::Port)) = parse_setting_name(name)
            && !value.is_empty()
        {
            variables.extend(endpoint.list_settings(prefix));
        }
    }
    for (name, value) in &inherited {
        // These two have a documented format, whatever was inherited.
        if name == "REDIS_HOST" || name == "REDIS_PORT" {
            continue;
        }
        let redirected = redirect_urls(name, value, endpoint)
            .or_else(|| redirect_setting(parse_setting_name(name)?.1, value, endpoint));
        variables.extend(redirected.map(|value| (name.clone(), value)));
    }
    let is_changed = |name: &&String| inherited.get(*name).is_some_and(|old| *old != variables[*name]);
    let changed_names = variables.keys().filter(is_changed).cloned().collect();
    Redirection { variables, changed_names }
}

impl Endpoint {
    /// The server's URL, such as `redis://127.0.0.1:41234`, with the password if there is one.
    pub fn format_url(&self) -> String {
        format!("redis://{}", self.format_authority())
    }

    fn format_address(&self) -> String {
        let Endpoint { host, port, .. } = self;
        if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
    }

    fn format_authority(&self) -> String {
        match &self.password {
            Some(password) => {
                format!(
                    "default:{}@{}",
                    utf8_percent_encode(password, NON_ALPHANUMERIC),
                    self.format_address()
                )
            }
            None => self.format_address(),
        }
    }

    fn list_settings(&self, prefix: &str) -> impl Iterator<Item = (String, String)> {
        let password = self.password.clone().map(|password| ("PASSWORD", password));
        let settings = [("HOST", self.host.clone()), ("PORT", self.port.to_string())];
        settings.into_iter().chain(password).map(move |(suffix, value)| (format!("{prefix}{suffix}"), value))
    }
}

/// The part of a connection's configuration that one variable holds.
#[derive(Clone, Copy)]
enum Setting {
    Host,
    Port,
    Address,
    Password,
    Username,
    Scheme,
    Tls,
    SocketPath,
}

const SETTING_SUFFIXES: &[(Setting, &[&str])] = &[
    (Setting::Host, &["HOST", "HOSTNAME"]),
    (Setting::Port, &["PORT"]),
    (Setting::Address, &["ADDR", "ADDRS", "ADDRESS", "ENDPOINT", "HOSTS", "NODES", "SENTINELS"]),
    (Setting::Password, &["PASSWORD", "PASS", "AUTH"]),
    (Setting::Username, &["USERNAME", "USER"]),
    (Setting::Scheme, &["SCHEME"]),
    (Setting::Tls, &["SSL", "TLS", "SSL_ENABLED", "TLS_ENABLED"]),
    (Setting::SocketPath, &["SOCKET"]),
];

fn is_identifier(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// Whether a word of `name` is the name of a Redis server or its client.
fn mentions_redis(name: &str) -> bool {
    const WORDS: &[&str] = &["REDIS", "REDISCLI", "PREDIS", "IOREDIS", "VALKEY"];
    name.split(|c: char| !c.is_ascii_alphabetic())
        .any(|word| WORDS.iter().any(|known| word.eq_ignore_ascii_case(known)))
}

/// Splits a name such as `SPRING_DATA_REDIS_HOST` or `REDISHOST` into its prefix and its setting.
fn parse_setting_name(name: &str) -> Option<(&str, Setting)> {
    let uppercase = name.to_ascii_uppercase();
    SETTING_SUFFIXES.iter().find_map(|&(setting, suffixes)| {
        let prefix = &name[..suffixes.iter().find_map(|suffix| uppercase.strip_suffix(suffix))?.len()];
        let starts_word = prefix.ends_with(['_', '.']) || prefix.eq_ignore_ascii_case("REDIS");
        (starts_word && mentions_redis(prefix)).then_some((prefix, setting))
    })
}

/// Unwanted settings become empty rather than unset, because a `.env` file overrides only unset variables.
fn redirect_setting(setting: Setting, value: &str, endpoint: &Endpoint) -> Option<String> {
    // Laravel spells an absent value `null`.
    let is_absent = matches!(value, "" | "null");
    let is_enabled = ["1", "true", "yes", "on"].contains(&value.to_ascii_lowercase().as_str());
    match setting {
        Setting::Password if endpoint.password.is_some() => endpoint.password.clone(),
        _ if is_absent => None,
        Setting::Host if value.split(':').count() == 2 && !value.contains('/') => {
            Some(endpoint.format_address())
        }
        Setting::Host => Some(endpoint.host.clone()),
        Setting::Port => Some(endpoint.port.to_string()),
        Setting::Address if value.parse::<u64>().is_ok() => None,
        Setting::Address => Some(endpoint.format_address()),
        Setting::Username if endpoint.password.is_some() => Some("default".into()),
        Setting::Password | Setting::Username | Setting::SocketPath => Some(String::new()),
        Setting::Scheme => Some(if value.starts_with("redis") { "redis" } else { "tcp" }.into()),
        Setting::Tls => is_enabled.then(|| if value == "1" { "0" } else { "false" }.into()),
    }
}

/// The scheme that replaces `scheme`, or `None` if a URL with that scheme in variable `name` is not for Redis.
fn redirect_scheme(name: &str, scheme: &str) -> Option<String> {
    let lowercase = scheme.to_ascii_lowercase();
    let mut wrappers = String::new();
    for part in lowercase.split_inclusive(['+', '-']) {
        match part.trim_end_matches(['+', '-']) {
            "redis" | "rediss" | "sentinel" => return Some(wrappers + "redis"),
            "valkey" | "valkeys" => return Some(wrappers + "valkey"),
            // A wrapper, as in `async+redis`, selects the client.
            _ => wrappers += part,
        }
    }
    match lowercase.as_str() {
        "tcp" | "tls" | "ssl" if mentions_redis(name) => Some("tcp".into()),
        _ => None,
    }
}

/// A URL's position in a variable's value.
struct UrlStart {
    scheme_index: usize,
    separator_index: usize,
}

/// Rewrites every Redis URL in `value`, which may be a list, JSON or a command line. `None` if there is none.
fn redirect_urls(name: &str, value: &str, endpoint: &Endpoint) -> Option<String> {
    let is_scheme_character = |c: char| c.is_ascii_alphanumeric() || c == '+' || c == '-';
    let starts: Vec<UrlStart> = value
        .match_indices("://")
        .map(|(separator_index, _)| UrlStart {
            scheme_index: value[..separator_index].trim_end_matches(is_scheme_character).len(),
            separator_index,
        })
        .collect();
    let mut output = String::new();
    let mut copied_length = 0;
    for (index, start) in starts.iter().enumerate() {
        let scheme = &value[start.scheme_index..start.separator_index];
        let limit = starts.get(index + 1).map_or(value.len(), |next| next.scheme_index);
        let rest = &value[start.separator_index + "://".len()..limit];
        let is_whole_value = start.scheme_index == 0 && starts.len() == 1;
        let is_terminator = |c: char| c.is_whitespace() || (!is_whole_value && "\"'\\".contains(c));
        let rest = rest.split(is_terminator).next().unwrap_or(rest).trim_end_matches([',', ';', '|']);
        let is_redis_socket = scheme == "unix" && (mentions_redis(name) || mentions_redis(rest));
        let Some(new_scheme) = redirect_scheme(name, scheme).or(is_redis_socket.then(|| "redis".into()))
        else {
            continue;
        };
        output += &value[copied_length..start.scheme_index];
        output += &format!("{new_scheme}://{}{}", endpoint.format_authority(), filter_path_and_query(rest));
        copied_length = start.separator_index + "://".len() + rest.len();
    }
    (copied_length > 0).then(|| output + &value[copied_length..])
}

/// The part of a URL after its authority, without what selects or authenticates to the original server.
fn filter_path_and_query(after_scheme: &str) -> String {
    const DROPPED_PREFIXES: &[&str] =
        &["ssl", "tls", "pass", "user", "auth", "host", "port", "redis_", "sentinel"];
    let after_credentials = after_scheme.rsplit('@').next().unwrap_or(after_scheme);
    let (location, query) = after_credentials.split_once('?').unwrap_or((after_credentials, ""));
    let mut path = location.find('/').map_or("", |index| &location[index..]).to_owned();
    let is_socket = location.starts_with('/');
    let is_number = |text: &&str| text.parse::<u32>().is_ok();
    if is_socket {
        path = path.rsplit('/').next().filter(is_number).map(|db| format!("/{db}")).unwrap_or_default();
    }
    let mut parameters = Vec::new();
    for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
        let (key, value) = parameter.split_once('=').unwrap_or((parameter, ""));
        if is_socket && matches!(key, "db" | "virtual_host") && is_number(&value) {
            path = format!("/{value}");
        } else if !DROPPED_PREFIXES.iter().any(|prefix| key.to_ascii_lowercase().starts_with(prefix)) {
            parameters.push(parameter);
        }
    }
    if parameters.is_empty() { path } else { format!("{path}?{}", parameters.join("&")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redirect(inherited: &[(&str, &str)], password: Option<&str>) -> Redirection {
        let endpoint = Endpoint { host: "test".into(), port: 1, password: password.map(String::from) };
        redirect_environment(inherited.iter().map(|&(name, value)| (name.into(), value.into())), &endpoint)
    }

    #[test]
    fn urls_and_settings_are_redirected() {
        for (name, value, expected) in [
            ("REDIS_URL", "redis://real:6379/3", "redis://test:1/3"),
            ("REDIS_URL", "real:6379", "redis://test:1"),
            (
                "BROKER",
                "rediss://app:p/@'s@real/2?ssl_cert_reqs=none&protocol=3",
                "redis://test:1/2?protocol=3",
            ),
            ("BROKER", "REDIS://[::1]:6379?db=4&password=x", "redis://test:1?db=4"),
            ("BROKER", "redis+socket:///run/r.sock?virtual_host=5", "redis://test:1/5"),
            ("BROKER", "sentinel://a:26379/1;sentinel://b:26379/1", "redis://test:1/1;redis://test:1/1"),
            ("BROKER", "amqp://u:p@mq/,redis://real", "amqp://u:p@mq/,redis://test:1"),
            ("CACHE", "unix:///run/redis/server.sock?db=6", "redis://test:1/6"),
            ("CACHE", "redis:///run/r.sock/7", "redis://test:1/7"),
            ("CACHE", "async+redis+cluster://a:1,b:2", "async+redis://test:1"),
            ("CACHE", "valkeys://real/1\r", "valkey://test:1/1\r"),
            ("MESSENGER_DSN", "redis://real/messages/group", "redis://test:1/messages/group"),
            (
                "SETTINGS",
                r#"{"url":"redis://real/1","to":"a@b"}"#,
                r#"{"url":"redis://test:1/1","to":"a@b"}"#,
            ),
            ("JAVA_OPTS", "-Da=redis://real -Db=1", "-Da=redis://test:1 -Db=1"),
            ("REDIS_PORT", "tcp://10.0.0.1:6379", "1"),
            ("REDIS_DSN", "tls://real:6379?database=2", "tcp://test:1?database=2"),
            ("REDIS_HOST", "/run/r.sock", "test"),
            ("REDIS_HOST", "tls://real", "test"),
            ("REDISHOST", "real", "test"),
            ("REDIS_ADDR", "real:6379", "test:1"),
            ("REDIS_PASSWORD", "secret", ""),
            ("REDISCLI_AUTH", "secret", ""),
            ("REDIS_USERNAME", "app", ""),
            ("REDIS_SCHEME", "tls", "tcp"),
            ("SPRING_DATA_REDIS_SSL_ENABLED", "true", "false"),
            ("SPRING_DATA_REDIS_CLUSTER_NODES", "a:1,b:2", "test:1"),
            ("spring.redis.port", "6379", "1"),
        ] {
            let redirection = redirect(&[(name, value)], None);
            assert_eq!(redirection.variables[name], expected, "{name}={value}");
            assert_eq!(redirection.changed_names, [name]);
        }
    }

    #[test]
    fn other_variables_are_unchanged() {
        let inherited = [
            ("DOCKER_HOST", "unix:///var/run/docker.sock"),
            ("DATABASE_URL", "postgres://redis@db/redis"),
            ("DOCS", "https://redis.io/"),
            ("REDISTRIBUTION_HOST", "example"),
            ("REDIS_REPORT", "yes"),
            ("REDIS_DB", "2"),
            ("REDIS_PASSWORD", "null"),
            ("EMPTY_URLS", "://://"),
        ];
        let redirection = redirect(&inherited, None);
        assert_eq!(Vec::from_iter(redirection.variables.keys()), ["REDIS_HOST", "REDIS_PORT", "REDIS_URL"]);
        assert!(redirection.changed_names.is_empty());
    }

    #[test]
    fn a_host_implies_its_port_and_password() {
        let inherited =
            [("SPRING_REDIS_HOST", "localhost"), ("REDIS_PROVIDER", "QUEUE"), ("A", "redis://x/1")];
        let variables = redirect(&inherited, Some("p@ss")).variables;
        assert_eq!(variables["SPRING_REDIS_PORT"], "1");
        assert_eq!(variables["SPRING_REDIS_PASSWORD"], "p@ss");
        assert_eq!(variables["REDIS_PASSWORD"], "p@ss");
        assert_eq!(variables["QUEUE"], "redis://default:p%40ss@test:1");
        assert_eq!(variables["A"], "redis://default:p%40ss@test:1/1");
    }
}
