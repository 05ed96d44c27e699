//! Valkey: a primary and two replicas that sync every write. A batch of XADD ends in WAIT 1.

use anyhow::{Result, ensure};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Value};

use crate::{Lane, Peer};

const PAGE_RECORDS: usize = 1000;

pub struct Valkey(Vec<String>);

pub struct Writer(String, MultiplexedConnection);

async fn connect() -> Result<MultiplexedConnection> {
    let config = AsyncConnectionConfig::new().set_response_timeout(None);
    Ok(redis::Client::open("redis://127.0.0.1:6379")?.get_multiplexed_async_connection_with_config(&config).await?)
}

impl Peer for Valkey {
    type Lane = Writer;

    async fn prepare(names: &[String]) -> Result<Self> {
        Ok(Self(names.to_vec()))
    }

    async fn lane(&self, partition: usize) -> Result<Writer> {
        Ok(Writer(self.0[partition].clone(), connect().await?))
    }

    async fn read_back(&self, partition: usize, _: u64) -> Result<u64> {
        let (mut connection, mut from, mut count) = (connect().await?, "-".to_owned(), 0);
        loop {
            let mut range = redis::cmd("XRANGE");
            range.arg(&self.0[partition]).arg(&from).arg("+").arg("COUNT").arg(PAGE_RECORDS);
            let page: Vec<(String, Value)> = range.query_async(&mut connection).await?;
            let Some((last, _)) = page.last() else { return Ok(count) };
            (from, count) = (format!("({last}"), count + page.len() as u64);
        }
    }

    async fn clean_up(self) -> Result<()> {
        Ok(redis::pipe().cmd("DEL").arg(&self.0).cmd("WAIT").arg(2).arg(0).exec_async(&mut connect().await?).await?)
    }
}

impl Lane for Writer {
    async fn send(&mut self, records: Vec<&'static [u8]>) -> Result<()> {
        let mut pipeline = redis::Pipeline::with_capacity(records.len() + 1);
        for record in records {
            pipeline.cmd("XADD").arg(&self.0).arg("*").arg("d").arg(record).ignore();
        }
        let (replicas,): (u32,) = pipeline.cmd("WAIT").arg(1).arg(0).query_async(&mut self.1).await?;
        ensure!(replicas >= 1, "no replica has the batch");
        Ok(())
    }
}
