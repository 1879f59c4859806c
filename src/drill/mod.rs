//! The drill: move leaders on purpose, or let a command do its work, and measure what the apps feel.

mod admin;
mod measuring;
mod moving;
mod plan;
mod recording;
mod saved;

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
pub use plan::Choice;

use self::admin::Admin;
use self::measuring::Measuring;
use self::plan::{Move, describe, topics_of};
use self::recording::Recording;
use self::saved::Saved;
use crate::client::{self, Metadata};
use crate::diagnose::{Diagnosis, Thresholds};
use crate::fleet::sidecar::Sidecar;
use crate::system::interrupts::Interrupts;
use crate::text::counted;
use crate::track::Pattern;

/// For the witness to see the leaders as they are before they move.
const WITNESS_HEAD_START: Duration = Duration::from_secs(1);
const LEFT_ALONE_SHOWN: usize = 20;
const UNSEEN_PRODUCERS: &str = "Producers that do not go through these proxies are unseen. Any that uses acks 0 or 1 can lose records in an election.";
const RESTORE: &str = "run `leaderlens drill --restore` with the same --bootstrap, --command-config and --state-dir";

/// An election can drop writes that only the old leader has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WeakAcks {
    Refuse,
    Accept,
}

pub struct Settings {
    pub weak_acks: WeakAcks,
    pub sidecars: Vec<Sidecar>,
    /// The apps are calm once nothing has troubled them for this long.
    pub calm_for: Duration,
    pub timeout: Duration,
    pub thresholds: Thresholds,
    /// Shows a line of progress.
    pub tell: fn(&str),
}

pub struct Measured {
    pub diagnosis: Diagnosis,
    pub saw_clients: bool,
    /// Why events may be missing.
    pub gap: Option<String>,
    pub failure: Option<anyhow::Error>,
}

/// Returns what `execute` would do, line by line.
pub async fn preview(
    settings: &Settings,
    client: client::Settings,
    choice: &Choice,
    state_dir: &Path,
) -> Result<Vec<String>> {
    let mut admin = Admin::new(client)?;
    let metadata = admin.metadata(choice.names().as_deref()).await?;
    let moves = check(&mut admin, &metadata, choice, &saved_at(state_dir, &metadata)).await?;
    let mut lines = vec![format!("The drill would move {}, and copy no data:", counted(moves.len(), "leader"))];
    lines.extend(describe(&moves));
    lines.extend(match Recording::start(&settings.sidecars, topics_of(&moves)) {
        Ok(recording) => {
            check_acks(settings, &recording.lock()).err().map(|error| format!("It would refuse: {error}."))
        }
        Err(error) => Some(format!("It could not measure yet: {error}.")),
    });
    lines.push(UNSEEN_PRODUCERS.to_owned());
    lines.push("Nothing was changed. Add --execute to do it.".to_owned());
    Ok(lines)
}

pub async fn execute(
    settings: &Settings,
    client: client::Settings,
    choice: &Choice,
    state_dir: &Path,
) -> Result<Measured> {
    let (mut admin, tell) = (Admin::new(client.clone())?, settings.tell);
    let metadata = admin.metadata(choice.names().as_deref()).await?;
    let saved = Saved::lock(saved_at(state_dir, &metadata))?;
    let topics = topics_of(&check(&mut admin, &metadata, choice, &saved.path).await?);
    let patterns = topics.iter().map(|topic| Pattern::new(topic)).collect();
    let measuring = Measuring::start(settings, topics.clone(), Some((client, patterns)))?;
    tokio::time::sleep(WITNESS_HEAD_START).await;
    ensure!(
        measuring.recording.lock().knows_a_client,
        "the proxy has seen no client; point the app at it first. Nothing was changed"
    );
    if let Some(stalled) = measuring.recording.lock().stalled_clients().first() {
        return Err(anyhow!(
            "client {stalled} is stalled on these topics already; see `leaderlens status`. Nothing was changed"
        ));
    }
    check_acks(settings, &measuring.recording.lock()).map_err(|error| anyhow!("{error}. Nothing was changed"))?;
    tell(UNSEEN_PRODUCERS);

    // What is saved must be as fresh as it can be.
    let (reassigning, metadata) = (admin.reassigning().await?, admin.metadata(choice.names().as_deref()).await?);
    let (moves, mut interrupts) = (choice.plan(&metadata, &reassigning)?, Interrupts::catch("the drill")?);
    saved.write(&moves)?;
    tell(&format!("Moving {}. What they were is saved in {}.", counted(moves.len(), "leader"), saved.path.display()));
    describe(&moves).iter().for_each(|line| tell(line));
    // A request that was given up halfway could still land after the restoring one.
    let mut outcome = admin.move_away(&moves).await;
    if outcome.is_ok() {
        outcome = interrupts.unless_interrupted(measuring.wait_until_calm()).await.map(drop);
    }
    tell("Moving them back.");
    let restored = interrupts.unless_interrupted_twice(put_back(&mut admin, &moves, &saved, tell)).await.flatten();
    let restored = restored.map_err(|error| anyhow!("{error:#}, so not all may be restored; {RESTORE}"));
    outcome = restored.and(outcome.map_err(|error| anyhow!("{error:#}; the leaders are back")));
    if outcome.is_ok() {
        outcome = interrupts.unless_interrupted(measuring.wait_until_calm()).await.map(drop);
    }
    Ok(measuring.finish(outcome.err()))
}

pub async fn restore(client: client::Settings, state_dir: &Path, tell: fn(&str)) -> Result<()> {
    let mut admin = Admin::new(client)?;
    let saved = Saved::lock(saved_at(state_dir, &admin.metadata(Some(&[])).await?))?;
    let Some(moves) = saved.read()? else {
        tell(&format!("No drill on this cluster was left unfinished: there is no {}.", saved.path.display()));
        return Ok(());
    };
    put_back(&mut admin, &moves, &saved, tell)
        .await
        .map_err(|error| anyhow!("{error:#}; {} is kept, so try again", saved.path.display()))
}

/// The command's output goes to stderr, so that stdout holds the report alone.
pub async fn observe(
    settings: &Settings,
    witnessed: Option<(client::Settings, Vec<Pattern>)>,
    command: &[OsString],
) -> Result<Measured> {
    let (program, arguments) = command.split_first().context("no command follows --")?;
    let (measuring, mut interrupts) =
        (Measuring::start(settings, Vec::new(), witnessed)?, Interrupts::catch("the drill")?);
    let (name, mut child) = (program.to_string_lossy(), tokio::process::Command::new(program));
    let mut child =
        child.args(arguments).stdout(std::io::stderr()).spawn().with_context(|| format!("cannot run {name}"))?;
    (settings.tell)(&format!("Measuring while {name} runs."));
    let outcome = async {
        let status = interrupts.unless_interrupted(child.wait()).await??;
        (settings.tell)(&format!("{name} has ended. Waiting for the apps to be calm."));
        interrupts.unless_interrupted(measuring.wait_until_calm()).await?;
        ensure!(status.success(), "{name} failed with {status}");
        Ok(())
    };
    let failure = outcome.await.err();
    Ok(measuring.finish(failure))
}

fn saved_at(state_dir: &Path, metadata: &Metadata) -> std::path::PathBuf {
    Saved::path(state_dir, metadata.cluster_id.as_deref().unwrap_or_default())
}

async fn check(admin: &mut Admin, metadata: &Metadata, choice: &Choice, saved: &Path) -> Result<Vec<Move>> {
    ensure!(
        !saved.exists(),
        "an earlier drill on this cluster has not been undone, as {} shows; {RESTORE}",
        saved.display()
    );
    if let Some(api) = admin.missing_call().await? {
        bail!(
            "this cluster offers no {api}, so the drill cannot move its leaders; move them with its own tool, under `leaderlens drill -- COMMAND`. Nothing was changed"
        );
    }
    admin.check_permission().await?;
    choice.plan(metadata, &admin.reassigning().await?)
}

fn check_acks(settings: &Settings, recording: &Recording) -> Result<()> {
    match (&settings.weak_acks, recording.weak_writer(), &recording.blind_to_acks) {
        (WeakAcks::Refuse, Some((client, topic)), _) => bail!(
            "client {client} has written to {topic} with acks 0 or 1 in the last minute, and an election can drop such writes; set acks=all, or accept the loss with --allow-record-loss"
        ),
        (WeakAcks::Refuse, _, Some(instance)) => bail!(
            "proxy {instance} is too old to show its clients' acks, and an election can drop writes with acks 0 or 1; upgrade it, or accept the risk with --allow-record-loss"
        ),
        _ => Ok(()),
    }
}

async fn put_back(admin: &mut Admin, moves: &[Move], saved: &Saved, tell: fn(&str)) -> Result<()> {
    let left_alone = admin.restore(moves).await?;
    left_alone.iter().take(LEFT_ALONE_SHOWN).for_each(|line| tell(line));
    tell(&format!(
        "Restored the leader and the replica order of {}.",
        counted(moves.len() - left_alone.len(), "partition")
    ));
    saved.remove()
}
