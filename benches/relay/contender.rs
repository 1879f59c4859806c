//! The proxies under test, each pinned to the first core.

use std::path::Path;
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use tempfile::TempDir;

use crate::load::{Load, ROUND};
use crate::statistics::Samples;
use crate::support::process::{Process, Signal, run};
use crate::support::proxy::{BINARY, Proxy, http_get};
use crate::support::{free_ports, wait_until};
use crate::workload::Workload;

pub const HAPROXY_COPYING: (&str, &str) = ("tune.bufsize 65536", "");
pub const HAPROXY_SPLICING: (&str, &str) =
    ("tune.bufsize 65536\n tune.pipesize 1048576", "option splice-request\n option splice-response");

enum Running {
    Nothing,
    Other(Process, #[allow(dead_code, reason = "holds its files")] TempDir),
    Leaderlens(Box<Proxy>),
}

pub struct Contender {
    pub name: String,
    pub port: u16,
    running: Running,
    pollers: Vec<(Sender<()>, JoinHandle<()>)>,
    requests: u64,
}

/// One round's figures, in microseconds.
pub struct Round {
    pub cpu_per_request: f64,
    pub round_trips: Samples,
}

pub fn pinned(program: &str) -> Command {
    let mut command = Command::new("taskset");
    command.args(["-c", "0", program]).env("PATH", std::env::var("PATH").unwrap() + ":/usr/sbin");
    command
}

/// In microseconds. `None` if the thread has ended.
fn time_on_cpu(thread: &Path) -> Option<f64> {
    let figures = std::fs::read_to_string(thread.join("schedstat")).ok()?;
    Some(figures.split(' ').next()?.parse::<f64>().ok()? / 1000.0)
}

impl Contender {
    fn new(name: &str, port: u16, running: Running) -> Self {
        Self { name: name.to_owned(), port, running, pollers: Vec::new(), requests: 0 }
    }

    pub fn direct(load: &Load) -> Self {
        Self::new("direct", load.sink_port, Running::Nothing)
    }

    /// `routes` are listen ports and their servers, with any options.
    pub fn haproxy(name: &str, tuning: (&str, &str), routes: &[(u16, String)]) -> Self {
        Self::haproxy_with(pinned("haproxy"), name, tuning, routes)
    }

    pub fn haproxy_with(
        mut command: Command,
        name: &str,
        (global, defaults): (&str, &str),
        routes: &[(u16, String)],
    ) -> Self {
        let listeners: String = routes
            .iter()
            .map(|(port, server)| format!("listen on{port}\n bind 127.0.0.1:{port}\n server sink {server}\n"))
            .collect();
        let config = format!(
            "global\n nbthread 1\n maxconn 2000\n {global}\ndefaults\n mode tcp\n timeout connect 5s\n timeout client 1h\n timeout server 1h\n {defaults}\n{listeners}"
        );
        Self::other(name, routes[0].0, command.args(["-db", "-f"]), &config)
    }

    pub fn nginx(load: &Load) -> Self {
        let (port, sink) = (free_ports(1), load.sink_port);
        let stream = format!(
            "stream {{ server {{ listen 127.0.0.1:{port}; proxy_pass 127.0.0.1:{sink}; proxy_buffer_size 64k; }} }}"
        );
        let config = format!(
            "load_module /usr/lib/nginx/modules/ngx_stream_module.so; daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}} {stream}"
        );
        Self::other("nginx stream", port, pinned("nginx").args(["-e", "stderr", "-p", ".", "-c"]), &config)
    }

    pub fn other(name: &str, port: u16, command: &mut Command, config: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("config"), config).unwrap();
        let mut process = Process::spawn(
            command.current_dir(folder.path()).arg(folder.path().join("config")),
            &folder.path().join("log"),
        );
        wait_until(name, || {
            assert_eq!(
                process.exited(),
                None,
                "{name} ended; on Debian, install haproxy, nginx-light and libnginx-mod-stream\n{}",
                process.stdout() + &process.stderr()
            );
            !run(Command::new("ss").args(["-Hltn", &format!("sport = {port}")])).is_empty()
        });
        Self::new(name, port, Running::Other(process, folder))
    }

    pub fn forwarding(load: &Load, flags: &str) -> Self {
        Self::forwarding_with("leaderlens", BINARY, load, flags)
    }

    pub fn forwarding_with(name: &str, binary: &str, load: &Load, flags: &str) -> Self {
        let port = free_ports(1);
        Self::leaderlens(name, port, pinned(binary), &format!("--forward {port}=127.0.0.1:{} {flags}", load.sink_port))
    }

    pub fn rewriting(load: &Load) -> Self {
        let port = free_ports(1);
        Self::leaderlens(
            "leaderlens, rewriting",
            port,
            pinned(BINARY),
            &format!("--listen {port} --bootstrap 127.0.0.1:{}", load.sink_port),
        )
    }

    /// With the event log on, and a scrape each second.
    pub fn leaderlens(name: &str, port: u16, command: Command, flags: &str) -> Self {
        let mut contender = Self::new(name, port, Running::Leaderlens(Proxy::start_with(command, flags).into()));
        contender.poll("/metrics", Duration::from_secs(1));
        contender
    }

    pub fn poll(&mut self, path: &'static str, interval: Duration) {
        let ((polling, stopped), admin) = (mpsc::channel(), self.proxy().admin.clone());
        let thread = std::thread::spawn(move || {
            while stopped.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                assert_eq!(http_get(&admin, path, "Host: localhost").0, 200);
            }
        });
        self.pollers.push((polling, thread));
    }

    /// Waits for the requests that are out, and fails if any request did.
    pub fn stop_polling(&mut self) {
        for (polling, thread) in self.pollers.drain(..) {
            drop(polling);
            thread.join().unwrap();
        }
    }

    pub fn proxy(&mut self) -> &mut Proxy {
        let Running::Leaderlens(proxy) = &mut self.running else { panic!("{} is not leaderlens", self.name) };
        proxy
    }

    pub fn process(&self) -> Option<&Process> {
        match &self.running {
            Running::Nothing => None,
            Running::Other(process, _) => Some(process),
            Running::Leaderlens(proxy) => Some(&proxy.process),
        }
    }

    /// Ends it, and returns its log.
    pub fn stop(mut self) -> String {
        let process = match &mut self.running {
            Running::Nothing => return String::new(),
            Running::Other(process, _) => process,
            Running::Leaderlens(proxy) => &mut proxy.process,
        };
        process.signal(Signal::TERM);
        process.wait();
        process.stderr()
    }

    /// A field of `/proc/PID/status`.
    pub fn megabytes(&self, field: &str) -> f64 {
        self.process().unwrap().memory_kib(field) as f64 * 1024.0 / 1e6
    }

    /// User and system time of all its threads, in microseconds.
    pub fn cpu(&self) -> f64 {
        let threads = self
            .process()
            .into_iter()
            .flat_map(|process| std::fs::read_dir(format!("/proc/{}/task", process.id())).unwrap());
        threads.filter_map(|thread| time_on_cpu(&thread.ok()?.path())).sum()
    }

    /// The same of its first thread, which is where leaderlens relays.
    pub fn relaying_cpu(&self) -> f64 {
        self.process().and_then(|process| time_on_cpu(Path::new(&format!("/proc/{}", process.id())))).unwrap()
    }

    pub fn round(&mut self, load: &Load, workload: &Workload) -> Round {
        self.round_of(load, workload, ROUND)
    }

    pub fn round_of(&mut self, load: &Load, workload: &Workload, time: Duration) -> Round {
        let streams = load.connect(workload, self.port);
        let before = self.cpu();
        let round_trips = load.drive(workload, streams, time);
        self.requests += (workload.connections + round_trips.0.len()) as u64;
        Round { cpu_per_request: (self.cpu() - before) / round_trips.0.len() as f64, round_trips }
    }

    /// Speed must not come from going blind.
    pub fn assert_observed_everything(&mut self) {
        if let Running::Leaderlens(proxy) = &self.running {
            let scrape = proxy.scrape();
            let counts = [
                "requests_total",
                "request_duration_seconds_count",
                "unobserved_frames_total",
                "observer_faults_total",
            ]
            .map(|name| scrape.sum(name, &[]) as u64);
            assert_eq!(counts, [self.requests, self.requests, 0, 0]);
        }
    }
}
