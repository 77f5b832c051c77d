fn main() -> std::process::ExitCode {
    mwa_cli::main()
}
