use std::process::Command;

use redouble_hunt::backend::Dialect;

use super::{Gate, assert_has_lines};
use crate::support::{Server, repository};

#[test]
fn clients_reach_a_plain_server_with_and_without_tls() {
    let server = Server::start(Command::new("python3").arg(repository("tests/interop/gates/echo_server.py")));
    let log = Gate::new(server.port, Dialect::Unknown)
        .run_client("NODE_EXTRA_CA_CERTS=$CA SSL_CERT_FILE=$CA sh http_clients.sh");
    assert_has_lines(
        &log,
        "POST /first?token=*** [idempotency key 7] -> 201 (write)
        POST /second [idempotency key 7] -> 201 (write)
        PUT /upload -> 201 (write)
        POST /python -> 201 (write)
        POST /node -> 201 (write)
        POST /php -> 201 (write)",
    );
    assert!(!log.contains("hunter2") && !log.contains("uncontrolled"), "{log}");
}
