//! `FI_HMEM`, over memory that only the application's copy callbacks can reach.

use std::sync::mpsc;

use uet_api_tests::fabric::hmem::{self, DeviceMemory};
use uet_api_tests::prelude::*;

use crate::cases::*;

tests! {
    messages_are_staged_in_both_directions.everywhere(),
    rma_is_staged_at_both_ends.everywhere(),
    atomics_are_staged.both_orders(),
    the_domains_of_a_process_are_one_actor.any_link().embedded("two daemons would be two actors"),
    a_failed_copy_fails_its_operation.both_orders(),
    bad_overrides_are_turned_down,
    cuda_calls_can_be_forbidden_only_where_none_is_needed.any_link(),
    a_process_with_an_amd_gpu_stages_by_itself.any_link().one_host(),
    a_process_with_an_intel_gpu_stages_by_itself.any_link().one_host(),
    a_copy_serves_many_packets.both_orders(),
    many_messages_are_staged_at_once.both_orders_and_loss(),
    a_closed_endpoint_leaves_no_copy_behind,
}

pub fn setup() -> Setup {
    Setup {
        mr_mode: FI_MR_ENDPOINT | FI_MR_HMEM,
        ..Setup::with_caps(FI_HMEM)
    }
}

pub fn accelerated_pair() -> (Node, Node) {
    let [a, b] = [(); 2].map(|()| {
        let domain = Domain::open(&setup());
        domain.override_copies();
        Node::open_in(&domain, &setup())
    });
    a.meet(&b);
    (a, b)
}

/// New device memory on `node`, open to peers under `key`.
pub fn on_device(node: &Node, key: u64, len: usize, seed: u64) -> (DeviceMemory, Region) {
    let memory = DeviceMemory::new(len, seed);
    let access = FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
    let registration = node
        .domain
        .register(&memory.pointer)
        .iface(FI_HMEM_CUDA)
        .access(access);
    (memory, registration.key(key).open_on(node).unwrap())
}

const LENS: [usize; 5] = [1, 8193, 32_768, EAGER_SIZE + 1, MIB + 5];

fn messages_are_staged_in_both_directions() {
    let (a, b) = accelerated_pair();
    for (len, seed) in LENS.into_iter().zip(1..) {
        for (arrival, form) in ARRIVALS.into_iter().zip([Form::Plain, Form::Msg]) {
            let ((source, from), (sink, into)) =
                (on_device(&a, 1, len, seed), on_device(&b, 1, len + 9, 0));
            let pieces = |whole: &Buffer| match form {
                Form::Plain => vec![whole.clone()],
                _ => whole.chunks(whole.size().div_ceil(3)).collect(),
            };
            let send = as_call(
                a.send(&source.pointer),
                (form, None),
                &pieces(&source.pointer),
            );
            let receive = as_call(b.recv(&sink.pointer), (form, None), &pieces(&sink.pointer));
            let (sent, received) =
                arrival.post(send.described_by(&from), &b, receive.described_by(&into));
            assert_eq!(received.done().len, len);
            sent.done();
            sink.contents.slice(0, len).assert_pattern(seed);
            sink.contents.tail(len).assert_zero();
        }
    }
    // FI_INJECT has to copy from the device at once, and host buffers need no descriptor.
    let ((source, from), sink) = (on_device(&a, 1, 100, 7), Buffer::new(100));
    let sent = a
        .send(&source.pointer)
        .described_by(&from)
        .flags(FI_INJECT)
        .post();
    source.contents.fill(0);
    b.recv(&sink).done();
    sent.done();
    sink.assert_pattern(7);
}

fn rma_is_staged_at_both_ends() {
    let (a, b) = accelerated_pair();
    for (len, seed) in LENS.into_iter().zip(1..) {
        let ((local, region), (remote, _region)) =
            (on_device(&a, 1, len, seed), on_device(&b, KEY, len + 5, 0));
        a.write(&local.pointer, KEY)
            .at(5)
            .described_by(&region)
            .done();
        remote.contents.slice(0, 5).assert_zero();
        remote.contents.tail(5).assert_pattern(seed);
        remote.contents.tail(5).fill(seed + 10);
        a.read(&local.pointer, KEY)
            .at(5)
            .described_by(&region)
            .done();
        local.contents.assert_pattern(seed + 10);
        a.write(&number(1), KEY)
            .at(len as u64)
            .refused(Refusal::BAD_ADDR);
    }
}

fn atomics_are_staged() {
    let (a, b) = accelerated_pair();
    let ((local, region), (remote, _region)) = (on_device(&a, 1, 16, 0), on_device(&b, KEY, 8, 0));
    local.contents.set(&5u64.to_ne_bytes());
    let add = || {
        a.atomic(FI_SUM, FI_UINT64, &local.pointer.slice(0, 8), KEY)
            .described_by(&region)
    };
    add().done();
    add().fetch(&local.pointer.tail(8)).done();
    assert_eq!(
        (remote.contents.word(), local.contents.tail(8).word()),
        (10, 5)
    );
}

/// The copy callbacks stop one NIC between its read and its write, while the other tries its sum.
fn the_domains_of_a_process_are_one_actor() {
    let (word, (a, b)) = (DeviceMemory::new(8, 0), accelerated_pair());
    let _regions = [&a, &b].map(|node| {
        let registration = node.domain.register(&word.pointer).iface(FI_HMEM_CUDA);
        registration.key(KEY).open_on(node).unwrap()
    });
    let [to_a, to_b] = [&a, &b].map(|node| node.learn(&node.name()));
    let ((has_read, first_has_read), (has_ended, second_has_ended)) =
        (mpsc::channel(), mpsc::channel());
    hmem::before_next_copy(move || {
        hmem::before_next_copy(move || {
            has_read.send(()).unwrap();
            // This must time out, unless the second sum can overtake.
            second_has_ended.recv_timeout(10 * wait::SETTLE).ok();
        });
    });
    std::thread::scope(|scope| {
        scope.spawn(|| a.add(1, KEY).to(to_a).done());
        first_has_read.recv_timeout(wait::DEADLINE).unwrap();
        b.add(2, KEY).to(to_b).done();
        has_ended.send(()).ok();
    });
    assert_eq!(word.contents.word(), 3);
}

fn a_failed_copy_fails_its_operation() {
    let (a, b) = accelerated_pair();
    for len in FEW_SIZES {
        let ((memory, region), host) = (on_device(&a, KEY, len, 1), Buffer::new(len));
        let _host_region = b.expose(&host, KEY);
        hmem::set_broken(true);
        b.write(&host, KEY).post().fails_somehow();
        b.read(&host, KEY).post().fails_somehow();
        a.read(&memory.pointer, KEY)
            .described_by(&region)
            .post()
            .fails_somehow();
        if let Ok(write) = a
            .write(&memory.pointer, KEY)
            .described_by(&region)
            .try_post()
        {
            write.fails_somehow();
        }
        let receive = a.recv(&memory.pointer).described_by(&region).post();
        b.send(&host).post().wait();
        receive.fails_somehow();
        hmem::set_broken(false);
        memory.contents.assert_pattern(1);
        host.assert_zero();
        a.assert_works_with(&b);
    }
}

fn bad_overrides_are_turned_down() {
    let domain = Domain::open(&setup());
    assert_eq!(
        domain.try_override_copies(c"no_such_ops", true),
        Err(FI_ENOSYS)
    );
    assert_eq!(
        domain.try_override_copies(c"hmem_override_ops", false),
        Err(FI_EINVAL)
    );
    // With no callbacks, nothing can reach this kind of memory.
    let memory = DeviceMemory::new(8, 0);
    assert!(
        domain
            .register(&memory.pointer)
            .iface(FI_HMEM_ZE)
            .open()
            .is_err()
    );
}

fn a_copy_serves_many_packets() {
    const LEN: usize = 4 * MIB;
    const PACKETS: usize = LEN / 8192;
    let (a, b) = accelerated_pair();
    let ((device, region), host) = (on_device(&a, KEY, LEN, 1), Buffer::new(LEN));
    let assert_chunked = |what: &str, seed| {
        host.assert_pattern(seed);
        device.contents.assert_pattern(seed);
        let copies = hmem::take_copies();
        assert!(copies < PACKETS / 2, "{what} took {copies} copies");
    };
    let receive = b.recv(&host).post();
    a.send(&device.pointer).described_by(&region).done();
    receive.done();
    assert_chunked("a send", 1);

    host.fill(2);
    let receive = a.recv(&device.pointer).described_by(&region).post();
    b.send(&host).done();
    receive.done();
    assert_chunked("a receive", 2);

    host.fill(3);
    b.write(&host, KEY).done();
    assert_chunked("a peer's write", 3);

    device.contents.fill(4);
    b.read(&host, KEY).done();
    assert_chunked("a peer's read", 4);
}

/// Neighbours in memory, whose packets and chunks interleave.
fn many_messages_are_staged_at_once() {
    const LEN: usize = 50_001;
    let (a, b) = accelerated_pair();
    let ((source, from), (sink, into)) =
        (on_device(&a, 1, 40 * LEN, 0), on_device(&b, 1, 40 * LEN, 0));
    for seed in [1, 2] {
        source.contents.fill(seed);
        let pieces = source.pointer.chunks(LEN).zip(sink.pointer.chunks(LEN));
        let post = |((source, sink), tag)| {
            let receive = b.recv(&sink).tag(tag).described_by(&into).post();
            (a.send(&source).tag(tag).described_by(&from).post(), receive)
        };
        let ops: Vec<_> = pieces.zip(0..).map(post).collect();
        for (index, (send, receive)) in ops.iter().enumerate() {
            receive.done();
            let placed = sink.contents.slice(index * LEN, LEN);
            placed.assert_bytes(&pattern(seed, index * LEN, LEN));
            send.done();
        }
    }
}

fn a_closed_endpoint_leaves_no_copy_behind() {
    let (a, b) = accelerated_pair();
    let closing = Node::open_in(&b.domain, &setup());
    let address = a.learn(&closing.name());
    let (sink, region) = on_device(&b, 1, 16 * MIB, 0);
    closing.recv(&sink.pointer).described_by(&region).post();
    let send = a.send(&Buffer::patterned(16 * MIB, 1)).to(address).post();
    wait::until("the message to start", || sink.contents.word() != 0);
    closing.close().unwrap();
    closing.cq.drain();
    sink.contents.fill(2);
    send.wait();
    a.deliver(&b, MIB);
    sink.contents.assert_pattern(2);
}

fn cuda_calls_can_be_forbidden_only_where_none_is_needed() {
    let forbid = |node: Node| node.set_option(FI_OPT_CUDA_API_PERMITTED, false);
    assert_eq!(forbid(Node::open(&setup())), Err(FI_EOPNOTSUPP));
    assert_eq!(forbid(accelerated_pair().0), Ok(()));
    assert_eq!(forbid(Node::open(&Setup::default())), Ok(()));
}

/// Open MPI asks for `FI_HMEM` first, and without it next.
fn check_hmem_is_withheld_after_loading(runtime: &str) {
    let has_hmem = |setup: &Setup| setup.info().map(|mut info| info.raw().caps & FI_HMEM != 0);
    let anything = Setup { caps: 0, ..setup() };
    let answers = || [has_hmem(&setup()), has_hmem(&anything)];
    assert_eq!(answers(), [Ok(true); 2]);
    library::load_stand_in(runtime);
    assert_eq!(answers(), [Err(FI_ENODATA), Ok(false)]);
    process::set_env("FI_UET_HMEM", "on");
    assert_eq!(answers(), [Ok(true); 2]);
}

fn a_process_with_an_amd_gpu_stages_by_itself() {
    check_hmem_is_withheld_after_loading("libamdhip64.so.6");
}

fn a_process_with_an_intel_gpu_stages_by_itself() {
    check_hmem_is_withheld_after_loading("libze_intel_gpu.so.1");
}
