//! The table of crates in `docs/architecture.md`: it lists every crate, and imports point only down it.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// From the top down.
fn table() -> Vec<String> {
    let page = fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let section = page.split("\n## ").find(|section| section.starts_with("Crates")).unwrap();
    section.lines().filter_map(|row| Some(row.strip_prefix("| `")?.split_once('`')?.0.to_owned())).collect()
}

/// A name that ends in a slash is a folder at the top of the repository.
fn imports(name: &str) -> BTreeSet<String> {
    let folder = if name.ends_with('/') { root() } else { root().join("crates") };
    let manifest = fs::read_to_string(folder.join(name).join("Cargo.toml")).unwrap();
    let lines = manifest.split("\n[").filter(|part| !part.starts_with("dev-dependencies")).flat_map(str::lines);
    lines.filter_map(|line| Some(line.strip_prefix("tristream-")?.split(['.', ' ']).next()?.to_owned())).collect()
}

#[test]
fn the_table_lists_every_crate() {
    let folders = fs::read_dir(root().join("crates")).unwrap().map(|it| it.unwrap().file_name().into_string().unwrap());
    assert_eq!(BTreeSet::from_iter(table()), folders.chain(["sql/".to_owned()]).collect());
}

#[test]
fn imports_point_down_the_table() {
    let table = table();
    assert!(imports("cli").contains("gateway") && imports("sql/").contains("client"));
    for (place, name) in table.iter().enumerate() {
        for import in imports(name) {
            assert!(table[place + 1..].contains(&import), "{name} imports {import}, which is not below it");
        }
    }
}

#[test]
fn clients_import_no_part_of_the_server_and_doors_only_the_gateway() {
    let clients =
        ["sql/", "command", "delivery", "agent", "client"].map(|name| (name, &["gateway", "node", "raft-log"][..]));
    for (name, barred) in clients.into_iter().chain(["aws", "console"].map(|name| (name, &["node", "raft-log"][..]))) {
        assert!(
            imports(name).iter().all(|import| !barred.contains(&import.as_str())),
            "{name} imports one of {barred:?}"
        );
    }
}
