//! The handle, with the `redis` crate as the client.

use std::net::TcpListener;
use std::thread;

use redis::{AsyncTypedCommands, TypedCommands};
use redouble_server::{Error, Server};

use crate::support::{Client, IO_TIMEOUT, allow_many_descriptors};

#[test]
fn hundreds_of_concurrent_servers_are_isolated() {
    allow_many_descriptors();
    let servers: Vec<Server> = (0..300).map(|_| Server::start().unwrap()).collect();
    for (number, server) in (0..).zip(&servers) {
        let mut client = redis::Client::open(server.url()).unwrap().get_connection().unwrap();
        assert_eq!(client.incr("number", number).unwrap(), number);
    }
    for (number, server) in (0..).zip(&servers) {
        assert_eq!(server.command(["GET", "number"]).unwrap().as_int(), Some(number));
    }
}

#[tokio::test]
async fn it_works_inside_a_tokio_test_and_its_url_carries_the_password() {
    let server = Server::builder().set("requirepass", "p@ss/word").unwrap().start().unwrap();
    let client = redis::Client::open(format!("{}?protocol=resp3", server.url())).unwrap();
    let mut connection = client.get_multiplexed_async_connection().await.unwrap();
    connection.set_ex("key", "value", 10).await.unwrap();
    server.advance(std::time::Duration::from_secs(11)).unwrap();
    assert_eq!(connection.get("key").await.unwrap(), None);
}

#[test]
fn dropping_the_handle_frees_the_port_even_during_an_endless_script() {
    // No other test listens on this address, so none can take the port meanwhile.
    let host = if cfg!(target_os = "linux") { "127.0.0.77" } else { "127.0.0.1" };
    let server = Server::builder()
        .set("bind", host)
        .and_then(|it| it.set("lua-time-limit", "1"))
        .unwrap()
        .start()
        .unwrap();
    let (address, mut client) = (server.address().unwrap(), Client::of(&server));
    client.send("EVAL \"redis.call('SET', 'a', 1) while true do end\" 0");
    while !matches!(server.command(["PING"]), Err(Error::Reply(text)) if text.starts_with("BUSY")) {}
    drop(server);
    TcpListener::bind(address).unwrap();
}

#[test]
fn direct_commands_can_block_fail_and_outlive_the_server() {
    let server = Server::start().unwrap();
    thread::scope(|scope| {
        let worker = scope.spawn(|| server.command(["BLPOP", "jobs", "0"]));
        assert!(server.wait_blocked(1, IO_TIMEOUT).unwrap());
        server.command(["RPUSH", "jobs", "a"]).unwrap();
        assert_eq!(worker.join().unwrap().unwrap().to_string(), "[\"jobs\", \"a\"]");
    });
    assert_eq!(Client::of(&server).info("connected_clients"), 1);
    assert_eq!(
        server.command(["INCRBY", "a", "x"]),
        Err(Error::Reply("ERR value is not an integer or out of range".into()))
    );
    assert_eq!(server.command(["SHUTDOWN"]), Err(Error::NoReply));
    server.wait();
    assert_eq!(server.command(["PING"]), Err(Error::NoReply));
}
