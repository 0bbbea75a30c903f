//! The request parser, with redis-protocol's encoder as the oracle.

use bytes::BytesMut;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use redis_protocol::resp2::encode::extend_encode;
use redis_protocol::resp2::types::BytesFrame;
use redouble_server::{ProtocolError, RequestParser};

type Request = Vec<Vec<u8>>;

/// The requests found when the input arrives `step` bytes at a time, and the error that ended them, if any.
fn parse_in_steps(input: &[u8], step: usize) -> (Vec<Request>, Option<ProtocolError>) {
    let (mut parser, mut requests, mut start, mut end) = (RequestParser::default(), Vec::new(), 0, 0);
    loop {
        let known = &input[start..end];
        match parser.parse(known) {
            Ok(Some(len)) => {
                requests.push(parser.with_args(known, |args| args.iter().map(|arg| arg.to_vec()).collect()));
                start += len;
            }
            Ok(None) if end < input.len() => end = input.len().min(end + step),
            result => return (requests, result.err()),
        }
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn encoded_requests_round_trip(
        requests in prop::collection::vec(prop::collection::vec(any::<Vec<u8>>(), 1..20), 0..5),
        step in 1..200usize,
    ) {
        let mut input = BytesMut::new();
        for args in &requests {
            let frame = BytesFrame::Array(args.iter().map(|arg| BytesFrame::BulkString(arg.clone().into())).collect());
            extend_encode(&mut input, &frame, false).unwrap();
        }
        prop_assert_eq!(parse_in_steps(&input, step), (requests, None));
    }

    #[test]
    fn parsing_is_independent_of_chunk_boundaries(input in r#"([*$][-0-3]{0,2}\r\n|[a-z "'\\]{0,3}|\r|\n){0,20}"#) {
        prop_assert_eq!(parse_in_steps(input.as_bytes(), 1), parse_in_steps(input.as_bytes(), 1000));
    }
}

#[test]
fn inline_commands_are_unquoted() {
    let (requests, error) = parse_in_steps(b"SET  \"a\\x41\\n\" 'b\\'c'\n\r\nPING\r\n", 3);
    assert_eq!(error, None);
    assert_eq!(
        requests,
        [vec![b"SET".to_vec(), b"aA\n".to_vec(), b"b'c".to_vec()], vec![], vec![b"PING".to_vec()]]
    );
}
