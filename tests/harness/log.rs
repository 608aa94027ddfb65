//! What a listener or a loader has seen.

use std::sync::{Arc, Mutex};

use herdless::RemovalCause;

pub struct Log<T>(Arc<Mutex<Vec<T>>>);

impl<T> Log<T> {
    pub fn push(&self, event: T) {
        self.0.lock().unwrap().push(event);
    }

    /// The events since the last call.
    pub fn take(&self) -> Vec<T> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

impl<K: Clone + Send + 'static, V: Clone + Send + 'static> Log<(K, V, RemovalCause)> {
    pub fn listener(&self) -> impl Fn(&K, &V, RemovalCause) + Send + Sync + use<K, V> {
        let log = self.clone();
        move |key, value, cause| log.push((key.clone(), value.clone(), cause))
    }
}

impl<T> Default for Log<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> Clone for Log<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}
