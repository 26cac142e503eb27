fn main() {
    // A macro embeds this folder, but cannot tell cargo about a file that is added to it.
    println!("cargo:rerun-if-changed=src/api/page");
}
