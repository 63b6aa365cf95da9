//! Rolls a loop: traces its body once, for the host to run in every turn.
//!
//! The body is traced with new inputs in place of the carried tensors. That fails if a shape or a
//! branch needs the value of one, or if one comes back in another shape. The caller then traces the
//! loop turn by turn. A failed attempt leaves only layers that nothing reads.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tenon_graph::layers::ScatterFunction;
use tenon_graph::{DataType, Layer, Limit, Op, TensorId, TensorInfo};

use super::induction::Counters;
use super::{Scope, Tracer};
use crate::budget::Effort;
use crate::{
    Carried, Count, Error, Loop, LoopControl, Result, ScanInput, ScanOutput, Step, Update,
};

/// A loop that is known to take no more turns than this is unrolled, so that its turns can fuse.
const SHORT: u64 = 16;

/// A loop as it stands before a turn.
pub(crate) struct Header {
    pub count: Count<TensorId>,
    /// Whether the turn takes place.
    pub condition: TensorId,
    /// Each carried tensor, and whether anything reads it after the loop.
    pub carried: Vec<(TensorId, bool)>,
}

/// What one turn gives.
pub(crate) struct Turn {
    /// Whether another turn follows.
    pub condition: TensorId,
    pub carried: Vec<TensorId>,
    /// Its part of each scan output.
    pub rows: Vec<TensorId>,
}

/// What a rolled loop gives.
pub(crate) struct Rolled {
    /// Where the header said that nothing reads it, only a tensor's type and shape are right.
    pub carried: Vec<TensorId>,
    /// The scan outputs, with the turns along their first axis.
    pub stacks: Vec<TensorId>,
}

/// Traces one turn, which begins with these carried tensors.
type TraceTurn<'t> = dyn FnMut(&mut Tracer<'_>, &[TensorId]) -> Result<Turn> + 't;

/// A carried tensor that changes from turn to turn.
#[derive(Clone, Copy)]
struct Variable {
    /// Its position in the header, or `None` for the condition.
    position: Option<usize>,
    first: TensorId,
    /// The input that stands for it in the body.
    current: TensorId,
    next: TensorId,
    is_read_after: bool,
    /// What each turn adds to it, if it is a counter.
    increment: Option<i64>,
}

/// A body that can be rolled. Its scope is still open.
struct Body {
    variables: Vec<Variable>,
    rows: Vec<TensorId>,
    counters: Counters,
    /// The number of turns, if it does not depend on data.
    turns: Option<u64>,
    /// The carried tensors after the loop, as far as they are known beforehand.
    results: Vec<TensorId>,
}

impl Tracer<'_> {
    /// Rolls the loop of the node with this index and name. Gives `None` if the loop is to be traced
    /// turn by turn.
    pub fn roll(
        &mut self,
        node: usize,
        name: &Arc<str>,
        header: &Header,
        trace: &mut TraceTurn<'_>,
    ) -> Result<Option<Rolled>> {
        let has_count = match header.count {
            Count::Fixed(count) => count > 1,
            Count::Data(count) => self.is_one(count, DataType::Int64),
        };
        if !self.evaluator.rolls_loops()
            || !has_count
            || !self.is_one(header.condition, DataType::Bool)
            || self.constant_integer(header.condition)? == Some(0)
        {
            return Ok(None);
        }
        let depth = self.scopes.len();
        let body = self.trace_body(header, trace);
        self.begin_node(node, name.clone());
        let failure = match body {
            Ok(Some(body)) => return self.commit(name, header.count, body).map(Some),
            failed => failed.err(),
        };
        while self.scopes.len() > depth {
            self.close_scope();
        }
        // A fault of the model shows again turn by turn, if a turn ever reaches it.
        failure.filter(is_accident).map_or(Ok(None), Err)
    }

    fn is_one(&self, id: TensorId, data_type: DataType) -> bool {
        self.data_type(id) == data_type && self.info(id).element_count() == 1
    }

    fn open_scope(&mut self) {
        self.catch_up();
        let (first_tensor, first_layer) = (self.facts.len(), self.layers_seen);
        self.scopes.push(Scope { first_tensor, first_layer, ..Scope::default() });
    }

    fn close_scope(&mut self) -> Scope {
        self.catch_up();
        let scope = self.scopes.pop().unwrap_or_default();
        for (id, &waiting) in &scope.waiting_before {
            self.facts[id.index()].waiting = waiting;
        }
        scope
    }

    fn body_layers(&self) -> &[Layer] {
        &self.graph().layers()[self.scopes.last().map_or(0, |scope| scope.first_layer)..]
    }

    /// A new tensor like `id`, whose value the host provides.
    fn value_like(&mut self, id: TensorId) -> Result<TensorId> {
        let (name, info) = (self.graph().operand(id).name.clone(), self.info(id).clone());
        Ok(self.input(name, info)?)
    }

    /// Converters pass weights and shapes through a loop as carried tensors, and those must stay
    /// constants. So each tensor is taken to be unchanged, until a trace shows otherwise.
    fn trace_body(&mut self, header: &Header, trace: &mut TraceTurn<'_>) -> Result<Option<Body>> {
        let mut changes = vec![false; header.carried.len()];
        loop {
            self.budget.count_operator(changes.len())?;
            self.open_scope();
            let mut given = Vec::new();
            for (&(first, _), &changes) in header.carried.iter().zip(&changes) {
                given.push(if changes { self.value_like(first)? } else { first });
            }
            let turn = trace(self, &given)?;
            // Giving up now saves a trace, which adds up where short loops nest.
            let is_short = matches!(header.count, Count::Fixed(..=SHORT))
                && self.is_constant(header.condition)
                && self.is_constant(turn.condition);
            let infos = |ids: &[TensorId]| Vec::from_iter(ids.iter().map(|&id| self.info(id)));
            if is_short || infos(&given) != infos(&turn.carried) {
                return Ok(None);
            }
            let mut is_settled = true;
            for ((changes, before), after) in changes.iter_mut().zip(&given).zip(&turn.carried) {
                is_settled &= *changes || before == after;
                *changes |= before != after;
            }
            if is_settled {
                return self.examine(header, &given, turn);
            }
            self.close_scope();
        }
    }

    /// Works out how the loop counts, and decides whether to roll it.
    fn examine(&mut self, header: &Header, given: &[TensorId], turn: Turn) -> Result<Option<Body>> {
        let Turn { condition, carried, rows } = turn;
        if !self.is_one(condition, DataType::Bool) || !rows.iter().all(|&it| self.has_rows(it)) {
            return Ok(None);
        }
        let (mut variables, mut counters) = (Vec::new(), Counters::default());
        for (position, &(first, is_read_after)) in header.carried.iter().enumerate() {
            let (position, current, next) = (Some(position), given[position], carried[position]);
            if current != first {
                let increment = self.increment(current, next)?;
                if let Some((start, step)) = self.constant_integer(first)?.zip(increment) {
                    counters.add(current, start, step, self.data_type(current));
                }
                variables.push(Variable {
                    position,
                    first,
                    current,
                    next,
                    is_read_after,
                    increment,
                });
            }
        }
        let last_turn = match self.is_constant(header.condition) {
            true => self.first_false(condition, &counters)?,
            false => None,
        };
        let turns = match (header.count, last_turn) {
            (Count::Fixed(count), Some(last)) => Some(count.min(last.saturating_add(1))),
            _ => None,
        };
        if turns.is_some_and(|turns| turns <= SHORT) {
            return Ok(None);
        }
        let mut results = Vec::from_iter(header.carried.iter().map(|&(first, _)| first));
        for variable in variables.iter_mut().filter(|variable| variable.is_read_after) {
            let end = counters.get(variable.current).zip(turns).and_then(|(it, turn)| it.at(turn));
            if let Some((position, end)) = variable.position.zip(end) {
                let info = self.info(variable.first).clone();
                results[position] = self.integers(info.data_type(), info.shape(), &[end])?;
                variable.is_read_after = false;
            }
        }
        let body = Body { variables, rows, counters, turns, results };
        if self.hides_constants(header, condition, &body)? {
            return Ok(None);
        }
        let Body { mut variables, .. } = body;
        if turns.is_none() && last_turn != Some(u64::MAX) {
            let (first, current) = (header.condition, self.value_like(header.condition)?);
            let shape = self.shape(first);
            variables.push(Variable {
                position: None,
                first,
                current,
                next: self.reshape(condition, shape)?,
                is_read_after: false,
                increment: None,
            });
        }
        Ok(Some(Body { variables, ..body }))
    }

    /// Whether the host can copy parts of `id` as bytes.
    fn has_rows(&self, id: TensorId) -> bool {
        let info = self.info(id);
        info.data_type().bits() >= 8 && info.quantization().is_none_or(|it| it.uniform().is_some())
    }

    /// Whether unrolling would leave a constant where rolling leaves data, and that matters. A shape
    /// after the loop may need a result, and the model could then not be planned without inputs.
    /// Weights that a counter picks could not be packed.
    fn hides_constants(
        &mut self,
        header: &Header,
        condition: TensorId,
        body: &Body,
    ) -> Result<bool> {
        let most_unrolled = self.limits().get(Limit::LoopIterations);
        if matches!(header.count, Count::Data(_))
            || !self.is_constant(header.condition)
            || body.turns.is_some_and(|turns| turns > most_unrolled)
        {
            return Ok(false);
        }
        // Supposes that all variables with a constant start are free of data, then strikes out.
        let is_constant = |id: TensorId| !self.facts[id.index()].depends_on_input;
        let mut free = Vec::from_iter(body.variables.iter().filter(|it| is_constant(it.first)));
        loop {
            self.budget.spend(Effort::Compute, self.body_layers().len())?;
            let mut derived = HashSet::<TensorId>::from_iter(free.iter().map(|it| it.current));
            for layer in self.body_layers().iter().filter(|it| !matches!(it.op, Op::Custom(_))) {
                if layer.inputs.iter().all(|id| is_constant(*id) || derived.contains(id)) {
                    derived.extend(&layer.outputs);
                }
            }
            let is_free = |id: TensorId| is_constant(id) || derived.contains(&id);
            let before = free.len();
            free.retain(|variable| is_free(variable.next));
            if free.len() == before {
                // Unless the counters tell the number of turns, a scan output's length is hidden.
                let hides_row = |&row: &TensorId| body.turns.is_none() || is_free(row);
                let hides_weights = |layer: &Layer| {
                    (layer.op.has_weights() || matches!(layer.op, Op::MatMul(_)))
                        && layer.inputs.iter().any(|&id| !is_free(id))
                        && layer.inputs.iter().any(|&id| is_free(id) && !is_constant(id))
                };
                let hides = free.iter().any(|variable| variable.is_read_after)
                    || body.rows.iter().any(hides_row)
                    || self.body_layers().iter().any(hides_weights);
                return Ok(hides && is_free(condition));
            }
        }
    }

    /// Moves what `wanted` needs, and is the same in every turn, to the open body's prologue.
    /// Constant layers stay, since they are folded and may fuse with their readers.
    pub(super) fn hoist(&mut self, wanted: &[TensorId]) -> Result<()> {
        let depth = self.scopes.len();
        if depth == 0 {
            return Ok(());
        }
        let facts = |id: &TensorId| self.facts[id.index()];
        let layers = self.layers_for(wanted).into_iter().map(|at| &self.graph().layers()[at]);
        let varying =
            layers.filter(|layer| layer.outputs.iter().any(|id| facts(id).depth == depth));
        let read = varying.flat_map(|layer| &layer.inputs).chain(wanted);
        let is_invariant = |id: &&TensorId| facts(id).depends_on_input && facts(id).depth < depth;
        let invariant = Vec::from_iter(read.filter(is_invariant).copied());
        let stage = self.stage_for(&invariant, &[])?;
        self.scopes[depth - 1].prologue.extend(stage);
        Ok(())
    }

    /// Has the host pick the rows that the body gathers from outside by a counter.
    fn scan_inputs(&mut self, counters: &Counters) -> Result<Vec<ScanInput>> {
        let gathers = self.body_layers().iter().filter_map(|layer| match &layer.op {
            Op::Gather(it) if it.batch_axes == 0 => {
                Some((it.axis, layer.inputs[0], layer.inputs[1], layer.outputs[0]))
            }
            _ => None,
        });
        let mut found = Vec::new();
        for (axis, whole, index, row) in Vec::from_iter(gathers) {
            if self.is_captured(whole)
                && self.has_rows(whole)
                && self.info(row).has_elements_of(self.info(whole))
                && !self.facts[row.index()].computed
                && let Some(index) = self.linear(index, counters)?.filter(|it| it.step != 0)
                && let (Ok(start), Ok(step)) = (index.start.try_into(), index.step.try_into())
            {
                self.facts[row.index()].computed = true;
                let (whole, info) = (whole.index(), self.info(row).clone());
                found.push(ScanInput { whole, axis, start, step, row: row.index(), info });
            }
        }
        Ok(found)
    }

    /// Drops the variables on which nothing depends.
    fn drop_unused(&self, variables: &mut Vec<Variable>, rows: &[TensorId]) {
        let nexts = HashMap::<_, _>::from_iter(variables.iter().map(|it| (it.current, it.next)));
        let roots = variables.iter().filter(|it| it.is_read_after || it.position.is_none());
        let read = self.scopes.last().into_iter().flat_map(|scope| &scope.read);
        let mut pending = Vec::from_iter(read.filter_map(|&value| self.graph().tensor_id(value)));
        pending.extend(roots.map(|it| it.current).chain(rows.iter().copied()));
        let mut used = HashSet::new();
        while let Some(id) = pending.pop() {
            let facts = self.facts[id.index()];
            if facts.depth == self.scopes.len() && !facts.computed && used.insert(id) {
                pending.extend(nexts.get(&id));
                pending.extend(
                    facts.producer.iter().flat_map(|&at| &self.graph().layers()[at].inputs),
                );
            }
        }
        variables.retain(|variable| used.contains(&variable.current));
    }

    /// The indices and the updates, if a turn does nothing to `variable` but scatter into it.
    fn scattered(&mut self, variable: &Variable) -> Option<[TensorId; 2]> {
        let layer = self.producer(variable.next)?;
        let (Op::ScatterNd(scatter), &[data, indices, updates]) = (&layer.op, &layer.inputs[..])
        else {
            return None;
        };
        let is_plain = scatter.function == ScatterFunction::Replace
            && data == variable.current
            && self.has_rows(data)
            && self.info(updates).has_elements_of(self.info(data));
        is_plain.then_some([indices, updates])
    }

    /// Ends the open body, and gives the loop to the evaluator or to the enclosing body.
    fn commit(&mut self, name: &Arc<str>, count: Count<TensorId>, body: Body) -> Result<Rolled> {
        let Body { mut variables, rows, counters, turns, mut results } = body;
        self.catch_up();
        let mut scan_inputs = self.scan_inputs(&counters)?;
        self.drop_unused(&mut variables, &rows);

        // The body's last stage gives these tensors: first those for the host, then the next values.
        let (mut given, mut targets) = (rows.clone(), Vec::new());
        for &row in &rows {
            targets.push(self.value_like(row)?);
        }
        let mut updates = Vec::new();
        for variable in &variables {
            updates.push(match (variable.increment, self.scattered(variable)) {
                (Some(increment), _) => Update::Add(increment),
                (None, None) => Update::Swap,
                (None, Some(parts)) => {
                    let (indices, updates) =
                        (self.value_like(parts[0])?, self.value_like(parts[1])?);
                    given.extend(parts);
                    targets.extend([indices, updates]);
                    Update::Scatter { indices: indices.index(), updates: updates.index() }
                }
            });
        }
        let swapped = variables.iter().zip(&updates).filter(|(_, it)| matches!(it, Update::Swap));
        given.extend(swapped.map(|(variable, _)| variable.next));
        self.catch_up();
        self.hoist(&given)?;
        let mut last = self.cut(&self.layers_for(&given), &given)?;
        let last_reads = HashSet::<&usize>::from_iter(&last.inputs);
        scan_inputs.retain(|scan| last_reads.contains(&scan.row));
        self.note_read(last.inputs.iter().copied().chain(scan_inputs.iter().map(|it| it.whole)));
        let Scope { first_tensor, prologue, steps: mut body, read, .. } = self.close_scope();

        let mut starts = Vec::from_iter(variables.iter().map(|it| (it.first, it.current)));
        let count = match (turns, count) {
            (Some(count), _) | (None, Count::Fixed(count)) => Count::Fixed(count),
            (None, Count::Data(count)) => {
                let copy = self.value_like(count)?;
                starts.push((count, copy));
                Count::Data(copy.index())
            }
        };
        let locals = first_tensor..self.graph().operands().len();
        let (mut carried, mut condition) = (Vec::new(), None);
        for (variable, update) in variables.iter().zip(updates) {
            let (current, result) = (variable.current.index(), self.value_like(variable.next)?);
            targets.extend(matches!(update, Update::Swap).then_some(result));
            carried.push(Carried { current, result: result.index(), update });
            match variable.position {
                Some(position) if variable.is_read_after => results[position] = result,
                Some(_) => {}
                None => condition = Some(current),
            }
        }
        last.outputs = targets.iter().map(|id| id.index()).collect();
        body.extend((!given.is_empty()).then_some(Step::Run(last)));
        let captured = read.range(..first_tensor).filter_map(|&it| self.graph().tensor_id(it));
        self.compute(&Vec::from_iter(captured), &starts)?;

        let counted = turns.is_none() && !rows.is_empty();
        let counted =
            counted.then(|| self.input(name.clone(), TensorInfo::new(DataType::Int64, [])));
        let counted = counted.transpose()?;
        // The scan outputs are the next tensors to be made, but their shapes may need the turns.
        let wholes = self.graph().operands().len()..;
        let scan = |(row, whole): (&TensorId, _)| ScanOutput {
            row: row.index(),
            info: self.info(*row).clone(),
            whole,
        };
        let control = LoopControl {
            name: name.clone(),
            count,
            condition,
            carried,
            scan_inputs,
            scan_outputs: targets[..rows.len()].iter().zip(wholes).map(scan).collect(),
            turns: counted.map(TensorId::index),
            locals,
        };
        self.emit(Step::Repeat(Box::new(Loop { prologue, body, control })))?;
        let turns = match counted {
            Some(counted) => self.read_i64(counted)?.unsigned_abs(),
            None => turns.unwrap_or_default(),
        };
        let mut stacks = Vec::new();
        for row in rows {
            let (info, turns) = (self.info(row), usize::try_from(turns).unwrap_or(usize::MAX));
            let info = info.with_shape([&[turns], info.shape()].concat());
            stacks.push(self.input(name.clone(), info)?);
        }
        Ok(Rolled { carried: results, stacks })
    }
}

/// Whether tracing again might not fail. Such an error must not decide how a loop is traced, since
/// all traces of a model at one set of shapes have to begin alike.
fn is_accident(error: &Error) -> bool {
    match error {
        Error::Node { cause, .. } | Error::File { cause, .. } | Error::KvCache(cause) => {
            is_accident(cause)
        }
        Error::Graph(error) => matches!(error, tenon_graph::Error::OutOfMemory(_)),
        Error::Invalid(_) | Error::Unsupported(_) => false,
        Error::Io { .. } | Error::Evaluation(_) => true,
    }
}
