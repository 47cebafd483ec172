//! What Sandia OpenSHMEM does: one-sided transfers whose ends only counters show.

use std::cell::Cell;
use std::thread;

use uet_api_tests::prelude::*;

use crate::cases::*;

tests! {
    every_build_starts_transfers_and_finalizes,
    only_a_bounced_put_writes_an_entry,
    a_sleeper_on_the_target_counter_finds_the_data_before_its_signal,
    the_atomics_that_start_up_demands_are_valid.any_link(),
    atomics_need_no_queue_and_no_lasting_operand,
    a_flood_of_injects_gets_room_by_reading_errors,
    contexts_come_and_go_by_the_hundred,
    threads_count_on_contexts_of_their_own,
}

const DATA_KEY: u64 = 0;
const HEAP_KEY: u64 = 1;
/// What every context of its own asks for. `FI_RECV` comes with no kind of message.
const CONTEXT_CAPS: u64 = FI_RMA | FI_ATOMIC | FI_READ | FI_WRITE | FI_RECV;

/// How the library was configured.
#[derive(Clone, Copy)]
struct Build {
    /// The default context is the endpoint that peers reach, as it is after version 1.5.3.
    single_endpoint: bool,
    mr_mode: i32,
    threading: u32,
    /// Not among its own hints, but it uses shared transmit contexts wherever a domain has them.
    shared_transmit: bool,
}

const DEFAULT: Build = Build {
    single_endpoint: true,
    mr_mode: 0,
    threading: FI_THREAD_DOMAIN,
    shared_transmit: false,
};

impl Build {
    fn info(self) -> Info {
        let mut hints = Info::empty();
        hints.set_provider_name("uet");
        hints.raw().caps = FI_RMA | FI_ATOMIC | FI_RMA_EVENT;
        hints.ep().type_ = FI_EP_RDM;
        (hints.tx().op_flags, hints.tx().inject_size) = (FI_DELIVERY_COMPLETE, 16);
        let domain = hints.domain();
        (domain.data_progress, domain.resource_mgmt) = (FI_PROGRESS_AUTO, FI_RM_ENABLED);
        (domain.mr_mode, domain.mr_key_size) = (self.mr_mode, 1);
        (domain.threading, domain.max_ep_stx_ctx) = (self.threading, self.shared_transmit.into());
        let found = Info::query(api(1, 5), None, None, 0, Some(&hints));
        let mut info = found.unwrap().remove(0);
        // Bounce buffers need the context for themselves.
        assert_eq!(info.raw().mode, 0);
        assert_eq!(info.domain().mr_mode, 0);
        // Given one, the default build would bind it to an endpoint that is already enabled.
        assert_eq!(info.domain().max_ep_stx_ctx > 0, self.shared_transmit);
        info.domain().mr_key_size = 0;
        info
    }
}

/// Makes an endpoint from the domain's info after `change`, with a queue that no wait reads.
fn endpoint(domain: &Domain, av: &Av, format: u32, change: impl FnOnce(&mut Info)) -> Node {
    let mut info = domain.info();
    info.ep().tx_ctx_cnt = 0;
    change(&mut info);
    let setup = CqSetup {
        format,
        pumped: false,
        ..CqSetup::default()
    };
    let cq = Cq::open(domain, setup).unwrap();
    let handle = Node::bare_endpoint(domain, &info).unwrap();
    Node::around(handle, domain, av, &cq, &cq)
}

fn enable(node: &Node, selective: bool) {
    let flags = FI_TRANSMIT
        | FI_RECV
        | if selective {
            FI_SELECTIVE_COMPLETION
        } else {
            0
        };
    node.bind(&node.cq, flags).unwrap();
    node.bind(&node.av, 0).unwrap();
    node.enable().unwrap();
}

/// A counter, and how many operations it has been promised.
struct Tally {
    counter: Counter,
    issued: Cell<u64>,
}

/// A communication context: an endpoint, and a tally for each direction.
struct Context {
    node: Node,
    puts: Tally,
    gets: Tally,
}

impl Context {
    fn counting(node: Node, wait_obj: u32) -> Self {
        let [puts, gets] = [FI_WRITE, FI_READ].map(|direction| {
            let counter = Counter::open(&node.domain, FI_CNTR_EVENTS_COMP, wait_obj).unwrap();
            node.bind(&counter, direction).unwrap();
            let issued = Cell::new(0);
            Tally { counter, issued }
        });
        Self { node, puts, gets }
    }

    fn open(beside: &Node, shared: Option<&Handle<fid_stx>>, wait_obj: u32) -> Self {
        let node = endpoint(&beside.domain, &beside.av, FI_CQ_FORMAT_CONTEXT, |info| {
            info.ep().tx_ctx_cnt = shared.map_or(0, |_| FI_SHARED_CONTEXT);
            (info.raw().caps, info.tx().caps) = (CONTEXT_CAPS, CONTEXT_CAPS);
            info.rx().caps = FI_RECV;
        });
        if let Some(shared) = shared {
            node.bind(shared, 0).unwrap();
        }
        let context = Self::counting(node, wait_obj);
        enable(&context.node, true);
        context
    }

    /// While there is no room, the only other call is `fi_cq_readerr`.
    #[track_caller]
    fn issue(&self, tally: &Tally, request: Request) -> Op {
        tally.issued.set(tally.issued.get() + 1);
        wait::value("room to post", || match request.try_post() {
            Ok(op) => Some(op),
            Err(error) => {
                assert_eq!(error, FI_EAGAIN);
                assert_eq!(self.node.cq.read_error().err(), Some(FI_EAGAIN));
                None
            }
        })
    }

    #[track_caller]
    fn put(&self, request: Request) -> Op {
        self.issue(&self.puts, request)
    }

    #[track_caller]
    fn get(&self, request: Request) -> Op {
        self.issue(&self.gets, request)
    }

    /// `shmem_quiet`.
    #[track_caller]
    fn quiet(&self) {
        for Tally { counter, issued } in [&self.puts, &self.gets] {
            assert_eq!(counter.wait(issued.get(), wait::DEADLINE_MS), Ok(()));
            assert_eq!(counter.read(), (issued.get(), 0));
        }
    }

    #[track_caller]
    fn assert_no_entry(&self) {
        assert_eq!(self.node.cq.read(1).err(), Some(FI_EAGAIN));
    }

    fn destroy(&self) {
        self.node.close().unwrap();
        self.puts.counter.close().unwrap();
        self.gets.counter.close().unwrap();
        self.node.cq.close().unwrap();
    }
}

/// A processing element, whose number is its index in every address vector.
struct Pe {
    regions: [Region; 2],
    heap: Buffer,
    data: Buffer,
    /// Counts what peers write to either segment.
    arrivals: Counter,
    context: Context,
    /// The endpoint that peers reach, unless that is the context's.
    target: Option<Node>,
}

impl Pe {
    fn open(build: Build) -> Self {
        let domain = Domain::found_by(|| build.info());
        let av = Av::open(&domain, FI_AV_TABLE).unwrap();
        let target = endpoint(&domain, &av, FI_CQ_FORMAT_UNSPEC, |info| {
            let mut caps = FI_RMA | FI_ATOMIC | FI_REMOTE_READ | FI_REMOTE_WRITE | FI_RMA_EVENT;
            if build.single_endpoint {
                caps |= CONTEXT_CAPS;
            }
            (info.raw().caps, info.rx().caps) = (caps, caps);
            (info.tx().caps, info.tx().op_flags) = (FI_RMA | FI_ATOMIC, 0);
        });
        enable(&target, build.single_endpoint);
        let (heap, data, arrivals) = (Buffer::new(MIB), Buffer::new(PAGE), Counter::new(&domain));
        // They are registered without FI_RMA_EVENT, and get their counter nonetheless.
        let regions = [(&heap, HEAP_KEY), (&data, DATA_KEY)].map(|(segment, key)| {
            let registration = domain.register(segment).form(Form::Plain).key(key);
            let region = registration.open().unwrap();
            region.bind(&arrivals, FI_REMOTE_WRITE).unwrap();
            region
        });
        let (context, target) = match build.single_endpoint {
            true => (Context::counting(target, FI_WAIT_UNSPEC), None),
            false => (Context::open(&target, None, FI_WAIT_UNSPEC), Some(target)),
        };
        Self {
            regions,
            heap,
            data,
            arrivals,
            context,
            target,
        }
    }

    fn target(&self) -> &Node {
        self.target.as_ref().unwrap_or(&self.context.node)
    }

    fn finalize(self) {
        self.context.assert_no_entry();
        if self.target.is_some() {
            self.context.destroy();
        }
        for region in &self.regions {
            region.close().unwrap();
        }
        let target = self.target();
        match self.target {
            Some(_) => target.close().and(target.cq.close()).unwrap(),
            None => self.context.destroy(),
        }
        self.arrivals.close().unwrap();
        target.av.close().unwrap();
        target.domain.close().unwrap();
        target.domain.fabric.close().unwrap();
    }
}

/// `shmem_init` on two processing elements.
fn start(build: Build) -> [Pe; 2] {
    let pes = [(); 2].map(|()| Pe::open(build));
    let names = pes.each_ref().map(|pe| pe.target().name());
    for pe in &pes {
        assert_eq!(pe.target().av.append(&names), Ok(names.len()));
    }
    pes
}

fn every_build_starts_transfers_and_finalizes() {
    for (single_endpoint, mr_mode) in [
        (true, 0),
        (false, 0),
        (true, FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY),
    ] {
        let pes = start(Build {
            single_endpoint,
            mr_mode,
            ..DEFAULT
        });
        for (from, Pe { context, .. }) in (0..).zip(&pes) {
            for (to, pe) in (0..).zip(&pes) {
                for (key, segment) in [(HEAP_KEY, &pe.heap), (DATA_KEY, &pe.data)] {
                    let (value, sink) = (100 + 4 * from + 2 * to + key, number(0));
                    let write = context.node.write(&number(value), key);
                    context.put(write.to(to).at(8 * from).inject());
                    context.quiet();
                    assert_eq!(segment.slice(8 * from as usize, 8).word(), value);
                    context.get(context.node.read(&sink, key).to(to).at(8 * from));
                    context.quiet();
                    assert_eq!(sink.word(), value);
                }
            }
        }
        for pe in pes {
            pe.arrivals.reaches(4, 0);
            pe.finalize();
        }
    }
}

fn only_a_bounced_put_writes_an_entry() {
    let [Pe { context, .. }, other] = &start(DEFAULT);
    let (node, inject_size) = (&context.node, context.node.domain.info().tx().inject_size);
    let write = |source: &Buffer| node.write(source, HEAP_KEY).to(1);
    let landed = |len, seed| {
        context.quiet();
        other.heap.slice(0, len).assert_pattern(seed);
        context.assert_no_entry();
    };
    for (seed, form, flags) in [
        (1, Form::Inject, 0),
        (2, Form::Msg, FI_INJECT | FI_DELIVERY_COMPLETE),
    ] {
        let source = Buffer::patterned(inject_size, seed);
        context.put(write(&source).flags(flags).form(form));
        source.fill(0);
        landed(inject_size, seed);
    }
    context.put(write(&Buffer::patterned(MIB, 3)));
    landed(MIB, 3);

    let bounce = write(&Buffer::patterned(2048, 4)).flags(FI_COMPLETION | FI_DELIVERY_COMPLETE);
    let bounced = context.put(bounce);
    let entries = wait::value("the bounce buffer", || node.cq.read(1).ok());
    assert_eq!(entries[0].context, bounced.context);
    landed(2048, 4);

    let sink = Buffer::new(MIB);
    context.get(node.read(&sink, HEAP_KEY).to(1));
    context.quiet();
    sink.assert_equals(&other.heap);
    context.assert_no_entry();
}

/// `shmem_put_signal` against `shmem_wait_until`, which reads memory when the counter moves.
fn a_sleeper_on_the_target_counter_finds_the_data_before_its_signal() {
    const ROUNDS: u64 = 12;
    let place = |heap: &Buffer, round: u64| {
        let len = [8, 20_000, 60_001][round as usize % 3];
        heap.slice(round as usize * 64 * KIB, len)
    };
    let [Pe { context, .. }, sleeper] = &start(DEFAULT);
    let (arrivals, heap, signal) = (&sleeper.arrivals, &sleeper.heap, sleeper.data.slice(0, 8));
    thread::scope(|scope| {
        scope.spawn(|| {
            for round in 1..=ROUNDS {
                loop {
                    let (seen, _) = arrivals.read();
                    if signal.word() >= round {
                        break;
                    }
                    assert_eq!(arrivals.wait(seen + 1, wait::DEADLINE_MS), Ok(()));
                }
                place(heap, round).assert_pattern(round);
            }
        });
        for round in 1..=ROUNDS {
            let (node, place) = (&context.node, place(heap, round));
            let write = node.write(&Buffer::patterned(place.size(), round), HEAP_KEY);
            let offset = (place.address() - heap.address()) as u64;
            context.put(write.to(1).at(offset).flags(FI_DELIVERY_COMPLETE));
            context.quiet();
            let add = node.add(1, DATA_KEY).to(1);
            context.put(add.flags(FI_INJECT | FI_DELIVERY_COMPLETE));
        }
        context.quiet();
    });
    arrivals.reaches(2 * ROUNDS, 0);
}

fn the_atomics_that_start_up_demands_are_valid() {
    let pe = Pe::open(DEFAULT);
    let words = &[FI_INT32, FI_INT64, FI_UINT32, FI_UINT64][..];
    let scalars = &[words, &[FI_FLOAT, FI_DOUBLE]].concat()[..];
    let reduced = &[scalars, &[FI_INT16, FI_LONG_DOUBLE]].concat()[..];
    let complex = &[FI_FLOAT_COMPLEX, FI_DOUBLE_COMPLEX][..];
    let (bitwise, swaps) = (
        [FI_BAND, FI_BOR, FI_BXOR],
        [FI_ATOMIC_WRITE, FI_ATOMIC_READ],
    );
    for (kind, datatypes, ops) in [
        (0, words, &bitwise[..]),
        (0, scalars, &[FI_ATOMIC_WRITE]),
        (0, reduced, &[FI_MIN, FI_MAX, FI_SUM, FI_PROD]),
        (0, complex, &[FI_SUM, FI_PROD]),
        (FI_FETCH_ATOMIC, words, &[FI_SUM, FI_BAND, FI_BOR, FI_BXOR]),
        (FI_FETCH_ATOMIC, scalars, &swaps),
        (FI_COMPARE_ATOMIC, words, &[FI_CSWAP, FI_MSWAP]),
    ] {
        for (&datatype, &op) in datatypes
            .iter()
            .flat_map(|d| ops.iter().map(move |o| (d, o)))
        {
            let most = pe.context.node.atomic_limit(datatype, op, kind);
            assert!(matches!(most, Ok(1..)), "{op} on {datatype}: {most:?}");
        }
    }
}

fn atomics_need_no_queue_and_no_lasting_operand() {
    let [Pe { context, .. }, other] = &start(DEFAULT);
    let (node, word) = (&context.node, other.data.slice(0, 8));
    let atomic = |op, operand: &Buffer| node.atomic(op, FI_UINT64, operand, DATA_KEY).to(1);
    // The operation, its operand, what it compares with, and what it leaves of 0xF0.
    for (op, operand, compare, after) in [
        (FI_SUM, 3, None, 0xF3),
        (FI_ATOMIC_WRITE, 7, None, 7),
        (FI_ATOMIC_READ, 0, None, 0xF0),
        (FI_CSWAP, 9, Some(0xF0), 9),
        (FI_CSWAP, 9, Some(0xF1), 0xF0),
        (FI_MSWAP, 0x0F, Some(0x3C), 0xCC),
    ] {
        for injects in [false, true] {
            context.put(atomic(FI_ATOMIC_WRITE, &number(0xF0)).inject());
            context.quiet();
            let (old, operand, compare) = (number(0), number(operand), compare.map(number));
            let mut request = atomic(op, &operand).fetch(&old);
            if let Some(compare) = &compare {
                request = request.compare(compare);
            }
            if injects {
                context.get(request.flags(FI_INJECT));
                compare
                    .iter()
                    .chain([&operand])
                    .for_each(|gone| gone.fill(1));
            } else {
                context.get(request);
            }
            context.quiet();
            assert_eq!((old.word(), word.word()), (0xF0, after), "operation {op}");
        }
    }
    // A reduction goes in pieces of the largest count that the endpoint reports.
    let piece = 8 * node.atomic_limit(FI_UINT64, FI_BXOR, 0).unwrap();
    let source = Buffer::patterned(2 * piece + 8, 5);
    for (index, part) in source.chunks(piece).enumerate() {
        let xor = node.atomic(FI_BXOR, FI_UINT64, &part, HEAP_KEY);
        context.put(xor.to(1).at((index * piece) as u64));
    }
    context.quiet();
    other.heap.slice(0, source.size()).assert_pattern(5);
    context.assert_no_entry();
}

fn a_flood_of_injects_gets_room_by_reading_errors() {
    let [pe, other] = &start(DEFAULT);
    let context = Context::open(pe.target(), None, FI_WAIT_UNSPEC);
    let (count, one) = (3 * pe.target().domain.info().tx().size as u64, number(1));
    for _ in 0..count {
        let add = context.node.atomic(FI_SUM, FI_UINT64, &one, DATA_KEY);
        context.put(add.to(1).inject());
    }
    context.quiet();
    assert_eq!(other.data.slice(0, 8).word(), count);
    other.arrivals.reaches(count, 0);
}

fn contexts_come_and_go_by_the_hundred() {
    const CONTEXTS: u64 = 100;
    let [pe, other] = &start(Build {
        single_endpoint: false,
        shared_transmit: true,
        ..DEFAULT
    });
    let shared = pe.target().domain.shared_transmit(None).unwrap();
    for (round, shared) in (1..).zip([None, Some(&shared)]) {
        let open = |_| Context::open(pe.target(), shared, FI_WAIT_UNSPEC);
        let contexts: Vec<_> = (0..CONTEXTS).map(open).collect();
        for context in &contexts {
            context.put(context.node.add(1, DATA_KEY).to(1).inject());
        }
        for context in &contexts {
            context.quiet();
            context.destroy();
        }
        assert_eq!(other.data.slice(0, 8).word(), round * CONTEXTS);
    }
    shared.close().unwrap();
}

/// With `SHMEM_THREAD_MULTIPLE` its counters cannot sleep, and it polls them.
fn threads_count_on_contexts_of_their_own() {
    const THREADS: u64 = 4;
    const TICKETS: u64 = 10;
    let [pe, _other] = &start(Build {
        threading: FI_THREAD_SAFE,
        ..DEFAULT
    });
    let target = pe.target();
    let draw_tickets = || {
        let (context, old) = (Context::open(target, None, FI_WAIT_NONE), number(0));
        let draw = |drawn| {
            context.get(context.node.add(1, DATA_KEY).to(1).fetch(&old));
            context.gets.counter.reaches(drawn, 0);
            old.word()
        };
        (1..=TICKETS).map(draw).collect::<Vec<_>>()
    };
    let mut tickets = thread::scope(|scope| {
        let threads = [(); THREADS as usize].map(|()| scope.spawn(draw_tickets));
        threads.map(|thread| thread.join().unwrap()).concat()
    });
    tickets.sort_unstable();
    assert_eq!(tickets, Vec::from_iter(0..THREADS * TICKETS));
}
