//! A real API server on loopback, with no nodes: it admits pods, and runs none.

use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::tools;
use crate::support::certificates::Authority;
use crate::support::process::{Process, run};
use crate::support::wait_until;

pub struct Kubernetes {
    _servers: [Process; 2],
    folder: TempDir,
}

impl Kubernetes {
    /// It takes the usual ports, so it belongs in a namespace.
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (authority, file) = (Authority::new(folder.path(), "ca"), |name: &str| folder.path().join(name));
        let identity = authority.issue("server", &["127.0.0.1"]).display().to_string();
        std::fs::write(file("tokens"), "s3cret,admin,1,system:masters\n").unwrap();
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "clusters": [{"name": "test", "cluster": {"server": "https://127.0.0.1:6443", "certificate-authority": authority.file}}],
            "users": [{"name": "admin", "user": {"token": "s3cret"}}],
        });
        std::fs::write(file("config"), config.to_string()).unwrap();
        let mut server = tools::kubernetes("kube-apiserver");
        let keys = ["tls-cert", "tls-private-key", "service-account-key", "service-account-signing-key"];
        server.args(keys.map(|key| format!("--{key}-file={identity}"))).arg("--token-auth-file").arg(file("tokens"));
        server.args([
            "--etcd-servers=http://127.0.0.1:2379",
            "--bind-address=127.0.0.1",
            "--advertise-address=192.0.2.1",
            "--endpoint-reconciler-type=none",
            "--service-account-issuer=https://localhost",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--feature-gates=MutatingAdmissionPolicy=true",
            "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
        ]);
        let store = Process::spawn(tools::kubernetes("etcd").arg("--data-dir").arg(file("store")), &file("etcd"));
        let kubernetes = Self { _servers: [Process::spawn(&mut server, &file("server")), store], folder };
        wait_until("the API server", || kubernetes.kubectl("get --raw /readyz").output().unwrap().status.success());
        kubernetes
    }

    pub fn helm(&self, arguments: &str) -> Command {
        self.client("helm", arguments)
    }

    pub fn kubectl(&self, arguments: &str) -> Command {
        self.client("kubectl", arguments)
    }

    fn client(&self, program: &str, arguments: &str) -> Command {
        let mut command = tools::kubernetes(program);
        command.args(arguments.split_whitespace()).current_dir(env!("CARGO_MANIFEST_DIR"));
        command.env("KUBECONFIG", self.file("config")).env("HOME", self.folder.path());
        command
    }

    fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn get(&self, what: &str) -> Value {
        serde_json::from_str(&run(&mut self.kubectl(&format!("get --output json {what}")))).unwrap()
    }

    /// `level` is one of the Pod Security Standards.
    pub fn add_namespace(&self, name: &str, level: &str) {
        run(&mut self.kubectl(&format!("create namespace {name}")));
        run(&mut self.kubectl(&format!("label namespace {name} pod-security.kubernetes.io/enforce={level}")));
        run(&mut self.kubectl(&format!("create serviceaccount default --namespace {name}")));
    }

    /// Returns the objects as they would be stored, or why they are refused. An unknown field is a reason.
    pub fn admit(&self, namespace: &str, manifest: &str) -> Result<Value, String> {
        std::fs::write(self.file("manifest"), manifest).unwrap();
        let create =
            format!("create --dry-run=server --validate=strict --output json --namespace {namespace} --filename");
        let output = self.kubectl(&create).arg(self.file("manifest")).output().unwrap();
        if !output.status.success() {
            return Err(String::from_utf8(output.stderr).unwrap());
        }
        Ok(serde_json::Deserializer::from_slice(&output.stdout).into_iter().next().unwrap().unwrap())
    }
}
