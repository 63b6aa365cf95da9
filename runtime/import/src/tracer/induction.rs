//! Finds the integers in a loop's body that are linear in the turn. They tell how many turns a
//! `while` loop takes, and which rows of a tensor the turns read.

use std::collections::HashMap;

use tenon_graph::layers::{BinaryFunction, Bounds, Comparison};
use tenon_graph::{DataType, Op, TensorId};

use super::Tracer;
use crate::Result;

/// How many layers deep an expression is followed. Counters and their tests take a few.
const MAX_DEPTH: usize = 8;

/// The integer `start + step * turn`.
#[derive(Clone, Copy)]
pub(super) struct Linear {
    pub start: i128,
    pub step: i128,
    /// The last turn in which neither it nor any term of it overflows.
    last_turn: i128,
}

/// The carried integers of one loop that each turn adds a constant to.
#[derive(Default)]
pub(super) struct Counters(HashMap<TensorId, Linear>);

impl Linear {
    fn new(start: i128, step: i128, data_type: DataType) -> Option<Self> {
        let range = data_type.integer_range().filter(|range| range.contains(&start))?;
        let end = if step < 0 { range.start() } else { range.end() };
        Some(Self { start, step, last_turn: (end - start).checked_div(step).unwrap_or(i128::MAX) })
    }

    /// `self + sign * other`.
    fn plus(self, sign: i128, other: Self) -> Self {
        Self {
            start: self.start + sign * other.start,
            step: self.step + sign * other.step,
            last_turn: self.last_turn.min(other.last_turn),
        }
    }

    fn within(self, data_type: DataType) -> Option<Self> {
        let last_turn = Self::new(self.start, self.step, data_type)?.last_turn.min(self.last_turn);
        Some(Self { last_turn, ..self })
    }

    pub fn at(self, turn: u64) -> Option<i64> {
        let turn = Some(i128::from(turn)).filter(|&turn| turn <= self.last_turn)?;
        (self.start + self.step * turn).try_into().ok()
    }

    /// The first turn in which it is below `least`, or `u64::MAX` if there is none.
    fn first_below(self, least: i128) -> Option<u64> {
        let turn = match self.step {
            _ if self.start < least => 0,
            // The terms whose difference this is may still overflow.
            0 => u64::MAX.into(),
            1.. => return None,
            step => (self.start - least) / -step + 1,
        };
        u64::try_from(turn).ok().filter(|_| turn <= self.last_turn)
    }
}

impl Counters {
    pub fn add(&mut self, id: TensorId, start: i64, step: i64, data_type: DataType) {
        self.0.extend(Linear::new(start.into(), step.into(), data_type).map(|it| (id, it)));
    }

    pub fn get(&self, id: TensorId) -> Option<Linear> {
        self.0.get(&id).copied()
    }
}

impl Tracer<'_> {
    /// The value of `id`, if it is a constant that holds one `Int32`, `Int64` or `Bool`.
    pub fn constant_integer(&mut self, id: TensorId) -> Result<Option<i64>> {
        let is_known = self.is_one_integer(id) && self.is_constant(id);
        is_known.then(|| self.read_i64(id)).transpose()
    }

    fn is_one_integer(&self, id: TensorId) -> bool {
        let info = self.info(id);
        matches!(info.data_type(), DataType::Int32 | DataType::Int64 | DataType::Bool)
            && info.element_count() == 1
            && info.quantization().is_none()
    }

    /// The constant that is added to the integer `current` to make `next`, if that is all.
    pub(super) fn increment(&mut self, current: TensorId, next: TensorId) -> Result<Option<i64>> {
        let mut alone = Counters::default();
        alone.add(current, 0, 1, self.data_type(current));
        let next = self.linear(next, &alone)?.filter(|next| next.step == 1);
        Ok(next.and_then(|next| next.at(0)))
    }

    pub(super) fn linear(&mut self, id: TensorId, counters: &Counters) -> Result<Option<Linear>> {
        self.linear_within(id, counters, MAX_DEPTH)
    }

    fn linear_within(
        &mut self,
        id: TensorId,
        counters: &Counters,
        depth: usize,
    ) -> Result<Option<Linear>> {
        let data_type = self.data_type(id);
        if !self.is_one_integer(id) || data_type == DataType::Bool || depth == 0 {
            return Ok(None);
        }
        if let Some(value) = self.constant_integer(id)? {
            return Ok(Linear::new(value.into(), 0, data_type));
        }
        let Some(layer) = self.producer(id).cloned() else { return Ok(counters.get(id)) };
        let sign = match (&layer.op, &layer.inputs[..]) {
            (Op::Reshape(_) | Op::Cast(_), &[x])
                if self.data_type(x).bits() <= data_type.bits() =>
            {
                return self.linear_within(x, counters, depth - 1);
            }
            (Op::Binary(it), _) if it.activation != Bounds::NONE => return Ok(None),
            (Op::Binary(it), _) if it.function == BinaryFunction::Add => 1,
            (Op::Binary(it), _) if it.function == BinaryFunction::Sub => -1,
            _ => return Ok(None),
        };
        let a = self.linear_within(layer.inputs[0], counters, depth - 1)?;
        let b = self.linear_within(layer.inputs[1], counters, depth - 1)?;
        Ok(a.zip(b).and_then(|(a, b)| a.plus(sign, b).within(data_type)))
    }

    /// The first turn in which `condition` is false, if the counters alone decide that. It is
    /// `u64::MAX` if there is none.
    pub(super) fn first_false(
        &mut self,
        condition: TensorId,
        counters: &Counters,
    ) -> Result<Option<u64>> {
        self.first_false_within(condition, counters, MAX_DEPTH)
    }

    fn first_false_within(
        &mut self,
        id: TensorId,
        counters: &Counters,
        depth: usize,
    ) -> Result<Option<u64>> {
        if self.data_type(id) != DataType::Bool || depth == 0 {
            return Ok(None);
        }
        if let Some(value) = self.constant_integer(id)? {
            return Ok(Some(if value == 0 { 0 } else { u64::MAX }));
        }
        let Some(layer) = self.producer(id).cloned() else { return Ok(None) };
        match (&layer.op, &layer.inputs[..]) {
            (Op::Reshape(_) | Op::Cast(_), &[x]) => self.first_false_within(x, counters, depth - 1),
            (Op::Binary(binary), &[a, b]) if binary.function == BinaryFunction::And => {
                let a = self.first_false_within(a, counters, depth - 1)?;
                let b = self.first_false_within(b, counters, depth - 1)?;
                Ok(a.zip(b).map(|(a, b)| a.min(b)))
            }
            (Op::Compare(compare), &[a, b]) => {
                let (larger, smaller, margin) = match compare.comparison {
                    Comparison::Less => (b, a, 1),
                    Comparison::LessOrEqual => (b, a, 0),
                    Comparison::Greater => (a, b, 1),
                    Comparison::GreaterOrEqual => (a, b, 0),
                    _ => return Ok(None),
                };
                let both = self.linear(larger, counters)?.zip(self.linear(smaller, counters)?);
                Ok(both.and_then(|(larger, smaller)| larger.plus(-1, smaller).first_below(margin)))
            }
            _ => Ok(None),
        }
    }
}
