//! A cluster whose node is a real kubelet with containerd, in QEMU under software emulation.
//!
//! With `restrict=on` the guest reaches five ports of loopback, and nothing else. Its own
//! addresses exist only inside the emulator.

use std::process::Command;

use reqwest::Method;
use serde_json::json;

use crate::debian;
use crate::disk::{self, GIT_HOST, NODE_ADDRESS, OIDC_PROVIDER, PRIVATE_REGISTRY, PUBLIC_REGISTRY};
use crate::harness::cluster::Cluster;
use crate::harness::eventually;
use crate::harness::https::GUEST_API_SERVER;
use crate::harness::process::{Folder, Process, free_port};
use crate::registry::Registries;

/// All but the first line is for speed: with the defaults, starting a pod takes five times as long.
const KERNEL_OPTIONS: &str = "root=/dev/nvme0n1 rootwait rw init=/init console=ttyS0 quiet panic=-1 \
    norandmaps transparent_hugepage=never init_on_alloc=0 mitigations=off apparmor=0 ipv6.disable=1 \
    highres=off psi=0 tsc=reliable";

pub struct RealNode {
    pub cluster: Cluster,
    pub registries: Registries,
    /// The port of loopback that the guest knows as `GIT_HOST`. A scenario may listen on it.
    pub git_port: u16,
    /// The same for `OIDC_PROVIDER`.
    pub provider_port: u16,
    qemu: Process,
    _folder: Folder,
}

impl RealNode {
    pub async fn boot() -> Self {
        let registries = Registries::start().await;
        // The first address of this range is the `kubernetes` Service, which pods are told of. A
        // kubelet refuses a loopback address, so the API server finds it by its name, `localhost`.
        let flags =
            "--service-cluster-ip-range=10.0.2.96/27 --kubelet-preferred-address-types=Hostname";
        let cluster = Cluster::without_node(flags).await;
        let (folder, kubelet_port, git_port) = (Folder::new(), free_port(), free_port());
        let provider_port = free_port();
        let hosts = [(GIT_HOST, git_port), (OIDC_PROVIDER, provider_port)];
        disk::build(&folder.join("disk.img"), &cluster, kubelet_port, registries.public_port);
        let mut qemu = qemu(&network(&cluster, &registries, kubelet_port, hosts));
        let qemu = Process::spawn(qemu.current_dir(folder.join("")), &folder.join("guest.log"));
        let mut node = Self { cluster, registries, git_port, provider_port, qemu, _folder: folder };
        node.await_ready().await;
        node.run_first_pod().await;
        node
    }

    async fn await_ready(&mut self) {
        let (api, path) = (self.cluster.api(), "/api/v1/nodes/localhost");
        eventually("the node", async || {
            self.qemu.assert_running();
            let node = api.get(path).await?;
            let mut conditions = node["status"]["conditions"].as_array()?.iter();
            conditions.any(|c| c["type"] == "Ready" && c["status"] == "True").then_some(())
        })
        .await;
        // The controller that would lift its taint is off, so that a slow guest is not given up.
        api.send(Method::PATCH, path, &json!({"spec": {"taints": null}})).await;
        let runc = json!({"metadata": {"name": "runc"}, "handler": "runc"});
        api.send(Method::POST, "/apis/node.k8s.io/v1/runtimeclasses", &runc).await;
    }

    /// Runs a first pod, so that no scenario waits for its two pulls and QEMU's code translation.
    async fn run_first_pod(&self) {
        let (api, pods) = (self.cluster.api(), "/api/v1/namespaces/default/pods");
        let container = json!({"name": "app", "image": "registry.test/app:1", "command": ["true"]});
        let spec = json!({"restartPolicy": "Never", "containers": [container]});
        api.send(Method::POST, pods, &json!({"metadata": {"name": "first"}, "spec": spec})).await;
        eventually("the first pod", async || {
            let pod = api.get(&format!("{pods}/first")).await?;
            (pod["status"]["phase"] == "Succeeded").then_some(())
        })
        .await;
    }
}

fn network(
    cluster: &Cluster,
    registries: &Registries,
    kubelet_port: u16,
    hosts: [(&str, u16); 2],
) -> String {
    let api_port = cluster.url.rsplit(':').next().unwrap().parse().unwrap();
    let mut network = format!(
        "user,id=net,restrict=on,ipv6=off,hostfwd=tcp:127.0.0.1:{kubelet_port}-{NODE_ADDRESS}:{kubelet_port}"
    );
    let busybox = debian::path("bin/busybox");
    let always = [
        (format!("{GUEST_API_SERVER}:443"), api_port),
        (format!("{PUBLIC_REGISTRY}:80"), registries.public_port),
        (format!("{PRIVATE_REGISTRY}:80"), registries.private_port),
    ];
    for (inside, port) in
        always.into_iter().chain(hosts.map(|(host, port)| (format!("{host}:80"), port)))
    {
        // `-tcp:` would be one connection for the guest's whole life; `-cmd:` runs for each.
        network += &format!(",guestfwd=tcp:{inside}-cmd:{} nc 127.0.0.1 {port}", busybox.display());
    }
    network
}

fn qemu(network: &str) -> Command {
    const MACHINE: &str = "-accel tcg -smp 1 -m 2048 -cpu qemu64,+rdrand -nodefaults -display none -no-reboot \
        -drive file=disk.img,format=raw,if=none,id=disk,cache=unsafe -device nvme,drive=disk,serial=disk \
        -device virtio-net-pci,netdev=net,romfile= -serial stdio";
    let mut qemu = debian::command(debian::path("usr/bin/qemu-system-x86_64"));
    qemu.env("QEMU_MODULE_DIR", debian::path("usr/lib/x86_64-linux-gnu/qemu"));
    qemu.args(MACHINE.split_whitespace()).args(["-netdev", network]);
    for firmware in ["usr/share/qemu", "usr/share/seabios"] {
        qemu.arg("-L").arg(debian::path(firmware));
    }
    qemu.arg("-kernel").arg(debian::entry("boot", "vmlinuz-"));
    qemu.arg("-append").arg(format!("{KERNEL_OPTIONS} tsc_early_khz={:.0}", 1000.0 * megahertz()));
    qemu
}

/// The guest reads this machine's time stamp counter, and would measure its rate wrongly.
fn megahertz() -> f64 {
    let info = std::fs::read_to_string("/proc/cpuinfo").unwrap();
    let line = info.lines().find(|line| line.starts_with("cpu MHz")).unwrap();
    line.rsplit(' ').next().unwrap().parse().unwrap()
}
