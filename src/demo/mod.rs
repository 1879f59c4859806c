//! `leaderlens demo`: real librdkafka producers, through the real proxy, on librdkafka's mock cluster.

mod app;
mod script;

use std::io::Write;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use rdkafka::mocking::MockCluster;
use tokio::time::sleep;

use self::app::App;
use self::script::{Act, SCRIPT, TOPIC};
use crate::diagnose::{Diagnosis, Filter};
use crate::event::Timestamp;
use crate::report::{table_of, wrapped};
use crate::sidecar::proxy::{Proxy, Settings};
use crate::system::supervisor::Supervisor;
use crate::text::span;

/// Client ids, and their `retry.backoff.ms`. 100 is librdkafka's default.
const APPS: [(&str, u32); 3] = [("checkout", 20), ("payments", 100), ("audit", 1000)];
/// With `--keep-running`, the table shows this many of the latest acts.
const ACTS_REMEMBERED: usize = 6;

/// An act, and the longest that each app waited for an acknowledgement during it.
struct Scene {
    act: &'static Act,
    span: Filter,
    felt: Vec<Duration>,
}

/// `settings` turns the mock cluster's bootstrap list into the proxy's settings.
pub fn run(keep_running: bool, settings: impl FnOnce(&str) -> Result<Settings>) -> Result<()> {
    let cluster = script::cluster()?;
    let settings = settings(&cluster.bootstrap_servers())?;
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let proxy = runtime.block_on(Proxy::start(settings))?;
    let bootstrap = proxy.routes.first().map_or(String::new(), |route| route.address.to_string());
    let apps = APPS.into_iter().map(|(id, backoff)| App::start(&bootstrap, id, backoff)).collect::<Result<Vec<_>>>()?;

    let cast = APPS.map(|(id, backoff)| format!("{id} {backoff} ms")).join(", ");
    say(&wrapped(
        &format!(
            "Three librdkafka producers write to '{TOPIC}' on a mock cluster, through the proxy. They differ only in their retry backoff: {cast}."
        ),
        "",
    ))?;
    say(&format!(
        "Watch it live at http://{}/{}\n\n",
        proxy.admin,
        if keep_running { " and stop with Ctrl-C." } else { "" }
    ))?;
    let mut scenes = Vec::new();
    runtime.block_on(async {
        let mut supervisor = Supervisor::catch_signals()?;
        tokio::select! {
            result = perform(&cluster, &apps, keep_running, &mut scenes) => result,
            _ = supervisor.stop() => Ok(()),
        }
    })?;
    drop(apps);
    runtime.block_on(proxy.drain(Duration::ZERO));
    let sources = proxy.finish()?;
    let diagnosis = sources.pipeline.diagnosis.lock();
    say(&format!(
        "\nThe longest wait in each event, as the app timed it and as the proxy saw it:\n\n{}\n{}",
        comparison(&scenes, &diagnosis),
        verdicts(&diagnosis)
    ))
}

async fn perform(
    cluster: &MockCluster<'static, rdkafka::producer::DefaultProducerContext>,
    apps: &[App],
    keep_running: bool,
    scenes: &mut Vec<Scene>,
) -> Result<()> {
    let (began, now) = (Instant::now(), || Some(Timestamp::from(SystemTime::now())));
    sleep(script::WARM_UP).await;
    for act in SCRIPT.iter().cycle().take(if keep_running { usize::MAX } else { SCRIPT.len() }) {
        let since = now();
        apps.iter().for_each(|app| _ = app.take_longest_wait());
        for (narration, step, pause) in act.steps {
            say(&format!("{:>5.1} s  {narration}\n", began.elapsed().as_secs_f64()))?;
            step(cluster)?;
            sleep(*pause).await;
        }
        scenes.drain(..scenes.len().saturating_sub(ACTS_REMEMBERED - 1));
        scenes.push(Scene {
            act,
            span: Filter { since, until: now(), ..Filter::default() },
            felt: apps.iter().map(App::take_longest_wait).collect(),
        });
    }
    Ok(())
}

fn comparison(scenes: &[Scene], diagnosis: &Diagnosis) -> String {
    let rows = scenes
        .iter()
        .flat_map(|scene| APPS.iter().zip(&scene.felt).map(move |((id, _), felt)| (scene, *id, felt)))
        .map(|(scene, id, felt)| {
            let filter = Filter { client: Some(id.to_owned()), ..scene.span.clone() };
            // The app counts a wait when it ends, and one may begin in the last moment of the act before.
            let mut stalls = diagnosis.view(&filter, usize::MAX).stalls().items.into_iter().map(|view| view.stall);
            let longest = stalls.find(|stall| filter.until.is_none_or(|until| stall.end() <= until));
            let millis = |millis: f64| format!("{millis:.0} ms");
            let [proxy, evidence] = longest.map_or(["no stall", ""].map(String::from), |stall| {
                [millis(stall.duration_ms), stall.evidence.to_string()]
            });
            vec![scene.act.name.to_owned(), id.to_owned(), millis(felt.as_secs_f64() * 1000.0), proxy, evidence]
        });
    table_of(["EVENT", "CLIENT", "APP'S TIMER", "PROXY'S", "EVIDENCE"].map(String::from).into(), 2, rows)
}

fn verdicts(diagnosis: &Diagnosis) -> String {
    let everything = Filter::default();
    let view = diagnosis.view(&everything, ACTS_REMEMBERED);
    let faults = view.faults().items.into_iter().rev().map(|fault| {
        wrapped(
            &format!("{}: {} It paused a client for {}.", fault.kind, fault.evidence, span(fault.worst_client_ms)),
            "  ",
        )
    });
    let advice = view
        .findings()
        .items
        .into_iter()
        .filter(|finding| finding.client.is_some())
        .map(|finding| wrapped(&format!("{}: {} {}", finding.kind, finding.evidence, finding.next_step), "  "));
    format!("What the proxy made of it:\n\n{}", faults.chain(advice).collect::<String>())
}

fn say(text: &str) -> Result<()> {
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}
