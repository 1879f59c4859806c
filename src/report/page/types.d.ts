// The parts of /api/v1/overview that the page reads. Only the type checker uses this file.

type Page<T> = { total: number; items: T[] };
type Counts = Record<string, number>;
type ClientKey = { client_id: string; client_host: string; instance: string };
type PhaseName = "detect" | "no_leader" | "discover" | "backoff" | "retry";
type Child = Node | string | false | null | undefined;
/** The stretch of time that the charts show, in milliseconds since the epoch. */
type Stretch = { from: number; to: number };
/** Something on a chart. `go` is the address that shows it in full. */
type Mark = Stretch & { weight: number; title: string; kind: string; content: Child[]; go: Record<string, string> };

interface Summary {
  health: "stalled" | "trouble" | "blind" | "calm" | "waiting";
  verdict: string;
  next_step: string | null;
  clock_skews: { instance: string; ahead_ms: number }[];
  fleet?: { sidecars: number; following: number; problems: string[]; missed_events: number };
  first: string | null;
  now: string;
  filter: { since: string | null; until: string | null };
  forgotten_until: string | null;
  instances: string[];
  routes: string[];
  clients: number;
  stalls: number;
  errors: Counts;
  leader_changes: number;
}

interface Finding {
  kind: string;
  raised: string;
  cleared: string | null;
  client_id?: string;
  topic: string | null;
  evidence: string;
  next_step: string;
}

interface Client extends ClientKey {
  app: string;
  pauses: number;
  paused_ms: number;
  longest_pause_ms: number | null;
  open_pause_ms: number | null;
  longest_gap_ms: number | null;
  charged_ms: Counts;
  records_unacknowledged: number;
  delivery: Delivery;
}

interface Delivery {
  records_maybe_twice: number | null;
  records_maybe_dropped: boolean | null;
}

interface App {
  app: string;
  clients: number;
  worst: Client;
}

interface Charge {
  ms: number;
  party: string;
  reason: string;
  fault_id: number | null;
}

interface Pause extends ClientKey {
  pause_id: number;
  kind: "stop" | "slowdown";
  longest_wait_ms: number;
  app: string;
  role: string;
  start: string;
  duration_ms: number;
  state: "suspected" | "confirmed" | null;
  stalls: number;
  records_unacknowledged: number;
  charges: Charge[];
  story: string;
  advice: string | null;
}

interface Fault {
  fault_id: number;
  kind: string;
  broker: number | null;
  start: string;
  end: string | null;
  evidence: string;
  basis: string[];
  next_step: string;
  cost_ms: number;
}

interface FaultCost {
  faults: number;
  median_pause_ms: number | null;
  mean_charged_ms: Counts;
  median_overhead_ms: number | null;
}

interface Comparison {
  app: string;
  kind: string;
  before: FaultCost;
  after: FaultCost;
  change: string;
}

interface Incident {
  incident_id: number;
  start: string;
  end: string;
  ongoing: boolean;
  kind: string | null;
  kinds: string[];
  story: string;
  next_step: string;
  faults: Fault[];
  brokers: number[];
  partitions: Page<[string, number]>;
  clients: Client[];
}

interface Partition {
  topic: string;
  partition: number | null;
  longest_stall_ms: number | null;
  stall_times: [string, number][];
  clients: { client_id: string }[];
  leaders: [string, number | null][];
  error_times: [string, string, number][];
}

interface Broker {
  broker: number;
  listed: boolean;
  reachable: boolean;
  leaders: number;
  preferred: number;
  outages: [string, string | null][];
  leaders_over_time: [string, number][];
}

interface Step {
  at_ms: number;
  step: string;
  broker?: number;
  error?: string;
}

interface Stall extends ClientKey {
  run_id: string;
  stall_id: number;
  incident_id: number | null;
  state: "suspected" | "confirmed" | null;
  start: string;
  role: string;
  topic: string | null;
  partition: number | null;
  resource?: string;
  name?: string;
  from_broker: number | null;
  from_address: string | null;
  to_broker: number | null;
  cause: string;
  error: string | null;
  outcome: string;
  evidence: "retry" | "batch_age" | "gap";
  bound: "exact" | "lower" | "upper" | "estimate";
  failed_attempts: number;
  records_delayed: number | null;
  duration_ms: number;
  baseline_ms: number | null;
  overhead_ms: number | null;
  phases_ms: Record<PhaseName, number>;
  blame_ms: Counts;
  steps: Step[];
}

interface Overview {
  summary: Summary;
  findings: Page<Finding>;
  incidents: Page<Incident>;
  clients: Page<Client>;
  partitions: Page<Partition>;
  brokers: Page<Broker>;
  stalls: Page<Stall>;
  waits: Page<Stall>;
  pauses: Page<Pause>;
  faults: Page<Fault>;
  apps: Page<App>;
  comparison?: Comparison[];
  witness: { verdict: string } | null;
}
