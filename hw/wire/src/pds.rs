//! Headers of the packet delivery sublayer.

use zerocopy::network_endian::{I16, U16, U32, U64};

use crate::{ParseError, PdcId, Psn, U24, split};

/// Packets per unit of `mpr`, the receiver's window.
pub const MPR_UNIT: u32 = 128;
/// A syn can be at most this far from Start_PSN.
pub const MAX_SYN_OFFSET: u32 = 0xFFF;

codes! {
    /// The first five bits of every packet.
    PacketType {
        TSS = 1, RUD_REQ = 2, ROD_REQ = 3, RUDI_REQ = 4, RUDI_RESP = 5, UUD_REQ = 6, ACK = 7,
        ACK_CC = 8, ACK_CCX = 9, NACK = 10, CONTROL = 11, NACK_CCX = 12, RUD_CC_REQ = 13,
        ROD_CC_REQ = 14,
    }
}

codes! {
    /// The SES header that follows.
    NextHeader {
        NONE = 0, SMALL_REQUEST = 1, MEDIUM_REQUEST = 2, STANDARD_REQUEST = 3, RESPONSE = 4,
        RESPONSE_DATA = 5, SMALL_RESPONSE_DATA = 6, RAIL_PROBE = 14, FRAGMENT = 15,
    }
}

impl NextHeader {
    /// Whether it has no room for a position, so that its packet carries a whole message.
    #[inline]
    pub fn is_short(self) -> bool {
        matches!(
            self,
            Self::SMALL_REQUEST | Self::MEDIUM_REQUEST | Self::SMALL_RESPONSE_DATA
        )
    }
}

codes! {
    /// What a control packet asks for.
    ControlType {
        NOOP = 0, ACK_REQUEST = 1, CLEAR_COMMAND = 2, CLEAR_REQUEST = 3, CLOSE_COMMAND = 4,
        CLOSE_REQUEST = 5, PROBE = 6, CREDIT = 7, CREDIT_REQUEST = 8, NEGOTIATION = 9,
    }
}

codes! {
    /// Why a packet was turned back.
    NackCode {
        TRIMMED = 0x01, TRIMMED_LASTHOP = 0x02, TRIMMED_ACK = 0x03, NO_PDC_AVAIL = 0x04,
        NO_CCC_AVAIL = 0x05, NO_BITMAP = 0x06, NO_PKT_BUFFER = 0x07, NO_GTD_DEL_AVAIL = 0x08,
        NO_SES_MSG_AVAIL = 0x09, NO_RESOURCE = 0x0A, PSN_OOR_WINDOW = 0x0B, ROD_OOO = 0x0D,
        INV_DPDCID = 0x0E, PDC_HDR_MISMATCH = 0x0F, CLOSING = 0x10, CLOSING_IN_ERR = 0x11,
        PKT_NOT_RCVD = 0x12, GTD_RESP_UNAVAIL = 0x13, ACK_WITH_DATA = 0x14, INVALID_SYN = 0x15,
        PDC_MODE_MISMATCH = 0x16, NEW_START_PSN = 0x17, RCVD_SES_PROCG = 0x18, UNEXP_EVENT = 0x19,
        RCVR_INFER_LOSS = 0x1A, EXPERIMENTAL_NORMAL = 0xFD, EXPERIMENTAL_ERROR = 0xFE,
        EXPERIMENTAL_FATAL = 0xFF,
    }
}

bitflags::bitflags! {
    /// The seven flag bits. Which of the names apply depends on the packet type.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Flags: u8 {
        /// ACK, NACK, RUDI response: the request came with a congestion mark.
        const MARKED = 0x20;
        /// Control: the PDC is ROD.
        const IS_ROD = 0x20;
        /// The request was resent.
        const RETX = 0x10;
        /// Request, control: an ACK is wanted.
        const ACK_REQUEST = 0x08;
        /// ACK: answers a probe.
        const PROBE = 0x08;
        /// NACK: refers to a RUDI packet.
        const RUDI = 0x08;
        /// Request, control: opens the PDC.
        const SYN = 0x04;
        /// ACK: the target asks for a close command.
        const PLEASE_CLOSE = 0x04;
        /// ACK: the target asks for a clear.
        const PLEASE_CLEAR = 0x02;
    }
}

header! {
    /// `type:5 next_hdr:4 flags:7`, the start of every header.
    Prologue[2] { bits: U16 }
}

impl Prologue {
    pub fn new(kind: PacketType, next: NextHeader, flags: Flags) -> Self {
        let bits =
            u16::from(kind.0) << 11 | u16::from(next.0 & 0xF) << 7 | u16::from(flags.bits() & 0x7F);
        Self { bits: bits.into() }
    }

    pub fn control(kind: ControlType, flags: Flags) -> Self {
        Self::new(PacketType::CONTROL, NextHeader(kind.0), flags)
    }

    /// The same, with more flags.
    pub fn with(self, flags: Flags) -> Self {
        Self {
            bits: self.bits | u16::from(flags.bits() & 0x7F),
        }
    }

    pub fn kind(self) -> PacketType {
        PacketType((self.bits.get() >> 11) as u8)
    }

    pub fn next_header(self) -> NextHeader {
        NextHeader((self.bits.get() >> 7) as u8 & 0xF)
    }

    pub fn control_type(self) -> ControlType {
        ControlType(self.next_header().0)
    }

    pub fn flags(self) -> Flags {
        Flags::from_bits_retain(self.bits.get() as u8 & 0x7F)
    }

    pub fn has(self, flags: Flags) -> bool {
        self.flags().contains(flags)
    }
}

/// How a request or control packet names its PDC at the receiver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    /// The PDC is opening, and began at this PSN.
    Syn { start: Psn },
    /// The receiver's id for the PDC.
    Open(PdcId),
}

header! {
    /// A RUD or ROD request, and the first 12 bytes of a control packet.
    Request[12] {
        pub prologue: Prologue,
        /// In a control packet, the probe's opaque value.
        pub clear_psn_offset: I16,
        pub psn: U32,
        pub spdcid: U16,
        /// With syn, `pdc_info:4 psn_offset:12`.
        pub dpdcid: U16,
    }
}

impl Request {
    /// The header of the packet `count` PSNs later, with the same flags and CLEAR_PSN.
    #[inline]
    pub fn after(mut self, count: u32) -> Self {
        if self.prologue.has(Flags::SYN) {
            self.dpdcid = self.dpdcid.get().wrapping_add(count as u16).into();
        }
        self.psn = (self.psn() + count).0.into();
        self.clear_psn_offset = self
            .clear_psn_offset
            .get()
            .wrapping_sub(count as i16)
            .into();
        self
    }

    /// Whether this is `first.after(count)`, whether or not either asks for an ACK. The fields are
    /// compared a word at a time, since a valid CLEAR_PSN offset or syn offset never carries.
    #[inline(always)]
    pub fn is_after(&self, first: &Self, count: u32) -> bool {
        const ACK_REQUEST: u32 = (Flags::ACK_REQUEST.bits() as u32) << 16;
        let words = |header: &Self| {
            let words: [U32; 3] = zerocopy::transmute!(*header);
            (words[0].get() | ACK_REQUEST, words[1].get(), words[2].get())
        };
        let ((start, psn, ids), this) = (words(first), words(self));
        let syn_offset = count * u32::from(first.prologue.has(Flags::SYN));
        this == (
            start.wrapping_sub(count),
            psn.wrapping_add(count),
            ids.wrapping_add(syn_offset),
        )
    }

    pub fn psn(&self) -> Psn {
        Psn(self.psn.get())
    }

    pub fn clear_psn(&self) -> Psn {
        self.psn().offset(self.clear_psn_offset.get().into())
    }

    pub fn source(&self) -> PdcId {
        PdcId(self.spdcid.get())
    }

    pub fn destination(&self) -> Destination {
        if self.prologue.has(Flags::SYN) {
            let offset = u32::from(self.dpdcid.get()) & MAX_SYN_OFFSET;
            Destination::Syn {
                start: self.psn().offset(-(offset as i32)),
            }
        } else {
            Destination::Open(PdcId(self.dpdcid.get()))
        }
    }

    /// Whether a [`CreditTarget`] follows.
    #[inline]
    pub fn has_credit_target(&self) -> bool {
        matches!(
            self.prologue.kind(),
            PacketType::RUD_CC_REQ | PacketType::ROD_CC_REQ
        )
    }

    pub fn is_rod(&self) -> bool {
        match self.prologue.kind() {
            PacketType::CONTROL => self.prologue.has(Flags::IS_ROD),
            kind => matches!(kind, PacketType::ROD_REQ | PacketType::ROD_CC_REQ),
        }
    }
}

header! {
    /// Follows a request that holds one piece of a packet. Then come that packet's SES headers, and
    /// the piece of its payload. UET has no such header.
    Fragment[6] {
        /// That of the whole packet.
        pub next_header: NextHeader,
        pub header_size: u8,
        pub index: u8,
        pub reserved: u8,
        /// The whole packet's payload.
        pub payload_length: U16,
    }
}

impl Fragment {
    /// The payload of every piece but the last.
    pub const PAYLOAD: u16 = 1024;
}

header! {
    /// What follows a request that uses receiver credit.
    CreditTarget[4] {
        pub ccc_id: u8,
        pub credit_target: U24,
    }
}

impl CreditTarget {
    /// As the payload of a credit request.
    pub fn to_payload(self) -> u32 {
        u32::from_be_bytes(zerocopy::transmute!(self))
    }
}

header! {
    /// A RUD or ROD request that uses receiver credit.
    CreditRequest[16] {
        pub request: Request,
        pub demand: CreditTarget,
    }
}

impl CreditRequest {
    pub fn new(mut request: Request, demand: CreditTarget) -> Self {
        let (kind, plain) = match request.is_rod() {
            true => (PacketType::ROD_CC_REQ, request.prologue),
            false => (PacketType::RUD_CC_REQ, request.prologue),
        };
        request.prologue = Prologue::new(kind, plain.next_header(), plain.flags());
        Self { request, demand }
    }
}

header! {
    /// A control packet.
    Control[16] {
        pub request: Request,
        pub payload: U32,
    }
}

impl Control {
    pub fn probe_opaque(&self) -> u16 {
        self.request.clear_psn_offset.get() as u16
    }

    /// The total in a credit packet.
    pub fn credit(&self) -> U24 {
        U24::new(self.payload.get() >> 8)
    }

    pub fn credit_payload(credit: U24) -> u32 {
        credit.get() << 8
    }

    /// What a credit request asks for.
    pub fn credit_target(&self) -> CreditTarget {
        zerocopy::transmute!(self.payload)
    }
}

header! {
    /// An acknowledgement.
    Ack[12] {
        pub prologue: Prologue,
        /// With the probe flag, the probe's opaque value.
        pub ack_psn_offset: I16,
        pub cack_psn: U32,
        pub spdcid: U16,
        pub dpdcid: U16,
    }
}

impl Ack {
    pub fn cack_psn(&self) -> Psn {
        Psn(self.cack_psn.get())
    }

    /// The packet that is answered, unless this answers a probe.
    pub fn ack_psn(&self) -> Option<Psn> {
        let psn = self.cack_psn().offset(self.ack_psn_offset.get().into());
        (!self.prologue.has(Flags::PROBE)).then_some(psn)
    }

    /// The opaque value of the probe that is answered, if one is.
    pub fn probe_opaque(&self) -> Option<u16> {
        let opaque = self.ack_psn_offset.get() as u16;
        self.prologue.has(Flags::PROBE).then_some(opaque)
    }
}

header! {
    /// What follows the ACK header in ACK_CC and ACK_CCX.
    Sack[12] {
        /// `cc_type:4 reserved:4`; type 0 is NSCC and 1 is credit.
        pub cc_type: u8,
        pub mpr: u8,
        pub sack_psn_offset: I16,
        /// Bit `i`, from the least significant, is the packet at the SACK base plus `i`.
        pub bitmap: U64,
    }
}

impl Sack {
    /// The `cc_type` of an ACK_CC that has a [`CreditState`].
    pub const CREDIT: u8 = 0x10;
}

header! {
    /// The congestion state of an ACK_CC of type NSCC.
    NsccState[8] {
        /// Request arrival to ACK departure, in units of 128 ns. 0 if not measured.
        pub service_time: U16,
        /// `restore_cwnd:1 rcv_cwnd_pend:7`.
        pub back_pressure: u8,
        /// A running total, in units of 256 bytes.
        pub rcvd_bytes: U24,
        pub ooo_count: U16,
    }
}

header! {
    /// The congestion state of an ACK_CC of type credit.
    CreditState[8] {
        pub credit: U24,
        pub reserved: U24,
        pub ooo_count: U16,
    }
}

header! {
    /// A negative acknowledgement.
    Nack[16] {
        pub prologue: Prologue,
        pub code: NackCode,
        pub vendor_code: u8,
        /// For RUDI, the packet id.
        pub psn: U32,
        /// 0 if the NACK's sender has no PDC.
        pub spdcid: U16,
        pub dpdcid: U16,
        pub payload: U32,
    }
}

impl Nack {
    /// The vendor code of an UNEXP_EVENT for a request whose type does not fit the congestion control.
    pub const OTHER_CONGESTION_CONTROL: u8 = b'R';

    pub fn of_mismatch(request: &Request) -> Self {
        Self {
            vendor_code: Self::OTHER_CONGESTION_CONTROL,
            ..Self::of(request, NackCode::UNEXP_EVENT)
        }
    }

    /// One that turns `request` back, from a NIC that has no PDC for it.
    pub fn of(request: &Request, code: NackCode) -> Self {
        let flags = request.prologue.flags() & Flags::RETX;
        Self {
            prologue: Prologue::new(PacketType::NACK, NextHeader::NONE, flags),
            code,
            psn: request.psn,
            dpdcid: request.spdcid,
            ..Self::default()
        }
    }

    /// With the congestion mark that its packet arrived with.
    pub fn echoing(mut self, is_marked: bool) -> Self {
        if is_marked {
            self.prologue = self.prologue.with(Flags::MARKED);
        }
        self
    }
}

header! {
    /// A RUDI request or response.
    Rudi[8] {
        pub prologue: Prologue,
        pub reserved: U16,
        pub packet_id: U32,
    }
}

header! {
    /// An unreliable datagram.
    Uud[4] {
        pub prologue: Prologue,
        pub reserved: U16,
    }
}

/// The congestion state that an ACK carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CcState<'a> {
    None,
    Nscc(&'a NsccState),
    Credit(&'a CreditState),
    /// A type or an extended form that UET 1.0 gives no use.
    Other(&'a [u8]),
}

/// A packet's PDS header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Header<'a> {
    Request(&'a Request, Option<&'a CreditTarget>),
    Ack(&'a Ack, Option<&'a Sack>, CcState<'a>),
    Nack(&'a Nack),
    Control(&'a Control),
    Rudi(&'a Rudi),
    Uud(&'a Uud),
}

/// Bytes of state in ACK_CCX and NACK_CCX.
const CCX_STATE: usize = 16;

impl<'a> Header<'a> {
    /// Parses the start of a UDP payload, and returns what follows the PDS header.
    #[inline]
    pub fn parse(packet: &'a [u8]) -> Result<(Self, &'a [u8]), ParseError> {
        let (prologue, _) = split::<Prologue>(packet)?;
        match prologue.kind() {
            PacketType::RUD_REQ | PacketType::ROD_REQ => {
                split(packet).map(|(request, rest)| (Self::Request(request, None), rest))
            }
            PacketType::RUD_CC_REQ | PacketType::ROD_CC_REQ => {
                let (request, rest) = split(packet)?;
                split(rest).map(|(credit, rest)| (Self::Request(request, Some(credit)), rest))
            }
            PacketType::ACK => {
                split(packet).map(|(ack, rest)| (Self::Ack(ack, None, CcState::None), rest))
            }
            PacketType::ACK_CC | PacketType::ACK_CCX => Self::parse_ack_cc(packet),
            PacketType::NACK => split(packet).map(|(nack, rest)| (Self::Nack(nack), rest)),
            PacketType::NACK_CCX => {
                let (nack, rest) = split(packet)?;
                split::<[u8; CCX_STATE]>(rest).map(|(_, rest)| (Self::Nack(nack), rest))
            }
            PacketType::CONTROL => {
                split(packet).map(|(control, rest)| (Self::Control(control), rest))
            }
            PacketType::RUDI_REQ | PacketType::RUDI_RESP => {
                split(packet).map(|(rudi, rest)| (Self::Rudi(rudi), rest))
            }
            PacketType::UUD_REQ => split(packet).map(|(uud, rest)| (Self::Uud(uud), rest)),
            other => Err(ParseError::UnknownType(other)),
        }
    }

    fn parse_ack_cc(packet: &'a [u8]) -> Result<(Self, &'a [u8]), ParseError> {
        let (ack, rest) = split::<Ack>(packet)?;
        let (sack, rest) = split::<Sack>(rest)?;
        let (state, rest) = match (ack.prologue.kind(), sack.cc_type >> 4) {
            (PacketType::ACK_CCX, _) => {
                split::<[u8; CCX_STATE]>(rest).map(|(state, rest)| (CcState::Other(state), rest))
            }
            (_, 0) => split(rest).map(|(state, rest)| (CcState::Nscc(state), rest)),
            (_, 1) => split(rest).map(|(state, rest)| (CcState::Credit(state), rest)),
            _ => split::<[u8; 8]>(rest).map(|(state, rest)| (CcState::Other(state), rest)),
        }?;
        Ok((Self::Ack(ack, Some(sack), state), rest))
    }
}
