//! Real Redis nodes give the replies in tests/server/scenarios, and real clients work across failovers.

#[path = "../../server/scenario.rs"]
mod scenario;
#[path = "../../server/support.rs"]
#[expect(dead_code, reason = "the server's own tests use the rest")]
mod support;

use std::net::{SocketAddr, TcpListener};
use std::process::Command;

use tempfile::TempDir;

use crate::support::{Server, redouble, repository, run, wait_until};
use scenario::{CLUSTER, SENTINEL, run_scenario};
use support::Client;

#[derive(Default)]
struct RealNodes {
    servers: Vec<Option<(Server, TempDir)>>,
    addresses: Vec<SocketAddr>,
}

impl RealNodes {
    fn add(&mut self, config: &str, flags: &[&str]) {
        let directory = TempDir::new().unwrap();
        std::fs::write(directory.path().join("node.conf"), format!("bind 127.0.0.1\n{config}")).unwrap();
        let server =
            Server::start(Command::new("redis-server").arg("node.conf").args(flags).current_dir(&directory));
        self.addresses.push(([127, 0, 0, 1], server.port).into());
        self.servers.push(Some((server, directory)));
    }

    fn call(&self, node: usize, line: &str) -> String {
        Client::to(self.addresses[node]).call(line).trim_matches('"').into()
    }

    fn wait_for(&self, node: usize, line: &str, expected: &str) {
        let read = || Client::to(self.addresses[node]).send(line).value().unwrap();
        wait_until(expected, || read().as_str().map_or(read().to_string(), String::from).contains(expected));
    }

    fn apply_control(&mut self, control: &[&str]) {
        let parse_node = |text: &str| text.parse::<usize>().unwrap();
        let check = |node: usize, line: &str| assert_eq!(self.call(node, line), "OK", "{line}");
        let get_id = |node: usize| self.call(node, "CLUSTER MYID");
        let migrate = |target: usize, keys: &str| {
            check(0, &format!("MIGRATE 127.0.0.1 {} '' 0 60000 KEYS {keys}", self.addresses[target].port()))
        };
        match *control {
            ["migrate", slot, target, key] => {
                let target = parse_node(target);
                check(target, &format!("CLUSTER SETSLOT {slot} IMPORTING {}", get_id(0)));
                check(0, &format!("CLUSTER SETSLOT {slot} MIGRATING {}", get_id(target)));
                migrate(target, key);
            }
            ["finish", slot, target] => {
                let target = parse_node(target);
                migrate(
                    target,
                    &self.call(0, &format!("CLUSTER GETKEYSINSLOT {slot} 100")).replace(['[', ']', ','], ""),
                );
                [target, 0]
                    .into_iter()
                    .for_each(|node| check(node, &format!("CLUSTER SETSLOT {slot} NODE {}", get_id(target))));
            }
            // A pause of writes holds back the replication stream too.
            ["lag", node, "ON"] => check(parse_node(node), "CLIENT PAUSE 60000 WRITE"),
            ["lag", node, "OFF"] => check(parse_node(node), "CLIENT UNPAUSE"),
            ["stop", node] => self.servers[parse_node(node)] = None,
            ["advance", _] => {}
            _ => panic!("unknown control {control:?}"),
        }
    }
}

const DATA_NODE: &str = "save ''\nrepl-diskless-sync-delay 0\n";

#[test]
fn a_real_cluster_gives_the_recorded_replies() {
    let mut nodes = RealNodes::default();
    for node in 0..6 {
        let bus_port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        nodes.add(
            &format!("{DATA_NODE}cluster-enabled yes\ncluster-port {bus_port}\ncluster-node-timeout 3000\n"),
            &[],
        );
        nodes.call(node, &format!("CLUSTER SET-CONFIG-EPOCH {}", node + 1));
        for other in 0..node {
            nodes.call(other, &format!("CLUSTER MEET 127.0.0.1 {} {bus_port}", nodes.addresses[node].port()));
        }
    }
    for (master, slots) in ["0 5460", "5461 10922", "10923 16383"].into_iter().enumerate() {
        nodes.call(master, &format!("CLUSTER ADDSLOTSRANGE {slots}"));
        nodes.wait_for(
            master + 3,
            &format!("CLUSTER REPLICATE {}", nodes.call(master, "CLUSTER MYID")),
            "OK",
        );
    }
    for node in 0..6 {
        nodes.wait_for(node, "CLUSTER INFO", "cluster_state:ok");
        nodes.wait_for(node % 3 + 3, "INFO replication", "master_link_status:up");
        wait_until("the replicas are known", || {
            (0..3).all(|master| {
                nodes.call(node, &format!("CLUSTER REPLICAS {}", nodes.call(master, "CLUSTER MYID"))).len()
                    > 2
            })
        });
    }
    run_scenario(CLUSTER, &nodes.addresses.clone(), |control| nodes.apply_control(control));
}

#[test]
fn real_sentinels_give_the_recorded_replies() {
    let mut nodes = RealNodes::default();
    nodes.add(DATA_NODE, &[]);
    let port = nodes.addresses[0].port();
    nodes.add(&format!("{DATA_NODE}replicaof 127.0.0.1 {port}"), &[]);
    nodes.wait_for(0, "INFO replication", "state=online");
    let settings = "sentinel down-after-milliseconds mymaster 3000\nsentinel failover-timeout mymaster 4000";
    for sentinel in 2..5 {
        nodes.add(&format!("sentinel monitor mymaster 127.0.0.1 {port} 2\n{settings}"), &["--sentinel"]);
        // These shorten the waits for discovery and for the demotion of the old master.
        nodes.call(sentinel, "SENTINEL DEBUG INFO-PERIOD 300 PUBLISH-PERIOD 300");
    }
    for sentinel in 2..5 {
        nodes.wait_for(sentinel, "INFO sentinel", "slaves=1,sentinels=3");
        nodes.wait_for(sentinel, "SENTINEL REPLICAS mymaster", "\"ok\"");
    }
    run_scenario(SENTINEL, &nodes.addresses.clone(), |control| nodes.apply_control(control));
}

#[test]
fn clients_work_across_a_failover_and_a_migration() {
    for topology in ["sentinel", "cluster"] {
        for client in [["python3", "client.py"], ["node", "client.js"], ["php", "client.php"]] {
            let mut command = redouble();
            command
                .args(["run", "--topology", topology, "--replicas", "1", "--", "timeout", "60"])
                .args(client)
                .arg(topology);
            assert_eq!(run(command.current_dir(repository("tests/interop/topology"))), "passed\n");
        }
    }
}
