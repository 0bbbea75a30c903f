//! HTTP requests into a worker, and out to a mock.

use crate::{Project, assert_contains};

fn create_shop(command: &str) -> Project {
    let plan = format!(
        r#"setup = "./r SET stock 1"
        check = 'test $(grep -c 201 $REDOUBLE_DIR/responses.jsonl) -le 1 || {{ echo oversell: $(cat $REDOUBLE_DIR/responses.jsonl); false; }}'
        [[worker]]
        command = "{command}"
        listen = "WEB"
        [[request]]
        to = "WEB"
        method = "POST"
        path = "/orders?user=1"
        count = 2"#
    );
    Project::from_plan(&plan).with_program("web")
}

fn create_payer(idempotency_key: &str) -> Project {
    let top = r#"setup = "./r SET order 1"
        check = 'test $(wc -l < $REDOUBLE_DIR/charges) = 1 || { echo duplicate-charge: twice; false; }'
        [[gate]]
        name = "PAY"
        command = "./web provider""#;
    let worker = format!(
        "./r GET order || exit $(($? - 1)); until ./web charge {idempotency_key}; do sleep 1; done; ./r DEL order"
    );
    Project::new(top, &worker, 1).with_program("web")
}

#[test]
fn concurrent_requests_oversell_and_each_has_a_lane() {
    let story = create_shop("./web shop racy").find_story("--faults none --runs 10");
    let expected = [
        "request 0  GET stock -> \"1\"",
        "request 1  GET stock -> \"1\"",
        "POST /orders?user=1 -> 201",
        r#"{"body":"ok","request":1,"status":201}"#,
    ];
    assert_contains(&story, &expected);
}

#[test]
fn the_repaired_handler_is_proved() {
    let report = create_shop("./web shop atomic").search("prove", "", 0);
    assert_eq!((&report["verdict"], &report["faults_covered"]), (&"proved".into(), &1.into()));
}

#[test]
fn a_client_sends_its_request_again_after_a_lost_response() {
    let project = create_shop("./web shop atomic");
    let plan =
        std::fs::read_to_string(project.get_path().join("plan.toml")).unwrap().replace("count = 2", "");
    project.write(
        "plan.toml",
        &plan.replace(
            "test $(grep -c 201 $REDOUBLE_DIR/responses.jsonl) -le 1",
            "test $(./r GET stock) -ge 0",
        ),
    );
    assert_contains(
        &project.find_story("--faults lost-reply"),
        &["gets no response", "DECR stock -> -1", r#""status":null"#],
    );
}

#[test]
fn a_charge_with_no_key_is_repeated_under_each_fault() {
    for fault in ["crash", "lost-reply", "delay"] {
        let story = create_payer("").find_story(&format!("--faults {fault}"));
        assert_eq!(story.matches("POST /charges -> 201").count(), 2, "{story}");
        assert!(!story.contains("SECRET"), "{story}");
    }
}

#[test]
fn a_charge_with_a_key_is_proved_against_a_mock_that_keeps_files() {
    assert_eq!(
        create_payer("order-1").search("prove", "--faults crash,lost-reply,delay", 0)["verdict"],
        "proved"
    );
}

#[test]
fn malformed_http_and_a_port_that_never_listens_are_errors() {
    let silent_mock = "check = 'true'\n[[gate]]\nname = 'PAY'\ncommand = 'while :; do sleep 100; done'";
    let mock = "check = 'true'\n[[gate]]\nname = 'PAY'\ncommand = './web provider'";
    let malformed_client = r#"bash -c 'exec 3<>/dev/tcp/127.0.0.1/$PAY_PORT; printf "POST / HTTP/1.1\r\nContent-Length: x\r\n\r\n" >&3; read <&3'"#;
    for (project, expected) in [
        (create_shop("./web shop garbage"), "violates its protocol"),
        (Project::new(mock, malformed_client, 1).with_program("web"), "violates its protocol"),
        (create_shop("./r INCR a; sleep 100000"), "never listens on the port in PORT"),
        (Project::new(silent_mock, "./r INCR a", 1), "never listens on the port in PORT"),
    ] {
        let result = project.run("hunt plan.toml");
        assert_eq!(result.status, 2, "{}", result.stdout);
        assert_contains(&result.stderr, &[expected]);
    }
}
