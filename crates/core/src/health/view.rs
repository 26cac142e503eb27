//! Typed views of the few fields of a built-in kind that readiness depends on.
//!
//! They borrow from the JSON, since they are read for every pod at every watch event. A field that is
//! absent has its zero value, as in Go. A field of another type is an error. The test checks every name
//! against k8s-openapi.

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::Error as _;
use serde_json::{Error, Result, Value};

pub(super) fn spec<'a, T: Deserialize<'a> + Default>(object: &'a Value) -> Result<T> {
    read(object, "spec")
}

pub(super) fn status<'a, T: Deserialize<'a> + Default>(object: &'a Value) -> Result<T> {
    read(object, "status")
}

fn read<'a, T: Deserialize<'a> + Default>(object: &'a Value, field: &str) -> Result<T> {
    match &object[field] {
        Value::Null => Ok(T::default()),
        fields @ Value::Object(_) => T::deserialize(fields),
        // serde would fill a struct from a list, by position.
        _ => Err(Error::custom(format!("its {field} is not an object"))),
    }
}

/// A pod's phase, without the cost of reading its containers. `Unknown` if it cannot be read.
pub(super) fn pod_phase(pod: &Value) -> PodPhase {
    status::<PodPhaseStatus>(pod).unwrap_or_default().phase
}

/// `spec.replicas`, which defaults to 1 in every kind that has it.
pub(super) fn wanted_replicas(object: &Value) -> Result<u32> {
    Ok(spec::<ReplicasSpec>(object)?.replicas.unwrap_or(1))
}

/// Gives each struct the attributes that all views share.
macro_rules! views {
    ($($view:item)*) => {$(
        #[derive(Clone, Default, Deserialize)]
        #[cfg_attr(test, derive(serde::Serialize))]
        #[serde(default, rename_all = "camelCase")]
        $view
    )*};
}

views! {
    struct ReplicasSpec {
        replicas: Option<u32>,
    }

    pub(super) struct DeploymentSpec {
        pub paused: bool,
        pub progress_deadline_seconds: u32,
    }

    pub(super) struct DeploymentStatus {
        pub observed_generation: i64,
        pub replicas: u32,
        pub updated_replicas: u32,
        pub available_replicas: u32,
    }

    /// The counts of an Argo Rollout, which has taken their names from a Deployment.
    pub(super) struct RolloutCounts {
        pub replicas: u32,
        pub updated_replicas: u32,
        pub available_replicas: u32,
    }

    pub(super) struct StatefulSetSpec<'a> {
        pub min_ready_seconds: u32,
        pub pod_management_policy: &'a str,
        pub ordinals: Ordinals,
        pub update_strategy: StatefulSetUpdateStrategy<'a>,
    }

    pub(super) struct Ordinals {
        pub start: u32,
    }

    pub(super) struct StatefulSetUpdateStrategy<'a> {
        pub r#type: &'a str,
        pub rolling_update: RollingUpdate,
    }

    pub(super) struct RollingUpdate {
        pub partition: u32,
    }

    pub(super) struct StatefulSetStatus<'a> {
        pub observed_generation: i64,
        pub replicas: u32,
        pub updated_replicas: u32,
        pub ready_replicas: u32,
        pub available_replicas: u32,
        pub current_revision: &'a str,
        pub update_revision: &'a str,
    }

    pub(super) struct DaemonSetSpec<'a> {
        #[serde(borrow)]
        pub update_strategy: DaemonSetUpdateStrategy<'a>,
    }

    pub(super) struct DaemonSetUpdateStrategy<'a> {
        pub r#type: &'a str,
    }

    pub(super) struct DaemonSetStatus {
        pub observed_generation: i64,
        pub desired_number_scheduled: u32,
        pub current_number_scheduled: u32,
        pub updated_number_scheduled: u32,
        pub number_available: u32,
    }

    /// Also the status of a ReplicationController.
    pub(super) struct ReplicaSetStatus {
        pub observed_generation: i64,
        pub replicas: u32,
        pub available_replicas: u32,
    }

    pub(super) struct JobSpec {
        pub suspend: bool,
        pub active_deadline_seconds: Option<i64>,
    }

    pub(super) struct JobStatus {
        pub active: u32,
        pub succeeded: u32,
        pub failed: u32,
        pub start_time: Option<Timestamp>,
    }

    struct PodPhaseStatus {
        phase: PodPhase,
    }

    pub(super) struct PodStatus<'a> {
        pub phase: PodPhase,
        pub reason: Option<&'a str>,
        pub init_container_statuses: Vec<ContainerStatus<'a>>,
        pub container_statuses: Vec<ContainerStatus<'a>>,
    }

    #[derive(Copy)]
    pub(super) struct ContainerStatus<'a> {
        pub name: &'a str,
        pub image: &'a str,
        #[serde(rename = "containerID")]
        pub container_id: Option<&'a str>,
        pub ready: bool,
        pub restart_count: u32,
        pub state: ContainerState<'a>,
        pub last_state: ContainerState<'a>,
    }

    #[derive(Copy)]
    pub(super) struct ContainerState<'a> {
        #[serde(borrow)]
        pub waiting: Option<Waiting<'a>>,
        pub running: Option<Running>,
        pub terminated: Option<Terminated<'a>>,
    }

    #[derive(Copy)]
    pub(super) struct Waiting<'a> {
        pub reason: &'a str,
        pub message: &'a str,
    }

    #[derive(Copy)]
    pub(super) struct Running {
        pub started_at: Option<Timestamp>,
    }

    #[derive(Copy)]
    pub(super) struct Terminated<'a> {
        pub exit_code: Option<i64>,
        pub reason: Option<&'a str>,
        pub message: &'a str,
        pub started_at: Option<Timestamp>,
        pub finished_at: Option<Timestamp>,
    }

    pub(super) struct ServiceSpec<'a> {
        pub r#type: &'a str,
    }

    pub(super) struct ServiceStatus<'a> {
        #[serde(borrow)]
        pub load_balancer: LoadBalancerStatus<'a>,
    }

    pub(super) struct LoadBalancerStatus<'a> {
        #[serde(borrow)]
        pub ingress: Vec<LoadBalancerIngress<'a>>,
    }

    pub(super) struct LoadBalancerIngress<'a> {
        pub ip: Option<&'a str>,
        pub hostname: &'a str,
    }

    pub(super) struct PersistentVolumeClaimSpec<'a> {
        pub volume_name: &'a str,
    }

    /// The status of a Namespace, a PersistentVolume or a PersistentVolumeClaim.
    pub(super) struct PhaseStatus<'a> {
        pub phase: &'a str,
    }

    pub(super) struct VolumeAttachmentSpec<'a> {
        pub attacher: &'a str,
        pub node_name: &'a str,
    }

    pub(super) struct VolumeAttachmentStatus {
        pub attached: bool,
    }
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(serde::Serialize))]
pub(super) enum PodPhase {
    Pending,
    Running,
    Succeeded,
    Failed,
    #[default]
    #[serde(other)]
    Unknown,
}

impl<'a> PodStatus<'a> {
    /// A status that does not fit its type reads as phase `Unknown`, with no containers.
    pub fn of(pod: &'a Value) -> Self {
        status(pod).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::{
        apps::v1 as apps, batch::v1 as batch, core::v1 as core, storage::v1 as storage,
    };
    use serde::Serialize;
    use serde::de::DeserializeOwned;
    use serde_json::json;

    use super::*;
    use crate::testing::yaml;

    /// A value for every field of every view, none of them zero.
    fn sample() -> Value {
        let time = "'2030-01-01T00:00:00Z'";
        let state = format!(
            "{{waiting: {{reason: a, message: a}}, running: {{startedAt: {time}}},
              terminated: {{exitCode: 1, reason: a, message: a, startedAt: {time}, finishedAt: {time}}}}}"
        );
        let container = format!(
            "{{name: a, image: a, containerID: a, ready: true, restartCount: 1, state: {state}, lastState: {state}}}"
        );
        yaml(&format!(
            "{{replicas: 1, paused: true, progressDeadlineSeconds: 1, minReadySeconds: 1,
              podManagementPolicy: a, ordinals: {{start: 1}}, updateStrategy: {{type: a, rollingUpdate: {{partition: 1}}}},
              observedGeneration: 1, updatedReplicas: 1, readyReplicas: 1, availableReplicas: 1,
              currentRevision: a, updateRevision: a,
              desiredNumberScheduled: 1, currentNumberScheduled: 1, updatedNumberScheduled: 1, numberAvailable: 1,
              suspend: true, activeDeadlineSeconds: 1, active: 1, succeeded: 1, failed: 1, startTime: {time},
              phase: Running, reason: a, initContainerStatuses: [{container}], containerStatuses: [{container}],
              type: a, loadBalancer: {{ingress: [{{ip: a, hostname: a}}]}},
              volumeName: a, attacher: a, nodeName: a, source: {{}}, attached: true}}"
        ))
    }

    /// The sample, less the fields that `Upstream` does not have.
    fn known_to<Upstream: DeserializeOwned + Serialize>() -> Value {
        json!(serde_json::from_value::<Upstream>(sample()).unwrap())
    }

    #[track_caller]
    fn assert_reads_every_field<'a, View: Deserialize<'a> + Serialize>(upstream: &'a Value) {
        fn is_filled_from(view: &Value, upstream: &Value) -> bool {
            match view {
                Value::Null => false,
                Value::Object(fields) => {
                    fields.iter().all(|(name, field)| is_filled_from(field, &upstream[name]))
                }
                Value::Array(_) => is_filled_from(&view[0], &upstream[0]),
                _ => view == upstream,
            }
        }
        let view = json!(View::deserialize(upstream).unwrap());
        assert!(is_filled_from(&view, upstream), "{view} has a field that is not in {upstream}");
    }

    #[test]
    fn every_field_of_a_view_has_the_name_and_type_that_kubernetes_gives_it() {
        assert_reads_every_field::<ReplicasSpec>(&known_to::<apps::DeploymentSpec>());
        assert_reads_every_field::<DeploymentSpec>(&known_to::<apps::DeploymentSpec>());
        assert_reads_every_field::<DeploymentStatus>(&known_to::<apps::DeploymentStatus>());
        assert_reads_every_field::<RolloutCounts>(&known_to::<apps::DeploymentStatus>());
        assert_reads_every_field::<StatefulSetSpec>(&known_to::<apps::StatefulSetSpec>());
        assert_reads_every_field::<StatefulSetStatus>(&known_to::<apps::StatefulSetStatus>());
        assert_reads_every_field::<DaemonSetSpec>(&known_to::<apps::DaemonSetSpec>());
        assert_reads_every_field::<DaemonSetStatus>(&known_to::<apps::DaemonSetStatus>());
        assert_reads_every_field::<ReplicaSetStatus>(&known_to::<apps::ReplicaSetStatus>());
        assert_reads_every_field::<ReplicaSetStatus>(
            &known_to::<core::ReplicationControllerStatus>(),
        );
        assert_reads_every_field::<JobSpec>(&known_to::<batch::JobSpec>());
        assert_reads_every_field::<JobStatus>(&known_to::<batch::JobStatus>());
        assert_reads_every_field::<PodStatus>(&known_to::<core::PodStatus>());
        assert_reads_every_field::<PodPhaseStatus>(&known_to::<core::PodStatus>());
        assert_reads_every_field::<ServiceSpec>(&known_to::<core::ServiceSpec>());
        assert_reads_every_field::<ServiceStatus>(&known_to::<core::ServiceStatus>());
        assert_reads_every_field::<PersistentVolumeClaimSpec>(&known_to::<
            core::PersistentVolumeClaimSpec,
        >());
        assert_reads_every_field::<PhaseStatus>(&known_to::<core::NamespaceStatus>());
        assert_reads_every_field::<PhaseStatus>(&known_to::<core::PersistentVolumeStatus>());
        assert_reads_every_field::<PhaseStatus>(&known_to::<core::PersistentVolumeClaimStatus>());
        assert_reads_every_field::<VolumeAttachmentSpec>(
            &known_to::<storage::VolumeAttachmentSpec>(),
        );
        assert_reads_every_field::<VolumeAttachmentStatus>(&known_to::<
            storage::VolumeAttachmentStatus,
        >());
    }
}
