//! Child processes that never outlive this one, and whose logs it relays.

use std::io;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use crate::output;

/// How long a child may take to stop before it is killed, which loses nothing either.
const STOP_TIMEOUT: Duration = Duration::from_secs(15);

/// They are numbered in the order in which they were started.
#[derive(Default)]
pub struct Children {
    /// Each takes the time that its child is given to stop by itself.
    stops: Vec<Option<oneshot::Sender<Duration>>>,
    running: JoinSet<io::Result<(usize, ExitStatus)>>,
}

impl Children {
    /// The command must take `--stop-with-stdin`. `name` marks its log.
    pub fn start(&mut self, name: &'static str, command: &mut Command) -> io::Result<()> {
        let child = command
            // The pipe closes however this process ends, so no child is left behind.
            .arg("--stop-with-stdin")
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            // Ctrl-C is for this process, which then stops its children.
            .process_group(0)
            .kill_on_drop(true)
            .spawn()?;
        let (number, (stop, stopping)) = (self.stops.len(), oneshot::channel());
        self.stops.push(Some(stop));
        self.running.spawn(async move { Ok((number, attend(name, child, stopping).await?)) });
        Ok(())
    }

    /// Sends SIGKILL, with no warning before it.
    pub fn kill(&mut self, number: usize) {
        if let Some(stop) = self.stops.get_mut(number).and_then(Option::take) {
            let _ = stop.send(Duration::ZERO);
        }
    }

    /// The next child to end, and how it did. `None` once all have.
    pub async fn next_end(&mut self) -> anyhow::Result<Option<(usize, ExitStatus)>> {
        Ok(self.running.join_next().await.transpose()?.transpose()?)
    }

    pub async fn stop(self) {
        for stop in self.stops.into_iter().flatten() {
            let _ = stop.send(STOP_TIMEOUT);
        }
        self.running.join_all().await;
    }
}

async fn attend(name: &str, mut child: Child, stopping: oneshot::Receiver<Duration>) -> io::Result<ExitStatus> {
    let (mut stdin, log) = (child.stdin.take(), child.stderr.take());
    let relay = async {
        let Some(log) = log else { return };
        let mut lines = BufReader::new(log).split(b'\n');
        while let Ok(Some(line)) = lines.next_segment().await {
            output::note(format_args!("[{name}] {}", String::from_utf8_lossy(&line)));
        }
    };
    let stop = async {
        if let Some(grace) = stopping.await.ok().filter(|grace| !grace.is_zero()) {
            stdin.take();
            tokio::time::sleep(grace).await;
        }
    };
    let ended = tokio::select! {
        (status, ()) = async { tokio::join!(child.wait(), relay) } => Some(status),
        () = stop => None,
    };
    match ended {
        Some(status) => status,
        None => child.kill().await.and(child.wait().await),
    }
}
