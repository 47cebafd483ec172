//! Atomics: every operation and datatype against a model, and exactly once.

use half::{bf16, f16};
use uet_api_tests::prelude::*;

use crate::cases::*;

tests! {
    every_operation_on_every_type_matches_the_model,
    so_do_those_of_libfabric_2.libfabric2(),
    every_call_form_is_atomic.everywhere(),
    the_longest_array_is_served.everywhere(),
    contending_atomics_run_exactly_once.everywhere(),
    processes_that_share_a_mapping_are_one_actor.any_link().embedded("each daemon is an actor"),
    an_array_can_cross_from_one_mapping_into_another,
    ordered_atomics_run_in_order.ordered(),
    a_misaligned_atomic_is_done_or_refused_whole,
    an_element_that_does_not_change_is_not_written,
    the_callers_floating_point_modes_play_no_part,
}

/// An element. Floating-point values are small multiples of a half, so that no format rounds.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Value {
    Signed(i128),
    Unsigned(u128),
    /// The real and imaginary parts.
    Float(f64, f64),
}

fn is_complex(datatype: u32) -> bool {
    matches!(
        datatype,
        FI_FLOAT_COMPLEX | FI_DOUBLE_COMPLEX | FI_LONG_DOUBLE_COMPLEX
    )
}

fn is_signed(datatype: u32) -> bool {
    matches!(
        datatype,
        FI_INT8 | FI_INT16 | FI_INT32 | FI_INT64 | FI_INT128
    )
}

fn is_integer(datatype: u32) -> bool {
    is_signed(datatype)
        || matches!(
            datatype,
            FI_UINT8 | FI_UINT16 | FI_UINT32 | FI_UINT64 | FI_UINT128
        )
}

/// The C `long double` of a value that is zero or normal: x87's format, or else binary128.
fn long_double(value: f64) -> [u8; 16] {
    let bits = u128::from(value.to_bits());
    let (sign, exponent, fraction) = (bits >> 63, bits >> 52 & 0x7FF, bits & ((1 << 52) - 1));
    let normal = u128::from(exponent != 0);
    let top = sign << 15 | (normal * (exponent + 16383 - 1023));
    match cfg!(target_arch = "x86_64") {
        true => top << 64 | normal << 63 | fraction << 11,
        false => top << 112 | fraction << 60,
    }
    .to_le_bytes()
}

impl Value {
    fn random(datatype: u32, random: &mut fastrand::Rng) -> Self {
        let unused = 128 - 8 * element_size(datatype).min(16);
        let bits = [
            0,
            1 << unused,
            u128::MAX,
            1 << 127,
            random.u128(..),
            random.u128(..),
        ][random.usize(..6)];
        let mut half = || f64::from(random.i8(-8..=8) * i8::from(random.u8(..4) != 0)) / 2.0;
        match datatype {
            _ if is_signed(datatype) => Self::Signed(bits as i128 >> unused),
            _ if is_integer(datatype) => Self::Unsigned(bits >> unused),
            _ => Self::Float(half(), if is_complex(datatype) { half() } else { 0.0 }),
        }
    }

    fn encode(self, datatype: u32) -> Vec<u8> {
        let part = |value: f64| match datatype {
            FI_FLOAT16 => f16::from_f64(value).to_le_bytes().to_vec(),
            FI_BFLOAT16 => bf16::from_f64(value).to_le_bytes().to_vec(),
            FI_FLOAT | FI_FLOAT_COMPLEX => (value as f32).to_le_bytes().to_vec(),
            FI_DOUBLE | FI_DOUBLE_COMPLEX => value.to_le_bytes().to_vec(),
            _ => long_double(value).to_vec(),
        };
        let mut bytes = match self {
            Self::Float(real, imaginary) => [part(real), part(imaginary)].concat(),
            _ => self.bits().to_le_bytes().to_vec(),
        };
        bytes.truncate(element_size(datatype));
        bytes
    }

    fn bits(self) -> u128 {
        match self {
            Self::Signed(value) => value as u128,
            Self::Unsigned(value) => value,
            Self::Float(..) => unreachable!("a bitwise operation on a float"),
        }
    }

    fn is_true(self) -> bool {
        !matches!(
            self,
            Self::Signed(0) | Self::Unsigned(0) | Self::Float(0.0, 0.0)
        )
    }
}

/// The target's new value, as `fi_atomic(3)` defines it.
fn model(op: u32, datatype: u32, target: Value, operand: Value, compare: Value) -> Value {
    let swap_if = |condition| if condition { operand } else { target };
    let truth = |value: bool| match target {
        Value::Float(..) => Value::Float(f64::from(u8::from(value)), 0.0),
        _ => Value::Unsigned(value.into()),
    };
    let integer = |combine: &dyn Fn(u128, u128) -> u128| {
        Value::Unsigned(combine(target.bits(), operand.bits()))
    };
    match (op, target, operand) {
        (FI_SUM, Value::Float(a, b), Value::Float(c, d)) => Value::Float(a + c, b + d),
        (FI_DIFF, Value::Float(a, b), Value::Float(c, d)) => Value::Float(a - c, b - d),
        (FI_PROD, Value::Float(a, b), Value::Float(c, d)) if is_complex(datatype) => {
            Value::Float(a * c - b * d, a * d + b * c)
        }
        (FI_PROD, Value::Float(a, _), Value::Float(c, _)) => Value::Float(a * c, 0.0),
        (FI_SUM, ..) => integer(&u128::wrapping_add),
        (FI_DIFF, ..) => integer(&u128::wrapping_sub),
        (FI_PROD, ..) => integer(&u128::wrapping_mul),
        (FI_BOR, ..) => integer(&|a, b| a | b),
        (FI_BAND, ..) => integer(&|a, b| a & b),
        (FI_BXOR, ..) => integer(&|a, b| a ^ b),
        (FI_MSWAP, ..) => integer(&|a, b| b & compare.bits() | a & !compare.bits()),
        (FI_LOR, ..) => truth(target.is_true() || operand.is_true()),
        (FI_LAND, ..) => truth(target.is_true() && operand.is_true()),
        (FI_LXOR, ..) => truth(target.is_true() != operand.is_true()),
        (FI_MIN, ..) => swap_if(operand < target),
        (FI_MAX, ..) => swap_if(operand > target),
        (FI_CSWAP, ..) => swap_if(compare == target),
        (FI_CSWAP_NE, ..) => swap_if(compare != target),
        (FI_CSWAP_LE, ..) => swap_if(compare <= target),
        (FI_CSWAP_LT, ..) => swap_if(compare < target),
        (FI_CSWAP_GE, ..) => swap_if(compare >= target),
        (FI_CSWAP_GT, ..) => swap_if(compare > target),
        _ => swap_if(op == FI_ATOMIC_WRITE),
    }
}

/// Whether libfabric defines the combination, and UET's headers can carry it.
fn exists(op: u32, datatype: u32, family: u64) -> bool {
    let compares = (FI_CSWAP..=FI_MSWAP).contains(&op);
    let fits_type = match op {
        FI_BOR | FI_BAND | FI_BXOR | FI_MSWAP => is_integer(datatype),
        FI_MIN | FI_MAX | FI_CSWAP_LE | FI_CSWAP_LT | FI_CSWAP_GE | FI_CSWAP_GT => {
            !is_complex(datatype)
        }
        _ => true,
    };
    fits_type
        && match family {
            FI_COMPARE_ATOMIC => compares && element_size(datatype) <= 16,
            FI_FETCH_ATOMIC => !compares,
            _ => !compares && op != FI_ATOMIC_READ,
        }
}

/// Tries one combination on random elements, and checks that `*valid` tells the truth about it.
fn check(
    a: &Node,
    memory: &Buffer,
    (op, datatype, family): (u32, u32, u64),
    random: &mut fastrand::Rng,
) {
    let case = format!("op {op}, datatype {datatype}, family {family:#x}");
    let (limit, size) = (a.atomic_limit(datatype, op, family), element_size(datatype));
    assert_eq!(limit.is_ok(), exists(op, datatype, family), "{case}");
    assert_eq!(
        a.domain.query_atomic(datatype, op, family),
        limit.map(|count| (count, size)),
        "{case}"
    );
    let count = limit.unwrap_or(1).min(24);
    for _ in 0..24 / count {
        let mut values = || {
            (0..count)
                .map(|_| Value::random(datatype, random))
                .collect::<Vec<_>>()
        };
        let (targets, operands, others) = (values(), values(), values());
        let compares = if random.u8(..3) == 0 {
            &targets
        } else {
            &others
        };
        let encode = |values: &[Value]| {
            values
                .iter()
                .flat_map(|value| value.encode(datatype))
                .collect::<Vec<_>>()
        };
        let (target, old) = (memory.slice(32, count * size), Buffer::new(count * size));
        memory.fill(0);
        target.set(&encode(&targets));
        let request = a
            .atomic(op, datatype, &Buffer::of(&encode(&operands)), KEY)
            .at(32);
        let request = match family {
            FI_COMPARE_ATOMIC => request.fetch(&old).compare(&Buffer::of(&encode(compares))),
            FI_FETCH_ATOMIC => request.fetch(&old),
            _ => request,
        };
        if let Err(error) = limit {
            return assert_eq!(
                (error, request.rejection()),
                (FI_EOPNOTSUPP, FI_EOPNOTSUPP),
                "{case}"
            );
        }
        let direction = if family == 0 { FI_WRITE } else { FI_READ };
        assert_eq!(request.done().flags, FI_ATOMIC | direction, "{case}");
        let results: Vec<_> = (0..count)
            .map(|at| model(op, datatype, targets[at], operands[at], compares[at]))
            .collect();
        assert_eq!(
            target.bytes(),
            encode(&results),
            "{case}: {targets:?} {operands:?} {compares:?}"
        );
        assert!(
            family == 0 || old.bytes() == encode(&targets),
            "{case}: the old value is wrong"
        );
        memory.slice(0, 32).assert_zero();
        memory.tail(32 + count * size).assert_zero();
    }
}

fn check_all(setup: &Setup, wanted: impl Fn(u32, u32) -> bool) {
    let (a, b) = pair_with(setup);
    let (memory, mut random) = (Buffer::new(KIB), random());
    let _region = b.expose(&memory, KEY);
    for op in 0..=FI_DIFF {
        for datatype in (0..=FI_BFLOAT16).filter(|datatype| wanted(op, *datatype)) {
            for family in [0, FI_FETCH_ATOMIC, FI_COMPARE_ATOMIC] {
                check(&a, &memory, (op, datatype, family), &mut random);
            }
        }
    }
    assert!(a.atomic_limit(99, FI_SUM, 0).is_err() && a.atomic_limit(FI_UINT8, 99, 0).is_err());
}

fn is_new(op: u32, datatype: u32) -> bool {
    op == FI_DIFF || datatype >= FI_FLOAT16
}

fn every_operation_on_every_type_matches_the_model() {
    check_all(&Setup::default(), |op, datatype| !is_new(op, datatype));
}

fn so_do_those_of_libfabric_2() {
    check_all(&Setup::with(|setup| setup.version = api(2, 0)), is_new);
}

fn every_call_form_is_atomic() {
    let (a, b) = pair_with(&Setup::with_caps(FI_FENCE));
    let (target, old) = (Buffer::new(100), number(0));
    let _region = b.expose(&target, KEY);
    for call @ (form, data) in [
        (Form::Plain, None),
        (Form::Vector, None),
        (Form::Msg, Some(DATA)),
        (Form::Inject, None),
    ] {
        let operands = buffers_for(form, 100, 7, 1);
        target.fill(0);
        let op = as_call(
            a.atomic(FI_SUM, FI_UINT8, &operands[0], KEY),
            call,
            &operands,
        )
        .post();
        match form {
            Form::Inject => a.read(&old, KEY).flags(FI_FENCE).done(),
            _ => op.done(),
        };
        target.assert_pattern(1);
        if data.is_some() {
            let entry = b.cq.next_remote();
            assert_eq!(
                (entry.flags, entry.data),
                (FI_ATOMIC | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA, DATA)
            );
        }
    }
    for form in RECEIVE_FORMS {
        target.set(&40u64.to_ne_bytes());
        a.add(2, KEY).fetch(&old).form(form).done();
        assert_eq!((old.word(), target.word()), (40, 42));
        a.atomic(FI_CSWAP, FI_UINT64, &number(9), KEY)
            .compare(&number(42))
            .fetch(&old)
            .form(form)
            .done();
        assert_eq!((old.word(), target.word()), (42, 9));
    }
}

fn the_longest_array_is_served() {
    let (a, b) = pair();
    for datatype in [FI_UINT8, FI_UINT64, FI_UINT128] {
        let size = element_size(datatype);
        let len = a.atomic_limit(datatype, FI_BXOR, 0).unwrap() * size;
        let tried = len.min(200 * KIB);
        let target = Buffer::new(tried);
        let _region = b.expose(&target, KEY);
        // A packet that ran twice would undo itself.
        a.atomic(FI_BXOR, datatype, &Buffer::patterned(tried, 1), KEY)
            .done();
        target.assert_pattern(1);
        assert_eq!(
            a.atomic(FI_BXOR, datatype, &Buffer::new(len + size), KEY)
                .rejection(),
            FI_EMSGSIZE
        );

        let len = (a.atomic_limit(datatype, FI_BXOR, FI_FETCH_ATOMIC).unwrap() + 1) * size;
        assert_eq!(
            a.atomic(FI_BXOR, datatype, &Buffer::new(len), KEY)
                .fetch(&Buffer::new(len))
                .rejection(),
            FI_EMSGSIZE
        );
    }
}

fn contending_atomics_run_exactly_once() {
    const EACH: usize = 600;
    let (target, words) = (Node::open(&Setup::default()), Buffer::new(16));
    let _region = target.expose(&words, KEY);
    let initiators = [(); 3].map(|()| Node::open(&Setup::default()));
    initiators
        .iter()
        .for_each(|node| _ = node.learn(&target.name()));
    let (tickets, one) = (Buffer::new(3 * EACH * 8), number(1));
    let mut ops = Vec::new();
    for (ticket, node) in tickets.chunks(8).zip(initiators.iter().cycle()) {
        let add = || node.atomic(FI_SUM, FI_UINT64, &one, KEY);
        ops.extend([add().fetch(&ticket).post(), add().at(8).post()]);
    }
    for op in ops {
        op.done();
    }
    wait::settle();
    let total = 3 * EACH as u64;
    assert_eq!((words.word(), words.tail(8).word()), (total, total));
    let mut drawn: Vec<_> = tickets.chunks(8).map(|ticket| ticket.word()).collect();
    drawn.sort_unstable();
    assert_eq!(drawn, (0..total).collect::<Vec<_>>());
    // Load brings probes, and resends of a PDC's first packet. It brings no other second copies.
    if !Variant::current().lossy {
        let timeouts = initiators
            .iter()
            .map(|node| node.domain.statistic("timeouts"));
        let duplicates = target.domain.statistic("drop_duplicate");
        assert!(
            duplicates <= timeouts.sum::<u64>() + 20,
            "{duplicates} requests came twice"
        );
    }
}

/// Each process adds to the same elements through a NIC of its own.
fn processes_that_share_a_mapping_are_one_actor() {
    const EACH: usize = 10_000;
    fn add(words: &Buffer, channel: &Channel) {
        let (node, one) = (Node::open(&Setup::default()), number(1));
        let (_region, halves) = (
            node.expose(words, KEY),
            Buffer::of(&[1, 0, 0, 0, 1, 0, 0, 0]),
        );
        node.learn(&node.name());
        channel.announce("ready");
        channel.reached("ready");
        for _ in 0..EACH / 100 {
            let post = |_| {
                let array = node.atomic(FI_SUM, FI_UINT32, &halves, KEY).at(8);
                [
                    node.atomic(FI_SUM, FI_UINT64, &one, KEY).post(),
                    array.post(),
                ]
            };
            let ops: Vec<_> = (0..100).flat_map(post).collect();
            ops.iter().for_each(|op| _ = op.done());
        }
    }
    let (_file, words) = Buffer::in_memfd(PAGE);
    let child = Process::fork(|channel| add(&words, channel));
    add(&words, &child);
    child.finish();
    let total = 2 * EACH as u64;
    assert_eq!(words.word(), total);
    assert_eq!(words.tail(8).word(), total << 32 | total);
}

fn an_array_can_cross_from_one_mapping_into_another() {
    let (a, b) = pair();
    let (_file, memory) = Buffer::in_memfd(3 * PAGE);
    memory.tail(2 * PAGE).map_again();
    let (_region, operand) = (b.expose(&memory, KEY), Buffer::patterned(2 * PAGE, 1));
    let flip = || a.atomic(FI_BXOR, FI_UINT16, &operand, KEY).at(10).done();
    flip();
    memory.slice(10, 2 * PAGE).assert_equals(&operand);
    flip();
    memory.assert_zero();
    memory.protect(libc::PROT_READ);
    a.add(1, KEY).post().fails_somehow();
    memory.assert_zero();
}

fn ordered_atomics_run_in_order() {
    let (a, b) = pair();
    let (target, olds) = (number(0), Buffer::new(500 * 8));
    let _region = b.expose(&target, KEY);
    let step = |(old, value): (Buffer, u64)| {
        a.atomic(FI_CSWAP, FI_UINT64, &number(value + 1), KEY)
            .compare(&number(value))
            .fetch(&old)
            .post()
    };
    let ops: Vec<_> = olds.chunks(8).zip(0..).map(step).collect();
    for ((op, old), value) in ops.iter().zip(olds.chunks(8)).zip(0..) {
        op.done();
        assert_eq!(old.word(), value);
    }
    assert_eq!(target.word(), 500);
}

fn a_misaligned_atomic_is_done_or_refused_whole() {
    let (a, b) = pair();
    let target = Buffer::new(2 * PAGE);
    let _region = b.expose(&target, KEY);
    let entry = a.add(u64::MAX, KEY).at(PAGE as u64 - 3).post().wait();
    assert!(
        entry.err == 0 || entry.prov_errno == i32::from(Refusal::AMO_UNALIGNED.0),
        "{entry:?}"
    );
    assert_eq!(
        target.tail(PAGE - 3).word(),
        if entry.err == 0 { u64::MAX } else { 0 }
    );
}

/// Any write to the protected page would fail its operation.
fn an_element_that_does_not_change_is_not_written() {
    let (a, b) = pair();
    let (target, old) = (Buffer::new(2 * PAGE), Buffer::new(8));
    let _region = b.expose(&target, KEY);
    target.slice(0, PAGE).set(&[5; PAGE]);
    target.slice(0, PAGE).protect(libc::PROT_READ);
    a.atomic(FI_CSWAP, FI_UINT64, &number(7), KEY)
        .compare(&number(1))
        .fetch(&old)
        .done();
    old.assert_bytes(&[5; 8]);

    let operands = Buffer::of(&[3, 0].repeat(PAGE));
    a.atomic(FI_MAX, FI_UINT8, &operands, KEY).done();
    target.slice(0, PAGE).assert_bytes(&[5; PAGE]);
    target.tail(PAGE).assert_equals(&operands.tail(PAGE));
}

fn the_callers_floating_point_modes_play_no_part() {
    const UPWARD: i32 = if cfg!(target_arch = "aarch64") {
        0x40_0000
    } else {
        0x800
    };
    const EVERY_EXCEPTION: i32 = -1;
    #[link(name = "m")]
    unsafe extern "C" {
        safe fn fesetround(mode: i32) -> i32;
        safe fn fegetround() -> i32;
        safe fn feenableexcept(exceptions: i32) -> i32;
        safe fn fedisableexcept(exceptions: i32) -> i32;
        safe fn feclearexcept(exceptions: i32) -> i32;
        safe fn fetestexcept(exceptions: i32) -> i32;
    }
    let doubles = |values: [f64; 2]| Buffer::of(values.map(f64::to_ne_bytes).as_flattened());
    let (target, operands) = (doubles([f64::MAX, 1.0]), doubles([f64::MAX, 1e-30]));
    // The NIC's own thread inherits these too.
    feclearexcept(EVERY_EXCEPTION);
    assert_eq!(fesetround(UPWARD), 0);
    feenableexcept(EVERY_EXCEPTION);
    let (a, b) = pair();
    move_a_mebibyte(&a, &b);
    let _region = b.expose(&target, KEY);
    a.atomic(FI_SUM, FI_DOUBLE, &operands, KEY).done();
    assert_eq!((fegetround(), fetestexcept(EVERY_EXCEPTION)), (UPWARD, 0));
    fedisableexcept(EVERY_EXCEPTION);
    target.assert_equals(&doubles([f64::INFINITY, 1.0]));
}
