fn main() -> std::process::ExitCode {
    landfall::run()
}
