//! Long conversations with a key-value cache, beside each other and while their backend fails.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tenon::{Error, Recovery, Runtime, RuntimeBuilder, Session};

use crate::attending::Export;
use crate::decoders::{CAPACITY, Decoder, TEXTS};
use crate::kills::{Progress, kill, under_blows};
use crate::runs::from_eight_threads;
use crate::subject;
use crate::watch::flat;

const PROMPT: usize = 5;

pub fn eight_threads() {
    let runtime = with_mock(subject::builder(), &[("handles", "true")]).build().unwrap();
    let decoders = [
        Decoder::attending(&runtime, Export::GroupQuery),
        Decoder::attending(&runtime, Export::Concat),
        // In one handle that is updated in place, and in two that trade places.
        Decoder::repeating(&runtime, "MockB"),
        Decoder::repeating(&runtime, "MockA"),
    ];
    let talk = |decoder: &Decoder, turn| {
        converse(decoder, &mut decoder.network.session(), turn, || true).unwrap();
    };
    // Makes every plan.
    decoders.iter().for_each(|decoder| talk(decoder, 0));
    flat(192, |turns| {
        // Neighbouring turns, which overlap, have the same network.
        from_eight_threads(turns, |turn| talk(&decoders[turn / 6 % decoders.len()], turn));
        decoders.iter().for_each(|decoder| decoder.network.release_memory());
    });
}

/// An isolated backend's cache is in the host's memory, so no kill may lose it.
pub fn with_kills() {
    let isolated = |builder, id: &str| {
        let builder = tenon_tests::with_helper(builder).isolate(id).threads(2);
        builder.recovery(Recovery::Restart(u32::MAX)).build().unwrap()
    };
    let runtime = isolated(tenon_tests::builder_with_cpu_acc(), "CpuAcc");
    kill_during(&Decoder::attending(&runtime, Export::GroupQuery), &runtime, "CpuAcc");
    // The first has the cache copied to its handles and back in each run, and the second imports it.
    for imports in ["none", "pointer"] {
        let options = [("handles", "true"), ("imports", imports)];
        let runtime = isolated(with_mock(tenon_tests::builder(), &options), "MockB");
        kill_during(&Decoder::repeating(&runtime, "MockB"), &runtime, "MockB");
    }
}

fn kill_during(decoder: &Decoder, runtime: &Runtime, backend: &str) {
    let strike = || runtime.process_id(backend).is_some_and(kill);
    let talk = |progress: &Progress| {
        for turn in progress.turns() {
            converse(decoder, &mut decoder.network.session(), turn, || progress.note_run())
                .unwrap();
        }
    };
    flat(60, |kills| {
        under_blows(kills, 60, |_| strike(), &[&talk, &talk, &talk]);
        // A new helper that has served one caller, so that both measurements find the same.
        while strike() {
            std::thread::sleep(Duration::from_millis(1));
        }
        converse(decoder, &mut decoder.network.session(), 0, || true).unwrap();
        assert!(runtime.process_id(backend).is_some(), "{backend} was given up");
    });
}

/// A cache in a handle of the host's is lost with its device.
pub fn with_lost_devices() {
    let folder = tempfile::tempdir().unwrap();
    let unplugged = folder.path().join("unplugged");
    let options = [("handles", "true"), ("unplugged", unplugged.to_str().unwrap())];
    let builder = with_mock(tenon_tests::builder(), &options).threads(1);
    let runtime = builder.recovery(Recovery::Restart(u32::MAX)).build().unwrap();
    let (decoder, losses) = (Decoder::repeating(&runtime, "MockB"), AtomicUsize::new(0));
    let talk = |progress: &Progress| {
        let mut session = decoder.network.session();
        for turn in progress.turns() {
            match converse(&decoder, &mut session, turn, || progress.note_run()) {
                Err(Error::StateLost(_)) => _ = losses.fetch_add(1, Ordering::Relaxed),
                outcome => outcome.unwrap(),
            }
            session.reset();
        }
    };
    let unplug = |_: &mut fastrand::Rng| {
        std::fs::write(&unplugged, "").unwrap();
        std::thread::sleep(Duration::from_millis(5));
        std::fs::remove_file(&unplugged).is_ok()
    };
    flat(100, |blows| {
        under_blows(blows, 60, unplug, &[&talk, &talk, &talk]);
        converse(&decoder, &mut decoder.network.session(), 0, || true).unwrap();
        decoder.network.release_memory();
    });
    assert!(losses.into_inner() > 0, "no cache was lost");
}

/// Adds `MockB`, the mock that updates a cache in place.
fn with_mock(builder: RuntimeBuilder, options: &[(&str, &str)]) -> RuntimeBuilder {
    let builder = builder.backend_file(subject::mock("b"));
    options.iter().fold(builder, |it, (name, value)| it.option(format!("MockB.{name}"), *value))
}

/// Fills an empty cache, in steps that follow from `turn`, unless `goes_on` says to stop.
fn converse(
    decoder: &Decoder,
    session: &mut Session,
    turn: usize,
    goes_on: impl Fn() -> bool,
) -> tenon::Result<()> {
    let (text, mut random) = (turn % TEXTS, fastrand::Rng::with_seed(turn as u64));
    decoder.say(session, text, PROMPT)?;
    while session.cache_length() < CAPACITY {
        if !goes_on() {
            return Ok(());
        }
        let length = session.cache_length();
        let several = if length + 3 <= CAPACITY { 3 } else { 1 };
        match random.u8(..32) {
            0 => *session = session.clone(),
            1 => decoder.network.release_memory(),
            // A guess that is taken back.
            2..5 => {
                decoder.feed(session, (text + 1) % TEXTS, several)?;
                session.truncate_cache(length)?;
            }
            5..8 => decoder.say(session, text, several)?,
            _ => decoder.say(session, text, 1)?,
        }
    }
    assert!(matches!(decoder.feed(session, text, 1), Err(Error::CacheFull { .. })));
    Ok(())
}
