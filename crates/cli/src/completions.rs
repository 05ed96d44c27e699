//! `tristream completions`. Its script asks this program at each Tab, so it is never out of date.

use clap::{Args, Command, ValueEnum};
use clap_complete::env::{Bash, EnvCompleter, Fish, Zsh};
use tristream_command::completion::{self, PROGRAM, VARIABLE};

use crate::{output, sql};

const EXAMPLES: &str = "\
Examples:
  source <(tristream completions bash)    # in ~/.bashrc
  source <(tristream completions zsh)     # in ~/.zshrc, after compinit
  tristream completions fish | source     # in ~/.config/fish/config.fish";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct CompletionsArgs {
    shell: Shell,
}

#[derive(Clone, Copy, ValueEnum)]
enum Shell {
    Bash,
    Zsh,
    Fish,
}

pub fn run(args: CompletionsArgs) -> anyhow::Result<()> {
    let shell: &dyn EnvCompleter = match args.shell {
        Shell::Bash => &Bash,
        Shell::Zsh => &Zsh,
        Shell::Fish => &Fish,
    };
    let own_path = std::env::current_exe()?;
    let written =
        shell.write_registration(VARIABLE, PROGRAM, PROGRAM, &own_path.to_string_lossy(), &mut std::io::stdout());
    output::unless_closed(written)
}

/// If a shell is asking, this answers and ends the process. Only the SQL program knows the flags of `sql`.
pub fn answer_any_request(command: fn() -> Command) {
    if std::env::var_os(VARIABLE).is_some() {
        // The words of the shell's line follow a `--`.
        let arguments: Vec<_> = std::env::args_os().skip(1).collect();
        if matches!(&arguments[..], [_, _, first, _, ..] if first == "sql") {
            // It returns only if that program is missing.
            drop(sql::hand_over(arguments));
        }
    }
    completion::answer_any_request(command);
}
