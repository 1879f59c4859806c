//! The apps, each on a host of its own with its library's defaults, and beside it a sidecar or nothing.

use std::path::Path;
use std::process::Command;

use crate::cluster::{self, CLIENT_PORT, Login};
use crate::harness::cluster::{PASSWORD, USER};
use crate::harness::driver::{Client, Driver, Library, Pace};
use crate::network::Host;
use crate::scoring::truth::Usage;
use crate::support::process::{Process, Signal};
use crate::support::proxy::Proxy;
use crate::support::wait_until;

pub const PARTITIONS: i32 = 6;
/// What the probe writes, and the consumers read.
pub const PROBED: &str = "probed";
const STEADY_MS: u64 = 400;
const SPARSE_MS: u64 = 3000;

#[derive(Debug, Clone, Copy)]
pub struct Spec {
    pub name: &'static str,
    library: Library,
    pub usage: Usage,
    is_transactional: bool,
}

impl Spec {
    /// It starts in an outage.
    pub const LATECOMER: Self = Self::new("latecomer", Library::Librdkafka, Usage::Steady);

    const fn new(name: &'static str, library: Library, usage: Usage) -> Self {
        Self { name, library, usage, is_transactional: false }
    }

    pub fn all() -> Vec<Self> {
        let mut all = Vec::from(Library::ALL.map(|library| Self::new(library.name(), library, Usage::Steady)));
        all.extend([
            Self { is_transactional: true, ..Self::new("transactional", Library::Librdkafka, Usage::Steady) },
            Self::new("java-consumer", Library::Java, Usage::Consumer),
            Self::new("librdkafka-consumer", Library::Librdkafka, Usage::Consumer),
            Self::new("sparse", Library::FranzGo, Usage::Sparse),
        ]);
        all
    }

    /// Whether its driver can speak TLS.
    pub fn can_encrypt(&self) -> bool {
        Library::CONSUMERS.contains(&self.library) && self.usage != Usage::Sparse && !self.is_transactional
    }

    fn settings(&self, id: &str, login: Login, folder: &Path) -> Vec<String> {
        let mut settings = Vec::from_iter((self.usage == Usage::Consumer).then(|| format!("group.id={id}")));
        if self.is_transactional {
            settings.extend([format!("transactional.id={id}"), format!("driver.transaction={PARTITIONS}")]);
        }
        if login == Login::Encrypted {
            let authority = folder.join("ca.pem").display().to_string();
            settings.extend(match self.library {
                Library::Java => {
                    vec!["ssl.truststore.type=PEM".to_owned(), format!("ssl.truststore.location={authority}")]
                }
                _ => vec![format!("ssl.ca.location={authority}")],
            });
        }
        if login != Login::None {
            let module = "org.apache.kafka.common.security.plain.PlainLoginModule";
            let pair = |prefix: &str| vec![format!("{prefix}username={USER}"), format!("{prefix}password={PASSWORD}")];
            settings.extend([format!("security.protocol={}", login.protocol()), "sasl.mechanism=PLAIN".to_owned()]);
            settings.extend(match self.library {
                Library::Java => {
                    vec![format!(r#"sasl.jaas.config={module} required username="{USER}" password="{PASSWORD}";"#)]
                }
                Library::KafkaPython | Library::Aiokafka => pair("sasl.plain."),
                _ => pair("sasl."),
            });
        }
        settings
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Way {
    Sidecar,
    /// It is the twin of one that has a sidecar.
    Direct,
    /// It goes direct, and its sidecar reads the socket table.
    Sockets,
}

impl Way {
    /// Also the name of a producer's topic.
    pub fn id(self, spec: &Spec) -> String {
        format!("{}{}", spec.name, if self == Self::Direct { "-twin" } else { "" })
    }
}

pub struct Pod {
    pub spec: Spec,
    pub id: String,
    pub client_id: String,
    pub driver: Driver,
    pub sidecar: Option<Proxy>,
    /// Beside one that reads the socket table: the same, with a witness.
    pub witnessed: Option<Proxy>,
    pub tcpdump: Option<Process>,
    pub host: Host,
}

impl Pod {
    /// With a `capture` file, the packets between its host and the brokers go there.
    pub fn start(spec: Spec, way: Way, number: usize, login: Login, folder: &Path, capture: Option<&Path>) -> Self {
        let (host, id) = (Host::new(&format!("app{number}"), format!("10.77.2.{}", number + 1)), way.id(&spec));
        let (tcpdump, sidecar, witnessed, driver) = host.run(|| {
            let tcpdump = capture.map(|file| start_tcpdump(file, &folder.join(format!("{id}.tcpdump"))));
            let watching = format!("--sockets --kafka-ports {CLIENT_PORT} --instance {id}");
            let sidecar = match way {
                Way::Sidecar => Some(format!("--bootstrap {} --listen 19092 --instance {id}", cluster::bootstrap())),
                Way::Sockets => Some(watching.clone()),
                Way::Direct => None,
            };
            let (sidecar, file) = (sidecar.map(|flags| Proxy::start(&flags)), folder.join("witness.properties"));
            let witnessed = (way == Way::Sockets).then(|| {
                std::fs::write(&file, Spec::LATECOMER.settings(&id, login, folder).join("\n")).unwrap();
                let witness =
                    format!("--witness --bootstrap {} --command-config {}", cluster::bootstrap(), file.display());
                Proxy::start(&format!("{watching} {witness}"))
            });
            let bootstrap = &if way == Way::Sidecar { "127.0.0.1:19092".to_owned() } else { cluster::bootstrap() };
            let settings = spec.settings(&id, login, folder);
            let (settings, library) = (&Vec::from_iter(settings.iter().map(String::as_str)), spec.library);
            let client = Client { library, id: &id, bootstrap, topic: &id, settings, folder };
            let driver = match spec.usage {
                Usage::Steady => client.produce(Pace::steady(PARTITIONS, STEADY_MS)),
                Usage::Sparse => client.produce(Pace::steady(1, SPARSE_MS)),
                Usage::Consumer => Client { topic: PROBED, ..client }.consume(),
            };
            (tcpdump, sidecar, witnessed, driver)
        });
        Self { spec, client_id: spec.library.client_id(&id), id, driver, sidecar, witnessed, tcpdump, host }
    }

    pub fn has_progressed(&self, since: i64) -> bool {
        self.driver.has_progressed(if self.spec.usage == Usage::Sparse { 1 } else { PARTITIONS }, since)
    }

    pub fn signal(&self, signal: Signal) {
        self.sidecar.iter().chain(&self.witnessed).for_each(|sidecar| sidecar.process.signal(signal));
        self.driver.process.signal(signal);
    }
}

fn start_tcpdump(file: &Path, prefix: &Path) -> Process {
    let mut command = Command::new("tcpdump");
    command.args(["-i", "eth0", "-B", "8192", "-Z", "root", "-w"]).arg(file).arg(format!("tcp port {CLIENT_PORT}"));
    let tcpdump = Process::spawn(&mut command, prefix);
    wait_until("tcpdump to listen", || tcpdump.stderr().contains("listening on"));
    tcpdump
}
