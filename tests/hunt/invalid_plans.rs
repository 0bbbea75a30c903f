//! What is wrong with a plan is status 2, with its line, and never a finding.

use crate::{Project, assert_contains};

#[test]
fn each_error_is_explained() {
    let unreachable = "check = 'true'\n[[gate]]\nname = 'DB'\nupstream = '127.0.0.1:0'";
    let create_invariant = |script| format!("check = 'true'\n[[invariant]]\nname = 'a'\nlua = \"{script}\"");
    for (top, worker, expected) in [
        ("check = 'true'\nfualts = []", "true", &["plan.toml:2: unknown field `fualts`"][..]),
        ("check = 'true'", "no-such-program work", &["plan.toml:3: the program \"no-such-program\""]),
        ("check = 'true'", "cd . && no-such-program", &["plan.toml:3: worker 0 cannot start", "not found"]),
        ("check = 'true'", "echo bad config; exit 1", &["plan.toml:3: worker 0 cannot start", "bad config"]),
        ("check = 'true'", "./r INCR boots; exit 7", &["is in a crash loop", "status 7"]),
        ("check = 'true'", "echo no Redis here", &["no worker connected", "no Redis here"]),
        (
            "check = 'true'\nsetup = 'echo no table; false'",
            "./r PING",
            &["plan.toml:2: `setup` failed", "no table"],
        ),
        (
            "check = './r BLPOP nothing 0'",
            "./r INCR a",
            &["plan.toml:1: `check` waits for something that can never"],
        ),
        ("check = 'echo wrong sum; false'", "./r INCR a", &["one worker at a time", "INCR a", "wrong sum"]),
        ("check = 'true'\ntimeout = '300ms'", "while :; do :; done", &["`timeout` of 300ms"]),
        (
            "check = 'true'\ntimeout = '1s'",
            "./r EVAL \"'while true do redis.call([[TIME]]) end'\" 0",
            &["a Lua script had not ended"],
        ),
        (unreachable, "true", &["plan.toml:4: cannot reach 127.0.0.1:0"]),
        (
            &create_invariant("return false"),
            "./r INCR a",
            &["plan.toml:3: the invariant \"a\" is false after `setup`"],
        ),
        (
            &create_invariant("return redis.call('SET', 'a', 1)"),
            "./r INCR a",
            &["the invariant \"a\" cannot be evaluated"],
        ),
        ("check = 'true'\n[redis]\nno-such-flag = 1", "./r INCR a", &["plan.toml:3: [redis] `no-such-flag`"]),
    ] {
        let result = Project::new(top, worker, 1).run("hunt plan.toml");
        assert_eq!((result.status, result.stdout.as_str()), (2, ""), "{top}");
        assert_contains(&result.stderr, expected);
    }
}
