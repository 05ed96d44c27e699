//! Runs the `tristream` command as a user would.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdout, Command};

use super::{assert_mentions, in_time};

/// The command, with `line` split at spaces, and none of the caller's own settings.
pub fn tristream(line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tristream"));
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"TRISTREAM_") && name != "TRISTREAM_LOG" {
            command.env_remove(name);
        }
    }
    command.args(line.split_whitespace()).kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// Feeds `input` to a command, and waits for its end.
pub async fn run(command: &mut Command, input: &[u8]) -> Finished {
    let mut child = command.spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    // A command that refuses its input may stop reading it.
    let feed = async move { drop(stdin.write_all(input).await) };
    let ((), output) = in_time("the command ends", async { tokio::join!(feed, child.wait_with_output()) }).await;
    output.unwrap().into()
}

pub struct Finished {
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl From<std::process::Output> for Finished {
    fn from(output: std::process::Output) -> Self {
        let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        Self { code: output.status.code(), stdout: output.stdout, stderr }
    }
}

impl Finished {
    #[track_caller]
    pub fn bytes(self) -> Vec<u8> {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn text(self) -> String {
        String::from_utf8(self.bytes()).unwrap()
    }

    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        serde_json::from_slice(&self.bytes()).unwrap()
    }

    #[track_caller]
    pub fn json_lines(self) -> Vec<serde_json::Value> {
        self.text().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    pub fn assert_succeeded(self) {
        self.bytes();
    }

    #[track_caller]
    pub fn assert_failed(self, code: i32, words: &[&str]) {
        assert_eq!(self.code, Some(code), "{}", self.stderr);
        assert_mentions(&self.stderr, words);
    }
}

/// A command that the test talks to while it runs.
pub struct Running {
    pub child: Child,
    stdout: Option<BufReader<ChildStdout>>,
    stderr: BufReader<ChildStderr>,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        Self {
            stdout: child.stdout.take().map(BufReader::new),
            stderr: BufReader::new(child.stderr.take().unwrap()),
            child,
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id().unwrap()
    }

    pub async fn feed(&mut self, input: &[u8]) {
        in_time("the command takes its input", self.child.stdin.as_mut().unwrap().write_all(input)).await.unwrap();
    }

    /// Standard output, up to the first line that has `word`.
    pub async fn output_until(&mut self, word: &str) -> String {
        match read_until(self.stdout.as_mut().unwrap(), word).await {
            Ok(text) => text,
            Err(text) => {
                panic!("{word:?} never came: {text}{}", String::from_utf8_lossy(&rest(Some(&mut self.stderr)).await))
            }
        }
    }

    pub async fn errors_until(&mut self, word: &str) -> String {
        read_until(&mut self.stderr, word).await.unwrap_or_else(|text| panic!("{word:?} never came: {text}"))
    }

    pub fn close_output(&mut self) {
        self.stdout = None;
    }

    /// Waits for the end, with standard input left as it is.
    pub async fn ended(mut self) -> Finished {
        let _open = self.child.stdin.take();
        let rest = async { tokio::join!(rest(self.stdout), rest(Some(self.stderr)), self.child.wait()) };
        let (stdout, stderr, status) = in_time("the command ends", rest).await;
        std::process::Output { status: status.unwrap(), stdout, stderr }.into()
    }

    pub async fn close_input(mut self) -> Finished {
        self.child.stdin = None;
        self.ended().await
    }
}

async fn rest(reader: Option<impl AsyncRead + Unpin>) -> Vec<u8> {
    let mut rest = Vec::new();
    if let Some(mut reader) = reader {
        tokio::io::copy(&mut reader, &mut rest).await.unwrap();
    }
    rest
}

async fn read_until(reader: &mut BufReader<impl AsyncRead + Unpin>, word: &str) -> Result<String, String> {
    let mut text = String::new();
    while !text.contains(word) {
        let count = in_time(&format!("the command prints {word:?}"), reader.read_line(&mut text)).await.unwrap();
        if count == 0 {
            return Err(text);
        }
    }
    Ok(text)
}
