//! The examples in `--help`. A command lists those of all its subcommands, and each of these shows its own.

use clap::{Command, CommandFactory, FromArgMatches};

use crate::completion::PROGRAM;

const HEADING: &str = "Examples:\n";
const INDENT: &str = "  ";

/// As `Parser::parse`, with examples in every subcommand's help.
pub fn parse<T: CommandFactory + FromArgMatches>() -> T {
    let mut command = handed_down(T::command(), PROGRAM);
    T::from_arg_matches(&command.get_matches_mut()).unwrap_or_else(|error| error.format(&mut command).exit())
}

/// `path` is what is typed to reach the command, unless it names that itself.
fn handed_down(command: Command, path: &str) -> Command {
    let (path, examples) = (command.get_bin_name().unwrap_or(path).to_owned(), examples_of(&command));
    command.mut_subcommands(|subcommand| {
        let path = format!("{path} {}", subcommand.get_name());
        let own: Vec<_> = examples.iter().filter(|example| invokes(example, &path)).map(String::as_str).collect();
        match subcommand.get_after_help() {
            None if !own.is_empty() => handed_down(subcommand.after_help(HEADING.to_owned() + &own.join("\n")), &path),
            _ => handed_down(subcommand, &path),
        }
    })
}

/// A line that is indented further goes on with the example above it.
fn examples_of(command: &Command) -> Vec<String> {
    let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    let mut examples: Vec<String> = Vec::new();
    let lines = help.split_once(HEADING).map_or("", |(_, rest)| rest).lines();
    for line in lines.take_while(|line| line.starts_with(INDENT)) {
        match examples.last_mut().filter(|_| line[INDENT.len()..].starts_with(' ')) {
            Some(example) => *example += &format!("\n{line}"),
            None => examples.push(line.to_owned()),
        }
    }
    examples
}

fn invokes(example: &str, path: &str) -> bool {
    format!("{example} ").contains(&format!("{path} "))
}

/// For tests: each command that shows no example of itself, and each example that `root` would refuse.
pub fn faults(root: Command) -> Vec<String> {
    let root_path = root.get_bin_name().unwrap_or(PROGRAM).to_owned();
    let root = handed_down(root, PROGRAM);
    let (mut faults, mut to_check) = (Vec::new(), vec![(&root, root_path.clone())]);
    while let Some((command, path)) = to_check.pop() {
        let examples = examples_of(command);
        if !examples.iter().any(|example| invokes(example, &path)) {
            faults.push(format!("{path} has no example"));
        }
        for example in &examples {
            let Some((_, arguments)) = example.split_once(&format!("{root_path} ")) else {
                faults.extend((!invokes(example, PROGRAM)).then(|| format!("{example} does not run {PROGRAM}")));
                continue;
            };
            let Some(words) = shlex::split(&arguments.replace("\\\n", "")) else {
                faults.push(format!("{example} has an open quote"));
                continue;
            };
            let words = words.iter().take_while(|word| !["|", ">"].contains(&word.as_str()));
            let words = [PROGRAM].into_iter().chain(words.map(|word| word.trim_end_matches(')')));
            faults.extend(root.clone().try_get_matches_from(words).err().map(|error| format!("{example}: {error}")));
        }
        to_check.extend(command.get_subcommands().map(|it| (it, format!("{path} {}", it.get_name()))));
    }
    faults
}

#[cfg(test)]
mod tests {
    use clap::Arg;

    use super::*;

    fn with_examples(examples: &'static str) -> Command {
        let subcommands = [Command::new("tag").arg(Arg::new("name").required(true)), Command::new("tags")];
        Command::new(PROGRAM).after_help(examples).subcommands(subcommands)
    }

    #[test]
    fn a_subcommand_shows_only_its_own_examples() {
        let root =
            with_examples("Examples:\n  tristream tags\n  tristream tag 'a\n    b'\n\nA note on tristream tag x");
        assert_eq!(faults(root.clone()), [""; 0]);
        let tag = handed_down(root, PROGRAM).find_subcommand("tag").unwrap().clone();
        assert_eq!(tag.get_after_help().unwrap().to_string(), "Examples:\n  tristream tag 'a\n    b'");
    }

    #[test]
    fn a_missing_or_wrong_example_is_a_fault() {
        assert_eq!(faults(with_examples("Examples:\n  tristream tags")), ["tristream tag has no example"]);
        let refused = faults(with_examples("Examples:\n  tristream tag a\n  tristream tags --all"));
        assert!(!refused.is_empty() && refused.iter().all(|fault| fault.contains("--all")), "{refused:?}");
    }
}
