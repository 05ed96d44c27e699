//! A simulated process is a runtime of its own with a paused clock. It runs only when it is stepped,
//! so it can be frozen, and dropping it is a kill.

use std::cell::Cell;
use std::sync::Once;
use std::time::Duration;

use tokio::runtime::{Builder, Handle, Runtime};
use tokio::time::Instant;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::format::Writer;

/// The wall clock when a simulation begins.
pub const EPOCH_MS: u64 = 1_800_000_000_000;

thread_local! {
    /// The time and the host, for the log.
    pub static RUNNING: Cell<(u64, Option<usize>)> = const { Cell::new((0, None)) };
    /// tokio catches the panic of a task, and the product would abort.
    pub static PANICKED: Cell<bool> = const { Cell::new(false) };
}

pub struct Process {
    runtime: Runtime,
    time: Time,
    reached_ms: u64,
}

/// Tells the simulation's time inside one process.
#[derive(Clone, Copy)]
pub struct Time {
    started: Instant,
    started_ms: u64,
}

impl Time {
    pub fn wall_ms(self) -> u64 {
        EPOCH_MS + self.started_ms + self.started.elapsed().as_millis() as u64
    }
}

impl Process {
    pub fn new(now_ms: u64) -> Self {
        let (mut builder, _seed) = (Builder::new_current_thread(), fastrand::u64(..));
        #[cfg(tokio_unstable)]
        builder.rng_seed(tokio::runtime::RngSeed::from_bytes(&_seed.to_le_bytes()));
        let runtime = builder.enable_time().start_paused(true).build().unwrap();
        let started = runtime.block_on(async { Instant::now() });
        Self { runtime, time: Time { started, started_ms: now_ms }, reached_ms: now_ms }
    }

    pub fn handle(&self) -> &Handle {
        self.runtime.handle()
    }

    pub fn time(&self) -> Time {
        self.time
    }

    /// Runs from `from_ms` to `to_ms`. A process that was frozen finds that its timers have all expired.
    pub fn run(&mut self, host: Option<usize>, from_ms: u64, to_ms: u64) {
        RUNNING.set((from_ms, host));
        let missed = Duration::from_millis(from_ms - std::mem::replace(&mut self.reached_ms, to_ms));
        let until = self.time.started + Duration::from_millis(to_ms - self.time.started_ms);
        self.runtime.block_on(async {
            if !missed.is_zero() {
                tokio::time::advance(missed).await;
            }
            tokio::time::sleep_until(until).await;
        });
    }
}

/// With `TRISTREAM_LOG=info`, the nodes' logs are printed with the simulated time and their host.
pub fn watch_panics_and_logs() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            PANICKED.set(true);
            report(panic);
        }));
        let prefix: fn(&mut Writer<'_>) -> std::fmt::Result = |line| match RUNNING.get() {
            (now_ms, Some(host)) => write!(line, "{now_ms:>6} host {host}"),
            (now_ms, None) => write!(line, "{now_ms:>6} ------"),
        };
        if let Ok(filter) = EnvFilter::try_from_env("TRISTREAM_LOG") {
            tracing_subscriber::fmt()
                .with_env_filter(filter)
                .with_timer(prefix)
                .with_ansi(false)
                .with_test_writer()
                .init();
        }
    });
}
