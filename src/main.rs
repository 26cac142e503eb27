use mimalloc::{MiMalloc, option_set, sys};

/// Objects are trees of small allocations, on which the system's allocator is slow.
#[global_allocator]
static ALLOCATOR: MiMalloc = MiMalloc;

fn main() -> std::process::ExitCode {
    return_freed_memory_soon();
    landfall::run()
}

/// By default the allocator keeps it for four seconds, in which a job can free several copies of
/// its bundle. No budget counts those.
fn return_freed_memory_soon() {
    const AT_ONCE_FROM_KIB: std::ffi::c_long = 512;
    const OTHERWISE_AFTER_MS: std::ffi::c_long = 100;
    option_set(sys::mi_option_arena_purge_immediate_size, AT_ONCE_FROM_KIB);
    option_set(sys::mi_option_purge_delay, OTHERWISE_AFTER_MS);
    option_set(sys::mi_option_arena_purge_mult, 1);
}
