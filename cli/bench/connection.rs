//! A connection to any Redis, on which the designs' queue and lock code can run.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, SystemTime};

use bytes::BytesMut;
use percent_encoding::percent_decode_str;
use redis_protocol::resp2::decode::decode_bytes_mut;
use redis_protocol::resp2::encode::extend_encode;
use redis_protocol::resp2::types::BytesFrame;
use redouble_sim::{Arg, Client, Error, Result, Value};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::Mutex;
use tokio::time::timeout;
use url::Url;

use crate::output::Failure;

/// The longest wait for a connection or a reply.
const IO_TIMEOUT: Duration = Duration::from_secs(30);

trait Stream: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Stream for T {}

pub struct Connection {
    name: String,
    stream: Mutex<(Box<dyn Stream>, BytesMut)>,
}

pub fn generate_token() -> String {
    format!("{:016x}", RandomState::new().hash_one(SystemTime::now()))
}

impl Connection {
    pub async fn open(url: &Url, name: String) -> Result<Self, Failure> {
        let stream: Box<dyn Stream> = match (url.scheme(), url.host_str()) {
            ("unix", _) => Box::new(
                UnixStream::connect(url.path()).await.map_err(|error| format!("{}: {error}", url.path()))?,
            ),
            ("redis", Some(host)) => {
                let address = format!("{host}:{}", url.port().unwrap_or(6379));
                let connected = timeout(IO_TIMEOUT, TcpStream::connect(&address)).await?;
                let stream = connected.map_err(|error| format!("cannot connect to {address}: {error}"))?;
                stream.set_nodelay(true)?;
                Box::new(stream)
            }
            _ => return Err("--url must start with redis:// or unix://".into()),
        };
        let connection = Connection { name, stream: Mutex::new((stream, BytesMut::with_capacity(4096))) };
        let decoded = |text| percent_decode_str(text).collect::<Vec<u8>>();
        match (url.username(), url.password().map(decoded)) {
            (_, None) => {}
            ("", Some(password)) => drop(connection.redis(&[&"AUTH", &password]).await?),
            (user, Some(password)) => drop(connection.redis(&[&"AUTH", &decoded(user), &password]).await?),
        }
        if let Some(db) = url.path().strip_prefix('/').filter(|db| !db.is_empty() && url.scheme() == "redis")
        {
            connection.redis(&[&"SELECT", &db]).await?;
        }
        Ok(connection)
    }

    async fn exchange(&self, request: &[u8]) -> Option<BytesFrame> {
        let (stream, input) = &mut *self.stream.lock().await;
        stream.write_all(request).await.ok()?;
        while stream.read_buf(input).await.ok()? > 0 {
            if let Some((frame, ..)) = decode_bytes_mut(input).ok()? {
                return Some(frame);
            }
        }
        None
    }
}

fn convert_frame(frame: BytesFrame) -> Value {
    match frame {
        BytesFrame::SimpleString(text) => Value::Status(String::from_utf8_lossy(&text).into()),
        BytesFrame::Error(text) => Value::Error(text.to_string()),
        BytesFrame::Integer(number) => Value::Int(number),
        BytesFrame::BulkString(bytes) => Value::Bulk(bytes.into()),
        BytesFrame::Array(items) => Value::Array(items.into_iter().map(convert_frame).collect()),
        BytesFrame::Null => Value::Null,
    }
}

impl Client for Connection {
    async fn redis(&self, command: &[&dyn Arg]) -> Result<Value> {
        let bulk = |arg: &&dyn Arg| {
            let mut bytes = Vec::new();
            arg.write(&mut bytes);
            BytesFrame::BulkString(bytes.into())
        };
        let mut request = BytesMut::new();
        extend_encode(&mut request, &BytesFrame::Array(command.iter().map(bulk).collect()), false)
            .expect("the buffer grows to fit");
        match timeout(IO_TIMEOUT, self.exchange(&request)).await.ok().flatten().map(convert_frame) {
            Some(Value::Error(text)) => Err(Error::Redis(text)),
            reply => reply.ok_or(Error::Disconnected),
        }
    }

    async fn sleep(&self, ms: u64) {
        tokio::time::sleep(Duration::from_millis(ms)).await;
    }

    fn now(&self) -> u64 {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
    }

    async fn token(&self) -> String {
        generate_token()
    }

    fn name(&self) -> &str {
        &self.name
    }
}
