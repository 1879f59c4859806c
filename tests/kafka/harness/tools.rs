//! Fetches and builds what the harness runs, once, under `target/`.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::{env, fs};

use crate::support::process::run;

fn sources() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/kafka/harness")
}

pub fn cache() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("target/kafka")
}

/// A folder that `build` has filled. It is built again when one of `inputs` changes.
fn built(name: &str, inputs: &[PathBuf], build: impl FnOnce(&Path)) -> PathBuf {
    let mut hasher = DefaultHasher::new();
    inputs.iter().for_each(|input| fs::read(input).unwrap().hash(&mut hasher));
    let folder = cache().join(format!("{name}-{:016x}", hasher.finish()));
    if !folder.join("complete").exists() {
        eprintln!("preparing {name} in {}", folder.display());
        fs::create_dir_all(&folder).unwrap();
        build(&folder);
        fs::write(folder.join("complete"), "").unwrap();
    }
    folder
}

fn files_in(folder: &str) -> Vec<PathBuf> {
    let mut files: Vec<PathBuf> = fs::read_dir(sources().join(folder))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_file())
        .collect();
    files.sort();
    files
}

/// `KAFKA_VERSION` overrides the release that the pom names.
pub fn kafka_version() -> Option<String> {
    env::var("KAFKA_VERSION").ok()
}

/// Kafka 3 has no share groups, and Kafka 4 no ZooKeeper mode.
pub fn is_kafka_3() -> bool {
    kafka_version().is_some_and(|version| version.starts_with("3."))
}

/// The class path of what a pom in the harness depends on.
fn jars(name: &str, pom: &str) -> String {
    let pom = sources().join(pom);
    let folder = built(name, std::slice::from_ref(&pom), |folder| {
        let mut maven = Command::new("mvn");
        maven.args(["-q", "-B", "dependency:copy-dependencies", "-DincludeScope=runtime", "-f"]).arg(&pom);
        run(maven
            .arg(format!("-DoutputDirectory={}", folder.display()))
            .args(kafka_version().map(|version| format!("-Dkafka.version={version}"))));
    });
    format!("{}/*", folder.display())
}

pub fn classpath() -> &'static str {
    static CLASSPATH: OnceLock<String> = OnceLock::new();
    CLASSPATH.get_or_init(|| {
        let version = kafka_version().unwrap_or_default();
        let jars = jars(&format!("jars{version}"), "pom.xml");
        let classes = built(&format!("classes{version}"), &files_in("java"), |folder| {
            let unfit = if is_kafka_3() { "ShareReader.java" } else { "ZooKeeperNode.java" };
            let java = files_in("java")
                .into_iter()
                .filter(|file| file.extension().unwrap() == "java" && !file.ends_with(unfit));
            run(Command::new("javac")
                .args(["-proc:none", "-Xlint:all,-path,-classfile", "-Werror", "-cp", &jars, "-d"])
                .arg(folder)
                .args(java));
        });
        format!("{}:{}:{jars}", classes.display(), sources().join("java").display())
    })
}

/// The class path of a peer that the benchmark compares with.
pub fn kroxylicious() -> String {
    let jars = jars("kroxylicious-jars", "kroxylicious/pom.xml");
    let classes = built("kroxylicious", &files_in("kroxylicious"), |folder| {
        let main = sources().join("kroxylicious/Kroxylicious.java");
        run(Command::new("javac").args(["-proc:none", "-cp", &jars, "-d"]).arg(folder).arg(main));
    });
    format!("{}:{jars}", classes.display())
}

/// A small JVM that starts quickly: several must share two cores.
pub fn java_arguments(class: &str) -> [&str; 10] {
    [
        "-Xmx512m",
        "-Xms128m",
        "-Xss512k",
        "-XX:+UseSerialGC",
        "-XX:TieredStopAtLevel=1",
        "-XX:-UsePerfData",
        "-Dlog4j2.disableJmx=true",
        "-cp",
        classpath(),
        class,
    ]
}

/// The JVM argument that serves a node's JMX beans to Prometheus, as `configs/` names them.
pub fn jmx_agent(port: u16) -> String {
    let jars = fs::read_dir(classpath().rsplit(':').next().unwrap().trim_end_matches('*'))
        .unwrap()
        .map(|jar| jar.unwrap().path().display().to_string());
    let agent = jars.into_iter().find(|jar| jar.contains("jmx_prometheus_javaagent")).unwrap();
    format!("-javaagent:{agent}=127.0.0.1:{port}:{}/configs/prometheus/jmx-exporter.yaml", env!("CARGO_MANIFEST_DIR"))
}

pub fn java(class: &str) -> Command {
    let mut java = Command::new("java");
    java.args(java_arguments(class));
    java
}

pub fn go_driver() -> Command {
    go_program("go")
}

/// OpenTelemetry's collector, with the receiver and the exporter that the test needs.
pub fn collector() -> Command {
    go_program("collector")
}

fn go_program(name: &str) -> Command {
    let folder = built(name, &files_in(name), |folder| {
        run(Command::new("go")
            .args(["build", "-buildvcs=false", "-o"])
            .arg(folder.join("program"))
            .current_dir(sources().join(name)));
    });
    Command::new(folder.join("program"))
}

/// `helm`, `kubectl`, `kube-apiserver` or `etcd`, from conda-forge.
pub fn kubernetes(program: &str) -> Command {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    let packages = sources().join("kubernetes-packages.txt");
    let folder = FOLDER.get_or_init(|| {
        built("kubernetes", std::slice::from_ref(&packages), |folder| {
            let create = ["create", "--yes", "--quiet", "--channel", "conda-forge", "--prefix"];
            run(Command::new("micromamba").args(create).arg(folder.join("env")).arg("--file").arg(&packages));
        })
    });
    Command::new(folder.join("env/bin").join(program))
}

/// The folder of the Prometheus Operator's resource definitions.
pub fn operator_definitions() -> PathBuf {
    built("prometheus-operator-0.92.1", &[], |folder| {
        let module = "github.com/prometheus-operator/prometheus-operator@v0.92.1";
        let found = run(Command::new("go").args(["mod", "download", "-json", module]).current_dir(folder));
        let found: serde_json::Value = serde_json::from_str(&found).unwrap();
        let source = Path::new(found["Dir"].as_str().unwrap()).join("example/prometheus-operator-crd");
        for name in ["podmonitors", "prometheusrules"].map(|kind| format!("monitoring.coreos.com_{kind}.yaml")) {
            fs::write(folder.join(&name), fs::read(source.join(&name)).unwrap()).unwrap();
        }
    })
}

pub fn node_driver() -> Command {
    let folder = built("node", &files_in("node"), |folder| {
        files_in("node").iter().for_each(|file| _ = fs::copy(file, folder.join(file.file_name().unwrap())).unwrap());
        run(Command::new("npm").args(["install", "--silent", "--no-audit", "--no-fund"]).current_dir(folder));
    });
    let mut node = Command::new("node");
    node.arg(folder.join("driver.mjs"));
    node
}

pub fn python_driver() -> Command {
    let requirements = sources().join("python/requirements.txt");
    let environment = built("python", std::slice::from_ref(&requirements), |folder| {
        run(Command::new("python3").args(["-m", "venv"]).arg(folder));
        run(Command::new(folder.join("bin/pip")).args(["install", "--quiet", "-r"]).arg(&requirements));
    });
    let mut python = Command::new(environment.join("bin/python"));
    python.arg(sources().join("python/driver.py"));
    python
}
