//! Operations on delivery streams and triggers. A delivery stream's name is matched against a key's
//! grants as a stream's is, and a trigger counts as a part of the stream that it reads.

mod puts;
mod workers;

use std::sync::Arc;

use bytes::Bytes;
use serde_json::Value;
use tristream_model::access::{Right, Subject};
use tristream_model::board::{Change, Edit, Item, ItemKey, Space};
use tristream_model::catalog::{NewStream, StreamChange, TagChange};
use tristream_model::limits::{check_name, check_range, check_tags};
use tristream_model::pipeline::{
    Activity, Definition, Document, FailureDestination, Kind, Settings, Source, parse_document,
};
use tristream_model::stream::{Mode, Tags};
use tristream_model::{Error, ErrorKind, Result, encoding};

pub(crate) use puts::OwnStreams;

use crate::{Gateway, Shared, deadline};

const MAX_DELIVERY_NAME_CHARS: usize = 64;
const MAX_PIPELINES: usize = 500;
const ENCRYPTION: &str = "DeliveryStreamEncryptionConfigurationInput";

/// Says whether the operator lets data go where the settings say, and returns the mark of the
/// delivery root if they name a folder. It may block.
pub type Vetting = Arc<dyn Fn(&Settings) -> Result<Option<String>> + Send + Sync>;

pub struct NewPipeline {
    pub kind: Kind,
    /// A trigger has none.
    pub name: String,
    pub region: String,
    pub document: Document,
    pub tags: Tags,
}

#[derive(Default)]
pub struct PipelineChange {
    pub expected_version: Option<u64>,
    pub settings: Option<Document>,
    /// Starts the encryption of a delivery stream's direct puts with those settings, or stops it.
    pub encryption: Option<Option<Value>>,
    pub tags: TagChange,
}

#[derive(Debug, Default)]
pub struct PipelineStatus {
    pub activity: Activity,
    pub problems: Vec<String>,
    pub lag_ms: u64,
}

impl Gateway {
    pub async fn create_pipeline(&self, new: NewPipeline) -> Result<Definition> {
        let NewPipeline { kind, name, region, mut document, tags } = new;
        let name = match kind {
            Kind::Delivery => check_delivery_name(&name).map(|()| name)?,
            Kind::Trigger if name.is_empty() => uuid::Uuid::new_v4().to_string(),
            Kind::Trigger => return Err(Error::invalid("a trigger takes no name; it is given a UUID")),
        };
        check_tags(&tags)?;
        let (settings, now_ms) = (Settings::read(kind, &mut document)?, self.now_ms());
        let mut definition = Definition {
            kind,
            name,
            id: uuid::Uuid::new_v4().as_u128() as u64,
            version: 1,
            created_ms: now_ms,
            updated_ms: now_ms,
            region,
            source: String::new(),
            document: String::new(),
            tags,
            folder_root: None,
        };
        definition.source = settings.source_stream().map_or_else(|| definition.own_stream(), str::to_owned);
        self.authorise(Some(Right::Admin), subject(&definition))?;
        definition.set_document(document)?;
        definition.folder_root = self.vet(&definition, &settings).await?;
        self.check_is_new(&definition, &settings).await?;

        // The definition comes last, so that no worker and no put finds it without its stream and group.
        let creating = async {
            self.prepare_source(&definition, &settings).await?;
            self.edit(vec![put_definition(&definition, None)]).await
        };
        match creating.await {
            Err(error) if error.kind != ErrorKind::OutcomeUnknown => {
                let _ = self.release_source(&definition).await;
                Err(if error.kind == ErrorKind::Conflict { already_exists(&definition) } else { error })
            }
            created => created.map(|()| definition),
        }
    }

    pub async fn describe_pipeline(&self, kind: Kind, name: &str) -> Result<Definition> {
        Ok(self.pipeline(None, kind, name).await?.0)
    }

    pub async fn pipeline_status(&self, definition: &Definition) -> Result<PipelineStatus> {
        self.authorise(None, subject(definition))?;
        let [item] = self.shared.items([activity_key(definition)]).await?;
        let mut activity: Activity = item.as_ref().map(decode).transpose()?.unwrap_or_default();
        let mut problems = activity.problems(self.now_ms());
        // A destination's complaint may quote a record. In a problem it follows the first colon.
        if !self.may_read_name(if definition.takes_puts() { &definition.name } else { &definition.source }) {
            activity.last_failure = None;
            problems.iter_mut().for_each(|problem| problem.truncate(problem.find(": ").unwrap_or(problem.len())));
        }
        let mut status = PipelineStatus { problems, activity, lag_ms: 0 };
        match self.as_server("DescribeGroup")?.describe_group(&definition.source, &definition.group()).await {
            Ok(group) => status.lag_ms = group.lag_ms(),
            Err(error) => status.problems.insert(0, format!("its source cannot be read: {error}")),
        }
        Ok(status)
    }

    /// Those that the caller may see, in order of name.
    pub async fn list_pipelines(&self, kind: Kind) -> Result<Vec<Definition>> {
        self.authorise(None, Subject::Cluster)?;
        let (_, mut all) = self.shared.definitions().await?;
        all.retain(|definition| definition.kind == kind && self.may("DescribePipeline", subject(definition)));
        Ok(all)
    }

    pub async fn update_pipeline(&self, kind: Kind, name: &str, change: PipelineChange) -> Result<Definition> {
        let PipelineChange { expected_version, settings, encryption, tags } = change;
        let (mut definition, stored_at) = self.pipeline(Some(Right::Admin), kind, name).await?;
        if let Some(expected) = expected_version.filter(|expected| *expected != definition.version) {
            let message = format!("{kind} {name} is at version {}, not {expected}", definition.version);
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        definition.tags.retain(|key, _| !tags.remove.contains(key));
        definition.tags.extend(tags.set);
        check_tags(&definition.tags)?;
        if let Some(changes) = settings {
            let mut document = definition.document_with(changes)?;
            let settings = Settings::read(kind, &mut document)?;
            definition.set_document(document)?;
            definition.folder_root = self.vet(&definition, &settings).await?;
            (definition.version, definition.updated_ms) = (definition.version + 1, self.now_ms());
        }
        if let Some(encryption) = encryption {
            self.set_encryption(&mut definition, encryption).await?;
        }
        self.edit(vec![put_definition(&definition, Some(stored_at))]).await.map(|()| definition)
    }

    pub async fn delete_pipeline(&self, kind: Kind, name: &str) -> Result<Definition> {
        let (definition, stored_at) = self.pipeline(Some(Right::Admin), kind, name).await?;
        // The definition goes last, so that a deletion that is cut short can be repeated.
        self.release_source(&definition).await?;
        let removal = Edit { change: Change::Remove, ..put_definition(&definition, Some(stored_at)) };
        self.edit(vec![removal]).await.map(|()| definition)
    }

    /// With the version of its item.
    async fn pipeline(&self, does: Option<Right>, kind: Kind, name: &str) -> Result<(Definition, u64)> {
        check_name(&kind.to_string(), name)?;
        if kind == Kind::Delivery {
            self.authorise(does, Subject::Name(name))?;
        }
        let [item] = self.shared.items([ItemKey::definition(Space::Pipelines, &kind.table(name))]).await?;
        let item = item.ok_or_else(|| kind.not_found(name))?;
        let definition = decode(&item)?;
        self.authorise(does, subject(&definition)).map(|()| (definition, item.version))
    }

    /// The workers act as the server, so the caller must have every right that they will use.
    async fn vet(&self, definition: &Definition, settings: &Settings) -> Result<Option<String>> {
        if !definition.takes_puts() {
            self.require("GetRecords", &definition.source).await?;
        }
        if let Settings::Trigger(trigger) = settings
            && let Some(FailureDestination::Stream(stream)) = &trigger.on_failure
        {
            self.require("PutRecords", stream).await?;
        }
        let vetting = self.shared.vetting.get().ok_or_else(|| Error::invalid("this server runs no pipelines"))?;
        let (vetting, settings) = (vetting.clone(), settings.clone());
        let vetted = tokio::task::spawn_blocking(move || vetting(&settings)).await;
        vetted.map_err(|error| Error::new(ErrorKind::Internal, error.to_string()))?
    }

    pub(crate) async fn require(&self, operation: &str, stream: &str) -> Result<()> {
        self.admitted_for(operation)?.look_up(None, stream, deadline()).await.map(drop)
    }

    async fn check_is_new(&self, new: &Definition, settings: &Settings) -> Result<()> {
        let (_, all) = self.shared.definitions().await?;
        let is_same = |other: &&Definition| match settings {
            Settings::Delivery(_) => other.table() == new.table(),
            Settings::Trigger(ours) => {
                let calls_ours = |function: &_| new.function_arn(function) == new.function_arn(&ours.function);
                other.source == new.source
                    && matches!(other.settings(), Ok(Settings::Trigger(theirs)) if calls_ours(&theirs.function))
            }
        };
        if let Some(same) = all.iter().find(is_same) {
            return Err(already_exists(same));
        }
        if all.len() >= MAX_PIPELINES {
            let message = format!("the cluster has reached the limit of {MAX_PIPELINES} delivery streams and triggers");
            return Err(Error::new(ErrorKind::LimitExceeded, message));
        }
        Ok(())
    }

    async fn prepare_source(&self, definition: &Definition, settings: &Settings) -> Result<()> {
        let server = self.as_server("CreatePipeline")?;
        let start = match settings {
            Settings::Trigger(trigger) => trigger.start,
            Settings::Delivery(delivery) => match delivery.source.clone() {
                Source::Stream { start, .. } => start,
                Source::DirectPut { warm_throughput_mib, encryption_key } => {
                    let settings = StreamChange {
                        mode: Some(Mode::OnDemand),
                        spread_records: Some(true),
                        warm_throughput_mib,
                        encryption_key: encryption_key.map(Some),
                        ..StreamChange::default()
                    };
                    // Each shard makes objects of its own, so the fewer the better. It splits if it must.
                    server
                        .create_stream(NewStream { name: definition.source.clone(), shards: Some(1), settings })
                        .await?;
                    tristream_model::Start::Oldest
                }
            },
        };
        server.create_group(&definition.source, &definition.group(), start).await
    }

    async fn release_source(&self, definition: &Definition) -> Result<()> {
        let server = self.as_server("DeletePipeline")?;
        let released = match definition.takes_puts() {
            true => server.delete_stream(&definition.source, true).await,
            false => server.delete_group(&definition.source, &definition.group()).await,
        };
        released.or_else(|error| if error.kind == ErrorKind::NotFound { Ok(()) } else { Err(error) })
    }

    async fn set_encryption(&self, definition: &mut Definition, encryption: Option<Value>) -> Result<()> {
        let mut document = parse_document(definition.document.as_bytes())?;
        document.insert(ENCRYPTION.into(), encryption.unwrap_or_default());
        let settings = definition.takes_puts().then(|| Settings::read(definition.kind, &mut document)).transpose()?;
        let Some(Settings::Delivery(delivery)) = settings else {
            return Err(Error::invalid(format!("it reads stream {}; encrypt that instead", definition.source)));
        };
        if let Source::DirectPut { encryption_key, .. } = delivery.source {
            let change = StreamChange { encryption_key: Some(encryption_key), ..StreamChange::default() };
            self.as_server("UpdatePipeline")?.update_stream(&definition.source, change).await?;
        }
        definition.set_document(document)
    }
}

impl Shared {
    /// With the revision of their space.
    pub(crate) async fn definitions(&self) -> Result<(u64, Vec<Definition>)> {
        let table = self.table(Space::Pipelines, "").await?;
        Ok((table.revision, table.items.iter().map(|(_, item)| decode(item)).collect::<Result<_>>()?))
    }
}

fn check_delivery_name(name: &str) -> Result<()> {
    check_name("delivery stream", name)?;
    check_range("the length of a delivery stream's name", name.len(), 1..=MAX_DELIVERY_NAME_CHARS).map(drop)
}

pub(crate) fn subject(definition: &Definition) -> Subject<'_> {
    Subject::Name(match definition.kind {
        Kind::Delivery => &definition.name,
        Kind::Trigger => &definition.source,
    })
}

fn already_exists(Definition { kind, name, .. }: &Definition) -> Error {
    let why = if *kind == Kind::Trigger { " for that stream and function" } else { "" };
    Error::new(ErrorKind::AlreadyExists, format!("{kind} {name} already exists{why}"))
}

fn put_definition(definition: &Definition, expected: Option<u64>) -> Edit {
    let key = ItemKey::definition(Space::Pipelines, &definition.table());
    Edit { key, expected, change: Change::Put(Bytes::from(encoding::encode(definition))) }
}

fn activity_key(definition: &Definition) -> ItemKey {
    ItemKey::new(Space::Pipelines, &definition.table(), "activity")
}

fn decode<T: serde::de::DeserializeOwned>(item: &Item) -> Result<T> {
    encoding::decode(&item.value).map_err(|error| Error::new(ErrorKind::Internal, format!("a pipeline: {error}")))
}
