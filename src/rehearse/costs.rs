//! What each fault cost each app. The stopwatch gives the pause, and the script knows when the cluster was ready.

use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::ledger::Ledger;
use super::scene::Fault;
use super::script::Act;
use crate::diagnose::{Diagnosis, Filter};
use crate::event::{Charge, Reason, RecordsAtRisk, Risk, Timestamp, labels};
use crate::text::generated_ids::app_of;

/// An app that has been served again goes through all its partitions within this time.
const SAME_END_MS: f64 = 1000.0;

labels!(
    /// Whether it lost records besides those that were counted.
    Uncounted {
        None = "none",
        Unknown = "unknown",
        Some = "some",
    }
);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Cost {
    pub fault: Fault,
    pub app: String,
    /// The longest, and how much of it came after the cluster was ready.
    pub pause_ms: f64,
    pub own_ms: f64,
    pub recovered: bool,
    pub records_written_twice: u64,
    pub records_given_up: u64,
    pub uncounted_losses: Uncounted,
    pub advice: Option<String>,
    pub advised_settings: Vec<String>,
    /// The same in `--baseline`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before: Option<Box<Cost>>,
}

pub fn of(acts: &[Act], diagnosis: &Diagnosis, ledger: &Ledger, risks: &[RecordsAtRisk]) -> Vec<Cost> {
    let (everything, damage) = (Filter::default(), ledger.damage());
    let view = diagnosis.view(&everything, usize::MAX);
    let (pauses, clients) = (view.pauses().items, view.clients().items);
    let cost = |index: usize, act: &Act, app: &String| {
        let overlaps = |start: Timestamp, millis: f64| start < act.end && start.0 + millis as i64 > act.start.0;
        let its = pauses.iter().filter(|pause| pause.app == *app && overlaps(pause.start, pause.duration_ms));
        let longest = its.max_by(|a, b| a.duration_ms.total_cmp(&b.duration_ms));
        let (seen, unseen) = (longest.map(|pause| (pause.start, pause.duration_ms)), unseen_wait(act, app));
        let end = |(start, millis): Waited| start.0 as f64 + millis;
        let waited = unseen.filter(|unseen| seen.is_none_or(|seen| end(seen) + SAME_END_MS < end(*unseen))).or(seen);
        let charges = waited.map(|waited| charges(waited, act)).unwrap_or_default();
        let advice = longest.and_then(|pause| view.advice(&(pause.key.clone(), pause.role), &charges));
        let damage = damage.get(&(index, Rc::from(app.as_str()))).copied().unwrap_or_default();
        let risks =
            risks.iter().filter(|it| app_of(&it.client.client_id) == *app && overlaps(it.start, it.duration_ms));
        let uncounted = risks.map(|at_risk| match at_risk.risk {
            Risk::Expired => Uncounted::Some,
            Risk::Unaccounted => Uncounted::Unknown,
            Risk::WrittenTwice => Uncounted::None,
        });
        // An election can drop what only the old leader had, and an app that is stuck may yet send its records again.
        let has_weak_acks = clients.iter().any(|it| it.app == *app && it.delivery.acks.is_some_and(|acks| acks >= 0));
        let recovered = !act.stuck.contains(app);
        let is_unknown = damage.uncounted > 0 || has_weak_acks || !recovered;
        Cost {
            fault: act.fault,
            app: app.clone(),
            pause_ms: waited.map_or(0.0, |(_, millis)| millis),
            own_ms: charges
                .iter()
                .filter(|charge| charge.reason != Reason::LeaderDown)
                .fold(0.0, |sum, charge| sum + charge.ms)
                .round(),
            recovered,
            records_written_twice: damage.written_twice,
            records_given_up: if recovered { damage.given_up } else { 0 },
            uncounted_losses: uncounted.fold(if is_unknown { Uncounted::Unknown } else { Uncounted::None }, Ord::max),
            advised_settings: advice.as_ref().map(|advice| advice.settings.clone()).unwrap_or_default(),
            advice: advice.map(|advice| advice.words),
            before: None,
        }
    };
    acts.iter()
        .enumerate()
        .flat_map(|(index, act)| act.apps.iter().map(move |app| (index, act, app)))
        .map(|(index, act, app)| cost(index, act, app))
        .collect()
}

/// From when, and for how many milliseconds.
type Waited = (Timestamp, f64);

/// Neither a refused dial nor a dropped packet is seen. So an app that had no request out when its broker went may show no
/// pause at all, and is timed from then until it is served again.
fn unseen_wait(act: &Act, app: &str) -> Option<Waited> {
    let until = act.came_back.get(app).copied().or(act.stuck.contains(app).then_some(act.end));
    until.filter(|_| act.fault.hides_attempts()).map(|until| (act.start, (until.0 - act.start.0) as f64))
}

fn charges((start, millis): Waited, act: &Act) -> Vec<Charge> {
    let replaced = ((act.replaced.0 - start.0) as f64).clamp(0.0, millis);
    let own =
        if matches!(act.fault, Fault::Hang | Fault::BlackHole) { Reason::RequestTimeout } else { Reason::Backoff };
    let charge =
        |(reason, ms): (Reason, f64)| Charge { ms, party: reason.party(), reason, broker: None, fault_id: None };
    [(Reason::LeaderDown, replaced), (own, millis - replaced)]
        .into_iter()
        .filter(|(_, ms)| *ms > 0.0)
        .map(charge)
        .collect()
}
