//! The firewall rules that steer an app's broker connections to the proxy.

/// "LL" in ASCII.
pub const DEFAULT_MARK: u32 = 0x4c4c;

/// How the rules tell the proxy's own connections from the app's.
#[derive(Debug, Clone, Copy)]
pub enum Exemption {
    Uid(u32),
    Mark(u32),
}

/// Only SYNs are matched. Connections older than the rules then live on instead of being reset.
#[derive(Debug, Clone)]
pub struct Rules {
    pub proxy_port: u16,
    pub broker_ports: Vec<u16>,
    pub exemption: Exemption,
}

impl Rules {
    /// A file for `nft -f`. Loading it twice is harmless.
    pub fn nftables(&self) -> String {
        let (exempt, ports, proxy) = (self.nft_exemption(), self.port_list(""), self.proxy_port);
        format!(
            "table inet leaderlens\ndelete table inet leaderlens\ntable inet leaderlens {{\n  chain output {{\n    \
             type nat hook output priority -100; policy accept;\n    {exempt} return\n    \
             tcp flags & (syn | ack) == syn tcp dport {{ {ports} }} redirect to :{proxy}\n  }}\n}}\n"
        )
    }

    /// A shell script. Running it twice is harmless.
    pub fn iptables(&self) -> String {
        let exempt = match self.exemption {
            Exemption::Uid(uid) => format!("-m owner --uid-owner {uid}"),
            Exemption::Mark(mark) => format!("-m mark --mark {mark:#x}"),
        };
        let redirects: String = self
            .broker_ports
            .iter()
            .map(|port| {
                format!(
                    "  $iptables -t nat -A LEADERLENS -p tcp --syn --dport {port} -j REDIRECT --to-ports {}\n",
                    self.proxy_port
                )
            })
            .collect();
        format!(
            "set -e\nfor iptables in iptables ip6tables; do\n  [ $iptables = iptables ] || [ -e /proc/net/if_inet6 ] || continue\n  \
             $iptables -t nat -N LEADERLENS 2>/dev/null || $iptables -t nat -F LEADERLENS\n  \
             $iptables -t nat -A LEADERLENS {exempt} -j RETURN\n{redirects}  \
             $iptables -t nat -C OUTPUT -p tcp -j LEADERLENS 2>/dev/null || $iptables -t nat -A OUTPUT -p tcp -j LEADERLENS\ndone\n"
        )
    }

    pub(super) fn owned_table_name(&self) -> String {
        format!("leaderlens_{}", self.proxy_port)
    }

    /// One line for `nft -i`. The kernel removes an owned table when the process that made it ends.
    pub(super) fn owned_table(&self) -> String {
        let (name, exempt, proxy) = (self.owned_table_name(), self.nft_exemption(), self.proxy_port);
        format!(
            "table inet {name} {{ flags owner; set brokers {{ type inet_service; flags timeout; }}; \
             set dead4 {{ type ipv4_addr . inet_service; }}; set dead6 {{ type ipv6_addr . inet_service; }}; \
             chain output {{ type nat hook output priority -100; {exempt} return; \
             ip daddr . tcp dport @dead4 return; ip6 daddr . tcp dport @dead6 return; \
             tcp flags & (syn | ack) == syn tcp dport @brokers redirect to :{proxy}; }}; }}"
        )
    }

    pub(super) fn port_list(&self, suffix: &str) -> String {
        self.broker_ports.iter().map(|port| format!("{port}{suffix}")).collect::<Vec<_>>().join(", ")
    }

    fn nft_exemption(&self) -> String {
        match self.exemption {
            Exemption::Uid(uid) => format!("meta skuid {uid}"),
            Exemption::Mark(mark) => format!("meta mark {mark:#x}"),
        }
    }
}
