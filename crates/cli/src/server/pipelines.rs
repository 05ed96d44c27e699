//! Where delivery streams and triggers may send data, and their workers on a node.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tristream_client::Client;
use tristream_delivery::{AwsAccess, AwsCredentials, HostPattern, Reach, Registry};
use tristream_gateway::Entrance;
use tristream_gateway::grpc::GrpcDoor;
use tristream_metrics::Meters;
use tristream_model::access::Secret;
use tristream_model::pipeline::{DEFAULT_REGION, Definition, Report, Url};

/// Whatever is cut short after this is done again by another node.
const HAND_OVER_WITHIN: Duration = Duration::from_secs(3);

// Every node and gateway should have the same.
#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "Delivery streams and triggers (also AWS_ENDPOINT_URL_S3, _LAMBDA and _GLUE)")]
pub struct ReachArgs {
    /// Hosts that data may be sent to, such as search.example:9200 or *.example.org
    #[arg(long, env = "TRISTREAM_DELIVERY_ALLOW", value_name = "HOST[:PORT],...", value_delimiter = ',')]
    delivery_allow: Vec<HostPattern>,
    /// Holds the folders that data may be delivered to; all nodes must share it [default on one machine: DATA_DIR/delivery]
    #[arg(long, env = "TRISTREAM_DELIVERY_ROOT", value_name = "DIR")]
    delivery_root: Option<PathBuf>,
    /// Take AWS credentials from web identity, the container or the instance metadata service
    #[arg(long, env = "TRISTREAM_AWS_MACHINE_CREDENTIALS")]
    aws_machine_credentials: bool,
}

impl ReachArgs {
    /// `shared_dir` is a data folder that every node of the cluster can reach.
    pub fn reach(&self, shared_dir: Option<&Path>) -> Result<Arc<Reach>> {
        let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        let endpoint =
            |name: &str| variable(name).map(|url| Url::parse(&url).with_context(|| name.to_owned())).transpose();
        let credentials = match variable("AWS_ACCESS_KEY_ID").zip(variable("AWS_SECRET_ACCESS_KEY")) {
            Some((id, secret)) => {
                let session_token = variable("AWS_SESSION_TOKEN").map(Secret::new);
                AwsCredentials::Key { id, secret: Secret::new(secret), session_token }
            }
            None if self.aws_machine_credentials => AwsCredentials::Machine,
            None => AwsCredentials::None,
        };
        // AWS_ENDPOINT_URL itself is left alone: where it is set, it mostly names this very cluster.
        let aws = AwsAccess {
            s3: endpoint("AWS_ENDPOINT_URL_S3")?,
            lambda: endpoint("AWS_ENDPOINT_URL_LAMBDA")?,
            glue: endpoint("AWS_ENDPOINT_URL_GLUE")?,
            region: variable("AWS_REGION").or(variable("AWS_DEFAULT_REGION")).unwrap_or(DEFAULT_REGION.into()),
            credentials,
        };
        Ok(Arc::new(Reach::new(aws, self.delivery_allow.clone(), self.root(shared_dir)?)))
    }

    /// For passing on to a child process.
    pub fn to_flags(&self, shared_dir: &Path) -> Result<Vec<String>> {
        let hosts = self.delivery_allow.iter().map(|host| format!("--delivery-allow={host}"));
        let root = self.root(Some(shared_dir))?.map(|root| format!("--delivery-root={}", root.display()));
        Ok(hosts.chain(root).chain(self.aws_machine_credentials.then(|| "--aws-machine-credentials".into())).collect())
    }

    fn root(&self, shared_dir: Option<&Path>) -> Result<Option<PathBuf>> {
        let root = self.delivery_root.clone().or(shared_dir.map(|dir| dir.join("delivery")));
        Ok(root.map(std::path::absolute).transpose()?)
    }
}

pub fn vet_with(entrance: &Entrance, reach: Arc<Reach>) {
    entrance.vet_pipelines_with(Arc::new(move |settings| tristream_delivery::vet(&reach, settings)));
}

pub struct Workers {
    stopping: CancellationToken,
    running: JoinHandle<()>,
}

impl Workers {
    /// They call the gateway within this process, so they need no key and no certificate.
    pub fn start(entrance: Entrance, door: GrpcDoor, reach: Arc<Reach>, node: String) -> Self {
        let door = Arc::new(door);
        let client = Client::in_process(move |request| {
            let door = door.clone();
            async move { door.handle_as_server(request).await }
        });
        let stopping = CancellationToken::new();
        let running = tokio::spawn(tristream_delivery::run(Board(entrance), client, reach, node, stopping.clone()));
        Self { stopping, running }
    }

    pub async fn stop(self) {
        self.stopping.cancel();
        let _ = tokio::time::timeout(HAND_OVER_WITHIN, self.running).await;
    }
}

struct Board(Entrance);

impl Registry for Board {
    async fn await_pipelines(&self, known: u64) -> tristream_model::Result<(u64, Vec<Definition>)> {
        self.0.await_pipelines(known).await
    }

    fn meters(&self) -> Arc<Meters> {
        self.0.meters()
    }

    async fn report(&self, pipeline: &Definition, node: &str, report: Report) -> tristream_model::Result<()> {
        self.0.report_on_pipeline(pipeline, node, report).await
    }
}
