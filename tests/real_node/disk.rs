//! The guest's disk: the kubelet, containerd, and an `/init` that starts them.

use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::debian;
use crate::harness::cluster::{self, Cluster};
use crate::harness::https::GUEST_API_SERVER;
use crate::harness::tools::{self, run};
use crate::tree::Tree;

pub const NODE_ADDRESS: &str = "10.0.2.15";
pub const PUBLIC_REGISTRY: &str = "10.0.2.201";
pub const PRIVATE_REGISTRY: &str = "10.0.2.202";
pub const GIT_HOST: &str = "10.0.2.203";
pub const OIDC_PROVIDER: &str = "10.0.2.204";
/// A folder of the node that only root may write, as is a new disk.
pub const EMPTY_DISK: &str = "/disk";
/// A folder of the node that any pod may write.
pub const SCRATCH: &str = "/scratch";

/// In the order of loading. NVMe and ext4 are built in, so the guest needs no initramfs.
const MODULES: [&str; 10] = [
    "drivers/virtio/virtio_ring",
    "drivers/virtio/virtio",
    "drivers/virtio/virtio_pci_legacy_dev",
    "drivers/virtio/virtio_pci_modern_dev",
    "drivers/virtio/virtio_pci",
    "net/core/failover",
    "drivers/net/net_failover",
    "drivers/net/virtio_net",
    "fs/overlayfs/overlay",
    "drivers/net/veth",
];

/// There is no kube-proxy or masquerading. With `proxy_arp`, the emulator can answer a pod itself.
/// The Go settings spare the emulator work.
const INIT: &str = "#!/bin/sh
export PATH=/usr/bin:/bin GOGC=400 GODEBUG=asyncpreemptoff=1
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
mkdir /dev/pts /dev/shm
mount -t devpts devpts /dev/pts
mount -t tmpfs run /run
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount --make-rshared /
for module in /modules/*; do insmod $module; done
hostname localhost
ip link set lo up
ip link set eth0 up
ip addr add NODE_ADDRESS/24 dev eth0
echo 1 >/proc/sys/net/ipv4/conf/eth0/proxy_arp
containerd --log-level warn &
until [ -S /run/containerd/containerd.sock ]; do sleep 0.2; done
kubelet --config /etc/kubelet.json --kubeconfig /etc/kubeconfig --node-ip NODE_ADDRESS --housekeeping-interval 1m
";

/// crun starts a container sooner. `runtimeClassName: runc` gives the other wording of errors.
const CONTAINERD: &str = r#"version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "registry.test/pause:1"
disable_apparmor = true
registry.config_path = "/etc/containerd/hosts"
containerd.default_runtime_name = "crun"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes]
crun = { runtime_type = "io.containerd.runc.v2", options = { BinaryName = "crun" } }
runc = { runtime_type = "io.containerd.runc.v2" }
"#;

pub fn build(image: &Path, cluster: &Cluster, kubelet_port: u16, registry_port: u16) {
    let tree = Tree::with_busybox();
    add_programs(&tree);
    add_settings(&tree, cluster, kubelet_port, registry_port);
    for folder in ["proc", "sys", "dev", "run", "var/log", EMPTY_DISK] {
        tree.folder(folder, 0o755);
    }
    tree.folder(SCRATCH, 0o777);
    tree.link("/run", "var/run");
    let mut mkfs = Command::new("/sbin/mkfs.ext4");
    run(mkfs.args(["-q", "-O", "^has_journal", "-d"]).arg(tree.root()).arg(image).arg("4G"))
        .unwrap();
}

fn add_programs(tree: &Tree) {
    tree.install(&tools::folder().join("kubelet"), "usr/bin/kubelet");
    tree.install(&debian::path("usr/sbin/runc"), "usr/bin/runc");
    for program in ["usr/bin/containerd", "usr/bin/containerd-shim-runc-v2", "usr/bin/crun"] {
        tree.install(&debian::path(program), program);
    }
    for plugin in ["ptp", "host-local", "loopback"] {
        let source = debian::path(&format!("usr/lib/cni/{plugin}"));
        tree.install(&source, &format!("usr/lib/cni/{plugin}"));
    }
    tree.link("/usr/lib/cni", "opt/cni/bin");
    let modules = debian::entry("lib/modules", "").join("kernel");
    for (place, module) in MODULES.iter().enumerate() {
        tree.copy(&modules.join(format!("{module}.ko")), &format!("modules/{place}.ko"));
    }
}

fn add_settings(tree: &Tree, cluster: &Cluster, kubelet_port: u16, registry_port: u16) {
    tree.write("init", &INIT.replace("NODE_ADDRESS", NODE_ADDRESS));
    tree.write("etc/passwd", "root:x:0:0::/:/bin/sh\n");
    tree.write("etc/resolv.conf", "");
    tree.write("etc/machine-id", &format!("{:032}\n", 1));
    let hosts = format!(
        "127.0.0.1 localhost down.test\n{PUBLIC_REGISTRY} registry.test\n{PRIVATE_REGISTRY} private.test\n"
    );
    tree.write("etc/hosts", &hosts);

    tree.write("etc/containerd/config.toml", CONTAINERD);
    let on_host = format!("127.0.0.1:{registry_port}");
    let mirrors = [
        ("registry.test", "registry.test"),
        ("private.test", "private.test"),
        (&on_host, "registry.test"),
    ];
    for (name, host) in mirrors {
        let plain_http = format!("server = \"http://{host}\"\n[host.\"http://{host}\"]\n");
        tree.write(&format!("etc/containerd/hosts/{name}/hosts.toml"), &plain_http);
    }
    let ipam =
        json!({"type": "host-local", "subnet": "10.88.0.0/16", "routes": [{"dst": "10.0.2.0/24"}]});
    let network =
        json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": ipam}]});
    tree.write("etc/cni/net.d/10-pods.conflist", &network.to_string());

    let server = format!("https://{GUEST_API_SERVER}");
    tree.write("etc/kubeconfig", &cluster::kubeconfig(&server, &json!({"token": cluster.token})));
    let kubelet = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "port": kubelet_port,
        "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
        "authorization": {"mode": "AlwaysAllow"},
        "cgroupDriver": "cgroupfs",
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "makeIPTablesUtilChains": false,
        // Nothing answers there, but without this setting every pod gets warning events.
        "clusterDNS": [NODE_ADDRESS],
    });
    tree.write("etc/kubelet.json", &kubelet.to_string());
}
