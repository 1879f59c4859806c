//! Flags, the environment and config files.

use std::path::Path;
use std::process::Command;

use crate::support::certificates::Authority;
use crate::support::free_ports;
use crate::support::peer::Broker;
use crate::support::process::run;
use crate::support::proxy::{BINARY, Proxy};

fn leaderlens(arguments: &str) -> Command {
    let mut command = Command::new(BINARY);
    command.args(arguments.split(' '));
    command
}

#[track_caller]
pub fn assert_fails(command: &mut Command, expected: &str) {
    let output = command.output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(
        output.status.code() == Some(2) && stderr.lines().count() == 1 && stderr.contains(expected),
        "{command:?} gave {}: {stderr}",
        output.status
    );
}

#[test]
fn a_mistake_gives_one_line_and_exit_2() {
    let taken = Broker::start();
    let port = taken.port();
    for (arguments, expected) in [
        ("run --forwrd 1=a:2".to_owned(), "a similar argument exists: '--forward'"),
        ("run".into(), "no route is set"),
        ("run --forward kafka:9092".into(), "expected LISTEN=BROKER"),
        ("run --bootstrap kafka:9092".into(), "--bootstrap needs --listen"),
        ("run --transparent 15001 --redirect-bridges docker0".into(), "--redirect-bridges needs --redirect-ports"),
        (
            "run --transparent 15001 --redirect-ports 9092 --redirect-bridges docker0".into(),
            "use --transparent [::]:15001",
        ),
        ("redirect --bridges a;b".into(), "expected an interface's name"),
        ("run --bootstrap localhost:9092 --listen 9092".into(), "would loop"),
        ("run --forward 0=a:1 --grace-period 5".into(), "such as 500ms, 10s or 5m"),
        (
            format!("run --admin 0 --forward {port}=a:1"),
            &format!("cannot listen on 127.0.0.1:{port}: address in use; choose another with --forward"),
        ),
        (format!("run --admin {port} --forward 0=a:1"), "address in use; choose another with --admin"),
        (
            "run --admin 0 --forward 0=a:1 --events /no/such/folder/events".into(),
            "cannot write the event log /no/such/folder/events: No such file",
        ),
        ("run --check --forward 0=a:1 --events /no/such/folder/events".into(), "cannot write the event log"),
        ("run --check --forward 0=a:1 --events Cargo.toml/events".into(), "not a directory"),
        ("run --check --bootstrap a:1 --listen 1 --state-dir Cargo.toml/state".into(), "the port map Cargo.toml/state"),
        ("run --check --bootstrap a:1 --listen 1 --advertise 0.0.0.0".into(), "cannot dial"),
        ("run --check --forward 0.0.0.0:9892=a:1".into(), "two listeners"),
        ("run --config /no/such.toml".into(), "cannot read the config file /no/such.toml"),
    ] {
        assert_fails(&mut leaderlens(&arguments), expected);
    }
}

#[test]
fn an_admin_port_off_loopback_needs_a_token_or_the_flag_that_says_so() {
    let ways = ["run --check --forward 0=a:1", "run --check --sockets --kafka-ports 1", "run --check --capture -"];
    for command in ways.into_iter().chain(["run --forward 0=a:1", "fleet a:1", "witness --bootstrap a:1"]) {
        for address in ["0.0.0.0:0", "[::]:0"] {
            assert_fails(&mut leaderlens(&format!("{command} --admin {address}")), "--admin-without-token");
        }
    }
    for (flags, variable) in [
        ("--admin-token s3cret", None),
        ("--admin-without-token", None),
        ("", Some(("LEADERLENS_ADMIN_WITHOUT_TOKEN", "yes"))),
    ] {
        for way in ways {
            let mut command = leaderlens(format!("{way} --admin 0.0.0.0:0 {flags}").trim_end());
            assert!(command.envs(variable).output().unwrap().status.success(), "{command:?}");
        }
    }
    let folder = tempfile::tempdir().unwrap();
    let config = "forward = '0=a:1'\nadmin = '0.0.0.0:0'\nadmin-without-token = true";
    assert!(with_config(folder.path(), config).output().unwrap().status.success());
    assert_fails(with_config(folder.path(), config).arg("--admin-without-token=false"), "could read client ids");
}

fn with_config(folder: &Path, bytes: impl AsRef<[u8]>) -> Command {
    std::fs::write(folder.join("c.toml"), bytes).unwrap();
    let mut command = leaderlens("run --check --config c.toml");
    command.current_dir(folder);
    command
}

#[test]
fn a_config_error_names_its_line_and_the_fix() {
    let folder = tempfile::tempdir().unwrap();
    for (text, expected) in [
        (
            "# routes\n\nbootstrp = 'a:1'",
            "c.toml, line 3: unknown key 'bootstrp'; the nearest valid key is 'bootstrap'",
        ),
        (
            "forward = '1=a:1'\nmax-clients = 'many'",
            "c.toml, line 2: the value of 'max-clients' is invalid: expected a whole",
        ),
        ("admin = 127.0.0.1:1", "c.toml, line 1: "),
        ("admin-token = s3cret", "in the setting 'admin-token'"),
        ("[tls]\nca = 'x'", "line 1: this file has no sections"),
        ("max_clients = 1\nMax-Clients = 2", "line 2: 'Max-Clients' is set twice"),
    ] {
        assert_fails(&mut with_config(folder.path(), text), expected);
    }
}

#[test]
fn a_config_error_never_shows_a_value() {
    let folder = tempfile::tempdir().unwrap();
    let keys = [
        "bootstrap",
        "listen",
        "forward",
        "advertise",
        "topics",
        "workers",
        "splice",
        "log-level",
        "log-format",
        "nokey",
    ];
    let typed = keys.map(|key| (format!("{key} = 'hunter2 (x'"), key));
    let pasted = [
        ("ssl.key.password=hunter2", "line 1: string values must be quoted in the setting 'ssl.key.password'"),
        ("ssl.key.password='hunter2'", "dotted keys"),
        ("sasl.jaas.config=PlainLoginModule required password=\"hunter2\";", "'sasl.jaas.config'"),
        ("password: hunter2", "line 1"),
        ("hunter2", "line 1"),
        ("hunter2==", "line 1"),
        ("instance = \"hunter2", "'instance'"),
        ("workers = 24681357", "'workers'"),
        ("workers = 2468135724681357246813572", "'workers'"),
        ("broker-tls-key = '-----BEGIN PRIVATE KEY-----hunter2'", "not its contents"),
    ];
    for (text, expected) in typed.into_iter().chain(pasted.map(|(text, expected)| (text.to_owned(), expected))) {
        let mut command = with_config(folder.path(), &text);
        assert_fails(&mut command, expected);
        let message = String::from_utf8(command.output().unwrap().stderr).unwrap();
        assert!(!message.contains("hunter2") && !message.contains("24681357"), "{message}");
    }
}

#[test]
fn a_tilde_in_a_config_file_is_the_home_folder() {
    let (home, listen) = (tempfile::tempdir().unwrap(), free_ports(1));
    std::fs::write(home.path().join("c.toml"), "state-dir = '~/state'").unwrap();
    let mut command = Command::new(BINARY);
    command.env("HOME", home.path());
    let _proxy = Proxy::start_with(command, &format!("--config=~/c.toml --bootstrap a:1 --listen {listen}"));
    let file = home.path().join(format!("state/ports-127.0.0.1-{listen}.json"));
    crate::support::wait_until("the port map", || file.exists());
}

#[test]
fn a_config_file_reads_as_people_save_it() {
    let folder = tempfile::tempdir().unwrap();
    let text =
        "\r\nBootstrap = ['a:1', 'SSL://b:2']\r\n\r\nLISTEN = 19092\r\nlog_format = 'JSON'\r\nbypass-check = false\r\n";
    let utf16 =
        |to_bytes: fn(u16) -> [u8; 2]| format!("\u{feff}{text}").encode_utf16().flat_map(to_bytes).collect::<Vec<u8>>();
    for bytes in [format!("\u{feff}{text}").into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        assert_eq!(run(&mut with_config(folder.path(), bytes)), "The settings are valid.\n");
    }
}

#[test]
fn flags_win_over_variables_and_variables_over_the_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "forward = ['0=first:1', '0=second:2']\ninstance = 'file'").unwrap();
    for (variable, flag, expected) in
        [(None, "", "file"), (Some("variable"), "", "variable"), (Some("variable"), "--instance flag", "flag")]
    {
        let mut command = Command::new(BINARY);
        command.env("LEADERLENS_CONFIG", file.path()).envs(variable.map(|value| ("LEADERLENS_INSTANCE", value)));
        let started = Proxy::start_with(command, flag).wait_for_event("run_started", |_| true);
        assert_eq!((started["instance"].as_str().unwrap(), started["routes"].as_array().unwrap().len()), (expected, 2));
    }
}

#[test]
fn every_shipped_config_file_is_valid() {
    let files =
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/configs")).unwrap().map(|entry| entry.unwrap().path());
    let checked = files
        .filter(|file| file.extension().is_some_and(|extension| extension == "toml"))
        .inspect(|file| drop(run(leaderlens("run --check --config").arg(file))));
    assert_eq!(checked.count(), 3);
}

#[test]
fn a_client_certificate_is_not_lent_to_the_network_by_accident() {
    let folder = tempfile::tempdir().unwrap();
    let authority = Authority::new(folder.path(), "ca");
    let (ca, identity) = (authority.file.display(), authority.issue("app", &["localhost"]).display().to_string());
    let with =
        |flags: &str| leaderlens(&format!("run --check --broker-tls-ca {ca} --broker-tls-cert {identity} {flags}"));
    assert_fails(&mut with("--forward 0.0.0.0:1=a:1"), "--lend-identity");
    assert_fails(&mut with(&format!("--forward 0.0.0.0:1=a:1 --client-tls-cert {identity}")), "--lend-identity");
    for flags in [
        "--forward 127.0.0.1:1=a:1",
        "--forward 0.0.0.0:1=a:1 --lend-identity",
        &format!("--forward 0.0.0.0:1=a:1 --client-tls-cert {identity} --client-tls-ca {ca}"),
    ] {
        run(&mut with(flags));
    }
}

#[test]
fn completions_know_the_flags() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(run(&mut leaderlens(&format!("completions {shell}"))).contains("broker-tls-ca"));
    }
}

#[test]
fn an_ssl_prefix_without_broker_tls_is_warned_of() {
    let proxy = Proxy::start(&format!("--bootstrap SASL_SSL://127.0.0.1:{} --listen 0", free_ports(1)));
    assert!(proxy.log().contains("if the brokers expect TLS, set --broker-tls"));
}

#[test]
fn a_variable_that_is_misspelt_or_wrong_is_named() {
    let stderr = |variable: &str, value: &str| {
        let output = leaderlens("run --check --forward 1=a:2").env(variable, value).output().unwrap();
        (output.status.code().unwrap(), String::from_utf8(output.stderr).unwrap())
    };
    let ignored = "the variable LEADERLENS_IGNORE_TOPIC is ignored; the nearest valid one is LEADERLENS_IGNORE_TOPICS";
    assert_eq!(stderr("LEADERLENS_IGNORE_TOPIC", "a"), (0, format!("leaderlens: {ignored}\n")));
    assert_eq!(stderr("LEADERLENS_PORT", "tcp://a:1"), (0, String::new()));
    let (code, message) = stderr("LEADERLENS_MAX_CLIENTS", "many");
    assert!(code == 2 && message.contains("it comes from LEADERLENS_MAX_CLIENTS"), "{message}");
    let output = leaderlens("run --partition-label false").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("join it to its flag"));
}
