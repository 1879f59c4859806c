//! The `redirect` command.

use clap::{ArgGroup, Args, ValueEnum};

use super::values::{self, List};
use crate::relay::{DEFAULT_MARK, Exemption, Rules};

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// For `nft -f -`
    Nftables,
    /// For `sh`
    Iptables,
}

#[derive(Args)]
#[command(group(ArgGroup::new("exemption").args(["uid", "mark"])))]
#[command(after_help = "Example:\n  leaderlens redirect --ports 9092 --uid 9892 | sudo nft -f -")]
pub struct Flags {
    /// The ports that brokers listen on
    #[arg(long, value_name = "PORTS", default_value = "9092", value_parser = values::ports)]
    ports: List<u16>,
    /// Also redirect the containers behind these interfaces, such as 'docker0,br-*'
    #[arg(long, value_name = "NAMES", value_parser = values::interfaces)]
    bridges: Option<List<String>>,
    /// What the proxy's --transparent is set to
    #[arg(long, value_name = "LISTEN", default_value = "15001", value_parser = values::listen_address)]
    transparent: std::net::SocketAddr,
    /// Exempt the user that the proxy runs as, which the app must not share
    #[arg(long)]
    uid: Option<u32>,
    /// Exempt connections with the mark that the proxy's --mark sets [default, without --uid: 0x4c4c]
    #[arg(long, value_parser = values::mark)]
    mark: Option<u32>,
    /// Which firewall to write for
    #[arg(long, default_value = "nftables", ignore_case = true)]
    format: Format,
}

impl Flags {
    pub fn rules(&self) -> String {
        let exemption = self.uid.map_or(Exemption::Mark(self.mark.unwrap_or(DEFAULT_MARK)), Exemption::Uid);
        let port = self.transparent.port();
        let listen = if self.bridges.is_some() { format!("'[::]:{port}'") } else { port.to_string() };
        let reminder = match exemption {
            Exemption::Uid(uid) => format!("# As uid {uid}, run: leaderlens run --transparent {listen}\n"),
            Exemption::Mark(mark) => {
                format!("# With CAP_NET_ADMIN, run: leaderlens run --transparent {listen} --mark {mark:#x}\n")
            }
        };
        let bridges = self.bridges.as_ref().map_or(Vec::new(), |bridges| bridges.0.clone());
        let rules = Rules { proxy_port: port, broker_ports: self.ports.0.clone(), exemption, bridges };
        reminder
            + &match self.format {
                Format::Nftables => rules.nftables(),
                Format::Iptables => rules.iptables(),
            }
    }
}
