//! The column of real workers in the table of faults.

#[path = "../conformance/table.rs"]
mod table;

use std::fs;

use redouble_sim::fault::FaultKind;

use super::Project;
use table::{ROWS, TARGET_SCRIPT};

#[test]
fn real_workers_conform() {
    let mut mismatches = Vec::new();
    for kind in FaultKind::ALL {
        let top = "check = '{ ./r GET observed; echo; } >> observations'\npause = '5s'\nsettle = '20s'";
        let project = Project::new(top, &format!("./probe \"{TARGET_SCRIPT}\""), 1).with_program("probe");
        project.search("prove", &format!("--faults {kind} --max-faults 1"), 0);
        let observations = fs::read_to_string(project.get_path().join("observations")).unwrap();
        for row in ROWS.iter().filter(|row| !row.also_caused_by.contains(&kind)) {
            let is_observed = observations
                .lines()
                .any(|line| row.observed.split(' ').all(|word| line.split(' ').any(|other| other == word)));
            if is_observed != (row.kind == kind) {
                mismatches.push(format!("{kind}: {:?} is observed: {is_observed}", row.observed));
            }
        }
    }
    assert_eq!(mismatches, [""; 0]);
}
