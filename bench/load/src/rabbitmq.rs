//! RabbitMQ with publisher confirms: quorum queues, which sync, and streams, which do not.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use lapin::options::{
    BasicAckOptions, BasicConsumeOptions, BasicPublishOptions, BasicQosOptions, ConfirmSelectOptions,
    QueueDeclareOptions, QueueDeleteOptions,
};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Connection, ConnectionProperties};
use rabbitmq_stream_client::types::{LeaderLocator, Message, MessageResult, OffsetSpecification, ResponseKind};
use rabbitmq_stream_client::{Client, ClientOptions, Environment};
use tokio::sync::Semaphore;

use crate::{Lane, Peer};

const FIRST_QUEUE_PORT: usize = 5672;
const STREAM_PORT: u16 = 5552;
const PREFETCH: u16 = 1000;

/// A queue's leader is the node that declared it, so each partition keeps to one connection.
pub struct Queues {
    names: Vec<String>,
    nodes: Vec<Connection>,
}

pub struct QueuePublisher(String, Channel);

impl Queues {
    async fn channel(&self, partition: usize) -> Result<Channel> {
        Ok(self.nodes[partition % self.nodes.len()].create_channel().await?)
    }

    /// Returns how many messages the queue holds.
    async fn declare(&self, partition: usize) -> Result<u64> {
        let mut arguments = FieldTable::default();
        arguments.insert("x-queue-type".into(), AMQPValue::LongString("quorum".into()));
        let (channel, name) = (self.channel(partition).await?, self.names[partition].as_str());
        Ok(channel.queue_declare(name.into(), QueueDeclareOptions::durable(), arguments).await?.message_count().into())
    }
}

impl Peer for Queues {
    type Lane = QueuePublisher;

    async fn prepare(names: &[String]) -> Result<Self> {
        let mut queues = Self { names: names.to_vec(), nodes: Vec::new() };
        for port in FIRST_QUEUE_PORT..FIRST_QUEUE_PORT + 3 {
            queues
                .nodes
                .push(Connection::connect(&format!("amqp://127.0.0.1:{port}"), ConnectionProperties::default()).await?);
        }
        for partition in 0..names.len() {
            queues.declare(partition).await?;
        }
        Ok(queues)
    }

    async fn lane(&self, partition: usize) -> Result<QueuePublisher> {
        let channel = self.channel(partition).await?;
        channel.confirm_select(ConfirmSelectOptions::default()).await?;
        Ok(QueuePublisher(self.names[partition].clone(), channel))
    }

    async fn read_back(&self, partition: usize, expected: u64) -> Result<u64> {
        let (held, channel) = (self.declare(partition).await?, self.channel(partition).await?);
        channel.basic_qos(PREFETCH, BasicQosOptions::default()).await?;
        let (name, options) = (self.names[partition].as_str(), BasicConsumeOptions::default());
        let mut deliveries = channel.basic_consume(name.into(), "".into(), options, FieldTable::default()).await?;
        for count in 1..=expected {
            let delivery = deliveries.next().await.context("the queue ended early")??;
            if count % u64::from(PREFETCH / 2) == 0 {
                delivery.ack(BasicAckOptions { multiple: true }).await?;
            }
        }
        Ok(held)
    }

    async fn clean_up(self) -> Result<()> {
        for (partition, name) in self.names.iter().enumerate() {
            self.channel(partition).await?.queue_delete(name.as_str().into(), QueueDeleteOptions::default()).await?;
        }
        Ok(())
    }
}

impl Lane for QueuePublisher {
    async fn send(&mut self, records: Vec<&'static [u8]>) -> Result<()> {
        let publish = |record| {
            let (options, persistent) =
                (BasicPublishOptions::default(), BasicProperties::default().with_delivery_mode(2));
            self.1.basic_publish("".into(), self.0.as_str().into(), options, record, persistent)
        };
        for confirmation in futures::future::try_join_all(records.into_iter().map(publish)).await? {
            ensure!(confirmation.await?.is_ack(), "a message was refused");
        }
        Ok(())
    }
}

pub struct Streams(Vec<String>, Environment);

/// The crate's own producer keeps a waiter for each message, which halves the rate. This counts confirmations.
pub struct StreamPublisher(Client, Arc<Semaphore>);

async fn connect(port: u16) -> Result<Client> {
    Ok(Client::connect(ClientOptions::builder().host("127.0.0.1").port(port).build()).await?)
}

impl Peer for Streams {
    type Lane = StreamPublisher;

    async fn prepare(names: &[String]) -> Result<Self> {
        let environment = Environment::builder().host("127.0.0.1").port(STREAM_PORT).build().await?;
        for name in names {
            environment.stream_creator().leader_locator(LeaderLocator::LeastLeaders).create(name).await?;
        }
        Ok(Self(names.to_vec(), environment))
    }

    async fn lane(&self, partition: usize) -> Result<StreamPublisher> {
        let (name, any) = (&self.0[partition], connect(STREAM_PORT).await?);
        let leader = any.metadata(vec![name.clone()]).await?.remove(name).context("the stream is unknown")?.leader;
        any.close().await?;
        let (client, confirmed) = (connect(leader.port.try_into()?).await?, Arc::new(Semaphore::new(0)));
        let counter = confirmed.clone();
        let count = move |message: MessageResult| async move {
            match message.and_then(Result::ok).map(|response| response.kind()) {
                Some(ResponseKind::PublishConfirm(confirm)) => counter.add_permits(confirm.publishing_ids.len()),
                Some(ResponseKind::PublishError(_)) | None => counter.close(),
                Some(_) => {}
            }
            Ok(())
        };
        client.set_handler(count).await;
        ensure!(client.declare_publisher(1, None, name).await?.is_ok(), "the publisher was refused");
        Ok(StreamPublisher(client, confirmed))
    }

    async fn read_back(&self, partition: usize, expected: u64) -> Result<u64> {
        let mut consumer = self.1.consumer().offset(OffsetSpecification::First).build(&self.0[partition]).await?;
        let mut count = 0;
        while count < expected {
            count = consumer.next().await.context("the stream ended early")??.offset() + 1;
        }
        Ok(count)
    }

    async fn clean_up(self) -> Result<()> {
        futures::future::try_join_all(self.0.iter().map(|name| self.1.delete_stream(name))).await?;
        Ok(())
    }
}

impl Lane for StreamPublisher {
    async fn send(&mut self, records: Vec<&'static [u8]>) -> Result<()> {
        let messages: Vec<_> = records.into_iter().map(|record| Message::builder().body(record).build()).collect();
        let count = self.0.publish(1, messages, 1).await?.len();
        self.1.acquire_many(count.try_into()?).await.context("a message was refused")?.forget();
        Ok(())
    }

    async fn finish(self) -> Result<()> {
        Ok(self.0.close().await?)
    }
}
