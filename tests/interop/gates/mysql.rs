use std::process::Command;

use redouble_hunt::backend::Dialect;
use tempfile::TempDir;

use super::{Gate, assert_has_lines, generate_certificate};
use crate::support::{MariaDb, run};

const STATEMENTS: &str = "SELECT UNIX_TIMESTAMP(NOW(3)) -> (1893456000.123)
    SELECT read_balance() -> (100)
    SELECT add_funds(1) -> (101) (write)
    SET STATEMENT max_statement_time = 9 FOR UPDATE accounts SET balance = 100 -> 2 changed (write)
    UPDATE accounts SET balance = 100 -> OK
    DELETE FROM accounts WHERE id = 9 RETURNING id -> no rows
    INSERT INTO accounts VALUES (?, ?) RETURNING id [3, -5] -> (3) (write)
    CALL build_report() -> (xxxx...
    SELECT 1; DELETE FROM accounts WHERE id = 3 -> (1) (write)
    SELECT id FROM accounts WHERE id > ? [0] -> no rows
    (the file of LOAD DATA) -> 2 changed (write)
    START TRANSACTION -> OK (open)
    UPDATE accounts SET balance = 7 WHERE id = 1 -> 1 changed (write) (open)
    COMMIT -> OK (write)
    SELECT '***' AS password -> (***)
    uncontrolled: a statement uses the clock of DB through sysdate...";

const LOCKS: &str = "UPDATE accounts SET balance = 2 WHERE id = 1 waits
    UPDATE accounts SET balance = 2 WHERE id = 1 -> 1 changed (write)
    SELECT GET_LOCK('name', 60) waits
    SELECT GET_LOCK('name', 60) -> (1) (write)
    SELECT id FROM accounts WHERE id = 2 FOR UPDATE waits";

#[test]
fn statements_locks_and_tls_are_followed() {
    let directory = TempDir::new().unwrap();
    generate_certificate(directory.path());
    let path = directory.path().display();
    // Stored routines and users need the system tables.
    let mut flags = vec![format!("--datadir={path}/data"), "--innodb-log-file-size=8M".into()];
    let install_flags = ["--auth-root-authentication-method=normal", "--skip-test-db", "--user=root"];
    run(Command::new("mariadb-install-db").arg("--no-defaults").args(&flags).args(install_flags));
    flags.extend([
        format!("--ssl-cert={path}/cert.pem"),
        format!("--ssl-key={path}/key.pem"),
        "--skip-grant-tables=0".into(),
    ]);
    let database = MariaDb::start_with_flags(&flags);
    database.query("CREATE USER app@localhost IDENTIFIED BY 'hunter2'; GRANT ALL ON test.* TO app@localhost");
    let mut gate = Gate::new(database.port, Dialect::MySql);
    for transport in ["plain", "tls"] {
        assert_has_lines(
            &gate.run_client(&format!(
                "php -d mysqli.allow_local_infile=1 mysql_client.php statements {transport}"
            )),
            STATEMENTS,
        );
    }
    // `app` lacks the PROCESS privilege.
    for variables in ["", "DB_USERNAME=app DB_PASSWORD=hunter2"] {
        let log = gate.run_client(&format!("{variables} php mysql_client.php locks plain"));
        assert_has_lines(&log, LOCKS);
        assert!(log.contains("error 1213") && log.matches(" waits").count() == 3, "{log}");
    }

    let address = gate.address.clone();
    let mut query = |sql| gate.upstreams.query(&address, sql);
    assert_eq!(
        query("SELECT balance FROM accounts WHERE id = 1 AND YEAR(NOW()) >= 2029"),
        Ok(Some("2".into()))
    );
    assert!(query("DELETE FROM accounts").unwrap_err().contains("READ ONLY"));

    let log = gate.run_client(
        "mariadb --no-defaults -h 127.0.0.1 -P $PORT -u root --compress --ssl-ca $CA --ssl-verify-server-cert \
         -e 'USE test; SELECT COUNT(*) FROM accounts' > /dev/null
         node mysql_client.js",
    );
    assert_has_lines(
        &log,
        "SELECT COUNT(*) FROM accounts -> (2)
        INSERT INTO accounts VALUES (?, ?) -> 3 changed (write)
        SELECT balance FROM accounts WHERE id = ? [12] -> (2)
        SELECT balance FROM accounts WHERE id = ? [13] -> (3)",
    );
}
