//! The part of DynamoDB's API that the KCL's lease tables use, on the board's tables. An operation or
//! a parameter beyond it is refused by name.

mod attribute;
mod expression;
mod items;
mod scans;
mod tables;

use bytes::Bytes;
use http::request::Parts;
use http::{Response, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::{Value as Json, json};
use tristream_model::board::{Item, ItemKey};
use tristream_model::{Error, ErrorKind, quoted};

use crate::AwsDoor;
use crate::call::Call;
use crate::error::{ApiError, Code};
use crate::reply::{self, ReplyBody};
use crate::service::{Handler, Service, operations};
use attribute::Attributes;

/// How often a write is tried while other writes to the same item get in first.
const ATTEMPTS: usize = 32;

type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug)]
pub(crate) enum Failure {
    Api(ApiError),
    /// With the item as it is, if the caller asked for that.
    ConditionFailed(Option<Attributes>),
    /// Another write came between the read and the edit.
    Raced,
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        Self::Api(error)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error.kind {
            ErrorKind::Conflict => Self::Raced,
            ErrorKind::InvalidArgument => invalid(error.message),
            _ => Self::Api(error.into()),
        }
    }
}

fn invalid(message: impl Into<String>) -> Failure {
    ApiError::new(Code::Validation, message).into()
}

pub(crate) static SERVICE: Service<Json, Failure> = Service {
    target_prefix: "DynamoDB_20120810.",
    signing_name: "dynamodb",
    operations: OPERATIONS,
    max_put_bytes: None,
    refusal: unsupported,
};

const OPERATIONS: &[(&str, Handler<Json, Failure>)] = operations! {
    parsed by input;
    UpdateItem => items::update,
    GetItem => items::get,
    PutItem => items::put,
    DeleteItem => items::delete,
    Scan => scans::scan,
    Query => scans::query,
    CreateTable => tables::create,
    DescribeTable => tables::describe,
    UpdateTable => tables::update,
    DeleteTable => tables::delete,
    ListTables => tables::list,
};

pub(crate) async fn answer<B>(door: &AwsDoor, head: &Parts, body: B) -> Response<ReplyBody>
where
    B: http_body::Body<Data = Bytes, Error: Send> + Send + Unpin + 'static,
{
    let serving = async {
        let (handler, call) = SERVICE.receive(door, head, body).await?;
        for _ in 1..ATTEMPTS {
            match handler(&call).await {
                Err(Failure::Raced) => {}
                outcome => return outcome,
            }
        }
        handler(&call).await
    };
    let (status, reply) = match serving.await {
        Ok(reply) => (StatusCode::OK, reply),
        Err(Failure::Api(ApiError { code, message })) => (code.status(), error(code.name(), &message)),
        Err(Failure::Raced) => {
            (StatusCode::BAD_REQUEST, error("ThrottlingException", "Too many calls are writing this item at once."))
        }
        Err(Failure::ConditionFailed(item)) => {
            let failure = error("ConditionalCheckFailedException", "The conditional request failed");
            (StatusCode::BAD_REQUEST, with(failure, "Item", item))
        }
    };
    reply::whole(status, "application/x-amz-json-1.0", reply.to_string().into())
}

fn error(name: &str, message: &str) -> Json {
    json!({ "__type": format!("com.amazonaws.dynamodb.v20120810#{name}"), "message": message })
}

fn unsupported(operation: &str) -> ApiError {
    let operation = quoted(operation);
    let message = format!("Of DynamoDB, Tristream serves what the KCL's lease tables need, and not {operation}.");
    ApiError::new(Code::UnsupportedOperation, message)
}

fn input<T: DeserializeOwned>(call: &Call) -> Result<T> {
    serde_json::from_slice(call.body())
        .map_err(|error| invalid(format!("Tristream's lease tables cannot take this request: {error}")))
}

/// Adds a member to an object, if there is one to add.
fn with(mut object: Json, name: &str, member: Option<impl serde::Serialize>) -> Json {
    if let Some(member) = member {
        object[name] = json!(member);
    }
    object
}

fn decode<T: DeserializeOwned>(key: &ItemKey, item: &Item) -> Result<T> {
    let damaged = |error| ApiError::new(Code::InternalFailure, format!("{} cannot be read: {error}", key.subject()));
    Ok(serde_json::from_slice(&item.value).map_err(damaged)?)
}

fn encode(value: &impl serde::Serialize) -> Bytes {
    json!(value).to_string().into()
}
