//! The frames of a pcap or pcapng file.

use std::io::Read;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use pcap_file::DataLink;
use pcap_file::pcap::{PcapReader, PcapTsResolution};
use pcap_file::pcapng::blocks::{ENHANCED_PACKET_BLOCK, PACKET_BLOCK, SIMPLE_PACKET_BLOCK};
use pcap_file::pcapng::{Block, PcapNgReader, PcapNgState};

const PCAPNG_MAGIC: [u8; 4] = [0x0A, 0x0D, 0x0D, 0x0A];
const GZIP_MAGIC: [u8; 2] = [0x1F, 0x8B];
const DAMAGED: &str = "the file is cut off or damaged";

pub struct Frame<'a> {
    /// Since 1970.
    pub time: Duration,
    pub link: DataLink,
    pub bytes: &'a [u8],
}

/// Takes each frame, or the reason why it is unreadable.
pub type Visitor<'v> = &'v mut dyn FnMut(Result<Frame>) -> Result<()>;

/// Fails where the file's structure breaks, since no later frame can then be found.
pub fn read(mut input: impl Read, visit: Visitor) -> Result<()> {
    let mut magic = [0; 4];
    input
        .read_exact(&mut magic)
        .context("not a pcap or pcapng file")?;
    let input = magic.chain(input);
    match magic {
        PCAPNG_MAGIC => read_pcapng(input, visit),
        _ if magic.starts_with(&GZIP_MAGIC) => {
            bail!("it is compressed: zcat FILE | uetctl decode -")
        }
        _ => read_pcap(input, visit),
    }
}

fn read_pcap(input: impl Read, visit: Visitor) -> Result<()> {
    let mut reader = PcapReader::new(input).context("not a pcap or pcapng file")?;
    let header = reader.header();
    let tick = match header.ts_resolution {
        PcapTsResolution::MicroSecond => Duration::from_micros(1),
        PcapTsResolution::NanoSecond => Duration::from_nanos(1),
    };
    while let Some(record) = reader.next_raw_packet() {
        let record = record.context(DAMAGED)?;
        let time = Duration::from_secs(record.ts_sec.into()) + tick * record.ts_frac;
        visit(Ok(Frame {
            time,
            link: header.datalink,
            bytes: &record.data,
        }))?;
    }
    Ok(())
}

fn read_pcapng(input: impl Read, visit: Visitor) -> Result<()> {
    let mut reader = PcapNgReader::new(input).context(DAMAGED)?;
    while let Some(next) = reader.next_raw_block() {
        let (raw, state) = next.context(DAMAGED)?;
        if [ENHANCED_PACKET_BLOCK, SIMPLE_PACKET_BLOCK, PACKET_BLOCK].contains(&raw.type_) {
            match raw.try_into_block(state) {
                Ok(block) => visit(frame(&block, state)),
                Err(error) => visit(Err(error.into())),
            }?;
        }
    }
    Ok(())
}

fn frame<'a>(block: &'a Block, state: &PcapNgState) -> Result<Frame<'a>> {
    let (interface, time, bytes) = match block {
        Block::EnhancedPacket(packet) => (packet.interface_id, packet.timestamp, &packet.data),
        Block::Packet(packet) => (packet.interface_id.into(), packet.timestamp, &packet.data),
        Block::SimplePacket(packet) => (0, Duration::ZERO, &packet.data),
        _ => bail!("the block holds no packet"),
    };
    let description = state.interfaces().get(interface as usize);
    let link = description
        .ok_or_else(|| anyhow!("the file describes no interface {interface}"))?
        .linktype;
    Ok(Frame { time, link, bytes })
}
