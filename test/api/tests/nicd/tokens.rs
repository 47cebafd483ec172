//! Memory by token.

use uet_api_tests::prelude::*;
use uet_regmap::descriptor::{MemoryType, Segment};

use crate::cast::*;
use crate::rogue::Rogue;

tests! {
    an_import_is_a_source_a_destination_and_a_target,
    a_token_has_no_more_rights_than_its_region,
    an_import_has_no_more_rights_than_its_token,
    a_forged_token_is_refused,
    an_offset_past_the_end_is_refused,
    revoking_closing_or_dying_ends_every_access,
    revoking_stops_a_transfer_midway,
    a_token_means_nothing_to_the_next_daemon,
    the_embedded_nic_has_no_tokens,
}

const LOCAL: u64 = FI_SEND | FI_RECV | FI_READ | FI_WRITE;
const ALL: u64 = LOCAL | FI_REMOTE_READ | FI_REMOTE_WRITE;
const LEN: usize = 300_001;
/// The key of the importer's peer.
const PEER_KEY: u64 = 1;

/// A process of Alice's that exports `len` patterned bytes, which lie in two pieces.
struct Owner {
    process: Process,
    token: Token,
}

impl Owner {
    fn start(len: usize) -> Self {
        let process = run_as(ALICE, |parent| {
            let domain = Domain::open(&Setup::default());
            let parts = [(0, 1000), (1000, len - 1000)]
                .map(|(start, len)| Buffer::of(&pattern(1, start, len)));
            let region = domain.register_parts(&parts).access(ALL).open().unwrap();
            let token = domain.export(&region, ALL).unwrap();
            parent.send(&token);
            loop {
                match &parent.receive_away()[..] {
                    b"revoke" => domain.revoke(&region, &token).unwrap(),
                    b"close" => region.close().unwrap(),
                    b"clear" => parts
                        .iter()
                        .for_each(|part| part.set(&vec![0; part.size()])),
                    _ => parent.send(&parts.iter().flat_map(Buffer::bytes).collect::<Vec<_>>()),
                }
                parent.announce("done");
            }
        });
        Self {
            token: process.receive().try_into().unwrap(),
            process,
        }
    }

    fn order(&self, order: &str) {
        self.process.announce(order);
        self.process.reached("done");
    }

    fn memory(&self) -> Buffer {
        self.process.announce("show");
        let bytes = self.process.receive();
        self.process.reached("done");
        Buffer::of(&bytes)
    }
}

/// Imports a token, and opens it to `node`'s peers under [`KEY`].
fn expose(node: &Node, token: &Token, access: u64) -> Region {
    let (import, _) = node.domain.import(token, access, KEY).unwrap();
    import.bind(node, 0).and_then(|()| import.enable()).unwrap();
    import
}

fn an_import_is_a_source_a_destination_and_a_target() {
    let _daemon = Daemon::start(&[]);
    let (owner, (node, peer)) = (Owner::start(LEN), pair());
    assert_eq!(node.domain.import(&owner.token, FI_SEND, 0).unwrap().1, LEN);
    let (import, mut expected) = (expose(&node, &owner.token, ALL), pattern(1, 0, LEN));
    for (start, len) in [(0, 8), (996, 8), (500, 20_000), (0, LEN), (LEN - 1, 1)] {
        let (there, far) = (offset(start, len), Buffer::new(len));
        let _region = peer.expose(&far, PEER_KEY);
        let outward: [&dyn Fn(); 4] = [
            &|| {
                _ = [
                    peer.recv(&far).post(),
                    node.send(&there).described_by(&import).post(),
                ]
                .map(|op| op.done())
            },
            &|| {
                _ = [
                    peer.recv(&far).post(),
                    node.send(&there)
                        .described_by(&import)
                        .flags(FI_INJECT_COMPLETE)
                        .post(),
                ]
                .map(|op| op.done())
            },
            &|| _ = node.write(&there, PEER_KEY).described_by(&import).done(),
            &|| _ = peer.read(&far, KEY).at(start as u64).done(),
        ];
        let inward: [&dyn Fn(); 3] = [
            &|| {
                _ = [
                    node.recv(&there).described_by(&import).post(),
                    peer.send(&far).post(),
                ]
                .map(|op| op.done())
            },
            &|| _ = node.read(&there, PEER_KEY).described_by(&import).done(),
            &|| _ = peer.write(&far, KEY).at(start as u64).done(),
        ];
        for transfer in outward {
            far.fill(99);
            transfer();
            far.assert_bytes(&expected[start..][..len]);
        }
        for (transfer, seed) in inward.into_iter().zip(2..) {
            far.fill(seed);
            transfer();
            expected[start..][..len].copy_from_slice(&far.bytes());
            owner.memory().assert_bytes(&expected);
        }
    }
    let (word, old) = (owner.memory().word(), number(0));
    peer.add(1, KEY).fetch(&old).done();
    assert_eq!(
        (old.word(), owner.memory().word()),
        (word, word.wrapping_add(1))
    );
    assert_eq!(
        node.send(&offset(0, 8))
            .described_by(&import)
            .flags(FI_INJECT)
            .rejection(),
        FI_EINVAL
    );
}

fn a_token_has_no_more_rights_than_its_region() {
    let _daemon = Daemon::start(&[]);
    let domain = Domain::open(&Setup::default());
    let region = domain
        .register(&number(0))
        .access(FI_SEND | FI_REMOTE_READ)
        .open()
        .unwrap();
    for wider in [FI_RECV, FI_REMOTE_WRITE, FI_SEND | FI_READ] {
        assert_eq!(domain.export(&region, wider), Err(FI_EACCES));
    }
    assert_eq!(domain.export(&region, 0), Err(FI_EINVAL));
    let token = domain.export(&region, FI_SEND).unwrap();
    let (import, _) = domain.import(&token, FI_SEND, 0).unwrap();
    assert_eq!(
        domain.export(&import, FI_SEND),
        Err(FI_EINVAL),
        "an import was passed on"
    );
    assert_eq!(
        domain.revoke(&import, &token),
        Err(FI_ENOKEY),
        "an importer revoked the token"
    );
}

fn an_import_has_no_more_rights_than_its_token() {
    let _daemon = Daemon::start(&[]);
    let (owner, (node, peer), memory) = (Domain::open(&Setup::default()), pair(), number(7));
    let _far = peer.expose(&number(9), PEER_KEY);
    let (region, word) = (
        owner.register(&memory).access(ALL).open().unwrap(),
        offset(0, 8),
    );
    let [readable, writable] =
        [FI_WRITE | FI_REMOTE_READ, FI_RECV].map(|access| owner.export(&region, access).unwrap());
    for (token, wider) in [
        (readable, FI_RECV),
        (readable, FI_REMOTE_WRITE),
        (writable, FI_SEND),
        (writable, FI_REMOTE_READ),
    ] {
        assert_eq!(
            node.domain.import(&token, wider, KEY).err(),
            Some(FI_EACCES)
        );
    }
    let import = expose(&node, &readable, FI_WRITE | FI_REMOTE_READ);
    node.read(&word, PEER_KEY)
        .described_by(&import)
        .fails(FI_EFAULT);
    peer.write(&number(1), KEY).fails(FI_EACCES);
    let (import, _) = node.domain.import(&writable, FI_RECV, 0).unwrap();
    node.write(&word, PEER_KEY)
        .described_by(&import)
        .fails(FI_EFAULT);
    assert_eq!(memory.word(), 7);
}

fn a_forged_token_is_refused() {
    let _daemon = Daemon::start(&[]);
    let domain = Domain::open(&Setup::default());
    let region = domain.register(&number(0)).access(FI_SEND).open().unwrap();
    let tokens: Vec<_> = (0..64)
        .map(|_| u128::from_ne_bytes(domain.export(&region, FI_SEND).unwrap()))
        .collect();
    for bit in (0..128).map(|position| 1 << position) {
        assert_eq!(
            domain
                .import(&(tokens[0] ^ bit).to_ne_bytes(), FI_SEND, 0)
                .err(),
            Some(FI_ENOKEY)
        );
        // An address or a count would leave some bits the same in all.
        assert!(tokens.iter().any(|token| (token ^ tokens[0]) & bit != 0));
    }
    assert_eq!(domain.import(&[0; 16], FI_SEND, 0).err(), Some(FI_ENOKEY));
}

fn an_offset_past_the_end_is_refused() {
    let _daemon = Daemon::start(&[]);
    let (owner, (rogue, node)) = (Owner::start(LEN), Rogue::open(&Setup::default()));
    let (peer, far) = (Node::open(&Setup::default()), Buffer::new(8));
    node.meet(&peer);
    let (import, _far) = (
        expose(&node, &owner.token, ALL),
        peer.expose(&far, PEER_KEY),
    );
    for start in [LEN - 7, LEN, 1 << 40, usize::MAX - 3] {
        let there = offset(start, 8);
        for request in [
            node.send(&there),
            node.recv(&there),
            node.write(&there, PEER_KEY),
            node.read(&there, PEER_KEY),
        ] {
            assert_eq!(request.described_by(&import).rejection(), FI_EINVAL);
        }
        peer.write(&far, KEY)
            .at(start as u64)
            .post()
            .fails_somehow();
    }
    // The NIC checks too, since an importer need not use the provider.
    for (request, start) in [
        (node.read(&offset(1, 8), PEER_KEY), 1),
        (node.write(&offset(2, 8), PEER_KEY), 2),
    ] {
        let forged = request.described_by(&import).flags(FI_MORE).post();
        rogue.edit(
            |at: &Segment| (at.memory, at.address) == (MemoryType::IMPORTED, start as u64),
            |at| at.address = LEN as u64 - 7,
        );
        node.read(&number(0), PEER_KEY).done();
        forged.fails(FI_EFAULT);
    }
    far.assert_zero();
    owner.memory().assert_pattern(1);
}

fn revoking_closing_or_dying_ends_every_access() {
    let _daemon = Daemon::start(&[]);
    for end in ["revoke", "close", "die"] {
        let (owner, (node, peer), far) = (Owner::start(LEN), pair(), Buffer::patterned(LEN, 2));
        let (import, _far) = (
            expose(&node, &owner.token, ALL),
            peer.expose(&far, PEER_KEY),
        );
        let (there, token) = (offset(0, LEN), owner.token);
        let early = node.recv(&there).described_by(&import).post();
        let survivor = (end != "die")
            .then_some(owner)
            .inspect(|owner| owner.order(end));
        node.write(&there, PEER_KEY)
            .described_by(&import)
            .fails(FI_EFAULT);
        node.read(&there, PEER_KEY)
            .described_by(&import)
            .fails(FI_EFAULT);
        peer.write(&far, KEY).fails(FI_EFAULT);
        peer.read(&far, KEY).fails(FI_EFAULT);
        peer.send(&far).post().wait();
        assert_mentions(&early.fails(FI_EFAULT).sentence, "token has ended");
        wait::until("the token to go", || {
            node.domain.import(&token, FI_SEND, 0).err() == Some(FI_ENOKEY)
        });
        far.assert_pattern(2);
        survivor.inspect(|owner| owner.memory().assert_pattern(1));
        node.assert_works_with(&peer);
    }
}

fn revoking_stops_a_transfer_midway() {
    let _daemon = Daemon::start(&[]);
    let (owner, node) = (Owner::start(MIB), Node::open(&Setup::default()));
    let _import = expose(&node, &owner.token, ALL);
    let writer = run_as(BOB, |parent| {
        let (node, source) = (
            Node::across(parent, &Setup::default()),
            Buffer::patterned(MIB, 2),
        );
        node.write(&source, KEY).done();
        let mut writes: std::collections::VecDeque<_> =
            (0..8).map(|_| node.write(&source, KEY).post()).collect();
        parent.announce("writing");
        while writes.pop_front().unwrap().wait().err == 0 {
            writes.push_back(node.write(&source, KEY).post());
        }
        writes.iter().for_each(|write| _ = write.wait());
    });
    node.meet_across(&writer);
    writer.reached("writing");
    owner.order("revoke");
    owner.order("clear");
    writer.finish();
    owner.memory().assert_zero();
}

fn a_token_means_nothing_to_the_next_daemon() {
    let daemon = Daemon::start(&[]);
    let (owner, socket) = (Owner::start(LEN), daemon.socket.clone());
    drop(daemon);
    let _daemon = Daemon::start_at(socket, &[]);
    let successor = Owner::start(LEN);
    assert_ne!(owner.token, successor.token);
    assert_eq!(
        Domain::open(&Setup::default())
            .import(&owner.token, FI_SEND, 0)
            .err(),
        Some(FI_ENOKEY)
    );
}

fn the_embedded_nic_has_no_tokens() {
    let domain = Domain::open(&Setup::default());
    let region = domain.register(&number(0)).access(FI_SEND).open().unwrap();
    assert_eq!(domain.export(&region, FI_SEND), Err(FI_EOPNOTSUPP));
    assert_eq!(domain.revoke(&region, &[0; 16]), Err(FI_EOPNOTSUPP));
    assert_eq!(
        domain.import(&[0; 16], FI_SEND, 0).err(),
        Some(FI_EOPNOTSUPP)
    );
}
