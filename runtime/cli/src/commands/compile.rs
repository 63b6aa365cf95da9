//! `tenon compile`

use std::fs;

use anyhow::Result;

use crate::arguments::CompileArguments;
use crate::inputs::{self, Missing};
use crate::report::text::{bytes, visible};
use crate::session;

pub fn execute(arguments: &CompileArguments) -> Result<String> {
    let model = session::open_model(&arguments.model)?;
    let output = &arguments.output;
    session::ensure_is_not_model(output, &arguments.model)?;
    let inputs = inputs::gather(model.inputs(), &arguments.inputs, Missing::Fill)?;
    let runtime = session::runtime_builder(&arguments.runtime).compile_only(true).build()?;
    runtime.compile(model, &session::load_options(&arguments.steering, &inputs), output)?;
    let size = bytes(fs::metadata(output)?.len().try_into()?);
    Ok(format!("Wrote {} ({size})\n", visible(&output.to_string_lossy())))
}
