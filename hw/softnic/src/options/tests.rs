use super::*;

fn complaint<T: FromStr<Err = BadOption> + fmt::Debug>(text: &str) -> String {
    text.parse::<T>().expect_err(text).to_string()
}

#[test]
fn faults_are_read_as_people_type_them() {
    let expected = Faults {
        drop: 0.25,
        reorder: 0.5,
        seed: 16,
        ..Faults::default()
    };
    for text in [
        "drop=0.25,reorder=.5,seed=16",
        "seed=0x10,reorder=50%,drop=2.5e-1,corrupt=0",
        " Drop = 25 % , REORDER=0.5, seed=16,\r\n",
    ] {
        assert_eq!(parse_faults(text), Ok(expected), "{text}");
    }
}

#[test]
fn bad_faults_are_explained() {
    for (text, words) in [
        ("drop=5", "drop must be a chance from 0 to 1"),
        ("drop=101%", "not '101%'"),
        ("corrupt=-0.1", "corrupt must be"),
        ("drop=nan", "not 'nan'"),
        ("drop=", "not ''"),
        ("drop=0,5", "'5' is not of the form name=value"),
        ("drop=1% reorder=1%", "not '1% reorder=1%'"),
        ("loss=1%", "'loss' is not one of drop, duplicate"),
        ("drop=1%,drop=2%", "drop is given twice"),
        ("seed=1.5", "seed must be a whole number"),
    ] {
        let complaint = parse_faults(text).expect_err(text).to_string();
        assert!(complaint.contains(words), "{text}: {complaint}");
    }
}

#[test]
fn code_points_are_checked() {
    let expected = Dscp {
        data: 10,
        trimmed: Some(63),
        ..Dscp::default()
    };
    assert_eq!("data=10,trimmed=0x3F".parse(), Ok(expected));
    assert!(complaint::<Dscp>("trimmed=64").contains("0 to 63"));
    assert!(complaint::<Dscp>("trimmed=0").contains("cannot mean trimmed too"));
    assert!(complaint::<Dscp>("data=4,last_hop=4").contains("cannot mean trimmed too"));
    assert!(complaint::<Dscp>("bulk_data=4,trimmed=4").contains("bulk_data packets"));
}

#[test]
fn no_class_has_a_code_point_that_means_trimmed() {
    let dscp: Dscp = "data=10,bulk_data=8,trimmed=46".parse().unwrap();
    for (class, resolved) in [
        (TrafficClass::LOW_LATENCY, Some(TrafficClass::DEFAULT)),
        (TrafficClass::of(10), Some(TrafficClass::DEFAULT)),
        (TrafficClass::BULK_DATA, Some(TrafficClass::of(8))),
        (TrafficClass::of(0), Some(TrafficClass::of(0))),
        (TrafficClass::of(46), None),
        (TrafficClass::DEDICATED_ACCESS, None),
        (TrafficClass(6), None),
        (TrafficClass(128), None),
    ] {
        assert_eq!(dscp.resolve(class), resolved, "{class:?}");
    }
    let replies = [0, 8, 10, 46].map(|point| dscp.reply_class(point));
    assert_eq!(replies, [Class::OWN, Class::of(8), Class::OWN, Class::OWN]);
}

#[test]
fn links_are_read_as_people_type_them() {
    for text in ["shm,udp", "udp,shm", " SHM, Udp,\r\n", "shm udp"] {
        assert_eq!(text.parse(), Ok(Links::ShmAndUdp), "{text}");
    }
    assert_eq!(" UDP\r".parse(), Ok(Links::Udp));
    assert!(complaint::<Links>("shm").contains("udp must be named"));
    assert!(complaint::<Links>("udp,tcp").contains("'tcp' is no link"));
    assert_eq!("raw,".parse(), Ok(Links::Raw));
    assert_eq!("Raw-IP".parse(), Ok(Links::RawIp));
    for text in ["shm,raw", "raw-ip,udp", "raw,raw-ip"] {
        assert!(complaint::<Links>(text).contains("no other link"));
    }
}

#[test]
fn a_port_range_is_read_as_people_write_it() {
    for text in [
        "50000-50100",
        " 50000 - 50100\r\n",
        "50000:50100",
        "50000..50100",
        "50000\u{2013}50100",
    ] {
        assert_eq!(
            parse_ports(text),
            Ok(PortRange {
                low: 50000,
                high: 50100
            })
        );
    }
    assert_eq!(parse_ports("7"), Ok(PortRange { low: 7, high: 7 }));
    for (text, cause) in [
        ("9-8", "9 is above 8"),
        ("0-5", "'0' is not a port"),
        ("1-65536", "'65536' is not a port"),
        ("5-", "'' is not a port"),
    ] {
        assert_eq!(parse_ports(text).unwrap_err().to_string(), cause);
    }
}
