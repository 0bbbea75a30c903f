//! Users' own workers: what the simulator does for them, and what it catches.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use proptest::test_runner::{Config, TestError, TestRunner};
use redouble_sim::report::{Report, Verdict};
use redouble_sim::{
    Client, Facts, FaultKind, Faults, Io, Model, Proof, Result, Simulation, replay, strategy,
};

async fn racy_increment(io: &Io) -> Result {
    let seen = io.redis(&[&"GET", &"n"]).await?.as_int().unwrap_or(0);
    io.redis(&[&"SET", &"n", &(seen + 1)]).await?;
    io.note("counted", 1).await;
    Ok(())
}

async fn watched_increment(io: &Io) -> Result {
    let attempt = async || {
        io.redis(&[&"WATCH", &"n"]).await?;
        let seen = io.redis(&[&"GET", &"n"]).await?.as_int().unwrap_or(0);
        io.redis(&[&"MULTI"]).await?;
        io.redis(&[&"SET", &"n", &(seen + 1)]).await?;
        let reply = io.redis(&[&"EXEC"]).await?;
        if reply.is_null() { Err(redouble_sim::Error::unexpected(&reply)) } else { Ok(()) }
    };
    io.retry(10, attempt).await;
    io.note("counted", 1).await;
    Ok(())
}

fn counter(tasks: usize, task: impl AsyncFn(&Io) -> Result + Clone + Send + Sync + 'static) -> Model {
    Model::new("counter").tasks("task", tasks, task).invariant("no update is lost", |facts| {
        facts.redis(&[&"GET", &"n"]).as_int().unwrap_or(0) >= facts.notes("counted").len() as i64
    })
}

fn one_task(task: impl AsyncFn(&Io) -> Result + Clone + Send + Sync + 'static) -> Model {
    Model::new("test").tasks("task", 1, task)
}

fn only_finding(report: &Report) -> (&str, &str) {
    assert_eq!(report.findings.len(), 1, "{report:?}");
    (&report.findings[0].kind, &report.findings[0].example.as_ref().unwrap().story.detail)
}

fn panic_text(action: impl FnOnce() -> Report) -> String {
    *catch_unwind(AssertUnwindSafe(action)).unwrap_err().downcast::<String>().unwrap()
}

fn build_small_simulation(faults: impl Into<Faults>) -> Simulation {
    Simulation { shrink_budget: Some(5000), ..Simulation::new(faults).runs(50) }
}

#[test]
fn a_failing_check_prints_the_shrunk_story_and_its_seed() {
    let text =
        panic_text(|| build_small_simulation(Faults::NONE).seed(40).check(&counter(6, racy_increment)));
    assert!(text.contains(".seed(40).runs(1)") && text.contains("no update is lost"), "{text}");
    assert!(text.contains("task-2") && !text.contains("task-3"), "{text}");
}

#[test]
fn a_shrunk_trace_replays_on_the_full_model() {
    let model = counter(6, racy_increment);
    let trace = build_small_simulation(Faults::NONE).run(&model).findings.remove(0).example.unwrap();
    assert_eq!(replay(&model, &trace).unwrap(), trace.story);
    assert!(replay(&one_task(racy_increment), &trace).is_err());
}

#[test]
fn watch_and_multi_are_safe_until_a_failover() {
    let (model, others) = (
        counter(3, watched_increment).disable_resend(),
        "crash,pause,lost-reply,partition".parse::<Faults>().unwrap(),
    );
    build_small_simulation(others).runs(300).check(&model);
    Proof::new(others, 1).check(&model);
    assert_eq!(build_small_simulation(FaultKind::Failover).run(&model).verdict, Verdict::Violated);
    assert_eq!(Proof::new(FaultKind::Failover, 1).run(&model).verdict, Verdict::Violated);
    assert_eq!(Proof::new(Faults::NONE, 0).run(&counter(3, racy_increment)).findings[0].steps, 4);
}

#[test]
fn an_expiry_can_break_a_rule_or_settle_a_debt() {
    let model = one_task(async |io: &Io| {
        io.sleep(3000).await;
        io.redis(&[&"PING"]).await.map(drop)
    })
    .redis(&[&"SET", &"lease", &1, &"PX", &1000]);
    let exists = |facts: &mut Facts| !facts.redis(&[&"GET", &"lease"]).is_null();
    let (kept, freed) =
        (model.clone().invariant("kept", exists), model.eventually("freed", move |facts| !exists(facts)));
    assert_eq!(only_finding(&build_small_simulation(Faults::NONE).run(&kept)).0, "kept");
    assert_eq!(only_finding(&Proof::new(Faults::NONE, 0).run(&kept)).0, "kept");
    build_small_simulation(Faults::NONE).check(&freed);
    Proof::new(Faults::NONE, 0).check(&freed);
}

#[test]
fn a_workers_panic_is_a_finding() {
    let model = one_task(async |io: &Io| {
        assert!(io.random(4).await < 3, "drew a three");
        Ok(())
    });
    for report in [build_small_simulation(Faults::NONE).run(&model), Proof::new(Faults::NONE, 0).run(&model)]
    {
        let (kind, detail) = only_finding(&report);
        assert!(
            kind == "panic" && detail.contains("drew a three") && detail.contains("library.rs"),
            "{detail}"
        );
    }
}

#[test]
fn runs_that_never_end_are_stopped_and_reported() {
    let polls = one_task(async |io: &Io| {
        while io.redis(&[&"GET", &"go"]).await?.is_null() {
            io.sleep(30_000).await;
        }
        Ok(())
    });
    let blocks = one_task(async |io: &Io| io.redis(&[&"BLPOP", &"nothing", &0]).await.map(drop));
    let awaits_a_stranger = one_task(async |_: &Io| std::future::pending().await);
    let never_yields = one_task(async |io: &Io| {
        while !io.stopping().await {}
        Ok(())
    });
    for model in [&polls, &blocks, &awaits_a_stranger, &never_yields] {
        assert_eq!(
            only_finding(
                &Simulation { shrink_budget: Some(0), ..build_small_simulation(Faults::NONE).runs(2) }
                    .run(model)
            )
            .0,
            "never-ends"
        );
    }
    build_small_simulation(Faults::NONE).check(&polls.clone().run_for(90_000));
    for model in [&polls, &blocks, &awaits_a_stranger] {
        assert_eq!(only_finding(&crate::support::run_proof(model, Faults::NONE, 0)).0, "never-ends");
    }
    Proof::new(Faults::NONE, 0).check(&polls.run_for(90_000));
}

#[test]
fn a_worker_that_spins_fails_the_check() {
    static RELEASED: AtomicBool = AtomicBool::new(false);
    let model = one_task(async |_: &Io| {
        while !RELEASED.load(Relaxed) {
            std::thread::yield_now();
        }
        Ok(())
    });
    let text = panic_text(|| {
        Simulation { hang_timeout: Duration::from_millis(20), ..build_small_simulation(Faults::NONE) }
            .check(&model)
    });
    RELEASED.store(true, Relaxed);
    assert!(text.starts_with("never-ends"), "{text}");
}

#[test]
fn outside_state_is_caught() {
    static CALLS: AtomicU64 = AtomicU64::new(0);
    let model =
        one_task(async |io: &Io| io.redis(&[&"SET", &"id", &CALLS.fetch_add(1, Relaxed)]).await.map(drop));
    let report = build_small_simulation(Faults::NONE).run(&model);
    let (kind, detail) = only_finding(&report);
    assert!(kind == "nondeterminism" && detail.contains("step 1 was first SET id"), "{detail}");
    assert_eq!(Proof::new(Faults::NONE, 0).run(&model).verdict, Verdict::Incomplete);
}

#[test]
fn a_subscriber_hears_what_is_published() {
    let listen = async |io: &Io| {
        io.redis(&[&"SUBSCRIBE", &"news"]).await?;
        let message = io.message().await?;
        io.note("heard", message.as_array().and_then(|parts| parts[2].as_int()).unwrap_or(0)).await;
        Ok(())
    };
    let announce = async |io: &Io| {
        io.sleep(9000).await;
        io.redis(&[&"PUBLISH", &"news", &7]).await.map(drop)
    };
    let model = one_task(listen)
        .tasks("announcer", 1, announce)
        .eventually("it is heard", |facts| facts.notes("heard").iter().any(|note| note.value == 7));
    build_small_simulation(Faults::NONE).check(&model);
    assert_eq!(
        only_finding(&build_small_simulation(FaultKind::Pause).runs(200).run(&model)).0,
        "it is heard"
    );
    Proof::new(Faults::NONE, 0).check(&model);
    assert_eq!(only_finding(&Proof::new(FaultKind::Pause, 1).run(&model)).0, "it is heard");
}

#[test]
fn a_master_that_leaves_on_sigterm_takes_its_children_with_it() {
    let model = |waits: bool| {
        let master = async move |io: &Io| {
            if !io.redis(&[&"BLPOP", &"jobs", &1]).await?.is_null() {
                io.job(1).await;
                io.fork("").await;
            }
            if waits && io.stopping().await {
                io.wait_for_children(0).await;
            }
            Ok(())
        };
        let child = async |io: &Io, _: &str| {
            io.sleep(500).await;
            io.redis(&[&"SET", &"done", &1]).await.map(drop)
        };
        Model::new("term")
            .redis(&[&"RPUSH", &"jobs", &"one"])
            .workers("master", 1, master)
            .children(1, child)
            .eventually("the job is done", |facts| !facts.redis(&[&"GET", &"done"]).is_null())
            .run_for(20_000)
    };
    build_small_simulation(FaultKind::Term).check(&model(true));
    Proof::new(FaultKind::Term, 1).check(&model(true));
    assert_eq!(build_small_simulation(FaultKind::Term).run(&model(false)).verdict, Verdict::Violated);
    assert_eq!(Proof::new(FaultKind::Term, 1).run(&model(false)).verdict, Verdict::Violated);
}

#[test]
fn proptest_shrinks_the_input_and_the_schedule_together() {
    let deposit =
        |amount: i64| async move |io: &Io| io.redis(&[&"INCRBY", &"balance", &amount]).await.map(drop);
    let config = Config { failure_persistence: None, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRunner::deterministic().new_rng());
    let result = runner.run(&(1..100i64, strategy::schedule(Faults::ALL)), |(amount, schedule)| {
        let model = Model::new("deposit").tasks("client", 1, deposit(amount));
        Ok(model
            .invariant("under 100", |facts| facts.redis(&[&"GET", &"balance"]).as_int().unwrap_or(0) < 100)
            .run(&schedule)?)
    });
    let Err(TestError::Fail(story, (amount, schedule))) = result else { panic!("{result:?}") };
    assert_eq!((amount, schedule.faults.len()), (50, 1), "{story}");
}
