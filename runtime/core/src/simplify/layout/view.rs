//! Reduces a chain of transposes and reshapes to a strided view of its first tensor, the *root*.
//!
//! A view is a nest of loops, called *runs*, that reads the root. The transpose of a `[2, 3]`
//! matrix is a run of size 3 and stride 1 around a run of size 2 and stride 3.

use smallvec::SmallVec;
use tenon_graph::{Op, Shape};

use crate::simplify::draft::{Draft, NodeId, ValueId};

/// How far back a chain is followed. A sweep merges chains as it goes, so longer chains are rare.
const LONGEST_CHAIN: usize = 6;

/// One of the nested loops that read a tensor.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Loop {
    size: usize,
    stride: usize,
}

/// Outermost first. Runs of size 1 are dropped and contiguous runs are merged, so two views that
/// read in the same order have equal runs.
pub type Runs = SmallVec<[Loop; 4]>;

/// The elements of `root` in another order. A view has no shape, so a reshape does not change it.
pub struct View {
    pub root: ValueId,
    pub runs: Runs,
    /// How many transposes the chain had.
    pub transposes: usize,
}

impl View {
    pub fn of(draft: &Draft, value: ValueId) -> Self {
        let (mut root, mut chain) = (value, SmallVec::<[NodeId; LONGEST_CHAIN]>::new());
        while let Some(node) = draft.producer(root)
            && is_view(&draft[node].op)
            && chain.len() < LONGEST_CHAIN
        {
            chain.push(node);
            root = draft.input(node);
        }
        let mut view = Self::whole(draft, root);
        for &node in chain.iter().rev() {
            if let Op::Transpose(transpose) = &draft[node].op {
                view = view.transposed_at(draft, draft.input(node), &transpose.axes);
            }
        }
        view
    }

    /// The view that transposing `value` would give.
    pub fn of_transposed(draft: &Draft, value: ValueId, axes: &[usize]) -> Self {
        Self::of(draft, value).transposed_at(draft, value, axes)
    }

    /// Whether the view needs a transpose, and not only a reshape of its root.
    pub fn moves_data(&self) -> bool {
        self.runs.len() > 1
    }

    /// Adds the layers that compute the view in `shape`: at most a transpose between two reshapes.
    pub fn emit(&self, draft: &mut Draft, shape: &[usize]) -> Option<ValueId> {
        if !self.moves_data() {
            return draft.reshape(self.root, shape);
        }
        let mut loops = self.runs.iter().copied().enumerate().collect();
        let mut moved_shape: Shape = self.runs.iter().map(|run| run.size).collect();
        if let Some(pieces) = self.cut(shape)
            && pieces.iter().all(|&(axis, run)| run.size == shape[axis])
        {
            (loops, moved_shape) = (pieces, Shape::from_slice(shape));
        }
        let (source_shape, axes) = plan_transpose(loops, &moved_shape, draft.shape(self.root));
        let source = draft.reshape(self.root, &source_shape)?;
        let moved = draft.transpose(source, &axes)?;
        draft.reshape(moved, shape)
    }

    fn whole(draft: &Draft, root: ValueId) -> Self {
        let size = draft.info(root).element_count();
        Self {
            root,
            runs: (size > 1).then_some(Loop { size, stride: 1 }).into_iter().collect(),
            transposes: 0,
        }
    }

    /// The view after transposing `value`, whose view is `self`. If the runs cannot be split at the
    /// axes of `value`, the new view has `value` as its root.
    fn transposed_at(self, draft: &Draft, value: ValueId, axes: &[usize]) -> Self {
        let shape = draft.shape(value);
        let (view, pieces) = match self.cut(shape) {
            Some(pieces) => (self, pieces),
            None => {
                let whole = Self::whole(draft, value);
                let pieces = whole.cut(shape).unwrap_or_default();
                (whole, pieces)
            }
        };
        let mut runs = Runs::new();
        for &axis in axes {
            for &(_, run) in pieces.iter().filter(|piece| piece.0 == axis) {
                match runs.last_mut() {
                    Some(outer) if outer.stride == run.size * run.stride => {
                        *outer = Loop { size: outer.size * run.size, stride: run.stride };
                    }
                    _ => runs.push(run),
                }
            }
        }
        Self { root: view.root, runs, transposes: view.transposes + 1 }
    }

    /// Splits the runs at the axes of `shape`. `None` if their sizes do not divide evenly.
    fn cut(&self, shape: &[usize]) -> Option<Pieces> {
        let (mut pieces, mut rest) = (Pieces::new(), self.runs.clone());
        if rest.is_empty() {
            return Some(pieces);
        }
        for (axis, mut needed) in shape.iter().copied().enumerate().rev() {
            while needed > 1 {
                let run = rest.pop()?;
                let size = run.size.min(needed);
                if !run.size.max(needed).is_multiple_of(size) {
                    return None;
                }
                pieces.push((axis, Loop { size, stride: run.stride }));
                if size < run.size {
                    rest.push(Loop { size: run.size / size, stride: run.stride * size });
                }
                needed /= size;
            }
        }
        pieces.reverse();
        Some(pieces)
    }
}

/// Runs, each with the axis that it is part of.
type Pieces = SmallVec<[(usize, Loop); 6]>;

pub fn is_view(op: &Op) -> bool {
    matches!(op, Op::Transpose(_) | Op::Reshape(_))
}

/// The input shape and the permutation of a transpose whose output has `shape`. `loops` has one run
/// for each axis whose size is not 1. The input shape is `preferred` where possible, which saves a
/// reshape.
fn plan_transpose(mut loops: Pieces, shape: &[usize], preferred: &[usize]) -> (Shape, Shape) {
    loops.sort_by_key(|(_, run)| std::cmp::Reverse(run.stride));
    let fits = preferred.len() == shape.len()
        && preferred.iter().copied().filter(|&size| size != 1).eq(loops.iter().map(|l| l.1.size));
    let pattern = if fits { preferred } else { shape };
    let mut units = (0..shape.len()).filter(|&axis| shape[axis] == 1);
    let mut others = loops.iter().map(|&(axis, _)| axis);
    let (mut source, mut axes) = (Shape::new(), Shape::from_elem(0, shape.len()));
    for &size in pattern {
        if let Some(axis) = if size == 1 { units.next() } else { others.next() } {
            axes[axis] = source.len();
            source.push(shape[axis]);
        }
    }
    (source, axes)
}
