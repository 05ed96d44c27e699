//! AWS's query protocol: a form comes in, and XML goes out.

use std::borrow::Cow;

use http::{HeaderMap, Response, StatusCode, header};
use uuid::Uuid;

use crate::error::{ApiError, Code, Result};
use crate::reply::{self, ReplyBody};

pub(crate) fn is_form(headers: &HeaderMap) -> bool {
    let kind = headers.get(header::CONTENT_TYPE);
    kind.is_some_and(|kind| kind.as_bytes().starts_with(b"application/x-www-form-urlencoded"))
}

pub(crate) fn action(form: &[u8]) -> Cow<'_, str> {
    form_urlencoded::parse(form).find(|(name, _)| name == "Action").unwrap_or_default().1
}

/// `result` is the XML of the action's result element, if it has one.
pub(crate) fn respond(namespace: &str, action: &str, result: Result<String>) -> Response<ReplyBody> {
    let id = Uuid::new_v4();
    let (status, xml) = match result {
        Ok(result) => (
            StatusCode::OK,
            format!(
                "<{action}Response xmlns=\"{namespace}\">{result}\
                 <ResponseMetadata><RequestId>{id}</RequestId></ResponseMetadata></{action}Response>"
            ),
        ),
        Err(ApiError { code, message }) => {
            let name = if code == Code::UnknownOperation { "InvalidAction" } else { code.name() };
            let fault = if code.status().is_server_error() { "Receiver" } else { "Sender" };
            let message = escaped(&message);
            let xml = format!(
                "<ErrorResponse xmlns=\"{namespace}\">\
                 <Error><Type>{fault}</Type><Code>{name}</Code><Message>{message}</Message></Error>\
                 <RequestId>{id}</RequestId></ErrorResponse>"
            );
            (code.status(), xml)
        }
    };
    reply::whole(id, status, "text/xml", xml.into())
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
