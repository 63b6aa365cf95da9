//! Seeded damage to every message, in both directions.

use super::mutations::{Mutations, RAW};
use super::{converse, fuzz_protocol, fuzz_seeds, transport};
use crate::isolation::protocol::{Reply, Request};

/// `u64::MAX` as a varint.
const HUGE: &[u8] = &[0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x01];

#[test]
fn no_damage_to_a_message_is_fatal() {
    let mut random = fastrand::Rng::with_seed(9);
    for seed in fuzz_seeds().iter().filter(|seed| seed.len() > 2) {
        for _ in 0..1 + seed.len() / 12 {
            let at = random.usize(2..seed.len());
            let damage = [&[][..], &[0], &[1], &[seed[at] ^ 2], &[random.u8(..)], HUGE];
            fuzz_protocol(&[&seed[..at], damage[random.usize(..6)], &seed[at + 1..]].concat());
        }
    }
}

#[test]
fn a_reply_that_is_cut_short_or_out_of_turn_costs_a_restart() {
    let seeds = fuzz_seeds();
    let is_run = |seed: &Vec<u8>| matches!(postcard::from_bytes(&seed[2..]), Ok(Request::Run(_)));
    let number = 2 * seeds.iter().step_by(2).position(is_run).unwrap() as u8 + 1;
    let compiled = postcard::to_stdvec(&Reply::Compiled(Vec::new())).unwrap();
    for (mode, bytes) in [(RAW, &b"\x7fTNN\xff\xff\xff\xff"[..]), (RAW, b"noise"), (0, &compiled)] {
        let (answer, mutations) =
            transport::with(Mutations::parse(&[&[number, mode], bytes].concat()), converse);
        assert_eq!(answer.unwrap()[0], 7.0);
        let runs = mutations.transcript.iter().step_by(2).filter(|seed| is_run(seed));
        assert_eq!(runs.count(), 2);
    }
}
