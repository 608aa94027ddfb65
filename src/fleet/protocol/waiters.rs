//! Wakes the loads that wait for a lease. No hit comes here, so a lock will do.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::sync::watch;

type Senders = HashMap<Vec<u8>, watch::Sender<()>>;

/// Dropping a key's sender wakes all its waiters.
#[derive(Default)]
pub(super) struct Waiters(Mutex<Senders>);

impl Waiters {
    pub(super) fn register(&self, key: &[u8]) -> Waiter<'_> {
        let receiver = self.lock().entry(key.to_vec()).or_default().subscribe();
        Waiter { waiters: self, key: key.to_vec(), receiver: Some(receiver) }
    }

    pub(super) fn wake(&self, key: &[u8]) {
        self.lock().remove(key);
    }

    pub(super) fn wake_all(&self) {
        self.lock().clear();
    }

    fn lock(&self) -> MutexGuard<'_, Senders> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) struct Waiter<'a> {
    waiters: &'a Waiters,
    key: Vec<u8>,
    receiver: Option<watch::Receiver<()>>,
}

impl Waiter<'_> {
    /// Resolves if the key has been woken at any time since `register`.
    pub(super) async fn woken(&mut self) {
        if let Some(receiver) = &mut self.receiver {
            let _ = receiver.changed().await;
        }
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.receiver = None;
        let mut senders = self.waiters.lock();
        if senders.get(&self.key).is_some_and(watch::Sender::is_closed) {
            senders.remove(&self.key);
        }
    }
}
