//! The scrape: every metric's name, help and labels.

use std::fmt;
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, prometheus_text, text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::registry::Registry;

use super::Sources;
use super::conclusions::Conclusions;
use super::otlp::SpanCounts;
use super::series::{Series, metric};
use crate::diagnose::{PauseCounters, PausedTimes};
use crate::event::{Blame, ClientName, OpenState, Role};
use crate::stats::Resolution;
use crate::stats::{PortUse, Refusal, RelayStats};
use crate::track::{ClientSnapshot, ClusterSnapshot, RoleSnapshot, Time};

#[derive(Clone, Copy)]
pub enum Format {
    OpenMetrics,
    /// Prometheus's older format. Its readers would take OpenMetrics' counters as untyped.
    Text,
}

impl Format {
    pub fn content_type(self) -> &'static str {
        match self {
            Self::OpenMetrics => "application/openmetrics-text; version=1.0.0; charset=utf-8",
            Self::Text => prometheus_text::CONTENT_TYPE,
        }
    }
}

pub fn render(sources: &Sources, format: Format, out: &mut impl fmt::Write) -> fmt::Result {
    let now = sources.now();
    let clients = sources.pipeline.tracker.client_snapshots(now);
    let is_live = |name: &ClientName| clients.binary_search_by(|client| client.name.cmp(name)).is_ok();
    let paused = sources.pipeline.diagnosis.lock().paused_times(is_live);
    let conclusions = Conclusions::of(&sources.pipeline.diagnosis.lock());
    let scrape = Scrape {
        clients,
        paused,
        conclusions,
        cluster: sources.pipeline.tracker.cluster_snapshot(now),
        uptime_seconds: now.since(Time::ZERO).as_secs_f64(),
        relay: sources.stats.clone(),
        spans: sources.spans.get().cloned(),
    };
    write("leaderlens", scrape, format, out)
}

pub fn write(prefix: &str, scrape: impl Collector, format: Format, out: &mut impl fmt::Write) -> fmt::Result {
    let mut registry = Registry::with_prefix(prefix);
    registry.register_collector(Box::new(scrape));
    match format {
        Format::OpenMetrics => text::encode(out, &registry),
        Format::Text => prometheus_text::encode(out, &registry),
    }
}

struct Scrape {
    clients: Vec<ClientSnapshot>,
    paused: PausedTimes,
    conclusions: Conclusions,
    cluster: ClusterSnapshot,
    uptime_seconds: f64,
    relay: Arc<RelayStats>,
    spans: Option<Arc<SpanCounts>>,
}

impl fmt::Debug for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Scrape")
    }
}

impl Collector for Scrape {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        self.errors(&mut out)?;
        self.stalls(&mut out)?;
        self.pauses(&mut out)?;
        self.causes(&mut out)?;
        self.traffic(&mut out)?;
        self.cluster(&mut out)?;
        self.conclusions.encode(&mut out)?;
        self.spans.iter().try_for_each(|spans| spans.encode(&mut out))?;
        self.proxy(&mut out)
    }
}

impl Scrape {
    fn per_client(
        &self,
        out: &mut DescriptorEncoder<'_>,
        kind: MetricType,
        name: &str,
        help: &str,
        write: impl Fn(&mut Series<'_, '_>, &ClientSnapshot) -> fmt::Result,
    ) -> fmt::Result {
        metric(out, kind, name, help, |all| {
            self.clients.iter().try_for_each(|client| {
                let scope = [("client_id", &*client.name.client_id), ("client_host", &*client.name.client_host)];
                all.within(&scope, |series| write(series, client))
            })
        })
    }

    fn per_role(
        &self,
        out: &mut DescriptorEncoder<'_>,
        kind: MetricType,
        name: &str,
        help: &str,
        write: impl Fn(&mut Series<'_, '_>, &RoleSnapshot) -> fmt::Result,
    ) -> fmt::Result {
        self.per_client(out, kind, name, help, |series, client| {
            client
                .roles
                .iter()
                .try_for_each(|role| series.within(&[("role", role.role.label())], |series| write(series, role)))
        })
    }

    fn per_role_paused(
        &self,
        out: &mut DescriptorEncoder<'_>,
        kind: MetricType,
        name: &str,
        help: &str,
        write: impl Fn(&mut Series<'_, '_>, &RoleSnapshot, &PauseCounters) -> fmt::Result,
    ) -> fmt::Result {
        let none = PauseCounters::default();
        self.per_client(out, kind, name, help, |series, client| {
            client.roles.iter().try_for_each(|role| {
                let paused = self.paused.get(&(client.name.clone(), role.role)).unwrap_or(&none);
                series.within(&[("role", role.role.label())], |series| write(series, role, paused))
            })
        })
    }

    fn errors(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        self.per_client(
            out,
            Counter,
            "partition_errors",
            "Partition entries that a response gave an error.",
            |series, client| {
                client.partition_errors.iter().try_for_each(|row| {
                    let labels = row.labels_as_text();
                    series.count(&Vec::from_iter(labels.iter().map(|(name, value)| (*name, &**value))), row.count)
                })
            },
        )?;
        self.per_client(
            out,
            Counter,
            "client_errors",
            "Errors of a client: for a partition, a topic or a whole response.",
            |series, client| {
                client
                    .errors
                    .iter()
                    .try_for_each(|(api, error, count)| series.count(&[("api", api), ("error", error)], *count))
            },
        )
    }

    fn stalls(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        self.per_role(
            out,
            MetricType::Histogram,
            "stall_duration_seconds",
            "How long a client could not use a partition.",
            |series, role| {
                role.figures
                    .durations
                    .iter()
                    .filter(|(cause, durations)| (role.used && cause.is_common()) || durations.count() > 0)
                    .try_for_each(|(cause, durations)| {
                        series.histogram(&[("cause", cause.label())], &durations, Resolution::Fine)
                    })
            },
        )?;
        self.per_role(
            out,
            MetricType::Histogram,
            "retry_overhead_seconds",
            "A recovered stall's duration less the client's baseline.",
            |series, role| {
                role.figures
                    .overheads
                    .iter()
                    .filter(|(cause, overheads)| {
                        role.used && role.role == Role::Produce && (cause.is_common() || overheads.count() > 0)
                    })
                    .try_for_each(|(cause, overheads)| {
                        series.histogram(&[("cause", cause.label())], &overheads, Resolution::Fine)
                    })
            },
        )?;
        self.per_role_paused(
            out,
            Counter,
            "client_stalled_seconds",
            "The union of a client's stalls and waits.",
            |series, _, paused| series.put(&[], (paused.stalled_nanos / 1000) as f64 / 1e6),
        )?;
        self.per_role_paused(
            out,
            Counter,
            "client_blamed_seconds",
            "A client's paused time by whose time it was.",
            |series, _, paused| {
                let mut blame = Blame::default();
                paused.charged_nanos.iter().for_each(|(reason, nanos)| blame.add(reason.party(), *nanos));
                [("cluster", blame.cluster), ("client", blame.client), ("unknown", blame.unknown)]
                    .into_iter()
                    .try_for_each(|(party, millis)| series.put(&[("blame", party)], (millis * 1000.0).round() / 1e6))
            },
        )?;
        self.per_role(
            out,
            Counter,
            "stalls",
            "Finished stalls, including those that are only an upper bound.",
            |series, role| {
                role.figures.counts.iter().try_for_each(|((cause, outcome, evidence), count)| {
                    series.count(
                        &[("cause", cause.label()), ("outcome", outcome.label()), ("evidence", evidence.label())],
                        *count,
                    )
                })
            },
        )?;
        self.per_role(out, Counter, "records_delayed", "Records that waited in a stall.", |series, role| {
            if role.role == Role::Produce { series.count(&[], role.figures.records_delayed) } else { Ok(()) }
        })?;
        self.per_role(out, Gauge, "open_stalls", "Stalls and waits that have not ended.", |series, role| {
            OpenState::ALL
                .iter()
                .zip(role.open)
                .try_for_each(|(state, (count, _))| series.count(&[("state", state.label())], count))
        })?;
        self.per_role(
            out,
            Gauge,
            "oldest_stall_seconds",
            "The age of the oldest open stall or wait.",
            |series, role| {
                OpenState::ALL
                    .iter()
                    .zip(role.open)
                    .try_for_each(|(state, (_, age))| series.put(&[("state", state.label())], age.as_secs_f64()))
            },
        )
    }

    fn pauses(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        self.per_role(
            out,
            Counter,
            "waits",
            "Finished waits on a coordinator, a topic or a login.",
            |series, role| {
                role.figures.waits.iter().try_for_each(|((resource, cause, outcome), count)| {
                    series.count(
                        &[("resource", resource.label()), ("cause", cause.label()), ("outcome", outcome.label())],
                        *count,
                    )
                })
            },
        )?;
        self.per_role_paused(
            out,
            Counter,
            "pauses",
            "Finished pauses. Each is a union of overlapping stalls and waits.",
            |series, _, paused| {
                paused
                    .outcomes
                    .iter()
                    .try_for_each(|(outcome, count)| series.count(&[("outcome", outcome.label())], *count))
            },
        )?;
        self.per_role_paused(
            out,
            MetricType::Histogram,
            "pause_duration_seconds",
            "How long a client was paused.",
            |series, role, PauseCounters { durations, .. }| {
                if role.used || durations.count() > 0 {
                    series.histogram(&[], durations, Resolution::Fine)
                } else {
                    Ok(())
                }
            },
        )?;
        self.per_role(
            out,
            Gauge,
            "open_pause_seconds",
            "How long a client that is not merely idle has been paused.",
            |series, role| series.put(&[], role.paused_for.as_secs_f64()),
        )?;
        self.per_role(
            out,
            Counter,
            "records_unacknowledged",
            "Records that were sent, never acknowledged and not sent again.",
            |series, role| {
                if role.role == Role::Produce { series.count(&[], role.figures.records_unacknowledged) } else { Ok(()) }
            },
        )
    }

    fn causes(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        metric(
            out,
            Counter,
            "client_paused_seconds",
            "A client's paused time by who could have shortened it, and why.",
            |series| {
                self.paused.iter().try_for_each(|((client, role), time)| {
                    let scope = [
                        ("client_id", &*client.client_id),
                        ("client_host", &*client.client_host),
                        ("role", role.label()),
                    ];
                    time.charged_nanos.iter().try_for_each(|(reason, nanos)| {
                        series.put(
                            &[&scope[..], &[("party", reason.party().label()), ("reason", reason.label())]].concat(),
                            (nanos / 1000) as f64 / 1e6,
                        )
                    })
                })
            },
        )
    }

    fn traffic(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        type Field = fn(&crate::track::Traffic) -> u64;
        let counters: [(&str, &str, Field); 3] = [
            ("requests", "Requests that a client sent to a broker.", |traffic| traffic.requests),
            ("request_bytes", "Bytes of those requests.", |traffic| traffic.request_bytes),
            ("response_bytes", "Bytes of their responses.", |traffic| traffic.response_bytes),
        ];
        for (name, help, field) in counters {
            self.per_client(out, Counter, name, help, |series, client| {
                client.traffic.iter().try_for_each(|((broker, api), traffic)| {
                    series.count(&[("broker", broker), ("api", api)], field(traffic))
                })
            })?;
        }
        self.per_client(
            out,
            MetricType::Histogram,
            "request_duration_seconds",
            "From a request's first byte to its response's last.",
            |series, client| {
                client.traffic.iter().try_for_each(|((broker, api), traffic)| {
                    series.histogram(&[("broker", broker), ("api", api)], &traffic.latency, Resolution::Coarse)
                })
            },
        )?;
        self.per_client(
            out,
            Counter,
            "retries",
            "Requests that carried a stalled partition again.",
            |series, client| series.count(&[], client.retries),
        )?;
        self.per_client(out, Gauge, "client_info", "The library that a client says it uses.", |series, client| {
            client.software.iter().try_for_each(|(name, version)| {
                series.count(&[("software_name", name), ("software_version", version)], 1)
            })
        })
    }

    fn cluster(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let cluster = &self.cluster;
        metric(
            out,
            Counter,
            "leader_changes_observed",
            "Leader changes seen here. Across sidecars take max, not sum.",
            |series| {
                cluster.leader_changes.iter().try_for_each(|(topic, count)| series.count(&[("topic", topic)], *count))
            },
        )?;
        for (name, help, count) in [
            ("known_partitions", "Partitions that clients have asked about.", cluster.partitions),
            ("leaderless_partitions", "Known partitions that were last seen with no leader.", cluster.leaderless),
            (
                "under_replicated_partitions",
                "Known partitions that were last seen with a replica out of sync.",
                cluster.under_replicated,
            ),
        ] {
            metric(out, Gauge, name, help, |series| series.count(&[], count))?;
        }
        type Field = fn(&crate::track::BrokerSnapshot) -> u64;
        let gauges: [(&str, &str, Field); 3] = [
            (
                "broker_up",
                "1 if Metadata lists the broker and no dial to it has failed since it last answered one.",
                |broker| broker.usable.into(),
            ),
            ("broker_leaders", "Known partitions that the broker leads.", |broker| broker.leads),
            ("broker_bypassed", "1 if the broker advertises an address that does not lead to the proxy.", |broker| {
                broker.bypassed.into()
            }),
        ];
        gauges.into_iter().try_for_each(|(name, help, field)| {
            metric(out, Gauge, name, help, |series| {
                cluster
                    .brokers
                    .iter()
                    .try_for_each(|broker| series.count(&[("broker", &broker.id.to_string())], field(broker)))
            })
        })
    }

    fn proxy(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let (cluster, relay) = (&self.cluster, &self.relay);
        for (kind, name, help, counts) in [
            (
                Counter,
                "unobserved_frames",
                "Frames that were relayed without being understood.",
                &cluster.unobserved_frames,
            ),
            (
                Gauge,
                "unobserved_connections",
                "Open connections that are relayed without being understood.",
                &cluster.unobserved_connections,
            ),
        ] {
            metric(out, kind, name, help, |series| {
                counts.iter().try_for_each(|(reason, count)| series.count(&[("reason", reason.label())], *count))
            })?;
        }
        metric(out, Counter, "connections_refused", "Connections that the proxy itself ended.", |series| {
            Refusal::ALL
                .iter()
                .zip(&relay.refused)
                .try_for_each(|(reason, count)| series.count(&[("reason", reason.label())], count.get()))
        })?;
        for (kind, name, help, value) in [
            (Counter, "connections_accepted", "Client connections accepted.", relay.accepted.get()),
            (Gauge, "open_connections", "Client connections that are open.", relay.open.get()),
            (Counter, "copied_bytes", "Bytes relayed through user space.", relay.bytes_copied.get()),
            (Counter, "spliced_bytes", "Bytes relayed inside the kernel.", relay.bytes_spliced.get()),
            (Gauge, "held_bytes", "Memory that holds bytes until they can be patched.", relay.bytes_held.get()),
            (Counter, "observer_faults", "Panics while observing. Relaying went on.", cluster.observer_faults),
            (Counter, "dropped_events", "Events that a full queue or a failing disk lost.", cluster.dropped_events),
        ] {
            metric(out, kind, name, help, |series| series.count(&[], value))?;
        }
        metric(out, Gauge, "broker_ports", "The rewriting route's ports, by whom they lead to.", |series| {
            PortUse::ALL
                .iter()
                .zip(&relay.broker_ports)
                .try_for_each(|(state, count)| series.count(&[("state", state.label())], count.get()))
        })?;
        metric(out, Gauge, "uptime_seconds", "How long ago every counter began at zero.", |series| {
            series.put(&[], self.uptime_seconds)
        })?;
        metric(out, Gauge, "build_info", "The release that is running.", |series| {
            series.count(&[("version", env!("CARGO_PKG_VERSION"))], 1)
        })
    }
}
