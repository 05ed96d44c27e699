//! Stores a hundred orders, one at a time: `cargo run -p tristream-client --example produce -- ENDPOINT STREAM`.

use tristream_client::{Client, ProducerOptions, record};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [endpoint, stream] = &arguments[..] else { return Err("give an endpoint and a stream".into()) };
    let producer = Client::connect([endpoint]).await?.producer(stream, ProducerOptions::default()).await?;
    for order in 0..100 {
        // This waits only for room in the buffer. Await its result too, to learn the record's sequence number.
        drop(producer.put(record(format!("customer-{}", order % 7), format!("order {order}"))).await?);
    }
    Ok(producer.close().await?)
}
