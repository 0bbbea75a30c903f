//! The traces that release 0.1.0 saved replay to the same finding.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::Project;

#[test]
fn each_kind_of_fault_replays() {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/traces-v1/hunt");
    let names = "order barrier crash two-crashes pause lost-reply partition failover term unfinished";
    for name in names.split(' ') {
        let read_file =
            |extension| fs::read_to_string(directory.join(name).with_extension(extension)).unwrap();
        let project = Project::from_plan("");
        project.write(&format!("{name}.toml"), &read_file("toml"));
        project.write("trace.json", &read_file("json"));
        let result = project.run("replay trace.json --json");
        assert_eq!((result.status, result.stderr.as_str()), (1, ""), "{name}");
        let (saved, report): (Value, Value) = (
            serde_json::from_str(&read_file("json")).unwrap(),
            serde_json::from_str(&result.stdout).unwrap(),
        );
        let finding = &report["findings"][0];
        assert_eq!(
            (&finding["kind"], &finding["detail"]),
            (&saved["story"]["finding"], &saved["story"]["detail"]),
            "{name}"
        );
        assert_eq!(finding["faults"], saved["payload"]["case"]["faults"].as_array().unwrap().len(), "{name}");
    }
}
