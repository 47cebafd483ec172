//! The responses to a request.

use uet_pds::GuaranteedResponse;
use uet_wire::pds::NextHeader;
use uet_wire::ses::{
    DataResponse, RequestHeader, Response, ResponseOpcode, ResponseStart, ReturnCode,
    SmallDataResponse,
};
use uet_wire::{MessageId, Psn, U24};
use zerocopy::IntoBytes;

/// What a response repeats of its request.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Addressee {
    /// None for a short header. Only its PSN names such a request.
    pub message: Option<MessageId>,
    job_id: u32,
}

/// The header before read data or a fetched value.
pub(crate) enum DataHeader {
    Standard(DataResponse),
    Small(SmallDataResponse),
}

impl DataHeader {
    pub fn next_header(&self) -> NextHeader {
        match self {
            Self::Standard(_) => NextHeader::RESPONSE_DATA,
            Self::Small(_) => NextHeader::SMALL_RESPONSE_DATA,
        }
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Standard(header) => header.as_bytes(),
            Self::Small(header) => header.as_bytes(),
        }
    }
}

pub(crate) fn guaranteed(response: Response) -> GuaranteedResponse {
    GuaranteedResponse::new(NextHeader::RESPONSE, response.as_bytes(), &[])
}

impl Addressee {
    #[inline]
    pub fn of(request: &RequestHeader) -> Self {
        Self {
            message: (!request.format.is_short()).then_some(request.message_id),
            job_id: request.job_id,
        }
    }

    #[inline]
    fn response(self, start: ResponseStart, modified_length: u32) -> Response {
        Response {
            start,
            message_id: self.message.unwrap_or_default().0.into(),
            ri_generation: 0,
            job_id: U24::new(self.job_id),
            modified_length: modified_length.into(),
        }
    }

    /// The default response.
    #[inline]
    pub fn success(self, length: u32) -> Response {
        self.response(
            ResponseStart::new(ResponseOpcode::DEFAULT, ReturnCode::OK),
            length,
        )
    }

    /// Success, with a `modified_length` that the sender must see.
    pub fn answer(self, modified_length: u32) -> Response {
        let start = ResponseStart::new(ResponseOpcode::RESPONSE, ReturnCode::OK);
        self.response(start, modified_length)
    }

    /// Only the header was kept.
    pub fn deferral(self) -> Response {
        let start = ResponseStart::new(ResponseOpcode::RESPONSE, ReturnCode::OK);
        self.response(start.on_overflow_list(), 0)
    }

    pub fn refusal(self, code: ReturnCode) -> Response {
        self.response(ResponseStart::new(ResponseOpcode::RESPONSE, code), 0)
    }

    pub fn guaranteed_refusal(self, code: ReturnCode) -> GuaranteedResponse {
        guaranteed(self.refusal(code))
    }

    /// The header of `length` bytes, from `offset` of the `total` that the request with `psn` reads.
    /// With a code that is no success it stands for that total, and no bytes follow.
    #[inline]
    pub fn data_header(
        self,
        psn: Psn,
        code: ReturnCode,
        (offset, length): (u32, u16),
        total: u32,
    ) -> DataHeader {
        let start = ResponseStart::new(ResponseOpcode::WITH_DATA, code);
        let (job_id, payload_length) = (U24::new(self.job_id), length.into());
        match self.message {
            Some(MessageId(id)) => DataHeader::Standard(DataResponse {
                start,
                response_message_id: id.into(),
                reserved: 0,
                job_id,
                read_request_message_id: id.into(),
                payload_length,
                modified_length: total.into(),
                message_offset: offset.into(),
            }),
            None => DataHeader::Small(SmallDataResponse {
                start,
                payload_length,
                reserved: 0,
                job_id,
                original_request_psn: psn.0.into(),
            }),
        }
    }

    /// All that a request reads or fetches, to ride in its ACK.
    pub fn with_data(self, psn: Psn, data: &[u8]) -> GuaranteedResponse {
        let length = data.len() as u16;
        let header = self.data_header(psn, ReturnCode::OK, (0, length), length.into());
        GuaranteedResponse::new(header.next_header(), header.bytes(), data)
    }
}
