//! Known answers. The first four keys are those of the consortium's reference provider.

use aes_gcm::aead::AeadInOut;
use aes_gcm::{Aes256Gcm, KeyInit};
use uet_regmap::ids::JobId;
use uet_tss::{Keyring, OVERHEAD, Scope, Sealer, SenderKey};
use uet_wire::Flow;
use uet_wire::tss::Header;

use crate::{counting_keys, key};

const DOMAIN_KEY: &str = "34448a064292601b11a0978f56a2d34cf3fc35ede1a6bc04f8db3e5243a2b0ca";
const BARE_ACK: &str = "380000000000006400020001";

#[test]
fn keys_and_masks_match_the_vectors() {
    let counting = hex::encode(counting_keys().current.key.bytes());
    for (from, label, context, derived, mask) in [
        (
            DOMAIN_KEY,
            b"U1",
            "1dc0000074e5c0a82a01",
            "151b4ddb30112971ddeff3213000ee74d8f18aac2135601f1e5215e505fed449",
            "a7c6992c26b0bd5dd5c20e0c",
        ),
        (
            DOMAIN_KEY,
            b"U1",
            "000000001dc0000074e520010cb0000000000fc0000000000abc",
            "55d1ee8647bd53fad0e5325795af18e7559b7d42a895edf70f9c170341e8f767",
            "9c96a5752fb5669ccd5ded3f",
        ),
        (
            DOMAIN_KEY,
            b"U2",
            "1dc000000000c0a82a01",
            "245e67ab286218530edd53c26ea9ec33c96b35192d0a0eb54d08be281c5d304b",
            "02d5ee33684201990e1629e0",
        ),
        (
            DOMAIN_KEY,
            b"U2",
            "000000001dc00000000020010cb0000000000fc0000000000abc",
            "b59002ad3e6a9ae5864878730070f8916e43e5011acaa4be3504256185f24d97",
            "209a3d29581028fb0da2749e",
        ),
        (
            &counting,
            b"U1",
            "000100000000c0000201",
            "b7b7ff0d8ac7defddc954d65406bab2023a9709d9f8b89defe86e9894c888b96",
            "b949b17233cdd9bd55a53d16",
        ),
    ] {
        let found = key(from).derive(label, &hex::decode(context).unwrap());
        assert_eq!(hex::encode(&found.unwrap()[..44]), [derived, mask].concat());
    }
}

/// Job keys are stored in files, so this may never change. The answer is OpenSSL's CMAC.
#[test]
fn a_job_key_matches_its_vector() {
    let derived = counting_keys().current.key.for_job(JobId(1001)).unwrap();
    assert_eq!(
        derived,
        key("fe906981b775da02e7114969cf2b34e141bc0827fdb41e0e9a0c1b98102bbc6f")
    );
}

#[test]
fn a_packet_matches_the_vector() {
    let flow = Flow {
        source: "192.168.42.1:49152".parse().unwrap(),
        destination: "192.168.42.2:4793".parse().unwrap(),
    };
    let header = Header::new(1, false, 0xC0A8_2A01, 0x1DC0_74E5_0000_0023);
    let sender = SenderKey::derive(&key(DOMAIN_KEY), &header, 0x74E5).unwrap();
    let mut packet = [&[0; 16], &hex::decode(BARE_ACK).unwrap()[..], &[0; 16]].concat();
    sender.seal(&flow, &header, &mut packet).unwrap();
    let parts = [
        "0c000001c0a82a011dc074e500000023",
        "6c2cfdb39805047aced57b44",
        "9b25a54380195d8e07961b2079b6c08f",
    ];
    assert_eq!(hex::encode(&packet), parts.concat());
    sender.open(&flow, &header, &mut packet).unwrap();
    assert_eq!(hex::encode(&packet[16..28]), BARE_ACK);
}

/// The context, the nonce and the additional data are spelled out here, for RustCrypto's cipher.
#[test]
fn a_second_library_opens_what_the_first_sealed() {
    let flow = Flow {
        source: "[2001:db8::1]:49152".parse().unwrap(),
        destination: "[2001:db8::2]:4793".parse().unwrap(),
    };
    let addresses = "20010db800000000000000000000000120010db8000000000000000000000002";
    let keyring = Keyring::of(Scope::Job(JobId(7)), counting_keys());
    // The counter passes a change of key, and then the end of its epoch.
    for first in [0x0102_0000_03FF_FFFE_u64, 0x0102_FFFF_FFFF_FFFE] {
        let mut sealer = Sealer::starting_at(keyring.clone().into(), 0xAABB_CCDD, first);
        let (size, plain) = (1000 + OVERHEAD, Vec::from_iter((0..1000).map(|n| n as u8)));
        let mut burst = [&[0; 16], &plain[..], &[0; 16]].concat().repeat(4);
        sealer.seal(&flow, JobId(7), &mut burst, size).unwrap();
        for (packet, tsc) in burst.chunks_mut(size).zip(first..) {
            let header = format!("0c000007aabbccdd{tsc:016x}");
            assert_eq!(hex::encode(&packet[..16]), header);
            let context = format!("{:04x}{:08x}aabbccdd", tsc >> 48, tsc >> 24 & 0xFF_FFFF);
            let derived =
                (counting_keys().current.key).derive(b"U1", &hex::decode(context).unwrap());
            let derived = derived.unwrap();
            let nonce: [u8; 12] = std::array::from_fn(|at| packet[4 + at] ^ derived[32 + at]);
            let aad = hex::decode(format!("{addresses}c00012b9{:04x}0000{header}", size + 8));
            let (body, tag) = packet[16..].split_last_chunk_mut::<16>().unwrap();
            let cipher = Aes256Gcm::new_from_slice(&derived[..32]).unwrap();
            (cipher.decrypt_inout_detached(
                &nonce.into(),
                &aad.unwrap(),
                body.into(),
                &(*tag).into(),
            ))
            .unwrap();
            assert_eq!(body, plain);
        }
    }
}
