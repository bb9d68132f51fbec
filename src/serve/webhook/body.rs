//! Reads a request's body within limits of size, time and memory.

use std::time::Duration;

use axum::{
    body::{Body, HttpBody},
    response::{IntoResponse, Response},
};
use http::StatusCode;
use http_body_util::BodyExt;
use tokio::sync::{Semaphore, SemaphorePermit};

/// A review of a creation carries one object, and etcd stores none over 1.5 MiB. The parser may quote a string of the
/// wrong type at six times its size, so this also bounds what a forged review costs where the paths are fixed.
const MAX_BODY: usize = 2 << 20;
/// Ordinary reviews are smaller than this, and never wait for memory that large ones hold.
const SMALL_BODY: usize = 32 << 10;
/// What is parsed out of them can take as much again.
const LARGE_BODIES_AT_ONCE: usize = 4 << 20;
const DEADLINE: Duration = Duration::from_secs(5);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Rejection {
    #[error("the body is over 2 MiB")]
    TooLarge,
    #[error("too many large reviews at once")]
    Busy,
    #[error("the body did not arrive within 5 s")]
    Incomplete,
    #[error("the body is not an admission.k8s.io/v1 AdmissionReview with a request uid")]
    NotAReview,
}

pub struct Bodies {
    memory: Semaphore,
}

pub struct Received<'a> {
    pub bytes: Vec<u8>,
    _memory: Option<SemaphorePermit<'a>>,
}

impl Bodies {
    pub fn new() -> Self {
        Self { memory: Semaphore::new(LARGE_BODIES_AT_ONCE) }
    }

    pub async fn read(&self, mut body: Body) -> Result<Received<'_>, Rejection> {
        let declared = body.size_hint().exact().map(|size| usize::try_from(size).unwrap_or(usize::MAX));
        let mut received = Received { bytes: Vec::new(), _memory: None };
        self.make_room(&mut received, declared.unwrap_or(SMALL_BODY))?;
        let read = async {
            while let Some(frame) = body.frame().await {
                let data = frame.map_err(|_| Rejection::Incomplete)?.into_data().unwrap_or_default();
                let size = received.bytes.len() + data.len();
                if size > received.bytes.capacity() {
                    self.make_room(&mut received, size.max(MAX_BODY))?;
                }
                received.bytes.extend_from_slice(&data);
            }
            Ok(())
        };
        tokio::time::timeout(DEADLINE, read).await.unwrap_or(Err(Rejection::Incomplete))?;
        Ok(received)
    }

    fn make_room<'a>(&'a self, received: &mut Received<'a>, size: usize) -> Result<(), Rejection> {
        let permits = u32::try_from(size).ok().filter(|_| size <= MAX_BODY).ok_or(Rejection::TooLarge)?;
        if size > SMALL_BODY {
            received._memory = Some(self.memory.try_acquire_many(permits).map_err(|_| Rejection::Busy)?);
        }
        received.bytes.reserve_exact(size - received.bytes.len());
        Ok(())
    }
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        let status = match self {
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Busy => StatusCode::TOO_MANY_REQUESTS,
            Self::Incomplete => StatusCode::REQUEST_TIMEOUT,
            Self::NotAReview => StatusCode::BAD_REQUEST,
        };
        (status, format!("{self}\n")).into_response()
    }
}

#[cfg(test)]
mod tests {
    use futures::stream;

    use super::*;

    fn chunked(kibibytes: usize) -> Body {
        Body::from_stream(stream::iter((0..kibibytes).map(|_| Ok::<_, std::io::Error>(vec![b' '; 1024]))))
    }

    #[tokio::test]
    async fn the_limit_holds_whether_or_not_the_length_is_declared() {
        let bodies = Bodies::new();
        assert_eq!(bodies.read(chunked(2 << 10)).await.unwrap().bytes.len(), MAX_BODY);
        assert_eq!(bodies.read(chunked((2 << 10) + 1)).await.err(), Some(Rejection::TooLarge));
        assert_eq!(bodies.read(vec![0; MAX_BODY + 1].into()).await.err(), Some(Rejection::TooLarge));
    }

    #[tokio::test]
    async fn large_bodies_share_a_budget_that_small_ones_do_not_need() {
        let bodies = Bodies::new();
        let largest = async || bodies.read(vec![0; MAX_BODY].into()).await.unwrap();
        let held = [largest().await, largest().await];
        assert_eq!(bodies.read(vec![0; MAX_BODY].into()).await.err(), Some(Rejection::Busy));
        assert!(bodies.read(chunked(3)).await.is_ok());
        drop(held);
        assert!(bodies.read(vec![0; MAX_BODY].into()).await.is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn a_body_that_never_comes_is_given_up() {
        let never = Body::from_stream(stream::pending::<std::io::Result<Vec<u8>>>());
        assert_eq!(Bodies::new().read(never).await.err(), Some(Rejection::Incomplete));
    }
}
