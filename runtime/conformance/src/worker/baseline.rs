//! What a backend itself makes of a case in the plainest way, which it must also make of it in any
//! other. Comparing bytes is far cheaper than asking the reference, and blames no other fault.

use tenon::{Network, Tensor};

use super::oracle::Oracle;
use super::subject::BackendUnderTest;
use super::{CaseResult, skip};
use crate::generate::Case;
use crate::protocol::{enter, enter_slow};

/// Runs alternate between the sets of inputs, so that what an earlier run left behind is wrong.
const SETS: usize = 2;

pub(super) struct Baseline<'a> {
    subject: &'a BackendUnderTest<'a>,
    case: &'a Case,
    /// The inputs and the outputs of each set.
    sets: Vec<[Vec<Tensor>; 2]>,
}

pub(super) fn run(network: &Network, inputs: &[Tensor]) -> tenon::Result<Vec<Tensor>> {
    network.run(&Vec::from_iter(inputs.iter().map(Tensor::view)))
}

impl<'a> Baseline<'a> {
    pub fn new(subject: &'a BackendUnderTest<'a>, case: &'a Case) -> CaseResult<Self> {
        enter_slow("compiling");
        Self::from(&subject.load(&case.graph)?, subject, case)
    }

    pub fn from(
        network: &Network,
        subject: &'a BackendUnderTest<'a>,
        case: &'a Case,
    ) -> CaseResult<Self> {
        enter("running");
        let mut sets = Vec::new();
        for set in 0..SETS as u64 {
            let inputs = case.inputs(set);
            match run(network, &inputs) {
                Ok(outputs) => sets.push([inputs, outputs]),
                failed => {
                    Oracle::new(subject, case, set).judge(&failed)?;
                    return skip("its runs must fail");
                }
            }
        }
        Ok(Self { subject, case, sets })
    }

    pub fn inputs(&self, turn: usize) -> &[Tensor] {
        &self.sets[turn % SETS][0]
    }

    pub fn outputs(&self, turn: usize) -> &[Tensor] {
        &self.sets[turn % SETS][1]
    }

    /// A backend need not give the same bits twice, so other bits go to the reference.
    pub fn judge(&self, turn: usize, answer: &tenon::Result<Vec<Tensor>>) -> CaseResult {
        if answer.as_ref().is_ok_and(|outputs| outputs == self.outputs(turn)) {
            return Ok(());
        }
        Oracle::new(self.subject, self.case, (turn % SETS) as u64).judge(answer)
    }

    pub fn ask(&self, turn: usize, network: &Network) -> CaseResult {
        self.judge(turn, &run(network, self.inputs(turn)))
    }
}
