//! The secrets that a TLS library logged, in the NSS format that Wireshark reads. They stay in memory.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

/// Some 100,000 handshakes.
const MAX_BYTES: u64 = 64 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Label {
    /// TLS 1.2 has one secret for both directions.
    Master,
    Client,
    Server,
}

/// With the client's random, which stands for the connection.
type Whose = (Label, Vec<u8>);

/// It has no `Debug`, so that no secret can be printed.
#[derive(Clone)]
pub struct KeyLog {
    path: PathBuf,
    /// How long the file was when it was read.
    bytes: u64,
    secrets: HashMap<Whose, Vec<u8>>,
}

impl KeyLog {
    pub fn open(path: &Path) -> Result<Self> {
        let mut log = Self { path: path.to_owned(), bytes: 0, secrets: HashMap::new() };
        log.read().with_context(|| format!("cannot read --key-log {}", path.display()))?;
        Ok(log)
    }

    fn read(&mut self) -> Result<()> {
        let bytes = self.path.metadata()?.len();
        if std::mem::replace(&mut self.bytes, bytes) == bytes {
            return Ok(());
        }
        ensure!(bytes <= MAX_BYTES, "it has over 64 MiB; keep only the lines from the time of the capture");
        let text = crate::text::decode_all(&std::fs::read(&self.path)?)?;
        self.secrets = text.lines().filter_map(parse).collect();
        let is_blank = |line: &str| line.trim().is_empty() || line.trim().starts_with('#');
        ensure!(
            text.lines().all(is_blank) || text.contains("CLIENT_"),
            "no line is a logged secret, such as CLIENT_TRAFFIC_SECRET_0 or CLIENT_RANDOM; a private key will not do"
        );
        Ok(())
    }

    /// An app that is running goes on writing, so the file is read again if it lacks the secret and has changed.
    pub fn secret(&mut self, label: Label, client_random: &[u8]) -> Option<Vec<u8>> {
        let key = (label, client_random.to_vec());
        if !self.secrets.contains_key(&key) {
            let _unreadable_for_now = self.read();
        }
        self.secrets.get(&key).cloned()
    }
}

fn parse(line: &str) -> Option<(Whose, Vec<u8>)> {
    let mut words = line.split_whitespace();
    let label = match words.next()? {
        "CLIENT_RANDOM" => Label::Master,
        "CLIENT_TRAFFIC_SECRET_0" => Label::Client,
        "SERVER_TRAFFIC_SECRET_0" => Label::Server,
        _ => return None,
    };
    let [random, secret] = [words.next()?, words.next()?].map(|word| hex::decode(word).ok());
    Some(((label, random?), secret.filter(|secret| matches!(secret.len(), 32 | 48))?))
}
