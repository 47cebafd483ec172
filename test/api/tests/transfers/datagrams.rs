//! `FI_EP_DGRAM` endpoints.

use uet_api_tests::prelude::*;

use crate::cases::*;

tests! {
    every_call_form_sends_a_datagram.lossless(),
    a_datagram_fits_one_packet.lossless(),
    lost_datagrams_are_not_sent_again.one_host(),
}

fn datagram_pair() -> (Node, Node) {
    pair_with(&datagram_setup())
}

fn every_call_form_sends_a_datagram() {
    let (a, b) = datagram_pair();
    for (call @ (form, data), receive_form) in TRANSMIT_CALLS
        .into_iter()
        .zip(RECEIVE_FORMS.into_iter().cycle())
    {
        for (len, seed) in [0, 13, 1024].into_iter().zip(1..) {
            let (sources, sinks) = (
                buffers_for(form, len, 5, seed),
                buffers_for(receive_form, len, 9, 0),
            );
            let receive = as_call(b.recv(&sinks[0]), (receive_form, None), &sinks).post();
            let send = as_call(a.send(&sources[0]), call, &sources).post();
            let entry = receive.done();
            let carried = (entry.flags & FI_REMOTE_CQ_DATA != 0).then_some(entry.data);
            assert_eq!((entry.len, carried, entry.source), (len, data, b.peer()));
            gathered(&sinks).assert_pattern(seed);
            if form != Form::Inject {
                send.done();
            }
        }
    }
}

fn a_datagram_fits_one_packet() {
    let (a, b) = datagram_pair();
    let longest = a.domain.info().ep().max_msg_size;
    assert!((1024..Variant::current().mtu as usize).contains(&longest));
    assert_eq!(a.send(&Buffer::new(longest + 1)).rejection(), FI_EMSGSIZE);
    for room in [longest, 100] {
        let sink = Buffer::new(room);
        let receive = b.recv(&sink).post();
        a.send(&Buffer::patterned(longest, 1)).done();
        let entry = receive.wait();
        assert_eq!((entry.len, entry.olen), (room, longest - room));
        assert_eq!(entry.err, if room < longest { FI_ETRUNC } else { 0 });
        sink.assert_pattern(1);
    }
    assert!(a.send(&number(1)).tag(1).try_post().is_err());
    assert!(a.write(&number(1), KEY).try_post().is_err());
}

fn lost_datagrams_are_not_sent_again() {
    let relay = Relay::jumbo();
    let (a, b) = datagram_pair();
    let mut doomed = [false, true].into_iter().cycle();
    relay.drop_if(move |_| doomed.next().unwrap());
    let sinks = Buffer::new(20 * 8);
    let receives: Vec<_> = sinks.chunks(8).map(|sink| b.recv(&sink).post()).collect();
    for value in 0..20 {
        a.send(&number(value)).done();
    }
    for ((receive, sink), value) in receives.iter().zip(sinks.chunks(8)).zip((0..20).step_by(2)) {
        receive.done();
        assert_eq!(sink.word(), value);
    }
    b.cq.assert_quiet();
    assert_eq!(relay.packets(), 20);
}
