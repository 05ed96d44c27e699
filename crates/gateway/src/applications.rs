//! Operations on SQL applications. An application counts as the stream `sql.NAME` in a key's grants.
//! Workers act as admins, so whoever creates or starts one must have every right that it will use.

use tristream_model::access::{Right, Subject};
use tristream_model::application::{Activity, Application, OWNER_TAG, Origin, Spec, own_stream};
use tristream_model::board::{Change, Edit, Item, ItemKey, Space};
use tristream_model::catalog::{NewStream, StreamChange, TagChange};
use tristream_model::limits::{MAX_BYTES_PER_READ, check_name};
use tristream_model::pipeline::Kind;
use tristream_model::stream::Mode;
use tristream_model::{Error, ErrorKind, Result, Start, aggregate, encoding};

use crate::{Gateway, ReadRequest};

const MAX_APPLICATIONS: usize = 100;
const MAX_PROBLEM_BYTES: usize = 1024;
const SAMPLE_RECORDS: u32 = 1_000;
const SAMPLED_SHARDS: usize = 16;
/// The table of what workers report, by application. No application can have its name.
const ACTIVITIES: &str = "@activities";

impl Gateway {
    pub async fn create_application(&self, mut spec: Spec) -> Result<Application> {
        check_name("application", &spec.name)?;
        self.authorise(Some(Right::Admin), Subject::Name(&own_stream(&spec.name)))?;
        let encryption_key = self.resolve_streams(&mut spec).await?;
        spec.check()?;
        let all = self.shared.table(Space::Applications, "").await?.items;
        if all.iter().any(|(key, _)| *key.key == spec.name) {
            return Err(Error::new(ErrorKind::AlreadyExists, format!("application {} already exists", spec.name)));
        }
        if all.len() >= MAX_APPLICATIONS {
            let message = format!("the cluster has reached the limit of {MAX_APPLICATIONS} applications");
            return Err(Error::new(ErrorKind::LimitExceeded, message));
        }
        // Below 2^53, so that any reader of JSON keeps it whole.
        let (id, now_ms) = (tristream_node::unique_id() as u64 >> 11, self.now_ms());
        let (origin, activity) = (Origin { number: 0, start: Start::Oldest }, Activity::default());
        let application =
            Application { spec, id, created_ms: now_ms, updated_ms: now_ms, running: false, origin, activity };

        let tags = TagChange { set: [(OWNER_TAG.into(), id.to_string())].into(), remove: Vec::new() };
        let settings = StreamChange {
            mode: Some(Mode::OnDemand),
            encryption_key: encryption_key.map(Some),
            tags,
            ..Default::default()
        };
        self.as_server("CreateStream")?
            .create_stream(NewStream { name: application.own_stream(), shards: Some(1), settings })
            .await?;
        match self.edit(vec![store(&application, None)]).await {
            Err(error) if error.kind != ErrorKind::OutcomeUnknown => {
                self.delete_streams_of(&application).await.and(Err(error))
            }
            stored => stored.map(|()| application),
        }
    }

    pub async fn describe_application(&self, name: &str) -> Result<Application> {
        Ok(self.application(None, name).await?.0)
    }

    /// Those that the caller may see, in order of name.
    pub async fn list_applications(&self) -> Result<Vec<Application>> {
        self.authorise(None, Subject::Cluster)?;
        let mut definitions = self.shared.table(Space::Applications, "").await?.items;
        definitions.retain(|(key, _)| self.may("DescribeApplication", Subject::Name(&own_stream(&key.key))));
        let activities = match definitions.is_empty() {
            true => Vec::new(),
            false => self.shared.table(Space::Applications, ACTIVITIES).await?.items,
        };
        let activity = |name: &str| activities.iter().find(|(key, _)| *key.key == *name).map(|(_, item)| item);
        definitions.iter().map(|(key, item)| decode(item, activity(&key.key))).collect()
    }

    /// With a `start`, its state is dropped. Otherwise it goes on where it left off.
    pub async fn start_application(&self, name: &str, start: Option<Start>) -> Result<Application> {
        let (mut application, version, _) = self.application(Some(Right::Admin), name).await?;
        if application.running {
            return Err(Error::new(ErrorKind::Conflict, format!("application {name} is running; stop it first")));
        }
        self.resolve_streams(&mut application.spec.clone()).await?;
        let now_ms = self.now_ms();
        let start = match start {
            None => Some(Start::Oldest).filter(|_| application.origin.number == 0),
            Some(Start::Latest) => Some(Start::Time(now_ms)),
            Some(Start::Time(ms)) if ms <= now_ms => start,
            Some(Start::Oldest) => start,
            Some(_) => return Err(Error::invalid("an application begins at oldest, latest or a time in the past")),
        };
        application.origin =
            start.map_or(application.origin, |start| Origin { number: application.origin.number + 1, start });
        (application.running, application.updated_ms) = (true, now_ms);
        self.edit(vec![store(&application, Some(version))]).await.map(|()| application)
    }

    pub async fn stop_application(&self, name: &str) -> Result<Application> {
        let (mut application, version, _) = self.application(Some(Right::Admin), name).await?;
        (application.running, application.updated_ms) = (false, self.now_ms());
        self.edit(vec![store(&application, Some(version))]).await.map(|()| application)
    }

    pub async fn delete_application(&self, name: &str) -> Result<Application> {
        let (application, version, _) = self.application(Some(Right::Admin), name).await?;
        // The definition goes last, so that a deletion that is cut short can be repeated.
        self.delete_streams_of(&application).await?;
        let [reported] = self.shared.items([activity_key(name)]).await?;
        let activity =
            Edit { key: activity_key(name), expected: reported.map(|item| item.version), change: Change::Remove };
        let definition = Edit { change: Change::Remove, ..store(&application, Some(version)) };
        self.edit(vec![definition, activity]).await.map(|()| Application { running: false, ..application })
    }

    pub async fn report_application(&self, name: &str, id: u64, mut activity: Activity) -> Result<()> {
        let (application, version, reported) = self.application(Some(Right::Admin), name).await?;
        if application.id != id {
            return Err(not_found(name));
        }
        check_name("worker", &activity.worker)?;
        activity
            .problem
            .iter_mut()
            .for_each(|problem| problem.truncate(problem.floor_char_boundary(MAX_PROBLEM_BYTES)));
        activity.reported_ms = self.now_ms();
        let report = Edit {
            key: activity_key(name),
            expected: reported,
            change: Change::Put(encoding::encode(&activity).into()),
        };
        self.edit(vec![Edit { change: Change::Keep, ..store(&application, Some(version)) }, report]).await
    }

    /// The first records of some shards from `start` on, with aggregates unpacked.
    pub async fn sample(&self, stream: &str, delivery_stream: bool, start: Start) -> Result<Vec<Vec<bytes::Bytes>>> {
        let mut stream = stream.to_owned();
        self.resolve_stream(delivery_stream.then(|| stream.clone()).as_deref(), &mut stream, Right::Read).await?;
        let (server, mut sample) = (self.as_server("GetRecords")?, Vec::new());
        for shard in server.describe_stream(&stream).await?.visible_shards().take(SAMPLED_SHARDS) {
            let (max_records, max_bytes) = (SAMPLE_RECORDS, MAX_BYTES_PER_READ / SAMPLED_SHARDS as u32);
            let request = ReadRequest {
                stream: stream.clone(),
                shard: shard.id,
                start,
                not_before_ms: 0,
                max_records,
                max_bytes,
            };
            let page = server.read(request).await?;
            let inside = |data: bytes::Bytes| {
                aggregate::unpack(&data).map_or(vec![data], |all| all.into_iter().map(|it| it.data).collect())
            };
            sample.push(page.records().flat_map(|record| inside(record.buffer.slice_ref(record.data))).collect());
        }
        Ok(sample)
    }

    /// With the versions of its definition and of its activity.
    async fn application(&self, does: Option<Right>, name: &str) -> Result<(Application, u64, Option<u64>)> {
        check_name("application", name)?;
        self.authorise(does, Subject::Name(&own_stream(name)))?;
        let [item, activity] =
            self.shared.items([ItemKey::definition(Space::Applications, name), activity_key(name)]).await?;
        let item = item.ok_or_else(|| not_found(name))?;
        Ok((decode(&item, activity.as_ref())?, item.version, activity.map(|activity| activity.version)))
    }

    /// Checks the caller's rights on each. Returns the name of a key that any that is read is encrypted under.
    async fn resolve_streams(&self, spec: &mut Spec) -> Result<Option<String>> {
        let mut encryption_key = None;
        for table in spec.references.iter_mut().chain([&mut spec.input]) {
            self.resolve_stream(table.delivery_stream.as_deref(), &mut table.stream, Right::Read).await?;
            let stream = self.as_server("DescribeStream")?.describe_stream(&table.stream).await?;
            encryption_key = encryption_key.or(stream.encryption_key.clone());
        }
        for output in &mut spec.outputs {
            self.resolve_stream(output.delivery_stream.as_deref(), &mut output.stream, Right::Write).await?;
        }
        Ok(encryption_key)
    }

    async fn resolve_stream(&self, delivery_stream: Option<&str>, stream: &mut String, right: Right) -> Result<()> {
        let operation = if right == Right::Read { "GetRecords" } else { "PutRecords" };
        let Some(name) = delivery_stream else { return self.require(operation, stream).await };
        self.admitted_for(operation)?.authorise(Some(right), Subject::Name(name))?;
        let delivery = self.as_server("DescribePipeline")?.describe_pipeline(Kind::Delivery, name).await?;
        stream.clone_from(&delivery.source);
        match (delivery.takes_puts(), right) {
            (true, _) => Ok(()),
            (false, Right::Read) => self.require(operation, stream).await,
            (false, _) => Err(Error::invalid(format!("delivery stream {name} reads stream {stream}; write to that"))),
        }
    }

    async fn delete_streams_of(&self, application: &Application) -> Result<()> {
        let (server, own, id) = (self.as_server("DeleteStream")?, application.own_stream(), application.id.to_string());
        let delete = async |name: &str| match server.delete_stream(name, true).await {
            Err(error) if error.kind == ErrorKind::NotFound => Ok(()),
            deleted => deleted,
        };
        // With this one the worker loses its lease, and stores no more state.
        delete(&own).await?;
        let (later, _) = self.as_server("ListStreams")?.list_streams(&format!("{own}.{id}"), 0).await?;
        for state in later.iter().filter(|it| it.name.starts_with(&own) && it.tags.get(OWNER_TAG) == Some(&id)) {
            delete(&state.name).await?;
        }
        Ok(())
    }
}

fn not_found(name: &str) -> Error {
    Error::new(ErrorKind::NotFound, format!("application {name} does not exist"))
}

fn activity_key(name: &str) -> ItemKey {
    ItemKey::new(Space::Applications, ACTIVITIES, name)
}

fn store(application: &Application, expected: Option<u64>) -> Edit {
    let definition = encoding::encode(&Application { activity: Activity::default(), ..application.clone() });
    Edit {
        key: ItemKey::definition(Space::Applications, &application.spec.name),
        expected,
        change: Change::Put(definition.into()),
    }
}

fn decode(definition: &Item, activity: Option<&Item>) -> Result<Application> {
    let damaged = |error| Error::new(ErrorKind::Internal, format!("an application: {error}"));
    let activity = activity.map(|item| encoding::decode(&item.value)).transpose().map_err(damaged)?;
    Ok(Application { activity: activity.unwrap_or_default(), ..encoding::decode(&definition.value).map_err(damaged)? })
}
