-- Builds what scripts can see. Returns a function that switches the globals to one of three sets and
-- returns that set: EVAL's, a function's, or those of a library that is being loaded.
--
-- One interpreter serves every script on its thread, so none may leave a mark on it. Each shared table
-- is therefore hidden behind an empty stand-in, and sandbox.rs makes the raw functions respect those.
local own = ...
local base = getfenv(0)
local error, next, select, setmetatable, type = error, own.next, select, own.setmetatable, type
local concat, loadstring, pcall = table.concat, loadstring, pcall

local function refuse_write()
  error("Attempt to modify a readonly table", 2)
end

local function refuse_read(_, name)
  if type(name) ~= "string" and type(name) ~= "number" then
    error("Second argument to luaProtectedTableError must be a string or number", 2)
  end
  error("Script attempted to access nonexistent global variable '" .. name .. "'", 2)
end

local blank = {}
local function frozen(contents)
  local meta = { __index = contents, __frozen = contents, __newindex = refuse_write, __metatable = blank }
  return setmetatable({}, meta), meta
end
setmetatable(blank, { __frozen = {}, __newindex = refuse_write, __metatable = blank })

local function merged(...)
  local all = {}
  for at = 1, select("#", ...) do
    for name, value in next, (select(at, ...)) do all[name] = value end
  end
  return all
end

local function strict(contents)
  return setmetatable(contents, { __index = refuse_read })
end

-- The parser must not call back into a script, so the pieces are gathered first.
function base.load(read, name)
  if type(read) ~= "function" then
    error("bad argument #1 to 'load' (function expected, got " .. type(read) .. ")", 2)
  end
  local pieces = {}
  while true do
    local ok, piece = pcall(read)
    if not ok then return nil, piece end
    if piece == nil or piece == "" then return loadstring(concat(pieces), name or "=(load)") end
    if type(piece) ~= "string" and type(piece) ~= "number" then
      return nil, "reader function must return a string"
    end
    pieces[#pieces + 1] = piece
  end
end

-- Rust's cjson functions find their options by a number, which the copies made here set for each call.
local function pass(...)
  own.use_json_options(0)
  if ... then return select(2, ...) end
  error(select(2, ...), 0)
end

local json_functions = merged(cjson)
local function json_module(functions)
  return merged(functions, { null = own.null, _NAME = "cjson", _VERSION = "2.1.0" })
end

local function new_json()
  local options, functions = own.add_json_options(), { new = base.cjson.new }
  for name, native in next, json_functions do
    functions[name] = function(...)
      own.use_json_options(options)
      return pass(pcall(native, ...))
    end
  end
  return json_module(functions)
end
base.cjson = json_module(merged(cjson, { new = new_json }))
local array_marker = { __is_cjson_array = true }
array_marker.__metatable = frozen({ __is_cjson_array = true })
own.keep_json_array_marker(array_marker)

cmsgpack._NAME, cmsgpack._VERSION = "cmsgpack", "lua-cmsgpack 0.4.0"
cmsgpack._DESCRIPTION = "MessagePack for Lua"

local constants = {
  LOG_DEBUG = 0, LOG_VERBOSE = 1, LOG_NOTICE = 2, LOG_WARNING = 3,
  REDIS_VERSION = "8.8.0", REDIS_VERSION_NUM = 0x080800,
}
local replication = { REPL_NONE = 0, REPL_AOF = 1, REPL_SLAVE = 2, REPL_REPLICA = 2, REPL_ALL = 3 }
local eval_only = {
  replicate_commands = function() return true end,
  breakpoint = function() return false end,
  debug = function() end,
}

local globals, switch = frozen()
local common = { _G = globals }
for name in ([[_VERSION assert collectgarbage error gcinfo getmetatable ipairs load loadstring next pairs pcall
  rawequal rawget rawset select setmetatable tonumber tostring type unpack xpcall]]):gmatch("%S+") do
  common[name] = base[name]
end
for name in ("bit cjson cmsgpack coroutine math os string struct table"):gmatch("%S+") do
  common[name] = frozen(base[name])
end
getmetatable("").__metatable = frozen({ __index = common.string })

local sets = {
  strict(merged(common, { redis = frozen(merged(redis, constants, replication, eval_only)) })),
  strict(merged(common, { redis = frozen(merged(redis, constants, replication)) })),
  strict({ redis = frozen(strict(merged(constants, { log = redis.log, register_function = own.register }))) }),
}

setfenv(0, globals)
return function(set)
  switch.__index, switch.__frozen = sets[set], sets[set]
  return sets[set]
end
