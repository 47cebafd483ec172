//! The links and their wrappers, through the `Link` trait.

mod memory;
mod shm;
mod udp;
mod wrappers;

use std::net::SocketAddr;

use uet_link::memory::MemoryNetwork;
use uet_link::{Entropy, Interface, Link, Path, PortId, Properties, Received, TxBurst};

/// A link with one open port.
struct End {
    link: Box<dyn Link>,
    port: PortId,
    home: SocketAddr,
    buffer: Vec<u8>,
}

impl End {
    fn new(mut link: Box<dyn Link>) -> Self {
        let (port, number) = link.open_port(0).unwrap();
        Self {
            home: SocketAddr::new(link.properties().interface.ip, number),
            link,
            port,
            buffer: vec![0; 65_536],
        }
    }

    fn on(network: &MemoryNetwork) -> Self {
        Self::new(memory_link(network))
    }

    fn path_to(&self, remote: SocketAddr) -> Path {
        let local = self.port;
        Path::new(local, remote)
    }

    fn send(&mut self, to: SocketAddr, entropy: Entropy, bytes: &[u8], segment_size: usize) {
        let path = self.path_to(to);
        let burst = TxBurst::new(&path, entropy, bytes, segment_size);
        self.link.transmit(&burst).unwrap();
    }

    fn receive(&mut self) -> Option<Received> {
        self.link.receive(self.link.now(), &mut self.buffer)
    }

    /// The packets of each burst that is waiting.
    fn bursts(&mut self) -> Vec<Vec<Vec<u8>>> {
        let mut bursts = Vec::new();
        while let Some(received) = self.receive() {
            match received {
                Received::Burst(burst) => {
                    let packets = self.buffer[..burst.len].chunks(burst.segment_size);
                    bursts.push(packets.map(Vec::from).collect());
                }
                Received::Dropped => {}
                report => panic!("{report:?}"),
            }
        }
        bursts
    }

    fn packets(&mut self) -> Vec<Vec<u8>> {
        self.bursts().concat()
    }
}

fn memory_link(network: &MemoryNetwork) -> Box<dyn Link> {
    Box::new(network.link(Properties::new(Interface::LOOPBACK)))
}
