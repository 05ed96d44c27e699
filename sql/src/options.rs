//! The flags that say how streams are read as tables, and how long windows wait.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::Args;
use tristream_client::v1::PipelineKind;
use tristream_client::{Client, ErrorKind};
use tristream_command::units::parse_size;
use tristream_model::schema::{Kind, Spelling};

use crate::engine::{Patience, Setup};
use crate::script::Text;
use crate::table::{Declaration, Extent, Table, survey};

#[derive(Args)]
pub struct Options {
    /// Give columns their types, where the records do not show them: '[STREAM:] NAME TYPE, ...'
    #[arg(long, value_name = "COLUMNS")]
    columns: Vec<Declaration>,
    /// Whether CSV begins with a row of names [default: guessed]
    #[arg(long, value_name = "true|false")]
    header: Option<bool>,
    /// How far event times may be out of order within a shard
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = humantime::parse_duration)]
    lateness: Duration,
    /// A shard with no rows for this long no longer holds windows open
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = humantime::parse_duration)]
    idle_timeout: Duration,
    /// What one query may take
    #[arg(long, env = "TRISTREAM_SQL_MEMORY_LIMIT", value_name = "SIZE", default_value = "1GiB", value_parser = parse_size::<usize>)]
    pub memory_limit: usize,
}

impl Options {
    pub fn patience(&self) -> Patience {
        let ms = |duration: Duration| duration.as_millis().min(u32::MAX.into()) as u64;
        Patience { lateness_ms: ms(self.lateness), idle_ms: ms(self.idle_timeout) }
    }

    /// The streams that the SQL reads, the first-named first, and how much of them their columns are known to fit.
    pub async fn tables(&self, client: &Client, sql: &Text, extent: Extent) -> Result<(Vec<Arc<Table>>, Extent)> {
        let (mut tables, mut known) = (Vec::new(), Extent::Whole);
        for (at, name) in sql.outline()?.tables().iter().enumerate() {
            let declarations: Vec<_> = self.columns.iter().filter(|it| it.is_for(name, at == 0)).collect();
            let stream = match client.describe_stream(name).await {
                Err(error) if error.kind == ErrorKind::NotFound => {
                    source_of_delivery(client, name).await.ok_or(error)?
                }
                described => described?.name,
            };
            let table = async |extent| {
                let (layout, surveyed) = survey(client, &stream, extent, self.header, &declarations).await?;
                anyhow::Ok((Table::new(name, &stream, layout, sql), surveyed))
            };
            match table(extent).await? {
                (guess, Extent::Sample) if guess.needs_survey(sql) => tables.push(table(Extent::Whole).await?.0.into()),
                (table, surveyed) => {
                    known = if surveyed == Extent::Sample { surveyed } else { known };
                    tables.push(table.into());
                }
            }
        }
        Ok((tables, known))
    }

    /// For a query that will meet records that are not there yet, and cannot begin again if they differ.
    pub async fn lasting_tables(&self, client: &Client, sql: &Text) -> Result<Vec<Arc<Table>>> {
        let (mut tables, _) = self.tables(client, sql, Extent::Whole).await?;
        if let Some(input) = tables.first_mut() {
            if let Some(name) = input.unseen_in(sql) {
                bail!("column {name:?} of {} has had no value yet; give its type with --columns", input.name);
            }
            let mut layout = input.layout.clone();
            // Whole numbers so far may have fractions later.
            layout
                .columns
                .iter_mut()
                .filter(|it| it.spelling == Spelling::Inferred)
                .for_each(|it| it.kind = Kind::Float);
            *input = Arc::new(Table::new(&input.name, &input.stream, layout, sql));
        }
        Ok(tables)
    }

    /// The first table is the stream that is followed, and the others are references.
    pub fn setup<'a>(
        &self,
        client: &'a Client,
        sql: &'a Text,
        mut tables: Vec<Arc<Table>>,
        outputs: &'a [Option<&'a str>],
        ends: bool,
    ) -> Result<Setup<'a>> {
        ensure!(!tables.is_empty(), "the query reads no stream");
        let (input, patience, memory_limit) = (tables.remove(0), self.patience(), self.memory_limit);
        Ok(Setup { client, sql, input, references: tables, outputs, patience, memory_limit, ends })
    }
}

/// SQL may begin with a comment, but one line that begins with a dash is a mistyped flag.
pub fn parse_sql(text: &str) -> Result<String, &'static str> {
    if text.starts_with('-') && !text.contains('\n') { Err("there is no such flag") } else { Ok(text.to_owned()) }
}

/// The stream that a delivery stream of that name reads.
pub async fn source_of_delivery(client: &Client, name: &str) -> Option<String> {
    client.describe_pipeline(PipelineKind::DeliveryStream, name).await.ok().map(|delivery| delivery.source)
}
