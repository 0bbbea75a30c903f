//! The features that a configuration turns on: persistence, users, eviction, TLS and older versions.

use std::fs;

use nix::sys::signal::Signal;
use redouble_server::{Builder, Server};

use crate::support::{Client, Process, redouble};

fn configure(config: &str) -> Builder {
    Server::builder().config_file(config.as_bytes()).unwrap()
}

#[test]
fn data_is_saved_on_save_and_shutdown_and_loaded_at_start() {
    let directory = tempfile::tempdir().unwrap();
    let start =
        || Process::start(redouble(&["serve", "--port", "0", "--save", "60", "1"]).current_dir(&directory));
    let mut process = start();
    process.client().check(&[
        ("SET a 1 EX 1000", "OK"),
        ("FUNCTION LOAD \"#!lua name=l\nredis.register_function('f', function() return 7 end)\"", "\"l\""),
    ]);
    assert_eq!(process.signal(Signal::SIGTERM), Some(0));
    let mut process = start();
    process.client().check(&[
        ("PERSIST a", "1"),
        ("FCALL f 0", "7"),
        ("SAVE", "OK"),
        ("SET b 2", "OK"),
        ("SHUTDOWN NOSAVE", "closed"),
    ]);
    process.child.wait().unwrap();
    let mut process = start();
    process.client().check(&[
        ("TTL a", "-1"),
        ("GET b", "(nil)"),
        ("DEL a", "1"),
        ("DOUBLE RESET", "OK"),
        ("GET a", "\"1\""),
    ]);
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
    fs::remove_dir_all(&directory).unwrap();
    assert!(process.client().call("SHUTDOWN").contains("cannot save"));
    assert_eq!(process.signal(Signal::SIGTERM), Some(2));
}

#[test]
fn users_come_from_the_configuration_and_an_acl_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "user reader on >r ~* +@read\r\n").unwrap();
    let config = format!(
        "user default off\nuser worker on >w ~job:* +@all\nlist-max-ziplist-entries 5\naclfile {}",
        file.path().display()
    );
    let server = configure(&config).start().unwrap();
    Client::of(&server).check(&[
        ("GET a", "(error) NOAUTH Authentication required."),
        ("AUTH worker w", "OK"),
        ("SET job:1 a", "OK"),
        ("SET other a", "(error) NOPERM No permissions to access a key"),
        ("AUTH reader r", "OK"),
        ("GET job:1", "\"a\""),
        ("DEL job:1", "(error) NOPERM User reader has no permissions to run the 'del' command"),
    ]);
}

#[test]
fn each_eviction_policy_chooses_its_own_victim() {
    for (policy, expected) in [
        ("allkeys-lru", "b"),
        ("allkeys-lrm", "a"),
        ("allkeys-lfu", "d"),
        ("volatile-lru", "c"),
        ("volatile-ttl", "d"),
    ] {
        let server = configure(&format!("maxmemory 1gb\nmaxmemory-policy {policy}\nlfu-log-factor 0"))
            .frozen(true)
            .start()
            .unwrap();
        let mut client = Client::of(&server);
        for request in ["SET a 1", "SET b 1", "SET c 1 EX 20", "GET b", "GET c", "SET d 1 EX 10", "GET a"] {
            client.call(request);
        }
        let limit = client.info("used_memory") - 1;
        client.check(&[
            (&format!("CONFIG SET maxmemory {limit}"), "OK"),
            ("DBSIZE", "3"),
            (&format!("EXISTS {expected}"), "0"),
        ]);
        assert_eq!(client.info("evicted_keys"), 1, "{policy}");
    }
}

#[test]
fn eviction_keeps_a_growing_dataset_at_the_limit() {
    let server = configure("maxmemory 2mb\nmaxmemory-policy allkeys-lru").start().unwrap();
    let (mut client, value) = (Client::of(&server), "v".repeat(10_000));
    for index in 0..400 {
        client.check(&[(&format!("SET k{index} {value}"), "OK"), ("EXPIRE k0 100", "1")]);
    }
    assert!((100..=104).contains(&client.call("DBSIZE").parse::<u32>().unwrap()));
}

#[test]
fn a_slow_command_reaches_the_slowlog_and_the_latency_monitor() {
    let server = Server::start().unwrap();
    let (mut client, script) =
        (Client::of(&server), "EVAL \"local t = os.clock() repeat until os.clock() > t + 0.02\" 0");
    client.call(script);
    assert!(client.call("SLOWLOG GET -1").contains("repeat until"));
    client.check(&[
        ("CONFIG SET latency-monitor-threshold 15 slowlog-log-slower-than 0", "OK"),
        (script, "(nil)"),
    ]);
    assert!(client.call("LATENCY LATEST").contains("[\"command\", "));
    assert_ne!(client.call("LATENCY HISTORY command"), client.call("LATENCY HISTORY unknown"));
    client.check(&[("LATENCY HISTORY unknown", "[]")]);
    client.call(&format!("ECHO {}", "a".repeat(130)));
    assert!(client.call("SLOWLOG GET 1").contains("a... (2 more bytes)"));
}

#[test]
fn an_emulated_version_is_reported_and_enforced() {
    let server = configure("redis-version 6.2.14").start().unwrap();
    let mut client = Client::of(&server);
    assert!(
        client.call("INFO server").contains("redis_version:6.2.14")
            && client.call("HELLO").contains("6.2.14")
    );
    client.check(&[
        ("EXPIRETIME k", "(error) ERR unknown command `EXPIRETIME`, with args beginning with: `k`, "),
        ("SET k v NX GET", "(error) ERR syntax error"),
        ("SET k NX GET", "(nil)"),
        (
            "EVAL \"return redis.pcall('LCS', 'a', 'b')\" 0",
            "(error) ERR Unknown Redis command called from script",
        ),
    ]);
}

#[test]
fn tls_carries_large_values_and_requires_a_client_certificate() {
    use std::io::{Read, Write};
    use std::sync::Arc;

    let directory = tempfile::tempdir().unwrap();
    let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let [certificate_path, key_path] =
        ["cert.pem", "key.pem"].map(|name| directory.path().join(name).display().to_string());
    fs::write(&certificate_path, identity.cert.pem()).unwrap();
    fs::write(&key_path, identity.signing_key.serialize_pem()).unwrap();
    // No other test listens on this address, so the port stays free.
    let port = std::net::TcpListener::bind("127.0.0.3:0").unwrap().local_addr().unwrap().port();
    let config = format!(
        "bind 127.0.0.3\ntls-port {port}\ntls-cert-file {certificate_path}\ntls-key-file {key_path}\ntls-ca-cert-file {certificate_path}"
    );
    let server = configure(&config).start().unwrap();
    assert_eq!((server.url(), server.address()), (&*format!("rediss://127.0.0.3:{port}"), None));
    let echo = |has_certificate: bool, payload: &str| {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(identity.cert.der().clone()).unwrap();
        #[allow(deprecated, reason = "a test's connections need no post-quantum key exchange")]
        let builder =
            rustls::ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let builder = builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        let key = identity.signing_key.serialize_der().try_into().unwrap();
        let config = if has_certificate {
            builder.with_client_auth_cert(vec![identity.cert.der().clone()], key).unwrap()
        } else {
            builder.with_no_client_auth()
        };
        let connection =
            rustls::ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap()).unwrap();
        let mut stream = rustls::StreamOwned::new(
            connection,
            std::net::TcpStream::connect(server.tls_address().unwrap())?,
        );
        stream.write_all(&crate::support::encode(&["ECHO", payload]))?;
        let expected = format!("${}\r\n{payload}\r\n", payload.len());
        let mut reply = vec![0; expected.len()];
        stream.read_exact(&mut reply).map(|()| reply == expected.as_bytes())
    };
    assert!(echo(true, &"0123456789".repeat(500_000)).unwrap());
    assert!(echo(false, "a").is_err());
    let mut plain_client = Client::to(server.tls_address().unwrap());
    plain_client.write(b"PING\r\n");
    assert!(plain_client.0.read_to_end(&mut Vec::new()).is_ok_and(|length| length < 10));
}

#[test]
fn hotkeys_ranks_keys_by_network_bytes_until_its_duration_ends() {
    let server = Server::start().unwrap();
    let mut client = Client::of(&server);
    client.check(&[
        ("HOTKEYS START METRICS 1 NET COUNT 1 DURATION 3600", "OK"),
        ("SET a b", "OK"),
        ("GET a", "\"b\""),
        ("GET cold", "(nil)"),
    ]);
    client.call("DOUBLE CLOCK ADVANCE 3600000");
    client.check(&[("GET a", "\"b\""), ("HOTKEYS STOP", "(nil)")]);
    let report = client.call("HOTKEYS GET");
    assert!(report.ends_with(r#""total-net-bytes", 87, "by-net-bytes", ["a", 59]]]"#), "{report}");
    client.check(&[("HOTKEYS RESET", "OK"), ("HOTKEYS GET", "(nil)")]);
}

#[test]
fn debug_error_needs_enable_debug_command() {
    for (config, expected) in
        [("", "DEBUG command not allowed"), ("enable-debug-command local", "LOADING fake")]
    {
        let server = configure(config).start().unwrap();
        assert!(Client::of(&server).call("DEBUG ERROR \"LOADING fake\"").contains(expected), "{config}");
    }
}
