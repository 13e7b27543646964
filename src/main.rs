//! The `oms-engine` command.

/// Rust's runtime puts `/dev/null` in the place of a closed standard output, so every write would seem to succeed, and
/// `consume` would commit what nobody got. This runs before it, and takes the place with a descriptor that cannot write.
#[used]
#[unsafe(link_section = ".init_array")]
static KEEP_OUTPUT_CLOSED: extern "C" fn() = keep_output_closed;

extern "C" fn keep_output_closed() {
    // SAFETY: the path is a C string, and no other thread exists yet that could take or use the descriptor.
    unsafe {
        if libc::fcntl(libc::STDOUT_FILENO, libc::F_GETFD) == -1 {
            // If standard input is closed too, it gets the first descriptor, and may keep it.
            libc::dup2(libc::open(c"/dev/null".as_ptr(), libc::O_RDONLY), libc::STDOUT_FILENO);
        }
    }
}

fn main() -> std::process::ExitCode {
    oms_engine::cli::main()
}
