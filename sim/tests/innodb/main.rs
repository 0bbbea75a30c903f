//! The database model gives the results that MariaDB gave. `RECORD=1 scripts/test-interop innodb` rewrites them.

mod scenarios;

#[test]
fn the_model_gives_the_recorded_results() {
    let recordings: Vec<_> = include_str!("mariadb.txt").split("# ").skip(1).collect();
    let scenarios = scenarios::run_all_on_model();
    assert_eq!(recordings.len(), scenarios.len());
    for ((name, steps), recording) in scenarios.into_iter().zip(recordings) {
        let mut actual = [name.clone()].into_iter().chain(steps.iter().map(ToString::to_string));
        // A recording ends early where MariaDB chose another deadlock victim.
        for expected in recording.lines().take_while(|line| *line != "other victim") {
            assert_eq!(actual.next().as_deref(), Some(expected), "in {name}");
        }
    }
}
