//! The flags of each command that manages one kind of thing through subcommands.

use clap::{Args, Subcommand};

use crate::connection::Connection;

#[derive(Args)]
pub struct Family<C: Subcommand> {
    #[command(subcommand)]
    pub command: C,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
    #[command(flatten)]
    pub connection: Connection,
}
