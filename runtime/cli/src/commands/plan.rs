//! `tenon plan`

use anyhow::Result;
use clap::Args;

use crate::arguments::SessionArguments;
use crate::inputs::{Missing, views};
use crate::opened::Opened;
use crate::probes;
use crate::report::{dot, placement, plan_json, structure, text};
use crate::session::Session;
use crate::step::Step;

#[derive(Args)]
pub struct PlanArguments {
    /// Print JSON, with an entry for each layer
    #[arg(long)]
    json: bool,
    /// Print a Graphviz graph, coloured by backend
    #[arg(long, conflicts_with = "json")]
    dot: bool,
    #[command(flatten)]
    session: SessionArguments,
}

pub fn execute(arguments: &PlanArguments) -> Result<String> {
    let opened = Opened::for_session(&arguments.session)?;
    let session = Session::open(&opened, &arguments.session, Missing::Fill)?;
    let mut step = Step::after_prompt(&session)?;
    let plans = match &mut step {
        Some(step) => step.with(|session, inputs| session.plans_for(inputs))?,
        None => session.network.plans_for(&views(&session.inputs))?,
    };
    let results = if arguments.json {
        text::json(&plan_json::describe(&plans))
    } else if arguments.dot {
        dot::draw(&plans)
    } else {
        let mut sections = vec![placement::backends(&session.runtime, &plans)];
        sections.extend(placement::refusals(&plans));
        sections.extend(structure::tables(&plans));
        sections.join("\n")
    };
    probes::run(&session, step, &arguments.session.probes, &opened.sources)?
        .finish(results, arguments.json || arguments.dot)
}
