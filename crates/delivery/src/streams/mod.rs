//! Delivery streams: each batch of a shard is processed, recorded in a checkpoint, and only then written.

mod batch;
mod compress;
mod endpoint;
mod ledger;
mod measures;
mod objects;
mod parquet;
mod process;
mod query;
mod search;
mod transform;
mod warehouse;

use std::sync::Arc;

use bytes::Bytes;
use jiff::tz::TimeZone;
use tristream_model::pipeline::{Column, Definition, Delivery, Destination, Dialect, Parquet, Schema};
use tristream_model::{Error, Result, quoted};

use crate::engine::{Effort, Goal, Reading, Shift, Stop, compute};
use crate::outside::{AwsService, Callee, Permit, Stores};
use batch::{Batch, Reject};
use ledger::{Intent, Ledger};

pub(crate) struct Job {
    pub definition: Arc<Definition>,
    pub settings: Delivery,
    pub plan: Plan,
}

/// What the settings name, made ready for use.
pub(crate) struct Plan {
    stores: Stores,
    sink: Sink,
    function: Option<Callee>,
    query: Option<query::Query>,
    glue: Option<AwsService>,
    time_zone: TimeZone,
}

enum Sink {
    Objects,
    Search(search::Search),
    Endpoint(endpoint::Endpoint),
    Warehouse(Box<warehouse::Loader>),
}

impl Plan {
    pub fn new(settings: &Delivery, permit: &mut Permit) -> Result<Self> {
        let Delivery { processors, destination, output, backup, time_zone, .. } = settings;
        let sink = match destination.clone() {
            Destination::Objects { .. } => Sink::Objects,
            Destination::Search(index) => Sink::Search(search::Search { host: permit.host(&index.url)?, index }),
            Destination::Http(settings) => {
                Sink::Endpoint(endpoint::Endpoint { host: permit.host(&settings.url)?, settings })
            }
            Destination::Warehouse(table) => {
                Sink::Warehouse(Box::new(warehouse::Loader::new(permit.host(&table.server)?, table)))
            }
        };
        let needs_glue = matches!(
            destination,
            Destination::Objects { parquet: Some(Parquet { schema: Schema::Glue { .. }, .. }), .. }
        );
        let zone = |name: &str| {
            TimeZone::get(name)
                .map_err(|_| Error::invalid(format!("{} is not a time zone like Asia/Tokyo", quoted(name))))
        };
        Ok(Self {
            stores: permit.stores(backup.iter().chain([output]).map(|output| &output.bucket))?,
            sink,
            function: processors.transform.as_ref().map(|it| permit.function(&it.function)).transpose()?,
            query: processors.query.as_deref().map(query::Query::compile).transpose()?,
            glue: needs_glue.then(|| permit.glue()).transpose()?,
            time_zone: time_zone.as_deref().map_or(Ok(TimeZone::UTC), zone)?,
        })
    }
}

impl Job {
    pub fn reading(&self) -> Reading {
        match self.settings.processors.gunzip {
            true => Reading { unpack: true, filter: None, size: |record| process::gunzipped_size(&record.data) },
            false => Reading { unpack: true, filter: None, size: |record| record.data.len() },
        }
    }

    pub async fn serve(self: &Arc<Self>, shift: &mut Shift) -> Result<(), Stop> {
        let buffer = self.settings.buffer;
        let goal = Goal { records: usize::MAX, bytes: buffer.bytes, linger: buffer.interval };
        let mut inherited = Intent::decode(shift.state())?;
        while !shift.is_drained() {
            let mut records = match &inherited {
                Some(intent) => shift.take_through(intent.last).await?,
                None => shift.gather(goal, None).await.map(|()| shift.take(goal, |_| true))?,
            };
            while !records.is_empty() {
                for batch in self.process(&mut records, &shift.effort).await? {
                    let batch = Arc::new(batch);
                    self.deliver(&batch, inherited.take(), shift).await?;
                    shift.advance(batch.records(), Bytes::new())?;
                }
            }
            inherited = None;
        }
        Ok(())
    }

    async fn deliver(
        self: &Arc<Self>,
        batch: &Arc<Batch>,
        inherited: Option<Intent>,
        shift: &mut Shift,
    ) -> Result<(), Stop> {
        let effort = shift.effort.clone();
        if let (Sink::Warehouse(loader), Some(_)) = (&self.plan.sink, &inherited)
            && loader.has_loaded(self, batch, &effort).await?
        {
            return Ok(());
        }
        let columns = self.columns(&effort).await?;
        let (job, encoded) = (self.clone(), batch.clone());
        let written = compute(move || job.objects_of(&encoded, columns.as_deref())).await?;
        let ledger = Ledger::open(self, batch, &written.objects, inherited, shift).await?;
        let (backup, others) = written.objects.split_at(written.of_records.start);
        let (backing_up, storing) = (effort.in_step("backup"), effort.in_step("s3"));
        tokio::try_join!(ledger.write(backup, &backing_up), ledger.write(others, &storing))?;

        let effort = effort.in_step(self.settings.destination.label());
        let refused = match &self.plan.sink {
            Sink::Objects => Vec::new(),
            Sink::Search(search) => search.index(self, batch, &effort).await?,
            Sink::Endpoint(endpoint) => endpoint.post(self, batch, &effort).await?,
            Sink::Warehouse(loader) => loader.load(self, batch, written.manifest.as_ref(), &ledger, &effort).await?,
        };
        if matches!(self.plan.sink, Sink::Search(_) | Sink::Endpoint(_)) {
            ledger.settle(&refused).await?;
        }
        self.measure(batch, &written, &refused, &effort.health);
        effort.health.delivered(batch.items.len() - written.unconverted.len() - refused.len());
        for rejects in [&batch.rejects, &written.unconverted, &refused] {
            if let Some(Reject { code, message, .. }) = rejects.last() {
                effort.health.failed(rejects.len(), format!("{code}: {message}"));
            }
        }
        Ok(())
    }

    /// The error output's name for what the destination refuses; `None` if it is made of objects.
    fn refusal_type(&self) -> Option<&'static str> {
        match &self.settings.destination {
            Destination::Objects { .. } => None,
            Destination::Search(_) => Some("AmazonOpenSearchService_failed"),
            Destination::Http(_) => Some("http-endpoint-failed"),
            Destination::Warehouse(table) if matches!(table.dialect, Dialect::Postgres) => Some("postgresql-failed"),
            Destination::Warehouse(_) => Some("redshift-failed"),
        }
    }

    /// A Glue table is read anew for each batch, so that its changes take effect.
    async fn columns(&self, effort: &Effort) -> Result<Option<Vec<Column>>, Stop> {
        let Destination::Objects { parquet: Some(parquet), .. } = &self.settings.destination else { return Ok(None) };
        match (&parquet.schema, &self.plan.glue) {
            (Schema::Columns(columns), _) => Ok(Some(columns.clone())),
            (Schema::Glue { catalog, database, table }, Some(glue)) => {
                effort.insist(|| parquet::glue::columns(glue, catalog.as_deref(), database, table)).await.map(Some)
            }
            (Schema::Glue { .. }, None) => Err(Error::invalid("this node has no Glue endpoint").into()),
        }
    }
}
