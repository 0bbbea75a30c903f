//! `--redis-version`, against those versions of Redis.

use std::io::Write;
use std::process::{Command, Stdio};

use redouble_server::CommandInfo;

use crate::support::{Server, repository, run};

/// Each uses a command or option that some version lacks, or a value that looks like such an option.
const REQUESTS: &str = "\
SET k GET
SET k v NX GET
SET k v EX 100 IFEQ v
SET IFEQ IFEQ
EXPIRE k 100 GT
EXPIRETIME none
BITCOUNT k 0 1 BIT
BITPOS k 1 0 1 BYTE
BITOP DIFF d k k
ZADD z 1 a
ZRANK z a WITHSCORE
ZUNION 1 z AGGREGATE COUNT
ZUNION 1 count
ZMPOP 1 none MIN
HSET h f v
HSCAN h 0 NOVALUES
HSCAN h 0 MATCH novalues
HEXPIRE h 100 FIELDS 1 f
HGETDEL h FIELDS 1 g
XADD x 1-1 acked v
XADD y 1-* f v
XADD y MAXLEN ~ 5 ACKED 9-1 f v
XADD y IDMPAUTO p 9-2 f v
XTRIM x MAXLEN 5 DELREF
XREAD STREAMS x +
XGROUP CREATE x g 0
XGROUP CREATE x h 0 ENTRIESREAD 1
XREADGROUP GROUP g claim CLAIM 5 STREAMS x >
XAUTOCLAIM x g c 100000 0
XSETID x 5-0 ENTRIESADDED 5
XDELEX x IDS 1 7-7
DELEX k
INCREX n
CONFIG GET maxmemory timeout x
CLIENT SETINFO lib-name a
CLIENT KILL MAXAGE 100000
ACL SETUSER u %R~a
FUNCTION FLUSH
EVAL \"#!lua\\nreturn 1\" 0
NOSUCHCOMMAND a b
";

/// Redis 6.2 words a script's errors differently, so only their presence is compared.
const SCRIPTS: &str = "\
EVAL \"return type(redis.pcall('expiretime','none'))\" 0
EVAL \"return type(redis.pcall('expire','none',1,'NX'))\" 0
EVAL \"return type(redis.pcall('delex','none'))\" 0
";

fn send_requests(server: &Server, requests: &str) -> Vec<String> {
    let mut client = Command::new("redis-cli");
    client.args(["--no-raw", "-p", &server.port.to_string()]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = client.spawn().unwrap();
    let separated: String = requests.lines().map(|request| format!("{request}\nECHO end\n")).collect();
    child.stdin.take().unwrap().write_all(separated.as_bytes()).unwrap();
    let output = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
    let mut replies = output.split("\"end\"\n").map(|reply| {
        // The order of CONFIG GET's pairs is open.
        if reply.contains("maxmemory") { "parameters" } else { reply }
    });
    requests.lines().map(|request| format!("{request} => {}", replies.next().unwrap())).collect()
}

#[test]
fn an_emulated_version_refuses_what_that_redis_refuses() {
    let mut differences = Vec::new();
    for version in include_str!("../redis-versions.txt").lines() {
        let program = repository(&format!(".tools/redis-{version}/bin/redis-server"));
        assert!(run(Command::new(&program).arg("--version")).contains(&format!("v={version}.")));
        let real = Server::start(Command::new(program).args(["--save", ""]).stdout(Stdio::null()));
        let emulated = Server::start(
            crate::support::redouble().args(["serve", "--redis-version", version]).stdout(Stdio::null()),
        );
        let names = CommandInfo::list_all()
            .filter(|command| command.class() != redouble_server::CommandClass::Unimplemented);
        let existence_checks: String = names
            .filter(|command| {
                !command.name().contains('|') && !matches!(command.name(), "double" | "quit" | "sentinel")
            })
            .map(|command| format!("COMMAND INFO {}\n", command.name()))
            .collect();
        let [expected, actual] = [&real, &emulated].map(|server| {
            let existence = send_requests(server, &existence_checks)
                .into_iter()
                .filter(|line| line.ends_with("=> 1) (nil)\n"));
            [send_requests(server, &[REQUESTS, SCRIPTS].concat()), vec![existence.collect()]].concat()
        });
        let differing = expected.iter().zip(&actual).filter(|(expected, actual)| expected != actual);
        differences
            .extend(differing.map(|(expected, actual)| format!("{version}: {expected}    but got {actual}")));
    }
    assert!(differences.is_empty(), "{}", differences.concat());
}
