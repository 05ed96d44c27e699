//! The log agent.

mod bad_input;
mod crashes;
mod lines;
mod rotation;

use std::fs::{self, File};
use std::io::Write;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use rustix::process::Signal;
use serde_json::Value;
use tokio::process::Command;
use tristream_client::Client;

use crate::harness::*;

/// A cluster with the stream `s`, and a folder of logs beside it.
struct Host {
    cluster: Cluster,
    client: Client,
}

impl Host {
    async fn new() -> Self {
        Self::on(Cluster::one_node().await).await
    }

    async fn on(cluster: Cluster) -> Self {
        let client = cluster.client().await;
        create(&client, "s", 2).await;
        fs::create_dir(cluster.folder().join("logs")).unwrap();
        Self { cluster, client }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.cluster.folder().join("logs").join(name)
    }

    fn append(&self, name: &str, text: impl AsRef<[u8]>) {
        File::options().create(true).append(true).open(self.path(name)).unwrap().write_all(text.as_ref()).unwrap();
    }

    fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    fn copy_and_truncate(&self, from: &str, to: &str) {
        fs::copy(self.path(from), self.path(to)).unwrap();
        File::create(self.path(from)).unwrap();
    }

    fn command(&self, arguments: &str) -> Command {
        self.cluster.command(&format!("agent s --state-dir state --poll 20ms {arguments}"))
    }

    fn start(&self, arguments: &str) -> Running {
        Running::start(&mut self.command(arguments))
    }

    async fn ship(&self, arguments: &str) -> Finished {
        run(self.command(arguments).arg("--once"), b"").await
    }

    async fn status(&self) -> Value {
        self.cluster.run("agent --status --json --state-dir state").await.json()
    }

    async fn stored(&self) -> Vec<String> {
        texts(&read_all(&self.client, "s").await).into_iter().map(str::to_owned).collect()
    }

    /// What the stream holds, once that is at least `count` records.
    async fn stored_at_least(&self, count: usize) -> Vec<String> {
        eventually("the lines are stored", async || self.stored().await.len() >= count).await;
        self.stored().await
    }
}

/// Returns its log.
async fn stop(agent: Running) -> String {
    send_signal(agent.id(), Signal::TERM);
    let finished = agent.ended().await;
    assert_eq!(finished.code, Some(0), "{}", finished.stderr);
    finished.stderr
}

async fn kill(mut agent: Running) {
    agent.child.start_kill().unwrap();
    let finished = agent.ended().await;
    assert_eq!(finished.code, None, "it had ended by itself: {}", finished.stderr);
}

fn lines(numbers: RangeInclusive<usize>) -> Vec<String> {
    numbers.map(|number| format!("line {number}")).collect()
}

fn text(numbers: RangeInclusive<usize>) -> String {
    lines(numbers).into_iter().map(|line| line + "\n").collect()
}

#[track_caller]
fn assert_same(stored: &[String], written: &[String]) {
    let at = stored.iter().zip(written).take_while(|(stored, written)| stored == written).count();
    let counts = (stored.len(), written.len());
    assert!(
        stored == written,
        "{counts:?} stored and written; at {at}, {:?} for {:?}",
        stored.get(at),
        written.get(at)
    );
}
