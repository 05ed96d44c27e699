//! STS's GetCallerIdentity, from which Terraform and the KPL learn the account.

use http::Response;
use http::request::Parts;

use crate::arn::ACCOUNT;
use crate::call::Call;
use crate::error::{ApiError, Result};
use crate::form;
use crate::reply::ReplyBody;
use crate::wire::{Value, object};

const NAMESPACE: &str = "https://sts.amazonaws.com/doc/2011-06-15/";
const ACTION: &str = "GetCallerIdentity";

pub(crate) fn answer(head: &Parts, call: Result<Call>) -> Response<ReplyBody> {
    form::respond(head, NAMESPACE, ACTION, call.and_then(|call| identity(&call)))
}

fn identity(call: &Call) -> Result<Option<Value>> {
    let action = form::action(call.body());
    if action != ACTION {
        return Err(ApiError::unknown_operation(Some(action.as_bytes())));
    }
    let partition = call.region.partition();
    let (who, id) = call.gateway.key_id().map_or(("root".into(), ACCOUNT), |key| (format!("user/{key}"), key));
    Ok(Some(object! { "Arn": format!("arn:{partition}:iam::{ACCOUNT}:{who}"), "UserId": id, "Account": ACCOUNT }))
}
