//! Describes a process's open files, and gives a forked copy equal files of its own.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use libc::*;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout};
use nix::sys::stat::fstat;
use socket2::{Domain, Socket, Type};

use crate::tracer::external::get_inode;
use crate::tracer::idle::poll_files;
use crate::tracer::injection::Injector;
use crate::tracer::procfs::{self, EpollEntry};
use crate::tracer::sys::{self, Tid};
use crate::tracer::{GroupId, Tracer};

/// The options of a TCP socket that has no connection.
struct TcpSettings {
    domain: Domain,
    is_v6_only: bool,
    read_timeout: Option<Duration>,
    listening_address: Option<SocketAddr>,
}

enum Kind {
    /// The same open file as an earlier descriptor.
    Duplicate(i32),
    ReadOnlyFile {
        offset: u64,
    },
    /// One end of a pipe or socket pair, which `pair_id` identifies.
    PairEnd {
        pair_id: u64,
        end_index: usize,
        socket_type: Option<Type>,
        content: Vec<u8>,
    },
    EventFd {
        count: u64,
        is_semaphore: bool,
    },
    TimerFd {
        clock_id: u64,
    },
    Epoll(Vec<EpollEntry>),
    Tcp(TcpSettings),
}

pub struct Descriptor {
    fd: i32,
    flags: i32,
    kind: Kind,
}

fn create_unsupported_error() -> io::Error {
    io::ErrorKind::Unsupported.into()
}

fn is_readable(file: &OwnedFd) -> io::Result<bool> {
    poll_files(&mut [PollFd::new(file.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO)
}

impl Tracer {
    /// Describes each descriptor that a copy must not share. Fails if one cannot be reproduced.
    pub(super) fn describe_descriptors(&self, group_id: GroupId, pid: Tid) -> io::Result<Vec<Descriptor>> {
        let output_inode =
            self.groups[group_id].data.output.as_ref().map(|pipe| get_inode(pipe.as_fd())).transpose()?;
        let mut fds = Vec::new();
        for entry in fs::read_dir(format!("/proc/{pid}/fd"))? {
            fds.extend(entry?.file_name().to_str().and_then(|name| name.parse::<i32>().ok()));
        }
        fds.sort_unstable();
        let mut descriptors: Vec<Descriptor> = Vec::new();
        for fd in fds {
            let file = self.duplicate_fd(pid, fd)?;
            let status = fstat(&file)?;
            let file_type = status.st_mode & S_IFMT;
            if file_type == S_IFCHR || file_type == S_IFIFO && Some(status.st_ino) == output_inode {
                continue;
            }
            let fd_info = procfs::read_fd_info(pid, fd)?;
            let flags =
                procfs::find_field(&fd_info, "flags").and_then(|text| i32::from_str_radix(text, 8).ok());
            let flags = flags.ok_or_else(create_unsupported_error)?;
            let mut original_fd = None;
            for earlier in &descriptors {
                if original_fd.is_none() && sys::is_same_open_file(pid, earlier.fd, fd)? {
                    original_fd = Some(earlier.fd);
                }
            }
            let kind = match original_fd {
                Some(original_fd) => Kind::Duplicate(original_fd),
                None => self.classify_descriptor(group_id, file, flags, &fd_info)?,
            };
            descriptors.push(Descriptor { fd, flags, kind });
        }
        Ok(descriptors)
    }

    fn classify_descriptor(
        &self,
        group_id: GroupId,
        file: OwnedFd,
        flags: i32,
        fd_info: &str,
    ) -> io::Result<Kind> {
        let status = fstat(&file)?;
        let parse_field = |name, radix| {
            procfs::find_field(fd_info, name).and_then(|text| u64::from_str_radix(text, radix).ok())
        };
        let is_read_only = flags & O_ACCMODE == O_RDONLY;
        let target = fs::read_link(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&file)))?;
        match (target.to_str(), status.st_mode & S_IFMT) {
            (Some("anon_inode:[eventpoll]"), _) => Ok(Kind::Epoll(procfs::parse_epoll_entries(fd_info))),
            (Some("anon_inode:[eventfd]"), _) => Ok(Kind::EventFd {
                count: parse_field("eventfd-count", 16).ok_or_else(create_unsupported_error)?,
                is_semaphore: parse_field("eventfd-semaphore", 10) == Some(1),
            }),
            (_, S_IFREG | S_IFDIR)
                if is_read_only && target.is_absolute() && !target.starts_with("/proc") =>
            {
                Ok(Kind::ReadOnlyFile { offset: parse_field("pos", 10).unwrap_or(0) })
            }
            (_, S_IFIFO) if !target.is_absolute() => {
                let mut content = Vec::new();
                if is_read_only && is_readable(&file)? {
                    content = peek_pipe(&file)?;
                }
                Ok(Kind::PairEnd {
                    pair_id: status.st_ino,
                    end_index: usize::from(!is_read_only),
                    socket_type: None,
                    content,
                })
            }
            (Some("anon_inode:[timerfd]"), _) if !is_readable(&file)? => Ok(Kind::TimerFd {
                clock_id: parse_field("clockid", 10).ok_or_else(create_unsupported_error)?,
            }),
            (_, S_IFSOCK) => self.classify_socket(group_id, file, status.st_ino),
            _ => Err(create_unsupported_error()),
        }
    }

    fn classify_socket(&self, group_id: GroupId, file: OwnedFd, inode: u64) -> io::Result<Kind> {
        let has_input = is_readable(&file)?;
        let socket = Socket::from(file);
        let pair = self.groups[group_id].data.socket_pairs.iter().find(|pair| pair.contains(&inode));
        if let Some(pair) = pair.filter(|_| !has_input) {
            let (end_index, socket_type) = (usize::from(pair[1] == inode), Some(socket.r#type()?));
            return Ok(Kind::PairEnd { pair_id: pair[0], end_index, socket_type, content: Vec::new() });
        }
        let address = socket.local_addr()?.as_socket().ok_or_else(create_unsupported_error)?;
        let is_listener = socket.is_listener()?;
        let has_state = if is_listener { has_input } else { address.port() != 0 };
        if socket.r#type()? != Type::STREAM || has_state {
            return Err(create_unsupported_error());
        }
        Ok(Kind::Tcp(TcpSettings {
            domain: socket.domain()?,
            is_v6_only: address.is_ipv6() && socket.only_v6()?,
            read_timeout: socket.read_timeout()?,
            listening_address: is_listener.then_some(address),
        }))
    }

    /// Replaces the descriptors of the new process `pid`. Returns the new real port of each listener by its old one.
    pub(super) fn recreate_descriptors(
        &self,
        injector: &mut Injector,
        descriptors: &[Descriptor],
    ) -> io::Result<BTreeMap<u16, u16>> {
        let pid = injector.tid;
        let mut pairs: BTreeMap<u64, [u64; 2]> = BTreeMap::new();
        let mut temporary_fds = Vec::new();
        let mut new_ports = BTreeMap::new();
        for descriptor in descriptors {
            let source_fd = match &descriptor.kind {
                Kind::Duplicate(original_fd) => *original_fd as u64,
                Kind::PairEnd { pair_id, end_index, socket_type, .. } => {
                    if !pairs.contains_key(pair_id) {
                        pairs.insert(*pair_id, create_pair(injector, *socket_type)?);
                        temporary_fds.extend(pairs[pair_id]);
                    }
                    pairs[pair_id][*end_index]
                }
                kind => *temporary_fds.push_mut(create_file(injector, descriptor.fd, kind)?),
            };
            injector
                .call(SYS_dup3, &[source_fd, descriptor.fd as u64, (descriptor.flags & O_CLOEXEC) as u64])?;
            let file = self.duplicate_fd(pid, descriptor.fd)?;
            if descriptor.flags & O_NONBLOCK != 0 {
                fcntl(&file, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
            }
            match &descriptor.kind {
                Kind::EventFd { count: count @ 1.., .. } => {
                    File::from(file).write_all(&count.to_ne_bytes())?
                }
                Kind::PairEnd { pair_id, content, .. } if !content.is_empty() => {
                    File::from(self.duplicate_fd(pid, pairs[pair_id][1] as i32)?).write_all(content)?;
                }
                Kind::Tcp(settings) => new_ports.extend(configure_socket(&file.into(), settings)?),
                _ => {}
            }
        }
        for fd in temporary_fds {
            injector.call(SYS_close, &[fd])?;
        }
        for descriptor in descriptors {
            let Kind::Epoll(entries) = &descriptor.kind else { continue };
            for entry in entries {
                let padding: &[u8] = if cfg!(target_arch = "x86_64") { &[] } else { &[0; 4] };
                let event = [&entry.events.to_ne_bytes(), padding, &entry.data.to_ne_bytes()].concat();
                let create_args =
                    |address| vec![descriptor.fd as u64, EPOLL_CTL_ADD as u64, entry.fd as u64, address];
                injector.call_with_memory(SYS_epoll_ctl, &event, create_args)?;
            }
        }
        Ok(new_ports)
    }
}

/// Copies the unread bytes of a pipe without consuming them. libuv keeps a byte in a pipe as a lock.
fn peek_pipe(file: &OwnedFd) -> io::Result<Vec<u8>> {
    let (mut reader, writer) = io::pipe()?;
    nix::fcntl::tee(file, &writer, 1 << 16, nix::fcntl::SpliceFFlags::SPLICE_F_NONBLOCK)?;
    drop(writer);
    let mut content = Vec::new();
    io::Read::read_to_end(&mut reader, &mut content)?;
    Ok(content)
}

fn create_pair(injector: &mut Injector, socket_type: Option<Type>) -> io::Result<[u64; 2]> {
    let (_, bytes) = match socket_type {
        Some(socket_type) => injector.call_with_memory(SYS_socketpair, &[], |address| {
            vec![AF_UNIX as u64, i32::from(socket_type) as u64, 0, address]
        })?,
        None => injector.call_with_memory(SYS_pipe2, &[], |address| vec![address, 0])?,
    };
    let (fds, _) = bytes.as_chunks::<4>();
    Ok([fds[0], fds[1]].map(|fd| u32::from_ne_bytes(fd).into()))
}

fn create_file(injector: &mut Injector, old_fd: i32, kind: &Kind) -> io::Result<u64> {
    match kind {
        Kind::ReadOnlyFile { offset } => {
            let path = format!("/proc/self/fd/{old_fd}\0");
            let create_args = |address| vec![AT_FDCWD as u64, address, O_RDONLY as u64];
            let (fd, _) = injector.call_with_memory(SYS_openat, path.as_bytes(), create_args)?;
            injector.call(SYS_lseek, &[fd, *offset, SEEK_SET as u64]).map(|_| fd)
        }
        Kind::EventFd { is_semaphore, .. } => {
            injector.call(SYS_eventfd2, &[0, if *is_semaphore { EFD_SEMAPHORE as u64 } else { 0 }])
        }
        Kind::TimerFd { clock_id } => injector.call(SYS_timerfd_create, &[*clock_id, 0]),
        Kind::Epoll(_) => injector.call(SYS_epoll_create1, &[0]),
        Kind::Tcp(settings) => {
            injector.call(SYS_socket, &[i32::from(settings.domain) as u64, SOCK_STREAM as u64, 0])
        }
        Kind::Duplicate(_) | Kind::PairEnd { .. } => unreachable!("the caller creates these"),
    }
}

/// Returns the old and the new port of a listener.
fn configure_socket(socket: &Socket, settings: &TcpSettings) -> io::Result<Option<(u16, u16)>> {
    socket.set_read_timeout(settings.read_timeout)?;
    socket.set_tcp_nodelay(true)?;
    if settings.domain == Domain::IPV6 {
        socket.set_only_v6(settings.is_v6_only)?;
    }
    let Some(old_address) = settings.listening_address else { return Ok(None) };
    socket.bind(&SocketAddr::new(old_address.ip(), 0).into())?;
    socket.listen(SOMAXCONN)?;
    Ok(socket.local_addr()?.as_socket().map(|address| (old_address.port(), address.port())))
}
