//! One exact clock for the server and the workers. A run that really waited would reach its `timeout`.

use std::net::UdpSocket;
use std::thread;
use std::time::Duration;

use crate::{Project, assert_contains, get_count};

const ONE_RUN: &str = "--faults none --runs 1";

#[test]
fn sleeps_expiry_and_the_time_of_day_move_together() {
    let worker = "start=$(date +%s); ./r SET lease x EX 400; sleep 399; ./r GET lease || exit
        sleep 2; ./r GET lease || ./r SET slept $(($(date +%s) - start))";
    Project::new("check = 'test $(./r GET slept) = 401'", worker, 1).hunt(ONE_RUN, 0);
}

#[test]
fn every_way_of_waiting_follows_the_clock_in_a_static_program_with_no_environment() {
    let mechanisms = "nanosleep poll select epoll alarm setitimer sigtimedwait spin timerfd timer_create semaphore socket threads";
    for mechanism in mechanisms.split(' ') {
        let worker = format!(
            "./r SET early x EX 99; ./r SET late x EX 101; seconds=$(env -i REDIS_PORT=$REDIS_PORT ./wait {mechanism})
            ./r GET late && ! ./r GET early && ./r SET {mechanism} $seconds"
        );
        Project::new(&format!("check = 'test $(./r GET {mechanism}) = 100'"), &worker, 1)
            .with_program("wait")
            .hunt(ONE_RUN, 0);
    }
}

#[test]
fn the_timeout_command_follows_the_clock() {
    let worker = "timeout 200 sleep 300; ./r SET status $?";
    Project::new("check = 'test $(./r GET status) = 124'", worker, 1).hunt(ONE_RUN, 0);
}

#[test]
fn a_lease_by_the_workers_own_clock_expires_in_a_pause() {
    let top = "setup = './r SET sum 0'\ncheck = 'test $(./r GET sum) = 2'";
    let project = Project::new(top, "./worker own-lease", 2).with_program("worker");
    project.hunt("--faults none --runs 10", 0);
    assert_contains(&project.find_story("--faults pause"), &["pause: stalls", "DEL lease"]);
}

#[test]
fn no_poll_is_skipped() {
    let project =
        Project::new("check = './r GET recovered'", "./worker counts-polls", 1).with_program("worker");
    assert_eq!(project.hunt(ONE_RUN, 0)["round_trips"], 3001);
}

#[test]
fn writes_take_no_time() {
    let worker = "./r SET lease x PX 50; for member in $(seq 300); do ./r SADD seen $member; done; ./r GET lease && ./r SET held 1";
    Project::new("check = './r GET held'", worker, 1).hunt(ONE_RUN, 0);
}

#[test]
fn no_timer_fires_late_however_fast_the_worker_polls() {
    let project = Project::new("check = '! ./r GET late'\nsettle = '20s'", "bash worker.sh", 1);
    let worker = "exec 3<>/dev/tcp/127.0.0.1/$REDIS_PORT; ./r INCR started; last=${EPOCHREALTIME/./}
        while :; do read -t 0.005 <&3; now=${EPOCHREALTIME/./}; ((now - last < 8000)) || ./r SET late 1; last=$now; done";
    project.write("worker.sh", worker);
    project.hunt(ONE_RUN, 0);
}

#[test]
fn time_passes_for_a_worker_that_polls_with_no_request_and_no_sleep() {
    let worker = "./r INCR started; sleep 5 | bash -c 'until read -t 0; do :; done'; ./r SET ended 1";
    Project::new("check = './r GET ended'", worker, 1).hunt(ONE_RUN, 0);
}

#[test]
fn time_passes_for_a_worker_that_never_sleeps() {
    let top = "setup = './r SET lease x EX 30'\ncheck = './r GET freed'";
    Project::new(top, "./worker spin; ./r SET freed 1", 1).with_program("worker").hunt(ONE_RUN, 0);
}

#[test]
fn a_client_that_times_out_on_an_empty_queue_is_in_no_crash_loop() {
    let worker = "./r SET started 1; ./r BLPOP jobs 0 & sleep 5; kill $! && wait; exit 1";
    let report = Project::new("check = 'true'", worker, 1).hunt(ONE_RUN, 0);
    assert!((6..30).contains(&get_count(&report, "restart")), "{report}");
}

#[test]
fn no_two_workers_read_the_same_microsecond() {
    let project = Project::new(
        "check = 'test $(./r SCARD ids) = 18'",
        "for read in 1 2; do ./r SADD ids $(date +%s%6N); done",
        9,
    );
    project.hunt("--faults none --runs 3", 0);
}

#[test]
fn the_start_time_follows_from_the_seed() {
    let project = Project::new("check = 'echo time: $(./r GET now); false'", "./r SET now $(date +%s)", 1);
    let read_time = |seed| {
        project.hunt(&format!("--seed {seed}"), 1)["findings"][0]["detail"].as_str().unwrap().to_owned()
    };
    assert_eq!(read_time(1), read_time(1));
    assert_ne!(read_time(1), read_time(2));
}

#[test]
fn the_clock_stands_still_while_a_worker_waits_for_a_datagram() {
    let peer = UdpSocket::bind("127.0.0.1:0").unwrap();
    let worker = format!("UDP_PORT={} ./worker datagram", peer.local_addr().unwrap().port());
    thread::spawn(move || {
        while let Ok((_, sender)) = peer.recv_from(&mut [0]) {
            thread::sleep(Duration::from_millis(300));
            peer.send_to(b"!", sender).unwrap();
        }
    });
    Project::new("check = './r GET answered'", &worker, 1).with_program("worker").hunt(ONE_RUN, 0);
}
