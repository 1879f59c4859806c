// The parts of /api/v1/overview that the page reads. Only the type checker uses this file.

type Page<T> = { total: number; items: T[] };
type Counts = Record<string, number>;
type ClientKey = { client_id: string; client_host: string; instance: string };
type ErrorCounts = { not_leader: number; leader_not_available: number; other_errors: number };
type Retries = ErrorCounts & { usual_latency_ms: number | null; overhead_ms: { p50: number; max: number } | null };
type ErrorRow = ClientKey & ErrorCounts & { topic: string; partition: number | null; overhead_ms: { max: number } | null };
type ErrorTime = [time: string, error: string, count: number];
type PhaseName = "detect" | "no_leader" | "discover" | "backoff" | "retry";
type Child = Node | string | false | null | undefined;
/** The stretch of time that the charts show, in milliseconds since the epoch. */
type Stretch = { from: number; to: number };
/** Something on a chart. `go` is the address that shows it in full. */
type Mark = Stretch & { weight: number; title: string; kind: string; content: Child[]; label?: string; go: Record<string, string> };

interface Summary {
  health: "stalled" | "trouble" | "blind" | "calm" | "waiting";
  verdict: string;
  loss: string | null;
  basis: string | null;
  next_step: string | null;
  notes: { label: string; text: string }[];
  fleet?: { sidecars: number; problems: string[] };
  first: string | null;
  now: string;
  filter: { since: string | null; until: string | null };
  forgotten_until: string | null;
  instances: string[];
}

interface Client extends ClientKey, Retries {
  app: string;
  encrypted: boolean;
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

interface App extends Retries {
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
  bound: Stall["bound"];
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
  cause: string;
  cost_ms: number;
  worst_client_ms: number;
  apps: { app: string; paused_ms: number }[];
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

interface Partition {
  topic: string;
  partition: number | null;
  longest_stall_ms: number | null;
  stall_times: [string, number][];
  clients: (ClientKey & { error_times: ErrorTime[] })[];
  leaders: [string, number | null][];
  error_times: ErrorTime[];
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
  /** Null where a saved report cannot count them under its filters. */
  errors: Page<ErrorRow> | null;
  clients: Page<Client>;
  partitions: Page<Partition>;
  brokers: Page<Broker>;
  stalls: Page<Stall>;
  waits: Page<Stall>;
  pauses: Page<Pause>;
  faults: Page<Fault>;
  apps: Page<App>;
  comparison?: Comparison[];
}
