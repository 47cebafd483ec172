//! `uetctl conform --serve`: the application of the device under test.

mod objects;

use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use serde_json::{Value, json};
use uet_bus::DeviceName;
use uet_bus::embedded::{self, Links, WireOptions};
use uet_driver::{Bus, Context, Device, Endpoint, EndpointSpec, JobHold, StaticBuffer};
use uet_regmap::admin::Placement;
use uet_regmap::ids::JobId;
use uet_regmap::registers::Capabilities;

use self::objects::Objects;
use super::Arguments;
use super::control::{Command, Connection, Description, VERSION};
use super::setup::{MEMORY_SIZE, Profile, initial};
use crate::target;

/// A tester that says nothing for this long has gone, and makes way for the next.
const IDLE_LIMIT: Duration = Duration::from_secs(120);

struct Server {
    /// Those of the running case.
    objects: Option<Objects>,
    /// It keeps the device's port open between cases.
    _port: Endpoint,
    /// How endpoints get onto that port.
    placement: EndpointSpec,
    jobs: Vec<JobHold>,
    context: Arc<Context>,
    memory: StaticBuffer,
    description: Description,
}

pub fn run(arguments: &Arguments, addresses: &[SocketAddr]) -> Result<()> {
    let listener = TcpListener::bind(addresses).with_context(|| {
        let places: Vec<_> = addresses.iter().map(SocketAddr::to_string).collect();
        format!("cannot listen at TCP {}", places.join(" or "))
    })?;
    let own = listener.local_addr()?;
    let mut server = Server::open(open_bus(arguments, own.ip())?, arguments)?;
    let device = server.description.address;
    eprintln!("uetctl: serving the device at {device} to testers that call TCP {own}");
    loop {
        let (stream, tester) = listener.accept().context("cannot take a connection")?;
        if let Err(error) = server.attend(stream) {
            eprintln!("uetctl: dropped the tester at {tester}: {error:#}");
        }
        server.objects = None;
        server.context.check().context("the device has stopped")?;
    }
}

/// An embedded NIC is reached only where the serving side is, unless an interface is named.
fn open_bus(arguments: &Arguments, listening: IpAddr) -> Result<Arc<dyn Bus>> {
    let choice = &arguments.choice;
    if !matches!(choice.name()?, DeviceName::Embedded) {
        return choice.open_to_test(arguments.timeout, None);
    }
    let option = choice.settings().find(|(name, _)| *name == "FI_UET_IFACE");
    let (interfaces, is_named) = target::interfaces(&option.map(|(_, value)| value.clone()))?;
    let interface = (interfaces.iter())
        .find(|own| is_named || listening.is_unspecified() || own.ip == listening)
        .with_context(|| format!("no interface has {listening}; --iface can name one"))?;
    let links = target::setting("FI_UET_LINKS", |text| text.parse().map(Some))?;
    let wire = WireOptions {
        links: links.unwrap_or(Links::Udp),
        protection: target::setting("FI_UET_PROTECTION", str::parse)?,
        dscp: target::setting("FI_UET_DSCP", str::parse)?,
        ..WireOptions::default()
    };
    let config = embedded::Config {
        wire,
        capture: target::setting("FI_UET_PCAP", |path| Ok(Some(path.into())))?,
        ..embedded::Config::new(interface.into())
    };
    embedded::open(config).context("cannot start the embedded NIC")
}

/// Those that were named, or else those that the provider would put in the device's addresses.
fn claimed(named: &[Profile], capabilities: Capabilities) -> Vec<Profile> {
    match named {
        [] if capabilities.contains(Capabilities::HPC) => Profile::ALL.into(),
        [] => vec![Profile::AiBase, Profile::AiFull],
        named => named.into(),
    }
}

impl Server {
    fn open(bus: Arc<dyn Bus>, arguments: &Arguments) -> Result<Self> {
        let device = Device::open_with_timeout(bus, arguments.timeout)?;
        let (context, capabilities) = (Context::create(&device)?, device.capabilities());
        let mut placement = EndpointSpec::default();
        if capabilities.contains(Capabilities::ENDPOINT_PORTS) {
            (placement.placement, placement.port) = (Placement::OWN_PORT, arguments.port);
        }
        let port = Endpoint::create(&context, &placement)
            .with_context(|| format!("cannot open an endpoint at UDP port {}", arguments.port))?;
        let job = device.default_job();
        let mut jobs = vec![JobHold::take(&context, job)?];
        jobs.extend(JobHold::take(&context, JobId(job.0 ^ 1)).ok());
        let description = Description {
            address: port.address().fep(),
            payload: device.link().payload as usize,
            has_crc: capabilities.contains(Capabilities::CRC),
            profiles: claimed(&arguments.profiles, capabilities),
            job: job.0,
            second_job: jobs.get(1).map(|hold| hold.job().0),
        };
        Ok(Self {
            objects: None,
            _port: port,
            placement,
            jobs,
            context,
            memory: StaticBuffer::new(MEMORY_SIZE)?,
            description,
        })
    }

    fn attend(&mut self, stream: TcpStream) -> Result<()> {
        let mut connection = Connection::new(stream, IDLE_LIMIT)?;
        while let Some(command) = connection.read()? {
            let answer = self.obey(command).map_err(|error| format!("{error:#}"));
            connection.write(&answer)?;
        }
        Ok(())
    }

    fn obey(&mut self, command: Command) -> Result<Value> {
        let objects = self.objects.as_mut().context("no case has begun");
        Ok(match command {
            Command::Describe { version } => {
                ensure!(
                    version == VERSION,
                    "the two uetctl are of different versions"
                );
                json!(self.description)
            }
            Command::Reset { tester, name } => {
                self.objects = None;
                self.memory.window().copy_in(0, &initial(0..MEMORY_SIZE));
                let objects = Objects::create(self, tester, name)?;
                json!(self.objects.insert(objects).names())
            }
            Command::Receive(buffer, receive) => {
                objects?.receive(&self.memory, &buffer, receive)?;
                // The tester's next packet must find it posted.
                json!(self.context.synchronize()?)
            }
            Command::Transmit(buffer, transmit) => {
                json!(objects?.transmit(&self.memory, &buffer, transmit)?)
            }
            Command::Revoke => json!(objects?.revoke()?),
            Command::Completions => {
                self.context.poll()?;
                json!(objects?.completions())
            }
            Command::Changes => json!(self.changes()),
        })
    }

    fn changes(&self) -> Vec<(usize, Vec<u8>)> {
        let (mut now, mut runs) = (Vec::new(), Vec::<(usize, Vec<u8>)>::new());
        self.memory.window().append_to(0, MEMORY_SIZE, &mut now);
        let bytes = now.into_iter().zip(initial(0..MEMORY_SIZE)).enumerate();
        for (offset, (byte, _)) in bytes.filter(|(_, (now, before))| now != before) {
            match runs.last_mut() {
                Some((start, run)) if *start + run.len() == offset => run.push(byte),
                _ => runs.push((offset, vec![byte])),
            }
        }
        runs
    }
}
