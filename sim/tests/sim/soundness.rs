//! Models that depend on something that a reduction could hide.

use std::collections::BTreeSet;

use redouble_sim::report::Verdict;
use redouble_sim::sql::{Statement, Table};
use redouble_sim::{Abstraction, Client, FaultKind, Faults, Io, Model, Proof, Result, Value};

use crate::support::*;

static ROWS: Table = Table::new("rows", &["value"]);

/// Two writers and a reader that notes if the first element of its reply is `b`.
fn build_order_model(writes: [&'static [&'static str]; 2], read: &'static str) -> Model {
    let reader = async move |io: &Io| {
        if let [first, .., _] = send(io, read).await?.as_array().unwrap()
            && first.as_str() == Some("b")
        {
            io.note("reversed", 1).await;
        }
        Ok(())
    };
    let model = add_commands(add_commands(Model::new("order"), "first", writes[0]), "second", writes[1]);
    forbid_note(model.tasks("reader", 1, reader), "reversed")
}

#[test]
fn the_order_of_keys_and_members_is_tracked_once_it_is_read() {
    for model in [
        build_order_model([&["SET a 1"], &["SET b 1"]], "KEYS *"),
        build_order_model([&["SADD set a"], &["SADD set b"]], "SMEMBERS set"),
    ] {
        assert_violated(&model, Faults::NONE, 0);
        assert_ne!(run_proof(&model.assume(Abstraction::Untimed), Faults::NONE, 0).verdict, Verdict::Proved);
    }
    assert_proved(&build_order_model([&["SADD set a"], &["SADD set b"]], "SORT set ALPHA"), Faults::NONE, 0);
}

#[test]
fn redis_sees_tokens_in_both_orders() {
    for expected_rank in [0, 1] {
        let task = async move |io: &Io| {
            let tokens = [io.token().await, io.token().await];
            io.redis(&[&"ZADD", &"set", &0, &tokens[0], &0, &tokens[1]]).await?;
            if io.redis(&[&"ZRANK", &"set", &tokens[0]]).await? != Value::Int(expected_rank) {
                io.note("other rank", 1).await;
            }
            Ok(())
        };
        assert_violated(
            &forbid_note(Model::new("ranks").tasks("task", 1, task), "other rank"),
            Faults::NONE,
            0,
        );
    }
}

#[test]
fn a_token_is_not_issued_again_while_anything_holds_it() {
    let iteration = async |io: &Io| {
        let token = io.token().await;
        if io.redis(&[&"SET", &"latest", &token, &"GET"]).await?.as_str() == Some(&token) {
            io.note("repeated", 1).await;
        }
        io.sleep(100).await;
        Ok(())
    };
    let model = forbid_note(Model::new("tokens").workers("worker", 1, iteration).run_for(5000), "repeated");
    assert!(assert_proved(&model, FaultKind::Crash, 1).states < 100);
}

#[test]
fn a_worker_that_depends_on_a_random_value_is_never_proved() {
    let stores_digits =
        async |io: &Io| io.call_service("charge", i64::from_str_radix(&io.token().await, 16).unwrap()).await;
    let model = Model::new("key").tasks("task", 1, stores_digits).invariant("one key", |facts| {
        BTreeSet::from_iter(facts.notes("charge").iter().map(|note| note.value)).len() <= 1
    });
    assert_incomplete(&run_proof(&model, FaultKind::Crash, 1), "random value of a token");
    assert_eq!(Proof::new(FaultKind::Crash, 1).run(&model).verdict, Verdict::Violated);

    let pops = add_commands(
        Model::new("pop"),
        "task",
        &["SADD set a b", "EVAL return(redis.call([[SPOP]],'set')) 0"],
    );
    assert_incomplete(&run_proof(&pops, Faults::NONE, 0), "EVAL made a random choice");
    let draws = Model::new("draw").tasks("task", 1, async |io: &Io| {
        io.random(17).await;
        Ok(())
    });
    assert_incomplete(&run_proof(&draws, Faults::NONE, 0), "bound 17");
    let reads_id = add_commands(Model::new("id"), "task", &["CLIENT ID"]);
    assert_incomplete(&run_proof(&reads_id, Faults::NONE, 0), "CLIENT ID depends on server state");
}

#[test]
fn a_name_that_looks_like_a_command_is_only_a_name() {
    let commands =
        &["HGET config spop", "XADD monitor 1-1 config 1", "EVAL return(redis.call('GET','subscribe')) 0"];
    let model = add_commands(Model::new("names"), "task", commands);
    assert_proved(&model, Faults::NONE, 0);
    assert_proved(&model.assume(Abstraction::Untimed), Faults::NONE, 0);
}

#[test]
fn workers_have_their_real_names() {
    let task = async |io: &Io| {
        if io.name() == "task-2" {
            io.note("second", 1).await;
        }
        Ok(())
    };
    assert_violated(&forbid_note(Model::new("names").tasks("task", 2, task), "second"), Faults::NONE, 0);
}

#[test]
fn points_inside_and_after_a_summary_are_distinct() {
    async fn ping(io: &Io) {
        io.retry(10, async || send(io, "PING").await.map(drop)).await;
    }
    let task = async |io: &Io| {
        let ping_twice = async || {
            ping(io).await;
            ping(io).await;
        };
        io.summarize(ping_twice).await;
        ping(io).await;
        io.note("end", 1).await;
        Ok(())
    };
    let model = forbid_note(Model::new("nested").tasks("task", 1, task), "end");
    assert_violated(&model, Faults::NONE, 0);
    assert_violated(&model.assume(Abstraction::Untimed), Faults::NONE, 0);
}

#[test]
fn a_summary_keeps_what_a_concurrent_future_has_seen() {
    let reader = async |io: &Io| {
        let sleep = io.summarize(async || io.sleep(20_000).await);
        let (_, reply) = futures_util::future::join(sleep, send(io, "GET key")).await;
        io.note("read", reply?.as_int().unwrap_or(0)).await;
        Ok(())
    };
    for value in [0, 1] {
        let model = add_commands(Model::new("join"), "writer", &["SET key 1"]).tasks("reader", 1, reader);
        let model =
            model.invariant("same", move |facts| facts.notes("read").iter().all(|note| note.value == value));
        assert_violated(&model, Faults::NONE, 0);
    }
}

#[test]
fn tasks_that_deadlock_never_end() {
    let build_model = |second_order| {
        let model = Model::new("deadlock").redis(&[&"RPUSH", &"a", &1]).redis(&[&"RPUSH", &"b", &1]);
        let model = add_commands(model, "first", &["BLPOP a 0", "BLPOP b 0", "RPUSH a 1", "RPUSH b 1"]);
        add_commands(model, "second", second_order)
    };
    let inverted = build_model(&["BLPOP b 0", "BLPOP a 0", "RPUSH a 1", "RPUSH b 1"]);
    assert!(assert_violated(&inverted, Faults::NONE, 0).contains("never-ends"));
    assert_violated(&inverted.assume(Abstraction::Untimed), Faults::NONE, 0);
    assert_proved(&build_model(&["BLPOP a 0", "BLPOP b 0", "RPUSH a 1", "RPUSH b 1"]), Faults::NONE, 0);
}

#[test]
fn replies_to_blocked_clients_arrive_in_any_order() {
    let build_model = |consumer_count| {
        let consumer = async move |io: &Io| {
            for _ in 0..2 / consumer_count {
                let reply = send(io, "BLPOP jobs 0").await?;
                io.note("job", reply.as_array().unwrap()[1].as_int().unwrap()).await;
            }
            Ok(())
        };
        add_commands(Model::new("fifo"), "producer", &["RPUSH jobs 1 2"])
            .tasks("consumer", consumer_count, consumer)
            .invariant("in order", |facts| facts.notes("job").is_sorted_by_key(|note| note.value))
    };
    assert_violated(&build_model(2), Faults::NONE, 0);
    assert_proved(&build_model(1), Faults::NONE, 0);
}

#[test]
fn the_untimed_reductions_keep_claims_and_deleted_rows() {
    let with_entry = |name| {
        Model::new(name)
            .redis(&[&"XGROUP", &"CREATE", &"jobs", &"group", &"0", &"MKSTREAM"])
            .redis(&[&"XADD", &"jobs", &"1-1", &"job", &1])
            .redis(&[&"XREADGROUP", &"GROUP", &"group", &"old", &"STREAMS", &"jobs", &">"])
            .redis(&[&"XGROUP", &"CREATE", &"empty", &"group", &"0", &"MKSTREAM"])
            .redis(&[&"XGROUP", &"CREATECONSUMER", &"empty", &"group", &"new"])
    };
    let releases =
        add_commands(with_entry("release"), "task", &["XCLAIM jobs group new 0 1-1 TIME 0", "SET bad 1"]);
    let claims_twice = with_entry("two claims").tasks("task", 1, async |io: &Io| {
        io.sleep(1000).await;
        send(io, "XAUTOCLAIM empty group new 500 0").await?;
        let reply = send(io, "XAUTOCLAIM jobs group new 500 0").await?;
        send(io, &format!("SET bad {}", reply.as_array().unwrap()[1].as_array().unwrap().len()))
            .await
            .map(drop)
    });
    async fn run_transactions(io: &Io, transactions: &[&[Statement]]) -> Result {
        for statements in transactions {
            for &statement in [&[Statement::Begin], *statements, &[Statement::Commit]].concat().iter() {
                if io.sql(statement).await.is_err() {
                    return send(io, "SET bad 1").await.map(drop);
                }
            }
        }
        Ok(())
    }
    let replaces_row = Model::new("deleted row")
        .rows(&ROWS, [(1, [0]), (2, [0])])
        .tasks("writer", 1, async |io: &Io| {
            run_transactions(io, &[&[ROWS.delete(1)], &[ROWS.lock(2), ROWS.insert(1, &[0])]]).await
        })
        .tasks("reader", 1, async |io: &Io| {
            run_transactions(io, &[&[ROWS.lock(1), ROWS.select(2), ROWS.lock(2)]]).await
        });
    for model in [releases, claims_twice, replaces_row] {
        let model = model.invariant("not bad", |facts| read_integer(facts, "bad") == 0);
        assert_counterexample(&model, Faults::NONE, 0);
        assert_counterexample(&model.assume(Abstraction::Untimed), Faults::NONE, 0);
    }
}

#[test]
fn an_abstraction_is_printed_and_what_it_reaches_wrongly_is_decided_with_a_clock() {
    let observer = async |io: &Io| {
        if send(io, "EXISTS long short short").await?.as_int() == Some(2) {
            io.note("impossible", 1).await;
        }
        Ok(())
    };
    let model = Model::new("two keys").tasks("observer", 1, observer).assume(Abstraction::Untimed);
    let model = forbid_note(model, "impossible").redis(&[&"SET", &"short", &1, &"PX", &1000]);
    let is_untimed = |model: &Model| {
        assert_proved(model, Faults::NONE, 0).proof.unwrap().to_string().contains("Abstraction::Untimed")
    };
    assert!(is_untimed(&model.clone().redis(&[&"SET", &"long", &1])));
    assert!(!is_untimed(&model.redis(&[&"SET", &"long", &1, &"PX", &5000])));
}

#[test]
fn a_state_that_no_run_reaches_makes_the_verdict_incomplete() {
    let build_model = |count| {
        add_commands(Model::new("vacuous"), "task", &["INCR count"])
            .reachable("the count is reached", move |facts| read_integer(facts, "count") == count)
    };
    assert_proved(&build_model(1), Faults::NONE, 0);
    assert_proved(&build_model(2), FaultKind::Crash, 1);
    assert_proved(&build_model(1).assume(Abstraction::Untimed), Faults::NONE, 0);
    for model in [build_model(2), build_model(2).assume(Abstraction::Untimed)] {
        assert_incomplete(&run_proof(&model, Faults::NONE, 0), "no run reached `the count is reached`");
        assert_incomplete(&run_simulation(&model, Faults::NONE), "no run reached `the count is reached`");
    }
}
