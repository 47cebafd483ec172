//! The `FI_UET_*` settings, and how the provider behaves as a guest in a process.

use std::sync::atomic::{AtomicBool, Ordering};

use uet_api_tests::prelude::*;

use crate::cases::*;

tests! {
    a_bad_setting_is_named_with_the_accepted_values.env("FI_LOG_LEVEL", "warn"),
    settings_work_as_people_type_them.embedded("it names the device"),
    the_counts_are_written_when_asked,
    nothing_is_printed_unasked,
    no_signal_handler_is_installed_and_no_signal_taken,
    fi_getinfo_starts_nothing_and_closing_leaves_nothing,
    an_idle_process_uses_no_processor_time,
}

fn a_bad_setting_is_named_with_the_accepted_values() {
    for (name, bad_values, accepted) in [
        ("FI_UET_DEVICE", &["imaginary"][..], "embedded"),
        ("FI_UET_IFACE", &["nowhere0", "203.0.113.9"], "lo"),
        ("FI_UET_JOB_ID", &["16777216", "-1", "red"], "16777215"),
        ("FI_UET_ADDRESSING", &["sideways"], "absolute"),
        ("FI_UET_LINKS", &["shm", "udp,tcp", ","], "shm,udp"),
        ("FI_UET_MR_SCOPE", &["global"], "domain"),
        ("FI_UET_HMEM", &["maybe"], "auto"),
        (
            "FI_UET_TIMEOUT",
            &["0", "-3", "soon", "nan", "1e99"],
            "seconds",
        ),
        ("FI_UET_STATS", &["/no/such/folder/file"], "stderr"),
    ] {
        if name == "FI_UET_IFACE" && !is_embedded() {
            continue;
        }
        let before = std::env::var(name).unwrap_or_default();
        for value in bad_values {
            process::set_env(name, value);
            let (answer, log) = process::logged(|| Setup::default().info());
            assert!(answer.is_err(), "{name}={value} was accepted");
            let setting = format!("{name}={value}");
            let mut explanations = log.lines().filter_map(|line| line.split_once(&setting));
            assert!(
                explanations.any(|(_, rest)| rest.contains(accepted)),
                "{setting}:\n{log}"
            );
        }
        process::set_env(name, &before);
    }
    Setup::default().info().unwrap();
}

fn settings_work_as_people_type_them() {
    let typed = [
        ("FI_UET_DEVICE", " Embedded\r"),
        ("FI_UET_IFACE", " lo "),
        ("FI_UET_JOB_ID", "7 "),
        ("FI_UET_ADDRESSING", "\trelative"),
        ("FI_UET_MR_SCOPE", " "),
        ("FI_UET_TIMEOUT", "30s "),
    ];
    for (stats, lines) in [("STDERR", 2), (" 1", 2), ("0", 0)] {
        let settings = [&typed[..], &[("FI_UET_STATS", stats)]].concat();
        let printed = process::printed_by(&settings, |_| {
            let (a, b) = pair();
            a.deliver(&b, 8);
        });
        assert_eq!(printed.lines().count(), lines, "{printed}");
        assert!(!std::path::Path::new(stats).exists());
    }
}

fn the_counts_are_written_when_asked() {
    let printed = process::printed_by(&[("FI_UET_STATS", "stderr")], |_| {
        let (a, b) = pair();
        a.deliver(&b, MIB);
    });
    let count = |line: &str, name| -> usize {
        let value = line
            .split_whitespace()
            .find_map(|field| field.strip_prefix(name));
        value.expect(line).parse().unwrap()
    };
    let lines: Vec<_> = printed.lines().collect();
    assert_eq!(lines.len(), 2, "{printed}");
    // The counts are a whole NIC's, so two domains on one both show the transfer.
    let showing = if is_embedded() || shared_nics::count() == 2 {
        1
    } else {
        2
    };
    for name in ["tx_bytes=", "rx_bytes="] {
        assert_eq!(
            lines.iter().filter(|line| count(line, name) > MIB).count(),
            showing,
            "{printed}"
        );
    }
}

fn nothing_is_printed_unasked() {
    let printed = process::printed_by(&[("FI_LOG_LEVEL", "")], |_| {
        let (a, b) = pair();
        a.assert_works_with(&b);
        a.write(&number(1), KEY).fails(FI_EACCES);
        a.send(&number(1)).to(99).rejection();
        assert!(Setup::with_caps(FI_MULTICAST).info().is_err());
        // Left open, as careless programs leave them.
        std::mem::forget((a, b));
    });
    assert_eq!(printed, "");
}

fn no_signal_handler_is_installed_and_no_signal_taken() {
    static HANDLED: AtomicBool = AtomicBool::new(false);
    extern "C" fn handle(_: i32) {
        HANDLED.store(true, Ordering::SeqCst);
    }
    // The C library keeps two real-time signals for its own threads.
    let mask = |name| {
        u64::from_str_radix(&usage::field("/proc/self/status", name), 16).unwrap() & !(3 << 31)
    };
    let dispositions = || ["SigCgt", "SigIgn", "SigBlk"].map(mask);
    library::version();
    let before = dispositions();
    let (a, b) = pair();
    a.assert_works_with(&b);
    assert_eq!(dispositions(), before);

    // A signal that the application blocks stays pending; no thread of the provider takes it.
    // SAFETY: the handler only stores a flag, and the set is initialised before it is used.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&mut set);
        libc::sigaddset(&mut set, libc::SIGUSR1);
        libc::signal(libc::SIGUSR1, handle as extern "C" fn(i32) as usize);
        libc::pthread_sigmask(libc::SIG_BLOCK, &set, std::ptr::null_mut());
        libc::kill(libc::getpid(), libc::SIGUSR1);
    }
    std::thread::sleep(wait::SETTLE);
    assert!(!HANDLED.load(Ordering::SeqCst));
}

fn fi_getinfo_starts_nothing_and_closing_leaves_nothing() {
    let holdings = || (usage::threads().len(), usage::descriptors());
    library::version();
    let before = holdings();
    Setup::default().info().unwrap();
    assert_eq!(holdings(), before);
    let cycle = |_| {
        let (a, b) = pair_with(&Setup::with(|setup| setup.cq.wait = FI_WAIT_FD));
        let _region = b.expose(&Buffer::new(8), KEY);
        a.deliver(&b, 100_000);
    };
    (0..5).for_each(cycle);
    let resident = usage::resident();
    (0..40).for_each(cycle);
    wait::away_until("threads and descriptors to go", || holdings() == before);
    assert!(
        usage::resident() < resident + 2 * MIB,
        "{} bytes became {}",
        resident,
        usage::resident()
    );
}

fn an_idle_process_uses_no_processor_time() {
    let wakeups = || -> u64 {
        let switches =
            |thread| usage::field(&format!("{thread}/status"), "voluntary_ctxt_switches");
        usage::threads()
            .into_iter()
            .map(|thread| switches(thread).parse::<u64>().unwrap())
            .sum()
    };
    let (a, b) = pair();
    a.assert_works_with(&b);
    let _receive = b.recv(&number(0)).post();
    std::thread::sleep(Duration::from_millis(200));
    let before = (usage::cpu_time(), wakeups());
    std::thread::sleep(Duration::from_secs(1));
    let (time, wakeups) = (usage::cpu_time() - before.0, wakeups() - before.1);
    assert!(
        time < Duration::from_millis(20) && wakeups < 20,
        "{time:?} in {wakeups} wake-ups"
    );
}
