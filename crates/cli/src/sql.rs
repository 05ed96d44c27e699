//! `tristream sql`, which hands over to a program of its own, so that the server stays small.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Context;
use clap::Args;

const PROGRAM: &str = "tristream-sql";

const EXAMPLES: &str = "\
It is a program of its own, and `tristream sql --help` lists its flags.

Examples:
  tristream sql 'SELECT count(*) FROM orders'";

#[derive(Args)]
#[command(disable_help_flag = true, after_help = EXAMPLES)]
pub struct SqlArgs {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

/// Beside this program, or else on the PATH.
pub fn program() -> Option<PathBuf> {
    let beside = std::env::current_exe().ok().map(|own| own.with_file_name(PROGRAM));
    let path = std::env::var_os("PATH").unwrap_or_default();
    let on_path = std::env::split_paths(&path).filter(|folder| folder.is_absolute()).map(|folder| folder.join(PROGRAM));
    beside.into_iter().chain(on_path).find(|program| program.is_file())
}

pub fn run(args: SqlArgs) -> anyhow::Result<()> {
    hand_over(args.arguments)
}

/// Becomes that program, and so returns only with an error.
pub fn hand_over(arguments: Vec<OsString>) -> anyhow::Result<()> {
    let program = program().with_context(|| {
        format!("{PROGRAM} is neither beside tristream nor on the PATH; in the source folder, run: cargo install --locked --path sql")
    })?;
    Err(Command::new(&program).args(arguments).exec()).with_context(|| format!("cannot run {}", program.display()))
}
