//! Just enough HTTP/1.1 to cost a few microseconds a request: the servers share their cores with it.

use std::fmt;
use std::net::SocketAddr;

use anyhow::{Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::request::Request;

const LAST_CHUNK: &[u8] = b"\r\n0\r\n\r\n";

pub struct Connection {
    stream: TcpStream,
    buffer: Vec<u8>,
}

pub struct Answer<'a> {
    pub status: u16,
    pub body: &'a str,
}

impl fmt::Display for Answer<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {:.500}", self.status, self.body)
    }
}

struct Head {
    status: u16,
    length: usize,
    /// `None` for a stream, whose chunks are left as they came.
    body_length: Option<usize>,
}

impl Connection {
    pub async fn open(address: SocketAddr) -> Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        Ok(Self { stream, buffer: Vec::with_capacity(16 * 1024) })
    }

    pub async fn send(&mut self, request: &Request) -> Result<Answer<'_>> {
        self.stream.write_all(&request.bytes).await?;
        self.buffer.clear();
        let head = loop {
            ensure!(self.stream.read_buf(&mut self.buffer).await? > 0, "the server closed the connection");
            if let Some(head) = parse_head(&self.buffer)?
                && head
                    .body_length
                    .map_or(self.buffer.ends_with(LAST_CHUNK), |body| self.buffer.len() >= head.length + body)
            {
                break head;
            }
        };
        Ok(Answer { status: head.status, body: str::from_utf8(self.buffer.split_at(head.length).1)? })
    }

    /// Like `send`, but a wrong answer is an error.
    pub async fn demand(&mut self, request: &Request) -> Result<&str> {
        let answer = self.send(request).await?;
        ensure!(request.expected.accepts(&answer), "wrong answer: {answer}");
        Ok(answer.body)
    }
}

fn parse_head(bytes: &[u8]) -> Result<Option<Head>> {
    let mut headers = [httparse::EMPTY_HEADER; 32];
    let mut response = httparse::Response::new(&mut headers);
    let (httparse::Status::Complete(length), Some(status)) = (response.parse(bytes)?, response.code) else {
        return Ok(None);
    };
    let body_length = match response.headers.iter().find(|header| header.name.eq_ignore_ascii_case("content-length")) {
        Some(header) => Some(str::from_utf8(header.value)?.parse()?),
        None => (status == 204).then_some(0),
    };
    Ok(Some(Head { status, length, body_length }))
}
