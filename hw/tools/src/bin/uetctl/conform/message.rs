//! The SES requests that the tester sends.

use uet_wire::U24;
use uet_wire::pds::NextHeader;
use uet_wire::ses::{
    MediumRequest, Opcode, RendezvousExtension, RequestFlags, SmallRequest, StandardRequest,
};
use zerocopy::{FromBytes, IntoBytes};

/// What follows a PDS header.
#[derive(Clone, Default)]
pub struct Body {
    pub next_header: NextHeader,
    pub bytes: Vec<u8>,
}

impl Body {
    pub fn new(next_header: NextHeader, parts: &[&[u8]]) -> Self {
        let bytes = parts.concat();
        Self { next_header, bytes }
    }
}

#[derive(Clone, Default)]
pub struct Message {
    /// That of a message that fits one packet.
    pub header: StandardRequest,
    pub extension: Vec<u8>,
    pub payload: Vec<u8>,
}

impl Message {
    pub fn opcode(mut self, opcode: Opcode) -> Self {
        self.header.start.opcode = opcode.0;
        self
    }

    pub fn with(mut self, flags: RequestFlags) -> Self {
        self.header.start.flags |= flags.bits();
        self
    }

    pub fn without(mut self, flags: RequestFlags) -> Self {
        self.header.start.flags &= !flags.bits();
        self
    }

    pub fn job(mut self, job: u32) -> Self {
        self.header.start.job_id = U24::new(job);
        self
    }

    pub fn pid(mut self, pid: u16) -> Self {
        self.header.start.pid_on_fep = pid.into();
        self
    }

    pub fn index(mut self, index: u16) -> Self {
        self.header.start.resource_index = index.into();
        self
    }

    /// The key, or the tag.
    pub fn match_bits(mut self, bits: u64) -> Self {
        self.header.match_bits = bits.into();
        self
    }

    /// The offset in the region, or a deferrable send's tokens.
    pub fn buffer_offset(mut self, offset: u64) -> Self {
        self.header.buffer_offset = offset.into();
        self
    }

    pub fn length(mut self, length: usize) -> Self {
        self.header.request_length = (length as u32).into();
        self
    }

    pub fn header_data(mut self, data: u64) -> Self {
        self.header.header_data = data.into();
        self.with(RequestFlags::HEADER_DATA)
    }

    pub fn extension(mut self, bytes: &[u8]) -> Self {
        self.extension = bytes.to_vec();
        self
    }

    /// An optimized key travels as the index.
    pub fn optimized_key(self, key: u64) -> Self {
        self.match_bits(key).index(key as u16 & 0xFFF)
    }

    pub fn id(&self) -> u16 {
        self.header.start.message_id.get()
    }

    /// The bytes that its packets stand for.
    fn extent(&self) -> usize {
        match RendezvousExtension::ref_from_bytes(&self.extension) {
            Ok(rendezvous) => rendezvous.eager_length.get() as usize,
            Err(_) => self.header.message_length() as usize,
        }
    }

    /// One packet for each `mtu` bytes. Those of a read have no payload.
    pub fn packets(&self, mtu: usize) -> Vec<Body> {
        let extent = self.extent();
        let packet = |start: usize| {
            let (mut header, end) = (self.header, extent.min(start + mtu));
            if start > 0 {
                header.set_position(start as u32, (end - start) as u16);
            }
            if end < extent {
                header.start.flags &= !RequestFlags::EOM.bits();
            }
            let payload = self.payload.get(start..end).unwrap_or_default();
            let parts = [header.as_bytes(), &self.extension, payload];
            Body::new(NextHeader::STANDARD_REQUEST, &parts)
        };
        (0..extent.max(1)).step_by(mtu).map(packet).collect()
    }

    /// In the short headers the length takes the place of the message id.
    fn short_header(&self) -> SmallRequest {
        let mut start = self.header.start;
        start.message_id = (self.header.request_length.get() as u16).into();
        let buffer_offset = match self.header.header_data() {
            Some(data) => data.into(),
            None => self.header.buffer_offset,
        };
        SmallRequest {
            start,
            buffer_offset,
        }
    }

    pub fn small(&self) -> Body {
        let header = self.short_header();
        let parts = [header.as_bytes(), &self.extension, &self.payload];
        Body::new(NextHeader::SMALL_REQUEST, &parts)
    }

    pub fn medium(&self) -> Body {
        let short = self.short_header();
        let header = MediumRequest {
            start: short.start,
            buffer_offset: short.buffer_offset,
            initiator: self.header.initiator,
            match_bits: self.header.match_bits,
        };
        let parts = [header.as_bytes(), &self.extension, &self.payload];
        Body::new(NextHeader::MEDIUM_REQUEST, &parts)
    }
}

impl From<Message> for Body {
    /// All of it in one packet.
    fn from(message: Message) -> Self {
        let parts = [
            message.header.as_bytes(),
            &message.extension,
            &message.payload,
        ];
        Self::new(NextHeader::STANDARD_REQUEST, &parts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// No device here takes these headers, so nothing else would notice a slip.
    #[test]
    fn the_short_headers_have_their_layouts() {
        let mut write = Message::default()
            .opcode(Opcode::WRITE)
            .job(0x0A_0B0C)
            .pid(0x123)
            .index(0x456);
        (write.payload, write.header.initiator) = (vec![0xDD, 0xEE], 0x1122_3344.into());
        write = write.with(RequestFlags::SOM | RequestFlags::EOM).length(2);
        write = write.buffer_offset(0x77).match_bits(0x99);
        let small = [
            1, 3, 0, 2, 0, 0x0A, 0x0B, 0x0C, 1, 0x23, 4, 0x56, 0, 0, 0, 0, 0, 0, 0, 0x77,
        ];
        let more = [0x11, 0x22, 0x33, 0x44, 0, 0, 0, 0, 0, 0, 0, 0x99];
        assert_eq!(write.small().bytes, [&small[..], &write.payload].concat());
        assert_eq!(
            write.medium().bytes,
            [&small[..], &more, &write.payload].concat()
        );
        let with_data = write.header_data(0x55).medium().bytes;
        assert_eq!((with_data[1], with_data[19]), (7, 0x55));
    }
}
