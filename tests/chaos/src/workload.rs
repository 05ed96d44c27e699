//! Writers and readers of every kind, which tell the history all that they do.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tristream_model::{ErrorKind, Result, SequenceNumber, ShardId, Start};

use crate::door::{Door, Member, Page, Record, Stamp, StreamPlan};
use crate::history::{History, Reader};

const KEYS_PER_WRITER: u32 = 12;
const STAMPED_ATTEMPTS: usize = 6;
const PIPELINED_REQUESTS: usize = 8;
const MAX_SHARDS: u32 = 4;
const POLL: Duration = Duration::from_millis(50);

#[derive(Debug, Clone)]
pub struct Plan {
    pub seed: u64,
    pub streams: Vec<StreamPlan>,
    /// The mean time between a writer's requests.
    pub pause: Duration,
    /// When a caller stops waiting for an answer, and tries another gateway.
    pub attempt_timeout: Duration,
    /// How long the cluster gets to make progress while no fault lasts.
    pub patience: Duration,
    pub reshard_every: Option<Duration>,
    /// How much earlier than its retention a record may expire, because clocks differ.
    pub clock_error: Duration,
}

impl Plan {
    /// For real processes on a busy machine: a stream that keeps everything, and one that soon expires.
    pub fn in_real_time(seed: u64) -> Self {
        let stream = |kind: &str, retention| StreamPlan {
            name: format!("chaos-{seed:x}-{kind}"),
            shards: 3,
            retention,
            limit_scale: None,
        };
        Self {
            seed,
            streams: vec![stream("lasting", None), stream("brief", Some(Duration::from_secs(10)))],
            pause: Duration::from_millis(50),
            attempt_timeout: Duration::from_secs(3),
            patience: Duration::from_secs(90),
            reshard_every: Some(Duration::from_secs(15)),
            clock_error: Duration::from_secs(1),
        }
    }
}

pub struct Workload<D> {
    shared: Arc<Shared<D>>,
    tasks: Mutex<JoinSet<()>>,
}

struct Shared<D> {
    door: Arc<D>,
    plan: Plan,
    history: Arc<History>,
    /// For each writer, when it sent the last request that was wholly stored.
    progress: Mutex<Vec<Option<Instant>>>,
    held: watch::Sender<bool>,
    stopping: CancellationToken,
}

struct Writer<D> {
    shared: Arc<Shared<D>>,
    number: usize,
    stream: usize,
    rng: Rng,
}

impl<D: Door> Workload<D> {
    /// Creates the streams, and starts three writers, a reader, a subscriber and a group of two on each.
    pub async fn start(door: Arc<D>, history: Arc<History>, plan: Plan) -> Result<Self> {
        let mut rng = Rng::with_seed(plan.seed);
        let progress = Mutex::new(vec![None; 3 * plan.streams.len()]);
        let shared = Arc::new(Shared {
            door,
            plan,
            history,
            progress,
            held: watch::Sender::new(false),
            stopping: CancellationToken::new(),
        });
        let (plan, mut tasks) = (&shared.plan, JoinSet::new());
        for planned in &plan.streams {
            shared.door.create(0, planned).await?;
            let lifetime = planned.retention.map_or(Duration::MAX, |kept| kept.saturating_sub(plan.clock_error));
            let stream = shared.history.add_stream(lifetime);
            let mut writer =
                |kind: usize| Writer { shared: shared.clone(), number: 3 * stream + kind, stream, rng: rng.fork() };
            tasks.spawn(shared.until_stopped(writer(0).write_plain()));
            tasks.spawn(shared.until_stopped(writer(1).write_stamped()));
            tasks.spawn(shared.until_stopped(writer(2).write_pipelined()));
            tasks.spawn(shared.until_stopped(shared.clone().read_pages(stream, rng.fork())));
            tasks.spawn(shared.until_stopped(shared.clone().reshard(stream, rng.fork())));
            tasks.spawn(shared.clone().subscribe(stream, rng.fork()));
            for name in ["one", "two"] {
                tasks.spawn(shared.clone().consume(stream, name, rng.fork()));
            }
        }
        Ok(Self { shared, tasks: Mutex::new(tasks) })
    }

    pub fn plan(&self) -> &Plan {
        &self.shared.plan
    }

    /// While they are held, the writers begin no new request.
    pub fn hold_writers(&self, held: bool) {
        self.shared.held.send_replace(held);
    }

    /// Waits until every writer has had a request stored that it sent after this call.
    pub async fn flows(&self) -> bool {
        let (began, Shared { progress, plan, history, .. }) = (Some(Instant::now()), &*self.shared);
        while let Some(stuck) = { progress.lock().iter().position(|sent| *sent < began) } {
            if began.is_some_and(|began| began.elapsed() > plan.patience) {
                history.violation(format!("no progress: writer {stuck} has stored nothing for {:?}", plan.patience));
                return false;
            }
            sleep(POLL).await;
        }
        true
    }

    /// Ends the writing, and waits until the subscribers and groups have everything.
    pub async fn stop(&self) {
        self.shared.stopping.cancel();
        let tasks = std::mem::take(&mut *self.tasks.lock());
        if timeout(self.shared.plan.patience, tasks.join_all()).await.is_err() {
            self.shared.history.violation("no progress: a subscriber or a group never got the last records".into());
        }
    }

    /// Stops, and reads all of every stream at each gateway, which serves it from the replicas in its zone.
    pub async fn finish(&self, gateways: usize) {
        self.stop().await;
        for (stream, StreamPlan { name, .. }) in self.shared.plan.streams.iter().enumerate() {
            for gateway in 0..gateways {
                let read = |shard, start| self.shared.door.read(gateway, name, shard, start, 10_000);
                self.read_everything(stream, read).await;
            }
        }
    }

    /// Reads each shard that is known to have held a record, from its oldest record to its end.
    pub async fn read_everything<F>(&self, stream: usize, read: impl Fn(ShardId, Start) -> F)
    where
        F: Future<Output = Result<Page>>,
    {
        let (Shared { history, plan, .. }, mut reader) = (&*self.shared, Reader::of_shards("the last read", stream));
        for tip in history.tips(stream) {
            let mut last_page = Instant::now();
            loop {
                match read(tip.shard, reader.position(tip.shard).map_or(Start::Oldest, Start::At)).await {
                    Ok(page) => {
                        history.page(&mut reader, Some(tip), &page);
                        last_page = Instant::now();
                        if page.caught_up {
                            break;
                        }
                    }
                    Err(error) if !error.kind.is_transient() => break history.read_failed(&reader, Some(tip), &error),
                    Err(error) if last_page.elapsed() > plan.patience => {
                        return history.violation(format!("no progress: the last read was told: {error}"));
                    }
                    Err(_) => sleep(POLL).await,
                }
            }
        }
    }
}

impl<D: Door> Shared<D> {
    fn until_stopped<F: Future<Output = ()>>(&self, work: F) -> impl Future<Output = ()> + use<D, F> {
        let stopping = self.stopping.clone();
        async move { stopping.run_until_cancelled(work).await.unwrap_or(()) }
    }

    async fn pause(&self, rng: &mut Rng) {
        sleep(self.plan.pause.mul_f64(2.0 * rng.f64())).await;
    }

    async fn read_pages(self: Arc<Self>, stream: usize, mut rng: Rng) {
        let (name, mut reader) = (&self.plan.streams[stream].name, Reader::of_shards("a reader", stream));
        let mut expired = Vec::new();
        loop {
            self.pause(&mut rng).await;
            let mut tips = self.history.tips(stream);
            tips.retain(|tip| !reader.has_ended(tip.shard) && !expired.contains(&tip.shard));
            let Some(tip) = rng.choice(tips) else { continue };
            let start = reader.position(tip.shard).map_or(Start::Oldest, Start::At);
            let max_records = if rng.bool() { rng.u32(1..8) } else { 10_000 };
            let reading = self.door.read(rng.usize(..), name, tip.shard, start, max_records);
            match timeout(self.plan.attempt_timeout, reading).await {
                Ok(Ok(page)) => self.history.page(&mut reader, Some(tip), &page),
                Ok(Err(error)) => {
                    expired.extend((error.kind == ErrorKind::NotFound).then_some(tip.shard));
                    self.history.read_failed(&reader, Some(tip), &error);
                }
                Err(_) => {}
            }
        }
    }

    /// Ends once the writers have stopped and it has got all that they stored.
    async fn subscribe(self: Arc<Self>, stream: usize, mut rng: Rng) {
        let (planned, mut reader) = (&self.plan.streams[stream], Reader::of_whole_stream("a subscriber", stream));
        let has_all = |reader: &Reader| {
            let is_read = |tip: &SequenceNumber| reader.position(tip.shard) > Some(*tip);
            self.stopping.is_cancelled()
                && (planned.retention.is_some() || self.history.tips(stream).iter().all(is_read))
        };
        while !has_all(&reader) {
            let following = async {
                let mut pages = self.door.subscribe(rng.usize(..), &planned.name, reader.positions()).await?;
                while !has_all(&reader)
                    && let Ok(Some(page)) = timeout(2 * self.plan.attempt_timeout, pages.next()).await
                {
                    self.history.page(&mut reader, None, &page?);
                }
                Ok(())
            };
            // Moving on now and then tests resuming, and every gateway.
            if let Ok(Err(error)) = timeout(5 * self.plan.attempt_timeout, following).await {
                self.history.read_failed(&reader, None, &error);
                self.pause(&mut rng).await;
            }
        }
    }

    /// Dies now and then, and joins again at any gateway. Ends as a subscriber does.
    async fn consume(self: Arc<Self>, stream: usize, name: &str, mut rng: Rng) {
        let (planned, lease) = (&self.plan.streams[stream], self.plan.attempt_timeout);
        let has_all = async {
            self.stopping.cancelled().await;
            while planned.retention.is_none() && !self.history.group_has_all(stream) {
                sleep(POLL).await;
            }
        };
        let consuming = async {
            loop {
                let (history, name) = (self.history.clone(), name.to_owned());
                let member = Member { history, stream_number: stream, stream: planned.name.clone(), name, lease };
                let life = lease.mul_f64(6.0 * rng.f64());
                match timeout(life, self.door.consume(rng.usize(..), member)).await {
                    Ok(Err(error)) if error.kind != ErrorKind::Fenced => {
                        self.history.read_failed(&Reader::of_shards("a group's member", stream), None, &error);
                    }
                    _ => {}
                }
                self.pause(&mut rng).await;
            }
        };
        tokio::select! {
            biased;
            () = has_all => {}
            () = consuming => {}
        }
    }

    async fn reshard(self: Arc<Self>, stream: usize, mut rng: Rng) {
        while let Some(every) = self.plan.reshard_every {
            sleep(every.mul_f64(2.0 * rng.f64())).await;
            let name = &self.plan.streams[stream].name;
            match self.door.set_shard_count(rng.usize(..), name, rng.u32(1..=MAX_SHARDS)).await {
                Err(error) if !error.kind.is_transient() && error.kind != ErrorKind::Conflict => {
                    self.history.violation(format!("false error: resharding was told: {error}"));
                }
                _ => {}
            }
        }
    }
}

impl<D: Door> Writer<D> {
    async fn await_turn(&self) {
        let _ = self.shared.held.subscribe().wait_for(|held| !held).await;
    }

    fn new_request(&mut self, producer: u64) -> (Range<usize>, Vec<Record>) {
        let (rng, first_key) = (&mut self.rng, self.number as u32 * KEYS_PER_WRITER);
        let shape = |_| {
            let most_bytes = if rng.u8(..16) == 0 { 6_000 } else { 200 };
            (first_key + rng.u32(..KEYS_PER_WRITER), rng.usize(..most_bytes))
        };
        let shapes: Vec<_> = (0..1 + producer % 3 * 3).map(shape).collect();
        self.shared.history.new_request(self.stream, producer, &shapes)
    }

    /// Returns whether the whole request is stored.
    async fn attempt(&mut self, numbers: Range<usize>, records: Vec<Record>, stamp: Option<Stamp>) -> bool {
        let (Shared { door, plan, history, progress, .. }, sent) = (&*self.shared, Instant::now());
        history.attempt(numbers.clone());
        let putting = door.put(self.rng.usize(..), &plan.streams[self.stream].name, records, stamp);
        let stored = timeout(plan.attempt_timeout, putting).await.is_ok_and(|answer| history.answer(numbers, answer));
        if stored {
            progress.lock()[self.number] = Some(sent);
        }
        self.shared.pause(&mut self.rng).await;
        stored
    }

    async fn write_plain(mut self) {
        for producer in 0.. {
            self.await_turn().await;
            let (numbers, records) = self.new_request(producer);
            self.attempt(numbers, records, None).await;
        }
    }

    /// Retries through other gateways, and now and then repeats a request as if its reply were lost.
    async fn write_stamped(mut self) {
        let random = std::array::from_fn(|_| self.rng.u8(..));
        let producer = uuid::Builder::from_unix_timestamp_millis(self.shared.door.now_ms(), &random).into_uuid();
        for counter in 1.. {
            self.await_turn().await;
            let (numbers, records) = self.new_request(1);
            let stamp = Stamp { producer, counter, first_sent_ms: self.shared.door.now_ms() };
            for _ in 0..STAMPED_ATTEMPTS {
                if self.attempt(numbers.clone(), records.clone(), Some(stamp)).await && self.rng.u8(..5) > 0 {
                    break;
                }
            }
        }
    }

    async fn write_pipelined(mut self) {
        for producer in 0.. {
            self.await_turn().await;
            let (numbers, requests): (Vec<_>, Vec<_>) =
                (0..PIPELINED_REQUESTS).map(|_| self.new_request(producer)).unzip();
            let (Shared { door, plan, history, progress, .. }, sent) = (&*self.shared, Instant::now());
            numbers.iter().for_each(|numbers| history.attempt(numbers.clone()));
            let (name, pause) = (&plan.streams[self.stream].name, plan.pause.mul_f64(self.rng.f64() / 4.0));
            let answers = door.put_pipelined(self.rng.usize(..), name, requests, pause).await;
            let stored = numbers.into_iter().zip(answers).map(|(numbers, answer)| history.answer(numbers, answer));
            if stored.filter(|stored| *stored).count() == PIPELINED_REQUESTS {
                progress.lock()[self.number] = Some(sent);
            }
            sleep(plan.pause * PIPELINED_REQUESTS as u32).await;
        }
    }
}
