-- Applies one step, once however often it is sent.
-- KEYS[1] is the sender's ledger: for each slot, the serial number of its last step, negative if that failed.
-- ARGV is the slot and the serial number, and then each operation as: its name, the count of its words, those words.
local ledger, slot, serial = KEYS[1], ARGV[1], tonumber(ARGV[2])
local earlier = tonumber(redis.call('HGET', ledger, slot) or 0)
if math.abs(earlier) >= serial then return earlier > 0 and 'applied' or 'failed: the cause was lost' end

local at = 3 -- The next operation starts here in ARGV.
local has_written, ignores_errors, message, acknowledged
local operations = {} -- One that returns a verdict ends the step with it.

local function write(...)
  local answer = redis.call(...)
  has_written = true
  return answer
end

function operations.expect(value, ...)
  if tostring(redis.call(...) or '') ~= value then return 'conflict' end
end

-- A full Redis judges a script by its first write. This one frees memory, so the others pass.
function operations.acknowledge(stream, group, entry)
  if write('XACK', stream, group, entry) == 0 then return 'taken' end
  acknowledged = { stream = stream, group = group, entry = entry }
end

function operations.write(...) write(...) end

-- A message may be large, so it is sent once, however many writes end in it.
function operations.set_message(data) message = data end

function operations.write_message(...)
  local command = { ... }
  table.insert(command, message)
  write(unpack(command))
end

-- Only the entry's id is logged, so that ids never go back after a restart.
function operations.add_unlogged(stream, data)
  redis.set_repl(redis.REPL_NONE)
  local id = write('XADD', stream, '*', 'm', data)
  redis.set_repl(redis.REPL_ALL)
  write('XSETID', stream, id)
end

function operations.skip_unless_exists(key, words)
  if redis.call('EXISTS', key) == 0 then at = at + words end
end

function operations.limit_index(index, size, key_prefix)
  if redis.call('ZCARD', index) > tonumber(size) then
    local oldest = key_prefix .. write('ZPOPMIN', index)[1]
    if redis.call('HEXISTS', oldest, 'reply') == 1 then write('DEL', oldest) end
  end
end

function operations.ignore_errors() ignores_errors = true end

local function finish(verdict, ledger_entry)
  redis.call('HSET', ledger, slot, ledger_entry)
  redis.call('EXPIRE', ledger, 3600)
  return verdict
end

-- Redis takes no write back. But the entry becomes pending again, so that its caller can still be answered.
local function fail(name, cause)
  if not has_written and name ~= 'expect' then return redis.error_reply(cause) end
  redis.set_repl(redis.REPL_ALL)
  if acknowledged then
    redis.call('XCLAIM', acknowledged.stream, acknowledged.group, 'clerk', 0, acknowledged.entry, 'FORCE', 'JUSTID')
  end
  return finish('failed: ' .. cause, -serial)
end

local function run(name, first, last) return operations[name](unpack(ARGV, first, last)) end

while at <= #ARGV do
  local name, first, last = ARGV[at], at + 2, at + 1 + ARGV[at + 1]
  at = last + 1
  local ok, outcome = pcall(run, name, first, last)
  if ok and outcome then return outcome end
  if not ok and not ignores_errors then return fail(name, tostring(outcome)) end
end

if acknowledged then redis.call('XDEL', acknowledged.stream, acknowledged.entry) end
return finish('applied', serial)
