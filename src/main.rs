fn main() -> std::process::ExitCode {
    leaderlens::main()
}
