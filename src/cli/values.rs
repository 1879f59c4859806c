//! Parsers for flag values, as people type and paste them. No error repeats the value.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PathBufValueParser, TypedValueParser};

use crate::relay::Forward;
use crate::track::Pattern;
use crate::wire::HostPort;

/// Longer than any run, and short enough that no sum of times overflows.
const MAX_DURATION: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

const NOT_A_PORT: &str = "a port is a number from 1 to 65535";

/// A comma-separated list that stays one flag value.
#[derive(Debug, Clone)]
pub struct List<T>(pub Vec<T>);

/// The items of a flag that may be repeated.
pub fn joined<T: Clone>(lists: &[List<T>]) -> Vec<T> {
    lists.iter().flat_map(|list| list.0.clone()).collect()
}

fn list<T>(text: &str, item: impl Fn(&str) -> Result<T, String>) -> Result<List<T>, String> {
    let items: Vec<T> = text
        .split(|letter: char| letter == ',' || letter.is_whitespace())
        .filter(|item| !item.is_empty())
        .map(item)
        .collect::<Result<_, _>>()?;
    not_empty(items)
}

fn not_empty<T>(items: Vec<T>) -> Result<List<T>, String> {
    if items.is_empty() { Err("the list is empty".to_owned()) } else { Ok(List(items)) }
}

#[derive(Debug, Clone)]
pub struct Bootstrap {
    pub brokers: Vec<HostPort>,
    /// Whether an entry had a prefix such as `SASL_SSL://`.
    pub mentions_tls: bool,
}

pub fn bootstrap(text: &str) -> Result<Bootstrap, String> {
    Ok(Bootstrap { brokers: brokers(text)?.0, mentions_tls: text.to_uppercase().contains("SSL://") })
}

pub fn brokers(text: &str) -> Result<List<HostPort>, String> {
    list(text, broker)
}

/// The names go into firewall rules and a shell script, so only plain ones pass.
pub fn interfaces(text: &str) -> Result<List<String>, String> {
    list(text, |item| {
        let stem = item.strip_suffix('*').unwrap_or(item);
        let is_plain = stem.starts_with(|first: char| first.is_ascii_alphanumeric())
            && stem.chars().all(|letter| letter.is_ascii_alphanumeric() || "_.-".contains(letter));
        let complaint =
            "expected an interface's name of up to 15 characters, such as docker0, or its beginning and a *";
        (is_plain && item.len() <= 15).then(|| item.to_owned()).ok_or_else(|| complaint.to_owned())
    })
}

pub fn ports(text: &str) -> Result<List<u16>, String> {
    list(text, |item| port(item).and_then(nonzero))
}

pub fn forwards(text: &str) -> Result<List<Forward>, String> {
    let compact = text.split('=').map(str::trim).collect::<Vec<_>>().join("=");
    list(&compact, |item| {
        let (listen, target) =
            item.split_once('=').ok_or("expected LISTEN=BROKER, such as 127.0.0.1:19092=kafka-1:9092")?;
        Ok(Forward { listen: listen_address(listen)?, broker: broker(target)? })
    })
}

/// Split at commas and line ends only, because a client id may hold a space.
pub fn patterns(text: &str) -> Result<List<Pattern>, String> {
    let items =
        text.split([',', '\n']).map(|item| item.trim().trim_matches(['"', '\''])).filter(|item| !item.is_empty());
    let pattern = |item: &str| match item.chars().find(|letter| "\\^$|+()[]{}".contains(*letter)) {
        Some(letter) => Err(format!(
            "a pattern has a '{letter}', but is no regular expression; write * for any text and ? for any one character, and separate patterns with commas"
        )),
        None if item.starts_with(".*") || item.contains("-.*") || item.contains("_.*") => {
            Err("a pattern looks like a regular expression, but a dot is only a dot; write * in place of .*".to_owned())
        }
        None if matches!(item, "true" | "false") => {
            Err("it takes patterns, such as 'billing-*', and is not a switch".to_owned())
        }
        None => Ok(Pattern::new(item)),
    };
    not_empty(items.map(pattern).collect::<Result<_, _>>()?)
}

pub fn topic_patterns(text: &str) -> Result<List<Pattern>, String> {
    let patterns = patterns(text)?;
    let mut letters = patterns.0.iter().flat_map(Pattern::pattern_chars);
    match letters.find(|letter| !letter.is_ascii_alphanumeric() && !"._-*?".contains(**letter)) {
        Some(letter) => Err(format!("no topic name holds {letter:?}; separate patterns with commas")),
        None => Ok(patterns),
    }
}

pub fn broker(text: &str) -> Result<HostPort, String> {
    let address = host_port(text)?;
    nonzero(address.port).map(|_| address)
}

/// A bare port means loopback.
pub fn listen_address(text: &str) -> Result<SocketAddr, String> {
    let bare = text.trim().trim_start_matches(':');
    if !bare.is_empty() && bare.bytes().all(|byte| byte.is_ascii_digit()) && !text.contains("::") {
        return Ok((Ipv4Addr::LOCALHOST, port(bare)?).into());
    }
    let HostPort { host, port } = host_port(text)?;
    let resolved =
        (host.as_str(), port).to_socket_addrs().map_err(|error| format!("cannot resolve its host: {error}"))?;
    resolved.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| "its host has no address".to_owned())
}

pub fn host(text: &str) -> Result<String, String> {
    let host = text.trim().trim_start_matches('[').trim_end_matches(']');
    let is_name = (1..=253).contains(&host.len())
        && host.chars().all(|letter| letter.is_ascii_alphanumeric() || "-._".contains(letter));
    if is_name || host.parse::<IpAddr>().is_ok() {
        Ok(host.to_owned())
    } else {
        Err("a host is neither a name nor an IP address".to_owned())
    }
}

fn host_port(text: &str) -> Result<HostPort, String> {
    let text = text.trim().trim_matches(['"', '\'']);
    let text = text.split_once("://").map_or(text, |(_protocol, address)| address).trim_end_matches('/');
    match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
        Some((name, _)) if name.contains(':') && !name.starts_with('[') || text.parse::<Ipv6Addr>().is_ok() => {
            Err("an address is ambiguous; write an IPv6 address in brackets, such as [::1]:9092".to_owned())
        }
        Some((name, number)) => Ok(HostPort { host: host(name)?, port: port(number)? }),
        None => Err("an address has no port; write HOST:PORT, such as kafka:9092".to_owned()),
    }
}

fn port(text: &str) -> Result<u16, String> {
    text.parse().map_err(|_| NOT_A_PORT.to_owned())
}

fn nonzero(port: u16) -> Result<u16, String> {
    if port == 0 { Err(NOT_A_PORT.to_owned()) } else { Ok(port) }
}

/// `~` is the home folder, since no shell expands it in a config file or after `=`.
pub fn path() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(|path| match path.strip_prefix("~") {
        // Errors name the file, so its contents must not get that far.
        _ if path.to_string_lossy().contains("-----BEGIN") => Err("expected the name of a file, not its contents"),
        Ok(below) => std::env::home_dir().map(|home| home.join(below)).ok_or("~ needs HOME to be set"),
        Err(_) => Ok(path),
    })
}

pub fn duration(text: &str) -> Result<Duration, String> {
    let duration = humantime::parse_duration(&text.trim().to_lowercase())
        .map_err(|_| "expected a number with a unit, such as 500ms, 10s or 5m")?;
    if duration > MAX_DURATION { Err("the most is 10 years".to_owned()) } else { Ok(duration) }
}

pub fn positive_duration(text: &str) -> Result<Duration, String> {
    duration(text).and_then(
        |duration| if duration.is_zero() { Err("it must be more than zero".to_owned()) } else { Ok(duration) },
    )
}

pub fn calm_for(text: &str) -> Result<Duration, String> {
    let long_enough = duration(text).map(|duration| Some(duration).filter(|duration| duration.as_secs() >= 2));
    long_enough?.ok_or_else(|| "the least is 2s, as a stall takes over a second to be announced".to_owned())
}

pub fn size(text: &str) -> Result<usize, String> {
    let bytes = text.trim().parse::<bytesize::ByteSize>().map_err(|_| "expected a size, such as 64MiB")?.as_u64();
    if (1024..=1 << 40).contains(&bytes) { Ok(bytes as usize) } else { Err("it must be from 1KiB to 1TiB".to_owned()) }
}

pub fn memory(text: &str) -> Result<usize, String> {
    let too_small = || "it must be at least 48MiB, since the program itself takes a third of that".to_owned();
    size(text).and_then(|bytes| (bytes >= 48 << 20).then_some(bytes).ok_or_else(too_small))
}

pub fn count(text: &str) -> Result<usize, String> {
    text.trim()
        .parse::<u32>()
        .ok()
        .filter(|count| *count > 0)
        .map(|count| count as usize)
        .ok_or_else(|| "expected a whole number above zero".to_owned())
}

pub fn number(text: &str) -> Result<f64, String> {
    text.trim()
        .trim_end_matches('%')
        .parse::<f64>()
        .ok()
        .filter(|number| number.is_finite() && *number >= 0.0)
        .ok_or_else(|| "expected a number, such as 0.5".to_owned())
}

pub fn mark(text: &str) -> Result<u32, String> {
    let text = text.trim().to_lowercase();
    let mark = text.strip_prefix("0x").map_or_else(|| text.parse(), |hex| u32::from_str_radix(hex, 16));
    mark.ok().filter(|mark| *mark > 0).ok_or_else(|| "expected a number above zero, such as 0x4c4c".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bootstrap_lists_read_as_people_paste_them() {
        let list = brokers(" PLAINTEXT://a.example:9092, SASL_SSL://[::1]:9093 ,10.0.0.1:9094,\n").unwrap().0;
        assert_eq!(
            list.iter().map(HostPort::to_string).collect::<Vec<_>>(),
            ["a.example:9092", "[::1]:9093", "10.0.0.1:9094"]
        );
    }

    #[test]
    fn a_bad_broker_names_the_fix() {
        assert_eq!(brokers("kafka").unwrap_err(), "an address has no port; write HOST:PORT, such as kafka:9092");
        assert!(brokers("::1:9092").unwrap_err().contains("brackets"));
        assert!(brokers("[::1]").unwrap_err().contains("no port"));
        assert!(brokers("a:99999").unwrap_err().contains(NOT_A_PORT));
        assert!(brokers("a:0").unwrap_err().contains(NOT_A_PORT));
        assert!(brokers("a:1;b:2").is_err());
        assert_eq!(brokers(" , ").unwrap_err(), "the list is empty");
    }

    #[test]
    fn listeners_default_to_loopback() {
        for text in ["9092", ":9092", "localhost:9092", "http://127.0.0.1:9092/"] {
            assert_eq!(listen_address(text).unwrap().to_string(), "127.0.0.1:9092");
        }
        assert_eq!(listen_address("[::1]:1").unwrap().to_string(), "[::1]:1");
    }

    #[test]
    fn patterns_are_not_regular_expressions() {
        let list = patterns(" my app-*, 'b?',\r\n").unwrap().0;
        assert_eq!(list.iter().map(Pattern::pattern).collect::<Vec<_>>(), ["my app-*", "b?"]);
        assert!(patterns(r"producer-\d+").unwrap_err().contains("no regular expression"));
        assert!(patterns("player-.*").unwrap_err().ends_with("write * in place of .*"));
        assert!(patterns("true").unwrap_err().contains("not a switch"));
        assert!(topic_patterns("orders.*").is_ok());
        assert_eq!(topic_patterns("play tmp").unwrap_err(), "no topic name holds ' '; separate patterns with commas");
        assert_eq!(patterns("").unwrap_err(), "the list is empty");
    }

    #[test]
    fn forwards_may_be_spaced() {
        let list = forwards("1 = a:2, 3=b:4").unwrap().0;
        assert_eq!(
            list.iter().map(|forward| format!("{}={}", forward.listen, forward.broker)).collect::<Vec<_>>(),
            ["127.0.0.1:1=a:2", "127.0.0.1:3=b:4"]
        );
    }
}
