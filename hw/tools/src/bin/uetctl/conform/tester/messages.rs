//! Requests that the device should accept, and operations for it to post. Cases vary them.

use uet_regmap::address::EndpointAddress;
use uet_regmap::descriptor::TxOpcode;
use uet_wire::ses::{Opcode, RequestFlags};

use super::{Buffer, Tester};
use crate::conform::control::{Receive, Transmit};
use crate::conform::message::Message;
use crate::conform::setup::key;
use crate::conform::verdict::Step;

/// UET's numbers, apart from the register map's so as to check those.
#[derive(Clone, Copy, Debug)]
pub enum AtomicOp {
    Min = 0x00,
    Max = 0x01,
    Sum = 0x02,
    Diff = 0x03,
    Prod = 0x04,
    LogicalOr = 0x05,
    LogicalAnd = 0x06,
    Or = 0x07,
    And = 0x08,
    LogicalXor = 0x09,
    Xor = 0x0A,
    Read = 0x0B,
    Write = 0x0C,
    CompareSwap = 0x0D,
    Unassigned = 0x7F,
}

#[derive(Clone, Copy, Debug)]
pub enum Datatype {
    I8 = 0x00,
    U8 = 0x01,
    U16 = 0x03,
    U32 = 0x05,
    U64 = 0x07,
    Float = 0x0A,
    Double = 0x0B,
    Unassigned = 0x7F,
}

impl Tester<'_> {
    /// A whole message to the case's endpoint, in the device's first job.
    pub fn message(&mut self, opcode: Opcode, payload: &[u8]) -> Message {
        let mut message = Message {
            payload: payload.to_vec(),
            ..Message::default()
        };
        // The device compares this with its address vector for a directed receive.
        let own = EndpointAddress::new(self.sockets.home(), self.name.pid, self.name.index);
        message.header.initiator = own.initiator().into();
        message.header.start.message_id = self.numbers.message_id().into();
        let mut flags = RequestFlags::SOM | RequestFlags::EOM;
        flags.set(RequestFlags::RELATIVE, !self.endpoint.is_absolute());
        let target = self.app.name_of(self.endpoint);
        let addressed = message
            .job(self.device.job)
            .pid(target.pid)
            .index(target.index);
        addressed.opcode(opcode).with(flags).length(payload.len())
    }

    pub fn untagged(&mut self, data: &[u8]) -> Message {
        self.message(Opcode::SEND, data)
    }

    pub fn tagged(&mut self, tag: u64, data: &[u8]) -> Message {
        self.message(Opcode::TAGGED_SEND, data).match_bits(tag)
    }

    /// It has dc, so that its answer says that the data can be seen.
    pub fn write(&mut self, offset: usize, data: &[u8]) -> Message {
        let message = self.message(Opcode::WRITE, data).match_bits(key::OPEN);
        (message.buffer_offset(offset as u64)).with(RequestFlags::DELIVERY_COMPLETE)
    }

    pub fn read(&mut self, offset: usize, length: usize) -> Message {
        let message = self.write(offset, &[]).opcode(Opcode::READ).length(length);
        message.without(RequestFlags::DELIVERY_COMPLETE)
    }

    /// It acts on the start of the region.
    pub fn atomic(&mut self, op: AtomicOp, datatype: Datatype, operand: &[u8]) -> Message {
        let message = self.write(0, operand).opcode(Opcode::ATOMIC);
        message.extension(&[op as u8, datatype as u8, 0, 0])
    }

    /// Adds 1 to the region's first byte, which so counts how often it has run.
    pub fn increment(&mut self) -> Message {
        self.atomic(AtomicOp::Sum, Datatype::U8, &[1])
    }

    pub fn receive_of(&self, tag: Option<u64>) -> Receive {
        Receive {
            endpoint: self.endpoint,
            tag,
            ignore: 0,
            is_directed: false,
        }
    }

    pub fn post_receive(&mut self, len: usize) -> Step<Buffer> {
        self.app.receive(len, self.receive_of(None))
    }

    pub fn post_tagged(&mut self, tag: u64, len: usize) -> Step<Buffer> {
        self.app.receive(len, self.receive_of(Some(tag)))
    }

    pub fn transmit_of(&self, opcode: TxOpcode) -> Transmit {
        Transmit {
            endpoint: self.endpoint,
            opcode: opcode.0,
            match_bits: 0,
            remote_address: 0,
            data: None,
            match_complete: false,
        }
    }

    /// Has the device start an operation toward the tester.
    pub fn post(&mut self, opcode: TxOpcode, len: usize) -> Step<Buffer> {
        self.app.transmit(len, self.transmit_of(opcode))
    }
}
