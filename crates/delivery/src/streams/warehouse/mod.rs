//! Redshift and PostgreSQL. Each shard's position is a row in the same database, and moves in the
//! transaction that loads the batch, so no batch is loaded twice.

mod connections;
mod statements;

use std::sync::Arc;

use tokio_postgres::SimpleQueryMessage;
use tristream_model::limits::MIB;
use tristream_model::pipeline::{Dialect, Warehouse};

use super::Job;
use super::batch::{Batch, Piece, Reject};
use super::ledger::Ledger;
use super::objects::s3_url;
use crate::engine::{Effort, Stop, compute, runs};
use crate::outside::{Host, Location};
use connections::{Connection, Failure, Pool};
use statements::Position;

const INSERT_LIMITS: (usize, usize) = (5000, 2 * MIB);

pub(super) struct Loader {
    table: Warehouse,
    pool: Pool,
}

impl Loader {
    pub fn new(host: Host, table: Warehouse) -> Self {
        Self { pool: Pool::new(host, &table), table }
    }

    /// If so, what the earlier attempt wrote to the error output belongs to it, and must stay.
    pub async fn has_loaded(&self, job: &Job, batch: &Batch, effort: &Effort) -> Result<bool, Stop> {
        let (position, mut retry) = (position_of(job, batch)?, effort.retry());
        loop {
            let setback = match self.begin(&position).await {
                Ok((connection, through)) => match connection.end("ROLLBACK").await {
                    Ok(()) => return Ok(through >= position.through),
                    Err(failure) => self.pool.setback(failure),
                },
                Err(failure) => self.pool.setback(failure),
            };
            if retry.is_spent(job.settings.retry_for, &setback) {
                return Ok(false);
            }
            retry.pause(&setback).await?;
        }
    }

    /// Returns the records that it refused, which are in the error output by then.
    pub async fn load(
        &self,
        job: &Job,
        batch: &Arc<Batch>,
        manifest: Option<&Location>,
        ledger: &Ledger<'_>,
        effort: &Effort,
    ) -> Result<Vec<Reject>, Stop> {
        let (position, mut retry) = (position_of(job, batch)?, effort.retry());
        loop {
            let failure = match self.fill(&position, batch, manifest).await {
                Ok(None) => return Ok(Vec::new()),
                Ok(Some((connection, refused))) => {
                    // After the commit, no later attempt would find these again.
                    ledger.settle(&refused).await?;
                    match connection.end("COMMIT").await {
                        Ok(()) => return Ok(refused),
                        Err(failure) => failure,
                    }
                }
                Err(failure) => failure,
            };
            let setback = self.pool.setback(failure);
            if retry.is_spent(job.settings.retry_for, &setback) {
                let failed = batch.items.iter().map(|item| item.piece.reject("Database.LoadFailed", &setback));
                let refused: Vec<_> = failed.map(|reject| Reject { attempts: retry.attempts(), ..reject }).collect();
                return ledger.settle(&refused).await.map(|()| refused);
            }
            retry.pause(&setback).await?;
        }
    }

    /// Locks the shard's position, and returns it.
    async fn begin(&self, position: &Position) -> Result<(Connection<'_>, String), Failure> {
        let connection = self.pool.take().await?;
        let messages = connection.run(&position.lock(&self.table.dialect)).await?;
        let through = messages.iter().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => row.try_get(0).ok().flatten().map(str::to_owned),
            _ => None,
        });
        Ok((connection, through.unwrap_or_default()))
    }

    /// Does all but commit. `None` if the batch is loaded already.
    async fn fill(
        &self,
        position: &Position,
        batch: &Arc<Batch>,
        manifest: Option<&Location>,
    ) -> Result<Option<(Connection<'_>, Vec<Reject>)>, Failure> {
        let (connection, through) = self.begin(position).await?;
        if through >= position.through {
            return connection.end("ROLLBACK").await.map(|()| None);
        }
        let refused = match (&self.table.dialect, manifest) {
            (Dialect::Postgres, _) => self.insert(&connection, batch.clone(), through).await?,
            (Dialect::Redshift { role, copy_options }, Some(manifest)) => {
                connection.run(&statements::copy(&self.table, &s3_url(manifest), role, copy_options)).await?;
                Vec::new()
            }
            (Dialect::Redshift { .. }, None) => Vec::new(),
        };
        connection.run(&position.advance(&self.table.dialect)).await?;
        Ok(Some((connection, refused)))
    }

    /// Rows that fail together are halved until the bad ones stand alone.
    async fn insert(
        &self,
        connection: &Connection<'_>,
        batch: Arc<Batch>,
        after: String,
    ) -> Result<Vec<Reject>, Failure> {
        let (rows, mut refused) = compute(move || {
            let (mut rows, mut malformed) = (Vec::new(), Vec::new());
            let is_new = |piece: &&Piece| batch.source[piece.record].sequence_number > after.as_bytes();
            for piece in batch.items.iter().map(|item| &item.piece).filter(is_new) {
                match piece.json_object() {
                    Ok(_) => rows.push(piece.clone()),
                    Err(why) => malformed.push(piece.reject("PostgreSQL.MalformedData", why)),
                }
            }
            (rows, malformed)
        })
        .await;
        let statement = statements::insert(&self.table);
        let mut waiting: Vec<_> = runs(&rows, INSERT_LIMITS, |piece| piece.data.len()).collect();
        waiting.reverse();
        while let Some(run) = waiting.pop() {
            let texts: Vec<_> = run.iter().map(|piece| String::from_utf8_lossy(&piece.data)).collect();
            match (connection.try_rows(&statement, &format!("[{}]", texts.join(","))).await?, run) {
                (Ok(()), _) => {}
                (Err(why), [only]) => refused.push(only.reject("PostgreSQL.RowRefused", why)),
                (Err(_), _) => waiting.extend([&run[run.len() / 2..], &run[..run.len() / 2]]),
            }
        }
        Ok(refused)
    }
}

fn position_of(job: &Job, batch: &Batch) -> Result<Position, Stop> {
    let (_, last) = batch.bounds()?;
    Ok(Position { pipeline: job.definition.group(), shard: last.shard, through: last.to_string() })
}
