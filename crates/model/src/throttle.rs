//! The rate limits of a provisioned shard. Times are durations since any fixed moment.

use std::time::Duration;

use crate::limits::MIB;

pub const WRITE_BYTES_PER_SECOND: f64 = MIB as f64;
pub const WRITE_RECORDS_PER_SECOND: f64 = 1000.0;
pub const READ_BYTES_PER_SECOND: f64 = 2.0 * MIB as f64;
pub const READ_CALLS_PER_SECOND: f64 = 5.0;

/// A token bucket that holds one second's worth. It keeps the moment at which it will be full.
#[derive(Debug, Clone, Copy, Default)]
pub struct Bucket {
    full_at: Duration,
}

impl Bucket {
    const BURST: Duration = Duration::from_secs(1);

    /// How long until `amount` may be taken. More than the bucket holds may be taken once it is full.
    pub fn wait(&self, amount: f64, rate: f64, now: Duration) -> Duration {
        let cost = Duration::from_secs_f64(amount / rate).min(Self::BURST);
        (self.full_at.max(now) + cost).saturating_sub(now + Self::BURST)
    }

    /// Takes `amount`, into debt if need be.
    pub fn take(&mut self, amount: f64, rate: f64, now: Duration) {
        self.full_at = self.full_at.max(now) + Duration::from_secs_f64(amount / rate);
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct WriteAccount {
    bytes: Bucket,
    records: Bucket,
}

impl WriteAccount {
    /// Charges for a record of `size` bytes, or says how long it would have to wait.
    pub fn admit(&mut self, size: usize, scale: f64, now: Duration) -> Result<(), Duration> {
        let (byte_rate, record_rate) = (WRITE_BYTES_PER_SECOND * scale, WRITE_RECORDS_PER_SECOND * scale);
        let wait = self.bytes.wait(size as f64, byte_rate, now).max(self.records.wait(1.0, record_rate, now));
        if !wait.is_zero() {
            return Err(wait);
        }
        self.bytes.take(size as f64, byte_rate, now);
        self.records.take(1.0, record_rate, now);
        Ok(())
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct ReadAccount {
    bytes: Bucket,
    calls: Bucket,
}

impl ReadAccount {
    /// Charges for a call, or says how long it would have to wait.
    pub fn admit(&mut self, scale: f64, now: Duration) -> Result<(), Duration> {
        let call_rate = READ_CALLS_PER_SECOND * scale;
        let wait = self.bytes.wait(1.0, READ_BYTES_PER_SECOND * scale, now).max(self.calls.wait(1.0, call_rate, now));
        if !wait.is_zero() {
            return Err(wait);
        }
        self.calls.take(1.0, call_rate, now);
        Ok(())
    }

    /// Charges for what a call returned. It may overdraw, and later calls wait for that.
    pub fn charge(&mut self, bytes: usize, scale: f64, now: Duration) {
        self.bytes.take(bytes as f64, READ_BYTES_PER_SECOND * scale, now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const T0: Duration = Duration::from_secs(100);

    fn admitted(account: &mut WriteAccount, size: usize, scale: f64, now: Duration) -> usize {
        (0..).take_while(|_| account.admit(size, scale, now).is_ok()).count()
    }

    #[test]
    fn a_shard_takes_a_seconds_worth_at_once_and_then_its_rate() {
        let mut account = WriteAccount::default();
        assert_eq!(admitted(&mut account, 10, 1.0, T0), 1000);
        assert_eq!(account.admit(10, 1.0, T0), Err(Duration::from_millis(1)));
        assert_eq!(admitted(&mut account, 10, 1.0, T0 + Duration::from_millis(250)), 250);
        assert_eq!(admitted(&mut account, MIB / 8, 1.0, T0 * 2), 8);
        assert_eq!(admitted(&mut account, MIB / 8, 4.0, T0 * 3), 32);
    }

    #[test]
    fn a_large_record_needs_a_full_bucket_and_is_paid_off_afterwards() {
        let mut account = WriteAccount::default();
        assert_eq!(admitted(&mut account, 10 * MIB, 1.0, T0), 1);
        assert_eq!(account.admit(MIB, 1.0, T0), Err(Duration::from_secs(10)));
    }

    #[test]
    fn reads_are_limited_by_calls_and_by_overdrawn_bytes() {
        let mut account = ReadAccount::default();
        assert_eq!((0..).take_while(|_| account.admit(1.0, T0).is_ok()).count(), 5);
        account.charge(10 * MIB, 1.0, T0);
        assert!(account.admit(1.0, T0 + Duration::from_millis(3900)).is_err());
        assert!(account.admit(1.0, T0 + Duration::from_millis(4100)).is_ok());
    }
}
