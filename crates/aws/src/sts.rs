//! STS's GetCallerIdentity, from which Terraform and the KPL learn the account.

use http::Response;

use crate::arn::ACCOUNT;
use crate::call::Call;
use crate::error::{ApiError, Result};
use crate::form;
use crate::reply::ReplyBody;

const NAMESPACE: &str = "https://sts.amazonaws.com/doc/2011-06-15/";
const ACTION: &str = "GetCallerIdentity";

pub(crate) fn answer(call: Result<Call>) -> Response<ReplyBody> {
    form::respond(NAMESPACE, ACTION, call.and_then(|call| identity(&call)))
}

fn identity(call: &Call) -> Result<String> {
    let action = form::action(call.body());
    if action != ACTION {
        return Err(ApiError::unknown_operation(Some(action.as_bytes())));
    }
    let partition = call.region.partition();
    let (who, id) = call.gateway.key_id().map_or(("root".into(), ACCOUNT), |key| (format!("user/{key}"), key));
    Ok(format!(
        "<{ACTION}Result><Arn>arn:{partition}:iam::{ACCOUNT}:{who}</Arn>\
         <UserId>{id}</UserId><Account>{ACCOUNT}</Account></{ACTION}Result>"
    ))
}
