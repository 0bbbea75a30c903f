//! The codecs through the `Protocol` interface, on scripted bytes.

use super::*;

fn create(dialect: Dialect) -> Box<dyn Protocol> {
    create_protocol(dialect, &ProtocolOptions { service_name: "PAY".into(), ..ProtocolOptions::default() })
}

/// Feeds one exchange a byte at a time, checking that nothing passes early. Returns both summaries' texts.
#[track_caller]
fn exchange(protocol: &mut dyn Protocol, request: &[u8], response: &[u8]) -> String {
    for byte in request {
        assert_eq!(protocol.get_held_request(), None);
        protocol.receive_from_client(&[*byte]).unwrap();
    }
    let request_text = protocol.get_held_request().unwrap().text.clone();
    assert_eq!(protocol.take_server_output(), b"");
    protocol.release_request(1000);
    assert_eq!(protocol.take_server_output(), request);
    for byte in response {
        assert!(protocol.awaits_server());
        protocol.receive_from_server(&[*byte]).unwrap();
    }
    let response_text = protocol.get_held_response().unwrap().text.clone();
    assert_eq!(protocol.take_client_output(), b"");
    protocol.release_response();
    assert_eq!(protocol.take_client_output(), response);
    format!("{request_text} -> {response_text}")
}

#[test]
fn http_messages_are_framed_and_summarized_on_one_connection() {
    let mut protocol = create(Dialect::Unknown);
    for (request, response, expected) in [
        (
            "POST /charges?user=1&api_key=s HTTP/1.1\r\nAuthorization: s\r\nIdempotency-Key: k1\r\nContent-Length: 2\r\n\r\n{}",
            "HTTP/1.1 201 Created\r\nTransfer-Encoding: chunked\r\n\r\n1;x=y\r\na\r\n0\r\nTrailer: 1\r\n\r\n",
            "POST /charges?user=1&api_key=*** [idempotency key k1] -> 201",
        ),
        (
            "PUT http://u:s@host/a HTTP/1.1\r\nTransfer-Encoding: gzip, Chunked\r\n\r\n2\r\nab\r\n0\r\n\r\n",
            "HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 204 No Content\r\n\r\n",
            "PUT /a -> 204",
        ),
        (
            "HEAD /hooks/a1b2c3d4e5f6g7h8i9j0k1 HTTP/1.1\r\n\r\n",
            "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n",
            "HEAD /hooks/a1b2c3... -> 200",
        ),
    ] {
        assert_eq!(exchange(&mut *protocol, request.as_bytes(), response.as_bytes()), expected);
        protocol = protocol.try_clone().unwrap();
    }
}

#[test]
fn end_of_stream_completes_only_a_response_with_no_length() {
    for (response, expected_text, expected_body) in [
        ("HTTP/1.0 200 OK\r\n\r\nbody", "200", Some((200, b"body".to_vec()))),
        ("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nbody", "the server closed the connection", None),
        ("", "the server closed the connection", None),
    ] {
        let mut protocol = create(Dialect::Http);
        protocol.receive_from_client(&http::encode_request("GET", "/", &[], b"", "host")).unwrap();
        protocol.release_request(0);
        protocol.receive_from_server(response.as_bytes()).unwrap();
        assert!(protocol.awaits_server());
        protocol.handle_server_close();
        assert_eq!(protocol.get_held_response().unwrap().text, expected_text);
        protocol.release_response();
        assert!(protocol.is_finished());
        assert_eq!(http::decode_response(&protocol.take_client_output()), expected_body);
    }
}

#[test]
fn the_gate_answers_expect_continue_once() {
    let mut protocol = create(Dialect::Http);
    protocol
        .receive_from_client(b"POST / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 1\r\n\r\n")
        .unwrap();
    assert_eq!(protocol.take_client_output(), b"HTTP/1.1 100 Continue\r\n\r\n");
    protocol.receive_from_client(b"x").unwrap();
    protocol.release_request(0);
    protocol.receive_from_server(b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 204 OK\r\n\r\n").unwrap();
    protocol.release_response();
    assert_eq!(protocol.take_client_output(), b"HTTP/1.1 204 OK\r\n\r\n");
}

#[test]
fn malformed_http_names_the_side_and_the_problem() {
    for (message, expected) in [
        ("Content-Length: ten\r\n\r\n", "Content-Length is 'ten'"),
        ("Content-Length: 1\r\nContent-Length: 2\r\n\r\n", "different Content-Length"),
        ("Transfer-Encoding: chunked\r\n\r\nxyz\r\n", "chunk size"),
        ("Transfer-Encoding: chunked\r\n\r\n1\r\nab\r\n", "longer than its declared size"),
        ("no colon\r\n\r\n", "header name"),
    ] {
        let request = format!("POST / HTTP/1.1\r\n{message}");
        let error = create(Dialect::Http).receive_from_client(request.as_bytes()).unwrap_err().to_string();
        assert!(error.starts_with("a client of PAY") && error.contains(expected), "{error}");
        let mut protocol = create(Dialect::Http);
        protocol.receive_from_client(b"GET / HTTP/1.1\r\n\r\n").unwrap();
        protocol.release_request(0);
        let error = protocol
            .receive_from_server(format!("HTTP/1.1 200 OK\r\n{message}").as_bytes())
            .unwrap_err()
            .to_string();
        assert!(error.starts_with("the server of PAY") && error.contains(expected), "{error}");
    }
}

#[test]
fn an_undeclared_redis_gets_no_byte() {
    for request in ["*1\r\n$4\r\nPING\r\n", "LPOP jobs\r\n", "flushall\n"] {
        let mut protocol = create(Dialect::Unknown);
        protocol.handle_client_idle();
        assert_eq!(protocol.receive_from_client(request.as_bytes()), Err(ProtocolError::ForeignRedis));
        assert_eq!(protocol.take_server_output(), b"");
    }
}

#[test]
fn an_unknown_protocol_is_split_where_the_client_blocks() {
    let mut protocol = create(Dialect::Unknown);
    protocol.receive_from_server(b"220 mail\r\n").unwrap();
    assert_eq!(protocol.take_client_output(), b"220 mail\r\n");
    protocol.receive_from_client(b"HELO a\r\n").unwrap();
    assert_eq!(protocol.get_held_request(), None);
    protocol.handle_client_idle();
    assert_eq!(protocol.get_held_request().unwrap().pattern, "(a request to PAY that cannot be read)");
    protocol.release_request(0);
    protocol.receive_from_server(b"250 ok\r\n").unwrap();
    assert!(protocol.get_held_response().unwrap().may_have_written);
}

fn encode_packets(first_sequence: u8, payloads: &[&[u8]]) -> Vec<u8> {
    let encode =
        |(payload, sequence): (&&[u8], u8)| [&[payload.len() as u8, 0, 0, sequence], *payload].concat();
    payloads.iter().zip(first_sequence..).flat_map(encode).collect()
}

/// MySQL 8 differs here from MariaDB, against which the interoperability tests run.
#[test]
fn mysql_fast_authentication_and_results_with_no_eof() {
    const OK: &[u8] = b"\0\0\0\x02\0\0\0";
    let mut protocol = create(Dialect::Unknown);
    let greeting = [&b"\x0a8.4.0\0\x07\0\0\0scramble\0\xff\xff\xff\x02\0\xff\xff\x15"[..], &[0; 10]].concat();
    protocol.receive_from_server(&encode_packets(0, &[&greeting])).unwrap();
    // Compression, TLS, optional metadata and query attributes are hidden.
    assert_eq!(protocol.take_client_output()[24..31], *b"\xdf\xf7\xff\x02\0\xff\xf1");
    protocol
        .receive_from_client(&encode_packets(1, &[&[&b"\0\x82\0\x01"[..], &[0; 28], b"app\0\0"].concat()]))
        .unwrap();
    protocol.receive_from_server(&encode_packets(2, &[b"\x01\x03"])).unwrap();
    assert!(protocol.awaits_server());
    protocol.receive_from_server(&encode_packets(3, &[OK])).unwrap();
    assert_eq!(protocol.get_session().map(|session| (session.id, &*session.user)), Some((7, "app")));

    protocol.receive_from_client(&encode_packets(0, &[b"\x03BEGIN"])).unwrap();
    protocol.release_request(1000);
    assert!(protocol.take_server_output().ends_with(b"SET timestamp = 1.0000004"));
    protocol.receive_from_server(&encode_packets(1, &[OK]).repeat(2)).unwrap();
    protocol.release_response();
    protocol.take_server_output();
    protocol.take_client_output();
    let column = b"\x03def\0\0\0\x01a\0\x0c\0\0\0\0\0\0\x08\0\0\0\0\0";
    let result = encode_packets(1, &[b"\x01", column, b"\x0242", b"\0", b"\xfe\0\0\x01\0\0\0"]);
    assert_eq!(
        exchange(&mut *protocol, &encode_packets(0, &[b"\x03SELECT a"]), &result),
        "SELECT a -> (42) ()"
    );
}
