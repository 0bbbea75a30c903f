//! What can go wrong for a worker, in both searches.

use futures_util::future::{Either, join, join_all, select};
use redouble_sim::sql::{Column, SqlError, Statement, Table};
use redouble_sim::{Abstraction, Client, FaultKind, Faults, Io, Model, Result, Value};

use crate::support::*;

static ACCOUNTS: Table = Table::new("accounts", &["balance"]);
const BALANCE: Column = Column(0);

fn with_both_searches(model: Model) -> [Model; 2] {
    [model.clone(), model.assume(Abstraction::Untimed)]
}

#[test]
fn a_crash_can_separate_a_reply_from_a_note_and_two_notes() {
    let task = async |io: &Io| {
        if send(io, "SETNX started 1").await?.as_int() == Some(1) {
            io.note("step", 1).await;
            io.note("step", 2).await;
        }
        Ok(())
    };
    for note_count in [0, 1] {
        let model = Model::new("notes").tasks("task", 1, task).eventually("not cut short", move |facts| {
            read_integer(facts, "started") == 0 || facts.notes("step").len() != note_count
        });
        for model in with_both_searches(model) {
            assert_violated(&model, FaultKind::Crash, 1);
            assert_proved(&model, Faults::NONE, 0);
        }
    }
}

#[test]
fn a_charge_without_an_idempotency_key_is_repeated() {
    let task = async |io: &Io| {
        io.retry(100, async || io.call_service("charge", 7).await).await;
        Ok(())
    };
    let model = Model::new("provider").tasks("task", 1, task);
    for model in with_both_searches(model) {
        let without_key = model.clone().invariant("one charge", |facts| facts.notes("charge").len() <= 1);
        for kind in [FaultKind::Crash, FaultKind::LostReply, FaultKind::Partition, FaultKind::Delay] {
            assert_violated(&without_key, kind, 1);
        }
        assert_proved(&without_key, [FaultKind::Pause, FaultKind::Failover, FaultKind::Term], 2);
        let with_key =
            model.eventually("charged", |facts| facts.notes("charge").iter().any(|note| note.value == 7));
        assert_proved(&with_key, Faults::ALL, 2);
    }
}

#[test]
fn a_request_can_take_effect_after_its_client_has_timed_out() {
    let redis_task = async |io: &Io| {
        if send(io, "INCR count").await.is_err() && send(io, "EXISTS count").await? == Value::Int(0) {
            send(io, "INCR count").await?;
        }
        Ok(())
    };
    let sql_task = async |io: &Io| {
        let increment = ACCOUNTS.update(1).add(BALANCE, 1);
        if io.sql(increment).await.is_err() && io.sql(ACCOUNTS.select(1)).await?.row().unwrap()[BALANCE] == 0
        {
            io.sql(increment).await?;
        }
        Ok(())
    };
    let model = Model::new("check, then retry").rows(&ACCOUNTS, [(1, [0])]).invariant("once", |facts| {
        read_integer(facts, "count") + facts.row(&ACCOUNTS, 1).unwrap()[BALANCE] <= 1
    });
    let models = [model.clone().tasks("task", 1, redis_task), model.tasks("task", 1, sql_task)];
    for model in models.into_iter().flat_map(|model| with_both_searches(model.disable_resend())) {
        assert!(assert_violated(&model, FaultKind::Delay, 1).contains("late, on the old connection"));
        assert_eq!(run_proof(&model, FaultKind::LostReply, 1).verdict, redouble_sim::report::Verdict::Proved);
    }
}

/// Locks the row of account 1, and sleeps before it commits.
async fn hold_row(io: &Io, duration_ms: u64) -> Result {
    io.sql(Statement::Begin).await?;
    io.sql(ACCOUNTS.lock(1)).await?;
    send(io, "RPUSH locked 1").await?;
    io.sleep(duration_ms).await;
    io.sql(Statement::Commit).await.map(drop)
}

#[test]
fn the_database_commits_a_waiting_statement_after_its_client_has_crashed() {
    let debit = async |io: &Io| {
        send(io, "BLPOP locked 10").await?;
        if send(io, "SETNX started 1").await? == Value::Int(1) {
            io.sql(ACCOUNTS.update(1).add(BALANCE, -1)).await?;
        } else if io.sql(ACCOUNTS.select(1)).await?.row().unwrap()[BALANCE] == 0 {
            io.note("not debited", 1).await;
        }
        Ok(())
    };
    let model = Model::new("waiting debit")
        .rows(&ACCOUNTS, [(1, [0])])
        .tasks("holder", 1, async |io: &Io| hold_row(io, 30_000).await)
        .tasks("debtor", 1, debit)
        .invariant("final", |facts| {
            facts.notes("not debited").is_empty() || facts.row(&ACCOUNTS, 1).unwrap()[BALANCE] == 0
        });
    for model in with_both_searches(model) {
        assert_violated(&model, FaultKind::Crash, 1);
    }
}

#[test]
fn a_partitioned_clients_row_locks_stay_until_the_database_detects_it() {
    let waiter = async |io: &Io| {
        if io.sql(ACCOUNTS.lock(1)).await == Err(SqlError::LockWaitTimeout.into()) {
            io.note("timeout", 1).await;
        }
        Ok(())
    };
    let late_waiter = async move |io: &Io| {
        send(io, "BLPOP locked 10").await?;
        waiter(io).await
    };
    let model = Model::new("lingering locks")
        .rows(&ACCOUNTS, [(1, [0])])
        .tasks("holder", 1, async |io: &Io| hold_row(io, 100).await)
        .tasks("waiter", 1, late_waiter);
    let model = forbid_note(model, "timeout");
    assert_proved(&model.clone().abort_idle_transactions(10_000), FaultKind::Partition, 1);
    for model in with_both_searches(model) {
        assert_counterexample(&model, FaultKind::Partition, 1);
        assert_proved(&model, FaultKind::Crash, 1);
    }
}

#[test]
fn a_client_sends_a_whole_transaction_again_after_a_lost_reply() {
    let task = async |io: &Io| {
        let _ = async {
            for command in ["MULTI", "INCR first", "INCR second", "EXEC"] {
                send(io, command).await?;
            }
            Result::<()>::Ok(())
        }
        .await;
        Ok(())
    };
    let model = Model::new("pipeline").tasks("task", 1, task);
    let atomic = model
        .clone()
        .invariant("atomic", |facts| read_integer(facts, "first") == read_integer(facts, "second"));
    assert_proved(&atomic, FaultKind::LostReply, 2);
    let once = model.invariant("once", |facts| read_integer(facts, "first") <= 1);
    assert_violated(&once, FaultKind::LostReply, 1);
    assert_proved(&once.clone().disable_resend(), FaultKind::LostReply, 2);
    assert_incomplete(&run_proof(&once.assume(Abstraction::Untimed), FaultKind::LostReply, 1), "MULTI");
}

#[test]
fn a_client_that_reconnects_forgets_its_watch() {
    let task = async |io: &Io| {
        send(io, "WATCH owner").await?;
        if send(io, "GET owner").await?.is_null() {
            send(io, "MULTI").await?;
            send(io, &format!("SET owner {}", io.name())).await?;
            if !send(io, "EXEC").await?.is_null() {
                io.note("won", 1).await;
            }
        }
        Ok(())
    };
    let model = Model::new("watch")
        .tasks("task", 2, task)
        .invariant("one winner", |facts| facts.notes("won").len() <= 1);
    assert_violated(&model, FaultKind::LostReply, 1);
    assert_proved(&model.disable_resend(), FaultKind::LostReply, 2);
}

#[test]
fn a_timeout_fires_only_if_the_request_is_slower() {
    let build_model = |command: &'static str| {
        let task = async move |io: &Io| {
            if let Either::Left(_) = select(Box::pin(io.sleep(1000)), Box::pin(send(io, command))).await {
                io.note("timeout", 1).await;
            }
            Ok(())
        };
        forbid_note(Model::new("select").tasks("task", 1, task), "timeout")
    };
    assert_proved(&build_model("PING"), Faults::NONE, 0);
    assert_proved(&build_model("BLPOP empty 0.5"), Faults::NONE, 0);
    assert_violated(&build_model("BLPOP empty 2"), Faults::NONE, 0);
    assert_violated(&build_model("PING"), FaultKind::Delay, 1);
    let untimed = build_model("PING").assume(Abstraction::Untimed);
    assert_incomplete(&run_proof(&untimed, Faults::NONE, 0), "several operations in flight");
}

#[test]
fn a_request_takes_effect_after_its_future_is_dropped() {
    let task = async |io: &Io| {
        io.timeout(0, send(io, "SET key 1")).await;
        Ok(())
    };
    let model = Model::new("dropped")
        .tasks("task", 1, task)
        .eventually("set", |facts| read_integer(facts, "key") == 1);
    assert_proved(&model, Faults::NONE, 0);
}

#[test]
fn joined_requests_are_ordered_on_one_connection_and_not_across_servers() {
    let pipeline = async |io: &Io| {
        let replies = join_all((0..40).map(|_| send(io, "INCR count"))).await;
        assert!(replies.into_iter().map(|reply| reply.unwrap().as_int().unwrap()).eq(1..=40));
        Ok(())
    };
    assert_proved(&Model::new("pipeline").tasks("task", 1, pipeline), Faults::NONE, 0);

    let two_servers = async |io: &Io| {
        let (reply, rows) = join(send(io, "INCR count"), io.sql(ACCOUNTS.update(1).add(BALANCE, 1))).await;
        reply.and(rows).map(drop)
    };
    for sign in [1, -1] {
        let model = Model::new("join").rows(&ACCOUNTS, [(1, [0])]).tasks("task", 1, two_servers).invariant(
            "order",
            move |facts| {
                sign * (read_integer(facts, "count") - facts.row(&ACCOUNTS, 1).unwrap()[BALANCE]) >= 0
            },
        );
        assert_violated(&model, Faults::NONE, 0);
    }
}

#[test]
fn a_heartbeat_runs_beside_its_job_and_is_paused_with_it() {
    let build_model = |interval_ms| {
        let task = async move |io: &Io| {
            send(io, "SET lock 1 PX 1000").await?;
            let heartbeat = async {
                while send(io, "PEXPIRE lock 1000").await == Ok(Value::Int(1)) {
                    io.sleep(interval_ms).await;
                }
                io.note("lost", 1).await;
            };
            io.timeout(3000, heartbeat).await;
            Ok(())
        };
        forbid_note(Model::new("heartbeat").tasks("task", 1, task), "lost")
    };
    assert_proved(&build_model(500), Faults::NONE, 0);
    assert_violated(&build_model(1500), Faults::NONE, 0);
    assert_violated(&build_model(500), FaultKind::Pause, 1);
}
