//! Writes and deletes objects, in buckets and in folders.

use std::sync::Arc;

use object_store::path::Path;
use object_store::{Error as S3Error, ObjectStoreExt};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use tristream_model::limits::MIB;
use tristream_model::pipeline::Bucket;

use super::folder::Root;
use super::{AwsService, Body, root_cause};
use crate::engine::{Setback, blocking, compute};

/// The library would hash a body on the async runtime, so larger ones rely on the transport's checks.
const HASHED_BODY_BYTES: usize = MIB;
static FILE_THREADS: Semaphore = Semaphore::const_new(16);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Location {
    pub bucket: Bucket,
    pub key: String,
}

pub(crate) struct Object {
    pub location: Location,
    pub kms_key: Option<String>,
    pub body: Body,
}

pub(crate) struct Stores {
    pub(super) s3: Option<AwsService>,
    pub(super) root: Option<Arc<Root>>,
}

impl Stores {
    pub async fn put(&self, object: &Object) -> Result<(), Setback> {
        let (Location { bucket, key }, body) = (object.location.clone(), object.body.clone());
        let written = match (bucket, &self.s3, self.root.clone()) {
            (Bucket::S3(name), Some(s3), _) => {
                let body = match body.whole() {
                    Some(whole) => whole,
                    None => compute(move || body.joined().into()).await,
                };
                let putting = async {
                    let store = s3.bucket(&name, object.kms_key.as_deref(), body.len() <= HASHED_BODY_BYTES)?;
                    store.put(&Path::parse(key)?, body.into()).await
                };
                putting.await.map(drop).map_err(|error| root_cause(&error))
            }
            (Bucket::Folder(name), _, Some(root)) => {
                blocking(&FILE_THREADS, move || root.put(&name, &key, &body)).await.map_err(|error| error.to_string())
            }
            _ => Err("it is out of this node's reach".into()),
        };
        written.map_err(|why| Setback::Down(format!("{} cannot be written: {why}", object.location.bucket)))
    }

    /// An object that is missing counts as deleted. It is refused where trying again would not help.
    pub async fn delete(&self, location: &Location) -> Result<(), Setback> {
        let why = |why: String| format!("{} cannot be deleted from {}: {why}", location.key, location.bucket);
        match (location.clone(), &self.s3, self.root.clone()) {
            (Location { bucket: Bucket::S3(name), key }, Some(s3), _) => {
                match async { s3.bucket(&name, None, true)?.delete(&Path::parse(key)?).await }.await {
                    Ok(()) | Err(S3Error::NotFound { .. }) => Ok(()),
                    Err(error @ S3Error::PermissionDenied { .. }) => Err(Setback::Refused(why(root_cause(&error)))),
                    Err(error) => Err(Setback::Down(why(root_cause(&error)))),
                }
            }
            (Location { bucket: Bucket::Folder(name), key }, _, Some(root)) => {
                let deleted = blocking(&FILE_THREADS, move || root.delete(&name, &key)).await;
                deleted.map_err(|error| Setback::Refused(why(error.to_string())))
            }
            _ => Err(Setback::Refused(why("it is out of this node's reach".into()))),
        }
    }
}
