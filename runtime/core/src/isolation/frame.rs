//! Messages on a stream: a mark, a length and that many bytes.

use std::io::{self, ErrorKind, Read, Write};

use serde::Serialize;

/// Starts each message, to detect a plugin that writes to the connection's descriptor by mistake.
const MARK: [u8; 4] = *b"\x7fTNN";
const HEADER: usize = 8;
/// A buffer that has grown past this, for a graph or compiled bytes, is not kept.
const LARGEST_KEPT: usize = 1 << 16;

/// Room for one message, reused so that a run allocates nothing.
#[derive(Default)]
pub(super) struct Frame(Vec<u8>);

impl Frame {
    pub fn encode(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.reset();
        self.0.extend(MARK.into_iter().chain([0; 4]));
        postcard::to_io(message, &mut self.0).map_err(io::Error::other)?;
        let length = u32::try_from(self.0.len() - HEADER)
            .map_err(|_| io::Error::other("a message cannot be longer than 4 GiB"))?;
        self.0[MARK.len()..HEADER].copy_from_slice(&length.to_le_bytes());
        Ok(())
    }

    /// Sends what was encoded last.
    pub fn send(&self, mut stream: impl Write) -> io::Result<()> {
        stream.write_all(&self.0)
    }

    /// Reads no further than the message's end, since a file may follow it.
    pub fn receive(&mut self, mut stream: impl Read) -> io::Result<&[u8]> {
        let mut header = [[0; 4]; 2];
        stream.read_exact(header.as_flattened_mut())?;
        if header[0] != MARK {
            return Err(io::Error::new(ErrorKind::InvalidData, "it is no message"));
        }
        let length = u32::from_le_bytes(header[1]);
        self.reset();
        // The buffer grows with what arrives, not with what the header claims.
        match stream.take(length.into()).read_to_end(&mut self.0)? {
            received if received == length as usize => Ok(&self.0),
            _ => Err(ErrorKind::UnexpectedEof.into()),
        }
    }

    fn reset(&mut self) {
        self.0.clear();
        self.0.shrink_to(LARGEST_KEPT);
    }
}
