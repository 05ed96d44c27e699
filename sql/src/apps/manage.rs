//! `tristream sql app`.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use serde_json::{Value, json};
use tristream_client::{Client, ErrorKind, Start};
use tristream_command::output::{print, print_json, table};
use tristream_command::units::{parse_start, show_time};
use tristream_model::application::{Application, ERROR_OUTPUT, Output, Spec, State, Table};

use crate::options::Options;
use crate::script::Text;

const EXAMPLES: &str = "\
Examples:
  tristream sql app create totals \"INSERT INTO minutes SELECT window_start, sum(price) AS total
                                   FROM orders GROUP BY tumble(ordered_at, INTERVAL '1' MINUTE)\"
  tristream sql app create alerts --file alerts.sql --from latest
  tristream sql app list
  tristream sql app describe totals
  tristream get sql.totals             # its late and unreadable records
  tristream sql app stop totals
  tristream sql app start totals
  tristream sql app delete totals";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct AppArgs {
    #[command(subcommand)]
    command: Command,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Check an application's SQL, store it, and start it
    Create(Box<Create>),
    /// List the applications
    List,
    /// Show an application's code, worker, counts and problem
    Describe { name: String },
    /// Start a stopped application where it left off
    Start {
        name: String,
        /// Drop its state, and begin at start, latest, an RFC 3339 time, or a duration ago
        #[arg(long, value_name = "start|latest|TIME", value_parser = parse_start)]
        from: Option<Start>,
    },
    /// Stop an application, and keep its state
    Stop { name: String },
    /// Delete an application, with its state and its own stream of errors
    Delete { name: String },
}

#[derive(Args)]
struct Create {
    name: String,
    /// INSERT INTO statements, or streams and pumps. The first stream that they read is the input
    #[arg(required_unless_present = "file", allow_hyphen_values = true, value_parser = crate::options::parse_sql)]
    sql: Option<String>,
    /// Take the SQL from a file
    #[arg(long, conflicts_with = "sql")]
    file: Option<PathBuf>,
    /// Where to begin: start, latest, an RFC 3339 time, or a duration ago
    #[arg(long, value_name = "start|latest|TIME", default_value = "start", value_parser = parse_start)]
    from: Start,
    /// The stream for late and unreadable records [default: sql.NAME]
    #[arg(long, value_name = "STREAM")]
    errors: Option<String>,
    #[command(flatten)]
    options: Options,
}

impl AppArgs {
    /// The SQL that it was given, if any.
    pub fn code(&self) -> Result<String> {
        let Command::Create(create) = &self.command else { return Ok(String::new()) };
        let Some(file) = &create.file else { return Ok(create.sql.clone().unwrap_or_default()) };
        std::fs::read_to_string(file).with_context(|| format!("cannot read {} as UTF-8 text", file.display()))
    }

    pub async fn run(&self, client: &Client, code: &str) -> Result<()> {
        let (application, done) = match &self.command {
            Command::List => return self.list(client.list_applications().await?),
            Command::Describe { name } => return self.describe(&client.describe_application(name).await?),
            Command::Create(create) => {
                let spec = create.spec(client, code).await?;
                super::job(client, &spec, create.options.memory_limit).await?;
                client.create_application(&spec).await?;
                (client.start_application(&create.name, Some(create.from)).await?, "Created and started")
            }
            Command::Start { name, from } => (client.start_application(name, *from).await?, "Started"),
            Command::Stop { name } => (client.stop_application(name).await?, "Stopped"),
            Command::Delete { name } => (client.delete_application(name).await?, "Deleted"),
        };
        match self.json {
            true => print_json(&as_json(&application)),
            false => print(format_args!("{done} application {}.", application.spec.name)),
        }
    }

    fn list(&self, all: Vec<Application>) -> Result<()> {
        if self.json {
            return print_json(&all.iter().map(as_json).collect::<Vec<_>>());
        }
        let row = |it: &Application| {
            vec![it.spec.name.clone(), status(it), it.spec.input.stream.clone(), show_time(it.created_ms)]
        };
        print(table(&["NAME", "STATUS", "INPUT", "CREATED"], all.iter().map(row)))
    }

    fn describe(&self, application: &Application) -> Result<()> {
        if self.json {
            return print_json(&as_json(application));
        }
        let Application { spec, activity, .. } = application;
        let counts = activity.counts;
        let outputs: Vec<_> = super::filled_outputs(spec).map(|output| &*output.stream).collect();
        let facts = [
            ("Status", status(application)),
            ("Worker", activity.worker.clone()),
            ("Input", spec.input.stream.clone()),
            ("Outputs", outputs.join(", ")),
            ("Errors", application.error_stream()),
            ("Lag", humantime::format_duration(Duration::from_secs(activity.lag_ms / 1000)).to_string()),
            ("Records", format!("{} read, {} late, {} failed", counts.records, counts.late, counts.failed)),
            ("Results", counts.results.to_string()),
        ];
        let code = spec
            .code
            .lines()
            .enumerate()
            .map(|(at, line)| (if at == 0 { "Code" } else { "" }, line.replace('\t', " ")));
        print(table(&[], facts.into_iter().chain(code).map(|(name, value)| vec![name.to_owned(), value])))
    }
}

fn status(application: &Application) -> String {
    let now_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
    match application.state(now_ms) {
        State::Stopped => "stopped".into(),
        State::AwaitingWorker => "waiting for a worker; run `tristream sql worker`".into(),
        State::Failing(problem) => format!("failing: {problem}"),
        State::Running => "running".into(),
    }
}

fn as_json(application: &Application) -> Value {
    let mut object = json!(application);
    object["status"] = status(application).into();
    object
}

impl Create {
    async fn spec(&self, client: &Client, code: &str) -> Result<Spec> {
        let sql = Text::new(code)?;
        let script = sql.outline()?;
        let read: Vec<String> = script.statements.iter().flat_map(|statement| statement.tables()).collect();
        let mut filled: Vec<String> = script.statements.iter().filter_map(|statement| statement.into.clone()).collect();
        ensure!(filled.len() == script.statements.len(), "each query of an application needs INSERT INTO a stream");
        let is_passed_on = |name: &String| {
            script.declared.iter().any(|(it, _)| it.eq_ignore_ascii_case(name))
                && read.iter().any(|it| it.eq_ignore_ascii_case(name))
        };
        filled.retain(|name| !is_passed_on(name));
        filled.sort();
        filled.dedup();

        let mut outputs = Vec::new();
        let errors = self.errors.clone().map(|stream| (ERROR_OUTPUT.to_owned(), stream));
        for (name, stream) in filled.into_iter().map(|name| (name.clone(), name)).chain(errors) {
            let is_delivery = matches!(client.describe_stream(&stream).await, Err(error) if error.kind == ErrorKind::NotFound)
                && crate::options::source_of_delivery(client, &stream).await.is_some();
            outputs.push(Output { name, delivery_stream: is_delivery.then(|| stream.clone()), stream, csv: false });
        }
        let mut tables = self.options.lasting_tables(client, &sql).await?.into_iter().map(|it| Table {
            name: it.name.clone(),
            stream: it.stream.clone(),
            delivery_stream: (it.name != it.stream).then(|| it.name.clone()),
            layout: it.layout.clone(),
        });
        let patience = self.options.patience();
        Ok(Spec {
            name: self.name.clone(),
            description: String::new(),
            code: code.into(),
            input: tables.next().context("the application reads no stream")?,
            references: tables.collect(),
            outputs,
            lateness_ms: patience.lateness_ms,
            idle_ms: patience.idle_ms,
            tags: Default::default(),
        })
    }
}
