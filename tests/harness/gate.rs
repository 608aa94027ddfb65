//! A place where a loader, or any other user code, waits for the test.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use tokio::sync::Semaphore;

use super::{block_on, wait_until};

#[derive(Clone)]
pub struct Gate {
    is_reached: Arc<AtomicBool>,
    /// It has no permits, so only closing it ends a wait.
    barrier: Arc<Semaphore>,
}

impl Default for Gate {
    fn default() -> Self {
        Self { is_reached: Arc::default(), barrier: Arc::new(Semaphore::new(0)) }
    }
}

impl Gate {
    pub async fn pass(&self) {
        self.is_reached.store(true, SeqCst);
        let _opened = self.barrier.acquire().await;
    }

    pub fn pass_blocking(&self) {
        block_on(self.pass());
    }

    pub fn is_reached(&self) -> bool {
        self.is_reached.load(SeqCst)
    }

    #[track_caller]
    pub fn wait_for_arrival(&self) {
        wait_until("the gate is reached", || self.is_reached());
    }

    pub fn open(&self) {
        self.barrier.close();
    }
}
