//! What Mercury does: calls from clients that the server has never heard of, then bulk transfers.

use std::thread;

use uet_api_tests::prelude::*;

use crate::cases::*;

tests! {
    its_hints_find_the_protocol_under_a_positive_number.libfabric2().any_link(),
    a_server_learns_its_clients_from_their_requests.libfabric2(),
    a_buffer_of_requests_is_released_by_an_error_entry_too.libfabric2(),
    bulk_data_is_pulled_and_pushed_by_the_server.libfabric2(),
    the_descriptor_wakes_a_server_for_a_stranger.libfabric2(),
    cancelling_ends_receives_and_releases_their_buffers.libfabric2(),
    a_request_to_a_killed_server_fails_and_the_client_goes_on.libfabric2().short_timeout(),
    each_context_of_a_scalable_server_answers_its_own_requests.libfabric2(),
}

/// The longest request or response.
const MESSAGE: usize = 4096;
const CONTEXT_BITS: u32 = 8;
const SOCKADDR_IN_SIZE: usize = 16;

/// Those of the row that `docs/launch.md` describes.
fn hints() -> Info {
    let mut hints = Info::empty();
    hints.set_provider_name("uet");
    let raw = hints.raw();
    raw.caps = FI_MSG | FI_TAGGED | FI_RMA | FI_DIRECTED_RECV;
    raw.caps |= FI_SOURCE | FI_SOURCE_ERR | FI_MULTI_RECV;
    (raw.mode, raw.addr_format) = (FI_ASYNC_IOV | FI_CONTEXT, FI_SOCKADDR_IN);
    (hints.ep().type_, hints.ep().protocol) = (FI_EP_RDM, FI_PROTO_UET_POSITIVE);
    hints.tx().op_flags = FI_INJECT_COMPLETE;
    let domain = hints.domain();
    (domain.control_progress, domain.data_progress) = (FI_PROGRESS_MANUAL, FI_PROGRESS_MANUAL);
    (domain.threading, domain.resource_mgmt) = (FI_THREAD_SAFE, FI_RM_ENABLED);
    domain.mr_mode =
        FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_LOCAL | FI_MR_ENDPOINT;
    hints
}

fn find(hints: &Info) -> Info {
    let found = Info::query(api(1, 20), None, None, 0, Some(hints));
    found.unwrap().remove(0)
}

fn queue(domain: &Domain) -> Cq {
    let setup = CqSetup {
        size: 128 * KIB,
        wait: FI_WAIT_FD,
        ..CqSetup::default()
    };
    Cq::open(domain, setup).unwrap()
}

fn address_vector(domain: &Domain) -> Av {
    Av::with_context_bits(domain, CONTEXT_BITS).unwrap()
}

/// Inserts an address and reads it back.
fn look_up(node: &Node, name: &Address) -> u64 {
    let peer = node.av.insert(name);
    let found = node.av.lookup(peer, SOCKADDR_IN_SIZE);
    assert_eq!(found, Ok((name.clone(), SOCKADDR_IN_SIZE)));
    peer
}

/// `NA_Initialize`. The first address that an endpoint knows is its own.
fn open_with(hints: &Info) -> Node {
    let domain = Domain::found_by(|| find(hints));
    let av = address_vector(&domain);
    let endpoint = Node::bare_endpoint(&domain, &domain.info()).unwrap();
    let cq = queue(&domain);
    let node = Node::around(endpoint, &domain, &av, &cq, &cq);
    node.bind(&cq, FI_TRANSMIT | FI_RECV).unwrap();
    node.bind(&av, 0).unwrap();
    assert!(node.option::<usize>(FI_OPT_MIN_MULTI_RECV).is_ok());
    node.set_option(FI_OPT_MIN_MULTI_RECV, MESSAGE).unwrap();
    node.enable().unwrap();
    look_up(&node, &node.name_in(SOCKADDR_IN_SIZE).0.unwrap());
    node
}

fn open() -> Node {
    open_with(&hints())
}

/// A node whose default peer is `server`, which does not know it.
fn client_of(server: &Node) -> Node {
    let client = open();
    client.learn(&server.name());
    client
}

/// Posts a buffer for `count` of the longest requests.
fn listen(server: &Node, count: usize) -> (Buffer, Op) {
    let buffer = Buffer::new(count * MESSAGE);
    let op = server.recv(&buffer).flags(FI_MULTI_RECV).post();
    (buffer, op)
}

/// A request carries its tag as remote data.
fn request(client: &Node, to: u64, tag: u64, len: usize) -> Op {
    let source = Buffer::patterned(len, tag);
    client.send(&source).to(to).data(tag).post()
}

/// Checks a request, whether or not its entry is an error, and returns its sender, now inserted.
#[track_caller]
fn accept(server: &Node, buffer: &Buffer, entry: &Completion, tag: u64, len: usize) -> u64 {
    let flags = entry.flags & !FI_MULTI_RECV;
    assert_eq!(flags, FI_MSG | FI_RECV | FI_REMOTE_CQ_DATA);
    assert_eq!((entry.data, entry.len), (tag, len));
    let offset = entry.buf - buffer.address();
    buffer.slice(offset, len).assert_pattern(tag);
    match entry.err {
        0 => entry.source,
        FI_EADDRNOTAVAIL => look_up(server, &Address(entry.err_data.clone())),
        _ => panic!("a request failed: {entry:?}"),
    }
}

/// A response is tagged, and its receive names the server.
#[track_caller]
fn respond(server: &Node, to: u64, client: &Node, from: u64, tag: u64) {
    let sink = Buffer::new(MESSAGE);
    let receive = client.recv(&sink).from(from).tag(tag).post();
    let send = server.send(&Buffer::patterned(100, !tag)).to(to).tag(tag);
    assert_eq!(send.done().flags, FI_TAGGED | FI_SEND);
    let entry = receive.done();
    assert_eq!(entry.flags, FI_TAGGED | FI_RECV);
    assert_eq!((entry.tag, entry.len), (tag, 100));
    sink.slice(0, 100).assert_pattern(!tag);
}

/// A whole call to `server`, which `client` knows as `address`.
#[track_caller]
fn call(client: &Node, address: u64, server: &Node, tag: u64) {
    let (buffer, requests) = listen(server, 1);
    request(client, address, tag, 64).done();
    let source = accept(server, &buffer, &requests.wait(), tag, 64);
    respond(server, source, client, address, tag);
}

fn its_hints_find_the_protocol_under_a_positive_number() {
    const PORT: u16 = 4567;
    let mut info = find(&hints());
    let protocol = info.ep().protocol;
    assert!(protocol == FI_PROTO_UET_POSITIVE && i32::try_from(protocol).is_ok());
    let raw = info.raw();
    assert_eq!((raw.addr_format, raw.mode), (FI_SOCKADDR_IN, 0));
    assert_eq!(raw.src_addrlen, SOCKADDR_IN_SIZE);
    assert!(info.domain().cq_data_size >= 4 && info.domain().mr_key_size <= 8);

    // A server's "host:port" becomes a source address, and its URI is made from the printed name.
    let mut wanted = open().name();
    wanted.0[2..4].copy_from_slice(&PORT.to_be_bytes());
    // With two shared NICs, this gives the first its turn again.
    let client = open();
    let mut at_port = hints();
    at_port.set_source(&wanted.0);
    let server = open_with(&at_port);
    assert_eq!(server.name(), wanted);
    let host = std::net::Ipv4Addr::from(*wanted.0[4..].first_chunk::<4>().unwrap());
    let (uri, _) = server.av.printable(&wanted, 128);
    assert_eq!(uri, format!("fi_sockaddr_in://{host}:{PORT}"));
    call(&client, look_up(&client, &wanted), &server, 1);
    // It also calls itself.
    call(&server, look_up(&server, &wanted), &server, 2);
}

fn a_server_learns_its_clients_from_their_requests() {
    let server = open();
    let clients = [(); 2].map(|()| client_of(&server));
    let (buffer, requests) = listen(&server, 16);
    let mut tags = 1..;
    let mut call = |client: &Node, error| {
        let tag = tags.next().unwrap();
        let sent = request(client, client.peer(), tag, 1000);
        assert_eq!(sent.done().flags, FI_MSG | FI_SEND);
        let entry = requests.wait();
        assert_eq!((entry.err, entry.flags & FI_MULTI_RECV), (error, 0));
        let source = accept(&server, &buffer, &entry, tag, 1000);
        assert_eq!(server.av.lookup(source, 64).unwrap().0, client.name());
        respond(&server, source, client, client.peer(), tag);
        source
    };
    // It forgets a client when the last call ends, and so meets it many times.
    for _ in 0..2 {
        let sources = clients.each_ref().map(|one| call(one, FI_EADDRNOTAVAIL));
        for (client, source) in clients.iter().zip(sources) {
            assert_eq!(call(client, 0), source);
            server.av.remove(source).unwrap();
        }
    }
}

fn a_buffer_of_requests_is_released_by_an_error_entry_too() {
    const EACH: usize = 3;
    let server = open();
    let client = client_of(&server);
    // The requests of the second buffer have to wait for it.
    let first = listen(&server, EACH);
    for tag in 1..=2 * EACH as u64 {
        request(&client, client.peer(), tag, MESSAGE).done();
    }
    let mut tags = Vec::new();
    let mut take = |(buffer, requests): (Buffer, Op)| {
        for index in 0..EACH {
            let entry = requests.fails(FI_EADDRNOTAVAIL);
            assert_eq!(entry.flags & FI_MULTI_RECV != 0, index == EACH - 1);
            assert_eq!((entry.len, &entry.err_data), (MESSAGE, &client.name().0));
            let offset = entry.buf - buffer.address();
            buffer.slice(offset, MESSAGE).assert_pattern(entry.data);
            tags.push(entry.data);
        }
    };
    take(first);
    take(listen(&server, EACH));
    tags.sort_unstable();
    assert_eq!(tags, Vec::from_iter(1..=2 * EACH as u64));
}

fn bulk_data_is_pulled_and_pushed_by_the_server() {
    const OFFSET: usize = 24;
    const READ_ONLY: u64 = FI_REMOTE_READ | FI_WRITE;
    const WRITE_ONLY: u64 = FI_REMOTE_WRITE | FI_READ;
    let server = open();
    let client = client_of(&server);
    server.learn(&client.name());
    // Both ends register every buffer, under keys that count up.
    let mut keys = 1..;
    let mut register = |node: &Node, buffer: &Buffer, access| {
        let key = keys.next().unwrap();
        let registration = node.domain.register(buffer).access(access).key(key);
        let region = registration.open_on(node).unwrap();
        assert_eq!(region.key(), key);
        region
    };
    for len in FEW_SIZES {
        let [input, output, copy] = [OFFSET + len, OFFSET + len, len].map(Buffer::new);
        input.tail(OFFSET).fill(len as u64);
        let from = register(&client, &input, READ_ONLY);
        let to = register(&client, &output, WRITE_ONLY);
        let local = register(&server, &copy, READ_ONLY | WRITE_ONLY);
        let transfer = |request: Request, flags| {
            let request = request.described_by(&local).at(OFFSET as u64);
            request.flags(FI_COMPLETION | flags).post()
        };
        let pulled = transfer(server.read(&copy, from.key()), 0);
        assert_eq!(pulled.done().flags, FI_RMA | FI_READ);
        let pushed = transfer(server.write(&copy, to.key()), FI_DELIVERY_COMPLETE);
        assert_eq!(pushed.done().flags, FI_RMA | FI_WRITE);
        output.assert_equals(&input);
        output.tail(OFFSET).assert_pattern(len as u64);
        transfer(server.write(&copy, from.key()), FI_DELIVERY_COMPLETE).fails(FI_EACCES);
    }
}

/// Its progress loop: it sleeps on the descriptor whenever `fi_trywait` allows, and then reads.
fn sleep_for(node: &Node, op: &Op) -> Completion {
    let (fd, start) = (node.cq.wait_fd().unwrap(), Instant::now());
    loop {
        if let Some(entry) = op.poll() {
            return entry;
        }
        assert!(start.elapsed() < wait::DEADLINE, "no entry came");
        match node.domain.try_wait(&node.cq) {
            Ok(()) => assert!(readable(fd, wait::DEADLINE_MS), "a wake-up was lost"),
            Err(error) => assert_eq!(error, FI_EAGAIN),
        }
    }
}

fn the_descriptor_wakes_a_server_for_a_stranger() {
    let server = open();
    let (name, fd) = (server.name(), server.cq.wait_fd().unwrap());
    let (buffer, requests) = listen(&server, 1);
    let (asleep, may_call) = std::sync::mpsc::channel();
    thread::scope(|scope| {
        scope.spawn(move || {
            let client = open();
            let address = look_up(&client, &name);
            may_call.recv_timeout(wait::DEADLINE).unwrap();
            request(&client, address, 1, 64).done();
            let sink = number(0);
            client.recv(&sink).from(address).tag(1).done();
            assert_eq!(sink.word(), DATA);
        });
        // Once it may sleep, nothing but the descriptor leads it back to the queue.
        wait::until("leave to sleep", || {
            server.domain.try_wait(&server.cq).is_ok()
        });
        asleep.send(()).unwrap();
        assert!(readable(fd, wait::DEADLINE_MS));
        let entry = sleep_for(&server, &requests);
        assert_eq!(entry.err, FI_EADDRNOTAVAIL);
        let source = accept(&server, &buffer, &entry, 1, 64);
        let response = server.send(&number(DATA)).to(source).tag(1).post();
        assert_eq!(sleep_for(&server, &response).err, 0);
    });
}

fn cancelling_ends_receives_and_releases_their_buffers() {
    let server = open();
    let client = client_of(&server);
    let [(buffer, used), (_, unused)] = [(); 2].map(|()| listen(&server, 4));
    let response = client.recv(&number(0)).from(client.peer()).tag(1).post();
    // A call that times out cancels both its operations, though the send may have ended.
    let sent = request(&client, client.peer(), 1, 64);
    let source = accept(&server, &buffer, &used.wait(), 1, 64);
    for op in [&sent, &response] {
        client.cancel(op).unwrap();
    }
    sent.done();
    response.fails(FI_ECANCELED);
    // The response comes after all, and finds no receive.
    server.send(&number(1)).to(source).tag(1).done();
    // At its end, it waits for each buffer's entry to have this flag.
    for requests in [used, unused] {
        server.cancel(&requests).unwrap();
        assert_ne!(requests.fails(FI_ECANCELED).flags & FI_MULTI_RECV, 0);
    }
    call(&client, client.peer(), &server, 2);
}

fn a_request_to_a_killed_server_fails_and_the_client_goes_on() {
    let (client, survivor) = (open(), open());
    let doomed = Process::spawn(|parent| {
        let server = open();
        parent.send(&server.name().0);
        parent.receive();
    });
    let address = look_up(&client, &Address(doomed.receive()));
    doomed.kill();
    if !is_embedded() {
        let send = || {
            client
                .send(&number(0))
                .to(address)
                .flags(FI_TRANSMIT_COMPLETE)
        };
        wait::until("the server's NIC to notice", || {
            send().post().wait().err != 0
        });
    }
    let response = client.recv(&number(0)).from(address).tag(1).post();
    // A request is short enough to complete once it is copied, so its failure has no context.
    request(&client, address, 1, 64).done();
    assert_ne!(client.cq.next_remote().err, 0);
    client.cancel(&response).unwrap();
    response.fails(FI_ECANCELED);
    client.av.remove(address).unwrap();
    call(&client, look_up(&client, &survivor.name()), &survivor, 2);
}

/// With several contexts, it enables the endpoint first, and asks for no `FI_NAMED_RX_CTX`.
fn each_context_of_a_scalable_server_answers_its_own_requests() {
    const CONTEXTS: usize = 2;
    let domain = Domain::found_by(|| find(&hints()));
    let (av, mut info) = (address_vector(&domain), domain.info());
    (info.ep().tx_ctx_cnt, info.ep().rx_ctx_cnt) = (CONTEXTS, CONTEXTS);
    let endpoint = domain.scalable_endpoint(&info).unwrap();
    endpoint.bind(&av, 0).unwrap();
    let unused = queue(&domain);
    let server = Node::around(endpoint, &domain, &av, &unused, &unused).enabled();
    let client = client_of(&server);
    let contexts = [0, 1].map(|index| {
        let sides = [
            (server.transmit_context(index, None), FI_TRANSMIT),
            (server.receive_context(index, None), FI_RECV),
        ];
        let cq = queue(&domain);
        sides.map(|(context, side)| {
            let node = Node::around(context.unwrap(), &domain, &av, &cq, &cq);
            node.bind(&cq, side).unwrap();
            node.enabled()
        })
    });
    let buffers = contexts.each_ref().map(|[_, receiver]| listen(receiver, 1));
    for index in (0..CONTEXTS).rev() {
        let ([sender, _], (buffer, requests)) = (&contexts[index], &buffers[index]);
        let (address, tag) = (
            rx_addr(client.peer(), index, CONTEXT_BITS),
            1 + index as u64,
        );
        request(&client, address, tag, 64).done();
        let source = accept(&server, buffer, &requests.wait(), tag, 64);
        respond(sender, source, &client, address, tag);
    }
}
