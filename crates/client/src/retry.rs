//! Decides whether, and when, to try again.

use std::time::{Duration, Instant};

use tristream_model::{Error, ErrorKind, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// One run of failures.
#[derive(Debug)]
pub(crate) struct Retry {
    patience: Duration,
    failing_since: Option<Instant>,
    pause: Duration,
    /// An attempt may have written, so no later failure can promise that nothing was.
    uncertain: bool,
}

impl Retry {
    pub fn new(patience: Duration) -> Self {
        Self { patience, failing_since: None, pause: FIRST_PAUSE, uncertain: false }
    }

    pub fn is_uncertain(&self) -> bool {
        self.uncertain
    }

    /// Starts the patience afresh, after progress.
    pub fn reset(&mut self) {
        (self.failing_since, self.pause) = (None, FIRST_PAUSE);
    }

    /// Sleeps until the next attempt is due, or returns the error to give up with.
    pub async fn wait(&mut self, error: Error) -> Result<()> {
        tracing::debug!(%error, "an attempt failed");
        tokio::time::sleep(self.pause_after(error, Instant::now())?).await;
        Ok(())
    }

    fn pause_after(&mut self, error: Error, now: Instant) -> Result<Duration> {
        if !error.kind.is_transient() {
            return Err(error);
        }
        self.uncertain |= error.kind == ErrorKind::OutcomeUnknown;
        if now.duration_since(*self.failing_since.get_or_insert(now)) >= self.patience {
            return Err(self.give_up(error));
        }
        let pause = self.pause.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        Ok(error.retry_after.map_or(pause, |asked| asked.max(pause)))
    }

    fn give_up(&self, mut error: Error) -> Error {
        if self.uncertain {
            error.kind = ErrorKind::OutcomeUnknown;
        }
        if !self.patience.is_zero() {
            error.message = format!("gave up after {:?}: {}", self.patience, error.message);
        }
        error
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATIENCE: Duration = Duration::from_secs(60);

    #[test]
    fn patience_runs_from_the_first_failure_since_progress() {
        let (mut retry, start) = (Retry::new(PATIENCE), Instant::now());
        assert!(retry.pause_after(Error::unavailable("down"), start).is_ok());
        retry.reset();
        assert!(retry.pause_after(Error::unavailable("down"), start + PATIENCE).is_ok());
        let error = retry.pause_after(Error::unavailable("down"), start + 2 * PATIENCE).unwrap_err();
        assert_eq!(error, Error::unavailable("gave up after 60s: down"));
    }

    #[test]
    fn giving_up_never_hides_an_attempt_that_may_have_written() {
        let (mut retry, start) = (Retry::new(PATIENCE), Instant::now());
        retry.pause_after(Error::new(ErrorKind::OutcomeUnknown, "cut off"), start).unwrap();
        let error = retry.pause_after(Error::unavailable("down"), start + PATIENCE).unwrap_err();
        assert_eq!(error.kind, ErrorKind::OutcomeUnknown);
    }

    #[test]
    fn a_stated_wait_is_kept_and_a_lasting_error_is_not_retried() {
        let (mut retry, now) = (Retry::new(PATIENCE), Instant::now());
        let wait = Duration::from_secs(3);
        assert_eq!(retry.pause_after(Error::new(ErrorKind::Throttled, "slow").retry_after(wait), now), Ok(wait));
        assert_eq!(retry.pause_after(Error::invalid("bad"), now), Err(Error::invalid("bad")));
    }
}
