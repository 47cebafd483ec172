//! Names, address vectors and sources.

use uet_api_tests::prelude::*;

use crate::cases::*;

tests! {
    a_name_reports_its_size,
    a_table_counts_up_and_looks_up.lossless(),
    a_bad_address_fails_alone,
    a_removed_address_reaches_nobody.both_orders(),
    a_reused_slot_misdelivers_nothing.nic_each().both_orders(),
    a_million_addresses_are_cheap,
    a_node_and_service_name_an_endpoint.lossless(),
    a_closed_service_can_be_opened_again_at_once,
    socket_addresses_work.lossless(),
    a_socket_address_keeps_its_port_and_names_an_unknown_source.any_link(),
    strings_serve_as_addresses.lossless(),
    strings_are_inserted_by_pointer_or_end_to_end.any_link(),
    a_string_names_a_service_and_an_unknown_source.any_link(),
    an_unknown_source_is_not_available.both_orders(),
    an_unknown_source_can_be_an_error_that_names_it.both_orders(),
}

fn a_name_reports_its_size() {
    let node = Node::open(&Setup::default());
    let len = node.name().0.len();
    for room in [0, 1, len - 1] {
        assert_eq!(node.name_in(room), (Err(FI_ETOOSMALL), len));
    }
    assert_eq!(node.name_in(len), (Ok(node.name()), len));
}

fn a_table_counts_up_and_looks_up() {
    let (a, b) = pair();
    let name = b.name();
    // Enough to make the table grow, and then the one that is real.
    let mut names: Vec<_> = (1..3000)
        .map(|step| name.with_index((name.index() + step) % 4096))
        .collect();
    let c = Node::open(&Setup::default());
    names.push(c.name());
    let mut slots = vec![0; names.len()];
    assert_eq!(a.av.insert_into(&names, &mut slots, 0), Ok(3000));
    assert_eq!(slots, (1..=3000).collect::<Vec<_>>());
    a.deliver_at(3000, &c, 100);
    a.deliver(&b, 100);

    let len = name.0.len();
    assert_eq!(a.av.lookup(0, 64), Ok((name.clone(), len)));
    assert_eq!(
        a.av.lookup(3000, 5),
        Ok((Address(c.name().0[..5].to_vec()), len))
    );
    assert_eq!(a.av.lookup(3001, 64), Err(FI_EINVAL));

    let (text, needed) = a.av.printable(&name, 128);
    assert!(text.contains(&name.fep().to_string()), "{text}");
    assert_eq!(
        a.av.printable(&name, 6),
        (text[..5].to_owned(), text.len() + 1)
    );
    assert_eq!(needed, text.len() + 1);
    let mut parsed = Info::query(
        api(1, 17),
        Some(&text),
        None,
        0,
        Some(&Setup::default().hints()),
    )
    .unwrap();
    assert_eq!(parsed[0].destination(), Some(name.as_resolved()));
}

fn a_bad_address_fails_alone() {
    let (a, b) = (Node::open(&Setup::default()), Node::open(&Setup::default()));
    let len = b.name().0.len();
    let names = [Address(vec![0; len]), b.name(), Address(vec![0xFF; len])];
    let mut slots = [0; 3];
    assert_eq!(a.av.insert_into(&names, &mut slots, 0), Ok(1));
    assert_eq!((slots[0], slots[2]), (FI_ADDR_NOTAVAIL, FI_ADDR_NOTAVAIL));
    a.deliver_at(slots[1], &b, 100);
}

fn a_removed_address_reaches_nobody() {
    let (a, b) = pair();
    a.assert_works_with(&b);
    // Open MPI inserts a peer twice; removing one copy must leave the other.
    let again = a.av.insert(&b.name());
    a.av.remove(again).unwrap();
    a.assert_works_with(&b);
    a.av.remove(a.peer()).unwrap();
    assert_eq!(a.av.remove(a.peer()), Err(FI_EINVAL));
    assert_eq!(a.av.lookup(a.peer(), 64), Err(FI_EINVAL));
    assert_eq!(a.send(&number(1)).rejection(), FI_EINVAL);
    b.send(&number(1)).done();
    assert_eq!(a.recv(&number(0)).done().source, FI_ADDR_NOTAVAIL);
}

fn a_reused_slot_misdelivers_nothing() {
    let relay = Relay::jumbo();
    let ((a, b), c) = (pair(), Node::open(&Setup::default()));
    let sinks = [(); 3].map(|()| number(0));
    a.deliver(&b, 100);
    // The message arrives, its acknowledgement does not, and then its address is reused.
    let fep = a.name().fep();
    relay.drop_if(move |packet| packet.destination() == fep);
    let in_flight = a.send(&number(1)).post();
    b.recv(&sinks[0]).done();
    a.av.remove(a.peer()).unwrap();
    assert_eq!(a.av.insert(&c.name()), a.peer());
    let back = a.av.insert(&b.name());
    wait::settle();
    relay.heal();
    in_flight.wait();
    a.send(&number(2)).done();
    a.send(&number(3)).to(back).done();
    c.recv(&sinks[1]).done();
    b.recv(&sinks[2]).done();
    assert_eq!(sinks.map(|sink| sink.word()), [1, 2, 3]);
    for node in [&b, &c] {
        node.recv(&number(0)).post().assert_pending();
    }
}

fn a_million_addresses_are_cheap() {
    let (a, b) = pair();
    a.assert_works_with(&b);
    let (name, before) = (b.name(), (usage::resident(), usage::descriptors()));
    let mut slots = [0; 1000];
    // Nothing is ever sent to these.
    for pid in 1000..2000 {
        let names: Vec<_> = (0..1000)
            .map(|index| {
                name.with_ipv4([127, 1, (pid >> 8) as u8, pid as u8])
                    .with_port(2000 + index)
            })
            .collect();
        assert_eq!(a.av.insert_into(&names, &mut slots, 0), Ok(1000));
    }
    let each = (usage::resident() - before.0) / 1_000_000;
    assert!(each <= 64, "{each} bytes an address");
    assert_eq!(usage::descriptors(), before.1);
    let c = Node::open(&Setup::default());
    let (last, _) = a.meet(&c);
    c.send(&number(1)).done();
    assert_eq!(a.recv(&number(0)).done().source, last);
}

fn a_node_and_service_name_an_endpoint() {
    network::require_private();
    let listening = Setup::with(|setup| setup.service = Some("47930".into()));
    let (server, client) = (Node::open(&listening), Node::open(&Setup::default()));
    let name = server.name();
    // On a shared NIC a service names a PIDonFEP.
    let (port, pid) = if is_embedded() {
        (47930, 0)
    } else {
        (4793, 47930 % 2048)
    };
    assert_eq!((name.port(), name.pid(), name.index()), (port, pid, 0));
    let host = name.fep().ip().to_string();
    let mut found = Info::query(
        api(1, 17),
        Some(&host),
        Some("47930"),
        0,
        Some(&listening.hints()),
    )
    .unwrap();
    assert_eq!(found[0].destination(), Some(name.as_resolved()));
    client.deliver_at(
        client.av.insert_service(&host, "47930").unwrap(),
        &server,
        50_000,
    );
    server.deliver_at(server.learn(&client.name()), &client, 50_000);

    let second = Domain::open(&listening);
    // Each job has its own PIDonFEPs, and an endpoint's jobs are known once it is enabled.
    let clash = match is_embedded() {
        true => Node::bare_endpoint(&second, &second.info()).err(),
        false => Node::new(&second, &listening).enable().err(),
    };
    assert_eq!(clash, Some(FI_EADDRINUSE));
    assert!(Info::query(api(1, 17), Some(&host), Some("65536"), 0, None).is_err());
}

fn a_closed_service_can_be_opened_again_at_once() {
    network::require_private();
    let listening = Setup::with(|setup| setup.service = Some("47931".into()));
    let domain = Domain::open(&listening);
    for _ in 0..20 {
        let node = Node::new(&domain, &listening);
        node.enable().unwrap();
        // The standby thread is then asleep on the endpoint's socket.
        std::thread::sleep(std::time::Duration::from_millis(3));
    }
}

fn socket_addresses_work() {
    let exact = if Variant::current().ipv6 {
        FI_SOCKADDR_IN6
    } else {
        FI_SOCKADDR_IN
    };
    for addr_format in [FI_SOCKADDR, exact] {
        let setup = Setup {
            addr_format,
            ..Setup::default()
        };
        let a = Node::open(&setup);
        assert_eq!(a.domain.info().raw().addr_format, exact);
        assert_eq!(
            a.name().0.len(),
            if exact == FI_SOCKADDR_IN { 16 } else { 28 }
        );
        for b in [Node::open(&setup), Node::open_in(&a.domain, &setup)] {
            let (address, _) = a.meet(&b);
            a.deliver_at(address, &b, 50_000);
            b.send(&number(1)).done();
            assert_eq!(a.recv(&number(0)).done().source, address);
            // It prints as a socket address, with its own port, and that text names it.
            let name = b.name();
            let (text, _) = a.av.printable(&name, 128);
            let (scheme, socket) = text.split_once("://").unwrap();
            let socket: std::net::SocketAddr = socket.parse().unwrap();
            assert_eq!(socket.port().to_be_bytes(), name.0[2..4]);
            let family = if exact == FI_SOCKADDR_IN { "" } else { "6" };
            assert_eq!(scheme, format!("fi_sockaddr_in{family}"));
            let hints = setup.hints();
            let mut found = Info::query(api(1, 17), Some(&text), None, 0, Some(&hints)).unwrap();
            assert_eq!(found[0].destination(), Some(name));
        }
    }
}

/// On a shared NIC, the two ports have one PIDonFEP.
fn a_socket_address_keeps_its_port_and_names_an_unknown_source() {
    network::require_private();
    let setup = |port: Option<u16>| Setup {
        addr_format: FI_SOCKADDR_IN,
        service: port.map(|port| port.to_string()),
        ..Setup::with_caps(FI_SOURCE_ERR)
    };
    let client = Node::open(&setup(None));
    let servers = [4096, 30_720].map(|port| (port, Node::open(&setup(Some(port)))));
    for (port, server) in &servers {
        let name = server.name();
        assert_eq!(name.0[2..4], port.to_be_bytes());
        let host = std::net::Ipv4Addr::from(*name.0[4..].first_chunk::<4>().unwrap());
        let address = client
            .av
            .insert_service(&host.to_string(), &port.to_string())
            .unwrap();
        assert_eq!(client.av.lookup(address, 16), Ok((name, 16)));
        client.send(&number(1)).to(address).done();
        let entry = server.recv(&number(0)).fails(FI_EADDRNOTAVAIL);
        assert_eq!(entry.err_data, client.name().0);
        server.deliver_at(server.learn(&Address(entry.err_data)), &client, 100);
    }
    let memory = number(0);
    let optimized = client
        .domain
        .register(&memory)
        .key(FI_UET_KEY_OPTIMIZED | 1);
    let refusal = (!is_embedded()).then_some(FI_EKEYREJECTED);
    assert_eq!(optimized.open().err(), refusal);
}

fn an_unknown_source_is_not_available() {
    let (a, b) = (Node::open(&Setup::default()), Node::open(&Setup::default()));
    a.learn(&b.name());
    for value in 1..=2 {
        a.send(&number(value)).tag(value).done();
    }
    assert_eq!(b.recv(&number(0)).tag(1).done().source, FI_ADDR_NOTAVAIL);
    // A message that came before its sender was inserted still matches a directed receive.
    let source = b.learn(&a.name());
    assert_eq!(b.recv(&number(0)).tag(2).from(source).done().source, source);
}

fn an_unknown_source_can_be_an_error_that_names_it() {
    let server = Node::open(&Setup::with_caps(FI_SOURCE_ERR));
    for (len, absolute) in FEW_SIZES.into_iter().zip([false, true].into_iter().cycle()) {
        let setup = Setup::with(|setup| setup.absolute = Some(absolute));
        let (client, sink) = (Node::open(&setup), Buffer::new(len));
        client.learn(&server.name());
        let sent = client
            .send(&Buffer::patterned(len, 1))
            .tag(9)
            .data(DATA)
            .post();
        let entry = server.recv(&sink).tag(9).fails(FI_EADDRNOTAVAIL);
        assert_eq!((entry.len, entry.tag, entry.data), (len, 9, DATA));
        sink.assert_pattern(1);
        sent.done();
        assert_eq!(entry.err_data, client.name().0);
        let source = server.av.insert(&Address(entry.err_data));
        server.deliver_at(source, &client, 100);
        client.deliver(&server, 100);
        server.av.remove(source).unwrap();
    }
}

fn with_strings() -> Setup {
    Setup::with(|setup| setup.addr_format = FI_ADDR_STR)
}

fn strings_serve_as_addresses() {
    let (a, b) = pair_with(&with_strings());
    assert_eq!(a.domain.info().raw().addr_format, FI_ADDR_STR);
    // Unlike socket addresses, they tell apart the endpoints on one port.
    let neighbour = Node::open_in(&b.domain, &with_strings());
    let (address, _) = a.meet(&neighbour);
    a.assert_works_with(&b);
    a.deliver_at(address, &neighbour, 100);

    let name = b.name();
    let (text, len) = a.av.printable(&name, 128);
    assert!(text.starts_with("fi_addr_uet://"), "{text}");
    assert_eq!(name.0, format!("{text}\0").as_bytes());
    assert_eq!(a.av.lookup(a.peer(), 128), Ok((name, len)));
    assert_eq!(b.name_in(len - 1), (Err(FI_ETOOSMALL), len));
}

fn strings_are_inserted_by_pointer_or_end_to_end() {
    let [a, b, c] = [(); 3].map(|()| Node::open(&with_strings()));
    let strings = [
        b.name(),
        Address(b"fi_addr_uet://nowhere\0".into()),
        c.name(),
    ];
    let pointers =
        (strings.each_ref()).map(|name| Address(name.0.as_ptr().addr().to_ne_bytes().into()));
    for names in [&strings, &pointers] {
        let mut slots = [0; 3];
        assert_eq!(a.av.insert_into(names, &mut slots, 0), Ok(2));
        assert_eq!(slots[1], FI_ADDR_NOTAVAIL);
        a.deliver_at(slots[0], &b, 100);
        a.deliver_at(slots[2], &c, 100);
    }
    for bad in [
        &[0; 8][..],
        b"\0",
        b"bad\0",
        b"n1:4793\0",
        b"not an address\0",
    ] {
        assert_eq!(a.av.insert_into(&[Address(bad.into())], &mut [0], 0), Ok(0));
    }
}

fn a_string_names_a_service_and_an_unknown_source() {
    let mut setup = with_strings();
    (setup.caps, setup.service) = (setup.caps | FI_SOURCE_ERR, Some("4800".into()));
    let (server, client) = (Node::open(&setup), Node::open(&with_strings()));
    let (text, _) = client.av.printable(&server.name(), 128);
    let hints = with_strings().hints();
    let mut found = Info::query(api(1, 17), Some(&text), None, 0, Some(&hints)).unwrap();
    client.learn(&found[0].destination().unwrap());
    client.send(&number(1)).done();
    let entry = server.recv(&number(0)).fails(FI_EADDRNOTAVAIL);
    assert_eq!(entry.err_data, client.name().0);
}
