//! The recipes under examples/recipes, and Redis's own command-line tools.

use std::process::Command;

use crate::support::{Server, redouble, repository, run};

fn run_recipe(folder: &str, command: &[&str]) -> String {
    run(redouble().args(["run", "--"]).args(command).current_dir(repository("examples/recipes").join(folder)))
}

#[test]
fn phpunit() {
    let output = run_recipe("phpunit", &["phpunit", "--do-not-cache-result", "LockTest.php"]);
    assert!(output.contains("OK (2 tests"), "{output}");
}

#[test]
fn node() {
    let output = run_recipe("node", &["node", "--test", "--test-concurrency=1"]);
    assert!(output.contains("pass 2"), "{output}");
}

#[test]
fn redis_cli_and_redis_benchmark() {
    let server = Server::redouble();
    let tool =
        |name: &str, args: &[&str]| run(Command::new(name).args(["-p", &server.port.to_string()]).args(args));
    let report = tool("redis-benchmark", &["-q", "-n", "500"]);
    assert!(report.matches("requests per second").count() >= 20, "{report}");
    assert_eq!(tool("redis-cli", &["GET", "counter:__rand_int__"]), "500\n");
}
