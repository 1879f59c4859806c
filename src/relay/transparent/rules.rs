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
    /// Interfaces whose containers are redirected too. A name may end in `*`.
    pub bridges: Vec<String>,
}

impl Rules {
    /// A file for `nft -f`. Loading it twice is harmless.
    pub fn nftables(&self) -> String {
        let (exempt, ports, proxy) = (self.nft_exemption(), self.port_list(""), self.proxy_port);
        let redirect = format!("tcp flags & (syn | ack) == syn tcp dport {{ {ports} }} redirect to :{proxy}");
        let bridged = self
            .nft_prerouting(&redirect, "\n    ")
            .map_or(String::new(), |chain| format!("  chain prerouting {{\n    {chain}\n  }}\n"));
        format!(
            "table inet leaderlens\ndelete table inet leaderlens\ntable inet leaderlens {{\n  chain output {{\n    \
             type nat hook output priority -100; policy accept;\n    {exempt} return\n    \
             {redirect}\n  }}\n{bridged}}}\n"
        )
    }

    /// A shell script. Running it twice is harmless.
    pub fn iptables(&self) -> String {
        let exempt = match self.exemption {
            Exemption::Uid(uid) => format!("-m owner --uid-owner {uid}"),
            Exemption::Mark(mark) => format!("-m mark --mark {mark:#x}"),
        };
        let redirects = |from: &str| {
            let proxy = self.proxy_port;
            let rule = |port| format!("{from}-p tcp --syn --dport {port} -j REDIRECT --to-ports {proxy}");
            Vec::from_iter(self.broker_ports.iter().map(rule))
        };
        let mut chains =
            iptables_chain("LEADERLENS", "-A", "OUTPUT", [vec![format!("{exempt} -j RETURN")], redirects("")].concat());
        if !self.bridges.is_empty() {
            let rules = self.bridges.iter().flat_map(|bridge| redirects(&format!("-i {} ", bridge.replace('*', "+"))));
            chains += &iptables_chain("LEADERLENS_BRIDGES", "-I", "PREROUTING", rules.collect());
        }
        format!(
            "set -e\nfor iptables in iptables ip6tables; do\n  [ $iptables = iptables ] || [ -e /proc/net/if_inet6 ] || continue\n{chains}done\n"
        )
    }

    pub(super) fn owned_table_name(&self) -> String {
        format!("leaderlens_{}", self.proxy_port)
    }

    /// One line for `nft -i`. The kernel removes an owned table when the process that made it ends.
    pub(super) fn owned_table(&self) -> String {
        let (name, exempt, proxy) = (self.owned_table_name(), self.nft_exemption(), self.proxy_port);
        let bridged = self
            .nft_prerouting("goto steer;", " ")
            .map_or(String::new(), |chain| format!("chain prerouting {{ {chain} }}; "));
        format!(
            "table inet {name} {{ flags owner; set brokers {{ type inet_service; flags timeout; }}; \
             set dead4 {{ type ipv4_addr . inet_service; }}; set dead6 {{ type ipv6_addr . inet_service; }}; \
             chain steer {{ ip daddr . tcp dport @dead4 return; ip6 daddr . tcp dport @dead6 return; \
             tcp flags & (syn | ack) == syn tcp dport @brokers redirect to :{proxy}; }}; \
             chain output {{ type nat hook output priority -100; {exempt} return; goto steer; }}; {bridged}}}"
        )
    }

    /// A container's packets are routed, and never pass the output hook. The chain comes before a
    /// container engine's own, which would send a published port straight to its broker.
    fn nft_prerouting(&self, action: &str, separator: &str) -> Option<String> {
        let rules =
            String::from_iter(self.bridges.iter().map(|bridge| format!("{separator}iifname \"{bridge}\" {action}")));
        (!rules.is_empty()).then(|| format!("type nat hook prerouting priority -101; policy accept;{rules}"))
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

/// `place` says where in `hook` the jump to the chain goes: `-A` for last, `-I` for first.
fn iptables_chain(name: &str, place: &str, hook: &str, rules: Vec<String>) -> String {
    let rules = String::from_iter(rules.iter().map(|rule| format!("  $iptables -t nat -A {name} {rule}\n")));
    format!(
        "  $iptables -t nat -N {name} 2>/dev/null || $iptables -t nat -F {name}\n{rules}  \
         $iptables -t nat -C {hook} -p tcp -j {name} 2>/dev/null || $iptables -t nat {place} {hook} -p tcp -j {name}\n"
    )
}
