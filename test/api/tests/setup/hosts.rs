//! Hosts that forbid system calls, lack offloads, or lose their link.

use std::os::fd::AsRawFd;

use uet_api_tests::prelude::*;
use uet_regmap::registers::{CAPABILITIES, Capabilities, DeviceStatus, STATUS};

use crate::cases::*;

tests! {
    regions_work_where_process_vm_calls_are_forbidden.nic_each().shm_too().both_orders(),
    a_kernel_without_udp_offloads_works.nic_each().both_orders(),
    a_route_that_refuses_segmented_sends_works.nic_each(),
    the_link_bit_follows_the_interface.one_host(),
    exit_from_a_signal_handler_ends_the_process,
}

fn regions_work_where_process_vm_calls_are_forbidden() {
    forbid(libc::SYS_process_vm_readv, None, libc::EPERM);
    forbid(libc::SYS_process_vm_writev, None, libc::ENOSYS);
    for protection in protections() {
        process::set_env("FI_UET_PROTECTION", protection);
        let (a, b) = pair();
        use_every_operation(&a, &b);
        reach_into_a_hole(&a, &b);
        // The daemon never makes those calls, and so needs no detour.
        let detours = usage::descriptors()
            .iter()
            .any(|name| name.contains("uet-copies"));
        assert_eq!(detours, is_embedded());
    }
}

fn offloads() -> [bool; 2] {
    let capabilities = Capabilities(usage::register(CAPABILITIES));
    [
        Capabilities::SEGMENTATION_OFFLOAD,
        Capabilities::RECEIVE_OFFLOAD,
    ]
    .map(|bit| capabilities.contains(bit))
}

fn a_kernel_without_udp_offloads_works() {
    for call in [libc::SYS_setsockopt, libc::SYS_getsockopt] {
        forbid(call, Some(libc::SOL_UDP), libc::ENOPROTOOPT);
    }
    let (a, b) = pair();
    use_every_operation(&a, &b);
    assert_eq!(offloads(), [false, false]);
    for (packets, bursts) in [("tx_packets", "tx_batches"), ("rx_packets", "rx_batches")] {
        wait::until("the counts to agree", || {
            a.domain.statistic(packets) == a.domain.statistic(bursts)
        });
    }
}

fn a_route_that_refuses_segmented_sends_works() {
    let node = Node::open(&Setup::default());
    node.meet(&node);
    if !offloads()[0] {
        skip("the kernel has no segmentation offload");
    }
    // The kernel refuses to segment for a socket that sends no checksums.
    let on = 1;
    for socket in usage::sockets_with_nics() {
        // SAFETY: the value is valid for its size.
        unsafe {
            libc::setsockopt(
                socket.as_raw_fd(),
                libc::SOL_SOCKET,
                libc::SO_NO_CHECK,
                (&raw const on).cast(),
                4,
            )
        };
    }
    use_every_operation(&node, &node);
    assert_eq!(node.domain.statistic("drop_tx"), 0);
    assert!(!offloads()[0]);
}

fn the_link_bit_follows_the_interface() {
    network::ip(
        "link add near0 type veth peer name far0
         address add 198.51.100.1/24 dev near0
         link set near0 up
         link set far0 up",
    );
    network::wait_for_link("near0");
    network::use_interface("near0");
    let _node = Node::open(&Setup::default());
    let is_up = || DeviceStatus(usage::register(STATUS)).contains(DeviceStatus::LINK_UP);
    assert!(is_up());
    for (change, up) in [
        ("set far0 down", false),
        ("set far0 up", true),
        ("delete near0", false),
    ] {
        network::ip(&format!("link {change}"));
        wait::until(change, || is_up() == up);
    }
}

fn exit_from_a_signal_handler_ends_the_process() {
    extern "C" fn leave(_: i32) {
        // SAFETY: careless, as many programs' handlers are.
        unsafe { libc::exit(0) }
    }
    // A thread that does nothing but poll is mostly inside the NIC when the signal comes.
    let children = [(); 4].map(|()| {
        Process::spawn(|parent| {
            let node = Node::open(&Setup::default());
            // SAFETY: the handler has the right type.
            unsafe { libc::signal(libc::SIGTERM, leave as extern "C" fn(i32) as usize) };
            parent.announce("polling");
            loop {
                let _ = node.cq.read(1);
            }
        })
    });
    children.iter().for_each(|child| child.reached("polling"));
    wait::settle();
    children
        .iter()
        .for_each(|child| child.signal(libc::SIGTERM));
    children.into_iter().for_each(Process::finish);
}
