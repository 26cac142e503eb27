//! Debian's QEMU, kernel, container runtime, registry and PgBouncer, unpacked into a cache and not installed.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::harness::tools::{self, run};

const PACKAGES: [&str; 14] = [
    "busybox-static",
    "containerd",
    "containernetworking-plugins",
    "crun",
    "docker-registry",
    "libc-ares2",
    "libevent-2.1-7",
    "libyajl2",
    "pgbouncer",
    "qemu-system-common",
    "qemu-system-data",
    "qemu-system-x86",
    "runc",
    "seabios",
];

/// A file of the unpacked packages.
pub fn path(file: &str) -> PathBuf {
    static ROOT: LazyLock<PathBuf> = LazyLock::new(|| {
        unpack().unwrap_or_else(|error| {
            panic!("the real node needs Debian 12 on x86-64, after `apt-get update`: {error}")
        })
    });
    ROOT.join(file)
}

/// A command that finds the unpacked libraries.
pub fn command(program: impl AsRef<Path>) -> Command {
    let libraries = ["usr/lib/x86_64-linux-gnu", "lib/x86_64-linux-gnu"].map(path);
    let mut command = Command::new(program.as_ref());
    command.env("LD_LIBRARY_PATH", std::env::join_paths(libraries).unwrap());
    command
}

fn unpack() -> Result<PathBuf, String> {
    let (cache, _lock) = tools::cache("real-node")?;
    let (root, done) = (cache.join("root"), cache.join("unpacked"));
    if std::fs::read_to_string(&done).is_ok_and(|packages| packages == PACKAGES.join(" ")) {
        return Ok(root);
    }
    eprintln!("Getting QEMU, a kernel and containerd with apt-get, into {}", root.display());
    let apt = |command: &str| {
        let mut words = command.split(' ');
        run(Command::new(words.next().unwrap()).args(words).env("LC_ALL", "C"))
    };
    let kernel = apt("apt-cache depends linux-image-cloud-amd64")?;
    let kernel = kernel.lines().filter_map(|line| line.trim().strip_prefix("Depends: "));
    // Those of QEMU's libraries that this machine lacks.
    let plan = apt("apt-get --simulate install --no-install-recommends qemu-system-x86")?;
    let libraries = plan.lines().filter_map(|line| line.strip_prefix("Inst ")?.split(' ').next());
    let libraries = libraries.filter(|name| name.starts_with("lib"));
    let packages: BTreeSet<&str> = PACKAGES.into_iter().chain(kernel).chain(libraries).collect();

    let downloads = tempfile::tempdir_in(&cache).unwrap();
    run(Command::new("apt-get").arg("download").args(packages).current_dir(&downloads))?;
    for package in std::fs::read_dir(&downloads).unwrap() {
        run(Command::new("dpkg").arg("-x").arg(package.unwrap().path()).arg(&root))?;
    }
    std::fs::write(done, PACKAGES.join(" ")).unwrap();
    Ok(root)
}

/// The only entry of one of the packages' folders whose name begins so.
pub fn entry(folder: &str, prefix: &str) -> PathBuf {
    let entries = std::fs::read_dir(path(folder)).unwrap().map(Result::unwrap);
    let mut fitting =
        entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    fitting.next().unwrap().path()
}
