//! Finds a stream's layout, from its records and from what the user declares.

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use datafusion::sql::sqlparser::ast::ColumnDef;
use futures::{StreamExt, TryStreamExt};
use tristream_client::{Client, ReadOptions, ShardId, Start, unpack};
use tristream_model::schema::{Column, Format, Kind, Layout, Source, Spelling, Survey};

use super::scan::pages;
use crate::script::Text;

const SAMPLE_RECORDS: u32 = 2_000;
const SHARDS_AT_ONCE: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    /// The first records of each shard.
    Sample,
    Whole,
}

/// `[STREAM:] NAME TYPE, ...`. Its columns take the place of inferred ones, and the others stay.
#[derive(Clone)]
pub struct Declaration {
    stream: Option<String>,
    columns: Vec<(String, Kind)>,
}

impl std::str::FromStr for Declaration {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let named = text.split_once(':').filter(|(stream, _)| !stream.trim().contains([' ', '"']));
        let (stream, columns) = named.map_or((None, text), |(stream, columns)| (Some(stream.trim().into()), columns));
        let column = |it: ColumnDef| Ok((it.name.value, kind_of(&it.data_type.to_string())?));
        Ok(Self {
            stream,
            columns: Text::new(columns)?.column_definitions()?.into_iter().map(column).collect::<Result<_>>()?,
        })
    }
}

fn kind_of(sql_type: &str) -> Result<Kind> {
    Kind::of_sql_type(sql_type)
        .with_context(|| format!("a column cannot be {sql_type}; use TEXT, BIGINT, DOUBLE, BOOLEAN, DATE or TIMESTAMP"))
}

impl Declaration {
    /// One that names no stream is for the query's first.
    pub fn is_for(&self, stream: &str, is_first: bool) -> bool {
        self.stream.as_ref().map_or(is_first, |name| name == stream)
    }

    fn apply(&self, layout: &mut Layout) -> Result<()> {
        let is_headless = matches!(&layout.format, Format::Csv { header, .. } if header.is_empty());
        for (at, (name, kind)) in self.columns.iter().enumerate() {
            let exact = layout.columns.iter().position(|it| it.name == *name);
            let mut alike = (0..layout.columns.len()).filter(|at| layout.columns[*at].name.eq_ignore_ascii_case(name));
            let found = exact.or_else(|| alike.next());
            ensure!(exact.is_some() || alike.next().is_none(), "several columns differ from {name:?} only in case");
            match found.or(Some(at).filter(|at| is_headless && *at < layout.columns.len())) {
                Some(at) => {
                    let column = &mut layout.columns[at];
                    let is_guess = matches!(column.spelling, Spelling::Inferred | Spelling::Unseen);
                    if is_guess || *kind == Kind::Text && column.spelling != Spelling::Padded {
                        column.spelling = Spelling::Plain;
                    }
                    (column.name, column.kind) = (name.clone(), *kind);
                }
                None if layout.format == Format::Json => layout.columns.push(Column {
                    name: name.clone(),
                    kind: *kind,
                    source: Source::Path(name.split('.').map(Into::into).collect()),
                    spelling: Spelling::Plain,
                }),
                None => bail!("the records have no column {name:?}"),
            }
        }
        Ok(())
    }
}

/// Also returns how much of the stream the layout is known to fit.
pub async fn survey(
    client: &Client,
    stream: &str,
    extent: Extent,
    header: Option<bool>,
    declarations: &[&Declaration],
) -> Result<(Layout, Extent)> {
    let shards: Vec<ShardId> =
        client.list_shards(stream).await?.iter().map(|it| it.id.parse()).collect::<Result<_, _>>()?;
    let options =
        ReadOptions { max_records: (SAMPLE_RECORDS / shards.len().max(1) as u32).max(16), max_bytes: 256 << 10 };
    let firsts = futures::stream::iter(&shards).map(|shard| client.read(stream, *shard, Start::Oldest, options));
    let mut firsts: Vec<_> = firsts.buffered(SHARDS_AT_ONCE).try_collect().await?;
    let sample: Vec<Vec<Bytes>> =
        firsts.iter_mut().map(|page| unpack(page).into_iter().map(|it| it.data).collect()).collect();
    let mut survey = Survey::new(&sample, header).with_context(|| format!("stream {stream}"))?;
    sample.iter().flatten().for_each(|data| survey.observe(data));

    let unread: Vec<_> = firsts.iter().filter(|page| !page.caught_up).collect();
    for first in unread.iter().filter(|_| extent == Extent::Whole) {
        let mut rest =
            pages(client.clone(), stream.into(), first.shard_id.parse()?, Start::After(first.continuation.parse()?));
        while let Some(mut page) = rest.try_next().await? {
            unpack(&mut page).iter().for_each(|record| survey.observe(&record.data));
        }
    }
    let mut layout = survey.layout();
    for declaration in declarations {
        declaration.apply(&mut layout).with_context(|| format!("--columns for stream {stream}"))?;
    }
    Ok((layout, if unread.is_empty() { Extent::Whole } else { extent }))
}
