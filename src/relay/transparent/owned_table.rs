//! An nftables table that lasts only while the proxy lives and runs, so that traffic goes
//! straight to the brokers if it dies or hangs.

use std::net::SocketAddr;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, Command};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::Rules;
use crate::system::logging::warn_limited;

const RENEW_EVERY: Duration = Duration::from_secs(1);
/// A proxy that has not renewed the redirect for this long is gone round.
const EXPIRY: &str = " timeout 5s";
const NFT_PATIENCE: Duration = Duration::from_secs(5);

pub struct OwnedTable {
    rules: Rules,
    /// `nft` owns the table, and ends when this pipe closes, however the proxy dies.
    nft: Mutex<ChildStdin>,
    stopped: AtomicBool,
}

impl OwnedTable {
    pub async fn create(rules: Rules) -> Result<Self> {
        let spawned = Command::new("nft")
            .arg("-i")
            .env("HOME", "/nonexistent")
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn();
        let mut child =
            spawned.map_err(|error| anyhow!("cannot run nft for --redirect-ports: {error}; install nftables"))?;
        let (Some(stdin), Some(stderr)) = (child.stdin.take(), child.stderr.take()) else {
            bail!("cannot talk to nft")
        };
        let table = Self { rules, nft: Mutex::new(stdin), stopped: AtomicBool::new(false) };
        table.send(&table.rules.owned_table()).await;
        table.renew().await;

        let mut complaints = BufReader::new(stderr).lines();
        tokio::select! {
            biased;
            complaint = complaints.next_line() => bail!(
                "nft refused the table for --redirect-ports: {}; it needs CAP_NET_ADMIN, Linux 5.12 and nftables 1.0",
                complaint?.unwrap_or_else(|| "it ended".to_owned())
            ),
            listed = timeout(NFT_PATIENCE, table.until_listed()) => listed.map_err(|_| anyhow!("nft did not create the table for --redirect-ports in time"))?,
        }
        tokio::spawn(async move {
            while let Ok(Some(complaint)) = complaints.next_line().await {
                warn_limited("nft", format_args!("nft: {complaint}"));
            }
        });
        Ok(table)
    }

    pub async fn renew_forever(&self) {
        loop {
            sleep(RENEW_EVERY).await;
            self.renew().await;
        }
    }

    pub async fn let_through(&self, broker: SocketAddr, dead: bool) {
        let (verb, family) = (if dead { "add" } else { "delete" }, if broker.is_ipv4() { 4 } else { 6 });
        self.send(&format!(
            "{verb} element inet {} dead{family} {{ {} . {} }}",
            self.rules.owned_table_name(),
            broker.ip(),
            broker.port()
        ))
        .await;
    }

    /// Empties the set of ports. Deleting the table would reset the connections that are open.
    pub async fn stop_redirecting(&self) {
        self.stopped.store(true, SeqCst);
        self.send(&format!("flush set inet {} brokers", self.rules.owned_table_name())).await;
    }

    /// Adding an element again does not renew it. One line is one transaction, so there is no gap.
    async fn renew(&self) {
        if !self.stopped.load(SeqCst) {
            let (name, ports) = (self.rules.owned_table_name(), self.rules.port_list(EXPIRY));
            self.send(&format!("flush set inet {name} brokers; add element inet {name} brokers {{ {ports} }}")).await;
        }
    }

    async fn until_listed(&self) {
        let list =
            || Command::new("nft").args(["list", "set", "inet", &self.rules.owned_table_name(), "brokers"]).output();
        while !list().await.is_ok_and(|listing| String::from_utf8_lossy(&listing.stdout).contains("elements")) {
            sleep(Duration::from_millis(20)).await;
        }
    }

    async fn send(&self, command: &str) {
        let sent =
            timeout(NFT_PATIENCE, async { self.nft.lock().await.write_all(format!("{command}\n").as_bytes()).await })
                .await;
        if !matches!(sent, Ok(Ok(()))) {
            warn_limited(
                "nft gone",
                "nft has stopped, so new connections go straight to the brokers, unobserved; restart the proxy",
            );
        }
    }
}
