//! A fleet's timing and size limits.

use std::time::Duration;

use super::error::FleetError;

#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub(super) timeout: Duration,
    pub(super) lease: Duration,
    pub(super) heartbeat: Duration,
    pub(super) max_record_size: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            timeout: Duration::from_millis(250),
            lease: Duration::from_secs(3),
            heartbeat: Duration::from_secs(1),
            max_record_size: 1 << 20,
        }
    }
}

impl Settings {
    pub(super) fn validate(&self) -> Result<(), FleetError> {
        let usable = Duration::from_millis(1)..=Duration::from_secs(3600);
        let times =
            [("timeout", self.timeout), ("lease", self.lease), ("heartbeat", self.heartbeat)];
        match times.into_iter().find(|(_, time)| !usable.contains(time)) {
            Some((option, time)) => Err(FleetError::Config(format!(
                "`{option}` must be between 1 ms and 1 hour, not {time:?}"
            ))),
            None => Ok(()),
        }
    }

    /// How long a heartbeat or a new connection may take. No caller waits for these, and giving
    /// up on the subscription empties the local cache, so this is more lenient than `timeout`.
    pub(super) fn patience(&self) -> Duration {
        2 * self.timeout.max(self.heartbeat)
    }
}
