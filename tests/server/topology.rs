//! Replicas, Sentinel, Cluster and independent masters.

use std::time::Duration;

use redouble_server::access::Inputs;
use redouble_server::deployment::{Control, Deployment, Layout, OldMaster, Topology};
use redouble_server::{Fault, Peer, Server};

use crate::scenario::{CLUSTER, SENTINEL, run_scenario};
use crate::support::{Client, IO_TIMEOUT, finish, redouble};

fn start(topology: &str, replica_count: usize, is_frozen: bool) -> Server {
    let builder = Server::builder().frozen(is_frozen).set("topology", topology).unwrap();
    builder.set("replicas", replica_count.to_string()).unwrap().start().unwrap()
}

fn connect(server: &Server, node: usize) -> Client {
    Client::of(server.get_node(node).unwrap())
}

fn check_scenario(topology: &str, text: &str) {
    let server = start(topology, 1, false);
    let addresses = Vec::from_iter(server.iter_nodes().map(|node| node.address().unwrap()));
    run_scenario(text, &addresses, |control| {
        let args = match control {
            ["migrate", rest @ ..] => [&["DOUBLE", "SLOT", "MIGRATE"], rest].concat(),
            ["finish", slot, _] => vec!["DOUBLE", "SLOT", "FINISH", slot],
            ["advance", ms] => vec!["DOUBLE", "CLOCK", "ADVANCE", ms],
            _ => [&["DOUBLE", "NODE"], control].concat(),
        };
        server.command(args).unwrap();
    });
}

#[test]
fn a_cluster_gives_the_replies_of_redis() {
    check_scenario("cluster", CLUSTER);
}

#[test]
fn a_master_a_replica_and_sentinels_give_the_replies_of_redis() {
    check_scenario("sentinel", SENTINEL);
}

#[test]
fn promoting_a_lagging_replica_grants_one_lock_twice() {
    let server = start("sentinel", 1, true);
    let [mut master, mut replica] = [0, 1].map(|node| connect(&server, node));
    master.check(&[
        ("SET replicated 1", "OK"),
        ("DOUBLE NODE LAG 1 ON", "OK"),
        ("SET lock first NX PX 5000", "OK"),
        ("DOUBLE NODE FAILOVER 1", "OK"),
        ("GET lock", "(nil)"),
    ]);
    replica.check(&[("SET lock second NX PX 5000", "OK"), ("GET replicated", "\"1\"")]);
    assert!(master.call("DEL lock").contains("READONLY"));
    master.check(&[("GET lock", "\"second\""), ("DOUBLE CLOCK ADVANCE 5000", "OK"), ("GET lock", "(nil)")]);
}

#[test]
fn two_masters_stay_alive_until_the_old_one_rejoins() {
    let server = start("standalone", 1, true);
    let [mut old, mut new] = [0, 1].map(|node| connect(&server, node));
    old.check(&[("DOUBLE NODE FAILOVER 1 KEEP", "OK"), ("SET key old", "OK")]);
    new.check(&[("SET key new NX", "OK"), ("DOUBLE NODE START 0", "OK")]);
    old.check(&[("GET key", "\"new\""), ("REPLICAOF NO ONE", "OK"), ("SET key own", "OK")]);
    new.check(&[("GET key", "\"new\"")]);
}

#[test]
fn a_stopped_master_fails_over_exactly_at_the_timeout() {
    let server = start("sentinel", 1, true);
    let mut sentinel = connect(&server, 2);
    let port = server.get_node(1).unwrap().address().unwrap().port().to_string();
    sentinel.check(&[("SENTINEL SET mymaster down-after-milliseconds 500", "OK")]);
    connect(&server, 0).check(&[("SET key 1", "OK"), ("SHUTDOWN NOSAVE", "closed")]);
    assert_eq!(connect(&server, 0).reply(), "closed");
    for (advance_ms, is_promoted) in [(499, false), (1, true)] {
        server.advance(Duration::from_millis(advance_ms)).unwrap();
        assert_eq!(sentinel.call("SENTINEL GET-MASTER-ADDR-BY-NAME mymaster").contains(&port), is_promoted);
    }
    server.start_node(0).unwrap();
    assert!(connect(&server, 0).call("ROLE").contains("slave"));
    connect(&server, 0).check(&[("GET key", "\"1\"")]);
}

#[test]
fn a_running_clock_starts_the_failover_with_no_request() {
    let server = start("sentinel", 1, false);
    let mut sentinel = connect(&server, 3);
    sentinel.check(&[("SENTINEL SET mymaster down-after-milliseconds 20", "OK")]);
    sentinel.call("SUBSCRIBE +switch-master");
    server.stop_node(0).unwrap();
    assert!(sentinel.reply().contains("+switch-master"));
}

#[test]
fn skipping_idle_time_reaches_the_timers_of_every_node() {
    let server = start("independent", 0, false);
    let mut blocked = connect(&server, 3);
    blocked.send("BLPOP jobs 1000");
    assert!(server.get_node(3).unwrap().wait_blocked(1, IO_TIMEOUT).unwrap());
    assert!(server.command(["DOUBLE", "CLOCK", "SKIP"]).unwrap().as_int().is_some());
    assert_eq!(blocked.reply(), "(nil)");
}

#[test]
fn a_master_that_restarts_in_time_comes_back_empty_and_empties_its_replica() {
    let server = start("sentinel", 1, true);
    connect(&server, 0).check(&[("SET key 1", "OK"), ("DOUBLE NODE STOP 0", "OK")]);
    connect(&server, 1).check(&[("GET key", "\"1\""), ("DOUBLE NODE START 0", "OK"), ("GET key", "(nil)")]);
}

#[test]
fn a_delayed_read_on_a_replica_sees_its_data() {
    let server = start("standalone", 1, false);
    server.command(["SET", "key", "1"]).unwrap();
    server.get_node(1).unwrap().add_fault(Fault::delay(Duration::from_millis(5))).unwrap();
    connect(&server, 1)
        .check(&[("GET key", "\"1\""), ("EVAL 'return redis.call(\"GET\", \"key\")' 0", "\"1\"")]);
}

#[test]
fn reset_restores_every_node_and_the_topology() {
    let server = start("cluster", 1, true);
    let describe =
        || connect(&server, 1).call("DOUBLE NODE LIST") + &connect(&server, 1).call("CLUSTER SLOTS");
    let initial = describe();
    connect(&server, 2).check(&[
        ("SET a 1", "OK"),
        ("DOUBLE SLOT MIGRATE 3300 1", "OK"),
        ("DOUBLE SLOT FINISH 3300", "OK"),
    ]);
    server.fail_over(5).unwrap();
    server.stop_node(0).unwrap();
    let mut blocked = connect(&server, 1);
    blocked.send("BLPOP c 0");
    assert!(server.get_node(1).unwrap().wait_blocked(1, IO_TIMEOUT).unwrap());
    let mut client = connect(&server, 2);
    client.write(b"DOUBLE RESET\r\nINCR a\r\n");
    assert_eq!([client.reply(), client.reply()], ["OK", "1"]);
    assert!(blocked.reply().contains("UNBLOCKED"));
    assert_eq!(describe(), initial);
}

#[test]
fn invalid_controls_are_refused_by_name() {
    let server = start("cluster", 1, true);
    for (line, expected) in [
        ("DOUBLE NODE STOP 6", "no node 6"),
        ("DOUBLE NODE STOP -1", "NODE LIST"),
        ("DOUBLE NODE LAG 0 ON", "not a replica"),
        ("DOUBLE NODE FAILOVER 1", "not a replica"),
        ("DOUBLE SLOT MIGRATE 16384 1", "0 to 16383"),
        ("DOUBLE SLOT MIGRATE 1 0", "already has"),
        ("DOUBLE SLOT MIGRATE 1 4", "not a master"),
        ("DOUBLE SLOT MIGRATE 1 1 a", "not in slot"),
        ("DOUBLE SLOT FINISH 1", "not migrating"),
        ("CLUSTER SETSLOT 1 STABLE", "does not implement"),
    ] {
        let reply = connect(&server, 0).call(line);
        assert!(reply.contains(expected), "{line}: {reply}");
    }
    assert!(Client::of(&Server::start().unwrap()).call("DOUBLE NODE STOP 0").contains("--topology"));
}

#[test]
fn run_names_the_masters_and_the_sentinels() {
    let print = |flags: &[&str]| {
        finish(redouble(&["run"]).args(flags).args(["--", "sh", "-c", "echo $REDIS_URLS/$REDIS_SENTINELS"])).1
    };
    assert_eq!(print(&["--topology", "independent"]).matches("redis://").count(), 5);
    assert_eq!(print(&["--topology", "sentinel"]).matches("127.0.0.1:").count(), 4);
    let single = Server::builder().set("cluster-enabled", "yes").unwrap().start().unwrap();
    assert!(Client::of(&single).call("CLUSTER SLOTS").starts_with("[[0, 16383, "));
}

#[test]
fn a_fingerprint_tells_what_a_failover_would_lose() {
    let layout = Layout::new(Topology::Sentinel);
    let mut base = Deployment::new(layout, 1, &vec!["127.0.0.1:1".parse().unwrap(); layout.count_nodes()]);
    let client = base.get_engine_mut(0).connect(Peer::default());
    let run = |lags_first: bool| {
        let mut deployment = base.clone();
        for is_lag_step in [lags_first, !lags_first] {
            if is_lag_step {
                deployment.apply(Control::SetLag { node: 1, is_lagging: true }).unwrap();
            } else {
                deployment.execute(0, client, &[b"SET", b"key", b"1"]);
            }
        }
        let fingerprint = deployment.compute_fingerprint(Inputs::empty());
        deployment.apply(Control::Failover { replica: 1, old_master: OldMaster::Demote }).unwrap();
        (fingerprint, deployment.query(0, 0, &[b"GET", b"key"]).is_null())
    };
    assert!(run(true) == run(true) && run(true).0 != run(false).0);
    assert!(run(true).1 && !run(false).1);
}
