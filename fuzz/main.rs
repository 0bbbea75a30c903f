//! Feeds libFuzzer's inputs to the target that FUZZ_TARGET names. `scripts/fuzz` runs it.
#![no_main]

mod targets;

use std::sync::LazyLock;

static TARGET: LazyLock<targets::Target> = LazyLock::new(|| {
    let target_name = std::env::var("FUZZ_TARGET").expect("FUZZ_TARGET is set");
    targets::ALL.iter().find(|(name, _)| *name == target_name).expect("FUZZ_TARGET names a target").1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));
