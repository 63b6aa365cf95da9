//! Runs a rolled loop: its body once for each turn, and the host's work between the turns.

use std::time::Instant;

use tenon_graph::{DataType, Limit, Shape, TensorInfo};
use tenon_import::{Carried, Count, LoopControl, ScanInput, ScanOutput, Update};

use super::Run;
use super::traces::LoopPlan;
use crate::{Error, Result};

impl Run<'_> {
    pub fn repeat(&mut self, plan: &LoopPlan) -> Result<()> {
        let control = &plan.control;
        let count = match control.count {
            Count::Fixed(count) => count,
            Count::Data(value) => integer(self.values.get(value)?.bytes()).try_into().unwrap_or(0),
        };
        for scan in &control.scan_outputs {
            let known_turns = if control.turns.is_none() { count } else { 0 };
            let known_turns = known_turns.try_into().unwrap_or(usize::MAX);
            let size = scan.info.byte_size().saturating_mul(known_turns);
            let stack = self.values.allocate(&stacked(&scan.info, 0), size)?;
            self.values.insert(scan.whole, stack);
        }
        let (mut turn, start) = (0, Instant::now());
        while turn < count && self.goes_on(control)? {
            self.context.stop.check_loop(start)?;
            // A caller who asks for the stages gets a sample, since it takes a copy of their inputs.
            let unwatched = self.watched.take_if(|_| turn > 0 && !turn.is_power_of_two());
            self.turn(plan, turn)?;
            self.watched = self.watched.take().or(unwatched);
            turn += 1;
        }
        for &Carried { current, result, .. } in &control.carried {
            let buffer = self.values.remove(current)?;
            self.values.insert(result, buffer);
        }
        control.locals.clone().for_each(|value| self.values.forget(value));
        if let Some(value) = control.turns {
            let mut buffer = self.values.renew(value, &TensorInfo::new(DataType::Int64, []))?;
            buffer.bytes_mut().copy_from_slice(&turn.to_ne_bytes());
            self.values.insert(value, buffer);
        }
        Ok(())
    }

    fn goes_on(&self, control: &LoopControl) -> Result<bool> {
        control.condition.map_or(Ok(true), |value| Ok(self.values.get(value)?.bytes() != [0]))
    }

    fn turn(&mut self, plan: &LoopPlan, turn: u64) -> Result<()> {
        let LoopPlan { prologue, body, control, turn_work } = plan;
        let name = &*control.name;
        self.context.stop.check()?;
        (self.turns, self.turns_work) =
            (self.turns + 1, self.turns_work.saturating_add(*turn_work));
        let offender = format_args!("a run up to turn {turn} of the loop `{name}`");
        self.limits.check(Limit::RunWork, self.turns_work, offender)?;
        if control.known_turns().is_none() {
            self.data_turns += 1;
            let offender = format_args!("a run whose data has not ended the loop `{name}`");
            self.limits.check(Limit::DataIterations, self.data_turns, offender)?;
        }
        if turn == 0 {
            prologue.iter().try_for_each(|stage| self.run_keeping(stage))?;
        }
        control.scan_inputs.iter().try_for_each(|scan| self.read_row(name, scan, turn))?;
        let number = self.turns;
        body.iter().try_for_each(|event| self.take(event, number))?;
        let mut stacked_bytes = 0;
        for scan in &control.scan_outputs {
            stacked_bytes += self.append_row(name, scan, turn, stacked_bytes)?;
        }
        control.carried.iter().try_for_each(|carried| self.carry(name, carried))
    }

    fn read_row(&mut self, name: &str, scan: &ScanInput, turn: u64) -> Result<()> {
        let mut row = self.values.renew(scan.row, &scan.info)?;
        let whole = self.bind(scan.whole)?;
        let (info, index) = (whole.info(), scan.step.saturating_mul(turn as i64));
        let size = info.shape()[scan.axis];
        let index = position(name, scan.start.saturating_add(index), size)?;
        let length = byte_size(info, scan.axis + 1);
        if length > 0 {
            let blocks = whole.bytes()?.chunks_exact(size * length);
            for (to, block) in row.bytes_mut().chunks_exact_mut(length).zip(blocks) {
                to.copy_from_slice(&block[index * length..][..length]);
            }
        }
        self.values.insert(scan.row, row);
        Ok(())
    }

    /// Gives the scan output's new size. `beside` is the size of the loop's earlier scan outputs.
    fn append_row(
        &mut self,
        name: &str,
        scan: &ScanOutput,
        turn: u64,
        beside: usize,
    ) -> Result<usize> {
        let (info, mut stack) = (stacked(&scan.info, turn + 1), self.values.remove(scan.whole)?);
        let (start, size) = (stack.bytes().len(), info.byte_size());
        self.limits.check_tensor(&info, name)?;
        let offender = format_args!("holding the scan outputs of the loop `{name}`");
        self.limits.check(Limit::TotalBytes, beside + size, offender)?;
        self.values.grow(&mut stack, info)?;
        stack.bytes_mut()[start..].copy_from_slice(self.values.get(scan.row)?.bytes());
        self.values.insert(scan.whole, stack);
        Ok(size)
    }

    fn carry(&mut self, name: &str, carried: &Carried) -> Result<()> {
        let mut buffer = self.values.remove(carried.current)?;
        match carried.update {
            Update::Swap => {
                let next = self.values.remove(carried.result)?;
                self.values.insert(carried.result, std::mem::replace(&mut buffer, next));
            }
            Update::Add(increment) => {
                let sum = integer(buffer.bytes()).wrapping_add(increment);
                match buffer.bytes_mut() {
                    bytes @ [_, _, _, _] => bytes.copy_from_slice(&(sum as i32).to_ne_bytes()),
                    bytes => bytes.copy_from_slice(&sum.to_ne_bytes()),
                }
            }
            Update::Scatter { indices, updates } => {
                let (indices, updates) = (self.values.get(indices)?, self.values.get(updates)?);
                let depth = indices.info().shape().last().copied().unwrap_or(0);
                let width = byte_size(indices.info(), indices.info().rank());
                let length = byte_size(buffer.info(), depth);
                for (place, update) in updates.bytes().chunks_exact(length.max(1)).enumerate() {
                    let coordinates = indices.bytes()[place * depth * width..].chunks_exact(width);
                    let mut row = 0;
                    for (index, &size) in coordinates.zip(&buffer.info().shape()[..depth]) {
                        row = row * size + position(name, integer(index), size)?;
                    }
                    buffer.bytes_mut()[row * length..][..length].copy_from_slice(update);
                }
            }
        }
        self.values.insert(carried.current, buffer);
        Ok(())
    }
}

/// One `Int32` or `Int64`.
fn integer(bytes: &[u8]) -> i64 {
    match bytes.len() {
        4 => bytemuck::pod_read_unaligned::<i32>(bytes).into(),
        _ => bytemuck::pod_read_unaligned(bytes),
    }
}

/// The bytes of a slice that has the axes from `first_axis` on.
fn byte_size(info: &TensorInfo, first_axis: usize) -> usize {
    info.data_type().size_of(info.shape()[first_axis..].iter().product())
}

fn stacked(row: &TensorInfo, turns: u64) -> TensorInfo {
    let mut shape = Shape::from_slice(row.shape());
    shape.insert(0, turns.try_into().unwrap_or(usize::MAX));
    row.with_shape(shape)
}

/// Where `index` points along an axis of `size`. A negative index counts from the end.
fn position(name: &str, index: i64, size: usize) -> Result<usize> {
    let from_start = if index < 0 { index + size as i64 } else { index };
    usize::try_from(from_start).ok().filter(|&position| position < size).ok_or_else(|| {
        Error::Model(tenon_import::Error::Invalid(format!(
            "the loop `{name}` uses the index {index}, which is out of range for an axis of size {size}"
        )))
    })
}
