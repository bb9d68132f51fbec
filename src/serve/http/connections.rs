//! The open connections. When there are too many, an old one goes, so that a new caller always gets in.

use std::{cmp::Reverse, collections::HashMap, net::IpAddr, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{task::AbortHandle, time::Instant};

/// For the TLS handshake and the first request's headers together.
const FIRST_REQUEST_DEADLINE: Duration = Duration::from_secs(5);
/// Longer than the 90 s after which an apiserver drops an idle connection, so that it never loses a race with us.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Activity {
    peer: IpAddr,
    opened: Instant,
    last_request: Mutex<Option<Instant>>,
}

pub struct Connections {
    limit: usize,
    open: Vec<(AbortHandle, Arc<Activity>)>,
}

impl Activity {
    pub fn new(peer: IpAddr) -> Self {
        Self { peer, opened: Instant::now(), last_request: Mutex::new(None) }
    }

    pub fn note_request(&self) {
        *self.last_request.lock() = Some(Instant::now());
    }

    /// Its address, and whether it has sent a request: pods may share an address with an apiserver's tunnel.
    fn group(&self) -> (IpAddr, bool) {
        (self.peer, self.last_request.lock().is_some())
    }

    fn deadline(&self) -> Instant {
        self.last_request.lock().map_or(self.opened + FIRST_REQUEST_DEADLINE, |at| at + IDLE_TIMEOUT)
    }

    fn last_seen(&self) -> Instant {
        self.last_request.lock().unwrap_or(self.opened)
    }
}

impl Connections {
    pub fn new(limit: usize) -> Self {
        Self { limit, open: Vec::new() }
    }

    pub fn admit(&mut self, task: AbortHandle, activity: Arc<Activity>) {
        if self.open.len() >= self.limit {
            self.sweep();
        }
        if self.open.len() >= self.limit {
            self.evict_one();
        }
        self.open.push((task, activity));
    }

    /// Waits until one may be overdue.
    pub async fn close_overdue(&mut self) {
        match self.open.iter().map(|(_, activity)| activity.deadline()).min() {
            Some(deadline) => tokio::time::sleep_until(deadline).await,
            None => std::future::pending().await,
        }
        self.sweep();
    }

    fn sweep(&mut self) {
        let now = Instant::now();
        self.open.retain(|(task, activity)| {
            let too_slow = activity.deadline() <= now;
            if too_slow {
                task.abort();
            }
            !too_slow && !task.is_finished()
        });
    }

    /// The stalest of the largest group goes, so that a flood pushes out only its own.
    fn evict_one(&mut self) {
        let mut sizes = HashMap::<_, usize>::new();
        for (_, activity) in &self.open {
            *sizes.entry(activity.group()).or_default() += 1;
        }
        let rank = |activity: &Activity| (Reverse(sizes.get(&activity.group())), activity.last_seen());
        if let Some((position, _)) = self.open.iter().enumerate().min_by_key(|(_, (_, activity))| rank(activity)) {
            self.open.swap_remove(position).0.abort();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn open(connections: &mut Connections, speaks: bool) -> Arc<Activity> {
        open_from(1, connections, speaks).await
    }

    async fn open_from(host: u8, connections: &mut Connections, speaks: bool) -> Arc<Activity> {
        tokio::time::advance(Duration::from_millis(1)).await;
        let activity = Arc::new(Activity::new([192, 0, 2, host].into()));
        if speaks {
            activity.note_request();
        }
        connections.admit(tokio::spawn(std::future::pending::<()>()).abort_handle(), activity.clone());
        activity
    }

    fn is_open(activity: &Arc<Activity>) -> bool {
        Arc::strong_count(activity) > 1
    }

    #[tokio::test(start_paused = true)]
    async fn connections_that_send_nothing_are_closed_first_and_time_out() {
        let mut connections = Connections::new(8);
        let apiserver = open(&mut connections, true).await;
        for _ in 0..100 {
            open(&mut connections, false).await;
        }
        assert_eq!(connections.open.len(), 8);
        tokio::time::advance(FIRST_REQUEST_DEADLINE).await;
        connections.sweep();
        assert!(is_open(&apiserver) && connections.open.len() == 1);
    }

    #[tokio::test(start_paused = true)]
    async fn idle_connections_do_not_push_out_a_new_one_in_mid_handshake() {
        let mut connections = Connections::new(8);
        let oldest = open(&mut connections, true).await;
        for _ in 0..7 {
            open(&mut connections, true).await;
        }
        let newcomer = open(&mut connections, false).await;
        open(&mut connections, true).await;
        assert!(is_open(&newcomer) && !is_open(&oldest));
    }

    #[tokio::test(start_paused = true)]
    async fn a_flood_from_one_address_pushes_out_only_its_own_connections() {
        for flood_speaks in [false, true] {
            let mut connections = Connections::new(8);
            let apiserver = [open(&mut connections, true).await, open(&mut connections, false).await];
            for _ in 0..100 {
                open_from(2, &mut connections, flood_speaks).await;
            }
            assert!(apiserver.iter().all(is_open));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_connection_is_closed_two_minutes_after_its_last_request() {
        let mut connections = Connections::new(8);
        let apiserver = open(&mut connections, true).await;
        tokio::time::advance(Duration::from_secs(90)).await;
        apiserver.note_request();
        let last_request = Instant::now();
        while is_open(&apiserver) {
            connections.close_overdue().await;
        }
        assert_eq!(last_request.elapsed().as_secs(), 120);
    }
}
