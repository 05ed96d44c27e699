//! Prints a stream as a member of a group, until Ctrl-C:
//! `cargo run -p tristream-client --example consume -- ENDPOINT STREAM GROUP`.

use tristream_client::{Client, GroupOptions, Processor, ProcessorError, UserRecord};

struct Printer;

impl Processor for Printer {
    async fn records(&mut self, records: Vec<UserRecord>) -> Result<(), ProcessorError> {
        records.iter().for_each(|record| println!("{}", record.data.escape_ascii()));
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result<(), ProcessorError> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [endpoint, stream, group] = &arguments[..] else { return Err("give an endpoint, a stream and a group".into()) };
    let client = Client::connect([endpoint]).await?;
    client.consume(stream, group, GroupOptions::default(), |_shard| Printer, tokio::signal::ctrl_c()).await
}
