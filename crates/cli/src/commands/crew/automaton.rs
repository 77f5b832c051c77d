//! `mwa crew automaton`: verifies and draws the life cycle of a member.

use anyhow::Result;
use itertools::Itertools;
use mwa_crew::automaton::{LIFE_CYCLE, State, Step};
use serde_json::json;

use crate::{
    exit::Exit,
    options::Shared,
    output::{self, Line, Tone, word},
};

/// Verify and draw the table that drives the supervisor
#[derive(clap::Args)]
pub struct Args {
    /// Print only a Mermaid state diagram
    #[arg(long)]
    mermaid: bool,
}

pub async fn run(args: Args, shared: &Shared) -> Result<Exit> {
    let checks = LIFE_CYCLE.verify();
    let states = || LIFE_CYCLE.rows.iter().map(|&(state, _)| state);
    let all =
        states().cartesian_product(Step::ALL).map(|(from, step)| (from, step, from.after(step)));
    let legal = all.clone().filter(|&(_, _, to)| to != State::Illegal);
    if shared.json {
        let table = all.map(|(from, step, to)| json!({"from": from, "step": step, "to": to}));
        output::json(&json!({
            "start": LIFE_CYCLE.start,
            "accepting": LIFE_CYCLE.accepting,
            "transitions": table.collect_vec(),
            "checks": checks,
        }))?;
    } else if args.mermaid {
        output::text(format!("stateDiagram-v2\n  [*] --> {}", word(LIFE_CYCLE.start)))?;
        for (from, step, to) in legal {
            output::line(format!("  {} --> {}: {}", word(from), word(to), word(step)))?;
        }
        for state in LIFE_CYCLE.accepting {
            output::line(format!("  {} --> [*]", word(state)))?;
        }
    } else {
        let label =
            |state: State| if state.is_at_rest() { word(state) + " *" } else { word(state) };
        for (from, step, to) in legal {
            Line::new(Tone::Name, format!("{:>14} ", label(from)))
                .plain(format!("──{:─<10}▶ ", word(step)))
                .then(Tone::Name, label(to))
                .print()?;
        }
        let start = word(LIFE_CYCLE.start);
        output::text(format!(
            "\nA member begins {start}, and a run may end at a *. Any other step is illegal.\n"
        ))?;
        checks.iter().try_for_each(super::run::print_check)?;
    }
    Ok(if checks.iter().all(|check| check.passed) { Exit::Success } else { Exit::Findings })
}
