//! Builds each program once, and carries their binaries to and from the host's cache.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tenon_plugin::{Error, ErrorKind, Result};

use crate::cl::{Context, Kernel, Program};
use crate::kernels::{self, Variant};
use crate::lock;

/// One instance's programs, which all its networks share.
pub struct Programs {
    context: Arc<Context>,
    /// Names the device, the driver and the kernels' text.
    pub fingerprint: String,
    /// A program that the compiler has refused is not tried again.
    built: Mutex<HashMap<Variant, Result<Built>>>,
}

struct Built {
    program: Program,
    /// Some drivers compile again to give it, so it is asked for only if it will be kept.
    binary: Option<Vec<u8>>,
}

impl Programs {
    pub fn new(context: Arc<Context>) -> Self {
        let device = &context.device;
        let fingerprint =
            format!("{}; {}; kernels {:016x}", device.name, device.driver, kernels::version());
        Self { context, fingerprint, built: Mutex::default() }
    }

    pub fn kernel(&self, variant: Variant) -> Result<Kernel> {
        self.with(variant, |built| built.program.kernel(&self.context, variant.source.name()))
    }

    pub fn build(&self, variant: Variant) -> Result<()> {
        self.with(variant, |_| Ok(()))
    }

    /// The fingerprint, and then each program's header and binary, every one after its length.
    pub fn store(&self, variants: &[Variant]) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let mut append = |part: &[u8]| {
            bytes.extend((part.len() as u64).to_le_bytes());
            bytes.extend(part);
        };
        append(self.fingerprint.as_bytes());
        for &variant in variants {
            append(variant.header().as_bytes());
            self.with(variant, |built| {
                let binary =
                    built.binary.take().map_or_else(|| built.program.binary(&self.context), Ok);
                append(built.binary.insert(binary?));
                Ok(())
            })?;
        }
        Ok(bytes)
    }

    /// Takes those of the variants that [`store`](Self::store) was given under this fingerprint.
    /// The others are left to be built from source.
    pub fn restore(&self, variants: &[Variant], mut bytes: &[u8]) -> Result<()> {
        let mut next = || {
            let (length, rest) = bytes.split_first_chunk()?;
            let part;
            (part, bytes) = rest.split_at_checked(u64::from_le_bytes(*length).try_into().ok()?)?;
            Some(part)
        };
        if next() != Some(self.fingerprint.as_bytes()) {
            // A compiled file outlives devices, drivers and versions of the kernels.
            return Ok(());
        }
        let mut built = lock(&self.built);
        while let Some(header) = next() {
            let cut_short = || Error::new(ErrorKind::Stale, "the stored programs are cut short");
            let binary = next().ok_or_else(cut_short)?;
            let variant = variants.iter().find(|it| it.header().as_bytes() == header);
            if let Some(&variant) =
                variant.filter(|it| !binary.is_empty() && !built.contains_key(it))
            {
                let program = Program::from_binary(&self.context, binary)?;
                built.insert(variant, Ok(Built { program, binary: Some(binary.into()) }));
            }
        }
        Ok(())
    }

    fn with<T>(&self, variant: Variant, visit: impl FnOnce(&mut Built) -> Result<T>) -> Result<T> {
        self.context.check_alive()?;
        let mut built = lock(&self.built);
        let build = || {
            let program = Program::from_source(&self.context, &variant.text());
            program.map(|program| Built { program, binary: None })
        };
        let error = match built.entry(variant).or_insert_with(build) {
            Ok(built) => return visit(built),
            Err(error) => error.clone(),
        };
        if error.kind() == ErrorKind::OutOfMemory {
            built.remove(&variant);
        }
        let name = variant.source.name();
        Err(Error::new(error.kind(), format!("cannot build the kernel {name:?}: {error}")))
    }
}
