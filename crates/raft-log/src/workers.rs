//! Runs the writer and the keeper, which are step functions, on threads or on tasks.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use crate::Execution;
use crate::fs::DirectoryLock;
use crate::shared::Shared;

pub enum Next {
    Again,
    /// Until the worker's bell rings, or at most this long.
    Wait(Duration),
    Stop,
}

pub trait Worker: Send + 'static {
    /// Does a bounded amount of work without waiting for anyone. An error stops the log.
    fn step(&mut self, shared: &Shared, now: Instant) -> io::Result<Next>;
}

/// Wakes a worker. A ring is remembered until the worker next waits.
#[derive(Default)]
pub struct Bell {
    rung: Mutex<bool>,
    thread: Condvar,
    task: Notify,
}

impl Bell {
    pub fn ring(&self) {
        *self.rung.lock() = true;
        self.thread.notify_one();
        self.task.notify_one();
    }

    fn wait(&self, limit: Duration) {
        let mut rung = self.rung.lock();
        if !*rung {
            self.thread.wait_for(&mut rung, limit);
        }
        *rung = false;
    }
}

/// Held by everyone who may write to the directory. The last to let go unlocks it, and then closes the channel.
pub struct Tenancy {
    pub _lock: DirectoryLock,
    pub _ended: watch::Sender<()>,
}

pub fn spawn(
    name: &str,
    mut worker: impl Worker,
    bell: Arc<Bell>,
    shared: Arc<Shared>,
    tenancy: Arc<Tenancy>,
) -> io::Result<()> {
    let (execution, fs) = (shared.options.execution, shared.fs.clone());
    let mut step = move || {
        let _held = &tenancy;
        worker.step(&shared, Instant::now()).unwrap_or_else(|error| {
            shared.fail(error);
            Next::Stop
        })
    };
    if execution == Execution::Inline {
        tokio::runtime::Handle::try_current().map_err(io::Error::other)?.spawn(async move {
            loop {
                match step() {
                    Next::Again => tokio::task::yield_now().await,
                    Next::Wait(limit) => {
                        let _ = tokio::time::timeout(limit, bell.task.notified()).await;
                        if !fs.simulated_latency().is_zero() {
                            tokio::time::sleep(fs.simulated_latency()).await;
                        }
                    }
                    Next::Stop => return,
                }
            }
        });
    } else {
        std::thread::Builder::new().name(name.into()).spawn(move || {
            loop {
                match step() {
                    Next::Again => {}
                    Next::Wait(limit) => bell.wait(limit),
                    Next::Stop => return,
                }
            }
        })?;
    }
    Ok(())
}
