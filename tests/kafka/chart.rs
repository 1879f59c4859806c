//! The Helm chart, installed on a real API server. The containers that it admits are started as plain processes.

use std::net::TcpStream;
use std::path::Path;

use base64::Engine;
use serde_json::{Value, json};

use crate::harness::kubernetes::Kubernetes;
use crate::harness::{image, namespace, tools};
use crate::support::peer::Broker;
use crate::support::process::{Process, run};
use crate::support::proxy::{Proxy, http_get};
use crate::support::{wait_for, wait_until};
use crate::turn;

const CHART: &str = "configs/chart --set kafka.bootstrap=kafka:9092,image.repository=leaderlens";
const EVERYTHING: &str = "--set podMonitor.enabled=true,rules.enabled=true,dashboard.enabled=true,image.pullSecrets[0]=ours \
    --set sidecar.otlp=http://127.0.0.1:4318,sidecar.extraEnv[0].name=OTEL_SERVICE_NAME,sidecar.extraEnv[0].value=pay";
const HOSTS: &str =
    "127.0.0.2 kafka\n127.0.0.3 leaderlens-witness\n127.0.0.5 leaderlens-sidecars\n127.0.0.6 leaderlens-sidecars\n";

#[test]
fn it_passes_the_linter_and_names_a_wrong_value() {
    let helm = |arguments: String| {
        tools::kubernetes("helm")
            .args(arguments.split_whitespace())
            .current_dir(env!("CARGO_MANIFEST_DIR"))
            .output()
            .unwrap()
    };
    for values in ["", EVERYTHING, "--set sidecar.inject=false,witness.enabled=false"] {
        let linted = helm(format!("lint --strict --kube-version 1.36.0 {CHART} {values}"));
        assert!(linted.status.success(), "{linted:?}");
    }
    for (values, cause) in [
        ("--kube-version 1.36.0 --set kafka.bootstrap=", "set kafka.bootstrap"),
        ("--kube-version 1.36.0 --set kafka.bootstrap=kafka", "/kafka/bootstrap"),
        ("--kube-version 1.36.0 --set image.repository=", "set image.repository"),
        ("--kube-version 1.36.0 --set sidecar.otlp=collector:4318", "/sidecar/otlp"),
        ("--kube-version 1.36.0 --set sidecar.sockets.maxMemory=16MiB", "maxMemory"),
        ("--kube-version 1.36.0 --set sidecar.extraArgs[0]=--log-format=text", "extraArgs"),
        ("--kube-version 1.36.0 --set sidecar.injekt=true", "injekt"),
        ("--kube-version 1.33.0", "sidecar.inject=false"),
    ] {
        let refusal = String::from_utf8(helm(format!("template {CHART} {values}")).stderr).unwrap();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn a_real_api_server_admits_its_pods_and_their_containers_run() {
    let _turn = turn();
    let (definitions, _installed) = (tools::operator_definitions(), tools::kubernetes("helm"));
    namespace::inside(|| {
        let kubernetes = Kubernetes::start();
        run(kubernetes.kubectl("create --filename").arg(definitions));
        run(&mut kubernetes.kubectl("wait --for condition=established --all customresourcedefinitions"));
        for (namespace, level) in [("apps", "restricted"), ("trusted", "privileged")] {
            kubernetes.add_namespace(namespace, level);
            run(&mut kubernetes.helm(&format!("install leaderlens {CHART} --namespace {namespace} {EVERYTHING}")));
        }
        kubernetes.add_namespace("others", "restricted");
        let scene =
            Scene { token: secret(&kubernetes, &json!({"name": "leaderlens", "key": "admin-token"})), kubernetes };
        wait_until("the policies to hold", || {
            scene.admit("trusted", &pod("transparent")).is_ok_and(|it| sidecar(&it).is_some())
        });
        only_pods_that_ask_get_a_sidecar(&scene);
        other_values_are_valid_and_an_upgrade_keeps_the_token(&scene);

        image::install();
        let _hosts = namespace::replace_file("/etc/hosts", HOSTS);
        // A host may keep IPv6 sockets to IPv6 by default.
        std::fs::write("/proc/sys/net/ipv6/bindv6only", "1").unwrap();
        each_sidecar_sees_its_app_behind_the_token(&scene);
        the_fleet_follows_the_witness_and_every_sidecar(&scene);
    });
}

struct Scene {
    kubernetes: Kubernetes,
    token: String,
}

impl Scene {
    fn admit(&self, namespace: &str, pod: &Value) -> Result<Value, String> {
        self.kubernetes.admit(namespace, &pod.to_string())
    }

    fn start(&self, container: &Value, admin: &str) -> Process {
        image::start(container, admin, |reference| secret(&self.kubernetes, reference))
    }

    fn get(&self, address: &str, path: &str) -> String {
        http_get(address, path, &format!("Host: pod\r\nAuthorization: Bearer {}", self.token)).2
    }
}

fn secret(kubernetes: &Kubernetes, reference: &Value) -> String {
    let secret = kubernetes.get(&format!("--namespace apps secret {}", reference["name"].as_str().unwrap()));
    let encoded = secret["data"][reference["key"].as_str().unwrap()].as_str().unwrap();
    String::from_utf8(base64::prelude::BASE64_STANDARD.decode(encoded).unwrap()).unwrap()
}

/// It passes `restricted` by itself.
fn pod(way: &str) -> Value {
    let security = json!({"runAsNonRoot": true, "allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"}});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "payments", "labels": {"leaderlens/inject": way}},
        "spec": {"containers": [{"name": "app", "image": "app", "securityContext": security}]}})
}

/// The list that it is in, and the container.
fn sidecar(pod: &Value) -> Option<(&str, &Value)> {
    let all = ["containers", "initContainers"].map(|list| (list, pod["spec"][list].as_array()));
    let mut all = all.into_iter().flat_map(|(list, items)| items.into_iter().flatten().map(move |it| (list, it)));
    all.find(|(_, container)| container["name"] == "leaderlens")
}

fn only_pods_that_ask_get_a_sidecar(scene: &Scene) {
    let with = |way: &str, field: &str, value: Value| {
        let mut pod = pod(way);
        pod["spec"][field] = value;
        pod
    };
    let setup = json!([{"name": "setup", "image": "app"}]);
    for (namespace, asking, expected) in [
        ("apps", pod("true"), Some(("containers", "--sockets"))),
        ("apps", with("sockets", "restartPolicy", "Never".into()), Some(("initContainers", "--sockets"))),
        (
            "apps",
            with("rewriting", "automountServiceAccountToken", false.into()),
            Some(("initContainers", "--bootstrap=kafka:9092")),
        ),
        ("trusted", with("transparent", "initContainers", setup), Some(("initContainers", "--transparent=15001"))),
        ("trusted", with("transparent", "hostNetwork", true.into()), None),
        ("apps", pod("false"), None),
        ("others", pod("true"), None),
    ] {
        let admitted = scene.admit(namespace, &asking).unwrap();
        let found = sidecar(&admitted);
        assert_eq!(found.map(|(list, it)| (list, it["args"][1].as_str().unwrap())), expected, "{asking}");
        assert_eq!(admitted["metadata"]["labels"]["leaderlens"] == "sidecar", expected.is_some());
        assert_eq!(admitted["spec"]["imagePullSecrets"][0]["name"] == "ours", expected.is_some());
        assert_eq!(admitted["spec"]["containers"][0]["name"], "app");
        assert!(found.is_none_or(|(_, it)| !it.to_string().contains("kube-api-access")), "{admitted:#}");
        let copied = scene.admit(namespace, &admitted).unwrap();
        assert_eq!(copied["spec"], admitted["spec"], "a copy of a pod got a second sidecar");
    }
    assert!(scene.admit("apps", &pod("transparent")).unwrap_err().contains("NET_ADMIN"));
}

fn other_values_are_valid_and_an_upgrade_keeps_the_token(scene: &Scene) {
    let kubernetes = &scene.kubernetes;
    run(&mut kubernetes.helm("upgrade leaderlens configs/chart --namespace apps --reuse-values"));
    assert_eq!(secret(kubernetes, &json!({"name": "leaderlens", "key": "admin-token"})), scene.token);
    let secured =
        "--set witness.clientSecret=kafka,sidecar.proxy.clientSecret=kafka,kafka.ports[0]=9093,image.user=null";
    for values in [EVERYTHING, secured, "--set sidecar.inject=false,existingSecret=ours,fleet.enabled=false"] {
        let render = format!("template 1st.watch {CHART} --namespace others --dry-run=server {values}");
        kubernetes.admit("others", &run(&mut kubernetes.helm(&render))).unwrap();
    }
}

fn each_sidecar_sees_its_app_behind_the_token(scene: &Scene) {
    let broker = Broker::start_at("127.0.0.2:9092");
    let accepted = ("/metrics", "\nleaderlens_connections_accepted_total 1\n");
    for (way, dialled, (path, seen)) in [
        ("rewriting", "127.0.0.1:19092", accepted),
        ("transparent", "127.0.0.2:9092", accepted),
        ("sockets", "127.0.0.2:9092", ("/api/v1/clients", r#""encrypted":true"#)),
    ] {
        let admitted = scene.admit("trusted", &pod(way)).unwrap();
        let _sidecar = scene.start(sidecar(&admitted).unwrap().1, "[::]:9892");
        for address in ["127.0.0.1:9892", "[::1]:9892"] {
            let statuses = ["/readyz", "/healthz", "/metrics"].map(|path| http_get(address, path, "Host: pod").0);
            assert_eq!(statuses, [200, 200, 401]);
        }
        let _link = (TcpStream::connect(dialled).unwrap(), broker.accept());
        wait_until(&format!("the app to show by {way}"), || scene.get("[::1]:9892", path).contains(seen));
        if way != "sockets" {
            let log = Path::new(image::STATE).join("events.jsonl");
            wait_until("the event log", || std::fs::read_to_string(&log).unwrap().contains("run_started"));
            std::fs::remove_file(log).unwrap();
        }
    }
}

fn the_fleet_follows_the_witness_and_every_sidecar(scene: &Scene) {
    let _sidecars = [5, 6].map(|host| {
        let admin = format!("--admin 127.0.0.{host}:9892 --admin-token {}", scene.token);
        Proxy::start(&format!("--forward 1909{host}=kafka:9092 {admin} --instance pod-{host}"))
    });
    let _pods = [("witness", "127.0.0.3:9892"), ("fleet", "0.0.0.0:9893")].map(|(role, admin)| {
        let deployment = scene.kubernetes.get(&format!("--namespace apps deployment leaderlens-{role}"));
        let spec = &deployment["spec"]["template"]["spec"];
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": role}, "spec": spec});
        scene.start(&scene.admit("apps", &pod).unwrap()["spec"]["containers"][0], admin)
    });
    for name in ["sidecars", "witness"] {
        assert_eq!(
            scene.kubernetes.get(&format!("--namespace apps service leaderlens-{name}"))["spec"]["clusterIP"],
            "None"
        );
    }
    wait_for("the fleet to follow all three", || {
        let summary: Value = serde_json::from_str(&scene.get("127.0.0.1:9893", "/api/v1/summary")).unwrap();
        (summary["fleet"]["following"] == 3).then_some(())
    });
}
