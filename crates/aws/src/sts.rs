//! STS's GetCallerIdentity, from which Terraform and the KPL learn the account.

use http::{HeaderMap, Response, StatusCode, header};
use uuid::Uuid;

use crate::arn::ACCOUNT;
use crate::call::Call;
use crate::error::{ApiError, Code, Result};
use crate::reply::{self, ReplyBody};

const NAMESPACE: &str = "https://sts.amazonaws.com/doc/2011-06-15/";

pub(crate) fn is_form(headers: &HeaderMap) -> bool {
    let kind = headers.get(header::CONTENT_TYPE);
    kind.is_some_and(|kind| kind.as_bytes().starts_with(b"application/x-www-form-urlencoded"))
}

pub(crate) fn answer(call: Result<Call>) -> Response<ReplyBody> {
    let id = Uuid::new_v4();
    let (status, xml) = match call.and_then(|call| identity(&call)) {
        Ok(identity) => (
            StatusCode::OK,
            format!(
                "<GetCallerIdentityResponse xmlns=\"{NAMESPACE}\">\
                 <GetCallerIdentityResult>{identity}</GetCallerIdentityResult>\
                 <ResponseMetadata><RequestId>{id}</RequestId></ResponseMetadata></GetCallerIdentityResponse>"
            ),
        ),
        Err(ApiError { code, message }) => {
            let name = if code == Code::UnknownOperation { "InvalidAction" } else { code.name() };
            let fault = if code.status().is_server_error() { "Receiver" } else { "Sender" };
            let message = escaped(&message);
            let xml = format!(
                "<ErrorResponse xmlns=\"{NAMESPACE}\">\
                 <Error><Type>{fault}</Type><Code>{name}</Code><Message>{message}</Message></Error>\
                 <RequestId>{id}</RequestId></ErrorResponse>"
            );
            (code.status(), xml)
        }
    };
    reply::whole(id, status, "text/xml", xml.into())
}

fn identity(call: &Call) -> Result<String> {
    let action = form_urlencoded::parse(call.body()).find(|(name, _)| name == "Action").unwrap_or_default().1;
    if action != "GetCallerIdentity" {
        return Err(ApiError::unknown_operation(Some(action.as_bytes())));
    }
    let partition = call.region.partition();
    let (who, id) = call.gateway.key_id().map_or(("root".into(), ACCOUNT), |key| (format!("user/{key}"), key));
    Ok(format!("<Arn>arn:{partition}:iam::{ACCOUNT}:{who}</Arn><UserId>{id}</UserId><Account>{ACCOUNT}</Account>"))
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
