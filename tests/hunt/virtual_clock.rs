//! `redouble run --clock virtual`. Each command would take hours in real time.

use crate::Project;

fn run_script(script: &str) -> (i32, String) {
    let project = Project::from_plan("").with_program("wait");
    project.write("test.sh", script);
    let result = project.run("run --clock virtual -- sh test.sh");
    (result.status, result.stdout + &result.stderr)
}

#[test]
fn a_sleep_moves_the_servers_clock_and_the_commands() {
    let script = "start=$(date +%s); ./r SET early x EX 9000; ./r SET late x EX 11000; sleep 10000
        ./r EXISTS early; ./r EXISTS late; echo $((($(date +%s) - start) / 1000)); exit 7";
    assert_eq!(run_script(script), (7, "OK\nOK\n0\n1\n10\n".into()));
}

#[test]
fn a_blocked_read_times_out_unless_a_sleeping_writer_comes_first() {
    let script = "./r BLPOP jobs 10000 || echo timeout; (sleep 5000; ./r RPUSH jobs a >/dev/null) & ./r BLPOP jobs 10000";
    assert_eq!(run_script(script), (0, "timeout\na\n".into()));
}
