//! A window of time shows that time alone, whoever is asked and whatever came later.

use serde_json::{Value, json};

use super::origin;
use crate::diagnose::view::Overview;
use crate::diagnose::{Diagnosis, Filter, Thresholds};
use crate::event::{Event, Timestamp};
use crate::sim::{Sim, ZERO_MS};

const EPISODES: i64 = 5;
const EPISODE_MS: i64 = 40_000;

/// In each episode the client meets a move or a crash, 2 s in, and is served until the end.
fn history(random: &mut fastrand::Rng) -> Vec<Event> {
    let (sim, mut leader) = (Sim::new(), 1);
    for episode in 0..EPISODES {
        let (successor, epoch) = (leader % 3 + 1, episode as i32 + 1);
        sim.at(episode * EPISODE_MS);
        let [mut old, mut new] = [leader, successor].map(|broker| sim.connect("c", broker));
        old.metadata(&[(leader, epoch)]);
        super::faults::is_served(&sim, &mut old, sim.ms() + 2000);
        let (batch, is_crash) = (sim.batch(), random.bool());
        old.produce(batch);
        if is_crash {
            old.broker_closes();
            sim.dial(leader, false);
            sim.wait(random.i64(7000..12_000));
            new.metadata_without(leader, &[(successor, epoch + 1)]);
        } else {
            old.refuse_with_hint(successor, epoch + 1);
            sim.wait(random.i64(50..4000));
        }
        new.succeed(batch, 10);
        sim.wait(1000);
        sim.dial(leader, true);
        new.metadata(&[(successor, epoch + 1)]);
        while sim.ms() < (episode + 1) * EPISODE_MS - 1000 {
            new.succeed(sim.batch(), 10);
            sim.wait(990);
        }
        leader = successor;
    }
    sim.events()
}

fn read(events: &[Event], scope: &Filter) -> Diagnosis {
    let mut diagnosis = Diagnosis::new(Thresholds::default(), scope.clone());
    events.iter().for_each(|event| diagnosis.feed(&origin("pod"), event));
    diagnosis.conclude();
    diagnosis
}

/// What was measured. A running proxy may have learned since what kind of fault it was.
fn figures(Overview { summary, clients, pauses, partitions, brokers, .. }: &Overview) -> Value {
    json!({
        "counts": [summary.stalls, summary.leader_changes, summary.open_stalls as u64, summary.incidents],
        "errors": summary.errors,
        "pauses": Vec::from_iter(pauses.items.iter().map(|pause| (pause.pause_id, pause.start, pause.end, pause.duration_ms))),
        "paused": Vec::from_iter(clients.items.iter().filter(|it| it.paused.pauses > 0).map(|it| (&it.key, it.paused.paused_ms))),
        "leaders": Vec::from_iter(partitions.items.iter().map(|it| (it.leader, it.leader_changes, &it.leaders))),
        "brokers": Vec::from_iter(brokers.items.iter().map(|it| (it.leaders, &it.outages, &it.leaders_over_time))),
    })
}

#[test]
fn a_report_and_a_running_proxy_agree_on_any_window_and_what_comes_later_changes_nothing() {
    for seed in 0..4 {
        let mut random = fastrand::Rng::with_seed(seed);
        let events = history(&mut random);
        let running = read(&events, &Filter::default());
        for _ in 0..12 {
            let end = random.i64(1..EPISODES) * EPISODE_MS + [3500, 6500, 20_000, 38_000][random.usize(..4)];
            let (since, until) = (Timestamp(ZERO_MS + random.i64(0..end)), Timestamp(ZERO_MS + end));
            let window = Filter { since: Some(since), until: Some(until), ..Filter::default() };
            let report = read(&events, &window).view(&window, 100).overview();
            let later = events.iter().position(|event| event.time > until + std::time::Duration::from_secs(1));
            let shorter = read(&events[..later.map_or(events.len(), |index| index + 1)], &window);
            assert_eq!(json!(shorter.view(&window, 100).overview()), json!(report), "seed {seed}: {window:?}");
            let answer = running.view(&window, 100).overview();
            assert_eq!(figures(&answer), figures(&report), "seed {seed}: {window:?}");
            for Overview { faults, findings, partitions, summary, .. } in [report, answer] {
                assert!(
                    faults
                        .items
                        .iter()
                        .all(|it| it.start <= until && it.end.is_none_or(|end| (since..=until).contains(&end)))
                );
                assert!(findings.items.iter().all(|it| it.raised <= until && it.cleared.is_none_or(|at| at <= until)));
                assert!(partitions.items.iter().flat_map(|it| &it.leaders).all(|(at, _)| (since..=until).contains(at)));
                assert!(summary.first >= Some(since) && summary.now <= until);
            }
        }
    }
}

#[test]
fn a_calm_window_between_two_faults_holds_nothing_of_either() {
    let events = history(&mut fastrand::Rng::with_seed(1));
    let [since, until] = [25_000, 38_000].map(|ms| Some(Timestamp(ZERO_MS + 2 * EPISODE_MS + ms)));
    let window = Filter { since, until, ..Filter::default() };
    for diagnosis in [read(&events, &window), read(&events, &Filter::default())] {
        let Overview { summary, faults, findings, incidents, pauses, brokers, .. } =
            diagnosis.view(&window, 100).overview();
        assert_eq!(summary.verdict, "No app paused.");
        assert_eq!([faults.total, findings.total, incidents.total, pauses.total], [0; 4]);
        assert!(summary.leader_changes == 0 && brokers.items.iter().all(|it| it.listed && it.outages.is_empty()));
    }
}
