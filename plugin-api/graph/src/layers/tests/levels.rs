//! Everything about a layer that can be new raises its level.

use crate::declare::{choice, layer};
use crate::layers::rule::{self, Inferred, Rule, Work};
use crate::{DataType, TensorInfo};

choice! {
    Mode { Old = 1 @ 1, New = 2 @ 3, }
}

layer! {
    Grown = 1000 @ 1 {
        1 @ 1 => mode: Mode = Mode::Old,
        2 @ 2 => flag: bool = false,
    }
}

layer! {
    Recent = 1001 @ 6 {}
}

impl Rule for Grown {
    const WORK: Work<Self> = Work::Linear;
    const HAS_WEIGHTS: bool = false;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        Ok(vec![inputs[0].clone()])
    }

    /// Level 4 added a second input, and level 5 an output of another type.
    fn level(&self, inputs: &[&TensorInfo], outputs: &[&TensorInfo]) -> u32 {
        match inputs {
            _ if outputs[0] != inputs[0] => 5,
            [_, _] => 4,
            _ => 1,
        }
    }
}

#[test]
fn a_layer_needs_the_highest_level_among_its_parts() {
    let [x, half] = [DataType::Float32, DataType::Float16].map(|it| TensorInfo::new(it, [2]));
    let level = |layer: Grown, inputs: &[_], output| rule::level(&layer, inputs, &[output]);
    assert_eq!(level(Grown::new(), &[&x], &x), 1, "a new attribute at its default");
    assert_eq!(level(Grown::new().flag(true), &[&x], &x), 2, "a new attribute");
    assert_eq!(level(Grown::new().flag(true).mode(Mode::New), &[&x], &x), 3, "a new choice");
    assert_eq!(level(Grown::new().flag(true), &[&x, &x], &x), 4, "another input");
    assert_eq!(level(Grown::new(), &[&x], &half), 5, "a relaxed type rule");
    assert_eq!(crate::declare::Declared::declared_level(&Recent::new()), 6, "a new kind");
}
