//! A private MariaDB.

use std::process::{Command, Stdio};

use tempfile::TempDir;

use super::{Server, run, wait_until};

/// A MariaDB server that lets `root` in with no password, and has an empty database named `test`.
pub struct MariaDb {
    /// Where it listens, on 127.0.0.1.
    pub port: u16,
    _server: Server,
    _folder: TempDir,
}

impl MariaDb {
    /// Starts one in a temporary folder.
    pub fn start() -> Self {
        Self::start_with_flags(&[])
    }

    /// Starts one with more flags for `mariadbd`.
    pub fn start_with_flags(flags: &[String]) -> Self {
        let folder = TempDir::new().unwrap();
        let mut command = Command::new("/usr/sbin/mariadbd");
        command.arg("--no-defaults").arg("--datadir").arg(folder.path());
        command.arg("--socket").arg(folder.path().join("socket"));
        command.args(["--bind-address=127.0.0.1", "--skip-grant-tables", "--user=root"]);
        command.args(["--innodb-flush-log-at-trx-commit=0", "--innodb-log-file-size=8M"]).args(flags);
        let server = Server::start(command.stderr(Stdio::null()));
        let database = Self { port: server.port, _server: server, _folder: folder };
        wait_until("MariaDB answers", || database.client().arg("-eDO 1").output().unwrap().status.success());
        database.query("CREATE DATABASE test");
        database
    }

    /// The `mariadb` client, connected to this server, printing rows with tabs and no headings.
    pub fn client(&self) -> Command {
        let mut command = Command::new("mariadb");
        command.args(["--no-defaults", "--host=127.0.0.1", "--user=root", "--batch", "--skip-column-names"]);
        command.arg(format!("--port={}", self.port));
        command
    }

    /// The variables that point the examples at this server.
    pub fn env(&self) -> [(&'static str, String); 4] {
        let [host, user, password] = ["127.0.0.1", "root", ""].map(String::from);
        [
            ("DB_HOST", host),
            ("DB_PORT", self.port.to_string()),
            ("DB_USERNAME", user),
            ("DB_PASSWORD", password),
        ]
    }

    /// Runs SQL and returns the rows.
    pub fn query(&self, sql: &str) -> String {
        run(self.client().arg("--execute").arg(sql))
    }
}
