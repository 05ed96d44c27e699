//! The agent's loop: scan, read, save, send, and wait out whatever goes wrong with the cluster.

use std::collections::VecDeque;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tristream_client::v1::PutResult;
use tristream_client::{Client, ErrorKind, Pending, Writer, WriterOptions, record};
use tristream_model::limits::{self, MIB};

use crate::files::Files;
use crate::folder::{self, Folder};
use crate::journal::Batch;
use crate::reconcile::Inquiry;
use crate::state::State;
use crate::{AgentError, Begin, Options, now_ms};

/// A record in flight takes several times its size in memory, so this is less than the journal holds.
const MAX_IN_FLIGHT: usize = 24;
const MAX_BYTES_IN_FLIGHT: usize = 2 * MIB;
const RELOAD_ATTEMPTS: usize = 10;
const RELOAD_PAUSE: Duration = Duration::from_millis(100);
const RECONNECT_PAUSE: Duration = Duration::from_secs(1);
/// How long a stopping agent waits for answers. Without them, its next start sends those batches again.
const LAST_WAIT: Duration = Duration::from_secs(3);
/// With very many files, scans become rarer so as to take no more than this share of the time.
const SCAN_SHARE: u32 = 10;

/// Ships until `stop` resolves, or with [`Options::once`] until all is stored. `connect` is called
/// again after each outage. The work is done on a thread of its own.
pub async fn run(
    options: Options,
    connect: impl AsyncFn() -> tristream_client::Result<Client> + Send + 'static,
    stop: impl Future<Output = ()> + Send + 'static,
) -> Result<(), AgentError> {
    let runtime = tokio::runtime::Handle::current();
    let work = tokio::task::spawn_blocking(move || {
        let mut shipper = Shipper::open(options)?;
        runtime.block_on(async {
            tokio::select! {
                outcome = shipper.ship(connect) => outcome,
                () = stop => {
                    let _ = timeout(LAST_WAIT, shipper.collect_answers()).await;
                    Ok(())
                }
            }
        })?;
        shipper.save()
    });
    work.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

struct Shipper {
    options: Options,
    folder: Folder,
    state: State,
    files: Files,
    /// One for each of the journal's first batches; `None` for one that has nothing to send.
    in_flight: VecDeque<Option<Pending>>,
    /// The saved journal's first counter. A restart may send anything from there on again.
    settled_below: u64,
    next_scan: Instant,
    is_cut_off: bool,
}

impl Shipper {
    fn open(options: Options) -> Result<Self, AgentError> {
        limits::check_name("stream", &options.stream)?;
        options.key.iter().try_for_each(|key| limits::check_key(key.as_bytes()))?;
        limits::check_range("the longest line in bytes", options.max_line_bytes, 4..=limits::MAX_BYTES_PER_PUT)?;
        limits::check_range("the time between polls in seconds", options.poll.as_secs_f64(), 0.001..=3600.0)?;
        let mut files = Files::new(&options)?;
        let folder = Folder::lock(&options.state_dir)?;
        let (mut state, begin) = match folder::load(&options.state_dir)? {
            Some(state) => (state, Begin::Start),
            None => {
                let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
                (State { host, ..State::default() }, options.begin)
            }
        };
        // Until something has been sent, a mistyped name can still be put right.
        if state.stream != options.stream && state.journal.has_been_used() {
            return Err(AgentError::OtherStream { folder: options.state_dir, stream: state.stream });
        }
        state.stream.clone_from(&options.stream);
        if state.patterns != files.patterns() {
            (state.patterns, state.watching_since_ms) = (files.patterns(), now_ms());
        }
        // So that copies of a state folder, as in a machine's image, do not share an id.
        if state.journal.batches.is_empty() {
            state.journal.change_producer(now_ms());
        }
        state.problems.clear();
        files.scan(&mut state, begin, now_ms());
        files.reload(&mut state)?;
        // A rotation at this very moment can hide a file, and batches that are given up stay so.
        for _ in 0..RELOAD_ATTEMPTS {
            if !state.journal.batches.iter().any(Batch::is_lost) {
                break;
            }
            std::thread::sleep(RELOAD_PAUSE);
            files.scan(&mut state, Begin::Start, now_ms());
            files.reload(&mut state)?;
        }
        let next_scan = Instant::now() + options.poll;
        let mut shipper = Self {
            options,
            folder,
            state,
            files,
            in_flight: VecDeque::new(),
            settled_below: 0,
            next_scan,
            is_cut_off: false,
        };
        shipper.save()?;
        Ok(shipper)
    }

    async fn ship(&mut self, connect: impl AsyncFn() -> tristream_client::Result<Client>) -> Result<(), AgentError> {
        let mut is_forgotten = false;
        loop {
            let attempt = async {
                let client = self.scanning_while(connect()).await??;
                if is_forgotten {
                    self.reconcile(&client).await?;
                    is_forgotten = false;
                }
                self.ship_through(&client).await
            };
            match attempt.await {
                Err(AgentError::Cluster(error)) if error.kind == ErrorKind::ProducerForgotten => is_forgotten = true,
                Err(AgentError::Cluster(error)) if error.kind.is_transient() && !self.options.once => {
                    if !std::mem::replace(&mut self.is_cut_off, true) {
                        tracing::warn!("{error}; the lines wait in their files, and the agent keeps trying");
                    }
                }
                outcome => return self.save().and(outcome),
            }
            self.in_flight.clear();
            self.scanning_while(sleep(RECONNECT_PAUSE)).await?;
        }
    }

    async fn ship_through(&mut self, client: &Client) -> Result<(), AgentError> {
        let (stream, options) =
            (self.options.stream.clone(), WriterOptions { max_requests: MAX_IN_FLIGHT, max_bytes: u32::MAX });
        let mut writer = self.scanning_while(client.writer(&stream, options)).await??;
        loop {
            if Instant::now() >= self.next_scan {
                self.scan();
                self.refill(&writer);
                self.save()?;
            } else if self.in_flight.len() == self.state.journal.batches.len() && self.refill(&writer) {
                // Saved before they are sent, or a restart would cut other batches under the same counters.
                self.save()?;
            }
            self.send(&mut writer).await?;
            if self.options.once && self.in_flight.is_empty() && self.files.is_drained(&self.state, now_ms()) {
                return self.conclude();
            }
            let next_scan = self.next_scan;
            tokio::select! {
                answered = self.collect_answer(), if !self.in_flight.is_empty() => answered?,
                () = sleep_until(next_scan) => {}
            }
        }
    }

    /// Returns whether the journal has grown.
    fn refill(&mut self, writer: &Writer) -> bool {
        let before = self.state.journal.batches.len();
        if self.state.journal.wants_refill() {
            self.files.read(&mut self.state, writer.max_record_bytes() as usize, now_ms());
        }
        self.state.journal.batches.len() > before
    }

    async fn send(&mut self, writer: &mut Writer) -> tristream_client::Result<()> {
        let journal = &self.state.journal;
        let mut bytes: usize = journal.batches.iter().take(self.in_flight.len()).map(|batch| batch.cut.length).sum();
        while self.in_flight.len() < MAX_IN_FLIGHT
            && bytes < MAX_BYTES_IN_FLIGHT
            && let Some(batch) = journal.batches.get(self.in_flight.len())
        {
            let key = Bytes::from(batch.key.clone());
            let records: Vec<_> = batch.data().map(|data| record(key.clone(), data)).collect();
            let stamp = journal.stamp(batch, self.settled_below);
            let pending = if records.is_empty() { None } else { Some(writer.send_stamped(records, stamp).await?) };
            self.in_flight.push_back(pending);
            bytes += batch.cut.length;
        }
        Ok(())
    }

    /// Waits for the oldest batch's answer. It is safe to cancel.
    async fn collect_answer(&mut self) -> tristream_client::Result<()> {
        let results = match self.in_flight.front_mut() {
            Some(Some(pending)) => pending.await.inspect_err(|_| self.in_flight.clear())?,
            Some(None) => Vec::new(),
            None => return Ok(()),
        };
        self.in_flight.pop_front();
        self.acknowledge(results.last());
        if std::mem::take(&mut self.is_cut_off) {
            tracing::info!("the cluster takes records again");
        }
        Ok(())
    }

    async fn collect_answers(&mut self) {
        while !self.in_flight.is_empty() && self.collect_answer().await.is_ok() {}
    }

    fn acknowledge(&mut self, last: Option<&PutResult>) {
        let State { journal, files, lost_bytes, .. } = &mut self.state;
        let Some(batch) = journal.batches.pop_front() else { return };
        if let Some(followed) = files.get_mut(&batch.file) {
            followed.acknowledged = batch.offset + batch.cut.length as u64;
            followed.records += if batch.is_lost() { 0 } else { batch.cut.records.len() as u64 };
            followed.oversized_lines += batch.cut.oversized_lines;
        }
        if batch.is_lost() {
            let (key, offset, length) = (&batch.key, batch.offset, batch.cut.length);
            tracing::warn!("{length} bytes at offset {offset} of {key:?} vanished while they were being sent");
            *lost_bytes += length as u64;
        }
        if let Some(last) = last {
            journal.last_stored.insert(batch.key, Bytes::copy_from_slice(&last.sequence_number));
        }
    }

    async fn reconcile(&mut self, client: &Client) -> Result<(), AgentError> {
        tracing::info!("the shards no longer remember the last batches, so the stream is searched for them");
        let (stream, mut inquiry) = (self.options.stream.clone(), Inquiry::about(&self.state.journal));
        let retention_ms = self.scanning_while(client.describe_stream(&stream)).await??.retention_seconds * 1000;
        let doubt = match self.scanning_while(inquiry.search(client, &stream)).await? {
            Ok(()) if inquiry.since_ms + retention_ms <= now_ms() => Some("they may have been stored, and expired"),
            Ok(()) => None,
            Err(error) if error.kind == ErrorKind::PermissionDenied => Some("this access key may not read the stream"),
            Err(error) => return Err(error.into()),
        };
        let (found, missing) = inquiry.apply(&mut self.state.journal);
        match doubt.filter(|_| missing > 0) {
            Some(doubt) => {
                tracing::warn!("{missing} records are sent again, and some may be repeats: {doubt}");
                self.state.perhaps_repeated += missing as u64;
            }
            None => tracing::info!("{found} records are in the stream, and {missing} are sent again"),
        }
        self.state.journal.change_producer(now_ms());
        self.save()
    }

    /// Files are followed through an outage too, so that none is rotated out of reach unseen.
    async fn scanning_while<T>(&mut self, work: impl Future<Output = T>) -> Result<T, AgentError> {
        let mut work = pin!(work);
        loop {
            tokio::select! {
                outcome = &mut work => return Ok(outcome),
                () = sleep_until(self.next_scan) => {
                    self.scan();
                    self.save()?;
                }
            }
        }
    }

    fn scan(&mut self) {
        let began = Instant::now();
        self.files.scan(&mut self.state, Begin::Start, now_ms());
        self.next_scan = began + self.options.poll.max(began.elapsed() * SCAN_SHARE);
    }

    fn save(&mut self) -> Result<(), AgentError> {
        self.folder.save(&self.state)?;
        self.settled_below = self.state.journal.first_counter();
        Ok(())
    }

    fn conclude(&self) -> Result<(), AgentError> {
        for followed in self.files.unfinished(&self.state) {
            let (path, bytes) = (&followed.path, followed.unread_bytes());
            tracing::warn!("the last {bytes} bytes of {path:?} are held back, as no newline follows them");
        }
        let problems: Vec<_> =
            self.state.problems.iter().map(|(subject, problem)| format!("{subject} {problem}")).collect();
        if problems.is_empty() { Ok(()) } else { Err(AgentError::Incomplete(problems)) }
    }
}
