//! The resource policies of streams and consumers.

use serde::Deserialize;
use tristream_model::access::Policy;
use tristream_model::catalog::{ConsumerChange, StreamChange};

use super::consumers;
use crate::address::Address;
use crate::arn::Resource;
use crate::call::Call;
use crate::check;
use crate::error::Result;
use crate::reply::Reply;
use crate::wire::object;

const NO_POLICY: &str = "{}";

pub(super) async fn get(call: &Call<'_>) -> Result<Reply> {
    let address: Address = call.input()?;
    let Resource { stream, consumer } = address.resource()?;
    let stream = call.gateway_for(consumer).describe_stream(call.about(stream)).await?;
    let consumer = consumer.map(|wanted| consumers::find(&stream, wanted)).transpose()?;
    let policy = consumer.map_or(&stream.policy, |consumer| &consumer.policy);
    Ok(object! { "Policy": policy.as_ref().map_or(NO_POLICY, |policy| &policy.text) }.into())
}

pub(super) async fn put(call: &Call<'_>) -> Result<Reply> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Input {
        policy: Option<String>,
    }
    let text = check::required("policy", call.input::<Input>()?.policy)?;
    set(call, Some(Policy::parse(&text)?)).await
}

pub(super) async fn delete(call: &Call<'_>) -> Result<Reply> {
    set(call, None).await
}

async fn set(call: &Call<'_>, policy: Option<Policy>) -> Result<Reply> {
    let address: Address = call.input()?;
    let Resource { stream, consumer } = address.resource()?;
    if let Some(consumer) = consumer {
        return consumers::change(call, stream, consumer, ConsumerChange::Policy(policy)).await;
    }
    let change = StreamChange { policy: Some(policy), ..StreamChange::default() };
    call.gateway.update_stream(call.about(stream), change).await?;
    Ok(Reply::Empty)
}
