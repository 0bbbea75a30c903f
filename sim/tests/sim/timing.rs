//! Models whose correctness depends on time. Each bug has a correct twin, which must be proved.

use redouble_sim::sql::{Column, SqlError, Statement, Table};
use redouble_sim::{Client, FaultKind, Faults, Io, Model, Proof, Script, Value};

use crate::support::*;

static JOBS: Table = Table::new("jobs", &["locked_until"]);
const LOCKED_UNTIL: Column = Column(0);

/// Two tasks that each send `request_count` commands and sleep for `work_ms` under a lock.
fn build_lock_model(ttl_ms: u64, request_count: u32, work_ms: u64) -> Model {
    let task = async move |io: &Io| {
        acquire_lock(io, ttl_ms).await;
        send(io, "INCR inside").await?;
        for _ in 0..request_count {
            send(io, "PING").await?;
        }
        io.sleep(work_ms).await;
        send(io, "DECR inside").await?;
        send(io, "DEL lock").await.map(drop)
    };
    Model::new("lock")
        .tasks("task", 2, task)
        .invariant("mutual exclusion", |facts| read_integer(facts, "inside") <= 1)
}

#[test]
fn a_lock_must_outlast_the_sleep_under_it() {
    assert!(assert_violated(&build_lock_model(1000, 0, 3000), Faults::NONE, 0).contains("lock runs out"));
    assert_proved(&build_lock_model(3000, 0, 1000), Faults::NONE, 0);
}

#[test]
fn latencies_add_up_to_the_millisecond() {
    // The 12 requests up to DECR take at most 240 ms. A TTL of 240 lasts through its 240th millisecond.
    let build_model = |ttl_ms| {
        let task = async move |io: &Io| {
            acquire_lock(io, ttl_ms).await;
            for _ in 0..11 {
                send(io, "PING").await?;
            }
            if send(io, "DEL lock").await?.as_int() == Some(0) {
                io.note("lost", 1).await;
            }
            Ok(())
        };
        forbid_note(Model::new("latency").tasks("task", 1, task), "lost")
    };
    assert_counterexample(&build_model(239), Faults::NONE, 0);
    assert_proved(&build_model(240), Faults::NONE, 0);
    assert_violated(&build_lock_model(200, 40, 0), Faults::NONE, 0);
}

#[test]
fn a_pause_of_any_length_is_covered() {
    // Only a pause that ends between the two expiries, which are 3 ms apart, is observed.
    let observer = async |io: &Io| {
        if send(io, "EXISTS first second second").await?.as_int() == Some(2) {
            io.note("between", 1).await;
        }
        Ok(())
    };
    let build_model = |second_ttl_ms: u64| {
        let model = Model::new("window").redis(&[&"SET", &"first", &1, &"PX", &50_000]);
        forbid_note(
            model.redis(&[&"SET", &"second", &1, &"PX", &second_ttl_ms]).tasks("observer", 1, observer),
            "between",
        )
    };
    assert!(assert_counterexample(&build_model(50_003), FaultKind::Pause, 1).contains("stalls for"));
    assert_proved(&build_model(50_003), Faults::NONE, 0);
    assert_proved(&build_model(50_000), FaultKind::Pause, 1);
    assert_proved(&build_model(49_997), FaultKind::Pause, 1);
}

#[test]
fn a_renewed_lease_expires_only_if_the_renewal_is_late() {
    static RENEW: Script = Script::new(
        "if redis.call('SET', 'leader', ARGV[1], 'NX', 'PX', 4000) then redis.call('SADD', 'leaders', ARGV[1])
        elseif redis.call('GET', 'leader') == ARGV[1] then redis.call('PEXPIRE', 'leader', 4000) end",
    );
    let build_model = |interval_ms| {
        let iteration = async move |io: &Io| {
            RENEW.eval(io, &[], &[&io.name()]).await?;
            io.sleep(interval_ms).await;
            Ok(())
        };
        Model::new("lease")
            .workers("node", 2, iteration)
            .run_for(60_000)
            .invariant("one leader", |facts| facts.redis(&[&"SCARD", &"leaders"]).as_int().unwrap() <= 1)
    };
    assert_proved(&build_model(3900), Faults::NONE, 0);
    assert_violated(&build_model(4100), Faults::NONE, 0);
    assert_violated(&build_model(1000), FaultKind::Pause, 1);
}

#[test]
fn a_rule_can_read_a_ttl() {
    let build_model = |commands| {
        add_commands(Model::new("ttl"), "login", commands)
            .invariant("short", |facts| facts.redis(&[&"TTL", &"session"]).as_int().unwrap() <= 60)
    };
    assert_violated(&build_model(&["SET session 1 EX 60", "EXPIRE session 60000"]), Faults::NONE, 0);
    assert_proved(&build_model(&["SET session 1 EX 60", "PEXPIRE session 60000"]), Faults::ALL, 1);
}

#[test]
fn a_worker_can_keep_a_lease_by_its_own_clock() {
    let build_model = |work_ms| {
        let task = async move |io: &Io| {
            let now = io.now() as i64;
            let take_lease = JOBS.update(1).set(LOCKED_UNTIL, now + 20_000).only_if(LOCKED_UNTIL.below(now));
            if io.sql(take_lease).await?.matched() {
                io.sleep(work_ms).await;
                io.note("charged", 1).await;
                io.sql(JOBS.delete(1)).await?;
            }
            Ok(())
        };
        let late_task = async move |io: &Io| {
            io.sleep(30_000).await;
            task(io).await
        };
        let model =
            Model::new("lease").rows(&JOBS, [(1, [0])]).tasks("early", 1, task).tasks("late", 1, late_task);
        model.invariant("one charge", |facts| facts.notes("charged").len() <= 1)
    };
    let report = assert_proved(&build_model(100), Faults::NONE, 0);
    assert!(
        report.proof.unwrap().assumptions.iter().any(|assumption| assumption.contains("times are sampled"))
    );
    assert_violated(&build_model(60_000), Faults::NONE, 0);
    assert_violated(&build_model(100), FaultKind::Pause, 1);
}

#[test]
fn a_script_or_a_rule_can_read_the_clock() {
    static ELAPSED: Script = Script::new(
        "local time = redis.call('TIME') local now = time[1] * 1000 + math.floor(time[2] / 1000)
        return now - (redis.call('SET', 'last', now, 'GET') or now)",
    );
    let build_model = |sleep_ms| {
        Model::new("clock").tasks("task", 1, async move |io: &Io| {
            for _ in 0..2 {
                io.note("elapsed", ELAPSED.eval(io, &[], &[]).await?.as_int().unwrap()).await;
                io.sleep(sleep_ms).await;
            }
            Ok(())
        })
    };
    let by_script = |sleep_ms| {
        build_model(sleep_ms)
            .invariant("soon", |facts| facts.notes("elapsed").iter().all(|note| note.value < 1000))
    };
    assert_violated(&by_script(2000), Faults::NONE, 0);
    assert_proved(&by_script(500), Faults::NONE, 0);

    let by_rule = |sleep_ms| {
        let task = async move |io: &Io| {
            io.note("tick", 0).await;
            io.sleep(sleep_ms).await;
            io.note("tick", 0).await;
            Ok(())
        };
        Model::new("notes").tasks("task", 1, task).invariant("soon", |facts| {
            facts.notes("tick").windows(2).all(|pair| pair[1].at_ms - pair[0].at_ms < 1000)
        })
    };
    assert_violated(&by_rule(2000), Faults::NONE, 0);
    assert_proved(&by_rule(500), Faults::NONE, 0);
}

#[test]
fn each_claim_has_its_own_idle_time() {
    let build_model = |min_idle_ms: u64| {
        let task = async move |io: &Io| {
            send(io, "XREADGROUP GROUP group first STREAMS jobs >").await?;
            io.sleep(3000).await;
            for min_idle_ms in [60_000, min_idle_ms] {
                let reply = send(io, &format!("XAUTOCLAIM jobs group second {min_idle_ms} 0")).await?;
                if !reply.as_array().unwrap()[1].as_array().unwrap().is_empty() {
                    io.note("claimed", 1).await;
                }
            }
            Ok(())
        };
        let model = Model::new("claims")
            .redis(&[&"XGROUP", &"CREATE", &"jobs", &"group", &"0", &"MKSTREAM"])
            .redis(&[&"XADD", &"jobs", &"1-1", &"job", &1]);
        forbid_note(model.tasks("task", 1, task), "claimed")
    };
    assert_violated(&build_model(2000), Faults::NONE, 0);
    assert_proved(&build_model(5000), Faults::NONE, 0);
}

#[test]
fn claims_with_one_idle_time_need_no_concrete_time() {
    let build_model = |work_ms| {
        let iteration = async move |io: &Io| {
            let reply = send(io, &format!("XAUTOCLAIM jobs group {} 5000 0", io.name())).await?;
            if !reply.as_array().unwrap()[1].as_array().unwrap().is_empty() {
                io.sleep(work_ms).await;
                send(io, "INCR charges").await?;
                send(io, "XACK jobs group 1-1").await?;
            }
            io.sleep(1000).await;
            Ok(())
        };
        Model::new("reclaim")
            .redis(&[&"XGROUP", &"CREATE", &"jobs", &"group", &"0", &"MKSTREAM"])
            .redis(&[&"XADD", &"jobs", &"1-1", &"job", &1])
            .redis(&[&"XREADGROUP", &"GROUP", &"group", &"crashed", &"STREAMS", &"jobs", &">"])
            .workers("worker", 2, iteration)
            .run_for(30_000)
            .eventually("charged", |facts| read_integer(facts, "charges") >= 1)
    };
    let once = |work_ms| build_model(work_ms).invariant("once", |facts| read_integer(facts, "charges") <= 1);
    assert_proved(&once(4959), Faults::NONE, 0);
    assert_counterexample(&once(4960), Faults::NONE, 0);
    assert_violated(&once(100), FaultKind::Crash, 1);
    let report = assert_proved(&build_model(100), [FaultKind::Crash, FaultKind::Pause], 1);
    assert!(!report.proof.unwrap().to_string().contains("sampled"));
}

#[test]
fn a_lock_wait_times_out_behind_a_long_transaction() {
    let build_model = |work_ms| {
        let task = async move |io: &Io| {
            io.sql(Statement::Begin).await?;
            if io.sql(JOBS.lock(1)).await == Err(SqlError::LockWaitTimeout.into()) {
                io.note("timeout", 1).await;
            }
            io.sleep(work_ms).await;
            io.sql(Statement::Commit).await.map(drop)
        };
        forbid_note(Model::new("wait").rows(&JOBS, [(1, [0])]).tasks("task", 2, task), "timeout")
    };
    assert_violated(&build_model(60_000), Faults::NONE, 0);
    assert_proved(&build_model(40_000), Faults::NONE, 0);
    assert_proved(
        &build_model(60_000).abort_idle_transactions(30_000).patience(300_000).run_for(100_000),
        Faults::NONE,
        0,
    );
}

#[test]
fn the_expiry_of_a_field_is_an_event() {
    let build_model = |sleep_ms| {
        let task = async move |io: &Io| {
            send(io, "HPEXPIRE hash 1000 FIELDS 1 a").await?;
            io.sleep(sleep_ms).await;
            Ok(())
        };
        Model::new("field")
            .redis(&[&"HSET", &"hash", &"a", &1, &"b", &1])
            .tasks("task", 1, task)
            .invariant("kept", |facts| facts.redis(&[&"HLEN", &"hash"]) == Value::Int(2))
    };
    assert_violated(&build_model(2000), Faults::NONE, 0);
    assert_proved(&build_model(500), Faults::NONE, 0);
}

#[test]
fn eventually_is_judged_at_the_horizon() {
    let build_model = |refreshes: bool, duration_ms| {
        let iteration = async move |io: &Io| {
            if send(io, "EXISTS lock").await?.as_int() == Some(0) {
                send(io, "SET done 1").await?;
            } else if refreshes {
                send(io, "EXPIRE lock 20").await?;
            }
            io.sleep(3000).await;
            Ok(())
        };
        Model::new("horizon")
            .redis(&[&"SET", &"lock", &1, &"EX", &20])
            .workers("worker", 1, iteration)
            .run_for(duration_ms)
            .eventually("done", |facts| read_integer(facts, "done") == 1)
    };
    assert_proved(&build_model(false, 30_000), Faults::NONE, 0);
    assert_violated(&build_model(true, 30_000), Faults::NONE, 0);
    assert_violated(&build_model(false, 15_000), Faults::NONE, 0);
}

#[test]
fn a_rule_that_becomes_false_again_is_judged_at_the_horizon() {
    let build_model = |reads_clock: bool, duration_ms| {
        let iteration = async move |io: &Io| {
            let _ = reads_clock.then(|| io.now());
            io.sleep(10_000).await;
            send(io, "SET busy 1 PX 5000").await.map(drop)
        };
        let model = Model::new("periodic").workers("worker", 1, iteration).run_for(duration_ms);
        model.eventually("idle", |facts| read_integer(facts, "busy") == 0)
    };
    for reads_clock in [false, true] {
        assert_violated(&build_model(reads_clock, 32_000), Faults::NONE, 0);
        assert_proved(&build_model(reads_clock, 37_000), Faults::NONE, 0);
    }
}

#[test]
fn a_late_worker_reads_the_current_time() {
    let task = async |io: &Io| {
        io.redis(&[&"SET", &"lock", &1, &"PXAT", &(io.now() + 500)]).await?;
        if send(io, "EXISTS lock").await?.as_int() == Some(0) {
            io.note("lost", 1).await;
        }
        Ok(())
    };
    let model = forbid_note(Model::new("start").tasks("task", 1, task), "lost");
    assert_proved(&model, Faults::NONE, 0);
    let slow_producer = async |io: &Io, _| {
        io.sleep(3000).await;
        Ok(())
    };
    assert_proved(&model.producers("producer", 1, 1, slow_producer).inputs_first(), Faults::NONE, 0);
}

#[test]
fn a_random_sleep_can_take_any_time_in_its_range() {
    for reads_clock in [false, true] {
        let build_model = |high_ms| {
            let task = async move |io: &Io| {
                send(io, "SET lock 1 PX 3000").await?;
                io.sleep_between(100, high_ms).await;
                let _ = reads_clock.then(|| io.now());
                if send(io, "EXISTS lock").await?.as_int() == Some(0) {
                    io.note("lost", 1).await;
                }
                Ok(())
            };
            forbid_note(Model::new("jitter").tasks("task", 1, task), "lost")
        };
        assert_violated(&build_model(4000), Faults::NONE, 0);
        assert_proved(&build_model(2900), Faults::NONE, 0);
    }
}

#[test]
fn a_violation_too_deep_for_the_search_is_found_by_its_random_runs() {
    let iteration = async |io: &Io| {
        send(io, "INCR count").await?;
        io.sleep(10).await;
        Ok(())
    };
    let model = Model::new("deep").workers("worker", 4, iteration).run_for(5000);
    let model = model.invariant("small", |facts| read_integer(facts, "count") < 500);
    assert_eq!(Proof::new(Faults::NONE, 0).run(&model).findings[0].kind, "small");
}
