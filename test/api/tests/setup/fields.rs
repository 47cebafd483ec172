//! Each field of the hints and of the objects' attributes: its value is met, or it is refused.

use uet_api_tests::prelude::*;

tests! {
    each_size_in_the_hints_is_met_or_refused.any_link().one_host().libfabric2(),
    each_choice_in_the_hints_is_met_or_refused.any_link().one_host().libfabric2(),
    each_attribute_takes_its_values_and_no_other.any_link().one_host().libfabric2(),
}

/// A field's name, and the way to it.
type Field<T> = (&'static str, fn(&mut Info) -> &mut T);

macro_rules! fields {
    ($($attr:ident: $($member:ident),+;)+) => {
        &[$($((concat!(stringify!($attr), ".", stringify!($member)), |info| &mut info.$attr().$member)),+),+]
    };
}

const SIZES: &[Field<usize>] = fields! {
    tx: inject_size, size, iov_limit, rma_iov_limit;
    rx: size, iov_limit;
    ep: max_msg_size, max_order_raw_size, max_order_war_size, max_order_waw_size, tx_ctx_cnt,
        rx_ctx_cnt;
    domain: mr_key_size, cq_data_size, cq_cnt, ep_cnt, tx_ctx_cnt, rx_ctx_cnt, max_ep_tx_ctx,
        max_ep_rx_ctx, max_ep_stx_ctx, max_ep_srx_ctx, cntr_cnt, mr_iov_limit, max_err_data, mr_cnt;
    domain_tail: max_ep_auth_key;
};

const CHOICES: &[Field<u32>] = fields! {
    tx: tclass;
    ep: type_, protocol, protocol_version;
    domain: threading, control_progress, data_progress, resource_mgmt, av_type, tclass;
    domain_tail: max_group_id;
};

/// What each entry says of a field, when the hints have nothing but `value` in it.
fn answers<T: Copy>(field: &Field<T>, kind: u32, value: T) -> Vec<T> {
    let mut hints = Info::empty();
    (hints.raw().caps, hints.ep().type_) = (FI_MSG, kind);
    *field.1(&mut hints) = value;
    match Info::query(api(2, 0), None, None, 0, Some(&hints)) {
        Ok(mut entries) => entries.iter_mut().map(|info| *field.1(info)).collect(),
        Err(error) => {
            assert_eq!(error, FI_ENODATA, "{}", field.0);
            Vec::new()
        }
    }
}

fn each_size_in_the_hints_is_met_or_refused() {
    for field @ (name, _) in SIZES {
        for kind in [FI_EP_UNSPEC, FI_EP_DGRAM] {
            let usual = answers(field, kind, 0)[0];
            for asked in [1, usual, usual + 1] {
                let given = answers(field, kind, asked);
                assert!(asked > usual || !given.is_empty(), "{name} of {asked}");
                assert!(
                    given.iter().all(|&given| given >= asked),
                    "{name} of {asked} gave {given:?}"
                );
            }
            assert!(answers(field, kind, 1 << 40).is_empty(), "{name}");
        }
    }
}

fn each_choice_in_the_hints_is_met_or_refused() {
    for field @ (name, _) in CHOICES {
        for asked in 1..8 {
            let given = answers(field, FI_EP_UNSPEC, asked);
            assert!(
                given.iter().all(|&given| given == asked),
                "{name} of {asked} gave {given:?}"
            );
        }
        assert!(answers(field, FI_EP_UNSPEC, 99).is_empty(), "{name}");
    }
    let (domain, mut hints) = (Domain::open(&Setup::default()), Info::empty());
    hints.raw().handle = domain.pointer().cast();
    assert_eq!(hints.matches().err(), Some(FI_ENODATA));
}

/// A name, the values below 32 that are accepted, and the call.
type Attribute = (&'static str, &'static [u32], fn(&Node, u32) -> Outcome);

const WAITS: &[u32] = &[FI_WAIT_NONE, FI_WAIT_UNSPEC, FI_WAIT_FD, FI_WAIT_YIELD];
const FORMATS: &[u32] = &[
    FI_CQ_FORMAT_UNSPEC,
    FI_CQ_FORMAT_CONTEXT,
    FI_CQ_FORMAT_MSG,
    FI_CQ_FORMAT_DATA,
    FI_CQ_FORMAT_TAGGED,
];
const CONDITIONS: &[u32] = &[FI_CQ_COND_NONE, FI_CQ_COND_THRESHOLD];
const EVENTS: &[u32] = &[FI_CNTR_EVENTS_COMP, FI_CNTR_EVENTS_BYTES];
const VECTORS: &[u32] = &[FI_AV_UNSPEC, FI_AV_MAP, FI_AV_TABLE];
const STAGED: &[u32] = &[
    FI_HMEM_P2P_ENABLED,
    FI_HMEM_P2P_PREFERRED,
    FI_HMEM_P2P_DISABLED,
];

const ATTRIBUTES: &[Attribute] = &[
    ("fi_cq_attr.format", FORMATS, |node, value| {
        node.domain.try_cq(|attr| attr.format = value)
    }),
    ("fi_cq_attr.wait_obj", WAITS, |node, value| {
        node.domain.try_cq(|attr| attr.wait_obj = value)
    }),
    ("fi_cq_attr.wait_cond", CONDITIONS, |node, value| {
        node.domain.try_cq(|attr| attr.wait_cond = value)
    }),
    ("fi_cntr_attr.events", EVENTS, |node, value| {
        node.domain.try_counter(|attr| attr.events = value)
    }),
    ("fi_cntr_attr.wait_obj", WAITS, |node, value| {
        node.domain.try_counter(|attr| attr.wait_obj = value)
    }),
    ("fi_eq_attr.wait_obj", WAITS, |node, value| {
        node.domain.try_eq(|attr| attr.wait_obj = value)
    }),
    ("fi_av_attr.type", VECTORS, |node, value| {
        node.domain.try_av(|attr| attr.type_ = value)
    }),
    ("fi_av_attr.rx_ctx_bits, less 16", &[0], |node, value| {
        node.domain
            .try_av(|attr| attr.rx_ctx_bits = 16 + value as i32)
    }),
    ("fi_mr_attr.offset", &[0], |node, value| {
        node.domain.try_region(|attr| attr.offset = value.into())
    }),
    ("fi_mr_attr.hmem_data", &[0], |node, value| {
        node.domain
            .try_region(|attr| attr.hmem_data = value as usize as *mut _)
    }),
    ("FI_OPT_FI_HMEM_P2P", STAGED, |node, value| {
        node.set_option(FI_OPT_FI_HMEM_P2P, value)
    }),
];

fn each_attribute_takes_its_values_and_no_other() {
    let node = Node::open(&Setup::with(|setup| setup.version = api(2, 0)));
    for (name, expected, call) in ATTRIBUTES {
        let is_accepted = |&value: &u32| match call(&node, value) {
            Ok(()) => true,
            Err(FI_EINVAL | FI_ENOSYS | FI_EOPNOTSUPP) => false,
            Err(error) => panic!("{name} of {value} gave error {error}"),
        };
        let accepted: Vec<_> = (0..32).filter(is_accepted).collect();
        assert_eq!(accepted, *expected, "{name}");
    }
}
