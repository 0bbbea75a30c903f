use std::os::unix::fs::{MetadataExt, chown};
use std::path::Path;
use std::process::Command;

use redouble_hunt::backend::Dialect;

use super::{Gate, assert_has_lines, generate_certificate};
use crate::support::{Postgres, run, wait_until};

const STATEMENTS: &str = "SELECT read_balance() -> (100)
    SELECT add_funds(1) -> (101) (write)
    SELECT add_funds($1) [1] -> (102) (write)
    WITH changed AS (UPDATE accounts SET balance = 100 RETURNING id) SELECT count(*) FROM changed -> (2) (write)
    SELECT * FROM writing_view -> (101) (write)
    UPDATE accounts SET balance = 0 WHERE id = $1 [9] -> UPDATE 0
    UPDATE accounts SET balance = $1 WHERE id = $2 [5, 1] -> UPDATE 1 (write) (open)
    UPDATE accounts SET balance = $1 WHERE id = $2 [6, 2] -> UPDATE 1 (write)...
    SELECT 1 / 0 -> error: division by zero...
    SELECT 3 -> (3)
    BEGIN -> BEGIN (open)
    SELECT add_funds(1) -> (6) (write) (open)
    SELECT balance FROM accounts WHERE id = 1 -> (6) (open)
    COMMIT -> COMMIT (write)
    COPY accounts FROM STDIN -> send the data...
    (the data of COPY) -> COPY 2 (write)
    VACUUM accounts -> VACUUM (write)
    ALTER ROLE app PASSWORD '***' -> ALTER ROLE (write)
    uncontrolled: a statement uses the clock of DB through is_expired...";

#[test]
fn statements_locks_and_tls_are_followed() {
    let database = Postgres::start();
    let run_sql = |sql: &str| {
        let connection = format!("host=127.0.0.1 port={} user=postgres", database.port);
        run(Command::new("psql").args(["-XAt", &connection, "-c", sql]))
    };
    let directory = run_sql("SHOW data_directory");
    let directory = Path::new(directory.trim());
    generate_certificate(directory);
    chown(directory.join("key.pem"), Some(directory.metadata().unwrap().uid()), None).unwrap();
    let rules = "host all postgres all trust\nhost all app all scram-sha-256\n";
    std::fs::write(directory.join("pg_hba.conf"), rules).unwrap();
    for setting in ["ssl_cert_file = 'cert.pem'", "ssl_key_file = 'key.pem'", "ssl = on"] {
        run_sql(&format!("ALTER SYSTEM SET {setting}"));
    }
    run_sql("CREATE ROLE app SUPERUSER LOGIN PASSWORD 'hunter2'; SELECT pg_reload_conf()");
    wait_until("PostgreSQL has TLS", || run_sql("SHOW ssl") == "on\n");

    let mut gate = Gate::new(database.port, Dialect::Postgres);
    for mode in ["disable", "verify-full"] {
        let log = gate
            .run_client(&format!("PGSSLMODE={mode} PGSSLROOTCERT=$CA python3 postgres_client.py statements"));
        assert_has_lines(&log, STATEMENTS);
        assert!(!log.contains("hunter2") && log.matches("uncontrolled").count() == 1, "{log}");
    }
    let log = gate.run_client("python3 postgres_client.py locks");
    assert_has_lines(
        &log,
        "UPDATE accounts SET balance = 2 WHERE id = 1 waits
        UPDATE accounts SET balance = 2 WHERE id = 1 -> UPDATE 1 (write)
        SELECT pg_advisory_lock(1) waits
        SELECT id FROM accounts WHERE id = 2 FOR UPDATE waits",
    );
    assert!(log.contains("deadlock detected") && log.matches(" waits").count() == 3, "{log}");

    let address = gate.address.clone();
    assert_eq!(
        gate.upstreams.query(&address, "SELECT balance = 2 FROM accounts WHERE id = 1"),
        Ok(Some("t".into()))
    );
    assert!(gate.upstreams.query(&address, "DELETE FROM accounts").unwrap_err().contains("read-only"));
    // The gate's own connection must not keep a database from being dropped.
    gate.run_client(
        "export PGHOST=127.0.0.1 PGPORT=$PORT PGUSER=postgres; createdb scratch; psql -Xqc '' scratch; dropdb scratch",
    );
    assert_has_lines(&gate.run_client("node postgres_client.js"), "SELECT add_funds($1) [1] -> (3) (write)");
}
