// The parts of /api/v1/overview that the page reads. Only the type checker uses this file.

type Page<T> = { total: number; items: T[] };
type Counts = Record<string, number>;
type Blame = { cluster: number; client: number; unknown: number };
type Percentiles = { p50: number; p99: number; max: number };
type PhaseName = "detect" | "no_leader" | "discover" | "backoff" | "retry";
type Child = Node | string | false | null | undefined;
/** The stretch of time that the charts show, in milliseconds since the epoch. */
type Stretch = { from: number; to: number };

interface Summary {
  health: "stalled" | "trouble" | "blind" | "calm" | "waiting";
  verdict: string;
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
  cleared: string | null;
  client_id?: string;
  topic: string | null;
  evidence: string;
  next_step: string;
}

interface Client {
  client_id: string;
  client_host: string;
  instance: string;
  software: string | null;
  stalled_ms: number;
  blame_ms: Blame;
  stalls: number;
  open_stalls: number;
  oldest_open_stall_ms: number | null;
  longest_gap_ms: number | null;
  baseline_ms: number | null;
  overhead_ms: Percentiles | null;
  errors: Counts;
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
  brokers: number[];
  partitions: Page<[string, number]>;
  clients: Client[];
}

interface Partition {
  topic: string;
  partition: number | null;
  stalled_ms: number;
  open_stalls: number;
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

interface Stall {
  run_id: string;
  stall_id: number;
  incident_id: number | null;
  state: "suspected" | "confirmed" | null;
  start: string;
  client_id: string;
  role: string;
  topic: string;
  partition: number;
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
  blame_ms: Blame;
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
  witness: { verdict: string } | null;
}
