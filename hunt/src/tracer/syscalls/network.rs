//! Calls that open or use sockets.

use std::ffi::OsStr;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use libc::*;
use socket2::{Socket, Type};

use super::{Call, Disposition, fail_with};
use crate::system::{Address, ProcessEvent, SocketId};
use crate::tracer::clock::Timeout;
use crate::tracer::external::{ExternalPeer, get_inode};
use crate::tracer::sockets::{Listener, connect_locally};
use crate::tracer::state::{Cause, Wait};
use crate::tracer::{NetworkMode, Tracer, memory};

const DNS_PORT: u16 = 53;
const MAX_ADDRESS_BYTES: u32 = 128;
/// Sockets of the operating system's name services and log, which hold no application state.
const SYSTEM_SOCKETS: [&str; 7] =
    ["/var/run/nscd", "/run/nscd", "/run/systemd", "/run/dbus", "/var/run/dbus", "/var/lib/sss", "/dev/log"];

fn read_address(call: &Call, address: u64, length: u64) -> io::Result<Option<Address>> {
    let bytes = memory::read_bytes(call.tid, address, (length as u32).min(MAX_ADDRESS_BYTES) as usize)?;
    let Some((family, rest)) = bytes.split_first_chunk() else { return Ok(None) };
    let port = rest.first_chunk().map_or(0, |port| u16::from_be_bytes(*port));
    Ok(match i32::from(u16::from_ne_bytes(*family)) {
        AF_INET => rest
            .get(2..)
            .and_then(<[u8]>::first_chunk)
            .map(|ip| Address::Tcp((Ipv4Addr::from(*ip), port).into())),
        AF_INET6 => {
            let ip = rest.get(6..).and_then(<[u8]>::first_chunk::<16>);
            ip.map(|ip| Address::Tcp((Ipv6Addr::from(*ip).to_canonical(), port).into()))
        }
        AF_UNIX if rest.first() == Some(&0) => Some(Address::Unix(OsStr::from_bytes(rest).into())),
        AF_UNIX => {
            let path = Path::new(OsStr::from_bytes(rest.split(|&byte| byte == 0).next().unwrap_or_default()));
            Some(Address::Unix(resolve_socket_path(call, path)))
        }
        _ => None,
    })
}

fn resolve_socket_path(call: &Call, path: &Path) -> PathBuf {
    std::fs::read_link(format!("/proc/{}/cwd", call.tid))
        .unwrap_or_default()
        .join(path)
        .components()
        .collect()
}

fn is_system_service(address: &Address) -> bool {
    match address {
        Address::Tcp(address) => address.port() == DNS_PORT,
        Address::Unix(path) => SYSTEM_SOCKETS.iter().any(|prefix| path.starts_with(prefix)),
    }
}

fn convert_result(result: io::Result<()>) -> Disposition {
    result.map_or_else(|error| fail_with(error.raw_os_error().unwrap_or(EIO)), |()| Disposition::Return(0))
}

impl Tracer {
    fn duplicate_socket(&self, call: &Call) -> io::Result<Socket> {
        self.duplicate_fd(call.pid, call.args[0] as i32).map(Socket::from)
    }

    /// Parks the thread until the scheduler answers the event from `create_event`.
    fn hold_call(&mut self, call: &Call, create_event: impl FnOnce(SocketId) -> ProcessEvent) -> Disposition {
        let group = &mut self.groups[call.group];
        let socket = SocketId(group.data.next_socket_id);
        group.data.next_socket_id += 1;
        group.sockets.held_threads.insert(socket, call.tid);
        group.events.push(create_event(socket));
        Disposition::Park(Wait::Decision(socket), Timeout::Never)
    }

    /// Notes that `socket` reaches `address` without passing through the scheduler.
    fn add_external_peer(&mut self, call: &Call, socket: &Socket, address: &Address) -> io::Result<()> {
        let is_scheduled = self.groups[call.group].data.settings.network == NetworkMode::Scheduled
            && !is_system_service(address);
        let peer = ExternalPeer { address: address.clone(), is_scheduled, awaited_since: None };
        self.groups[call.group].sockets.external.insert(get_inode(socket.as_fd())?, peer);
        Ok(())
    }

    pub(super) fn handle_connect(&mut self, call: &Call) -> io::Result<Disposition> {
        let socket = self.duplicate_socket(call)?;
        let Some(address) = read_address(call, call.args[1], call.args[2])? else {
            return Ok(Disposition::Execute);
        };
        if socket.r#type()? != Type::STREAM {
            return self.add_external_peer(call, &socket, &address).map(|()| Disposition::Execute);
        }
        if socket.peer_addr().is_ok() {
            return Ok(Disposition::Execute);
        }
        let group = &mut self.groups[call.group];
        if let Some(listener) = group.sockets.find_listener(&address) {
            return Ok(match address {
                Address::Tcp(_) => convert_result(connect_locally(&socket, &listener.get_connect_address())),
                Address::Unix(_) => self.handle_kernel_wait(call)?,
            });
        }
        let has_port_in =
            |ports: &[u16]| matches!(&address, Address::Tcp(address) if ports.contains(&address.port()));
        let is_scheduled = match &group.data.settings.network {
            NetworkMode::Scheduled => !is_system_service(&address),
            NetworkMode::Debugged { scheduled_ports } => has_port_in(scheduled_ports),
            NetworkMode::Direct { synchronized_ports } if has_port_in(synchronized_ports) => {
                return socket.set_tcp_nodelay(true).map(|()| Disposition::Execute);
            }
            NetworkMode::Direct { .. } => false,
        };
        if is_scheduled {
            return Ok(self.hold_call(call, |socket| ProcessEvent::Connecting { socket, address }));
        }
        group.sockets.has_external_contact |= matches!(&address, Address::Unix(path) if path.exists());
        self.add_external_peer(call, &socket, &address)?;
        // A server may speak first, or complete a non-blocking connection late.
        self.await_external_peer(call, &socket)?;
        Ok(Disposition::Execute)
    }

    fn await_external_peer(&mut self, call: &Call, socket: &Socket) -> io::Result<()> {
        if let Some(peer) = self.groups[call.group].sockets.external.get_mut(&get_inode(socket.as_fd())?) {
            peer.awaited_since = (!self.silent_peers.contains(&peer.address)).then(std::time::Instant::now);
        }
        Ok(())
    }

    pub(super) fn handle_write(&mut self, call: &Call) -> io::Result<Disposition> {
        self.get_thread(call.tid).may_block_in_kernel = true;
        let [name_address, name_length] = match call.number {
            SYS_sendto => [call.args[4], call.args[5]],
            SYS_sendmsg | SYS_sendmmsg => memory::read_words(call.tid, call.args[1])?,
            _ => [0, 0],
        };
        if name_address == 0 && self.groups[call.group].sockets.external.is_empty() {
            return Ok(Disposition::Execute);
        }
        let socket = self.duplicate_socket(call)?;
        if name_address != 0
            && socket.r#type()? == Type::DGRAM
            && let Some(address) = read_address(call, name_address, name_length)?
        {
            self.add_external_peer(call, &socket, &address)?;
        }
        let peer = self.groups[call.group].sockets.external.get(&get_inode(socket.as_fd())?).cloned();
        let Some(ExternalPeer { address, is_scheduled, .. }) = peer else { return Ok(Disposition::Execute) };
        let is_receiver = |group: &crate::tracer::state::Group| matches!(&address, Address::Tcp(address) if group.sockets.datagram_ports.contains(&address.port()));
        if is_receiver(&self.groups[call.group]) {
            return Ok(Disposition::Execute);
        }
        let is_traced = self.groups.values().any(is_receiver);
        if is_scheduled {
            self.record_shared_state(|| format!("sends a datagram to {address}"));
            if call.cause != Cause::Release {
                return Ok(self.hold_call(call, |socket| ProcessEvent::SendingDatagram { socket, address }));
            }
        }
        if !is_traced {
            self.await_external_peer(call, &socket)?;
        }
        Ok(Disposition::Execute)
    }

    pub(super) fn handle_bind(&mut self, call: &Call) -> io::Result<Disposition> {
        let socket = self.duplicate_socket(call)?;
        let group = &mut self.groups[call.group];
        match read_address(call, call.args[1], call.args[2])? {
            Some(Address::Tcp(address)) if socket.r#type()? != Type::STREAM => {
                group.sockets.datagram_ports.push(address.port());
            }
            Some(Address::Tcp(address))
                if address.port() != 0 && group.data.settings.network == NetworkMode::Scheduled =>
            {
                let ip = match address {
                    SocketAddr::V4(ipv4) if socket.domain()? == socket2::Domain::IPV6 => {
                        ipv4.ip().to_ipv6_mapped().into()
                    }
                    _ => address.ip(),
                };
                let result = socket.bind(&SocketAddr::new(ip, 0).into());
                if let Some(real_address) = socket.local_addr()?.as_socket().filter(|_| result.is_ok()) {
                    group.sockets.virtual_ports.insert(real_address.port(), address.port());
                }
                return Ok(convert_result(result));
            }
            Some(Address::Unix(path)) if path.is_absolute() => self.record_file_write(call, &path),
            _ => {}
        }
        Ok(Disposition::Execute)
    }

    pub(super) fn handle_getsockname(&mut self, call: &Call) -> io::Result<Disposition> {
        let virtual_ports = &self.groups[call.group].sockets.virtual_ports;
        if virtual_ports.is_empty() {
            return Ok(Disposition::Execute);
        }
        let Some(address) = self.duplicate_socket(call)?.local_addr()?.as_socket() else {
            return Ok(Disposition::Execute);
        };
        let Some(port) = virtual_ports.get(&address.port()) else { return Ok(Disposition::Execute) };
        let mut bytes = Vec::new();
        bytes.extend((if address.is_ipv4() { AF_INET } else { AF_INET6 } as u16).to_ne_bytes());
        bytes.extend(port.to_be_bytes());
        match address {
            SocketAddr::V4(address) => bytes.extend(address.ip().octets().iter().chain(&[0; 8])),
            SocketAddr::V6(address) => {
                bytes.extend([0; 4].iter().chain(&address.ip().octets()).chain(&[0; 4]))
            }
        }
        let capacity = memory::read_u32(call.tid, call.args[2])? as usize;
        memory::write_bytes(call.tid, call.args[1], &bytes[..bytes.len().min(capacity)])?;
        memory::write_bytes(call.tid, call.args[2], &(bytes.len() as u32).to_ne_bytes())?;
        Ok(Disposition::Return(0))
    }

    pub(super) fn complete_listen(&mut self, call: &Call) -> io::Result<()> {
        let socket = self.duplicate_socket(call)?;
        let mut real_address = socket.local_addr()?;
        let group = &mut self.groups[call.group];
        let address = if let Some(mut address) = real_address.as_socket() {
            // Accepted sockets inherit this. Nagle's algorithm would make delivery depend on a real timer.
            socket.set_tcp_nodelay(true)?;
            address.set_port(
                group.sockets.virtual_ports.get(&address.port()).copied().unwrap_or(address.port()),
            );
            Address::Tcp(address)
        } else {
            let abstract_name = real_address.as_abstract_namespace().map(|name| [b"\0", name].concat());
            let path = match real_address.as_pathname() {
                Some(path) => resolve_socket_path(call, path),
                None => OsStr::from_bytes(&abstract_name.unwrap_or_default()).into(),
            };
            real_address = socket2::SockAddr::unix(&path).unwrap_or(real_address);
            Address::Unix(path)
        };
        group.events.push(ProcessEvent::Listening { address: address.clone() });
        group.sockets.listeners.push(Listener { address, real_address });
        Ok(())
    }

    pub(super) fn complete_socketpair(&mut self, call: &Call) -> io::Result<()> {
        let get_end_inode = |offset| {
            let fd = memory::read_u32(call.tid, call.args[3] + offset)?;
            get_inode(self.duplicate_fd(call.pid, fd as i32)?.as_fd())
        };
        let inodes = [get_end_inode(0)?, get_end_inode(4)?];
        self.groups[call.group].data.socket_pairs.push(inodes);
        Ok(())
    }
}
