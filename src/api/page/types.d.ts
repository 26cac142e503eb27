// What the page reads of the API. Only the type check uses this file.

type State = "queued" | "running" | "awaiting_approval" | "succeeded" | "failed" | "cancelled";
type Child = Node | string | false | null | undefined;

interface Page<T> {
  items: T[];
  next: string | null;
}

interface Route {
  /** The parts of the path that the route leaves open. */
  parts: string[];
  query: URLSearchParams;
  /** Aborted when the user leaves the view. */
  signal: AbortSignal;
  /** Replaces the view with an error, or with the sign-in form. */
  fail: (error: unknown) => void;
}

interface ObjectRef {
  api_version: string;
  kind: string;
  namespace: string | null;
  name: string;
}

interface Failure {
  code: string;
  message: string;
}

interface Mistake {
  file: string;
  line: number | null;
  message: string;
}

interface Callback {
  name: string;
  event: string;
  state: "pending" | "delivered" | "failed";
  attempts: { time: string; status: number | null; error: string | null }[];
  next_attempt_at: string | null;
}

interface Revision {
  revision: number;
  job: string;
  action: string;
  restores_revision: number | null;
  state: State;
  verified: boolean;
  error: Failure | null;
  labels: Record<string, string>;
  created_by: string;
  created_at: string;
}

interface Job extends Omit<Revision, "job" | "revision"> {
  id: string;
  cluster: string;
  namespace: string;
  release: string | null;
  revision: number | null;
  phase: string | null;
  changed: boolean | null;
  exit_code: number | null;
  summary: Record<string, number>;
  warnings: string[];
  notes?: string | null;
  options: Record<string, unknown>;
  queued_behind: string | null;
  approval: { expires_at: string; approved_by: string | null } | null;
  rollback: { job: string | null; message: string } | null;
  rolls_back: string | null;
  retry_of: string | null;
  started_at: string | null;
  finished_at: string | null;
  callbacks?: Callback[];
}

interface Diagnosis {
  reason: string;
  message: string;
  pod: string | null;
  other_pods: string[];
  container: string | null;
  exit_code: number | null;
  events: string[];
  logs: string | null;
}

interface Resource extends ObjectRef {
  source: { file: string; line: number } | null;
  change: string | null;
  status: string;
  message: string;
  diagnosis: Diagnosis[];
}

interface JobEvent {
  kind: string;
  seq: number;
  time: string;
  message: string;
  job?: Job;
  resource?: Resource;
}

interface Release {
  cluster: string;
  namespace: string;
  name: string;
  revision: number;
  action: string;
  state: State;
  verified: boolean;
  updated_at: string;
}

interface ReleaseDetail extends Release {
  revisions: Revision[];
  resources: (ObjectRef & { since_revision: number })[];
}

interface Cluster {
  name: string;
  default_namespace: string;
  reachable: boolean;
}
