//! The SQL that a delivery stream runs. No record's content is ever a part of it.

use tristream_model::ShardId;
use tristream_model::pipeline::{Dialect, Warehouse};

pub(super) const FIND_POSITIONS: &str = "SELECT 1 FROM tristream_positions WHERE false";
pub(super) const CREATE_POSITIONS: &str = "CREATE TABLE IF NOT EXISTS tristream_positions (\
    pipeline varchar(200) NOT NULL, shard varchar(32) NOT NULL, sequence_number varchar(64) NOT NULL, \
    PRIMARY KEY (pipeline, shard))";

/// Where one shard of one pipeline is to be after a batch.
pub(super) struct Position {
    pub pipeline: String,
    pub shard: ShardId,
    pub through: String,
}

impl Position {
    /// Begins a transaction, and selects the stored position.
    pub fn lock(&self, dialect: &Dialect) -> String {
        let select = format!("SELECT sequence_number FROM tristream_positions WHERE {}", self.row());
        match dialect {
            Dialect::Redshift { .. } => format!("BEGIN; LOCK tristream_positions; {select}"),
            // The time-out frees the row of a node that is cut off, and a deferred constraint would hide the bad row.
            Dialect::Postgres => format!(
                "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '60s'; SET CONSTRAINTS ALL IMMEDIATE; \
                 {} ON CONFLICT DO NOTHING; {select} FOR UPDATE",
                self.insert("")
            ),
        }
    }

    pub fn advance(&self, dialect: &Dialect) -> String {
        let (row, through) = (self.row(), &self.through);
        match dialect {
            Dialect::Redshift { .. } => {
                format!("DELETE FROM tristream_positions WHERE {row}; {}", self.insert(through))
            }
            Dialect::Postgres => format!("UPDATE tristream_positions SET sequence_number = '{through}' WHERE {row}"),
        }
    }

    fn row(&self) -> String {
        format!("pipeline = {} AND shard = '{}'", literal(&self.pipeline), self.shard)
    }

    fn insert(&self, through: &str) -> String {
        format!("INSERT INTO tristream_positions VALUES ({}, '{}', '{through}')", literal(&self.pipeline), self.shard)
    }
}

pub(super) fn copy(table: &Warehouse, manifest_url: &str, role: &str, options: &str) -> String {
    let (from, credentials) = (literal(manifest_url), literal(&format!("aws_iam_role={role}")));
    format!("COPY {} FROM {from} CREDENTIALS {credentials} MANIFEST {options}", target(table))
}

/// Its parameter is a JSON array of rows.
pub(super) fn insert(table: &Warehouse) -> String {
    let columns = if table.columns.is_empty() { "*".into() } else { table.columns.join(", ") };
    let rows = format!("json_populate_recordset(NULL::{}, $1::text::json)", table.table);
    format!("INSERT INTO {} SELECT {columns} FROM {rows}", target(table))
}

fn target(Warehouse { table, columns, .. }: &Warehouse) -> String {
    if columns.is_empty() { table.clone() } else { format!("{table} ({})", columns.join(", ")) }
}

/// Redshift takes a backslash as an escape.
fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}
