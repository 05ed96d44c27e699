//! `tristream agent`.

#[derive(clap::Args)]
pub struct AgentArgs {}

pub async fn run(_: AgentArgs) -> anyhow::Result<()> {
    anyhow::bail!("the agent is not built yet")
}
