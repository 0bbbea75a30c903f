//! The PHP examples as ordinary workers: several at once, on `redouble serve` and the real clock.

use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::{MariaDb, Process, Server, repository, run, wait_until};

/// Has `count` workers finish the orders, stops them, and returns the balances and the stock.
fn sale(worker: &str, count: usize, queue: &str, orders: &[&str]) -> String {
    let (server, database) = (Server::redouble(), MariaDb::start());
    let php = |script: &str| {
        let mut command = Command::new("php");
        command.arg(repository("examples").join(script)).envs(server.redis_env()).envs(database.env());
        command
    };
    run(php("shop/seed.php").arg(queue).args(orders));
    let start = |number: usize| {
        Process::spawn(php(worker).env("REDOUBLE_WORKER", number.to_string()).stdout(Stdio::null()))
    };
    let workers: Vec<Process> = (0..count).map(start).collect();
    let pending = "SELECT COUNT(*) FROM redouble_shop.orders WHERE status = 'pending'";
    wait_until("every order has an outcome", || database.query(pending).trim() == "0");
    for mut worker in workers {
        assert_eq!(worker.0.try_wait().unwrap(), None, "a worker has ended by itself");
        kill(Pid::from_raw(worker.0.id() as i32), Signal::SIGTERM).unwrap();
        worker.0.wait().unwrap();
    }
    run(&mut php("shop/check.php"));
    let books = "redouble_shop.accounts, redouble_shop.stock";
    database.query(&format!("SELECT GROUP_CONCAT(balance ORDER BY accounts.id), MIN(units) FROM {books}"))
}

#[test]
fn lock_workers_on_predis_never_pay_twice_from_one_balance() {
    let orders = ["1:60000", "1:60000", "2:30000", "2:30000", "3:100000"];
    assert_eq!(sale("php-lock/worker.php", 4, "list", &orders), "220000,40000,40000,0,100000,100000\t96\n");
}

#[test]
fn forking_stream_workers_on_phpredis_pay_what_each_buyer_can_afford() {
    let orders = ["1:9000", "2:9000", "3:9000", "4:9000", "5:9000"].repeat(12);
    assert_eq!(sale("php-stream/worker.php", 3, "stream", &orders), "495000,1000,1000,1000,1000,1000\t45\n");
}
