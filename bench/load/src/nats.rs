//! NATS JetStream: a stream with three replicas for each partition, written at its leader.

use std::time::Duration;

use anyhow::{Context as _, Result};
use async_nats::jetstream::consumer::pull::MessagesErrorKind;
use async_nats::jetstream::{Context, ContextBuilder, consumer, stream};
use bytes::Bytes;
use futures::StreamExt;

use crate::{Lane, Peer};

const FIRST_PORT: usize = 4222;

pub struct Nats {
    /// Each stream's name, and a connection to its leader.
    streams: Vec<(String, Context)>,
}

pub struct Publisher(String, Context);

impl Peer for Nats {
    type Lane = Publisher;

    async fn prepare(names: &[String]) -> Result<Self> {
        let (mut servers, mut streams) = (Vec::new(), Vec::new());
        for port in FIRST_PORT..FIRST_PORT + 3 {
            let client = async_nats::connect(format!("127.0.0.1:{port}")).await?;
            let patient = ContextBuilder::new().timeout(Duration::from_secs(60)).ack_timeout(Duration::from_secs(60));
            servers.push(patient.max_ack_inflight(1 << 20).build(client));
        }
        for name in names {
            let config = stream::Config { name: name.clone(), num_replicas: 3, ..stream::Config::default() };
            let stream = servers[0].create_stream(config).await?;
            let leader = stream.cached_info().cluster.as_ref().and_then(|cluster| cluster.leader.as_ref());
            let leader: usize = leader.context("the stream has no leader")?.trim_start_matches('n').parse()?;
            streams.push((name.clone(), servers[leader].clone()));
        }
        Ok(Self { streams })
    }

    async fn lane(&self, partition: usize) -> Result<Publisher> {
        let (name, leader) = self.streams[partition].clone();
        Ok(Publisher(name, leader))
    }

    async fn read_back(&self, partition: usize, expected: u64) -> Result<u64> {
        let (name, leader) = &self.streams[partition];
        let stream = leader.get_stream(name).await?;
        let config = consumer::pull::Config {
            ack_policy: consumer::AckPolicy::None,
            num_replicas: 1,
            memory_storage: true,
            ..consumer::pull::Config::default()
        };
        let consumer = stream.create_consumer(config).await?;
        let batch_bytes = (32 << 20) / self.streams.len();
        let pull = || consumer.stream().max_messages_per_batch(2000).max_bytes_per_batch(batch_bytes).messages();
        let (mut messages, mut count) = (pull().await?, 0);
        while count < expected {
            match messages.next().await.context("the stream ended early")? {
                Ok(_) => count += 1,
                // The new consumer is not yet known on this server.
                Err(error) if error.kind() == MessagesErrorKind::NoResponders => messages = pull().await?,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(stream.cached_info().state.messages)
    }

    async fn clean_up(self) -> Result<()> {
        for (name, leader) in self.streams {
            leader.delete_stream(name).await?;
        }
        Ok(())
    }
}

impl Lane for Publisher {
    async fn send(&mut self, records: Vec<&'static [u8]>) -> Result<()> {
        let (subject, mut acknowledgements) = (async_nats::Subject::from(self.0.as_str()), Vec::new());
        for record in records {
            acknowledgements.push(self.1.publish(subject.clone(), Bytes::from_static(record)).await?);
        }
        for acknowledgement in acknowledgements {
            acknowledgement.await?;
        }
        Ok(())
    }
}
