//! Runs the fuzzer's seeds, and the inputs that once broke a parser.

#[path = "../fuzz/targets.rs"]
mod targets;

#[test]
fn every_kept_input_passes_its_target() {
    for (name, target) in targets::ALL {
        let folder = std::fs::read_dir(format!("{}/fuzz/inputs/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let tried = folder.map(|file| target(&std::fs::read(file.unwrap().path()).unwrap())).count();
        assert!(tried > 0, "{name} has no inputs");
    }
}
