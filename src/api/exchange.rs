//! One request, from sending it to the end of its answer: its deadline, its retries, and its count.
//!
//! kube's retries know no deadline, and would keep a 503 from a caller that can turn to another apiserver. Its timeouts
//! are per connection, and those of tower end with the head of the answer.

use std::time::Duration;

use http::{HeaderMap, HeaderValue, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use kube::client::Body;
use tokio::time::{Instant, sleep, timeout_at};

use super::{Error, transport::Transport};

const COMPLAINT_LIMIT: usize = 64 << 10;
const SHORTEST_RETRY: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
pub struct Limits {
    pub time: Duration,
    pub bytes: usize,
    /// A command may be on a slow link, and has no loop around it that would try again.
    pub for_command: bool,
    /// `time` limits each silence, and not the whole.
    pub of_silence: bool,
}

pub struct Exchange<'a> {
    transport: &'a Transport,
    verb: &'static str,
    limits: Limits,
    started: Instant,
}

impl<'a> Exchange<'a> {
    pub fn new(transport: &'a Transport, verb: &'static str, limits: Limits) -> Self {
        Self { transport, verb, limits, started: Instant::now() }
    }

    /// Hands the body over as it arrives.
    pub async fn complete(
        self,
        request: Request<Vec<u8>>,
        take: impl FnMut(&[u8]) -> Result<(), Error>,
    ) -> Result<HeaderMap, Error> {
        let whole = async {
            let (head, body) = self.send(request).await?.into_parts();
            self.read(body, take).await.map(|()| head.headers)
        };
        self.counted(whole.await)
    }

    /// Leaves the body, and its deadline, to the caller.
    pub async fn open(self, request: Request<Vec<u8>>) -> Result<Body, Error> {
        self.counted(self.send(request).await.map(Response::into_body))
    }

    /// Fails unless the status is a success.
    async fn send(&self, mut request: Request<Vec<u8>>) -> Result<Response<Body>, Error> {
        // Inside a cluster, gzip costs more than it saves. And kube reads only the first event of a gzipped watch.
        if !self.limits.for_command || self.verb == "watch" {
            request.headers_mut().insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        }
        let (credentials, mut tried_again) = (&self.transport.cluster.credentials, false);
        loop {
            let used = self.in_time(credentials.current()).await??;
            let response = self.in_time(self.transport.send(request.clone(), &used)).await??;
            if response.status().is_success() {
                return Ok(response);
            }
            let (status, pause) = (response.status(), self.pause_asked_for(&response));
            let refusal = self.refusal(response).await?;
            // An apiserver that has been taken out of service may go on answering so on its open connections.
            if self.transport.is_pooled() && (status == StatusCode::UNAUTHORIZED || status.is_server_error()) {
                self.transport.drop_connections();
            }
            if let Some(pause) = pause {
                sleep(pause).await;
            } else if status == StatusCode::UNAUTHORIZED
                && !tried_again
                && (self.in_time(credentials.replace(&used)).await?? || self.is_on_old_connections())
            {
                tried_again = true;
            } else {
                return Err(refusal);
            }
            self.transport.cluster.counters.count_request(self.verb, Some(&refusal));
        }
    }

    /// A command's connections are never old.
    fn is_on_old_connections(&self) -> bool {
        self.transport.is_pooled() && !self.limits.for_command
    }

    /// A 429's `Retry-After`, if there is time for it.
    fn pause_asked_for(&self, response: &Response<Body>) -> Option<Duration> {
        let seconds: u32 = response.headers().get(header::RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
        let pause = Duration::from_secs(seconds.into()).max(SHORTEST_RETRY);
        let honoured = self.limits.for_command && response.status() == StatusCode::TOO_MANY_REQUESTS;
        (honoured && self.started.elapsed() + pause < self.limits.time).then_some(pause)
    }

    async fn refusal(&self, response: Response<Body>) -> Result<Error, Error> {
        let (code, mut complaint) = (response.status().as_u16(), Vec::new());
        let keep = |part: &[u8]| {
            complaint.extend(part.iter().take(COMPLAINT_LIMIT - complaint.len()));
            Ok(())
        };
        self.read(response.into_body(), keep).await?;
        if code == StatusCode::UNAUTHORIZED && self.transport.is_in_the_clear() {
            let message = "the server wants credentials, which are never sent over http://; use https://".to_owned();
            return Ok(Error::Refused { code, message });
        }
        Ok(Error::refused_with(code, &complaint))
    }

    async fn read(&self, body: Body, mut take: impl FnMut(&[u8]) -> Result<(), Error>) -> Result<(), Error> {
        let limit = self.limits.bytes;
        let mut body = Limited::new(body, limit);
        while let Some(frame) = self.in_time(body.frame()).await? {
            match frame {
                Ok(frame) => take(&frame.into_data().unwrap_or_default())?,
                Err(error) if error.is::<LengthLimitError>() => {
                    return Err(Error::Unreadable(format!("it is longer than {limit} bytes")));
                }
                Err(error) => return Err(Error::unreachable(&*error, self.transport.server())),
            }
        }
        Ok(())
    }

    async fn in_time<T>(&self, work: impl Future<Output = T>) -> Result<T, Error> {
        let since = if self.limits.of_silence { Instant::now() } else { self.started };
        timeout_at(since + self.limits.time, work).await.map_err(|_| {
            // The other pooled connections may lead to the same frozen server.
            self.transport.drop_connections();
            Error::Timeout { server: self.transport.server(), deadline: self.limits.time }
        })
    }

    fn counted<T>(&self, result: Result<T, Error>) -> Result<T, Error> {
        let error = result.as_ref().err();
        if let Some(error) = error {
            tracing::debug!(verb = self.verb, server = self.transport.server(), %error, "a request failed");
        }
        self.transport.cluster.counters.count_request(self.verb, error);
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::scripted::{Answer, Fault, Scripted};

    const SECOND: Duration = Duration::from_secs(1);

    fn times(server: &Scripted, pattern: &str) -> Vec<u64> {
        server.requests(pattern).iter().map(|seen| seen.at.as_secs()).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn a_command_waits_as_a_429_asks_but_only_within_its_deadline_and_the_daemon_does_not() {
        let server = Scripted::new();
        let (command, busy) = (server.client().for_commands(None), Answer::status(429).header("retry-after", "3"));
        server.always("/busy", busy.clone());
        server.always("/slow", Answer::status(429).header("retry-after", "4294967295"));
        server.always("/recovers", Answer::json(1));
        server.once("/recovers", busy);
        assert_eq!(command.unpooled().unwrap().get::<u8>("/recovers").await.unwrap(), 1);
        assert_eq!(times(&server, "/recovers"), [0, 3]);
        for (client, path) in [(&command, "/busy"), (&server.client(), "/busy"), (&command, "/slow")] {
            assert!(client.get::<u8>(path).await.unwrap_err().is(StatusCode::TOO_MANY_REQUESTS));
        }
        assert_eq!((times(&server, "/busy"), times(&server, "/slow")), (vec![3, 6, 9, 12, 12], vec![12]));
    }

    #[tokio::test(start_paused = true)]
    async fn a_command_times_out_on_silence_unless_it_was_given_a_limit_for_the_whole() {
        let server = Scripted::new();
        let trickle = |then| Answer::parts(200, vec![(SECOND * 9, b"1".to_vec()); 3], then);
        server.always("/trickles", trickle(Fault::End));
        server.always("/stalls", trickle(Fault::Freeze));
        let command = |limit| server.client().for_commands(limit);
        for (client, path, outcome) in [
            (command(None), "/trickles", (Some(111), 27)),
            (command(None), "/stalls", (None, 37)),
            (server.client(), "/trickles", (None, 10)),
            (command(Some(SECOND * 20)).within(SECOND), "/trickles", (None, 20)),
            (command(Some(SECOND * 20)).unpooled_at("192.0.2.1:443").unwrap().within(SECOND), "/trickles", (None, 1)),
        ] {
            let started = Instant::now();
            assert_eq!((client.get::<u8>(path).await.ok(), started.elapsed().as_secs()), outcome);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn connections_to_an_apiserver_that_was_taken_out_of_service_are_given_up() {
        for (code, first_try) in [(401, Some(1)), (500, None)] {
            let server = Scripted::new();
            let client = server.client();
            server.on("/version", move |seen| if seen.pool == 0 { Answer::status(code) } else { Answer::json(1) });
            assert_eq!(client.get::<u8>("/version").await.ok(), first_try);
            assert_eq!(client.get::<u8>("/version").await.ok(), Some(1));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_time_is_the_apiservers_whichever_client_heard_it() {
        let server = Scripted::new();
        let client = server.client();
        server.always("/version", Answer::status(403).header("date", "Thu, 01 Jan 2026 12:00:00 GMT"));
        _ = client.unpooled().unwrap().fetch("/version").await;
        sleep(SECOND * 60).await;
        assert_eq!(client.now().to_string(), "2026-01-01T12:01:00Z");
    }

    #[tokio::test(start_paused = true)]
    async fn an_answer_is_given_up_once_its_parts_pass_the_limit() {
        let server = Scripted::new();
        server.always("/version", Answer::parts(200, vec![(SECOND, b"1".to_vec()); 3], Fault::End));
        let within = async |limit| server.client().with_reply_limit(limit).get::<u8>("/version").await;
        assert_eq!(within(3).await.unwrap(), 111);
        assert_eq!(within(2).await.unwrap_err().to_string(), "unreadable answer: it is longer than 2 bytes");
    }

    #[tokio::test(start_paused = true)]
    async fn the_daemon_declines_compression() {
        let server = Scripted::new();
        server.client().unpooled().unwrap().stream("/api/v1/nodes", |_| Ok(())).await.unwrap();
        assert_eq!(server.requests("LIST")[0].headers[header::ACCEPT_ENCODING], "identity");
    }

    #[tokio::test(start_paused = true)]
    async fn every_request_is_counted_by_verb_and_result_whichever_client_made_it() {
        let (server, registry) = (Scripted::new(), prometheus::Registry::new());
        let client = server.client().for_commands(None);
        client.register_metrics(&registry).unwrap();
        server.once("POST", Answer::status(429).header("retry-after", "1"));
        server.once("DELETE", Answer::hang());
        server.once("PUT", Answer::broken());
        let node = serde_json::json!({ "metadata": { "name": "a" } });
        client.create("/api/v1/nodes", &node).await.unwrap();
        _ = client.unpooled().unwrap().create("/api/v1/nodes", &node).await;
        _ = client.unpooled_at("192.0.2.1:443").unwrap().fetch("/api/v1/nodes/b").await;
        _ = client.delete("/api/v1/nodes/a").await;
        _ = client.replace("/api/v1/nodes/a", &node).await;
        let scrape = prometheus::TextEncoder::new().encode_to_string(&registry.gather()).unwrap();
        let series: Vec<_> = scrape.lines().filter_map(|line| line.strip_prefix("api_requests_total")).collect();
        assert_eq!(series.len(), 7 * 9, "rate() misses the first burst of a series that does not start at 0");
        let series: Vec<_> = series.into_iter().filter(|line| !line.ends_with(" 0")).collect();
        let expected = [
            ("conflict", "create"),
            ("not_found", "get"),
            ("ok", "create"),
            ("throttled", "create"),
            ("timeout", "delete"),
            ("unreachable", "update"),
        ];
        assert_eq!(series, expected.map(|(result, verb)| format!(r#"{{result="{result}",verb="{verb}"}} 1"#)));
    }
}
