fn main() {
    // Macros embed these folders, but cannot tell cargo about a file that is added to one.
    println!("cargo:rerun-if-changed=src/api/page");
    println!("cargo:rerun-if-changed=src/health/catalog");
    println!("cargo:rerun-if-changed=migrations");
}
