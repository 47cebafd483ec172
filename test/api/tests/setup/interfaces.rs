//! Choosing an interface, and describing it.

use uet_api_tests::prelude::*;

use crate::cases::*;

tests! {
    the_routed_link_comes_first.embedded("a shared NIC has one interface, so a client has none to choose"),
    the_nic_is_described_truthfully.one_host(),
    an_unroutable_peer_gives_an_error,
    a_wildcard_server_is_reached_at_every_address.any_link().embedded("a shared NIC has one address"),
    a_self_assigned_address_is_the_last_resort.udp().embedded("a shared NIC has one address"),
    odd_and_scoped_addresses_name_a_server.udp().embedded("a shared NIC has one address"),
    optional_sockets_leave_descriptors_for_the_application.udp().embedded("it needs a UDP port for each endpoint"),
}

/// Loopback, a container bridge, a link that is down, and last the link with the default route.
fn make_links() {
    network::ip(
        "link add docker0 type bridge
         link add port0 type veth peer name port1
         link set port0 master docker0 up
         link set port1 up
         address add 172.17.0.1/16 dev docker0
         link set docker0 up
         link add down0 type veth peer name down1
         address add 198.18.0.1/24 dev down0
         link add uplink0 address 02:00:00:00:47:93 mtu 4321 type veth peer name uplink1
         address add 198.51.100.1/24 dev uplink0
         link set uplink1 up
         link set uplink0 up
         route add default via 198.51.100.254",
    );
    ["docker0", "uplink0"]
        .into_iter()
        .for_each(network::wait_for_link);
    network::use_interface("");
}

fn domains(found: Outcome<Vec<Info>>) -> Vec<String> {
    let mut names: Vec<_> = found.unwrap().iter_mut().map(Info::domain_name).collect();
    names.dedup();
    names
}

fn the_routed_link_comes_first() {
    make_links();
    let mut survey = Info::empty();
    survey.ep().type_ = FI_EP_RDM;
    survey.raw().addr_format = FI_SOCKADDR_IN;
    assert_eq!(domains(survey.matches()), ["uplink0", "docker0", "lo"]);
    // MPI spreads ranks over all that it gets, so a real request gets only the best kind.
    let mut hints = Setup::default().hints();
    assert_eq!(domains(hints.matches()), ["uplink0"]);
    let toward = |node| Info::query(api(1, 17), Some(node), Some("4793"), 0, Some(&hints));
    assert_eq!(domains(toward("172.17.0.9")), ["docker0"]);
    assert_eq!(domains(toward("127.0.0.1")), ["lo"]);

    for (choice, name) in [
        ("docker0", "docker0"),
        ("172.17.0.1", "docker0"),
        ("lo", "lo"),
    ] {
        network::use_interface(choice);
        assert_eq!(domains(survey.matches()), [name]);
    }
    network::use_interface("down0");
    assert_eq!(hints.matches().err(), Some(FI_ENODATA));
    network::use_interface("");
    hints.set_domain_name("docker0");
    assert_eq!(domains(hints.matches()), ["docker0"]);

    let (a, b) = pair();
    assert_eq!(a.name().fep().ip().to_string(), "198.51.100.1");
    a.assert_works_with(&b);
}

fn the_nic_is_described_truthfully() {
    make_links();
    // A copy must own its own description.
    let mut info = Setup::default().info().unwrap().clone();
    let (name, address, link, bus) = info.nic();
    assert_eq!(
        (name.as_str(), link.mtu, link.state),
        ("uplink0", 4321, FI_LINK_UP)
    );
    assert!(
        ["02:00:00:00:47:93", "198.51.100.1"].contains(&address.as_str()),
        "{address}"
    );
    assert_eq!((link.speed, bus.bus_type), (10_000_000_000, FI_BUS_UNKNOWN));
}

fn an_unroutable_peer_gives_an_error() {
    // The test's network has no route to anything but its own loopback.
    network::require_private();
    let (a, b) = pair();
    let hints = Setup::default().hints();
    let found = Info::query(
        api(1, 17),
        Some("203.0.113.9"),
        Some("4793"),
        0,
        Some(&hints),
    );
    // A client's routes say nothing of a shared NIC's, which may be in another namespace.
    assert_eq!(found.is_err(), is_embedded());
    let nowhere = a.av.insert(&b.name().with_ipv4([203, 0, 113, 9]));
    for len in FEW_SIZES {
        a.send(&Buffer::new(len)).to(nowhere).fails(FI_EHOSTUNREACH);
    }
    a.assert_works_with(&b);
}

fn a_wildcard_server_is_reached_at_every_address() {
    make_links();
    network::ip("address add 2001:db8::1/64 dev uplink0 nodad");
    let callers = [
        ("0.0.0.0", &["127.0.0.1", "172.17.0.1", "198.51.100.1"][..]),
        ("::", &["::1", "2001:db8::1"]),
    ];
    for protection in protections() {
        process::set_env("FI_UET_PROTECTION", protection);
        for (any, addresses) in callers {
            let setup = Setup::default();
            let open = |node, service, flags| {
                let found = Info::query(
                    setup.version,
                    Some(node),
                    service,
                    flags,
                    Some(&setup.hints()),
                );
                let domain = Domain::with_info(found.unwrap().remove(0)).unwrap();
                Node::open_in(&domain, &setup)
            };
            let server = open(any, Some("47930"), FI_SOURCE);
            assert!(!server.name().fep().ip().is_unspecified());
            for address in addresses {
                let client = open(address, None, FI_SOURCE);
                let called = client.av.insert_service(address, "47930").unwrap();
                let caller = server.av.insert(&client.name());
                for len in FEW_SIZES {
                    client.deliver_at(called, &server, len);
                    server.deliver_at(caller, &client, len);
                }
            }
        }
    }
}

fn a_self_assigned_address_is_the_last_resort() {
    network::ip(
        "link add bmc0 type veth peer name eth0
         address add 169.254.1.2/24 dev bmc0
         address add 169.254.7.7/24 dev eth0 scope link
         link set bmc0 up
         link set eth0 up",
    );
    ["bmc0", "eth0"]
        .into_iter()
        .for_each(network::wait_for_link);
    network::use_interface("");
    let own_ip = || Node::open(&Setup::default()).name().fep().ip().to_string();
    assert!(own_ip().starts_with("169.254."));
    network::ip("address add 198.51.100.1/24 dev eth0");
    assert_eq!(domains(Setup::default().hints().matches()), ["eth0"]);
    assert_eq!(own_ip(), "198.51.100.1");
}

fn odd_and_scoped_addresses_name_a_server() {
    make_links();
    network::ip(
        "address add fe80::1/64 dev docker0 nodad
         address add fe80::1/64 dev uplink0 nodad
         address add 2001:db8::1/64 dev uplink0 nodad
         address add 198.51.100.2/24 dev uplink0
         address add 203.0.113.1/32 dev uplink0 label uplink0:1",
    );
    let setup = Setup::default();
    let find = |node, flags| {
        let found = Info::query(
            setup.version,
            Some(node),
            Some("47930"),
            flags,
            Some(&setup.hints()),
        );
        found.expect(node).remove(0)
    };
    let open = |info| Node::open_in(&Domain::with_info(info).unwrap(), &setup);
    for (node, interface) in [
        ("fe80::1%uplink0", "uplink0"),
        ("fe80::1%docker0", "docker0"),
        ("::ffff:198.51.100.1", "uplink0"),
        ("198.51.100.2", "uplink0"),
        ("203.0.113.1", "uplink0:1"),
    ] {
        let (mut own, mut toward) = (find(node, FI_SOURCE), find(node, 0));
        assert_eq!(own.domain_name(), interface);
        let called = toward.destination().unwrap();
        let (server, client) = (open(own), open(toward));
        client.learn(&called);
        server.learn(&client.name());
        client.assert_works_with(&server);
    }
    network::use_interface("fe80::1%docker0");
    assert_eq!(domains(setup.hints().matches()), ["docker0"]);
}

fn optional_sockets_leave_descriptors_for_the_application() {
    const LIMIT: usize = 256;
    const ENDPOINTS: usize = 40;
    let most = LIMIT as libc::rlim_t;
    let limit = libc::rlimit {
        rlim_cur: most,
        rlim_max: most,
    };
    // SAFETY: the structure outlives the call.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) }, 0);
    let setup = Setup::with(|setup| setup.addr_format = FI_SOCKADDR_IN);
    let (domain, sink) = (Domain::open(&setup), Node::open(&setup));
    let senders: Vec<_> = (0..ENDPOINTS)
        .map(|_| Node::open_in(&domain, &setup))
        .collect();
    let before = usage::descriptors().len();
    for sender in &senders {
        sender.deliver_at(sender.av.insert(&sink.name()), &sink, MIB);
    }
    let after = usage::descriptors().len();
    assert!(
        after <= before + LIMIT / 8 && after < LIMIT * 3 / 4,
        "{before}, then {after}"
    );
}
