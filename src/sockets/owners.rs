//! Which process a socket belongs to, where `/proc` lets that be read.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

#[derive(Debug, Clone, PartialEq)]
pub struct Owner {
    pub name: String,
    folder: PathBuf,
}

impl Owner {
    pub fn has_ended(&self) -> bool {
        // One that has yet to be waited for has no descriptors left.
        fs::read_dir(self.folder.join("fd")).map_or(true, |mut descriptors| descriptors.next().is_none())
    }

    pub fn myself() -> Option<Self> {
        Self::at(Path::new("/proc/self"))
    }

    fn at(folder: &Path) -> Option<Self> {
        let name = String::from_utf8_lossy(&fs::read(folder.join("comm")).ok()?).trim_end().to_owned();
        Some(Self { name, folder: folder.to_owned() })
    }
}

/// It looks at the `likely` owners first, and stops once all are found.
pub fn owners_of<'a>(inodes: &[u32], likely: impl Iterator<Item = &'a Owner>) -> HashMap<u32, Owner> {
    let everyone = fs::read_dir("/proc").into_iter().flatten().flatten().map(|entry| entry.path());
    let is_process =
        |folder: &PathBuf| folder.file_name().is_some_and(|name| name.to_string_lossy().parse::<u32>().is_ok());
    let mut likely = Vec::from_iter(likely.map(|owner| owner.folder.clone()));
    likely.sort();
    likely.dedup();
    let mut found = HashMap::new();
    for folder in likely.into_iter().chain(everyone.filter(is_process)) {
        if found.len() == inodes.len() {
            break;
        }
        let links =
            fs::read_dir(folder.join("fd")).into_iter().flatten().flatten().filter_map(|it| it.path().read_link().ok());
        let sockets = links.filter_map(|link| link.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok());
        found.extend(
            sockets.filter(|inode| inodes.contains(inode)).filter_map(|inode| Some((inode, Owner::at(&folder)?))),
        );
    }
    found
}

/// How many dials have failed in this network namespace. One that is refused is over too soon to be seen in the table.
pub fn failed_dials() -> Option<u64> {
    let counters = fs::read_to_string("/proc/net/snmp").ok()?;
    let mut rows = counters.lines().filter(|line| line.starts_with("Tcp:")).map(str::split_whitespace);
    rows.next()?.zip(rows.next()?).find(|(name, _)| *name == "AttemptFails")?.1.parse().ok()
}
