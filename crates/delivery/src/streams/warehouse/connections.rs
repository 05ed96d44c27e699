//! A few connections to one database, shared by a node's shards.

use std::io;
use std::time::Duration;

use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;
use tokio_postgres::config::SslMode;
use tokio_postgres::{Client, Config, NoTls, SimpleQueryMessage};
use tokio_util::task::AbortOnDropHandle;
use tristream_model::pipeline::{Dialect, Warehouse};

use super::statements::{CREATE_POSITIONS, FIND_POSITIONS};
use crate::engine::Setback;
use crate::outside::{Host, root_cause};

const CONNECTIONS: usize = 4;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const INSERT_TIMEOUT: Duration = Duration::from_secs(120);
const COPY_TIMEOUT: Duration = Duration::from_secs(3600);
/// The protocol's SSLRequest.
const ASK_FOR_TLS: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];
/// The classes of SQLSTATE that a row can cause: data, constraints, check options, limits, and a trigger's `RAISE`.
const ROW_ERRORS: [&str; 5] = ["22", "23", "44", "54", "P0"];
/// What the parsers of types like `tsvector` and PostGIS's raise. A statement can cause them too.
const PARSER_ERRORS: [&str; 2] = ["42601", "XX000"];
/// What Redshift answers when a record cannot be loaded.
const LOAD_ERROR: &str = "XX000";

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error(transparent)]
    Network(#[from] io::Error),
    #[error(transparent)]
    Database(#[from] tokio_postgres::Error),
    #[error("no answer came in time")]
    Silence(#[from] tokio::time::error::Elapsed),
}

pub(super) struct Pool {
    host: Host,
    config: Config,
    is_redshift: bool,
    places: Semaphore,
    idle: Mutex<Vec<Session>>,
}

struct Session {
    client: Client,
    _socket: AbortOnDropHandle<Result<(), tokio_postgres::Error>>,
}

/// Dropping it closes the socket, which rolls its transaction back.
pub(super) struct Connection<'a> {
    pool: &'a Pool,
    session: Session,
    _place: Option<SemaphorePermit<'a>>,
}

impl Pool {
    pub fn new(host: Host, table: &Warehouse) -> Self {
        let mut config = Config::new();
        config.user(&table.user).password(table.password.reveal()).dbname(&table.database);
        // TLS is set up before the library gets the socket.
        config.application_name("tristream").ssl_mode(SslMode::Disable);
        let is_redshift = matches!(table.dialect, Dialect::Redshift { .. });
        Self { host, config, is_redshift, places: Semaphore::new(CONNECTIONS), idle: Mutex::default() }
    }

    pub async fn take(&self) -> Result<Connection<'_>, Failure> {
        let _place = self.places.acquire().await.ok();
        let idle = std::iter::from_fn(|| self.idle.lock().pop()).find(|session| !session.client.is_closed());
        let session = match idle {
            Some(session) => session,
            None => timeout(CONNECT_TIMEOUT, self.connect()).await??,
        };
        Ok(Connection { pool: self, session, _place })
    }

    pub fn setback(&self, failure: Failure) -> Setback {
        match &failure {
            Failure::Database(error) => match error.as_db_error() {
                Some(error) if self.is_redshift && error.code().code() == LOAD_ERROR => {
                    Setback::Refused(format!("{} answered: {}", self.host, error.message()))
                }
                Some(error) => self.host.down(format_args!("answered: {}", error.message())),
                None => self.host.down(format_args!("cannot be reached: {}", root_cause(error))),
            },
            _ => self.host.down(format_args!("cannot be reached: {failure}")),
        }
    }

    async fn connect(&self) -> Result<Session, Failure> {
        let (url, name) = (self.host.url(), self.host.url().host.trim_matches(['[', ']']));
        let mut socket = TcpStream::connect((name, url.port)).await?;
        socket.set_nodelay(true)?;
        if !url.tls {
            return self.log_in(socket).await;
        }
        socket.write_all(&ASK_FOR_TLS).await?;
        if socket.read_u8().await? != b'S' {
            return Err(io::Error::other("it offers no TLS; ?ssl=false does without").into());
        }
        let name = ServerName::try_from(name.to_owned()).map_err(io::Error::other)?;
        self.log_in(self.host.tls().connect(name, socket).await?).await
    }

    async fn log_in(&self, socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Result<Session, Failure> {
        let (client, socket) = self.config.connect_raw(socket, NoTls).await?;
        let session = Session { client, _socket: AbortOnDropHandle::new(tokio::spawn(socket)) };
        // Even `IF NOT EXISTS` needs the right to create tables.
        if session.client.simple_query(FIND_POSITIONS).await.is_err() {
            session.client.simple_query(CREATE_POSITIONS).await?;
        }
        Ok(session)
    }
}

impl Connection<'_> {
    pub async fn run(&self, statements: &str) -> Result<Vec<SimpleQueryMessage>, Failure> {
        let limit = if self.pool.is_redshift { COPY_TIMEOUT } else { INSERT_TIMEOUT };
        Ok(timeout(limit, self.session.client.simple_query(statements)).await??)
    }

    /// The inner error is the rows' fault, and leaves the transaction as it was.
    pub async fn try_rows(&self, insert: &str, rows: &str) -> Result<Result<(), String>, Failure> {
        self.run("SAVEPOINT batch").await?;
        let Err(error) = timeout(INSERT_TIMEOUT, self.session.client.execute(insert, &[&rows])).await? else {
            return self.run("RELEASE batch").await.map(|_| Ok(()));
        };
        let is_in = |classes: &[&str]| error.code().is_some_and(|it| classes.iter().any(|c| it.code().starts_with(c)));
        let Some(refusal) = error.as_db_error().filter(|_| is_in(&ROW_ERRORS) || is_in(&PARSER_ERRORS)) else {
            return Err(error.into());
        };
        self.run("ROLLBACK TO batch; RELEASE batch").await?;
        if is_in(&PARSER_ERRORS) {
            // If it fails with no rows too, they are not to blame.
            timeout(INSERT_TIMEOUT, self.session.client.execute(insert, &[&"[]"])).await??;
        }
        Ok(Err(refusal.message().into()))
    }

    /// Ends the transaction, and gives the connection back.
    pub async fn end(self, how: &str) -> Result<(), Failure> {
        self.run(how).await?;
        self.pool.idle.lock().push(self.session);
        Ok(())
    }
}
