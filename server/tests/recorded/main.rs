//! The engine answers as Redis 8.8 did. The interoperability tests check the recordings against Redis itself.

mod conversation;
mod frame;
mod generated;
#[expect(dead_code, reason = "the comparison with a live Redis uses the rest")]
mod normalise;
mod server;

const RECORDINGS_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/recorded");

#[test]
fn the_engine_gives_the_recorded_replies() {
    conversation::assert_all_match(server::Double::new);
}

#[test]
fn the_engine_gives_the_recorded_replies_in_generated_conversations() {
    let (mut line_count, mut differences) = (0, Vec::new());
    for entry in std::fs::read_dir(format!("{RECORDINGS_DIRECTORY}/generated")).unwrap() {
        let path = entry.unwrap().path();
        let mut replayer = generated::Replayer::new(server::Double::new());
        for (line, line_number) in std::fs::read_to_string(&path).unwrap().lines().zip(1..) {
            let Some((request, expected)) = line.split_once(" =>") else {
                replayer.start_conversation();
                continue;
            };
            line_count += 1;
            let actual = replayer.run_line(request);
            if actual != expected && expected != generated::UNCOMPARED {
                let (path, state) = (path.display(), replayer.last_state);
                differences.push(format!(
                    "{path}:{line_number}: {line}\n    but got{actual}\n    last digest of: {state}"
                ));
                break;
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    assert!(line_count > 20_000, "only {line_count} lines were replayed");
}
