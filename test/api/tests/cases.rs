//! Sizes and situations that many tests go through.

use uet_api_tests::prelude::*;

pub const INJECT_SIZE: usize = 16384;
/// The longest message that is sent whole before it has a receive.
pub const EAGER_SIZE: usize = 128 * 1024;
/// One packet, several packets, and a deferrable send.
pub const FEW_SIZES: [usize; 3] = [8, 20_000, 300_001];
pub const KEY: u64 = 0xC0DE;
/// Untagged, then tagged.
pub const TAGS: [Option<u64>; 2] = [None, Some(0xFEDC_BA98_7654_3210)];
/// Remote completion data with all 64 bits in use.
pub const DATA: u64 = 0x8123_4567_89AB_CDEF;

/// Lengths on both sides of every payload size, the inject size and the eager size.
pub fn sizes() -> impl Iterator<Item = usize> {
    let edges = [
        1,
        64,
        1024,
        2048,
        4096,
        8192,
        INJECT_SIZE,
        65536,
        EAGER_SIZE,
    ];
    let around = edges
        .into_iter()
        .flat_map(|edge| [edge - 1, edge, edge + 1]);
    around.chain([MIB + 5])
}

/// Whether a message finds its receive posted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    Expected,
    Unexpected,
}

pub const ARRIVALS: [Arrival; 2] = [Arrival::Expected, Arrival::Unexpected];

/// Every pair of an arrival and a kind of message.
pub fn situations() -> impl Iterator<Item = (Arrival, Option<u64>)> {
    ARRIVALS
        .into_iter()
        .flat_map(|arrival| TAGS.map(|tag| (arrival, tag)))
}

/// Posts a send, and waits until `receiver` holds it as an unexpected message.
#[track_caller]
pub fn send_early(send: Request, receiver: &Node) -> Op {
    let before = receiver.domain.statistic("unexpected");
    let op = send.post();
    wait::until("an unexpected message", || {
        receiver.domain.statistic("unexpected") > before
    });
    op
}

impl Arrival {
    /// Posts a send and its receive on `receiver`, in this arrival's order.
    #[track_caller]
    pub fn post(self, send: Request, receiver: &Node, receive: Request) -> (Op, Op) {
        if self == Self::Unexpected {
            return (send_early(send, receiver), receive.post());
        }
        let receive = receive.post();
        (send.post(), receive)
    }
}

/// Four separate buffers, one of them empty, of `len` bytes in all. `skew` moves the cuts.
pub fn scattered(len: usize, skew: usize, seed: u64) -> Vec<Buffer> {
    let first = len.min(skew);
    let cuts = [0, first, first, first + (len - first) / 3, len];
    let part = |cut: &[usize]| Buffer::of(&pattern(seed, cut[0], cut[1] - cut[0]));
    cuts.windows(2).map(part).collect()
}

/// The parts' bytes in one buffer.
pub fn gathered(parts: &[Buffer]) -> Buffer {
    Buffer::of(&parts.iter().flat_map(Buffer::bytes).collect::<Vec<_>>())
}

/// The buffers that a call of this form takes: scattered where it takes a vector.
pub fn buffers_for(form: Form, len: usize, skew: usize, seed: u64) -> Vec<Buffer> {
    match form {
        Form::Vector | Form::Msg => scattered(len, skew, seed),
        Form::Plain | Form::Inject => vec![Buffer::patterned(len, seed)],
    }
}

/// Every call that sends or writes: its form, and the remote data that it carries.
pub const TRANSMIT_CALLS: [(Form, Option<u64>); 7] = [
    (Form::Plain, None),
    (Form::Plain, Some(DATA)),
    (Form::Vector, None),
    (Form::Msg, None),
    (Form::Msg, Some(DATA)),
    (Form::Inject, None),
    (Form::Inject, Some(DATA)),
];

/// Every form of the calls that receive or read.
pub const RECEIVE_FORMS: [Form; 3] = [Form::Plain, Form::Vector, Form::Msg];

/// Makes `request` the given call on the given buffers.
pub fn as_call<'a>(
    request: Request<'a>,
    (form, data): (Form, Option<u64>),
    parts: &[Buffer],
) -> Request<'a> {
    let request = request.parts(parts).form(form);
    match data {
        Some(data) => request.data(data),
        None => request,
    }
}

/// `FI_TAGGED` or `FI_MSG`.
pub fn kind_flag(tag: Option<u64>) -> u64 {
    tag.map_or(FI_MSG, |_| FI_TAGGED)
}

/// A buffer that holds one number.
pub fn number(value: u64) -> Buffer {
    Buffer::of(&value.to_ne_bytes())
}

/// Checks that `operation` ends within `limit`, and returns its result.
#[track_caller]
pub fn bounded<T>(limit: Duration, operation: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = operation();
    assert!(start.elapsed() < limit, "it took {:?}", start.elapsed());
    result
}

/// A child process that keeps a region of 1 MiB open under [`KEY`] until it is killed or told
/// "stop". It posts no receive and never polls.
pub fn server(parent: &Channel) {
    let node = Node::across(parent, &Setup::default());
    let _region = node.expose(&Buffer::new(MIB), KEY);
    parent.announce("ready");
    assert_eq!(parent.receive_away(), b"stop");
}

/// Starts a [`server`], and returns it with its address in `node`'s vector.
pub fn start_server(node: &Node) -> (Process, u64) {
    let process = Process::spawn(server);
    let peer = node.meet_across(&process);
    process.reached("ready");
    (process, peer)
}

/// Why a test of the host's reports of closed ports cannot run under TSS.
pub const NO_REPORTS: &str = "an ICMP error ends nothing";

/// The same for a test of RUDI.
pub const NO_RUDI: &str = "RUDI is off";

/// How an operation to a closed UDP port fails.
pub fn closed_port_error() -> i32 {
    if keys::are_used() {
        FI_ETIMEDOUT
    } else {
        FI_ECONNREFUSED
    }
}

/// The values of `FI_UET_PROTECTION` for a test that goes through them.
pub fn protections() -> &'static [&'static str] {
    if keys::are_used() {
        &["tss"]
    } else {
        &["none", "crc"]
    }
}

pub fn in_job(job: u32) -> Setup {
    Setup::with(|setup| setup.job = Some(job))
}

pub fn datagram_setup() -> Setup {
    Setup::with(|setup| {
        (setup.ep_type, setup.caps, setup.order) = (FI_EP_DGRAM, FI_MSG | FI_SOURCE, 0)
    })
}

/// Moves 1 MiB by a send, a write and a read, and checks it.
pub fn move_a_mebibyte(a: &Node, b: &Node) {
    let (target, sink) = (Buffer::new(MIB), Buffer::new(MIB));
    let _region = b.expose(&target, KEY);
    a.deliver(b, MIB);
    a.write(&Buffer::patterned(MIB, 1), KEY).done();
    a.read(&sink, KEY).done();
    sink.assert_pattern(1);
}

/// [`move_a_mebibyte`], then atomics that must each run once.
pub fn use_every_operation(a: &Node, b: &Node) {
    move_a_mebibyte(a, b);
    let (total, old) = (number(0), number(0));
    let _region = b.expose(&total, KEY);
    for count in 0..50 {
        a.add(1, KEY).fetch(&old).done();
        assert_eq!(old.word(), count);
    }
}

/// Checks that a page that is missing from a region, or from a source, fails only what touches it.
pub fn reach_into_a_hole(a: &Node, b: &Node) {
    let (memory, local) = (Buffer::patterned(64 * PAGE, 1), Buffer::new(64 * PAGE));
    let (_region, hole) = (b.expose(&memory, KEY), memory.slice(40 * PAGE, PAGE));
    hole.protect(libc::PROT_NONE);
    a.read(&local, KEY).fails(FI_EFAULT);
    a.add(1, KEY)
        .at(hole.address() as u64 - memory.address() as u64)
        .fails(FI_EFAULT);
    let whole = local.slice(0, 40 * PAGE);
    a.read(&whole, KEY).done();
    whole.assert_pattern(1);
    a.write(&local, KEY).fails(FI_EFAULT);
    let _other = b.expose(&local, KEY + 1);
    a.write(&memory, KEY + 1).fails(FI_EFAULT);
    hole.protect(libc::PROT_READ | libc::PROT_WRITE);
}
