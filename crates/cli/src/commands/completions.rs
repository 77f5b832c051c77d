//! `mwa completions`: tab completion for a shell.

use clap::CommandFactory;

use crate::{Cli, exit::Exit, options::Shared, output};

/// Print tab completions for a shell
///
/// For example, in ~/.bashrc: source <(mwa completions bash)
#[derive(clap::Args)]
pub struct Args {
    shell: clap_complete::Shell,
}

pub async fn run(args: Args, _: &Shared) -> anyhow::Result<Exit> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "mwa", &mut script);
    output::text(String::from_utf8(script)?)?;
    Ok(Exit::Success)
}
