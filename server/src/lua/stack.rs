//! Lua's C API, wrapped for the rest of `lua`. This is the only unsafe code in the server: mlua's safe
//! calls cost about a microsecond more per script, which is more than a whole lock release takes here.
//!
//! No safe call can cause undefined behaviour:
//!
//! - The collector is paused while Rust code runs, and the methods that resume it take `&mut self`. So the bytes of
//!   a string stay valid for as long as they are borrowed, even if the string leaves the stack.
//! - Lua's API checks are always on. An invalid index, a value of the wrong type, or a push beyond 20 slots that was
//!   not [reserved](Stack::reserve) aborts the process.
//! - Lua raises errors with `longjmp`, which must never cross a Rust frame that owns something. So a [`Native`]
//!   returns its error, and `enter` raises it afterwards. The methods use no metamethods, the allocator refuses memory
//!   only while Lua code runs, and any other error, such as a nil key, aborts the process.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::any::Any;
use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};
use std::panic::{self, AssertUnwindSafe};
use std::ptr;

use mlua_sys::lua51::{lauxlib as aux, lua as c, lualib};

use super::native::{Execution, Exit, Native, Type};
use crate::limits::MAX_SCRIPT_BYTES;

/// The table that only Rust can reach.
pub const REGISTRY: i32 = c::LUA_REGISTRYINDEX;
pub const GLOBALS: i32 = c::LUA_GLOBALSINDEX;
const INSTRUCTIONS_PER_TICK: c_int = 1000;

// In vendor/lua/host.c.
unsafe extern "C-unwind" {
    fn redouble_enter_host(state: *mut c::lua_State);
    fn redouble_leave_host(state: *mut c::lua_State);
}

/// What the allocator, the hook and the natives of one interpreter share.
#[derive(Default)]
struct Shared {
    used: Cell<usize>,
    /// Whether Lua's own code is running, so that an allocation may fail.
    in_lua: Cell<bool>,
    execution: Cell<*mut c_void>,
    panic: Cell<Option<Box<dyn Any + Send>>>,
    stopped: Cell<bool>,
}

/// An interpreter, with the base, table, string and math libraries.
pub struct State(Stack);

impl State {
    pub fn new() -> Self {
        let shared = Box::into_raw(Box::<Shared>::default());
        // SAFETY: `shared` lives until `drop`, which closes the state first.
        unsafe {
            let state = c::lua_newstate(allocate, shared.cast());
            assert!(!state.is_null(), "no memory for a Lua interpreter");
            for open in
                [lualib::luaopen_base, lualib::luaopen_table, lualib::luaopen_string, lualib::luaopen_math]
            {
                c::lua_pushcclosure(state, open, 0);
                c::lua_call(state, 0, 0);
            }
            redouble_enter_host(state);
            State(Stack { state, shared })
        }
    }

    pub fn stack(&mut self) -> &mut Stack {
        &mut self.0
    }
}

impl Drop for State {
    fn drop(&mut self) {
        // SAFETY: both pointers came from `new`, and nothing else frees them.
        unsafe {
            c::lua_close(self.0.state);
            drop(Box::from_raw(self.0.shared.cast_mut()));
        }
    }
}

/// The values of the running function, or of the interpreter itself between calls.
pub struct Stack {
    state: *mut c::lua_State,
    shared: *const Shared,
}

/// Methods that pass their arguments straight to the C API.
macro_rules! forward {
    ($($(#[$doc:meta])* fn $name:ident($($arg:ident: $kind:ty),*) $(-> $out:ty)? = |$state:ident| $call:expr;)*) => {$(
        $(#[$doc])*
        #[inline]
        pub fn $name(&self, $($arg: $kind),*) $(-> $out)? {
            let $state = self.state;
            // SAFETY: see the module's contract.
            unsafe { $call }
        }
    )*};
}

impl Stack {
    forward! {
        fn top() -> i32 = |l| c::lua_gettop(l);
        fn set_top(top: i32) = |l| c::lua_settop(l, top);
        fn pop(count: i32) = |l| c::lua_settop(l, -count - 1);
        /// Makes room for `slots` more values, unless that passes Lua's limit of 8,000.
        fn reserve(slots: i32) -> bool = |l| c::lua_checkstack(l, slots) != 0;
        fn kind(index: i32) -> Type = |l| Type::from_code(c::lua_type(l, index));
        fn truthy(index: i32) -> bool = |l| c::lua_toboolean(l, index) != 0;
        /// The value as a number, or zero.
        fn number(index: i32) -> f64 = |l| c::lua_tonumber(l, index);
        /// Whether the value is a number, or a string that spells one.
        fn is_numeric(index: i32) -> bool = |l| c::lua_isnumber(l, index) != 0;
        /// The length of a table.
        fn len(index: i32) -> usize = |l| c::lua_objlen(l, index);
        fn push_nil() = |l| c::lua_pushnil(l);
        /// Pushes `cjson.null`.
        fn push_null() = |l| c::lua_pushlightuserdata(l, ptr::null_mut());
        fn push_bool(value: bool) = |l| c::lua_pushboolean(l, value.into());
        fn push_number(value: f64) = |l| c::lua_pushnumber(l, value);
        fn push_bytes(bytes: &[u8]) = |l| c::lua_pushlstring_(l, bytes.as_ptr().cast(), bytes.len());
        fn push_copy(index: i32) = |l| c::lua_pushvalue(l, index);
        fn push_table(items: usize, fields: usize) = |l| c::lua_createtable(l, items as c_int, fields as c_int);
        /// Pushes a block of memory that nothing touches.
        fn push_ballast(bytes: usize) = |l| { c::lua_newuserdata(l, bytes); };
        fn push_item(table: i32, index: i32) = |l| c::lua_rawgeti_(l, table, index);
        /// Pushes the value's metatable if it has one.
        fn push_metatable(index: i32) -> bool = |l| c::lua_getmetatable(l, index) != 0;
        /// Replaces the key on top with its value in `table`.
        fn get(table: i32) = |l| c::lua_rawget_(l, table);
        /// Pops a value and a key, which must not be nil or NaN, into `table`.
        fn set(table: i32) = |l| c::lua_rawset(l, table);
        fn set_item(table: i32, index: i32) = |l| c::lua_rawseti_(l, table, index);
        fn set_metatable(table: i32) = |l| { c::lua_setmetatable(l, table); };
        /// Pops a value into the slot `at`.
        fn replace(index: i32) = |l| c::lua_replace(l, index);
        /// Pops a key of `table` or nil, and pushes the next key and value if there are any.
        fn next(table: i32) -> bool = |l| c::lua_next(l, table) != 0;
        fn push_pcall() = |l| c::lua_pushcclosure(l, protected_call::<false>, 0);
        fn push_xpcall() = |l| c::lua_pushcclosure(l, protected_call::<true>, 0);
    }

    pub fn collect_garbage(&mut self) {
        // SAFETY: no string is borrowed, and there are no finalizers to raise an error.
        unsafe { c::lua_gc(self.state, c::LUA_GCCOLLECT, 0) };
    }

    #[inline]
    fn shared(&self) -> &Shared {
        // SAFETY: it outlives the interpreter.
        unsafe { &*self.shared }
    }

    /// The bytes that the interpreter holds.
    pub fn memory(&self) -> usize {
        self.shared().used.get()
    }

    /// The bytes of a string. A number becomes a string in its slot, so this is not for keys under `next`.
    #[inline]
    pub fn bytes(&self, index: i32) -> Option<&[u8]> {
        let mut len = 0;
        // SAFETY: Lua returns null, or `len` bytes that live as long as the string.
        unsafe {
            let start = c::lua_tolstring(self.state, index, &mut len);
            (!start.is_null()).then(|| std::slice::from_raw_parts(start.cast(), len))
        }
    }

    /// Pops the function that `native` stands in for, or nil, and pushes `native`.
    pub fn push_native(&self, native: Native) {
        // SAFETY: `enter` reads the second upvalue back as the same type.
        unsafe {
            c::lua_pushlightuserdata(self.state, native as *mut c_void);
            c::lua_pushcclosure(self.state, enter, 2);
        }
    }

    /// Pushes source text as a function, or else a message. Bytecode is never loaded.
    pub fn compile(&self, source: &[u8], name: &CStr) -> bool {
        let source = if source.starts_with(c::LUA_SIGNATURE.split_at(1).0) { b" \x1b" } else { source };
        // SAFETY: loading catches its own errors.
        unsafe { aux::luaL_loadbuffer(self.state, source.as_ptr().cast(), source.len(), name.as_ptr()) == 0 }
    }

    /// Calls the function under `args` arguments, and leaves its result or its error.
    #[inline]
    pub fn call(&mut self, execution: &mut Execution, args: i32, handler: i32) -> bool {
        let shared = self.shared();
        shared.execution.set(ptr::from_mut(execution).cast());
        // SAFETY: no string is borrowed, the call is protected, and `run` stays borrowed for all of it.
        let status = unsafe {
            c::lua_sethook(self.state, Some(tick), c::LUA_MASKCOUNT, INSTRUCTIONS_PER_TICK);
            redouble_leave_host(self.state);
            shared.in_lua.set(true);
            let status = c::lua_pcall(self.state, args, 1, handler);
            redouble_enter_host(self.state);
            status
        };
        shared.in_lua.set(false);
        if shared.stopped.replace(false) {
            return shared.panic.take().is_some_and(|payload| panic::resume_unwind(payload));
        }
        status == 0
    }

    /// The chunk name and line of the function `level` calls up. The line is -1 in a native.
    pub fn site(&self, level: i32) -> Option<(Vec<u8>, i32)> {
        // SAFETY: `lua_Debug` is plain data, and `lua_getinfo` sets `source`.
        unsafe {
            let mut info = std::mem::zeroed::<c::lua_Debug>();
            let found = c::lua_getstack(self.state, level, &mut info) != 0
                && c::lua_getinfo(self.state, c"Sl".as_ptr(), &mut info) != 0;
            found.then(|| (CStr::from_ptr(info.source).to_bytes().to_vec(), info.currentline))
        }
    }

    /// Runs Rust code from inside Lua. A panic stops the script, and goes on once Lua has unwound.
    #[inline]
    unsafe fn from_lua<T>(
        state: *mut c::lua_State,
        body: impl FnOnce(&Stack, &mut Execution) -> T,
    ) -> Option<T> {
        let mut shared = ptr::null_mut();
        // SAFETY: Lua code runs only under `call`, which has set `run`.
        let (stack, execution) = unsafe {
            c::lua_getallocf(state, &mut shared);
            (
                Stack { state, shared: shared.cast() },
                &mut *(*shared.cast::<Shared>()).execution.get().cast::<Execution>(),
            )
        };
        let shared = stack.shared();
        if shared.stopped.get() {
            return None;
        }
        shared.in_lua.set(false);
        // SAFETY: `body` cannot keep a borrowed string beyond its call.
        let result = unsafe {
            redouble_enter_host(state);
            let result = panic::catch_unwind(AssertUnwindSafe(|| body(&stack, execution)));
            redouble_leave_host(state);
            result
        };
        shared.in_lua.set(true);
        let result = result.map_err(|payload| shared.panic.set(Some(payload))).ok();
        shared.stopped.set(result.is_none() || execution.stopped.is_some());
        if shared.stopped.get() { None } else { result }
    }
}

/// What is left to do once a native's frames are gone.
enum NativeExit {
    Return(c_int),
    Original,
    Raise { with_position: bool },
    BlameArgument(c_int),
    OutOfMemory,
}

unsafe extern "C-unwind" fn enter(state: *mut c::lua_State) -> c_int {
    // SAFETY: `push_native` made the upvalues, and this frame owns nothing when it raises.
    unsafe {
        let native: Native = std::mem::transmute(c::lua_touserdata(state, c::lua_upvalueindex(2)));
        let then = Stack::from_lua(state, |stack, execution| {
            let fail = |message: &[u8], then| {
                stack.set_top(0);
                stack.push_bytes(message);
                then
            };
            match native(stack, execution) {
                _ if stack.memory() > MAX_SCRIPT_BYTES => NativeExit::OutOfMemory,
                Ok(results) => {
                    assert!(
                        (0..=stack.top()).contains(&results),
                        "a native returned {results} missing results"
                    );
                    NativeExit::Return(results)
                }
                Err(Exit::Original) => NativeExit::Original,
                Err(Exit::OutOfMemory) => NativeExit::OutOfMemory,
                Err(Exit::Thrown) => NativeExit::Raise { with_position: false },
                Err(Exit::Bare(message)) => {
                    fail(message.as_bytes(), NativeExit::Raise { with_position: false })
                }
                Err(Exit::Message(message)) => fail(&message, NativeExit::Raise { with_position: true }),
                Err(Exit::Argument(index, message)) => fail(&message, NativeExit::BlameArgument(index)),
            }
        });
        match then {
            Some(NativeExit::Return(results)) => results,
            // It runs in this frame, so that its errors read as usual. None that we wrap has upvalues.
            Some(NativeExit::Original) => {
                c::lua_tocfunction(state, c::lua_upvalueindex(1)).map_or(0, |it| it(state))
            }
            Some(NativeExit::BlameArgument(index)) => {
                aux::luaL_argerror(state, index, c::lua_tostring(state, -1))
            }
            Some(NativeExit::Raise { with_position }) => {
                if with_position {
                    aux::luaL_where(state, 1);
                    c::lua_insert(state, -2);
                    c::lua_concat(state, 2);
                }
                c::lua_error(state)
            }
            Some(NativeExit::OutOfMemory) => raise_out_of_memory(state),
            None => stop(state),
        }
    }
}

/// `pcall` or `xpcall`. Lua's own push their flag last, which fails its API checks after many results.
unsafe extern "C-unwind" fn protected_call<const HANDLED: bool>(state: *mut c::lua_State) -> c_int {
    // SAFETY: this frame owns nothing.
    unsafe {
        aux::luaL_checkany(state, if HANDLED { 2 } else { 1 });
        if HANDLED {
            c::lua_settop(state, 2);
        } else {
            c::lua_pushnil(state);
        }
        // The handler, or nil, lies under the function until the flag takes its place.
        c::lua_insert(state, 1);
        let succeeded = c::lua_pcall(state, c::lua_gettop(state) - 2, c::LUA_MULTRET, HANDLED.into()) == 0;
        c::lua_remove(state, 1);
        c::lua_pushboolean(state, succeeded.into());
        c::lua_insert(state, 1);
        // Redis's `pcall` turns an error table into its text.
        if !succeeded && !HANDLED && c::lua_type(state, 2) == c::LUA_TTABLE {
            c::lua_getfield_(state, 2, c"err".as_ptr());
            if c::lua_isstring(state, 3) != 0 { c::lua_replace(state, 2) } else { c::lua_pop(state, 1) }
        }
        c::lua_gettop(state)
    }
}

unsafe extern "C-unwind" fn tick(state: *mut c::lua_State, info: *mut c::lua_Debug) {
    // SAFETY: a count hook may raise an error, and this frame owns nothing.
    unsafe {
        // `host_call_hook` passes the instructions beyond the hook's count in place of a line.
        let instruction_count = (INSTRUCTIONS_PER_TICK + (*info).currentline) as u32;
        if Stack::from_lua(state, |stack, execution| execution.tick(stack, instruction_count)).is_none() {
            stop(state);
        }
    }
}

/// Ends a script that may catch errors. Every further instruction fails too, and with the one kind of
/// error that calls no `xpcall` handler: a handler would run with hooks off, and could loop for ever.
unsafe fn stop(state: *mut c::lua_State) -> c_int {
    // SAFETY: called from Lua, with no Rust frame that owns anything.
    unsafe {
        c::lua_sethook(state, Some(tick), c::LUA_MASKCOUNT, 1);
        raise_out_of_memory(state)
    }
}

unsafe fn raise_out_of_memory(state: *mut c::lua_State) -> c_int {
    // SAFETY: as for `stop`. The allocator always refuses this much.
    unsafe { c::lua_newuserdata(state, MAX_SCRIPT_BYTES) };
    0
}

unsafe extern "C" fn allocate(
    shared: *mut c_void,
    block: *mut c_void,
    old: usize,
    new: usize,
) -> *mut c_void {
    // SAFETY: Lua passes the size that it last asked for, and no size that it holds comes near `isize::MAX`.
    unsafe {
        let shared = &*shared.cast::<Shared>();
        let layout = |size| Layout::from_size_align_unchecked(size, align_of::<u64>());
        let used = (shared.used.get() - old).saturating_add(new);
        if used > MAX_SCRIPT_BYTES && new > old && shared.in_lua.get() {
            return ptr::null_mut();
        }
        shared.used.set(used);
        let moved = match (block.is_null(), new) {
            (true, 0) => return ptr::null_mut(),
            (false, 0) => {
                alloc::dealloc(block.cast(), layout(old));
                return ptr::null_mut();
            }
            (true, _) => alloc::alloc(layout(new)),
            (false, _) => alloc::realloc(block.cast(), layout(old), new),
        };
        if moved.is_null() {
            alloc::handle_alloc_error(layout(new));
        }
        moved.cast()
    }
}
