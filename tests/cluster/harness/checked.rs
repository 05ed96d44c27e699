//! The workload and the checker of the fault tests, pointed at a cluster of real processes.

use std::sync::Arc;

use tristream_chaos::{Endpoints, History, Plan, Summary, Workload};
use tristream_client::Credentials;

use super::Cluster;

pub struct Checked {
    workload: Workload<Endpoints>,
    history: Arc<History>,
    gateways: usize,
}

impl Checked {
    /// The workload uses the gateways of `servers`.
    pub async fn start(cluster: &Cluster, servers: &[usize], plan: Plan) -> Self {
        let endpoints: Vec<_> = servers.iter().map(|server| cluster.endpoint(*server)).collect();
        let door = Endpoints::connect(&endpoints, &Credentials::default()).await.unwrap();
        let history = Arc::<History>::default();
        let workload = Workload::start(Arc::new(door), history.clone(), plan).await.unwrap();
        assert!(workload.flows().await, "{:?}", history.violations());
        Self { workload, history, gateways: servers.len() }
    }

    /// Notes a fault, and waits until every writer has stored something in spite of it.
    pub async fn outlasts(&self, fault: &str) {
        println!("fault: {fault}");
        self.history.note_fault();
        assert!(self.workload.flows().await, "after {fault}: {:?}", self.history.violations());
    }

    /// Reads everything at each gateway, and judges the whole run.
    pub async fn finish(self) -> Summary {
        self.workload.finish(self.gateways).await;
        self.history.verdict().unwrap_or_else(|verdict| panic!("{verdict}"))
    }
}
